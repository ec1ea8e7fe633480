import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from secateur import PrunedMLPClassifier, PrunedMLPRegressor
from secateur.utils.errors import InputError

SEEDS = range(3)


def make_linear_data(seed, n_rows=1300):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    return X, X[:, 0] - 0.7 * X[:, 1], rng


@pytest.mark.parametrize("seed", SEEDS)
def test_pure_noise_gives_a_constant(seed):
    X, _, rng = make_linear_data(seed, 300)
    y = rng.normal(size=300)
    assert_allclose(PrunedMLPRegressor().fit(X, y).predict(X), y.mean(), atol=0.01)
    assert PrunedMLPClassifier().fit(X, y > 0).n_weights_ <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_fit_is_robust_to_one_target_outlier(seed):
    X, signal, rng = make_linear_data(seed)
    y = 10 + signal + 0.3 * rng.normal(size=len(X))
    y[0] *= 100
    assert PrunedMLPRegressor().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9


@pytest.mark.parametrize("seed", SEEDS)
def test_rare_large_values_count_in_the_mean(seed):
    X, signal, rng = make_linear_data(seed, 4000)
    claims = (rng.random(4000) < expit(signal - 3.5)) * rng.lognormal(size=4000)
    predicted = PrunedMLPRegressor().fit(X, claims).predict(X)
    assert predicted.mean() == pytest.approx(claims.mean(), rel=0.1)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_units_of_a_column_do_not_matter(unit):
    X, y, _ = make_linear_data(0)
    X[:, 0] *= unit
    assert PrunedMLPRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.99


@pytest.mark.parametrize("seed", SEEDS)
def test_ten_rows_suffice(seed):
    X, _, _ = make_linear_data(seed, 200)
    y = np.arange(200) % 2
    X = X[:, :2] + 6 * y[:, None]
    assert PrunedMLPClassifier().fit(X[:10], y[:10]).score(X[10:], y[10:]) > 0.9


def test_one_percent_positives():
    X, signal, rng = make_linear_data(0, 6000)
    y = signal + rng.normal(size=6000) > 3.6
    model = PrunedMLPClassifier().fit(X[:1500], y[:1500])
    assert roc_auc_score(y[1500:], model.predict_proba(X[1500:])[:, 1]) > 0.88


def test_far_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1500))
    y = X[:, 700] - X[:, 1200] + 0.3 * rng.normal(size=400)
    assert PrunedMLPRegressor().fit(X[:120], y[:120]).score(X[120:], y[120:]) > 0.85
    assert PrunedMLPRegressor().fit(X[:120], y[120:240]).used_features_ == []


def test_a_class_with_one_row():
    X, signal, _ = make_linear_data(0, 100)
    y = np.where(signal > 0, "a", "b")
    y[0] = "c"
    model = PrunedMLPClassifier().fit(X, y)
    assert list(model.classes_) == ["a", "b", "c"]
    assert model.score(X, y) > 0.9


def test_five_hundred_categories():
    rng = np.random.default_rng(0)
    shops = rng.integers(500, size=5000)
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]})
    y = rng.random(5000) < expit(2 * rng.normal(size=500)[shops])
    model = PrunedMLPClassifier().fit(X[:3000], y[:3000])
    assert roc_auc_score(y[3000:], model.predict_proba(X[3000:])[:, 1]) > 0.75


def test_target_encoding_does_not_leak_the_target():
    rng = np.random.default_rng(0)
    shops = rng.integers(60, size=1500)
    noise = rng.normal(size=1500)
    X, y = pd.DataFrame({"shop": pd.Categorical(shops)}), rng.normal(size=60)[shops] + noise
    assert PrunedMLPRegressor().fit(X, y).path_["validation_loss"].min() > 0.98 * noise.var()


def test_duplicates_and_groups_do_not_leak_into_validation():
    X, _, rng = make_linear_data(0, 60)
    X, y = np.repeat(X, 8, axis=0), np.repeat(rng.random(60) < 0.5, 8)
    assert PrunedMLPClassifier().fit(X, y).used_features_ == []
    X += 0.01 * rng.normal(size=X.shape)
    assert PrunedMLPClassifier().fit(X, y, groups=np.arange(480) // 8).used_features_ == []


def test_natural_duplicates_are_not_grouped():
    X = np.random.default_rng(0).integers(2, size=(400, 2))
    assert PrunedMLPClassifier().fit(X, X[:, 0] ^ X[:, 1]).score(X, X[:, 0] ^ X[:, 1]) == 1


def test_constant_features_or_target():
    y = np.arange(20.0)
    assert_allclose(PrunedMLPRegressor().fit(np.ones((20, 2)), y).predict([[1, 1]]), 9.5)
    assert_allclose(PrunedMLPRegressor().fit(y[:, None], np.full(20, 7.0)).predict([[3]]), 7)


def test_weekly_pattern_extrapolates():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=700)})
    y = X.day.dt.day_of_week >= 5
    assert PrunedMLPClassifier().fit(X[:600], y[:600]).score(X[600:], y[600:]) == 1


X_OK, Y_OK = pd.DataFrame({"a": np.arange(30) / 3, "b": ["x", "y"] * 15}), np.arange(30) % 2


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({}, X_OK, np.zeros(30), "only one class"),
        ({}, X_OK[:3], Y_OK[:3], "at least 5 rows"),
        ({}, X_OK.assign(a=np.inf), Y_OK, 'Column "a" contains infinity'),
        ({}, X_OK.assign(a=[*range(29), "12O"]), Y_OK, 'got "12O"'),
        ({}, X_OK.set_axis(["a", "a"], axis=1), Y_OK, "two columns named"),
        ({}, X_OK, None, "y is None"),
        ({}, X_OK, [None, *"ab" * 14, "a"], "missing"),
        ({}, X_OK, Y_OK[:-1], "got 29"),
        ({}, X_OK, np.arange(30) / 7, "continuous"),
        ({"costs": {2: 5}}, X_OK, Y_OK, "not in"),
        ({"costs": {1: -5}}, X_OK, Y_OK, "> 0"),
        ({"criterion": "best"}, X_OK, Y_OK, "must be 'obs'"),
        ({"max_weights": 0}, X_OK, Y_OK, ">= 1"),
        ({"alpha": -1}, X_OK, Y_OK, ">= 0"),
        ({"cv": 1}, X_OK, Y_OK, ">= 2"),
        ({"monotonic_cst": {"c": 1}}, X_OK, Y_OK, 'no column "c"'),
        ({"monotonic_cst": {"b": 1}}, X_OK, Y_OK, "no order"),
        ({"monotonic_cst": {"a": 1}}, X_OK, np.arange(30) % 3, "two classes"),
    ],
)
def test_invalid_input_raises_input_error(options, X, y, message):
    with pytest.raises(InputError, match=message):
        PrunedMLPClassifier(**options).fit(X, y)


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinity"), ("nan", "NaN")])
def test_non_finite_object_target_raises_input_error(value, message):
    with pytest.raises(InputError, match=f"y contains {message}"):
        PrunedMLPRegressor().fit(X_OK, np.array([*range(29), value], object))
