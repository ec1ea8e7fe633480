"""Compiled forward and backward passes through a network stored as an edge list.

Node 0 is the constant 1, the source of the biases. Inputs, hidden units and outputs follow, in that
order, and edges are sorted by target node. Samples are processed in blocks of `BLOCK_SIZE` along
the last axis, so an edge costs a few vector instructions per block, and a pruned edge nothing.
"""

from typing import NamedTuple

import numpy as np

from secateur.nn.activations import SMOOTHING, get_activation_code
from secateur.nn.loss_kernels import compute_negative_exp, run_loss_kernel
from secateur.utils.jit import jit_inline, jit_kernel

BLOCK_SIZE = 128
_SQUAREPLUS = get_activation_code("squareplus")
_RELU = get_activation_code("relu")
_TANH = get_activation_code("tanh")
_LOGISTIC = get_activation_code("logistic")


class BlockedSamples(NamedTuple):
    """A data set in float32 blocks. Padding and validation samples have weight 0."""

    inputs: np.ndarray  # (n_blocks, n_inputs, BLOCK_SIZE)
    targets: np.ndarray  # (n_blocks, BLOCK_SIZE)
    weights: np.ndarray  # (n_blocks, BLOCK_SIZE), summing to 1
    loss_code: int


class Graph(NamedTuple):
    """The structure of a sparse network, in types that Numba accepts."""

    source_nodes: np.ndarray  # (n_edges,)
    target_nodes: np.ndarray  # (n_edges,)
    used_input_nodes: np.ndarray
    first_output_node: int
    n_nodes: int
    activation_code: int


def split_into_blocks(values: np.ndarray) -> np.ndarray:
    """Return one value per sample as float32 of shape (n_blocks, BLOCK_SIZE), padded with zeros."""
    blocks = np.zeros((count_blocks(len(values)), BLOCK_SIZE), np.float32)
    blocks.ravel()[: len(values)] = values
    return blocks


def count_blocks(n_samples: int) -> int:
    """Return the number of blocks that hold `n_samples` samples."""
    return (n_samples + BLOCK_SIZE - 1) // BLOCK_SIZE


@jit_kernel
def apply_activation(activation_code: int, z: np.ndarray) -> None:
    """Apply an activation to the float32 vector `z`, in place."""
    if activation_code == _SQUAREPLUS:
        for i in range(len(z)):
            z[i] = (z[i] + np.sqrt(z[i] * z[i] + np.float32(SMOOTHING))) * np.float32(0.5)
    elif activation_code == _RELU:
        for i in range(len(z)):
            z[i] = max(z[i], np.float32(0))
    elif activation_code == _TANH:
        for i in range(len(z)):
            odds = compute_negative_exp(2.0 * abs(z[i]))
            z[i] = np.copysign((1 - odds) / (1 + odds), z[i])
    elif activation_code == _LOGISTIC:
        for i in range(len(z)):
            odds = compute_negative_exp(abs(z[i]))
            z[i] = (1.0 if z[i] > 0 else odds) / (1 + odds)


@jit_kernel
def multiply_by_derivative(activation_code: int, a: np.ndarray, deltas: np.ndarray) -> None:
    """Multiply `deltas` in place by the activation's derivative, given its output `a`."""
    if activation_code == _SQUAREPLUS:
        for i in range(len(a)):
            deltas[i] *= a[i] * a[i] / (a[i] * a[i] + np.float32(SMOOTHING / 4))
    elif activation_code == _RELU:
        for i in range(len(a)):
            deltas[i] = deltas[i] if a[i] > 0 else np.float32(0)
    elif activation_code == _TANH:
        for i in range(len(a)):
            deltas[i] *= np.float32(1) - a[i] * a[i]
    elif activation_code == _LOGISTIC:
        for i in range(len(a)):
            deltas[i] *= a[i] * (np.float32(1) - a[i])


