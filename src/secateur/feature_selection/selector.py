"""`SaliencySelector`, the scikit-learn interface to feature ranking."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from secateur.feature_selection.ranking import Ranking, rank_features
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.table_estimator import TableEstimator
from secateur.preprocessing.targets import Target, make_class_target, make_regression_target
from secateur.preprocessing.task import infer_task
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.validation import check_choice, check_integer

TASKS = ("auto", "classification", "regression")


class SaliencySelector(SelectorMixin, TableEstimator):
    """Feature selection by backward elimination with second-order saliency.

    The selector trains a network, prunes the feature g whose weights minimize
    ½ w_gᵀ ([H⁻¹]_gg)⁻¹ w_g, compensates with the other weights, retrains, and repeats until no
    feature is left.

    Parameters
    ----------
    n_features_to_select : int, default=None
        The number of features to select. If None, cross-validation chooses at least one.
    task : {"auto", "classification", "regression"}, default="auto"
        With "auto", the task is inferred from the target.
    required_features : list of column labels, default=None
        Features that are never treated as identifiers, and that rank first.
    cv : int, cross-validation splitter or iterable, default=5
        The number of folds, or the splits.
    random_state : int, RandomState instance or None, default=0
        The seed of the folds and of the initial weights.
    n_jobs : int, default=None
        The number of threads. It does not change the result.
    verbose : bool, default=False
        Whether to write progress messages to standard error.

    Attributes
    ----------
    n_features_ : int
        The number of selected features.
    ranking_ : ndarray of shape (n_features_in_,)
        The distinct rank of each feature. Rank 1 was pruned last.
    saliencies_ : ndarray of shape (n_features_in_,)
        The predicted loss increase when each feature was pruned.
    path_ : DataFrame
        One row per subset size: `n_features`, the features `removed` to reach it, their summed
        `saliency`, `train_loss`, `validation_loss` and its `standard_error`.
    task_ : str
        "classification" (log loss) or "regression" (squared error).

    References
    ----------
    B. Hassibi and D. G. Stork, "Second order derivatives for network pruning: Optimal Brain
    Surgeon", NIPS 1992.
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        task: str = "auto",
        required_features: Sequence[Hashable] | None = None,
        cv: CrossValidation = 5,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.task = task
        self.required_features = required_features
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Rank the features and select the best.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Numeric, categorical and date columns, which may contain missing values.
        y : array-like of shape (n_samples,)
            Class labels or numbers.
        groups : array-like of shape (n_samples,), default=None
            Samples of one group stay on one side of every split.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, such as row counts.

        Returns
        -------
        SaliencySelector
            The fitted selector.
        """
        table = InputTable.from_input(X)
        n_selected = self.n_features_to_select
        check_choice("task", self.task, TASKS)
        check_integer("n_features_to_select", n_selected, allow=[None])
        if n_selected is not None and n_selected > len(table.labels):
            raise InputError(
                f"`n_features_to_select` must be at most n_features={len(table.labels)}, "
                f"got {n_selected}."
            )
        self._has_categorical_target = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
        data, rng = self.make_training_set(table, y, sample_weight, groups)
        check_integer("n_features_to_select", n_selected, len(data.required_indices), allow=[None])
        with limit_blas_threads():
            ranking = rank_features(data, n_selected, self.cv, rng, self.n_jobs, self._log_progress)
        self._set_input_labels(table.labels, table.is_labelled)
        task = "regression" if data.target.classes is None else "classification"
        self._set_fitted_state(ranking, task)
        self._log_progress(f"selected {self.n_features_:,} of {self.n_features_in_:,} features")
        return self

    def transform(self, X: TableLike) -> TableLike:
        """Return the selected columns of X, unchanged.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A DataFrame needs only the selected columns, which are matched by name.

        Returns
        -------
        DataFrame or ndarray of shape (n_samples, n_features_)
            The selected columns, in training order. An array would lose the types of categories
            and dates, so a DataFrame that contains any gives a DataFrame.
        """
        selected = self.get_support(indices=True)
        table = InputTable.from_input(X)
        if not table.is_labelled:
            return super().transform(X)
        # scikit-learn's validation would reject reordered columns, and dates beside numbers.
        table = table.select_columns(self._find_input_columns(table, selected))
        output_config = getattr(self, "_sklearn_output_config", {})  # set by `set_output`
        output = output_config.get("transform", get_config()["transform_output"])
        if output == "default" and table.has_only_numbers:
            return table.frame.to_numpy()
        if output != "pandas" and hasattr(X, "to_pandas"):  # Polars and Arrow
            return X.select(table.labels)
        return table.frame

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.ranking_ <= self.n_features_

    def _make_target(self, y: np.ndarray, weights: np.ndarray) -> Target:
        y = pd.Series(y).infer_objects().to_numpy()
        task = self.task
        if task == "auto" and not self._has_categorical_target:
            task = infer_task(pd.Series(y), integer_classes=True)
        return make_regression_target(y) if task == "regression" else make_class_target(y, weights)

    def _set_fitted_state(self, ranking: Ranking, task: str) -> None:
        self._ranking = ranking
        self.task_ = task
        self.n_features_ = int(ranking.n_selected)
        self.ranking_ = np.argsort(ranking.order) + 1
        self.saliencies_ = ranking.saliencies
        previous_sizes = np.append(ranking.sizes[0], ranking.sizes[:-1])
        removed = [
            ranking.order[size:previous_size][::-1]
            for size, previous_size in zip(ranking.sizes, previous_sizes, strict=True)
        ]
        train_loss, validation_loss, standard_error = ranking.losses
        self.path_ = pd.DataFrame(
            {
                "n_features": ranking.sizes,
                "removed": [tuple(self._labels[i] for i in features) for features in removed],
                "saliency": [ranking.saliencies[features].sum() for features in removed],
                "train_loss": train_loss,
                "validation_loss": validation_loss,
                "standard_error": standard_error,
            }
        )

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON state and the tensors of the model file."""
        check_is_fitted(self)
        ranking = self._ranking
        arrays = {
            "order": ranking.order,
            "saliencies": ranking.saliencies,
            "sizes": ranking.sizes,
            "losses": ranking.losses,
        }
        return self._get_base_state() | {"n_kept": ranking.n_selected, "task": self.task_}, arrays

    @classmethod
    def from_state(cls, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Return the selector that `to_state` described."""
        selector = cls._from_base_state(state)
        ranking = Ranking(
            order=arrays["order"],
            saliencies=arrays["saliencies"],
            sizes=arrays["sizes"],
            losses=arrays["losses"],
            n_selected=state["n_kept"],
        )
        selector._set_fitted_state(ranking, state["task"])
        return selector

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
