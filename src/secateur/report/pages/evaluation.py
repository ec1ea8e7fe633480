"""The report on a saved model and later data: its scores there, and how the data has drifted."""

import os
from collections.abc import Sequence

from scipy.special import chdtri

from secateur.evaluation.model_evaluation import Evaluation
from secateur.inspection.stability import LARGE_PSI, N_BINS, SIGNIFICANCE_LEVEL
from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.input_table import TableLike
from secateur.report.charts.terms import TermPlotter
from secateur.report.pages.html import (
    BarCell,
    Block,
    Caption,
    Heading,
    Paragraph,
    Section,
    TableBlock,
)
from secateur.report.sections.data import build_data_blocks, build_provenance_blocks
from secateur.report.sections.overview import build_message_blocks, build_statistics, describe_model
from secateur.report.sections.performance import build_error_blocks, build_metric_table
from secateur.report.sections.pruning import build_pruning_blocks
from secateur.report.sections.scorecard import get_event_index
from secateur.report.sections.terms import (
    build_equation_blocks,
    build_network_blocks,
    build_term_blocks,
)
from secateur.utils.formatting import format_count, format_list
from secateur.utils.parallel import limit_blas_threads

MODERATE_PSI = 0.1  # the conventional threshold in credit scoring


def build_evaluation_blocks(
    model: PrunedMLP,
    evaluation: Evaluation,
    X: TableLike,
    *,
    messages: Sequence[str] = (),
    notes: Sequence[str] = (),
    command: str = "",
    data_paths: Sequence[str | os.PathLike[str]] = (),
) -> list[Block]:
    """Return the page for `evaluation`, which scored `model` on `X`."""
    with limit_blas_threads():
        plotter = TermPlotter.from_model(model, X)
        blocks = [
            describe_model(model, plotter),
            build_statistics(model, evaluation.scores, qualifier=""),
            *build_message_blocks([*evaluation.warnings, *messages]),
            *_build_drift_blocks(evaluation),
            Heading("Performance"),
            build_metric_table({"Value (95% interval)": evaluation.scores}),
            Caption(
                f"The model as it was saved, on {format_count(len(evaluation.y_true), 'row')}. "
                "These scores are optimistic if any of the rows were used in training."
            ),
            *build_error_blocks(
                model.predictor_,
                evaluation.y_true,
                evaluation.predictions,
                evaluation.sample_weight,
                get_event_index(model),
            ),
        ]
        if term_blocks := build_term_blocks(model, plotter):
            heading, *content = term_blocks
            assert isinstance(heading, Heading)
            blocks.append(Section(heading.text, "over the evaluated rows", content))
        return [
            *blocks,
            *build_pruning_blocks(model),
            *build_network_blocks(model, plotter),
            *build_equation_blocks(plotter),
            *build_data_blocks(model, None, None, notes),
            *build_provenance_blocks(model, X, command=command, data_paths=data_paths),
        ]


def _build_drift_blocks(evaluation: Evaluation) -> list[Block]:
    ranked = sorted(evaluation.psi.items(), key=lambda item: -item[1])
    if not ranked:
        return []
    # Without a shift, n · PSI is about χ² distributed.
    noise_limit = chdtri(N_BINS - 1, SIGNIFICANCE_LEVEL) / len(evaluation.y_true)
    if shifted := [name for name, psi in ranked if _describe_shift(psi, noise_limit)]:
        verdict = f"The distribution has shifted since training in {format_list(shifted)}."
    else:
        verdict = "No column's distribution has shifted significantly since training."
    if evaluation.score_psi is not None:
        ranked.insert(0, ("(model score)", evaluation.score_psi))
    scale = max(LARGE_PSI, *(psi for _, psi in ranked))
    rows = [
        [name, _describe_shift(psi, noise_limit), BarCell(f"{psi:.3f}", psi / scale)]
        for name, psi in ranked
    ]
    caption = (
        "The population stability index (PSI) compares these rows with the training rows. "
        f"From {MODERATE_PSI} a shift counts as moderate, and from {LARGE_PSI} as large."
    )
    if noise_limit > MODERATE_PSI:
        caption += f" With so few rows, sampling noise alone can reach {noise_limit:.2f}."
    return [
        Heading("Drift"),
        Paragraph(verdict),
        TableBlock(["Column", "Shift", "PSI"], rows, id="drift", n_text_columns=2),
        Caption(caption),
    ]


def _describe_shift(psi: float, noise_limit: float) -> str:
    if psi < max(MODERATE_PSI, noise_limit):
        return ""
    return "large" if psi >= LARGE_PSI else "moderate"
