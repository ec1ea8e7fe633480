"""Labelled rows with their weights, groups and times, prepared once for all folds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.column_types import ColumnValues, infer_column_type
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.input_table import InputTable, TableLike, TableSchema
from secateur.preprocessing.schema import infer_schema
from secateur.preprocessing.splitting import encode_groups, expand_counts
from secateur.preprocessing.targets import validate_sample_weight, validate_target
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value


class LabelledRows(NamedTuple):
    """The arguments of an estimator's `fit`."""

    X: TableLike
    y: ArrayLike
    sample_weight: ArrayLike | None = None
    groups: ArrayLike | None = None


@dataclass(frozen=True)
class Dataset:
    """Validated rows, all with a positive weight."""

    X: InputTable
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    times: np.ndarray | None  # if set, a fit on these rows validates forward in time
    source_rows: np.ndarray  # each row's index in the caller's table

    @classmethod
    def from_rows(cls, rows: LabelledRows) -> Self:
        """Validate `rows`, without inferring a schema or removing any row."""
        X = InputTable.from_input(rows.X)
        y = validate_target(rows.y, len(X))
        weights = validate_sample_weight(rows.sample_weight, len(X))
        groups = None if rows.groups is None else encode_groups(rows.groups, len(X))
        return cls(X, y, weights, groups, None, np.arange(len(X)))

    @property
    def schema(self) -> TableSchema:
        """The schema of a training set."""
        assert self.X.schema is not None
        return self.X.schema

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask or an index array selects."""
        return type(self)(
            self.X.take_rows(rows),
            self.y[rows],
            self.weights[rows],
            None if self.groups is None else self.groups[rows],
            None if self.times is None else self.times[rows],
            self.source_rows[rows],
        )

    def apply_weights(self, values: Sequence[ColumnValues]) -> Self:
        """Remove the rows of weight 0, and repeat those whose weights are counts of `values`."""
        if self.groups is None and (expanded := expand_counts(values, self.y, self.weights)):
            rows, weights = expanded
            return replace(self.take_rows(rows), weights=weights)
        return self if self.weights.all() else self.take_rows(self.weights > 0)


def prepare_training_set(
    estimator: PrunedMLP, rows: LabelledRows, dropped: Sequence[Hashable], time: Hashable | None
) -> Dataset:
    """Infer the schema on all rows. The `dropped` columns can still define entities or `time`."""
    dataset = Dataset.from_rows(rows)
    times = None if time is None else _convert_times(dataset.X, time)
    required_features = estimator.get_params().get("required_features")
    X = infer_schema(dataset.X, dataset.y, is_classifier(estimator), required_features, dropped)
    dataset = replace(dataset, X=X, times=times)
    return dataset.apply_weights(list(dataset.schema.input_values.values()))


def collect_date_columns(
    X: TableLike, dataset: Dataset, dropped: Sequence[Hashable]
) -> dict[str, np.ndarray]:
    """Return the dates of `dataset`'s rows by column name, including the dropped columns of `X`."""
    table = InputTable.from_input(X)
    dates = {
        column.name: np.asarray(values)
        for column, values in zip(dataset.schema.columns, dataset.schema.values, strict=True)
        if column.column_type == "date"
    }
    for index in table.find_columns(dropped):
        if infer_column_type(table.frame.iloc[:, index]) == "date":
            times = _convert_times(table, table.labels[index])
            dates[table.names[index]] = times[dataset.source_rows]
    return dates


def _convert_times(table: InputTable, label: Hashable) -> np.ndarray:
    (index,) = table.find_columns([label], "`time`")
    column_type = infer_column_type(table.frame.iloc[:, index])
    if column_type == "category":
        raise InputError(
            f"`time` must name a column of dates or numbers, got the categorical column "
            f"{quote_value(label)}. If it contains dates, list it in `dates`."
        )
    return np.asarray(table.convert_column(index, ColumnSchema(str(label), column_type)))
