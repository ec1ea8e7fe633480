"""The compiled training loop, which any number of threads can run together.

An update has four phases: rows (the batch and the chains), hidden tiles, visible tiles, and a final
reduction. The tasks of a phase are independent. A thread claims the next task once every earlier
phase is complete, so a waiting thread holds no work, and one thread can run everything alone.
"""

from typing import NamedTuple

import numpy as np

from secateur.rbm.kernels import Layer, LayerState, compute_inputs, compute_means, sample_states
from secateur.rbm.scalar_math import derive_seed, f32, generate_uniform, jit_entry, jit_internal
from secateur.rbm.settings import IMPUTATION_STEPS
from secateur.rbm.simd import (
    get_pointer,
    increment_atomic,
    load_atomic,
    try_increment,
    yield_processor,
)
from secateur.rbm.update import (
    OptimizerState,
    UpdateStep,
    Workspace,
    update_hidden_tile,
    update_noise_tile,
    update_visible_tile,
)

SPINS_PER_YIELD = 2_000  # a few microseconds


class Chains(NamedTuple):
    """Layers and states. Rows [0, batch_size) are the chains, and the next are the batch."""

    visible_layer: Layer
    hidden_layer: Layer
    visible: LayerState
    hidden: LayerState  # its values are probabilities
    hidden_samples: LayerState  # shares its inputs with `hidden`; its values are binary
    visible_mean: np.ndarray
    lifetimes: np.ndarray  # the updates until each chain restarts from a training sample
    gibbs_steps: int
    is_persistent: bool
    has_gaussian: bool


class UpdateSchedule(NamedTuple):
    """The data and hyperparameters of consecutive updates."""

    data: np.ndarray  # (n_samples, n_visible), read-only, with NaN for missing values
    indices: np.ndarray  # update u reads the samples indices[bounds[u] : bounds[u + 1]]
    bounds: np.ndarray
    seeds: np.ndarray
    learning_rates: np.ndarray
    penalty_fractions: np.ndarray
    ema_rates: np.ndarray
    mean_lifetimes: np.ndarray  # of a chain that restarts
    momentum: float
    l1: float
    l2: float
    is_adaptive: bool
    fit_intercept: bool


@jit_internal
def _run_row_task(
    chains: Chains,
    inverse_noise: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    start: int,
    stop: int,
    mean_lifetime: float,
    seed: int,
) -> None:
    """Compute the batch rows and advance the chains whose indices are in [start, stop)."""
    visible_layer, hidden_layer = chains.visible_layer, chains.hidden_layer
    visible, hidden, samples = chains.visible, chains.hidden, chains.hidden_samples
    values = visible.values
    batch_size, n_visible = len(chains.lifetimes), data.shape[1]
    first, last = batch_size + start, batch_size + stop
    # Literal arguments would compile one copy of each kernel per value.
    draw, flip = np.bool_(False), chains.is_persistent

    has_missing = np.int32(0)
    for row in range(start, stop):
        sample = get_pointer(data, (indices[row], 0))
        target = get_pointer(values, (batch_size + row, 0))
        for unit in range(n_visible):
            value, mean = sample[unit] * inverse_noise[unit], chains.visible_mean[unit]
            has_missing |= np.int32(value != value)
            target[unit] = value if value == value else mean
    compute_inputs(hidden_layer, visible, hidden, first, last)
    for step in range(IMPUTATION_STEPS if has_missing else 0):
        sample_states(hidden_layer, samples, first, last, derive_seed(seed, 2 * step), draw)
        compute_inputs(visible_layer, samples, visible, first, last)
        sample_states(visible_layer, visible, first, last, derive_seed(seed, 2 * step + 1), draw)
        for row in range(start, stop):
            sample = get_pointer(data, (indices[row], 0))
            target = get_pointer(values, (batch_size + row, 0))
            for unit in range(n_visible):
                value = sample[unit] * inverse_noise[unit]
                target[unit] = value if value == value else target[unit]
        compute_inputs(hidden_layer, visible, hidden, first, last)
    compute_means(hidden_layer, hidden, first, last)
    if chains.has_gaussian:  # for the noise gradient
        sample_states(hidden_layer, samples, first, last, derive_seed(seed, -2), draw)
        compute_inputs(visible_layer, samples, visible, first, last)

    for row in range(start, stop):
        chains.lifetimes[row] -= 1
        if chains.lifetimes[row] <= 0:
            chains.lifetimes[row] = 2 * mean_lifetime * generate_uniform(seed, row)
            for unit in range(n_visible):
                values[row, unit] = values[batch_size + row, unit]
            for unit in range(hidden.inputs.shape[1]):
                hidden.inputs[row, unit] = hidden.inputs[batch_size + row, unit]
            if flip:
                sample_states(hidden_layer, samples, row, row + 1, derive_seed(seed, -3), draw)
    for step in range(chains.gibbs_steps):
        sample_states(hidden_layer, samples, start, stop, derive_seed(seed, 2 * step), flip)
        compute_inputs(visible_layer, samples, visible, start, stop)
        if chains.is_persistent:
            sample_states(
                visible_layer, visible, start, stop, derive_seed(seed, 2 * step + 1), flip
            )
        else:
            compute_means(visible_layer, visible, start, stop)
        compute_inputs(hidden_layer, visible, hidden, start, stop)
    compute_means(hidden_layer, hidden, start, stop)


