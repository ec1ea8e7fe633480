"""The transforms from one typed column to one encoded feature."""

from dataclasses import dataclass, field, replace

import numpy as np

from secateur.preprocessing.column_types import CategoricalValues


def fill_missing(x: np.ndarray, fill_value: float) -> np.ndarray:
    """Return a copy of `x` with `fill_value` in place of NaN."""
    return np.where(np.isnan(x), fill_value, x)


@dataclass(frozen=True)
class ClipTransform:
    """x clipped to [low, high], with `fill_value` if missing. One knot makes it a hinge."""

    fill_value: float
    low: float
    high: float
    knots: int = 0  # how many of the two bounds are knots, not limits of the training range

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return fill_missing(x, self.fill_value).clip(self.low, self.high)


@dataclass(frozen=True)
class AsinhTransform:
    """asinh((x − center) / scale), with x as in `ClipTransform`, for skewed columns."""

    fill_value: float
    low: float
    high: float
    scale: float
    offset: float = 0.0  # of the center from `fill_value`
    knots: int = 0

    @property
    def center(self) -> float:
        return self.fill_value + self.offset

    def __call__(self, x: np.ndarray) -> np.ndarray:
        clipped = ClipTransform(self.fill_value, self.low, self.high)(x)
        return np.arcsinh((clipped - self.center) / self.scale)


@dataclass(frozen=True)
class PeriodicTransform:
    """|t − floor(t) − ½| with t = x / period + phase: a triangle wave; ¼ if x is missing."""

    period: float
    phase: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        cycles = x / self.period + self.phase
        return np.where(np.isnan(x), 0.25, np.abs(cycles - np.floor(cycles) - 0.5))


@dataclass(frozen=True)
class StepTransform:
    """1 where x > threshold, else 0. A missing x counts as `fill_value`."""

    fill_value: float
    threshold: float
    # Not stored: it only exempts the feature from monotonic constraints during training.
    is_special_code: bool = field(default=False, compare=False)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (fill_missing(x, self.fill_value) > self.threshold).astype(float)


@dataclass(frozen=True)
class MissingIndicator:
    """1 where a number or date is missing, else 0."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.isnan(x).astype(float)


@dataclass(frozen=True)
class CategoryMap:
    """The category's value in `table`, or 0. A one-hot feature has one entry."""

    table: dict[str, float]

    def __call__(self, x: CategoricalValues) -> np.ndarray:
        return np.array([self.table.get(category, 0.0) for category in x.categories])[x.codes]


type NumericTransform = (
    ClipTransform | AsinhTransform | PeriodicTransform | StepTransform | MissingIndicator
)
type Transform = NumericTransform | CategoryMap


def split_clipping(transform: NumericTransform) -> tuple[NumericTransform, float, float]:
    """Return (f, low, high) such that transform(x) = clip(f(x), low, high).

    An increasing function commutes with clipping, so the hinges of a column have the same f.
    """
    if not isinstance(transform, ClipTransform | AsinhTransform):
        return transform, -np.inf, np.inf
    unclipped = replace(transform, low=-np.inf, high=np.inf, knots=0)
    low, high = unclipped(np.array([transform.low, transform.high]))
    return unclipped, low, high
