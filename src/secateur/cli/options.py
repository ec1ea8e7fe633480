"""The options for reading a table file, which all commands share."""

from dataclasses import dataclass
from typing import Literal

from cyclopts import Parameter

from secateur.cli.option_types import Repeated
from secateur.data.options import ReadOptions
from secateur.utils.errors import InputError


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read a table.

    Parameters
    ----------
    categorical
        A column of codes that look like numbers. May be repeated.
    date
        A column of dates that look like numbers. May be repeated.
    gap
        Another spelling of a missing value, such as --gap=-999. May be repeated.
    separator
        The field separator: one character, "tab" or "blank".
    decimal
        The decimal separator, for numbers such as 1,234.
    day_first
        01/02/2024 is 1 February.
    month_first
        01/02/2024 is 2 January.
    encoding
        The text encoding, such as utf-8 or cp1252.
    sheet
        The sheet of a workbook, by name or position.
    header
        The row that contains the column names, or 0 if there is none.
    """

    categorical: Repeated = ()
    date: Repeated = ()
    gap: Repeated = ()
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool = False
    month_first: bool = False
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None

    def to_read_options(self) -> ReadOptions:
        if self.day_first and self.month_first:
            raise InputError("--day-first and --month-first are mutually exclusive: pass one.")
        return ReadOptions(
            categorical=self.categorical,
            dates=self.date,
            gaps=self.gap,
            separator=self.separator,
            decimal=self.decimal,
            day_first=self.day_first if self.day_first or self.month_first else None,
            encoding=self.encoding,
            sheet=self.sheet,
            header=self.header,
        )
