import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from secateur import RBM
from secateur.rbm import generation
from secateur.rbm.generation import draw_samples
from secateur.rbm.sampler import Sampler

N_SAMPLES = 20_000


@pytest.fixture(params=[0, np.inf], ids=["annealed", "exact"])
def sampling_method(request, monkeypatch):
    monkeypatch.setattr(generation, "MAX_ENUMERATED_VALUES", request.param)


def test_gibbs_chains_reach_exact_distribution(enumerated):
    initial = np.tile(enumerated.visible[0], (N_SAMPLES, 1))
    samples = Sampler(enumerated.model).run_gibbs(initial, 30, np.random.default_rng(0))
    assert enumerated.compute_distance(samples) < 0.02


@pytest.mark.usefixtures("sampling_method")
def test_samples_have_exact_distribution(enumerated):
    samples = draw_samples(enumerated.model, None, N_SAMPLES, 30, np.random.default_rng(0), None)
    assert enumerated.compute_distance(samples) < 0.02


def test_gibbs_method_runs_n_steps(tiny):
    rbm = RBM.from_parameters(*tiny.parameters)
    initial = np.zeros((N_SAMPLES, 5))
    assert tiny.compute_distance(rbm.gibbs(initial)) > 0.02
    assert tiny.compute_distance(rbm.gibbs(initial, n_steps=30)) < 0.018
    assert (rbm.gibbs(initial) != rbm.gibbs(initial)).any()


@pytest.mark.usefixtures("sampling_method")
def test_conditional_samples_have_exact_distribution(tiny):
    samples = RBM.from_parameters(*tiny.parameters).sample(
        N_SAMPLES, condition={0: 1, 3: 0}, n_steps=30
    )
    expected = tiny.marginal * (tiny.visible[:, [0, 3]] == [1, 0]).all(axis=1)
    assert tiny.compute_distance(samples, expected / expected.sum()) < 0.02


@pytest.mark.parametrize("condition", [{9: 1}, {0: 2}, {0: "on"}, {0: np.inf}, [1]], ids=str)
def test_invalid_condition_raises(tiny, condition):
    with pytest.raises(ValueError, match="`condition`"):
        RBM.from_parameters(*tiny.parameters).sample(condition=condition)


@pytest.mark.usefixtures("sampling_method")
def test_gaussian_samples_have_mixture_moments(tiny):
    components, visible_bias, hidden_bias = tiny.parameters
    means = visible_bias + tiny.hidden @ components / 2
    proportions = softmax(tiny.hidden @ hidden_bias + (means**2).sum(axis=1) / 2)
    rbm = RBM.from_parameters(components / 2, visible_bias, hidden_bias, visible="gaussian")
    samples = rbm.sample(N_SAMPLES, n_steps=30)
    assert_allclose(samples.mean(axis=0), proportions @ means, atol=0.04)
    covariance = np.eye(5) + np.cov(means.T, aweights=proportions, ddof=0)
    assert_allclose(np.cov(samples.T), covariance, atol=0.06)


def test_samples_weight_separated_modes_by_probability():
    # All on and all off have equal probability by symmetry, and the tilt makes the ratio e.
    rbm = RBM.from_parameters(np.ones((30, 30)), np.full(30, -15 + 1 / 30), np.full(30, -15.0))
    assert rbm.sample(1000, n_steps=200).mean() == pytest.approx(np.e / (1 + np.e), abs=0.06)
