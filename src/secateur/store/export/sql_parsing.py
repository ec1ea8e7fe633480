"""What the SQL for numbers and dates shares, to parse a cell however its column is typed.

Every cell is cast to text and parsed with the string functions that SQLite, DuckDB and PostgreSQL
share. For the variable c1, the steps define `c1` (NULL if missing) and `invalid_c1`.
"""

from secateur.preprocessing.categories import VALUE_MISSING_TOKENS
from secateur.preprocessing.text_format import TextFormat
from secateur.store.export.sql_syntax import (
    Step,
    cast_to_double,
    format_literal,
    format_literals,
)

DIGITS = "0123456789"


def cast_to_text(cell: str) -> str:
    """Return the trimmed text of `cell`, which is empty for NULL."""
    return f"trim(coalesce(CAST({cell} AS TEXT), ''))"


def format_observed_text(cell: str, text_format: TextFormat) -> str:
    """Return the cell as lower-case text, or NULL if it is a spelling of a missing value."""
    own_tokens = {text.strip().lower() for text in text_format.missing_spellings}
    own_tokens |= {f"{text}.0" for text in own_tokens if text.lstrip("-").isdecimal()}
    tokens = VALUE_MISSING_TOKENS | {
        token.upper() for token in VALUE_MISSING_TOKENS if not token.isascii()
    }
    text = f"lower({cast_to_text(cell)})"
    missing = format_literals(sorted(tokens | own_tokens))
    return f"CASE WHEN {text} NOT IN {missing}\n      THEN {text} END"


def mark_invalid(name: str) -> Step:
    return {f"invalid_{name}": f"({name} IS NULL AND text_{name} IS NOT NULL)"}


def trim_characters(text: str, characters: str) -> str:
    return f"rtrim(ltrim({text}, {format_literal(characters)}), {format_literal(characters)})"


def parse_number(text: str) -> str:
    """Return NULL unless `text` is a decimal number, since SQLite casts any text to some number."""
    mantissa = f"ltrim({text}, '+-')"
    exponent = f"ltrim({mantissa}, '{DIGITS}.')"
    return (
        f"CASE WHEN rtrim({exponent}, '{DIGITS}') IN ('', 'e', 'e+', 'e-')"
        f" AND ltrim({mantissa}, '.') <> {exponent} AND {text} NOT LIKE '%.%.%'"
        f" AND rtrim({text}, 'e+-') = {text} AND length({text}) - length({mantissa}) < 2"
        f"\n      THEN {cast_to_double(text)} END"
    )


def take_leading(text: str, characters: str) -> str:
    remainder = f"ltrim({text}, {format_literal(characters)})"
    return f"substr({text}, 1, length({text}) - length({remainder}))"
