"""Compiled gradient steps: momentum, penalties and the mask, in one pass over the weights.

The weight gradient is Σ_rows ± (v − visible_offset)(h − hidden_offset)ᵀ / n_samples, with + for the
batch and − for the chains. The biases absorb the mean effect of the weight change ΔW: they move by
−ΔW · hidden_offset and −visible_offset · ΔW. That is a gradient step of the centered RBM.
"""

from typing import NamedTuple

import numpy as np

from secateur.rbm.kernels import Layer, LayerState
from secateur.rbm.scalar_math import compute_exp, estimate_sqrt, f32, jit_internal, jit_scalar, u64
from secateur.rbm.settings import ADAPTIVE_BIAS_RATE, GRADIENT_FLOOR, MAX_NOISE_GRADIENT
from secateur.rbm.simd import (
    TILE,
    TRANSPOSE_SIZE,
    accumulate_rows,
    find_nonzero,
    get_pointer,
    transpose_square,
)

TINY = f32(1e-20)  # keeps decaying averages out of the subnormal range, where arithmetic is slow
ALL_BITS = -1


class UpdateStep(NamedTuple):
    """The hyperparameters of one update."""

    learning_rate: np.float32
    momentum: np.float32
    l1: np.float32
    l2: np.float32
    ema_rate: np.float32  # the newest value's weight in an exponential moving average
    is_adaptive: bool  # divide the learning rate by each gradient's root mean square
    fit_intercept: bool


class VectorOptimizer(NamedTuple):
    """The gradient and optimizer state of a vector of parameters."""

    gradient: np.ndarray
    velocity: np.ndarray
    mean_squares: np.ndarray


class OptimizerState(NamedTuple):
    """Everything that an update reads and writes, apart from the layers."""

    velocity: np.ndarray  # tiled like the hidden layer's weights; empty without momentum
    mean_squares: np.ndarray  # likewise; empty unless adaptive
    mask: np.ndarray  # likewise; empty if every weight is trainable
    visible_offset: np.ndarray
    hidden_offset: np.ndarray
    hidden_terms: np.ndarray  # tiled, (rows, hidden): the right factor of the weight gradient
    hidden_shifts: np.ndarray  # (visible tiles, hidden): each tile's visible_offset · ΔW
    visible_bias: VectorOptimizer
    hidden_bias: VectorOptimizer
    log_inverse_noise: VectorOptimizer
    inverse_noise: np.ndarray  # 1/σ of Gaussian units, which multiplies the data; else 1
    min_inverse_noise: np.ndarray
    max_inverse_noise: np.ndarray


class Workspace(NamedTuple):
    """One thread's scratch arrays."""

    visible_terms: np.ndarray  # (TILE, rows): the left factor of the weight gradient
    gradient: np.ndarray  # (TILE, TILE)
    rates: np.ndarray  # (TILE, TILE)
    zeros: np.ndarray  # (TILE,)
    old_shift: np.ndarray  # (TILE,)
    new_shift: np.ndarray  # (TILE,)


@jit_scalar
def _update_mean_square(mean: np.float32, gradient: np.float32, step: UpdateStep) -> np.float32:
    return mean + step.ema_rate * (gradient * gradient + TINY - mean)


@jit_scalar
def _compute_adaptive_rate(mean_square: np.float32, step: UpdateStep) -> np.float32:
    return step.learning_rate / (estimate_sqrt(mean_square) + f32(GRADIENT_FLOOR))


@jit_scalar
def _update_velocity(velocity: np.float32, gradient: np.float32, step: UpdateStep) -> np.float32:
    velocity = step.momentum * velocity + gradient
    return velocity if abs(velocity) > TINY else f32(0)


@jit_scalar
def _compute_change(optimizer: VectorOptimizer, unit: int, step: UpdateStep) -> np.float32:
    """Advance one parameter's optimizer state, and return its change."""
    gradient = optimizer.gradient[unit]
    optimizer.velocity[unit] = _update_velocity(optimizer.velocity[unit], gradient, step)
    mean_square = _update_mean_square(optimizer.mean_squares[unit], gradient, step)
    optimizer.mean_squares[unit] = mean_square
    rate = _compute_adaptive_rate(mean_square, step) if step.is_adaptive else step.learning_rate
    return rate * optimizer.velocity[unit]


