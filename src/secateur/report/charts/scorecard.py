"""A scorecard's points per bin, and the probability that each score stands for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from secateur.report.charts.bars import build_bar_chart
from secateur.report.drawing.axes import make_linear_axis, pad_range
from secateur.report.drawing.chart import Chart, Line, Rectangles, Text
from secateur.report.drawing.colors import BLUE, GRAY, LIGHT_GRAY
from secateur.report.text import format_label

N_SCORE_BINS = 20


def sort_by_point_range(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `table_` with the features that can move the score most first."""
    ranges = table.groupby("feature", sort=False)["points"].transform(np.ptp)
    return table.iloc[np.argsort(-ranges.to_numpy(), kind="stable")]


def build_points_chart(table: pd.DataFrame) -> Chart:
    """Return a bar for each row of `table_`. The color changes from one feature to the next."""
    table = sort_by_point_range(table)
    names = [
        f"{format_label(feature, 20)}: {format_label(label, 22)}"
        for feature, label in zip(table["feature"], table["bin"], strict=True)
    ]
    points = table["points"].tolist()
    colors = [GRAY if index % 2 else BLUE for index in pd.factorize(table["feature"])[0]]
    chart = build_bar_chart(names, points, "Points", colors)
    labels = [Text(max(x, 0), row, f" {x}", GRAY, "left", size=10) for row, x in enumerate(points)]
    return replace(chart, marks=[*chart.marks, *labels])


def build_score_chart(scores: np.ndarray, probabilities: np.ndarray, event_name: str) -> Chart:
    """Return the predicted probability of the event by score, over a histogram of the scores."""
    distinct_scores, rows = np.unique(scores, return_index=True)
    y_axis = make_linear_axis(0, 1.05 * probabilities.max(), f"P({format_label(event_name, 20)})")
    step = np.ceil((np.ptp(scores) + 1) / N_SCORE_BINS)
    counts, edges = np.histogram(
        scores, np.arange(scores.min(), scores.max() + step + 1, step) - 0.5
    )
    heights = 0.4 * y_axis.end * counts / counts.max()
    return Chart(
        make_linear_axis(*pad_range(edges, 0.01), "Score", min_step=1),
        y_axis,
        [
            Rectangles(edges[:-1], edges[1:], 0, heights, LIGHT_GRAY),
            Line(distinct_scores, probabilities[rows]),
        ],
        "Probability by score",
        legend={"Distribution of the scores": LIGHT_GRAY},
    )
