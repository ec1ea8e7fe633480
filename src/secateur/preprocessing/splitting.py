"""Cross-validation splits that keep each group, and each set of duplicate rows, on one side."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator, check_cv

from secateur.preprocessing.column_types import ColumnValues, get_array, take_rows
from secateur.preprocessing.identifiers import factorize_entities
from secateur.utils.errors import InputError
from secateur.utils.validation import check_integer

type CrossValidation = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]

# Folds are run until they contain this many effective validation rows. The standard error of a
# mean loss is then 1.4% of its standard deviation, and further folds rarely change a choice.
SUFFICIENT_VALIDATION_ROWS = 5000
# Heuristic limits on the effective number of rows: per row of the rarest class (the rule of ten
# events), and per group, since the rows of one group are correlated.
EFFECTIVE_ROWS_PER_EVENT = 10
EFFECTIVE_ROWS_PER_GROUP = 20
# Heuristic: a smaller table is split twice, because its validation loss is noisy and a fit is fast.
MIN_ROWS_FOR_SINGLE_REPEAT = 400
# Heuristic thresholds of `_has_natural_duplicates`.
MAX_DISTINCT_FRACTION = 0.5  # distinct rows per row
MIN_TARGETS_PER_PATTERN = 1.5  # distinct targets per distinct row
MAX_SHUFFLED_RATIO = 2  # distinct rows after shuffling each column, per distinct row
MIN_NATURAL_PATTERN_ROWS = 10  # heuristic, for `_split_natural_patterns`
# Crossed entities, such as users and items, can chain most rows into one group.
MAX_GROUP_FRACTION = 0.5
# Heuristic thresholds of `expand_counts`. Larger totals are expanded to rows of weight above 1.
MIN_MEAN_COUNT = 2
MAX_ROWS_PER_CELL = 5
MAX_EXPANDED_ROWS = 50_000
HASH_MULTIPLIER = np.uint64(1_000_003)  # any odd number; makes the hash depend on column order


class Fold(NamedTuple):
    train_mask: np.ndarray
    validation_mask: np.ndarray


def compute_group_ids(
    table: Sequence[ColumnValues],
    targets: np.ndarray,
    groups: ArrayLike | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return ids from 0 that are equal for the rows of one group and for duplicate rows."""
    n_rows = len(targets)
    pattern_ids = factorize_columns(table) if table else np.arange(n_rows)
    if _has_natural_duplicates(table, pattern_ids, targets, rng):
        pattern_ids = np.arange(n_rows)
    else:
        pattern_ids = _split_natural_patterns(pattern_ids, targets)
    if groups is None:
        return pattern_ids
    return merge_groups(pattern_ids, encode_groups(groups, n_rows))


def encode_groups(groups: ArrayLike, n_rows: int) -> np.ndarray:
    """Return ids from 0 for the labels `groups`. Each row with a missing label is its own group."""
    labels = np.asarray(groups, object).ravel()
    if len(labels) != n_rows:
        raise InputError(
            f"`groups` must have one entry for each of the {n_rows} rows of X, got {len(labels)}."
        )
    return factorize_entities(labels)


