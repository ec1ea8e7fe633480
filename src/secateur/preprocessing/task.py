"""Task inference: whether a target is for classification or for regression."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from secateur.preprocessing.targets import MAX_CLASSES

type Task = Literal["classification", "regression"]

# Heuristics for integer class labels, chosen by judgement and not tuned. Integers are labels if
# there are few distinct values, or if even the rarest value is frequent.
MAX_FEW_CLASSES = 20
MIN_MEAN_CLASS_SIZE = 4
MIN_RAREST_CLASS_SIZE = 5
MIN_RAREST_TO_MEAN_RATIO = 0.25


def infer_task(y: ArrayLike, *, integer_classes: bool = False) -> Task:
    """Return the task for the target `y`, which has no missing values.

    Text, booleans, a pandas `Categorical` and any two distinct numbers are class labels. With
    `integer_classes`, so are integers that are few or evenly distributed, and two numbers are
    labels only if they are integers.
    """
    target = pd.Series(y).infer_objects()
    if types.is_bool_dtype(target) or not types.is_numeric_dtype(target):
        return "classification"
    if integer_classes:
        return "classification" if _has_integer_labels(target.to_numpy()) else "regression"
    return "classification" if target.nunique() <= 2 else "regression"


def _has_integer_labels(y: np.ndarray) -> bool:
    counts = np.unique(y, return_counts=True)[1]
    if (y % 1).any() or len(counts) > MAX_CLASSES:
        return False
    has_few_values = len(counts) <= max(2, min(MAX_FEW_CLASSES, len(y) / MIN_MEAN_CLASS_SIZE))
    min_count = max(MIN_RAREST_CLASS_SIZE, MIN_RAREST_TO_MEAN_RATIO * counts.mean())
    return bool(has_few_values or counts.min() >= min_count)
