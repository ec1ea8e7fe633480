"""The choice of held-out rows: a test set, or forward, grouped or shuffled outer folds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from secateur.evaluation.comparison import SplitType
from secateur.evaluation.dataset import Dataset
from secateur.evaluation.metrics import HeldOutRows, encode_target
from secateur.evaluation.procedure import N_FOLDS
from secateur.evaluation.time_splits import find_time_column, make_forward_folds
from secateur.preprocessing.schema import warn_about_data
from secateur.preprocessing.splitting import Fold, make_folds
from secateur.preprocessing.training_set import MIN_SAMPLES, TrainingSet
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, format_list, quote_value


@dataclass(frozen=True)
class OuterSplit:
    """Which rows are scored."""

    split_type: SplitType
    description: str
    rows: HeldOutRows  # of all folds, in order
    folds: list[Fold]  # empty for a test set
    time_column: str | None = None


def make_test_split(test: Dataset, classes: np.ndarray | None) -> OuterSplit:
    """Return the split that scores the final model on `test`."""
    n_rows = len(test.y)
    group_ids = np.arange(n_rows) if test.groups is None else test.groups
    y_true = encode_target(test.y, classes)
    rows = HeldOutRows(y_true, test.weights, group_ids, np.zeros(n_rows, int))
    description = f"Scores of the saved model on {format_count(n_rows, 'test row')}."
    return OuterSplit("test", description, rows, [])


def make_outer_folds(
    data: Dataset,
    training_set: TrainingSet,
    time_column: str | None,
    date_columns: Mapping[str, np.ndarray],
    seed: int,
) -> OuterSplit:
    """Return forward folds by `time_column`, or by a date that calls for them, or else shuffled."""
    classes, group_ids = training_set.target.codes, training_set.group_ids
    y_true = encode_target(data.y, training_set.target.classes)
    folds, times = [], data.times
    if times is None:
        time_column = find_time_column(date_columns, y_true, classes is not None, group_ids)
        times = None if time_column is None else date_columns[time_column]
    if times is not None:
        folds = make_forward_folds(times, group_ids, classes)
        folds = [fold for fold in folds if fold.train_mask.sum() >= MIN_SAMPLES]
        _warn_about_time_order(str(time_column), bool(folds), is_detected=data.times is None)
    is_forward = bool(folds)
    folds = folds or make_folds(group_ids, classes, N_FOLDS, np.random.default_rng(seed))

    fold_rows = [np.flatnonzero(fold.validation_mask) for fold in folds]
    indices = np.concatenate(fold_rows)
    fold_ids = np.repeat(np.arange(len(folds)), list(map(len, fold_rows)))
    rows = HeldOutRows(
        y_true[indices], data.weights[indices], group_ids[indices], fold_ids, is_forward
    )
    groupings = list(_describe_groupings(data, group_ids))
    held_out = format_count(len(indices), "held-out row")
    split_type: SplitType
    if is_forward:
        split_type = "time"
        description = (
            f"Forward validation by {quote_value(time_column)} on {held_out} in "
            f"{format_count(len(folds), 'fold')}, each trained on earlier rows only."
        )
        if len(folds) > 1:
            description += " Intervals include the variation between periods."
    else:
        split_type = "shuffled" if data.groups is None and data.X.entity_ids is None else "grouped"
        fold_count = format_count(len(folds), "shuffled fold")
        description = f"Nested cross-validation on {held_out} in {fold_count}."
    if groupings:
        description += f" No fold separates {', or '.join(groupings)}."
    description += " Sizes are from the fit on all rows."
    return OuterSplit(split_type, description, rows, folds, time_column if is_forward else None)


def _describe_groupings(data: Dataset, group_ids: np.ndarray) -> Iterator[str]:
    if data.groups is not None:
        yield "the rows of one group"
    if columns := data.schema.grouping_columns:
        yield f"rows with the same {format_list(columns)}"
    if data.groups is None and not columns and group_ids.max() + 1 < len(group_ids):
        yield "duplicate rows"


def _warn_about_time_order(column: str, has_folds: bool, is_detected: bool) -> None:
    if not has_folds and not is_detected:
        raise InputError(
            f"`time` must separate earlier from later rows, but {quote_value(column)} has one "
            "value, or its early rows are too few or have one class. Name another column."
        )
    if not has_folds:
        warn_about_data(
            f"Column {quote_value(column)} orders the rows in time, but its early rows are too few "
            "or have one class. So the scores come from shuffled folds, and may be optimistic."
        )
    elif is_detected:
        warn_about_data(
            f"Rows that are close in {quote_value(column)} have similar targets, so the scores "
            "come from later rows. Name the column in `time` to select the size that way too, or "
            "set `shuffle` if new rows will not be later."
        )
