"""SQL that converts a cell to a number, in the format of the training file."""

from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.text_format import MAX_MISREAD_INTEGER, THOUSANDS_SEPARATORS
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
    format_literal,
    format_number,
)

UNIT_POWERS = ("m2", "m3", "/s2")
CENSORING_MARKS = "<>=≤≥+ "


def build_number_steps(
    name: str, cell: str, column: ColumnSchema, dialect: str | None
) -> list[Step]:
    """Return the steps that parse a number, a boolean, or text in the training file's format."""
    text_format = column.text_format
    text, is_text, signed, digits, grouped = (
        f"{part}_{name}" for part in ("text", "is_text", "signed", "digits", "grouped")
    )
    type_function = "pg_typeof" if dialect == "postgresql" else "typeof"
    type_name = f"CAST({type_function}({cell}) AS TEXT)"
    ignored = {*text_format.ignored_characters, *text_format.ignored_characters.lower()}
    number = text
    separators = "".join(sorted(ignored.intersection(THOUSANDS_SEPARATORS)))
    for separator in separators:
        number = f"replace({number}, {format_literal(separator)}, '')"
    if "." in ignored:  # the text 1.169 has a thousands separator, but the number 1.169 does not
        number = f"CASE WHEN {is_text} THEN {number} ELSE {text} END"
    if text_format.decimal == ",":
        number = f"replace({number}, ',', '.')"
    if "−" in ignored:
        number = f"replace({number}, '−', '-')"
    marks = "+ " if column.is_casefolded else CENSORING_MARKS  # format 1 has no censored numbers
    affixes = marks + "".join(sorted(ignored.difference(THOUSANDS_SEPARATORS)))
    number = trim_characters(number, affixes)

    is_negative = f"{signed} LIKE '-%' OR {signed} LIKE '%-' OR {signed} LIKE '(%)'"
    value = f"{parse_number(digits)} * CASE WHEN {is_negative} THEN -1 ELSE 1 END"
    if text_format.factor != 1:
        factor = format_number(text_format.factor)
        value += f" * CASE WHEN {text} LIKE '%!%%' ESCAPE '!' THEN {factor} ELSE 1 END"
    if text_format.has_dotted_integers:  # the loader may have read 4.825 as a float
        magnitude = parse_number(digits)
        is_fraction = f"{magnitude} < {MAX_MISREAD_INTEGER} AND {magnitude} > floor({magnitude})"
        value = f"CASE WHEN NOT {is_text} AND {is_fraction} THEN NULL ELSE {value} END"
    is_malformed = f"{signed} LIKE '%--%'"
    if separators:
        is_misgrouped = _is_misgrouped(grouped, separators)
        is_malformed += (
            f" OR {is_text} AND ({is_misgrouped})" if "." in ignored else f" OR {is_misgrouped}"
        )
    return [
        {
            text: _shorten_units(format_observed_text(cell, text_format), ignored),
            is_text: f"{type_name} IN ('text', 'VARCHAR', 'character varying')",
        },
        {signed: f"CASE {text} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {number} END"},
        {
            digits: trim_characters(signed, affixes + "()-"),
            grouped: trim_characters(text, affixes + separators + "()-"),
        },
        {name: f"CASE WHEN NOT ({is_malformed})\n      THEN {value} END"},
        mark_invalid(name),
    ]


def _shorten_units(text: str, ignored: set[str]) -> str:
    """Remove the parts of a unit that would be read as part of the number, as in Rs. and m2."""
    abbreviations = [f"{letter}." for letter in sorted(ignored) if letter.islower()]
    for unit in abbreviations + [unit for unit in UNIT_POWERS if ignored.issuperset(unit[:-1])]:
        text = f"replace({text}, '{unit}', '{unit[:-1]}')"
    return text


def _is_misgrouped(text: str, separators: str) -> str:
    """Return whether the last thousands separator is not three digits before the fraction."""
    characters = format_literal(DIGITS + separators)
    whole = take_leading(text, DIGITS + separators)
    before_last_group = f"rtrim({whole}, '{DIGITS}')"
    last_group_length = f"length({whole}) - length({before_last_group})"
    is_in_fraction = (
        f" OR ltrim({text}, {characters}) LIKE '%{separator}%'"
        for separator in separators
        if separator in ".,"
    )
    return f"{before_last_group} <> '' AND {last_group_length} <> 3{''.join(is_in_fraction)}"
