"""The fitted feature encoder: how each input of a network is computed from one column."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import attrgetter

import numpy as np
import pandas as pd

from secateur.preprocessing.categories import (
    LOADER_MISSING_TOKENS,
    MISSING_TOKENS,
    CategoryMatcher,
    list_boolean_spellings,
    make_category_key,
)
from secateur.preprocessing.column_types import (
    CategoricalValues,
    ColumnType,
    ColumnValues,
    convert_categorical_column,
    convert_numeric_column,
)
from secateur.preprocessing.text_format import TextFormat
from secateur.preprocessing.transforms import (
    AsinhTransform,
    CategoryMap,
    ClipTransform,
    MissingIndicator,
    NumericTransform,
    StepTransform,
    Transform,
    split_clipping,
)

# Tuned on Adult: a chunk amortizes the cost of a NumPy call, and its 16 MB fit in the L3 cache.
CHUNK_ROW_RANGE = (1024, 16_384)
CHUNK_CELLS = 2**21

type _RowWriter = Callable[[slice, np.ndarray], object]


@dataclass(frozen=True)
class EncodedFeature:
    """One input of the network: (transform(column) - mean) / scale."""

    name: str
    feature_index: int  # of the training column
    transform: Transform
    mean: float = 0.0
    scale: float = 1.0

    def __call__(self, values: ColumnValues) -> np.ndarray:
        # The column's type determines both the transform and the type of `values`.
        transformed = self.transform(values)  # type: ignore[arg-type]
        return (transformed - self.mean) / self.scale


@dataclass(frozen=True)
class ColumnSchema:
    """A training column's name, type and spellings, and the statistics for detecting drift."""

    name: str
    column_type: ColumnType
    missing_fraction: float = 0.0
    quantiles: Sequence[float] = ()  # of numbers or dates, at 0%, 5%, ..., 100%
    categories: Sequence[str] = ()  # as displayed, most frequent first
    is_identifier: bool = False  # excluded from the inputs, and stored without its values
    is_entity: bool = False  # an identifier whose values repeat
    spellings: Mapping[str, str] = field(default_factory=dict)  # training text -> category or ""
    text_format: TextFormat = field(default_factory=TextFormat)  # of numbers or dates
    # The fraction of all rows in each category, or of the observed values <= each quantile.
    frequencies: Sequence[float] = ()
    is_casefolded: bool = False  # format 1: no stored spellings, and no censored numbers

    @property
    def median(self) -> float:
        """The median of the training numbers or dates."""
        return self.quantiles[len(self.quantiles) // 2]

    @property
    def has_interior_values(self) -> bool:
        """Whether the column is numeric, with quantiles between its minimum and its maximum."""
        return len(set(self.quantiles)) > 2

    def convert(self, column: pd.Series) -> ColumnValues:
        """Return new data in this column's type, with each text mapped to its category."""
        if self.column_type == "category":
            return convert_categorical_column(column, self.match_category)
        return convert_numeric_column(
            column, self.column_type, self.text_format, allow_censored=not self.is_casefolded
        )

    def match_category(self, text: str) -> str:
        """Return the training category of `text`, "" if it is missing, or an unseen category."""
        if self.is_casefolded:
            return text.strip().casefold()
        category = self._matcher.match_text(text) or self._missing_category
        if self._boolean_spellings:
            return self._boolean_spellings.get(make_category_key(category), category)
        return category

    def count_unseen_categories(self, values: CategoricalValues) -> dict[str, int]:
        """Return the row count of each category that training lacked, most frequent first."""
        if self._known_categories.issuperset(values.categories):
            return {}
        counts = np.bincount(values.codes, minlength=len(values.categories))
        return {
            values.categories[code]: int(counts[code])
            for code in np.argsort(-counts, kind="stable")
            if counts[code] and values.categories[code] not in self._known_categories
        }

    def list_spellings(self) -> dict[str, str]:
        """Return the texts that an export must recognize, each with its `match_category`."""
        words = [*self._boolean_spellings, *sorted(MISSING_TOKENS)]
        if self.is_casefolded:  # the training spellings were not stored
            words += self.categories
        texts = [*self.categories, *self.spellings, *map(str.casefold, self.categories), "NaN"]
        texts += [case(word) for word in words for case in (str, str.upper, str.title)]
        matches = {text: self.match_category(text) for text in dict.fromkeys(texts)}
        return {
            text: category
            for text, category in matches.items()
            if category in self._known_categories
        }

    @cached_property
    def _known_categories(self) -> frozenset[str]:
        return frozenset({"", *self.categories})

    @cached_property
    def _missing_category(self) -> str:
        """The category that a loader has turned into a missing value, if that is unambiguous."""
        candidates = LOADER_MISSING_TOKENS.intersection(self.categories)
        is_complete = bool(self.frequencies) and not self.missing_fraction
        return min(candidates) if is_complete and len(candidates) == 1 else ""

    @cached_property
    def _matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories, self.spellings)

    @cached_property
    def _boolean_spellings(self) -> dict[str, str]:
        return list_boolean_spellings(self.categories)


