"""The type of each visible unit, and the exponential-family formulas that depend on it.

Given its input x, a feature has the distribution p(v) = g(v) · exp(x·v − A(x)):

    type         v            g(v)         A(x)
    binary       0 or 1       1            log(1 + eˣ)
    categorical  one-hot      1            log Σ eˣ
    Gaussian     real         exp(−v²/2)   x²/2 + ½ log 2π
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit

from secateur.nn.activations import compute_sigmoid

BINARY, CATEGORICAL, GAUSSIAN = range(3)
UNIT_TYPE_NAMES = ("binary", "categorical", "gaussian")
GAUSSIAN_LOG_NORMALIZER = math.log(2 * math.pi) / 2


def compute_softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + eˣ). This is several times faster than `logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@dataclass(frozen=True, eq=False)
class VisibleLayout:
    """Maps features to consecutive units: one per category, or one for any other feature."""

    feature_types: np.ndarray  # BINARY, CATEGORICAL or GAUSSIAN
    feature_sizes: np.ndarray  # the number of units of each feature

    @classmethod
    def from_type(cls, unit_type: int, n_features: int) -> Self:
        """Return the layout of features that are all binary or all Gaussian."""
        return cls(np.full(n_features, unit_type), np.ones(n_features, int))

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index of each feature's first unit."""
        return np.cumsum(self.feature_sizes) - self.feature_sizes

    @cached_property
    def unit_types(self) -> np.ndarray:
        """The type of each unit."""
        return self.expand_features(self.feature_types)

    @cached_property
    def is_gaussian(self) -> np.ndarray:
        """Whether each unit is Gaussian."""
        return self.unit_types == GAUSSIAN

    @cached_property
    def segments(self) -> np.ndarray:
        """Rows of (type, start, stop): each categorical feature, and each run of another type."""
        is_first = np.diff(self.feature_types, prepend=-1) != 0
        is_first |= self.feature_types == CATEGORICAL
        bounds = np.append(self.offsets[is_first], len(self.unit_types))
        columns = self.feature_types[is_first], bounds[:-1], bounds[1:]
        return np.column_stack(columns).astype(np.int64)

    def has_only(self, unit_type: int) -> bool:
        """Return whether every feature has this type."""
        return bool((self.feature_types == unit_type).all())

    def expand_features(self, values: np.ndarray) -> np.ndarray:
        """Repeat each feature's value, on the last axis, for each of its units."""
        return np.repeat(values, self.feature_sizes, axis=-1)

    def get_unit_slice(self, feature_index: int) -> slice:
        """Return the range of one feature's units."""
        start = self.offsets[feature_index]
        return slice(start, start + self.feature_sizes[feature_index])

    def sum_by_feature(self, values: np.ndarray) -> np.ndarray:
        """Sum the values of each feature's units, on the last axis."""
        if len(self.unit_types) == len(self.feature_types):
            return values
        return np.add.reduceat(values, self.offsets, axis=-1)

    def select_features(self, is_selected: np.ndarray) -> VisibleLayout:
        """Return the layout of a subset of the features."""
        return VisibleLayout(self.feature_types[is_selected], self.feature_sizes[is_selected])

    def compute_log_normalizers(self, inputs: np.ndarray) -> np.ndarray:
        """Return A(x) for each feature."""
        if self.has_only(BINARY):
            return compute_softplus(inputs)
        if self.has_only(GAUSSIAN):
            return inputs**2 / 2 + GAUSSIAN_LOG_NORMALIZER
        peaks = np.maximum.reduceat(inputs, self.offsets, axis=-1)  # x itself for a single unit
        sums = self.sum_by_feature(np.exp(inputs - self.expand_features(peaks)))
        return np.select(
            [self.feature_types == BINARY, self.feature_types == GAUSSIAN],
            [compute_softplus(peaks), peaks**2 / 2 + GAUSSIAN_LOG_NORMALIZER],
            peaks + np.log(sums),
        )

    def compute_means(self, inputs: np.ndarray) -> np.ndarray:
        """Return E[v] for each unit."""
        if self.has_only(BINARY):
            return compute_sigmoid(inputs)
        if self.has_only(GAUSSIAN):
            return inputs
        log_means = inputs - self.expand_features(self.compute_log_normalizers(inputs))
        return np.where(self.is_gaussian, inputs, np.exp(log_means))

    def compute_inputs(self, means: np.ndarray, min_probability: float) -> np.ndarray:
        """Invert `compute_means`, with every probability at least about `min_probability`."""
        probabilities = means.clip(min_probability, 1 - min_probability)
        log_probabilities = np.log(probabilities)
        mean_logs = self.sum_by_feature(log_probabilities) / self.feature_sizes
        return np.select(
            [self.unit_types == BINARY, self.is_gaussian],
            [logit(probabilities), means],
            log_probabilities - self.expand_features(mean_logs),
        )

    def compute_log_probabilities(self, inputs: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """Return log p(v) for each feature, which is NaN for a missing value."""
        terms = self.compute_log_densities(inputs, visible)
        return self.sum_by_feature(terms) - self.compute_log_normalizers(inputs)

    def compute_log_densities(self, inputs: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """Return the unnormalized term x·v + log g(v) for each unit."""
        return visible * (inputs - self.is_gaussian * visible / 2)