@jit_inline
def _run_forward_pass(graph: Graph, weights: np.ndarray, values: np.ndarray) -> None:
    """Compute the hidden and output rows of `values` from its constant and input rows."""
    sources = graph.source_nodes
    targets = graph.target_nodes
    n_edges = len(weights)
    total = np.empty(BLOCK_SIZE, np.float32)
    e = 0
    while e < n_edges:
        target = targets[e]
        for i in range(BLOCK_SIZE):
            total[i] = 0
        while e + 3 < n_edges and targets[e + 3] == target:  # unrolled to save three stores
            s0, s1, s2, s3 = sources[e], sources[e + 1], sources[e + 2], sources[e + 3]
            w0, w1 = np.float32(weights[e]), np.float32(weights[e + 1])
            w2, w3 = np.float32(weights[e + 2]), np.float32(weights[e + 3])
            for i in range(BLOCK_SIZE):
                total[i] += (
                    w0 * values[s0, i]
                    + w1 * values[s1, i]
                    + w2 * values[s2, i]
                    + w3 * values[s3, i]
                )
            e += 4
        while e < n_edges and targets[e] == target:
            source = sources[e]
            weight = np.float32(weights[e])
            for i in range(BLOCK_SIZE):
                total[i] += weight * values[source, i]
            e += 1
        if target < graph.first_output_node:
            apply_activation(graph.activation_code, total)
        for i in range(BLOCK_SIZE):
            values[target, i] = total[i]


@jit_inline
def _run_backward_pass(
    graph: Graph, n_inputs: int, weights: np.ndarray, values: np.ndarray, deltas: np.ndarray
) -> None:
    """Compute the gradients at the hidden pre-activations from the output rows of `deltas`."""
    for unit in range(n_inputs + 1, graph.first_output_node):
        for i in range(BLOCK_SIZE):
            deltas[unit, i] = 0
    last_completed_node = graph.first_output_node
    for e in range(len(weights) - 1, -1, -1):
        source = graph.source_nodes[e]
        target = graph.target_nodes[e]
        if target < last_completed_node:
            multiply_by_derivative(graph.activation_code, values[target], deltas[target])
            last_completed_node = target
        if source > n_inputs:
            weight = np.float32(weights[e])
            for i in range(BLOCK_SIZE):
                deltas[source, i] += weight * deltas[target, i]


@jit_kernel
def allocate_workspace(graph: Graph) -> np.ndarray:
    """Return a cache-line-aligned array for the nodes' values (index 0) and deltas (index 1)."""
    size = 2 * graph.n_nodes * BLOCK_SIZE
    memory = np.empty(size + 16, np.float32)
    offset = np.int64(-memory.ctypes.data % 64) // 4
    workspace = memory[offset : offset + size].reshape(2, graph.n_nodes, BLOCK_SIZE)
    for i in range(BLOCK_SIZE):
        workspace[0, 0, i] = 1
    return workspace


@jit_inline
def run_block(
    graph: Graph,
    weights: np.ndarray,
    samples: BlockedSamples,
    block: int,
    workspace: np.ndarray,
    losses: np.ndarray,
) -> float:
    """Run the forward and backward passes on one block, and return its weighted loss."""
    values = workspace[0]
    deltas = workspace[1]
    inputs = samples.inputs[block]
    for node in graph.used_input_nodes:
        for i in range(BLOCK_SIZE):
            values[node, i] = inputs[node - 1, i]
    _run_forward_pass(graph, weights, values)
    loss = run_loss_kernel(
        samples.loss_code,
        values[graph.first_output_node :],
        samples.targets[block],
        samples.weights[block],
        deltas[graph.first_output_node :],
        losses,
    )
    _run_backward_pass(graph, len(inputs), weights, values, deltas)
    return loss


