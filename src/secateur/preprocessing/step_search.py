"""The search for thresholds at which the target jumps, which hinges at fixed knots would blur."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from secateur.preprocessing.transforms import NumericTransform, fill_missing
from secateur.utils.statistics import compute_clustered_standard_error

MAX_SEARCH_ROWS = 10_000
_MAX_STEPS_PER_COLUMN = 3
_MIN_SIDE_ROWS = 10
_MIN_SIDE_FRACTION = 0.01
# A step's χ² must exceed this plus 2 ln(number of searches), a Bonferroni correction under which
# about one table of noise in twenty gets a step. The limit must be strict, because the search also
# sees the rows that later validate the network.
_MIN_CHI_SQUARED = 12.0


@dataclass(frozen=True)
class StepSearch:
    """Score tests for adding a step to a linear regression on one column's features."""

    rows: np.ndarray  # indices of the training rows that are searched
    targets: np.ndarray  # (len(rows), n_targets)
    weights: np.ndarray
    group_ids: np.ndarray
    n_columns: int

    def find_steps(
        self, values: np.ndarray, fill_value: float, transforms: Sequence[NumericTransform]
    ) -> Iterator[tuple[float, float]]:
        """Yield the two consecutive `values` on either side of each significant step."""
        values = values[self.rows]
        imputed = fill_missing(values, fill_value)
        order = np.argsort(imputed)
        values, imputed = values[order], imputed[order]
        min_rows = max(_MIN_SIDE_ROWS, _MIN_SIDE_FRACTION * len(values))
        splits = np.flatnonzero(np.diff(imputed)) + 1  # the number of rows below each threshold
        splits = splits[(splits >= min_rows) & (splits <= len(values) - min_rows)]
        if not len(splits):
            return
        root_weights = np.sqrt(self.weights[order] / self.weights.mean())
        features = np.array([np.ones(len(values)), *(f(values) for f in transforms)])
        basis = _compute_basis(features * root_weights)
        targets = self.targets[order].T * root_weights
        min_chi_squared = _MIN_CHI_SQUARED + 2 * np.log(self.n_columns * len(targets))
        for _ in range(_MAX_STEPS_PER_COLUMN):
            residuals = targets - targets @ basis.T @ basis
            # The inner products of every step with itself, the basis and the residuals.
            norms, projections, scores = (
                np.cumsum(array * root_weights, axis=-1)[..., splits - 1]
                for array in (root_weights, basis, residuals)
            )
            variances = np.mean(residuals**2, axis=1, keepdims=True) + 1e-12
            chi_squared = scores**2 / variances / np.maximum(norms - (projections**2).sum(0), 0.5)
            target, split = np.unravel_index(np.argmax(chi_squared), chi_squared.shape)
            if chi_squared[target, split] < min_chi_squared:
                return
            step = (np.arange(len(values)) < splits[split]) * root_weights
            step -= basis @ step @ basis
            # Test again without assuming independent rows or a constant variance.
            influence = step * residuals[target]
            error = compute_clustered_standard_error(
                influence - influence.mean(), self.group_ids[order]
            )
            if influence.sum() ** 2 < min_chi_squared * error**2:
                return
            yield imputed[splits[split] - 1], imputed[splits[split]]
            basis = np.vstack([basis, step / np.linalg.norm(step)])


def _compute_basis(vectors: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span the rows of `vectors`, of which the first is constant."""
    vectors = vectors / (np.abs(vectors).max(axis=1, keepdims=True) + 1e-300)
    eigenvalues, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
    is_kept = eigenvalues > 1e-12 * eigenvalues[-1]
    return (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T @ vectors
