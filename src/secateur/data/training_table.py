"""Labelled table files: a training table, a test table, and later data for a saved model."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from secateur.data.model_input import open_model_input, read_model_input
from secateur.data.options import MAX_CATEGORIES, ReadOptions
from secateur.data.table import TableFile, get_column_types
from secateur.data.target import (
    convert_target,
    describe_target,
    map_categories_to_classes,
    match_classes,
)
from secateur.evaluation.dataset import LabelledRows
from secateur.preprocessing.column_names import ColumnNames, make_positional_names
from secateur.preprocessing.column_types import ColumnType
from secateur.store.model_file import StoredPredictor
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, quote_value

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnRoles:
    """The names of the columns that are not features."""

    target: str
    weight: str | None = None
    group: str | None = None

    @classmethod
    def from_names(
        cls, names: ColumnNames, target: str, weight: str | None, group: str | None
    ) -> Self:
        """Resolve names or positions to the file's column names."""
        roles = cls(
            names.resolve_column(target),
            weight and names.resolve_column(weight),
            group and names.resolve_column(group),
        )
        if len(set(roles.names)) < len(roles.names):
            raise InputError("`target`, `weight` and `group` must name different columns.")
        return roles

    @property
    def names(self) -> list[str]:
        return [name for name in (self.target, self.weight, self.group) if name]

    def get_column_types(self, is_classification: bool) -> dict[str, ColumnType]:
        """Return the type to read each of these columns as."""
        types: dict[str, ColumnType] = {self.target: "category" if is_classification else "number"}
        if self.weight:
            types[self.weight] = "number"
        if self.group:
            types[self.group] = "category"
        return types

    def split_frame(self, frame: pd.DataFrame, file_name: str) -> LabelledRows:
        """Return the features and the role columns of the rows that have a target."""
        is_labelled = frame[self.target].notna()
        target = quote_value(self.target)
        if not is_labelled.any():
            raise InputError(f"The target {target} is empty in {file_name}: fill it in.")
        if not is_labelled.all():
            row_count = format_count((~is_labelled).sum(), "row")
            logger.warning("Dropped %s of %s with no %s.", row_count, file_name, target)
            frame = frame[is_labelled].reset_index(drop=True)
        return LabelledRows(
            frame.drop(columns=self.names),
            frame[self.target],
            _convert_weights(frame[self.weight], file_name) if self.weight else None,
            frame[self.group] if self.group else None,
        )


@dataclass(frozen=True)
class TrainingTable:
    """A table to train on."""

    rows: LabelledRows  # `rows.X` includes the dropped columns, which may define entities or time
    dropped: list[str]
    roles: ColumnRoles
    is_classification: bool
    names: ColumnNames

    @property
    def X(self) -> pd.DataFrame:
        """The feature columns."""
        return self.rows.X.drop(columns=self.dropped)

    @property
    def y(self) -> pd.Series:
        return self.rows.y

    def resolve_feature(self, name: str, parameter: str) -> str:
        """Return the feature column that `parameter` gives by `name` or by position."""
        column = self.names.resolve_column(name)
        if column not in self.rows.X or column in self.dropped:
            raise InputError(
                f"`{parameter}` must name a feature column, but {quote_value(column)} is in "
                "`drop`, or is the target, weight or group."
            )
        return column


def read_training_table(
    path: Path,
    target: str,
    options: ReadOptions,
    drop: Sequence[str] = (),
    *,
    weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    force_classes: bool = False,
) -> TrainingTable:
    """Read a table to train on, and log a summary of it."""
    file = TableFile(path, options, logger.warning)
    roles = ColumnRoles.from_names(file.names, target, weight, group)
    dropped = {file.names.resolve_column(name) for name in drop}
    if roles.target in dropped:
        raise InputError(f"The target {quote_value(roles.target)} cannot also be in `drop`.")
    if time and (time := file.names.resolve_column(time)) in roles.names:
        raise InputError("`time` cannot also be the `target`, `weight` or `group`.")
    dropped -= set(roles.names)
    frame = file.read_columns(
        categorical=[roles.group] if roles.group else [], optional=dropped - {time}
    )
    rows = roles.split_frame(frame, path.name)
    y, is_classification = convert_target(rows.y, force_classes)
    dropped_columns = [name for name in rows.X if name in dropped]
    table = TrainingTable(rows._replace(y=y), dropped_columns, roles, is_classification, file.names)
    X = table.X
    if X.columns.empty:
        raise InputError(
            f"{path.name} has no column to predict {quote_value(roles.target)} from: "
            "check `drop` and `separator`."
        )
    _check_category_counts(X)
    is_headerless = file.names.names == make_positional_names(len(file.names.names))
    logger.info("%s%s.", _describe_table(path, X), ", with no header" if is_headerless else "")
    logger.info(describe_target(y, is_classification))
    return table


