"""The automatic choice of the number of features.

Retraining during elimination drives weak features' weights to zero, so the path gives the smallest
adequate subset and cannot show what the weak features would add. Larger subsets are therefore
compared with it by training new networks.
"""

from collections.abc import Sequence

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset
from secateur.feature_selection.elimination import Eliminator, Stage
from secateur.feature_selection.validation import ValidationSamples, compute_validation_losses
from secateur.preprocessing.splitting import Fold
from secateur.utils.parallel import run_parallel

# Tuned on benchmarks/selection_synthetic.py and on the first fold of the TabArena tables.
RELATIVE_TOLERANCE = 0.005  # of the improvement over the constant
CANDIDATE_SIZE_RATIO = 1.5
MAX_CANDIDATE_SIZES = 5
MIN_GAIN_IN_STANDARD_ERRORS = 0.5


def find_smallest_adequate_stage(
    losses: np.ndarray,
    validation: ValidationSamples,
    stages: Sequence[Stage],
    dataset: EncodedDataset,
) -> int:
    """Return the index of the last stage that is not significantly worse than the best.

    `losses` has shape (n_stages, n_validation_samples). Weight decay keeps shrinking the network
    from stage to stage, which alone can raise the loss, so further steps are taken while they cost
    under one nat per feature, summed over all samples.
    """
    index = apply_standard_error_rule(losses, validation)
    for stage in stages[index + 1 :]:
        dispersion = dataset.loss.estimate_dispersion(stage.train_loss)
        if len(dataset) * np.mean(list(stage.pruned.values())) >= dispersion:
            break
        index += 1
    return index


def apply_standard_error_rule(losses: np.ndarray, validation: ValidationSamples) -> int:
    """Return the last row of `losses` within a paired standard error of the minimum mean."""
    means = validation.compute_means(losses)
    best = means.argmin()
    tolerance = np.maximum(
        validation.compute_standard_errors(losses - losses[best]),
        RELATIVE_TOLERANCE * (means[-1] - means[best]),
    )
    return int(np.flatnonzero(means <= means[best] + tolerance)[-1])


def choose_size(
    min_size: int,
    fold_stages: Sequence[Sequence[Stage]],
    dataset: EncodedDataset,
    folds: Sequence[Fold],
    seed: int,
    n_jobs: int | None,
) -> int:
    """Return the size, from `min_size` up, at which a new network validates best."""
    candidates = [min_size]
    path_sizes = [len(stage.features) for stage in fold_stages[0]]
    while candidates[-1] < path_sizes[0] and len(candidates) < MAX_CANDIDATE_SIZES:
        larger = [size for size in path_sizes if size >= CANDIDATE_SIZE_RATIO * candidates[-1]]
        candidates.append(min(larger, default=path_sizes[0]))
    if len(candidates) == 1:
        return min_size

    arguments = [
        (dataset, fold, [stages[path_sizes.index(size)].features for size in candidates], seed)
        for fold, stages in zip(folds, fold_stages, strict=True)
    ]
    losses = np.hstack(run_parallel(_evaluate_subsets, arguments, n_jobs))
    validation = ValidationSamples.from_folds(dataset, folds)
    gains = losses[0] - losses
    margins = MIN_GAIN_IN_STANDARD_ERRORS * validation.compute_standard_errors(gains)
    return candidates[np.argmax(validation.compute_means(gains) - margins)]


def _evaluate_subsets(
    dataset: EncodedDataset, fold: Fold, subsets: list[np.ndarray], seed: int
) -> np.ndarray:
    stages = []
    for subset in subsets:
        eliminator = Eliminator(dataset, np.flatnonzero(fold.train_mask), seed)
        stages.append(eliminator.retrain_stage(eliminator.train_initial_stage(subset)))
    return compute_validation_losses(stages, dataset, fold)
