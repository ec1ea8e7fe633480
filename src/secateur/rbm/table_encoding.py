"""A table's columns as the features of an RBM, and the features as a table again."""

import string
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from secateur.preprocessing.column_types import (
    CategoricalValues,
    ColumnValues,
    convert_training_column,
    infer_column_type,
)
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.identifiers import get_name_evidence, is_integral
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import warn_about_data
from secateur.rbm.chunked_array import RANGE_TOLERANCE, check_unit_range, find_out_of_range_value
from secateur.rbm.visible_layout import (
    BINARY,
    CATEGORICAL,
    GAUSSIAN,
    UNIT_TYPE_NAMES,
    VisibleLayout,
)
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value

MAX_CATEGORIES = 1_000
# Heuristics. An integer column with few, repeated values is modelled better by one unit per value.
MAX_INTEGER_CATEGORIES = 10
MIN_ROWS_PER_INTEGER_CATEGORY = 5
# Text, or integers with an identifier's name, are identifiers if this many are nearly all distinct.
MIN_IDENTIFIER_ROWS = 50
MIN_IDENTIFIER_FRACTION = 0.9

type Category = str | int | float | bool


@dataclass(frozen=True)
class VisibleColumn:
    """One column. For a categorical column, `labels` are the values that it decodes to."""

    schema: ColumnSchema
    unit_type: int
    labels: Sequence[Category] = ()
    is_nonnegative: bool = False  # a Gaussian column that had no negative value in training

    def encode_values(self, values: ColumnValues) -> np.ndarray:
        """Return numbers or category indices. An unseen category becomes a missing value."""
        if not isinstance(values, CategoricalValues):
            if self.unit_type == BINARY and (value := find_out_of_range_value(values)) is not None:
                warn_about_data(
                    f"Column {quote_value(self.schema.name)} was binary in training, so values "
                    f"outside [0, 1], such as {value:.7g}, are treated as missing values."
                )
                return np.where(np.abs(values - 0.5) > 0.5 + RANGE_TOLERANCE, np.nan, values)
            return values
        if unseen := self.schema.count_unseen_categories(values):
            warn_about_data(
                f"Column {quote_value(self.schema.name)} contains categories that training did "
                f"not, which are treated as missing values: {format_list(list(unseen))}."
            )
        indices = {category: index for index, category in enumerate(self.schema.categories)}
        return np.array([indices.get(name, np.nan) for name in values.categories])[values.codes]

    def decode_features(self, features: np.ndarray) -> pd.Index | np.ndarray:
        """Invert `encode_values`, for features without missing values."""
        if self.unit_type == CATEGORICAL:
            return pd.Index(self.labels)[features.astype(int)]
        if self.schema.column_type == "date":
            return pd.to_datetime(features.astype(np.float64), unit="D").round("s")
        return features


@dataclass(frozen=True)
class TableEncoder:
    """The columns of a model that has categories, dates or more than one type of unit."""

    columns: Sequence[VisibleColumn]

    @classmethod
    def from_table(cls, table: InputTable, visible: str) -> Self:
        """Choose each column's unit type and categories. `visible` is `RBM`'s parameter."""
        frame = table.frame
        if frame.empty or frame.columns.has_duplicates:
            raise InputError("`X` must have at least one row and one column, and unique labels.")
        columns = [
            _describe_column(name, series, visible)
            for name, (_, series) in zip(table.names, frame.items(), strict=True)
        ]
        return cls(columns)

    @cached_property
    def layout(self) -> VisibleLayout:
        """The visible units of the columns."""
        return VisibleLayout(
            np.array([column.unit_type for column in self.columns]),
            np.array([len(column.labels) or 1 for column in self.columns]),
        )

    @property
    def unit_names(self) -> list[str]:
        """Each unit's name: "column", or "column=category"."""
        return [
            column.schema.name + suffix
            for column in self.columns
            for suffix in [f"={label}" for label in column.labels] or [""]
        ]

    def encode_table(self, table: InputTable, indices: Sequence[int]) -> np.ndarray:
        """Return (n_samples, n_features) features from the table's columns at `indices`."""
        dtype = np.float32 if self.layout.has_only(CATEGORICAL) else np.float64
        features = np.empty((len(table), len(self.columns)), dtype)
        for feature, (index, column) in enumerate(zip(indices, self.columns, strict=True)):
            features[:, feature] = column.encode_values(table.convert_column(index, column.schema))
        return features

    def encode_condition(self, condition: Mapping[int, Hashable]) -> dict[int, float]:
        """Return the feature value for each column index. An unseen category is an error."""
        encoded = {}
        for index, value in condition.items():
            column = self.columns[index]
            values = column.schema.convert(pd.Series([value], name=column.schema.name))
            if isinstance(values, CategoricalValues) and column.schema.count_unseen_categories(
                values
            ):
                raise InputError(
                    f"`condition` for column {quote_value(column.schema.name)} must be one of "
                    f"{format_list(column.schema.categories, 12)}, got {value!r}."
                )
            if column.unit_type == BINARY and not isinstance(values, CategoricalValues):
                check_unit_range(values, "`condition`")
            encoded[index] = float(column.encode_values(values)[0])
        return encoded

    def decode_features(self, features: np.ndarray) -> pd.DataFrame:
        """Return the table of features that have no missing values."""
        pairs = zip(self.columns, features.T, strict=True)
        return pd.DataFrame(
            {column.schema.name: column.decode_features(values) for column, values in pairs}
        )


