"""The base class of the pruned classifier and regressor."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from secateur.mlp.criteria import CRITERIA
from secateur.mlp.fitting import Settings, fit_pruning_path
from secateur.mlp.monotonic import MonotonicConstraints, resolve_directions
from secateur.mlp.predictor import Predictor
from secateur.mlp.pruning_path import PruningPath
from secateur.mlp.summary import format_summary_html
from secateur.nn.activations import ACTIVATIONS
from secateur.preprocessing.column_types import ColumnValues
from secateur.preprocessing.encoder_fitting import EncodedTrainingSet, fit_encoder
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.step_search import MAX_SEARCH_ROWS, StepSearch
from secateur.preprocessing.table_estimator import TableEstimator
from secateur.preprocessing.targets import Target
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.validation import check_choice, check_integer, check_real

# With more classes, a term is too many curves to read, and a direct weight per class is too costly.
_MAX_OUTPUTS_WITH_TERMS = 10
_FORMAT_1_PARAMETERS = {"max_interaction_order": None, "loss": "huber"}  # not stored in format 1


class PrunedMLP(TableEstimator):
    """Base class of the pruned multilayer perceptrons. See `PrunedMLPClassifier`."""

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (16,),
        activation: str = "squareplus",
        *,
        criterion: str = "obs",
        max_weights: int | None = None,
        max_interaction_order: int | str | None = "auto",
        max_features: int | None = None,
        required_features: Sequence[Hashable] | None = None,
        alpha: float | str = "auto",
        cv: CrossValidation = 5,
        monotonic_cst: MonotonicConstraints = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.criterion = criterion
        self.max_weights = max_weights
        self.max_interaction_order = max_interaction_order
        self.max_features = max_features
        self.required_features = required_features
        self.alpha = alpha
        self.cv = cv
        self.monotonic_cst = monotonic_cst
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train a network, prune it, and select its size by cross-validation.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Training data. It may contain numbers, categories, dates and missing values.
        y : array-like of shape (n_samples,)
            Target values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.
        groups : array-like of shape (n_samples,), default=None
            Group labels. Samples of one group stay on one side of every split.

        Returns
        -------
        object
            The fitted estimator.
        """
        table = InputTable.from_input(X)
        data, rng = self.make_training_set(table, y, sample_weight, groups)
        data, settings = self._prepare_training(table, data)
        with limit_blas_threads():
            encoded = self._fit_encoder(data, settings, rng)
            path, stage_index = self._fit_path(data, encoded, settings, rng)
        return self._set_fitted_state(table, data.target, path, stage_index)

    def at(self, max_weights: int) -> Self:
        """Return a fitted copy at another size on the pruning path, without retraining.

        Parameters
        ----------
        max_weights : int
            The copy has the largest network with at most this many weights and biases.

        Returns
        -------
        object
            The copy. This estimator is unchanged.
        """
        check_is_fitted(self)
        sizes = self._pruning_path.sizes
        check_integer("max_weights", max_weights, sizes[-1])
        model = copy.copy(self)
        model.max_weights = max_weights
        model._select_stage(int(np.argmax(sizes <= max_weights)))
        return model

    @property
    def cuts_(self) -> pd.DataFrame:
        """A row per pruned weight: the next step of `path_`, its layer, nodes and saliency."""
        check_is_fitted(self)
        return self._pruning_path.make_pruned_weight_table()

    @property
    def term_features_(self) -> list[tuple[Hashable, ...]]:
        """The columns of each term: every used column alone, then the interactions."""
        check_is_fitted(self)
        terms = self.predictor_.term_features
        return [tuple(self._labels[index] for index in term) for term in terms]

    @property
    def intercept_(self) -> float | np.ndarray:
        """The raw score minus the sum of the terms: one per class if there are more than two."""
        check_is_fitted(self)
        intercept = self.predictor_.intercept
        return float(intercept[0]) if len(intercept) == 1 else intercept

    def evaluate_terms(self, X: TableLike) -> pd.DataFrame:
        """Return each term's contribution to the raw score.

        The row sums plus `intercept_` equal the raw score: the log-odds of `classes_[1]`, a class's
        logit, or a regressor's prediction before its inverse link and lower bound.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Input data. A DataFrame needs only the columns in `used_features_`.

        Returns
        -------
        DataFrame
            A column per entry of `term_features_`, named like "age" or "age × income". With more
            than two classes, the columns are a MultiIndex of (class, term).
        """
        table, n_rows = self.convert_columns(X)
        predictor = self.predictor_
        schemas = predictor.encoder.columns
        names = [" × ".join(schemas[i].name for i in term) for term in predictor.term_features]
        terms = predictor.evaluate_terms(table, n_rows).transpose(0, 2, 1)
        columns = pd.Index(names)
        if terms.shape[1] > 1:
            columns = pd.MultiIndex.from_product(
                [predictor.classes, names], names=["class", "term"]
            )
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(terms.reshape(n_rows, len(columns)), index, columns)

    def get_stage_predictor(self, stage_index: int) -> Predictor:
        """Return the predictor of one size on the pruning path.

        Parameters
        ----------
        stage_index : int
            A row of `path_`.

        Returns
        -------
        Predictor
            The predictor, with a classifier's classes and costs.
        """
        return self._make_predictor(stage_index)

    def convert_columns(self, X: TableLike) -> tuple[dict[int, ColumnValues], int]:
        """Convert `X` to the arguments of `predictor_.compute_outputs`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Input data. A DataFrame needs only the columns in `used_features_`.

        Returns
        -------
        columns : dict
            The used columns with their training types, keyed by training index.
        n_rows : int
            The number of rows.
        """
        check_is_fitted(self)
        table = InputTable.from_input(X)
        schemas, used_columns = self.predictor_.encoder.columns, self.predictor_.used_columns
        return self._convert_input_columns(table, schemas, used_columns), len(table)

    def _html_repr(self) -> str:
        """Return the notebook display: a summary if fitted, above scikit-learn's diagram."""
        diagram = estimator_html_repr(self)
        if not hasattr(self, "predictor_"):
            return diagram
        return format_summary_html(self.predictor_, self.feature_importances_) + diagram

    def _make_predictor(self, stage_index: int) -> Predictor:
        return self._pruning_path.make_predictor(stage_index)

    def _run_predictor(self, X: TableLike) -> np.ndarray:
        table, n_rows = self.convert_columns(X)
        return self.predictor_.predict(table, n_rows)

    def _prepare_training(
        self, table: InputTable, data: TrainingSet
    ) -> tuple[TrainingSet, Settings]:
        """Return the data to train on, and the validated constructor parameters."""
        hidden_layer_sizes = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        for width in hidden_layer_sizes:
            check_integer("hidden_layer_sizes", width)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("criterion", self.criterion, CRITERIA)
        check_real("alpha", self.alpha, allow=["auto"])
        order = self._resolve_order(len(hidden_layer_sizes), data.target.n_outputs)
        # Each output keeps its bias, and each required column a path to an output.
        n_required = len(data.required_indices)
        path_length = len(hidden_layer_sizes) + 1 if order is None else 1
        min_weights = data.target.n_outputs + n_required * path_length
        check_integer("max_weights", self.max_weights, min_weights, allow=[None])
        check_integer("max_features", self.max_features, allow=[None])
        if self.max_features is not None and self.max_features < n_required:
            raise InputError(
                f"`max_features` must be an integer >= {n_required}, the number of "
                f"`required_features`, got {self.max_features}."
            )
        return data, Settings(
            hidden_layer_sizes,
            self.activation,
            self.criterion,
            self.max_weights,
            None if self.alpha == "auto" else float(self.alpha),
            self.cv,
            resolve_directions(self.monotonic_cst, table, data),
            self.n_jobs,
            self._log_progress,
            targets=[data.target],
            max_interaction_order=order,
            max_features=self.max_features,
        )

    def _resolve_order(self, n_hidden_layers: int, n_outputs: int) -> int | str | None:
        """Return `max_interaction_order`, or None where no limit applies."""
        order = self.max_interaction_order
        check_integer("max_interaction_order", order, allow=["auto", None])
        if order == "auto":
            return order if n_hidden_layers == 1 and n_outputs <= _MAX_OUTPUTS_WITH_TERMS else None
        if order is not None and n_hidden_layers > 1:
            raise InputError(
                f"`max_interaction_order={order}` requires one hidden layer, got "
                f"{n_hidden_layers}. A second layer combines all columns. Remove it, or the limit."
            )
        return order if n_hidden_layers else None

    def _fit_encoder(
        self, data: TrainingSet, settings: Settings, rng: np.random.Generator
    ) -> EncodedTrainingSet:
        encoding_data = data.make_target_encoding_data(rng)
        rows, weights = data.sample_rows(MAX_SEARCH_ROWS, rng)
        targets = np.array([target[rows] for target in encoding_data.targets.values()], float).T
        search = StepSearch(rows, targets, weights, data.group_ids[rows], len(data.columns))
        return fit_encoder(
            data.columns, data.table, encoding_data, settings.directions, step_search=search
        )

    def _fit_path(
        self,
        data: TrainingSet,
        encoded: EncodedTrainingSet,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple[PruningPath, int]:
        return fit_pruning_path(data, encoded, settings, rng)

    def _set_fitted_state(
        self, table: InputTable, target: Target, path: PruningPath, stage_index: int
    ) -> Self:
        self._set_input_labels(table.labels, table.is_labelled)
        self._pruning_path = path
        self._select_stage(stage_index)
        self._log_progress(
            f"selected {self.n_weights_} weights on {len(self.used_features_)} columns"
        )
        return self

    def _select_stage(self, stage_index: int) -> None:
        """Set the fitted attributes to those of one stage of the pruning path."""
        path = self._pruning_path
        features = path.encoder.encoded_features
        network = path.get_network(stage_index)
        self.predictor_ = self.get_stage_predictor(stage_index)
        encoder = self.predictor_.encoder
        self.step_ = stage_index
        self.path_ = path.make_stage_table()
        self.alpha_ = path.alpha
        self.coefs_ = network.coefs
        self.intercepts_ = network.intercepts
        self.linear_coef_ = network.linear_coef
        self.max_interaction_order_ = path.max_interaction_order
        self.n_weights_ = network.n_weights
        self.n_knots_ = encoder.count_constants(np.arange(len(encoder.encoded_features)))
        self.input_names_ = [feature.name for feature in features]
        self.used_features_: list[Hashable] = [
            self._labels[index] for index in self.predictor_.used_columns
        ]
        saliency = path.stages[stage_index].column_saliency
        value_importances, missing_importances = saliency / (saliency.sum() or 1)
        self.feature_importances_ = value_importances + missing_importances
        self.gap_importances_ = missing_importances

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON-compatible values and the tensors that `secateur.save` stores."""
        check_is_fitted(self)
        path_state, arrays = self._pruning_path.to_state()
        return self._get_base_state() | {"trail": path_state, "step": self.step_}, arrays

    @classmethod
    def from_state(cls, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Return the fitted estimator that `to_state` described."""
        model = cls._from_base_state(state)
        for name, value in _FORMAT_1_PARAMETERS.items():
            if name in model.get_params() and name not in state["parameters"]:
                setattr(model, name, value)
        model._restore_state(state, arrays)
        return model

    def _restore_state(self, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._pruning_path = PruningPath.from_state(state["trail"], arrays)
        self._select_stage(state["step"])
