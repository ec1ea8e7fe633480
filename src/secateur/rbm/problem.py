"""What the runs of one fit share, and what each run produces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from secateur.rbm.chunked_array import ChunkedArray
from secateur.rbm.likelihood import compute_independent_log_probabilities
from secateur.rbm.parameters import RBMParameters

MAX_REFERENCE_SAMPLES = 1_000
# Tuned on small tables and MNIST. A smaller noise makes the chains mix slowly.
MAX_NOISE_RATIO = 4.0  # a Gaussian unit's noise is within this factor of its standard deviation
MAX_DEVIATION = 12.0  # and no training value is more than this many noise units from the mean


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A model in training. It reads the standardized data multiplied by `inverse_noise`."""

    model: RBMParameters
    inverse_noise: np.ndarray  # 1/σ for a Gaussian unit, else 1
    n_updates: int = 0
    errors: list[list[float]] = field(default_factory=list)  # per epoch: training, then any X_val
    hidden_states: np.ndarray | None = None  # of the persistent chains


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """The data of a fit, in standardized units, and its resources."""

    samples: ChunkedArray
    monitored: ChunkedArray | None  # `X_val`, which influences no choice
    independent: Checkpoint  # the baseline without hidden units
    noise_bounds: tuple[np.ndarray, np.ndarray]  # on `inverse_noise`
    cluster_means: np.ndarray
    rng: np.random.Generator
    n_threads: int
    on_epoch: Callable[[list[float]], None]  # receives the epoch's errors

    @cached_property
    def reference_samples(self) -> np.ndarray:
        """A fixed subset of the samples."""
        return self.samples.sample_rows(MAX_REFERENCE_SAMPLES)

    def get_reference(self, checkpoint: Checkpoint) -> tuple[np.ndarray, np.ndarray]:
        """Return the cluster means and the imputed reference samples, in a checkpoint's units."""
        inverse_noise = checkpoint.inverse_noise
        data = checkpoint.model.impute_missing(self.reference_samples * inverse_noise)
        return self.cluster_means * inverse_noise, data

    def compute_independent_scores(self, visible: np.ndarray) -> np.ndarray:
        """Return the baseline's log-likelihood of each standardized sample."""
        model, inverse_noise = self.independent.model, self.independent.inverse_noise
        scores = compute_independent_log_probabilities(model, visible * inverse_noise)
        return scores + ~np.isnan(visible) @ np.log(inverse_noise)


def compute_noise_bounds(
    samples: ChunkedArray, initial: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds on each unit's `inverse_noise`. A discrete or constant unit's is fixed."""
    is_learned = samples.transform.layout.is_gaussian & (initial == 1)
    if not is_learned.any():
        return initial, initial
    extremes = np.full(len(initial), MAX_DEVIATION / MAX_NOISE_RATIO)
    for part in samples.iter_slices():
        extremes = np.fmax(extremes, np.fmax.reduce(np.abs(samples.take_rows(part))))
    return (
        np.where(is_learned, 1 / MAX_NOISE_RATIO, initial),
        np.where(is_learned, MAX_DEVIATION / extremes, initial),
    )
