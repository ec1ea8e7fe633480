"""SQL that converts a cell to days since 1970."""

import string

from secateur.preprocessing.dates import CENTURY_PIVOT, SERIAL_OF_1970
from secateur.preprocessing.encoder import ColumnSchema
from secateur.store.export.sql_parsing import (
    DIGITS,
    format_observed_text,
    mark_invalid,
    parse_number,
    take_leading,
    trim_characters,
)
from secateur.store.export.sql_syntax import (
    Step,
    cast_to_double,
    format_literals,
    format_number,
)

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
ORDINAL_SUFFIXES = {"1st": "1", "2nd": "2", "3rd": "3", "th": ""}
DAYS_FROM_MARCH_YEAR_0 = 719_468  # to 1970-01-01
MAX_DAYS = 3_000_000  # from 1970; a larger number is in another unit, such as seconds


def build_date_steps(name: str, cell: str, column: ColumnSchema) -> list[Step]:
    """Return the steps that parse a date, a timestamp, or a number of days since 1970."""
    text_format = column.text_format
    text, date, rest, time, zone, year, month, day, seconds = (
        f"{part}_{name}"
        for part in ("text", "date", "rest", "time", "zone", "year", "month", "day", "seconds")
    )
    first, second, third = (f"field{number}_{name}" for number in (1, 2, 3))
    is_compact = f"length({text}) = 8 AND ltrim({text}, '{DIGITS}') = ''"
    expanded = f"substr({text}, 1, 4) || '-' || substr({text}, 5, 2) || '-' || substr({text}, 7)"
    with_dashes = f"replace(replace({text}, '/', '-'), '.', '-')"
    after_first = f"substr(ltrim({date}, '{DIGITS}'), 2)"
    after_second = f"substr(ltrim({after_first}, '{DIGITS}'), 2)"
    after_date = f"substr({text}, length({date}) - length(ltrim({after_second}, '{DIGITS}')) + 2)"

    fields = {
        "ymd": (first, second, third),
        "dmy": (third, second, first),
        "mdy": (third, first, second),
    }
    year_field, month_field, day_field = fields[text_format.date_order]
    is_date = f"{date} LIKE {first} || '-' || {second} || '-' || {third} || '%'"
    is_date += f" AND '' NOT IN ({first}, {second}, {third})"

    year_lengths = "(4)" if text_format.date_order == "ymd" else "(2, 4)"

    def select_field(iso_field: str, ordered_field: str) -> str:
        return cast_to_double(
            f"CASE WHEN NOT ({is_date}) THEN NULL WHEN length({first}) = 4 THEN {iso_field}"
            f" WHEN length({year_field}) IN {year_lengths} THEN {ordered_field} END"
        )

    after_time = f"ltrim({rest}, '{DIGITS}:.')"
    padding = f"CASE WHEN {rest} LIKE '_:%' THEN '0' ELSE '' END"
    number = parse_number(text)
    return [
        {f"raw_{name}": format_observed_text(cell, text_format)},
        {f"plain_{name}": _remove_weekday_and_ordinal(f"raw_{name}")},
        *_build_month_steps(f"plain_{name}", text),
        {date: f"CASE WHEN {is_compact} THEN {expanded} ELSE {with_dashes} END"},
        {
            first: take_leading(date, DIGITS),
            second: take_leading(after_first, DIGITS),
            third: take_leading(after_second, DIGITS),
            rest: f"replace(trim({after_date}), ',', '.')",
        },
        {
            year: select_field(first, _expand_year(year_field)),
            month: select_field(second, month_field),
            day: select_field(third, day_field),
            time: f"{padding} || {take_leading(rest, DIGITS + ':.')}",
            zone: f"replace(trim({after_time}), ':', '')",
        },
        *_build_time_steps(time, zone, seconds),
        {
            name: f"CASE WHEN {month} BETWEEN 1 AND 12 AND {day} BETWEEN 1 AND "
            f"{_count_month_days(year, month)}"
            f"\n      THEN {_compute_days(year, month, day)} + {seconds} / 86400"
            f"\n      WHEN abs({number}) < {MAX_DAYS} THEN {_convert_to_days(number, column)} END"
        },
        mark_invalid(name),
    ]


def _remove_weekday_and_ordinal(text: str) -> str:
    """Return "friday, march 1st, 2024" as "march 1, 2024"."""
    after_weekday = f"ltrim(ltrim({text}, '{string.ascii_lowercase}'), ', ')"
    has_weekday = f"substr({text}, 1, 3) IN {format_literals(WEEKDAYS)}"
    result = f"CASE WHEN {has_weekday} THEN {after_weekday} ELSE {text} END"
    for suffix, digit in ORDINAL_SUFFIXES.items():
        result = f"replace({result}, '{suffix}', '{digit}')"
    return result


