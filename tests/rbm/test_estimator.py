import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.estimator_checks import check_estimator

from secateur import RBM, load, save
from secateur.rbm.fitted_state import validate_matrix


def make_rbm(**options):
    return RBM(**{"n_components": 8, "n_iter": 3, "random_state": 0} | options)


class UnitRangeRBM(RBM):
    """Maps its input into [0, 1], so that binary units accept scikit-learn's check data."""

    def _fit_features(self, X):
        return super()._fit_features(self._map_to_unit_range(X, reset=True))

    def _convert_features(self, X):
        return self._map_to_unit_range(X, reset=False)

    def _map_to_unit_range(self, X, reset):
        X = validate_matrix(self, X, reset)
        return abs(np.tanh(X.astype(np.float32 if X.dtype == np.float32 else np.float64)))


@pytest.mark.parametrize(
    "rbm", [make_rbm(), make_rbm(visible="gaussian"), UnitRangeRBM(8, visible="binary", n_iter=3)]
)
def test_scikit_learn_estimator_checks_pass(rbm):
    reason = "Stochastic training depends on the order of the samples."
    expected_failures = {
        f"check_sample_weight_equivalence_on_{storage}_data": reason
        for storage in ("dense", "sparse")
    }
    results = check_estimator(
        rbm, on_fail=None, on_skip=None, expected_failed_checks=expected_failures
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_bernoulli_rbm_parameters_and_outputs_are_compatible(bars, capsys):
    peer = BernoulliRBM(8, learning_rate=0.06, batch_size=10, n_iter=20, verbose=1, random_state=0)
    actual = RBM(**peer.get_params()).fit(bars)
    assert capsys.readouterr().err.count("Epoch") == 20
    assert actual.log_likelihood(bars).mean > -15  # independent pixels score −22
    peer.fit(bars)
    same = RBM.from_parameters(peer.components_, peer.intercept_visible_, peer.intercept_hidden_)
    assert_allclose(same.transform(bars), peer.transform(bars), atol=1e-6)
    for rows in bars, bars[0]:
        expected, actual = peer.gibbs(rows), same.gibbs(rows)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def test_seed_determines_model(bars):
    first, again, other = (make_rbm(random_state=seed).fit(bars).components_ for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert (first != other).any()


def test_sorted_rows_are_shuffled(bars):
    ordered = bars[np.argsort(bars.sum(axis=1))]
    scores = [make_rbm(n_iter=30).fit(X).log_likelihood(bars).mean for X in (bars, ordered)]
    assert abs(scores[0] - scores[1]) < 1


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, np.uint8, np.bool_]
)
def test_model_does_not_depend_on_input_container(bars, visible, form):
    dense, other = (make_rbm(visible=visible).fit(X) for X in (bars, form(bars)))
    assert_array_equal(other.components_, dense.components_)
    assert_allclose(other.reconstruct(form(bars)), dense.reconstruct(bars), atol=1e-5)


@pytest.mark.parametrize("form", ["sparse", "mapped"])
def test_large_input_is_read_in_chunks(tmp_path, form):
    X = scipy.sparse.random_array((40_000, 1000), density=0.01, format="csr", rng=0).astype(bool)
    if form == "mapped":
        np.save(tmp_path / "rows.npy", X.toarray())
        X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    make_rbm(n_iter=1).fit(X[:50])
    tracemalloc.start()
    make_rbm(n_iter=1).fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 1000 * 0.75


