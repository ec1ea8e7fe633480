import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_digits, load_wine, make_friedman1
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from secateur import PrunedMLPClassifier, PrunedMLPRegressor, load, prune, save
from secateur.mlp import fitting
from secateur.nn.activations import ACTIVATIONS

XFAIL_REASON = "a repeated row changes the folds, knots and batches, which a weight does not"
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{layout}_data": XFAIL_REASON
    for layout in ("dense", "sparse")
}


@parametrize_with_checks(
    [PrunedMLPClassifier(), PrunedMLPRegressor()],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def model(loans):
    X, y, _ = loans
    return PrunedMLPClassifier(costs={"bad": 5}).fit(X[:800], y[:800])


def test_probabilities_are_calibrated_and_independent_of_costs(model, loans):
    X, y, risk = loans
    assert np.abs(model.predict_proba(X[800:])[:, 0] - risk[800:]).mean() < 0.06
    without_costs = PrunedMLPClassifier().fit(X[:800], y[:800])
    assert_array_equal(without_costs.predict_proba(X), model.predict_proba(X))


def test_decisions_and_score_follow_the_costs(model, loans):
    X, y, _ = loans
    predicted = model.predict(X)
    assert_array_equal(predicted == "bad", model.predict_proba(X)[:, 0] > 1 / 6)
    expected = np.average(predicted == y, weights=np.where(y == "bad", 5, 1))
    assert model.score(X, y) == pytest.approx(expected)


def test_set_params_applies_costs_to_a_fitted_model(model, loans, tmp_path):
    X = loans[0]
    changed = copy.copy(model).set_params(costs={"good": 3})
    save(changed, tmp_path / "model.safetensors")
    for estimator in (changed, load(tmp_path / "model.safetensors")):
        assert_array_equal(estimator.predict(X) == "bad", model.predict_proba(X)[:, 0] > 3 / 4)
        assert_array_equal(estimator.predictor_.costs, [1, 3])


def test_output_quantiles_describe_the_training_rows(model, loans):
    outputs = model.predictor_.compute_outputs(*model.convert_columns(loans[0][:800]))
    expected = np.percentile(outputs[:, 0], np.arange(101), method="nearest")
    assert_allclose(model.predictor_.output_quantiles[0], expected, atol=1e-4)


def test_attributes_describe_the_network(model, loans):
    X = loans[0]
    assert (
        model.n_weights_
        == sum(map(np.count_nonzero, [*model.coefs_, *model.intercepts_, model.linear_coef_]))
        <= 150
    )
    assert len(model.input_names_) == len(model.coefs_[0])
    assert {"income", "purpose", "late"} <= set(model.used_features_)
    assert not {"customer", "branch"} & set(model.used_features_)
    importance = pd.Series(model.feature_importances_, X.columns)
    assert list(importance.index[importance > 0]) == model.used_features_
    assert importance["income"] > 10 * importance["noise"]
    assert set(model.cuts_["step"]) <= set(model.path_.index)


def test_prediction_needs_only_the_used_columns_by_name(model, loans):
    X = loans[0]
    subset = X[model.used_features_[::-1]].rename(columns=str.upper)
    assert_array_equal(model.predict_proba(subset), model.predict_proba(X))
    with pytest.raises(ValueError, match='no column "income"'):
        model.predict(X.drop(columns="income"))


def test_extreme_values_give_finite_bounded_probabilities(model, loans):
    rows = loans[0][:3].assign(income=[1e300, 1e12, np.nan], purpose=["yacht", "yacht", None])
    rows.iloc[1, rows.columns != "income"] = rows.iloc[0, rows.columns != "income"]
    probabilities = model.predict_proba(rows)
    assert np.isfinite(probabilities).all()
    assert_allclose(probabilities[0], probabilities[1])


def test_at_returns_each_size_without_modifying_the_model(model, loans):
    X, y, _ = loans
    before, path = model.predict_proba(X), model.path_
    assert (np.diff(path["n_weights"]) < 0).all()
    for size, loss in path[["n_weights", "train_loss"]].itertuples(index=False):
        smaller = model.at(size)
        assert smaller.n_weights_ == size
        assert log_loss(y[:800], smaller.predict_proba(X[:800])) == pytest.approx(loss, 1e-4)
    assert model.at(1).used_features_ == []
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_result_is_independent_of_n_jobs(model, loans, backend):
    X, y, _ = loans
    with joblib.parallel_config(backend=backend):
        other = PrunedMLPClassifier(costs={"bad": 5}, n_jobs=2).fit(X[:800], y[:800])
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))


