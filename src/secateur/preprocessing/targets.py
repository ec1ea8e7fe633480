"""Validation of targets and sample weights, and their conversion for a loss."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from secateur.nn.losses import HUBER, MIN_LOG_TARGET, Loss, get_classification_loss
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count

MAX_CLASSES = 200
_N_CHECKED_CLASSES = 20  # scikit-learn warns about a longer vector of distinct labels
_WINSORIZED_FRACTION_INVERSE = 200  # one value in this many is winsorized at each end
MAX_STANDARDIZED_TARGET = 1e3  # keeps float32 sums accurate


@dataclass(frozen=True)
class Target:
    """A target in the form that its loss takes."""

    values: np.ndarray  # class indices, or (link(y) − mean) / scale
    loss: Loss
    n_outputs: int = 1
    classes: np.ndarray | None = None
    mean: float = 0.0
    scale: float = 1.0
    minimum: float = 0.0  # of a numeric y

    @property
    def codes(self) -> np.ndarray | None:
        """Each sample's class index, or None for regression."""
        return None if self.classes is None else self.values

    @property
    def loss_unit(self) -> float:
        """The factor from training loss to log loss, squared error or deviance in y's units."""
        return self.loss.compute_loss_unit(self.mean, self.scale)

    def invert_transform(self, values: np.ndarray) -> np.ndarray:
        """Return numeric targets, or outputs that predict them, in the units of y."""
        if self.loss.link == "log":
            return np.exp(values * self.scale + self.mean, dtype=float)
        # Relative to the minimum, so that rounding cannot make a zero negative.
        return self.minimum + (values - (self.minimum - self.mean) / self.scale) * self.scale


def validate_target(y: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Return `y` as a vector of `n_samples` entries, none of them missing or infinite."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    if not hasattr(y, "shape"):
        y = np.asarray(y)
    if n_missing := int(np.sum(np.asarray(pd.isna(y)))):
        raise InputError(
            f"The target y is missing (NaN) in {format_count(n_missing, 'row')}. "
            "Drop those rows, or impute y."
        )
    try:
        vector = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
    except ValueError as error:
        raise InputError(str(error)) from error
    if len(vector) != n_samples:
        raise InputError(f"y must have one entry per row of X, {n_samples}, got {len(vector)}.")
    if vector.dtype.kind == "f":
        _check_finite(vector)
    return vector


def _check_finite(y: np.ndarray) -> None:
    if not (is_finite := np.isfinite(y)).all():
        value = "infinity" if np.isinf(y[~is_finite][0]) else "NaN"
        raise InputError(f"The target y contains {value}. Drop those rows, or replace the values.")


def make_class_target(y: np.ndarray, weights: np.ndarray) -> Target:
    """Encode the labels `y` as indices into the sorted classes."""
    codes, classes = pd.factorize(y, sort=True)
    if len({isinstance(label, str) for label in classes}) > 1:
        raise InputError("The target y mixes strings and numbers. Convert all labels to one type.")
    try:
        check_classification_targets(
            y if len(classes) > MAX_CLASSES else classes[:_N_CHECKED_CLASSES]
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    weighted_classes = classes[np.flatnonzero(np.bincount(codes, weights))].tolist()
    if len(weighted_classes) < 2:
        raise InputError(
            f"The target has only one class, {weighted_classes[0]!r}. At least two are required."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES}. "
            "Merge the rare classes, or use regression if they are numbers."
        )
    loss, n_outputs = get_classification_loss(len(classes))
    return Target(codes, loss, n_outputs, classes.astype(y.dtype))


def make_regression_target(
    y: np.ndarray, loss: Loss = HUBER, max_value: float = MAX_STANDARDIZED_TARGET
) -> Target:
    """Standardize `y` for `loss`, and clip it at ±`max_value`.

    A robust loss takes the winsorized mean and standard deviation. A log link takes log(y / mean).
    """
    try:
        y = y.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The target y must be numeric ({error}). Use a classifier.") from error
    _check_finite(y)  # objects and text were not checked by `validate_target`
    if loss.link == "log":
        return _make_log_target(y, loss)
    reference = y
    if loss.is_robust:
        sorted_y = np.sort(y)
        n_winsorized = max(1, len(y) // _WINSORIZED_FRACTION_INVERSE)
        reference = np.clip(y, sorted_y[n_winsorized], sorted_y[-1 - n_winsorized])
    mean = float(reference.mean())
    scale = float(reference.std() if np.ptp(reference) else y.std()) or 1.0
    values = np.clip((y - mean) / scale, -max_value, max_value)
    return Target(values, loss, mean=mean, scale=scale, minimum=float(y.min()))


def _make_log_target(y: np.ndarray, loss: Loss) -> Target:
    minimum = float(y.min())
    if minimum < 0 or (minimum == 0 and not loss.allows_zero_target):
        raise InputError(
            f"`loss` {loss.name!r} requires y {'>=' if loss.allows_zero_target else '>'} 0, "
            f"got {minimum:g}. Choose another `loss`."
        )
    if not y.any():
        raise InputError(f"`loss` {loss.name!r} requires a positive value in y, got only zeros.")
    values = np.log(np.maximum(y / y.mean(), np.exp(MIN_LOG_TARGET)))
    return Target(values, loss, mean=float(np.log(y.mean())), minimum=minimum)


def validate_sample_weight(sample_weight: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Return `n_samples` finite, non-negative weights."""
    if sample_weight is None:
        return np.ones(n_samples)
    try:
        weights = np.asarray(sample_weight, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`sample_weight` must be numeric ({error}).") from error
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise InputError(f"`sample_weight` must have shape ({n_samples},), got {weights.shape}.")
    if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"`sample_weight` must be finite and >= 0, got {weights[~is_valid][0]}.")
    if not weights.any():
        raise InputError("`sample_weight` is zero for all rows. At least one must be positive.")
    return weights