def should_encode_table(table: InputTable, visible: str) -> bool:
    """Return False if the input is a plain matrix, whose units all have one type."""
    if visible == "categorical":
        return True
    if not isinstance(table.data, pd.DataFrame):
        return visible == "auto" and table.data.dtype.kind in "OUT"
    if not all(dtype.kind in "fiub" for dtype in table.data.dtypes):
        return visible == "auto" or any(map(_is_categorical, (s for _, s in table.data.items())))
    values = table.data.to_numpy(np.float32, na_value=np.nan)
    return visible == "auto" and find_out_of_range_value(values) is not None


def is_identifier(name: str, series: pd.Series) -> bool:
    """Return whether a column has nearly unique text, or integers under an identifier's name."""
    if series.dtype.kind in "fiu":
        return _is_integer_identifier(name, series.dropna().to_numpy(np.float64))
    return _is_categorical(series) and _is_nearly_unique(series.nunique(), series.count())


def _is_integer_identifier(name: str, observed: np.ndarray) -> bool:
    if not get_name_evidence(name):
        return False
    return is_integral(observed) and _is_nearly_unique(len(np.unique(observed)), len(observed))


def _is_categorical(series: pd.Series) -> bool:
    return series.dtype.kind != "b" and infer_column_type(series) == "category"


def _is_alignment_site(series: pd.Series) -> bool:
    """Return whether a column contains only letters and "-", the gap of a sequence alignment."""
    values = set(series.dropna().unique()) if series.dtype.kind in "OUT" else set()
    return "-" in values and values <= {"-", *string.ascii_letters}


def _is_nearly_unique(n_distinct: int, n_observed: int) -> bool:
    return n_distinct >= max(MIN_IDENTIFIER_ROWS, MIN_IDENTIFIER_FRACTION * n_observed)


def _describe_column(name: str, series: pd.Series, visible: str) -> VisibleColumn:
    column_type = "category" if visible == "categorical" else infer_column_type(series)
    if visible in UNIT_TYPE_NAMES and visible != "categorical" and _is_categorical(series):
        raise InputError(
            f"`visible={visible!r}` requires numbers, and column {quote_value(name)} contains "
            "categories. Use `visible='auto'`, or remove that column."
        )
    if visible == "categorical" or _is_alignment_site(series):
        series = series.astype("category")  # so that "-" and "NA" are categories
    converted = convert_training_column(series, column_type)
    if not isinstance(converted.values, CategoricalValues):
        observed = converted.values[~np.isnan(converted.values)]
        distinct = np.unique(observed)
        schema = ColumnSchema(name, column_type)
        if column_type == "date":
            return VisibleColumn(schema, GAUSSIAN)
        if len(distinct) and np.isin(distinct, [0, 1]).all():
            return VisibleColumn(schema, BINARY)
        if _is_integer_identifier(name, observed):
            raise InputError(
                f"Column {quote_value(name)} is an identifier: it has {len(distinct):,} distinct "
                f"integers in {len(observed):,} values. Remove that column, or rename it if it is "
                "a measurement."
            )
        max_distinct = min(MAX_INTEGER_CATEGORIES, len(observed) / MIN_ROWS_PER_INTEGER_CATEGORY)
        if not (is_integral(distinct) and 1 < len(distinct) <= max_distinct):
            return VisibleColumn(schema, GAUSSIAN, is_nonnegative=not (distinct < 0).any())
        series = pd.Series(converted.values)
        converted = convert_training_column(series, "category")
    for message in converted.messages:
        warn_about_data(f"Column {quote_value(name)} {message}")
    schema = ColumnSchema(name, "category", spellings=converted.spellings)
    return _describe_categories(schema, series)


def _describe_categories(schema: ColumnSchema, series: pd.Series) -> VisibleColumn:
    """Give a unit to each category that occurs, or that a pandas Categorical declares."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        distinct = pd.Series(series.cat.categories)
        values = convert_training_column(distinct.astype("category"), "category").values
    else:
        distinct = series.dropna().drop_duplicates()
        if distinct.dtype.kind in "fiub":
            distinct = distinct.sort_values()
        values = convert_training_column(series, "category").values
        assert isinstance(values, CategoricalValues)
        values = replace(schema, categories=values.categories[1:]).convert(distinct)
    assert isinstance(values, CategoricalValues)
    labels = {}
    for code, value in zip(values.codes, distinct.tolist(), strict=True):
        if category := values.categories[code]:
            is_number = isinstance(value, int | float)
            is_integer = isinstance(value, float) and value.is_integer()
            labels[category] = int(value) if is_integer else value if is_number else category
    if distinct.dtype.kind not in "fiub" and not isinstance(series.dtype, pd.CategoricalDtype):
        labels = dict(sorted(labels.items()))
    n_observed = series.count()
    is_unique = _is_nearly_unique(series.nunique(), n_observed)
    if not 0 < len(labels) <= MAX_CATEGORIES or is_unique:
        raise InputError(
            f"A categorical column must have 1 to {MAX_CATEGORIES:,} categories that repeat, and "
            f"column {quote_value(schema.name)} has {len(labels):,} in {n_observed:,} values. "
            "Remove that column."
        )
    return VisibleColumn(
        replace(schema, categories=list(labels)), CATEGORICAL, list(labels.values())
    )
