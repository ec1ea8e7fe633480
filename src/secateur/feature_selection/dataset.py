"""The encoded samples that feature selection trains on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from secateur.nn.losses import Loss
from secateur.preprocessing.encoder_fitting import fit_encoder
from secateur.preprocessing.training_set import TrainingSet

# A larger table is subsampled, which bounds time and memory (400 MB of float32).
MAX_SAMPLES = 60_000
MAX_ENCODED_CELLS = 100_000_000


@dataclass(frozen=True)
class EncodedDataset:
    """Encoded samples. The encoded features of one feature are adjacent."""

    inputs: np.ndarray  # (n_samples, n_encoded_features), float32
    feature_indices: np.ndarray  # the feature of each encoded feature, ascending
    targets: np.ndarray
    sample_weight: np.ndarray
    group_ids: np.ndarray  # samples with one id are not independent
    loss: Loss
    n_outputs: int

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def features(self) -> np.ndarray:
        """The distinct feature indices, ascending."""
        return np.unique(self.feature_indices)

    def take_subset(self, samples: np.ndarray | slice, features: np.ndarray | None = None) -> Self:
        """Return `samples`, restricted to `features` unless that is None."""
        inputs = self.inputs[samples]
        feature_indices = self.feature_indices
        if features is not None and not (mask := np.isin(feature_indices, features)).all():
            inputs = inputs.compress(mask, axis=1)
            feature_indices = feature_indices[mask]
        return replace(
            self,
            inputs=inputs,
            feature_indices=feature_indices,
            targets=self.targets[samples],
            sample_weight=self.sample_weight[samples],
            group_ids=self.group_ids[samples],
        )


def encode_dataset(
    data: TrainingSet, rng: np.random.Generator
) -> tuple[EncodedDataset, np.ndarray]:
    """Return a shuffled, encoded subsample of `data`, and the indices of its samples."""
    encoded = fit_encoder(
        data.columns, data.table, data.make_target_encoding_data(rng), knots=False
    )
    feature_indices = encoded.encoder.feature_indices
    max_samples = min(MAX_SAMPLES, MAX_ENCODED_CELLS // max(len(feature_indices), 1))
    sample_indices, sample_weight = data.sample_rows(max_samples, rng)
    inputs = np.empty((len(feature_indices), len(sample_indices)), np.float32)
    for index in range(len(inputs)):
        inputs[index] = encoded.encode_feature(index, sample_indices)
    dataset = EncodedDataset(
        np.ascontiguousarray(inputs.T),
        feature_indices,
        data.target.values[sample_indices],
        sample_weight,
        data.group_ids[sample_indices],
        data.target.loss,
        data.target.n_outputs,
    )
    return dataset, sample_indices
