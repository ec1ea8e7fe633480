"""Pruning of an RBM's weights: saliency, compensation in the biases, and a gradual schedule."""

import math
from dataclasses import replace

import numpy as np

from secateur.rbm.parameters import RBMParameters

# Tuned on MNIST.
N_PRUNING_STEPS = 40
PRUNING_FRACTION = 0.5  # of the updates; the others train with the final mask


def compute_saliency(model: RBMParameters, visible: np.ndarray) -> np.ndarray:
    """Return ½ w² Var[(v − v̄)(h − h̄)], the log-likelihood lost by pruning each weight.

    The variance is the Fisher information of a weight whose mean effect the biases absorb.
    """
    hidden = model.compute_hidden_means(visible)
    centered = visible - visible.mean(axis=0)
    hidden_mean = hidden.mean(axis=0)
    hidden_squares = hidden * (1 - 2 * hidden_mean) + hidden_mean**2  # E[(h − h̄)² | v]
    second_moment = (centered**2).T @ hidden_squares / len(visible)
    covariance = centered.T @ hidden / len(visible)
    return model.weights**2 * np.maximum(second_moment - covariance**2, 0) / 2


def prune_weights(
    model: RBMParameters, visible: np.ndarray, sparsity: float
) -> tuple[RBMParameters, np.ndarray]:
    """Return the model with at least that fraction of zeros, and the mask of the kept weights."""
    visible = model.impute_missing(visible)
    is_kept = model.weights != 0
    saliency = np.where(is_kept, compute_saliency(model, visible), -1)
    if n_pruned := math.ceil(sparsity * saliency.size):
        is_kept.flat[np.argpartition(saliency, n_pruned - 1, axis=None)[:n_pruned]] = False
    removed = np.where(is_kept, 0, model.weights)
    compensated = replace(
        model,
        weights=model.weights - removed,
        visible_bias=model.visible_bias
        + removed @ model.compute_hidden_means(visible).mean(axis=0),
        hidden_bias=model.hidden_bias + visible.mean(axis=0) @ removed,
    )
    return compensated, is_kept


def make_pruning_schedule(initial: float, target: float, n_updates: int) -> dict[int, float]:
    """Return the sparsity to reach before some of the updates, on a cubic schedule."""
    initial = min(initial, target)
    schedule = {}
    for step in range(N_PRUNING_STEPS):  # in a short run, a later step replaces an earlier one
        update = int(PRUNING_FRACTION * n_updates * step / N_PRUNING_STEPS)
        schedule[update] = target - (target - initial) * (1 - (step + 1) / N_PRUNING_STEPS) ** 3
    return schedule
