"""A validation split of unlabelled samples that keeps duplicates on one side."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from secateur.rbm.chunked_array import ChunkedArray

# Heuristics for duplicates that are separate observations, which new data will repeat too.
MAX_COPY_FRACTION = 0.05  # of all samples, in one pattern
MAX_CHANCE_DUPLICATES = 0.01  # the fraction of duplicates after shuffling each column
MAX_SHUFFLED_VALUES = 200_000


def split_validation(
    samples: ChunkedArray, n_validation: int, rng: np.random.Generator, use_last: bool = False
) -> np.ndarray:
    """Return a mask of about `n_validation` random samples, together with their duplicates.

    With `use_last`, the mask selects the last samples, except for duplicates of earlier ones.
    """
    group_ids = _compute_group_ids(samples, rng)
    if use_last:
        return ~np.isin(group_ids, group_ids[:-n_validation])
    order = rng.permutation(group_ids.max() + 1)
    n_groups = np.searchsorted(np.cumsum(np.bincount(group_ids)[order]), n_validation) + 1
    return np.isin(group_ids, order[: min(n_groups, len(order) - 1)])


def count_observations(samples: ChunkedArray) -> int:
    """Return the number of samples, with the copies of one observation counted once."""
    if not len(samples):
        return 0
    return int(_compute_group_ids(samples, np.random.default_rng(0)).max()) + 1


def _compute_group_ids(samples: ChunkedArray, rng: np.random.Generator) -> np.ndarray:
    """Return ids from 0 that are equal for copies of one observation."""
    n_samples = len(samples)
    pattern_ids = _factorize_rows(samples.take_features(part) for part in samples.iter_slices())
    n_shuffled = max(100, MAX_SHUFFLED_VALUES // samples.data.shape[1])
    shuffled = rng.permuted(samples.take_features(rng.permutation(n_samples)[:n_shuffled]), axis=0)
    if _factorize_rows([shuffled]).max() + 1 < (1 - MAX_CHANCE_DUPLICATES) * len(shuffled):
        return np.arange(n_samples)
    is_frequent = np.bincount(pattern_ids) > MAX_COPY_FRACTION * max(n_samples, 100)
    separate_ids = n_samples + np.arange(n_samples)
    return pd.factorize(np.where(is_frequent[pattern_ids], separate_ids, pattern_ids))[0]


def _factorize_rows(chunks: Iterable[np.ndarray]) -> np.ndarray:
    # Adding 0 converts −0.0 to 0.0.
    hashes = [hash(row.tobytes()) for chunk in chunks for row in chunk + np.float32(0)]
    return pd.factorize(np.array(hashes))[0]
