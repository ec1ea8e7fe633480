"""The pruning experiment's results as tables, as a page and as JSON."""

from collections.abc import Mapping, Sequence

import numpy as np

from secateur.articles.obd import Experiment, Score
from secateur.articles.obd_pruning import PruningStep
from secateur.articles.obd_training import list_weight_addresses
from secateur.report.obd_figures import make_loss_figure
from secateur.report.pages.html import Block, FigureBlock, Heading, Paragraph, TableBlock

TITLE = "Optimal Brain Damage, as in the article"
MAX_UNFOLDED_STEPS = 30


def describe_setup(experiment: Experiment) -> str:
    """Return a paragraph on the data, the network and the costs."""
    problem = experiment.problem
    sizes = ", ".join(f"{len(y):,} {split}" for split, (_, y) in problem.splits.items())
    costs = " and ".join(f'{cost:g} for "{label}"' for label, cost in problem.costs.items())
    architecture = "-".join(map(str, experiment.widths))
    return (
        f"{problem.description}: {sizes} rows, and a {architecture} network. The "
        f"misclassification cost is {costs}. Losses are fractions of the maximum loss."
    )


def describe_scores(experiment: Experiment) -> str:
    """Return a paragraph on which scores are unbiased."""
    if experiment.stop_index is None:
        sentences = [
            f"The control loss never increased twice in a row in "
            f"{len(experiment.weight_steps) - 1} steps, so the article's stopping rule did not "
            "apply. The control rows were not used for model selection."
        ]
    else:
        sentences = [
            "* The stop was selected on the control rows, so its control loss is biased. They "
            "were not used to select the other models."
        ]
    if "fresh" in experiment.problem.splits:
        sentences.append("The fresh rows are an independent test set.")
    sentences.append("± is a 95% interval. The mean cost is per control row.")
    return " ".join(sentences)


def build_score_table(experiment: Experiment) -> TableBlock:
    """Return a row for each model."""
    has_test_set = "fresh" in experiment.problem.splits
    header = ["Model", "Weights", "Training", "Control", "Mean cost"]
    if has_test_set:
        header.append("Fresh")
    rows = []
    for score in experiment.scores.values():
        row = [
            f"{score.name} *" if score.chosen_by_control else score.name,
            "" if score.n_weights is None else score.n_weights,
            f"{score.losses['training']:.1%}",
            f"{score.losses['control']:.1%} ± {100 * score.margin:4.1f}",
            f"{score.mean_cost:.3f}",
        ]
        if has_test_set:
            row.append(f"{score.losses['fresh']:.1%}")
        rows.append(row)
    return TableBlock(header, rows, id="scores")


def build_weight_table(
    experiment: Experiment, last_index: int | None, summary: str = ""
) -> TableBlock:
    """Return the pruning steps up to and including `last_index`, or all if it is None."""
    addresses = list_weight_addresses(experiment.widths)
    steps = experiment.weight_steps[: None if last_index is None else last_index + 1]
    rows = []
    for index, step in enumerate(steps):
        address = ("", "", "") if step.removed_index is None else addresses[step.removed_index]
        rows.append([index, *address, *_format_step(step)])
    header = ["Step", "Layer", "From", "To", "Saliency", "Training", "Control"]
    return TableBlock(header, rows, summary)


def build_feature_table(experiment: Experiment) -> TableBlock:
    """Return the columns in the order of their removal."""
    names = _get_feature_names(experiment)
    rows = []
    for index, step in enumerate(experiment.feature_steps):
        name = "(none)" if step.removed_index is None else names[step.removed_index]
        rows.append([name, len(names) - index, *_format_step(step)])
    return TableBlock(["Column removed", "Remaining", "Saliency", "Training", "Control"], rows)


def _get_feature_names(experiment: Experiment) -> list[str]:
    X_train, _ = experiment.problem.splits["training"]
    return X_train.columns.tolist()


def _format_step(step: PruningStep) -> list[str]:
    saliency = "" if step.removed_index is None else f"{step.saliency:.3g}"
    return [saliency, *(f"{loss:.2%}" for loss in step.after_retraining)]


