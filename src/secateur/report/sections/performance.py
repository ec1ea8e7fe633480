"""Held-out performance: all metrics, the error charts, and the decile table."""

from collections.abc import Mapping

import numpy as np

from secateur.evaluation.comparison import Comparison
from secateur.evaluation.intervals import Estimate
from secateur.inspection.partial_dependence import sample_indices
from secateur.mlp.predictor import Predictor
from secateur.report.charts.classification import (
    ClassPredictions,
    build_calibration_chart,
    build_confusion_chart,
    build_cost_chart,
    build_roc_chart,
)
from secateur.report.charts.regression import (
    build_prediction_chart,
    build_residual_chart,
    split_by_quantile,
)
from secateur.report.metrics_table import (
    METRIC_NAMES,
    format_estimate,
    format_metrics_table,
)
from secateur.report.pages.html import BarCell, Block, Caption, ChartGrid, Heading, TableBlock
from secateur.report.text import choose_decimals
from secateur.utils.formatting import quote_value

MAX_PLOTTED_ROWS = 200_000
N_DECILES = 10


def build_score_blocks(comparison: Comparison) -> list[Block]:
    """Return the main metrics of the model and its baselines, and how the rows were held out."""
    costs = _describe_costs(comparison.model.predictor_)
    return [
        Heading("Held-out scores"),
        TableBlock(*format_metrics_table(comparison), id="scores"),
        Caption(f"{comparison.method} Parentheses give 95% intervals.{costs}"),
    ]


def _describe_costs(predictor: Predictor) -> str:
    classes, costs = predictor.classes, predictor.costs
    if classes is None or costs is None or (costs == 1).all():
        return ""
    items = [
        f"{cost:g} for {quote_value(label)}"
        for label, cost in zip(classes, costs, strict=True)
        if cost != 1
    ]
    if (costs == 1).any():
        items.append("otherwise 1")
    return f" Misclassification cost by true class: {', '.join(items)}."


def build_metric_table(scores_by_model: Mapping[str, Mapping[str, Estimate]]) -> TableBlock:
    """Return a row for each metric and a column for each model."""
    metrics = dict.fromkeys(metric for scores in scores_by_model.values() for metric in scores)
    rows = [
        [METRIC_NAMES[metric]]
        + [
            format_estimate(scores[metric]) if metric in scores else ""
            for scores in scores_by_model.values()
        ]
        for metric in metrics
    ]
    header = ["Metric", *scores_by_model]
    return TableBlock(header, rows, id="metrics")


def build_error_blocks(
    predictor: Predictor,
    y_true: np.ndarray,
    predictions: np.ndarray,
    sample_weight: np.ndarray | None,
    event_index: int | None = None,
) -> list[Block]:
    """Return charts and a decile table. They aggregate the rows, and show no single outcome.

    They show the class `event_index` of two. By default, the charts show the second class, and the
    table the minority class, since the lift of a majority class is always close to 1.
    """
    weights = np.ones(len(y_true)) if sample_weight is None else np.asarray(sample_weight, float)
    rows = np.flatnonzero(weights)
    blocks: list[Block] = []
    if len(rows) > MAX_PLOTTED_ROWS:
        rows = rows[sample_indices(len(rows), MAX_PLOTTED_ROWS)]
        blocks.append(Caption(f"What follows uses a sample of {len(rows):,} rows."))
    y_true, predictions, weights = y_true[rows], predictions[rows], weights[rows]
    if predictor.classes is None or predictor.costs is None:
        charts = [
            build_chart(y_true, predictions, weights, show_rows=False)
            for build_chart in (build_prediction_chart, build_residual_chart)
        ]
        deciles = _build_regression_deciles(y_true, predictions, weights)
    else:
        data = ClassPredictions(predictor.classes, predictor.costs, y_true, predictions, weights)
        if event_index == 0:
            data = data.swap_classes()
        charts = [build_roc_chart(data), build_calibration_chart(data), build_confusion_chart(data)]
        if data.is_binary:
            charts.append(build_cost_chart(data))
            is_second_rarer = np.average(data.y_true, weights=weights) <= 0.5
            shows_second = event_index is not None or is_second_rarer
            deciles = _build_lift_table(data if shows_second else data.swap_classes())
        else:
            deciles = _build_confidence_deciles(data)
    return [*blocks, ChartGrid([[chart] for chart in charts]), Heading("Deciles"), *deciles]


