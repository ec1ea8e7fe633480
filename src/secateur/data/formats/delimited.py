"""Delimited text: fields separated by commas, semicolons, tabs, vertical bars or whitespace."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from secateur.data.context import RawTable, ReadContext
from secateur.data.options import WHITESPACE, check_size
from secateur.data.parsing.body import PAGE_NUMBER, extract_table
from secateur.data.parsing.layout import (
    HEAD_ROWS,
    Rows,
    count_required_names,
    find_layout,
    is_blank_row,
    is_value_like,
)
from secateur.preprocessing.text_cells import Cells
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, quote_value

_NO_SEPARATOR = "\x1f"  # ASCII's unit separator occurs in no table, so it gives one column
# On a tie the earlier one wins, because a comma may be a decimal separator.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
# A separator's score is the fraction of rows with the most frequent width, plus this weight times
# the fraction of fields that contain no other separator. All three are tuned on the test files.
_CLEAN_FIELD_WEIGHT = 0.5
_SINGLE_COLUMN_SCORE = 0.6
_MIN_WHITESPACE_CONSISTENCY = 0.9


class _InvalidRow(NamedTuple):
    n_rows_above: int  # valid rows only
    text: str


def read_delimited(data: bytes, context: ReadContext) -> RawTable:
    """Read delimited text from UTF-8 bytes."""
    if re.match(rb"(?i)\s*(\[\s*[{\[]|<(\?xml|!doctype|html|table))", data):
        raise InputError(
            f"{context.file_name} contains JSON, XML or HTML: save its table as CSV or JSON Lines."
        )
    lines = list(islice(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 2 * HEAD_ROWS))
    separator = context.options.separator
    if lines and (declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's convention
        separator = separator or declaration[1]
        lines[0] = "\n"
    separator = separator or _infer_separator(lines, context)
    if separator == WHITESPACE:
        data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
    rows, end_line_numbers = _split_rows(lines, separator)
    check_size(context.file_name, 0, max(map(len, rows), default=0))
    layout = find_layout(rows, context)

    body = [row for row in rows[layout.data_start :] if not is_blank_row(row)]
    header, width = _align_header(layout.header, body, separator, context)
    n_lines = _count_character(data, "\n") or _count_character(data, "\r")
    check_size(context.file_name, n_lines - layout.data_start, width)
    n_skipped_lines = end_line_numbers[layout.data_start - 1] if layout.data_start else 0
    titles = [row for row in layout.leading_rows if len(row) < width]
    columns = (
        _read_columns(data, separator, n_skipped_lines, width, titles, context) if body else []
    )
    if columns and len(columns[0]) < n_lines - n_skipped_lines and _count_character(data, '"') % 2:
        _check_quotes_closed(columns, separator, context)
    if any(f'{separator} "' in line for line in lines):  # Arrow ignores a quote after a space
        columns = [pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1") for cells in columns]
    if any('="' in line for line in lines):  # ="007" makes a spreadsheet keep leading zeros
        columns = [pc.replace_substring_regex(cells, r'^="([^"]*)"$', r"\1") for cells in columns]
    table = extract_table(columns, replace(layout, header=header), context)
    return replace(table, default_decimal="." if separator in (",", WHITESPACE) else None)


def _count_character(data: bytes, character: str) -> int:
    """Count an ASCII character. NumPy is faster than `bytes.count`."""
    chunks = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**20 + 1)
    return sum(int(np.count_nonzero(chunk == ord(character))) for chunk in chunks)


def _align_header(
    header: list[str] | None, body: Rows, separator: str, context: ReadContext
) -> tuple[list[str] | None, int]:
    """Return the header and the number of fields per row, given that their widths may differ."""
    width, _ = _find_modal_width(body)
    if header is None:
        return None, width
    if len(header) == width - 1 and all(row[-1].strip() for row in body):
        _check_row_names(body, separator, context)
        return ["", *header], width
    if len(header) != width and all(is_blank_row(row[len(header) :]) for row in body):
        # Either the header or the rows have trailing separators.
        named_positions = (position for position, name in enumerate(header, 1) if name.strip())
        return header, max([width, *named_positions])
    return header, len(header)


def _check_row_names(body: Rows, separator: str, context: ReadContext) -> None:
    """Check that an unnamed first column can be R's row names, which are unique."""
    # With commas as separators, the extra field is more likely a number's decimals.
    is_split_number = separator == "," and any(row[1][:1].isdigit() for row in body if row[1:])
    has_duplicates = len({row[0] for row in body}) < len(body)
    if is_split_number or has_duplicates or len(body) < 3:
        raise InputError(
            f"The rows of {context.file_name} have one more field than its header: add the missing "
            "name, or quote the fields that contain the separator."
        )
    context.on_message(
        f"The header of {context.file_name} is one name short, so column 1 is unnamed."
    )