def merge_groups(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Return the finest grouping in which rows that share either id are in one group."""
    n_rows = len(first_ids)
    edges = (first_ids, second_ids + n_rows)
    bipartite_graph = coo_array((np.ones(n_rows), edges), shape=(2 * n_rows, 2 * n_rows))
    _, components = connected_components(bipartite_graph, directed=False)
    return pd.factorize(components[first_ids])[0]


def merge_groups_if_splittable(group_ids: np.ndarray, other_ids: np.ndarray) -> np.ndarray:
    """Return the merged grouping, or `group_ids` if one merged group would be too large."""
    merged = merge_groups(group_ids, other_ids)
    max_size = max(MAX_GROUP_FRACTION * len(merged), int(np.bincount(group_ids).max()))
    return merged if np.bincount(merged).max() <= max_size else group_ids


def factorize_columns(columns: Iterable[ColumnValues]) -> np.ndarray:
    """Return ids from 0 that are equal for rows with equal values in every column."""
    hashes = np.zeros(1, np.uint64)
    for column in map(get_array, columns):
        # Adding 0.0 converts to float64, and -0.0 to 0.0.
        hashes = hashes * HASH_MULTIPLIER ^ pd.util.hash_array(column + 0.0)
    return pd.factorize(hashes)[0]


def expand_counts(
    table: Sequence[ColumnValues], y: ArrayLike, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return (row indices, weights) that repeat the rows of an aggregated table, or else None.

    An aggregated table has one row per pattern and target, and its weights are counts. Holding out
    such a row would remove all of its observations from training, so the folds must divide them.
    """
    is_weighted = weights > 0
    total = weights.sum()
    if not table or total < MIN_MEAN_COUNT * is_weighted.sum():
        return None
    target_codes = pd.factorize(np.asarray(y))[0]
    cell_ids = factorize_columns([*table, target_codes])[is_weighted]
    if len(cell_ids) > MAX_ROWS_PER_CELL * len(np.unique(cell_ids)):
        return None  # the rows are individual observations
    scaled_weights = weights * min(1, MAX_EXPANDED_ROWS / total)
    counts = np.maximum(np.round(scaled_weights), is_weighted).astype(int)
    rows = np.repeat(np.arange(len(weights)), counts)
    repeated = [take_rows(values, rows) for values in table]
    rng = np.random.default_rng(0)
    if not _has_natural_duplicates(repeated, factorize_columns(repeated), target_codes[rows], rng):
        return None
    return rows, weights[rows] / counts[rows]


def _has_natural_duplicates(
    columns: Sequence[ColumnValues],
    pattern_ids: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
) -> bool:
    """Return whether equal rows are independent observations of a few low-cardinality columns.

    New rows then equal training rows too, and grouping by pattern would leave no training row for
    a validation pattern. The evidence is that most rows are duplicates, and that either duplicates
    have different targets, or independently shuffled columns produce about as many duplicates.
    """
    max_patterns = MAX_DISTINCT_FRACTION * len(pattern_ids)
    n_patterns = pattern_ids.max() + 1
    if n_patterns > max_patterns:
        return False
    if factorize_columns([pattern_ids, targets]).max() + 1 > MIN_TARGETS_PER_PATTERN * n_patterns:
        return True
    shuffled = (rng.permutation(get_array(column)) for column in columns)
    n_shuffled_patterns = factorize_columns(shuffled).max() + 1
    return bool(n_shuffled_patterns <= min(max_patterns, MAX_SHUFFLED_RATIO * n_patterns))


def _split_natural_patterns(pattern_ids: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Give each row its own id if its pattern is frequent and has different targets.

    Such rows, for example those with every value missing, are not duplicates of one observation.
    Splitting small patterns too would validate a row mostly against a twin with another target.
    """
    sizes = np.bincount(pattern_ids)
    if sizes.max() < MIN_NATURAL_PATTERN_ROWS:
        return pattern_ids
    _, first_rows = np.unique(factorize_columns([pattern_ids, targets]), return_index=True)
    n_targets = np.bincount(pattern_ids[first_rows])
    is_natural = ((sizes >= MIN_NATURAL_PATTERN_ROWS) & (n_targets > 1))[pattern_ids]
    row_ids = len(sizes) + np.arange(len(pattern_ids))
    return pd.factorize(np.where(is_natural, row_ids, pattern_ids))[0]


def assign_folds(
    group_ids: np.ndarray, classes: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's fold index, stratified by class.

    There are fewer than `n_folds` folds if a class occurs in fewer groups, but in at least two.
    """
    n_groups = group_ids.max() + 1
    if n_groups < 2:
        raise InputError(
            "All rows are in one group, or are duplicates of one row, so none can be used for "
            "validation. Pass at least two groups of different rows."
        )
    strata = np.zeros(n_groups, int)  # the frequency rank of each group's rarest class
    if classes is not None:
        frequency_ranks = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        np.maximum.at(strata, group_ids, frequency_ranks[classes])
        n_classes = len(frequency_ranks)
        group_class_pairs = np.unique(group_ids * n_classes + classes)
        groups_per_class = np.bincount(group_class_pairs % n_classes)
        n_folds = int(groups_per_class[groups_per_class > 1].min(initial=n_folds))
    # Round-robin by stratum and then by decreasing size, with ties in random order.
    order = np.lexsort((rng.random(n_groups), -np.bincount(group_ids), strata))
    fold_ids = np.empty(n_groups, int)
    fold_ids[order] = np.arange(n_groups) % n_folds
    return fold_ids[group_ids]


def make_folds(
    group_ids: np.ndarray,
    classes: np.ndarray | None,
    n_folds: int,
    rng: np.random.Generator,
    min_folds: int = 1,
) -> list[Fold]:
    """Return as many of `n_folds` shuffled, stratified folds as give enough validation rows."""
    fold_ids = assign_folds(group_ids, classes, n_folds, rng)
    n_folds = fold_ids.max() + 1
    effective_rows = min(len(group_ids), EFFECTIVE_ROWS_PER_GROUP * (group_ids.max() + 1))
    if classes is not None:
        effective_rows = min(effective_rows, EFFECTIVE_ROWS_PER_EVENT * np.bincount(classes).min())
    n_required = int(np.ceil(SUFFICIENT_VALIDATION_ROWS * n_folds / effective_rows))
    n_used = min(max(n_required, min_folds), n_folds)
    return [Fold(fold_ids != fold_id, fold_ids == fold_id) for fold_id in range(n_used)]


def make_validation_folds(
    cv: CrossValidation,
    targets: np.ndarray,
    classes: np.ndarray | None,
    groups: ArrayLike | None,
    group_ids: np.ndarray,
    rng: np.random.Generator,
) -> list[Fold]:
    """Return the folds for an estimator's `cv`: an integer, a splitter or a list of splits."""
    n_rows = len(group_ids)
    folds = []
    if isinstance(cv, Integral):
        check_integer("cv", cv, minimum=2)
        for _ in range(2 if n_rows < MIN_ROWS_FOR_SINGLE_REPEAT else 1):
            folds += make_folds(group_ids, classes, int(cv), rng, min_folds=2)
        return folds
    y = targets if classes is None else classes
    try:
        splits = list(check_cv(cv).split(np.empty((n_rows, 0)), y, groups))
    except ValueError as error:
        raise InputError(f"`cv` cannot split the training rows: {error}") from error
    for train_indices, validation_indices in splits:
        fold = Fold(np.zeros(n_rows, bool), np.zeros(n_rows, bool))
        fold.train_mask[train_indices] = True
        fold.validation_mask[validation_indices] = True
        fold.validation_mask[np.isin(group_ids, group_ids[train_indices])] = False
        folds.append(fold)
    return folds
