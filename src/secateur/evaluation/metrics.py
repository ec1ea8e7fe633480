"""Classification and regression metrics on held-out rows, with 95% confidence intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from secateur.evaluation.intervals import (
    Estimate,
    add_period_variance,
    compute_log_interval,
    compute_wilson_interval,
)
from secateur.mlp.predictor import predict_min_cost_class
from secateur.utils.errors import InputError
from secateur.utils.statistics import compute_clustered_standard_error

MIN_PROBABILITY = 1e-15  # bounds the log loss of a class that a fold did not contain
_PROPORTIONS = ("auc", "accuracy", "ks")
_R2_COMPLEMENT = "unexplained_variance"


@dataclass(frozen=True)
class HeldOutRows:
    """What a metric needs to know about the scored rows, besides the predictions."""

    y_true: np.ndarray  # numbers, or class indices
    weights: np.ndarray  # positive
    group_ids: np.ndarray
    fold_ids: np.ndarray
    is_forward: bool = False  # whether each fold is a period after its training rows

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return the rows with the given indices or mask."""
        arrays = (self.y_true, self.weights, self.group_ids, self.fold_ids)
        y_true, weights, group_ids, fold_ids = (array[rows] for array in arrays)
        return type(self)(y_true, weights, group_ids, fold_ids, self.is_forward)