def test_pipeline_grid_search_and_pickle():
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), PrunedMLPClassifier(alpha=1.0, cv=2))
    search = GridSearchCV(pipeline, {"prunedmlpclassifier__max_weights": [4, 30]}, cv=2).fit(X, y)
    assert search.best_estimator_[-1].max_weights == 30
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize("criterion", ["obs", "obd", "magnitude"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_any_depth_activation_and_criterion(activation, criterion):
    X, y = make_friedman1(900, noise=0.5, random_state=0)
    options = {"criterion": criterion, "max_weights": 60, "alpha": 0.3, "cv": 2}
    model = PrunedMLPRegressor((8, 4), activation, **options).fit(X[:600], y[:600])
    assert model.n_weights_ <= 60
    assert model.score(X[600:], y[600:]) > 0.8


def test_a_limit_above_the_default_is_used():
    X, y = load_digits(return_X_y=True)
    assert 300 < PrunedMLPClassifier(max_weights=400, alpha=1.0, cv=2).fit(X, y).n_weights_ <= 400


def test_sample_weight_changes_probabilities():
    X, y = np.tile([[0.0], [1.0]], (100, 1)), np.tile([0, 0, 1, 1], 50)
    weights = np.where((y == 1) & (X[:, 0] == 1), 9.0, 1.0)
    model = PrunedMLPClassifier().fit(X, y, weights)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.5, 0.9], atol=0.06)


@pytest.mark.parametrize("cv", [GroupKFold(3), TimeSeriesSplit(3)])
def test_any_splitter(loans, cv):
    X, y, _ = loans
    groups = np.arange(800) // 4 if isinstance(cv, GroupKFold) else None
    model = PrunedMLPClassifier(cv=cv).fit(X[:800], y[:800], groups=groups)
    assert roc_auc_score(y[800:], model.predict_proba(X[800:])[:, 1]) > 0.8


def test_a_large_table_is_searched_on_a_sample_and_trained_on_all_rows(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_SEARCH_ROWS", 600)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 4))
    risk = expit(2 * X[:, 0] - X[:, 1] - 5)
    model = PrunedMLPClassifier().fit(X, rng.random(len(X)) < risk)
    assert np.abs(model.predict_proba(X)[:, 1] - risk).mean() < 0.003


@pytest.mark.parametrize("hidden", [(16,), (6, 4), ()])
def test_monotonic_constraints_hold_at_every_size(hidden):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["up", "down", "free"])
    y = X.up + np.sin(3 * X.up) - X.down * (1 + X.free) + X.free**2
    X.loc[::20, "up"] = np.nan
    model = PrunedMLPRegressor(hidden, monotonic_cst={"up": 1, "down": -1}).fit(X, y)
    assert model.score(X, y) > 0.6
    probes = pd.DataFrame(rng.standard_t(2, (3000, 3)), columns=X.columns)
    step = rng.exponential(0.3, len(probes))
    for smaller in map(model.at, model.path_["n_weights"]):
        base = smaller.predict(probes)
        assert (smaller.predict(probes.assign(up=probes.up + step)) >= base - 1e-12).all()
        assert (smaller.predict(probes.assign(down=probes.down + step)) <= base + 1e-12).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_prune_starts_from_the_classifier_weights():
    X, y = load_wine(return_X_y=True, as_frame=True)
    X = X / X.std()
    mlp = MLPClassifier((30,), learning_rate_init=0.01, random_state=0).fit(X, y)
    before = mlp.predict_proba(X)
    model = prune(mlp, X, y, max_weights=25)
    assert model.n_weights_ <= 25
    assert model.score(X, y) > 0.97
    assert_allclose(model.at(10_000).predict_proba(X), before, atol=1e-9)
    assert_allclose(model.at(10_000).coefs_[0], mlp.coefs_[0])
    assert_array_equal(mlp.predict_proba(X), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("ids", [np.arange(200), np.arange(200) // 4], ids=["rows", "entities"])
def test_prune_keeps_a_column_that_seems_to_be_an_identifier(recwarn, ids):
    X = pd.DataFrame({"id": ids, "x": np.random.default_rng(0).normal(size=200)[ids]})
    mlp = MLPRegressor(hidden_layer_sizes=(3,), max_iter=5, random_state=0).fit(X, X.x)
    model = prune(mlp, X, X.x, cv=2, alpha=1)
    assert_allclose(model.at(10_000).predict(X), mlp.predict(X))
    assert not [record for record in recwarn if "excluded" in str(record.message).lower()]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_prune_preserves_the_target_scale():
    X, y = make_friedman1(500, random_state=0)
    X = scale(X)
    mlp = MLPRegressor(hidden_layer_sizes=(20, 10), learning_rate_init=0.01, random_state=0)
    model = prune(mlp.fit(X, y), X, y, max_weights=50)
    assert_allclose(model.at(10_000).predict(X), mlp.predict(X))
    hidden = np.maximum(X @ model.coefs_[0] + model.intercepts_[0], 0)
    hidden = np.maximum(hidden @ model.coefs_[1] + model.intercepts_[1], 0)
    assert_allclose(model.predict(X), (hidden @ model.coefs_[2] + model.intercepts_[2])[:, 0])
    assert model.score(X, y) > 0.9
