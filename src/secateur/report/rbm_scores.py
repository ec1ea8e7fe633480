"""The size, errors and likelihoods of a trained RBM, for the terminal, the report and `--json`."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from secateur.preprocessing.input_table import TableLike
from secateur.rbm.estimator import RBM
from secateur.rbm.likelihood import LogLikelihood
from secateur.report.pages.html import TableBlock
from secateur.report.rbm_weights import (
    get_standardized_weights,
)

MAX_SCORED_VALUES = 20_000_000
MAX_ANNEALING_STEPS = 5_000
MIN_ANNEALING_STEPS = 200
MAX_ANNEALING_WORK = 2_000_000_000  # active weights × steps, which takes about 10 seconds


@dataclass(frozen=True)
class RBMScores:
    """The field names are the keys of `secateur rbm --json`."""

    rows: int
    validation_rows: int
    n_features: int
    n_visible: int
    n_hidden: int
    n_weights: int
    sparsity: float
    dead_units: int
    largest_weight: float
    l1: float
    train_error: float
    validation_error: float | None
    log_likelihood: LogLikelihood | None  # of the validation samples
    train_log_likelihood: LogLikelihood
    binarised: bool  # values between 0 and 1 were binarized by sampling, for the likelihood

    def to_json(self) -> dict[str, object]:
        """Return the scores as JSON-compatible values."""
        return asdict(self)

    def build_table(self) -> TableBlock:
        """Return the scores as a table, with the likelihoods first."""
        rows = []
        suffix = ", binarized by sampling" if self.binarised else ""
        for name, n_rows, likelihood in (
            ("Validation", self.validation_rows, self.log_likelihood),
            ("Training", self.rows, self.train_log_likelihood),
        ):
            if likelihood is not None:
                error = f" ± {likelihood.stderr:.2f}" if likelihood.stderr else ""
                label = f"{name} log-likelihood, {n_rows:,} rows{suffix}"
                rows.append((label, f"{likelihood.mean:.2f}{error} nats"))
                rows.append(("  per column", f"{likelihood.mean / self.n_features:.3f} nats"))
                if likelihood.independent is not None:
                    rows.append(
                        ("  baseline: independent units", f"{likelihood.independent:.2f} nats")
                    )
        rows += [
            ("Visible × hidden units", f"{self.n_visible:,} × {self.n_hidden:,}"),
            ("Hidden units with weights", f"{self.n_hidden - self.dead_units:,}"),
            ("Non-zero weights", f"{self.n_weights:,}"),
            ("Exact zeros", f"{self.sparsity:.1%}"),
            ("Largest weight", f"{self.largest_weight:.3g}"),
            ("L1 penalty", f"{self.l1:.2g}"),
            ("Training reconstruction error", f"{self.train_error:.4g}"),
        ]
        if self.validation_error is not None:
            rows.append(("Validation reconstruction error", f"{self.validation_error:.4g}"))
        return TableBlock(("Measure", "Value"), rows, id="scores")


def score_rbm(
    rbm: RBM,
    training: TableLike,
    validation: TableLike | None,
    max_steps: int = MAX_ANNEALING_STEPS,
) -> RBMScores:
    """Return an RBM's size, reconstruction errors and likelihoods."""
    n_hidden, n_visible = rbm.components_.shape
    n_steps = MAX_ANNEALING_WORK // max(1, rbm.n_active_components_ * n_visible)
    n_steps = min(max(n_steps, MIN_ANNEALING_STEPS), max_steps)
    training_sample, is_binarized = _prepare_samples(rbm, training)
    training_likelihood = rbm.log_likelihood(training_sample, n_steps=n_steps)
    validation_likelihood = None
    if validation is not None:
        validation_sample, is_validation_binarized = _prepare_samples(rbm, validation)
        is_binarized |= is_validation_binarized
        validation_likelihood = rbm.log_likelihood(validation_sample, log_z=training_likelihood)
    return RBMScores(
        rows=training.shape[0],
        validation_rows=0 if validation is None else validation.shape[0],
        n_features=rbm.n_features_in_,
        n_visible=n_visible,
        n_hidden=n_hidden,
        n_weights=int(np.count_nonzero(rbm.components_)),
        sparsity=rbm.sparsity_,
        dead_units=n_hidden - rbm.n_active_components_,
        largest_weight=float(np.abs(get_standardized_weights(rbm)).max()),
        l1=rbm.l1_,
        train_error=rbm.reconstruction_error(training),
        validation_error=None if validation is None else rbm.reconstruction_error(validation),
        log_likelihood=validation_likelihood,
        train_log_likelihood=training_likelihood,
        binarised=is_binarized,
    )


def _prepare_samples(rbm: RBM, samples: TableLike) -> tuple[TableLike, bool]:
    """Return evenly spaced samples that have a likelihood, and whether they were binarized."""
    n_samples, n_features = samples.shape
    n_kept = min(n_samples, max(1, MAX_SCORED_VALUES // n_features))
    indices = np.linspace(0, n_samples - 1, n_kept).astype(int)
    is_frame = isinstance(samples, pd.DataFrame)
    samples = samples.iloc[indices] if is_frame else samples[indices]
    is_binary = np.array(rbm.visible_types_) == "binary"
    if not is_binary.any():
        return samples, False
    values = samples.loc[:, is_binary] if is_frame else samples  # an array's units have one type
    values = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values, np.float32)
    is_fractional = (values > 0) & (values < 1)
    if not is_fractional.any():
        return samples, False
    draws = np.random.default_rng(0).random(values.shape, np.float32) < values
    binary = np.where(is_fractional, draws, values)
    if not is_frame:
        return binary, True
    samples[samples.columns[is_binary]] = binary
    return samples, True


def describe_gain(scores: RBMScores) -> str:
    """Return a sentence that compares the likelihood with the baseline's."""
    likelihood = scores.log_likelihood or scores.train_log_likelihood
    if likelihood.independent is None:
        return ""
    gain = likelihood.mean - likelihood.independent
    rows = "validation rows" if scores.log_likelihood else "training rows, which is optimistic"
    return (
        f"The model is {abs(gain):.2f} nats per row {'better' if gain >= 0 else 'worse'} than "
        f"independent units on the {rows}."
    )
