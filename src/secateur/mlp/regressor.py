"""The pruned multilayer perceptron for regression."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import RegressorMixin

from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.fitting import Settings
from secateur.mlp.monotonic import MonotonicConstraints
from secateur.mlp.outliers import exclude_target_outliers
from secateur.nn.losses import HUBER, POISSON, REGRESSION_LOSSES, TWEEDIE, Loss
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.targets import Target, make_regression_target
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.validation import check_choice

# `loss="auto"` tries a log link above both limits. With less variation exp is almost linear over
# the range of y, and multiplicative effects would have skewed y to the right.
_MIN_COEFFICIENT_OF_VARIATION = 0.4
_MIN_SKEWNESS = 0.8


class PrunedMLPRegressor(RegressorMixin, PrunedMLP):
    """A multilayer perceptron regressor, pruned by second-order saliency.

    It minimizes mean loss + ½ · (alpha / n_samples) · Σ w², prunes weights in order of saliency,
    and selects the size by cross-validation.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default=(16,)
        The widths of the hidden layers before pruning.
    activation : {"squareplus", "relu", "tanh", "logistic", "identity"}, default="squareplus"
        The hidden activation. Squareplus is ½(z + √(z² + ⅛)), a smooth ReLU.
    loss : {"auto", "squared_error", "huber", "poisson", "gamma", "tweedie"}, default="auto"
        The last three have a log link; "tweedie" has power 1.5. "auto" takes "huber", or a log link
        for a non-negative, skewed target if that validates better, and it never predicts below zero
        for a non-negative target. "auto" and "huber" exclude isolated outliers, with a warning.
    criterion : {"obs", "obd", "magnitude"}, default="obs"
        Optimal Brain Surgeon with regrowth, Optimal Brain Damage, or magnitude pruning.
    max_weights : int, default=None
        The number of weights and biases, unless a smaller size validates clearly better. If None,
        cross-validation selects up to 150.
    max_interaction_order : int, "auto" or None, default="auto"
        The number of columns that one hidden unit may read; 1 gives an additive model. "auto" takes
        the lowest order that validation does not clearly reject, and no limit for a deeper network.
        None gives a plain multilayer perceptron, without the direct path.
    max_features : int, default=None
        The number of columns that the model may read.
    required_features : list, default=None
        Columns that are never treated as identifiers and never pruned whole.
    alpha : float or "auto", default="auto"
        The strength of the L2 penalty. If "auto", cross-validation selects it.
    cv : int, cross-validation splitter or iterable, default=5
        The number of folds, or the splits.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        Per column, 1 if the prediction must not decrease with it, -1 if it must not increase, or 0.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds and the initialization.
    n_jobs : int, default=None
        The number of threads for folds and restarts. It does not affect the result.
    verbose : bool, default=False
        Whether to write progress to standard error.

    Attributes
    ----------
    loss_ : str
        The loss in use.
    n_weights_ : int
        The number of non-zero weights and biases, all of which can affect the output.
    n_knots_ : int
        The number of knots and target-encoding values in use, which are also fitted.
    coefs_ : list of ndarray
        Each layer's weights, as in scikit-learn's MLP, with zeros where they are pruned.
    intercepts_ : list of ndarray
        Each layer's biases.
    linear_coef_ : ndarray of shape (n_inputs, 1) or None
        The weights of the direct path from the encoded features to the outputs.
    term_features_ : list of tuple
        The columns of each term of `evaluate_terms`: every used column, then the interactions.
    intercept_ : float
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
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (16,),
        activation: str = "squareplus",
        *,
        loss: str = "auto",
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
        self.loss = loss

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the target.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Input data. A DataFrame needs only the columns in `used_features_`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        return self._run_predictor(X)

    def _make_target(self, y: np.ndarray, weights: np.ndarray) -> Target:
        # Not clipped, so that `_prepare_training` can recover y.
        return make_regression_target(y, max_value=np.inf)

    def _prepare_training(
        self, table: InputTable, data: TrainingSet
    ) -> tuple[TrainingSet, Settings]:
        check_choice("loss", self.loss, ["auto", *REGRESSION_LOSSES])
        data, settings = super()._prepare_training(table, data)
        y = data.target.invert_transform(data.target.values)
        y = np.where(data.weights > 0, y, np.median(y[data.weights > 0]))
        losses = [REGRESSION_LOSSES.get(self.loss, HUBER)]
        if losses[0].is_robust:
            data, y = exclude_target_outliers(data, y)
        has_lower_bound = self.loss == "auto" and y.min() >= 0
        if has_lower_bound:
            losses += _propose_log_link_losses(y, data.weights)
        targets = [make_regression_target(y, loss) for loss in losses]
        return data, replace(
            settings, targets=targets, lower_bound=0.0 if has_lower_bound else None
        )

    def _select_stage(self, stage_index: int) -> None:
        super()._select_stage(stage_index)
        self.loss_ = self._pruning_path.loss_name or HUBER.name  # format 1 stores none


def _propose_log_link_losses(y: np.ndarray, weights: np.ndarray) -> list[Loss]:
    """Return the log-link loss that suits a non-negative `y`, if one is worth validating."""
    mean = np.average(y, weights=weights)
    if not mean:
        return []
    variance, third_moment = (np.average((y / mean - 1) ** k, weights=weights) for k in (2, 3))
    if variance < _MIN_COEFFICIENT_OF_VARIATION**2 or third_moment < _MIN_SKEWNESS * variance**1.5:
        return []
    # A rate whose weight is its exposure is also a count.
    is_count = any(np.allclose(v, v.round(), rtol=0, atol=0.01) for v in (y, y * weights))
    has_unit_counts = np.isclose(y, 1).any() or np.isclose(y * weights, 1, atol=0.01).any()
    return [POISSON if is_count and has_unit_counts else TWEEDIE]
