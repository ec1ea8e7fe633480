"""The three experiments of Habr post 175819: an RBM on letters with no penalty, L2 and L1."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from secateur.data.rbm_dataset import RBMDataset
from secateur.rbm.estimator import RBM
from secateur.report import rbm_figures as figures
from secateur.report.pages.html import Block, FigureBlock, Heading, Paragraph, TableBlock
from secateur.report.rbm_scores import RBMScores, score_rbm
from secateur.utils.progress import ProgressCallback, make_progress_counter

TITLE = "Regularization in a restricted Boltzmann machine"
SETTINGS: dict[str, Any] = {  # the article's
    "n_components": 100,
    "sampler": "cd",
    "gibbs_steps": 3,
    "batch_size": 10,
    "learning_rate": 0.01,
    "momentum": 0.9,
}
ANNEALING_STEPS = 1_000


@dataclass(frozen=True)
class Experiment:
    """A penalty, and the errors that the article reports for it after 1,000 epochs."""

    name: str
    penalty: dict[str, Any]
    train_error: float
    validation_error: float


EXPERIMENTS = (
    Experiment("No penalty", {}, 0.19, 21.09),
    Experiment("L2 0.1", {"l2": 0.1}, 10.12, 23.36),
    Experiment("L1 0.005", {"l1": 0.005}, 4.43, 17.37),
)
CAVEAT = (
    "The article's errors, in parentheses, are for its 260 Arial letters after 1,000 epochs, and "
    "for validation letters that it did not publish: compare their order more than their size. It "
    "reports weights above 2 with no penalty and near 0.2 under L2, and about 70% of weights below "
    "1e-8. Inked pixels are those that are on in at least one training image. Contrastive "
    "divergence trains reconstructions, so the likelihood can be below the baseline's."
)


@dataclass(frozen=True)
class ExperimentResult:
    experiment: Experiment
    rbm: RBM
    scores: RBMScores
    inked_sparsity: float  # the fraction of zero weights, among pixels that are ever on


def run_experiments(
    dataset: RBMDataset, n_epochs: int, seed: int, progress: ProgressCallback | None = None
) -> list[ExperimentResult]:
    """Train the three models from the same initialization."""
    advance_progress = make_progress_counter(progress, len(EXPERIMENTS) * n_epochs)
    results = []
    for experiment in EXPERIMENTS:
        rbm = RBM(**SETTINGS, **experiment.penalty, n_iter=n_epochs, random_state=seed)
        with warnings.catch_warnings():  # CAVEAT says the same
            warnings.filterwarnings("ignore", "Contrastive divergence")
            rbm.fit(
                dataset.training, X_val=dataset.validation, progress=lambda *_: advance_progress()
            )
        scores = score_rbm(rbm, dataset.training, dataset.validation, ANNEALING_STEPS)
        is_inked = rbm.visible_mean_ > 0
        inked_sparsity = float(np.mean(rbm.components_[:, is_inked] == 0))
        results.append(ExperimentResult(experiment, rbm, scores, inked_sparsity))
    return results


def build_table(results: list[ExperimentResult]) -> TableBlock:
    """Return the results beside the article's, with one column per experiment."""
    columns = []
    for result in results:
        scores, experiment = result.scores, result.experiment
        likelihood = scores.log_likelihood or scores.train_log_likelihood
        columns.append(
            {
                "Training error": f"{scores.train_error:.2f} ({experiment.train_error:.2f})",
                "Validation error": (
                    f"{scores.validation_error:.2f} ({experiment.validation_error:.2f})"
                ),
                "Exact zeros": f"{scores.sparsity:.1%}",
                "Exact zeros, inked pixels": f"{result.inked_sparsity:.1%}",
                "Largest weight": f"{scores.largest_weight:.2f}",
                "Validation log-likelihood": f"{likelihood.mean:.1f}",
                "Baseline: independent units": f"{likelihood.independent:.1f}",
            }
        )
    rows = [(measure, *(column[measure] for column in columns)) for measure in columns[0]]
    header = "Measure", *(result.experiment.name for result in results)
    return TableBlock(header, rows, id="results")


def to_json(results: list[ExperimentResult]) -> dict[str, object]:
    """Return the results as JSON-compatible values, by experiment name."""
    return {
        result.experiment.name: result.scores.to_json()
        | {
            "inked_sparsity": result.inked_sparsity,
            "article_train_error": result.experiment.train_error,
            "article_validation_error": result.experiment.validation_error,
        }
        for result in results
    }


def build_blocks(results: list[ExperimentResult], shape: figures.Shape, source: str) -> list[Block]:
    """Return the table, and each figure for the three models side by side."""

    def plot_side_by_side(plot: Callable[..., object], height: float) -> Figure:
        figure = Figure(figsize=(10, height), layout="constrained")
        for ax, result in zip(figure.subplots(1, len(results)), results, strict=True):
            plot(result.rbm, ax=ax)
            ax.set_title(result.experiment.name)
        return figure

    enlarged = Figure(figsize=(9, 9), layout="constrained")
    figures.plot_signed_filters(results[-1].rbm, shape, ax=enlarged.subplots())
    settings = ", ".join(f"{name}={value}" for name, value in SETTINGS.items())
    ranges = "; ".join(
        f"{result.rbm.components_.min():.2f} to {result.rbm.components_.max():.2f}"
        for result in results
    )
    return [
        Paragraph(f"{source} Settings: {settings}, n_iter={results[0].rbm.n_iter}."),
        build_table(results),
        Paragraph(CAVEAT),
        Heading("Filters"),
        FigureBlock(
            plot_side_by_side(partial(figures.plot_filters, shape=shape), 3.7),
            f"All filters of a model share one scale, from black to white: {ranges}.",
        ),
        FigureBlock(
            plot_side_by_side(partial(figures.plot_signed_filters, shape=shape), 3.7),
            "Positive weights are red, negative blue and zeros black.",
        ),
        Heading("Weights and errors"),
        FigureBlock(plot_side_by_side(figures.plot_weight_histogram, 3), "The axes differ."),
        FigureBlock(plot_side_by_side(figures.plot_errors, 3), "The error after each epoch."),
        Heading("The L1 filters, enlarged"),
        FigureBlock(enlarged, "Each unit responds to a few strokes. Its other weights are zero."),
    ]
