"""How the training file wrote a column's numbers or dates.

A model stores this, so that Python and the SQL export parse that file's text as the reader did.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

TEXT_FORMATS_ATTRIBUTE = "secateur_text_formats"
MAX_MISREAD_INTEGER = 1000  # a loader reads 4.825 as a float, but leaves 1.004.825 as text
THOUSANDS_SEPARATORS = ",.'’ \xa0\u2009\u202f"
_NEUTRAL_AFFIX_CHARACTERS = "+-()<>=≤≥ 0123456789"  # signs, bounds, and the digit of "m2" or "[1]"
_ABBREVIATION_POINT = re.compile(r"(?<=[^\W\d])\.")  # as in Rs. and lbs.
# A suffix such as "-15" would make the text a range.
_NUMBER_PARTS = re.compile(
    rf"(?P<prefix>\D*?)(?P<digits>[.,]?\d(?:[{THOUSANDS_SEPARATORS}]?\d)*+(?:[eE][-+]?\d+)?+)"
    r"(?P<suffix>(?![-+\s]*\d).*)"
)


@dataclass(frozen=True)
class TextFormat:
    decimal: Literal[".", ","] = "."
    ignored_characters: str = ""  # thousands separators, currency signs and units
    factor: float = 1.0  # of a text with a percent sign: 0.01 for a column of percentages
    date_order: Literal["ymd", "dmy", "mdy"] = "ymd"
    missing_spellings: tuple[str, ...] = ()  # texts read as missing, such as "-999"
    is_serial_date: bool = False  # dates were spreadsheet serials, in which 45292 is 2024-01-01
    has_dotted_integers: bool = False  # all values were integers, written like 4.825

    @property
    def day_first(self) -> bool | None:
        """Whether 01/02/2024 is 1 February, or None if the file had no such dates."""
        return {"dmy": True, "mdy": False}.get(self.date_order)

    @property
    def has_ambiguous_separator(self) -> bool:
        """Whether the file's thousands separator was a point or a comma."""
        return not {".", ","}.isdisjoint(self.ignored_characters)

    @property
    def missing_numbers(self) -> list[float]:
        """The `missing_spellings` that are plain numbers in this format."""
        pattern = rf"[-+]?\d+({re.escape(self.decimal)}\d*)?"
        texts = (text.strip() for text in self.missing_spellings)
        return [float(text.replace(",", ".")) for text in texts if re.fullmatch(pattern, text)]

    def parse_number(self, text: str) -> float:
        """Return the number that `text` spells in this format, or NaN."""
        parts = _NUMBER_PARTS.fullmatch(_ABBREVIATION_POINT.sub("", text.replace("−", "-")))
        if parts is None:
            return math.nan
        affixes = parts["prefix"] + parts["suffix"]
        allowed = self.ignored_characters + _NEUTRAL_AFFIX_CHARACTERS
        separators = set(self.ignored_characters) & set(THOUSANDS_SEPARATORS) - {self.decimal}
        digits = "".join(c for c in parts["digits"] if c not in separators)
        if affixes.strip(allowed) or ("." in digits and self.decimal != "."):
            return math.nan
        try:
            value = float(digits.replace(self.decimal, "."))
        except ValueError:
            return math.nan
        if "%" in affixes:
            value *= self.factor
        is_negative = any(sign in parts["prefix"] for sign in "-(") or parts["suffix"].endswith("-")
        return -value if is_negative else value


def serialize_text_format(text_format: TextFormat) -> dict[str, Any]:
    """Return JSON-compatible values. The keys are part of the model file format."""
    return {
        "decimal": text_format.decimal,
        "ignored_characters": text_format.ignored_characters,
        "factor": text_format.factor,
        "date_order": text_format.date_order,
        "missing_spellings": text_format.missing_spellings,
        "is_serial_date": text_format.is_serial_date,
        "has_dotted_integers": text_format.has_dotted_integers,
    }


def deserialize_text_format(state: Mapping[str, Any] | None) -> TextFormat:
    """Return the format that `serialize_text_format` stored, or the default for None."""
    if state is None:
        return TextFormat()
    return TextFormat(
        state["decimal"],
        state["ignored_characters"],
        state["factor"],
        state["date_order"],
        tuple(state["missing_spellings"]),
        state["is_serial_date"],
        state.get("has_dotted_integers", False),
    )


def record_text_formats(frame: pd.DataFrame, text_formats: Mapping[str, TextFormat]) -> None:
    """Attach each column's format to `frame`, for a model that is fitted on it."""
    states = {
        column: serialize_text_format(text_format)
        for column, text_format in text_formats.items()
        if text_format != TextFormat()
    }
    if states:  # as a string, because pandas deep-copies `attrs` in every operation
        frame.attrs[TEXT_FORMATS_ATTRIBUTE] = json.dumps(states)


def get_recorded_text_formats(frame: pd.DataFrame | pd.Series) -> dict[str, TextFormat]:
    """Return what `record_text_formats` attached to `frame`."""
    states = json.loads(frame.attrs.get(TEXT_FORMATS_ATTRIBUTE, "{}"))
    return {column: deserialize_text_format(state) for column, state in states.items()}
