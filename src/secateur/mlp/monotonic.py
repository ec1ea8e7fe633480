"""Validation of monotonic constraints, before training and against the fitted model."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from secateur.mlp.objective import Objective
from secateur.nn.sparse_network import SparseNetwork
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import warn_about_data
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value

_MIN_OPPOSING_Z_SCORE = 3.1  # a one-sided p-value of 0.001

type MonotonicConstraints = Mapping[Hashable, int] | Sequence[int] | np.ndarray | None


def resolve_directions(
    monotonic_cst: MonotonicConstraints, table: InputTable, data: TrainingSet
) -> dict[int, int]:
    """Return the direction, 1 or −1, of each constrained column, by column index."""
    if monotonic_cst is None:
        return {}
    n_features = len(table.labels)
    if isinstance(monotonic_cst, Mapping):
        indices = table.find_columns(list(monotonic_cst), required_by="`monotonic_cst`")
        directions = dict(zip(indices, monotonic_cst.values(), strict=True))
    elif np.shape(monotonic_cst) == (n_features,):
        directions = dict(enumerate(monotonic_cst))
    else:
        raise InputError(
            f"`monotonic_cst` must be a dict or a list of {n_features} directions, "
            f"got {monotonic_cst!r}."
        )
    directions = {index: direction for index, direction in directions.items() if direction != 0}
    for index, direction in directions.items():
        name = quote_value(data.columns[index].name)
        if direction not in (1, -1):
            raise InputError(f"`monotonic_cst` must be 1, -1 or 0 for {name}, got {direction!r}.")
        if data.columns[index].column_type == "category":
            raise InputError(
                f"Column {name} is categorical, so it has no order for a monotonic constraint. "
                "Convert it to numbers, or remove the constraint."
            )
    if directions and data.target.n_outputs > 1:
        raise InputError(
            "Monotonic constraints require two classes or a numeric target, "
            f"got {data.target.n_outputs} classes. Remove the constraints."
        )
    return directions


def warn_about_opposed_constraints(
    directions: Mapping[int, int],
    data: TrainingSet,
    rows: np.ndarray,
    objective: Objective,
    network: SparseNetwork,
) -> None:
    """Warn about each constraint against which the residuals of `network` have a clear trend.

    This is a score test for adding the column's rank to the output. `objective` is on `rows`.
    """
    if not directions:
        return
    outputs, _ = objective.compute_outputs_and_losses(network)
    samples = objective.samples
    _, gradients = objective.loss.compute_losses_and_gradients(outputs, samples.targets.ravel())
    gradients = (gradients[0] * samples.weights.ravel())[: len(rows)].astype(float)
    for index, direction in directions.items():
        ranks = pd.Series(data.table[index]).iloc[rows].rank()
        scores = direction * gradients * (ranks - ranks.mean()).fillna(0).to_numpy()
        group_scores = np.bincount(data.group_ids[rows], scores)
        if scores.sum() > _MIN_OPPOSING_Z_SCORE * np.linalg.norm(group_scores):
            classes = data.target.classes
            output = "target" if classes is None else f"probability of {quote_value(classes[1])}"
            required, observed = (
                ("increase", "decrease") if direction > 0 else ("decrease", "increase")
            )
            warn_about_data(
                f"The monotonic constraint on {quote_value(data.columns[index].name)} opposes the "
                f"data: the {output} may only {required} with that column, but it {observed}s in "
                "the training rows, so the model loses that effect. Reverse or remove it."
            )
