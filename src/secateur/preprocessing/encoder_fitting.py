"""Fits the feature encoder: several candidate features per column, for pruning to select from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, take_rows
from secateur.preprocessing.encoder import ColumnSchema, EncodedFeature, FeatureEncoder
from secateur.preprocessing.numeric_features import (
    compute_standard_deviation,
    make_numeric_candidates,
    make_step_candidate,
)
from secateur.preprocessing.step_search import StepSearch
from secateur.preprocessing.target_encoding import fit_target_encoding
from secateur.preprocessing.transforms import AsinhTransform, CategoryMap, ClipTransform, Transform

# These constants are tuned on the tuning tables that are listed in docs/benchmarks/tables.md.
_MAX_ONE_HOT_CATEGORIES = 48  # a column with more is target-encoded
_MIN_ONE_HOT_COUNT = 2
# In a target-encoded column, a category with at least this many rows is still one-hot encoded.
_FREQUENT_CATEGORY_COUNT = 30
_FREQUENT_CATEGORY_FRACTION = 0.01

_BINARY_SCALE = 0.5  # dividing by the standard deviation would under-penalize rare indicators
# Of hinges, fitted steps and a skewed column's raw value: the L2 penalty favors the main feature.
_CORRECTION_STANDARD_DEVIATION = 0.38

_MAX_KNOTS_PER_COLUMN = 15
_MAX_TOTAL_KNOTS = 160
_MIN_ROWS_PER_KNOT = 8  # over all columns
_KNOT_COUNT_DIVISOR = 6  # a column has at most √n_rows / this many knots
_MAX_COLUMNS_WITH_KNOTS = 100  # up to this many numeric columns, each has at least one knot


@dataclass(frozen=True)
class TargetEncodingData:
    """The targets and folds that target encodings are fitted on."""

    targets: dict[str, np.ndarray]  # by label: the target's value, or a class indicator
    fold_ids: np.ndarray  # a training row is encoded from the rows of the other folds


@dataclass(frozen=True)
class EncodedTrainingSet:
    """An encoder with its training rows, whose target encodings are out-of-fold."""

    encoder: FeatureEncoder
    table: Sequence[ColumnValues]
    out_of_fold_encodings: dict[int, np.ndarray]  # by index of the encoded feature

    def encode_feature(self, index: int, rows: np.ndarray | slice) -> np.ndarray:
        """Return one encoded feature of some training rows."""
        feature = self.encoder.encoded_features[index]
        if index in self.out_of_fold_encodings:
            return (self.out_of_fold_encodings[index][rows] - feature.mean) / feature.scale
        return feature(take_rows(self.table[feature.feature_index], rows))


def fit_encoder(
    columns: Sequence[ColumnSchema],
    table: Sequence[ColumnValues],
    encoding_data: TargetEncodingData,
    monotonic: Collection[int] = (),
    knots: bool = True,
    step_search: StepSearch | None = None,
) -> EncodedTrainingSet:
    """Fit the encoded features of every column that is neither constant nor an identifier.

    `monotonic` lists the columns whose features must be non-decreasing. If `knots` is false, there
    are no hinges. With `step_search`, numeric columns also get steps where the target jumps.
    """
    n_knots = _count_knots_per_column(len(encoding_data.fold_ids), columns) if knots else 0
    features: list[EncodedFeature] = []
    out_of_fold_encodings = {}
    for index, (column, values) in enumerate(zip(columns, table, strict=True)):
        if column.is_identifier:
            continue
        if not isinstance(values, CategoricalValues):
            search = step_search if n_knots else None
            features += _fit_numeric_features(
                column, index, values, n_knots, index in monotonic, search
            )
            continue
        one_hot_categories, is_target_encoded = _split_categories(column, values)
        for category in one_hot_categories:
            name = f"{column.name} = {category}" if category else f"{column.name} is missing"
            indicator = CategoryMap({category: 1.0})
            features += _standardize_feature(name, index, indicator, indicator(values))
        if not is_target_encoded.any():
            continue
        for label, target in encoding_data.targets.items():
            mapping, out_of_fold = fit_target_encoding(
                values, is_target_encoded, target, encoding_data.fold_ids
            )
            name = f"{column.name}: {label}"
            for feature in _standardize_feature(name, index, CategoryMap(mapping), out_of_fold):
                out_of_fold_encodings[len(features)] = out_of_fold
                features.append(feature)
    return EncodedTrainingSet(FeatureEncoder(columns, features), table, out_of_fold_encodings)


def _fit_numeric_features(
    column: ColumnSchema,
    index: int,
    values: np.ndarray,
    n_knots: int,
    is_monotonic: bool,
    step_search: StepSearch | None,
) -> list[EncodedFeature]:
    candidates = list(make_numeric_candidates(column, values, n_knots, is_monotonic))
    transforms = [transform for _, transform in candidates]
    curves = [t for t in transforms if isinstance(t, ClipTransform | AsinhTransform)]
    if step_search and len(curves) > 1:
        fill_value = curves[0].fill_value
        for lower, upper in step_search.find_steps(values, fill_value, transforms):
            candidates.append(make_step_candidate(column, fill_value, lower, upper))
    features = []
    for name, transform in candidates:
        is_correction = transform in curves[1:] or transform not in transforms
        scale = _CORRECTION_STANDARD_DEVIATION if is_correction else 1.0
        features += _standardize_feature(name, index, transform, transform(values), scale)
    return features


def _standardize_feature(
    name: str,
    feature_index: int,
    transform: Transform,
    values: np.ndarray,
    standard_deviation: float = 1.0,
) -> list[EncodedFeature]:
    """Return the feature with the mean and scale of its `values`, or nothing if it is constant."""
    minimum, maximum = float(values.min()), float(values.max())
    if minimum == maximum:
        return []
    if ((values == minimum) | (values == maximum)).all():
        scale = _BINARY_SCALE * (maximum - minimum)
    else:
        scale = compute_standard_deviation(values)
    mean = float(values.mean())
    return [EncodedFeature(name, feature_index, transform, mean, scale / standard_deviation)]


def _count_knots_per_column(n_rows: int, columns: Sequence[ColumnSchema]) -> int:
    """Return a knot count that grows with the rows and shrinks with the numeric columns."""
    n_numeric = sum(column.has_interior_values for column in columns)
    total_budget = min(n_rows / _MIN_ROWS_PER_KNOT, _MAX_TOTAL_KNOTS)
    count = min(total_budget / max(n_numeric, 1), np.sqrt(n_rows) / _KNOT_COUNT_DIVISOR)
    min_count = 1 if n_numeric <= _MAX_COLUMNS_WITH_KNOTS else 0
    return int(np.clip(count, min_count, _MAX_KNOTS_PER_COLUMN))


def _split_categories(
    column: ColumnSchema, values: CategoricalValues
) -> tuple[list[str], np.ndarray]:
    """Return the categories to one-hot encode, and a mask of those to target-encode.

    No category is in both. An out-of-fold encoding excludes the row's own target, so a network that
    also knew the category could recover that target from it.
    """
    counts = np.bincount(values.codes, minlength=len(values.categories))
    count_by_category = dict(zip(values.categories, counts.tolist(), strict=True))
    is_high_cardinality = len(column.categories) > _MAX_ONE_HOT_CATEGORIES
    min_count: float = _MIN_ONE_HOT_COUNT
    if is_high_cardinality:
        min_count = max(_FREQUENT_CATEGORY_COUNT, _FREQUENT_CATEGORY_FRACTION * len(values.codes))
    candidates = column.categories[:_MAX_ONE_HOT_CATEGORIES]
    one_hot = [category for category in candidates if count_by_category[category] >= min_count]
    if len(column.categories) == 2 and not count_by_category[""]:
        one_hot = one_hot[1:]  # one indicator suffices; an unseen category counts as the mode
    one_hot = [*sorted(one_hot), ""]
    return one_hot, ~pd.Index(values.categories).isin(one_hot) & is_high_cardinality
