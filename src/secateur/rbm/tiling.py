"""The memory layouts that the compiled kernels read. All arrays are float32 and zero-padded."""

import math

import numpy as np

from secateur.rbm.simd import TILE

CACHE_LINE_BYTES = 64
CACHE_LINE_FLOATS = CACHE_LINE_BYTES // 4


def count_tiles(size: int) -> int:
    """Return the number of tiles that cover `size` units, and at least 1."""
    return max(1, math.ceil(size / TILE))


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line."""
    n_bytes = math.prod(shape) * 4
    memory = np.zeros(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + n_bytes].view(np.float32).reshape(shape)


def allocate_padded(*shape: int) -> np.ndarray:
    """Return zeros whose last axis is widened to whole tiles plus one cache line.

    Without the extra line, rows that are a power of two apart would evict each other.
    """
    return allocate_aligned(*shape[:-1], count_tiles(shape[-1]) * TILE + CACHE_LINE_FLOATS)


def copy_padded(array: np.ndarray) -> np.ndarray:
    """Return a copy of `array` in the layout of `allocate_padded`."""
    padded = allocate_padded(*array.shape)
    padded[..., : array.shape[-1]] = array
    return padded


def to_tiled(matrix: np.ndarray) -> np.ndarray:
    """Return a copy in which tiled[t, i, j] = matrix[i, t · TILE + j]. Each block is contiguous."""
    n_rows, n_columns = matrix.shape
    tiled = allocate_aligned(count_tiles(n_columns), count_tiles(n_rows) * TILE, TILE)
    for tile, start in enumerate(range(0, n_columns, TILE)):
        columns = matrix[:, start : start + TILE]
        tiled[tile, :n_rows, : columns.shape[1]] = columns
    return tiled


def from_tiled(tiled: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray:
    """Return a copy of the matrix that `to_tiled` converted."""
    return np.hstack(list(tiled[:, :n_rows]))[:, :n_columns].copy()
