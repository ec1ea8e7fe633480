"""Backward elimination: prune features and retrain, from all features down to a constant."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset
from secateur.feature_selection.dense_training import (
    BATCH_SIZE,
    SUBSAMPLE_SIZE,
    compute_preactivation_curvature,
    compute_sample_losses,
    estimate_noise,
    initialize_network,
    make_constant_network,
    train_network,
    with_first_layer,
)
from secateur.feature_selection.group_obs import prune_features
from secateur.nn.dense_network import DenseNetwork

# All tuned on MNIST, the mice protein table and benchmarks/selection_synthetic.py.
HIDDEN_LAYER_SIZES = (64,)
SINGLE_STEP_LIMIT = 25  # at or below this size, a step prunes one feature
FINE_STEP_LIMIT = 200  # below this size a step prunes an eighth of the features, above a quarter
CURVATURE_SAMPLES = 3000
DAMPING = 1e-3
SAMPLES_PER_RETRAINING_STEP = 100
RETRAINING_STEP_RANGE = (50, 250)
MIN_INITIAL_STEPS = 150
# The weight decay factor is the noise level times a fraction. Strong initial decay would flatten
# the network before it had found an interaction.
INITIAL_DECAY_RANGE = (0.02, 0.1)
REGRESSION_DECAY_RANGE = (0.1, 0.25)
BINARY_DECAY = 0.2
MULTICLASS_DECAY = 0.35
MIN_NOISE = 0.02


@dataclass(frozen=True)
class Stage:
    """A network trained on a subset of the features, and the pruning step that led to it."""

    features: np.ndarray
    network: DenseNetwork
    train_loss: float
    pruned: dict[int, float]  # feature -> saliency, in pruning order


def make_size_schedule(n_features: int, required_sizes: Iterable[int] = ()) -> list[int]:
    """Return decreasing subset sizes from `n_features` to 0, including `required_sizes`."""
    sizes = [n_features]
    while size := sizes[-1]:
        if size <= SINGLE_STEP_LIMIT:
            sizes.append(size - 1)
        elif size < FINE_STEP_LIMIT:
            sizes.append(size - size // 8)
        else:
            sizes.append(size - size // 4)
    return sorted({*sizes, *(min(size, n_features) for size in required_sizes)}, reverse=True)


def get_feature_order(stages: Sequence[Stage]) -> np.ndarray:
    """Return the features in reverse pruning order, which is best first."""
    return np.array([feature for stage in stages for feature in stage.pruned][::-1], int)


class Eliminator:
    """Trains and prunes networks on the `train_indices` of a shuffled dataset."""

    def __init__(self, dataset: EncodedDataset, train_indices: np.ndarray, seed: int) -> None:
        self.dataset = dataset
        self.train_indices = train_indices
        self.rng = np.random.default_rng(seed)
        n_steps = len(train_indices) // SAMPLES_PER_RETRAINING_STEP
        self.n_retraining_steps = int(np.clip(n_steps, *RETRAINING_STEP_RANGE))

    def train_initial_stage(
        self, features: np.ndarray, hidden_layer_sizes: Sequence[int] = HIDDEN_LAYER_SIZES
    ) -> Stage:
        """Return a network trained on `features` from a random initialization."""
        n_steps = max(MIN_INITIAL_STEPS, 2 * self.n_retraining_steps)
        dataset = self.dataset.take_subset(self.train_indices[: n_steps * BATCH_SIZE], features)
        if not len(features):
            return _make_stage(make_constant_network(dataset), dataset, {})
        network = initialize_network(dataset, hidden_layer_sizes, self.rng)
        for reweight in (False, True):
            decay = _compute_decay_factor(estimate_noise(network, dataset), INITIAL_DECAY_RANGE)
            network = train_network(
                network, dataset, len(self.train_indices), n_steps, decay, reweight=reweight
            )
        return _make_stage(network, dataset, {})

    def retrain_stage(self, stage: Stage) -> Stage:
        """Retrain an initial stage with the later stages' weight decay, so that losses compare."""
        if not len(stage.features):
            return stage
        dataset = self.dataset.take_subset(self.train_indices, stage.features)
        network = self._retrain_network(stage.network, dataset)
        return _make_stage(self._retrain_network(network, dataset), dataset, {})

    def iterate_stages(
        self, stage: Stage, sizes: Iterable[int], protected: frozenset[int] = frozenset()
    ) -> Iterator[Stage]:
        """Yield a stage for each size below that of `stage`. `protected` features go last."""
        dataset = self.dataset.take_subset(self.train_indices, stage.features)
        for size in sizes:
            if size >= len(stage.features):
                continue
            if size < len(protected):
                protected = frozenset()
            stage, dataset = self._prune_stage(stage, dataset, size, protected)
            yield stage

    def _prune_stage(
        self, stage: Stage, dataset: EncodedDataset, size: int, protected: frozenset[int]
    ) -> tuple[Stage, EncodedDataset]:
        """Return the stage with `size` features, and `dataset` restricted to those."""
        subsample = self._draw_subsample(dataset, CURVATURE_SAMPLES)
        curvature = compute_preactivation_curvature(
            stage.network, self._draw_subsample(subsample, SUBSAMPLE_SIZE), self.rng
        )
        # With few samples per input, much of the sample covariance is noise.
        damping = DAMPING + (len(dataset.feature_indices) / len(self.train_indices)) ** 2
        n_pruned = len(stage.features) - size
        coef, pruned = prune_features(
            stage.network.coefs[0], subsample, curvature, damping, n_pruned, protected
        )
        dataset = dataset.take_subset(slice(None), np.setdiff1d(stage.features, list(pruned)))
        if size:
            network = self._retrain_network(with_first_layer(stage.network, coef), dataset)
        else:
            network = make_constant_network(dataset)
        return _make_stage(network, dataset, pruned), dataset

    def _retrain_network(self, network: DenseNetwork, dataset: EncodedDataset) -> DenseNetwork:
        subsample = self._draw_subsample(dataset, self.n_retraining_steps * BATCH_SIZE)
        if dataset.loss.is_regression:
            noise = estimate_noise(network, subsample)
            decay = _compute_decay_factor(noise, REGRESSION_DECAY_RANGE)
        else:
            # Memorized labels leave no residuals, so the noise level is that of the constant.
            fraction = BINARY_DECAY if dataset.n_outputs == 1 else MULTICLASS_DECAY
            decay = fraction * estimate_noise(make_constant_network(subsample), subsample)
        return train_network(
            network, subsample, len(dataset), self.n_retraining_steps, decay, reweight=True
        )

    def _draw_subsample(self, dataset: EncodedDataset, n_samples: int) -> EncodedDataset:
        """Return a contiguous slice, which is a random subsample of a shuffled dataset."""
        start = self.rng.integers(max(len(dataset) - n_samples, 0), endpoint=True)
        return dataset.take_subset(slice(start, start + n_samples))


def _compute_decay_factor(noise: float, fraction_range: tuple[float, float]) -> float:
    """Return a fraction of `noise`. The fraction itself grows with the noise, within its range."""
    return float(np.clip(noise / 2, *fraction_range)) * max(noise, MIN_NOISE)


def _make_stage(network: DenseNetwork, dataset: EncodedDataset, pruned: dict[int, float]) -> Stage:
    dataset = dataset.take_subset(slice(CURVATURE_SAMPLES))
    loss = np.average(compute_sample_losses(network, dataset), weights=dataset.sample_weight)
    return Stage(dataset.features, network, float(loss), pruned)
