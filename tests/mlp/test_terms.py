"""Interaction order, the term decomposition, and the limits on columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import load_wine, make_friedman1

from secateur import PrunedMLPClassifier, PrunedMLPRegressor, load, save
from secateur.utils.errors import DataWarning, InputError

FAST = {"alpha": 0.3, "cv": 2}


def make_table(n_rows=1000, n_columns=6, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (n_rows, n_columns)), columns=list("abcdefgh")[:n_columns])
    return X, 0.1 * rng.normal(size=n_rows)


def iterate_sizes(model):
    return map(model.at, model.path_["n_weights"])


@pytest.mark.parametrize("order", [1, 2, 3])
def test_order_limit_holds_at_every_size(order):
    X, y = make_friedman1(500, noise=0.5, random_state=0)
    model = PrunedMLPRegressor(max_interaction_order=order, **FAST).fit(X, y)
    input_columns = np.array([name.split("x")[-1][0] for name in model.input_names_])
    for smaller in iterate_sizes(model):
        assert max(map(len, smaller.term_features_), default=0) <= order
        assert all(len(set(input_columns[unit != 0])) <= order for unit in smaller.coefs_[0].T)
    assert model.score(X, y) > (0.88 if order == 1 else 0.97)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("a + b**2 + abs(c)", 1), ("a * b + c", 2), ("3 * a * b * c", 3)],
)
def test_auto_selects_the_order_of_the_true_function(formula, expected):
    X, noise = make_table()
    assert PrunedMLPRegressor().fit(X, X.eval(formula) + noise).max_interaction_order_ == expected


def test_auto_lifts_the_limit_for_a_function_of_many_columns():
    X, noise = make_table(n_columns=8)
    y = X.sum(axis=1).abs() + noise
    model = PrunedMLPRegressor().fit(X, y)
    assert model.max_interaction_order_ is None
    assert model.score(X, y) > 0.97


def test_terms_recover_main_effects_and_the_interaction():
    X, noise = make_table(2000)
    y = 2 * X.a + X.b**2 + 2 * X.a * X.c + noise
    model = PrunedMLPRegressor(max_interaction_order=2).fit(X, y)
    terms = model.evaluate_terms(X)
    expected = {"a": 2 * X.a, "b": X.b**2 - 1 / 3, "c": 0, "a × c": 2 * X.a * X.c}
    for name, values in expected.items():
        assert (terms[name] - values).abs().mean() < 0.08, name
    assert ("a", "c") in model.term_features_
    assert model.intercept_ == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_interaction_order": None},
        {"hidden_layer_sizes": (4, 3)},
        {"hidden_layer_sizes": ()},
    ],
)
def test_terms_sum_to_the_log_odds(loans, options):
    X, y, _ = loans
    model = PrunedMLPClassifier(**FAST, **options).fit(X[:400], y[:400])
    for smaller in iterate_sizes(model):
        terms = smaller.evaluate_terms(X[400:450])
        assert terms.shape[1] == len(smaller.term_features_)
        assert terms.index.equals(X.index[400:450])
        actual = terms.sum(axis=1) + smaller.intercept_
        expected = np.diff(np.log(smaller.predict_proba(X[400:450])))[:, 0]
        assert_allclose(actual, expected, atol=1e-9)


def test_multiclass_terms_sum_to_the_logits():
    X, y = load_wine(return_X_y=True)
    model = PrunedMLPClassifier(**FAST).fit(X, y)
    terms = model.evaluate_terms(X)
    logits = np.transpose([terms[label].sum(axis=1) for label in model.classes_])
    assert_allclose(softmax(logits + model.intercept_, axis=1), model.predict_proba(X), atol=1e-9)


def test_main_effect_follows_the_monotonic_constraint():
    X, noise = make_table()
    y = X.a * (1 + X.b) + noise
    model = PrunedMLPRegressor(monotonic_cst={"a": 1}, **FAST).fit(X, y)
    assert np.diff(model.evaluate_terms(X.sort_values("a"))["a"]).min() >= -1e-12


def test_opposed_monotonic_constraint_warns_with_the_column():
    X, noise = make_table(300)
    with pytest.warns(DataWarning, match='constraint on "b" opposes') as warnings:
        PrunedMLPRegressor(monotonic_cst={"a": 1, "b": 1, "c": 1}, **FAST).fit(X, X.a - X.b + noise)
    assert len(warnings) == 1


def test_plain_network_has_no_direct_path():
    X, noise = make_table(200)
    model = PrunedMLPRegressor(max_interaction_order=None, **FAST).fit(X, X.a + noise)
    assert model.linear_coef_ is None


@pytest.mark.parametrize("order", ["auto", None])
def test_max_features_keeps_the_informative_columns(order):
    X, noise = make_table(600, 8)
    X["copy"] = X.a + 3 * noise[::-1]
    y = 2 * X.a + 2 * X.b * X.c + 0.2 * X.d + noise
    model = PrunedMLPRegressor(max_features=3, max_interaction_order=order, **FAST).fit(X, y)
    assert model.used_features_ == ["a", "b", "c"]
    assert model.path_["n_features"].max() == 3


@pytest.mark.parametrize(
    "options",
    [{}, {"max_features": 2}, {"max_interaction_order": None}, {"hidden_layer_sizes": (4, 3)}],
)
def test_required_feature_is_used_at_every_size(options):
    X, noise = make_table(300)
    model = PrunedMLPRegressor(required_features=["f"], **FAST, **options).fit(X, X.a + X.b + noise)
    assert all("f" in smaller.used_features_ for smaller in iterate_sizes(model))
    assert model.score(X, X.a + X.b) > 0.4


def test_saved_model_keeps_its_terms(tmp_path):
    X, noise = make_table(300)
    model = PrunedMLPRegressor(loss="gamma", **FAST).fit(X, np.exp(X.a + X.b * X.c + noise))
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert_array_equal(loaded.predict(X), model.predict(X))
    pd.testing.assert_frame_equal(loaded.evaluate_terms(X), model.evaluate_terms(X))
    assert_allclose(
        model.evaluate_terms(X).sum(axis=1) + model.intercept_, np.log(model.predict(X))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_interaction_order": 0}, "`max_interaction_order` must be an integer >= 1"),
        ({"max_interaction_order": 2, "hidden_layer_sizes": (4, 4)}, "requires one hidden layer"),
        ({"max_features": 1, "required_features": ["a", "b"]}, "`max_features` must be .* >= 2"),
        ({"max_weights": 2, "required_features": ["a", "b"]}, "`max_weights` must be .* >= 3"),
    ],
)
def test_inconsistent_limits_raise_input_error(options, message):
    X, noise = make_table(50)
    with pytest.raises(InputError, match=message):
        PrunedMLPRegressor(**options).fit(X, noise)