def test_missing_values_are_imputed_from_observed_values(bars):
    is_missing = np.random.default_rng(0).random(bars.shape) < 0.25
    X = np.where(is_missing, np.nan, bars)
    rbm = make_rbm(n_components=16, n_iter=200).fit(X)
    filled = rbm.impute(X)
    assert_array_equal(filled[~is_missing], bars[~is_missing])
    assert np.abs(filled - bars)[is_missing].mean() < 0.05
    assert_allclose(rbm.transform(X), rbm.transform(filled), atol=1e-5)
    assert np.isfinite(rbm.score_samples(X)).all()
    assert_array_equal(np.isnan(X), is_missing)


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_empty_rows_and_empty_or_constant_columns_give_finite_imputations(bars, visible):
    X = bars.copy()
    X[:, 0], X[:, 1], X[0] = np.nan, 1, np.nan
    filled = make_rbm(visible=visible, n_iter=50).fit(X).impute(X)
    assert np.isfinite(filled).all()
    assert_allclose(filled[0, 1], 1, atol=0.1)


def test_gaussian_constant_column_is_reproduced_and_outliers_have_bounded_scores(clusters):
    X = np.column_stack([clusters, np.full(600, 7.0), np.arange(600) == 0])
    rbm = make_rbm(visible="gaussian", n_iter=100).fit(X)
    assert_array_equal(rbm.sample(20, n_steps=10)[:, 5], 7)
    scores = rbm.score_samples(
        X[[1, 1, 1]] + np.outer([0, 1, 0], np.eye(7)[5]) + np.outer([0, 0, 255], np.eye(7)[6])
    )
    assert scores[1] == pytest.approx(scores[0])
    assert scores[0] - 500 < scores[2] < scores[0] - 20


@pytest.mark.parametrize(("data_density", "weight_density"), [(0.2, 1), (1, 0.1), (1, 1)])
def test_transform_of_float32_data_matches_formula(data_density, weight_density):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(70, 90)) * (rng.random((70, 90)) < weight_density)
    weights[::4] = 0
    bias = rng.normal(size=70)
    X = rng.random((600, 90), np.float32) * (rng.random((600, 90)) < data_density)
    actual = RBM.from_parameters(weights, np.zeros(90), bias).transform(X)
    assert actual.dtype == np.float32
    assert_allclose(actual, expit(X @ weights.T + bias), atol=1e-5)


def test_gaussian_units_need_no_scaling(clusters):
    rbm = make_rbm(visible="gaussian", n_iter=300).fit(clusters)
    std = clusters.std(axis=0)
    standard = (clusters - clusters.mean(axis=0)) / std
    one_gaussian = multivariate_normal(cov=np.cov(standard.T)).logpdf(standard).mean()
    assert rbm.log_likelihood(clusters).mean > one_gaussian - np.log(std).sum() + 0.5
    hidden = rbm.transform(clusters)
    assert_allclose(hidden, expit(clusters @ rbm.components_.T + rbm.intercept_hidden_), atol=1e-6)
    means = rbm.intercept_visible_ + rbm.visible_scale_**2 * (hidden @ rbm.components_)
    assert_allclose(rbm.inverse_transform(hidden), means, rtol=1e-6)
    assert_allclose(rbm.reconstruct(clusters), means, rtol=1e-6)


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_errors_per_epoch_end_at_the_reconstruction_error(bars, visible):
    calls = []
    rbm = make_rbm(visible=visible, n_iter=15)
    rbm.fit(bars[:400], X_val=bars[400:], progress=lambda *done: calls.append(done))
    assert calls == [(epoch, 15) for epoch in range(1, 16)]
    for errors, X in (rbm.train_errors_, bars[:400]), (rbm.validation_errors_, bars[400:]):
        expected = ((rbm.reconstruct(X) - X) ** 2).sum(axis=1).mean()
        assert_allclose([errors[-1], rbm.reconstruction_error(X)], expected, rtol=1e-4)
        assert len(errors) == 15


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_partial_fit_on_small_batches_matches_fit(bars, clusters, visible):
    X, rbm = bars if visible == "binary" else clusters, make_rbm(visible=visible)
    rbm.partial_fit(X[:2])
    for _ in range(15):
        rbm = pickle.loads(pickle.dumps(rbm))
        for part in np.array_split(X, 20):
            rbm.partial_fit(part)
    batch_fit = make_rbm(visible=visible, n_iter=15).fit(X)
    assert rbm.log_likelihood(X).mean > batch_fit.log_likelihood(X).mean - 1
    assert_allclose(rbm.visible_variance_, batch_fit.visible_variance_, rtol=0.01)


