"""Refinement of a small feature subset by swaps, scored with nearest neighbours.

Backward elimination is greedy: it prunes a feature that dozens of others can replace, even if that
feature belongs in the best small subset. Training a network for each swap would take minutes, and
a nearest-neighbour loss scores all swaps at once. docs/benchmarks/selection.md gives the gain.
"""

from collections.abc import Sequence

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset
from secateur.feature_selection.elimination import Eliminator, Stage, get_feature_order
from secateur.feature_selection.validation import ValidationSamples, compute_validation_losses
from secateur.preprocessing.splitting import Fold
from secateur.utils.parallel import run_parallel

# All tuned on the mice protein table.
MAX_SUBSET_SIZE = 10  # in more dimensions, nearest neighbours are not close
N_CANDIDATE_FEATURES = 100
MAX_SAMPLES = 1000
N_NEIGHBOURS = 20
MAX_PASSES = 4
BANDWIDTH = 0.1  # of the softmax over squared distances between standardized inputs
MIN_RELATIVE_IMPROVEMENT = 0.01
MAX_SQUARED_ERROR = 25  # five standard deviations; limits the influence of outliers
COMPARISON_LAYER_SIZES = (64, 32)


def refine_by_swaps(
    stages: list[Stage],
    n_selected: int,
    baseline_loss: float,
    dataset: EncodedDataset,
    folds: Sequence[Fold],
    seed: int,
    n_jobs: int | None,
) -> list[Stage]:
    """Return a path through the proposed subset if it validates better, and otherwise `stages`."""
    order = get_feature_order(stages)
    selected = order[:n_selected]
    subsample = dataset.take_subset(slice(MAX_SAMPLES), order[:N_CANDIDATE_FEATURES])
    candidate = propose_subset(subsample, selected[::-1])
    if np.isin(candidate, selected).all():
        return stages

    arguments = [(dataset, fold, [selected, candidate], seed + i) for i, fold in enumerate(folds)]
    losses = np.hstack(run_parallel(_evaluate_subsets, arguments, n_jobs))
    validation = ValidationSamples.from_folds(dataset, folds)
    selected_loss, candidate_loss = validation.compute_means(losses)
    [standard_error] = validation.compute_standard_errors(np.diff(losses, axis=0))
    # An overfitted network prefers uninformative features, so the path must be beaten as well.
    if candidate_loss >= min(selected_loss - standard_error, baseline_loss):
        return stages

    # Eliminating again from the last superset of the candidate keeps the subsets nested.
    supersets = [stage for stage in stages if np.isin(candidate, stage.features).all()]
    sizes = [len(stage.features) for stage in stages]
    eliminator = Eliminator(dataset, np.arange(len(dataset)), seed)
    protected = frozenset(candidate.tolist())
    return [*supersets, *eliminator.iterate_stages(supersets[-1], sizes, protected)]


def propose_subset(dataset: EncodedDataset, selected: np.ndarray) -> np.ndarray:
    """Swap each of the `selected` features in turn for the best other one, until none changes."""
    queue = selected.tolist()
    n_unchanged = 0
    for _ in range(MAX_PASSES * len(selected)):
        removed = queue.pop(0)
        features, losses = compute_neighbour_losses(dataset, queue)
        losses[np.isin(features, queue)] = np.inf
        [current_loss] = losses[features == removed]
        if losses.min() < (1 - MIN_RELATIVE_IMPROVEMENT) * current_loss:
            queue.append(int(features[losses.argmin()]))
            n_unchanged = 1
        else:
            queue.append(removed)
            n_unchanged += 1
        if n_unchanged == len(selected):
            break
    return np.sort(queue)


def compute_neighbour_losses(
    dataset: EncodedDataset, base_features: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features, and the soft nearest-neighbour loss with each added to the base.

    A sample's neighbours come from other groups, and from those nearest in `base_features` alone.
    """
    inputs, targets = dataset.inputs, dataset.targets
    base_inputs = inputs[:, np.isin(dataset.feature_indices, base_features)]
    # Squared distances, up to a constant per sample.
    base_distances = np.square(base_inputs).sum(axis=1) - 2 * base_inputs @ base_inputs.T
    base_distances[dataset.group_ids[:, None] == dataset.group_ids] = 1e9
    n_neighbours = min(N_NEIGHBOURS, len(dataset) - 1)
    neighbours = np.argpartition(base_distances, n_neighbours - 1, axis=1)[:, :n_neighbours].T

    features, starts = np.unique(dataset.feature_indices, return_index=True)
    distances = np.square(inputs[neighbours] - inputs)  # (neighbours, samples, encoded features)
    if len(features) < len(dataset.feature_indices):
        distances = np.add.reduceat(distances, starts, axis=2)
    distances += base_distances[np.arange(len(dataset)), neighbours][:, :, None]
    exponents = (distances.min(axis=0) - distances) / BANDWIDTH
    kernel = np.exp(np.maximum(exponents, -30))  # the bound avoids slow subnormal numbers
    if dataset.loss.is_regression:
        errors = np.minimum(np.square(targets[neighbours] - targets), MAX_SQUARED_ERROR)
    else:
        errors = targets[neighbours] != targets
    losses = np.einsum("ns,nsf->sf", errors.astype(np.float32), kernel) / kernel.sum(axis=0)
    return features, np.average(losses, axis=0, weights=dataset.sample_weight)


def _evaluate_subsets(
    dataset: EncodedDataset, fold: Fold, subsets: list[np.ndarray], seed: int
) -> np.ndarray:
    """Return the (n_subsets, n_validation_samples) losses of a new network on each subset."""
    train_indices = np.flatnonzero(fold.train_mask)
    stages = [
        Eliminator(dataset, train_indices, seed).train_initial_stage(subset, COMPARISON_LAYER_SIZES)
        for subset in subsets
    ]
    return compute_validation_losses(stages, dataset, fold)
