"""Stochastic gradient ascent on mean log-likelihood − l1·Σ|w| − ½·l2·Σw².

The gradient is ⟨v hᵀ⟩ over a batch minus ⟨v hᵀ⟩ over as many Markov chains. The chains persist
between updates (PCD), or restart from the batch at every update (CD).
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from scipy.special import logit

from secateur.nn.activations import compute_sigmoid
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.sampler import Sampler, allocate_state
from secateur.rbm.settings import (
    CHAIN_LIFETIME,
    EMA_RATE,
    INITIAL_HIDDEN_BIAS,
    INITIAL_WEIGHT_NORM,
    LIFETIME_GROWTH,
    MAX_WEIGHT_MAGNITUDE,
    MIN_WORK_PER_THREAD,
    MOVED_CHAIN_FRACTION,
    TrainingSettings,
)
from secateur.rbm.simd import TILE
from secateur.rbm.tiling import (
    allocate_aligned,
    allocate_padded,
    copy_padded,
    count_tiles,
    from_tiled,
    to_tiled,
)
from secateur.rbm.training_loop import Chains, UpdateSchedule, run_updates
from secateur.rbm.update import OptimizerState, VectorOptimizer, Workspace
from secateur.utils.errors import InputError

_UNUSED = np.empty((0, 0, 0), np.float32)


def add_hidden_units(
    model: RBMParameters, n_units: int, fit_intercept: bool, rng: np.random.Generator
) -> RBMParameters:
    """Return `model` with more hidden units, whose weights are small and random."""
    n_visible = len(model.weights)
    weights = rng.standard_normal((n_visible, n_units), np.float32)
    weights *= INITIAL_WEIGHT_NORM / n_visible**0.5
    hidden_bias = INITIAL_HIDDEN_BIAS - model.visible_mean @ weights
    mean_input = weights.sum(axis=1) * compute_sigmoid(np.array(INITIAL_HIDDEN_BIAS))
    return replace(
        model,
        weights=np.hstack([model.weights, weights]),
        visible_bias=model.visible_bias - fit_intercept * mean_input,
        hidden_bias=np.concatenate([model.hidden_bias, fit_intercept * hidden_bias]),
    )


def _allocate_vector_optimizer(n_units: int) -> VectorOptimizer:
    return VectorOptimizer(*allocate_padded(len(VectorOptimizer._fields), n_units))


class Trainer:
    """An RBM in training, with its chains and its optimizer state."""

    def __init__(
        self,
        model: RBMParameters,
        settings: TrainingSettings,
        rng: np.random.Generator,
        n_updates: int = 0,
    ) -> None:
        self.settings = settings
        self.rng = rng
        self.n_updates = n_updates
        self._first_update = n_updates
        n_visible, n_hidden = model.weights.shape
        # The chains, the batch, and one row for the centering term.
        self._n_rows = count_tiles(2 * settings.batch_size + 1) * TILE
        self._visible = allocate_state(self._n_rows, n_visible)
        self._hidden = allocate_state(self._n_rows, n_hidden)
        self._hidden_samples = self._hidden._replace(values=allocate_padded(self._n_rows, n_hidden))
        self._lifetimes = np.zeros(settings.batch_size, np.int64)
        tiled_shape = count_tiles(n_hidden), count_tiles(n_visible) * TILE, TILE
        self.optimizer = OptimizerState(
            velocity=allocate_aligned(*tiled_shape) if settings.momentum else _UNUSED,
            mean_squares=allocate_aligned(*tiled_shape) if settings.is_adaptive else _UNUSED,
            mask=_UNUSED,
            visible_offset=allocate_padded(n_visible),
            hidden_offset=allocate_padded(n_hidden),
            hidden_terms=allocate_aligned(count_tiles(n_hidden), self._n_rows, TILE),
            hidden_shifts=allocate_padded(count_tiles(n_visible), n_hidden),
            visible_bias=_allocate_vector_optimizer(n_visible),
            hidden_bias=_allocate_vector_optimizer(n_hidden),
            log_inverse_noise=_allocate_vector_optimizer(n_visible),
            inverse_noise=copy_padded(np.ones(n_visible)),
            min_inverse_noise=copy_padded(np.ones(n_visible)),
            max_inverse_noise=copy_padded(np.ones(n_visible)),
        )
        self.set_parameters(model)

    @property
    def inverse_noise(self) -> np.ndarray:
        """The factor by which each unit's standardized data is multiplied: 1/σ, or 1."""
        return self.optimizer.inverse_noise[: self.sampler.n_visible].copy()

    @property
    def hidden_states(self) -> np.ndarray:
        """The hidden states of the chains."""
        states = self._hidden_samples.values
        return states[: self.settings.batch_size, : self.sampler.n_hidden].copy()

    def get_parameters(self) -> RBMParameters:
        """Return a copy of the current parameters."""
        sampler = self.sampler
        return RBMParameters(
            from_tiled(sampler.hidden_layer.weights, sampler.n_visible, sampler.n_hidden),
            sampler.visible_layer.bias[: sampler.n_visible].copy(),
            sampler.hidden_layer.bias[: sampler.n_hidden].copy(),
            self._layout,
            self._visible_mean,
        )

    def set_parameters(self, model: RBMParameters) -> None:
        """Replace the parameters, and keep the chains and the optimizer state."""
        self.sampler = Sampler(model)
        self._layout = model.layout
        self._visible_mean = model.visible_mean.astype(np.float32)
        if self.settings.fit_intercept:  # centering moves the biases
            self.optimizer.visible_offset[: len(model.weights)] = model.visible_mean

    def set_noise(self, inverse_noise: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        """Set 1/σ and its bounds. A value outside the bounds is kept from moving further out."""
        units = slice(self.sampler.n_visible)
        self.optimizer.inverse_noise[units] = inverse_noise
        self.optimizer.min_inverse_noise[units] = np.minimum(inverse_noise, lower)
        self.optimizer.max_inverse_noise[units] = np.maximum(inverse_noise, upper)

    def set_mask(self, is_trainable: np.ndarray) -> None:
        """Give no gradient to the weights outside a mask of shape (n_visible, n_hidden)."""
        self.optimizer = self.optimizer._replace(mask=to_tiled(is_trainable))

    def move_chains(self, hidden_means: np.ndarray) -> None:
        """Move some of the persistent chains to the state with these hidden probabilities."""
        rows = slice(math.ceil(MOVED_CHAIN_FRACTION * self.settings.batch_size))
        units = slice(len(hidden_means))
        self._hidden.inputs[rows, units] = logit(hidden_means.clip(1e-6, 1 - 1e-6))
        self._hidden_samples.values[rows, units] = hidden_means.round()
        self._lifetimes[rows] = CHAIN_LIFETIME

    def run_updates(
        self, data: np.ndarray, indices: np.ndarray, bounds: np.ndarray, n_threads: int = 1
    ) -> None:
        """Make update u from the rows indices[bounds[u] : bounds[u + 1]] of float32 `data`."""
        settings, sampler = self.settings, self.sampler
        chains = Chains(
            sampler.visible_layer,
            sampler.hidden_layer,
            self._visible,
            self._hidden,
            self._hidden_samples,
            self._visible_mean,
            self._lifetimes,
            gibbs_steps=settings.gibbs_steps,
            is_persistent=settings.is_persistent,
            has_gaussian=bool(self._layout.is_gaussian.any()),
        )
        schedule = self._make_schedule(data, indices, bounds)
        work = sampler.n_visible * sampler.n_hidden * settings.batch_size
        n_threads = max(1, min(n_threads, work // MIN_WORK_PER_THREAD))
        counters = np.zeros(2, np.int64)

        def run_thread() -> None:
            workspace = self._allocate_workspace()
            run_updates(chains, self.optimizer, schedule, workspace, n_threads, counters)

        with ThreadPoolExecutor(n_threads) as executor:
            futures = [executor.submit(run_thread) for _ in range(n_threads - 1)]
            run_thread()
        for future in futures:
            future.result()
        self.n_updates += len(bounds) - 1

    def check_divergence(self) -> None:
        """Raise `InputError` if a weight is very large or not finite."""
        weights = self.sampler.hidden_layer.weights
        if not -MAX_WEIGHT_MAGNITUDE < weights.min() <= weights.max() < MAX_WEIGHT_MAGNITUDE:
            raise InputError(
                f"Training diverged by update {self.n_updates:,}: a weight exceeds "
                f"{MAX_WEIGHT_MAGNITUDE:g}. Lower `learning_rate` or `momentum`, or use their "
                "defaults."
            )

    def _make_schedule(
        self, data: np.ndarray, indices: np.ndarray, bounds: np.ndarray
    ) -> UpdateSchedule:
        settings = self.settings
        updates = self.n_updates + np.arange(len(bounds) - 1)
        read_only = np.ascontiguousarray(data, np.float32).view()
        read_only.flags.writeable = False  # one array type, and so one compilation
        return UpdateSchedule(
            read_only,
            np.require(indices, np.int64, ["C", "W"]),
            np.array(bounds, np.int64),
            seeds=self.rng.integers(2**63, size=len(updates)),
            learning_rates=settings.compute_learning_rates(updates),
            penalty_fractions=settings.compute_penalty_fractions(updates),
            ema_rates=np.maximum(EMA_RATE, 1 / (1 + updates - self._first_update)),
            mean_lifetimes=settings.is_persistent
            * np.minimum(CHAIN_LIFETIME, LIFETIME_GROWTH * updates),
            momentum=settings.momentum,
            l1=settings.l1,
            l2=settings.l2,
            is_adaptive=settings.is_adaptive,
            fit_intercept=settings.fit_intercept,
        )

    def _allocate_workspace(self) -> Workspace:
        return Workspace(
            allocate_padded(TILE, self._n_rows),
            *allocate_aligned(2, TILE, TILE),
            *allocate_aligned(3, TILE),
        )
