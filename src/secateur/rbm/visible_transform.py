"""The map from features to visible units: one-hot encoding, tail compression and scaling."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from secateur.rbm.visible_layout import CATEGORICAL, VisibleLayout

# In standard deviations. Beyond this a Gaussian feature is compressed logarithmically, so that the
# model's density has power-law tails. A normal sample exceeds it with probability 2e-9.
TAIL_THRESHOLD = 6.0


@dataclass(frozen=True, eq=False)
class VisibleTransform:
    """Features are numbers, or category indices, with NaN for a missing value.

    The arrays have one entry per unit, and are None if no unit is Gaussian.
    """

    layout: VisibleLayout
    center: np.ndarray | None = None  # 0 for a discrete unit
    scale: np.ndarray | None = None  # 1 for a discrete unit
    tail_scale: np.ndarray | None = None  # the standard deviation; None disables compression

    def to_units(self, features: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Return the visible units' values. The result may be a view of `features`."""
        values = self.encode_one_hot(features)
        if self.center is not None and self.scale is not None:
            # In float64, because the center can be far larger than the scale.
            values = self._map_tails(values - self.center, np.log1p) / self.scale
        return np.asarray(values, dtype)

    def to_data_units(self, visible: np.ndarray) -> np.ndarray:
        """Undo the scaling and the compression, and keep one column per unit."""
        if self.center is None:
            return visible
        return self.center + self._map_tails(visible * self.scale, np.expm1)

    def to_features(self, visible: np.ndarray) -> np.ndarray:
        """Invert `to_units`. A categorical feature gets the index of its largest unit."""
        values = self.to_data_units(visible)
        layout = self.layout
        features = values[:, layout.offsets]
        for index in np.flatnonzero(layout.feature_types == CATEGORICAL).tolist():
            features[:, index] = values[:, layout.get_unit_slice(index)].argmax(axis=1)
        return features

    def encode_one_hot(self, features: np.ndarray) -> np.ndarray:
        """Return one column per unit. A missing category makes all of its units NaN."""
        layout = self.layout
        is_categorical = layout.unit_types == CATEGORICAL
        if not is_categorical.any():
            return features
        values = layout.expand_features(features)
        category_indices = np.arange(values.shape[1]) - layout.expand_features(layout.offsets)
        return np.where(is_categorical & ~np.isnan(values), values == category_indices, values)

    def compute_log_jacobian(self, visible: np.ndarray) -> np.ndarray:
        """Return Σ log(d unit / d feature) over each sample's observed units."""
        if self.scale is None:
            return np.zeros(len(visible))
        terms = np.where(np.isnan(visible), 0, -np.log(self.scale))
        return terms.sum(axis=1) + self.compute_tail_log_jacobian(visible)

    def compute_tail_log_jacobian(self, visible: np.ndarray) -> np.ndarray:
        """Return the part of `compute_log_jacobian` that is due to the compression."""
        if self.tail_scale is None or self.scale is None:
            return np.zeros(len(visible))
        is_compressed = self.layout.is_gaussian & (self.tail_scale > 0)
        factor = self.scale[is_compressed] / self.tail_scale[is_compressed]
        return -np.fmax(np.abs(visible[:, is_compressed]) * factor - TAIL_THRESHOLD, 0).sum(axis=1)

    def _map_tails(
        self, deviations: np.ndarray, function: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `function` to each excess over the threshold, in place.

        A constant feature has a `tail_scale` of 0, so every value maps to that constant.
        """
        if self.tail_scale is None:
            return deviations
        limits = np.where(self.layout.is_gaussian, TAIL_THRESHOLD * self.tail_scale, np.inf)
        rows, units = np.nonzero(np.abs(deviations) > limits)
        values, scale = deviations[rows, units], self.tail_scale[units]
        ratios = np.divide(np.abs(values), scale, out=np.zeros(len(scale)), where=scale > 0)
        mapped = TAIL_THRESHOLD + function(np.maximum(ratios - TAIL_THRESHOLD, 0))
        deviations[rows, units] = np.sign(values) * scale * mapped
        return deviations
