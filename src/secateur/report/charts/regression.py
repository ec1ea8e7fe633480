"""Charts of a regression's errors, and the grouping of rows by their prediction."""

from dataclasses import replace

import numpy as np

from secateur.inspection.partial_dependence import sample_indices
from secateur.report.charts.classification import CHART_HEIGHT, MIN_ROWS_PER_BIN
from secateur.report.drawing.axes import make_linear_axis, pad_range
from secateur.report.drawing.chart import Band, Chart, Line, Mark, Points
from secateur.report.drawing.colors import BLUE, GRAY, ORANGE

MAX_POINTS = 3000
MAX_BINS = 20
BAND_QUANTILES = (0.1, 0.25, 0.75, 0.9)


def split_by_quantile(
    scores: np.ndarray, sample_weight: np.ndarray, max_bins: int
) -> list[np.ndarray]:
    """Return the row indices of bins of about equal weight, by increasing score.

    Equal scores share a bin. A bin has at least `MIN_ROWS_PER_BIN` rows, if there are that many,
    so that its mean does not disclose an individual's outcome.
    """
    order = np.argsort(scores, kind="stable")
    n_bins = int(np.clip(len(scores) // MIN_ROWS_PER_BIN, 1, max_bins))
    cumulative_weight = np.cumsum(sample_weight[order])
    last_rows = np.searchsorted(
        cumulative_weight, cumulative_weight[-1] * np.arange(1, n_bins) / n_bins
    )
    boundaries = [0]
    for boundary in np.searchsorted(scores[order], scores[order[last_rows]], "right"):
        if boundaries[-1] + MIN_ROWS_PER_BIN <= boundary <= len(scores) - MIN_ROWS_PER_BIN:
            boundaries.append(boundary)
    return np.split(order, boundaries[1:])


def build_prediction_chart(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray, *, show_rows: bool
) -> Chart:
    """Return the true value against the prediction: as single rows, or else as quantile bands."""
    chart = _build_chart(
        y_pred, y_true, sample_weight, "Actual value", slope=1, show_rows=show_rows
    )
    return replace(chart, title="Actual against predicted")


def build_residual_chart(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray, *, show_rows: bool
) -> Chart:
    """Return the residual against the prediction: as single rows, or else as quantile bands."""
    chart = _build_chart(
        y_pred, y_true - y_pred, sample_weight, "Actual − predicted", slope=0, show_rows=show_rows
    )
    return replace(chart, title="Residuals")


def _build_chart(
    x: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    y_label: str,
    *,
    slope: float,
    show_rows: bool,
) -> Chart:
    """Return y against x with its binned mean, and a reference line y = slope · x."""
    bins = split_by_quantile(x, sample_weight, MAX_BINS)
    mean_x, mean_y = (
        np.array([np.average(values[rows], weights=sample_weight[rows]) for rows in bins])
        for values in (x, y)
    )
    marks: list[Mark]
    legend = {"Mean": ORANGE}
    if show_rows:
        rows = np.union1d(sample_indices(len(x), MAX_POINTS), [y.argmin(), y.argmax()])
        opacity = float(np.clip(12 / np.sqrt(len(rows)), 0.2, 0.8))
        marks = [Points(x[rows], y[rows], diameter=4, opacity=opacity)]
        x_limits, y_limits = pad_range(x), pad_range(y)
    else:
        quantiles = np.transpose([np.quantile(y[rows], BAND_QUANTILES) for rows in bins])
        outer_low, inner_low, inner_high, outer_high = quantiles
        marks = [Band(mean_x, outer_low, outer_high), Band(mean_x, inner_low, inner_high)]
        legend["Middle 50% and 80%"] = BLUE
        x_limits, y_limits = pad_range(mean_x), pad_range([*quantiles, mean_y, slope * mean_x])
    marks += [
        Line(x_limits, slope * np.array(x_limits), GRAY, width=1, dashed=True),
        Line(mean_x, mean_y, ORANGE),
        Points(mean_x, mean_y, ORANGE, diameter=4),
    ]
    x_axis = make_linear_axis(*x_limits, "Prediction")
    y_axis = make_linear_axis(*y_limits, y_label)
    return Chart(x_axis, y_axis, marks, legend=legend, height=CHART_HEIGHT)
