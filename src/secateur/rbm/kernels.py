"""Compiled kernels that compute and sample one layer, for a range of rows.

Arrays have the layouts of `tiling`. A row's result depends only on its own state, its index and the
seed, so any division of the rows among threads gives the same result.
"""

from typing import NamedTuple

import numpy as np

from secateur.rbm.scalar_math import (
    compute_exp,
    derive_seed,
    f32,
    generate_normal,
    generate_uniform,
    jit_entry,
    u64,
)
from secateur.rbm.simd import TILE, accumulate_rows, find_nonzero, get_pointer
from secateur.rbm.visible_layout import BINARY, CATEGORICAL

ROWS_PER_PASS = 50  # tuned on Zen 3: their partial sums stay in the L1 cache beside one block


class Layer(NamedTuple):
    """The parameters that give one layer's distribution from the other layer's state."""

    weights: np.ndarray  # tiled, (units of the other layer, units of this layer)
    bias: np.ndarray
    segments: np.ndarray  # see `VisibleLayout.segments`


class LayerState(NamedTuple):
    """One layer's arrays, with one row per chain or sample."""

    values: np.ndarray  # states or means
    inputs: np.ndarray
    odds: np.ndarray  # scratch space for exp(inputs)
    masks: np.ndarray  # scratch space for the non-zero bits of each tile of `values`


@jit_entry
def compute_inputs(
    layer: Layer, source: LayerState, target: LayerState, start: int, stop: int
) -> None:
    """Set target.inputs = bias + source.values @ weights, skipping the values that are zero."""
    weights, values, masks, inputs = layer.weights, source.values, source.masks, target.inputs
    n_blocks = weights.shape[1] // TILE
    for row in range(start, stop):
        for block in range(n_blocks):
            masks[row, block] = find_nonzero(get_pointer(values, (row, block * TILE)))
    for first_row in range(start, stop, ROWS_PER_PASS):
        for tile in range(len(weights)):
            bias = get_pointer(layer.bias, (tile * TILE,))
            for block in range(n_blocks):
                matrix = get_pointer(weights, (tile, block * TILE, 0))
                for row in range(first_row, min(first_row + ROWS_PER_PASS, stop)):
                    if block == 0 or masks[row, block]:
                        output = get_pointer(inputs, (row, tile * TILE))
                        coefficients = get_pointer(values, (row, block * TILE))
                        initial = output if block else bias
                        accumulate_rows(masks[row, block], coefficients, matrix, initial, output)


@jit_entry
def compute_means(layer: Layer, state: LayerState, start: int, stop: int) -> None:
    """Set state.values to the units' expectations given state.inputs."""
    values, inputs, segments = state.values, state.inputs, layer.segments
    for row in range(start, stop):
        for segment in range(len(segments)):
            # Unsigned indices need no check for wraparound, which would prevent vectorization.
            first, last = u64(segments[segment, 1]), u64(segments[segment, 2])
            if segments[segment, 0] == BINARY:
                for unit in range(first, last):
                    values[row, unit] = f32(1) / (f32(1) + compute_exp(-inputs[row, unit]))
            elif segments[segment, 0] == CATEGORICAL:
                total = f32(0)
                for unit in range(first, last):
                    values[row, unit] = compute_exp(inputs[row, unit])
                    total += values[row, unit]
                for unit in range(first, last):
                    values[row, unit] /= total
            else:
                for unit in range(first, last):
                    values[row, unit] = inputs[row, unit]


@jit_entry
def sample_states(
    layer: Layer, state: LayerState, start: int, stop: int, seed: int, flip: bool
) -> None:
    """Sample state.values given state.inputs.

    If `flip`, a binary unit changes state with probability min(1, p(other) / p(current)). This
    Metropolis move has the same stationary distribution as a Gibbs draw, and mixes faster.
    """
    values, inputs, odds, segments = state.values, state.inputs, state.odds, layer.segments
    for row in range(start, stop):
        row_seed = derive_seed(seed, row)
        for column in range(inputs.shape[1]):
            odds[row, column] = compute_exp(inputs[row, column])
        for segment in range(len(segments)):
            first, last = u64(segments[segment, 1]), u64(segments[segment, 2])
            if segments[segment, 0] == BINARY:
                for unit in range(first, last):
                    uniform, ratio = generate_uniform(row_seed, unit), odds[row, unit]
                    stays_on = uniform * ratio >= f32(1)
                    flipped = stays_on if values[row, unit] > f32(0.5) else uniform < ratio
                    drawn = uniform * (f32(1) + ratio) < ratio
                    values[row, unit] = f32(1) if (flipped if flip else drawn) else f32(0)
            elif segments[segment, 0] == CATEGORICAL:
                total = f32(0)
                for unit in range(first, last):
                    total += odds[row, unit]
                    odds[row, unit] = total
                    values[row, unit] = 0
                threshold = generate_uniform(row_seed, first) * total
                chosen = np.int64(first)
                for unit in range(first, last - u64(1)):
                    chosen += odds[row, unit] < threshold
                values[row, chosen] = 1
            else:
                for unit in range(first, last):
                    values[row, unit] = inputs[row, unit] + generate_normal(row_seed, unit)
