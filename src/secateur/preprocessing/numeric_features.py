"""The candidate features of a numeric or date column."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from secateur.preprocessing.column_types import format_date
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.transforms import (
    AsinhTransform,
    ClipTransform,
    MissingIndicator,
    NumericTransform,
    PeriodicTransform,
    StepTransform,
)

# Special codes, such as 999999 for "unknown", are a few distinct values that lie further from the
# others than a multiple of those others' range. A geometric series of ratio 10 has none.
_MAX_SPECIAL_CODES = 3  # at each end
_MIN_SPECIAL_CODE_DISTANCE = 10
_MIN_ORDINARY_VALUES = 3
_MIN_SPECIAL_CODE_COUNT = 2  # for a feature of its own; a single outlier is only clipped

_EXTRAPOLATION_QUANTILE = 0.05  # new values may exceed the range by the span of this outer fraction
# Tuned on the tuning tables that are listed in docs/benchmarks/tables.md.
_MIN_RANK_CORRELATION = 0.97  # a normal distribution has 0.977; a column with less is skewed
_ASINH_SCALE_FACTORS = (1, 0.3, 0.1)  # times the median distance from the center
_HEAVY_TAIL_KURTOSIS = 10
_MAX_SHAPE_SAMPLES = 2000

_PERIOD_DAYS = {"day": 1.0, "week": 7.0, "year": 365.2425}
_MIN_PERIODS = 1.5  # that a date column must span to get features of that period
_N_PHASES = 4  # spread over half a period; the other half gives the same waves negated

type CandidateFeature = tuple[str, NumericTransform]


def make_numeric_candidates(
    column: ColumnSchema, values: np.ndarray, n_knots: int, is_monotonic: bool
) -> Iterator[CandidateFeature]:
    """Yield names and transforms. If `is_monotonic`, those of a value are non-decreasing."""
    observed = np.sort(values[~np.isnan(values)])
    if not len(observed):
        return
    if column.missing_fraction:
        yield f"{column.name} is missing", MissingIndicator()
    distinct = observed[np.append(True, observed[1:] > observed[:-1])]
    minimum, maximum = find_ordinary_range(distinct)
    ordinary = observed[(observed >= minimum) & (observed <= maximum)]
    median = float(np.quantile(ordinary, 0.5, method="nearest"))
    for code in distinct[(distinct < minimum) | (distinct > maximum)]:
        if np.count_nonzero(observed == code) >= _MIN_SPECIAL_CODE_COUNT:
            index = np.searchsorted(distinct, code) - (code > maximum)
            name, step = make_step_candidate(column, median, distinct[index], distinct[index + 1])
            yield name, replace(step, is_special_code=True)
    interior = ordinary[(ordinary > minimum) & (ordinary < maximum)]
    if not len(interior):
        yield column.name, ClipTransform(median, minimum, maximum)
        return

    outer_probabilities = [_EXTRAPOLATION_QUANTILE, 1 - _EXTRAPOLATION_QUANTILE]
    lower_quantile, upper_quantile = np.quantile(ordinary, outer_probabilities, method="nearest")
    low, high = float(2 * minimum - lower_quantile), float(2 * maximum - upper_quantile)
    linear = ClipTransform(median, low, high)
    sample = ordinary[np.linspace(0, len(ordinary) - 1, _MAX_SHAPE_SAMPLES).round().astype(int)]
    asinh = _fit_asinh(sample, linear)
    if asinh:
        yield f"asinh({column.name})", asinh
    if not asinh or n_knots or np.mean(_compute_z_scores(sample) ** 4) <= _HEAVY_TAIL_KURTOSIS:
        yield column.name, linear
    probabilities = np.arange(1, n_knots + 1) / (n_knots + 1)
    knots = np.unique(np.quantile(interior, probabilities, method="nearest")).tolist()
    for name, hinge in _make_hinges(column, asinh or linear, knots, is_monotonic):
        yield f"asinh({name})" if asinh else name, hinge
    if column.column_type == "date" and not is_monotonic:
        yield from _make_periodic_candidates(column.name, maximum - minimum)


def find_ordinary_range(distinct: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of sorted `distinct` values, without special codes."""
    best_start, best_stop = 0, len(distinct)
    padded = np.concatenate([[-np.inf], distinct, [np.inf]])
    for start in range(_MAX_SPECIAL_CODES + 1):
        for stop in range(len(distinct) - _MAX_SPECIAL_CODES, len(distinct) + 1):
            if not _MIN_ORDINARY_VALUES <= stop - start < best_stop - best_start:
                continue
            minimum, maximum = distinct[start], distinct[stop - 1]
            distance = min(minimum - padded[start], padded[stop + 1] - maximum)
            if distance > _MIN_SPECIAL_CODE_DISTANCE * (maximum - minimum):
                best_start, best_stop = start, stop
    return float(distinct[best_start]), float(distinct[best_stop - 1])


