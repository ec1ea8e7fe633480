"""Cross-validation of pruning paths.

A trial prunes each fold only down to `max_weights`, which suffices to compare hyperparameters. The
paths of the selected trial are then continued to the constant model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from secateur.mlp.initial_training import limit_order, resume_training, train_dense_network
from secateur.mlp.problem import Problem
from secateur.mlp.pruner import PruningStep, compute_step_losses, make_size_schedule
from secateur.mlp.trainer import Checkpoint
from secateur.preprocessing.splitting import Fold
from secateur.utils.parallel import run_parallel
from secateur.utils.statistics import compute_clustered_standard_error

# A network beats the constant on its training samples if it lowers the loss by the smaller of this
# fraction and _MIN_TRAINING_GAIN_SAMPLES / n_samples. Tuned on tables of pure noise.
_MIN_TRAINING_GAIN = 0.03
_MIN_TRAINING_GAIN_SAMPLES = 100


@dataclass(frozen=True)
class PartialPath:
    """One fold's path down to `max_weights`, with the last network's results on every sample."""

    dense: Checkpoint  # before the interaction order was limited; inherited from a parent trial
    limited: Checkpoint  # after that
    steps: list[PruningStep]
    first_outputs: np.ndarray
    losses: np.ndarray
    beats_constant: bool  # on the training samples


@dataclass(frozen=True)
class Trial:
    """The partial paths of all folds, for one problem and one `alpha`."""

    problem: Problem
    alpha: float
    paths: Sequence[PartialPath]
    validation_loss: float

    @property
    def beats_constant(self) -> bool:
        return any(path.beats_constant for path in self.paths)

    @property
    def losses(self) -> np.ndarray:
        """The loss of each fold's network on each sample, as (n_folds, n_samples)."""
        return np.array([path.losses for path in self.paths])

    def compute_mean_penalties(self) -> np.ndarray | None:
        """Return the harmonic mean of the folds' adaptive penalties, if they have any."""
        penalties = [path.dense.input_penalties for path in self.paths]
        variances = [1 / penalty for penalty in penalties if penalty is not None]
        return 1 / np.mean(variances, axis=0) if variances else None


@dataclass(frozen=True)
class LossCurves:
    """Means over the folds, for each size of a complete path."""

    sizes: list[int]
    validation: np.ndarray
    validation_before_retraining: np.ndarray
    training: np.ndarray
    n_columns: np.ndarray


@dataclass(frozen=True)
class CrossValidator:
    """Runs trials on fixed folds, with one seed per fold, so that their comparisons are paired."""

    folds: Sequence[Fold]
    weights: np.ndarray
    group_ids: np.ndarray
    seed: int
    n_jobs: int | None
    log: Callable[[str], None]

    @cached_property
    def _validation_weights(self) -> np.ndarray:
        """Each sample's weight in each fold's validation set. They sum to 1."""
        weights = np.array([self.weights * fold.validation_mask for fold in self.folds])
        return weights / weights.sum()

    @property
    def n_effective_samples(self) -> float:
        """Kish's effective size of the union of the validation sets."""
        weights = self.weights[self._validation_weights.any(axis=0)]
        return float(weights.sum() ** 2 / (weights**2).sum())

    def compute_mean(self, values: np.ndarray) -> float:
        """Return the mean of (n_folds, n_samples) `values` over the validation samples."""
        return float(np.vdot(self._validation_weights, values))

    def compute_standard_error(self, values: np.ndarray) -> float:
        """Return the standard error of `compute_mean(values)`."""
        influence = self._validation_weights * (values - self.compute_mean(values))
        return compute_clustered_standard_error(influence.sum(axis=0), self.group_ids)

    def run_trial(self, problem: Problem, alpha: float, parent: Trial | None = None) -> Trial:
        """Run every fold, from the networks of `parent` or from a random initialization."""
        sizes = make_size_schedule(problem.topology.n_edges, problem.max_weights)
        sizes = sizes[: sum(size > problem.max_weights for size in sizes) + 1]
        arguments = [
            (problem, fold, alpha, self.seed + index, sizes, parent and parent.paths[index])
            for index, fold in enumerate(self.folds)
        ]
        paths = run_parallel(_start_path, arguments, self.n_jobs)
        loss = self.compute_mean(np.array([path.losses for path in paths]))
        order = problem.constraints.max_order or "unlimited"
        self.log(f"alpha {alpha:.3g}, order {order}: validation {problem.loss.name} {loss:.4g}")
        return Trial(problem, alpha, paths, loss)

    def compute_dense_loss(self, trial: Trial) -> float:
        """Return the validation loss of the networks before their order was limited."""
        objective = trial.problem.make_objective(trial.alpha)
        losses = np.array([objective.compute_losses(path.dense.network) for path in trial.paths])
        return self.compute_mean(losses[:, : len(self.weights)])

    def compute_loss_curves(self, trial: Trial) -> LossCurves:
        """Continue the paths of `trial` through all smaller sizes, and return their losses."""
        problem = trial.problem
        sizes = make_size_schedule(problem.topology.n_edges, problem.max_weights)
        arguments = [
            (problem, fold, trial.alpha, path, sizes[len(path.steps) :], weights)
            for fold, path, weights in zip(
                self.folds, trial.paths, self._validation_weights, strict=True
            )
        ]
        return LossCurves(
            sizes, *np.sum(run_parallel(_compute_path_losses, arguments, self.n_jobs), axis=0)
        )


