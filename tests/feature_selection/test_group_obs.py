"""The components of feature selection, against brute-force references."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from secateur.feature_selection import dense_training, group_obs, swap_search
from secateur.feature_selection.dataset import EncodedDataset
from secateur.feature_selection.elimination import make_size_schedule
from secateur.feature_selection.group_obs import prune_features
from secateur.feature_selection.size_selection import apply_standard_error_rule
from secateur.feature_selection.validation import ValidationSamples
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.losses import HUBER, LOGISTIC, SOFTMAX


def make_dataset(inputs, feature_indices=None, targets=None, loss=HUBER, n_outputs=1, weights=None):
    n_rows, n_inputs = inputs.shape
    return EncodedDataset(
        inputs.astype(np.float32),
        np.arange(n_inputs) if feature_indices is None else np.array(feature_indices),
        np.zeros(n_rows) if targets is None else targets,
        np.ones(n_rows) if weights is None else weights,
        np.arange(n_rows),
        loss,
        n_outputs,
    )


@given(st.integers(0, 1000))
def test_pruning_matches_weighted_least_squares_on_preactivations(seed):
    rng, feature_indices = np.random.default_rng(seed), np.array([0, 2, 2, 2, 3, 7, 7])
    inputs = rng.normal(size=(60, 7)) @ (3 * np.eye(7) + rng.normal(size=(7, 7)) / 2)
    coef, root, weights = rng.normal(size=(7, 4)), rng.normal(size=(4, 9)), rng.random(60) + 0.1
    scaled = inputs * np.sqrt(weights / weights.sum())[:, None]
    refits, loss_increases = {}, {}
    for column in set(feature_indices.tolist()):
        rest = scaled[:, feature_indices != column]
        refits[column] = np.linalg.lstsq(rest, scaled @ coef)[0]
        loss_increases[column] = np.square((rest @ refits[column] - scaled @ coef) @ root).sum() / 2
    expected_feature = min(loss_increases, key=loss_increases.get)

    updated_coef, pruned = prune_features(
        coef, make_dataset(inputs, feature_indices, weights=weights), root @ root.T, 0, 1
    )
    assert pruned == pytest.approx({expected_feature: loss_increases[expected_feature]}, rel=0.01)
    assert_allclose(updated_coef, refits[expected_feature], atol=0.01)


@pytest.mark.parametrize("block", [256, 2])
def test_duplicate_feature_absorbs_the_pruned_weight(block, monkeypatch):
    monkeypatch.setattr(group_obs, "BLOCK_SIZE", block)
    inputs = np.random.default_rng(0).normal(size=(5000, 3))[:, [0, 0, 1, 2]]
    coef = np.array([[1.0], [1.1], [0.3], [0.9]])
    updated_coef, pruned = prune_features(coef, make_dataset(inputs), np.eye(1), 1e-3, 2)
    assert list(pruned) == [0, 2]
    assert_allclose(updated_coef, [[2.1], [0.9]], atol=0.02)


def test_protected_feature_is_not_pruned():
    dataset, coef = make_dataset(np.eye(3)), np.array([[1.0], [2.0], [3.0]])
    assert list(prune_features(coef, dataset, np.eye(1), 0, 2, frozenset({0}))[1]) == [1, 2]


@pytest.mark.parametrize(("loss", "n_outputs"), [(HUBER, 1), (LOGISTIC, 1), (SOFTMAX, 3)])
def test_preactivation_curvature_matches_bias_hessian(loss, n_outputs):
    rng, n_rows = np.random.default_rng(0), 20_000
    inputs, weights = rng.normal(size=(n_rows, 2)) / 3, rng.random(n_rows) + 0.5
    dataset = make_dataset(inputs, loss=loss, n_outputs=n_outputs, weights=weights)
    network = DenseNetwork.initialize_randomly(
        (2, 3, n_outputs), "identity", rng
    )  # Gauss–Newton is exact
    network.coefs[-1] /= 2  # residuals stay where Huber's loss is a square

    def compute_mean_loss(shift):
        biases = [network.intercepts[0] + shift, network.intercepts[1]]
        losses = dense_training.compute_sample_losses(
            DenseNetwork(network.coefs, biases, "identity"), dataset
        )
        return np.average(losses, weights=weights)

    curvature = dense_training.compute_preactivation_curvature(network, dataset, rng)
    for step in 0.1 * rng.normal(size=(4, 3)):
        second_difference = (
            compute_mean_loss(step) - 2 * compute_mean_loss(0) + compute_mean_loss(-step)
        )
        assert step @ curvature @ step == pytest.approx(second_difference, rel=0.08, abs=1e-7)


def test_neighbour_losses_match_a_loop_that_excludes_the_own_group():
    rng, feature_indices = np.random.default_rng(0), np.array([0, 1, 1, 4])
    inputs, targets = rng.normal(size=(16, 4)).astype(np.float32), rng.normal(size=16) / 2
    group_ids = np.arange(16) // 2
    dataset = EncodedDataset(inputs, feature_indices, targets, np.ones(16), group_ids, HUBER, 1)
    columns, scores = swap_search.compute_neighbour_losses(dataset, [0])
    for column, score in zip(columns[1:], scores[1:], strict=True):
        points, expected = inputs[:, np.isin(feature_indices, [0, column])].astype(float), []
        for point, target, number in zip(points, targets, group_ids, strict=True):
            distances = np.square(points[group_ids != number] - point).sum(axis=1)
            kernel = np.exp(-distances / swap_search.BANDWIDTH)
            expected.append(np.average((targets[group_ids != number] - target) ** 2, 0, kernel))
        assert score == pytest.approx(np.mean(expected), rel=1e-3)


def test_swap_search_completes_an_interacting_pair():
    inputs = np.random.default_rng(0).normal(size=(400, 12))
    dataset = make_dataset(inputs, targets=inputs[:, 3] * inputs[:, 8] > 0, loss=LOGISTIC)
    assert_array_equal(swap_search.propose_subset(dataset, np.array([5, 3])), [3, 8])


@given(st.integers(0, 100_000), st.integers(1, 100_000))
def test_size_schedule_decreases_to_zero_through_the_required_size(n_columns, required_size):
    sizes = make_size_schedule(n_columns, [required_size])
    assert (sizes[0], sizes[-1]) == (n_columns, 0)
    assert min(required_size, n_columns) in sizes
    assert all(0.7 * above - 1 <= below < above for above, below in pairwise(sizes))


def test_size_choice_uses_clustered_standard_errors():
    gain = np.repeat([0.3, -0.2, 0.3, -0.2], 100)
    losses = np.array([1 - gain, np.ones(400), np.full(400, 2)])
    assert apply_standard_error_rule(losses, ValidationSamples(np.ones(400), np.arange(400))) == 0
    assert (
        apply_standard_error_rule(losses, ValidationSamples(np.ones(400), np.arange(400) // 100))
        == 1
    )
