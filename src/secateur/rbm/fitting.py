"""The two ways to fit: one run of a given length, or stages chosen on a validation likelihood.

The stages follow a regularization path. Each continues from the best model so far with half the
previous L1 penalty, drops the hidden units that the penalty has emptied, calibrates the modes, and
is scored on a validation split. A last stage repeats the best settings on all samples.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, stdtrit

from secateur.preprocessing.schema import warn_about_data
from secateur.rbm import settings as constants
from secateur.rbm.calibration import correct_mode_offsets
from secateur.rbm.calibration_rounds import calibrate_checkpoint
from secateur.rbm.epochs import TrainingRun, make_trainer
from secateur.rbm.likelihood import (
    compute_unnormalized_log_probabilities,
    make_independent_model,
)
from secateur.rbm.problem import Checkpoint, TrainingProblem
from secateur.rbm.settings import TrainingSettings
from secateur.rbm.simd import TILE
from secateur.rbm.splitting import count_observations, split_validation
from secateur.rbm.tiling import count_tiles
from secateur.rbm.trainer import Trainer, add_hidden_units

logger = logging.getLogger(__name__)


def fit_single_run(
    problem: TrainingProblem,
    start: Checkpoint,
    trainer: Trainer,
    pruning_schedule: Mapping[int, float] | None = None,
) -> Checkpoint:
    """Train for the trainer's epochs. A long run of PCD ends with a calibration of the modes."""
    settings = trainer.settings
    run = TrainingRun(problem, trainer, pruning_schedule)
    result = run.run_epochs()
    if not settings.n_epochs:
        return result
    if settings.fit_intercept and not result.model.is_active.any():
        # Without weights the optimum is known exactly, and the trained biases only add noise.
        return replace(problem.independent, n_updates=result.n_updates, errors=result.errors)
    if settings.is_persistent and settings.fit_intercept:
        work = result.n_updates * settings.batch_size
        is_long = work >= constants.MIN_CALIBRATED_WORK
        if is_long or settings.n_epochs >= constants.MIN_CALIBRATED_EPOCHS:
            is_final = work >= constants.MIN_FINELY_CALIBRATED_WORK
            result = calibrate_checkpoint(problem, result, is_final).checkpoint
        elif not run.is_collapsed(result):
            return result
        else:
            model = correct_mode_offsets(result.model, *problem.get_reference(result))
            result = replace(result, model=model)
    return run.check_collapse(start, result)


@dataclass(frozen=True)
class _Candidate:
    checkpoint: Checkpoint
    settings: TrainingSettings | None  # None for the independent model
    training_score: float
    validation_scores: np.ndarray  # per sample
    log_z_error: float = 0.0


def fit_stages(
    problem: TrainingProblem, n_hidden: int, stages: Sequence[TrainingSettings]
) -> tuple[Checkpoint, float]:
    """Return the model with the best validation likelihood, and its L1 penalty."""
    samples = problem.samples
    n_validation = constants.count_validation_samples(len(samples))
    is_validation = split_validation(samples, n_validation, problem.rng)
    validation = samples.select_rows(np.flatnonzero(is_validation))
    n_observations = count_observations(validation)
    if n_observations < 2:  # a gain would have no standard error
        return _make_baseline_checkpoint(problem), stages[0].l1
    validation_units = validation.sample_rows(constants.MAX_VALIDATION_SAMPLES)
    inner = _restrict_problem(problem, np.flatnonzero(~is_validation))

    best = _Candidate(
        inner.independent,
        None,
        inner.compute_independent_scores(inner.reference_samples).mean(),
        inner.compute_independent_scores(validation_units),
    )
    n_failures = 0
    for index, settings in enumerate(stages):
        # Units that a strong penalty has emptied rarely grow back, so early stages start afresh.
        start = inner.independent if index < constants.N_FRESH_STAGES else best.checkpoint
        checkpoint = _run_stage(inner, start, n_hidden, settings)
        candidate = _evaluate_checkpoint(inner, checkpoint, settings, validation_units)
        gains = candidate.validation_scores - best.validation_scores
        standard_error = math.hypot(gains.std() / math.sqrt(len(gains)), candidate.log_z_error)
        # The one-standard-error rule: a weaker penalty also makes the chains mix more slowly.
        threshold = standard_error
        if best.settings is None:
            threshold = _compute_significant_gain(gains, n_observations, candidate.log_z_error)
        if gains.mean() > threshold and checkpoint.model.weights.size:
            best, n_failures = candidate, 0
        elif gains.mean() < -standard_error:
            n_failures += 1
            is_overfitting = candidate.training_score > best.training_score
            if is_overfitting or n_failures == constants.MAX_FAILED_STAGES:
                break
    if best.settings is None:
        return _make_baseline_checkpoint(problem), stages[0].l1

    result = best.checkpoint
    for factor in constants.FINAL_RATE_FACTORS:
        settings = replace(best.settings, learning_rate=factor * best.settings.learning_rate)
        checkpoint = _run_stage(problem, best.checkpoint, n_hidden, settings)
        final = _evaluate_checkpoint(problem, checkpoint, settings, validation_units)
        # It has been trained on the validation samples, so it scores lower only if the run failed.
        loss = (best.validation_scores - final.validation_scores).mean()
        if loss <= 2 * math.hypot(best.log_z_error, final.log_z_error):
            result = final.checkpoint
            break
    return calibrate_checkpoint(problem, result, is_final=True).checkpoint, best.settings.l1


