"""`secateur rbm`."""

import logging
import re
from json import dumps
from pathlib import Path
from typing import Literal

from secateur.cli.console import print_message, print_table, show_progress
from secateur.cli.option_types import (
    Fraction,
    Jobs,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Repeated,
    Seed,
)
from secateur.cli.options import FileOptions
from secateur.utils.errors import InputError
lazy from secateur.cli.outputs import check_output_directory, save_outputs
lazy from secateur.data.rbm_dataset import RBMDataset, RBMDatasetReader
lazy from secateur.rbm.estimator import RBM
lazy from secateur.report.pages.rbm import build_rbm_blocks
lazy from secateur.report.rbm_scores import RBMScores, describe_gain, score_rbm

logger = logging.getLogger(__name__)


def rbm(
    data: Path,
    /,
    *,
    hidden: PositiveInt = 256,
    l1: NonNegativeFloat | None = None,
    l2: NonNegativeFloat = 0.0,
    sparsity: Fraction | None = None,
    validation: Path | None = None,
    holdout: Fraction = 0.1,
    visible: Literal["auto", "binary", "categorical", "gaussian"] = "auto",
    shape: str | None = None,
    ink: Literal["auto", "dark", "light"] = "auto",
    divide: PositiveFloat | None = None,
    drop: Repeated = (),
    sampler: Literal["auto", "pcd", "cd"] = "auto",
    gibbs_steps: PositiveInt = 1,
    learning_rate: PositiveFloat | None = None,
    momentum: Fraction | None = None,
    batch_size: PositiveInt | None = None,
    epochs: PositiveInt | None = None,
    no_biases: bool = False,
    out: Path = Path("secateur-out"),
    seed: Seed = 0,
    jobs: Jobs = -1,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008 (frozen)
) -> None:
    """Train a sparse restricted Boltzmann machine.

    Parameters
    ----------
    data
        A directory of images, a .npy or .npz file, a table, or a FASTA alignment.
    hidden
        The number of hidden units. The penalty can leave some without weights.
    l1
        The L1 penalty, such as 0.005, which leaves exact zeros. By default it is automatic.
    l2
        The L2 penalty, such as 0.0002.
    sparsity
        After training, prune to this fraction of zeros, such as 0.9.
    validation
        Other samples to score on. The default is a .npz file's x_test, or --holdout.
    holdout
        The fraction of samples to hold out for the scores; 0 trains on all.
    visible
        The type of the visible units. auto chooses it for each column of a table.
    shape
        HEIGHTxWIDTH of a sample as an image. A directory's images are resized to it.
    ink
        Which end of the gray scale is 1. For a directory, auto infers it from the borders.
    divide
        Divide the numbers by this, such as 255. Arrays of bytes are divided by default.
    drop
        A table's column to exclude, such as an identifier. May be repeated.
    sampler
        auto is pcd, for likelihood and samples. cd gives better reconstructions.
    gibbs_steps
        The k of CD-k or PCD-k.
    learning_rate
        A constant rate. By default each weight has an adaptive rate that decays to zero.
    momentum
        The momentum, such as 0.9.
    batch_size
        The samples per update. The default is from 10 to 100.
    epochs
        The passes over the samples. By default a validation likelihood decides.
    no_biases
        Keep the biases at zero.
    out
        The output directory, for model.safetensors and report.html.
    seed
        The random seed.
    jobs
        The number of threads, or -1 for all cores. The model does not depend on it.
    json
        Print one JSON object instead of the table.
    """
    model = RBM(
        hidden,
        l1="auto" if l1 is None else l1,
        l2=l2,
        visible=visible,
        sampler=sampler,
        gibbs_steps=gibbs_steps,
        learning_rate=learning_rate or "auto",
        momentum="auto" if momentum is None else momentum,
        batch_size=batch_size or "auto",
        n_iter=epochs or "auto",
        fit_intercept=not no_biases,
        n_jobs=jobs,
        random_state=seed,
    )
    check_output_directory(out, [data, validation])
    reader = RBMDatasetReader(
        logger.info, visible, parse_shape(shape), ink, divide, drop, reading.to_read_options()
    )
    dataset = reader.read_dataset(data, validation).split_validation(holdout, seed)
    scores = train_and_save(model, dataset, out, f"An RBM of {data.resolve().name}", sparsity)
    if json:
        print(dumps(scores.to_json()))
    else:
        table = scores.build_table()
        print_table(table.header, table.rows)
    print_message(describe_gain(scores))


def train_and_save(
    model: RBM,
    dataset: RBMDataset,
    output_directory: Path,
    title: str,
    sparsity: float | None = None,
) -> RBMScores:
    """Train, prune if `sparsity` is given, and write the model and its report."""
    training, validation = dataset.training, dataset.validation
    with show_progress("Training the RBM") as progress:
        model.fit(training, X_val=validation, progress=progress)
    if sparsity is not None:
        with show_progress("Pruning") as progress:
            model = model.prune(
                training, sparsity, n_iter=model.n_iter, X_val=validation, progress=progress
            )
    with show_progress("Scoring and drawing"):
        scores = score_rbm(model, training, validation)
        samples = training if validation is None else validation
        blocks = build_rbm_blocks(model, scores, samples, dataset.shape)
    save_outputs(output_directory, model, title, blocks)
    if model.l1 not in ("auto", 0) and scores.dead_units > scores.n_hidden / 2:
        print_message(
            f"{scores.dead_units:,} hidden units have no weights. Lower --l1 to use them."
        )
    return scores


def parse_shape(text: str | None) -> tuple[int, int] | None:
    """Return the height and width in the value of --shape."""
    if text is None:
        return None
    if sides := re.fullmatch(r"([1-9]\d{0,5})\s*[x×,]\s*([1-9]\d{0,5})", text.strip().lower()):
        return int(sides[1]), int(sides[2])
    raise InputError(f"--shape must be a height and a width, such as 28x28, got {text!r}.")
