"""Column names: normalization, deduplication, and matching a requested name to a column."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value

MAX_LISTED_COLUMNS = 12


def normalize_name(name: object) -> str:
    """Return `name` in lower case, without the separators between its words."""
    return re.sub(r"[\s_]+|(?<=\w)[.-](?=[^\W\d])", "", _normalize_case(name))


def _normalize_case(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def deduplicate_names(header_cells: Iterable[str]) -> list[str]:
    """Return one unique name per header cell: "column 3" if blank, "age (2)" if repeated."""
    names: dict[str, None] = {}
    for column_number, cell in enumerate(header_cells, 1):
        stem = " ".join(unicodedata.normalize("NFC", cell).split()) or f"column {column_number}"
        name = stem
        occurrence = 1
        while name in names:
            occurrence += 1
            name = f"{stem} ({occurrence})"
        names[name] = None
    return list(names)


def make_positional_names(n_columns: int) -> list[str]:
    """Return the column names of a file with no header: "1", "2", ..."""
    return [str(column_number) for column_number in range(1, n_columns + 1)]


type _KeyFunction = Callable[[Hashable], Hashable]

# From the strictest comparison to the loosest.
_KEY_FUNCTIONS: tuple[_KeyFunction, ...] = (lambda name: name, _normalize_case, normalize_name)


class ColumnNames[Name: Hashable = str]:
    """Matches requested names to the columns of a file or a DataFrame.

    An exact match takes precedence. Otherwise case and whitespace are ignored, and then the
    separators between words. `source` names the table in error messages.
    """

    def __init__(self, names: Sequence[Name], source: str) -> None:
        self.names = list(names)
        self.source = source
        self._indices_by_key: dict[_KeyFunction, dict[Hashable, list[int]]] = {}

    def find_index(self, requested: Hashable) -> int | None:
        """Return the index of the column that matches `requested`, or None."""
        for key_function in _KEY_FUNCTIONS:
            indices = self._get_indices_by_key(key_function).get(key_function(requested), [])
            if len(indices) > 1:
                candidates = format_list([self.names[index] for index in indices])
                raise InputError(
                    f"{quote_value(requested)} matches {len(indices)} columns of {self.source}: "
                    f"{candidates}. Spell the name exactly, or rename or drop all but one."
                )
            if indices:
                return indices[0]
        return None

    def find_column(self, requested: Hashable) -> Name | None:
        """Return the name of the column that matches `requested`, or None."""
        index = self.find_index(requested)
        return None if index is None else self.names[index]

    def resolve_column(self, requested: str) -> Name:
        """Return the column specified by a name, a 1-based column number, or "last"."""
        if (name := self.find_column(requested)) is not None:
            return name
        if _normalize_case(requested) == "last":
            return self.names[-1]
        if requested.strip().isdecimal() and 1 <= int(requested) <= len(self.names):
            return self.names[int(requested) - 1]
        suggestion = self._format_suggestion(requested)
        raise InputError(f"{self.source} has no column {quote_value(requested)}. {suggestion}")

    def match_indices(
        self, required: Sequence[Hashable], required_by: str = "the model"
    ) -> list[int]:
        """Return the index of a different column for each required name."""
        candidates = [(name, self.find_index(name)) for name in required]
        claimants: dict[int, Hashable] = {}
        for name, index in candidates:
            if index is not None and (index not in claimants or self.names[index] == name):
                claimants[index] = name
        indices = {name: index for index, name in claimants.items()}
        if missing := [name for name in required if name not in indices]:
            raise InputError(
                f"{self.source} has no column {format_list(missing)}, which {required_by} "
                f"requires. {self._format_suggestion(missing[0], excluded_indices=claimants)}"
            )
        return [indices[name] for name in required]

    def match_columns(self, required: Iterable[str]) -> dict[str, Name]:
        """Return the column name for each of a model's required names."""
        required = list(required)
        matches = zip(required, self.match_indices(required), strict=True)
        return {name: self.names[index] for name, index in matches}

    def _get_indices_by_key(self, key_function: _KeyFunction) -> dict[Hashable, list[int]]:
        # Built on demand: normalizing every name would dominate a prediction on a few rows.
        if key_function not in self._indices_by_key:
            indices_by_key = defaultdict(list)
            for index, name in enumerate(self.names):
                indices_by_key[key_function(name)].append(index)
            self._indices_by_key[key_function] = indices_by_key
        return self._indices_by_key[key_function]

    def _format_suggestion(self, requested: Hashable, excluded_indices: Iterable[int] = ()) -> str:
        if self.names == make_positional_names(len(self.names)):
            return (
                f"It seems to have no header, so its columns are 1 to {len(self.names)}; "
                "`header` sets the row that contains the names."
            )
        available = sorted(set(range(len(self.names))) - set(excluded_indices))
        candidates = {_normalize_case(self.names[index]): self.names[index] for index in available}
        if closest := difflib.get_close_matches(_normalize_case(requested), candidates, n=1):
            return f"Did you mean {quote_value(candidates[closest[0]])}?"
        return f"Its columns are {format_list(self.names, MAX_LISTED_COLUMNS)}."
