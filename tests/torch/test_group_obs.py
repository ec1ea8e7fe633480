import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from secateur.torch.solvers.group_obs import ConsumerProblem, rank_units


def compute_least_squares_loss(weights, hessian, span, removed_units):
    """Return the loss after refitting the remaining columns from scratch."""
    kept = ~np.isin(np.arange(len(hessian)) // span, removed_units)
    change = -weights.copy()
    change[:, kept] += np.linalg.solve(hessian[kept][:, kept], hessian[kept] @ weights.T).T
    return np.trace(change @ hessian @ change.T) / 2


@pytest.mark.parametrize("spans", [(1,), (3,), (1, 4, 2)])
def test_ranking_matches_exhaustive_greedy_search(spans):
    rng, unit_count, count = np.random.default_rng(0), 6, 4
    consumers = [
        (
            rng.normal(size=(5, unit_count * span)),
            np.cov(rng.normal(size=(unit_count * span, 40))),
            span,
        )
        for span in spans
    ]
    problems = [
        ConsumerProblem(torch.tensor(weights), torch.tensor(np.linalg.inv(hessian)), span)
        for weights, hessian, span in consumers
    ]
    order, increases = rank_units(problems, count)

    expected_order, expected_losses = [], []
    for _ in range(count):
        loss, unit = min(
            (sum(compute_least_squares_loss(*x, [*expected_order, unit]) for x in consumers), unit)
            for unit in set(range(unit_count)) - set(expected_order)
        )
        expected_order.append(unit)
        expected_losses.append(loss)
    assert order.tolist() == expected_order
    assert_allclose(increases.cumsum(0), expected_losses)


def test_one_of_two_duplicate_units_is_kept():
    hessian = torch.eye(100).repeat(2, 2) + 0.01 * torch.eye(200)
    problem = ConsumerProblem(torch.randn(30, 200), hessian.inverse(), span=1)
    order, _ = rank_units([problem], 100)
    assert sorted(order % 100) == list(range(100))
