"""The article's procedure, against brute-force references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from secateur.articles.obd_pruning import Pruner, find_stopping_step
from secateur.articles.obd_training import (
    FINITE_DIFFERENCE_STEP,
    Dataset,
    Trainer,
    flatten_network,
    list_weight_addresses,
    unflatten_network,
)
from secateur.nn.dense_network import DenseNetwork

WIDTHS = (4, 3, 2, 1)


def make_dataset(seed):
    """Return samples whose class depends on the first input only."""
    inputs = np.random.default_rng(seed).normal(size=(200, 4))
    return Dataset(inputs, np.sign(inputs[:, 0]), np.where(inputs[:, 0] > 0, 5.0, 1.0))


@pytest.fixture
def trainer():
    return Trainer(make_dataset(0), WIDTHS)


@pytest.fixture(params=range(3))
def weights(request):
    return flatten_network(
        DenseNetwork.initialize_randomly(WIDTHS, "tanh", np.random.default_rng(request.param))
    )


def test_address_identifies_weight(weights):
    network = unflatten_network(weights, WIDTHS)
    for weight, (layer, source, target) in zip(weights, list_weight_addresses(WIDTHS), strict=True):
        row = (
            network.intercepts[layer - 1] if source == -1 else network.coefs[layer - 1][source - 1]
        )
        assert row[target - 1] == weight


def test_constant_prediction_reproduces_published_control_loss():
    is_good = np.arange(300) < 207
    dataset = Dataset(np.empty((300, 0)), np.where(is_good, 1, -1), np.where(is_good, 5, 1))
    assert dataset.compute_hard_loss(np.ones(300)) == pytest.approx(0.082447, abs=1e-6)
    assert dataset.compute_smooth_loss(np.full(300, 50)) == pytest.approx(93)


def test_gradient_matches_finite_differences(trainer, weights):
    assert_allclose(
        trainer.compute_gradient(weights), approx_fprime(weights, trainer.compute_loss), atol=1e-3
    )


def test_hessian_diagonal_matches_central_differences(trainer, weights):
    Q, steps = trainer.compute_loss, FINITE_DIFFERENCE_STEP * np.eye(len(weights))
    expected = [
        (Q(weights + e) - 2 * Q(weights) + Q(weights - e)) / FINITE_DIFFERENCE_STEP**2
        for e in steps
    ]
    actual = trainer.compute_hessian_diagonal(weights, np.arange(len(weights)))
    assert_allclose(actual, expected, atol=1e-5)


def test_gradient_descent_reduces_loss_and_respects_mask(trainer, weights):
    mask = np.arange(len(weights)) % 7 != 5
    trained = trainer.run_gradient_descent(weights * mask, mask, 50)
    assert trainer.compute_loss(trained) < 0.7 * trainer.compute_loss(weights * mask)
    assert not trained[~mask].any()


def test_each_step_prunes_weight_of_lowest_saliency(trainer):
    pruner = Pruner(trainer, make_dataset(1))
    previous = pruner.train_unpruned(np.random.default_rng(0))
    for step in pruner.prune_weights(previous):
        remaining = np.flatnonzero(previous.mask)
        saliency = (
            trainer.compute_hessian_diagonal(previous.weights, remaining)
            * previous.weights[remaining] ** 2
        )
        assert step.saliency == pytest.approx(saliency.min())
        assert_array_equal(np.flatnonzero(previous.mask != step.mask), [step.removed_index])
        previous = step
    assert not previous.weights.any()


def test_control_set_does_not_affect_pruning_order(trainer):
    orders = []
    for pruner in (Pruner(trainer, make_dataset(1)), Pruner(trainer, make_dataset(2))):
        steps = pruner.prune_weights(pruner.train_unpruned(np.random.default_rng(0)))
        orders.append([step.removed_index for step in steps])
    assert orders[0] == orders[1]


def test_feature_of_lowest_summed_saliency_is_removed_first(trainer):
    pruner, feature_indices = Pruner(trainer, make_dataset(1)), np.array([0, 1, 1, 2])
    unpruned = pruner.train_unpruned(np.random.default_rng(0))
    first, *_, last = pruner.prune_features(unpruned, feature_indices)
    saliency = (
        trainer.compute_hessian_diagonal(unpruned.weights, np.arange(12))
        * unpruned.weights[:12] ** 2
    )
    summed_saliency = np.bincount(feature_indices, saliency.reshape(4, 3).sum(axis=1))
    assert (first.removed_index, first.saliency) == (
        summed_saliency.argmin(),
        pytest.approx(summed_saliency.min()),
    )
    is_connected = unflatten_network(first.weights, WIDTHS).coefs[0].any(axis=1)
    assert_array_equal(is_connected, feature_indices != first.removed_index)
    assert np.flatnonzero(~last.mask).tolist() == list(range(12))


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1], None),
        ([1, 2, 2, 3, 1, 2], None),
        ([1, 2, 3, 4], 2),
        ([5, 6, 4, 5, 6], 4),
    ],
)
def test_stopping_rule_needs_two_consecutive_increases(losses, expected):
    assert find_stopping_step(losses) == expected
