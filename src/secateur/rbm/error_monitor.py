"""The reconstruction error after each epoch, by the compiled kernels."""

import numpy as np

from secateur.rbm.chunked_array import ChunkedArray
from secateur.rbm.parameters import MAX_MEAN_FIELD_STEPS, compute_squared_errors
from secateur.rbm.sampler import allocate_state
from secateur.rbm.trainer import Trainer

MAX_MONITORED_SAMPLES = 500
WARM_MEAN_FIELD_STEPS = 2  # the model changes little in an epoch, and so do the imputed values


class ErrorMonitor:
    """Scores a fixed subset of the samples. Imputation continues from the previous epoch's."""

    def __init__(self, samples: ChunkedArray, trainer: Trainer) -> None:
        self._trainer = trainer
        self._scale = samples.transform.scale
        self._visible = samples.sample_rows(MAX_MONITORED_SAMPLES)
        self._is_missing = np.isnan(self._visible)
        self._imputed = self._visible
        self._n_imputation_steps = 0
        if self._is_missing.any():
            mean = trainer.get_parameters().visible_mean
            self._imputed = np.where(self._is_missing, mean, self._visible)
            self._n_imputation_steps = MAX_MEAN_FIELD_STEPS
        self._visible_state = allocate_state(*self._visible.shape)
        self._hidden_state = allocate_state(len(self._visible), trainer.sampler.n_hidden)

    def compute_error(self) -> float:
        """Return the mean over samples of the sum of squared errors, in the data's units."""
        inverse_noise = self._trainer.inverse_noise
        for _ in range(self._n_imputation_steps):
            means = self._reconstruct_samples(inverse_noise) / inverse_noise
            np.copyto(self._imputed, means, where=self._is_missing)
        self._n_imputation_steps = min(self._n_imputation_steps, WARM_MEAN_FIELD_STEPS)

        reconstruction = self._reconstruct_samples(inverse_noise)
        scale = None if self._scale is None else self._scale / inverse_noise
        errors = compute_squared_errors(reconstruction, self._visible * inverse_noise, scale)
        return float(errors.mean())

    def _reconstruct_samples(self, inverse_noise: np.ndarray) -> np.ndarray:
        self._visible_state.values[:, : len(inverse_noise)] = self._imputed * inverse_noise
        return self._trainer.sampler.reconstruct(self._visible_state, self._hidden_state)
