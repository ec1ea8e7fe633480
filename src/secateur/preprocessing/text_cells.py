"""Operations on Arrow columns of text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secateur.preprocessing.categories import PADDING

type Cells = pa.Array | pa.ChunkedArray

SAMPLE_SIZE = 500  # cells inspected to infer a column's type
_N_SAMPLE_SLICES = 10


def trim_cells(cells: Cells) -> Cells:
    return pc.utf8_trim(cells, PADDING)


def mask_tokens(cells: Cells, tokens: Iterable[str]) -> Cells:
    """Return trimmed cells, with null for those that match the lower-case `tokens`."""
    cells = trim_cells(cells)
    is_token = pc.is_in(pc.utf8_lower(cells), pa.array(sorted(tokens), pa.string()))
    return pc.if_else(is_token, None, cells)


def to_mask(flags: Cells) -> NDArray[np.bool_]:
    """Convert Arrow booleans to a NumPy mask, with null as False."""
    return np.asarray(pc.fill_null(flags, False))


def match_pattern(cells: Cells, pattern: str) -> NDArray[np.bool_]:
    """Return which cells contain a match of the RE2 `pattern`."""
    return to_mask(pc.match_substring_regex(cells, pattern))


def is_blank(cells: Cells) -> NDArray[np.bool_]:
    return get_trimmed_lengths(cells) == 0


def get_trimmed_lengths(cells: Cells) -> NDArray[np.int32]:
    """Return each cell's length in bytes without its padding, or 0 for null."""
    return np.asarray(pc.fill_null(pc.binary_length(trim_cells(cells)), 0))


def combine_chunks(cells: Cells) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def sample_evenly(cells: Cells, size: int = SAMPLE_SIZE) -> pa.Array:
    """Return evenly spaced slices of a column, since its first rows may not be representative."""
    if len(cells) <= size:
        return combine_chunks(cells)
    slice_size = size // _N_SAMPLE_SLICES
    starts = np.linspace(0, len(cells) - slice_size, _N_SAMPLE_SLICES, dtype=int)
    return pa.concat_arrays([combine_chunks(cells.slice(start, slice_size)) for start in starts])


@dataclass(frozen=True)
class DictionaryEncoded:
    """A column as its distinct texts and a code per row, so that each text is parsed once."""

    texts: pa.Array
    codes: NDArray[np.int32]  # an index into `texts` per row, or -1 for a missing value

    @classmethod
    def from_cells(cls, cells: Cells) -> DictionaryEncoded:
        encoded = combine_chunks(cells.dictionary_encode())
        return cls(encoded.dictionary, np.asarray(pc.fill_null(encoded.indices, -1)))

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """The number of rows per text."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def mask_texts(self, tokens: Iterable[str]) -> DictionaryEncoded:
        """Apply `mask_tokens`, which is faster on the distinct texts than on all rows."""
        masked = DictionaryEncoded.from_cells(mask_tokens(self.texts, tokens))
        return DictionaryEncoded(masked.texts, self.expand_to_rows(masked.codes, -1))

    def normalize_texts(self) -> pa.Array:
        """Return the texts with ASCII digits, spaces and minus signs."""
        if pc.all(pc.string_is_ascii(self.texts), min_count=0).as_py():
            return self.texts
        # NFKC would turn a superscript into one more digit of the number before it.
        texts = pc.replace_substring_regex(self.texts, r"(\d)([⁰¹²³⁴-⁹₀-₉①-⑳])", r"\1^\2")
        return pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "[−–]", "-")

    def expand_to_rows(self, values: NDArray, missing_value: object) -> NDArray:
        """Return a value per row, given a value per distinct text."""
        return np.append(values, np.array([missing_value], values.dtype)).take(self.codes)
