"""95% confidence intervals from each sample's influence on a metric.

Influences are summed within groups, because the samples of one group are not independent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Z_95 = 1.96  # the 97.5% quantile of the standard normal distribution
MIN_STANDARD_ERROR = 1e-12  # anything smaller is rounding error


class Estimate(NamedTuple):
    """A metric and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def transform(self, scale: float, offset: float = 0.0) -> Estimate:
        """Return the estimate of `scale * metric + offset`."""
        low, high = sorted((scale * self.low + offset, scale * self.high + offset))
        return Estimate(scale * self.value + offset, low, high)


def compute_wilson_interval(value: float, standard_error: float, n_samples: int) -> Estimate:
    """Return the Wilson interval for the effective sample size that `standard_error` implies.

    A perfect score has a standard error of 0, and then `n_samples` is used instead.
    """
    value = round(float(value), 12)  # so that a perfect score is exactly 1, despite summation error
    variance = value * (1 - value)
    if standard_error > MIN_STANDARD_ERROR and variance:
        correction = Z_95**2 * standard_error**2 / variance
    else:
        correction = Z_95**2 / n_samples
    center = (value + correction / 2) / (1 + correction)
    half_width = float(np.sqrt(correction * variance + correction**2 / 4)) / (1 + correction)
    return Estimate(value, max(center - half_width, 0.0), min(center + half_width, 1.0))


def compute_log_interval(value: float, relative_error: float) -> Estimate:
    """Return the interval of a non-negative metric whose logarithm is about normal."""
    factor = float(np.exp(Z_95 * relative_error))
    return Estimate(float(value), float(value) / factor, float(value) * factor)


def add_period_variance(
    pooled: Estimate, periods: Sequence[Estimate], maximum: float = np.inf
) -> Estimate:
    """Widen the interval of a non-negative metric so that it covers one more period.

    This is the prediction interval of a random-effects model: the variance between `periods` beyond
    their sampling variance is added. A metric with no `maximum` is treated on the log scale.
    """
    is_logarithmic = maximum == np.inf
    estimates = np.array([pooled, *periods])
    if len(periods) < 2 or (is_logarithmic and not estimates.all()):
        return pooled
    if is_logarithmic:
        estimates = np.log(estimates)
    (value, low, high), (values, lows, highs) = estimates[0], estimates[1:].T
    sampling_variance = np.mean(((highs - lows) / (2 * Z_95)) ** 2)
    period_variance = max(values.var(ddof=1) - sampling_variance, 0)
    margin = stdtrit(len(periods) - 1, 0.975) * np.sqrt(period_variance * (1 + 1 / len(periods)))
    bounds = value - np.hypot(value - low, margin), value + np.hypot(high - value, margin)
    low, high = np.exp(bounds) if is_logarithmic else np.clip(bounds, 0, maximum)
    return Estimate(pooled.value, float(low), float(high))
