"""The report on a fitted model: the short answer first, and the rest in collapsed sections."""

import os
from collections.abc import Hashable, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from secateur.evaluation.comparison import Comparison
from secateur.evaluation.model_evaluation import evaluate_model
from secateur.evaluation.nested_cross_validation import compare_models
from secateur.inspection.drift import match_training_table
from secateur.inspection.model_check import get_predictor
from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.schema import warn_about_data
from secateur.report.charts.terms import TermPlotter
from secateur.report.metrics_table import get_model_names
from secateur.report.pages.evaluation import build_evaluation_blocks
from secateur.report.pages.html import Block, Caption, Section, write_page
from secateur.report.sections.data import build_data_blocks, build_provenance_blocks
from secateur.report.sections.overview import (
    build_statistics,
    build_warning_blocks,
    describe_model,
)
from secateur.report.sections.performance import (
    build_error_blocks,
    build_metric_table,
    build_score_blocks,
)
from secateur.report.sections.pruning import build_pruning_blocks
from secateur.report.sections.scorecard import get_event_index
from secateur.report.sections.terms import (
    build_equation_blocks,
    build_network_blocks,
    build_term_blocks,
)
from secateur.utils.atomic_write import check_output_path
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads


def write_report(
    model: PrunedMLP,
    X: TableLike,
    y: ArrayLike,
    path: str | os.PathLike[str],
    *,
    held_out: bool = False,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    time: Hashable | None = None,
) -> None:
    """Write the HTML report on a fitted model: its terms, held-out scores and equations.

    By default, `model` itself is never scored on `X`, which it may have been trained on. The
    scores come from nested cross-validation: copies with the same parameters are refitted on five
    folds of `X`, so this takes about five times as long as `fit`.

    Parameters
    ----------
    model : PrunedMLPClassifier, PrunedMLPRegressor or ScorecardClassifier
        A fitted model. It is not modified.
    X : {DataFrame, array-like} of shape (n_samples, n_features)
        The training rows, or with `held_out`, rows that the model has never seen.
    y : array-like of shape (n_samples,)
        Their true classes or values.
    path : str or path-like
        The file to write. It is replaced atomically.
    held_out : bool, default=False
        If True, `model` is scored directly on `X` with no refit, and the page also shows how far
        `X` has drifted from the training rows.
    sample_weight : array-like of shape (n_samples,), default=None
        Counts or sampling weights, as in `fit`.
    groups : array-like of shape (n_samples,), default=None
        Group labels. The rows of one group stay on one side of every split.
    time : column label, default=None
        A column by which to validate forward in time. It has no effect with `held_out`.
    """
    predictor = get_predictor(model)
    check_output_path(Path(path))
    table, _ = model.convert_columns(X)
    is_training_table = match_training_table(predictor, table)
    if held_out:
        if is_training_table:
            raise InputError(
                "`held_out` requires rows that the model was not trained on, but `X` is its "
                "training table. Pass test rows, or leave `held_out` False to cross-validate."
            )
        evaluation = evaluate_model(model, X, y, sample_weight=sample_weight, groups=groups)
        blocks = build_evaluation_blocks(model, evaluation, X)
    else:
        messages = []
        if is_training_table is False and sample_weight is None:
            messages.append(
                "`X` is not the model's training table, so the scores describe models refitted on "
                "`X`. To score the model itself on unseen rows, set `held_out=True`."
            )
            warn_about_data(messages[0])
        seed = model.random_state if isinstance(model.random_state, int) else 0
        comparison = compare_models(
            model,
            X,
            y,
            sample_weight=sample_weight,
            groups=groups,
            time=time,
            fitted=model,
            seed=seed,
            n_jobs=model.n_jobs,
        )
        blocks = build_model_blocks(
            comparison, X, y, sample_weight=sample_weight, messages=messages
        )
    name = getattr(y, "name", None)
    write_page(path, type(model).__name__ if name is None else f"Model of {name}", blocks)


def build_model_blocks(
    comparison: Comparison,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    messages: Sequence[str] = (),
    notes: Sequence[str] = (),
    command: str = "",
    seed: int | None = None,
    data_paths: Sequence[str | os.PathLike[str]] = (),
) -> list[Block]:
    """Return the page of a model that was trained on `X` and `y`, and scored in `comparison`.

    `messages` are warnings, shown at the top. `notes` are routine, and go in the data section.
    """
    model, pruned = comparison.model, comparison.entries["pruned"]
    model_names = get_model_names(comparison)
    scores = {model_names[key]: entry.scores for key, entry in comparison.entries.items()}
    with limit_blas_threads():
        plotter = TermPlotter.from_model(model, X, sample_weight)
        error_blocks = build_error_blocks(
            model.predictor_,
            comparison.y_true,
            pruned.predictions,
            comparison.sample_weight,
            get_event_index(model),
        )
        return [
            describe_model(model, plotter),
            build_statistics(model, pruned.scores),
            *build_warning_blocks(comparison, messages),
            *build_term_blocks(model, plotter),
            *build_score_blocks(comparison),
            Section(
                "Performance",
                "all metrics, error charts and deciles",
                [build_metric_table(scores), *error_blocks],
            ),
            *build_pruning_blocks(model, comparison),
            *build_network_blocks(model, plotter),
            *build_equation_blocks(plotter),
            *build_data_blocks(model, len(InputTable.from_input(X)), y, notes, sample_weight),
            *build_provenance_blocks(
                model, X, y, command=command, seed=seed, data_paths=data_paths
            ),
        ]


def build_summary_blocks(model: PrunedMLP, *, command: str = "") -> list[Block]:
    """Return the page of a model without data, and so without scores."""
    with limit_blas_threads():
        plotter = TermPlotter.from_model(model)
        return [
            describe_model(model, plotter),
            build_statistics(model, {}),
            Caption("This page was made from the model alone, so it has no held-out scores."),
            *build_term_blocks(model, plotter),
            *build_pruning_blocks(model),
            *build_network_blocks(model, plotter),
            *build_equation_blocks(plotter),
            *build_data_blocks(model, None, None),
            *build_provenance_blocks(model, command=command),
        ]
