"""Options for reading a table file, and the limits on its size."""

import codecs
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from secateur.utils.errors import InputError
from secateur.utils.validation import check_choice, check_integer

type DecimalSeparator = Literal[".", ","]
type MessageCallback = Callable[[str], None]

MAX_BYTES = 8_000_000_000
MAX_ROWS = 20_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
MAX_CATEGORIES = 100_000  # counts repeated categories only, so an identifier column has none

WHITESPACE = " "  # as a separator, it stands for any run of spaces and tabs
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "blank": WHITESPACE, "space": WHITESPACE}


@dataclass(frozen=True)
class ReadOptions:
    """Options that resolve an ambiguous table file. `None` means "infer it from the file".

    Parameters
    ----------
    categorical : tuple of str, default=()
        Columns to read as categories although their values are numeric. A column is given by its
        name, its position counted from 1, or "last".
    dates : tuple of str, default=()
        Columns of spreadsheet serial dates, in which 45292 is 2024-01-01.
    gaps : tuple of str, default=()
        Additional tokens that denote a missing value in every column, such as "-999".
    separator : str or None, default=None
        The field separator: one ASCII character, "tab", or "blank" for runs of whitespace.
    decimal : {".", ","} or None, default=None
        The decimal separator, for numbers such as 1,234.
    day_first : bool or None, default=None
        Whether 01/02/2024 is 1 February (True) or 2 January (False).
    encoding : str or None, default=None
        The text encoding, such as "cp1251".
    sheet : str or None, default=None
        The worksheet's name, or its position counted from 1.
    header : int or None, default=None
        The row of column names, counted from 1, or 0 if the file has no header.
    """

    categorical: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    separator: str | None = None
    decimal: DecimalSeparator | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None

    def __post_init__(self) -> None:
        for name in ("categorical", "dates", "gaps"):
            value = getattr(self, name)
            is_single = isinstance(value, str) or not isinstance(value, Iterable)
            object.__setattr__(self, name, tuple(map(str, [value] if is_single else value)))
        if self.sheet is not None:
            object.__setattr__(self, "sheet", str(self.sheet))
        if self.separator is not None:
            separator = _SEPARATOR_ALIASES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise InputError(
                    f"`separator` must be one ASCII character, 'tab' or 'blank', got {separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        check_choice("decimal", self.decimal, (".", ",", None))
        check_integer("header", self.header, 0, allow=[None])
        if self.encoding is not None:
            try:
                codecs.encode("a", self.encoding).decode(self.encoding)
            except LookupError, TypeError, AttributeError:
                raise InputError(
                    "`encoding` must be a text encoding such as 'utf-8' or 'cp1252', "
                    f"got {self.encoding!r}."
                ) from None


def check_file_size(file_name: str, n_bytes: int) -> None:
    """Raise `InputError` if a file exceeds the limit on bytes."""
    if n_bytes > MAX_BYTES:
        raise InputError(
            f"{file_name} exceeds the limit of {MAX_BYTES / 1e9:g} GB: sample or split it."
        )


def check_size(file_name: str, n_rows: int, n_columns: int) -> None:
    """Raise `InputError` if a table exceeds the limit on columns, rows or cells."""
    for count, limit, unit, fix in (
        (n_columns, MAX_COLUMNS, "columns", "remove some columns"),
        (n_rows, MAX_ROWS, "rows", "sample or split it"),
        (n_rows * n_columns, MAX_CELLS, "cells", "sample or split it"),
    ):
        if count > limit:
            raise InputError(f"{file_name} has {count:,} {unit} and the limit is {limit:,}: {fix}.")
