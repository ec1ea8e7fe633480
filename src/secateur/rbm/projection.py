"""Hidden probabilities for many samples, by the method that suits their type and sparsity."""

from collections.abc import Callable

import numpy as np

from secateur.nn.activations import compute_sigmoid
from secateur.rbm import kernels
from secateur.rbm.chunked_array import ChunkedArray
from secateur.rbm.kernels import Layer
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.sampler import allocate_state, make_hidden_layer, make_state
from secateur.rbm.tiling import allocate_padded, to_tiled

# Measured on Zen 3: the kernels beat BLAS below about this fraction of non-zero coefficients.
MAX_KERNEL_DENSITY = 0.5
MIN_KERNEL_SAMPLES = 500  # fewer do not repay the copy of the weights
DENSITY_SAMPLES = 100


def make_hidden_projection(
    model: RBMParameters, samples: ChunkedArray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a chunk of complete visible units to p(h = 1 | v).

    Hidden units without weights are skipped. For float32 data the product also skips the zeros of
    the data or of the weights, whichever has more. Other data keeps float64 precision, by BLAS.
    """
    is_active = model.is_active
    active = model.select_hidden(is_active)
    project_visible: Callable[[np.ndarray], np.ndarray] = active.compute_hidden_means
    if samples.dtype == np.float32 and len(samples) >= MIN_KERNEL_SAMPLES and is_active.any():
        data_density = np.mean(samples.take_rows(samples.resample_indices(DENSITY_SAMPLES)) != 0)
        weight_density = np.mean(active.weights != 0)
        if weight_density < min(data_density, MAX_KERNEL_DENSITY) / 2:
            project_visible = _make_sparse_weight_projection(active)
        elif data_density < MAX_KERNEL_DENSITY:
            project_visible = _make_sparse_data_projection(active)
    if is_active.all():
        return project_visible
    constants: np.ndarray = compute_sigmoid(model.hidden_bias).astype(samples.dtype)
    # Gathering columns is several times faster than scattering them.
    order = np.argsort(np.argsort(~is_active, kind="stable"))

    def project_all(visible: np.ndarray) -> np.ndarray:
        inactive = np.broadcast_to(constants[~is_active], (len(visible), np.sum(~is_active)))
        return np.hstack([project_visible(visible), inactive]).take(order, axis=1)

    return project_all


def _make_sparse_data_projection(model: RBMParameters) -> Callable[[np.ndarray], np.ndarray]:
    layer = make_hidden_layer(model)
    n_hidden = len(model.hidden_bias)

    def project_visible(visible: np.ndarray) -> np.ndarray:
        hidden = allocate_state(len(visible), n_hidden)
        kernels.compute_inputs(layer, make_state(visible), hidden, 0, len(visible))
        kernels.compute_means(layer, hidden, 0, len(visible))
        return hidden.values[:, :n_hidden]

    return project_visible


def _make_sparse_weight_projection(model: RBMParameters) -> Callable[[np.ndarray], np.ndarray]:
    """Compute the transposed product, in which the weights are the coefficients."""
    weights = make_state(model.weights.T)
    bias = model.hidden_bias.astype(np.float32)

    def project_visible(visible: np.ndarray) -> np.ndarray:
        layer = Layer(to_tiled(visible.T), allocate_padded(len(visible)), model.layout.segments)
        product = allocate_state(len(bias), len(visible))
        kernels.compute_inputs(layer, weights, product, 0, len(bias))
        return compute_sigmoid(product.inputs[:, : len(visible)].T + bias)

    return project_visible
