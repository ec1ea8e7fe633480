"""Formatting of column names and values for figures and captions."""

from unicodedata import east_asian_width

import numpy as np

from secateur.preprocessing.column_types import ColumnType

MAX_DATE_DAYS = 1e8  # since 1970; a larger value is shown as a number


def format_value(value: float, column_type: ColumnType, digits: int = 6) -> str:
    """Return an ISO date, or a number with `digits` significant digits and no exponent."""
    if column_type == "date" and abs(value) < MAX_DATE_DAYS:
        return str(np.datetime64(int(np.floor(value)), "D"))
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:z,.{digits + 6}g}" if abs(rounded) >= 10_000 else f"{rounded:zg}"


def choose_decimals(magnitude: float) -> int:
    """Return the number of decimals for values up to `magnitude`: 3 from 0.01 to 10."""
    if not 0 < abs(magnitude) < np.inf:
        return 3
    exponent = int(np.floor(np.log10(abs(magnitude))))
    return max(3 - exponent, 0) if exponent >= 0 else max(1 - exponent, 3)


def format_label(text: object, width: int = 32) -> str:
    """Return `text` on one line, with at most `width` characters.

    A long name is truncated in the middle, since names often differ only in their suffix.
    """
    label = "".join(character if character.isprintable() else " " for character in str(text))
    if len(label) > width:
        suffix_length = width // 3
        label = f"{label[: width - suffix_length - 1]}…{label[-suffix_length:]}"
    return label


def estimate_text_width(text: str, font_size: float = 11) -> float:
    """Return a slight overestimate of the width of `text` in a sans-serif font, in pixels."""
    width_in_em = sum(
        1.0 if east_asian_width(character) in "WF" else 0.72 if character.isupper() else 0.6
        for character in text
    )
    return font_size * width_in_em
