"""The `X` argument of an estimator, an array or a DataFrame, as a sequence of columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from scipy import sparse
lazy from sklearn.utils import check_array

from secateur.preprocessing.column_names import ColumnNames
from secateur.preprocessing.column_types import DEFAULT_TEXT_FORMAT, ColumnValues, take_rows
from secateur.preprocessing.encoder import ColumnSchema
from secateur.utils.errors import InputError

type TableLike = Any  # an array-like, a sparse matrix, or a pandas, Polars or Arrow table
type TableData = pd.DataFrame | np.ndarray | sparse.csc_array  # an alias keeps the import lazy

# Training converts a sparse matrix to dense columns: 0.8 GB at this size, before encoding.
MAX_DENSIFIED_CELLS = 100_000_000


@dataclass(frozen=True)
class TableSchema:
    """The decisions of `infer_schema`, and the columns as converted by them."""

    columns: list[ColumnSchema]  # without statistics, which each fit computes from its own rows
    values: list[ColumnValues]
    grouping_columns: list[str]  # the names of the columns that define `entity_ids`
    entity_ids: np.ndarray | None  # equal for the rows of one entity

    @property
    def input_values(self) -> dict[int, ColumnValues]:
        """The converted columns that are not identifiers, by index."""
        pairs = enumerate(zip(self.columns, self.values, strict=True))
        return {index: values for index, (column, values) in pairs if not column.is_identifier}


@dataclass(frozen=True, eq=False)
class InputTable:
    data: TableData
    schema: TableSchema | None = None

    @classmethod
    def from_input(cls, X: TableLike) -> Self:
        """Wrap `X` without converting its columns."""
        if isinstance(X, cls):
            return X
        if hasattr(X, "collect_schema") and not hasattr(X, "to_pandas"):
            raise InputError("`X` must be a DataFrame, got a LazyFrame. Call its collect() first.")
        if hasattr(X, "to_pandas"):  # Polars and Arrow
            X = X.to_pandas()
        if isinstance(X, pd.DataFrame):
            return cls(X)
        try:
            if isinstance(X, list) and np.asarray(X).dtype.kind == "U":
                X = np.array(X, object)  # a string dtype would convert the numbers to text
            array = check_array(X, accept_sparse="csc", dtype=None, ensure_all_finite=False)
        except ValueError as error:
            raise InputError(str(error)) from error
        return cls(sparse.csc_array(array) if sparse.issparse(array) else array)

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def is_labelled(self) -> bool:
        """False for an array, whose columns have only indices."""
        return isinstance(self.data, pd.DataFrame)

    @property
    def labels(self) -> list[Hashable]:
        """The DataFrame's column labels, or the array's column indices."""
        if isinstance(self.data, pd.DataFrame):
            return self.data.columns.tolist()
        return list(range(self.data.shape[1]))

    @property
    def names(self) -> list[str]:
        """The labels as text: "x0", "x1", ... for an array."""
        return [str(label) if self.is_labelled else f"x{label}" for label in self.labels]

    @property
    def entity_ids(self) -> np.ndarray | None:
        """Ids that are equal for the rows of one entity, if `infer_schema` detected entities."""
        return None if self.schema is None else self.schema.entity_ids

    @property
    def has_only_numbers(self) -> bool:
        """Whether a NumPy array of the values would preserve the type of every column."""
        return all(dtype.kind in "fiu" for dtype in self.frame.dtypes)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """All columns, dense."""
        if isinstance(self.data, pd.DataFrame):
            return self.data
        if isinstance(self.data, np.ndarray):
            frame = pd.DataFrame(self.data, copy=False)
            return frame.infer_objects() if self.data.dtype == object else frame
        n_rows, n_columns = self.data.shape
        if n_rows * n_columns > MAX_DENSIFIED_CELLS:
            raise InputError(
                f"Training converts a sparse `X` to dense columns, so it must have at most "
                f"{MAX_DENSIFIED_CELLS:,} cells, got {n_rows:,} × {n_columns:,}. Reduce the "
                "columns first, for example with SelectKBest or TruncatedSVD."
            )
        return pd.DataFrame(self.data.toarray(), copy=False)

    def find_columns(self, labels: Sequence[Hashable], required_by: str = "the model") -> list[int]:
        """Return the index of the column that matches each label."""
        return ColumnNames(self.labels, "X").match_indices(labels, required_by)

    def convert_column(self, index: int, column: ColumnSchema) -> ColumnValues:
        """Return the column at `index`, converted as the training column `column` was."""
        if isinstance(self.data, pd.DataFrame) or self.data.dtype == object:
            return column.convert(self.frame.iloc[:, index])
        values = self.data[:, index]
        if not isinstance(values, np.ndarray):
            values = values.toarray()
        # Creating a Series would dominate a prediction on a few rows.
        is_numeric = column.column_type == "number" and values.dtype.kind in "fiu"
        if is_numeric and column.text_format == DEFAULT_TEXT_FORMAT:
            values = np.ascontiguousarray(values, np.float64)
            if not np.isinf(values).any():
                return values
        return column.convert(pd.Series(values, name=index))

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask or an index array selects, with the same schema."""
        data = self.data.iloc[rows] if isinstance(self.data, pd.DataFrame) else self.data[rows]
        if self.schema is None:
            return type(self)(data)
        entity_ids = None if self.entity_ids is None else pd.factorize(self.entity_ids[rows])[0]
        values = [take_rows(column, rows) for column in self.schema.values]
        return type(self)(data, replace(self.schema, values=values, entity_ids=entity_ids))

    def select_columns(self, indices: Sequence[int] | np.ndarray) -> Self:
        """Return the columns at `indices`, with the same schema and entities."""
        indices = list(indices)
        data = (self.data.iloc if isinstance(self.data, pd.DataFrame) else self.data)[:, indices]
        if self.schema is None:
            return type(self)(data)
        columns = [self.schema.columns[index] for index in indices]
        values = [self.schema.values[index] for index in indices]
        return type(self)(data, replace(self.schema, columns=columns, values=values))
