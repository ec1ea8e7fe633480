"""A quick search for an RBM's dominant mode, which also bounds log Z from below."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from secateur.rbm.parameters import RBMParameters

N_MEAN_FIELD_STEPS = 8
N_RANDOM_STARTS = 12


class Modes(NamedTuple):
    """Mean-field lower bounds on log Z."""

    data_bound: float  # the best from the cluster means
    other_bound: float  # the best from random hidden states
    other_hidden: np.ndarray  # the hidden probabilities that give `other_bound`


def draw_hidden_states(model: RBMParameters, n_states: int, rng: np.random.Generator) -> np.ndarray:
    """Return random hidden states that range from all off to all on."""
    densities = np.linspace(0, 1, n_states)[:, None]
    return (rng.random((n_states, len(model.hidden_bias))) < densities).astype(np.float32)


def find_modes(model: RBMParameters, cluster_means: np.ndarray, rng: np.random.Generator) -> Modes:
    """Iterate mean field from the clusters, and from random hidden states of every density."""
    random_states = draw_hidden_states(model, N_RANDOM_STARTS, rng)
    starts = [model.compute_hidden_means(cluster_means), random_states]
    hidden = np.vstack(starts, dtype=np.float32)
    for _ in range(N_MEAN_FIELD_STEPS):
        hidden = model.compute_hidden_means(model.compute_visible_means(hidden))
    bounds = compute_log_z_bounds(model, hidden)
    n_clusters = len(cluster_means)
    best = n_clusters + bounds[n_clusters:].argmax()
    return Modes(float(bounds[:n_clusters].max()), float(bounds[best]), hidden[best])


def compute_log_z_bounds(model: RBMParameters, hidden: np.ndarray) -> np.ndarray:
    """Return the lower bound on log Z that each row of hidden probabilities gives."""
    entropy = (entr(hidden) + entr(1 - hidden)).sum(axis=1)
    return entropy - model.compute_hidden_free_energy(hidden)