def _start_path(
    problem: Problem,
    fold: Fold,
    alpha: float,
    seed: int,
    sizes: list[int],
    parent: PartialPath | None,
) -> PartialPath:
    """Train on one fold and prune through `sizes`."""
    pruner = problem.make_pruner(alpha, seed, fold.train_mask)
    if parent is None:
        network = train_dense_network(pruner, problem.initialize_network(pruner.trainer.rng))
        dense = pruner.trainer.make_checkpoint(network)
    else:
        dense = parent.dense
        has_limit = problem.constraints.max_order is not None
        network = resume_training(pruner, parent.limited if has_limit else dense)
    network = limit_order(pruner, network)
    limited = pruner.trainer.make_checkpoint(network)
    steps = list(pruner.iterate_path(network, sizes))
    outputs, losses = pruner.objective.compute_outputs_and_losses(steps[-1].network)
    constant_losses = pruner.objective.compute_losses(pruner.make_constant_network())
    train_weights = pruner.objective.samples.weights.ravel()
    gain = 1 - (losses @ train_weights) / (constant_losses @ train_weights + 1e-30)
    n_samples = len(problem.targets)
    min_gain = min(_MIN_TRAINING_GAIN, _MIN_TRAINING_GAIN_SAMPLES / n_samples)
    return PartialPath(
        dense,
        limited,
        steps,
        outputs[0, :n_samples].copy(),
        losses[:n_samples],
        bool(gain > min_gain),
    )


def _compute_path_losses(
    problem: Problem,
    fold: Fold,
    alpha: float,
    path: PartialPath,
    sizes: list[int],
    validation_weights: np.ndarray,
) -> np.ndarray:
    """Continue one fold's path through `sizes`, and return its terms of `LossCurves`."""
    pruner = problem.make_pruner(alpha, 0, fold.train_mask)
    pruner.trainer.restore_checkpoint(path.limited)
    steps = [*path.steps, *pruner.iterate_path(path.steps[-1].network, sizes)]
    train_weights = problem.weights * fold.train_mask
    train_weights = train_weights * validation_weights.sum() / train_weights.sum()
    weights = np.transpose([validation_weights, train_weights])
    before, after = compute_step_losses(pruner.objective, steps, weights)
    n_columns = np.array([len(problem.constraints.get_used_columns(s.network)) for s in steps])
    return np.array([after[:, 0], before[:, 0], after[:, 1], n_columns * validation_weights.sum()])
