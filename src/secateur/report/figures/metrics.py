"""Plots of the quality of predictions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from secateur.inspection.model_check import get_predictor
from secateur.mlp.estimator import PrunedMLP
from secateur.report.charts.classification import (
    ClassPredictions,
    build_calibration_chart,
    build_confusion_chart,
    build_cost_chart,
    build_roc_chart,
)
from secateur.report.charts.regression import build_prediction_chart, build_residual_chart
from secateur.report.drawing.matplotlib_axes import draw_chart
from secateur.utils.errors import InputError


def plot_roc(
    model: PrunedMLP, y: ArrayLike, probabilities: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Plot the ROC curve of the second class, or of up to 20 classes against the rest.

    Parameters
    ----------
    model : PrunedMLPClassifier
        A fitted classifier, which gives the classes and their costs.
    y : array-like of shape (n_samples,)
        The true classes of held-out rows.
    probabilities : array-like of shape (n_samples, n_classes)
        The result of `predict_proba` on those rows.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_chart(build_roc_chart(_validate_probabilities(model, y, probabilities)), ax)


def plot_calibration(
    model: PrunedMLP, y: ArrayLike, probabilities: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Plot the reliability diagram of the second class, or of the most probable class.

    Parameters
    ----------
    model : PrunedMLPClassifier
        A fitted classifier, which gives the classes and their costs.
    y : array-like of shape (n_samples,)
        The true classes of held-out rows.
    probabilities : array-like of shape (n_samples, n_classes)
        The result of `predict_proba` on those rows.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_chart(build_calibration_chart(_validate_probabilities(model, y, probabilities)), ax)


def plot_cost(
    model: PrunedMLP, y: ArrayLike, probabilities: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Plot a binary classifier's mean misclassification cost against the threshold.

    Parameters
    ----------
    model : PrunedMLPClassifier
        A fitted classifier, which gives the classes and their costs.
    y : array-like of shape (n_samples,)
        The true classes of held-out rows.
    probabilities : array-like of shape (n_samples, n_classes)
        The result of `predict_proba` on those rows.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    data = _validate_probabilities(model, y, probabilities)
    if not data.is_binary:
        raise InputError(
            f"A threshold requires two classes, got {len(data.classes)}. Use plot_confusion."
        )
    return draw_chart(build_cost_chart(data), ax)


def plot_confusion(
    model: PrunedMLP, y: ArrayLike, probabilities: ArrayLike, ax: Axes | None = None
) -> Axes:
    """Plot the confusion matrix of the minimum-cost decisions, for up to 20 classes.

    Parameters
    ----------
    model : PrunedMLPClassifier
        A fitted classifier, which gives the classes and their costs.
    y : array-like of shape (n_samples,)
        The true classes of held-out rows.
    probabilities : array-like of shape (n_samples, n_classes)
        The result of `predict_proba` on those rows.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_chart(build_confusion_chart(_validate_probabilities(model, y, probabilities)), ax)


def plot_residuals(y: ArrayLike, predicted: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot the residuals of up to 3,000 rows against the prediction, with their binned mean.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true values of held-out rows.
    predicted : array-like of shape (n_samples,)
        The predictions for those rows.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    y_true, y_pred = _validate_predictions(y, predicted)
    return draw_chart(
        build_residual_chart(y_true, y_pred, np.ones(len(y_true)), show_rows=True), ax
    )


def plot_predictions(y: ArrayLike, predicted: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot the true value of up to 3,000 rows against the prediction, with its binned mean.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true values of held-out rows.
    predicted : array-like of shape (n_samples,)
        The predictions for those rows.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    y_true, y_pred = _validate_predictions(y, predicted)
    return draw_chart(
        build_prediction_chart(y_true, y_pred, np.ones(len(y_true)), show_rows=True), ax
    )


def _validate_predictions(y: ArrayLike, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y_true, y_pred = np.ravel(y).astype(float), np.ravel(predicted).astype(float)
    if not 0 < len(y_true) == len(y_pred):
        raise InputError(
            "`y` and `predicted` must have the same length, of at least 1, "
            f"got {len(y_true):,} and {len(y_pred):,}."
        )
    return y_true, y_pred


def _validate_probabilities(
    model: PrunedMLP, y: ArrayLike, probabilities: ArrayLike
) -> ClassPredictions:
    predictor = get_predictor(model)
    if predictor.classes is None or predictor.costs is None:
        raise InputError("`model` must be a classifier, got a regressor. Use plot_residuals.")
    labels = np.ravel(y)
    y_true = pd.Index(predictor.classes).get_indexer(labels)
    if unknown_labels := labels[y_true < 0].tolist():
        raise InputError(
            f"`y` contains the label {unknown_labels[0]!r}, which is not in classes_ "
            f"{predictor.classes.tolist()}."
        )
    array = np.asarray(probabilities, float)
    expected_shape = (len(y_true), len(predictor.classes))
    if array.shape != expected_shape or not len(y_true):
        raise InputError(
            f"`probabilities` must have shape {expected_shape} with at least one row, got "
            f"{array.shape}. Pass the result of predict_proba."
        )
    return ClassPredictions(predictor.classes, predictor.costs, y_true, array, np.ones(len(array)))
