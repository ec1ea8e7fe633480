"""`secateur evaluate`."""

from __future__ import annotations  # so that `--help` does not resolve the lazy imports

from dataclasses import replace
from json import dumps
from pathlib import Path

from secateur.cli.console import print_message, print_result, print_table
from secateur.cli.messages import current_invocation
from secateur.cli.options import FileOptions
from secateur.utils.formatting import format_count
lazy from secateur.cli.results import get_intervals, get_values, summarize_model
lazy from secateur.data.training_table import read_evaluation_table
lazy from secateur.evaluation.model_evaluation import Evaluation, evaluate_model
lazy from secateur.inspection.stability import LARGE_PSI, N_BINS
lazy from secateur.report.metrics_table import METRIC_NAMES, format_estimate
lazy from secateur.report.pages.evaluation import build_evaluation_blocks
lazy from secateur.report.pages.html import write_page
lazy from secateur.store.model_file import load, load_predictor
lazy from secateur.utils.atomic_write import check_output_path

# Not report.html, so that the model's own directory is a safe choice for --out.
EVALUATION_FILE_NAME = "evaluation.html"


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    target: str,
    weight: str | None = None,
    group: str | None = None,
    out: Path | None = None,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Score a saved model on later labelled data, and measure drift.

    Parameters
    ----------
    model
        A model.safetensors from `secateur fit`.
    data
        A table with the target and the columns that the model uses.
    target
        The column of true values: a name, a position from 1, or "last".
    weight
        A column of row weights, such as counts.
    group
        A column, such as a patient, whose rows are not independent. It widens the intervals.
    out
        A directory in which to write evaluation.html.
    json
        Print one JSON object instead of the tables.
    """
    if out is not None:
        check_output_path(out / EVALUATION_FILE_NAME, [model, data])
    stored, estimator = load_predictor(model), load(model)
    rows = read_evaluation_table(data, stored, reading.to_read_options(), target, weight, group)
    evaluation = evaluate_model(
        estimator, rows.X, rows.y, sample_weight=rows.sample_weight, groups=rows.groups
    )
    invocation = current_invocation.get()
    if out is not None:
        blocks = build_evaluation_blocks(
            estimator,
            replace(evaluation, warnings=[]),  # `messages` has them
            rows.X,
            messages=invocation.warnings,
            notes=invocation.notes,
            command=invocation.command,
            data_paths=[model, data],
        )
        write_page(out / EVALUATION_FILE_NAME, f"{model.name} on {data.name}", blocks)
        print_message(f"Saved {out / EVALUATION_FILE_NAME}.")
    if not json:
        _print_evaluation(evaluation)
        return
    summary = summarize_model(estimator) | {
        "test": get_values(evaluation.scores),
        "test_rows": len(evaluation.y_true),
        "intervals": get_intervals(evaluation.scores),
        "psi": {str(label): value for label, value in evaluation.psi.items()},
        "score_psi": evaluation.score_psi,
        "warnings": invocation.warnings,
    }
    print(dumps(summary))


def _print_evaluation(evaluation: Evaluation) -> None:
    scores = [(METRIC_NAMES[name], format_estimate(s)) for name, s in evaluation.scores.items()]
    print_table(["Metric", "Value (95% interval)"], scores)
    print_result(f"\nScores on {format_count(len(evaluation.y_true), 'row')}.")
    indices = sorted(evaluation.psi.items(), key=lambda item: -item[1])
    if evaluation.score_psi is not None:
        indices.insert(0, ("(the score)", evaluation.score_psi))
    if indices:
        print_result("")
        print_table(["Column", "PSI"], [(label, f"{psi:.3f}") for label, psi in indices])
        noise = (N_BINS - 1) / len(evaluation.y_true)  # n · PSI is about χ² distributed
        print_result(
            f"\nA population stability index (PSI) above {LARGE_PSI} is a large shift. On this "
            f"many rows, sampling noise alone gives about {noise:.2g}."
        )
