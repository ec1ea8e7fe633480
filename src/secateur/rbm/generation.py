"""Samples from an RBM's distribution, with each mode in its true proportion."""

import math

import numpy as np
from scipy.special import softmax

from secateur.rbm.annealing import anneal_chains
from secateur.rbm.clustering import find_cluster_means
from secateur.rbm.likelihood import count_states, draw_exact_samples
from secateur.rbm.mean_field import draw_hidden_states
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.sampler import Sampler

MAX_ENUMERATED_VALUES = 100_000_000  # states × units, which takes about a second
MIN_CHAINS = 200  # fewer would estimate the modes' probabilities poorly
CHAINS_PER_SAMPLE = 2  # the weights are uneven, so that resampling repeats some chains
PILOT_STEPS = 100
MAX_CHAINS = 2_000  # at a time, to bound the memory
MIN_EFFECTIVE_FRACTION = 0.5  # the effective sample size of the weights, per requested sample
MAX_ANNEALING_ROUNDS = 4
DECORRELATION_FRACTION = 0.25  # Gibbs steps after resampling, per annealing step


def draw_samples(
    model: RBMParameters,
    cluster_means: np.ndarray | None,
    n_samples: int,
    n_steps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> np.ndarray:
    """Sample exactly, or resample annealed chains and run Gibbs steps to separate the copies."""
    model = model.select_hidden(model.is_active)
    if min(count_states(model)) * sum(model.weights.shape) <= MAX_ENUMERATED_VALUES:
        return draw_exact_samples(model, n_samples, rng)
    sampler = Sampler(model)
    if cluster_means is None:  # the data is unknown, so pilot chains locate the modes
        initial = model.compute_visible_means(draw_hidden_states(model, MIN_CHAINS, rng))
        cluster_means = find_cluster_means(sampler.run_gibbs(initial, PILOT_STEPS, rng), rng)
    parts = []
    for start in range(0, n_samples, MAX_CHAINS):
        size = min(MAX_CHAINS, n_samples - start)
        visible = _resample_chains(model, cluster_means, size, n_steps, rng, n_jobs)
        parts.append(sampler.run_gibbs(visible, math.ceil(DECORRELATION_FRACTION * n_steps), rng))
    return np.concatenate(parts)


def _resample_chains(
    model: RBMParameters,
    cluster_means: np.ndarray,
    n_samples: int,
    n_steps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> np.ndarray:
    """Anneal more chains while a few importance weights dominate, and draw from their states."""
    n_chains = min(max(CHAINS_PER_SAMPLE * n_samples, MIN_CHAINS), MAX_CHAINS)
    rounds = []
    for _ in range(MAX_ANNEALING_ROUNDS):
        rounds.append(anneal_chains(model, cluster_means, n_chains, n_steps, rng, n_jobs))
        weights = softmax(np.ravel([chains.stratified_log_weights for chains in rounds]))
        if 1 / (weights @ weights) >= MIN_EFFECTIVE_FRACTION * n_samples:
            break
    # Truncated importance sampling: a cap of √n times the mean weight bounds one chain's effect.
    weights = np.minimum(weights, 1 / math.sqrt(len(weights)))
    # Systematic resampling in cluster order gives each cluster its expected count.
    order = np.argsort([chains.clusters for chains in rounds], axis=None, kind="stable")
    cumulative = np.cumsum(weights[order]) / weights.sum()
    positions = np.searchsorted(cumulative[:-1], (np.arange(n_samples) + rng.random()) / n_samples)
    visible = np.concatenate([chains.visible for chains in rounds]).reshape(len(order), -1)
    return visible[rng.permutation(order[positions])]
