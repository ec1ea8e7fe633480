"""What each training method of `RBM` does before and after its run."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from secateur.preprocessing.input_table import TableLike
from secateur.preprocessing.targets import validate_sample_weight
from secateur.rbm.chunked_array import ChunkedArray, Matrix
from secateur.rbm.clustering import MAX_CLUSTERED_SAMPLES, find_cluster_means
from secateur.rbm.fitted_state import FittedRBM, make_generator
from secateur.rbm.problem import Checkpoint, TrainingProblem, compute_noise_bounds
from secateur.rbm.settings import INITIAL_HIDDEN_BIAS, check_options
from secateur.rbm.trainer import Trainer, add_hidden_units
from secateur.rbm.visible_transform import VisibleTransform
from secateur.utils.errors import InputError
from secateur.utils.progress import ProgressCallback, log_progress

logger = logging.getLogger(__name__)


class TrainableRBM(FittedRBM):
    """Builds a `TrainingProblem` from the data and the attributes, and stores a run's result."""

    n_components: int
    l1: float | str
    momentum: float | str
    fit_intercept: bool
    verbose: int
    _trainer: Trainer | None  # kept between calls of `partial_fit`

    def _reset_history(self) -> None:
        self.random_state_ = check_random_state(self.random_state)
        self.train_errors_: list[float] = []
        self.validation_errors_: list[float] = []
        self.n_updates_ = 0
        self.n_iter_ = 0
        self.h_samples_: np.ndarray | None = None
        self._trainer = None

    def _reset_training_state(self) -> None:
        self._reset_history()
        self.n_samples_seen_ = 0
        self.l1_ = 0.0
        self.mask_: np.ndarray | None = None
        self.cluster_means_ = None

    def _initialize_fit(self, X: TableLike, sample_weight: ArrayLike | None) -> ChunkedArray:
        check_options(self.get_params())
        samples = self._apply_sample_weight(self._fit_features(X), sample_weight)
        check_options(self.get_params(), len(self._layout.unit_types))
        self._reset_training_state()
        self.n_samples_seen_ = len(samples)
        self.visible_mean_, self.visible_variance_ = samples.compute_moments()
        return samples

    def _apply_sample_weight(
        self, features: Matrix, sample_weight: ArrayLike | None
    ) -> ChunkedArray:
        samples = ChunkedArray(features, VisibleTransform(self._layout))
        if sample_weight is None:
            return samples
        return samples.apply_weights(validate_sample_weight(sample_weight, len(samples)))

    def _check_same_layers(self) -> None:
        check_is_fitted(self)
        check_options(self.get_params())
        has_same_type = self.visible == "auto" or {self.visible} == set(self.visible_types_)
        if self.n_components != len(self.components_) or not has_same_type:
            raise InputError("`n_components` or `visible` changed after fitting. Call fit again.")

    def _get_continuation_options(self) -> dict[str, Any]:
        """Return the parameters, with an automatic penalty fixed at the value that `fit` chose."""
        options = self.get_params()
        if self.l1 == "auto":
            options["l1"] = self.l1_
            options["momentum"] = 0.0 if self.momentum == "auto" else self.momentum
        return options

    def _update_moments(self, samples: ChunkedArray) -> None:
        """Merge the moments of new samples. Trained Gaussian units keep their standardized form."""
        checkpoint = self._get_checkpoint()
        was_trained = self.n_samples_seen_ > 0
        mean, variance = samples.compute_moments()
        self.n_samples_seen_ += len(samples)
        fraction = len(samples) / self.n_samples_seen_
        shift = mean - self.visible_mean_
        self.visible_mean_ = self.visible_mean_ + fraction * shift
        previous = self.visible_variance_ + fraction * shift**2
        self.visible_variance_ = (1 - fraction) * previous + fraction * variance
        if was_trained and (scale := self._get_standard_scale()) is not None:
            self._set_parameters(checkpoint.model, scale / checkpoint.inverse_noise)

    def _get_checkpoint(self) -> Checkpoint:
        model, scale = self._get_parameters(), self._get_standard_scale()
        inverse_noise = (
            np.ones(len(model.weights)) if scale is None else scale / self.visible_scale_
        )
        return Checkpoint(model, inverse_noise)

    def _make_initial_checkpoint(self, problem: TrainingProblem) -> Checkpoint:
        model = problem.independent.model
        if not self.fit_intercept:
            model = replace(model, visible_bias=np.zeros_like(model.visible_bias))
        model = add_hidden_units(model, self.n_components, bool(self.fit_intercept), problem.rng)
        return replace(problem.independent, model=model)

    def _make_reporter(
        self, progress: ProgressCallback | None, n_epochs: int
    ) -> Callable[[list[float]], None]:
        epochs = count(1)

        def report_epoch(errors: list[float]) -> None:
            epoch = next(epochs)
            summary = ", validation error ".join(f"{error:.4g}" for error in errors)
            log_progress(
                logger, f"[RBM] Epoch {self.n_iter_ + epoch}: error {summary}", self.verbose
            )
            if progress is not None:
                progress(epoch, n_epochs)

        return report_epoch

    def _make_problem(
        self,
        samples: ChunkedArray,
        X_val: TableLike | None,
        on_epoch: Callable[[list[float]], None],
    ) -> TrainingProblem:
        transform = self._make_transform(self._get_standard_scale())
        samples = replace(samples, transform=transform)
        monitored = (
            None if X_val is None else ChunkedArray(self._convert_features(X_val), transform)
        )
        independent = self._make_independent_checkpoint()
        rng = make_generator(self.random_state)
        cluster_means = self._get_cluster_means(transform)
        # A stream is clustered again whenever this batch is a large part of it.
        if cluster_means is None or self.n_samples_seen_ <= 2 * len(samples):
            visible = independent.model.impute_missing(samples.sample_rows(MAX_CLUSTERED_SAMPLES))
            cluster_means = find_cluster_means(visible, rng)
        noise_bounds = compute_noise_bounds(samples, independent.inverse_noise)
        n_threads = effective_n_jobs(self.n_jobs)
        return TrainingProblem(
            samples, monitored, independent, noise_bounds, cluster_means, rng, n_threads, on_epoch
        )

    def _store_result(self, problem: TrainingProblem, result: Checkpoint) -> None:
        """Set the fitted attributes. Hidden units that training dropped get zero weights."""
        transform, model = problem.samples.transform, result.model
        padding = (0, self.n_components - len(model.hidden_bias))
        model = replace(
            model,
            weights=np.pad(model.weights, ((0, 0), padding)),
            visible_bias=model.visible_bias.astype(np.float32),
            hidden_bias=np.pad(
                model.hidden_bias.astype(np.float32),
                padding,
                constant_values=INITIAL_HIDDEN_BIAS,
            ),
        )
        scale = None if transform.scale is None else transform.scale / result.inverse_noise
        self._set_parameters(model, scale)
        self.cluster_means_ = replace(transform, tail_scale=None).to_data_units(
            problem.cluster_means
        )
        states = result.hidden_states
        self.h_samples_ = None if states is None else np.pad(states, ((0, 0), padding))
        self.n_updates_ = result.n_updates
        self.n_iter_ += len(result.errors)
        for errors in result.errors:
            self.train_errors_ += errors[:1]
            self.validation_errors_ += errors[1:]
