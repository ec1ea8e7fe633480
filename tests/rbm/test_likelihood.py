from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_expit, logsumexp
from scipy.stats import norm

from secateur import RBM
from secateur.rbm.annealing import anneal_chains
from secateur.rbm.likelihood import (
    compute_exact_log_z,
    compute_unnormalized_log_probabilities,
    draw_exact_samples,
)
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.pseudo_likelihood import compute_pseudo_log_likelihood
from secateur.rbm.visible_layout import BINARY, CATEGORICAL, GAUSSIAN, VisibleLayout


def make_random_rbm(n_visible, n_hidden):
    rng = np.random.default_rng(n_visible)
    shapes = (n_hidden, n_visible), n_visible, n_hidden
    return RBM.from_parameters(*(rng.normal(size=shape) for shape in shapes))


def test_exact_log_z_and_samples_match_enumeration(enumerated):
    model = enumerated.model
    assert_allclose(compute_exact_log_z(model), enumerated.log_z)
    # With 4 more hidden units that have no weights, the visible layer is the smaller one.
    wide = replace(
        model,
        weights=np.pad(model.weights, ((0, 0), (0, 4))),
        hidden_bias=np.pad(model.hidden_bias, (0, 4)),
    )
    assert_allclose(compute_exact_log_z(wide), enumerated.log_z + 4 * np.log(2))
    for candidate in (model, wide):
        samples = draw_exact_samples(candidate, 20_000, np.random.default_rng(0))
        assert enumerated.compute_distance(samples) < 0.025


@given(st.integers(1, 7), st.integers(1, 40))
def test_probabilities_sum_to_one(n_visible, n_hidden):
    rbm = make_random_rbm(n_visible, n_hidden)
    rbm.components_[::3] = 0
    states = np.arange(2**n_visible)[:, None] >> np.arange(n_visible) & 1
    result = rbm.log_likelihood(states)
    assert_allclose(np.exp(-rbm.free_energy(states) - result.log_z).sum(), 1)
    assert (result.stderr, result.independent) == (0, None)


def test_gaussian_density_integrates_to_one_in_data_units():
    X = np.random.default_rng(0).standard_t(2, (600, 1)) * 1e4 + 5e6
    rbm = RBM(4, visible="gaussian", n_iter=30).fit(X)
    grid = X.mean() + X.std() * np.sinh(np.linspace(-12, 12, 20_001))
    log_z = rbm.log_likelihood(X).log_z
    assert_allclose(
        np.trapezoid(np.exp(rbm.score_samples(grid[:, None]) - log_z), grid), 1, rtol=1e-4
    )
    assert_allclose(rbm.score(X), -rbm.free_energy(X).mean() - log_z)


def test_baseline_is_product_of_training_marginals(bars, clusters):
    result = RBM(2, n_iter=1).fit(bars[:400]).log_likelihood(bars[400:])
    rates = bars[:400].mean(axis=0)
    assert_allclose(
        result.independent, np.log(np.where(bars[400:], rates, 1 - rates)).sum(axis=1).mean(), 1e-5
    )
    result = RBM(2, n_iter=9).fit(clusters).log_likelihood(clusters)
    expected = norm(clusters.mean(axis=0), clusters.std(axis=0)).logpdf(clusters).sum(axis=1).mean()
    assert_allclose(result.independent, expected, rtol=1e-6)


@pytest.mark.parametrize("types", [[BINARY], [GAUSSIAN], [BINARY, CATEGORICAL, GAUSSIAN]])
def test_annealing_matches_exact_sum_within_standard_error(types):
    rng = np.random.default_rng(0)
    types = np.resize(types, 45)
    layout = VisibleLayout(types, np.where(types == CATEGORICAL, 3, 1))
    n_visible = len(layout.unit_types)
    weights = rng.normal(0, 0.3, (n_visible, 10))
    means = layout.compute_means(rng.normal(size=(4, n_visible)))
    model = RBMParameters(
        weights, rng.normal(size=n_visible), rng.normal(size=10), layout, means[0]
    )
    chains = anneal_chains(model, means[1:], 128, 500, rng)
    assert 0 < chains.standard_error < 0.15
    assert abs(chains.log_z - compute_exact_log_z(model)) < 4 * chains.standard_error


