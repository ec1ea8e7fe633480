"""An RBM's parameters, and its formulas in plain NumPy.

With visible units v, binary hidden units h, weights W and biases b and c, the energy is

    E(v, h) = Σ_discrete −b_i v_i + Σ_Gaussian ½ (v_i − b_i)² − c·h − vᵀWh.

Gaussian units are standardized, so that their noise has variance 1.
"""

from dataclasses import dataclass, replace

import numpy as np

from secateur.nn.activations import compute_sigmoid
from secateur.rbm.visible_layout import VisibleLayout, compute_softplus

MAX_MEAN_FIELD_STEPS = 20
MEAN_FIELD_TOLERANCE = 1e-3  # a sample has converged when no missing value changes by more


@dataclass(frozen=True, eq=False)
class RBMParameters:
    """Weights and biases. Arrays of states have one row per sample and one column per unit."""

    weights: np.ndarray  # (n_visible, n_hidden)
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    layout: VisibleLayout
    visible_mean: np.ndarray  # of the training data; initializes chains and missing values

    @property
    def is_active(self) -> np.ndarray:
        """Whether each hidden unit has a non-zero weight."""
        return self.weights.any(axis=0)

    @property
    def inactive_log_z(self) -> float:
        """What the hidden units without weights add to log Z, and to −F(v) for every v."""
        return float(compute_softplus(self.hidden_bias[~self.is_active].astype(float)).sum())

    @property
    def energy_offset(self) -> float:
        """The term ½ Σ b_i² of the Gaussian units' energy, which does not depend on the state."""
        return float(np.sum(self.visible_bias[self.layout.is_gaussian] ** 2, dtype=np.float64) / 2)

    def compute_hidden_inputs(self, visible: np.ndarray) -> np.ndarray:
        """Return c + Wᵀv."""
        return visible @ self.weights + self.hidden_bias

    def compute_visible_inputs(self, hidden: np.ndarray) -> np.ndarray:
        """Return b + Wh."""
        return hidden @ self.weights.T + self.visible_bias

    def compute_hidden_means(self, visible: np.ndarray) -> np.ndarray:
        """Return p(h = 1 | v)."""
        return compute_sigmoid(self.compute_hidden_inputs(visible))

    def compute_visible_means(self, hidden: np.ndarray) -> np.ndarray:
        """Return E[v | h]."""
        return self.layout.compute_means(self.compute_visible_inputs(hidden))

    def compute_free_energy(self, visible: np.ndarray) -> np.ndarray:
        """Return F(v) = −log Σ_h exp(−E(v, h))."""
        is_gaussian = self.layout.is_gaussian
        residuals = visible[:, is_gaussian] - self.visible_bias[is_gaussian]
        discrete_bias = self.visible_bias * ~is_gaussian
        visible_terms = (residuals**2).sum(axis=1) / 2 - visible @ discrete_bias
        return visible_terms - compute_softplus(self.compute_hidden_inputs(visible)).sum(axis=1)

    def compute_hidden_free_energy(self, hidden: np.ndarray) -> np.ndarray:
        """Return −log Σ_v exp(−E(v, h)), with an integral for the Gaussian units."""
        normalizers = self.layout.compute_log_normalizers(self.compute_visible_inputs(hidden))
        return self.energy_offset - hidden @ self.hidden_bias - normalizers.sum(axis=1)

    def impute_missing(self, visible: np.ndarray) -> np.ndarray:
        """Return `visible` with each NaN replaced by its mean-field expectation."""
        is_missing = np.isnan(visible)
        if not is_missing.any():
            return visible
        indices = np.flatnonzero(is_missing.any(axis=1))
        imputed = np.where(is_missing, self.visible_mean.astype(visible.dtype), visible)
        for _ in range(MAX_MEAN_FIELD_STEPS):
            current = imputed[indices]
            means = self.compute_visible_means(self.compute_hidden_means(current))
            change = (means - current) * is_missing[indices]
            imputed[indices] = current + change
            indices = indices[np.abs(change).max(axis=1) > MEAN_FIELD_TOLERANCE]
            if not len(indices):
                break
        return imputed

    def reconstruct(self, visible: np.ndarray) -> np.ndarray:
        """Return E[v | h] at h = p(h | v), after imputing missing values."""
        return self.compute_visible_means(self.compute_hidden_means(self.impute_missing(visible)))

    def select_hidden(self, is_selected: np.ndarray) -> RBMParameters:
        """Return the RBM that has only some of the hidden units."""
        return replace(
            self, weights=self.weights[:, is_selected], hidden_bias=self.hidden_bias[is_selected]
        )

    def clamp_visible(self, visible: np.ndarray) -> RBMParameters:
        """Return the RBM over the NaN units of one sample, conditioned on its other units."""
        is_free = np.isnan(visible)
        return RBMParameters(
            self.weights[is_free],
            self.visible_bias[is_free],
            self.compute_hidden_inputs(np.where(is_free, 0, visible)),
            self.layout.select_features(is_free[self.layout.offsets]),
            self.visible_mean[is_free],
        )


def compute_squared_errors(
    reconstruction: np.ndarray, visible: np.ndarray, scale: np.ndarray | None
) -> np.ndarray:
    """Return each sample's sum of squared errors over its observed units, in the data's units."""
    errors = reconstruction - visible
    errors[np.isnan(visible)] = 0
    if scale is not None:
        errors = errors * scale
    return np.einsum("ij,ij->i", errors, errors)
