"""BFGS with sign constraints, initialized with the inverse Gauss–Newton matrix.

A gradient evaluation costs a small fraction of a new matrix, so one matrix serves both the
saliencies and the retraining that follows a pruning step.
"""

import numpy as np

from secateur.nn.kernels import BlockedSamples, Graph, evaluate_network
from secateur.nn.obs import downdate_inverse_hessian
from secateur.utils.jit import jit_inline, jit_kernel

# Conventional line-search safeguards; none is tuned.
_MIN_CURVATURE_RATIO = 1e-4  # of observed to predicted curvature, below which an update is skipped
_STEP_GROWTH = 4  # after an accepted step
_MIN_BACKTRACK_FACTOR = 0.1  # after a rejected step
_ACTIVE_BOUND_FRACTION = 0.01  # a weight within this fraction of a step from zero is at its bound


@jit_inline
def _compute_dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_inline
def _update_inverse_hessian(
    inverse_hessian: np.ndarray, step: np.ndarray, gradient_difference: np.ndarray
) -> None:
    """Apply the BFGS update in place, so that H⁻¹ maps `gradient_difference` to `step`."""
    size = len(step)
    curvature = _compute_dot(step, gradient_difference)
    predicted_step = np.empty(size)
    for i in range(size):
        predicted_step[i] = _compute_dot(inverse_hessian[i], gradient_difference)
    predicted_curvature = _compute_dot(predicted_step, gradient_difference)
    if curvature <= _MIN_CURVATURE_RATIO * predicted_curvature or curvature < 1e-18:
        return
    for i in range(size):
        a = ((1 + predicted_curvature / curvature) * step[i] - predicted_step[i]) / curvature
        b = step[i] / curvature
        for j in range(size):
            inverse_hessian[i, j] += a * step[j] - b * predicted_step[j]


@jit_kernel
def minimize_objective(
    graph: Graph,
    weights: np.ndarray,
    samples: BlockedSamples,
    penalty: np.ndarray,
    signs: np.ndarray,
    inverse_hessian: np.ndarray,
    max_evaluations: int,
    tolerance: float,
) -> float:
    """Minimize loss + ½ Σ penalty · w² in place, and return the final value.

    Stops when the predicted decrease is below `tolerance` times that value. A weight whose sign
    would oppose its entry in `signs` stays at zero.
    """
    size = len(weights)
    no_outputs = np.empty((0, 0), np.float32)
    losses = np.empty(samples.targets.size, np.float32)
    trial_weights = weights.copy()
    direction = np.empty(size)
    step = np.empty(size)
    gradient = np.zeros(size)
    trial_gradient = np.empty(size)
    gradient_difference = np.empty(size)
    value = 1e30
    slope = 0.0
    step_size = 1.0
    for evaluation in range(max_evaluations):
        trial_value = evaluate_network(
            graph, trial_weights, samples, trial_gradient, no_outputs, losses
        )
        for i in range(size):
            trial_value += penalty[i] * trial_weights[i] ** 2 / 2
            trial_gradient[i] += penalty[i] * trial_weights[i]
        if trial_value < value:
            for i in range(size):
                step[i] = trial_weights[i] - weights[i]
                gradient_difference[i] = trial_gradient[i] - gradient[i]
                weights[i] = trial_weights[i]
                gradient[i] = trial_gradient[i]
            if evaluation:
                _update_inverse_hessian(inverse_hessian, step, gradient_difference)
            value = trial_value
            step_size = min(1.0, _STEP_GROWTH * step_size)
        else:  # backtrack to the minimum of the interpolating parabola
            factor = -slope * step_size / (2 * (trial_value - value - slope * step_size))
            step_size *= max(_MIN_BACKTRACK_FACTOR, factor)
        _compute_direction(inverse_hessian, gradient, weights, signs, direction)
        slope = _compute_dot(direction, gradient)
        if -slope <= tolerance * value + 1e-12:
            break
        # Trust region: no weight changes by more than 1 + its magnitude.
        max_relative_change = 1e-30
        for i in range(size):
            relative_change = abs(direction[i]) / (1 + abs(weights[i]))
            max_relative_change = max(max_relative_change, relative_change)
        step_size = min(step_size, 1 / max_relative_change)
        for i in range(size):
            trial_weights[i] = weights[i] + step_size * direction[i]
            if trial_weights[i] * signs[i] < 0:
                trial_weights[i] = 0.0
    return value


@jit_inline
def _compute_direction(
    inverse_hessian: np.ndarray,
    gradient: np.ndarray,
    weights: np.ndarray,
    signs: np.ndarray,
    direction: np.ndarray,
) -> None:
    """Write −H⁻¹g to `direction`, after freezing each weight that would cross its bound."""
    has_new_active_bound = True
    while has_new_active_bound:
        has_new_active_bound = False
        for i in range(len(weights)):
            direction[i] = -_compute_dot(inverse_hessian[i], gradient)
            margin = _ACTIVE_BOUND_FRACTION * abs(direction[i])
            if direction[i] * signs[i] < 0 and abs(weights[i]) <= margin:
                downdate_inverse_hessian(inverse_hessian, i)
                has_new_active_bound = True
