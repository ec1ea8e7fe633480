"""The loss and the held-out metric against the number of weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from secateur.evaluation.intervals import Estimate
from secateur.mlp.estimator import PrunedMLP
from secateur.report.charts.classification import CHART_HEIGHT
from secateur.report.drawing.axes import make_linear_axis, make_log_axis, pad_range
from secateur.report.drawing.chart import Axis, Band, Chart, Line, Mark, Points
from secateur.report.drawing.colors import BLACK, BLUE, ORANGE

SPLITS = (("train", "Training", BLUE), ("validation", "Validation", ORANGE))


def build_path_chart(model: PrunedMLP, *, before_retraining: bool = False) -> Chart:
    """Return the training and validation losses after each pruning step and its retraining.

    With `before_retraining`, each line also passes through the loss before the retraining.
    """
    path = model.path_
    sizes = path["n_weights"].to_numpy()
    marks: list[Mark] = []
    for split, _, color in SPLITS:
        losses = path[f"{split}_loss"]
        if before_retraining:
            pairs = np.column_stack([path[f"{split}_loss_after_cut"].fillna(losses), losses])
            marks.append(Line(sizes.repeat(2), pairs.ravel(), color, width=1.2))
        else:
            marks.append(Line(sizes, losses.to_numpy(), color))
    # The limits ignore losses before retraining, since one spike would flatten the rest.
    y_limits = pad_range(path[["train_loss", "validation_loss"]], 0.15)
    y_axis = make_linear_axis(*y_limits, "Loss" if model.predictor_.classes is None else "Log loss")
    return Chart(
        _make_size_axis(sizes),
        y_axis,
        [*marks, _mark_size(model, y_axis)],
        "Loss before and after retraining" if before_retraining else "Loss during pruning",
        legend={name: color for _, name, color in SPLITS} | _label_size(model),
        height=CHART_HEIGHT,
    )


def build_size_chart(
    model: PrunedMLP, sizes: Sequence[int], estimates: Sequence[Estimate], metric_name: str
) -> Chart:
    """Return a held-out metric and its 95% interval at each of the increasing `sizes`."""
    values, lows, highs = np.transpose(estimates)
    # The limits ignore the constant model, which would flatten the differences between the rest.
    first = int(len(sizes) > 2 and sizes[0] < model.n_weights_)
    y_limits = pad_range([lows[first:], highs[first:]])
    y_axis = make_linear_axis(*y_limits, f"Held-out {metric_name}")
    return Chart(
        _make_size_axis(np.array([*sizes, model.n_weights_])),
        y_axis,
        [
            Band(sizes, lows, highs),
            Line(sizes, values),
            Points(sizes, values, diameter=5),
            _mark_size(model, y_axis),
        ],
        f"Held-out {metric_name} by size",
        legend={"With 95% interval": BLUE} | _label_size(model),
        height=CHART_HEIGHT,
    )


def _make_size_axis(sizes: np.ndarray) -> Axis:
    """Return a decreasing axis, so that pruning runs from left to right."""
    axis = make_log_axis(sizes.min() / 1.3, 1.3 * max(sizes.max(), 1), "Weights (log scale)")
    return replace(axis, start=axis.end, end=axis.start)


def _mark_size(model: PrunedMLP, y_axis: Axis) -> Line:
    return Line([model.n_weights_] * 2, [y_axis.start, y_axis.end], BLACK, width=1, dashed=True)


def _label_size(model: PrunedMLP) -> dict[str, str]:
    return {f"This model: {model.n_weights_:,}": BLACK}