def build_page_blocks(experiment: Experiment) -> list[Block]:
    """Return the article's tables and plots."""
    steps, stop_index = experiment.weight_steps, experiment.stop_index
    baseline_losses = {
        f"{experiment.scores[key].name} (control)": experiment.scores[key].losses["control"]
        for key in ("secateur", "constant")
    }

    def build_two_panel_figure(steps: Sequence[PruningStep], x_label: str) -> FigureBlock:
        after = np.array([step.after_retraining for step in steps])
        before = np.array([step.before_retraining for step in steps])
        return FigureBlock(
            make_loss_figure(after, before, x_label, baseline_losses, {}),
            "Left: losses before and after each retraining. Right: after retraining only.",
        )

    steps_to_stop = steps if stop_index is None else steps[: stop_index + 1]
    events = {"stop": stop_index, "sharp increase": experiment.sharp_increase_index}
    full_path_figure = make_loss_figure(
        np.array([step.after_retraining for step in steps]),
        None,
        "Weights pruned",
        baseline_losses,
        {name: index for name, index in events.items() if index is not None},
    )
    negative_count = sum(step.saliency < 0 for step in steps)
    saliency_note = (
        f"Of these {len(steps) - 1} saliencies, {negative_count} are negative. The method assumes "
        "a minimum of the loss, where none can be."
    )
    if experiment.sharp_increase_index is None:
        saliency_note += " The training loss did not increase sharply."
    is_long = len(steps_to_stop) > MAX_UNFOLDED_STEPS
    return [
        Paragraph(describe_setup(experiment)),
        build_score_table(experiment),
        Paragraph(describe_scores(experiment)),
        Heading("Pruning until the control loss increases twice in a row"),
        Paragraph("Losses are measured after retraining. A weight from −1 is a bias."),
        build_weight_table(experiment, stop_index, "Pruning steps" if is_long else ""),
        build_two_panel_figure(steps_to_stop, "Weights pruned"),
        Heading("Pruning until the loss increases sharply"),
        Paragraph(saliency_note),
        FigureBlock(full_path_figure, "Losses after retraining."),
        build_weight_table(experiment, None, "All pruning steps"),
        Heading("Removing columns by their summed saliency"),
        Paragraph("This restarts from the unpruned network. The training rows decide the order."),
        build_feature_table(experiment),
        build_two_panel_figure(experiment.feature_steps, "Columns removed"),
    ]


def serialize_experiment(experiment: Experiment) -> dict[str, object]:
    """Return the object that `--json` prints. Its keys are public."""
    problem = experiment.problem
    addresses = list_weight_addresses(experiment.widths)
    names = _get_feature_names(experiment)
    pruned_weights = []
    for step in experiment.weight_steps:
        if step.removed_index is not None:
            layer, source, target = addresses[step.removed_index]
            address = {"layer": layer, "from": source, "to": target}
            pruned_weights.append({**address, **_serialize_step(step)})
    return {
        "data": problem.description,
        "rows": {split: len(y) for split, (_, y) in problem.splits.items()},
        "costs": {str(label): cost for label, cost in problem.costs.items()},
        "widths": experiment.widths,
        "stop": experiment.stop_index,
        "sharp_rise": experiment.sharp_increase_index,
        "scores": {key: _serialize_score(score) for key, score in experiment.scores.items()},
        "cuts": pruned_weights,
        "removals": [
            {"column": names[step.removed_index], **_serialize_step(step)}
            for step in experiment.feature_steps
            if step.removed_index is not None
        ],
    }


def _serialize_step(step: PruningStep) -> Mapping[str, object]:
    before, after = step.before_retraining, step.after_retraining
    return {
        "saliency": step.saliency,
        "just_after": {"training": before.training, "control": before.control},
        "retrained": {"training": after.training, "control": after.control},
    }


def _serialize_score(score: Score) -> Mapping[str, object]:
    return {
        "name": score.name,
        "n_weights": score.n_weights,
        "losses": score.losses,
        "margin": score.margin,
        "cost_a_row": score.mean_cost,
        "chosen_by_control": score.chosen_by_control,
    }