def _split_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first `HEAD_ROWS` rows, and the number of the line on which each ends."""
    if separator == WHITESPACE:
        lines = [" ".join(line.split()) for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    end_line_numbers = []
    for row in islice(reader, HEAD_ROWS):
        rows.append(row)
        end_line_numbers.append(reader.line_num)
    return rows, end_line_numbers


def _split_fields(text: str, separator: str) -> list[str]:
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])


def _find_modal_width(rows: Rows) -> tuple[int, float]:
    """Return the most frequent number of fields per row, and the fraction of rows that have it."""
    counts = Counter(map(len, rows))
    # Rows of one or two fields count for less, because titles and footnotes are that narrow.
    width = max(counts, key=lambda width: (counts[width] * min(width, 3), width), default=1)
    return width, counts[width] / max(len(rows), 1)


def _infer_separator(lines: list[str], context: ReadContext) -> str:
    """Return the separator that finds the most required columns, then the most regular rows."""

    def score_separator(separator: str) -> tuple[int, float]:
        rows = [row for row in _split_rows(lines[:100], separator)[0] if not is_blank_row(row)]
        if separator == _NO_SEPARATOR:
            return max(count_required_names(rows, context), default=0), _SINGLE_COLUMN_SCORE
        width, consistency = _find_modal_width(rows)
        if width == 1:
            return 0, 0.0
        fields = [field for row in rows[-20:] for field in row[:100]]
        is_value = is_value_like(fields)
        is_prose = consistency < _MIN_WHITESPACE_CONSISTENCY and not is_value.any()
        if separator == WHITESPACE and is_prose:
            return 0, 0.0
        has_separator = np.array([bool(re.search(r"[\t;|,]|\d \d", field)) for field in fields])
        clean_fraction = 1 - np.mean(has_separator & ~is_value)
        n_names = max(count_required_names([row for row in rows if len(row) > 1], context))
        return n_names, consistency + _CLEAN_FIELD_WEIGHT * clean_fraction

    return max((*_SEPARATORS, _NO_SEPARATOR), key=score_separator)


def _read_columns(
    data: bytes,
    separator: str,
    n_skipped_lines: int,
    width: int,
    titles: Rows,
    context: ReadContext,
) -> list[Cells]:
    """Return `width` text columns. A ragged row must have trailing separators or repeat a title."""
    names = [str(index) for index in range(width)]
    has_quotes = b'"' in data
    repaired_rows: dict[int, list[str]] = {}
    invalid_rows: list[_InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        fields = _split_fields(row.text, separator)
        row_index = row.number - n_skipped_lines - 1 - len(invalid_rows)
        if len(fields) >= width and is_blank_row(fields[width:]):
            repaired_rows[row_index] = fields[:width]
        elif fields in titles or re.match(PAGE_NUMBER, row.text):
            repaired_rows[row_index] = fields + [""] * (width - len(fields))
        else:
            invalid_rows.append(_InvalidRow(row_index, row.text))
        return "skip"

    def read_csv(single_threaded: bool) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=n_skipped_lines,
                use_threads=not single_threaded,  # with threads, an invalid row has no number
                block_size=2**26 if single_threaded else 2**23,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if has_quotes else False,  # the parser is faster without
                newlines_in_values=has_quotes,
                ignore_empty_lines=width > 1,
                invalid_row_handler=handle_invalid_row if single_threaded else None,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    try:
        return read_csv(single_threaded=False).columns
    except pa.ArrowInvalid:
        pass
    try:
        table = read_csv(single_threaded=True)
    except pa.ArrowInvalid:
        raise InputError(
            f"{context.file_name} has no data rows, or a quote that is never closed: "
            "check the file."
        ) from None
    n_rows = len(table) + len(repaired_rows)
    _check_invalid_rows(invalid_rows, n_rows, data, separator, width, context)
    return _insert_rows(table.columns, repaired_rows) if repaired_rows else table.columns


def _insert_rows(columns: list[Cells], rows: dict[int, list[str]]) -> list[Cells]:
    """Insert `rows`, keyed by their indices in the result."""
    is_inserted = np.zeros(len(columns[0]) + len(rows), bool)
    is_inserted[list(rows)] = True
    order = np.argsort(np.argsort(is_inserted, kind="stable"))
    return [
        pa.chunked_array([*cells.chunks, pa.array(inserted, pa.string())]).take(order)
        for cells, inserted in zip(columns, zip(*rows.values(), strict=True), strict=True)
    ]


def _check_invalid_rows(
    invalid_rows: list[_InvalidRow],
    n_rows: int,
    data: bytes,
    separator: str,
    width: int,
    context: ReadContext,
) -> None:
    """Reject a row of the wrong width, unless it is blank, a comment or a footnote."""
    for n_rows_above, text in invalid_rows:
        if not text.strip().strip(separator + " \x1a"):  # \x1a is DOS's end-of-file marker
            continue
        fields = _split_fields(text, separator)
        is_sentence = len(fields) == 1 and " " in text.strip()
        is_prose = is_sentence or (len(fields) < width and not is_value_like(fields).any())
        has_open_quote = "\n" in text and text.count('"') % 2
        is_footnote = n_rows_above == n_rows > 0 and is_prose and not has_open_quote
        if text.startswith("#") or is_footnote:
            context.on_message(f"Skipped the line {quote_value(text)} of {context.file_name}.")
            continue
        raise InputError(
            f"Line {_find_line_number(data, text):,} of {context.file_name}, "
            f"{quote_value(text, 40)}, has {format_count(len(fields), 'field')} and the table has "
            f"{format_count(width, 'column')}: correct its fields and quotes, or set `separator`."
        )


def _find_line_number(data: bytes, text: str) -> int:
    match = re.search(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(text.encode()), data)
    offset = match.start() if match else data.find(text.encode())
    return len(data[:offset].splitlines()) + 1


def _check_quotes_closed(columns: list[Cells], separator: str, context: ReadContext) -> None:
    """Reject a field that contains a line break followed by a row's worth of separators."""
    n_separators = min(len(columns) - 1, 5)
    pattern = rf"[\r\n]([^\r\n]*\x{ord(separator):02x}){{{n_separators}}}"
    for cells in columns:
        if len(unclosed := cells.filter(pc.match_substring_regex(cells, pattern))):
            raise InputError(
                f"{context.file_name} has a quote that is never closed, before "
                f"{quote_value(unclosed[0], 30)}: close it or remove it."
            )
