"""Removal of units from a model, and its verification by a trial.

A removal is correct if every layer of the resized model computes what it computes in the original
model when the consumers receive zeros for the removed channels. Normalization over channels would
differ, so the trial replays the original model's statistics.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from secateur.torch.calibration.batches import Batch, is_out_of_memory, iterate_tensors
from secateur.torch.model.channel_groups import ChannelGraph, ChannelGroup, SizeAttribute
from secateur.torch.model.decompositions import decompose_fused_operations
from secateur.torch.model.label_propagation import STATISTICS, align_vector
from secateur.torch.model.layers import Layer, find_layers, subsample_indices
from secateur.torch.model.offloading import get_device
from secateur.torch.model.preparation import fork_random_state
from secateur.torch.model.resizing import revert_resizing, set_size_attribute, substitute_tensors

TRIAL_SAMPLES = 32  # positions that are compared in each layer call
TF32_TOLERANCE = 0.01  # relative; a GPU may use TF32, with 10 mantissa bits, for float32
MAX_ATTRIBUTE_TRIALS = 32  # all subsets of five attributes

type AttributeKey = tuple[type[nn.Module], str]


class _Reference(NamedTuple):
    """What the original model computes with masked channels."""

    activations: list[Tensor]
    statistics: list[list[Tensor]]


class ChannelRemover:
    """Resizes `model`, and learns by trial which of its attributes must follow."""

    def __init__(self, model: nn.Module, graph: ChannelGraph, batch: Batch) -> None:
        self.model = model
        self.graph = graph
        self.batch = batch
        # An attribute may equal a size by coincidence, as a sliding window of 4,096 does. So by
        # default only numbers of heads are updated. These are the exceptions that trials required.
        self.toggled_attributes: set[AttributeKey] = set()

    def slice_tensors(self, is_kept: Tensor) -> dict[Tensor, Tensor]:
        """Return the new value of each tensor that changes shape."""
        sliced: dict[Tensor, Tensor] = {}
        for tensor, dim, units in self.graph.axes:
            if not (mask := is_kept[units]).all():
                indices = mask.nonzero()[:, 0].to(tensor.device)
                sliced[tensor] = sliced.get(tensor, tensor.detach()).index_select(dim, indices)
        return sliced

    def remove_units(self, is_kept: Tensor) -> None:
        substitute_tensors(self.model, self.slice_tensors(is_kept))
        for module, name, units in self._find_candidate_attributes(is_kept):
            size = int(is_kept[units].sum())
            is_toggled = (type(module), name) in self.toggled_attributes
            if name.endswith("heads") != is_toggled and getattr(module, name) != size:
                set_size_attribute(module, name, size, get_device(self.model))

    def find_failing_groups(self, removals: Mapping[ChannelGroup, Tensor]) -> list[ChannelGroup]:
        """Return groups without which the removal of the given units passes the trial."""
        remaining = dict(removals)
        while remaining:
            toggled_count = len(self.toggled_attributes)
            failing = self._search_groups_by_bisection(remaining)
            if not failing and len(self.toggled_attributes) == toggled_count:
                break
            for group in failing:
                del remaining[group]
        return [group for group in removals if group not in remaining]

    def _search_groups_by_bisection(
        self, removals: Mapping[ChannelGroup, Tensor]
    ) -> list[ChannelGroup]:
        is_kept = self.graph.make_mask(list(removals.values()))
        reference = self._run_masked(is_kept)
        if self._is_close_to_reference(is_kept, reference):
            return []
        groups = list(removals)
        if len(groups) == 1:
            return [] if self._search_attributes(is_kept, reference) else groups
        toggled_count = len(self.toggled_attributes)
        halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
        failing = [
            group
            for half in halves
            for group in self._search_groups_by_bisection(
                {group: removals[group] for group in half}
            )
        ]
        if failing or len(self.toggled_attributes) > toggled_count:
            return failing
        return halves[1]  # the halves only fail together

    def _find_candidate_attributes(self, is_kept: Tensor) -> Iterator[SizeAttribute]:
        return (x for x in self.graph.attributes if not is_kept[x.units].all())

    def _search_attributes(self, is_kept: Tensor, reference: _Reference) -> bool:
        """Look for a smallest set of attributes that, toggled, makes the trial pass."""
        known = self.toggled_attributes
        candidates = self._find_candidate_attributes(is_kept)
        keys = dict.fromkeys((type(module), name) for module, name, _ in candidates)
        untried = [key for key in keys if key not in known]
        subsets = chain.from_iterable(combinations(untried, n + 1) for n in range(len(untried)))
        for subset in islice(subsets, MAX_ATTRIBUTE_TRIALS):
            self.toggled_attributes = known | set(subset)
            if self._is_close_to_reference(is_kept, reference):
                return True
        self.toggled_attributes = known
        return False

    def _run_masked(self, is_kept: Tensor) -> _Reference:
        """Return the activations and channel statistics of the model with masked inputs."""
        statistics = _StatisticsReplay(self.graph.is_channel_statistic)
        with ExitStack() as hooks:
            for name, layer in find_layers(self.model).items():
                if not (mask := is_kept[self.graph.layers[name].inputs]).all():
                    hook = partial(_mask_input, layer, mask)
                    hooks.enter_context(layer.module.register_forward_pre_hook(hook))
            activations = self._record_activations(statistics, self.graph.get_kept_outputs(is_kept))
        return _Reference(activations, statistics.recorded)

    def _is_close_to_reference(self, is_kept: Tensor, reference: _Reference) -> bool:
        replay = _StatisticsReplay(self.graph.is_channel_statistic, reference.statistics)
        with revert_resizing(self.model):
            self.remove_units(is_kept)
            try:
                actual = self._record_activations(replay, {})
            except Exception as error:  # model code rejects a size with any exception type
                if is_out_of_memory(error):
                    raise
                return False
        parameter = next(self.model.parameters())
        tolerance = 2 * torch.finfo(parameter.dtype).eps ** 0.5
        if parameter.device.type != "cpu":
            tolerance = max(tolerance, TF32_TOLERANCE)
        expected = reference.activations
        return len(actual) == len(expected) and all(
            new.shape == old.shape and not (new - old).norm() > tolerance * old.norm()
            for new, old in zip(actual, expected, strict=True)
        )

    def _record_activations(
        self, mode: TorchDispatchMode, channels: Mapping[str, Tensor]
    ) -> list[Tensor]:
        """Return samples of the `channels` of each layer's output, then the model's outputs."""
        activations: list[Tensor] = []

        def record_output(layer: Layer, _: nn.Module, __: object, output: object) -> None:
            if isinstance(output, Tensor):
                by_channel = output.movedim(layer.get_channel_axis(output), -1)
                rows = by_channel.reshape(-1, by_channel.shape[-1])
                rows = rows[subsample_indices(torch.arange(len(rows)), TRIAL_SAMPLES)]
                indices = channels.get(layer.name)
                is_sliced = indices is not None and len(indices) < len(traced[layer.name].outputs)
                activations.append((rows[:, indices] if is_sliced else rows).float())

        traced = self.graph.layers
        with ExitStack() as stack:
            for layer in find_layers(self.model).values():
                hook = partial(record_output, layer)
                stack.enter_context(layer.module.register_forward_hook(hook))
            # Some models draw random numbers in evaluation mode too.
            stack.enter_context(fork_random_state(self.model))
            with decompose_fused_operations(), mode:
                result = self.batch.run_forward(self.model)
        return activations + [tensor.float() for tensor in iterate_tensors(result)]


def _mask_input(layer: Layer, mask: Tensor, _: nn.Module, args: Any) -> Any:
    if not args:
        return None
    layer_input, *others = args
    mask = align_vector(mask, layer_input, layer.get_channel_axis(layer_input))
    return layer_input.where(mask.to(layer_input.device), 0), *others


class _StatisticsReplay(TorchDispatchMode):
    """Records the statistics over all channels or, given a recording, substitutes them."""

    def __init__(
        self, is_channel_statistic: list[bool], replayed: Iterable[list[Tensor]] = ()
    ) -> None:
        super().__init__()
        self.flags = iter(is_channel_statistic)
        self.replayed = iter(replayed)
        self.recorded: list[list[Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in STATISTICS and next(self.flags, False):
            values = list(iterate_tensors(result))
            self.recorded.append([value.clone() for value in values])
            for value, replayed in zip(values, next(self.replayed, values), strict=True):
                value.copy_(replayed)
        return result
