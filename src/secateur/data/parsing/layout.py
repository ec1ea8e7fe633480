"""Locate the header and the first data row, among titles, metadata and a row of units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from secateur.data.context import ReadContext
from secateur.data.parsing.numbers import is_number_like
from secateur.preprocessing.categories import DASHES, VALUE_MISSING_TOKENS
from secateur.preprocessing.column_names import make_positional_names, normalize_name
from secateur.preprocessing.dates import is_date_like
from secateur.preprocessing.text_cells import DictionaryEncoded, match_pattern, trim_cells
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, quote_value

type Rows = Sequence[Sequence[str]]

HEAD_ROWS = 200  # the rows that are inspected to infer the layout
_MAX_PREAMBLE_ROWS = 50
_MAX_INSPECTED_COLUMNS = 300
_MAX_UNIT_LENGTH = 12  # characters; a longer word without brackets is not taken for a unit
_MIN_ROWS_PER_CATEGORY = 10  # for a column's categories to count as fully observed
_MIN_TABLE_SHAPE = (3, 3)  # rows and columns of values; a smaller block is taken for metadata
_YEAR = re.compile(r"(19|20)\d\d\b")


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    data_start: int  # the index of the first data row
    leading_rows: Rows  # the non-blank rows above it, which a file may repeat on each page


def is_blank_row(row: Sequence[str]) -> bool:
    return not "".join(row).strip()


def is_value_like(cells: Sequence[str]) -> NDArray[np.bool_]:
    """Return which cells look like a number or a date."""
    column = DictionaryEncoded.from_cells(trim_cells(pa.array(cells, pa.string())))
    # Compiling the patterns dominates on small files, so each runs only if it can add a match.
    is_value = match_pattern(column.texts, r"^-?\d+(\.\d+)?$")
    has_digit = match_pattern(column.texts, r"\d")
    for is_match in (is_number_like, is_date_like):
        if (has_digit & ~is_value).any():
            is_value = is_value | is_match(column.texts)
    return column.expand_to_rows(is_value, False)


def count_required_names(rows: Rows, context: ReadContext) -> list[int]:
    """Return how many of the required column names each of the first rows contains."""
    rows_to_search = rows[:_MAX_PREAMBLE_ROWS]
    if not context.required_columns or _has_positional_names(rows, context):
        return [0] * len(rows_to_search)
    keys = set(map(normalize_name, context.required_columns))
    return [len(keys.intersection(map(normalize_name, row))) for row in rows_to_search]


def _has_positional_names(rows: Rows, context: ReadContext) -> bool:
    """Return whether the required columns may come from a training file with no header."""
    positional_names = make_positional_names(max(map(len, rows), default=0))
    return bool(context.required_columns) and set(context.required_columns) <= set(positional_names)


def find_layout(rows: Rows, context: ReadContext) -> Layout:
    """Find the header and the first data row among a file's first rows."""
    file_name = context.file_name
    header_option = context.options.header
    if all(map(is_blank_row, rows)):
        raise InputError(f"{file_name} is empty: check that it is not truncated.")
    if header_option and (header_option > len(rows) or is_blank_row(rows[header_option - 1])):
        raise InputError(
            f"Row {header_option} of {file_name} is empty or beyond the first {HEAD_ROWS}: set "
            "`header` to the row of column names."
        )
    grid = _CellGrid(rows)
    if header_option is None:
        top, data_start, header = _infer_header(rows, grid, context)
    elif header_option == 0:
        top = data_start = grid.find_first_full_row()
        header = None
    else:
        top, data_start, header = header_option - 1, header_option, list(rows[header_option - 1])
    if preamble := [row for row in rows[:top] if not is_blank_row(row)]:
        context.on_message(
            f"Skipped {format_count(len(preamble), 'row')} above the table in {file_name}, from "
            f"{quote_value(' '.join(preamble[0]).strip())}; set `header` to choose another row."
        )
    if header and grid.is_unit_row(data_start):
        context.on_message(
            f"Skipped the row of units or descriptions below the header of {file_name}."
        )
        data_start += 1
    return Layout(header, data_start, [row for row in rows[:data_start] if not is_blank_row(row)])