def make_step_candidate(
    column: ColumnSchema, fill_value: float, lower: float, upper: float
) -> tuple[str, StepTransform]:
    """Return a step between two consecutive values, at a threshold with few digits."""
    n_decimals = 1 - int(np.floor(np.log10(upper - lower)))
    threshold = round(float(lower + upper) / 2, n_decimals)
    name = f"{column.name} > {_format_value(column, threshold)}"
    return name, StepTransform(fill_value, threshold)


def _fit_asinh(sample: np.ndarray, linear: ClipTransform) -> AsinhTransform | None:
    """Return the asinh that best follows the ranks of a sorted `sample`, if that is skewed.

    Centered at an end of the range it is a logarithm, and at the median it shortens both tails.
    """
    ranks = _compute_z_scores(
        np.searchsorted(sample, sample) + np.searchsorted(sample, sample, "right")
    )

    def compute_correlation(transform: NumericTransform) -> float:
        return float(np.mean(ranks * _compute_z_scores(transform(sample))))

    if compute_correlation(linear) >= _MIN_RANK_CORRELATION:
        return None
    median = linear.fill_value
    candidates = []
    for center in dict.fromkeys([median, float(sample[0]), float(sample[-1])]):
        distance = float(np.median(np.abs(sample[sample != center] - center)))
        candidates += [
            AsinhTransform(median, linear.low, linear.high, factor * distance, center - median)
            for factor in _ASINH_SCALE_FACTORS
        ]
    return max(candidates, key=compute_correlation)


def _make_hinges(
    column: ColumnSchema,
    base: ClipTransform | AsinhTransform,
    knots: list[float],
    is_monotonic: bool,
) -> Iterator[CandidateFeature]:
    """Yield `base` clipped at each knot, on the side that faces the median."""
    if is_monotonic and knots:  # hinges of one sign span only convex curves; ramps span any
        for low, high in pairwise([base.low, *knots, base.high]):
            bounds = f"{_format_value(column, low)}, {_format_value(column, high)}"
            ramp = replace(base, low=low, high=high, knots=(low > base.low) + (high < base.high))
            yield f"clip({column.name}, {bounds})", ramp
        return
    for knot in knots:
        arguments = f"{column.name}, {_format_value(column, knot)}"
        if knot < base.fill_value:
            yield f"min({arguments})", replace(base, high=knot, knots=1)
        else:
            yield f"max({arguments})", replace(base, low=knot, knots=1)


def _make_periodic_candidates(name: str, span_days: float) -> Iterator[CandidateFeature]:
    for label, period in _PERIOD_DAYS.items():
        if span_days >= _MIN_PERIODS * period:
            for index in range(_N_PHASES):
                transform = PeriodicTransform(period, phase=index / (2 * _N_PHASES))
                yield f"{name}: {label} wave {index + 1}", transform


def _format_value(column: ColumnSchema, value: float) -> str:
    return format_date(value) if column.column_type == "date" else f"{value:.6g}"


def _compute_z_scores(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (compute_standard_deviation(values) or 1)


def compute_standard_deviation(values: np.ndarray) -> float:
    """Return the standard deviation, even if the squares of `values` overflow or underflow."""
    value_range = float(np.ptp(values))
    return value_range * float(((values - values[0]) / value_range).std()) if value_range else 0.0
