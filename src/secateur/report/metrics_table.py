"""The formatting of held-out metrics, shared by the terminal and the HTML report."""

from secateur.evaluation.comparison import Comparison
from secateur.evaluation.intervals import Estimate
from secateur.mlp.scorecard import ScorecardClassifier
from secateur.report.text import choose_decimals

MODEL_NAMES = {
    "pruned": "Pruned network",
    "unpruned": "Unpruned network",
    "linear": "Linear model",
    "constant": "Best constant",
}
SCORECARD_NAMES = {"pruned": "Scorecard", "unpruned": "Unpruned scorecard"}
METRIC_NAMES = {
    "auc": "AUC",
    "gini": "Gini",
    "ks": "KS",
    "accuracy": "Accuracy",
    "cost": "Mean cost",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}
MAIN_METRICS = ("auc", "accuracy", "cost", "r2")  # these fit a terminal of 80 columns


def get_model_names(comparison: Comparison) -> dict[str, str]:
    """Return the display name of each of the comparison's entries."""
    is_scorecard = isinstance(comparison.model, ScorecardClassifier)
    return MODEL_NAMES | SCORECARD_NAMES if is_scorecard else MODEL_NAMES


def format_metrics_table(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """Return the header and a row for each model, with the main metrics and their intervals."""
    metrics = [metric for metric in MAIN_METRICS if metric in comparison.entries["pruned"].scores]
    model_names = get_model_names(comparison)
    rows = [
        [model_names[name], f"{entry.n_weights:,}", f"{entry.n_columns:,}"]
        + [format_estimate(entry.scores[metric]) for metric in metrics]
        for name, entry in comparison.entries.items()
    ]
    return ["", "Weights", "Columns", *(METRIC_NAMES[metric] for metric in metrics)], rows


def format_estimate(estimate: Estimate) -> str:
    """Return text such as "0.781 (0.75–0.81)"."""
    return f"{format_point_estimate(estimate)} ({format_interval(estimate)})"


def format_point_estimate(estimate: Estimate) -> str:
    return f"{estimate.value:z,.{_choose_metric_decimals(estimate)}f}"


def format_interval(estimate: Estimate) -> str:
    """Return the bounds with one decimal fewer than the value, unless they are close together."""
    _, low, high = estimate
    decimals = _choose_metric_decimals(estimate)
    if decimals and not 0 < high - low < 20 * 10**-decimals:
        decimals -= 1
    separator = " to " if low < 0 else "–"  # the dash is shorter, but confusing beside a minus
    return f"{low:z,.{decimals}f}{separator}{high:z,.{decimals}f}"


def _choose_metric_decimals(estimate: Estimate) -> int:
    """Return 3, except for an error in the units of a very large or very small target."""
    return choose_decimals(estimate.value) if estimate.low > 0 else 3
