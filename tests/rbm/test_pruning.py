from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from secateur import RBM
from secateur.rbm.pruning import compute_saliency, prune_weights


@pytest.fixture(scope="module")
def dense(bars):
    return RBM(10, l1=0, n_iter=200, random_state=0).fit(bars)


def test_saliency_matches_exact_likelihood_loss(tiny):
    small = replace(tiny.model, weights=tiny.model.weights / 10)
    parameters = weights, b, c = small.weights, small.visible_bias, small.hidden_bias
    joint = tiny.compute_distribution(*parameters)[1]
    rows = np.repeat(tiny.visible, (joint.sum(axis=1) * 1e5).round().astype(int), axis=0)
    mu, lam = joint.sum(axis=1) @ tiny.visible, joint.sum(axis=0) @ tiny.hidden
    lost = np.empty_like(weights)
    for index in np.ndindex(weights.shape):
        removed = np.zeros_like(weights)
        removed[index] = weights[index]
        after = tiny.compute_distribution(weights - removed, b + removed @ lam, c + mu @ removed)[1]
        lost[index] = (joint * np.log(joint / after)).sum()
    assert_allclose(compute_saliency(small, rows), lost, rtol=0.03)


def test_pruning_preserves_mean_inputs(dense, bars):
    before = dense._get_parameters()
    after, kept = prune_weights(before, bars, 0.6)
    assert_array_equal(after.weights, before.weights * kept)
    v, h = bars.mean(axis=0), before.compute_hidden_means(bars).mean(axis=0)
    inputs = [
        [*(v @ m.weights + m.hidden_bias), *(m.weights @ h + m.visible_bias)]
        for m in (before, after)
    ]
    assert_allclose(*inputs, atol=1e-4)


@given(st.floats(0, 0.99), st.integers(0, 3))
def test_sparsity_matches_request(dense, bars, sparsity, epochs):
    pruned = dense.prune(bars[:100], sparsity, n_iter=epochs)
    assert sparsity - 1e-9 <= pruned.sparsity_ <= sparsity + 1.01 / dense.components_.size
    assert_array_equal(pruned.mask_, pruned.components_ != 0)


def test_retraining_recovers_likelihood_without_changing_original(dense, bars):
    weights, errors = dense.components_.copy(), list(dense.train_errors_)
    raw, retrained = (dense.prune(bars, 0.8, n_iter=epochs) for epochs in (0, 200))
    scores = [rbm.log_likelihood(bars).mean for rbm in (raw, retrained, dense)]
    assert scores[1] > max(scores[0], scores[2] - 0.5)
    assert_array_equal(dense.components_, weights)
    assert (dense.train_errors_, dense.mask_) == (errors, None)


def test_zeros_persist_through_partial_fit_and_milder_pruning(dense, bars):
    pruned = dense.prune(bars, 0.7, n_iter=2)
    zeros = pruned.components_ == 0
    assert_array_equal(pruned.prune(bars, 0.2, n_iter=2).components_ == 0, zeros)
    assert_array_equal(pruned.partial_fit(bars).components_ == 0, zeros)
    assert pruned.fit(bars).sparsity_ == 0


def test_gaussian_units_with_missing_values_are_pruned_in_their_own_units(clusters):
    X = np.where(np.random.default_rng(0).random(clusters.shape) < 0.1, np.nan, clusters)
    rbm = RBM(8, visible="gaussian", l1=0, n_iter=100, random_state=0).fit(X)
    pruned = rbm.prune(X, 0.5, n_iter=100)
    assert pruned.sparsity_ == 0.5
    assert pruned.log_likelihood(clusters).mean > rbm.log_likelihood(clusters).mean - 1


@pytest.mark.parametrize("sparsity", [-0.1, 1, 90, "half"])
def test_invalid_sparsity_raises(dense, bars, sparsity):
    with pytest.raises(ValueError, match="sparsity` must be"):
        dense.prune(bars, sparsity)
