"""The choice of size: the held-out metric and the losses along the path, and the pruned weights."""

from secateur.evaluation.comparison import Comparison
from secateur.mlp.estimator import PrunedMLP
from secateur.report.charts.pruning_path import build_path_chart, build_size_chart
from secateur.report.metrics_table import METRIC_NAMES
from secateur.report.pages.html import Block, Caption, ChartGrid, Section, TableBlock

MAX_LISTED_WEIGHTS = 500


def build_pruning_blocks(model: PrunedMLP, comparison: Comparison | None = None) -> list[Block]:
    """Return the charts against size, and the table of pruned weights."""
    charts = [build_path_chart(model), build_path_chart(model, before_retraining=True)]
    caption = (
        "Pruning runs from left to right. The validation loss was used to "
        "choose the size and the weight decay, so it is optimistic."
    )
    summary = "loss against size"
    if comparison is not None and comparison.size_scores:
        sizes, estimates = zip(*comparison.size_scores, strict=True)
        metric_name = METRIC_NAMES[comparison.size_metric]
        charts.insert(0, build_size_chart(model, sizes, estimates, metric_name))
        summary = f"held-out {metric_name} against size"
    blocks: list[Block] = [ChartGrid([[chart] for chart in charts]), Caption(caption)]
    if (table := _build_pruned_weight_table(model)).rows:
        blocks.append(table)
    return [Section("Model size", summary, blocks)]


def _build_pruned_weight_table(model: PrunedMLP) -> TableBlock:
    pruned = model.cuts_
    pruned = pruned[pruned["step"] <= model.step_].join(model.path_, on="step")
    unit_names = _map_unit_names(model)
    rows = [
        [
            unit_names.get(weight["from"], weight["from"]),
            unit_names.get(weight["to"], weight["to"]),
            weight["layer"],
            f"{weight['n_weights']:,}",
            *(f"{weight[name]:.4g}" for name in ("saliency", "train_loss", "validation_loss")),
        ]
        for weight in pruned.tail(MAX_LISTED_WEIGHTS).to_dict("records")
    ]
    header = ["From", "To", "Layer", "Weights left", "Saliency", "Training loss", "Validation loss"]
    count = f"last {len(rows)} of {len(pruned):,}" if len(rows) < len(pruned) else f"{len(rows):,}"
    summary = f"The {count} pruned weights, with the losses after each step's retraining"
    return TableBlock(header, rows, summary, id="cuts", n_text_columns=2)


def _map_unit_names(model: PrunedMLP) -> dict[str, str]:
    """Map the units' names in the unpruned network to those with the diagram's name added."""
    names = [
        f"unit {layer}.{unit + 1}"
        for layer, coef in enumerate(model.coefs_[1:], 1)
        for unit in coef.any(axis=1).nonzero()[0]
    ]
    return {name: f"{name} (h{number})" for number, name in enumerate(names, 1)}
