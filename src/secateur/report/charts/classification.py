"""ROC, calibration, cost and confusion charts."""

from dataclasses import dataclass

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from secateur.evaluation.intervals import Z_95
from secateur.mlp.predictor import predict_min_cost_class
from secateur.report.charts.sampling import resample_by_weight
from secateur.report.drawing.axes import make_category_axis, make_linear_axis, make_probability_axis
from secateur.report.drawing.chart import Chart, Line, Mark, Points, Rectangles, Text
from secateur.report.drawing.colors import (
    BLACK,
    BLUE,
    GRAY,
    LIGHT_GRAY,
    WHITE,
    compute_diverging_colors,
    get_class_color,
)
from secateur.report.text import format_label

MAX_CLASSES = 20
MAX_ROC_POINTS = 300
MAX_CALIBRATION_BINS = 10
MIN_ROWS_PER_BIN = 15
CHART_HEIGHT = 250
DIAGONAL = Line([0, 1], [0, 1], GRAY, width=1, dashed=True)


@dataclass(frozen=True)
class ClassPredictions:
    """Predicted probabilities beside the true classes."""

    classes: np.ndarray
    costs: np.ndarray  # of misclassifying each class
    y_true: np.ndarray  # indices into `classes`
    probabilities: np.ndarray  # (n_samples, n_classes)
    sample_weight: np.ndarray

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    def predict_classes(self) -> np.ndarray:
        return predict_min_cost_class(self.probabilities, self.costs)

    def swap_classes(self) -> ClassPredictions:
        """Return a binary problem with its first class as the second, which the charts show."""
        return ClassPredictions(
            self.classes[::-1],
            self.costs[::-1],
            1 - self.y_true,
            self.probabilities[:, ::-1],
            self.sample_weight,
        )

    def find_frequent_classes(self) -> list[int]:
        """Return the indices of up to `MAX_CLASSES` classes, in their original order."""
        counts = np.bincount(self.y_true, self.sample_weight, len(self.classes))
        return sorted(np.argsort(-counts, kind="stable")[:MAX_CLASSES].tolist())


def build_roc_chart(data: ClassPredictions) -> Chart:
    """Return the ROC curve of the second class, or each class's curve against the rest."""
    marks: list[Mark] = []
    legend = {}
    for index in [1] if data.is_binary else data.find_frequent_classes():
        is_positive = data.y_true == index
        if is_positive.all() or not is_positive.any():
            continue
        false_positive_rate, true_positive_rate, _ = roc_curve(
            is_positive, data.probabilities[:, index], sample_weight=data.sample_weight
        )
        arc_length = false_positive_rate + true_positive_rate
        points = np.unique(np.searchsorted(arc_length, np.linspace(0, 2, MAX_ROC_POINTS)))
        color = BLUE if data.is_binary else get_class_color(index)
        marks.append(Line(false_positive_rate[points], true_positive_rate[points], color))
        if not data.is_binary:
            legend[format_label(data.classes[index], 20)] = color
    if not marks:
        marks.append(Text(0.5, 0.8, "These rows contain only one class.", GRAY))
    elif data.is_binary:
        counts = _compute_confusion_counts(data)
        negative_rate, positive_rate = counts[:, 1] / counts.sum(axis=1)
        marks.append(Points(negative_rate, positive_rate, BLACK, diameter=8))
        legend["Operating point"] = BLACK
    return Chart(
        make_probability_axis("False positive rate"),
        make_probability_axis("True positive rate"),
        [*marks, DIAGONAL],
        f"ROC of {format_label(data.classes[1])}"
        if data.is_binary
        else "ROC, one against the rest",
        legend=legend,
        height=CHART_HEIGHT,
    )


