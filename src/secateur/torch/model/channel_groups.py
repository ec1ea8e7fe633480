"""The dependency graph of structured pruning, derived from a trace.

A *unit* is a smallest set of channels that can only be removed together: a neuron, one channel of
a residual stream in every layer that uses it, an attention head, or one group of a grouped
convolution or GroupNorm. A *channel group* is all units that occur in the same layers. Which units
remain is a Boolean vector over all units, named `is_kept`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from secateur.torch.calibration.batches import Batch
from secateur.torch.model.channel_tracing import (
    REACHES_OUTPUT,
    LayerTrace,
    TensorAxis,
    Trace,
    trace_channels,
)
from secateur.torch.model.label_propagation import NO_LABEL, compress_labels
from secateur.torch.model.layers import Layer, find_layers


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    """Interchangeable units, and the layers that compute and read them."""

    units: Tensor  # sorted
    channels_per_unit: int
    producers: tuple[str, ...]  # layers and embeddings; grouped convolutions are neither
    consumers: tuple[Layer, ...]
    is_residual: bool
    is_attention: bool

    @property
    def width(self) -> int:
        return len(self.units) * self.channels_per_unit


class SizeAttribute(NamedTuple):
    """An integer attribute that equals the length of a traced axis, such as a number of heads."""

    module: nn.Module
    name: str
    units: Tensor  # of each index of that axis


class BlockOutput(NamedTuple):
    """The channel axis of a module's first output."""

    dim: int
    units: Tensor


@dataclass(frozen=True)
class ChannelGraph:
    """The channel groups of a model, and everything whose size depends on them.

    In `axes` and `layers`, labels have been replaced by units.
    """

    unit_count: int
    groups: list[ChannelGroup]
    skipped: dict[str, str]  # the reason, for each layer with outputs that are in no group
    untraced_layers: list[str]  # no traced pass uses them, so their inputs are unknown
    block_outputs: dict[str, BlockOutput]  # by the name of a module with a residual sum
    axes: list[TensorAxis]
    layers: dict[str, LayerTrace]
    attributes: list[SizeAttribute]
    is_channel_statistic: list[bool]
    flops: int  # of the traced batch
    product_flops: Tensor  # of each unit, outside layers: the products in attention

    def make_mask(self, removed_units: Sequence[Tensor]) -> Tensor:
        """Return `is_kept` for the removal of `removed_units`."""
        is_kept = torch.ones(self.unit_count, dtype=torch.bool)
        for units in removed_units:
            is_kept[units] = False
        return is_kept

    def get_kept_outputs(self, is_kept: Tensor) -> dict[str, Tensor]:
        """Return the indices of the remaining output channels of each layer."""
        return {name: is_kept[layer.outputs].nonzero()[:, 0] for name, layer in self.layers.items()}


def build_channel_graph(
    model: nn.Module, batch: Batch, frozen: Mapping[str, str], branch_batches: Sequence[Batch] = ()
) -> ChannelGraph:
    """Trace `model` on `batch`. `frozen` maps the layers that must keep their shape to a reason.

    `branch_batches` add only constraints: the channels that they couple or freeze.
    """
    layers = find_layers(model)
    trace = trace_channels(model, layers, batch)
    for branch_batch in branch_batches:
        branch = trace_channels(model, layers, branch_batch)  # it assigns the same labels
        trace.propagator.links += branch.propagator.links
        trace.used_layers |= branch.used_layers
        for reason, frozen_labels in branch.propagator.frozen.items():
            trace.propagator.frozen[reason] += frozen_labels
    unit_of = _assign_units(trace)
    unit_count = int(unit_of.max()) + 1
    traced_layers = {
        name: replace(layer, inputs=unit_of[layer.inputs], outputs=unit_of[layer.outputs])
        for name, layer in trace.layers.items()
    }
    frozen_units = {
        reason: _collect_units(labels, unit_of)
        for reason, labels in trace.propagator.frozen.items()
    }
    for name in frozen:
        units = torch.cat([traced_layers[name].inputs, traced_layers[name].outputs])
        frozen_units[f'it shares channels with "{name}"'] = units
    groups, skipped = _GroupBuilder(
        trace, unit_of, layers, traced_layers, frozen_units
    ).build_groups()
    product_flops = torch.zeros(unit_count, dtype=torch.float64)
    for labels, flops in trace.products:
        product_flops += unit_of[labels].flatten().bincount(minlength=unit_count) * (
            flops / labels.numel()
        )
    return ChannelGraph(
        unit_count=unit_count,
        groups=groups,
        skipped=skipped | dict(frozen),
        untraced_layers=[name for name in layers if name not in trace.used_layers],
        block_outputs=_find_block_outputs(trace, unit_of),
        axes=[axis._replace(labels=unit_of[axis.labels]) for axis in trace.axes],
        layers=traced_layers,
        attributes=_find_size_attributes(trace, unit_of, groups),
        is_channel_statistic=trace.propagator.is_channel_statistic,
        flops=trace.flops,
        product_flops=product_flops,
    )


def _assign_units(trace: Trace) -> Tensor:
    """Return the unit of each label: the connected components of the links."""
    label_count = trace.propagator.label_count
    links = torch.cat([torch.empty(2, 0, dtype=torch.long), *trace.propagator.links], dim=1)
    is_active = links >= trace.propagator.first_active_label
    is_mixed = is_active[0] != is_active[1]
    sources, targets = links[:, ~is_mixed].numpy()
    adjacency = coo_array((np.ones(len(sources)), (sources, targets)), (label_count, label_count))
    components = torch.from_numpy(connected_components(adjacency, directed=False)[1]).long()

    # A passive component joins the one unit that it meets. If it meets several, it is never sliced.
    passive, active = components[links[:, is_mixed].sort(dim=0).values]
    unattached = torch.full((label_count,), int(components[NO_LABEL]))
    lowest = unattached.scatter_reduce(0, passive, active, "amin", include_self=False)
    highest = unattached.scatter_reduce(0, passive, active, "amax", include_self=False)
    passive_labels = slice(trace.propagator.first_active_label)
    attached = lowest.where(lowest == highest, unattached)
    components[passive_labels] = attached[components[passive_labels]]
    return components


