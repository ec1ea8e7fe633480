"""Losses, links, outliers and special codes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance, r2_score

from secateur import PrunedMLPRegressor
from secateur.utils.errors import DataWarning, InputError

FAST = {"alpha": 1.0, "cv": 2}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_auto_fits_rates_with_exposure_by_poisson_regression(rng):
    X = rng.normal(size=(6000, 4))
    rate = np.exp(-2 + 0.6 * X[:, 0] - 0.4 * X[:, 1])
    exposure = rng.uniform(0.05, 1, len(X))
    model = PrunedMLPRegressor().fit(X, rng.poisson(rate * exposure) / exposure, exposure)
    assert model.loss_ == "poisson"
    assert r2_score(rate, model.predict(X)) > 0.92


def test_auto_keeps_the_identity_link_for_an_additive_skewed_target(rng):
    X = rng.lognormal(size=(600, 3))
    model = PrunedMLPRegressor().fit(X, 1 + X.sum(axis=1) + rng.uniform(-0.5, 0.5, 600))
    assert model.loss_ == "huber"


def test_auto_never_predicts_below_zero_for_a_non_negative_target(rng):
    X = rng.normal(size=(400, 2))
    y = np.maximum(1 + X.sum(axis=1) + 0.3 * rng.normal(size=400), 0)
    model = PrunedMLPRegressor(**FAST).fit(X, y)
    for size in model.path_["n_weights"]:
        assert model.at(size).predict(3 * X).min() >= 0
    assert PrunedMLPRegressor(**FAST).fit(X, y - 1).predict(X).min() < 0


@pytest.mark.parametrize(
    ("loss", "power"), [("squared_error", 0), ("poisson", 1), ("tweedie", 1.5), ("gamma", 2)]
)
def test_path_reports_the_deviance_and_predictions_preserve_the_mean(rng, loss, power):
    X = rng.normal(size=(400, 2))
    y = 500 * np.exp(X[:, 0] / 2) * rng.gamma(4, 1 / 4, 400)
    model = PrunedMLPRegressor(loss=loss, **FAST).fit(X, y)
    expected = mean_tweedie_deviance(y, model.predict(X), power=power)
    assert model.path_["train_loss"][model.step_] == pytest.approx(expected, 1e-4)
    assert model.predict(X).mean() == pytest.approx(y.mean(), 0.01)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("poisson", np.arange(-1.0, 19), "requires y >= 0, got -1"),
        ("gamma", np.arange(20.0), "requires y > 0, got 0"),
        ("tweedie", np.zeros(20), "only zeros"),
        ("absolute", np.arange(20.0), "`loss` must be 'auto'"),
    ],
)
def test_invalid_loss_raises_input_error(rng, loss, y, message):
    with pytest.raises(InputError, match=message):
        PrunedMLPRegressor(loss=loss).fit(rng.normal(size=(20, 2)), y)


def make_targets_with_outliers(rng, rows, value):
    X = rng.normal(size=(400, 2))
    clean = 100 + 20 * X[:, 0] + 5 * rng.normal(size=400)
    y = clean.copy()
    y[rows] = value
    return X, y, clean


def test_isolated_outliers_are_excluded_with_a_warning(rng):
    X, y, clean = make_targets_with_outliers(rng, [5, 50, 150], 99999)
    with pytest.warns(DataWarning, match="is 847.5.*\n.*row 6, 99999 in row 51, 99999 in row 151"):
        model = PrunedMLPRegressor().fit(X, y)
    assert model.score(X, clean) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
def test_explicit_loss_counts_large_claims_in_the_mean(rng, loss):
    X, y, _ = make_targets_with_outliers(rng, [0, 1], 50_000)
    actual = PrunedMLPRegressor(loss=loss).fit(X, y).predict(X).mean()
    assert actual == pytest.approx(y.mean(), 0.02)


@pytest.mark.filterwarnings("error")
def test_extreme_targets_that_a_column_explains_are_fitted(rng):
    X, y, _ = make_targets_with_outliers(rng, slice(6), 5000)
    X = pd.DataFrame({"x": X[:, 0], "plan": np.where(y == 5000, "enterprise", "basic")})
    assert PrunedMLPRegressor().fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize(("code", "fraction"), [(999999, 0.2), (-9999, 0.02), (999999, 0.6)])
def test_special_code_does_not_flatten_the_ordinary_range(rng, code, fraction):
    x = rng.uniform(0, 100, 1600)
    is_code = rng.random(1600) < fraction
    expected = np.where(is_code, 0.5, np.sin(x / 15))
    X = np.where(is_code, code, x)[:, None]
    model = PrunedMLPRegressor().fit(X[:800], expected[:800] + 0.2 * rng.normal(size=800))
    assert model.score(X[800:], expected[800:]) > 0.97


@pytest.mark.filterwarnings("error")
def test_special_code_is_exempt_from_a_monotonic_constraint(rng):
    days = rng.integers(400, size=600).astype(float)
    is_code = rng.random(600) < 0.4
    y = np.where(is_code, 0, days / 100) + 0.1 * rng.normal(size=600)
    X = np.where(is_code, 999999, days)[:, None]
    model = PrunedMLPRegressor(monotonic_cst=[1], **FAST).fit(X, y)
    assert model.score(X, y) > 0.97
    assert np.diff(model.predict(np.arange(-1000.0, 5000)[:, None])).min() >= -1e-12
