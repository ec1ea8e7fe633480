"""Validation losses of elimination stages, with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset
from secateur.feature_selection.dense_training import compute_sample_losses
from secateur.feature_selection.elimination import Stage
from secateur.preprocessing.splitting import Fold
from secateur.utils.statistics import compute_clustered_standard_error


@dataclass(frozen=True)
class ValidationSamples:
    """The validation samples of several folds, concatenated.

    The methods take losses of shape (n_models, n_samples) and return one value per model.
    """

    sample_weight: np.ndarray
    group_ids: np.ndarray

    @classmethod
    def from_folds(cls, dataset: EncodedDataset, folds: Sequence[Fold]) -> Self:
        indices = np.concatenate([np.flatnonzero(fold.validation_mask) for fold in folds])
        return cls(dataset.sample_weight[indices], dataset.group_ids[indices])

    def compute_means(self, losses: np.ndarray) -> np.ndarray:
        return losses @ self.sample_weight / self.sample_weight.sum()

    def compute_standard_errors(self, losses: np.ndarray) -> np.ndarray:
        deviations = losses - self.compute_means(losses)[:, None]
        influences = deviations * self.sample_weight / self.sample_weight.sum()
        return np.array([compute_clustered_standard_error(i, self.group_ids) for i in influences])


def compute_validation_losses(
    stages: Sequence[Stage], dataset: EncodedDataset, fold: Fold
) -> np.ndarray:
    """Return the (n_stages, n_validation_samples) losses on one fold."""
    validation = dataset.take_subset(np.flatnonzero(fold.validation_mask))
    return np.array(
        [
            compute_sample_losses(
                stage.network, validation.take_subset(slice(None), stage.features)
            )
            for stage in stages
        ]
    )