@jit_entry
def run_updates(
    chains: Chains,
    state: OptimizerState,
    schedule: UpdateSchedule,
    workspace: Workspace,
    n_row_tasks: int,
    counters: np.ndarray,
) -> None:
    """Run tasks until none is left. `counters` starts at zero and is shared by the threads."""
    n_claimed = get_pointer(counters, (0,))
    n_completed = get_pointer(counters, (1,))
    visible_layer, hidden_layer, visible = chains.visible_layer, chains.hidden_layer, chains.visible
    batch_size = len(chains.lifetimes)
    hidden_start = n_row_tasks
    visible_start = hidden_start + len(hidden_layer.weights)
    final_task = visible_start + len(visible_layer.weights)
    n_spins = 0
    while True:
        ticket = load_atomic(n_claimed)
        if ticket >= len(schedule.seeds) * (final_task + 1):
            return
        update, task = divmod(ticket, final_task + 1)
        phase_start = 0
        for boundary in (hidden_start, visible_start, final_task):
            if task >= boundary:
                phase_start = boundary
        tile = task - phase_start
        if load_atomic(n_completed) < ticket - tile or not try_increment(n_claimed, ticket):
            n_spins += 1
            if n_spins % SPINS_PER_YIELD == 0:
                yield_processor()
            continue

        indices = schedule.indices[schedule.bounds[update] : schedule.bounds[update + 1]]
        n_samples = len(indices)
        step = UpdateStep(
            f32(schedule.learning_rates[update]),
            f32(schedule.momentum),
            f32(schedule.l1 * schedule.penalty_fractions[update]),
            f32(schedule.l2 * schedule.penalty_fractions[update]),
            f32(schedule.ema_rates[update]),
            schedule.is_adaptive,
            schedule.fit_intercept,
        )
        if task < hidden_start:
            start, stop = n_samples * task // n_row_tasks, n_samples * (task + 1) // n_row_tasks
            seed = schedule.seeds[update]
            _run_row_task(
                chains,
                state.inverse_noise,
                schedule.data,
                indices,
                start,
                stop,
                schedule.mean_lifetimes[update],
                seed,
            )
        elif task < visible_start:
            update_hidden_tile(
                hidden_layer, chains.hidden, state, tile, batch_size, n_samples, step
            )
        elif task < final_task:
            update_visible_tile(
                visible_layer,
                hidden_layer,
                visible,
                state,
                workspace,
                tile,
                batch_size,
                n_samples,
                step,
            )
            if chains.has_gaussian:
                update_noise_tile(visible, state, tile, batch_size, n_samples, step)
        else:
            for row in range(len(state.hidden_shifts)):
                for unit in range(len(hidden_layer.bias)):
                    hidden_layer.bias[unit] -= state.hidden_shifts[row, unit]
        increment_atomic(n_completed)