def read_test_table(path: Path, training: TrainingTable, options: ReadOptions) -> LabelledRows:
    """Read a test file with the training table's column types and spellings.

    The group and the dropped columns are optional. They reveal rows of known entities.
    """
    X, roles = training.rows.X, training.roles
    classes = training.y.unique() if training.is_classification else None
    file = TableFile(path, options, logger.warning, [*training.X, roles.target])
    if roles.group and not file.names.find_column(roles.group):
        roles = ColumnRoles(roles.target, roles.weight)
    column_types = get_column_types(X)
    dropped_numbers = {}
    for name in training.dropped:
        source_name = file.names.find_column(name)
        if source_name and column_types[name] == "number":  # as text, since it need not parse
            text = file.read_text([source_name])[source_name]
            dropped_numbers[name] = pd.to_numeric(text, errors="coerce")
        if not source_name or column_types[name] != "category":
            del column_types[name]
    categories: dict[str, Iterable[str]] = {
        name: column.cat.categories for name, column in X.select_dtypes("category").items()
    }
    if roles.group:
        categories[roles.group] = pd.Series(training.rows.groups).cat.categories
    if classes is not None:
        categories[roles.target] = map_categories_to_classes(classes)
    frame = file.read_as(column_types | roles.get_column_types(classes is not None), categories)
    frame = frame.join(pd.DataFrame(dropped_numbers))
    rows = roles.split_frame(frame, path.name)
    logger.info("%s.", _describe_table(path, rows.X[training.X.columns]))
    return rows if classes is None else rows._replace(y=match_classes(rows.y, classes, path.name))


def read_evaluation_table(
    path: Path,
    model: StoredPredictor,
    options: ReadOptions,
    target: str,
    weight: str | None = None,
    group: str | None = None,
) -> LabelledRows:
    """Read a labelled file for a saved model. `X` has every training label, in order."""
    file = open_model_input(path, options, model)
    roles = ColumnRoles.from_names(file.names, target, weight, group)
    classes = model.predictor.classes
    categories = {} if classes is None else {roles.target: map_categories_to_classes(classes)}
    column_types = roles.get_column_types(classes is not None)
    columns, frame = read_model_input(file, model, column_types, categories)
    rows = roles.split_frame(frame, path.name)
    indices: dict[Hashable, int] = {column.name: index for index, column in columns.items()}
    X = rows.X.rename(columns=indices).reindex(columns=range(len(model.labels)))
    y = rows.y if classes is None else match_classes(rows.y, classes, path.name)
    return rows._replace(X=X.set_axis(model.labels, axis="columns"), y=y)


def _convert_weights(column: pd.Series, file_name: str) -> np.ndarray:
    subject = f"The `weight` column {quote_value(column.name)} of {file_name}"
    if column.dtype.kind != "f":
        raise InputError(f"{subject} must contain numbers, got {quote_value(column.iloc[0])}.")
    if len(invalid := column[~(column >= 0)]):
        value = "a missing value" if pd.isna(invalid.iloc[0]) else f"{invalid.iloc[0]:g}"
        raise InputError(f"{subject} must be >= 0 in every row, got {value}.")
    return column.to_numpy()


def _check_category_counts(X: pd.DataFrame) -> None:
    for name, column in X.select_dtypes("category").items():
        if len(column.cat.categories) <= MAX_CATEGORIES:
            continue
        n_repeated = int((column.value_counts(sort=False) > 1).sum())
        if n_repeated > MAX_CATEGORIES:
            raise InputError(
                f"Column {quote_value(name)} has {n_repeated:,} repeated categories and the limit "
                f"is {MAX_CATEGORIES:,}: pass it to `drop` or `group`."
            )


def _describe_table(path: Path, frame: pd.DataFrame) -> str:
    adjectives = {"number": "numeric", "date": "date", "category": "categorical"}
    counts = Counter[str](get_column_types(frame).values())
    types = ", ".join(f"{counts[key]:,} {word}" for key, word in adjectives.items() if counts[key])
    shape = f"{format_count(len(frame), 'row')} and {format_count(frame.shape[1], 'column')}"
    return f"Read {shape} from {path.name}" + (f" ({types})" if types else "")
