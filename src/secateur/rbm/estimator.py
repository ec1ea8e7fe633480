"""The `RBM` estimator: its parameters, and the methods that train it."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from secateur.nn.activations import compute_sigmoid
from secateur.preprocessing.input_table import TableLike
from secateur.rbm.chunked_array import Matrix
from secateur.rbm.epochs import TrainingRun, make_trainer
from secateur.rbm.fitted_state import RandomStateLike
from secateur.rbm.fitting import fit_single_run, fit_stages
from secateur.rbm.inference import RBMInference
from secateur.rbm.pruning import make_pruning_schedule
from secateur.rbm.serialization import deserialize_rbm, serialize_rbm
from secateur.rbm.settings import (
    MIN_CHECKED_STREAM_SAMPLES,
    check_options,
    make_stages,
    resolve_settings,
)
from secateur.rbm.trainer import Trainer
from secateur.rbm.training_state import TrainableRBM
from secateur.rbm.visible_layout import BINARY, GAUSSIAN, VisibleLayout
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.progress import ProgressCallback
from secateur.utils.validation import check_choice, check_real


class RBM(RBMInference, TrainableRBM):
    """Restricted Boltzmann machine with binary, categorical and Gaussian visible units.

    Training maximizes mean log-likelihood − l1·Σ|w| − ½·l2·Σw². By default the run length, the
    penalty and the number of active hidden units are chosen on a validation likelihood. X may be
    dense, sparse, memory-mapped or a DataFrame, and may have missing values.

    Parameters
    ----------
    n_components : int, default=256
        The number of binary hidden units, and the width of `transform`. The penalty can leave some
        without weights.
    l1 : float or "auto", default="auto"
        The L1 penalty on the weights. A number above 0 leaves exact zeros. "auto" is chosen on
        validation samples, or from the sizes of the data and the run if `n_iter` is a number. It is
        0 with `l2`, a numeric `learning_rate` or `sampler="cd"`.
    l2 : float, default=0.0
        The L2 penalty on the weights.
    visible : {"auto", "binary", "categorical", "gaussian"}, default="auto"
        The type of the visible units. "auto" is binary if all values lie in [0, 1]. Otherwise it is
        Gaussian for a numeric array, and is chosen by column for a table.
    sampler : {"auto", "pcd", "cd"}, default="auto"
        "auto" is "pcd", whose chains persist between updates. "cd" restarts them from each batch
        and keeps their visible units as means: better reconstructions, but a poor likelihood.
    gibbs_steps : int, default=1
        The steps of the chains for each update.
    learning_rate : float or "auto", default="auto"
        A constant rate, or "auto" for an adaptive rate per weight that decays to zero.
    momentum : float or "auto", default="auto"
        "auto" is 0.9 if `l1` is a number above 0, else 0. Momentum lengthens the step only if both
        it and `learning_rate` are numbers.
    batch_size : int or "auto", default="auto"
        The samples per update, and the number of chains. "auto" is a tenth of the samples, from 10
        to 100.
    n_iter : int or "auto", default="auto"
        The number of epochs. "auto" is chosen on validation samples. It is about 10,000 updates
        instead for 40,000 samples or more, a numeric `learning_rate` or `sampler="cd"`.
    fit_intercept : bool, default=True
        If False, the biases stay at zero (for Gaussian units, after standardization).
    n_jobs : int, default=None
        The number of threads: None is 1, and -1 is all cores. The model does not depend on it.
    verbose : int, default=0
        If non-zero, write each epoch's errors to standard error.
    random_state : int, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_visible)
        The weights. A categorical feature has one visible unit per category.
    intercept_visible_ : ndarray of shape (n_visible,)
        The visible biases.
    intercept_hidden_ : ndarray of shape (n_components,)
        The hidden biases.
    h_samples_ : ndarray of shape (batch_size, n_components) or None
        The hidden states of the persistent chains.
    visible_mean_ : ndarray of shape (n_visible,)
        The mean of the training data.
    visible_variance_ : ndarray of shape (n_visible,)
        The variance of the training data.
    visible_scale_ : ndarray of shape (n_visible,) or None
        The learned noise σ of Gaussian units, and 1 for the others; None without Gaussian units.
        Given h, such a unit is normal with mean `intercept_visible_ + σ² * (h @ components_)`.
    cluster_means_ : ndarray of shape (n_clusters, n_visible) or None
        The k-means centers of the training data, from which annealing starts.
    l1_ : float
        The L1 penalty that was used.
    mask_ : ndarray of shape (n_components, n_visible) or None
        After `prune`, whether each weight may be non-zero.
    n_iter_ : int
        The epochs that trained this model.
    train_errors_ : list of float
        The reconstruction error after each epoch, on up to 500 samples of X.
    validation_errors_ : list of float
        The same for `X_val`.

    References
    ----------
    .. [1] R. Salakhutdinov and I. Murray, "On the quantitative analysis of deep belief networks",
       ICML 2008.
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        l1: float | str = "auto",
        l2: float = 0.0,
        visible: str = "auto",
        sampler: str = "auto",
        gibbs_steps: int = 1,
        learning_rate: float | str = "auto",
        momentum: float | str = "auto",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        fit_intercept: bool = True,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.n_components = n_components
        self.l1 = l1
        self.l2 = l2
        self.visible = visible
        self.sampler = sampler
        self.gibbs_steps = gibbs_steps
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: TableLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: TableLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Train from a random initialization.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The training data.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Integers are counts.
        X_val : {array-like, sparse matrix, DataFrame}, default=None
            Samples for `validation_errors_`. They influence no choice.
        progress : callable, default=None
            Called after each epoch with the number completed and the maximum number.

        Returns
        -------
        RBM
            This estimator.
        """
        self.__dict__.pop("components_", None)  # a fit that fails leaves no model
        options = self.get_params()
        with limit_blas_threads():
            samples = self._initialize_fit(X, sample_weight)
            stages = make_stages(options, len(samples), samples.effective_size)
            settings = resolve_settings(options, len(samples), samples.effective_size)
            n_epochs = settings.n_epochs
            if stages:
                n_epochs = sum(stage.n_epochs for stage in stages) + stages[-1].n_epochs
            problem = self._make_problem(samples, X_val, self._make_reporter(progress, n_epochs))
            if stages:
                result, self.l1_ = fit_stages(problem, self.n_components, stages)
                if progress is not None:
                    progress(n_epochs, n_epochs)
            else:
                start = self._make_initial_checkpoint(problem)
                result = fit_single_run(problem, start, make_trainer(problem, start, settings))
                self.l1_ = settings.l1
        self._store_result(problem, result)
        return self

    def partial_fit(
        self, X: TableLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Continue training for one pass over X, at a slowly decaying rate.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The training data. The first call decides the unit types and the categories.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Integers are counts.

        Returns
        -------
        RBM
            This estimator.
        """
        is_fitted = self.__sklearn_is_fitted__()
        with limit_blas_threads():
            if is_fitted:
                self._check_same_layers()
                samples = self._apply_sample_weight(self._convert_features(X), sample_weight)
                self._update_moments(samples)
            else:
                samples = self._initialize_fit(X, sample_weight)
            options = self._get_continuation_options()
            settings = resolve_settings(options, len(samples), is_stream=True)
            problem = self._make_problem(samples, None, self._make_reporter(None, 1))
            start = self._get_checkpoint() if is_fitted else self._make_initial_checkpoint(problem)
            trainer, self._trainer = self._trainer, None  # its chains are useless if it diverges
            if trainer is None or trainer.settings != settings:
                trainer = Trainer(start.model, settings, problem.rng, self.n_updates_)
                if self.mask_ is not None:
                    trainer.set_mask(self.mask_.T)
            trainer.set_parameters(start.model)
            trainer.set_noise(start.inverse_noise, *problem.noise_bounds)
            run = TrainingRun(problem, trainer)
            result = run.run_epochs()
            if len(samples) >= MIN_CHECKED_STREAM_SAMPLES:
                result = run.check_collapse(start, result)
        self._store_result(problem, result)
        self._trainer = trainer
        self.l1_ = settings.l1
        return self

    def prune(
        self,
        X: TableLike,
        sparsity: float = 0.9,
        *,
        n_iter: int | str = "auto",
        sample_weight: ArrayLike | None = None,
        X_val: TableLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Prune the least salient weights gradually, while retraining.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The training data.
        sparsity : float, default=0.9
            The minimum fraction of weights that are exactly zero.
        n_iter : int or "auto", default="auto"
            The epochs of retraining, of which the first half prune. "auto" is about 10,000 updates,
            and 0 prunes without retraining.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Integers are counts.
        X_val : {array-like, sparse matrix, DataFrame}, default=None
            Samples for `validation_errors_`.
        progress : callable, default=None
            Called after each epoch with the number completed and the total.

        Returns
        -------
        RBM
            A new estimator. This one is unchanged.
        """
        check_real("sparsity", sparsity, 0, 1)
        self._check_same_layers()
        options = self._get_continuation_options() | {"n_iter": n_iter}
        check_options(options, self.components_.shape[1])
        samples = self._apply_sample_weight(self._convert_features(X), sample_weight)
        settings = replace(resolve_settings(options, len(samples)), penalty_warmup_updates=0)
        pruned = copy.copy(self)
        pruned._reset_history()
        with limit_blas_threads():
            if not self.n_samples_seen_:
                pruned._update_moments(samples)
            reporter = pruned._make_reporter(progress, settings.n_epochs)
            problem = pruned._make_problem(samples, X_val, reporter)
            start = pruned._get_checkpoint()
            trainer = make_trainer(problem, start, settings)
            schedule = make_pruning_schedule(self.sparsity_, sparsity, settings.n_updates or 0)
            pruned._store_result(problem, fit_single_run(problem, start, trainer, schedule))
        pruned.l1_ = settings.l1
        pruned.mask_ = pruned.components_ != 0
        return pruned

    @classmethod
    def from_parameters(
        cls,
        components: ArrayLike,
        intercept_visible: ArrayLike,
        intercept_hidden: ArrayLike,
        **options: Any,
    ) -> Self:
        """Create a fitted RBM from parameters that were trained elsewhere.

        Parameters
        ----------
        components : array-like of shape (n_components, n_features)
            The weights.
        intercept_visible : array-like of shape (n_features,)
            The visible biases.
        intercept_hidden : array-like of shape (n_components,)
            The hidden biases.
        **options : dict
            Constructor parameters. The units are binary, or have σ = 1 with `visible="gaussian"`.

        Returns
        -------
        RBM
            The fitted estimator.
        """
        floats = {"dtype": [np.float64, np.float32], "copy": True}
        weights = check_array(components, order="F", input_name="components", **floats)
        visible_bias, hidden_bias = (
            check_array(bias, ensure_2d=False, input_name="intercept", **floats)
            for bias in (intercept_visible, intercept_hidden)
        )
        if hidden_bias.shape + visible_bias.shape != weights.shape:
            raise InputError(
                f"`components` must have shape {hidden_bias.shape + visible_bias.shape} to match "
                f"the intercepts, got {weights.shape}. Transpose it, or swap the intercepts."
            )
        n_hidden, n_visible = weights.shape
        rbm = cls(n_hidden, **options)
        check_options(rbm.get_params(), n_visible)
        check_choice("visible", rbm.visible, ("auto", "binary", "gaussian"))
        is_gaussian = rbm.visible == "gaussian"
        rbm._layout = VisibleLayout.from_type(GAUSSIAN if is_gaussian else BINARY, n_visible)
        rbm._encoder = None
        rbm._compresses_tails = False
        rbm.components_ = weights
        rbm.intercept_visible_ = visible_bias
        rbm.intercept_hidden_ = hidden_bias
        mean = visible_bias if is_gaussian else compute_sigmoid(visible_bias)
        rbm.visible_mean_ = mean.astype(np.float64)
        rbm.visible_variance_ = np.ones(n_visible)
        rbm.visible_scale_ = np.ones(n_visible) if is_gaussian else None
        rbm.n_features_in_ = n_visible
        rbm._reset_training_state()
        return rbm

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON state and the tensors of the model file."""
        check_is_fitted(self)
        return serialize_rbm(self)

    @classmethod
    def from_state(cls, state: dict[str, Any], tensors: dict[str, np.ndarray]) -> Self:
        """Return the estimator that `to_state` serialized."""
        return deserialize_rbm(cls, state, tensors)

    def _fit_feature_extractor(self, X: Matrix) -> Self:
        """Fit for `n_iter` epochs, without the steps that matter only to the likelihood."""
        samples = self._initialize_fit(X, None)
        settings = resolve_settings(self.get_params(), len(samples))
        problem = self._make_problem(samples, None, self._make_reporter(None, settings.n_epochs))
        trainer = make_trainer(problem, self._make_initial_checkpoint(problem), settings)
        self.l1_ = settings.l1
        self._store_result(problem, TrainingRun(problem, trainer).run_epochs())
        return self