@jit_internal
def _update_bias(
    bias: np.ndarray,
    optimizer: VectorOptimizer,
    values: np.ndarray,
    tile: int,
    batch_size: int,
    n_samples: int,
    step: UpdateStep,
) -> None:
    first, last = u64(tile * TILE), u64((tile + 1) * TILE)
    gradient = optimizer.gradient
    for unit in range(first, last):
        gradient[unit] = 0
    row_weight = f32(1 / n_samples)
    for row in range(n_samples):
        for unit in range(first, last):
            gradient[unit] += row_weight * (values[batch_size + row, unit] - values[row, unit])
    if step.fit_intercept:
        factor = f32(ADAPTIVE_BIAS_RATE if step.is_adaptive else 1)
        for unit in range(first, last):
            bias[unit] += factor * _compute_change(optimizer, unit, step)


@jit_internal
def update_hidden_tile(
    layer: Layer,
    hidden: LayerState,
    state: OptimizerState,
    tile: int,
    batch_size: int,
    n_samples: int,
    step: UpdateStep,
) -> None:
    """Update one tile's hidden biases and offsets, and compute its `hidden_terms`.

    The chains are rows [0, n_samples), and the batch starts at row `batch_size`. Row 2 · batch_size
    gets the sum of the others, and multiplies −visible_offset.
    """
    means, terms = hidden.values, state.hidden_terms
    _update_bias(layer.bias, state.hidden_bias, means, tile, batch_size, n_samples, step)
    offset = get_pointer(state.hidden_offset, (tile * TILE,))
    total = get_pointer(terms, (tile, 2 * batch_size, 0))
    row_weight = f32(1 / n_samples)
    if step.fit_intercept:
        for j in range(TILE):
            offset[j] *= f32(1) - step.ema_rate
        for row in range(batch_size, batch_size + n_samples):
            row_means = get_pointer(means, (row, tile * TILE))
            for j in range(TILE):
                offset[j] += step.ema_rate * row_weight * row_means[j]
    for row in range(2 * batch_size):
        sign = f32(row % batch_size < n_samples) * f32(-1 if row < batch_size else 1)
        row_means = get_pointer(means, (row, tile * TILE))
        row_terms = get_pointer(terms, (tile, row, 0))
        for j in range(TILE):
            row_terms[j] = sign * row_weight * (row_means[j] - offset[j])
    gradient = get_pointer(state.hidden_bias.gradient, (tile * TILE,))
    for j in range(TILE):
        total[j] = gradient[j]


@jit_scalar
def _transpose_block(
    source: np.ndarray, source_row: int, column: int, n_rows: int, target: np.ndarray, row: int
) -> None:
    """Copy source[source_row:, column:] (n_rows × TILE) to target[row:, 0:], transposed."""
    for j in range(0, TILE, TRANSPOSE_SIZE):
        for i in range(0, n_rows, TRANSPOSE_SIZE):
            transpose_square(
                get_pointer(source, (source_row + i, column + j)),
                source.shape[1],
                get_pointer(target, (row + j, i)),
                target.shape[1],
            )


@jit_internal
def _apply_gradient(
    weights: np.ndarray,
    state: OptimizerState,
    workspace: Workspace,
    index: tuple[int, int, int],
    size: int,
    step: UpdateStep,
) -> None:
    """Update `size` weights from `index` on, and replace workspace.gradient by their change."""
    block = get_pointer(weights, index)
    gradient = get_pointer(workspace.gradient, (0, 0))
    rates = get_pointer(workspace.rates, (0, 0))
    # Each option has its own loop, because a branch would prevent vectorization.
    if step.is_adaptive:
        mean_squares = get_pointer(state.mean_squares, index)
        for k in range(size):
            mean_squares[k] = mean_square = _update_mean_square(mean_squares[k], gradient[k], step)
            rates[k] = _compute_adaptive_rate(mean_square, step)
    else:
        for k in range(size):
            rates[k] = step.learning_rate
    if step.momentum:
        velocity = get_pointer(state.velocity, index)
        for k in range(size):
            velocity[k] = gradient[k] = _update_velocity(velocity[k], gradient[k], step)
    if state.mask.size:
        mask = get_pointer(state.mask, index)
        for k in range(size):
            gradient[k] *= mask[k]
    # Momentum makes the gradient count 1 / (1 − momentum) times, so the penalties must too.
    l1 = step.l1 / (f32(1) - step.momentum)
    l2 = step.l2 / (f32(1) - step.momentum)
    if l2:  # the proximal step w / (1 + rate · l2), as a change of gradient and rate
        for k in range(size):
            gradient[k] -= l2 * block[k]
            rates[k] /= f32(1) + rates[k] * l2
    for k in range(size):
        old, threshold = block[k], rates[k] * l1
        new = old + rates[k] * gradient[k]
        new -= min(max(new, -threshold), threshold)
        block[k] = new
        gradient[k] = new - old


