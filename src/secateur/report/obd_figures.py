"""The pruning article's plots: training loss in blue and control loss in red, as in the article."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

MAX_STEPS_WITH_MARKERS = 60


def make_loss_figure(
    after_retraining: np.ndarray,
    before_retraining: np.ndarray | None,
    x_label: str,
    baseline_losses: Mapping[str, float],
    events: Mapping[str, int],
) -> Figure:
    """Plot training and control losses of shape (n_steps, 2) against the pruning step.

    `baseline_losses` are horizontal lines and `events` vertical ones. If `before_retraining` is
    given, a second panel on the left interleaves it with `after_retraining`.
    """
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    n_panels = 1 if before_retraining is None else 2
    axes = figure.subplots(1, n_panels, sharey=True, squeeze=False)[0]
    left_ax, right_ax = axes[0], axes[-1]
    steps = np.arange(len(after_retraining))
    if before_retraining is not None:
        losses = np.stack([before_retraining, after_retraining], axis=1).reshape(-1, 2)
        half_steps = np.column_stack([steps - 0.5, steps]).ravel()
        _draw_losses(left_ax, half_steps[1:], losses[1:], baseline_losses)
    _draw_losses(right_ax, steps, after_retraining, baseline_losses)
    for name, step in events.items():
        right_ax.axvline(step, color="0.5", linewidth=0.8)
        transform = right_ax.get_xaxis_transform()
        right_ax.text(step, 1.01, name, ha="center", transform=transform, color="0.3")
    for ax in axes:
        ax.set_xlabel(x_label)
    left_ax.set_ylabel("Fraction of the maximum loss")
    left_ax.set_ylim(0, 1.08 * left_ax.dataLim.ymax or 1)
    handles, labels = right_ax.get_legend_handles_labels()
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a class label may contain "$"
    return figure


def _draw_losses(
    ax: Axes, steps: np.ndarray, losses: np.ndarray, baseline_losses: Mapping[str, float]
) -> None:
    marker = "." if len(steps) <= MAX_STEPS_WITH_MARKERS else ""
    training_losses, control_losses = losses.T
    ax.plot(steps, training_losses, color="tab:blue", marker=marker, label="Training")
    ax.plot(steps, control_losses, color="tab:red", marker=marker, label="Control")
    for (name, loss), linestyle in zip(baseline_losses.items(), cycle(("--", ":")), strict=False):
        ax.plot(steps[[0, -1]], [loss, loss], color="0.2", linestyle=linestyle, label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
