"""The result of `compare_models`."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from secateur.evaluation.intervals import Estimate
from secateur.feature_selection.selector import SaliencySelector
from secateur.mlp.estimator import PrunedMLP

type SplitType = Literal["shuffled", "grouped", "time", "test"]


@dataclass(frozen=True)
class ModelEvaluation:
    """One model's held-out results. The size is that of the model trained on all rows."""

    n_weights: int
    n_columns: int
    predictions: np.ndarray  # (n_held_out,) numbers, or (n_held_out, n_classes) probabilities
    scores: dict[str, Estimate]


class Leak(NamedTuple):
    """A column that is suspected of target leakage."""

    column: str
    relation: str  # a phrase that continues the column's name
    scores: dict[str, Estimate]  # of the pruned network without all suspected columns


@dataclass(frozen=True)
class Comparison:
    """The model trained on all rows, and the held-out results of its procedure and baselines."""

    model: PrunedMLP
    selector: SaliencySelector | None  # fitted on all rows
    entries: dict[str, ModelEvaluation]  # "pruned", "unpruned", "linear" and "constant"
    # Of the held-out rows:
    y_true: np.ndarray  # numbers, or indices into `model.classes_`
    sample_weight: np.ndarray | None
    fold_ids: np.ndarray
    split: SplitType
    method: str  # sentences that describe how the rows were held out
    size_metric: str  # the headline metric's key in `scores`
    size_scores: list[tuple[int, Estimate]]  # the headline metric by increasing number of weights
    leaks: list[Leak] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
