"""Target leakage: columns that determine the target, or that the target determines.

If variable A determines variable B, then rows that are adjacent when sorted by A differ far less
in B than random pairs of rows do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, get_array

type LeakRelation = Literal[
    "determines the target",
    "is determined by the target",
    "has values that occur in only one class",
]

SAMPLE_SIZE = 5_000
# Both tuned so that neither noise nor scikit-learn's easy data sets raise an alarm (see the tests).
MAX_RELATIVE_DISTANCE = 0.04  # between adjacent rows, relative to random pairs
MIN_EXPECTED_DISTANCE = 10  # summed over the pairs; with less, agreement is no evidence
# Heuristic thresholds of a one-sided leak. By chance, 20 rows are all in the rarer class with a
# probability below 10⁻⁶.
MIN_MARKED_ROWS = 20
MIN_MARKED_FRACTION = 0.25  # of the rarer class
MAX_MARKED_IMPURITY = 0.02  # marked rows of the other class, per marked row of the rarer class


@dataclass(frozen=True)
class _Variable:
    values: NDArray[np.float64]  # category codes, or ranks scaled to [0, 1]
    is_ordered: bool

    @classmethod
    def from_values(cls, values: np.ndarray, is_ordered: bool) -> Self:
        if is_ordered:
            return cls(pd.Series(values).rank(pct=True, na_option="top").to_numpy(), True)
        return cls(pd.factorize(values)[0].astype(float), False)

    def compute_mean_distance(self, first: NDArray[np.intp], second: NDArray[np.intp]) -> float:
        differences = np.abs(self.values[first] - self.values[second])
        return float(np.mean(2 * differences if self.is_ordered else differences > 0))


def find_leaks(
    columns: Mapping[str, ColumnValues], y: np.ndarray, is_classification: bool
) -> dict[str, LeakRelation]:
    """Return the columns that almost determine the target, or are almost determined by it."""
    # Shuffled, so that file order does not decide which tied rows are adjacent.
    rows = np.random.default_rng(0).permutation(len(y))[:SAMPLE_SIZE]
    target = _Variable.from_values(y[rows], is_ordered=not is_classification)
    leaks: dict[str, LeakRelation] = {}
    is_rare = None
    if is_classification and len((counts := np.unique_counts(y)).values) == 2:
        is_rare = y == counts.values[counts.counts.argmin()]
    for name, values in columns.items():
        if isinstance(values, CategoricalValues):
            column = _Variable.from_values(values.codes[rows], is_ordered=False)
        else:
            column = _Variable.from_values(values[rows], is_ordered=True)
        if _is_determined(target, by=column):
            leaks[name] = "determines the target"
        elif _is_determined(column, by=target):
            leaks[name] = "is determined by the target"
        elif is_rare is not None and _is_rare_class_marker(values, is_rare):
            leaks[name] = "has values that occur in only one class"
    return leaks


def _is_rare_class_marker(values: ColumnValues, is_rare: np.ndarray) -> bool:
    """Return whether some value, or any departure from the other class's mode, implies `is_rare`.

    An example is an amount recovered, which is 0 for every good loan. A pure tail of a continuous
    column does not count, since strong legitimate predictors have one.
    """
    codes, distinct = pd.factorize(get_array(values), use_na_sentinel=False)
    rare_counts = np.bincount(codes[is_rare], minlength=len(distinct))
    other_counts = np.bincount(codes[~is_rare], minlength=len(distinct))
    mode = other_counts.argmax()
    rare_counts = np.append(rare_counts, rare_counts.sum() - rare_counts[mode])
    other_counts = np.append(other_counts, other_counts.sum() - other_counts[mode])
    is_large = rare_counts >= max(MIN_MARKED_ROWS, MIN_MARKED_FRACTION * is_rare.sum())
    return bool((is_large & (other_counts <= MAX_MARKED_IMPURITY * rare_counts)).any())


def _is_determined(variable: _Variable, by: _Variable) -> bool:
    order = np.argsort(by.values, kind="stable")
    first, second = order[:-1], order[1:]
    if not by.is_ordered:
        is_same_category = by.values[first] == by.values[second]
        first, second = first[is_same_category], second[is_same_category]
    if 2 * len(first) < len(order):  # an identifier determines everything, but not for new rows
        return False
    rows = np.arange(len(order))
    random_distance = variable.compute_mean_distance(rows, np.roll(rows, 1))
    return (
        random_distance * len(first) >= MIN_EXPECTED_DISTANCE
        and variable.compute_mean_distance(first, second) <= MAX_RELATIVE_DISTANCE * random_distance
    )
