"""Reading a table file for a saved model: its columns, by name or by position."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from secateur.data.options import ReadOptions
from secateur.data.table import TableFile
from secateur.preprocessing.column_names import ColumnNames, make_positional_names
from secateur.preprocessing.column_types import ColumnType
from secateur.store.model_file import StoredPredictor
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, format_list, quote_value

logger = logging.getLogger(__name__)


def open_model_input(
    path: Path,
    options: ReadOptions,
    model: StoredPredictor,
    kept_columns: Sequence[str] | None = None,
) -> TableFile:
    """Open a file, using the model's column names to find its header.

    If `kept_columns` is given, only those and the model's columns can be read.
    """
    names = [column.name for column in model.predictor.encoder.columns]
    if not _has_names(model):  # a numeric name could match a cell of any row
        names = make_positional_names(1) * len(names)
    return TableFile(path, options, logger.warning, names, kept_columns)


def read_model_input(
    file: TableFile,
    model: StoredPredictor,
    other_types: Mapping[str, ColumnType] | None = None,
    other_categories: Mapping[str, Iterable[str]] | None = None,
) -> tuple[dict[int, pd.Series], pd.DataFrame]:
    """Return the used columns by training index, and a frame that includes `other_types`."""
    other_types = other_types or {}
    columns, used = model.predictor.encoder.columns, model.predictor.used_columns
    if used and not _has_names(model) and _is_matched_by_position(model, file.names, other_types):
        ordered = [name for name in file.names.names if name not in other_types]
        names = {index: ordered[index] for index in used}
    else:
        matched = file.names.match_columns([columns[index].name for index in used])
        names = {index: matched[columns[index].name] for index in used}
    for name in other_types.keys() & names.values():
        raise InputError(
            f"Column {quote_value(name)} is an input of the model, so it cannot also be the "
            "`target`, `weight` or `group`."
        )
    frame = file.read_as(
        {name: columns[index].column_type for index, name in names.items()} | dict(other_types),
        {name: columns[index].categories for index, name in names.items()}
        | dict(other_categories or {}),
        {name: columns[index] for index, name in names.items()},
    )
    usage = f"uses {format_count(len(used), 'column')}" if used else "is a constant"
    row_count = format_count(len(frame), "row")
    logger.info("Read %s from %s. The model %s.", row_count, file.names.source, usage)
    return {index: frame[name] for index, name in names.items()}, frame


def _has_text_labels(labels: Iterable[Hashable]) -> bool:
    return all(isinstance(label, str) for label in labels)


def _has_names(model: StoredPredictor) -> bool:
    """Return False for a model trained on an array, or on columns that are only numbered."""
    return _has_text_labels(model.labels) and not all(str(x).isdecimal() for x in model.labels)


def _is_matched_by_position(
    model: StoredPredictor, file: ColumnNames, other_names: Collection[str]
) -> bool:
    """Return whether the file's columns, except `other_names`, are the model's, in order."""
    columns = model.predictor.encoder.columns
    is_headerless = file.names == make_positional_names(len(file.names))
    # A headerless file's columns count from 1, as in `secateur fit`, and Python's count from 0.
    has_same_numbering = not is_headerless or (
        _has_text_labels(model.labels) and len(file.names) != len(columns)
    )
    # If a headerless file lacks any training column, the others may have moved.
    required = columns if is_headerless else [columns[i] for i in model.predictor.used_columns]
    if has_same_numbering and all(file.find_column(column.name) for column in required):
        return False
    if (width := len(file.names) - len(other_names)) != len(columns):
        header = format_list([column.name for column in columns], 3)
        raise InputError(
            f"The model's {len(columns):,} columns have no names, and {file.source} has "
            f"{width:,}: pass them all in order, or under the header {header}."
        )
    if not is_headerless:
        logger.warning("The model's columns have no names, so %s is read in order.", file.source)
    return True
