"""How many units each channel group loses, and the rank of each factorized layer."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from secateur.torch.model.channel_groups import ChannelGraph, ChannelGroup
from secateur.torch.model.layers import Layer
from secateur.torch.solvers.flops_model import FlopsModel, Sizes, compute_rank_flops

# With multiple_of="auto": the vector width of AVX2 in float32, and the alignment of tensor cores
# in half precision. Narrower groups would have too few possible widths.
AUTO_MULTIPLE = 8
MIN_AUTO_ALIGNED_WIDTH = 32
MAX_WIDTH_CHOICES = 128  # per group, which bounds the number of allocation steps

type Multiple = int | Literal["auto"]


def list_kept_counts(group: ChannelGroup, multiple_of: Multiple) -> list[int]:
    """Return the permitted numbers of remaining units, in descending order from all of them."""
    if multiple_of == "auto":
        multiple_of = AUTO_MULTIPLE if group.width >= MIN_AUTO_ALIGNED_WIDTH else 1
    stride = multiple_of // math.gcd(multiple_of, group.channels_per_unit)
    return [len(group.units), *reversed(range(stride, len(group.units), stride))]


def round_kept_count(group: ChannelGroup, fraction: float, multiple_of: Multiple) -> int:
    """Return the permitted number of remaining units that is closest to removing `fraction`."""
    target = round(len(group.units) * (1 - fraction))
    return min(list_kept_counts(group, multiple_of), key=lambda count: abs(count - target))


class Allocation(NamedTuple):
    kept_counts: dict[ChannelGroup, int]
    ranks: dict[Layer, int]  # of the layers to factorize


def list_ranks(graph: ChannelGraph, layer: Layer, multiple_of: Multiple) -> list[int]:
    """Return the permitted ranks at which `layer` is faster if factorized, in ascending order."""
    flops = compute_rank_flops(graph.layers[layer.name], layer)
    stride = AUTO_MULTIPLE if multiple_of == "auto" else multiple_of
    ranks = list(
        range(stride, math.ceil(graph.layers[layer.name].flops / max(sum(flops), 1)), stride)
    )
    return ranks[:: max(1, math.ceil(len(ranks) / MAX_WIDTH_CHOICES))]


def allocate_sizes(
    graph: ChannelGraph,
    unit_losses: Mapping[ChannelGroup, Tensor],
    rank_losses: Mapping[Layer, Mapping[int, float]],
    flops_reduction: float,
    multiple_of: Multiple,
) -> Allocation:
    """Lower the width or rank with the least loss per FLOP, until the FLOPs are reduced enough.

    `unit_losses` has the loss from each unit of a group, in the order of removal. `rank_losses` has
    a layer's loss at each permitted rank. The caller checks that `flops_reduction` can be reached.
    """
    groups, layers = list(unit_losses), list(rank_losses)
    flops_model = FlopsModel(graph, groups, layers)
    time_model = FlopsModel(graph, groups, layers, with_overhead=True)
    schedules = [_make_schedule(group, unit_losses[group], multiple_of) for group in groups]
    rank_choices = _RankChoices(time_model, list(rank_losses.values()))
    sizes = flops_model.make_sizes(flops_model.unit_counts.tolist())
    while (missing := flops_reduction - flops_model.compute_reduction(sizes)) > 0:
        unit_flops = np.maximum(time_model.compute_unit_flops(sizes), 1)
        ratios = {i: x[-1][1] / unit_flops[i] for i, x in enumerate(schedules) if x}
        best = min(ratios, key=ratios.__getitem__, default=None)
        rank_step = rank_choices.find_best_step(sizes, missing * graph.flops)
        if rank_step and (best is None or rank_step.ratio < ratios[best]):
            sizes.ranks[rank_step.layer_index] = rank_step.rank
        elif best is not None:
            sizes.kept_counts[best], _ = schedules[best].pop()
            _clear_slower_ranks(time_model, sizes)
        else:
            break
    ranks = sizes.ranks[flops_model.layer_indices].tolist()
    return Allocation(
        dict(zip(groups, sizes.kept_counts.tolist(), strict=True)),
        {layer: rank for layer, rank in zip(layers, ranks, strict=True) if rank},
    )


def compute_reduction(graph: ChannelGraph, allocation: Allocation) -> float:
    """Return the fraction of FLOPs that is saved, leaving out ranks that would save no time."""
    kept_counts, ranks = allocation
    flops_model = FlopsModel(graph, list(kept_counts), list(ranks))
    sizes = flops_model.make_sizes(list(kept_counts.values()), list(ranks.values()))
    _clear_slower_ranks(
        FlopsModel(graph, list(kept_counts), list(ranks), with_overhead=True), sizes
    )
    return flops_model.compute_reduction(sizes)


def _clear_slower_ranks(time_model: FlopsModel, sizes: Sizes) -> None:
    """Undo the factorization of each layer that has become too narrow to gain from it."""
    dense_flops, rank_flops = time_model.compute_layer_flops(sizes.kept_counts)
    sizes.ranks[sizes.ranks * rank_flops >= dense_flops] = 0


class _RankStep(NamedTuple):
    ratio: float  # of the added loss to the saved FLOPs
    layer_index: int
    rank: int


class _RankChoices:
    """Every permitted (layer, rank), as flat arrays."""

    def __init__(self, model: FlopsModel, rank_losses: Sequence[Mapping[int, float]]) -> None:
        self.model = model
        counts = [len(losses) for losses in rank_losses]
        self.layer_indices = np.repeat(np.array(model.layer_indices, dtype=np.int64), counts)
        self.ranks = np.array([rank for losses in rank_losses for rank in losses])
        self.losses = np.array([loss for losses in rank_losses for loss in losses.values()])

    def find_best_step(self, sizes: Sizes, missing_flops: float) -> _RankStep | None:
        """Return the best change of one rank. FLOPs beyond `missing_flops` count for nothing."""
        indices = self.layer_indices
        dense_flops, rank_flops = self.model.compute_layer_flops(sizes.kept_counts)
        current_flops = np.where(sizes.ranks > 0, sizes.ranks * rank_flops, dense_flops)
        saved = np.minimum(current_flops[indices] - self.ranks * rank_flops[indices], missing_flops)
        is_current = self.ranks == sizes.ranks[indices]
        current_losses = np.zeros_like(current_flops)
        current_losses[indices[is_current]] = self.losses[is_current]
        candidates = np.flatnonzero(saved > 0)
        if not len(candidates):
            return None
        ratios = (self.losses - current_losses[indices])[candidates] / saved[candidates]
        best = candidates[ratios.argmin()]
        return _RankStep(float(ratios.min()), int(indices[best]), int(self.ranks[best]))


def _make_schedule(
    group: ChannelGroup, loss_increases: Tensor, multiple_of: Multiple
) -> list[tuple[int, float]]:
    """Return each (remaining units, mean loss per unit of that step), with the first step last."""
    counts = list_kept_counts(group, multiple_of)
    counts = sorted({*counts[:: math.ceil(len(counts) / MAX_WIDTH_CHOICES)], counts[-1]})
    by_rank = loss_increases.flip(0)  # from the last unit that may be removed
    return [
        (count, float(by_rank[count - counts[0] : previous - counts[0]].mean()))
        for count, previous in pairwise(counts)
    ]
