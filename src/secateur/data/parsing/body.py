"""Select the data rows below a header: drop empty rows, repeated headers, totals and footnotes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secateur.data.context import RawTable, ReadContext
from secateur.data.parsing.layout import HEAD_ROWS, Layout, is_value_like
from secateur.data.parsing.totals import find_subtotals, is_footer_total
from secateur.preprocessing.column_names import deduplicate_names, make_positional_names
from secateur.preprocessing.dates import is_date_like
from secateur.preprocessing.text_cells import (
    Cells,
    get_trimmed_lengths,
    is_blank,
    match_pattern,
    sample_evenly,
    to_mask,
    trim_cells,
)
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, quote_value

PAGE_NUMBER = r"(?i)^\s*(page|seite|p[aá]gina) \d+( ?(/|of|von|sur|de|di|van) ?\d+)?\s*$"
_MAX_FOOTER_ROWS = 30
# "* Estimate", "1 Provisional", "(a) Revised", "Source: ...", or a horizontal rule.
_FOOTNOTE_START = re.compile(
    r"[*#©†‡¹²³⁴-⁹]|[(\[]?(\d\d?[.)\]]?|[a-z][.)\]]) +[^\W\d]|[\w ]+:( |$)|[-_=]{3}"
)


def extract_table(columns: list[Cells], layout: Layout, context: ReadContext) -> RawTable:
    """Name the columns below a header, and drop the rows and columns that contain no data."""
    if not columns or not len(columns[0]):
        raise context.make_no_rows_error()
    titles = _pad_row(layout.header or (), len(columns))
    indices = [
        index
        for index, (title, cells) in enumerate(zip(titles, columns, strict=True))
        if title.strip() or not is_blank(cells[:100]).all() or not is_blank(cells).all()
    ]
    if layout.header is None and indices:  # an empty column inside the table keeps its position
        indices = list(range(0 if context.required_columns else indices[0], indices[-1] + 1))
    leading_rows = [_pad_row(row, len(columns)) for row in layout.leading_rows]
    leading_rows = [[row[index] for index in indices] for row in leading_rows]
    columns = [columns[index] for index in indices]
    if layout.header is None:
        names = make_positional_names(len(indices))
    else:
        header = [titles[index] for index in indices]
        _check_header_order(columns, header, context)
        names = deduplicate_names(header)

    is_data = _find_data_rows(columns, leading_rows, context)
    if not is_data.any():
        raise context.make_no_rows_error()
    is_data = _trim_mask(is_data)
    columns = _select_rows(columns, is_data)
    return RawTable(dict(zip(names, columns, strict=True)), is_data_row=is_data)


def _check_header_order(columns: list[Cells], header: list[str], context: ReadContext) -> None:
    """Reject a row that repeats `header` in another order, as concatenated files may."""
    keys = [name.strip().lower() for name in header]
    cases = (str, str.strip, str.lower, str.upper, str.title)
    spellings = pa.array({case(name) for name in header for case in cases})
    rows = np.flatnonzero(to_mask(pc.is_in(columns[0], spellings)))
    for cells in columns[1:]:
        if not len(rows):
            return
        rows = rows[to_mask(pc.is_in(cells.take(rows), spellings))]
    for row in rows[:HEAD_ROWS].tolist():
        texts, previous = (
            [(cells[index].as_py() or "").strip().lower() for cells in columns]
            for index in (row, row - 1)
        )
        is_permutation = texts != keys and sorted(texts) == sorted(keys)
        # In a table of only text, or with numeric names, such a row can be a record.
        if is_permutation and is_value_like(previous).sum() > is_value_like(texts).sum():
            raise InputError(
                f"Data row {row + 1:,} of {context.file_name} repeats the header in another "
                "order: give all rows the same order of columns."
            )


def _pad_row(row: Sequence[str], width: int) -> list[str]:
    return [*row, *[""] * width][:width]


def _trim_mask(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return `mask` up to its last True. This is faster than `np.trim_zeros`."""
    return mask[: mask.tobytes().rfind(1) + 1]


def _select_rows(columns: list[Cells], mask: NDArray[np.bool_]) -> list[Cells]:
    mask = _trim_mask(mask)
    columns = [cells[: len(mask)] for cells in columns]
    return columns if mask.all() else [cells.filter(mask) for cells in columns]


