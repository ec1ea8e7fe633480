import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax

from secateur.rbm import kernels
from secateur.rbm.kernels import Layer
from secateur.rbm.sampler import allocate_state, make_state
from secateur.rbm.tiling import allocate_padded, copy_padded, from_tiled, to_tiled
from secateur.rbm.visible_layout import BINARY, CATEGORICAL, GAUSSIAN, VisibleLayout

N_DRAWS = 40_000
sizes = st.integers(1, 150)


def make_layer(layout):
    return Layer(to_tiled(np.zeros((1, 1))), allocate_padded(1), layout.segments)


def draw_states(layout, inputs, initial=0, flip=False):
    state = make_state(np.full((N_DRAWS, len(inputs)), initial))
    state.inputs[:, : len(inputs)] = inputs
    kernels.sample_states(make_layer(layout), state, 0, N_DRAWS, 1, flip)
    return state.values[:, : len(inputs)]


@given(st.integers(1, 70), sizes, sizes, st.sampled_from([0, 0.05, 0.4, 1]))
def test_inputs_equal_matrix_product(n_rows, n_inner, n_columns, density):
    rng = np.random.default_rng(n_rows)
    values = rng.normal(size=(n_rows, n_inner)) * (rng.random((n_rows, n_inner)) < density)
    weights, bias = rng.normal(size=(n_inner, n_columns)), rng.normal(size=n_columns)
    layer = Layer(to_tiled(weights), copy_padded(bias), np.zeros((1, 3), np.int64))
    target = allocate_state(n_rows, n_columns)
    kernels.compute_inputs(layer, make_state(values), target, 0, n_rows)
    assert_allclose(target.inputs[:, :n_columns], values @ weights + bias, atol=1e-4)
    assert not target.inputs[:, n_columns:].any()


@given(sizes, sizes)
def test_tiling_round_trip(n_rows, n_columns):
    matrix = np.random.default_rng(0).random((n_rows, n_columns), np.float32)
    assert_array_equal(from_tiled(to_tiled(matrix), n_rows, n_columns), matrix)
    assert allocate_padded(n_rows, n_columns).ctypes.data % 64 == 0


def test_means_match_scipy_for_each_unit_type():
    layout = VisibleLayout(np.array([BINARY, CATEGORICAL, GAUSSIAN]), np.array([1, 3, 1]))
    inputs = np.random.default_rng(0).uniform(-40, 40, (500, 5))
    inputs[:2, 0] = -1e30, 1e30
    expected = np.column_stack([expit(inputs[:, 0]), softmax(inputs[:, 1:4], axis=1), inputs[:, 4]])
    state = allocate_state(500, 5)
    state.inputs[:, :5] = inputs
    kernels.compute_means(make_layer(layout), state, 0, 500)
    assert_allclose(state.values[:, :5], expected, rtol=2e-5, atol=1e-12)
    assert_allclose(layout.compute_means(inputs)[2:], expected[2:])


def test_binary_draws_are_calibrated_and_independent():
    inputs = np.array([-99, -4, -1, 0, 2, 99])
    draws = draw_states(VisibleLayout.from_type(BINARY, 6), inputs)
    assert_allclose(draws.mean(axis=0), expit(inputs), atol=0.008)
    assert (draws[:, 0].max(), draws[:, 5].min()) == (0, 1)
    neighbors = np.hstack([draws[1:, 2:5], draws[:-1, 2:5]])
    assert_allclose(np.corrcoef(neighbors.T), np.eye(6), atol=0.02)


@pytest.mark.parametrize("initial", [0, 1])
def test_flips_follow_metropolis_rule(initial):
    inputs = np.array([-2, -0.4, 0.8, 3])
    draws = draw_states(VisibleLayout.from_type(BINARY, 4), inputs, initial, flip=True)
    expected = np.minimum(np.exp(-inputs if initial else inputs), 1)
    assert_allclose((draws != initial).mean(axis=0), expected, atol=0.008)


def test_categorical_draws_are_one_hot_with_softmax_probabilities():
    inputs = np.array([0, 1, -2, 0.5, 3])
    draws = draw_states(VisibleLayout(np.full(3, CATEGORICAL), np.array([3, 1, 1])), inputs, 1)
    assert_array_equal(draws[:, :3].sum(axis=1), 1)
    assert_allclose(draws.mean(axis=0), [*softmax(inputs[:3]), 1, 1], atol=0.008)


def test_gaussian_draws_are_normal_and_independent():
    draws = draw_states(VisibleLayout.from_type(GAUSSIAN, 4), np.arange(4)) - np.arange(4)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    assert_allclose(np.cov(draws.T), np.eye(4), atol=0.03)
    assert_allclose(np.corrcoef(draws.T**2), np.eye(4), atol=0.02)
