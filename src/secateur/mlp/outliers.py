"""Detection of a few extreme targets that no column explains, such as 99999 for "unknown"."""

from dataclasses import replace

import numpy as np

from secateur.preprocessing.column_types import CategoricalValues, ColumnValues
from secateur.preprocessing.schema import warn_about_data
from secateur.preprocessing.targets import make_regression_target
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.formatting import format_count

# Outliers are this many times further from the median than every other target. The largest of 1,000
# log-normal values with σ = 1 is that isolated in under one sample of 1,000.
_MIN_DISTANCE_RATIO = 5
# There are at most the larger of this count and this fraction of the rows.
_MAX_OUTLIER_COUNT = 3
_MAX_OUTLIER_FRACTION = 0.02
_MIN_INLIERS_PER_OUTLIER = 10  # not counting targets equal to the median, such as zero claims
_SIGNIFICANCE_LEVEL = 0.01  # for a column to explain the outliers
_MAX_LISTED_ROWS = 6


def exclude_target_outliers(data: TrainingSet, y: np.ndarray) -> tuple[TrainingSet, np.ndarray]:
    """Return `data` with zero weight on the outliers of `y`, and `y` with the median for them."""
    rows = np.flatnonzero(data.weights)
    outliers = rows[find_isolated_values(y[rows])]
    columns = zip(data.columns, data.table, strict=True)
    chances = [_compute_chance(v, outliers) for c, v in columns if not c.is_identifier]
    if not len(outliers) or len(chances) * min(chances, default=np.inf) < _SIGNIFICANCE_LEVEL:
        return data, y
    weights = data.weights.copy()
    weights[outliers] = 0
    listed = ", ".join(f"{y[row]:.6g} in row {row + 1}" for row in outliers[:_MAX_LISTED_ROWS])
    ellipsis = ", ..." if len(outliers) > _MAX_LISTED_ROWS else ""
    warn_about_data(
        f"Excluded {format_count(len(outliers), 'target outlier')} from training. The model "
        f"predicts the other rows, whose mean is {np.average(y, weights=weights):.4g}; the mean of "
        f"all rows is {np.average(y, weights=data.weights):.4g}. If these values are real, set "
        "`loss` to squared_error, or to tweedie for amounts.\n"  # reports omit the second line
        f"The outliers, with data rows counted from 1: {listed}{ellipsis}."
    )
    y = np.where(weights > 0, y, np.median(y[rows]))
    return replace(data, weights=weights, target=make_regression_target(y)), y


def find_isolated_values(values: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the few values that are far beyond all others."""
    distances = np.abs(values - np.median(values))
    max_count = min(
        max(_MAX_OUTLIER_COUNT, int(_MAX_OUTLIER_FRACTION * len(values))),
        int(np.count_nonzero(distances)) // (_MIN_INLIERS_PER_OUTLIER + 1),
    )
    indices = np.argsort(-distances)[: max_count + 1]
    is_jump = distances[indices[:-1]] > _MIN_DISTANCE_RATIO * distances[indices[1:]]
    return np.sort(indices[: np.flatnonzero(is_jump).max(initial=-1) + 1])


def _compute_chance(values: ColumnValues, rows: np.ndarray) -> float:
    """Return the approximate probability that random rows are as concentrated in a column."""
    if len(rows) < 2:
        return 1.0
    if isinstance(values, CategoricalValues):
        categories = np.unique(values.codes[rows])
        n_boundary_rows = len(categories)
        is_covered = np.isin(values.codes, categories)
    else:
        values = np.nan_to_num(values, nan=np.inf)
        low, high = values[rows].min(), values[rows].max()
        n_boundary_rows = 1 if low == high else 2
        is_covered = (values >= low) & (values <= high)
    return float(is_covered.mean() ** (len(rows) - n_boundary_rows))
