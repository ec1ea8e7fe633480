"""Parse dates in common formats. Each is rewritten as ISO 8601, which pandas then validates."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secateur.preprocessing.text_cells import Cells, match_pattern, to_mask
from secateur.utils.formatting import quote_value

type Dates = NDArray[np.datetime64]

DATE_DTYPE = np.dtype("datetime64[us]")
SECONDS_PER_DAY = 86_400
SERIAL_OF_1970 = 25_569  # the spreadsheet serial date of 1970-01-01
CENTURY_PIVOT = "69"  # as in POSIX strptime: 69 is 1969 and 68 is 2068

# In English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = """
    january januar janvier enero gennaio janeiro januari
    february februar février febrero febbraio fevereiro februari
    march märz mars marzo março maart mrz mrt
    april avril abril aprile
    may mai mayo maggio maio mei
    june juni juin junio giugno junho
    july juli juillet julio luglio julho
    august août agosto augustus
    september septembre septiembre settembre setembro
    october oktober octobre octubre ottobre outubro
    november novembre noviembre novembro
    december dezember décembre diciembre dicembre dezembro
"""
_MONTHS = {
    name[:length]: f"{number:02}"
    for number, names in enumerate(_MONTH_NAMES.strip().splitlines(), 1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"  # a prefix of both juin and juillet
}
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?"
)
_YEAR_FIRST = r"(?P<year>\d{4})(?:[-/.年]|\. )(?P<month>\d\d?)(?:[-/.月]|\. )(?P<day>\d\d?)[.日]?"
_AMBIGUOUS_ORDER_PATTERNS = (
    rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_YEAR}",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # 1.2.10 is a version number
)
_PATTERNS = (
    _YEAR_FIRST,
    *_AMBIGUOUS_ORDER_PATTERNS,
    rf"{_WEEKDAY}{_DAY}\.?(?: de |[-/ ]?){_MONTH_NAME}(?: de |,?[-/ ]?){_YEAR}",
    rf"{_WEEKDAY}{_MONTH_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"(?P<year>\d{{4}})[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
    r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)(?P<day>)",
    r"(?P<day>)(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
    rf"(?P<day>){_MONTH_NAME}[-/ ](?P<year>\d{{4}})",
)
_EXCEL_EPOCH = np.datetime64(-SERIAL_OF_1970, "D").astype(DATE_DTYPE)
_LIKELY_SERIAL_RANGE = (36_526, 50_000)  # the years 2000 to 2036
_VALID_SERIAL_RANGE = (10_000, 80_000)  # the years 1927 to 2118
_MIN_LIKELY_SERIAL_ROWS = 10
_COMPACT_RANGE = (1900_01_01, 2100_12_31)


class ParsedDates(NamedTuple):
    values: Dates  # one per distinct text; NaT if it is not a date
    date_order: Literal["ymd", "dmy", "mdy"]
    ambiguity_message: str  # empty unless the order of day and month is ambiguous


def is_date_like(texts: Cells) -> NDArray[np.bool_]:
    """Return which texts match a date pattern."""
    pattern = re.sub(r"\?P<\w+>", "?:", f"^(?:{'|'.join(_PATTERNS)}){_TIME}$")
    return match_pattern(pc.utf8_lower(texts), pattern)


def infer_day_first(texts: Cells) -> bool | None:
    """Return whether the day precedes the month, if texts such as 31/01/2024 agree on it."""
    first, second = _extract_leading_numbers(texts)
    has_day_first = ((first > 12) & (first <= 31) & (second <= 12)).any()
    has_month_first = ((second > 12) & (second <= 31) & (first <= 12)).any()
    return bool(has_day_first) if has_day_first != has_month_first else None


def _extract_leading_numbers(texts: Cells) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the first two numbers of each date that ends with its year, or NaN."""
    groups = pc.extract_regex(
        texts, r"^(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?:\d\d){1,2}(?:$|[ T,])"
    )
    first = pc.cast(pc.struct_field(groups, "first"), pa.float64())
    second = pc.cast(pc.struct_field(groups, "second"), pa.float64())
    return np.asarray(first), np.asarray(second)


def parse_dates(
    texts: pa.Array,
    day_first: bool | None,
    default_day_first: bool | None,
    period_day_first: bool = True,
) -> ParsedDates:
    """Parse each text as a date.

    A text such as 01/02/2024 follows `day_first`, else the rest of its column, else
    `default_day_first`. With periods as separators, the default is `period_day_first`.
    """
    first, second = _extract_leading_numbers(texts)
    inferred_day_first = infer_day_first(texts)
    uses_day_first = inferred_day_first if day_first is None else day_first
    if uses_day_first is None and not ((first > 12) | (second > 12)).any():
        has_periods = match_pattern(texts, r"^\d\d?\.")
        uses_periods = has_periods[~np.isnan(first)].all()
        uses_day_first = period_day_first if uses_periods else default_day_first

    dates = np.full(len(texts), "NaT", DATE_DTYPE)
    remaining_indices = np.arange(len(texts))
    lower_case = pc.utf8_lower(texts)
    for pattern in _PATTERNS:
        groups = pc.extract_regex(lower_case.take(remaining_indices), f"^{pattern}{_TIME}$")
        is_match = to_mask(groups.is_valid())
        if is_match.any():
            swap = pattern in _AMBIGUOUS_ORDER_PATTERNS and uses_day_first is False
            dates[remaining_indices[is_match]] = _assemble_dates(groups.filter(is_match), swap)
            remaining_indices = remaining_indices[~is_match]

    def quote_first(mask: NDArray[np.bool_]) -> str:
        return quote_value(texts[int(mask.argmax())])

    day, month = (second, first) if uses_day_first is False else (first, second)
    is_reversed = (month > 12) & (day <= 12)
    is_ambiguous = (day <= 12) & (month <= 12) & (day != month)
    message = ""
    if uses_day_first is None and is_reversed.any():
        message = (
            f"has both {quote_first((day > 12) & (month <= 12))} and {quote_first(is_reversed)}: "
            "use one order, or set `day_first` to read dates in the other order as missing"
        )
    elif uses_day_first is None and is_ambiguous.any():
        message = (
            f"has {quote_first(is_ambiguous)}, which may start with the day or the month: "
            "set `day_first`"
        )
    elif day_first is not None and inferred_day_first == (not day_first):
        message = (
            f"has {quote_first(is_reversed)}, which does not start with the "
            f"{'day' if day_first else 'month'}: omit `day_first`"
        )
    if np.isnan(first).all():
        return ParsedDates(dates, "ymd", message)
    return ParsedDates(dates, "mdy" if uses_day_first is False else "dmy", message)


