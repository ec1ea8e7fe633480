"""Weka's ARFF format, dense or sparse."""

import re
from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from secateur.data.context import RawTable, ReadContext
from secateur.data.options import check_size
from secateur.preprocessing.column_names import deduplicate_names
from secateur.preprocessing.text_cells import Cells, trim_cells
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, quote_value

_QUOTED = r"'(?:[^'\\]|\\.)*'" + "|" + r'"(?:[^"\\]|\\.)*"'
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_DENSE_VALUE = re.compile(rf"\s*({_QUOTED}|[^,\t]*)\s*[,\t]")
_SPARSE_VALUE = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]+)")
_BLANK_SEPARATED_VALUE = re.compile(rf"{_QUOTED}|\S+")
_COMMENT = re.compile(rf"({_QUOTED})|(?<![^\s,'\"}}])%.*")  # "5%" starts no comment
_DATE_TYPE = re.compile(r"date\s+(.+)", re.IGNORECASE)
# The fields of Java's SimpleDateFormat, as strptime directives. Longer patterns come first.
_DATE_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM?": "%m",
    "dd?": "%d",
    "HH?": "%H",
    "hh?": "%I",
    "mm?": "%M",
    "ss?": "%S",
    "S+": "%f",
    "EEEE": "%A",
    "E+": "%a",
    "a": "%p",
    "[XZ]+": "%z",
}
_BATCH_ROWS = 20_000


class _Attribute(NamedTuple):
    name: str
    declared_type: str

    @property
    def is_nominal(self) -> bool:
        return self.declared_type.startswith("{")

    @property
    def sparse_default(self) -> str:
        """The value that a sparse row omits: zero, or a nominal attribute's first value."""
        return _split_values(self.declared_type.strip("{}"))[0] if self.is_nominal else "0"


def is_arff(data: bytes) -> bool:
    return bool(re.match(rb"(?i)(?:\s|%[^\r\n]*+)*+@relation\b", data))


def read_arff(data: bytes, context: ReadContext) -> RawTable:
    """Read ARFF from UTF-8 bytes. A nominal attribute is categorical even if it is numeric."""
    lines = (
        (line_number, text)
        for line_number, line in enumerate(data.splitlines(), 1)
        if (text := _strip_comment(line.decode()))
    )
    attributes = []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            attributes.append(_Attribute(_strip_quotes(match[1]), match[2]))
    check_size(context.file_name, data.count(b"\n") - len(attributes), len(attributes))
    rows = _parse_rows(lines, attributes, context.file_name)
    batches = [
        [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]
        for batch in batched(rows, _BATCH_ROWS, strict=False)
    ]
    if not batches:
        raise context.make_no_rows_error()
    names = deduplicate_names(attribute.name for attribute in attributes)
    columns = {}
    for name, attribute, chunks in zip(names, attributes, zip(*batches, strict=True), strict=True):
        cells = trim_cells(pa.chunked_array(chunks))
        cells = pc.if_else(pc.equal(cells, "?"), None, cells)
        if attribute.is_nominal:
            cells = cells.dictionary_encode()
        elif date_type := _DATE_TYPE.match(attribute.declared_type):
            location = f"Column {quote_value(name)} of {context.file_name}"
            cells = _parse_dates(cells, _strip_quotes(date_type[1]), location)
        columns[name] = cells
    return RawTable(columns, default_decimal=".")


def _strip_comment(line: str) -> str:
    return (_COMMENT.sub(lambda match: match[1] or "", line) if "%" in line else line).strip()


def _parse_dates(cells: Cells, java_format: str, location: str) -> Cells:
    directives = list(_DATE_FIELDS.values())
    pattern = "|".join(f"({field})" for field in _DATE_FIELDS) + "|'[^']*'"
    date_format = re.sub(
        pattern,
        lambda match: directives[match.lastindex - 1] if match.lastindex else match[0][1:-1],
        java_format,
    )
    try:
        return pa.array(pd.to_datetime(cells.to_pandas(), format=date_format, utc=True))
    except (ValueError, re.PatternError) as error:
        raise InputError(
            f"{location} has a date that does not match its format {quote_value(java_format)}: "
            "correct the date or the format."
        ) from error


def _parse_rows(
    lines: Iterator[tuple[int, str]], attributes: list[_Attribute], file_name: str
) -> Iterator[list[str]]:
    defaults = [attribute.sparse_default for attribute in attributes]
    for line_number, line in lines:
        if line.startswith("{"):
            entries = {
                int(index): _strip_quotes(value.strip())
                for index, value in _SPARSE_VALUE.findall(line)
            }
            values = [entries.pop(index, default) for index, default in enumerate(defaults)]
            values += entries.values()  # out of range, and so rejected below
        else:
            values = _split_values(line.removesuffix(","))
            if len(values) == 1 < len(attributes):
                values = list(map(_strip_quotes, _BLANK_SEPARATED_VALUE.findall(line)))
        if len(values) != len(attributes):
            raise InputError(
                f"Line {line_number:,} of {file_name}, {quote_value(line, 40)}, has "
                f"{format_count(len(values), 'value')} for "
                f"{format_count(len(attributes), 'attribute')}: correct its values and quotes."
            )
        yield values


def _split_values(line: str) -> list[str]:
    if "'" in line or '"' in line or "," not in line:
        return [_strip_quotes(value) for value in _DENSE_VALUE.findall(line + ",")]
    return line.split(",")


def _strip_quotes(text: str) -> str:
    """Remove enclosing quotes and backslash escapes. Escaped whitespace becomes a space."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: " " if escape[1] in "nrt" else escape[1], text[1:-1])
    return text
