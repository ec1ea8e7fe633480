"""Correction of the modes' probabilities after training.

Chains that cannot cross between modes give no gradient for the modes' relative probabilities.
Annealed chains with their importance weights do. This module maximizes the likelihood that they
estimate, over changes of the biases that shift whole clusters and disturb little inside them.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.special import logsumexp, rel_entr, softmax

from secateur.nn.activations import compute_sigmoid
from secateur.rbm.annealing import AnnealedChains
from secateur.rbm.clustering import assign_clusters
from secateur.rbm.mean_field import compute_log_z_bounds
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.visible_layout import compute_softplus

# Tuned on the genome and the letters.
VARIANCE_FLOOR = 0.02  # added to each unit's variance: the model's samples vary more than the data
MAX_MEAN_FIELD_ERROR = 25.0  # nats; mean field alone can make a cluster seem this much too likely
MAX_LEVELING_STEPS = 8
MAX_LEVELING_STEP = 4.0  # in standard deviations of the energy inside a cluster
LEVELING_DAMPING = 25.0
MAX_EVALUATIONS = 60
STEP_PENALTY = 0.5  # on the variance that a round adds to the energy inside a cluster
UNVISITED_LOG_RATIO = -4.0  # of model to data, assumed for a cluster in which no chain ends


def correct_mode_offsets(
    model: RBMParameters, cluster_means: np.ndarray, data: np.ndarray
) -> RBMParameters:
    """Remove very large differences between the clusters' log probabilities, by mean field.

    Annealed chains cannot measure these, because all of them would end in the dominant mode.
    """
    labels = np.unique(assign_clusters(data, cluster_means), return_inverse=True)[1]
    counts = np.bincount(labels)
    averaging = (labels == np.arange(len(counts))[:, None]) / counts[:, None]
    weights = np.sqrt(counts / len(data))

    def compute_residuals(model: RBMParameters) -> tuple[np.ndarray, np.ndarray]:
        """Return each cluster's excess log probability, and its gradient in the biases."""
        hidden = model.compute_hidden_means(data)
        bounds = compute_log_z_bounds(model, hidden)
        states = np.hstack([data, hidden])
        return averaging @ bounds - bounds.mean(), averaging @ states - states.mean(axis=0)

    for _ in range(MAX_LEVELING_STEPS):  # damped Gauss–Newton
        residuals, gradients = compute_residuals(model)
        if residuals.max() < MAX_MEAN_FIELD_ERROR:
            break
        directions = _compute_directions(model, labels, data)
        jacobian = weights[:, None] * gradients @ directions
        hessian = jacobian.T @ jacobian + LEVELING_DAMPING * np.eye(directions.shape[1])
        step = solve(hessian, -jacobian.T @ (weights * residuals), assume_a="pos")
        step /= max(1, np.linalg.norm(step) / MAX_LEVELING_STEP)
        model = _shift_biases(model, directions @ step)
    return model


def _shift_biases(model: RBMParameters, change: np.ndarray) -> RBMParameters:
    visible_change, hidden_change = np.split(change, [len(model.visible_bias)])
    return replace(
        model,
        visible_bias=(model.visible_bias + visible_change).astype(np.float32),
        hidden_bias=(model.hidden_bias + hidden_change).astype(np.float32),
    )