def encode_target(y: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Return `y` as floats, or as indices into `classes`."""
    if classes is None:
        try:
            return y.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"`y` must be numeric for a regressor: {error}.") from error
    indices = pd.Index(classes).get_indexer(y)
    if (indices < 0).any():
        raise InputError(
            f"`y` contains the label {y[indices < 0].tolist()[0]!r}, which is not in the model's "
            f"classes {classes.tolist()}."
        )
    return indices


def compute_metrics(
    rows: HeldOutRows, predictions: np.ndarray, costs: np.ndarray | None
) -> dict[str, Estimate]:
    """Return each metric that `rows` define, the headline metric first.

    `costs` is None for regression. For forward folds, each interval covers one more period.
    """
    metrics = _compute_base_metrics(rows, predictions, costs)
    if rows.is_forward:
        masks = [rows.fold_ids == fold_id for fold_id in np.unique(rows.fold_ids)]
        periods = [_compute_base_metrics(rows.take_rows(m), predictions[m], costs) for m in masks]
        maxima = dict.fromkeys(_PROPORTIONS, 1.0) | ({} if costs is None else {"cost": max(costs)})
        for name, pooled in metrics.items():
            estimates = [period[name] for period in periods if name in period]
            metrics[name] = add_period_variance(pooled, estimates, maxima.get(name, np.inf))
    if _R2_COMPLEMENT in metrics:
        return {"r2": metrics.pop(_R2_COMPLEMENT).transform(-1, 1)} | metrics
    if "ks" in metrics and "auc" in metrics:
        metrics["gini"] = metrics["auc"].transform(2, -1)
    return metrics


def _compute_base_metrics(
    rows: HeldOutRows, predictions: np.ndarray, costs: np.ndarray | None
) -> dict[str, Estimate]:
    if costs is None:
        return _compute_regression_metrics(rows, predictions)
    return _compute_classification_metrics(rows, predictions, costs)


def _compute_classification_metrics(
    rows: HeldOutRows, probabilities: np.ndarray, costs: np.ndarray
) -> dict[str, Estimate]:
    metrics = {}
    is_binary = probabilities.shape[1] == 2
    if auc := _compute_auc(rows, probabilities):
        metrics["auc"] = auc
    is_correct = predict_min_cost_class(probabilities, costs) == rows.y_true
    metrics["accuracy"] = _estimate_proportion(rows, is_correct)
    max_cost = float(costs.max())
    relative_costs = costs[rows.y_true] * ~is_correct / max_cost
    metrics["cost"] = _estimate_proportion(rows, relative_costs).transform(max_cost)
    if auc and is_binary:
        metrics["ks"] = _compute_ks(rows, probabilities[:, 1])
    true_probabilities = probabilities[np.arange(len(probabilities)), rows.y_true]
    squared_errors = (probabilities**2).sum(axis=1) - true_probabilities**2
    squared_errors += (1 - true_probabilities) ** 2
    # As in scikit-learn, the Brier score of two classes counts one of them.
    metrics["brier"] = _estimate_loss(rows, squared_errors / 2 if is_binary else squared_errors)
    log_losses = -np.log(np.maximum(true_probabilities, MIN_PROBABILITY))
    metrics["log_loss"] = _estimate_loss(rows, log_losses)
    return metrics


def _compute_regression_metrics(rows: HeldOutRows, y_pred: np.ndarray) -> dict[str, Estimate]:
    metrics = {}
    errors = rows.y_true - y_pred
    # Each forward fold is compared with its own mean, as later data will be. Otherwise the drift
    # between periods would count as explained variance.
    strata = rows.fold_ids if rows.is_forward else np.zeros(len(errors), int)
    strata = np.unique_inverse(strata).inverse_indices
    centered = rows.y_true - rows.y_true[0]  # exactly 0 if the target is constant
    means = np.bincount(strata, rows.weights * centered) / np.bincount(strata, rows.weights)
    residual = rows.weights * errors**2
    total = rows.weights * (centered - means[strata]) ** 2
    if total.any():
        influence = residual / (residual.sum() or 1) - total / total.sum()
        relative_error = compute_clustered_standard_error(influence, rows.group_ids)
        metrics[_R2_COMPLEMENT] = compute_log_interval(residual.sum() / total.sum(), relative_error)
    metrics["rmse"] = Estimate(*np.sqrt(_estimate_loss(rows, errors**2)).tolist())
    metrics["mae"] = _estimate_loss(rows, np.abs(errors))
    return metrics


def _compute_auc(rows: HeldOutRows, probabilities: np.ndarray) -> Estimate | None:
    """Return the one-vs-rest AUC, averaged over folds because their scores share no scale.

    The influence of each sample is its DeLong placement value.
    """
    n_classes = probabilities.shape[1]
    areas = []
    influence = np.zeros(len(probabilities))
    for fold_id in np.unique(rows.fold_ids):
        fold = np.flatnonzero(rows.fold_ids == fold_id)
        for label in [1] if n_classes == 2 else range(n_classes):
            is_positive = rows.y_true[fold] == label
            if is_positive.all() or not is_positive.any():
                continue
            ranks = np.unique_inverse(probabilities[fold, label]).inverse_indices
            positive = _normalize_weights(rows.weights[fold] * is_positive)
            negative = _normalize_weights(rows.weights[fold] * ~is_positive)
            positive_placements = _compute_midranks(ranks, negative)
            negative_placements = 1 - _compute_midranks(ranks, positive)
            area = positive @ positive_placements if ranks.any() else 0.5
            if ranks.any():  # a constant has an AUC of 0.5 on any sample
                influence[fold] += positive * (positive_placements - area)
                influence[fold] += negative * (negative_placements - area)
            areas.append(area)
    if not areas:
        return None
    if not influence.any() and np.mean(areas) == 0.5:
        return Estimate(0.5, 0.5, 0.5)
    standard_error = compute_clustered_standard_error(influence / len(areas), rows.group_ids)
    return compute_wilson_interval(np.mean(areas), standard_error, 2 * _count_minority(rows))


def _compute_ks(rows: HeldOutRows, scores: np.ndarray) -> Estimate:
    """Return the Kolmogorov–Smirnov statistic of two classes: the maximum of TPR − FPR.

    Scores are pooled by their percentile within a fold. A mean of per-fold maxima would be biased.
    """
    percentiles = np.empty(len(scores))
    for fold_id in np.unique(rows.fold_ids):
        fold = rows.fold_ids == fold_id
        ranks = np.unique_inverse(scores[fold]).inverse_indices
        midranks = _compute_midranks(ranks, _normalize_weights(rows.weights[fold]))
        percentiles[fold] = midranks if ranks.any() else 0.5
    fpr, tpr, thresholds = roc_curve(rows.y_true, percentiles, sample_weight=rows.weights)
    best = np.argmax(tpr - fpr)
    is_flagged = percentiles >= thresholds[best]
    influence = _normalize_weights(rows.weights * (rows.y_true == 1)) * (is_flagged - tpr[best])
    influence -= _normalize_weights(rows.weights * (rows.y_true == 0)) * (is_flagged - fpr[best])
    standard_error = compute_clustered_standard_error(influence, rows.group_ids)
    return compute_wilson_interval(tpr[best] - fpr[best], standard_error, _count_minority(rows))


def _compute_midranks(ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the total weight of lower dense `ranks`, counting a tie as one half."""
    totals = np.bincount(ranks, weights)
    return (np.cumsum(totals) - totals / 2)[ranks]


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def _count_minority(rows: HeldOutRows) -> int:
    return len(rows.y_true) - int(np.bincount(rows.y_true).max())


def _estimate_mean(rows: HeldOutRows, values: np.ndarray) -> tuple[float, float]:
    """Return the weighted mean of `values` and its standard error."""
    mean = float(np.average(values, weights=rows.weights))
    influence = _normalize_weights(rows.weights) * (values - mean)
    return mean, compute_clustered_standard_error(influence, rows.group_ids)


def _estimate_proportion(rows: HeldOutRows, values: np.ndarray) -> Estimate:
    return compute_wilson_interval(*_estimate_mean(rows, values), len(values))


def _estimate_loss(rows: HeldOutRows, losses: np.ndarray) -> Estimate:
    mean, standard_error = _estimate_mean(rows, losses)
    return compute_log_interval(mean, standard_error / mean if mean else 0)