@jit_internal
def update_visible_tile(
    visible_layer: Layer,
    hidden_layer: Layer,
    visible: LayerState,
    state: OptimizerState,
    workspace: Workspace,
    tile: int,
    batch_size: int,
    n_samples: int,
    step: UpdateStep,
) -> None:
    """Update the weights and biases of one tile of visible units. See `update_hidden_tile`."""
    values, terms, weights = visible.values, workspace.visible_terms, hidden_layer.weights
    first = tile * TILE
    n_units = min(TILE, visible_layer.segments[-1, 2] - first)
    n_rows = 2 * batch_size + 1
    _update_bias(visible_layer.bias, state.visible_bias, values, tile, batch_size, n_samples, step)
    _transpose_block(values, 0, first, n_rows, terms, 0)
    for i in range(n_units):
        offset = state.visible_offset[first + i]
        # Subtracting 1 from a unit that is mostly on leaves more zeros to skip.
        shift = f32(offset > f32(0.5))
        row_terms = get_pointer(terms, (i, 0))
        if shift:
            for row in range(n_rows - 1):
                row_terms[row] -= shift
        row_terms[n_rows - 1] = shift - offset

    zeros = get_pointer(workspace.zeros, (0,))
    old_shift = get_pointer(workspace.old_shift, (0,))
    new_shift = get_pointer(workspace.new_shift, (0,))
    visible_offset = get_pointer(state.visible_offset, (first,))
    for hidden_tile in range(len(weights)):
        for row in range(0, n_rows, TILE):
            matrix = get_pointer(state.hidden_terms, (hidden_tile, row, 0))
            for i in range(n_units):
                coefficients = get_pointer(terms, (i, row))
                output = get_pointer(workspace.gradient, (i, 0))
                initial = output if row else zeros
                accumulate_rows(find_nonzero(coefficients), coefficients, matrix, initial, output)
        _apply_gradient(weights, state, workspace, (hidden_tile, first, 0), n_units * TILE, step)

        column = hidden_tile * TILE
        change = get_pointer(workspace.gradient, (0, 0))
        hidden_shift = get_pointer(state.hidden_shifts, (tile, column))
        accumulate_rows(find_nonzero(visible_offset), visible_offset, change, zeros, hidden_shift)
        hidden_offset = get_pointer(state.hidden_offset, (column,))
        transposed = get_pointer(visible_layer.weights, (tile, column, 0))
        accumulate_rows(ALL_BITS, hidden_offset, transposed, zeros, old_shift)
        _transpose_block(
            weights[hidden_tile], first, 0, n_units, visible_layer.weights[tile], column
        )
        accumulate_rows(ALL_BITS, hidden_offset, transposed, zeros, new_shift)
        bias = get_pointer(visible_layer.bias, (first,))
        for i in range(n_units):
            bias[i] -= new_shift[i] - old_shift[i]


@jit_internal
def update_noise_tile(
    visible: LayerState,
    state: OptimizerState,
    tile: int,
    batch_size: int,
    n_samples: int,
    step: UpdateStep,
) -> None:
    """Update the noise of one tile of Gaussian units. visible.inputs is E[v | h] for the batch.

    ∂ log p / ∂ log(1/σ) = 1 − v (v − E[v | h]). It needs no chains, because Z does not depend on σ.
    """
    first, last = u64(tile * TILE), u64((tile + 1) * TILE)
    gradient = state.log_inverse_noise.gradient
    for unit in range(first, last):
        gradient[unit] = 1
    row_weight = f32(1 / n_samples)
    for row in range(batch_size, batch_size + n_samples):
        for unit in range(first, last):
            value = visible.values[row, unit]
            gradient[unit] -= row_weight * value * (value - visible.inputs[row, unit])
    limit = f32(MAX_NOISE_GRADIENT)
    for unit in range(first, last):
        gradient[unit] = min(max(gradient[unit], -limit), limit)
        change = _compute_change(state.log_inverse_noise, unit, step)
        updated = max(
            state.inverse_noise[unit] * compute_exp(change), state.min_inverse_noise[unit]
        )
        state.inverse_noise[unit] = min(updated, state.max_inverse_noise[unit])