def _collect_units(labels: Sequence[Tensor], unit_of: Tensor) -> Tensor:
    flattened = [torch.empty(0, dtype=torch.int32), *(tensor.flatten() for tensor in labels)]
    return unit_of[torch.cat(flattened)].unique()


class _GroupBuilder:
    """Partitions the units by the layers that they occur in."""

    def __init__(
        self,
        trace: Trace,
        unit_of: Tensor,
        layers: dict[str, Layer],
        traced_layers: dict[str, LayerTrace],
        frozen_units: dict[str, Tensor],
    ) -> None:
        self.layers = layers
        self.output_layers = trace.output_layers
        self.call_indices = {name: layer.call_index for name, layer in traced_layers.items()}
        self.summed = _collect_units(trace.propagator.summed, unit_of)
        self.multiplied = _collect_units(trace.propagator.multiplied, unit_of)
        # The units of each (role, name), with one entry per channel.
        self.members = {("output", name): unit_of[x] for name, x in trace.embeddings.items()}
        for name, layer in traced_layers.items():
            self.members["input", name] = layer.inputs
            self.members["output", name] = layer.outputs
        self.members |= {("frozen", reason): x.unique() for reason, x in frozen_units.items()}

    def build_groups(self) -> tuple[list[ChannelGroup], dict[str, str]]:
        """Return the groups in the order of their first consumers, and the skipped layers."""
        groups = []
        skipped: dict[str, str] = {}
        for units, channel_counts in self._partition_units():
            names: dict[str, list[str]] = {"input": [], "output": [], "frozen": []}
            for role, name in channel_counts:
                names[role].append(name)
            producers = [name for name in names["output"] if not self._is_grouped(name)]
            consumers = [name for name in names["input"] if not self._is_grouped(name)]
            # A channel that is used on its own, such as a single logit, has lost its label.
            if not consumers and not names["frozen"] and self.output_layers.intersection(producers):
                names["frozen"].append(REACHES_OUTPUT)
            if reason := _find_obstacle(units, producers, consumers, names["frozen"]):
                skipped |= {name: reason for name in names["output"] if name in self.layers}
                continue
            consumers.sort(key=self.call_indices.__getitem__)
            last_write = max(self.call_indices.get(name, -1) for name in producers)
            is_updated = self.call_indices[consumers[0]] < last_write
            group = ChannelGroup(
                units=units,
                channels_per_unit=min(
                    count for (_, name), count in channel_counts.items() if name in self.layers
                ),
                producers=tuple(producers),
                consumers=tuple(self.layers[name] for name in consumers),
                is_residual=is_updated and bool(torch.isin(units, self.summed).any()),
                is_attention=bool(torch.isin(units, self.multiplied).any()),
            )
            groups.append(group)
        return sorted(groups, key=lambda x: self.call_indices[x.consumers[0].name]), skipped

    def _is_grouped(self, name: str) -> bool:
        return name in self.layers and self.layers[name].groups > 1

    def _partition_units(self) -> Iterator[tuple[Tensor, dict[tuple[str, str], int]]]:
        """Yield sets of units that have the same number of channels in every member."""
        channel_counts: dict[int, dict[tuple[str, str], int]] = {}
        for key, units in self.members.items():
            distinct, counts = units.unique(return_counts=True)
            for unit, count in zip(distinct.tolist(), counts.tolist(), strict=True):
                channel_counts.setdefault(unit, {})[key] = count
        partition: dict[tuple[tuple[tuple[str, str], int], ...], list[int]] = {}
        for unit in sorted(channel_counts):
            partition.setdefault(tuple(channel_counts[unit].items()), []).append(unit)
        for signature, unit_list in partition.items():
            yield torch.tensor(unit_list), dict(signature)


def _find_obstacle(
    units: Tensor, producers: list[str], consumers: list[str], frozen_reasons: list[str]
) -> str | None:
    if frozen_reasons:
        return frozen_reasons[0]
    if not producers:
        return "its channels come from the model's input"
    if len(units) == 1:
        return "its channels form a single unit, as in a softmax or one key-value head"
    if not consumers:
        return "no layer consumes its channels"
    return None


def _find_block_outputs(trace: Trace, unit_of: Tensor) -> dict[str, BlockOutput]:
    outputs = {}
    for name, labels in trace.block_outputs.items():
        units = compress_labels(unit_of[labels])
        if units.numel() in units.shape and units.numel() > 1:
            outputs[name] = BlockOutput(units.shape.index(units.numel()), units.flatten())
    return outputs


def _find_size_attributes(
    trace: Trace, unit_of: Tensor, groups: Sequence[ChannelGroup]
) -> list[SizeAttribute]:
    is_prunable = torch.zeros(len(unit_of), dtype=torch.bool)
    for group in groups:
        is_prunable[group.units] = True
    attributes: dict[tuple[nn.Module, str], SizeAttribute] = {}
    for module, labels in trace.size_uses:
        units = compress_labels(unit_of[labels]).squeeze()
        if units.ndim == 1 and is_prunable[units].any():
            for name, value in vars(module).items():
                if type(value) is int and value == len(units):
                    attributes.setdefault((module, name), SizeAttribute(module, name, units))
    return list(attributes.values())