class ModeCalibrator:
    """Corrects a model in rounds. Each round adds chains that were annealed to the latest model.

    The chains of all rounds are pooled by multiple importance sampling, so a mode that dominated
    one round is not forgotten in the next.
    """

    def __init__(self, model: RBMParameters, cluster_means: np.ndarray, data: np.ndarray) -> None:
        self._model = model
        self._labels = assign_clusters(data, cluster_means)
        self._energy_offset = model.energy_offset  # of the latest model
        self._data = data
        self._states = data  # the data, and then the chains
        self._chain_log_weights = np.empty(0)  # within a round, their exponentials average 1
        self._visited_clusters: set[int] = set()
        self._changes: list[np.ndarray] = []  # each round's coefficients of `_directions`
        self._log_densities: list[float] = []  # each round's log(n_chains / Z)

    def compute_divergence(self, chains: AnnealedChains) -> float:
        """Return the KL divergence between the cluster probabilities of the data and the model."""
        visits = chains.visits.reshape(chains.log_weights.size, -1)
        probabilities = softmax(chains.stratified_log_weights.ravel()) @ visits / visits[0].sum()
        fractions = np.bincount(self._labels, minlength=len(probabilities)) / len(self._labels)
        return float(rel_entr(fractions, probabilities + 0.5 / visits.sum()).sum())

    def correct_model(self, chains: AnnealedChains) -> RBMParameters:
        """Return the next model, given chains from the latest one."""
        n_data, n_visible = self._data.shape
        if not self._changes:
            self._changes.append(np.zeros(self._directions.shape[1]))
        log_weights = chains.stratified_log_weights.ravel() - chains.log_z
        # As a function of the biases' linear terms alone.
        log_z = chains.log_z + self._energy_offset
        self._log_densities.append(math.log(len(log_weights)) - log_z)
        self._visited_clusters.update(chains.clusters.ravel()[log_weights > -np.inf].tolist())
        self._chain_log_weights = np.append(
            self._chain_log_weights, log_weights + math.log(len(log_weights))
        )
        self._states = np.vstack([self._states, chains.visible.reshape(-1, n_visible)])

        visible_directions, hidden_directions = np.split(self._directions, [n_visible])
        projections = self._states @ visible_directions
        inputs = self._model.compute_hidden_inputs(self._states)
        initial_terms = compute_softplus(inputs).sum(axis=1, dtype=np.float64)

        def compute_gains(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return the decrease in each state's free energy, and its hidden inputs."""
            shifted = inputs + (hidden_directions @ change).astype(np.float32)
            terms = compute_softplus(shifted).sum(axis=1, dtype=np.float64)
            return projections @ change + terms - initial_terms, shifted

        round_gains = np.array([compute_gains(change)[0] for change in self._changes])
        mixture = logsumexp(round_gains + np.array(self._log_densities)[:, None], axis=0)
        # Data stands in for the missing chains of a cluster, or its change would be unbounded.
        is_visited = np.isin(self._labels, list(self._visited_clusters))
        stand_ins = log_z + UNVISITED_LOG_RATIO - math.log(n_data) - round_gains[-1, :n_data]
        pooled = np.append(
            np.where(is_visited, -np.inf, stand_ins), self._chain_log_weights - mixture[n_data:]
        )
        data_weights = (np.arange(len(pooled)) < n_data) / n_data
        latest = self._changes[-1]

        def compute_loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            gains, shifted = compute_gains(latest + step)
            loss = logsumexp(pooled + gains) - log_z - data_weights @ gains
            weights = softmax(pooled + gains) - data_weights
            hidden_gradient = weights.astype(np.float32) @ compute_sigmoid(shifted)
            gradient = weights @ projections + hidden_gradient @ hidden_directions
            return loss + STEP_PENALTY * step @ step / 2, gradient + STEP_PENALTY * step

        options = {"maxfun": MAX_EVALUATIONS, "gtol": 0.01}
        step = minimize(compute_loss, 0 * latest, jac=True, method="L-BFGS-B", options=options).x
        self._changes.append(latest + step)
        model = _shift_biases(self._model, self._directions @ (latest + step))
        self._energy_offset = model.energy_offset
        return model

    @cached_property
    def _directions(self) -> np.ndarray:
        return _compute_directions(self._model, self._labels, self._data)


def _compute_directions(model: RBMParameters, labels: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return Fisher's discriminant directions of the clusters over (v, h), one per column.

    Each has variance 1 inside the clusters.
    """
    hidden = model.compute_hidden_means(data)
    states = np.hstack([data, hidden]).astype(np.float64)
    labels = np.unique(labels, return_inverse=True)[1]
    means = np.array([states[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    hidden_variance = (hidden * (1 - hidden)).mean(axis=0)
    scale = np.sqrt(VARIANCE_FLOOR + np.append(np.zeros(data.shape[1]), hidden_variance))
    # The covariance is I + RᵀR in scaled units. Woodbury's identity keeps the system at n_samples.
    residuals = (states - means[labels]) / (scale * np.sqrt(len(data)))
    differences = ((means - states.mean(axis=0)) / scale).T
    gram = residuals @ residuals.T + np.eye(len(data))
    directions = differences - residuals.T @ solve(gram, residuals @ differences, assume_a="pos")
    variances, rotation = np.linalg.eigh(differences.T @ directions)
    is_kept = variances > 1e-6
    return directions @ rotation[:, is_kept] / np.sqrt(variances[is_kept]) / scale[:, None]
