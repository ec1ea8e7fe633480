"""The pruned multilayer perceptron for classification."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.monotonic import MonotonicConstraints
from secateur.mlp.predictor import Predictor, predict_min_cost_class
from secateur.mlp.pruning_path import PruningPath
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.targets import Target, make_class_target
from secateur.utils.errors import InputError
from secateur.utils.validation import check_real


class PrunedMLPClassifier(ClassifierMixin, PrunedMLP):
    """A multilayer perceptron classifier, pruned by second-order saliency.

    It minimizes mean log loss + ½ · (alpha / n_samples) · Σ w², prunes weights in order of
    saliency, and selects the size by cross-validation.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(16,)
        The widths of the hidden layers before pruning.
    activation : {"squareplus", "relu", "tanh", "logistic", "identity"}, default="squareplus"
        The hidden activation. Squareplus is ½(z + √(z² + ⅛)), a smooth ReLU.
    criterion : {"obs", "obd", "magnitude"}, default="obs"
        Optimal Brain Surgeon with regrowth, Optimal Brain Damage, or magnitude pruning.
    max_weights : int, default=None
        The number of weights and biases, unless a smaller size validates clearly better. If None,
        cross-validation selects up to 150, or 15 per class above ten classes.
    max_interaction_order : int, "auto" or None, default="auto"
        The number of columns that one hidden unit may read; 1 gives an additive model. "auto" takes
        the lowest order that validation does not clearly reject, and no limit for a deeper network
        or over ten classes. None gives a plain multilayer perceptron, without the direct path.
    max_features : int, default=None
        The number of columns that the model may read.
    required_features : list, default=None
        Columns that are never treated as identifiers and never pruned whole.
    alpha : float or "auto", default="auto"
        The strength of the L2 penalty. If "auto", cross-validation selects it.
    cv : int, cross-validation splitter or iterable, default=5
        The number of folds, or the splits.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        Per column, 1 if the probability of `classes_[1]` must not decrease with it, -1 if it must
        not increase, or 0. Requires two classes.
    costs : dict, default=None
        The cost of misclassifying a sample, by its true class. Other classes cost 1. Costs affect
        `predict` and `score`, not `predict_proba`.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds and the initialization.
    n_jobs : int, default=None
        The number of threads for folds and restarts. It does not affect the result.
    verbose : bool, default=False
        Whether to write progress to standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    n_weights_ : int
        The number of non-zero weights and biases, all of which can affect the output.
    n_knots_ : int
        The number of knots and target-encoding values in use, which are also fitted.
    coefs_ : list of ndarray
        Each layer's weights, as in scikit-learn's MLP, with zeros where they are pruned.
    intercepts_ : list of ndarray
        Each layer's biases.
    linear_coef_ : ndarray of shape (n_inputs, n_outputs) or None
        The weights of the direct path from the encoded features to the outputs.
    term_features_ : list of tuple
        The columns of each term of `evaluate_terms`: every used column, then the interactions.
    intercept_ : float or ndarray of shape (n_classes,)
        The raw score minus the sum of the terms.
    max_interaction_order_ : int or None
        The limit in use.
    input_names_ : list of str
        The names of the encoded features, which are the rows of `coefs_[0]`.
    used_features_ : list
        The labels of the columns that the model reads, or their indices for an array.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's fraction of the total saliency.
    gap_importances_ : ndarray of shape (n_features,)
        The part of `feature_importances_` that is due to missing values.
    path_ : DataFrame
        A row per size on the pruning path, with its training and validation loss.
    step_ : int
        This model's row of `path_`.
    cuts_ : DataFrame
        A row per pruned weight.
    alpha_ : float
        The strength of the L2 penalty in use.

    References
    ----------
    .. [1] Y. LeCun, J. Denker and S. Solla, "Optimal Brain Damage", NIPS 1989.
    .. [2] B. Hassibi and D. Stork, "Second order derivatives for network pruning: Optimal Brain
       Surgeon", NIPS 1992.
    """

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
        costs: Mapping[Any, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            hidden_layer_sizes,
            activation,
            criterion=criterion,
            max_weights=max_weights,
            max_interaction_order=max_interaction_order,
            max_features=max_features,
            required_features=required_features,
            alpha=alpha,
            cv=cv,
            monotonic_cst=monotonic_cst,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.costs = costs

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict class probabilities, which do not depend on `costs`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Input data. A DataFrame needs only the columns in `used_features_`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._run_predictor(X)

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the class with the lowest expected cost.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Input data. A DataFrame needs only the columns in `used_features_`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class labels.
        """
        indices = predict_min_cost_class(self.predict_proba(X), self.class_costs_)
        return self.classes_[indices]

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, with each sample weighted by its misclassification cost.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Test data.
        y : array-like of shape (n_samples,)
            True labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights that multiply the costs.

        Returns
        -------
        float
            The weighted accuracy.
        """
        y_pred = self.predict(X)
        y_true = np.ravel(y)
        class_indices = pd.Index(self.classes_).get_indexer(y_true)
        costs = np.where(class_indices < 0, 1, self.class_costs_[class_indices])
        weights = costs if sample_weight is None else costs * np.asarray(sample_weight)
        return float(np.average(y_pred == y_true, weights=weights))

    def _make_target(self, y: np.ndarray, weights: np.ndarray) -> Target:
        target = make_class_target(y, weights)
        resolve_costs(self.costs, np.asarray(target.classes))  # fail before training
        return target

    def _set_fitted_state(
        self, table: InputTable, target: Target, path: PruningPath, stage_index: int
    ) -> Self:
        self.classes_ = np.asarray(target.classes)
        self.class_costs_ = resolve_costs(self.costs, self.classes_)
        return super()._set_fitted_state(table, target, path, stage_index)

    def _make_predictor(self, stage_index: int) -> Predictor:
        predictor = super()._make_predictor(stage_index)
        return replace(predictor, classes=self.classes_, costs=self.class_costs_)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. On a fitted estimator, new `costs` apply at once, without refitting.

        Parameters
        ----------
        **params : dict
            Estimator parameters.

        Returns
        -------
        object
            This estimator.
        """
        if "costs" in params and hasattr(self, "predictor_"):
            self.class_costs_ = resolve_costs(params["costs"], self.classes_)
            self.predictor_ = replace(self.predictor_, costs=self.class_costs_)
        return super().set_params(**params)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON-compatible values and the tensors that `secateur.save` stores."""
        state, arrays = super().to_state()
        state |= {"classes": self.classes_.tolist(), "class_type": self.classes_.dtype.str}
        return state, arrays | {"costs": self.class_costs_}

    def _restore_state(self, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.classes_ = np.array(state["classes"], state["class_type"])
        self.class_costs_ = arrays["costs"]
        super()._restore_state(state, arrays)


def resolve_costs(costs: Mapping[Hashable, float] | None, classes: np.ndarray) -> np.ndarray:
    """Return the cost of misclassifying a sample of each of `classes`."""
    labels = classes.tolist()
    if costs is None:
        costs = {}
    if not isinstance(costs, Mapping):
        raise InputError(f"`costs` must be a dict, such as {{{labels[0]!r}: 5}}, got {costs!r}.")
    for label, cost in costs.items():
        if label not in labels:
            raise InputError(f"`costs` contains the label {label!r}, which is not in {labels}.")
        check_real(f"costs[{label!r}]", cost, closed="neither")
    return np.array([costs.get(label, 1) for label in labels], float)
