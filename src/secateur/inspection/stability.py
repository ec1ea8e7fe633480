"""The population stability index (PSI) of new rows, against the stored training distribution."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import CategoricalValues, ColumnValues
from secateur.preprocessing.encoder import ColumnSchema

LARGE_PSI = 0.25  # the conventional threshold for a major shift in credit scoring
N_BINS = 10
MIN_BIN_FRACTION = 0.02  # rarer categories share one bin, which limits the PSI of sampling noise
MIN_EXPECTED_FRACTION = 1e-4  # keeps the PSI finite when a bin was empty in training
SIGNIFICANCE_LEVEL = 0.001
RELATIVE_TOLERANCE = 1e-5  # quantiles closer than this fraction of their range are tied


class Histogram(NamedTuple):
    """The training fraction and the number of new rows in each bin."""

    expected: np.ndarray
    counts: np.ndarray

    def compute_psi(self) -> float:
        """Return Σ (actual − expected) · ln(actual / expected)."""
        expected = np.maximum(self.expected, MIN_EXPECTED_FRACTION)
        n_rows = self.counts.sum()
        # An empty bin counts as half a row, unless even fewer were expected.
        actual = np.maximum(self.counts / n_rows, np.minimum(expected, 0.5 / n_rows))
        return float((actual - expected) @ np.log(actual / expected))

    def is_significant(self) -> bool:
        """Return whether a G-test rejects the training distribution."""
        expected_counts = np.maximum(self.expected, MIN_EXPECTED_FRACTION) * self.counts.sum()
        g_statistic = 2 * self.counts @ np.log(np.maximum(self.counts, 1) / expected_counts)
        # The Laurent–Massart bound on the χ² quantile, since `predict` does not import SciPy.
        degrees, log_level = len(self.counts) - 1, -np.log(SIGNIFICANCE_LEVEL)
        return bool(g_statistic > degrees + 2 * np.sqrt(degrees * log_level) + 2 * log_level)

    def is_large_shift(self) -> bool:
        """Return whether the PSI is large, and is not explained by a small sample."""
        return self.is_significant() and self.compute_psi() > LARGE_PSI


def compute_column_histogram(column: ColumnSchema, values: ColumnValues) -> Histogram | None:
    """Return the histogram of a column, with the missing values in the last bin.

    The result is None if the model file has no distribution for the column.
    """
    if isinstance(values, CategoricalValues):
        return _compute_category_histogram(column, values)
    if not len(column.quantiles):
        return None
    present = values[~np.isnan(values)]
    if len(column.frequencies):
        histogram = _count_in_deciles(np.array(column.quantiles), column.frequencies, present)
    else:
        histogram = _compute_quantile_histogram(np.array(column.quantiles), present)
    return Histogram(
        np.append(histogram.expected * (1 - column.missing_fraction), column.missing_fraction),
        np.append(histogram.counts, len(values) - len(present)),
    )


def compute_score_histogram(predictor: Predictor, outputs: np.ndarray) -> Histogram | None:
    """Return the histogram of the raw output with the largest PSI, or None for a format 1 model."""
    if predictor.output_quantiles is None:
        return None
    histograms = map(
        _compute_quantile_histogram, predictor.output_quantiles, outputs.T, strict=True
    )
    return max(histograms, key=Histogram.compute_psi)


def _compute_quantile_histogram(quantiles: np.ndarray, values: np.ndarray) -> Histogram:
    """Return the histogram of `values` against evenly spaced training `quantiles`."""
    # Edges lie midway between distinct quantiles, where rounding cannot move tied values across.
    steps = np.flatnonzero(np.diff(quantiles) > RELATIVE_TOLERANCE * np.ptp(quantiles))
    edges = (quantiles[steps] + quantiles[steps + 1]) / 2
    return _count_in_deciles(edges, (steps + 0.5) / (len(quantiles) - 1), values)


def _count_in_deciles(edges: np.ndarray, cumulative: ArrayLike, values: np.ndarray) -> Histogram:
    """Bin `values` at the `edges` whose `cumulative` training fractions are nearest the deciles."""
    fractions = np.asarray(cumulative, float)
    candidates = np.flatnonzero(fractions < 1)
    if not len(candidates):
        return Histogram(np.ones(1), np.array([len(values)]))
    deciles = np.arange(1, N_BINS) / N_BINS
    distances = np.abs(np.subtract.outer(deciles, fractions[candidates]))
    selected = np.unique(candidates[distances.argmin(axis=1)])
    cumulative_counts = [np.count_nonzero(values <= edge) for edge in edges[selected]]
    return Histogram(
        np.diff(fractions[selected], prepend=0, append=1),
        np.diff(cumulative_counts, prepend=0, append=len(values)),
    )


def _compute_category_histogram(
    column: ColumnSchema, values: CategoricalValues
) -> Histogram | None:
    if not len(column.frequencies):
        return None
    pairs = zip(column.categories, column.frequencies, strict=True)
    frequent = {name: fraction for name, fraction in pairs if fraction >= MIN_BIN_FRACTION}
    other_fraction = max(1 - column.missing_fraction - sum(frequent.values()), 0)
    expected = np.array([*frequent.values(), other_fraction, column.missing_fraction])
    bins = {name: index for index, name in enumerate(frequent)} | {"": len(frequent) + 1}
    category_bins = [bins.get(name, len(frequent)) for name in values.categories]
    category_counts = np.bincount(values.codes, minlength=len(values.categories))
    return Histogram(expected, np.bincount(category_bins, category_counts, len(expected)))
