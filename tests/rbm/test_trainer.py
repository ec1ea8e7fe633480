from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from secateur import RBM
from secateur.articles.rbm import SETTINGS
from secateur.data.fonts import ARIAL_LIKE_FONTS, draw_letters
from secateur.data.formats.images import read_images
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.settings import GRADIENT_FLOOR, resolve_settings
from secateur.rbm.tiling import from_tiled
from secateur.rbm.trainer import Trainer
from secateur.rbm.visible_layout import BINARY, GAUSSIAN, VisibleLayout

sizes = st.integers(1, 150)


def make_trainer(model, n_samples, **options):
    settings = resolve_settings(RBM(batch_size=n_samples, **options).get_params(), n_samples)
    return Trainer(model, replace(settings, penalty_warmup_updates=0), np.random.default_rng(0))


def run_update(trainer, batch):
    trainer.run_updates(batch, np.arange(len(batch)), np.array([0, len(batch)]))
    return trainer.get_parameters()


def test_update_follows_exact_gradient_of_centered_model(enumerated):
    codes = np.random.default_rng(1).integers(9, size=20_000)
    batch, model = enumerated.visible[codes], enumerated.model
    visible_offset, hidden_offset = (
        model.visible_mean,
        model.compute_hidden_means(batch).mean(axis=0),
    )

    def to_centered(model):
        visible_bias = model.visible_bias + model.weights @ hidden_offset
        hidden_bias = model.hidden_bias + visible_offset @ model.weights
        return np.concatenate([model.weights.ravel(), visible_bias, hidden_bias])

    def compute_log_likelihood(centered):
        weights, visible_bias, hidden_bias = np.split(centered, [model.weights.size, -3])
        weights = weights.reshape(-1, 3)
        _, joint = enumerated.compute_distribution(
            weights, visible_bias - weights @ hidden_offset, hidden_bias - visible_offset @ weights
        )
        return np.log(joint.sum(axis=1)[codes]).mean()

    updated = run_update(make_trainer(model, len(batch), learning_rate=0.5, gibbs_steps=30), batch)
    expected = approx_fprime(to_centered(model), compute_log_likelihood)
    assert np.abs(expected).max() > 0.2
    assert_allclose((to_centered(updated) - to_centered(model)) / 0.5, expected, atol=0.012)


@given(
    sizes, sizes, st.integers(1, 70), st.booleans(), st.booleans(), *[st.sampled_from([0, 0.5])] * 3
)
def test_update_matches_numpy_formula(
    n_visible, n_hidden, n_samples, is_adaptive, is_masked, momentum, l1, l2
):
    rng = np.random.default_rng(0)
    mask = rng.random((n_visible, n_hidden)) < (0.5 if is_masked else 1)
    weights = rng.normal(0, 0.2, mask.shape) * mask
    layout = VisibleLayout.from_type(BINARY, n_visible)
    biases = rng.normal(size=n_visible), rng.normal(size=n_hidden)
    model = RBMParameters(weights, *biases, layout, rng.random(n_visible))
    batch = rng.random((n_samples, n_visible)) < 0.3
    trainer = make_trainer(
        model,
        n_samples,
        learning_rate="auto" if is_adaptive else 0.1,
        momentum=momentum,
        l1=l1,
        l2=l2,
    )
    if is_masked:
        trainer.set_mask(mask)
    updated = run_update(trainer, batch)

    chains = trainer._visible.values[:n_samples, :n_visible]
    hidden, chain_hidden = model.compute_hidden_means(batch), model.compute_hidden_means(chains)
    offset = hidden.mean(axis=0)
    gradient = (batch - model.visible_mean).T @ (hidden - offset) / n_samples
    gradient -= (chains - model.visible_mean).T @ (chain_hidden - offset) / n_samples
    rate = trainer.settings.compute_learning_rates(np.arange(1))
    if is_adaptive:
        rate = rate / (np.abs(gradient) + GRADIENT_FLOOR)
    moved, penalty_rate = weights + rate * gradient * mask, rate / (1 - momentum)
    expected = (
        np.sign(moved) * np.maximum(np.abs(moved) - penalty_rate * l1, 0) / (1 + penalty_rate * l2)
    )
    # The adaptive rate uses an approximate square root.
    tolerance = 1e-5 + is_adaptive * 0.04 * np.abs(expected - weights).max()
    assert_allclose(updated.weights, expected, atol=tolerance)
    assert_array_equal(
        from_tiled(trainer.sampler.visible_layer.weights, n_hidden, n_visible).T, updated.weights
    )
    if not is_adaptive:
        change = expected - weights
        visible_step = 0.1 * (batch.mean(axis=0) - chains.mean(axis=0)) - change @ offset
        hidden_step = 0.1 * (offset - chain_hidden.mean(axis=0)) - model.visible_mean @ change
        assert_allclose(updated.visible_bias, model.visible_bias + visible_step, atol=1e-4)
        assert_allclose(updated.hidden_bias, model.hidden_bias + hidden_step, atol=1e-4)