def test_diverging_partial_fit_keeps_previous_model(clusters):
    rbm = make_rbm(visible="gaussian").fit(clusters)
    before = rbm.transform(clusters)
    with pytest.raises(ValueError, match="diverged"):
        rbm.set_params(learning_rate=1e4).partial_fit(clusters)
    assert_allclose(rbm.transform(clusters), before, atol=1e-6)


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_save_and_load_keep_everything(tmp_path, bars, visible):
    X = pd.DataFrame(bars).add_prefix("pixel ")
    rbm = make_rbm(visible=visible, l2=np.float64(0.01)).fit(X).prune(X, 0.5, n_iter=2, X_val=X)
    save(rbm, tmp_path / "rbm.safetensors")
    loaded = load(tmp_path / "rbm.safetensors")
    assert vars(loaded).keys() == vars(rbm).keys()
    for name in vars(rbm).keys() - {"random_state_", "_layout"}:
        assert_array_equal(getattr(loaded, name), getattr(rbm, name), name)
    assert_array_equal(loaded.transform(X), rbm.transform(X))
    assert_array_equal(loaded.sample(2, n_steps=5), rbm.sample(2, n_steps=5))
    assert_array_equal(loaded.partial_fit(X).components_, rbm.partial_fit(X).components_)


@pytest.mark.parametrize(("factor", "fix"), [(255, "divide 8-bit"), (-1, "gaussian")])
def test_values_outside_the_unit_range_raise(bars, factor, fix):
    fitted = make_rbm().fit(bars)
    for method in (
        make_rbm(visible="binary").fit,
        make_rbm(visible="binary").partial_fit,
        fitted.transform,
        fitted.prune,
    ):
        with pytest.raises(ValueError, match=fix):
            method(scipy.sparse.csr_array(bars * factor))


@pytest.mark.parametrize(
    "option",
    [
        {"n_components": 0},
        {"l1": -1},
        {"l2": np.nan},
        {"visible": "real"},
        {"sampler": "gibbs"},
        {"gibbs_steps": 1.5},
        {"learning_rate": 0},
        {"momentum": 1},
        {"batch_size": "all"},
        {"n_iter": -1},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_invalid_parameter_is_named(bars, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}` must be"):
        make_rbm(**option).fit(bars)


def test_mismatched_or_oversized_layers_raise(bars):
    with pytest.raises(ValueError, match="the limit is"):
        make_rbm(n_components=10**8).fit(bars)
    with pytest.raises(ValueError, match="Transpose"):
        RBM.from_parameters(np.zeros((4, 2)), np.zeros(4), np.zeros(2))
    with pytest.raises(ValueError, match="8 hidden units"):
        make_rbm().fit(bars).inverse_transform(bars)
    with pytest.raises(ValueError, match="fit again"):
        make_rbm().fit(bars).set_params(n_components=9).partial_fit(bars)


def test_penalty_attribute_follows_partial_fit_and_prune():
    X = np.random.default_rng(0).random((40, 6)) < 0.5
    rbm = make_rbm(l1=0.01).partial_fit(X)
    assert rbm.l1_ == 0.01
    assert rbm.set_params(l1=0.02).prune(X, 0.5, n_iter=1).l1_ == 0.02


@pytest.mark.parametrize("scale", [1, 16], ids=["binary", "gaussian"])
def test_last_training_error_with_missing_values_matches_reconstruction_error(scale):
    X = load_digits().data[:400] * scale / 16
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    rbm = make_rbm(n_components=32, n_iter=15).fit(X)
    assert rbm.train_errors_[-1] == pytest.approx(rbm.reconstruction_error(X), rel=1e-3)
