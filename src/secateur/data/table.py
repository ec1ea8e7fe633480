"""Read a table file of any supported format into a DataFrame of numbers, dates and categories."""

import io
import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from secateur.data.context import RawTable, ReadContext
from secateur.data.formats.arff import is_arff, read_arff
from secateur.data.formats.compressed import decompress_file
from secateur.data.formats.delimited import read_delimited
from secateur.data.formats.encoding import convert_to_utf8
from secateur.data.formats.json_lines import is_json_lines, read_json_lines
from secateur.data.formats.parquet import read_parquet
from secateur.data.formats.statistical import find_statistical_reader, read_statistical
from secateur.data.options import MessageCallback, ReadOptions, check_file_size
from secateur.data.parsing.columns import ColumnParser, ParsedColumn, cast_to_text
from secateur.data.parsing.numbers import NumberTokens
from secateur.preprocessing.categories import record_spellings
from secateur.preprocessing.column_names import ColumnNames
from secateur.preprocessing.column_types import ColumnType
from secateur.preprocessing.dates import infer_day_first
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.text_cells import SAMPLE_SIZE, Cells, sample_evenly, trim_cells
from secateur.preprocessing.text_format import record_text_formats
from secateur.utils.errors import DataWarning, InputError
from secateur.utils.formatting import quote_value
from secateur.utils.validation import check_choice
lazy from secateur.data.formats.excel import read_workbook

__all__ = ["ReadOptions", "TableFile", "get_column_types", "read_table"]

# The sample from which the file's decimal separator and date order are inferred. Its size is
# bounded for speed on wide tables.
_MAX_SAMPLE_CELLS = 50_000
_MIN_SAMPLE_ROWS = 20
_MAX_THREADS = 8


def _emit_warning(message: str) -> None:
    warnings.warn(message, DataWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def read_table(
    path: str | os.PathLike[str],
    options: ReadOptions = ReadOptions(),  # noqa: B008 (frozen)
    *,
    kinds: Mapping[str, str] | None = None,
    categories: Mapping[str, Iterable[str]] | None = None,
    tell: MessageCallback = _emit_warning,
) -> pd.DataFrame:
    """Read a delimited text, Excel, Parquet, JSON Lines, ARFF, SAS, Stata or SPSS file.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed. Its format is detected from its content.
    options : ReadOptions, default=ReadOptions()
        Options that resolve an ambiguous file.
    kinds : mapping of str to {"number", "date", "category"} or None, default=None
        A model's column types. If given, only these columns are read, under these names, and every
        data row is kept. If None, all columns are read and their types are inferred.
    categories : mapping of str to iterable of str or None, default=None
        The categories that the model knows, for the categorical columns in `kinds`.
    tell : callable, default=a function that issues a DataWarning
        Called with a message for everything that was skipped or assumed.

    Returns
    -------
    pandas.DataFrame
        Columns of dtype float64, datetime64[us] or category.

    Raises
    ------
    InputError
        If the file is malformed, ambiguous or too large.
    """
    file = TableFile(path, options, tell, required_columns=kinds or (), kept_columns=())
    if kinds is None:
        return file.read_columns()
    return file.read_as(kinds, categories or {})


def get_column_types(frame: pd.DataFrame) -> dict[str, ColumnType]:
    """Return the type of each column of a DataFrame that `read_table` returned."""
    types: dict[str, ColumnType] = {"f": "number", "M": "date"}
    return {name: types.get(dtype.kind, "category") for name, dtype in frame.dtypes.items()}


class _ColumnRequest(NamedTuple):
    source_name: str  # the column's name in the file
    column_type: ColumnType | None  # None infers it
    known_categories: Collection[str] = ()
    is_optional: bool = False
    schema: ColumnSchema | None = None  # a model's training column


class TableFile:
    """A file split into named, untyped columns.

    It can be read only once, because each raw column is released as soon as it is parsed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions,
        on_message: MessageCallback,
        required_columns: Iterable[str] = (),
        kept_columns: Collection[str] | None = None,
    ) -> None:
        context = ReadContext(
            Path(path).name, options, on_message, tuple(required_columns), kept_columns
        )
        raw_table = _read_raw_table(Path(path), context)
        self._context = context
        self._table = raw_table
        self._n_rows = len(next(iter(raw_table.columns.values())))
        self._parser = _make_column_parser(raw_table, context)
        self.names = ColumnNames(list(raw_table.columns), context.file_name)

    def read_columns(
        self,
        drop: Iterable[str] = (),
        categorical: Iterable[str] = (),
        optional: Iterable[str] = (),
    ) -> pd.DataFrame:
        """Return all columns except `drop`, with inferred types.

        A column in `optional` causes no message, and is omitted if it cannot be parsed.
        """
        options = self._context.options
        resolve_column = self.names.resolve_column
        types: dict[str, ColumnType] = {resolve_column(name): "date" for name in options.dates}
        types |= {resolve_column(name): "category" for name in (*options.categorical, *categorical)}
        dropped = set(map(resolve_column, drop))
        optional_names = set(map(resolve_column, optional))
        requests = {
            name: _ColumnRequest(name, types.get(name), is_optional=name in optional_names)
            for name in self.names.names
            if name not in dropped
        }
        return self._parse_columns(requests)

    def read_as(
        self,
        column_types: Mapping[str, str],
        categories: Mapping[str, Iterable[str]],
        schemas: Mapping[str, ColumnSchema] | None = None,
    ) -> pd.DataFrame:
        """Return a model's columns, under its names and with its types.

        The text formats in `schemas` resolve what the options and the cells leave ambiguous.
        """
        for column_type in column_types.values():
            check_choice("kinds", column_type, ("number", "date", "category"))
        requests = {
            name: _ColumnRequest(
                source_name,
                cast("ColumnType", column_types[name]),
                tuple(categories.get(name, ())),
                schema=(schemas or {}).get(name),
            )
            for name, source_name in self.names.match_columns(column_types).items()
        }
        return self._parse_columns(requests)

    def read_text(self, names: Iterable[str]) -> pd.DataFrame:
        """Return columns verbatim, as text. Call it before `read_columns` or `read_as`."""
        columns = {}
        for name in map(self.names.resolve_column, names):
            self._check_readable(name)
            cells = self._table.columns[name]
            columns[name] = cast_to_text(cells, self._describe_column(name)).to_pandas()
        return pd.DataFrame(columns, index=pd.RangeIndex(self._n_rows))

    def align_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Insert an empty row into `frame` wherever a row inside the file's table was skipped."""
        is_data_row = self._table.is_data_row
        if is_data_row is None or is_data_row.all():
            return frame
        return frame.set_axis(np.flatnonzero(is_data_row)).reindex(range(len(is_data_row)))

    def _describe_column(self, name: str) -> str:
        return f"Column {quote_value(name)} of {self._context.file_name}"

    def _check_readable(self, name: str) -> None:
        if name in self._table.errors:
            raise InputError(f"{self._describe_column(name)} {self._table.errors[name]}")

    def _parse_columns(self, requests: Mapping[str, _ColumnRequest]) -> pd.DataFrame:
        raw_columns = self._table.columns
        for name in raw_columns.keys() - {request.source_name for request in requests.values()}:
            del raw_columns[name]

        columns = {}
        with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:  # Arrow drops the GIL
            futures = [pool.submit(self._parse_column, request) for request in requests.values()]
            for (name, request), future in zip(requests.items(), futures, strict=True):
                if request.is_optional and isinstance(future.exception(), InputError):
                    continue
                columns[name], messages = future.result()
                for message in () if request.is_optional else messages:
                    self._context.on_message(message)
        pa.default_memory_pool().release_unused()
        values = {name: column.values for name, column in columns.items()}
        frame = pd.DataFrame(values, index=pd.RangeIndex(self._n_rows), copy=False)
        record_spellings(frame, {name: column.spellings for name, column in columns.items()})
        record_text_formats(frame, {name: column.text_format for name, column in columns.items()})
        return frame

    def _parse_column(self, request: _ColumnRequest) -> tuple[ParsedColumn, list[str]]:
        """Return a column and its messages, buffered so that threads do not reorder them."""
        name = request.source_name
        self._check_readable(name)
        cells = self._table.columns.pop(name)
        if name in self._table.value_labels:
            cells = _apply_value_labels(cells, self._table.value_labels[name], request.column_type)
        messages: list[str] = []
        parser = replace(self._parser, on_message=messages.append)
        if request.schema is not None:
            parser = parser.apply_schema(request.schema)
        column = parser.parse_column(
            self._describe_column(name), cells, request.column_type, request.known_categories
        )
        return column, messages


def _apply_value_labels(
    cells: Cells, labels: Mapping[object, str], column_type: ColumnType | None
) -> Cells:
    """Return codes as their labels, if the column is categorical or all of its values have one."""
    encoded = cells.dictionary_encode()
    codes = encoded.dictionary.to_pylist()
    if column_type != "category" and (column_type or not labels.keys() >= set(codes)):
        return cells
    texts = [labels.get(code, str(code).removesuffix(".0")) for code in codes]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(texts, pa.string()))


