"""The top of a page: what the model is, its headline metrics, and the warnings."""

from collections.abc import Mapping, Sequence

from secateur.evaluation.comparison import Comparison
from secateur.evaluation.intervals import Estimate
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.scorecard import ScorecardClassifier
from secateur.report.charts.terms import TermPlotter
from secateur.report.metrics_table import (
    METRIC_NAMES,
    format_estimate,
    format_interval,
    format_point_estimate,
)
from secateur.report.pages.html import Block, Messages, Paragraph, Section, Statistic, Statistics
from secateur.report.sections.scorecard import get_event_index
from secateur.utils.formatting import format_count, format_list, quote_value

MAX_VISIBLE_MESSAGES = 4


def describe_model(model: PrunedMLP, plotter: TermPlotter) -> Paragraph:
    """Return what the model predicts, and what matters most."""
    classes = plotter.predictor.classes
    if not plotter.terms:
        return Paragraph(
            "The model is a constant: it reads no column, and gives every row the same prediction."
        )
    if classes is None:
        output = "the target"
    elif len(classes) == 2:
        negative, positive = map(
            quote_value, classes[::-1] if get_event_index(model) == 0 else classes
        )
        output = f"the probability of {positive} rather than {negative}"
    else:
        output = f"the probabilities of {len(classes):,} classes"
    model_name = "scorecard" if isinstance(model, ScorecardClassifier) else "model"
    ranked = dict.fromkeys(index for term in plotter.terms for index in term.column_indices)
    names = [plotter.predictor.encoder.columns[index].name for index in ranked]
    sentence = f"The {model_name} predicts {output} from "
    if len(names) <= 3:
        return Paragraph(f"{sentence}{format_list(names)}.")
    return Paragraph(
        f"{sentence}{len(names):,} columns, most importantly {format_list(names[:3])}."
    )


def build_statistics(
    model: PrunedMLP, scores: Mapping[str, Estimate], qualifier: str = "Held-out"
) -> Statistics:
    """Return the two main metrics among `scores`, and the size of the model."""
    costs = model.predictor_.costs
    has_costs = costs is not None and (costs != 1).any()
    metrics = ["auc", "cost" if has_costs else "accuracy", "r2", "rmse"]
    items = [
        Statistic(
            f"{qualifier} {_format_in_sentence(METRIC_NAMES[metric])}"
            if qualifier
            else METRIC_NAMES[metric],
            format_point_estimate(scores[metric]),
            f"95% CI {format_interval(scores[metric])}",
        )
        for metric in metrics
        if metric in scores
    ]
    constants = f"and {format_count(model.n_knots_, 'learned constant')}" if model.n_knots_ else ""
    items.append(Statistic("Weights", f"{model.n_weights_:,}", constants))
    n_used = len(model.used_features_)
    items.append(Statistic("Columns used", f"{n_used:,}", f"of {model.n_features_in_:,}"))
    return Statistics(items)


def _format_in_sentence(name: str) -> str:
    return name if name.isupper() else name.lower()


def build_warning_blocks(comparison: Comparison, messages: Sequence[str]) -> list[Block]:
    """Return an alert for each suspected leak, with the score without it, then other messages."""
    messages = [*comparison.warnings, *messages]
    alerts = []
    for leak in comparison.leaks:
        finding = f"column {quote_value(leak.column)} {leak.relation}"
        messages = [message for message in messages if finding not in message]
        alert = f"Possible target leakage: {finding}. Drop it if it is unknown at prediction time."
        if metric := next(iter(leak.scores), None):
            subject = "it" if len(comparison.leaks) == 1 else "the suspected columns"
            alert += (
                f" Without {subject}, the held-out {_format_in_sentence(METRIC_NAMES[metric])} is "
                f"{format_estimate(leak.scores[metric])}."
            )
        alerts.append(alert)
    blocks = build_message_blocks(messages)
    return [Messages(alerts, is_alert=True), *blocks] if alerts else blocks


def build_message_blocks(messages: Sequence[str]) -> list[Block]:
    """Return every distinct message. Those after the first few are collapsed.

    Only a message's first line is shown. Further lines give details of single rows.
    """
    distinct = list(dict.fromkeys(message.partition("\n")[0] for message in messages))
    if len(distinct) <= MAX_VISIBLE_MESSAGES + 1:
        return [Messages(distinct)] if distinct else []
    visible, hidden = distinct[:MAX_VISIBLE_MESSAGES], distinct[MAX_VISIBLE_MESSAGES:]
    return [Messages(visible), Section("More warnings", f"{len(hidden):,}", [Messages(hidden)])]