def test_gaussian_noise_follows_exact_gradient(tiny):
    layout = VisibleLayout.from_type(GAUSSIAN, 5)
    model = replace(tiny.model, weights=tiny.model.weights / 3, layout=layout)
    batch = np.random.default_rng(0).normal(size=(20_000, 5))
    expected = approx_fprime(
        np.zeros(5),
        lambda logs: logs.sum() - model.compute_free_energy(batch * np.exp(logs)).mean(),
    )
    trainer = make_trainer(model, len(batch), learning_rate=0.1)
    trainer.set_noise(np.ones(5), np.zeros(5), np.full(5, 9))
    run_update(trainer, batch)
    assert np.abs(expected).max() > 0.05
    assert_allclose(np.log(trainer.inverse_noise) / 0.1, expected, atol=0.008)


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_model_does_not_depend_on_n_jobs(visible):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((300, 200)) < 0.0005, np.nan, rng.random((300, 200)) < 0.3)
    serial, threaded = (
        RBM(130, visible=visible, batch_size=70, n_iter=4, n_jobs=n_jobs).fit(X)
        for n_jobs in (1, 3)
    )
    assert_array_equal(serial.components_, threaded.components_)
    assert serial.log_likelihood(X, n_steps=10) == threaded.log_likelihood(X, n_steps=10)


# With missing values, the divergence is 0.005 to 0.011 nats, depending on the seed.
@pytest.mark.parametrize(("missing_fraction", "max_divergence"), [(0, 0.01), (0.3, 0.015)])
def test_training_recovers_known_distribution(tiny, missing_fraction, max_divergence):
    rng = np.random.default_rng(0)
    X = rng.choice(tiny.visible, 5000, p=tiny.marginal)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    rbm = RBM(8, l1=0, n_iter=60).fit(X)
    assert (
        tiny.marginal @ np.log(tiny.marginal) - rbm.score(tiny.visible, sample_weight=tiny.marginal)
        < max_divergence
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"sampler": "cd"}, {"learning_rate": 0.05, "momentum": 0.9}, {"l2": 0.001}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Contrastive divergence")
def test_l1_leaves_exact_zeros_in_useful_model(bars, options):
    X = np.hstack([bars, np.zeros_like(bars)])
    rbm = RBM(8, l1=0.02, n_iter=200, **options).fit(X)
    assert rbm.sparsity_ > 0.5  # the blank half, and more
    assert rbm.reconstruction_error(X) < 0.3 * bars.var(axis=0).sum()


def test_l1_does_not_learn_identity_map(tiny):
    rng = np.random.default_rng(0)
    rbm = RBM(32, l1=0.005, n_iter=100).fit(rng.choice(tiny.visible, 2000, p=tiny.marginal))
    assert rbm.reconstruction_error(rng.random((200, 5)) < 0.5) > 0.5


def test_l2_shrinks_weights_without_zeros(bars):
    unpenalized, penalized = (RBM(8, l1=0, l2=l2, n_iter=100).fit(bars) for l2 in (0, 0.1))
    assert np.abs(penalized.components_).max() < np.abs(unpenalized.components_).max() / 2
    assert penalized.sparsity_ == 0


def test_fit_intercept_false_keeps_biases_at_zero(bars):
    rbm = RBM(12, fit_intercept=False, n_iter=100).fit(bars)
    for model in rbm, rbm.prune(bars, 0.3, n_iter=5):
        assert not model.intercept_hidden_.any()
        assert not model.intercept_visible_.any()
        assert model.reconstruction_error(bars) < bars.var(axis=0).sum()


@pytest.mark.parametrize(
    ("visible", "rate"), [("gaussian", 50), ("binary", 1e6), ("binary", 1e300)]
)
def test_divergence_raises_and_leaves_no_model(bars, visible, rate):
    rbm = RBM(8, visible=visible, n_iter=10).fit(bars)
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        rbm.set_params(learning_rate=rate).fit(bars)
    assert not hasattr(rbm, "components_")


@pytest.mark.filterwarnings("ignore:Contrastive divergence")
def test_l1_lowers_validation_error_on_article_letters(shared_data):
    letters = read_images(shared_data / "letters", lambda _: None).reshape(260, -1)
    validation = draw_letters(ARIAL_LIKE_FONTS)
    dense, sparse = (RBM(**SETTINGS, l1=l1, n_iter=300).fit(letters) for l1 in (0, 0.005))
    assert sparse.sparsity_ >= 0.7
    assert sparse.reconstruction_error(validation) <= 0.85 * dense.reconstruction_error(validation)
