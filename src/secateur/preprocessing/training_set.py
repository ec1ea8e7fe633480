"""The validated training data of an estimator on tables: typed columns, target and groups."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from secateur.preprocessing.column_types import ColumnValues
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.encoder_fitting import TargetEncodingData
from secateur.preprocessing.identifiers import is_integral
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import describe_column, find_required_features, infer_schema
from secateur.preprocessing.splitting import (
    CrossValidation,
    Fold,
    assign_folds,
    compute_group_ids,
    expand_counts,
    make_validation_folds,
    merge_groups_if_splittable,
)
from secateur.preprocessing.targets import Target
from secateur.utils.errors import InputError

MIN_SAMPLES = 5  # one for each of the default five folds
MAX_ENCODED_CLASSES = 10  # a column gets one target encoding for each of the most frequent classes
N_TARGET_ENCODING_FOLDS = 5  # the default of scikit-learn's TargetEncoder
MAX_ENCODED_TARGET = 5  # standard deviations; limits an outlier's effect on its category's mean
# A subsample reserves this fraction of its rows for equal division among the classes.
BALANCED_FRACTION = 0.2


@dataclass(frozen=True)
class TrainingSet:
    columns: list[ColumnSchema]
    table: list[ColumnValues]
    target: Target
    weights: np.ndarray
    groups: ArrayLike | None  # as passed to `fit`
    group_ids: np.ndarray  # rows with the same id stay on one side of every split
    required_indices: Sequence[int] = ()  # of the columns in `required_features`

    def make_target_encoding_data(self, rng: np.random.Generator) -> TargetEncodingData:
        """Return the targets and the folds that target encodings are fitted on."""
        values, classes = self.target.values, self.target.classes
        fold_ids = assign_folds(self.group_ids, None, N_TARGET_ENCODING_FOLDS, rng)
        if classes is None:
            clipped = np.clip(values, -MAX_ENCODED_TARGET, MAX_ENCODED_TARGET)
            return TargetEncodingData({"mean target": clipped}, fold_ids)
        frequent_classes = np.argsort(-np.bincount(values), kind="stable")[:MAX_ENCODED_CLASSES]
        class_indices = [1] if len(classes) == 2 else frequent_classes
        targets = {f"share of {classes[index]}": values == index for index in class_indices}
        return TargetEncodingData(targets, fold_ids)

    def sample_rows(self, max_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the shuffled indices of at most about `max_rows` rows, and their weights.

        Rare classes are oversampled, and inverse-probability weights compensate for that.
        """
        rows = rng.permutation(np.flatnonzero(self.weights))
        if len(rows) <= max_rows:
            return rows, self.weights[rows]
        classes = self.target.codes
        strata = np.zeros(len(rows), int) if classes is None else classes[rows]
        counts = np.bincount(strata)
        min_rows_per_class = BALANCED_FRACTION * max_rows / len(counts)
        probabilities = np.clip(min_rows_per_class / np.maximum(counts, 1), max_rows / len(rows), 1)
        is_sampled = rng.random(len(rows)) < probabilities[strata]
        rows = rows[is_sampled]
        return rows, self.weights[rows] * probabilities.max() / probabilities[strata[is_sampled]]


def make_training_set(
    X: InputTable,
    target: Target,
    weights: np.ndarray,
    groups: ArrayLike | None,
    rng: np.random.Generator,
    required_features: Iterable[Hashable] | None = None,
    cv: CrossValidation = 5,
) -> TrainingSet:
    """Describe the columns of `X`, inferring its schema if it has none, and group the rows.

    The rows of an aggregated table are repeated, unless `cv` or `groups` determine the folds.
    """
    if X.schema is None:
        X = infer_schema(X, target.values, target.classes is not None, required_features)
    may_expand = isinstance(cv, Integral) and groups is None
    if may_expand and (expanded := expand_counts(_get_input_values(X), target.values, weights)):
        rows, weights = expanded
        X = X.take_rows(rows)
        target = replace(target, values=target.values[rows])
    check_sample_count(int(np.count_nonzero(weights)))
    assert X.schema is not None
    table = X.schema.values
    columns = list(map(describe_column, X.schema.columns, table, strict=True))
    columns = list(map(_mark_dotted_integers, columns, table, strict=True))
    group_ids = compute_group_ids(_get_input_values(X), target.values, groups, rng)
    if X.entity_ids is not None and isinstance(cv, Integral):  # a splitter is followed as given
        group_ids = merge_groups_if_splittable(group_ids, X.entity_ids)
    required_indices = find_required_features(X, required_features)
    return TrainingSet(columns, table, target, weights, groups, group_ids, required_indices)


def check_sample_count(n_samples: int) -> None:
    """Raise `InputError` if there are too few rows to train and validate."""
    if n_samples < MIN_SAMPLES:
        raise InputError(
            f"Training and validation require at least {MIN_SAMPLES} rows, "
            f"got n_samples={n_samples}."
        )


def _get_input_values(X: InputTable) -> list[ColumnValues]:
    assert X.schema is not None
    return list(X.schema.input_values.values())


def make_subset_folds(
    rows: np.ndarray, data: TrainingSet, cv: CrossValidation, rng: np.random.Generator
) -> list[Fold]:
    """Return the folds of `cv` on all of `data`, restricted to the indices `rows`."""
    target = data.target
    folds = make_validation_folds(cv, target.values, target.codes, data.groups, data.group_ids, rng)
    folds = [Fold(fold.train_mask[rows], fold.validation_mask[rows]) for fold in folds]
    folds = [fold for fold in folds if fold.train_mask.any() and fold.validation_mask.any()]
    if not folds:
        raise InputError(
            "Every validation row of `cv` has a duplicate, or a row of its group, in the training "
            "set. Pass an integer or a group splitter as `cv`."
        )
    return folds


def _mark_dotted_integers(column: ColumnSchema, values: ColumnValues) -> ColumnSchema:
    """Record whether the column has only integers, which its file wrote like 4.825."""
    if column.column_type != "number" or "." not in column.text_format.ignored_characters:
        return column
    is_integer = is_integral(np.asarray(values))
    return replace(column, text_format=replace(column.text_format, has_dotted_integers=is_integer))
