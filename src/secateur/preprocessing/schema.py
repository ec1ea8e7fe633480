"""The schema of a training table: column types, categories, identifiers and entities.

It is inferred once, on all rows, so that every fold and baseline fits the same columns.
"""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from secateur.preprocessing.categories import get_recorded_spellings
from secateur.preprocessing.column_names import MAX_LISTED_COLUMNS
from secateur.preprocessing.column_types import (
    CategoricalValues,
    ColumnValues,
    convert_training_column,
    get_array,
    infer_column_type,
    take_rows,
)
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.identifiers import (
    IntraclassCorrelation,
    factorize_entities,
    get_name_evidence,
    is_entity_column,
    is_integral,
    is_row_identifier,
    is_suspected_entity_column,
)
from secateur.preprocessing.input_table import InputTable, TableSchema
from secateur.preprocessing.splitting import factorize_columns, merge_groups_if_splittable
from secateur.preprocessing.text_format import TextFormat, get_recorded_text_formats
from secateur.utils.errors import DataWarning, InputError
from secateur.utils.formatting import format_list, quote_value

N_QUANTILES = 21  # 0%, 5%, ..., 100%; part of the model file format
# Whether a measurement identifies entities is tested on this many rows, to bound the time.
MAX_MEASUREMENT_ROWS = 20_000
PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def warn_about_data(message: str) -> None:
    """Emit a `DataWarning` that is attributed to the user's call."""
    warnings.warn(message, DataWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))


def infer_schema(
    table: InputTable,
    y: ArrayLike,
    is_classification: bool,
    required_features: Iterable[Hashable] | None = None,
    dropped: Sequence[Hashable] = (),
) -> InputTable:
    """Return `table` with a schema, and warn about each column that is excluded or altered.

    `required_features` are never identifiers. The columns labelled `dropped` can define entities,
    and are then removed.
    """
    required_indices = find_required_features(table, required_features)
    dropped_indices = set(table.find_columns(dropped, "`drop`"))
    columns, values = _convert_columns(table, dropped_indices)
    if is_classification:
        codes, classes = pd.factorize(np.asarray(y))
        target: ColumnValues = CategoricalValues(codes, list(map(str, classes)))
    else:
        target = np.asarray(y, float)

    candidates = [index for index in range(len(columns)) if index not in required_indices]
    entity_indices = _find_entity_columns(table, columns, values, target, candidates)
    for index in candidates:
        column = columns[index]
        if index in entity_indices:
            is_identifier = _is_excludable(column, values[index])
        else:
            is_identifier = _is_row_identifier(table, column, values[index], target)
        if is_identifier:
            is_entity = index in entity_indices
            columns[index] = replace(column, is_identifier=True, is_entity=is_entity, spellings={})

    entity_ids = np.arange(len(table))
    grouping_indices = []
    for index in entity_indices:
        merged = merge_groups_if_splittable(entity_ids, factorize_entities(values[index]))
        if merged.max() < entity_ids.max():
            entity_ids = merged
            grouping_indices.append(index)
    grouping_columns = [columns[index].name for index in grouping_indices]
    schema = TableSchema(
        columns, values, grouping_columns, entity_ids if grouping_indices else None
    )
    _warn_about_grouping(grouping_columns)
    if not grouping_indices:
        _warn_about_suspected_entities(schema, target, candidates)
    table = replace(table, schema=schema)
    if dropped_indices:
        table = table.select_columns(sorted(set(range(len(columns))) - dropped_indices))
    _warn_about_excluded_columns(table)
    return table


def find_required_features(table: InputTable, labels: Iterable[Hashable] | None) -> list[int]:
    """Return the column indices of an estimator's `required_features`: labels or indices."""
    if labels is None:
        return []
    if isinstance(labels, str):
        labels = [labels]
    if not isinstance(labels, Iterable):
        raise InputError(f"`required_features` must be a list of columns or None, got {labels!r}.")
    all_labels = table.labels
    labels = [
        all_labels[label]
        if isinstance(label, int | np.integer)
        and label not in all_labels
        and 0 <= label < len(all_labels)
        else label
        for label in labels
    ]
    return sorted(set(table.find_columns(labels, "`required_features`")))


def _convert_columns(
    table: InputTable, dropped_indices: set[int]
) -> tuple[list[ColumnSchema], list[ColumnValues]]:
    frame = table.frame
    if frame.columns.empty:
        raise InputError("`X` must have at least one column, got none.")
    if len(duplicates := frame.columns[frame.columns.duplicated()]):
        raise InputError(
            f"X has two columns named {quote_value(duplicates[0])}. Rename or drop one."
        )
    recorded_spellings = get_recorded_spellings(frame)
    text_formats = get_recorded_text_formats(frame)
    columns, values = [], []
    for index, (name, (_, series)) in enumerate(zip(table.names, frame.items(), strict=True)):
        try:
            column_type = infer_column_type(series)
        except TypeError as error:  # scikit-learn's estimator checks require this type and text
            raise TypeError(
                f"Each cell of the X argument must be a string, a number or a date ({error})."
            ) from error
        converted = convert_training_column(series, column_type)
        if index not in dropped_indices:
            for message in converted.messages:
                warn_about_data(f"Column {quote_value(name)} {message}")
        spellings = recorded_spellings.get(name, {}) | converted.spellings
        text_format = text_formats.get(name, TextFormat())
        columns.append(
            ColumnSchema(name, column_type, spellings=spellings, text_format=text_format)
        )
        values.append(converted.values)
    return columns, values


