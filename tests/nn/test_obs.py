import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from secateur.nn.obs import prune_greedily, prune_group, prune_weight
from secateur.nn.regrowth import compute_regrowth_scores, select_regrowth
from secateur.nn.saliency import (
    compute_group_saliency,
    compute_obd_saliency,
    invert_hessian,
)

seeds = st.integers(0, 10_000)
SIZE = 7


class LeastSquares:
    """A loss that is exactly quadratic, refitted by brute force."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.X = rng.normal(size=(40, SIZE)) @ (np.eye(SIZE) + 0.2 * rng.normal(size=(SIZE, SIZE)))
        self.y = rng.normal(size=40)
        self.hessian = self.X.T @ self.X
        self.inverse = np.linalg.inv(self.hessian)
        self.weights = self.refit_without([])

    def refit_without(self, pruned):
        kept, weights = np.setdiff1d(range(SIZE), pruned), np.zeros(SIZE)
        weights[kept] = np.linalg.lstsq(self.X[:, kept], self.y)[0]
        return weights

    def compute_loss_increase(self, weights):
        return (
            np.sum((self.X @ weights - self.y) ** 2) - np.sum((self.X @ self.weights - self.y) ** 2)
        ) / 2


@given(seeds)
def test_obs_saliency_matches_loss_increase_after_refitting(seed):
    problem = LeastSquares(seed)
    expected = [problem.compute_loss_increase(problem.refit_without([i])) for i in range(SIZE)]
    actual = compute_group_saliency(problem.weights, problem.inverse, np.arange(SIZE)[:, None])
    assert_allclose(actual, expected, atol=1e-9)


@given(seeds)
def test_obd_saliency_matches_loss_increase_without_refitting(seed):
    problem = LeastSquares(seed)
    expected = [
        problem.compute_loss_increase(problem.weights * (np.arange(SIZE) != i)) for i in range(SIZE)
    ]
    assert_allclose(
        compute_obd_saliency(problem.weights, problem.hessian.diagonal()), expected, atol=1e-9
    )


@given(seeds)
def test_group_saliency_and_update_match_refitting(seed):
    problem, groups = LeastSquares(seed), [np.array([0, 3]), np.array([1]), np.array([2, 4, 6])]
    expected = [problem.compute_loss_increase(problem.refit_without(group)) for group in groups]
    assert_allclose(
        compute_group_saliency(problem.weights, problem.inverse, groups), expected, atol=1e-9
    )
    weights, _ = prune_group(problem.weights, problem.inverse, groups[2])
    assert_allclose(weights, problem.refit_without(groups[2]), atol=1e-9)


@given(seeds)
def test_sequential_updates_match_refitting(seed):
    problem = LeastSquares(seed)
    weights, inverse = problem.weights.copy(), problem.inverse.copy()
    for index in (4, 1, 2):
        prune_weight(weights, inverse, index)
    assert_allclose(weights, problem.refit_without([4, 1, 2]), atol=1e-9)
    assert not weights[[4, 1, 2]].any()


@given(seeds)
def test_greedy_pruning_matches_greedy_refitting(seed):
    problem, pruned = LeastSquares(seed), []
    for _ in range(4):
        remaining = [i for i in range(1, SIZE) if i not in pruned]
        pruned.append(
            min(
                remaining,
                key=lambda i: problem.compute_loss_increase(problem.refit_without([*pruned, i])),
            )
        )
    order, saliency = prune_greedily(
        problem.weights.copy(), problem.inverse.copy(), np.sign(np.arange(SIZE, dtype=float)), 4
    )
    assert_array_equal(order, pruned)
    assert saliency.sum() == pytest.approx(
        problem.compute_loss_increase(problem.refit_without(pruned))
    )


def test_regrowth_selects_largest_loss_decrease():
    problem = LeastSquares(0)
    gradient, diagonal = -problem.X.T @ problem.y, problem.hessian.diagonal()
    single_weight_losses = [
        problem.compute_loss_increase(problem.refit_without(np.delete(range(SIZE), i)))
        for i in range(SIZE)
    ]
    assert_array_equal(
        select_regrowth(compute_regrowth_scores(gradient, diagonal), 3),
        np.argsort(single_weight_losses)[:3],
    )
    assert len(select_regrowth(np.zeros(SIZE), 3)) == 0


def test_invert_hessian_damps_singular_matrix():
    singular = np.ones((3, 3), np.float32)
    assert_allclose(
        invert_hessian(singular, 0.1), np.linalg.inv(np.ones((3, 3)) + 0.1 * np.eye(3)), 1e-6
    )
