"""The texts by which an export recognizes each category.

An export cannot run Python's normalization, so it matches a list: the spellings seen in training,
their variants in case, and what a database prints for a column of numbers, times or booleans.
"""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

from secateur.preprocessing.categories import list_boolean_spellings
from secateur.preprocessing.encoder import ColumnSchema

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def list_spellings(column: ColumnSchema) -> dict[str, str]:
    """Return {text: category}, where the category "" is the missing value."""
    spellings = column.list_spellings()
    for word, category in list_boolean_spellings(column.categories).items():
        for variant in word, word.upper(), word.title():  # which a format 1 column does not list
            spellings.setdefault(variant, category)
    known = {"", *column.categories}
    typed_categories = defaultdict(set)
    for text, category in list(spellings.items()):
        trimmed = text.strip(" ")
        for variant in trimmed, trimmed.lower(), trimmed.upper(), trimmed.title():
            if column.match_category(variant) == category:
                spellings.setdefault(variant, category)
        for variant in _format_as_typed_values(trimmed):
            typed_categories[variant].add(category)
    for variant, categories in typed_categories.items():
        if (match := column.match_category(variant)) in known:
            spellings.setdefault(variant, match)
        elif len(categories) == 1:  # "007", loaded as an integer
            spellings[variant] = categories.pop()
    return spellings


@dataclass(frozen=True)
class TrimmedSpellings:
    """The spellings for a target that trims spaces and can convert text to lower case.

    C and SQLite convert only ASCII letters and other databases all, so both results are keys.
    """

    case_sensitive: dict[str, str]  # matched first, as they are
    lower_case: dict[str, str]

    @classmethod
    def from_column(cls, column: ColumnSchema, categories: Collection[str]) -> Self:
        """Return the spellings of `categories` in `column`."""
        spellings = {text.strip(" "): name for text, name in list_spellings(column).items()}
        categories_by_key = defaultdict(set)
        for text, category in spellings.items():
            for key in _make_lower_case_keys(text):
                categories_by_key[key].add(category)
        result = cls({}, {})
        for text, category in spellings.items():
            keys = _make_lower_case_keys(text)
            if any(len(categories_by_key[key]) > 1 for key in keys):
                result.case_sensitive[text] = category
            elif category in categories:
                result.lower_case.update(dict.fromkeys(keys, category))
        return result


def _make_lower_case_keys(text: str) -> tuple[str, ...]:
    # Databases convert letter by letter, without str.lower's rules for a final sigma and for İ.
    simple_lower = "".join(character.lower()[0] for character in text)
    return text.translate(_ASCII_LOWER), text.lower(), simple_lower


def _format_as_typed_values(text: str) -> Iterator[str]:
    """Yield what a database prints after loading `text` as a time of day or a number."""
    if time := re.fullmatch(r"(\d\d?):(\d\d)(:\d\d)?", text):
        yield f"{time[1].zfill(2)}:{time[2]}{time[3] or ':00'}"
    try:
        number = float(text)
    except ValueError:
        return
    yield repr(number)
    if number.is_integer():
        yield str(int(number))
