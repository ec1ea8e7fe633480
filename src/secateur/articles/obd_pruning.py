"""The pruning article's procedure: train, then prune one weight or one feature at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from secateur.articles.obd_training import (
    BIAS_SOURCE,
    Dataset,
    Trainer,
    flatten_network,
    list_weight_addresses,
)
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.saliency import compute_obd_saliency

HIDDEN_LAYER_SIZES = (10, 10)  # from the article
# The article does not give these three. docs/pruning-article.md lists them as choices.
N_RESTARTS = 5
TRAINING_MAX_ITER = 200
RETRAINING_MAX_ITER = 20


class Losses(NamedTuple):
    """Hard losses. "Control" is the article's name for the validation set."""

    training: float
    control: float


@dataclass(frozen=True)
class PruningStep:
    """The network after one weight or one feature is removed."""

    removed_index: int | None  # of the weight or feature; None for the unpruned network
    saliency: float
    before_retraining: Losses
    after_retraining: Losses
    weights: np.ndarray
    mask: np.ndarray  # True for the weights that remain


@dataclass(frozen=True)
class Pruner:
    """Optimal Brain Damage. The control set is only scored, and affects no step."""

    trainer: Trainer
    control_set: Dataset

    def compute_losses(self, weights: np.ndarray) -> Losses:
        training_loss, control_loss = (
            dataset.compute_hard_loss(self.trainer.compute_outputs(weights, dataset))
            for dataset in (self.trainer.training_set, self.control_set)
        )
        return Losses(training_loss, control_loss)

    def train_unpruned(self, rng: np.random.Generator) -> PruningStep:
        """Train from `N_RESTARTS` initializations, and keep the network with the lowest Q."""
        initializations = [
            flatten_network(DenseNetwork.initialize_randomly(self.trainer.widths, "tanh", rng))
            for _ in range(N_RESTARTS)
        ]
        mask = np.ones(len(initializations[0]), bool)
        candidates = (
            self.trainer.run_gradient_descent(initial_weights, mask, TRAINING_MAX_ITER)
            for initial_weights in initializations
        )
        weights = min(candidates, key=self.trainer.compute_loss)
        losses = self.compute_losses(weights)
        return PruningStep(None, 0.0, losses, losses, weights, mask)

    def prune_weights(self, initial_step: PruningStep) -> Iterator[PruningStep]:
        """Prune the weight of lowest saliency and retrain, until no weight remains."""
        groups = [np.array([index]) for index in range(len(initial_step.weights))]
        return self._prune_groups(initial_step, groups)

    def prune_features(
        self, initial_step: PruningStep, feature_indices: np.ndarray
    ) -> Iterator[PruningStep]:
        """Prune the feature of lowest summed saliency and retrain, until no feature remains.

        `feature_indices` maps each network input to its feature.
        """
        weight_features = np.array(
            [
                feature_indices[source - 1] if layer == 1 and source != BIAS_SOURCE else -1
                for layer, source, _ in list_weight_addresses(self.trainer.widths)
            ]
        )
        n_features = weight_features.max() + 1
        groups = [np.flatnonzero(weight_features == feature) for feature in range(n_features)]
        return self._prune_groups(initial_step, groups)

    def _prune_groups(
        self, step: PruningStep, groups: Sequence[np.ndarray]
    ) -> Iterator[PruningStep]:
        remaining_groups = dict(enumerate(groups))
        while remaining_groups:
            indices = np.concatenate(list(remaining_groups.values()))
            diagonal = self.trainer.compute_hessian_diagonal(step.weights, indices)
            saliency = np.zeros(len(step.weights))
            # The article's saliency is w² H, without the factor ½.
            saliency[indices] = 2 * compute_obd_saliency(step.weights[indices], diagonal)
            group_saliency = {
                index: float(saliency[group].sum()) for index, group in remaining_groups.items()
            }
            removed_index = min(group_saliency, key=group_saliency.__getitem__)
            mask = step.mask.copy()
            mask[remaining_groups.pop(removed_index)] = False
            pruned_weights = step.weights * mask
            weights = self.trainer.run_gradient_descent(pruned_weights, mask, RETRAINING_MAX_ITER)
            step = PruningStep(
                removed_index,
                group_saliency[removed_index],
                self.compute_losses(pruned_weights),
                self.compute_losses(weights),
                weights,
                mask,
            )
            yield step


def find_stopping_step(control_losses: Sequence[float]) -> int | None:
    """Return the first index at which the control loss has increased twice in a row, or None."""
    increased = np.diff(control_losses) > 0
    increased_twice = np.flatnonzero(increased[1:] & increased[:-1])
    return int(increased_twice[0]) + 2 if increased_twice.size else None
