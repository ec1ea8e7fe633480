"""Parse numbers with either decimal separator, thousands separators, currencies and units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secateur.data.options import DecimalSeparator
from secateur.preprocessing.categories import VALUE_MISSING_TOKENS
from secateur.preprocessing.column_types import CENSORING_MARK, is_censored_number_column
from secateur.preprocessing.text_cells import (
    Cells,
    DictionaryEncoded,
    mask_tokens,
    match_pattern,
    to_mask,
)
from secateur.preprocessing.text_format import TextFormat
from secateur.utils.formatting import quote_value

_CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|RUB|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|Rs\.?|zł"
)
_LETTER = "A-Za-zÀ-ÖØ-ö°µμΩА-я"  # \pL would take 20 ms to compile, at every call
_UNIT = rf"[{_LETTER}][{_LETTER}/.]*|[{_LETTER}/]*[ms][23]"
_NUMBER = (
    rf"^'?(?P<sign>[-+(]?) ?(?P<currency_prefix>{_CURRENCY}|) ?(?P<inner_sign>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?)(?P<exponent>[eE][-+]?\d{1,3}|) ?"
    rf"(?:(?P<currency_suffix>{_CURRENCY})|(?P<unit>%|{_UNIT}))?"
    r"(?P<trailing_sign>[-)]?)$"
)
_AMBIGUOUS_DIGITS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # valid with either decimal separator
_N_TRIAL_CELLS = 200
# After a number: 135¹, 135ᵃ, 135*, 135[1]. The superscript of 10³ may be an exponent, and that of
# m² belongs to the unit.
_FOOTNOTE_MARK = r"([\d%]) ?(?:[⁽⁾⁰¹²³⁴-⁹ᵃᵇᶜᵈᵉᵖʳ①-⑳*†‡]+|\[\w{1,2}\])$"
_POWER_OF_TEN = r"(?:^|[^\d.,])10[⁰¹²³⁴-⁹]+$"


def _make_digits_pattern(decimal: str, thousands: str) -> str:
    western_groups = rf"[1-9]\d{{0,2}}(?:[{thousands}'’ ]\d{{3}})+"
    indian_groups = r"[1-9]\d?(?:,\d\d)+,\d{3}"  # 12,34,567
    groups = f"{western_groups}|{indian_groups}" if decimal == "." else western_groups
    return rf"^(?:\d*|{groups})(?:[{decimal}]\d*)?$"


_POINT_DIGITS = _make_digits_pattern(decimal=".", thousands=",")
_COMMA_DIGITS = _make_digits_pattern(decimal=",", thousands=".")


class ParsedNumbers(NamedTuple):
    values: NDArray[np.float64]  # one per distinct text; NaN if it is not a number
    text_format: TextFormat
    messages: list[str]  # on text that was ignored; each continues 'Column "name" '
    has_range_labels: bool  # whether texts such as ">3" name categories, and are not censored
    ambiguity_message: str  # empty unless the decimal separator is ambiguous


@dataclass(frozen=True)
class NumberTokens:
    """Texts split into the groups of `_NUMBER`, with the decimal separators that each allows."""

    groups: pa.StructArray
    allows_point: NDArray[np.bool_]
    allows_comma: NDArray[np.bool_]

    @classmethod
    def from_texts(cls, texts: Cells) -> NumberTokens:
        groups = pc.extract_regex(texts, _NUMBER)
        digits = pc.struct_field(groups, "digits")
        return cls(
            groups, match_pattern(digits, _POINT_DIGITS), match_pattern(digits, _COMMA_DIGITS)
        )

    def __getitem__(self, group: str) -> pa.Array:
        return pc.struct_field(self.groups, group)

    def match_group(self, group: str, *texts: str) -> NDArray[np.bool_]:
        """Return which tokens have one of `texts` as their `group`."""
        return to_mask(pc.is_in(self[group], pa.array(texts)))

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        is_opened = self.match_group("sign", "(") | self.match_group("inner_sign", "(")
        is_closed = self.match_group("trailing_sign", ")")
        return (self.allows_point | self.allows_comma) & (is_opened == is_closed)

    @property
    def required_decimals(self) -> list[DecimalSeparator]:
        """The decimal separators that at least one text requires."""
        decimals: list[DecimalSeparator] = []
        if (self.allows_point & ~self.allows_comma).any():
            decimals.append(".")
        if (self.allows_comma & ~self.allows_point).any():
            decimals.append(",")
        return decimals

    @property
    def decimal(self) -> DecimalSeparator | None:
        """The decimal separator, if the texts require exactly one."""
        decimals = self.required_decimals
        return decimals[0] if len(decimals) == 1 else None

    def to_floats(self, decimal: DecimalSeparator | None) -> NDArray[np.float64]:
        """Return the numbers, using `decimal` for texts such as 1,234 that allow either."""
        uses_comma = self.allows_comma if decimal == "," else ~self.allows_point
        digits = pc.if_else(self.is_valid, self["digits"], None)
        digits = pc.if_else(
            uses_comma,
            pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", "."),
            pc.replace_substring(digits, ",", ""),
        )
        for thousands in " '’":
            digits = pc.replace_substring(digits, thousands, "")
        # With an exponent, 7.3% parses to exactly the same float as 0.073. Division would not.
        is_percent = self.match_group("unit", "%")
        has_exponent = ~self.match_group("exponent", "")
        exponent = pc.if_else(is_percent & ~has_exponent, "e-2", self["exponent"])
        values = _cast_to_floats(pc.binary_join_element_wise(digits, exponent, ""))
        values = values / np.where(is_percent & has_exponent, 100, 1)
        is_negative = (
            self.match_group("sign", "-")
            | self.match_group("inner_sign", "-")
            | self.match_group("trailing_sign", "-", ")")
        )
        return np.where(is_negative, -values, values)


def is_number_like(texts: Cells) -> NDArray[np.bool_]:
    """Return which texts look like a number, possibly censored or with a footnote mark."""
    annotation = rf"{CENSORING_MARK}|[⁽⁾⁰¹²³⁴-⁹*†‡]+$|\^\d+$"
    return NumberTokens.from_texts(pc.replace_substring_regex(texts, annotation, "")).is_valid


def _cast_to_floats(cells: Cells) -> NDArray[np.float64]:
    return np.asarray(pc.cast(cells, pa.float64()))


def parse_plain_numbers(
    cells: Cells, decimal: DecimalSeparator | None
) -> NDArray[np.float64] | None:
    """Parse a column of unformatted numbers and missing values, or return None: the fast path."""
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    elif decimal is None and pc.any(pc.match_substring_regex(cells, r"\.\d{3}\s*$")).as_py():
        return None
    for clean in (lambda cells: cells, lambda cells: mask_tokens(cells, VALUE_MISSING_TOKENS)):
        try:
            _cast_to_floats(clean(cells[:_N_TRIAL_CELLS]))  # Arrow is slow to fail on a long column
            return _cast_to_floats(clean(cells))
        except pa.ArrowInvalid:
            continue
    return None


def parse_numbers(
    column: DictionaryEncoded,
    decimal: DecimalSeparator | None,
    default_decimal: DecimalSeparator | None,
    allow_annotations: bool = True,
) -> ParsedNumbers:
    """Parse each distinct text of a column.

    A text such as 1,234 follows `decimal`, else the rest of its column, else `default_decimal`.
    Unless `allow_annotations`, a text with a censoring mark or a footnote mark is unparsable.
    """
    unmarked_texts = pc.if_else(
        match_pattern(column.texts, _POWER_OF_TEN) | (not allow_annotations),
        column.texts,
        pc.replace_substring_regex(column.texts, _FOOTNOTE_MARK, r"\1"),
    )
    texts = replace(column, texts=unmarked_texts).normalize_texts()
    is_censored = match_pattern(texts, CENSORING_MARK) & allow_annotations
    if is_censored.any():
        texts = pc.replace_substring_regex(texts, CENSORING_MARK, "")
    tokens = NumberTokens.from_texts(texts)
    decimal = decimal or (tokens.decimal if tokens.required_decimals else default_decimal)
    values = tokens.to_floats(decimal)
    values[match_pattern(texts, r"(?i)^[-+]?(inf|infinity|∞)$")] = np.inf

    # 12 kg, 900 g and 15 are not comparable, but $12 and 15 are.
    units = pc.utf8_rtrim(pc.utf8_lower(tokens["unit"]), "s.")
    unit = _find_mode(units, column.counts * tokens.is_valid)
    currencies = pc.binary_join_element_wise(
        tokens["currency_prefix"], tokens["currency_suffix"], ""
    )
    has_currency = to_mask(pc.not_equal(currencies, ""))
    currency = _find_mode(currencies, column.counts * has_currency)
    has_other_unit = to_mask(pc.not_equal(units, unit))
    has_other_currency = has_currency & to_mask(pc.not_equal(currencies, currency))
    values[(has_other_unit | has_other_currency) & (values != 0)] = np.nan

    is_parsed = ~np.isnan(values)

    def describe_first(mask: NDArray[np.bool_], template: str) -> list[str]:
        examples = column.texts.filter(mask & is_parsed)[:1]
        return [template.format(quote_value(text)) for text in examples]

    messages = [
        *describe_first(is_censored, "has censored values such as {}, read as their bounds"),
        *describe_first(
            to_mask(pc.not_equal(unmarked_texts, column.texts)),
            "has footnote marks, as in {}, which were ignored",
        ),
    ]
    if unit not in ("", "%"):
        messages.append("was read as numbers, without the unit after each")
    ambiguities = describe_first(
        match_pattern(tokens["digits"], _AMBIGUOUS_DIGITS) & (decimal is None),
        "has {}, which may contain a decimal separator or a thousands separator: set `decimal` "
        'to "." or ","',
    )
    text_format = TextFormat(
        decimal=decimal or ".",
        ignored_characters=_find_ignored_characters(column.texts.filter(is_parsed), decimal or "."),
        factor=0.01 if unit == "%" else 1.0,
    )
    bounds = values[is_parsed & is_censored]
    has_range_labels = len(bounds) > 0 and not is_censored_number_column(
        values[is_parsed & ~is_censored], bounds
    )
    return ParsedNumbers(values, text_format, messages, has_range_labels, "".join(ambiguities))


def _find_ignored_characters(texts: pa.Array, decimal: DecimalSeparator) -> str:
    """Return the characters that can be deleted from `texts` to leave plain numbers."""
    affixes = pc.replace_substring_regex(texts, rf"\d[eE][-+]?\d+|[-\d(){decimal}]+", "")
    return "".join(sorted(set("".join(pc.unique(affixes).to_pylist()))))


def _find_mode(texts: pa.Array, weights: NDArray[np.intp]) -> str:
    if not weights.any():
        return ""
    encoded = DictionaryEncoded.from_cells(pc.fill_null(texts, ""))
    return encoded.texts[int(np.bincount(encoded.codes, weights).argmax())].as_py()
