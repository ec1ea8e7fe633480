"""JSON Lines: one object per line."""

import io
import json
import re
from collections.abc import Iterator
from itertools import batched

import pyarrow as pa

from secateur.data.context import RawTable, ReadContext
from secateur.data.options import check_size
from secateur.preprocessing.column_names import deduplicate_names
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value

_BATCH_ROWS = 10_000
# Numbers stay text, to be typed by the same rules as in CSV. Arrow's JSON reader would reject NaN,
# which Python writes, and "n/a" among numbers.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def is_json_lines(data: bytes) -> bool:
    """Return whether an object starts the file, possibly after a comment or a code fence."""
    return bool(re.match(rb'(?:\s|(?://|#|```)[^\n]*+)*+\{\s*"', data))


def read_json_lines(data: bytes, context: ReadContext) -> RawTable:
    """Read UTF-8 bytes. The fields of a nested object become columns such as "address.city"."""
    n_lines = data.count(b"\n")
    batches = []
    keys: dict[str, None] = {}
    for records in batched(_iter_records(data, context.file_name), _BATCH_ROWS, strict=False):
        keys |= {key: None for record in records for key in record}
        check_size(context.file_name, n_lines, len(keys))
        schema = pa.schema((key, pa.string()) for key in keys)
        try:
            batches.append(pa.Table.from_pylist(list(records), schema))
        except UnicodeError as error:
            raise InputError(f"{context.file_name} has an invalid \\u escape ({error}).") from None
    table = pa.concat_tables(batches, promote_options="default")
    if not table.num_columns:
        raise context.make_no_rows_error()
    names = deduplicate_names(table.column_names)
    return RawTable(dict(zip(names, table.columns, strict=True)), default_decimal=".")


def _iter_records(data: bytes, file_name: str) -> Iterator[dict[str, str | None]]:
    for line_number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1):
        if line.isspace():
            continue
        try:
            yield _flatten_record(_DECODER.decode(line))
        except ValueError, AttributeError, RecursionError:
            raise InputError(
                f"Line {line_number:,} of {file_name}, {quote_value(line.strip(), 40)}, is not a "
                "JSON object: save the table as JSON Lines, with one object per line."
            ) from None


def _flatten_record(record: dict[str, object], prefix: str = "") -> dict[str, str | None]:
    fields: dict[str, str | None] = {}
    for key, value in record.items():
        if value is None or isinstance(value, str):
            fields[prefix + key] = value
        elif isinstance(value, dict):
            fields |= _flatten_record(value, f"{prefix}{key}.")
        else:  # a boolean or a list
            fields[prefix + key] = json.dumps(value, ensure_ascii=False)
    return fields
