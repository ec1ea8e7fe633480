import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from secateur import RBM
from secateur.rbm import generation
from secateur.rbm.calibration import correct_mode_offsets
from secateur.rbm.likelihood import compute_exact_log_z
from secateur.utils.errors import DataWarning, InputError


@pytest.fixture(scope="module")
def fitted(modes):
    return RBM(16).fit(modes[0][:600])


def test_default_fit_approaches_true_likelihood_of_separated_modes(modes, fitted):
    X, centers = modes
    n_flips = (X[600:, None] != centers).sum(axis=2).min(axis=1).mean()
    expected = np.log(1 / 4) + n_flips * np.log(0.05) + (100 - n_flips) * np.log(0.95)
    assert expected - 1.5 < fitted.score(X[600:]) < expected
    assert len(fitted.train_errors_) == fitted.n_iter_


def compute_cluster_fractions(samples, centers):
    labels = (samples[:, None] != centers).sum(axis=2).argmin(axis=1)
    return np.bincount(labels, minlength=len(centers)) / len(samples)


@pytest.mark.parametrize("max_values", [0, np.inf], ids=["annealed", "exact"])
def test_default_samples_have_cluster_fractions_of_data(monkeypatch, modes, fitted, max_values):
    monkeypatch.setattr(generation, "MAX_ENUMERATED_VALUES", max_values)
    samples = fitted.sample(1000, n_steps=300)
    assert_allclose(compute_cluster_fractions(samples, modes[1]), 0.25, atol=0.07)


def test_few_epochs_of_many_rows_are_calibrated(modes):
    X, centers = modes
    counts = np.array([160, 100, 40, 20])
    rbm = RBM(32).fit(X, sample_weight=np.resize(counts, len(X)))
    assert rbm.n_iter_ < 20
    fractions = compute_cluster_fractions(rbm.sample(500, n_steps=300, random_state=0), centers)
    assert_allclose(fractions, counts / counts.sum(), atol=0.07)


def test_dominant_importance_weight_does_not_distort_samples(monkeypatch, modes, fitted):
    anneal_chains, rounds = generation.anneal_chains, []

    def anneal_with_outlier(*arguments):
        rounds.append(chains := anneal_chains(*arguments))
        if len(rounds) == 1:
            chains.log_weights[0, 0] += (
                np.log(2) + chains.log_z - chains.stratified_log_weights[0, 0]
            )
        return chains

    monkeypatch.setattr(generation, "MAX_ENUMERATED_VALUES", 0)
    monkeypatch.setattr(generation, "anneal_chains", anneal_with_outlier)
    samples = fitted.sample(500, n_steps=200, random_state=0)
    assert len(rounds) == generation.MAX_ANNEALING_ROUNDS
    assert_allclose(compute_cluster_fractions(samples, modes[1]), 0.25, atol=0.07)


def test_leveling_removes_large_offset_of_one_mode(modes, fitted):
    X, centers = modes
    model = fitted._get_parameters()
    hidden = model.compute_hidden_means(centers.astype(float))
    tilted = replace(model, hidden_bias=model.hidden_bias + 30 * (hidden[0] - hidden.mean(axis=0)))
    leveled = correct_mode_offsets(tilted, fitted.cluster_means_, X)
    before, after = (
        -m.compute_free_energy(X).mean() - compute_exact_log_z(m) for m in (tilted, leveled)
    )
    assert after > before + 10


def test_default_fit_does_not_overfit_noise():
    X = np.random.default_rng(0).random((1100, 40)) < 0.3
    progress = []
    with pytest.warns(DataWarning, match="independent"):
        rbm = RBM(32).fit(X[:100], progress=lambda *counts: progress.append(counts))
    result = rbm.log_likelihood(X[100:])
    assert_allclose(result.mean, result.independent, atol=1e-3)
    assert rbm.transform(X).shape == (1100, 32)
    assert rbm.sample(3, n_steps=5).shape == (3, 40)
    assert np.isfinite(rbm.score_samples(X)).all()
    assert progress[-1][0] == progress[-1][1] >= len(progress)


@pytest.mark.parametrize(("n_rows", "n_copies"), [(1, 1), (4, 1), (15, 1), (15, 4)])
@pytest.mark.parametrize("is_binary", [True, False])
def test_default_fit_of_few_random_rows_is_baseline(n_rows, n_copies, is_binary):
    X = np.random.default_rng(0).normal(size=(100, 30))
    X = X > 0 if is_binary else X
    with pytest.warns(DataWarning, match="independent"):
        rbm = RBM(16).fit(np.repeat(X[:n_rows], n_copies, axis=0))
    result = rbm.log_likelihood(X[n_rows:])
    assert_allclose(result.mean, result.independent, atol=1e-3)


def test_default_fit_of_few_rows_learns_clear_structure(modes):
    X, _ = modes
    result = RBM(16).fit(X[:19]).log_likelihood(X[100:])
    assert result.mean > result.independent + 5


def test_run_that_loses_every_weight_is_baseline(clusters):
    rbm = RBM(4, l1=10, n_iter=50).fit(clusters[:15])
    result = rbm.log_likelihood(clusters)
    assert (rbm.n_active_components_, rbm.n_iter_) == (0, 50)
    assert_allclose(result.mean, result.independent, atol=1e-3)


def test_duplicates_do_not_hide_overfitting():
    X = np.random.default_rng(0).random((540, 30)) < 0.5
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        result = RBM(32).fit(np.repeat(X[:40], 5, axis=0)).log_likelihood(X[40:], n_steps=300)
    assert result.mean > result.independent - 0.5


@pytest.mark.parametrize("learning_rate", [0.3, 3, 10])
@pytest.mark.parametrize("n_iter", [3, 40])
def test_collapsed_run_is_repaired_rolled_back_or_rejected(modes, learning_rate, n_iter):
    X, _ = modes
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            rbm = RBM(12, learning_rate=learning_rate, n_iter=n_iter).fit(X)
    except InputError as error:
        assert "learning_rate" in str(error)  # noqa: PT017
    else:
        result = rbm.log_likelihood(X)
        assert result.mean > 1.25 * result.independent


def test_collapsed_contrastive_divergence_warns(modes):
    with pytest.warns(DataWarning, match="sampler='pcd'"):
        RBM(12, sampler="cd", learning_rate=100, n_iter=20).fit(modes[0])


@pytest.mark.parametrize("scale", [1, 0.37])
def test_sample_weight_sets_distribution(tiny, scale):
    weights = scale * np.round(tiny.marginal * 2000)
    X = np.repeat(tiny.visible, 30, axis=0)
    rbm = RBM(8, n_iter=100 if scale != 1 else 3).fit(X, sample_weight=np.repeat(weights, 30))
    assert_allclose(rbm.visible_mean_, np.average(tiny.visible, 0, weights), atol=1e-4)
    entropy = -tiny.marginal @ np.log(tiny.marginal)
    assert rbm.score(tiny.visible, sample_weight=tiny.marginal) > -entropy - 0.06
