"""Horizontal bar charts, and the saliency of each column."""

from collections.abc import Sequence

import numpy as np

from secateur.mlp.estimator import PrunedMLP
from secateur.report.drawing.axes import make_category_axis, make_linear_axis, pad_range
from secateur.report.drawing.chart import Chart, Rectangles
from secateur.report.drawing.colors import BLUE, ORANGE
from secateur.report.text import format_label

MAX_BARS = 30
ROW_HEIGHT = 17
AXIS_HEIGHT = 44
BAR_HALF_WIDTH = 0.36  # as a fraction of the row


def build_bar_chart(
    names: Sequence[str], values: Sequence[float], label: str, colors: str | Sequence[str] = BLUE
) -> Chart:
    """Return a bar for each name, from top to bottom."""
    low, high = pad_range([0, *values])
    x_axis = make_linear_axis(low if min(values, default=0) < 0 else 0, high, label)
    y_axis = make_category_axis([format_label(name, 44) for name in names], reverse=True)
    rows = np.arange(len(names))
    bars = Rectangles(0, values, rows - BAR_HALF_WIDTH, rows + BAR_HALF_WIDTH, colors)
    return Chart(x_axis, y_axis, [bars], width=470, height=AXIS_HEIGHT + ROW_HEIGHT * len(names))


def build_saliency_chart(model: PrunedMLP) -> Chart:
    """Return each used column's fraction of the saliency, then each missing indicator's."""
    encoder = model.predictor_.encoder
    value_importances = model.feature_importances_ - model.gap_importances_
    names, percentages, colors = [], [], []
    for importances, is_included, suffix, color in (
        (value_importances, ~encoder.is_missing_indicator, "", BLUE),
        (model.gap_importances_, encoder.is_missing_indicator, " is missing", ORANGE),
    ):
        indices = np.array(encoder.get_feature_indices(np.flatnonzero(is_included)), int)
        for index in indices[np.argsort(-importances[indices], kind="stable")][:MAX_BARS]:
            names.append(encoder.columns[index].name + suffix)
            percentages.append(100 * importances[index])
            colors.append(color)
    return build_bar_chart(names, percentages, "Percentage of the total saliency", colors)
