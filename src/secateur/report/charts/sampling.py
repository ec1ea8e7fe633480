"""Rows for charts: resampled by their weights, or simulated when there is no data."""

import numpy as np

from secateur.preprocessing.column_types import CategoricalValues, ColumnValues
from secateur.preprocessing.encoder import ColumnSchema
from secateur.report.charts.column_grid import MAX_DISCRETE_VALUES

MIN_RESAMPLED_ROWS = 100_000  # keeps the rounding of small weights invisible


def resample_by_weight(weights: np.ndarray) -> np.ndarray:
    """Return row indices that repeat in proportion to `weights`, by systematic resampling."""
    if not np.ptp(weights):
        return np.arange(len(weights))
    n_draws = max(len(weights), MIN_RESAMPLED_ROWS)
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(n_draws) + 0.5) / n_draws * cumulative[-1])


def simulate_column(column: ColumnSchema, n_rows: int, rng: np.random.Generator) -> ColumnValues:
    """Return values that follow the column's training distribution."""
    ranks = rng.permutation(n_rows) / n_rows
    if column.column_type == "category":
        # Format 1 files store no frequencies.
        frequencies = column.frequencies or [1 / len(column.categories) for _ in column.categories]
        cumulative = np.cumsum([column.missing_fraction, *frequencies])
        codes = np.searchsorted(cumulative, ranks * cumulative[-1], "right")
        return CategoricalValues(codes, ["", *column.categories])
    quantiles = np.array(column.quantiles or [np.nan])
    if len(np.unique(quantiles)) <= MAX_DISCRETE_VALUES:
        values = np.quantile(quantiles, np.minimum(1.01 * ranks, 1), method="lower")
    else:
        # The minimum and maximum may be outliers, which must not stand for 5% of the rows.
        low, high = quantiles[[1, -2]]
        quantiles = quantiles.clip(low - (high - low) / 2, high + (high - low) / 2)
        values = np.quantile(quantiles, ranks)
        values = values if (quantiles % 1).any() else values.round()
    return np.where(rng.random(n_rows) < column.missing_fraction, np.nan, values)