def _summarize_deciles(
    scores: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each decile's total weight, mean score and mean outcome, by decreasing score."""
    deciles = split_by_quantile(scores, weights, N_DECILES)[::-1]
    counts = np.array([weights[rows].sum() for rows in deciles])
    score_sums = np.array([weights[rows] @ scores[rows] for rows in deciles])
    outcome_sums = np.array([weights[rows] @ outcomes[rows] for rows in deciles])
    return counts, score_sums / counts, outcome_sums / counts


def _build_lift_table(data: ClassPredictions) -> list[Block]:
    """Return the deciles of the second class's probability."""
    is_event = data.y_true == 1
    counts, predicted, observed = _summarize_deciles(
        data.probabilities[:, 1], is_event, data.sample_weight
    )
    events = counts * observed
    lifts = observed * counts.sum() / (events.sum() or 1)
    gains = events.cumsum() / (events.sum() or 1)
    rows = [
        [
            index + 1,
            f"{counts[index]:,.0f}",
            f"{predicted[index]:.1%}",
            f"{observed[index]:.1%}",
            f"{gains[index]:.0%}",
            BarCell(f"{lifts[index]:.2f}", lifts[index] / (lifts.max() or 1)),
        ]
        for index in range(len(counts))
    ]
    header = ["Decile", "Rows", "Predicted", "Observed", "Cumulative gain", "Lift"]
    caption = Caption(
        f"Rows by decreasing probability of {quote_value(data.classes[1])}. The "
        "cumulative gain is the percentage of that class in this and all earlier deciles. The lift "
        "is the observed rate divided by the overall rate. Tied rows stay in one group."
    )
    return [TableBlock(header, rows, id="deciles"), caption]


def _build_confidence_deciles(data: ClassPredictions) -> list[Block]:
    is_correct = data.probabilities.argmax(axis=1) == data.y_true
    deciles = _summarize_deciles(data.probabilities.max(axis=1), is_correct, data.sample_weight)
    rows = [
        [number, f"{count:,.0f}", f"{confidence:.1%}", BarCell(f"{accuracy:.1%}", accuracy)]
        for number, (count, confidence, accuracy) in enumerate(zip(*deciles, strict=True), 1)
    ]
    return [
        TableBlock(["Decile", "Rows", "Predicted", "Correct"], rows, id="deciles"),
        Caption("Rows by decreasing probability of their most probable class."),
    ]


def _build_regression_deciles(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
) -> list[Block]:
    counts, predicted, observed = _summarize_deciles(y_pred, y_true, weights)
    largest = np.abs(observed).max() or 1
    decimals = choose_decimals(largest)
    header = ["Decile", "Rows", "Mean prediction", "Mean actual"]
    rows: list[list[object]] = [
        [
            index + 1,
            f"{counts[index]:,.0f}",
            f"{predicted[index]:z,.{decimals}f}",
            BarCell(f"{observed[index]:z,.{decimals}f}", observed[index] / largest),
        ]
        for index in range(len(counts))
    ]
    if y_true.min() >= 0 and y_true.any():  # a ratio needs a non-negative target
        header.append("Lift")
        for row, lift in zip(rows, observed / np.average(y_true, weights=weights), strict=True):
            row.append(f"{lift:.2f}")
    return [TableBlock(header, rows, id="deciles"), Caption("Rows by decreasing prediction.")]