def parse_durations(texts: pa.Array) -> NDArray[np.float64]:
    """Return seconds for texts such as "26:30:00" and "1 days 02:30:00", and NaN for others."""
    is_duration = match_pattern(texts, r"^-?(\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?$")
    seconds = np.full(len(texts), np.nan)
    durations = pd.to_timedelta(texts.filter(is_duration).to_pylist(), errors="coerce")
    seconds[is_duration] = durations.total_seconds()
    return seconds


def find_two_digit_year(texts: pa.Array) -> int | None:
    """Return the index of the first date whose year has two digits, if there is one."""
    has_short_year = ~match_pattern(texts, r"\d{4}")
    return int(has_short_year.argmax()) if has_short_year.any() else None


def _assemble_dates(groups: pa.StructArray, swap_day_and_month: bool) -> Dates:
    def pad_field(cells: pa.Array, default: str = "0") -> pa.Array:
        return pc.utf8_lpad(pc.if_else(pc.equal(cells, ""), default, cells), 2, "0")

    def join_fields(*fields: pa.Array, separator: str = "") -> pa.Array:
        return pc.binary_join_element_wise(*fields, separator)

    year, month, day = (groups.field(name) for name in ("year", "month", "day"))
    if swap_day_and_month:
        month, day = day, month
    century = pc.if_else(pc.less(year, CENTURY_PIVOT), "20", "19")
    year = join_fields(pc.if_else(pc.equal(pc.utf8_length(year), 2), century, ""), year)
    named_month = pa.array(_MONTHS.values()).take(pc.index_in(month, pa.array(_MONTHS)))
    month = pc.coalesce(named_month, month)
    date = join_fields(year, pad_field(month), pad_field(day, "1"), separator="-")

    hour = np.asarray(pc.cast(pad_field(groups.field("hour")), pa.int64()))
    is_am = to_mask(pc.equal(groups.field("meridiem"), "am"))
    is_pm = to_mask(pc.equal(groups.field("meridiem"), "pm"))
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    hour_text = pad_field(pc.cast(pa.array(hour), pa.string()))
    hour_and_minute = join_fields(hour_text, pad_field(groups.field("minute")), separator=":")
    second = pc.replace_substring(groups.field("second"), ",", ".")
    second = pc.utf8_slice_codeunits(second, 0, len(":00.000000"))
    time = join_fields(hour_and_minute, second, groups.field("zone"))
    return _parse_with_format(join_fields(date, time, separator="T").to_pandas(), "ISO8601")


def _parse_with_format(texts: pd.Series, date_format: str) -> Dates:
    dates = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).to_numpy().astype(DATE_DTYPE)


def _is_within(values: NDArray[np.float64], bounds: tuple[int, int]) -> bool:
    """Return whether there is a value other than NaN, and all such values are within `bounds`."""
    low, high = bounds
    return low <= np.fmin.reduce(values) and np.fmax.reduce(values) <= high


def parse_compact_dates(values: NDArray[np.float64]) -> Dates | None:
    """Convert numbers to dates if all of them are valid as YYYYMMDD."""
    if not _is_within(values, _COMPACT_RANGE) or (values % 1 > 0).any():
        return None
    codes, distinct = pd.factorize(values)
    dates = _parse_with_format(pd.Series(distinct.astype(np.int64).astype(str)), "%Y%m%d")
    if np.isnat(dates).any():
        return None
    return np.append(dates, np.array(["NaT"], DATE_DTYPE))[codes]


def is_serial_date_like(values: NDArray[np.float64]) -> bool:
    """Return whether numbers vary, and all lie among the spreadsheet serials of recent dates."""
    return (
        len(values) >= _MIN_LIKELY_SERIAL_ROWS
        and _is_within(values, _LIKELY_SERIAL_RANGE)
        and np.fmin.reduce(values) < np.fmax.reduce(values)
    )


def parse_serial_dates(values: NDArray[np.float64]) -> Dates | None:
    """Convert numbers to dates if all of them are plausible as spreadsheet serial dates."""
    if not _is_within(values, _VALID_SERIAL_RANGE):
        return None
    return _EXCEL_EPOCH + np.round(values * SECONDS_PER_DAY).astype("timedelta64[s]")
