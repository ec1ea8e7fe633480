"""Feature ranking: eliminate in each fold and on all samples, then choose the subset size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset, encode_dataset
from secateur.feature_selection.elimination import (
    Eliminator,
    Stage,
    get_feature_order,
    make_size_schedule,
)
from secateur.feature_selection.size_selection import choose_size, find_smallest_adequate_stage
from secateur.feature_selection.swap_search import MAX_SUBSET_SIZE, refine_by_swaps
from secateur.feature_selection.validation import ValidationSamples, compute_validation_losses
from secateur.preprocessing.splitting import CrossValidation, Fold
from secateur.preprocessing.training_set import TrainingSet, make_subset_folds
from secateur.utils.parallel import run_parallel

MIN_VALIDATION_SAMPLES = 1000  # sufficient for a loss curve that is shown but chooses nothing


@dataclass(frozen=True)
class Ranking:
    """The result of backward elimination. Losses and saliencies are in the target's units."""

    order: np.ndarray  # every feature, best first; those with no encoded feature come last
    saliencies: np.ndarray  # of each feature, when it was pruned
    sizes: np.ndarray  # decreasing to 0
    losses: np.ndarray  # (3, n_sizes): training loss, validation loss, its standard error
    n_selected: int


def rank_features(
    data: TrainingSet,
    n_selected: int | None,
    cv: CrossValidation,
    rng: np.random.Generator,
    n_jobs: int | None,
    on_message: Callable[[str], None],
) -> Ranking:
    """Rank the features of `data`. If `n_selected` is None, cross-validation chooses it."""
    dataset, sample_indices = encode_dataset(data, rng)
    folds = make_subset_folds(sample_indices, data, cv, rng)
    seed = int(rng.integers(2**31))
    n_features = len(dataset.features)
    required = frozenset(dataset.features.tolist()).intersection(data.required_indices)
    sizes = make_size_schedule(n_features, [n_selected or 0, len(required)])
    if n_selected is not None:
        validation_counts = np.cumsum([fold.validation_mask.sum() for fold in folds])
        folds = folds[: np.searchsorted(validation_counts, MIN_VALIDATION_SAMPLES) + 1]

    on_message(f"eliminating {n_features:,} features, in {len(folds)} folds and on all samples")
    all_samples = Fold(np.ones(len(dataset), bool), np.zeros(len(dataset), bool))
    arguments = [
        (dataset, fold, sizes, required, seed + i) for i, fold in enumerate([all_samples, *folds])
    ]
    (stages, _), *fold_results = run_parallel(_run_elimination, arguments, n_jobs)
    losses = np.hstack([fold_losses for _, fold_losses in fold_results])
    validation = ValidationSamples.from_folds(dataset, folds)
    validation_losses = validation.compute_means(losses)

    if n_selected is None:
        min_size = sizes[find_smallest_adequate_stage(losses, validation, stages, dataset)]
        if min_size:
            fold_stages = [fold_stages for fold_stages, _ in fold_results]
            min_size = choose_size(min_size, fold_stages, dataset, folds, seed, n_jobs)
        n_selected = max(min_size, len(required), 1)
    if 1 < n_selected <= MAX_SUBSET_SIZE and n_selected < n_features and not required:
        baseline_loss = float(validation_losses[sizes.index(n_selected)])
        stages = refine_by_swaps(stages, n_selected, baseline_loss, dataset, folds, seed, n_jobs)

    saliencies = np.zeros(len(data.columns))
    for stage in stages:
        saliencies[list(stage.pruned)] = list(stage.pruned.values())
    unencoded_features = np.setdiff1d(np.arange(len(data.columns)), dataset.features)
    train_losses = [stage.train_loss for stage in stages]
    curves = np.array([train_losses, validation_losses, validation.compute_standard_errors(losses)])
    return Ranking(
        order=np.concatenate([get_feature_order(stages), unencoded_features]),
        saliencies=data.target.loss_unit * saliencies,
        sizes=np.array(sizes),
        losses=data.target.loss_unit * curves,
        n_selected=n_selected,
    )


def _run_elimination(
    dataset: EncodedDataset, fold: Fold, sizes: list[int], required: frozenset[int], seed: int
) -> tuple[list[Stage], np.ndarray]:
    """Return a stage per size, and the (n_sizes, n_validation_samples) losses."""
    eliminator = Eliminator(dataset, np.flatnonzero(fold.train_mask), seed)
    initial = eliminator.retrain_stage(eliminator.train_initial_stage(dataset.features))
    stages = [initial, *eliminator.iterate_stages(initial, sizes, required)]
    return stages, compute_validation_losses(stages, dataset, fold)
