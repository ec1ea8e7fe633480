"""Training of the dense network whose input features are eliminated.

The network may have thousands of inputs, so it is trained by mini-batch Adam, and the curvature of
its first layer is Kronecker-factored: (input covariance) ⊗ (curvature at the pre-activations).
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset
from secateur.nn import adam
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.schedules import make_linear_decay

SUBSAMPLE_SIZE = 1000  # a mean over this many samples has a relative error of about 3%

# Tuned on MNIST, the mice protein table and benchmarks/selection_synthetic.py.
BATCH_SIZE = 128
LEARNING_RATE = 0.03
FINAL_LEARNING_RATE_FACTOR = 0.05  # reached linearly over the second half of a run
REFERENCE_FAN_IN = 20  # above this fan-in, the learning rate decreases as 1 / √fan-in
REWEIGHTING_EXPONENT = 0.75  # applied to a feature's relative squared weight norm
REWEIGHTING_FLOOR = 1e-3  # added to that norm, so that an unused feature can recover
OUTPUT_INITIALIZATION_SCALE = 0.3


def make_constant_network(dataset: EncodedDataset) -> DenseNetwork:
    """Return the network of minimum loss among those whose weights are all zero."""
    intercept = dataset.loss.compute_best_constant(
        dataset.n_outputs, dataset.targets, dataset.sample_weight
    )
    coef = np.zeros((len(dataset.feature_indices), len(intercept)))
    return DenseNetwork([coef], [intercept], "relu")


def initialize_network(
    dataset: EncodedDataset, hidden_layer_sizes: Sequence[int], rng: np.random.Generator
) -> DenseNetwork:
    """Return a random network whose outputs are close to the best constant."""
    widths = (len(dataset.feature_indices), *hidden_layer_sizes, dataset.n_outputs)
    network = DenseNetwork.initialize_randomly(widths, "relu", rng)
    network.coefs[-1] *= OUTPUT_INITIALIZATION_SCALE
    network.intercepts[-1] = make_constant_network(dataset).intercepts[0]
    return network


def train_network(
    network: DenseNetwork,
    dataset: EncodedDataset,
    n_samples: int,
    n_steps: int,
    decay_factor: float,
    *,
    reweight: bool,
) -> DenseNetwork:
    """Return `network` after `n_steps` Adam steps on `dataset`, a subset of `n_samples` samples.

    The weight decay is decay_factor · √(fan-in / n_samples). The chance correlation of a unit with
    the residuals is about noise · √(fan-in / n_samples), so `decay_factor` can be derived from the
    noise level without a search.

    With `reweight`, features that already have large weights get larger steps and less weight
    decay, which separates a few informative features from thousands of uninformative ones.
    """
    scales = np.ones(len(dataset.feature_indices), np.float32)
    if reweight:
        scales = _compute_input_scales(network, dataset.feature_indices)
    fan_in = float(scales @ scales)
    weight_decay = decay_factor * np.sqrt(fan_in / n_samples)
    schedule = make_linear_decay(n_steps, 2, FINAL_LEARNING_RATE_FACTOR)
    learning_rates = LEARNING_RATE * min(1, np.sqrt(REFERENCE_FAN_IN / fan_in)) * schedule
    n_batches = max(1, round(len(dataset) / BATCH_SIZE))
    batches = zip(
        np.array_split(dataset.inputs * scales, n_batches),
        np.array_split(dataset.targets, n_batches),
        np.array_split(dataset.sample_weight, n_batches),
        strict=True,
    )
    network = with_first_layer(network, network.coefs[0] / scales[:, None])
    network = adam.train_dense(network, dataset.loss, cycle(batches), learning_rates, weight_decay)
    return with_first_layer(network, network.coefs[0] * scales[:, None])


def compute_sample_losses(network: DenseNetwork, dataset: EncodedDataset) -> np.ndarray:
    """Return the loss of each sample."""
    losses, _ = _compute_losses_and_gradients(network, dataset)
    return losses


def compute_preactivation_curvature(
    network: DenseNetwork, dataset: EncodedDataset, rng: np.random.Generator
) -> np.ndarray:
    """Return the Gauss–Newton matrix of the mean loss at the first layer's pre-activations.

    It is computed as the Fisher matrix: the mean outer product of the gradient, for targets that
    follow the network's own predictive distribution.
    """
    targets = dataset.loss.make_fisher_targets(network.compute_outputs(dataset.inputs).T, rng)
    batch = (dataset.inputs, targets, dataset.sample_weight)
    _, _, gradients = adam.backpropagate_batch(network, dataset.loss, batch)
    normalized_weight = dataset.sample_weight / dataset.sample_weight.sum()
    root = gradients[0] / np.sqrt(normalized_weight)[:, None]
    return root.T @ root


def estimate_noise(network: DenseNetwork, dataset: EncodedDataset) -> float:
    """Return the root mean square of the residuals."""
    dataset = dataset.take_subset(slice(SUBSAMPLE_SIZE))
    _, residuals = _compute_losses_and_gradients(network, dataset)
    mean_squares = np.square(residuals).mean(axis=0)
    return float(np.sqrt(np.average(mean_squares, weights=dataset.sample_weight)))


def with_first_layer(network: DenseNetwork, coef: np.ndarray) -> DenseNetwork:
    """Return `network` with `coef` as the weights of its first layer."""
    return replace(network, coefs=[coef, *network.coefs[1:]])


def _compute_input_scales(network: DenseNetwork, feature_indices: np.ndarray) -> np.ndarray:
    """Return a scale per encoded feature: equal within a feature, and near 1 for the strongest."""
    squared_norms = np.square(network.coefs[0], dtype=float).sum(axis=1) + 1e-30
    feature_sums = np.bincount(feature_indices, squared_norms)[feature_indices]
    feature_means = feature_sums / np.bincount(feature_indices)[feature_indices]
    variances = (feature_means / feature_means.mean() + REWEIGHTING_FLOOR) ** REWEIGHTING_EXPONENT
    return np.sqrt(variances * variances.sum() / (variances @ variances)).astype(np.float32)


def _compute_losses_and_gradients(
    network: DenseNetwork, dataset: EncodedDataset
) -> tuple[np.ndarray, np.ndarray]:
    outputs = network.compute_outputs(dataset.inputs).T
    return dataset.loss.compute_losses_and_gradients(outputs, dataset.targets)
