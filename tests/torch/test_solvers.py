import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from secateur.nn import obs as obs
from secateur.torch.solvers import admm
from secateur.torch.solvers.least_squares import Regression
from secateur.torch.solvers.pattern import NofM, Unstructured

COLUMNS, ROWS = 24, 10
EQUAL, UNCOUPLED = torch.ones(1, ROWS, 1), torch.eye(ROWS).double()[None, None]


@pytest.fixture
def regression():
    inputs = torch.randn(1, 500, 8) @ torch.randn(8, COLUMNS) + 0.5 * torch.randn(1, 500, COLUMNS)
    weights = torch.randn(1, ROWS, COLUMNS).double()
    regression = Regression(weights, has_offset=False)
    regression.add_samples(inputs.double(), inputs.double() @ weights.mT)
    return regression


def compute_loss_increase(problem, weights, dense):
    change = (weights - dense) * problem.scale
    return float((change @ problem.hessian * change).sum() / 2)


@given(sizes=st.lists(st.integers(0, 400), max_size=4), mean=st.sampled_from([0, 1000]))
def test_batches_add_up_to_the_centred_least_squares_problem(sizes, mean):
    sizes, columns = [*sizes, 20], 600  # wider than a panel
    inputs, targets = mean + torch.randn(1, sum(sizes), columns), torch.randn(1, sum(sizes), 3)
    regression = Regression(torch.zeros(1, 3, columns), has_offset=True)
    for part in zip(inputs.split(sizes, 1), targets.split(sizes, 1), strict=True):
        regression.add_samples(*part)
    problem = regression.build_quadratic()
    x, y = (both.double() - both.double().mean(1) for both in (inputs, targets))
    off_diagonal = 1 - torch.eye(columns)
    hessian = (problem.hessian * problem.scale * problem.scale.mT).double()
    assert_close(hessian * off_diagonal, x.mT @ x * off_diagonal, rtol=0, atol=0.1)
    assert_close((problem.correlation * problem.scale).double(), y.mT @ x, rtol=0, atol=0.1)
    assert_close(regression.input_mean[0], inputs.mean(1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("max_columns", [0, COLUMNS])
def test_admm_loss_is_close_to_exact_obs(regression, max_columns, monkeypatch):
    monkeypatch.setattr(admm, "MAX_EIGENDECOMPOSITION_COLUMNS", max_columns)
    problem, dense, kept_count = regression.build_quadratic(), regression.weights, 72
    actual = admm.solve_sparse_weights(problem, dense, EQUAL, UNCOUPLED, Unstructured(kept_count))
    flat = (dense * problem.scale).flatten().numpy().copy()
    inverse = np.kron(np.eye(ROWS), np.linalg.inv(problem.hessian[0].numpy()))
    _, loss_increases = obs.prune_greedily(
        flat, inverse, np.ones(len(flat), bool), len(flat) - kept_count
    )
    assert actual.count_nonzero() == kept_count
    assert compute_loss_increase(problem, actual, dense) < 1.25 * loss_increases.sum()


def test_correlated_rows_compensate_as_in_obs(regression):
    problem, dense, coupling = (
        regression.build_quadratic(),
        regression.weights,
        0.3 * UNCOUPLED + 0.7,
    )
    hessian = np.kron(coupling[0, 0].numpy(), problem.hessian[0].numpy())
    start = (dense * problem.scale).flatten().numpy()
    actual, uncoupled = (
        (admm.solve_sparse_weights(problem, dense, EQUAL, g, Unstructured(72)) * problem.scale)
        .flatten()
        .numpy()
        for g in (coupling, UNCOUPLED)
    )
    best, _ = obs.prune_group(start, np.linalg.inv(hessian), np.flatnonzero(actual == 0))
    actual, uncoupled, best = (
        (x - start) @ hessian @ (x - start) for x in (actual, uncoupled, best)
    )
    assert actual < 1.1 * best
    assert actual < 0.7 * uncoupled


def test_important_rows_keep_more_weights(regression):
    importance = torch.tensor([100.0] + [1.0] * (ROWS - 1)).view(1, -1, 1)
    problem, dense = regression.build_quadratic(), regression.weights
    kept = admm.solve_sparse_weights(problem, dense, importance, UNCOUPLED, Unstructured(72))[
        0
    ].count_nonzero(1)
    assert kept[0] > 1.5 * kept[1:].float().mean()


@given(kept_count=st.integers(1, 60), ties=st.booleans())
def test_a_mask_keeps_exactly_the_best(kept_count, ties):
    scores = torch.rand(2, 5, 6).round(decimals=0 if ties else 6)
    mask = Unstructured(kept_count).compute_mask(scores, progress=1)
    assert_close(scores[mask].sort().values, scores.flatten().sort().values[-kept_count:])


def test_blocks_span_input_channels():
    mask = NofM(1, 4, kernel_volume=9).compute_mask(torch.rand(1, 5, 8 * 9), progress=1)
    assert (mask.view(5, 2, 4, 9).sum(2) == 1).all()
