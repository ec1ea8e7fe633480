"""The whole fitting procedure, which the final fit and every outer fold run alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

from secateur.evaluation.dataset import Dataset
from secateur.evaluation.time_splits import make_forward_folds
from secateur.feature_selection.selector import SaliencySelector
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import find_required_features
from secateur.preprocessing.training_set import TrainingSet

N_FOLDS = 5


@dataclass(frozen=True)
class Procedure:
    """An estimator, and the feature selector that precedes it, if any."""

    estimator: PrunedMLP
    selector: SaliencySelector | None

    @classmethod
    def from_estimator(
        cls, estimator: PrunedMLP, selector: SaliencySelector | None, X: InputTable
    ) -> Self:
        """Return an unfitted copy whose parameters stay valid for any subset of `X`."""
        estimator = clone(estimator)
        labels = X.labels
        parameters = estimator.get_params()
        directions = parameters["monotonic_cst"]
        if isinstance(directions, Mapping):
            indices = X.find_columns(list(directions), "`monotonic_cst`")
            directions = {
                labels[i]: sign for i, sign in zip(indices, directions.values(), strict=True)
            }
        elif np.shape(directions) == (len(labels),):
            directions = dict(zip(labels, directions, strict=True))
        estimator.set_params(monotonic_cst=directions)
        if (required := parameters.get("required_features")) is not None:
            required = [labels[index] for index in find_required_features(X, required)]
            estimator.set_params(required_features=required)
        if not isinstance(estimator.cv, Integral) and (
            isinstance(estimator.cv, PredefinedSplit) or not hasattr(estimator.cv, "split")
        ):
            estimator.set_params(cv=N_FOLDS)  # fixed row indices do not apply to a subset
        return cls(estimator, selector)

    def copy_with_n_jobs(self, n_jobs: int) -> Self:
        """Return a copy that uses `n_jobs` threads, which does not change its result."""
        selector = self.selector and clone(self.selector).set_params(n_jobs=n_jobs)
        return replace(
            self, estimator=clone(self.estimator).set_params(n_jobs=n_jobs), selector=selector
        )

    def make_training_set(self, data: Dataset) -> TrainingSet:
        """Return `data` as the estimator sees it, with duplicates and entities grouped."""
        estimator = self._restrict_estimator(data.X, data.y).set_params(cv=N_FOLDS)
        # With groups, counts are not expanded again, so the rows stay those of `data`.
        groups = np.arange(len(data.y)) if data.groups is None else data.groups
        return estimator.make_training_set(data.X, data.y, data.weights, groups)[0]

    def fit(self, data: Dataset) -> Self:
        """Return a fitted copy."""
        X, groups, parameters = data.X, data.groups, {}
        if data.times is not None:
            training_set = self.make_training_set(data)
            groups = training_set.group_ids
            # An early outer fold may span too few times. It then validates as `cv` says.
            if folds := make_forward_folds(data.times, groups, training_set.target.codes):
                parameters["cv"] = [tuple(map(np.flatnonzero, fold)) for fold in folds]
        weights = None if (data.weights == 1).all() else data.weights
        selector = None
        if self.selector is not None:
            selector = clone(self.selector).set_params(**parameters)
            if n_selected := selector.n_features_to_select:
                selector.set_params(n_features_to_select=min(n_selected, len(X.labels)))
            required = self._restrict_estimator(X, data.y).get_params()["required_features"]
            selector.set_params(required_features=required)
            selector.fit(X, data.y, groups=groups, sample_weight=weights)
            X = X.select_columns(selector.get_support(indices=True))
        estimator = self._restrict_estimator(X, data.y).set_params(**parameters)
        return type(self)(estimator.fit(X, data.y, weights, groups=groups), selector)

    def _restrict_estimator(self, X: InputTable, y: np.ndarray) -> PrunedMLP:
        """Return a clone without the parameter entries of absent classes and columns."""
        estimator = clone(self.estimator)
        parameters, labels = estimator.get_params(), set(X.labels)
        if isinstance(costs := parameters.get("costs"), Mapping):
            classes = set(pd.unique(y).tolist())
            estimator.set_params(costs={k: cost for k, cost in costs.items() if k in classes})
        if isinstance(directions := parameters["monotonic_cst"], Mapping):
            estimator.set_params(monotonic_cst={k: v for k, v in directions.items() if k in labels})
        if required := parameters.get("required_features"):
            estimator.set_params(required_features=[label for label in required if label in labels])
        return estimator


def predict_with_all(
    predictors: Sequence[Predictor], X: InputTable, names: list[str], classes: np.ndarray | None
) -> list[np.ndarray]:
    """Return the predictions of `predictors`, which share their training columns.

    `names` are the training names of the columns of `X`. Probabilities have a column for each of
    `classes`, although a fold's training rows may lack one.
    """
    columns = predictors[0].encoder.columns
    input_indices = {name: index for index, name in enumerate(names)}
    table = {}
    for index in {index for predictor in predictors for index in predictor.used_columns}:
        input_index = input_indices[columns[index].name]
        if X.schema is None:
            table[index] = X.convert_column(input_index, columns[index])
        else:  # the validation rows of a fold are converted already
            table[index] = X.schema.values[input_index]
    results = []
    for predictor in predictors:
        predictions = predictor.predict({i: table[i] for i in predictor.used_columns}, len(X))
        if classes is not None:
            probabilities = np.zeros((len(X), len(classes)))
            probabilities[:, pd.Index(classes).get_indexer(predictor.classes)] = predictions
            predictions = probabilities
        results.append(predictions)
    return results
