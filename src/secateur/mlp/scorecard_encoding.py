"""The candidate features of a scorecard: 0/1 indicators, each of which can start a bin."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from secateur.mlp.scorecard_bins import format_threshold
from secateur.preprocessing.column_types import CategoricalValues
from secateur.preprocessing.encoder import ColumnSchema, EncodedFeature, FeatureEncoder
from secateur.preprocessing.encoder_fitting import EncodedTrainingSet
from secateur.preprocessing.identifiers import is_integral
from secateur.preprocessing.numeric_features import find_ordinary_range
from secateur.preprocessing.transforms import (
    CategoryMap,
    MissingIndicator,
    StepTransform,
    Transform,
)

# Tuned on the first fold of the binary TabArena tables.
MAX_THRESHOLDS_PER_COLUMN = 17
MAX_TOTAL_THRESHOLDS = 600
MIN_THRESHOLDS_PER_COLUMN = 3
N_CATEGORY_GROUPS = 8  # into which the target-encoded categories of a column can be split
MIN_INDICATOR_FRACTION = 0.005  # of the rows, on either side of an indicator
MIN_INDICATOR_ROWS = 5
INDICATOR_SCALE = 0.5


def build_indicator_features(encoded: EncodedTrainingSet) -> EncodedTrainingSet:
    """Return steps for each numeric column and target encoding in `encoded`, and its indicators."""
    columns = encoded.encoder.columns
    n_numeric = sum(column.has_interior_values for column in columns)
    n_thresholds = MAX_TOTAL_THRESHOLDS // max(n_numeric, 1)
    n_thresholds = int(np.clip(n_thresholds, MIN_THRESHOLDS_PER_COLUMN, MAX_THRESHOLDS_PER_COLUMN))
    features: list[EncodedFeature] = []
    out_of_fold_values = {}
    for index in np.unique(encoded.encoder.feature_indices).tolist():
        values = encoded.table[index]
        if isinstance(values, CategoricalValues):
            candidates = _make_category_indicators(encoded, index)
        else:
            candidates = _make_steps(columns[index], values, n_thresholds)
        for name, transform, indicator in candidates:
            min_rows = max(MIN_INDICATOR_ROWS, MIN_INDICATOR_FRACTION * len(indicator))
            if min_rows <= indicator.sum() <= len(indicator) - min_rows:
                if isinstance(transform, CategoryMap):
                    out_of_fold_values[len(features)] = indicator
                mean = float(indicator.mean())
                features.append(EncodedFeature(name, index, transform, mean, INDICATOR_SCALE))
    return replace(
        encoded, encoder=FeatureEncoder(columns, features), out_of_fold_encodings=out_of_fold_values
    )


def find_round_number(low: float, high: float) -> float:
    """Return the number in [low, high] with the fewest significant digits."""
    if low <= 0 <= high:
        return 0.0
    middle = low / 2 + high / 2
    candidates = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(number for number in candidates if low <= number <= high)


type _Candidate = tuple[str, Transform, np.ndarray]  # with its 0/1 values on the training rows


def _make_steps(column: ColumnSchema, x: np.ndarray, n_thresholds: int) -> Iterator[_Candidate]:
    yield f"{column.name} is missing", MissingIndicator(), np.isnan(x)
    observed = np.sort(x[~np.isnan(x)])
    distinct = np.unique(observed)
    minimum, maximum = find_ordinary_range(distinct)
    ordinary = observed[(observed >= minimum) & (observed <= maximum)]
    intervals = list(_find_threshold_intervals(ordinary, n_thresholds))
    # Halfway to a special code, so that a new extreme value is not taken for the code.
    for index in np.flatnonzero((distinct[:-1] < minimum) | (distinct[1:] > maximum)):
        intervals.append(_get_middle_half(distinct[index], distinct[index + 1]))
    thresholds = np.array([find_round_number(low, high) for low, high in intervals])
    if is_integral(distinct):
        thresholds = np.floor(thresholds)
    _, first_indices = np.unique(np.searchsorted(observed, thresholds, "right"), return_index=True)
    median = float(ordinary[len(ordinary) // 2])
    for threshold in thresholds[first_indices].tolist():
        step = StepTransform(median, threshold, is_special_code=not minimum <= threshold < maximum)
        name = f"{column.name} > {format_threshold(threshold, column.column_type)}"
        yield name, step, step(x)


def _find_threshold_intervals(values: np.ndarray, count: int) -> Iterator[tuple[float, float]]:
    """Yield an interval around each of `count` quantiles of the sorted `values`.

    The minimum and maximum, which are often a mass of zeros or a cap, do not count toward the
    quantiles, and are split off if they are frequent.
    """
    first, last = values[0], values[-1]
    interior = values[(values > first) & (values < last)]
    if not len(interior):
        yield _get_middle_half(first, last)
        return
    if first == values[len(values) // (2 * count)]:
        yield _get_middle_half(first, interior[0]) if first else (0.0, 0.0)
    if last == values[-1 - len(values) // (2 * count)]:
        yield _get_middle_half(interior[-1], last)
    spacing = len(interior) / (count + 1)
    for center in spacing * np.arange(1, count + 1):
        yield interior[int(center - spacing / 4)], interior[int(center + spacing / 4)]


def _get_middle_half(low: float, high: float) -> tuple[float, float]:
    margin = (high - low) / 4
    return low + margin, high - margin


def _make_category_indicators(encoded: EncodedTrainingSet, index: int) -> Iterator[_Candidate]:
    """Yield the one-hot features, and groups of categories above or below a target encoding."""
    for encoded_index in np.flatnonzero(encoded.encoder.feature_indices == index).tolist():
        feature = encoded.encoder.encoded_features[encoded_index]
        assert isinstance(feature.transform, CategoryMap)
        if encoded_index not in encoded.out_of_fold_encodings:
            yield feature.name, feature.transform, feature(encoded.table[index]) > 0
            continue
        encodings = encoded.out_of_fold_encodings[encoded_index]
        nonzero = encodings[encodings != 0]
        if not len(nonzero):
            continue
        probabilities = np.arange(1, N_CATEGORY_GROUPS) / N_CATEGORY_GROUPS
        for threshold in np.unique(np.quantile(nonzero, probabilities)).tolist():
            # The side away from 0, which is the encoding of an unseen category.
            sign, operator = (1, ">") if threshold >= 0 else (-1, "<")
            table = feature.transform.table
            group = {key: 1.0 for key, value in table.items() if sign * value > abs(threshold)}
            if group:
                name = f"{feature.name} {operator} {threshold:+.3g}"
                yield name, CategoryMap(group), sign * encodings > abs(threshold)
