"""The pruning article's loss Q, its minimization and its derivatives.

The weights are one vector, layer by layer. Each layer is its matrix, with the biases as last row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from secateur.nn.dense_network import DenseNetwork

MIN_LEARNING_RATE = 2.0**-13  # the article's stopping criterion
FINITE_DIFFERENCE_STEP = 1e-3  # the article gives no value
# The line search runs over log2 of the learning rate, and must be able to fall below the minimum.
LINE_SEARCH_BOUNDS = (np.log2(MIN_LEARNING_RATE) - 3, 0)
LINE_SEARCH_TOLERANCE = 0.25
BIAS_SOURCE = -1  # the article's notation


class WeightAddress(NamedTuple):
    """A weight's layer and the units that it connects, numbered from 1 as in the article."""

    layer: int
    source: int  # BIAS_SOURCE for a bias
    target: int


def flatten_network(network: DenseNetwork) -> np.ndarray:
    """Return all weights and biases as one vector."""
    layers = zip(network.coefs, network.intercepts, strict=True)
    return np.concatenate([np.vstack(layer).ravel() for layer in layers])


def unflatten_network(weights: np.ndarray, widths: Sequence[int]) -> DenseNetwork:
    """Return a tanh network whose arrays are views of `weights`."""
    coefs, intercepts = [], []
    start = 0
    for fan_in, fan_out in pairwise(widths):
        end = start + (fan_in + 1) * fan_out
        layer = weights[start:end].reshape(fan_in + 1, fan_out)
        coefs.append(layer[:-1])
        intercepts.append(layer[-1])
        start = end
    return DenseNetwork(coefs, intercepts, "tanh")


def list_weight_addresses(widths: Sequence[int]) -> list[WeightAddress]:
    """Return the address of each element of the weight vector."""
    return [
        WeightAddress(layer, source, target)
        for layer, (fan_in, fan_out) in enumerate(pairwise(widths), 1)
        for source in (*range(1, fan_in + 1), BIAS_SOURCE)
        for target in range(1, fan_out + 1)
    ]


@dataclass(frozen=True)
class Dataset:
    """Encoded samples of two classes."""

    inputs: np.ndarray  # (n_samples, n_inputs)
    signs: np.ndarray  # y: 1 or −1
    costs: np.ndarray  # λ_y

    def find_misclassified(self, outputs: np.ndarray) -> np.ndarray:
        """Return a mask of the samples whose output has the wrong sign."""
        return (outputs > 0) != (self.signs > 0)

    def compute_hard_loss(self, outputs: np.ndarray) -> float:
        """Return Σ λ_y·[misclassified], as a fraction of its maximum Σ λ_y."""
        return float(self.costs @ self.find_misclassified(outputs) / self.costs.sum())

    def compute_smooth_loss(self, outputs: np.ndarray) -> float:
        """Return Q = Σ λ_y σ(−y·a(x))."""
        return float(self.costs @ expit(-self.signs * outputs))


@dataclass(frozen=True)
class Trainer:
    """Q on the training set, as a function of the weight vector."""

    training_set: Dataset
    widths: tuple[int, ...]

    def compute_outputs(self, weights: np.ndarray, dataset: Dataset) -> np.ndarray:
        """Return a(x) for each sample of `dataset`."""
        return unflatten_network(weights, self.widths).compute_outputs(dataset.inputs)[:, 0]

    def compute_loss(self, weights: np.ndarray) -> float:
        """Return Q."""
        outputs = self.compute_outputs(weights, self.training_set)
        return self.training_set.compute_smooth_loss(outputs)

    def _run_forward(self, network: DenseNetwork) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each layer's inputs and pre-activations on the training set."""
        pre_activations = network.compute_pre_activations(self.training_set.inputs)
        return [self.training_set.inputs, *map(np.tanh, pre_activations[:-1])], pre_activations

    def compute_gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return ∇Q by back-propagation."""
        network = unflatten_network(weights, self.widths)
        gradient = np.empty_like(weights)
        layer_gradients = unflatten_network(gradient, self.widths)
        inputs, pre_activations = self._run_forward(network)
        signs, costs = self.training_set.signs, self.training_set.costs
        sigmoid = expit(-signs * pre_activations[-1][:, 0])
        delta = (-costs * signs * sigmoid * (1 - sigmoid))[:, None]
        for layer in reversed(range(len(inputs))):
            layer_gradients.coefs[layer][:] = inputs[layer].T @ delta
            layer_gradients.intercepts[layer][:] = delta.sum(axis=0)
            if layer:
                delta = delta @ network.coefs[layer].T * (1 - inputs[layer] ** 2)
        return gradient

    def run_gradient_descent(
        self, weights: np.ndarray, mask: np.ndarray, max_iter: int
    ) -> np.ndarray:
        """Return the weights after steepest descent on those in `mask`, with a line search.

        The article stops at a learning rate below 2⁻¹³. Q keeps decreasing as the weights grow
        without bound, so that may never happen; `max_iter` guarantees termination.
        """
        loss = self.compute_loss(weights)
        for _ in range(max_iter):
            gradient = self.compute_gradient(weights) * mask
            learning_rate, new_loss = self._run_line_search(weights, gradient)
            if new_loss >= loss:
                break
            weights = weights - learning_rate * gradient
            loss = new_loss
            if learning_rate < MIN_LEARNING_RATE:
                break
        return weights

    def _run_line_search(self, weights: np.ndarray, gradient: np.ndarray) -> tuple[float, float]:
        """Return the best learning rate and its loss, by Brent's method (Matlab's fminbnd)."""
        result = minimize_scalar(
            lambda exponent: self.compute_loss(weights - 2**exponent * gradient),
            bounds=LINE_SEARCH_BOUNDS,
            method="bounded",
            options={"xatol": LINE_SEARCH_TOLERANCE},
        )
        return 2**result.x, result.fun

    def compute_hessian_diagonal(self, weights: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return (Q(w + εe_i) − 2Q(w) + Q(w − εe_i)) / ε² for each i in `indices`."""
        network = unflatten_network(weights, self.widths)
        inputs, pre_activations = self._run_forward(network)
        subnetworks = [  # subnetworks[k] maps the activations of layer k to the output
            DenseNetwork(network.coefs[start:], network.intercepts[start:], "tanh")
            for start in range(1, len(network.coefs))
        ]

        def compute_perturbed_loss(layer: int, unit: int, shift: np.ndarray | float) -> float:
            """Return Q with `shift` added to one pre-activation, reusing the earlier layers."""
            values = pre_activations[layer][:, unit] + shift
            if layer < len(subnetworks):
                activation_change = np.tanh(values) - inputs[layer + 1][:, unit]
                outgoing_weights = network.coefs[layer + 1][unit]
                values = pre_activations[layer + 1] + activation_change[:, None] * outgoing_weights
                if layer + 1 < len(subnetworks):
                    values = subnetworks[layer + 1].compute_outputs(np.tanh(values))
            return self.training_set.compute_smooth_loss(values.ravel())

        loss = self.compute_loss(weights)
        addresses = list_weight_addresses(self.widths)
        diagonal = []
        for index in indices:
            layer, source, target = addresses[index]
            source_values = 1.0 if source == BIAS_SOURCE else inputs[layer - 1][:, source - 1]
            shift = FINITE_DIFFERENCE_STEP * source_values
            forward_loss = compute_perturbed_loss(layer - 1, target - 1, shift)
            backward_loss = compute_perturbed_loss(layer - 1, target - 1, -shift)
            diagonal.append((forward_loss - 2 * loss + backward_loss) / FINITE_DIFFERENCE_STEP**2)
        return np.array(diagonal)
