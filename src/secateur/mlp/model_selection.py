"""The rules that select `alpha`, the link, the interaction order and the size.

Unless stated otherwise, the constants are tuned on the tuning tables of docs/benchmarks/tables.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import kl_div

from secateur.mlp.cross_validation import CrossValidator, LossCurves, Trial
from secateur.mlp.problem import Problem
from secateur.preprocessing.targets import Target

# The alpha grid is the initial alpha · _ALPHA_RATIO ** exponent.
INITIAL_ALPHA = 10.0
_ALPHA_RATIO = 10**0.5
_MIN_EXPONENT = -8
_MAX_EXPONENT = 3
# The search continues while a step multiplies the validation loss by less than this.
_WEAKER_ALPHA_LOSS_RATIO = 0.99
_STRONGER_ALPHA_LOSS_RATIO = 0.997

_DEVIANCE_OFFSET = 0.1  # times the mean target, so that a prediction of 0 has a finite deviance

INITIAL_ORDER = 3  # the highest order that can still be drawn
_LOWER_ORDER_STANDARD_ERRORS = 0.5
_UNLIMITED_ORDER_STANDARD_ERRORS = 1.0
_UNLIMITED_ORDER_MIN_GAIN = 0.02

# In nats over all validation samples, to prefer a network to a constant.
_MIN_LOG_LIKELIHOOD_GAIN = 2.5
_CONSTANT_LOSS_FRACTION = 0.1  # part of the reference loss, which then stays positive without noise
_MAX_GAIN_FRACTION = 0.1  # of the gain over the constant, that may be traded for a smaller size
_REQUESTED_SIZE_TOLERANCE = 0.02  # of the best loss, within which an explicit max_weights is kept


@dataclass(frozen=True)
class SizeRule:
    """Selects the smallest size whose penalized loss is within `tolerance` of the minimum.

    `tolerance` and `weight_penalty` are fractions of a reference loss, about the best one.
    """

    # The validation loss alone is noisy, and pessimistic for the final fit, which has more samples.
    training_loss_fraction: float = 0.75
    weight_penalty: float = 1.15e-4
    weight_penalty_nats: float = 0.03  # added per weight; it matters for few samples
    tolerance: float = 0.0


def search_alpha(
    validator: CrossValidator, problem: Problem, initial_alpha: float
) -> tuple[Trial, float]:
    """Extend a geometric grid from `initial_alpha` while the validation loss decreases.

    Return the best trial, and the alpha at the minimum of a parabola through it and its neighbors.
    """
    trials: dict[int, Trial] = {}
    losses: dict[int, float] = {}

    def run_exponent(exponent: int) -> None:
        # A stronger penalty can start from a weaker one's networks. The reverse would lack units.
        alpha = initial_alpha * _ALPHA_RATIO**exponent
        trials[exponent] = validator.run_trial(problem, alpha, trials.get(exponent - 1))
        losses[exponent] = trials[exponent].validation_loss

    low, high = -1, 0
    run_exponent(low)
    run_exponent(high)
    # If the penalty makes every network constant, equal losses say nothing about a weaker penalty.
    while low > _MIN_EXPONENT and (
        losses[low] < _WEAKER_ALPHA_LOSS_RATIO * losses[low + 1] or not trials[low].beats_constant
    ):
        low -= 1
        run_exponent(low)
    while high < _MAX_EXPONENT and losses[high] < _STRONGER_ALPHA_LOSS_RATIO * min(
        losses[exponent] for exponent in range(low, high)
    ):
        high += 1
        run_exponent(high)
    best = min(losses, key=losses.__getitem__)
    offset = 0.0
    if low < best < high:
        left, middle, right = losses[best - 1], losses[best], losses[best + 1]
        offset = (left - right) / (2 * (left - 2 * middle + right) + 1e-30)
    return trials[best], initial_alpha * _ALPHA_RATIO ** (best + offset)


def select_link(
    validator: CrossValidator, trials: Sequence[Trial], targets: Sequence[Target]
) -> int:
    """Return the index of the trial that predicts a non-negative target best.

    The trials have different losses, so all are scored by the Poisson deviance of y + offset. Like
    the squared error it is minimized by the mean, but it depends less on the few largest values.
    """
    y = targets[0].invert_transform(trials[0].problem.targets)
    offset = _DEVIANCE_OFFSET * np.average(y, weights=validator.weights)
    deviances = []
    for trial, target in zip(trials, targets, strict=True):
        outputs = np.array([path.first_outputs for path in trial.paths], float)
        predictions = np.maximum(target.invert_transform(outputs), 0)
        deviances.append(validator.compute_mean(kl_div(y + offset, predictions + offset)))
    return int(np.argmin(np.nan_to_num(deviances, nan=np.inf)))


def select_order(validator: CrossValidator, initial: Trial, n_columns: int) -> Trial:
    """Return the trial of the lowest interaction order that validation does not clearly reject."""

    def run_order(order: int | None, parent: Trial) -> Trial:
        constraints = replace(initial.problem.constraints, max_order=order)
        problem = replace(initial.problem, constraints=constraints)
        return validator.run_trial(problem, initial.alpha, parent)

    def is_better(trial: Trial, other: Trial, n_standard_errors: float) -> bool:
        standard_error = validator.compute_standard_error(other.losses - trial.losses)
        return other.validation_loss - trial.validation_loss > n_standard_errors * standard_error

    selected = best = initial
    for order in range(min(INITIAL_ORDER, n_columns) - 1, 0, -1):
        trial = run_order(order, selected)
        if is_better(best, trial, _LOWER_ORDER_STANDARD_ERRORS):
            break
        selected = trial
        best = min(best, trial, key=lambda trial: trial.validation_loss)
    # The dense networks are a cheap test of whether a trial without a limit can succeed.
    max_dense_loss = (1 - _UNLIMITED_ORDER_MIN_GAIN / 2) * best.validation_loss
    if n_columns <= INITIAL_ORDER or validator.compute_dense_loss(initial) > max_dense_loss:
        return selected
    trial = run_order(None, initial)
    is_large_gain = trial.validation_loss < (1 - _UNLIMITED_ORDER_MIN_GAIN) * best.validation_loss
    if is_large_gain and is_better(trial, best, _UNLIMITED_ORDER_STANDARD_ERRORS):
        return trial
    return selected


def select_size(
    curves: LossCurves, problem: Problem, n_samples: float, rule: SizeRule | None
) -> int:
    """Return an index into `curves.sizes`, of which the last is the constant model.

    If `rule` is None, `max_weights` is kept unless a smaller size is clearly better.
    """
    first = sum(size > problem.max_weights for size in curves.sizes)
    validation_losses = curves.validation[first:]
    best_loss = validation_losses.min()
    constant_loss = validation_losses[-1]
    gain = constant_loss - best_loss
    dispersion = problem.loss.estimate_dispersion(best_loss) + 1e-9
    min_gain = _MIN_LOG_LIKELIHOOD_GAIN / n_samples * dispersion
    if gain <= min_gain:
        return len(curves.sizes) - 1
    if rule is None:
        tolerance = min(min_gain + _REQUESTED_SIZE_TOLERANCE * best_loss, gain / 2)
        return first + int(np.flatnonzero(validation_losses <= best_loss + tolerance)[0])
    fraction = rule.training_loss_fraction
    losses = (1 - fraction) * validation_losses + fraction * curves.training[first:]
    reference_loss = best_loss + _CONSTANT_LOSS_FRACTION * constant_loss
    sizes = curves.sizes[first:] + problem.constraints.column_cost * curves.n_columns[first:]
    nat = dispersion / n_samples
    losses += sizes * (rule.weight_penalty * reference_loss + rule.weight_penalty_nats * nat)
    tolerance = min(rule.tolerance * reference_loss, _MAX_GAIN_FRACTION * gain)
    losses = losses[:-1]  # the constant was rejected above
    return first + int(np.flatnonzero(losses <= losses.min() + tolerance)[-1])