def _find_data_rows(
    columns: list[Cells], leading_rows: list[list[str]], context: ReadContext
) -> NDArray[np.bool_]:
    lengths = get_trimmed_lengths(columns[0])
    is_empty = _match_row(columns, [""] * len(columns), lengths)
    is_data = ~is_empty

    def skip_rows(rows: NDArray[np.intp], description: str) -> None:
        if len(rows):
            is_data[rows] = False
            texts = (cells[rows[0]].as_py() for cells in columns[:20])
            context.on_message(
                f"Skipped {format_count(len(rows), 'row')} of {description} in "
                f"{context.file_name}, from {quote_value(' '.join(filter(None, texts)))}."
            )

    if len(columns) > 1:
        is_repeat = np.any([_match_row(columns, row, lengths) for row in leading_rows], axis=0)
        skip_rows(np.flatnonzero(is_repeat), "repeated headers")
        skip_rows(_find_page_numbers(columns, is_data), "page numbers")
        footer_rows = _find_footer_rows(columns, is_data, bool(context.required_columns))
        skip_rows(footer_rows, "totals or notes below the table")
        if is_data.any() and (is_subtotal := find_subtotals(_select_rows(columns, is_data))).any():
            skip_rows(np.flatnonzero(is_data)[is_subtotal], "subtotals")
    if len(context.required_columns) >= len(columns) and is_empty.any():
        # The file has only the model's columns, so an empty row is a row of missing values.
        # Several empty rows at the end are a spreadsheet's padding.
        end = len(_trim_mask(is_data))
        if end == len(is_data) - 1:
            end += 1
        is_data[:end] |= is_empty[:end]
        if n_kept := int(is_empty[:end].sum()):
            context.on_message(
                f"Kept {format_count(n_kept, 'empty row')} of {context.file_name}, "
                "as missing values."
            )
    return is_data


def _match_row(columns: list[Cells], row: list[str], first_lengths: NDArray) -> NDArray[np.bool_]:
    """Return which rows equal `row`, ignoring case and padding.

    `first_lengths`, the trimmed lengths in the first column, rule out most rows cheaply.
    """
    keys = pc.utf8_lower(trim_cells(pa.array(row, pa.string())))
    is_match = first_lengths == get_trimmed_lengths(keys[:1])
    for cells, key in zip(columns, keys, strict=True):
        if not is_match.any():
            break
        texts = pc.fill_null(cells.filter(is_match), "")
        is_match[is_match] = to_mask(pc.equal(pc.utf8_lower(trim_cells(texts)), key))
    return is_match


def _find_page_numbers(columns: list[Cells], is_data: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices of the rows that contain only a text such as "Page 2 of 3"."""
    is_filled = to_mask(pc.greater(pc.binary_length(columns[-1]), 0))  # faster than the pattern
    rows = np.flatnonzero(is_data & ~is_filled)
    if len(rows):
        rows = rows[match_pattern(columns[0].take(rows), PAGE_NUMBER)]
    for cells in columns[1:] if len(rows) else ():
        rows = rows[is_blank(cells.take(rows))]
    return rows


def _find_footer_rows(
    columns: list[Cells], is_data: NDArray[np.bool_], is_model_input: bool
) -> NDArray[np.intp]:
    """Return the indices of the totals and footnotes at the end of the table."""
    rows = np.flatnonzero(is_data)[1:][-_MAX_FOOTER_ROWS:]
    footer_start = len(is_data)
    for row in rows[::-1].tolist():
        texts = {
            index: text
            for index, cells in enumerate(columns)
            if (text := (cells[row].as_py() or "").strip())
        }
        index, text = next(iter(texts.items()))
        if len(texts) == 1 or (text.endswith(":") and not is_value_like([*texts.values()]).any()):
            # A model needs no cell but an identifier, so length alone does not make a footnote.
            follows_data = bool(is_data[row - 1])
            is_plain_record = is_model_input and follows_data and not _FOOTNOTE_START.match(text)
            if not is_plain_record and _is_footnote(text, columns, index, row, follows_data):
                footer_start = row
        elif is_footer_total(columns, row, texts) or _is_date_note(columns, row, texts):
            footer_start = row
        else:
            break
    return rows[rows >= footer_start]


def _is_date_note(columns: list[Cells], row: int, texts: dict[int, str]) -> bool:
    """Return whether `row` is a label and a date, in a column that has no other dates."""
    if len(texts) != 2:
        return False
    (_, label), (index, text) = texts.items()
    if is_value_like([label])[0] or not is_date_like(pa.array([text]))[0]:
        return False
    above = trim_cells(columns[index][:row])
    return bool(
        is_value_like(sample_evenly(above).drop_null().to_pylist()).any()
        and not is_date_like(above).any()
    )


def _is_footnote(text: str, columns: list[Cells], index: int, row: int, follows_data: bool) -> bool:
    """Return whether `text`, which starts `row` in column `index`, is a note and not a record."""
    if not follows_data and " " in text and not is_value_like([text])[0]:
        return True
    # Compare it with the same column in rows that have a second cell.
    is_record = ~is_blank(sample_evenly(columns[0 if index else 1][:row]))
    samples = sample_evenly(columns[index][:row]).filter(is_record).drop_null().to_pylist()
    if not samples:
        return False
    if _FOOTNOTE_START.match(text):
        return not any(_FOOTNOTE_START.match(sample.strip()) for sample in samples)
    return len(text.split()) > 2 * max(len(sample.split()) for sample in samples)