def _infer_header(
    rows: Rows, grid: _CellGrid, context: ReadContext
) -> tuple[int, int, list[str] | None]:
    """Return the indices of the table's first row and of the row below the header, and names."""
    file_name = context.file_name
    name_counts = count_required_names(rows, context)
    if n_matches := max(name_counts):
        top = name_counts.index(n_matches)
        if n_matches == len(context.required_columns):
            return top, top + 1, list(rows[top])
    elif grid.has_table_above(top := grid.find_top_row()):
        raise InputError(
            f"{file_name} contains several tables, one of which starts in row {top + 1}: "
            "remove the others, or set `header` to the row of column names."
        )
    for upper in range(max(top - 1, 0), top + 1):
        if names := _join_header_rows(rows, upper, grid):
            context.on_message(
                f"Joined rows {upper + 1} and {upper + 2} of {file_name} into column names such "
                f"as {quote_value(names[-1])}."
            )
            # pandas writes the names of index columns in a third row.
            pairs = list(zip(names, rows[upper + 2], strict=False))
            if len(pairs) == len(names) and not any(name and cell for name, cell in pairs):
                return upper, upper + 3, [name or cell for name, cell in pairs]
            return upper, upper + 2, names
    if not n_matches:
        if not grid.is_header(top, default=not _has_positional_names(rows, context)):
            if context.required_columns:
                context.on_message(
                    f"{file_name} has no header, so columns are matched by position."
                )
            return top, top, None
        if grid.is_value[top].any() and not grid.has_word_above_values(top):
            context.on_message(
                f"Row {top + 1} of {file_name} was read as the header; if it is data, set "
                "`header` to 0."
            )
    return top, top + 1, list(rows[top])


def _join_header_rows(rows: Rows, upper: int, grid: _CellGrid) -> list[str] | None:
    """Return names such as "Men 2022" if the row below `upper` subdivides groups of columns.

    If the lower row names all columns by itself, the groups are not needed.
    """
    if upper + 2 >= len(rows) or not grid.is_subheader(upper + 1):
        return None
    pairs = list(zip_longest(rows[upper], rows[upper + 1], fillvalue=""))
    labels = [label.strip() for _, label in pairs]
    # A merged cell has its text in its first column.
    groups: list[str] = []
    for group, _ in pairs:
        groups.append(group.strip() or (groups[-1] if groups else ""))
    names = [
        " ".join(dict.fromkeys(filter(None, (group, label)))) if label else own_group.strip()
        for group, label, (own_group, _) in zip(groups, labels, pairs, strict=True)
    ]
    subdivided = [group for group, label in zip(groups, labels, strict=True) if group and label]
    n_spans = sum(subdivided.count(group) > 1 for group in set(subdivided))
    n_names = sum(map(bool, names))
    is_needed = len(set(labels) - {""}) < n_names == len(set(names) - {""})
    is_title = len(set(groups) - {""}) < 2 or (grid.is_value[upper].any() and n_spans < 2)
    return names if n_spans and is_needed and not is_title else None