def _is_row_identifier(
    table: InputTable, column: ColumnSchema, values: ColumnValues, target: ColumnValues
) -> bool:
    if column.column_type == "date":
        return False
    if column.column_type == "category" and table.data.shape[1] == 1:
        return False  # the labels of an aggregated table, with one row per category
    return is_row_identifier(column.name, values, target)


def _is_excludable(column: ColumnSchema, values: ColumnValues) -> bool:
    """Return False for a measurement or a date, which stays an input even if it groups the rows."""
    if isinstance(values, CategoricalValues):
        return True
    return column.column_type == "number" and bool(
        get_name_evidence(column.name) and is_integral(values)
    )


def _find_entity_columns(
    table: InputTable,
    columns: list[ColumnSchema],
    values: list[ColumnValues],
    target: ColumnValues,
    candidates: list[int],
) -> list[int]:
    """Return the indices of the columns that identify entities, with the clearest names first."""
    identifiers = [i for i in candidates if _is_excludable(columns[i], values[i])]
    entity_indices = _filter_entity_columns(columns, values, target, identifiers)
    if table.is_labelled and not entity_indices:
        # Without an id, a measurement that is constant within each entity can reveal them.
        # Duplicate rows are grouped anyway, and would make every measurement look like one.
        rows = np.random.default_rng(0).permutation(len(table))[:MAX_MEASUREMENT_ROWS]
        pattern_ids = factorize_columns([take_rows(column, rows) for column in values])
        rows = rows[np.unique(pattern_ids, return_index=True)[1]]
        sample = [take_rows(column, rows) for column in values]
        measurements = sorted(set(candidates) - set(identifiers))
        found = _filter_entity_columns(columns, sample, take_rows(target, rows), measurements)
        entity_indices = sorted(found, key=lambda index: -len(pd.unique(sample[index])))[:1]
    return sorted(entity_indices, key=lambda index: -get_name_evidence(columns[index].name))


def _filter_entity_columns(
    columns: list[ColumnSchema],
    values: list[ColumnValues],
    target: ColumnValues,
    candidates: list[int],
) -> list[int]:
    if not candidates:
        return []
    correlation = IntraclassCorrelation(target)
    return [
        i for i in candidates if is_entity_column(columns[i].name, values[i], correlation, values)
    ]


def _warn_about_grouping(column_names: list[str]) -> None:
    for name in column_names:
        warn_about_data(
            f"Column {quote_value(name)} seems to identify entities, such as customers or "
            "patients: its repeated values nearly determine the target. So the validation folds "
            "are grouped by it. If new rows will have the same values, name it in "
            "`required_features`."
        )


def _warn_about_suspected_entities(
    schema: TableSchema, target: ColumnValues, candidates: list[int]
) -> None:
    indices = [i for i in candidates if _is_excludable(schema.columns[i], schema.values[i])]
    if not indices:
        return
    correlation = IntraclassCorrelation(target)
    for index in indices:
        column = schema.columns[index]
        if not column.is_identifier and is_suspected_entity_column(
            schema.values[index], correlation
        ):
            warn_about_data(
                f"Column {quote_value(column.name)} has many repeated values that explain much of "
                "the target. If they are entities, such as customers, and new rows will have other "
                "ones, the scores are optimistic: pass the column as `groups`, not as an input."
            )


def _warn_about_excluded_columns(table: InputTable) -> None:
    assert table.schema is not None
    columns = table.schema.columns
    for is_entity, reason in (
        (False, "nearly every row has its own value"),
        (True, "a model would memorize each entity's target"),
    ):
        if names := [c.name for c in columns if c.is_identifier and c.is_entity == is_entity]:
            warn_about_data(
                f"Excluded as identifiers, since {reason}: {format_list(names, len(names))}. To "
                "use such a column, name it in `required_features`."
            )
    constants = [
        column.name
        for column, values in zip(columns, table.schema.values, strict=True)
        if _is_constant(values)
    ]
    if constants:
        listed = format_list(constants, MAX_LISTED_COLUMNS)
        warn_about_data(f"Excluded as constant or empty: {listed}.")


def _is_constant(values: ColumnValues) -> bool:
    array = get_array(values)
    return bool((array == array[0]).all() or np.isnan(array).all())


def describe_column(column: ColumnSchema, values: ColumnValues) -> ColumnSchema:
    """Return `column` with the statistics of `values`. An identifier's values are not recorded."""
    if isinstance(values, CategoricalValues):
        counts = np.bincount(values.codes, minlength=len(values.categories))
        column = replace(column, missing_fraction=float(counts[0] / len(values.codes)))
        if column.is_identifier:
            return column
        counts[0] = 0  # the missing category
        codes_by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        categories = [values.categories[code] for code in codes_by_frequency]
        known = {"", *categories}
        spellings = {text: name for text, name in sorted(column.spellings.items()) if name in known}
        frequencies = (counts[codes_by_frequency] / len(values.codes)).tolist()
        return replace(column, categories=categories, spellings=spellings, frequencies=frequencies)
    observed = np.sort(values[~np.isnan(values)])
    column = replace(column, missing_fraction=1 - len(observed) / len(values))
    if column.is_identifier or not len(observed):
        return column
    quantile_indices = np.linspace(0, len(observed) - 1, N_QUANTILES).round().astype(int)
    quantiles = observed[quantile_indices]
    frequencies = np.searchsorted(observed, quantiles, side="right") / len(observed)
    return replace(column, quantiles=quantiles.tolist(), frequencies=frequencies.tolist())
