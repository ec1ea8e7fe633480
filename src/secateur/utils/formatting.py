"""Format users' values and counts for messages."""

from collections.abc import Sequence


def quote_value(value: object, max_length: int = 60) -> str:
    """Return `value` in double quotes, truncated, with control characters replaced by spaces."""
    prefix = str(value)[: max_length + 1]
    text = "".join(character if character.isprintable() else " " for character in prefix)
    return f'"{text}"' if len(text) <= max_length else f'"{text[: max_length - 1]}…"'


def format_list(values: Sequence[object], max_items: int = 6) -> str:
    """Return the first `max_items` values in quotes, followed by the number omitted."""
    n_omitted = len(values) - max_items
    suffix = f" and {n_omitted:,} more" if n_omitted > 0 else ""
    return ", ".join(map(quote_value, values[:max_items])) + suffix


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
