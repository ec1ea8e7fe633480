"""One training run: its epochs, its pruning steps, and its protection against collapse.

A run collapses when a mode far from the data takes almost all of the probability, unseen by the
chains. A periodic mean-field search finds such a mode, and moves some chains into it, so that the
gradient removes it. A run that still ends collapsed is rolled back.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from secateur.preprocessing.schema import warn_about_data
from secateur.rbm.chunked_array import ChunkedArray
from secateur.rbm.error_monitor import ErrorMonitor
from secateur.rbm.likelihood import compute_independent_log_probabilities
from secateur.rbm.mean_field import Modes, find_modes
from secateur.rbm.problem import Checkpoint, TrainingProblem
from secateur.rbm.pruning import prune_weights
from secateur.rbm.settings import TrainingSettings
from secateur.rbm.trainer import Trainer
from secateur.rbm.visible_layout import BINARY
from secateur.utils.errors import InputError

MAX_SALIENCY_SAMPLES = 4_000
MAX_CONVERTED_VALUES = 2**20  # per call of the compiled loop, for data that needs converting
MAX_CACHED_VALUES = 2**24  # smaller data is converted once
SAMPLES_PER_MODE_SEARCH = 25_000  # keeps the search under about 5% of the time
EPOCHS_PER_MODE_SEARCH = 15  # at most, for small data
SPURIOUS_MODE_MARGIN = 1.0  # nats above every mode of the data
# A model has collapsed if its training log-likelihood is this far below the baseline's.
COLLAPSE_MARGIN = 2.0  # nats
COLLAPSE_FRACTION = 0.1  # of the baseline's magnitude, added to the margin
COLLAPSE_SAMPLE_STRIDE = 5  # a subset of the reference samples suffices for so wide a margin


def make_trainer(
    problem: TrainingProblem, start: Checkpoint, settings: TrainingSettings
) -> Trainer:
    """Return a trainer at `start`, with new chains and a new optimizer state."""
    trainer = Trainer(start.model, settings, problem.rng)
    trainer.set_noise(start.inverse_noise, *problem.noise_bounds)
    return trainer


class TrainingRun:
    """Runs a trainer for `settings.n_epochs` epochs.

    `pruning_schedule` maps a zero-based update to the sparsity that is reached before it.
    """

    def __init__(
        self,
        problem: TrainingProblem,
        trainer: Trainer,
        pruning_schedule: Mapping[int, float] | None = None,
    ) -> None:
        self._problem = problem
        self._trainer = trainer
        self._pruning_schedule = pruning_schedule or {}
        self._errors: list[list[float]] = []
        self._last_uncollapsed: Checkpoint | None = None
        self._data = _get_compiled_input(problem.samples)
        self._monitors = [
            ErrorMonitor(samples, trainer)
            for samples in (problem.samples, problem.monitored)
            if samples is not None
        ]

    def run_epochs(self) -> Checkpoint:
        """Run all epochs, and return the final state."""
        trainer, samples = self._trainer, self._problem.samples
        settings = trainer.settings
        if self._pruning_schedule and not settings.n_epochs:
            self._prune_weights(max(self._pruning_schedule.values()))
        n_batches = math.ceil(len(samples) / settings.batch_size)
        bounds = np.arange(n_batches + 1) * len(samples) // n_batches
        search_interval = math.ceil(SAMPLES_PER_MODE_SEARCH / settings.batch_size)
        search_interval = min(search_interval, EPOCHS_PER_MODE_SEARCH * n_batches)
        searches = range(search_interval, settings.n_epochs * n_batches, search_interval)
        events = np.array(sorted({*searches, *self._pruning_schedule}), int)
        for epoch in range(settings.n_epochs):
            indices = samples.shuffle_indices(trainer.rng)
            first = epoch * n_batches
            inner_events = events[(first < events) & (events < first + n_batches)] - first
            for start, stop in pairwise([0, *inner_events.tolist(), n_batches]):
                if first + start in self._pruning_schedule:
                    self._prune_weights(self._pruning_schedule[first + start])
                if first + start in searches and settings.is_persistent:
                    self._handle_spurious_mode()
                self._run_updates(indices, bounds[start : stop + 1])
            trainer.check_divergence()
            self._errors.append([monitor.compute_error() for monitor in self._monitors])
            self._problem.on_epoch(self._errors[-1])
        return self._make_checkpoint()

    def is_collapsed(self, checkpoint: Checkpoint) -> bool:
        """Return whether an upper bound on the likelihood is clearly below the baseline's."""
        return self._compute_deficit(checkpoint, self._find_modes(checkpoint)) > 0

    def check_collapse(self, start: Checkpoint, final: Checkpoint) -> Checkpoint:
        """Return `final`, or an earlier state if `final` has collapsed."""
        deficit = self._compute_deficit(final, self._find_modes(final))
        # Without biases, or on new data, a run can begin below the baseline.
        if deficit <= 0 or deficit <= COLLAPSE_MARGIN + self._compute_deficit(
            start, self._find_modes(start)
        ):
            return final
        if not self._trainer.settings.is_persistent:
            warn_about_data(
                "Contrastive divergence gave a likelihood below that of independent units, so use "
                "this model only for features and reconstructions. For samples and likelihoods, "
                "train with `sampler='pcd'`."
            )
            return final
        cause = "Training collapsed: a mode far from the data took almost all of the probability."
        fix = "Raise `l1`, lower `learning_rate`, or use the defaults."
        if self._last_uncollapsed is None or self._pruning_schedule:
            raise InputError(f"{cause} {fix}")
        warn_about_data(
            f"{cause} The model was rolled back to update {self._last_uncollapsed.n_updates:,} of "
            f"{final.n_updates:,}. {fix}"
        )
        return self._last_uncollapsed

    def _run_updates(self, indices: np.ndarray, bounds: np.ndarray) -> None:
        trainer, samples, n_threads = self._trainer, self._problem.samples, self._problem.n_threads
        if self._data is not None:
            is_view = isinstance(samples.data, np.ndarray) and np.may_share_memory(
                self._data, samples.data
            )
            rows = samples.get_data_rows(indices) if is_view else indices
            trainer.run_updates(self._data, rows, bounds, n_threads)
            return
        batch_values = trainer.settings.batch_size * trainer.sampler.n_visible
        n_batches = max(1, MAX_CONVERTED_VALUES // batch_values)
        for start in range(0, len(bounds) - 1, n_batches):
            part = bounds[start : start + n_batches + 1]
            chunk = samples.take_rows(indices[part[0] : part[-1]])
            trainer.run_updates(chunk, np.arange(len(chunk)), part - part[0], n_threads)

    def _make_checkpoint(self) -> Checkpoint:
        trainer = self._trainer
        return Checkpoint(
            trainer.get_parameters(),
            trainer.inverse_noise,
            trainer.n_updates,
            list(self._errors),
            trainer.hidden_states if trainer.settings.is_persistent else None,
        )

    def _find_modes(self, checkpoint: Checkpoint) -> Modes:
        cluster_means = self._problem.cluster_means * checkpoint.inverse_noise
        return find_modes(checkpoint.model, cluster_means.astype(np.float32), self._trainer.rng)

    def _handle_spurious_mode(self) -> None:
        self._trainer.check_divergence()
        checkpoint = self._make_checkpoint()
        modes = self._find_modes(checkpoint)
        if modes.other_bound > modes.data_bound + SPURIOUS_MODE_MARGIN:
            self._trainer.move_chains(modes.other_hidden)
        if self._compute_deficit(checkpoint, modes) <= 0:
            self._last_uncollapsed = checkpoint

    def _compute_deficit(self, checkpoint: Checkpoint, modes: Modes) -> float:
        """Return a positive number if an upper bound on the likelihood proves a collapse."""
        independent = self._problem.independent
        visible = self._problem.reference_samples[::COLLAPSE_SAMPLE_STRIDE]
        visible = independent.model.impute_missing(visible)
        baseline = compute_independent_log_probabilities(
            independent.model, visible * independent.inverse_noise
        ).mean()
        free_energy = checkpoint.model.compute_free_energy(visible * checkpoint.inverse_noise)
        log_jacobian = np.log(checkpoint.inverse_noise / independent.inverse_noise).sum()
        bound = log_jacobian - free_energy.mean() - max(modes.data_bound, modes.other_bound)
        return float(baseline - COLLAPSE_MARGIN - COLLAPSE_FRACTION * abs(baseline) - bound)

    def _prune_weights(self, sparsity: float) -> None:
        trainer, samples = self._trainer, self._problem.samples
        indices = np.sort(samples.shuffle_indices(trainer.rng)[:MAX_SALIENCY_SAMPLES])
        unpruned = trainer.get_parameters()
        visible = samples.take_rows(indices) * trainer.inverse_noise
        model, is_kept = prune_weights(unpruned, visible, sparsity)
        if not trainer.settings.fit_intercept:
            model = replace(unpruned, weights=model.weights)
        trainer.set_parameters(model)
        trainer.set_mask(is_kept)


def _get_compiled_input(samples: ChunkedArray) -> np.ndarray | None:
    """Return float32 visible units for the compiled loop, or None if they would be too large."""
    data, transform = samples.data, samples.transform
    is_plain = isinstance(data, np.ndarray) and data.dtype == np.float32 and data.flags.c_contiguous
    if is_plain and transform.layout.has_only(BINARY):
        return np.asarray(data)
    n_units = len(transform.layout.unit_types)
    if len(samples) * n_units > MAX_CACHED_VALUES:
        return None
    return samples.map_chunks(lambda visible: visible, np.float32)
