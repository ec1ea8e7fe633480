"""A scorecard's predictor as bins with points, and the training statistics of each bin."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import CategoricalValues, ColumnType, ColumnValues
from secateur.preprocessing.dates import SECONDS_PER_DAY
from secateur.preprocessing.encoder import ColumnSchema, FeatureEncoder
from secateur.preprocessing.transforms import CategoryMap, StepTransform, Transform

MIN_ROWS_WITH_EVENT_RATE = 5  # the event rate of a smaller bin could disclose an individual's label
MAX_LISTED_OTHER_CATEGORIES = 12


@dataclass(frozen=True)
class NumericBins:
    """Intervals (a, b] between `thresholds`, then a bin for missing values if they have points."""

    labels: list[str]
    points: list[int]
    thresholds: list[float]
    missing_index: int

    def assign_bins(self, values: ColumnValues) -> np.ndarray:
        assert isinstance(values, np.ndarray)
        indices = np.searchsorted(self.thresholds, values)
        return np.where(np.isnan(values), self.missing_index, indices)


@dataclass(frozen=True)
class CategoryBins:
    """Groups of categories with equal points. The last bin takes every other category."""

    labels: list[str]
    points: list[int]
    indices: Mapping[str, int]

    def assign_bins(self, values: ColumnValues) -> np.ndarray:
        assert isinstance(values, CategoricalValues)
        other = len(self.labels) - 1
        return np.array([self.indices.get(name, other) for name in values.categories])[values.codes]


def make_bins(predictor: Predictor) -> dict[int, NumericBins | CategoryBins]:
    """Return the bins of each used column, whose points exclude the intercept."""
    assert predictor.points_scale is not None
    weights = np.rint(predictor.points_scale.factor * predictor.network.coefs[0][:, 0]).astype(int)
    indicators = defaultdict(list)
    for feature, points in zip(predictor.encoder.encoded_features, weights.tolist(), strict=True):
        indicators[feature.feature_index].append((feature.transform, points))
    bins: dict[int, NumericBins | CategoryBins] = {}
    for index in predictor.used_columns:
        column = predictor.encoder.columns[index]
        make = _make_category_bins if column.column_type == "category" else _make_numeric_bins
        bins[index] = make(column, indicators[index])
    return bins


def make_points_table(predictor: Predictor, statistics: np.ndarray) -> pd.DataFrame:
    """Return a row per bin. A row's points in each feature add up to its score.

    The intercept is spread over the features, so that their lowest points differ by at most 1.
    """
    assert predictor.points_scale is not None
    bins = make_bins(predictor)
    [total] = predictor.points_scale.compute_points(predictor.network.intercepts[0][None]).tolist()
    total += sum(min(column_bins.points) for column_bins in bins.values())
    rows = [] if bins else [("(constant)", "all rows", total)]
    for offset, (index, column_bins) in enumerate(bins.items()):
        shift = (total + offset) // len(bins) - min(column_bins.points)
        name = predictor.encoder.columns[index].name
        for label, points in zip(column_bins.labels, column_bins.points, strict=True):
            rows.append((name, label, points + shift))
    table = pd.DataFrame(rows, columns=["feature", "bin", "points"])
    counts, event_rates = statistics
    table.insert(2, "count", counts if (counts % 1).any() else counts.astype(np.int64))
    table.insert(3, "event_rate", event_rates)
    return table


class BinCounter:
    """The training rows, summarized once in the finest bins that `encoder` can express."""

    def __init__(
        self,
        encoder: FeatureEncoder,
        table: Sequence[ColumnValues],
        is_event: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        row_sums = np.array([weights > 0, weights, weights * is_event])
        self._totals = row_sums.sum(axis=1, keepdims=True)
        self._summaries: dict[int, tuple[ColumnValues, np.ndarray]] = {}
        thresholds = defaultdict(list)
        for feature in encoder.encoded_features:
            if isinstance(feature.transform, StepTransform):
                thresholds[feature.feature_index].append(feature.transform.threshold)
        for index in np.unique(encoder.feature_indices).tolist():
            values = table[index]
            representatives: ColumnValues
            if isinstance(values, CategoricalValues):
                codes, size = values.codes, len(values.categories)
                representatives = CategoricalValues(np.arange(size), values.categories)
            else:
                representatives = np.array([*sorted(thresholds[index]), np.inf, np.nan])
                codes, size = np.searchsorted(representatives, values), len(representatives)
            self._summaries[index] = representatives, _sum_by_index(row_sums, codes, size)

    def compute_statistics(self, predictor: Predictor) -> np.ndarray:
        """Return the (2, n_bins) weighted counts and event rates of the predictor's bins."""
        sums = []
        for index, bins in make_bins(predictor).items():
            representatives, fine_sums = self._summaries[index]
            sums.append(
                _sum_by_index(fine_sums, bins.assign_bins(representatives), len(bins.labels))
            )
        n_rows, counts, events = np.hstack(sums or [self._totals])
        event_rates = np.full(len(counts), np.nan)
        np.divide(events, counts, out=event_rates, where=n_rows >= MIN_ROWS_WITH_EVENT_RATE)
        return np.array([counts, event_rates])


def format_threshold(threshold: float, column_type: ColumnType) -> str:
    if column_type == "date":
        return str(np.datetime64(round(threshold * SECONDS_PER_DAY), "s")).removesuffix("T00:00:00")
    return repr(threshold).removesuffix(".0")


def _sum_by_index(rows: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    return np.array([np.bincount(indices, row, size) for row in rows])


def _make_numeric_bins(
    column: ColumnSchema, indicators: Sequence[tuple[Transform, int]]
) -> NumericBins:
    steps = {t: points for t, points in indicators if isinstance(t, StepTransform)}
    thresholds = sorted(step.threshold for step in steps)
    texts = [format_threshold(threshold, column.column_type) for threshold in thresholds]
    labels = ["any value"]
    if texts:
        middle_labels = [f"> {low} and <= {high}" for low, high in pairwise(texts)]
        labels = [f"<= {texts[0]}", *middle_labels, f"> {texts[-1]}"]
    missing_index = sum(step.fill_value > step.threshold for step in steps)
    representatives = np.array([*thresholds, np.inf, np.nan])
    totals = np.zeros(len(representatives))
    for transform, indicator_points in indicators:
        assert not isinstance(transform, CategoryMap)
        totals += indicator_points * transform(representatives)
    points = totals.astype(int).tolist()
    if len(steps) < len(indicators):
        return NumericBins([*labels, "missing"], points, thresholds, len(labels))
    if column.missing_fraction:
        labels[missing_index] += ", or missing"
    return NumericBins(labels, points[:-1], thresholds, missing_index)


def _make_category_bins(
    column: ColumnSchema, indicators: Sequence[tuple[Transform, int]]
) -> CategoryBins:
    category_points = Counter[str]()
    for transform, points in indicators:
        assert isinstance(transform, CategoryMap)
        category_points.update(dict.fromkeys(transform.table, points))
    bin_points = sorted(set(category_points.values()) - {0})
    indices = {name: bin_points.index(points) for name, points in category_points.items() if points}
    members: list[list[str]] = [[] for _ in range(len(bin_points) + 1)]
    for name in dict.fromkeys([*column.categories, *indices]):
        members[indices.get(name, -1)].append(name or "missing")
    if len(members[-1]) > MAX_LISTED_OTHER_CATEGORIES:
        members[-1] = []
    members[-1].append("any other")
    return CategoryBins([", ".join(names) for names in members], [*bin_points, 0], indices)
