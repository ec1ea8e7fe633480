"""Spreadsheet workbooks: xlsx, xlsb, xls and ods."""

import datetime
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from secateur.data.context import RawTable, ReadContext
from secateur.data.formats.xlsx_formulas import find_uncalculated_cells
from secateur.data.options import check_size
from secateur.data.parsing.body import extract_table
from secateur.data.parsing.layout import HEAD_ROWS, count_required_names, find_layout
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value

# Stands for a formula without a cached value. It looks like a number with a unit, so that a row of
# such totals is still recognized and skipped.
_UNCALCULATED = "0 uncalculated"
_TIME_EPOCH = datetime.datetime(1899, 12, 31)  # a time of 36:00 is stored as noon on 1900-01-01


def read_workbook(source: BinaryIO, context: ReadContext) -> RawTable:
    """Read the cached values of one worksheet. No formula or macro is evaluated."""
    try:
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(source), context)
    except CalamineError as error:
        raise InputError(
            f"{context.file_name} cannot be opened as a workbook ({error}): save it again without "
            "a password."
        ) from None
    check_size(context.file_name, sheet.height, sheet.width)
    top, left = sheet.start or (0, 0)
    rows: list[list] = sheet.to_python(skip_empty_area=False)
    uncalculated_cells = find_uncalculated_cells(source, sheet.name)
    for row_index, column in uncalculated_cells:
        if row_index < len(rows) and column < len(rows[row_index]):
            rows[row_index][column] = _UNCALCULATED
    layout = find_layout(_format_rows(rows[:HEAD_ROWS]), context)
    # A vertically merged cell applies to each of its rows.
    for (first_row, column), (last_row, _) in _get_merged_ranges(sheet):
        if layout.data_start <= first_row < len(rows) and column < len(rows[first_row]):
            for row in rows[first_row + 1 : last_row + 1]:
                row[column] = rows[first_row][column]
    rows = rows[max(layout.data_start, top) :]
    columns = [
        _format_column([row[index] for row in rows]) for index in range(left, left + sheet.width)
    ]
    layout = replace(
        layout,
        header=layout.header and layout.header[left:],
        leading_rows=[row[left:] for row in layout.leading_rows],
    )
    table = extract_table(columns, layout, context)
    for name, cells in table.columns.items():
        if uncalculated_cells and pc.any(pc.equal(cells, _UNCALCULATED)).as_py():
            table.errors[name] = (
                "has formulas with no saved value: open the workbook in a spreadsheet program and "
                "save it, or exclude the column with `drop`."
            )
    return table


def _load_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _get_merged_ranges(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    try:
        return sheet.merged_cell_ranges
    except CalamineError:  # not supported for this format
        return []


def _format_rows(rows: list[list]) -> list[list[str]]:
    return [[_format_cell(cell) or "" for cell in row] for row in rows]


def _format_column(cells: list) -> pa.Array:
    """Return cells as text. Times are durations if their column has one of 24 hours or more."""
    cell_types = set(map(type, cells))
    if datetime.time in cell_types and cell_types - {datetime.time, str}:
        cells = list(map(_convert_time_to_duration, cells))
    return pa.array(map(_format_cell, cells), pa.string())


def _convert_time_to_duration(cell: object) -> object:
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(_TIME_EPOCH, cell) - _TIME_EPOCH
    if isinstance(cell, datetime.date) and cell.year == 1900:
        return datetime.datetime.fromisoformat(cell.isoformat()) - _TIME_EPOCH
    return cell


def _format_cell(cell: object) -> str | None:
    """Return a cell's value as text that parses back to it, or None if the cell is empty."""
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell) or None
    if cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    text = repr(cell)
    # A fourth decimal shows that the point in 1.234 is not a thousands separator.
    has_three_decimals = text[-4:-3] == "." and text[-3:].isdigit()
    return text + "0" if has_three_decimals else text


def _choose_sheet(workbook: CalamineWorkbook, context: ReadContext) -> CalamineSheet:
    """Return the requested sheet, else the one with the required columns, else the largest."""
    names = workbook.sheet_names
    requested = context.options.sheet
    if requested is not None:
        for name in names:
            if name.strip().casefold() == requested.strip().casefold():
                return _load_sheet(workbook, name)
        if requested.isdecimal() and 1 <= int(requested) <= len(names):
            return _load_sheet(workbook, names[int(requested) - 1])
        raise InputError(
            f"{context.file_name} has no sheet {quote_value(requested)}: set `sheet` to one of "
            f"{format_list(names)}."
        )
    visible_sheets = [
        _load_sheet(workbook, metadata.name)
        for metadata in workbook.sheets_metadata
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in visible_sheets if sheet.height]
    if not sheets:
        raise InputError(f"{context.file_name} is empty: check that it is not truncated.")

    def score_sheet(sheet: CalamineSheet) -> tuple[int, int]:
        head = _format_rows(sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS))
        return max(count_required_names(head, context)), sheet.height * sheet.width

    best_sheet = max(sheets, key=score_sheet)
    if other_names := [sheet.name for sheet in sheets if sheet is not best_sheet]:
        context.on_message(
            f"Read sheet {quote_value(best_sheet.name)} of {context.file_name}, not "
            f"{format_list(other_names)}; set `sheet` to read another."
        )
    return best_sheet
