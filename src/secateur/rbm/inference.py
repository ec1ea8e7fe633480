"""The methods of `RBM` that leave its parameters unchanged."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_scalar
from sklearn.utils import check_array

from secateur.preprocessing.column_names import ColumnNames
from secateur.preprocessing.input_table import TableLike
from secateur.preprocessing.targets import validate_sample_weight
from secateur.rbm import likelihood
from secateur.rbm.annealing import estimate_log_z
from secateur.rbm.chunked_array import ChunkedArray, check_unit_range
from secateur.rbm.clustering import MAX_CLUSTERED_SAMPLES, find_cluster_means
from secateur.rbm.fitted_state import NUMERIC_DTYPES, FittedRBM, RandomStateLike, make_generator
from secateur.rbm.generation import draw_samples
from secateur.rbm.likelihood import LogLikelihood
from secateur.rbm.parameters import compute_squared_errors
from secateur.rbm.projection import make_hidden_projection
from secateur.rbm.pseudo_likelihood import compute_pseudo_log_likelihood
from secateur.rbm.sampler import Sampler
from secateur.rbm.visible_layout import BINARY, VisibleLayout
from secateur.rbm.visible_transform import VisibleTransform
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.validation import check_integer

DEFAULT_CHAINS = 128
SCORE_STEPS = 1_000  # `score` is called many times in a search, so it anneals faster


class RBMInference(FittedRBM):
    """Each method validates its input, and applies a formula to it in chunks."""

    def transform(self, X: TableLike) -> np.ndarray:
        """Compute the hidden probabilities p(h = 1 | v), given the observed values.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The probabilities. A unit without weights has a constant column.
        """
        return self._compute_hidden_means(X)

    def inverse_transform(self, H: ArrayLike) -> np.ndarray:
        """Compute the visible means E[v | h].

        Parameters
        ----------
        H : array-like of shape (n_samples, n_components)
            Hidden states or probabilities.

        Returns
        -------
        ndarray of shape (n_samples, n_visible)
            One column for each of `visible_names_`, so a probability for each category.
        """
        model = self._get_parameters()
        transform = self._make_transform(self.visible_scale_)
        hidden = check_array(H, accept_sparse="csr", dtype=NUMERIC_DTYPES, input_name="H")
        n_hidden = len(self.components_)
        if hidden.shape[1] != n_hidden:
            raise InputError(
                f"`H` must have one column for each of the {n_hidden} hidden units, got "
                f"{hidden.shape[1]}. Pass the result of transform."
            )
        chunks = ChunkedArray(hidden, VisibleTransform(VisibleLayout.from_type(BINARY, n_hidden)))
        return chunks.map_chunks(
            lambda chunk: transform.to_data_units(model.compute_visible_means(chunk))
        )

    def reconstruct(self, X: TableLike) -> np.ndarray:
        """Compute `inverse_transform(transform(X))`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_visible)
            One column for each of `visible_names_`.
        """
        samples = self._convert_samples(X)
        model = self._get_parameters()
        return samples.map_chunks(
            lambda visible: samples.transform.to_data_units(model.reconstruct(visible))
        )

    def reconstruction_error(self, X: TableLike) -> float:
        """Compute the mean over samples of the sum of squared errors of `reconstruct`.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples. Missing values contribute no error, and categories are one-hot.

        Returns
        -------
        float
            The error, in the data's units.
        """
        samples = self._convert_samples(X)
        model = self._get_parameters()
        errors = samples.map_chunks(
            lambda visible: compute_squared_errors(
                model.reconstruct(visible), visible, self.visible_scale_
            )
        )
        return float(errors.mean(dtype=np.float64))

    def impute(self, X: TableLike) -> np.ndarray | pd.DataFrame:
        """Replace each missing value, given the rest of its sample, by mean field.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            A dense copy of X, which is a DataFrame if X is. A missing number becomes its
            expectation, and a missing or unseen category the most probable category.
        """
        samples = self._convert_samples(X)
        model = self._get_parameters()
        features = np.empty(samples.data.shape, samples.dtype)
        for part in samples.iter_slices():
            chunk = features[part]
            chunk[:] = samples.take_features(part)
            if (is_missing := np.isnan(chunk)).any():
                visible = model.impute_missing(samples.take_rows(part, samples.dtype))
                estimates = self._clip_features(samples.transform.to_features(visible))
                np.copyto(chunk, estimates, where=is_missing)
        imputed = self._decode_features(features, as_frame=hasattr(X, "columns"))
        if isinstance(X, pd.DataFrame) and isinstance(imputed, pd.DataFrame):
            imputed.index = X.index
            if not hasattr(self, "feature_names_in_"):
                imputed.columns = X.columns
        return imputed

    def free_energy(self, X: TableLike) -> np.ndarray:
        """Compute the free energy F(v), such that log p(v) = −F(v) − log Z.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples, without missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            The free energies.
        """
        samples = self._convert_samples(X)
        model = self._get_parameters()
        energies = samples.map_chunks(
            lambda visible: (
                model.compute_free_energy(visible)
                - samples.transform.compute_tail_log_jacobian(visible)
            )
        )
        if np.isnan(energies).any():
            raise InputError(
                "free_energy requires complete samples, and X has missing values. Use "
                "log_likelihood, or impute them first."
            )
        return energies

    def score_samples(self, X: TableLike) -> np.ndarray:
        """Compute each sample's pseudo-log-likelihood, or −F(v) if any unit is Gaussian.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples. Missing values are imputed, and have no pseudo-likelihood term.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores, which are lower for unusual samples.
        """
        samples = self._convert_samples(X)
        model = self._get_parameters()
        if self.visible_scale_ is None:
            return samples.map_chunks(lambda visible: compute_pseudo_log_likelihood(model, visible))
        return samples.map_chunks(
            lambda visible: (
                samples.transform.compute_tail_log_jacobian(visible)
                - model.compute_free_energy(model.impute_missing(visible))
            )
        )

    def score(self, X: TableLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean log-likelihood, with 1,000 annealing steps.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples. Values between 0 and 1 of binary units are binarized by sampling.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights of the mean.

        Returns
        -------
        float
            The mean log-likelihood, in nats.
        """
        samples = self._convert_samples(X)
        samples = replace(samples, weights=validate_sample_weight(sample_weight, len(samples)))
        rng = make_generator(self.random_state)
        return self._estimate_log_likelihood(samples, DEFAULT_CHAINS, SCORE_STEPS, rng).mean

    def log_likelihood(
        self,
        X: TableLike,
        *,
        n_chains: int = DEFAULT_CHAINS,
        n_steps: int = 5000,
        random_state: RandomStateLike = None,
        log_z: LogLikelihood | None = None,
    ) -> LogLikelihood:
        """Estimate the mean log-likelihood of the observed values.

        Z is summed exactly if a layer has at most 2²⁰ states. Otherwise it is estimated by annealed
        importance sampling from each cluster of the training data.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The samples. Binary units require 0, 1 or NaN. Missing values are summed out.
        n_chains : int, default=128
            The minimum number of annealed chains.
        n_steps : int, default=5000
            The annealing steps of each chain. Too few overestimate the likelihood.
        random_state : int, RandomState or None, default=None
            The seed. None uses the estimator's `random_state`.
        log_z : LogLikelihood, default=None
            An earlier result for this model, whose estimate of log Z is reused.

        Returns
        -------
        LogLikelihood
            The attributes `mean`, `stderr`, `log_z` and `independent`, in nats. The last is the
            mean for independent features, as a baseline.
        """
        check_integer("n_chains", n_chains, 2)
        check_integer("n_steps", n_steps)
        samples = self._convert_samples(X)
        if samples.has_fractional_values():
            raise InputError(
                "log_likelihood requires 0 or 1 for binary units, and X has values between them. "
                "Binarize it first, as in X > 0.5 or rng.random(X.shape) < X."
            )
        rng = make_generator(self.random_state if random_state is None else random_state)
        return self._estimate_log_likelihood(samples, n_chains, n_steps, rng, log_z)

    def sample(
        self,
        n: int = 1,
        *,
        condition: Mapping[Hashable, Hashable] | None = None,
        n_steps: int = 1000,
        random_state: RandomStateLike = None,
    ) -> np.ndarray | pd.DataFrame:
        """Draw samples from the model: exactly if a layer is small, and else by annealing.

        Parameters
        ----------
        n : int, default=1
            The number of samples.
        condition : mapping, default=None
            Values to hold fixed, by column name, or by column index if there are no names.
        n_steps : int, default=1000
            The annealing steps. A quarter as many Gibbs steps follow.
        random_state : int, RandomState or None, default=None
            The seed. None gives different samples on each call.

        Returns
        -------
        ndarray or DataFrame of shape (n, n_features)
            The samples: a DataFrame if the model was fitted on one with column names.
        """
        check_integer("n", n)
        check_integer("n_steps", n_steps)
        model = self._get_parameters()
        transform = self._make_transform(self.visible_scale_)
        rng = make_generator(self.random_state_ if random_state is None else random_state)
        fixed_features = self._encode_condition({} if condition is None else condition)
        visible = np.repeat(transform.to_units(fixed_features), n, axis=0)
        is_free = np.isnan(visible[0])
        if is_free.any():
            cluster_means = self._get_cluster_means(transform)
            if cluster_means is not None:
                cluster_means = cluster_means[:, is_free]
            with limit_blas_threads():
                visible[:, is_free] = draw_samples(
                    model.clamp_visible(visible[0]), cluster_means, n, n_steps, rng, self.n_jobs
                )
        features = self._clip_features(transform.to_features(visible))
        np.copyto(features, fixed_features, where=~np.isnan(fixed_features))
        return self._decode_features(features, as_frame=hasattr(self, "feature_names_in_"))

    def gibbs(self, v: TableLike, n_steps: int = 1) -> np.ndarray | pd.DataFrame:
        """Run Gibbs steps from each sample.

        Parameters
        ----------
        v : {array-like, DataFrame} of shape (n_samples, n_features) or (n_features,)
            The initial visible states.
        n_steps : int, default=1
            The number of steps.

        Returns
        -------
        ndarray or DataFrame
            The new states, in the shape of `v`. They are boolean if all units are binary.
        """
        check_integer("n_steps", n_steps)
        if np.ndim(v) == 1:
            return self.gibbs(np.asarray(v)[None], n_steps)[0]
        samples = self._convert_samples(v)
        model = self._get_parameters()
        sampler, rng = Sampler(model), make_generator(self.random_state_)
        features = samples.map_chunks(
            lambda visible: samples.transform.to_features(
                sampler.run_gibbs(model.impute_missing(visible), n_steps, rng)
            )
        )
        if self._encoder is not None:
            return self._decode_features(
                self._clip_features(features), as_frame=hasattr(v, "columns")
            )
        return features.astype(bool) if self._layout.has_only(BINARY) else features

    def _compute_hidden_means(self, X: TableLike) -> np.ndarray:
        """Return `transform(X)` as an array, regardless of `set_output`."""
        samples = self._convert_samples(X)
        model = self._get_parameters()
        project_visible = make_hidden_projection(model, samples)
        return samples.map_chunks(lambda visible: project_visible(model.impute_missing(visible)))

    def _encode_condition(self, condition: Mapping[Hashable, Hashable]) -> np.ndarray:
        """Return one row of features, with NaN for each feature that is not fixed."""
        if not isinstance(condition, Mapping) or not all(map(is_scalar, condition.values())):
            raise InputError(f"`condition` must map each column to one value, got {condition!r}.")
        labels = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        indices = ColumnNames(labels, "The model").match_indices(list(condition), "`condition`")
        values: Mapping[int, object] = dict(zip(indices, condition.values(), strict=True))
        if self._encoder is not None:
            values = self._encoder.encode_condition(values)
        features = np.full((1, self.n_features_in_), np.nan)
        try:
            features[0, indices] = list(values.values())
        except (TypeError, ValueError) as error:
            raise InputError(f"`condition` must contain numbers, got {condition!r}.") from error
        if np.isinf(features).any():
            raise InputError(f"`condition` must contain finite numbers, got {condition!r}.")
        check_unit_range(features[:, self._layout.feature_types == BINARY], "`condition`")
        return features

    def _estimate_log_likelihood(
        self,
        samples: ChunkedArray,
        n_chains: int,
        n_steps: int,
        rng: np.random.Generator,
        earlier: LogLikelihood | None = None,
    ) -> LogLikelihood:
        full_model = self._get_parameters()
        model = full_model.select_hidden(full_model.is_active)
        transform = samples.transform
        is_binary = self._layout.unit_types == BINARY
        independent = self._make_independent_checkpoint()
        log_scale = 0.0 if transform.scale is None else float(np.log(transform.scale).sum())
        rescaling = independent.inverse_noise.astype(np.float64)
        if transform.scale is not None:
            rescaling *= transform.scale / self._get_standard_scale()

        def compute_scores(visible: np.ndarray) -> np.ndarray:
            is_observed = ~np.isnan(visible)
            visible = np.where(
                is_binary & is_observed, rng.random(visible.shape) < visible, visible
            )
            scores = likelihood.compute_unnormalized_log_probabilities(model, visible, rng)
            baseline = likelihood.compute_independent_log_probabilities(
                independent.model, visible * rescaling
            )
            pair = np.column_stack([scores, baseline + is_observed @ np.log(rescaling)])
            return pair + transform.compute_log_jacobian(visible)[:, None]

        with limit_blas_threads():
            if earlier is None:
                log_z, stderr = self._estimate_log_z(samples, n_chains, n_steps, rng)
            else:
                log_z, stderr = earlier.log_z - log_scale, earlier.stderr
            scores = samples.map_chunks(compute_scores, np.float64)
        mean, baseline = np.average(scores, axis=0, weights=samples.weights).tolist()
        mean += full_model.inactive_log_z
        return LogLikelihood(
            mean - log_z, stderr, log_z + log_scale, baseline if self.n_samples_seen_ else None
        )

    def _estimate_log_z(
        self, samples: ChunkedArray, n_chains: int, n_steps: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Return log Z and its standard error."""
        full_model = self._get_parameters()
        inactive_log_z = full_model.inactive_log_z
        model = full_model.select_hidden(full_model.is_active)
        if min(likelihood.count_states(model)) <= likelihood.MAX_EXACT_STATES:
            return likelihood.compute_exact_log_z(model) + inactive_log_z, 0.0
        cluster_means = self._get_cluster_means(samples.transform)
        if cluster_means is None:
            visible = model.impute_missing(samples.sample_rows(MAX_CLUSTERED_SAMPLES))
            cluster_means = find_cluster_means(visible, rng)
        log_z, stderr = estimate_log_z(model, cluster_means, n_chains, n_steps, rng, self.n_jobs)
        return log_z + inactive_log_z, stderr
