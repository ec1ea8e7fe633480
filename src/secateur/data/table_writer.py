"""Write a table in the format that the file's extension names."""

from pathlib import Path

import numpy as np
import pandas as pd
lazy import xlsxwriter
lazy from xlsxwriter.exceptions import FileCreateError

from secateur.data.csv_writer import CODECS, write_csv
from secateur.utils.atomic_write import PathLike, write_atomically
from secateur.utils.errors import InputError

# Extensions of other formats. Any extension that is not listed here gets CSV.
_UNSUPPORTED_SUFFIXES = frozenset(
    {".xls", ".xlsb", ".xlsm", ".ods", ".json", ".jsonl", ".ndjson", ".xml", ".html", ".arff"}
    | {".feather", ".arrow", ".dta", ".sav", ".sas7bdat", ".xpt", ".npy", ".npz", ".safetensors"}
    | {".zip", ".xz", ".tar", ".db", ".sqlite", ".duckdb", ".pdf"}
)
_MAX_SHEET_SHAPE = (1_048_575, 16_384)  # Excel's limits, less the header row


def check_table_format(path: PathLike) -> None:
    """Raise `InputError` if the extension of `path` names a format that cannot be written."""
    suffix, inner_suffix = Path(path).suffix.lower(), Path(Path(path).stem).suffix.lower()
    is_compressed_binary = suffix in CODECS and (
        inner_suffix in _UNSUPPORTED_SUFFIXES | {".xlsx", ".parquet", ".pq"}
    )
    if suffix in _UNSUPPORTED_SUFFIXES or is_compressed_binary:
        suffix = inner_suffix + suffix if is_compressed_binary else suffix
        raise InputError(
            f"Cannot write a table as {suffix}: use .csv, .tsv, .csv.gz, .xlsx or .parquet."
        )


def write_table(frame: pd.DataFrame, path: PathLike | None) -> None:
    """Write `frame` without its index: atomically to `path`, or as CSV to standard output."""
    if path is None:
        write_csv(frame, None)
        return
    check_table_format(path)
    match Path(path).suffix.lower():
        case ".xlsx":
            _write_workbook(frame, path)
        case ".parquet" | ".pq":
            # A Parquet column has one type, and the values of reason codes have several.
            mixed = [name for name, dtype in frame.dtypes.items() if dtype == np.object_]
            with write_atomically(path) as temporary_path:
                frame.astype(dict.fromkeys(mixed, "str")).to_parquet(temporary_path, index=False)
        case _:
            is_tsv = ".tsv" in map(str.lower, Path(path).suffixes)
            write_csv(frame, path, separator="\t" if is_tsv else ",")


def _write_workbook(frame: pd.DataFrame, path: PathLike) -> None:
    max_rows, max_columns = _MAX_SHEET_SHAPE
    if len(frame) > max_rows or frame.shape[1] > max_columns:
        raise InputError(
            f"A worksheet has at most {max_rows:,} rows and {max_columns:,} columns, got "
            f"{len(frame):,} and {frame.shape[1]:,}: write .csv or .parquet instead."
        )
    columns = [column.astype(object).where(column.notna(), None) for _, column in frame.items()]
    options = {"in_memory": True, "default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}
    with write_atomically(path) as temporary_path:
        try:
            with xlsxwriter.Workbook(temporary_path, options) as workbook:
                sheet = workbook.add_worksheet()
                # Text stays text. By default, some strings become formulas or hyperlinks.
                sheet.add_write_handler(str, type(sheet).write_string)
                for index, (name, values) in enumerate(zip(frame.columns, columns, strict=True)):
                    sheet.write_column(0, index, [str(name), *values])
        except FileCreateError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
