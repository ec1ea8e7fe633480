"""Conversion of the final fit's pruning steps to the stages of a `PruningPath`."""

from dataclasses import replace

import numpy as np

from secateur.mlp.cross_validation import LossCurves
from secateur.mlp.importance import compute_column_saliency
from secateur.mlp.objective import Objective
from secateur.mlp.pruner import PruningStep, compute_step_losses
from secateur.mlp.pruning_path import LOSS_NAMES, Stage
from secateur.preprocessing.encoder import FeatureEncoder
from secateur.preprocessing.targets import Target

_N_OUTPUT_QUANTILES = 101


def correct_bias(steps: list[PruningStep], objective: Objective) -> list[PruningStep]:
    """Rescale the outputs of regression networks, so that they predict the mean."""
    if not objective.loss.is_regression:
        return steps
    targets = objective.samples.targets.ravel()
    weights = objective.samples.weights.ravel().astype(float)
    corrected = {}  # consecutive steps can share a network
    for step in steps:
        if id(step.network) not in corrected:
            outputs, _ = objective.compute_outputs_and_losses(step.network)
            correction = objective.loss.compute_bias_correction(outputs, targets, weights)
            corrected[id(step.network)] = step.network.rescale_outputs(*correction)
    return [replace(step, network=corrected[id(step.network)]) for step in steps]


def record_stages(
    steps: list[PruningStep],
    objective: Objective,
    curves: LossCurves,
    target: Target,
    encoder: FeatureEncoder,
) -> tuple[list[Stage], list[int]]:
    """Return one stage per distinct size, in the target's units, and each step's stage index."""
    weights = objective.samples.weights.ravel().astype(float)
    before, after = compute_step_losses(objective, steps, weights)
    losses = [after, curves.validation, before, curves.validation_before_retraining]
    step_losses = target.loss_unit * np.stack(losses, axis=1)
    validation_column = LOSS_NAMES.index("validation_loss")
    stages: list[Stage] = []
    stage_indices = []
    for step, step_loss in zip(steps, step_losses, strict=True):
        network, pruning = step.network, step.pruning
        if stages and len(network) >= len(stages[-1].edges):
            # The previous stage was already this small, so this size's validation loss applies.
            stages[-1].losses[validation_column] = step_loss[validation_column]
        else:
            outputs = objective.compute_outputs_and_losses(network)[0][:, weights > 0]
            ranks = np.linspace(0, outputs.shape[1] - 1, _N_OUTPUT_QUANTILES).round().astype(int)
            stage = Stage(
                network.edges,
                network.rescale_outputs(target.scale, target.mean).weights,
                pruning.edges if pruning else np.empty(0, int),
                target.loss_unit * pruning.saliencies if pruning else np.empty(0),
                target.loss_unit * compute_column_saliency(objective, network, encoder),
                step_loss.copy(),
                np.sort(outputs).take(ranks, axis=1).astype(float) * target.scale + target.mean,
            )
            stages.append(stage)
        stage_indices.append(len(stages) - 1)
    return stages, stage_indices
