"""Sequential layer-wise reconstruction.

Each layer is fitted from the inputs that the pruned model gives it to the teacher's outputs, so it
also compensates for the error of the layers before it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

from secateur.torch.calibration.batches import Batch
from secateur.torch.calibration.statistics import LayerStatistics
from secateur.torch.calibration.suspended_forward import SuspendedForward, register_breakpoints
from secateur.torch.model.layers import Layer, subsample_indices
from secateur.torch.model.offloading import get_device
from secateur.torch.solvers.least_squares import Regression
from secateur.utils.errors import InputError

# Tuned: more samples than these hardly change a layer's solution.
SAMPLES_PER_COLUMN = 32
MIN_SAMPLE_LIMIT = 16_384
# Tuned: the fraction of a residual stream's error that a layer adding to the stream compensates.
RESIDUAL_CORRECTION = 0.5

type Solver = Callable[[LayerStatistics, Regression], Tensor]


class _ForwardPair(NamedTuple):
    """One batch in the pruned model and in its teacher."""

    student: SuspendedForward
    teacher: SuspendedForward

    def is_aligned(self, layer: Layer) -> bool:
        """Return whether both are at `layer` with equally many samples. Channels may differ."""
        student, teacher = self.student.breakpoint, self.teacher.breakpoint
        if student is None or teacher is None or student.name != teacher.name:
            return False
        axis = layer.get_channel_axis(student.input)
        return student.input.select(axis, 0).shape == teacher.input.select(axis, 0).shape

    def resume_both(self, name: str) -> bool:
        student, teacher = self.student.resume_until({name}), self.teacher.resume_until({name})
        return student is not None and teacher is not None


def reconstruct_layers(
    model: nn.Module,
    teacher: nn.Module,
    batches: Sequence[Batch],
    layers: Sequence[LayerStatistics],
    solve: Solver,
    output_indices: Mapping[str, Tensor] | None = None,
) -> None:
    """Set the weights of each layer, in order, to the result of `solve`, and refit its bias.

    For a layer that has lost output channels, `output_indices` gives those of the teacher's that
    remain.
    """
    device = get_device(model)
    names = [statistics.layer.name for statistics in layers]
    streams = {statistics.residual for statistics in layers if statistics.residual}
    with (
        register_breakpoints(model, names, after=False, save_inputs=streams),
        register_breakpoints(teacher, names, after=True, save_inputs=streams),
        _open_pairs(model, teacher, batches) as pairs,
    ):
        for index, statistics in enumerate(layers):
            layer = statistics.layer
            limit = max(MIN_SAMPLE_LIMIT, SAMPLES_PER_COLUMN * layer.shape[2]) // len(batches) + 1
            _resume_until(pairs, set(names[index:]))

            regression = Regression(layer.get_weights().to(device), statistics.has_offset)
            channels = (output_indices or {}).get(layer.name)
            if statistics.is_repeated:  # its later calls come after the breakpoints of `pairs`
                for batch in batches:
                    with _open_pairs(model, teacher, [batch]) as (pair,):
                        while pair.resume_both(layer.name):
                            _accumulate_samples(statistics, [pair], regression, limit, channels)
            else:
                _accumulate_samples(statistics, pairs, regression, limit, channels)
            for forward in chain(*pairs):
                forward.saved_inputs.pop(statistics.residual or "", None)
            if not regression.is_finite():
                raise make_non_finite_error(f'The activations at "{layer.name}"')
            with torch.autocast(device.type, enabled=False):
                _apply_solution(statistics, regression, solve(statistics, regression))


def get_reconstructed_tensors(statistics: LayerStatistics) -> list[Tensor]:
    """Return the tensors that `reconstruct_layers` may change for one layer."""
    tensors = statistics.layer.get_parameters()
    if statistics.norm is not None and statistics.norm.running_mean is not None:
        tensors.append(statistics.norm.running_mean)
    return tensors


def select_channels(layer: Layer, output: Tensor, channels: Tensor | None) -> Tensor:
    """Return the given channels of the teacher's `output`, or all if `channels` is None."""
    if channels is None:
        return output
    return output.index_select(layer.get_channel_axis(output), channels.to(output.device))


def make_non_finite_error(subject: str) -> InputError:
    return InputError(
        f"{subject} are NaN or infinite. Check the calibration data and the weights, "
        "or use float32 if half precision overflows."
    )


@contextmanager
def _open_pairs(
    model: nn.Module, teacher: nn.Module, batches: Sequence[Batch]
) -> Iterator[list[_ForwardPair]]:
    with ExitStack() as stack:
        yield [
            _ForwardPair(
                stack.enter_context(closing(SuspendedForward(model, batch))),
                stack.enter_context(closing(SuspendedForward(teacher, batch))),
            )
            for batch in batches
        ]


def _resume_until(pairs: list[_ForwardPair], unsolved: set[str]) -> None:
    for forward in chain(*pairs):
        if forward.breakpoint is None or forward.breakpoint.name not in unsolved:
            forward.resume_until(unsolved)


def _accumulate_samples(
    statistics: LayerStatistics,
    pairs: list[_ForwardPair],
    regression: Regression,
    limit: int,
    channels: Tensor | None,
) -> None:
    layer = statistics.layer
    pairs = [
        pair for pair in pairs if (call := pair.student.breakpoint) and call.name == layer.name
    ]
    # With data-dependent routing, the two models send different tokens to a layer.
    is_aligned = not layer.is_routed and all(pair.is_aligned(layer) for pair in pairs)
    for student, teacher in pairs:
        assert student.breakpoint
        layer_input = student.breakpoint.input
        if is_aligned and teacher.breakpoint:
            assert teacher.breakpoint.output is not None
            output = select_channels(layer, teacher.breakpoint.output, channels)
        else:
            output = layer.module.forward(layer_input)
        indices = subsample_indices(student.get_unpadded_indices(layer, output), limit)
        targets = layer.gather_outputs(output, indices)
        stream = student.saved_inputs.get(statistics.residual or "")
        dense = teacher.saved_inputs.get(statistics.residual or "")
        if dense is not None and is_aligned:
            dense = select_channels(layer, dense, channels)
        if stream is not None and dense is not None and stream.shape == dense.shape == output.shape:
            error = layer.gather_outputs(dense, indices) - layer.gather_outputs(stream, indices)
            targets += RESIDUAL_CORRECTION * error
        regression.add_samples(layer.gather_inputs(layer_input, indices), targets)


def _apply_solution(statistics: LayerStatistics, regression: Regression, weights: Tensor) -> None:
    statistics.layer.set_weights(weights)
    if not statistics.has_offset or not regression.count:
        return
    offset = regression.compute_bias(weights).flatten()
    if statistics.layer.module.bias is not None:
        statistics.layer.module.bias.detach().copy_(offset)
    elif statistics.norm is not None and statistics.norm.running_mean is not None:
        running_mean = statistics.norm.running_mean
        running_mean.sub_(offset.to(running_mean.device))
