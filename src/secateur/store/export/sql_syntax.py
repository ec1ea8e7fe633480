"""SQL literals and identifiers, and the assembly of a query from a sequence of steps."""

import re
from collections.abc import Iterable, Sequence

from secateur.store.export.expressions import Label
from secateur.utils.errors import InputError

type Step = dict[str, str]  # variable -> an expression of the variables of earlier steps

_QUOTED_OR_WORD = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\w+""")


def format_query(steps: Sequence[Step], results: Sequence[str], table: str, order: str) -> str:
    """Return one common table expression per step, and a SELECT of `results`.

    The first step reads `table` under the alias t. A variable is passed on while it is needed.
    """
    prefix = "stage" if table.casefold().startswith("step") else "step"
    needed = _find_words([*results, order])
    selections = []
    for index in reversed(range(len(steps))):
        defined = {name: text for name, text in steps[index].items() if name in needed}
        inherited = [name for step in steps[:index] for name in step if name in needed]
        selections.append([*inherited, *(f"{text} AS {name}" for name, text in defined.items())])
        needed |= _find_words(defined.values())

    source = f"{'.'.join(map(quote_identifier, table.split('.')))} AS t"
    expressions = []
    for number, items in enumerate(reversed(selections), 1):
        # Without MATERIALIZED, SQLite copies a step's expressions into each of their uses.
        select = _format_select(items, source, indent="  ")
        expressions.append(f"{prefix}{number} AS MATERIALIZED (\n{select}\n)")
        source = f"{prefix}{number} AS t"
    return (
        f"WITH {', '.join(expressions)}\n{_format_select(results, source)}\nORDER BY t.{order};\n"
    )


def format_number(value: float) -> str:
    """Return a literal with an exponent, since DuckDB reads 0.5 as a DECIMAL of few digits."""
    return repr(value) if "e" in repr(value) else f"{value!r}e0"


def format_literal(value: Label) -> str:
    if isinstance(value, str):
        return _quote_text(value, "'")
    return format_number(value) if isinstance(value, float) else str(value).upper()


def format_literals(values: Iterable[Label]) -> str:
    """Return the right-hand side of IN."""
    return f"({', '.join(map(format_literal, values))})"


def cast_to_double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def quote_identifier(name: str) -> str:
    if not name:
        raise InputError("SQL cannot refer to a table or column with an empty name: rename it.")
    return _quote_text(name, '"')


def _quote_text(text: str, quote: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot contain the NUL character in {text!r}: rename it and refit.")
    return quote + text.replace(quote, 2 * quote) + quote


def _find_words(expressions: Iterable[str]) -> set[str]:
    return {word for expression in expressions for word in _QUOTED_OR_WORD.findall(expression)}


def _format_select(items: Sequence[str], source: str, indent: str = "") -> str:
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{indent}SELECT\n{lines}\n{indent}FROM {source}"
