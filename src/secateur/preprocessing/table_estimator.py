"""The base class of the estimators on tables: input validation, column matching and state."""

import copy
import logging
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, count_missing
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import warn_about_data
from secateur.preprocessing.serialization import deserialize_labels
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.targets import Target, validate_sample_weight, validate_target
from secateur.preprocessing.training_set import TrainingSet, check_sample_count, make_training_set
from secateur.utils.errors import InputError
from secateur.utils.estimator_parameters import deserialize_parameters, serialize_parameters
from secateur.utils.formatting import format_count, format_list, quote_value
from secateur.utils.progress import log_progress

logger = logging.getLogger(__name__)


class TableEstimator(BaseEstimator):
    """Base class of the estimators that accept DataFrames with mixed column types."""

    random_state: int | np.random.RandomState | None
    cv: CrossValidation
    verbose: bool

    def make_training_set(
        self, X: InputTable, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[TrainingSet, np.random.Generator]:
        """Validate the arguments of `fit`, and seed a generator from `random_state`."""
        y = validate_target(y, len(X))
        weights = validate_sample_weight(sample_weight, len(X))
        try:
            seed = check_random_state(self.random_state).randint(2**31)
        except ValueError as error:
            raise InputError(
                "`random_state` must be an integer in [0, 2**32), a RandomState or None, "
                f"got {self.random_state!r}."
            ) from error
        rng = np.random.default_rng(seed)
        # Weights can be counts. `make_training_set` checks again after expanding them.
        check_sample_count(max(len(X), int(weights.sum())) if len(X) > 1 else len(X))
        target = self._make_target(y, weights)
        required_features = getattr(self, "required_features", None)
        return make_training_set(X, target, weights, groups, rng, required_features, self.cv), rng

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata routing, in which a group splitter in `cv` requests `groups`.

        Returns
        -------
        MetadataRequest
            The estimator's requests.
        """
        requests = copy.deepcopy(super().get_metadata_routing())
        is_unset = requests.fit.requests.get("groups") is None
        if is_unset and get_routing_for_object(self.cv).consumes("split", ["groups"]):
            requests.fit.add_request(param="groups", alias=True)
        return requests

    def _make_target(self, y: np.ndarray, weights: np.ndarray) -> Target:
        """Return `y` in the form that the estimator's loss requires."""
        raise NotImplementedError

    def _set_input_labels(self, labels: list[Hashable], is_labelled: bool) -> None:
        """Record the training columns, and set scikit-learn's attributes for them."""
        self._labels = labels
        self._is_labelled = is_labelled
        self.n_features_in_ = len(labels)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, object)

    def _find_input_columns(self, X: InputTable, feature_indices: Iterable[int]) -> list[int]:
        """Return the indices in `X` of some training columns: by name if both have labels."""
        if X.is_labelled and self._is_labelled:
            return X.find_columns([self._labels[index] for index in feature_indices])
        if len(X.labels) != self.n_features_in_:
            raise InputError(
                f"X has {len(X.labels)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass all the training columns, in order."
            )
        return list(feature_indices)

    def _convert_input_columns(
        self, X: InputTable, columns: Sequence[ColumnSchema], feature_indices: list[int]
    ) -> dict[int, ColumnValues]:
        """Return some columns of `X` with their training types, keyed by training index."""
        input_indices = self._find_input_columns(X, feature_indices)
        table = {
            feature_index: X.convert_column(input_index, columns[feature_index])
            for feature_index, input_index in zip(feature_indices, input_indices, strict=True)
        }
        if X.schema is None:  # otherwise these are validation rows of the training table
            for feature_index, values in table.items():
                if isinstance(values, CategoricalValues):
                    _warn_about_unseen_categories(columns[feature_index], values)
                _warn_about_missing_values(columns[feature_index], values)
        return table

    def _log_progress(self, message: str) -> None:
        log_progress(logger, f"[{type(self).__name__}] {message}", self.verbose)

    def _get_base_state(self) -> dict[str, Any]:
        """Return the constructor parameters and the column labels as JSON-compatible values."""
        labels = {"labels": self._labels, "is_labelled": self._is_labelled}
        return serialize_parameters(self.get_params()) | labels

    @classmethod
    def _from_base_state(cls, state: dict[str, Any]) -> Self:
        """Return an estimator with the parameters and labels that `_get_base_state` stored."""
        model = cls(**deserialize_parameters(state))
        model._set_input_labels(deserialize_labels(state["labels"]), state["is_labelled"])
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


def _warn_about_unseen_categories(column: ColumnSchema, values: CategoricalValues) -> None:
    if unseen := column.count_unseen_categories(values):
        warn_about_data(
            f"Column {quote_value(column.name)} has {format_count(sum(unseen.values()), 'row')} "
            f"with a category that did not occur in training: {format_list(list(unseen))}."
        )


def _warn_about_missing_values(column: ColumnSchema, values: ColumnValues) -> None:
    if not column.missing_fraction and (n_missing := count_missing(values)):
        hint = ' If pd.read_csv read "NA" or "None" as NaN, pass keep_default_na=False.'
        warn_about_data(
            f"Column {quote_value(column.name)} has {format_count(n_missing, 'missing value')}, "
            f"and had none in training.{hint if column.column_type == 'category' else ''}"
        )