def _compute_significant_gain(gains: np.ndarray, n_observations: int, log_z_error: float) -> float:
    """Return the mean gain over the baseline that passes a one-sided Student's t-test."""
    degrees_of_freedom = min(n_observations, len(gains)) - 1
    quantile = stdtrit(degrees_of_freedom, ndtr(constants.BASELINE_STANDARD_ERRORS))
    return float(quantile * math.hypot(gains.std() / math.sqrt(degrees_of_freedom), log_z_error))


def _make_baseline_checkpoint(problem: TrainingProblem) -> Checkpoint:
    warn_about_data(
        "No hidden unit significantly improved the validation likelihood, so the model has "
        "independent features and no weights. To train hidden units regardless, set `n_iter`."
    )
    return problem.independent


def _restrict_problem(problem: TrainingProblem, indices: np.ndarray) -> TrainingProblem:
    samples = problem.samples.select_rows(indices)
    mean = samples.compute_means(np.float32)
    model = make_independent_model(samples.transform.layout, mean, len(samples))
    return replace(problem, samples=samples, independent=replace(problem.independent, model=model))


def _run_stage(
    problem: TrainingProblem, start: Checkpoint, max_hidden: int, settings: TrainingSettings
) -> Checkpoint:
    """Continue from `start` with some fresh hidden units, and then drop the empty units."""
    n_active = len(start.model.hidden_bias)
    n_hidden = max_hidden
    if n_active:
        n_hidden = min(max_hidden, count_tiles(n_active + constants.MIN_FRESH_UNITS) * TILE)
        settings = replace(settings, penalty_warmup_updates=constants.STAGE_WARMUP_UPDATES)
    model = add_hidden_units(start.model, n_hidden - n_active, True, problem.rng)
    n_batches = math.ceil(len(problem.samples) / settings.batch_size)
    settings = replace(settings, n_updates=settings.n_epochs * n_batches)
    result = TrainingRun(
        problem, make_trainer(problem, replace(start, model=model), settings)
    ).run_epochs()

    model = result.model
    is_active = np.linalg.norm(model.weights, axis=0) > constants.MIN_UNIT_NORM
    hidden_means = model.compute_hidden_means(model.visible_mean)
    mean_input = model.weights[:, ~is_active] @ hidden_means[~is_active]
    model = replace(model.select_hidden(is_active), visible_bias=model.visible_bias + mean_input)
    assert result.hidden_states is not None
    return Checkpoint(
        model,
        result.inverse_noise,
        start.n_updates + result.n_updates,
        start.errors + result.errors,
        result.hidden_states[:, is_active],
    )


def _evaluate_checkpoint(
    problem: TrainingProblem,
    checkpoint: Checkpoint,
    settings: TrainingSettings,
    validation_units: np.ndarray,
) -> _Candidate:
    """Calibrate a model's modes, and score it."""
    checkpoint, log_z, log_z_error = calibrate_checkpoint(problem, checkpoint, is_final=False)

    def compute_scores(visible: np.ndarray) -> np.ndarray:
        model, inverse_noise = checkpoint.model, checkpoint.inverse_noise
        scores = compute_unnormalized_log_probabilities(model, visible * inverse_noise, problem.rng)
        return scores + ~np.isnan(visible) @ np.log(inverse_noise) - log_z

    training_score = compute_scores(problem.reference_samples).mean()
    candidate = _Candidate(
        checkpoint, settings, training_score, compute_scores(validation_units), log_z_error
    )
    logger.debug(
        "l1=%.2g: %d active units, training log-likelihood %.3f, validation %.3f",
        settings.l1,
        len(checkpoint.model.hidden_bias),
        training_score,
        candidate.validation_scores.mean(),
    )
    return candidate
