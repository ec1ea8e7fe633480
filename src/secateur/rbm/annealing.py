"""Annealed importance sampling (AIS) from several starts.

A start is a distribution of independent units. At inverse temperature β a chain samples the energy
(1 − β) · E_start + β · E. Chains from one start can miss whole modes, so there is one start per
cluster of the data, and one for all the data. A replicate is one chain from each start. A chain's
weight is multiplied by its start's fraction of all visits to the cluster in which it ends. These
fractions sum to 1 over the starts, and are counted in the other replicates, so each replicate's
total weight is an unbiased estimate of Z.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from secateur.rbm.clustering import assign_clusters
from secateur.rbm.kernels import Layer, LayerState, compute_inputs, sample_states
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.sampler import Sampler, allocate_state, draw_seed
from secateur.rbm.scalar_math import derive_seed, f32, jit_entry
from secateur.rbm.tiling import copy_padded
from secateur.rbm.visible_layout import compute_softplus
from secateur.utils.parallel import run_parallel

MIN_START_PROBABILITY = 0.002  # a start must be able to reach every state
MAX_START_INPUT = 4.0  # likewise, for the hidden units
CHAINS_PER_TASK = 48
CHECK_STEP_FRACTION = 0.25  # the relative length of the run that checks convergence
N_VISIT_COUNTS = 16  # how often each chain's cluster is recorded
VISIT_FRACTION = 0.25  # the final fraction of the steps in which it is recorded


@dataclass(frozen=True)
class AnnealedChains:
    """Final states. The first two axes of each array are (replicate, start)."""

    visible: np.ndarray
    log_weights: np.ndarray  # the plain AIS weights
    clusters: np.ndarray  # in which each chain ends
    visits: np.ndarray  # the count for each cluster

    @property
    def stratified_log_weights(self) -> np.ndarray:
        """Log weights whose exponentials sum to an unbiased estimate of Z."""
        n_replicates, n_starts, n_clusters = self.visits.shape
        # One pseudo-visit from each cluster's own start covers a cluster that no other chain saw.
        counts = self.visits.sum(axis=0) - self.visits + np.eye(n_starts, n_clusters)
        fractions = counts / counts.sum(axis=1, keepdims=True)
        fraction = np.take_along_axis(fractions, self.clusters[..., None], axis=2)[..., 0]
        with np.errstate(divide="ignore"):
            return self.log_weights + np.log(fraction / n_replicates)

    @property
    def log_z(self) -> float:
        """The estimate of log Z."""
        return float(logsumexp(self.stratified_log_weights))

    @property
    def standard_error(self) -> float:
        """The larger of the jackknife error of `log_z` and the disagreement between starts."""
        return max(self._compute_jackknife_error(), self._compute_disagreement())

    def _compute_jackknife_error(self) -> float:
        """Unlike the delta method's error, this exceeds 1 if one replicate dominates the sum."""
        totals = logsumexp(self.stratified_log_weights, axis=1)
        before = np.logaddexp.accumulate(np.append(-np.inf, totals[:-1]))
        after = np.logaddexp.accumulate(np.append(-np.inf, totals[:0:-1]))[::-1]
        return float(np.logaddexp(before, after).std() * math.sqrt(len(totals) - 1))

    def _compute_disagreement(self) -> float:
        """Return the increase in log Z if each cluster took the highest of the starts' estimates.

        A start that misses a mode underestimates, so a high estimate is evidence and a low one is
        not. Each estimate is first lowered by two standard errors, to discount its own noise.
        """
        log_z = self.log_z
        is_member = self.clusters[..., None] == np.arange(self.visits.shape[2])
        weights = np.exp(np.minimum(self.log_weights - log_z, 100))[..., None] * is_member
        errors = weights.std(axis=0, ddof=1) / math.sqrt(len(weights))
        highest = (weights.mean(axis=0) - 2 * errors).max(axis=0)
        masses = np.einsum("rs,rsc->c", np.exp(self.stratified_log_weights - log_z), is_member)
        return float(np.log(np.maximum(highest, masses).sum()))


