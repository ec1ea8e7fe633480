"""The log-likelihood: the partition function Z, and the sum over missing values."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from secateur.rbm.parameters import RBMParameters
from secateur.rbm.sampler import Sampler
from secateur.rbm.visible_layout import BINARY, GAUSSIAN_LOG_NORMALIZER, VisibleLayout
from secateur.rbm.visible_transform import VisibleTransform

MAX_EXACT_STATES = 2**20
STATES_PER_CHUNK = 256
N_IMPUTATIONS = 64  # importance samples for a sample's missing values


@dataclass(frozen=True)
class LogLikelihood:
    """A mean log-likelihood, in nats.

    Parameters
    ----------
    mean : float
        The mean of log p(v) over the samples.
    stderr : float
        The standard error of `log_z`, or 0 if Z was summed exactly.
    log_z : float
        The log partition function.
    independent : float or None
        The baseline: `mean` for independent features with the training data's marginals. None for a
        model from `RBM.from_parameters`.
    """

    mean: float
    stderr: float
    log_z: float
    independent: float | None


def count_states(model: RBMParameters) -> tuple[float, float]:
    """Return the numbers of visible and hidden states, or infinity if they are too many to sum."""
    visible_bits = np.log2(_get_cardinalities(model.layout)).sum()
    if model.layout.is_gaussian.any():
        visible_bits = math.inf
    n_visible, n_hidden = (
        2.0**bits if bits <= math.log2(MAX_EXACT_STATES) else math.inf
        for bits in (visible_bits, len(model.hidden_bias))
    )
    return n_visible, n_hidden


def compute_exact_log_z(model: RBMParameters) -> float:
    """Return log Z as a sum over the layer that has fewer states."""
    return float(logsumexp(-_compute_state_energies(model)))


def draw_exact_samples(
    model: RBMParameters, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Return independent visible states, by enumerating the layer that has fewer states."""
    probabilities = softmax(-_compute_state_energies(model))
    indices = rng.choice(len(probabilities), n_samples, p=probabilities)
    states = _decode_states(model, indices)
    if not _is_hidden_smaller(model):
        return states
    return Sampler(model).sample_visible(model.compute_visible_inputs(states), rng)


def _is_hidden_smaller(model: RBMParameters) -> bool:
    n_visible_states, n_hidden_states = count_states(model)
    return n_hidden_states <= n_visible_states


def _compute_state_energies(model: RBMParameters) -> np.ndarray:
    """Return the free energy of every state of the layer that has fewer states."""
    compute_energies = (
        model.compute_hidden_free_energy if _is_hidden_smaller(model) else model.compute_free_energy
    )
    indices = np.arange(round(min(count_states(model))))
    chunks = np.split(indices, indices[STATES_PER_CHUNK::STATES_PER_CHUNK])
    return np.concatenate([compute_energies(_decode_states(model, chunk)) for chunk in chunks])


def _decode_states(model: RBMParameters, indices: np.ndarray) -> np.ndarray:
    """Return the units' values in some of the states of `_compute_state_energies`."""
    if _is_hidden_smaller(model):
        return (indices[:, None] >> np.arange(len(model.hidden_bias)) & 1).astype(np.float64)
    cardinalities = _get_cardinalities(model.layout)
    strides = np.cumprod(cardinalities) // cardinalities
    features = (indices[:, None] // strides % cardinalities).astype(np.float64)
    return VisibleTransform(model.layout).encode_one_hot(features)


def _get_cardinalities(layout: VisibleLayout) -> np.ndarray:
    return np.where(layout.feature_types == BINARY, 2, layout.feature_sizes)


def compute_unnormalized_log_probabilities(
    model: RBMParameters, visible: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return log p(observed values) + log Z for each sample.

    Missing values are summed out by importance sampling from their mean-field distribution, which
    errs on the low side on average.
    """
    result = -model.compute_free_energy(visible).astype(np.float64)
    is_incomplete = np.isnan(result)
    if not is_incomplete.any():
        return result
    visible = visible[is_incomplete]
    is_missing = np.isnan(visible)
    inputs = model.compute_visible_inputs(model.compute_hidden_means(model.impute_missing(visible)))
    sampler = Sampler(model)
    layout = model.layout
    log_weights = np.empty((N_IMPUTATIONS, len(visible)))
    for row in log_weights:
        completed = np.where(is_missing, sampler.sample_visible(inputs, rng), visible)
        proposal = layout.compute_log_densities(inputs, completed)
        row[:] = -model.compute_free_energy(completed) - proposal.sum(axis=1, where=is_missing)
    normalizers = layout.compute_log_normalizers(inputs)
    log_weights += normalizers.sum(axis=1, where=is_missing[:, layout.offsets])
    result[is_incomplete] = logsumexp(log_weights, axis=0) - math.log(N_IMPUTATIONS)
    return result


def make_independent_model(
    layout: VisibleLayout, mean: np.ndarray, n_samples: float
) -> RBMParameters:
    """Return the RBM without hidden units that has this mean. An unseen value gets half a count."""
    bias = layout.compute_inputs(mean, 0.5 / (n_samples + 1))
    return RBMParameters(np.zeros((len(mean), 0), np.float32), bias, np.zeros(0), layout, mean)


def compute_independent_log_probabilities(model: RBMParameters, visible: np.ndarray) -> np.ndarray:
    """Return log p(observed values) for each sample, under a model without hidden units."""
    return np.nansum(model.layout.compute_log_probabilities(model.visible_bias, visible), axis=1)


def compute_independent_inverse_noise(layout: VisibleLayout, is_constant: np.ndarray) -> np.ndarray:
    """Return 1/σ for standardized units: 1, or the value at which a constant has density 1."""
    return np.where(layout.is_gaussian & is_constant, math.exp(GAUSSIAN_LOG_NORMALIZER), 1.0)
