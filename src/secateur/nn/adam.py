"""Mini-batch Adam: with BLAS for a `DenseNetwork`, and edge by edge for a sparse network."""

from collections.abc import Iterable

import numpy as np

from secateur.nn.activations import get_activation_code
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.kernels import (
    BLOCK_SIZE,
    BlockedSamples,
    Graph,
    accumulate_gradient,
    allocate_workspace,
    apply_activation,
    multiply_by_derivative,
    run_block,
)
from secateur.nn.loss_kernels import run_loss_kernel
from secateur.nn.losses import Loss
from secateur.utils.jit import jit_kernel

type Batch = tuple[np.ndarray, np.ndarray, np.ndarray]  # inputs, targets, sample weights

# Adam's usual values, but BETA_2 is below 0.999 because a run has only hundreds of steps.
BETA_1 = 0.9
BETA_2 = 0.99
EPSILON = 1e-7
_SUBNORMAL_GUARD = 1e-15  # keeps an unused weight's moments out of the slow subnormal range


@jit_kernel
def apply_adam_update(
    weights: np.ndarray, gradient: np.ndarray, moments: np.ndarray, step: int, learning_rate: float
) -> None:
    """Update `weights` and the float32 `moments`, of shape (2, n_weights). `step` counts from 1."""
    step_size = np.float32(learning_rate * np.sqrt(1 - BETA_2**step) / (1 - BETA_1**step))
    first_moment = moments[0]
    second_moment = moments[1]
    for i in range(len(weights)):
        g = np.float32(gradient[i]) + np.float32(_SUBNORMAL_GUARD)
        first_moment[i] += np.float32(1 - BETA_1) * (g - first_moment[i])
        second_moment[i] += np.float32(1 - BETA_2) * (g * g - second_moment[i])
        weights[i] -= (
            step_size * first_moment[i] / (np.sqrt(second_moment[i]) + np.float32(EPSILON))
        )


@jit_kernel
def train_sparse(
    graph: Graph,
    weights: np.ndarray,
    samples: BlockedSamples,
    penalty: np.ndarray,
    signs: np.ndarray,
    moments: np.ndarray,
    completed_steps: int,
    learning_rates: np.ndarray,
    batches: np.ndarray,
) -> None:
    """Take one step per learning rate, in place, on the blocks listed in that row of `batches`.

    A weight whose sign would oppose its entry in `signs` is set to zero.
    """
    workspace = allocate_workspace(graph)
    losses = np.empty(BLOCK_SIZE, np.float32)
    gradient = np.empty(len(weights))
    batch_fraction = batches.shape[1] / len(samples.inputs)
    for step in range(len(learning_rates)):
        for e in range(len(weights)):
            gradient[e] = batch_fraction * penalty[e] * weights[e]
        for block in batches[step]:
            run_block(graph, weights, samples, block, workspace, losses)
            accumulate_gradient(graph, workspace, gradient)
        step_number = completed_steps + step + 1
        apply_adam_update(weights, gradient, moments, step_number, learning_rates[step])
        for e in range(len(weights)):
            weights[e] = 0.0 if weights[e] * signs[e] < 0 else weights[e]


def backpropagate_batch(
    network: DenseNetwork, loss: Loss, batch: Batch
) -> tuple[float, list[np.ndarray], list[np.ndarray]]:
    """Return the mean loss, each layer's inputs, and the gradients at its pre-activations.

    `network` must be float32. This pass applies the compiled activations in place, which avoids the
    temporary arrays of `DenseNetwork.compute_pre_activations` in the training loop.
    """
    inputs, targets, weights = batch
    activation = get_activation_code(network.activation)
    layer_inputs = [inputs.astype(np.float32, copy=False)]
    for coef, intercept in zip(network.coefs[:-1], network.intercepts[:-1], strict=True):
        layer_inputs.append(layer_inputs[-1] @ coef + intercept)
        apply_activation(activation, layer_inputs[-1].reshape(-1))
    outputs = layer_inputs[-1] @ network.coefs[-1] + network.intercepts[-1]
    outputs = np.ascontiguousarray(outputs.T)

    output_deltas = np.empty_like(outputs)
    losses = np.empty(len(inputs), np.float32)
    weights = (weights / weights.sum()).astype(np.float32)
    targets = targets.astype(np.float32)
    mean_loss = run_loss_kernel(loss.code, outputs, targets, weights, output_deltas, losses)

    deltas = [output_deltas.T]
    for coef, layer_input in zip(network.coefs[:0:-1], layer_inputs[:0:-1], strict=True):
        deltas.insert(0, np.ascontiguousarray(deltas[0] @ coef.T))
        multiply_by_derivative(activation, layer_input.reshape(-1), deltas[0].reshape(-1))
    return mean_loss, layer_inputs, deltas


def train_dense(
    network: DenseNetwork,
    loss: Loss,
    batches: Iterable[Batch],
    learning_rates: Iterable[float],
    weight_decay: float,
) -> DenseNetwork:
    """Return a float32 copy of `network` after one step per learning rate.

    The objective is mean loss + ½ · weight_decay · Σ coef².
    """
    coefs = [coef.astype(np.float32, order="C") for coef in network.coefs]
    intercepts = [intercept.astype(np.float32) for intercept in network.intercepts]
    network = DenseNetwork(coefs, intercepts, network.activation)
    parameters = coefs + intercepts
    moments = [np.zeros((2, array.size), np.float32) for array in parameters]
    for step, (rate, batch) in enumerate(zip(learning_rates, batches, strict=False), start=1):
        _, layer_inputs, deltas = backpropagate_batch(network, loss, batch)
        gradients = [inputs.T @ delta for inputs, delta in zip(layer_inputs, deltas, strict=True)]
        if weight_decay:
            for gradient, coef in zip(gradients, coefs, strict=True):
                gradient += np.float32(weight_decay) * coef
        gradients += [delta.sum(axis=0) for delta in deltas]
        for array, gradient, moment in zip(parameters, gradients, moments, strict=True):
            apply_adam_update(array.reshape(-1), gradient.reshape(-1), moment, step, float(rate))
    return network
