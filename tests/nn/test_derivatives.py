"""The compiled passes against NumPy and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, minimize
from scipy.special import huber, logsumexp
from sklearn.metrics import mean_tweedie_deviance

from secateur.mlp.column_constraints import ColumnConstraints
from secateur.mlp.problem import Problem
from secateur.nn import adam, kernels
from secateur.nn.activations import ACTIVATIONS
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.loss_kernels import HUBER_DELTA
from secateur.nn.losses import HUBER, LOGISTIC, REGRESSION_LOSSES, SOFTMAX
from secateur.nn.sparse_network import Topology

N_SAMPLES = 150  # more than a block, and not a multiple of the block size
LOSSES = [LOGISTIC, SOFTMAX, *REGRESSION_LOSSES.values()]


def compute_reference_loss(loss, outputs, targets, weights):
    if loss == HUBER:
        return np.average(huber(HUBER_DELTA, outputs[:, 0] - targets), weights=weights)
    if loss.is_regression:
        y_true, y_pred, power = targets, outputs[:, 0], 0
        if loss.link == "log":
            y_true, y_pred, power = np.exp(y_true), np.exp(y_pred), loss.power
        return mean_tweedie_deviance(y_true, y_pred, sample_weight=weights, power=power) / 2
    if loss == LOGISTIC:
        outputs = np.hstack([0 * outputs, outputs])
    losses = logsumexp(outputs, axis=1) - outputs[np.arange(len(targets)), targets]
    return np.average(losses, weights=weights)


class RandomProblem:
    def __init__(self, loss, activation="tanh", hidden=(4, 3), noise=2.0, has_direct_path=False):
        rng = np.random.default_rng(0)
        self.X, self.loss = rng.normal(size=(N_SAMPLES, 5)), loss
        n_outputs = 3 if loss == SOFTMAX else 1
        self.y = rng.integers(max(n_outputs, 2), size=N_SAMPLES)
        if loss.is_regression:
            self.y = (noise if loss == HUBER else 0.5) * rng.normal(size=N_SAMPLES)
        self.weights = rng.uniform(0.5, 2, N_SAMPLES)
        topology = Topology((5, *hidden, n_outputs), activation, has_direct_path)
        inputs = np.stack([kernels.split_into_blocks(column) for column in self.X.T], axis=1)
        signs = np.zeros(len(topology.source_nodes))
        problem = Problem(
            inputs,
            self.y,
            self.weights,
            loss,
            topology,
            signs,
            "obs",
            150,
            ColumnConstraints(np.arange(5)),
        )
        self.pruner = problem.make_pruner(3.0, 0)
        self.objective = self.pruner.objective
        initial = problem.initialize_network(rng)
        initial.weights[initial.weights == 0] = 0.1  # the direct path
        self.network = initial.select_edges(
            (rng.random(len(initial)) < 0.8) | topology.is_output_bias
        ).remove_dead_units()

    def compute_outputs(self, weights):
        return replace(self.network, weights=weights).to_dense().compute_outputs(self.X)

    def compute_loss(self, outputs):
        return compute_reference_loss(self.loss, outputs, self.y, self.weights)


@pytest.mark.parametrize(
    ("loss", "activation"),
    [*((loss, "squareplus") for loss in LOSSES), *((SOFTMAX, name) for name in ACTIVATIONS)],
)
def test_loss_and_gradient_match_finite_differences(loss, activation):
    case = RandomProblem(loss, activation, has_direct_path=True)
    network, samples = case.network, case.objective.samples
    outputs, losses = case.objective.compute_outputs_and_losses(network)
    assert_allclose(outputs.T[:N_SAMPLES], case.compute_outputs(network.weights), atol=1e-5)
    assert losses @ samples.weights.ravel() == pytest.approx(
        case.compute_loss(outputs.T[:N_SAMPLES]), 1e-5
    )
    gradient, _ = kernels.compute_gradient_moments(network.graph, network.weights, samples)
    expected = approx_fprime(network.weights, lambda w: case.compute_loss(case.compute_outputs(w)))
    assert_allclose(gradient, expected, atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_gauss_newton_is_the_hessian_of_the_linearised_network(loss):
    case = RandomProblem(loss, hidden=(3,), noise=0.1)
    weights, outputs = case.network.weights, case.compute_outputs(case.network.weights)
    if loss.link == "log":  # the Fisher matrix is the Hessian where the targets equal their mean
        case.y = outputs[:, 0]
    jacobian = approx_fprime(weights, lambda w: case.compute_outputs(w).ravel())
    directions = 1e-3 * jacobian.T.reshape(len(weights), *outputs.shape)
    f = case.compute_loss
    expected = [
        [
            f(outputs + a + b) - f(outputs + a - b) - f(outputs - a + b) + f(outputs - a - b)
            for b in directions
        ]
        for a in directions
    ]
    penalty = np.diag(case.objective.penalty[case.network.edges])
    actual = case.objective.compute_hessian(case.network)
    assert_allclose(actual, np.array(expected) / 4e-6 + penalty, atol=1e-4)


def test_sampled_curvature_approximates_exact_hessian():
    case = RandomProblem(SOFTMAX)
    exact, sampled = (case.objective.compute_hessian_factor(case.network, n) for n in (10_000, 200))
    assert sampled.shape[1] < exact.shape[1]
    error = np.linalg.norm(sampled @ sampled.T - exact @ exact.T)
    assert error < 0.15 * np.linalg.norm(exact @ exact.T)


@pytest.mark.parametrize("loss", LOSSES)
def test_dense_backpropagation_matches_finite_differences(loss):
    case = RandomProblem(loss, "squareplus")
    dense = case.network.to_dense()
    single = DenseNetwork(
        *([a.astype("f") for a in part] for part in (dense.coefs, dense.intercepts)), "squareplus"
    )
    _, values, deltas = adam.backpropagate_batch(single, loss, (case.X, case.y, case.weights))

    def compute_loss_of_first_layer(flat):
        coefs = [flat.reshape(5, 4), *dense.coefs[1:]]
        return case.compute_loss(replace(dense, coefs=coefs).compute_outputs(case.X))

    expected = approx_fprime(dense.coefs[0].ravel(), compute_loss_of_first_layer)
    assert_allclose((values[0].T @ deltas[0]).ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("sign", [0, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_retraining_finds_the_minimum_of_a_convex_problem(loss, sign):
    case = RandomProblem(loss, hidden=())
    objective, edges = case.objective, case.network.edges
    objective.signs[objective.topology.source_nodes > 0] = sign
    network = objective.project_onto_signs(case.network)
    for _ in range(3):  # a weight frozen at its bound is free again in the next round
        network, value = case.pruner.trainer.run_bfgs(network.add_edges(edges))
    best = minimize(
        lambda w: case.compute_loss(case.compute_outputs(w)) + objective.penalty[edges] @ w**2 / 2,
        np.zeros(len(edges)),
        bounds=[(0 if bounded else None, None) for bounded in objective.signs[edges]],
    )
    assert value == pytest.approx(best.fun, 5e-4)
    assert (network.weights * objective.signs[network.edges] >= 0).all()


@given(
    st.integers(0, 10_000), st.floats(0.1, 0.7), st.sampled_from(list(ACTIVATIONS)), st.booleans()
)
def test_remove_dead_units_preserves_outputs(seed, density, activation, has_direct_path):
    rng, topology = (
        np.random.default_rng(seed),
        Topology((4, 3, 3, 2, 2), activation, has_direct_path),
    )
    full = Problem(None, None, None, HUBER, topology, 0, "obs", 0, None).initialize_network(rng)
    full.weights[full.weights == 0] = 0.1
    network = full.select_edges((rng.random(len(full)) < density) | topology.is_output_bias)
    cleaned, X = network.remove_dead_units().to_dense(), rng.normal(size=(20, 4))
    assert_allclose(cleaned.compute_outputs(X), network.to_dense().compute_outputs(X), atol=1e-12)
    assert cleaned.n_weights <= len(network)
    for incoming, bias, outgoing in zip(
        cleaned.coefs, cleaned.intercepts, cleaned.coefs[1:], strict=False
    ):
        assert (incoming.any(axis=0) == outgoing.any(axis=1)).all()
        assert not bias[~incoming.any(axis=0)].any()
    inputs, compact = cleaned.remove_unused_nodes()
    assert_allclose(compact.compute_outputs(X[:, inputs]), cleaned.compute_outputs(X), atol=1e-12)