@jit_inline
def accumulate_gradient(graph: Graph, workspace: np.ndarray, gradient: np.ndarray) -> None:
    """Add to `gradient` that of the block which `run_block` left in `workspace`."""
    values = workspace[0]
    deltas = workspace[1]
    sources = graph.source_nodes
    targets = graph.target_nodes
    n_edges = len(gradient)
    e = 0
    while e < n_edges:
        target = targets[e]
        if e + 3 < n_edges and targets[e + 3] == target:  # unrolled to load the deltas once
            s0, s1, s2, s3 = sources[e], sources[e + 1], sources[e + 2], sources[e + 3]
            g0 = g1 = g2 = g3 = np.float32(0)
            for i in range(BLOCK_SIZE):
                delta = deltas[target, i]
                g0 += values[s0, i] * delta
                g1 += values[s1, i] * delta
                g2 += values[s2, i] * delta
                g3 += values[s3, i] * delta
            gradient[e] += g0
            gradient[e + 1] += g1
            gradient[e + 2] += g2
            gradient[e + 3] += g3
            e += 4
        else:
            source = sources[e]
            total = np.float32(0)
            for i in range(BLOCK_SIZE):
                total += values[source, i] * deltas[target, i]
            gradient[e] += total
            e += 1


@jit_kernel
def evaluate_network(
    graph: Graph,
    weights: np.ndarray,
    samples: BlockedSamples,
    gradient: np.ndarray,
    outputs: np.ndarray,
    losses: np.ndarray,
) -> float:
    """Return the mean loss, and write `gradient`, `outputs` and the per-sample `losses`.

    `outputs` has shape (n_outputs, n_samples). An empty `gradient` or `outputs` is skipped.
    """
    workspace = allocate_workspace(graph)
    loss = 0.0
    for e in range(len(gradient)):
        gradient[e] = 0
    for block in range(len(samples.inputs)):
        start = block * BLOCK_SIZE
        stop = start + BLOCK_SIZE
        loss += run_block(graph, weights, samples, block, workspace, losses[start:stop])
        accumulate_gradient(graph, workspace, gradient)
        for k in range(len(outputs)):
            output = outputs[k, start:stop]
            for i in range(BLOCK_SIZE):
                output[i] = workspace[0, graph.first_output_node + k, i]
    return loss


@jit_kernel
def compute_gradient_moments(
    graph: Graph, weights: np.ndarray, samples: BlockedSamples
) -> np.ndarray:
    """Return the sum and the sum of squares of the per-sample gradients, as (2, n_edges)."""
    workspace = allocate_workspace(graph)
    losses = np.empty(BLOCK_SIZE, np.float32)
    moments = np.zeros((2, len(weights)))
    for block in range(len(samples.inputs)):
        run_block(graph, weights, samples, block, workspace, losses)
        accumulate_gradient(graph, workspace, moments[0])
        flat = workspace.reshape(2 * graph.n_nodes * BLOCK_SIZE)
        for i in range(BLOCK_SIZE, len(flat)):
            flat[i] *= flat[i]
        accumulate_gradient(graph, workspace, moments[1])
    return moments


@jit_kernel
def compute_jacobian(
    graph: Graph,
    weights: np.ndarray,
    inputs: np.ndarray,
    sample_indices: np.ndarray,
    cotangents: np.ndarray,
) -> np.ndarray:
    """Return ∂(cotangent · outputs) / ∂weights for each selected sample, as (n_edges, n_selected).

    `cotangents` has shape (n_outputs, n_selected), and n_selected is a multiple of `BLOCK_SIZE`.
    """
    workspace = allocate_workspace(graph)
    values = workspace[0]
    deltas = workspace[1]
    jacobian = np.empty((len(weights), len(sample_indices)), np.float32)
    for start in range(0, len(sample_indices), BLOCK_SIZE):
        for i in range(BLOCK_SIZE):
            block, lane = divmod(sample_indices[start + i], BLOCK_SIZE)
            for node in graph.used_input_nodes:
                values[node, i] = inputs[block, node - 1, lane]
            for k in range(len(cotangents)):
                deltas[graph.first_output_node + k, i] = cotangents[k, start + i]
        _run_forward_pass(graph, weights, values)
        _run_backward_pass(graph, inputs.shape[1], weights, values, deltas)
        for e in range(len(weights)):
            source = graph.source_nodes[e]
            target = graph.target_nodes[e]
            row = jacobian[e, start : start + BLOCK_SIZE]
            for i in range(BLOCK_SIZE):
                row[i] = values[source, i] * deltas[target, i]
    return jacobian
