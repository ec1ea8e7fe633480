"""Feature attributions and reason codes: why a row's score differs from that of a baseline row."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from secateur.inspection.explainer import Explainer
from secateur.inspection.model_check import get_predictor
from secateur.mlp.estimator import PrunedMLP
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads

type Row = pd.DataFrame | pd.Series | Mapping[Hashable, object] | ArrayLike


@dataclass(frozen=True)
class Contributions:
    """The result of `contributions`. In each row, `baseline + by_column.sum(axis=1) == score`.

    Parameters
    ----------
    by_column : DataFrame of shape (n_samples, n_used_features)
        The attribution of each of the model's `used_features_`.
    score : ndarray of shape (n_samples,)
        The explained score.
    baseline : ndarray of shape (n_samples,)
        The same score for the baseline row.
    baseline_row : dict
        The baseline row's value in each used column, with None for a missing value.
    meaning : str
        A description of the score.
    """

    by_column: pd.DataFrame
    score: np.ndarray
    baseline: np.ndarray
    baseline_row: dict[Hashable, object]
    meaning: str


def contributions(
    model: PrunedMLP, X: ArrayLike, *, baseline: Row | None = None, label: Hashable = None
) -> Contributions:
    """Attribute the difference between each row's score and a baseline score to the columns.

    The score is the prediction, or the log-odds of the second of two classes. With more classes,
    it is the predicted class's log-probability minus the mean over all classes.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : array-like or DataFrame of shape (n_samples, n_features)
        The rows to explain.
    baseline : DataFrame, Series, dict or array-like of shape (1, n_features), default=None
        The row to compare with. By default, each training column's median or mode.
    label : str or int, default=None
        The class whose score to explain, for every row.

    Returns
    -------
    Contributions
        The attributions, scores and baseline.

    References
    ----------
    Shrikumar, Greenside and Kundaje (2017). Learning important features through propagating
    activation differences.
    """
    explainer = _make_explainer(model, baseline, label)
    table, n_rows = model.convert_columns(X)
    attributions = np.empty((n_rows, len(table)))
    scores = np.empty(n_rows)
    baseline_scores = np.empty(n_rows)
    with limit_blas_threads():
        for chunk in explainer.iterate_chunks(table, n_rows):
            attributions[chunk.rows] = chunk.attributions
            scores[chunk.rows] = chunk.scores
            baseline_scores[chunk.rows] = chunk.baseline_scores
    index = X.index if isinstance(X, pd.DataFrame) else None
    return Contributions(
        pd.DataFrame(attributions, index, model.used_features_, copy=False),
        scores,
        baseline_scores,
        dict(zip(model.used_features_, explainer.baseline_row.values(), strict=True)),
        explainer.score_description,
    )


def reasons(
    model: PrunedMLP,
    X: ArrayLike,
    n: int = 3,
    *,
    baseline: Row | None = None,
    label: Hashable = None,
    adverse_only: bool = False,
) -> pd.DataFrame:
    """Return reason codes: the `n` columns with the largest absolute attribution in each row.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : array-like or DataFrame of shape (n_samples, n_features)
        The rows to explain.
    n : int, default=3
        The number of reasons, limited to the number of columns that the model uses.
    baseline : DataFrame, Series, dict or array-like of shape (1, n_features), default=None
        The row to compare with. By default, each training column's median or mode.
    label : str or int, default=None
        The class whose score to explain, as in `contributions`.
    adverse_only : bool, default=False
        Whether to list only the columns that raise the score, as a decline letter requires. For a
        classifier, these move the row toward `label`.

    Returns
    -------
    DataFrame
        The columns `score`, `baseline`, `reason_1`, `value_1`, `contribution_1`, ... and
        `other_columns`. The baseline, the contributions and `other_columns` sum to the score.
        A value is the row's own, or the text "is missing".
    """
    explainer = _make_explainer(model, baseline, label)
    frame = explainer.compute_reasons(*model.convert_columns(X), n, adverse_only)
    return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame


def _make_explainer(model: PrunedMLP, baseline: Row | None, label: Hashable) -> Explainer:
    predictor = get_predictor(model)
    if baseline is None:
        return Explainer.from_predictor(predictor, label=label)
    if isinstance(baseline, Mapping | pd.Series):
        baseline = pd.DataFrame([baseline])
    reference, n_rows = model.convert_columns(baseline)
    if n_rows != 1:
        raise InputError(f"`baseline` must have exactly one row, got {n_rows:,}.")
    return Explainer.from_predictor(predictor, reference, label)
