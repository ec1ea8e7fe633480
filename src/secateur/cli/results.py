"""Results on tables, as terminal text and as JSON."""

import math
from collections.abc import Mapping

from secateur.cli.console import print_result, print_table
from secateur.cli.messages import current_invocation
from secateur.evaluation.comparison import Comparison
from secateur.evaluation.intervals import Estimate
from secateur.mlp.estimator import PrunedMLP
from secateur.report.metrics_table import METRIC_NAMES, format_estimate, format_metrics_table
from secateur.utils.formatting import format_count, format_list

MAX_PRINTED_COLUMNS = 30


def print_comparison(comparison: Comparison) -> None:
    """Print the metrics table, the score without suspected leaks, and the model."""
    print_table(*format_metrics_table(comparison))
    print_result(f"\n{comparison.method} In brackets: 95% confidence intervals.")
    if leaks := comparison.leaks:
        metric = comparison.size_metric
        print_result(
            f"Possible target leakage: without {format_list([leak.column for leak in leaks])}, "
            f"{METRIC_NAMES[metric]} is {format_estimate(leaks[0].scores[metric])}."
        )
    if comparison.model.used_features_:
        print_model(comparison.model)
    else:
        print_result("No column predicted the target better than chance: the model is a constant.")


def print_model(model: PrunedMLP) -> None:
    """Print the model's size, and its scorecard or its terms."""
    size = format_count(model.n_weights_, "weight")
    if model.n_knots_:
        size += f" and {format_count(model.n_knots_, 'learned constant')}"
    print_result(f"The model has {size}, on {format_count(len(model.used_features_), 'column')}.")
    if model.predictor_.points_scale is not None:
        _print_scorecard(model)
    elif model.used_features_:
        _print_terms(model)


def _print_terms(model: PrunedMLP) -> None:
    predictor, importances = model.predictor_, model.feature_importances_
    names = [column.name for column in predictor.encoder.columns]
    ranked = sorted(predictor.used_columns, key=lambda index: -importances[index])
    rows = [(names[index], f"{importances[index]:z.1%}") for index in ranked]
    print_result("")
    print_table(["Column", "Saliency"], rows[:MAX_PRINTED_COLUMNS])
    if n_omitted := len(rows[MAX_PRINTED_COLUMNS:]):
        print_result(f"The report lists the other {format_count(n_omitted, 'column')}.")
    interactions = [term for term in predictor.term_features if len(term) > 1]
    if not interactions:
        print_result("\nThe model is additive: its score is a sum of one term per column.")
        return
    print_result("\nIts score is a sum of one term per column, and of these interactions:")
    for term in interactions:
        print_result("  " + " × ".join(names[index] for index in term))


def _print_scorecard(model: PrunedMLP) -> None:
    table = model.table_
    is_first_bin = table["feature"] != table["feature"].shift()
    rows = [
        (
            row.feature if is_first else "",
            row.bin,
            f"{row.count:,.0f}",
            _format_rate(row.event_rate),
            row.points,
        )
        for is_first, row in zip(is_first_bin, table.itertuples(), strict=True)
    ]
    print_result("")
    print_table(["Column", "Bin", "Count", "Event rate", "Points"], rows)


def _format_rate(rate: float) -> str:
    return "" if math.isnan(rate) else f"{rate:.1%}"


def summarize_model(model: PrunedMLP) -> dict[str, object]:
    """Return the model's size and columns, for `--json`."""
    return {
        "n_weights": model.n_weights_,
        "n_knots": model.n_knots_,
        "used_features": model.used_features_,
    }


def summarize_comparison(comparison: Comparison, n_rows: int) -> dict[str, object]:
    """Return the object that `fit --json` prints."""
    entries = comparison.entries
    return {
        "rows": n_rows,
        **summarize_model(comparison.model),
        "terms": comparison.model.term_features_,
        "test": get_values(entries["pruned"].scores),
        "test_rows": len(comparison.y_true),
        "split": comparison.split,
        "models": {
            name: {"n_weights": entry.n_weights, "n_features": entry.n_columns}
            | get_intervals(entry.scores)
            for name, entry in entries.items()
        },
        "sizes": [
            {"n_weights": n_weights, comparison.size_metric: score._asdict()}
            for n_weights, score in comparison.size_scores
        ],
        "leaks": [
            {"column": leak.column, "test_without": get_values(leak.scores)}
            for leak in comparison.leaks
        ],
        "warnings": current_invocation.get().warnings,
    }


def get_values(scores: Mapping[str, Estimate]) -> dict[str, float]:
    """Return each metric's value."""
    return {name: score.value for name, score in scores.items()}


def get_intervals(scores: Mapping[str, Estimate]) -> dict[str, dict[str, float]]:
    """Return each metric's `value`, `low` and `high`."""
    return {name: score._asdict() for name, score in scores.items()}