def _make_column_parser(raw_table: RawTable, context: ReadContext) -> ColumnParser:
    """Infer the file's decimal separator and date order from a sample of its text columns."""
    sample_size = _MAX_SAMPLE_CELLS // len(raw_table.columns)
    sample_size = max(_MIN_SAMPLE_ROWS, min(SAMPLE_SIZE, sample_size))
    text_columns = [cells for cells in raw_table.columns.values() if cells.type == pa.string()]
    samples = [sample_evenly(cells, sample_size) for cells in text_columns]
    sample = trim_cells(pa.chunked_array(samples, pa.string()).combine_chunks())
    return ColumnParser(
        context.options,
        context.on_message,
        inferred_decimal=NumberTokens.from_texts(sample).decimal,
        fallback_decimal=raw_table.default_decimal,
        default_day_first=infer_day_first(sample),
    )


def _read_raw_table(path: Path, context: ReadContext) -> RawTable:
    """Dispatch on the file's magic bytes, since its extension may be wrong."""
    if path.is_dir():
        raise InputError(f"{path} is a directory: pass the path of a table file.")
    if not path.exists():
        raise InputError(f"There is no file {path}: check the path.")
    check_file_size(context.file_name, path.stat().st_size)
    with path.open("rb") as file:
        seekable_file = file if file.seekable() else io.BytesIO(file.read())
        source = decompress_file(seekable_file, context.file_name)
        magic = source.read(32)
        source.seek(0)
        if magic.startswith(b"PAR1"):
            return read_parquet(source, context)
        if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return read_workbook(source, context)
        if reader_name := find_statistical_reader(magic):
            return read_statistical(source, reader_name, context)
        data = convert_to_utf8(source.read(), context)
    if is_arff(data):
        return read_arff(data, context)
    return read_json_lines(data, context) if is_json_lines(data) else read_delimited(data, context)
