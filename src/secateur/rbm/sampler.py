"""Block Gibbs sampling of many chains at once, by the compiled kernels."""

import numpy as np

from secateur.rbm import kernels
from secateur.rbm.kernels import Layer, LayerState
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.tiling import allocate_padded, copy_padded, count_tiles, to_tiled
from secateur.rbm.visible_layout import BINARY


def draw_seed(rng: np.random.Generator) -> int:
    """Return a seed for a compiled kernel."""
    return int(rng.integers(2**63))


def allocate_state(n_rows: int, n_units: int) -> LayerState:
    """Return a layer's arrays, filled with zeros."""
    return LayerState(
        values=allocate_padded(n_rows, n_units),
        inputs=allocate_padded(n_rows, n_units),
        odds=allocate_padded(n_rows, n_units),
        masks=np.zeros((n_rows, count_tiles(n_units)), np.int64),
    )


def make_state(values: np.ndarray) -> LayerState:
    """Return a layer's arrays, initialized with a copy of `values`."""
    state = allocate_state(*values.shape)
    state.values[:, : values.shape[1]] = values
    return state


def make_hidden_layer(model: RBMParameters) -> Layer:
    """Return the parameters of p(h | v) in the kernels' layout."""
    segments = np.array([[BINARY, 0, len(model.hidden_bias)]], np.int64)
    return Layer(to_tiled(model.weights), copy_padded(model.hidden_bias), segments)


class Sampler:
    """A float32 copy of an RBM, with the weights stored in both orientations."""

    def __init__(self, model: RBMParameters) -> None:
        self.n_visible, self.n_hidden = model.weights.shape
        self.visible_layer = Layer(
            to_tiled(model.weights.T), copy_padded(model.visible_bias), model.layout.segments
        )
        self.hidden_layer = make_hidden_layer(model)

    def run_gibbs(self, visible: np.ndarray, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """Return the visible states after `n_steps` Gibbs steps from `visible`."""
        n_rows = len(visible)
        visible_state, hidden_state = make_state(visible), allocate_state(n_rows, self.n_hidden)
        for _ in range(n_steps):
            for layer, source, target in (
                (self.hidden_layer, visible_state, hidden_state),
                (self.visible_layer, hidden_state, visible_state),
            ):
                kernels.compute_inputs(layer, source, target, 0, n_rows)
                kernels.sample_states(layer, target, 0, n_rows, draw_seed(rng), False)
        return visible_state.values[:, : self.n_visible]

    def sample_visible(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one draw of the visible units for each row of their inputs."""
        state = allocate_state(*inputs.shape)
        state.inputs[:, : self.n_visible] = inputs
        kernels.sample_states(self.visible_layer, state, 0, len(inputs), draw_seed(rng), False)
        return state.values[:, : self.n_visible]

    def reconstruct(self, visible: LayerState, hidden: LayerState) -> np.ndarray:
        """Return E[v | h] at h = p(h | v). Both states are overwritten."""
        n_rows = len(visible.values)
        for layer, source, target in (
            (self.hidden_layer, visible, hidden),
            (self.visible_layer, hidden, visible),
        ):
            kernels.compute_inputs(layer, source, target, 0, n_rows)
            kernels.compute_means(layer, target, 0, n_rows)
        return visible.values[:, : self.n_visible]
