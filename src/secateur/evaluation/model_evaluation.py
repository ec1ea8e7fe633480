"""The performance and the stability of a fitted model on later labelled data."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from secateur.evaluation.dataset import Dataset, LabelledRows
from secateur.evaluation.intervals import Estimate
from secateur.evaluation.metrics import compute_metrics
from secateur.evaluation.outer_splits import make_test_split
from secateur.inspection.drift import describe_drift, match_training_table
from secateur.inspection.model_check import get_predictor
from secateur.inspection.stability import compute_column_histogram, compute_score_histogram
from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.column_types import take_rows
from secateur.preprocessing.input_table import TableLike
from secateur.preprocessing.schema import warn_about_data
from secateur.utils.errors import DataWarning, InputError
from secateur.utils.parallel import limit_blas_threads


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate_model`.

    Parameters
    ----------
    scores : dict of str to Estimate
        Each metric's `value`, and the `low` and `high` bounds of its 95% confidence interval.
    psi : dict
        The population stability index of each used column.
    score_psi : float or None
        The population stability index of the model's score.
    warnings : list of str
        Each drift that was detected.
    y_true : ndarray of shape (n_samples,)
        The targets, or their indices in `classes_`.
    predictions : ndarray of shape (n_samples,) or (n_samples, n_classes)
        The predictions or the class probabilities.
    sample_weight : ndarray of shape (n_samples,) or None
        The weights of those rows. Rows with count weights are repeated instead.
    """

    scores: dict[str, Estimate]
    psi: dict[Hashable, float]
    score_psi: float | None
    warnings: list[str]
    y_true: np.ndarray
    predictions: np.ndarray
    sample_weight: np.ndarray | None

    def __repr__(self) -> str:
        scores = {name: round(score.value, 4) for name, score in self.scores.items()}
        psi = {name: round(value, 4) for name, value in self.psi.items()}
        score_psi = self.score_psi and round(self.score_psi, 4)
        return f"Evaluation({scores=}, {psi=}, {score_psi=})"


def evaluate_model(
    model: PrunedMLP,
    X: TableLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Evaluation:
    """Score a fitted model on new labelled rows, and measure their drift from the training rows.

    Each detected drift also raises a `DataWarning`. A model from a format 1 file has no population
    stability index (PSI) for its score or for categorical columns.

    Parameters
    ----------
    model : PrunedMLPClassifier, PrunedMLPRegressor or ScorecardClassifier
        A fitted model.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Rows that the model was not trained on.
    y : array-like of shape (n_samples,)
        Their true classes or values.
    sample_weight : array-like of shape (n_samples,), default=None
        Counts or sampling weights.
    groups : array-like of shape (n_samples,), default=None
        Group labels. The intervals allow for correlation within a group.

    Returns
    -------
    Evaluation
        The metrics with intervals, and the PSI of each used column and of the score.
    """
    predictor = get_predictor(model)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # reported as drift below
        table, n_rows = model.convert_columns(X)
    if not n_rows:
        raise InputError("`X` must have at least one row, got none.")
    data = Dataset.from_rows(LabelledRows(X, y, sample_weight, groups))
    data = data.apply_weights(list(table.values()))
    table = {index: take_rows(values, data.source_rows) for index, values in table.items()}
    rows = make_test_split(data, predictor.classes).rows
    with limit_blas_threads():
        outputs = predictor.compute_outputs(table, len(data.y))
    predictions = predictor.convert_outputs(outputs)

    psi = {}
    for label, index in zip(model.used_features_, predictor.used_columns, strict=True):
        if histogram := compute_column_histogram(predictor.encoder.columns[index], table[index]):
            psi[label] = histogram.compute_psi()
    score_histogram = compute_score_histogram(predictor, outputs)
    messages = describe_drift(predictor, table, outputs)
    if match_training_table(predictor, table):
        messages.append(
            "These rows have exactly the statistics of the model's training rows. If they are "
            "those rows, the scores are optimistic."
        )
    for message in messages:
        warn_about_data(message)
    return Evaluation(
        scores=compute_metrics(rows, predictions, predictor.costs),
        psi=psi,
        score_psi=None if score_histogram is None else score_histogram.compute_psi(),
        warnings=messages,
        y_true=rows.y_true,
        predictions=predictions,
        sample_weight=None if (rows.weights == 1).all() else rows.weights,
    )