def estimate_log_z(
    model: RBMParameters,
    cluster_means: np.ndarray,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[float, float]:
    """Return log Z and its standard error, which covers the change from a shorter run."""
    chains, check = (
        anneal_chains(model, cluster_means, n_chains, length, rng, n_jobs)
        for length in (n_steps, math.ceil(CHECK_STEP_FRACTION * n_steps))
    )
    # The shorter run has twice the noise, and more than twice the bias.
    return chains.log_z, max(chains.standard_error, abs(chains.log_z - check.log_z) / 2)


def anneal_chains(
    model: RBMParameters,
    cluster_means: np.ndarray,
    n_chains: int,
    n_steps: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> AnnealedChains:
    """Anneal at least `n_chains` chains, and at least two from each start, in `n_steps` steps."""
    start_means = np.vstack([cluster_means, model.visible_mean])
    visible_starts = model.layout.compute_inputs(start_means, MIN_START_PROBABILITY)
    hidden_starts = model.compute_hidden_inputs(start_means).clip(-MAX_START_INPUT, MAX_START_INPUT)
    hidden_starts[-1] = 0  # uniform hidden units also find modes that are far from the data
    visible_starts, hidden_starts = (
        inputs.astype(np.float32).astype(np.float64) for inputs in (visible_starts, hidden_starts)
    )
    start_log_z = model.layout.compute_log_normalizers(visible_starts).sum(axis=1)
    start_log_z += compute_softplus(hidden_starts).sum(axis=1) - model.energy_offset

    shape = max(2, math.ceil(n_chains / len(start_means))), len(start_means)
    starts = np.tile(np.arange(shape[1]), shape[0])
    sampler = Sampler(model)
    tasks = [
        (sampler, visible_starts[part], hidden_starts[part], cluster_means, n_steps, draw_seed(rng))
        for part in np.array_split(starts, 2 * math.ceil(len(starts) / CHAINS_PER_TASK / 2))
    ]
    results = zip(*run_parallel(_run_task, tasks, n_jobs), strict=True)
    visible, log_weights, visits = (np.concatenate(arrays) for arrays in results)
    return AnnealedChains(
        visible.reshape(*shape, -1),
        log_weights.reshape(shape) + start_log_z,
        assign_clusters(visible, cluster_means).reshape(shape),
        visits.reshape(*shape, -1),
    )


def _run_task(
    sampler: Sampler,
    visible_starts: np.ndarray,
    hidden_starts: np.ndarray,
    cluster_means: np.ndarray,
    n_steps: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return some chains' final states, log weights relative to their starts, and visit counts."""
    rng = np.random.default_rng(seed)
    n_chains, n_visible = visible_starts.shape
    layers = sampler.visible_layer, sampler.hidden_layer
    states = allocate_state(n_chains, n_visible), allocate_state(n_chains, sampler.n_hidden)
    starts = copy_padded(visible_starts), copy_padded(hidden_starts)
    for layer, state, start in zip(layers, states, starts, strict=True):
        state.inputs[:] = start
        sample_states(layer, state, 0, n_chains, draw_seed(rng), False)

    visible = states[0].values[:, :n_visible]
    betas = 1 - np.linspace(1, 0, n_steps + 1) ** 2  # slowest near 1, where the modes separate
    stops = np.linspace((1 - VISIT_FRACTION) * n_steps, n_steps, N_VISIT_COUNTS).astype(int)
    log_weights = np.zeros(n_chains)
    visits = np.zeros((n_chains, len(cluster_means)))
    for first, last in pairwise([0, *stops]):
        terms = np.zeros_like(starts[0]), np.zeros_like(starts[1])
        _run_steps(layers, states, starts, terms, betas[first : last + 1], draw_seed(rng))
        log_weights += sum(term.sum(axis=1, dtype=np.float64) for term in terms)
        visits[np.arange(n_chains), assign_clusters(visible, cluster_means)] += 1
    return visible, log_weights, visits


@jit_entry
def _run_steps(
    layers: tuple[Layer, Layer],
    states: tuple[LayerState, LayerState],
    starts: tuple[np.ndarray, np.ndarray],
    terms: tuple[np.ndarray, np.ndarray],
    betas: np.ndarray,
    seed: int,
) -> None:
    """Anneal through `betas`, and add each unit's part of Δβ · (E_start − E) to `terms`.

    Each pair is (visible, hidden).
    """
    first_row, n_chains, flip = np.int64(0), len(starts[0]), np.bool_(True)
    visible_bias = layers[0].bias
    for step in range(1, len(betas)):
        beta, increment = f32(betas[step]), f32(betas[step] - betas[step - 1])
        for side in range(1, -1, -1):
            layer, state, start, term = layers[side], states[side], starts[side], terms[side]
            compute_inputs(layer, states[1 - side], state, first_row, n_chains)
            for row in range(n_chains):
                # The hidden units' terms include the interaction vᵀWh.
                slopes = state.inputs[row] if side else visible_bias
                for unit in range(start.shape[1]):
                    difference = slopes[unit] - start[row, unit]
                    term[row, unit] += increment * state.values[row, unit] * difference
                for unit in range(start.shape[1]):
                    difference = state.inputs[row, unit] - start[row, unit]
                    state.inputs[row, unit] = start[row, unit] + beta * difference
            sample_states(
                layer, state, first_row, n_chains, derive_seed(seed, 2 * step + side), flip
            )
