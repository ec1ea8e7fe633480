"""Dense, sparse or memory-mapped samples, converted to visible units one chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse

from secateur.rbm.visible_layout import BINARY
from secateur.rbm.visible_transform import VisibleTransform
from secateur.utils.errors import InputError

type Matrix = np.ndarray | scipy.sparse.csr_array | scipy.sparse.csr_matrix

CHUNK_VALUES = 2**18  # a chunk stays in the cache
MIN_CHUNK_ROWS = 16
MAX_CHUNK_ROWS = 4096
RANGE_TOLERANCE = 1e-6  # MinMaxScaler can exceed 1 by a rounding error
MAX_EXPANDED_ROWS = 1_000_000  # integer weights with a larger sum are not treated as counts


@dataclass(frozen=True, eq=False)
class ChunkedArray:
    """A view of some rows of `data`, which has one column per feature."""

    data: Matrix
    transform: VisibleTransform
    rows: np.ndarray | None = None  # the indices in `data`; None means all
    weights: np.ndarray | None = None  # one per selected row

    def __len__(self) -> int:
        return self.data.shape[0] if self.rows is None else len(self.rows)

    @property
    def dtype(self) -> type:
        """The type of results: float32 for float32 data, else float64."""
        return np.float32 if self.data.dtype == np.float32 else np.float64

    @property
    def effective_size(self) -> float:
        """Kish's effective number of samples."""
        if self.weights is None:
            return len(self)
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())

    def get_data_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the indices in `data` of some of the selected rows."""
        return indices if self.rows is None else self.rows[indices]

    def select_rows(self, indices: np.ndarray) -> Self:
        """Return a view of some of the selected rows."""
        weights = None if self.weights is None else self.weights[indices]
        return replace(self, rows=self.get_data_rows(indices), weights=weights)

    def apply_weights(self, weights: np.ndarray) -> Self:
        """Return a weighted view. Integer weights repeat their rows, and zeros remove them."""
        if not (weights % 1).any() and weights.sum() <= MAX_EXPANDED_ROWS:
            return self.select_rows(np.repeat(np.arange(len(self)), weights.astype(int)))
        return replace(self, weights=weights).select_rows(np.flatnonzero(weights))

    def take_features(self, index: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a dense array, without the transform."""
        chunk = self.data[index if self.rows is None else self.rows[index]]
        return chunk if isinstance(chunk, np.ndarray) else chunk.toarray()

    def take_rows(self, index: slice | np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Return the visible units of some rows. The result may be a view of the data."""
        return self.transform.to_units(self.take_features(index), dtype)

    def resample_indices(self, n_rows: int, offset: float = 0.5) -> np.ndarray:
        """Return `n_rows` indices that are evenly spaced in cumulative weight."""
        quantiles = (np.arange(n_rows) + offset) / n_rows
        if self.weights is None:
            return (quantiles * len(self)).astype(int)
        cumulative = np.cumsum(self.weights)
        return np.searchsorted(cumulative, quantiles * cumulative[-1]).clip(max=len(self) - 1)

    def shuffle_indices(self, rng: np.random.Generator) -> np.ndarray:
        """Return one epoch's indices, in which each row appears in proportion to its weight."""
        if self.weights is None:
            return rng.permutation(len(self))
        return rng.permutation(self.resample_indices(len(self), rng.random()))

    def sample_rows(self, max_rows: int, dtype: type = np.float32) -> np.ndarray:
        """Return the visible units of a fixed random sample of the rows."""
        indices = self.shuffle_indices(np.random.default_rng(0))[:max_rows]
        return self.take_rows(np.sort(indices), dtype)

    def iter_slices(self) -> Iterator[slice]:
        """Yield the row range of each chunk."""
        size = CHUNK_VALUES // len(self.transform.layout.unit_types)
        size = max(MIN_CHUNK_ROWS, min(size, MAX_CHUNK_ROWS))
        return (slice(start, start + size) for start in range(0, len(self), size))

    def map_chunks(
        self, function: Callable[[np.ndarray], np.ndarray], dtype: type | None = None
    ) -> np.ndarray:
        """Apply a row-wise function to the visible units of all rows."""
        dtype = dtype or self.dtype
        result = np.empty(0)
        for part in self.iter_slices():
            values = function(self.take_rows(part, dtype))
            if part.start == 0:
                result = np.empty((len(self), *values.shape[1:]), dtype)
            result[part] = values
        return result

    def compute_means(self, dtype: type, power: int = 1) -> np.ndarray:
        """Return the weighted mean of each unit's observed values to a power; 0 if it has none."""
        totals, counts = np.zeros((2, len(self.transform.layout.unit_types)))
        for part in self.iter_slices():
            values = self.take_rows(part, dtype)
            values = values if power == 1 else values**power
            weights = np.ones(len(values), dtype) if self.weights is None else self.weights[part]
            sums = weights @ values
            counts += weights.sum()
            if np.isnan(sums).any():
                is_missing = np.isnan(values)
                sums = weights @ np.where(is_missing, 0, values)
                counts -= weights @ is_missing
            totals += sums
        return np.divide(totals, counts, out=np.zeros_like(totals), where=counts > 0)

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's mean and variance in the data's units, ignoring the transform's scale.

        A discrete unit has the variance of a binary draw.
        """
        layout = self.transform.layout
        unscaled = replace(self, transform=VisibleTransform(layout))
        if not layout.is_gaussian.any():
            mean = unscaled.compute_means(np.float32).clip(0, 1)
            return mean, mean * (1 - mean)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = unscaled.compute_means(np.float64)
            centered = replace(self, transform=VisibleTransform(layout, mean, np.ones(len(mean))))
            variance = centered.compute_means(np.float64, power=2)
        if not np.isfinite(variance).all():
            raise InputError("X has values so large that their squares overflow. Rescale it.")
        return mean, variance

    def has_fractional_values(self) -> bool:
        """Return whether a binary unit has a value strictly between 0 and 1."""
        is_binary = self.transform.layout.feature_types == BINARY
        chunks = (self.take_features(part)[:, is_binary] for part in self.iter_slices())
        return self.data.dtype.kind == "f" and any(
            (np.abs(chunk - chunk.round()) > RANGE_TOLERANCE).any() for chunk in chunks
        )


def find_out_of_range_value(data: Matrix) -> float | None:
    """Return a value outside [0, 1], or None if there is none."""
    values = data if isinstance(data, np.ndarray) else data.data
    lowest = float(np.fmin.reduce(values, axis=None, initial=0))
    highest = float(np.fmax.reduce(values, axis=None, initial=0))
    if lowest < -RANGE_TOLERANCE:
        return lowest
    return highest if highest > 1 + RANGE_TOLERANCE else None


def check_unit_range(data: Matrix, name: str = "X") -> None:
    """Raise `InputError` if binary units cannot read a value as a probability."""
    if (value := find_out_of_range_value(data)) is not None:
        raise InputError(
            f"Binary units require values in [0, 1], and {name} contains {value:.7g}. Rescale it "
            "(divide 8-bit pixels by 255), or train with `visible='gaussian'`."
        )