class _CellGrid:
    """The first rows, with each cell classified as missing, a value (number or date) or a word."""

    def __init__(self, rows: Rows) -> None:
        width = max(map(len, rows))
        indices = np.unique(np.linspace(0, width - 1, _MAX_INSPECTED_COLUMNS).round().astype(int))
        texts = [
            row[index].strip().lower() if index < len(row) else ""
            for row in rows
            for index in indices
        ]
        shape = len(rows), len(indices)
        is_missing = np.array([text in VALUE_MISSING_TOKENS for text in texts]).reshape(shape)
        self.cells = np.array(texts, object).reshape(shape)
        self.is_filled = self.cells != ""
        self.is_value = is_value_like(texts).reshape(shape)
        self.is_word = ~self.is_value & ~is_missing
        self.n_distinct = np.array([len(set(row) - {""}) for row in self.cells])

    def find_value_columns(self, row: int) -> NDArray[np.bool_]:
        """Return which columns contain mostly numbers or dates below `row`."""
        return self.is_value[row + 1 :].sum(axis=0) > self.is_word[row + 1 :].sum(axis=0)

    def has_word_above_values(self, row: int) -> bool:
        return bool(self.is_word[row, self.find_value_columns(row)].any())

    def find_recurring_cells(self, row: int) -> NDArray[np.bool_]:
        """Return which cells of `row` occur again further down their column."""
        return (self.cells[row + 1 :] == self.cells[row]).any(axis=0) & self.is_filled[row]

    def find_first_full_row(self) -> int:
        """Return the first row with more than half as many cells as a typical data row."""
        n_filled = self.is_filled.sum(axis=1)
        typical_n_filled = np.median(n_filled[n_filled > 0][-HEAD_ROWS // 2 :])
        return int((2 * n_filled > typical_n_filled).argmax())

    def find_top_row(self) -> int:
        """Return the table's first row, below titles, metadata and names of column groups."""
        top = self.find_first_full_row()
        for row in range(top + 1, min(len(self.cells) - 1, _MAX_PREAMBLE_ROWS)):
            is_value_column = self.find_value_columns(row)
            max_distinct_above = self.n_distinct[:row].max()
            if is_value_column.any():
                has_names = 2 * self.is_word[row, is_value_column].sum() > is_value_column.sum()
            else:  # all text: only titles and key-value pairs may precede the header
                has_names = max_distinct_above <= 2 and not self.find_recurring_cells(row).any()
            follows_blank_row = not self.is_filled[row - 1].any() and row - top > 1
            is_widest = self.n_distinct[row] > max_distinct_above or (
                follows_blank_row and self.n_distinct[row] == max_distinct_above
            )
            is_repeat = (self.cells[row] == self.cells[top]).all()
            if has_names and is_widest and not is_repeat:
                top = row
        return top

    def has_table_above(self, row: int) -> bool:
        """Return whether the rows above `row` include a block of data."""
        min_rows, min_columns = _MIN_TABLE_SHAPE
        is_wide = self.is_filled[:row].sum(axis=1) >= max(min_columns, self.is_filled[row].sum())
        return bool((is_wide & self.is_value[:row].any(axis=1)).sum() >= min_rows)

    def is_subheader(self, row: int) -> bool:
        """Return whether `row` has labels above the columns of values, and is not data."""
        is_value_column = self.find_value_columns(row)
        is_label = self.is_filled[row] & is_value_column
        has_no_record_name = not self.is_filled[row, 0] and self.is_filled[row + 1 :, 0].any()
        if has_no_record_name and 0 < 2 * self.n_distinct[row] <= self.is_filled[row].sum():
            return True  # the same labels in each group, such as 1, 2, 1, 2
        is_year = np.vectorize(lambda cell: bool(_YEAR.match(cell)))(self.cells[row : row + 2])
        is_name = self.is_word[row] | (is_year[0] & ~is_year[1])
        return bool(is_label.any() and is_name[is_label].all())

    def is_header(self, row: int, default: bool) -> bool:
        """Return whether `row` contains column names, or `default` if the cells do not tell."""
        if self.has_word_above_values(row):
            return True
        is_value_column = self.find_value_columns(row)
        is_recurring = self.find_recurring_cells(row)
        n_filled = self.is_filled[row].sum()
        if not is_value_column.any():
            if self.is_value[row].any() and not self.is_filled[row + 1 :].any():
                return False
            return default and 2 * is_recurring.sum() <= n_filled
        # Names may be numeric too: 0, 1, 2, or consecutive years.
        rows_below = self.cells[row + 1 :]
        if len(rows_below) < 3 or self.n_distinct[row] < n_filled:
            return False
        steps = np.diff(
            [int(cell) for cell in self.cells[row, is_value_column] if cell.isdecimal()]
        )
        if len(steps) == is_value_column.sum() - 1 >= 2 and (steps == 1).all():
            return not is_recurring.all()
        # Above a column of few categories, a word that is none of them is a name.
        has_few_values = [
            _MIN_ROWS_PER_CATEGORY * len(set(column)) <= len(column) for column in rows_below.T
        ]
        is_category_column = ~is_value_column & self.is_filled[row] & has_few_values
        return bool(is_category_column.any() and not is_recurring[is_category_column].any())

    def is_unit_row(self, row: int) -> bool:
        """Return whether `row` has only words above the numbers, and no category of any column."""
        if row + 1 >= len(self.cells) or self.is_value[row].any():
            return False
        if self.is_filled[row].sum() > 1 and set(self.cells[row]) <= {"", *DASHES}:
            return True
        is_value_column = self.find_value_columns(row)
        units = self.cells[row, is_value_column & self.is_word[row]]
        is_other_word = ~is_value_column & self.is_word[row]
        if not len(units) or self.find_recurring_cells(row)[is_other_word].any():
            return False
        if not self.is_word[row - 1, is_value_column].all():
            return False
        is_bracketed = all(unit[0] in "([" for unit in units)
        is_short = all(len(unit) <= _MAX_UNIT_LENGTH for unit in units)
        may_be_data = len(units) == 1 and (len(is_value_column) == 1 or is_other_word.any())
        is_description = len(set(units)) == int(is_value_column.sum()) > 1
        return is_bracketed or is_description or (is_short and not may_be_data)
