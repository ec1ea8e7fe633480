"""Data drift: how new rows differ from the training rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from secateur.inspection.stability import (
    Histogram,
    compute_column_histogram,
    compute_score_histogram,
)
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import (
    CategoricalValues,
    ColumnValues,
    count_missing,
    format_date,
    get_array,
)
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.transforms import AsinhTransform, ClipTransform
from secateur.utils.formatting import format_count, format_list, quote_value
lazy from secateur.preprocessing.schema import N_QUANTILES, describe_column

MIN_MISSING_RATE_INCREASE = 0.05  # a smaller increase is not reported, even if it is significant


@dataclass(frozen=True)
class MissingRateDrift:
    """More missing values than in training."""

    column: ColumnSchema
    n_rows: int


@dataclass(frozen=True)
class UnknownCategories:
    """Categories that did not occur in training."""

    column: ColumnSchema
    n_rows: int
    categories: list[str]  # most frequent first


@dataclass(frozen=True)
class OutOfRange:
    """Values that the model clips, or that are far outside the training range."""

    column: ColumnSchema
    n_rows: int
    farthest: float
    limit: float | None  # what `farthest` is clipped to, if that changes its prediction


@dataclass(frozen=True)
class DistributionShift:
    """A large and significant population stability index."""

    column: ColumnSchema
    psi: float
    median: float | None  # of the new values, for a numeric column


type Drift = MissingRateDrift | UnknownCategories | OutOfRange | DistributionShift


def find_drift(predictor: Predictor, table: Mapping[int, ColumnValues]) -> Iterator[Drift]:
    """Yield each way in which the columns that `predictor` uses differ from training."""
    for index in predictor.used_columns:
        column, values = predictor.encoder.columns[index], table[index]
        yield from _find_missing_rate_drift(column, values)
        if not isinstance(values, CategoricalValues):
            yield from _find_out_of_range(column, values, _get_clip_limits(predictor, index))
        elif unseen := column.count_unseen_categories(values):
            yield UnknownCategories(column, sum(unseen.values()), list(unseen))
        yield from _find_distribution_shift(column, values)


def describe_drift(
    predictor: Predictor, table: Mapping[int, ColumnValues], outputs: np.ndarray
) -> list[str]:
    """Return a warning for each drift of a used column, and for a large shift of the score."""
    if not len(outputs):
        return []
    messages = [_format_drift(drift, len(outputs)) for drift in find_drift(predictor, table)]
    histogram = compute_score_histogram(predictor, outputs)
    if histogram is not None and histogram.is_large_shift():
        psi = histogram.compute_psi()
        messages.append(f"The score has shifted from its training distribution (PSI {psi:.2f}).")
    return messages


def _format_drift(drift: Drift, n_rows: int) -> str:
    column = drift.column
    subject = f"Column {quote_value(column.name)}"
    if isinstance(drift, DistributionShift):
        text = f"{subject} has shifted from its training distribution (PSI {drift.psi:.2f})"
        if drift.median in (None, column.median):
            return f"{text}."
        return (
            f"{text}: its median is {_format_value(column, drift.median)}, against "
            f"{_format_value(column, column.median)}. Check its unit and its source."
        )
    rows = f"{drift.n_rows:,} of {format_count(n_rows, 'row')}"
    if isinstance(drift, MissingRateDrift):
        rate = f"{100 * column.missing_fraction:.2g}%" if column.missing_fraction else "none"
        return f"{subject} has more missing values than in training: {rows}, against {rate}."
    if isinstance(drift, UnknownCategories):
        categories = format_list(drift.categories)
        return f"{subject} has categories unseen in training, in {rows}: {categories}."
    minimum, maximum = (_format_value(column, column.quantiles[end]) for end in (0, -1))
    text = (
        f"{subject} has values outside its training range, {minimum} to {maximum}, in {rows}: "
        f"{_format_value(column, drift.farthest)} is the farthest."
    )
    if drift.limit is None:
        return text
    return (
        f"{text} The model does not extrapolate: it clips to {_format_value(column, drift.limit)}."
    )


def _format_value(column: ColumnSchema, value: float) -> str:
    if column.column_type == "date":
        return format_date(value)
    return f"{value:z,.10g}" if abs(value) >= 10_000 else f"{value:zg}"


def _find_missing_rate_drift(column: ColumnSchema, values: ColumnValues) -> Iterator[Drift]:
    """If training had no missing value, one is enough: the model never learned its meaning."""
    rate = column.missing_fraction
    n_missing, n_rows = count_missing(values), len(get_array(values))
    histogram = Histogram(np.array([rate, 1 - rate]), np.array([n_missing, n_rows - n_missing]))
    is_material = n_missing > (rate + MIN_MISSING_RATE_INCREASE) * n_rows
    if (n_missing and not rate) or (is_material and histogram.is_significant()):
        yield MissingRateDrift(column, n_missing)


def _get_clip_limits(predictor: Predictor, index: int) -> tuple[float, float]:
    """Return the limits beyond which clipping changes the prediction, or infinities.

    A bound inside the training range is a knot, beyond which the model is flat by design.
    """
    quantiles = predictor.encoder.columns[index].quantiles
    lows, highs = [], []
    for feature in predictor.encoder.encoded_features:
        transform = feature.transform
        if feature.feature_index == index and isinstance(transform, ClipTransform | AsinhTransform):
            if transform.low <= quantiles[0]:
                lows.append(transform.low)
            if transform.high >= quantiles[-1]:
                highs.append(transform.high)
    return max(lows, default=-np.inf), min(highs, default=np.inf)


def _find_out_of_range(
    column: ColumnSchema, values: np.ndarray, clip_limits: tuple[float, float]
) -> Iterator[Drift]:
    """An unclipped value is reported if it is outside by more than the central 90% interval."""
    if not len(column.quantiles):
        return
    minimum, percentile_5, *_, percentile_95, maximum = column.quantiles
    margin = percentile_95 - percentile_5 or (maximum - minimum) / 2
    low, high = max(minimum - margin, clip_limits[0]), min(maximum + margin, clip_limits[1])
    outliers = values[(values < low) | (values > high)]
    if len(outliers):
        farthest = float(outliers[np.abs(outliers - (minimum + maximum) / 2).argmax()])
        clipped = float(np.clip(farthest, *clip_limits))
        yield OutOfRange(column, len(outliers), farthest, None if clipped == farthest else clipped)


def _find_distribution_shift(column: ColumnSchema, values: ColumnValues) -> Iterator[Drift]:
    if column.column_type == "date":  # later rows always have later dates
        return
    histogram = compute_column_histogram(column, values)
    if histogram is not None and histogram.is_large_shift():
        median = None
        if isinstance(values, np.ndarray) and not np.isnan(values).all():
            median = float(np.nanmedian(values))
        yield DistributionShift(column, histogram.compute_psi(), median)


def match_training_table(predictor: Predictor, table: Mapping[int, ColumnValues]) -> bool | None:
    """Return whether `table` has exactly the training statistics, or None if undecidable."""
    is_distinctive = False
    for index, values in table.items():
        expected = predictor.encoder.columns[index]
        actual = describe_column(ColumnSchema(expected.name, expected.column_type), values)
        if list(actual.quantiles) != list(expected.quantiles):
            return False
        if len(expected.frequencies):  # format 1 files have none
            if list(actual.frequencies) != list(expected.frequencies):
                return False
            is_distinctive |= expected.has_interior_values or len(expected.categories) > 2
        is_distinctive |= len(set(expected.quantiles)) == N_QUANTILES
    return True if is_distinctive else None