def build_calibration_chart(data: ClassPredictions) -> Chart:
    """Return the reliability diagram of the second class, or of the most probable class."""
    n_samples = len(data.y_true)
    indices = np.ones(n_samples, int) if data.is_binary else data.probabilities.argmax(axis=1)
    confidence = data.probabilities[np.arange(n_samples), indices]
    is_observed = data.y_true == indices
    n_bins = int(np.clip(n_samples // MIN_ROWS_PER_BIN, 1, MAX_CALIBRATION_BINS))
    rows = resample_by_weight(data.sample_weight)  # `calibration_curve` takes no weights
    frequency, probability = calibration_curve(
        is_observed[rows], confidence[rows], pos_label=True, n_bins=n_bins, strategy="quantile"
    )
    rows_per_bin = n_samples / len(probability)
    margin = Z_95 * np.sqrt((probability * (1 - probability)).clip(0) / rows_per_bin)
    low, high = (probability - margin).clip(0), (probability + margin).clip(0, 1)
    limit = min(1.1 * max(high.max(), frequency.max(), 1e-6), 1.02)  # rare classes need a zoom
    name = format_label(data.classes[1], 20) if data.is_binary else "most probable class"
    return Chart(
        make_linear_axis(-0.02 * limit, limit, f"P({name})"),
        make_linear_axis(-0.02 * limit, limit, "Observed frequency"),
        [
            Rectangles(probability - limit / 120, probability + limit / 120, low, high, LIGHT_GRAY),
            DIAGONAL,
            Line(probability, frequency, width=1.5),
            Points(probability, frequency),
        ],
        "Calibration",
        legend={"95% range if calibrated": LIGHT_GRAY},
        height=CHART_HEIGHT,
    )


def build_cost_chart(data: ClassPredictions) -> Chart:
    """Return the mean cost of predicting the second of two classes above each threshold."""
    false_positive_cost, false_negative_cost = data.costs
    decision_threshold = false_positive_cost / (false_positive_cost + false_negative_cost)
    thresholds = np.union1d(np.linspace(0, 1, 201), decision_threshold)
    # A row is predicted negative at this threshold index and at every later one.
    first_negative = np.searchsorted(thresholds, data.probabilities[:, 1].clip(0, 1))
    true_negatives, false_negatives = (
        np.bincount(first_negative, data.sample_weight * is_class, len(thresholds)).cumsum()
        for is_class in (data.y_true == 0, data.y_true == 1)
    )
    false_positives = true_negatives[-1] - true_negatives
    total_cost = false_positive_cost * false_positives + false_negative_cost * false_negatives
    mean_cost = total_cost / data.sample_weight.sum()
    y_axis = make_linear_axis(0, 1.05 * mean_cost.max() or 1, "Mean cost")
    return Chart(
        make_probability_axis(f"Threshold on P({format_label(data.classes[1], 20)})"),
        y_axis,
        [
            Line(thresholds, mean_cost),
            Line([decision_threshold] * 2, [0, y_axis.end], BLACK, width=1, dashed=True),
        ],
        "Cost by threshold",
        legend={f"Decision threshold, {decision_threshold:.3g}": BLACK},
        height=CHART_HEIGHT,
    )


def build_confusion_chart(data: ClassPredictions) -> Chart:
    """Return the confusion matrix, shaded by the fraction of each true class."""
    indices = data.find_frequent_classes()
    counts = _compute_confusion_counts(data)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    counts, fractions = counts[np.ix_(indices, indices)], fractions[np.ix_(indices, indices)]
    rows, columns = np.indices(counts.shape)
    colors = compute_diverging_colors(fractions)
    marks: list[Mark] = [Rectangles(columns - 0.5, columns + 0.5, rows - 0.5, rows + 0.5, colors)]
    for row, column in np.argwhere(counts):
        color = WHITE if fractions[row, column] > 0.65 else BLACK
        marks.append(Text(column, row, f"{counts[row, column]:,.0f}", color))
    names = [format_label(data.classes[index], 16) for index in indices]
    return Chart(
        make_category_axis(names, "Predicted class"),
        make_category_axis(names, "True class", reverse=True),
        marks,
        "Confusion matrix",
        width=max(Chart.width, 130 + 38 * len(names)),
        height=max(CHART_HEIGHT, 50 + 22 * len(names)),
    )


def _compute_confusion_counts(data: ClassPredictions) -> np.ndarray:
    return confusion_matrix(
        data.y_true,
        data.predict_classes(),
        labels=np.arange(len(data.classes)),
        sample_weight=data.sample_weight,
    )