@dataclass(frozen=True)
class FeatureEncoder:
    columns: Sequence[ColumnSchema]
    encoded_features: Sequence[EncodedFeature]

    def encode(self, table: Mapping[int, ColumnValues], n_rows: int) -> np.ndarray:
        """Return (n_rows, n_encoded_features) values from columns keyed by training index."""
        return self._make_row_encoder(table)(slice(0, n_rows))

    def encode_chunks(
        self, table: Mapping[int, ColumnValues], n_rows: int
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the result of `encode` for one chunk of rows at a time, after its slice."""
        encode_rows = self._make_row_encoder(table)
        size = int(np.clip(CHUNK_CELLS // max(len(self.encoded_features), 1), *CHUNK_ROW_RANGE))
        for start in range(0, n_rows, size):
            rows = slice(start, min(start + size, n_rows))
            yield rows, encode_rows(rows)

    def _make_row_encoder(self, table: Mapping[int, ColumnValues]) -> Callable[[slice], np.ndarray]:
        writers = [group.make_writer(table[group.feature_index]) for group in self._groups]

        def encode_rows(rows: slice) -> np.ndarray:
            encoded = np.empty((len(self.encoded_features), rows.stop - rows.start))
            start = 0
            for group, write_rows in zip(self._groups, writers, strict=True):
                write_rows(rows, encoded[start : start + len(group.features)])
                start += len(group.features)
            return encoded.T

        return encode_rows

    @cached_property
    def _groups(self) -> list[_FeatureGroup]:
        runs = groupby(self.encoded_features, attrgetter("feature_index"))
        return [_FeatureGroup(index, list(features)) for index, features in runs]

    @cached_property
    def is_missing_indicator(self) -> np.ndarray:
        """The mask of the encoded features that only indicate a missing value."""
        indicators = (MissingIndicator(), CategoryMap({"": 1.0}))
        mask = [feature.transform in indicators for feature in self.encoded_features]
        return np.array(mask, bool)

    @cached_property
    def feature_indices(self) -> np.ndarray:
        """The column index of each encoded feature."""
        return np.array([feature.feature_index for feature in self.encoded_features], int)

    def get_feature_indices(self, encoded_indices: Sequence[int] | np.ndarray) -> list[int]:
        """Return the sorted indices of the columns that the selected encoded features read."""
        return np.unique(self.feature_indices[np.asarray(encoded_indices, int)]).tolist()

    def count_constants(self, encoded_indices: Sequence[int] | np.ndarray) -> int:
        """Return the number of knots, thresholds and target encodings in these features."""
        count = 0
        for index in encoded_indices:
            match self.encoded_features[index].transform:
                case ClipTransform(knots=n_knots) | AsinhTransform(knots=n_knots):
                    count += n_knots
                case StepTransform():
                    count += 1
                case CategoryMap(table) if list(table.values()) != [1.0]:
                    count += len(table)
        return count


@dataclass(frozen=True)
class _FeatureGroup:
    """Consecutive encoded features of one column, which share most of their computation."""

    feature_index: int
    features: Sequence[EncodedFeature]

    def make_writer(self, values: ColumnValues) -> _RowWriter:
        """Return a function that writes `feature(values)[rows]` to each row of an array."""
        if not isinstance(values, CategoricalValues):
            return lambda rows, result: self._write_numbers(values[rows], result)
        distinct = CategoricalValues(np.arange(len(values.categories)), values.categories)
        by_category = np.array([feature(distinct) for feature in self.features])
        # The default mode would copy the result.
        return lambda rows, result: by_category.take(values.codes[rows], 1, result, mode="clip")

    @cached_property
    def _split_transforms(self) -> list[tuple[NumericTransform, float, float]]:
        return [split_clipping(feature.transform) for feature in self.features]  # type: ignore[arg-type]

    def _write_numbers(self, values: np.ndarray, result: np.ndarray) -> None:
        transforms = {transform for transform, _, _ in self._split_transforms}
        with np.errstate(over="ignore"):  # an infinite result is clipped
            unclipped = {transform: transform(values) for transform in transforms}
        for feature, (transform, low, high), row in zip(
            self.features, self._split_transforms, result, strict=True
        ):
            unclipped[transform].clip(low, high, out=row)
            row -= feature.mean
            row /= feature.scale
