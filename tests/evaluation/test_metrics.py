from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import ks_2samp
from sklearn import metrics as reference

from secateur.evaluation.metrics import HeldOutRows, compute_metrics


def make_rows(y_true, **fields):
    n_rows = len(y_true)
    rows = HeldOutRows(y_true, np.ones(n_rows), np.arange(n_rows), np.zeros(n_rows, int))
    return replace(rows, **fields)


def get_values(metrics):
    return {name: estimate.value for name, estimate in metrics.items()}


@given(st.sampled_from([2, 4]), st.integers(0, 1000))
def test_weighted_classification_metrics_match_reference_on_repeated_rows(n_classes, seed):
    rng = np.random.default_rng(seed)
    y, counts = rng.integers(n_classes, size=100), rng.integers(1, 5, 100)
    p = softmax((2 * np.eye(n_classes)[y] + rng.normal(size=(100, n_classes))).round(), axis=1)
    p = p.round(12)  # so that equal logit differences tie
    costs = np.arange(1.0, n_classes + 1)
    actual = get_values(compute_metrics(make_rows(y, weights=counts), p, costs))
    y, p = np.repeat(y, counts), np.repeat(p, counts, axis=0)
    is_wrong, scores = (p * costs).argmax(axis=1) != y, p[:, 1] if n_classes == 2 else p
    expected = {
        "auc": reference.roc_auc_score(y, scores, multi_class="ovr"),
        "accuracy": 1 - is_wrong.mean(),
        "cost": np.mean(costs[y] * is_wrong),
        "brier": reference.brier_score_loss(y, scores),
        "log_loss": reference.log_loss(y, p),
    }
    if n_classes == 2:
        expected["ks"] = ks_2samp(scores[y == 0], scores[y == 1]).statistic
        expected["gini"] = 2 * expected["auc"] - 1
    assert actual == pytest.approx(expected)


def test_weighted_regression_metrics_match_scikit_learn():
    y, noise, weights = np.random.default_rng(0).random((3, 100))
    actual = compute_metrics(make_rows(y, weights=weights), y + noise, None)
    functions = {
        "r2": reference.r2_score,
        "rmse": reference.root_mean_squared_error,
        "mae": reference.mean_absolute_error,
    }
    expected = {name: f(y, y + noise, sample_weight=weights) for name, f in functions.items()}
    assert get_values(actual) == pytest.approx(expected)


def test_undefined_metrics_are_omitted():
    assert list(compute_metrics(make_rows(np.full(9, 0.1)), np.zeros(9), None)) == ["rmse", "mae"]
    metrics = compute_metrics(make_rows(np.zeros(9, int)), np.full((9, 2), 0.5), np.ones(2))
    assert list(metrics) == ["accuracy", "cost", "brier", "log_loss"]


def test_forward_r2_does_not_credit_drift_between_periods():
    fold_ids = np.arange(400) // 100
    y = 10 * fold_ids + np.random.default_rng(0).normal(size=400)
    rows = make_rows(y, fold_ids=fold_ids)
    assert compute_metrics(rows, 10 * fold_ids, None)["r2"].value > 0.99
    forward = compute_metrics(replace(rows, is_forward=True), 10 * fold_ids, None)
    assert forward["r2"].value == pytest.approx(0, abs=0.05)


def test_forward_interval_includes_variation_between_periods():
    fold_ids = np.arange(4000) // 1000
    signal, noise = np.random.default_rng(0).normal(size=(2, 4000))
    rows = make_rows(signal + noise * (1 + fold_ids), fold_ids=fold_ids, is_forward=True)
    rmse = compute_metrics(rows, signal, None)["rmse"]
    assert rmse.low < 1
    assert rmse.high > 4


@pytest.mark.parametrize("n_copies", [1, 4])
def test_interval_coverage_with_duplicate_rows(n_copies):
    rng = np.random.default_rng(0)

    def draw_metrics(n_rows):
        signal, noise = np.repeat(rng.normal(size=(2, n_rows)), n_copies, axis=1)
        rows = make_rows(signal + noise, group_ids=np.arange(len(signal)) // n_copies)
        class_rows = replace(rows, y_true=(rows.y_true > 0).astype(int))
        metrics = compute_metrics(
            class_rows, expit(np.outer(signal, [-1, 1])), np.array([1.0, 3.0])
        )
        return metrics | compute_metrics(rows, signal, None)

    expected, draws = draw_metrics(50_000), [draw_metrics(200) for _ in range(300)]
    for name, (value, _, _) in expected.items():
        coverage = np.mean([draw[name].low < value < draw[name].high for draw in draws])
        assert (0.85 if name == "ks" else 0.91) < coverage < 0.99, name  # a maximum is biased up
