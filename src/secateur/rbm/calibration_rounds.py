"""Rounds of annealing and correction, until a model's modes have the data's proportions."""

import math
from dataclasses import replace
from typing import NamedTuple

from secateur.rbm.annealing import anneal_chains
from secateur.rbm.calibration import ModeCalibrator, correct_mode_offsets
from secateur.rbm.likelihood import compute_exact_log_z, count_states
from secateur.rbm.problem import Checkpoint, TrainingProblem


class AnnealingBudget(NamedTuple):
    n_chains: int
    n_steps: int
    tolerance: float  # on the divergence, in units of n_clusters / n_chains; noise gives up to 0.5


# Tuned on the genome and the letters, so that calibration takes about a third of a fit.
COARSE_BUDGET = AnnealingBudget(100, 200, tolerance=1.0)
FINE_BUDGET = AnnealingBudget(500, 400, tolerance=0.25)
LARGE_FINE_BUDGET = AnnealingBudget(1_000, 400, tolerance=0.5)
MIN_LARGE_SAMPLES = 2_000  # from here on, training takes long enough to afford the large budget
MIN_SCORE_TOLERANCE = 0.3  # nats; with few replicates the standard error is itself noisy
MAX_STAGE_ROUNDS = 4
MAX_FINAL_ROUNDS = 6
MAX_FINE_DIVERGENCE = 1.0  # nats; a larger error in the modes does not need the fine budget
MAX_EXACT_WORK = 300_000_000  # states × weights, up to which Z is summed exactly


class CalibratedModel(NamedTuple):
    checkpoint: Checkpoint
    log_z: float
    log_z_error: float


def calibrate_checkpoint(
    problem: TrainingProblem, checkpoint: Checkpoint, is_final: bool
) -> CalibratedModel:
    """Return the last model whose training likelihood, by fresh chains, is about the best."""
    cluster_means, data = problem.get_reference(checkpoint)
    model = correct_mode_offsets(checkpoint.model, cluster_means, data)
    calibrator = ModeCalibrator(model, cluster_means, data)
    is_exact = min(count_states(model)) * max(1, model.weights.size) <= MAX_EXACT_WORK
    budget = COARSE_BUDGET
    fine_budget = FINE_BUDGET if len(problem.samples) < MIN_LARGE_SAMPLES else LARGE_FINE_BUDGET
    last_budget = fine_budget if is_final else COARSE_BUDGET
    best = CalibratedModel(checkpoint, 0.0, 0.0)
    best_score = -math.inf
    for _ in range(MAX_FINAL_ROUNDS if is_final else MAX_STAGE_ROUNDS):
        chains = anneal_chains(
            model, cluster_means, budget.n_chains, budget.n_steps, problem.rng, problem.n_threads
        )
        log_z = compute_exact_log_z(model) if is_exact else chains.log_z
        error = 0.0 if is_exact else chains.standard_error
        score = -model.compute_free_energy(data).mean() - log_z
        tolerance = 0 if is_exact else max(3 * min(error, best.log_z_error), MIN_SCORE_TOLERANCE)
        if score >= best_score - tolerance:
            best = CalibratedModel(replace(checkpoint, model=model), log_z, error)
            best_score = max(score, best_score)

        divergence = calibrator.compute_divergence(chains)
        if divergence > budget.tolerance * len(cluster_means) / budget.n_chains:
            model = calibrator.correct_model(chains)
        elif budget == last_budget:
            break
        if divergence < MAX_FINE_DIVERGENCE:
            budget = last_budget
    return best