def _build_month_steps(source: str, result: str) -> list[Step]:
    """Return the steps that rewrite a date with a month name, or with no day, as 2023-1-24."""
    month, day, tail, leading, after_month = (
        f"{part}_{source}" for part in ("month", "day", "tail", "leading", "after_month")
    )
    separators = " -/.,"
    from_month = f"ltrim({source}, '{DIGITS}{separators}')"
    cases = " ".join(f"WHEN '{name}' THEN '{number}'" for number, name in enumerate(MONTHS, 1))
    following = take_leading(after_month, DIGITS)
    after_following = f"ltrim({after_month}, '{DIGITS}')"
    is_year_first = f"length({leading}) = 4"
    is_day_second = f"{leading} = '' AND length({following}) <> 4"
    year = take_leading(tail, DIGITS)
    iso = f"{_expand_year(year)} || '-' || {month} || '-' || {day} || ltrim({tail}, '{DIGITS}')"
    separator = trim_characters(source, DIGITS)
    last_four = f"substr({source}, length({source}) - 3)"
    return [
        {
            month: f"CASE substr({from_month}, 1, 3) {cases} END",
            leading: take_leading(source, DIGITS),
            after_month: f"ltrim({from_month}, '{string.ascii_lowercase}{separators}')",
        },
        {
            day: f"CASE WHEN {is_year_first} OR {is_day_second} THEN {following}"
            f"\n      WHEN {leading} = '' THEN '1' ELSE {leading} END",
            tail: f"CASE WHEN {is_year_first} THEN {leading} || {after_following}"
            f"\n      WHEN {is_day_second} THEN ltrim({after_following}, '{separators}')"
            f" ELSE {after_month} END",
        },
        {
            result: f"CASE WHEN {month} IS NOT NULL AND length({year}) IN (2, 4) THEN {iso}"
            f"\n      WHEN {separator} IN ('-', '/') AND {is_year_first} AND length({source}) = 7"
            f" THEN {source} || '-1'"
            f"\n      WHEN {separator} = '/' AND {source} LIKE '%/____'"
            f" THEN {last_four} || '-' || {leading} || '-1' ELSE {source} END"
        },
    ]


def _expand_year(year: str) -> str:
    century = f"WHEN length({year}) = 4 THEN '' WHEN {year} < '{CENTURY_PIVOT}' THEN '20'"
    return f"CASE {century} ELSE '19' END || {year}"


def _convert_to_days(number: str, column: ColumnSchema) -> str:
    """Return `number` as days since 1970, which it already is unless it is a serial date."""
    if not column.text_format.is_serial_date:
        return number
    days = f"{number} - {SERIAL_OF_1970}"
    last_day, first_serial = column.quantiles[-1], column.quantiles[0] + SERIAL_OF_1970
    if last_day >= first_serial:  # the training range spans 70 years, so the two forms overlap
        return days
    midpoint = format_number((last_day + first_serial) / 2)
    return f"CASE WHEN {number} > {midpoint} THEN {days} ELSE {number} END"


def _build_time_steps(time: str, zone: str, result: str) -> list[Step]:
    """Return the steps that convert HH:MM:SS, with am, pm or an offset, to seconds in UTC."""
    hour, minute, second = (f"{part}_{time}" for part in ("hour", "minute", "second"))
    texts = {
        hour: f"'0' || substr({time}, 1, 2)",
        minute: f"'0' || substr({time}, 4, 2)",
        second: f"'0' || substr({time}, 7)",
    }
    zone_hour = cast_to_double(f"'0' || substr({zone}, 2, 2)")
    zone_minute = cast_to_double(f"'0' || substr({zone}, 4)")
    offset = f"(3600 * {zone_hour} + 60 * {zone_minute})"
    noon = f"CASE WHEN {hour} >= 12 THEN 43200 ELSE 0 END"
    return [
        {f"text_{field}": text for field, text in texts.items()},
        {field: parse_number(f"text_{field}") for field in texts},
        {
            result: f"CASE WHEN {hour} < 24 AND {minute} < 60 AND {second} < 60"
            f" THEN 3600 * {hour} + 60 * {minute} + {second} END"
            f"\n      + CASE WHEN {zone} IN ('', 'z', 'utc', 'gmt') THEN 0"
            f" WHEN {zone} = 'am' THEN 0 - {noon} WHEN {zone} = 'pm' THEN 43200 - {noon}"
            f"\n      WHEN rtrim({zone}, '{DIGITS}') = '+' THEN 0 - {offset}"
            f"\n      WHEN rtrim({zone}, '{DIGITS}') = '-' THEN {offset} END"
        },
    ]


def _count_month_days(year: str, month: str) -> str:
    by_4, by_100, by_400 = (f"{year} = {n} * floor({year} / {n})" for n in (4, 100, 400))
    return (
        f"CASE WHEN {month} IN (4, 6, 9, 11) THEN 30 WHEN {month} <> 2 THEN 31"
        f"\n      WHEN {by_4} AND NOT ({by_100}) OR {by_400} THEN 29 ELSE 28 END"
    )


def _compute_days(year: str, month: str, day: str) -> str:
    """Return the days since 1970. Years start in March, so that a leap day is their last day."""
    years = f"({year} - CASE WHEN {month} < 3 THEN 1 ELSE 0 END)"
    months = f"({month} + CASE WHEN {month} < 3 THEN 9 ELSE -3 END)"
    leap_days = f"floor({years} / 4) - floor({years} / 100) + floor({years} / 400)"
    day_of_year = f"floor((153 * {months} + 2) / 5) + {day} - 1"
    return f"365 * {years} + {leap_days}\n      + {day_of_year} - {DAYS_FROM_MARCH_YEAR_0}"
