"""The report on a trained RBM."""

from collections import Counter

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from secateur.preprocessing.input_table import TableLike
from secateur.rbm.estimator import RBM
from secateur.report import rbm_figures as figures
from secateur.report.pages.html import Block, Caption, FigureBlock, Heading, Paragraph, TableBlock
from secateur.report.rbm_figures import Shape
from secateur.report.rbm_scores import RBMScores, describe_gain
from secateur.report.rbm_weights import (
    compute_influences,
    get_standardized_weights,
    rank_hidden_units,
)

N_TABLE_SAMPLES = 10
MAX_SAMPLE_COLUMNS = 60
MAX_LISTED_UNITS = 12
WEIGHTS_PER_UNIT = 5
MIN_LISTED_WEIGHT = 0.05  # a smaller magnitude would round to 0.0


def build_rbm_blocks(
    rbm: RBM, scores: RBMScores, samples: TableLike, shape: Shape | None
) -> list[Block]:
    """Return an RBM's report. If the `samples` are images, some are reconstructed."""
    curves = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = curves.subplots(1, 2)
    figures.plot_weight_histogram(rbm, ax=left)
    figures.plot_errors(rbm, ax=right)
    phase = "pruning" if rbm.mask_ is not None else "training"
    options = [item for item in rbm.get_params().items() if item[0] not in ("verbose", "n_jobs")]
    types = ", ".join(f"{n:,} {name}" for name, n in Counter(rbm.visible_types_).items())
    if shape is not None and scores.n_visible == scores.n_features:
        unit_blocks = _build_image_blocks(rbm, samples, shape)
    else:
        unit_blocks = _build_table_blocks(rbm)
    has_error = scores.train_log_likelihood.stderr > 0
    error_note = "The ± is the standard error of log Z." if has_error else "Z was summed exactly."
    return [
        Paragraph(f"Columns by unit type: {types}. {describe_gain(scores)}"),
        scores.build_table(),
        Caption(
            f"The baseline models each column on its own. {error_note} A reconstruction error "
            "is the mean over rows of the sum of squared errors."
        ),
        *unit_blocks,
        Heading("Training"),
        FigureBlock(curves, f"The weights, and the error after each epoch of {phase}."),
        TableBlock(("Option", "Value"), [*options, ("n_iter_", rbm.n_iter_)], summary="Settings"),
    ]


def _build_table_blocks(rbm: RBM) -> list[Block]:
    n_visible = rbm.components_.shape[1]
    height = 1.5 + 0.14 * n_visible if n_visible <= figures.MAX_LABELS else 7
    figure = Figure(figsize=(9, height), layout="constrained")
    figures.plot_weights(rbm, ax=figure.subplots())
    blocks: list[Block] = [
        Heading("Hidden units"),
        _build_unit_table(rbm),
        Caption(_describe_unit_table(rbm)),
        FigureBlock(
            figure, "Positive weights are red, negative blue and zeros black, scaled per unit."
        ),
    ]
    if rbm.n_features_in_ <= MAX_SAMPLE_COLUMNS:
        samples = pd.DataFrame(rbm.sample(N_TABLE_SAMPLES, random_state=0))
        rows = [
            [f"{value:.4g}" if isinstance(value, float) else value for value in row]
            for row in samples.itertuples(index=False)
        ]
        blocks += [Heading("Samples"), TableBlock(list(map(str, samples)), rows, id="samples")]
    return blocks


def _describe_unit_table(rbm: RBM) -> str:
    caption = "A positive weight turns the unit on."
    if rbm.n_active_components_ > MAX_LISTED_UNITS:
        caption = (
            f"The {MAX_LISTED_UNITS} most influential of {rbm.n_active_components_:,} units with "
            f"weights. {caption}"
        )
    if rbm.visible_scale_ is not None:
        caption += " A Gaussian column's weight is per standard deviation of its noise."
    return caption


def _build_unit_table(rbm: RBM) -> TableBlock:
    """List the units that vary most with the data, each with its most influential weights."""
    weights = get_standardized_weights(rbm)
    influences = compute_influences(rbm)
    names = rbm.visible_names_
    rows = []
    for unit in rank_hidden_units(rbm)[: min(MAX_LISTED_UNITS, rbm.n_active_components_)]:
        order = np.argsort(-influences[unit], kind="stable")
        indices = order[np.abs(weights[unit, order]) > MIN_LISTED_WEIGHT][:WEIGHTS_PER_UNIT]
        terms = ", ".join(f"{names[index]} ({weights[unit, index]:+.1f})" for index in indices)
        rows.append((unit, terms or f"None above {MIN_LISTED_WEIGHT}"))
    return TableBlock(("Unit", "Most influential weights"), rows, id="units", n_text_columns=2)


def _build_image_blocks(rbm: RBM, samples: TableLike, shape: Shape) -> list[Block]:
    aspect = min(max(shape[0] / shape[1], 0.25), 2)
    signed, gray, reconstructions, generated = (
        Figure(figsize=(9, height * aspect), layout="constrained") for height in (9, 9, 1.5, 2.2)
    )
    figures.plot_signed_filters(rbm, shape, ax=signed.subplots())
    figures.plot_filters(rbm, shape, ax=gray.subplots())
    figures.plot_reconstructions(rbm, samples, shape, ax=reconstructions.subplots())
    figures.plot_samples(rbm, shape, ax=generated.subplots())
    return [
        Heading("Filters"),
        FigureBlock(
            signed,
            "The strongest hidden units, each on its own scale. Positive weights are red, negative "
            "blue and zeros black.",
        ),
        FigureBlock(gray, "The same in gray, on one scale from the lowest weight to the highest."),
        Heading("Reconstructions and samples"),
        FigureBlock(reconstructions, "Rows of the data, above their reconstructions."),
        FigureBlock(generated, "Samples from the model."),
    ]