def test_annealing_sums_separated_modes(modes):
    X, _ = modes
    rbm = RBM(12, n_iter=15, l1=0).fit(X)
    model = rbm._get_parameters()
    chains = anneal_chains(model, rbm.cluster_means_, 500, 400, np.random.default_rng(0))
    assert abs(chains.log_z - compute_exact_log_z(model)) < 0.3


def test_standard_error_grows_when_annealing_is_too_short():
    rbm = make_random_rbm(80, 40)
    X = rbm.sample(50, n_steps=50)
    short, long = (rbm.log_likelihood(X, n_steps=n_steps) for n_steps in (4, 1000))
    assert short.stderr > 3 * long.stderr
    assert abs(short.log_z - long.log_z) < 4 * short.stderr


def test_annealing_finds_data_mode_of_imported_model():
    # All on, at an energy of −60, outweighs all off; but the biases lead every chain to all off.
    rbm = RBM.from_parameters(np.full((30, 30), 0.5), np.full(30, -6.5), np.full(30, -6.5))
    assert abs(rbm.log_likelihood(np.ones((5, 30)), n_steps=300).log_z - 60) < 1


def test_published_model_has_published_likelihood(shared_data):
    with np.load(shared_data / "rbm_cd25.npz") as file:
        rbm = RBM.from_parameters(file["weights"].T, file["visible_bias"], file["hidden_bias"])
        result = rbm.log_likelihood(file["x_test"], n_steps=1500)
    assert abs(result.mean + 86.34) < 1


def test_missing_values_are_summed_out(enumerated):
    sample = enumerated.visible[7].copy()
    sample[:4] = np.nan
    is_match = (enumerated.visible[:, 4:] == sample[4:]).all(axis=1)
    scores = compute_unnormalized_log_probabilities(
        enumerated.model, np.tile(sample, (200, 1)), np.random.default_rng(0)
    )
    assert_allclose(
        scores.mean() - enumerated.log_z, np.log(enumerated.marginal @ is_match), atol=0.03
    )


def test_pseudo_likelihood_matches_exact_conditionals(enumerated):
    layout, visible = enumerated.model.layout, enumerated.visible
    expected = np.zeros(len(visible))
    for feature in range(len(layout.feature_types)):
        others = visible[:, layout.expand_features(np.arange(len(layout.feature_types))) != feature]
        is_neighbor = (others[:, None] == others).all(axis=2)
        expected += np.log(enumerated.marginal / (is_neighbor @ enumerated.marginal))
    assert_allclose(compute_pseudo_log_likelihood(enumerated.model, visible), expected, rtol=1e-5)


@pytest.mark.parametrize("is_fractional", [False, True])
@pytest.mark.parametrize("max_weight", [0, 1, 29, 200])
def test_pseudo_likelihood_is_accurate_for_any_weight_scale(is_fractional, max_weight):
    rbm, X = make_random_rbm(9, 70), np.random.default_rng(0).random((6, 9))
    rbm.components_ *= max_weight / np.abs(rbm.components_).max()
    X = X if is_fractional else X.round()
    flipped = (np.where(np.arange(9) == index, 1 - X, X) for index in range(9))
    expected = sum(log_expit(rbm.free_energy(other) - rbm.free_energy(X)) for other in flipped)
    assert_allclose(rbm.score_samples(X), expected, rtol=1e-4)


def test_fractional_values_are_rejected_or_binarized_by_sampling():
    rbm = make_random_rbm(2, 2)
    X = np.tile([1, 0.25], (20_000, 1))
    with pytest.raises(ValueError, match="Binarize"):
        rbm.log_likelihood(X)
    expected = rbm.score([[1, 1], [1, 0]], sample_weight=[1, 3])
    assert_allclose(rbm.score(X), expected, atol=0.02)
    log_probabilities = -rbm.free_energy([[1, 1], [1, 0], [0, 1], [0, 0]])
    assert_allclose(expected, log_probabilities @ [0.25, 0.75, 0, 0] - logsumexp(log_probabilities))
