"""Axis limits and ticks for numbers, dates, proportions and categories."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from secateur.preprocessing.column_types import SECONDS_PER_DAY
from secateur.report.drawing.chart import Axis

MAX_TICK_CHARACTERS = 26  # in total, along one axis of a chart of the default width
DATE_TICK_COUNTS = {"Y": 5, "M": 3, "D": 2, "m": 4, "s": 3}  # the most that fit, by NumPy date unit
SI_PREFIXES = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k"}


def format_tick(value: float, axis_maximum: float = 0) -> str:
    """Return a short number, such as 250k or −0.5. On an axis that reaches 10k, 5000 is 5k."""
    text = f"{value:z.10g}"
    if 1e3 <= abs(value) < 1e15 and max(abs(value), axis_maximum) >= 1e4:
        unit = next(unit for unit in SI_PREFIXES if abs(value) >= unit)
        text = min(f"{value / unit:.14g}{SI_PREFIXES[unit]}", f"{value:.14g}", key=len)
    return text.replace("-", "−")


def compute_ticks(low: float, high: float, max_count: int = 6, min_step: float = 0) -> list[float]:
    """Return at most `max_count` multiples of 1, 2 or 5 × 10ⁿ in [low, high]."""
    magnitude = 10.0 ** math.floor(math.log10(max((high - low) / max_count, min_step)))
    for step in (magnitude * factor for factor in (1, 2, 5, 10, 20)):
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        if len(multiples) <= max_count:
            break
    return [multiple * step for multiple in multiples]


def pad_range(values: ArrayLike, padding: float = 0.05) -> tuple[float, float]:
    """Return the range of the finite values, widened on each side by `padding` times its width."""
    array = np.asarray(values, float)
    finite = array[np.isfinite(array)] if np.isfinite(array).any() else np.zeros(1)
    low, high = float(finite.min()), float(finite.max())
    is_constant = high - low <= 1e-13 * abs(high)
    margin = (abs(high) or 1) / 2 if is_constant else padding * (high - low)
    return low - margin, high + margin


def make_linear_axis(
    low: float, high: float, label: str = "", min_step: float = 0, max_ticks: int = 7
) -> Axis:
    """Return an axis with as many round ticks as fit."""
    for max_count in range(max_ticks, 1, -1):
        ticks = _label_ticks(compute_ticks(low, high, max_count, min_step))
        if sum(map(len, ticks.values())) <= MAX_TICK_CHARACTERS:
            break
    return Axis(low, high, ticks, label)


def make_log_axis(low: float, high: float, label: str = "", linear_width: float = 1) -> Axis:
    """Return an axis that is logarithmic above `linear_width`, and so can include 0."""
    exponents = range(math.floor(math.log10(linear_width)), math.ceil(math.log10(high)) + 1)
    for factors, stride in (((1, 2, 5), 1), ((1, 3), 1), ((1,), 1), ((1,), len(exponents) // 3)):
        values = [factor * 10.0**power for power in exponents[::stride] for factor in factors]
        ticks = [0.0, *(value for value in values if value >= linear_width)]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) <= 6:
            break
    return Axis(low, high, _label_ticks(ticks), label, linear_width)


def _label_ticks(ticks: Sequence[float]) -> dict[float, str]:
    return {tick: format_tick(tick, max(map(abs, ticks))) for tick in ticks}


def make_date_axis(low: float, high: float) -> Axis:
    """Return an axis of days since 1970, with ticks at the start of years, months, days or less."""
    limits = np.array([low * SECONDS_PER_DAY - 1, high * SECONDS_PER_DAY]).astype("datetime64[s]")
    for unit, max_count in DATE_TICK_COUNTS.items():
        first, last = limits.astype(f"datetime64[{unit}]").astype(int)
        step = max(math.ceil((last - first) / max_count), 1)
        dates = np.arange(first + 1, last + 1, step).astype(f"datetime64[{unit}]")
        if len(dates) >= 2:
            break
    days = dates.astype("datetime64[s]").astype(float) / SECONDS_PER_DAY
    labels = [str(date).rpartition("T")[-1] for date in dates]
    return Axis(low, high, dict(zip(days, labels, strict=True)))


def make_probability_axis(label: str) -> Axis:
    return make_linear_axis(-0.02, 1.02, label)


def make_category_axis(names: Sequence[str], label: str = "", *, reverse: bool = False) -> Axis:
    """Return an axis with `names[i]` at i. On a y axis, `reverse` puts the first name on top."""
    start, end = -0.5, max(len(names), 1) - 0.5
    ticks = {float(index): name for index, name in enumerate(names)}
    return Axis(end, start, ticks, label) if reverse else Axis(start, end, ticks, label)
