"""Parquet files, whose columns are already typed."""

from typing import BinaryIO

import pyarrow as pa
lazy from pyarrow import parquet

from secateur.data.context import RawTable, ReadContext
from secateur.data.options import check_size
from secateur.preprocessing.column_names import ColumnNames, deduplicate_names
from secateur.utils.errors import InputError


def read_parquet(source: BinaryIO, context: ReadContext) -> RawTable:
    """Read all columns except an unnamed pandas index. Those not requested are left null."""
    try:
        # As nanoseconds, the INT96 timestamps of Spark and Hive overflow after the year 2262.
        file = parquet.ParquetFile(source, coerce_int96_timestamp_unit="us")
        fields = file.schema_arrow.names
        check_size(context.file_name, file.metadata.num_rows, len(fields))
        names = deduplicate_names(fields)
        field_by_name = {
            name: field
            for name, field in zip(names, fields, strict=True)
            if not field.startswith("__index_level_")
        }
        if not file.metadata.num_rows or not field_by_name:
            raise context.make_no_rows_error()
        is_positional = all(map(str.isdecimal, context.required_columns))
        has_unique_fields = len(set(fields)) == len(fields)
        if context.kept_columns is not None and has_unique_fields and not is_positional:
            available = ColumnNames(list(field_by_name), context.file_name)
            requested = {
                *map(available.find_column, context.required_columns),
                *map(available.resolve_column, context.kept_columns),
            }
            table = file.read([field for name, field in field_by_name.items() if name in requested])
            nulls = pa.nulls(file.metadata.num_rows)
            return RawTable(
                {
                    name: table[field] if name in requested else nulls
                    for name, field in field_by_name.items()
                }
            )
        columns = zip(names, file.read().columns, strict=True)
        return RawTable({name: cells for name, cells in columns if name in field_by_name})
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{context.file_name} is a corrupt or truncated Parquet file: write it again."
        ) from error
