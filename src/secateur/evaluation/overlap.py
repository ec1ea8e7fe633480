"""The removal of test rows that are not held out: training rows, and rows of training groups."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from secateur.evaluation.dataset import Dataset, LabelledRows
from secateur.preprocessing.column_types import CategoricalValues, ColumnValues
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import describe_column, warn_about_data
from secateur.preprocessing.splitting import compute_group_ids, factorize_columns
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count

MIN_TEST_ROWS = 10  # if overlap leaves fewer, cross-validation is the better estimate


def prepare_test_set(
    training: Dataset, training_rows: LabelledRows, test_rows: LabelledRows
) -> Dataset | None:
    """Return the held-out test rows with the training columns, or None if too few remain."""
    test = Dataset.from_rows(test_rows)
    test = replace(test, X=_align_columns(test.X, training.X))
    columns = map(describe_column, training.schema.columns, training.schema.values, strict=True)
    values = [test.X.convert_column(index, column) for index, column in enumerate(columns)]
    is_overlap = _find_training_rows(training, test, values)
    messages = {"are also training rows": is_overlap}
    if training.times is None:  # a later period may contain the same customers
        is_seen = _find_training_groups(training, training_rows, test_rows) & ~is_overlap
        messages["belong to a group or entity of the training rows"] = is_seen
        is_overlap = is_overlap | is_seen
    for reason, mask in messages.items():
        if mask.any():
            warn_about_data(
                f"{mask.sum():,} of the {format_count(len(mask), 'test row')} {reason}, so they "
                "are not scored."
            )
    weights = test.weights * ~is_overlap
    if is_overlap.any() and np.count_nonzero(weights) < MIN_TEST_ROWS:
        warn_about_data("Too few test rows are held out, so the scores are cross-validated.")
        return None
    input_values = [values[index] for index in training.schema.input_values]
    return replace(test, weights=weights).apply_weights(input_values)


def _align_columns(test: InputTable, training: InputTable) -> InputTable:
    if test.is_labelled and training.is_labelled:
        return test.select_columns(test.find_columns(training.labels))
    if len(test.labels) != len(training.labels):
        raise InputError(
            f"`test` must have the {len(training.labels)} training columns, got {len(test.labels)}."
        )
    return test


def _find_training_rows(training: Dataset, test: Dataset, values: list[ColumnValues]) -> np.ndarray:
    """Return the mask of the test rows that are copies of training rows."""
    n_training = len(training.y)
    inputs = training.schema.input_values
    columns = list(map(_concatenate_columns, training.schema.values, values, strict=True))
    target_codes = pd.factorize(np.concatenate([training.y, test.y], dtype=object))[0]
    row_ids = factorize_columns([*columns, target_codes])
    training_ids, test_ids = row_ids[:n_training], row_ids[n_training:]
    # Equal identifiers prove a copy, and so does a test set with exactly the training rows.
    _, first_copies = np.unique(training.source_rows, return_index=True)
    is_same_table = np.array_equal(np.sort(training_ids[first_copies]), np.sort(test_ids))
    has_identifier = any(c.is_identifier and not c.is_entity for c in training.schema.columns)
    is_copy = np.isin(test_ids, training_ids) & (has_identifier or is_same_table)
    if not inputs:
        return is_copy
    # Otherwise equal inputs are copies unless they repeat naturally, as in the folds.
    pattern_ids = factorize_columns(columns[index] for index in inputs)
    training_patterns = pattern_ids[:n_training]
    group_ids = compute_group_ids(
        list(inputs.values()), target_codes[:n_training], None, np.random.default_rng(0)
    )
    first_rows = np.unique(group_ids, return_index=True)[1]
    groups_per_pattern = np.bincount(training_patterns[first_rows], minlength=len(pattern_ids))
    is_natural_table = len(first_rows) == n_training > np.count_nonzero(groups_per_pattern) * 2
    is_copied_pattern = groups_per_pattern[pattern_ids[n_training:]] == 1
    return is_copy | (is_copied_pattern & (not is_natural_table))


def _concatenate_columns(first: ColumnValues, second: ColumnValues) -> np.ndarray:
    if isinstance(first, CategoricalValues) and isinstance(second, CategoricalValues):
        codes = pd.factorize(np.array([*first.categories, *second.categories], object))[0]
        return codes[np.concatenate([first.codes, second.codes + len(first.categories)])]
    return np.concatenate([first, second])


def _find_training_groups(
    training: Dataset, training_rows: LabelledRows, test_rows: LabelledRows
) -> np.ndarray:
    """Return the mask of the test rows whose group or entity occurs in training."""
    training_table = InputTable.from_input(training_rows.X)
    test_table = InputTable.from_input(test_rows.X)
    pairs: list[tuple[Iterable, Iterable]] = [
        (
            training_table.frame.iloc[:, training_table.names.index(name)],
            test_table.frame.iloc[:, test_table.names.index(name)],
        )
        for name in training.schema.grouping_columns
        if name in test_table.names
    ]
    if training_rows.groups is not None and test_rows.groups is not None:
        pairs.append((np.asarray(training_rows.groups), np.asarray(test_rows.groups)))
    is_seen = np.zeros(len(test_table), bool)
    for training_labels, test_labels in pairs:
        known = pd.Series(training_labels, dtype=object).dropna()
        is_seen |= pd.Series(test_labels, dtype=object).isin(known).to_numpy()
    return is_seen
