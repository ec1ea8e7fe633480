"""The FLOPs of a model, as a function of its widths and ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from secateur.torch.model.channel_groups import ChannelGraph, ChannelGroup
from secateur.torch.model.channel_tracing import LayerTrace
from secateur.torch.model.factorization import get_factor_sides
from secateur.torch.model.layers import Layer

# The time to write an activation, transform it and read it again, in FLOPs. Counting it prefers the
# removals that save time, and leaves small layers unfactorized. Convolutions also reorder their
# inputs and outputs. Tuned on the latency of ResNet-18 on a CPU.
ACTIVATION_OVERHEAD = 128
CONVOLUTION_ACTIVATION_OVERHEAD = 768

type Counts = NDArray[np.int64]
type Floats = NDArray[np.float64]


class Sizes(NamedTuple):
    """The units left in each group, and the rank of each traced layer (0 if not factorized)."""

    kept_counts: Counts
    ranks: Counts


class RankFlops(NamedTuple):
    """The cost of one unit of rank in a factorized layer."""

    first: int
    second: int
    overhead: int  # of the activations between the factors


def compute_rank_flops(traced: LayerTrace, layer: Layer) -> RankFlops:
    first_side, second_side = get_factor_sides(layer)
    return RankFlops(
        2 * first_side * traced.projection_sample_count,
        2 * second_side * traced.sample_count,
        _get_overhead(traced) * traced.projection_sample_count,
    )


def _get_overhead(traced: LayerTrace) -> int:
    return CONVOLUTION_ACTIVATION_OVERHEAD if traced.is_convolution else ACTIVATION_OVERHEAD


class FlopsModel:
    """The FLOPs of the traced batch, or with `with_overhead` its estimated time in FLOPs.

    Only `groups` may lose units, and only `factorizable` layers may have a rank.
    """

    def __init__(
        self,
        graph: ChannelGraph,
        groups: Sequence[ChannelGroup],
        factorizable: Sequence[Layer] = (),
        with_overhead: bool = False,
    ) -> None:
        self.total = graph.flops
        self.unit_counts = np.array([len(group.units) for group in groups], dtype=np.int64)
        self.layer_indices = [list(graph.layers).index(layer.name) for layer in factorizable]
        group_index = torch.full((graph.unit_count,), len(groups))
        for index, group in enumerate(groups):
            group_index[group.units] = index

        def compute_fractions(units: Tensor) -> Floats:
            counts = group_index[units].bincount(minlength=len(groups) + 1)
            return counts[:-1].numpy() / len(units)

        layers = list(graph.layers.values())
        self.layer_flops = np.array([layer.flops for layer in layers], dtype=float)
        self.output_overhead = with_overhead * np.array(
            [_get_overhead(layer) * layer.sample_count * len(layer.outputs) for layer in layers]
        )
        # The fraction of each layer's outputs and inputs in each group, (layers, groups). The cost
        # of a grouped convolution is linear in its number of groups.
        self.output_fractions = np.array([compute_fractions(layer.outputs) for layer in layers])
        self.input_fractions = np.array([compute_fractions(layer.inputs) for layer in layers])
        self.input_fractions[[layer.is_grouped for layer in layers]] = 0
        self.product_flops = np.array([float(graph.product_flops[x.units].sum()) for x in groups])

        rank_flops = np.zeros((len(layers), len(RankFlops._fields)))
        for index, layer in zip(self.layer_indices, factorizable, strict=True):
            rank_flops[index] = compute_rank_flops(layers[index], layer)
        self.first_flops, self.second_flops, overhead = rank_flops.T
        self.rank_overhead = with_overhead * overhead

    def make_sizes(self, kept_counts: Sequence[int], ranks: Sequence[int] = ()) -> Sizes:
        """Return the sizes for the `ranks` of the factorizable layers, by default all 0."""
        all_ranks = np.zeros(len(self.layer_flops), dtype=np.int64)
        all_ranks[self.layer_indices[: len(ranks)]] = ranks
        return Sizes(np.array(kept_counts, dtype=np.int64), all_ranks)

    def compute_reduction(self, sizes: Sizes) -> float:
        """Return the fraction of all FLOPs that is saved."""
        dense_flops, rank_flops = self.compute_layer_flops(sizes.kept_counts)
        remaining = np.where(sizes.ranks > 0, sizes.ranks * rank_flops, dense_flops)
        removed = 1 - sizes.kept_counts / self.unit_counts
        saved = (self.layer_flops - remaining).sum() + self.product_flops @ removed
        return float(saved / self.total)

    def compute_layer_flops(self, kept_counts: Counts) -> tuple[Floats, Floats]:
        """Return each layer's FLOPs if it is not factorized, and per unit of rank if it is."""
        outputs, inputs = self._compute_kept_fractions(kept_counts)
        rank_flops = self.first_flops * inputs + self.second_flops * outputs + self.rank_overhead
        return self.layer_flops * outputs * inputs, rank_flops

    def compute_unit_flops(self, sizes: Sizes) -> Floats:
        """Return the marginal FLOPs of one unit of each group."""
        outputs, inputs = self._compute_kept_fractions(sizes.kept_counts)
        ranks = sizes.ranks
        by_output = np.where(ranks > 0, ranks * self.second_flops, self.layer_flops * inputs)
        by_input = np.where(ranks > 0, ranks * self.first_flops, self.layer_flops * outputs)
        layer_flops = (by_output + self.output_overhead) @ self.output_fractions
        layer_flops += by_input @ self.input_fractions
        return (layer_flops + self.product_flops) / self.unit_counts

    def _compute_kept_fractions(self, kept_counts: Counts) -> tuple[Floats, Floats]:
        removed = 1 - kept_counts / self.unit_counts
        return 1 - self.output_fractions @ removed, 1 - self.input_fractions @ removed
