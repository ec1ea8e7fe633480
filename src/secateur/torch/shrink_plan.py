"""Which units `shrink` removes, and which layers it factorizes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from secateur.torch.calibration.unit_ranking import Ranking
from secateur.torch.huggingface.configs import Setting, WidthChange, find_config_settings
from secateur.torch.model.channel_groups import ChannelGroup
from secateur.torch.model.channel_removal import ChannelRemover
from secateur.torch.model.factorization import find_failing_layers
from secateur.torch.model.layers import Layer
from secateur.torch.solvers.flops_model import FlopsModel
from secateur.torch.solvers.width_allocation import (
    Allocation,
    Multiple,
    allocate_sizes,
    compute_reduction,
    list_kept_counts,
    list_ranks,
    round_kept_count,
)
from secateur.torch.summary import format_skipped, make_no_layers_error
from secateur.utils.errors import InputError

FRACTION_BISECTIONS = 20

NOT_RESIZABLE = "the model's forward depends on its width or on the order of its channels"
NOT_IN_CONFIG = "the config has no setting for its width"
TOO_NARROW = "rounding its width leaves no channel to remove"
NEEDS_BUDGET = "residual channels and attention heads are removed with `flops_reduction`"
TOO_SALIENT = "other channels cost less error per FLOP"


class ShrinkPlan(NamedTuple):
    removals: dict[ChannelGroup, Tensor]  # the units to remove
    ranks: dict[Layer, int]  # of the layers to factorize

    @property
    def allocation(self) -> Allocation:
        kept_counts = {group: len(group.units) - len(x) for group, x in self.removals.items()}
        return Allocation(kept_counts, self.ranks)


class ShrinkPlanner:
    """Narrows the candidate groups down, and records why each of the others is left out.

    The constructor raises `InputError` for a request that cannot be met, before any calibration.
    """

    def __init__(
        self,
        remover: ChannelRemover,
        factorizable: Sequence[Layer],
        fraction: float | None,
        flops_reduction: float | None,
        multiple_of: Multiple,
        update_config: bool | str,
    ) -> None:
        self.remover = remover
        self.graph = remover.graph
        self.flops_reduction = flops_reduction
        self.multiple_of = 1 if multiple_of == "auto" and fraction else multiple_of
        self.groups = list(self.graph.groups)
        self.skipped = dict(self.graph.skipped)
        self.settings: list[Setting] = []
        # The remaining units of each group, or None if they are allocated by saliency.
        self.kept_counts: dict[ChannelGroup, int] | None = None
        self.permitted_ranks = {
            layer: ranks
            for layer in factorizable
            if (ranks := list_ranks(self.graph, layer, self.multiple_of))
        }
        for layer in find_failing_layers(remover.model, list(self.permitted_ranks), remover.batch):
            del self.permitted_ranks[layer]
        if fraction:
            self._skip_groups(
                [x for x in self.groups if x.is_residual or x.is_attention], NEEDS_BUDGET
            )
        self._skip_groups([x for x in self.groups if not self._count_removable(x)], TOO_NARROW)
        self._skip_groups(remover.find_failing_groups(self._sample_removals()), NOT_RESIZABLE)
        if fraction:
            self._plan_fraction(fraction, update_config)
        elif update_config is True:
            self._plan_uniform_reduction()
        else:
            self._check_reachable()

    def count_ranked_units(self) -> dict[ChannelGroup, int]:
        """Return the largest number of units that each group may lose."""
        if self.kept_counts is None:
            return {group: self._count_removable(group) for group in self.groups}
        return {group: len(group.units) - self.kept_counts[group] for group in self.groups}

    def make_plan(
        self,
        rankings: Mapping[ChannelGroup, Ranking],
        rank_losses: Mapping[Layer, Mapping[int, float]],
    ) -> ShrinkPlan:
        """Return the plan with the least loss whose removals pass a trial."""
        ranks: dict[Layer, int] = {}
        while True:
            kept_counts = self.kept_counts
            if kept_counts is None:
                assert self.flops_reduction is not None
                increases = {group: rankings[group].loss_increases for group in self.groups}
                kept_counts, ranks = allocate_sizes(
                    self.graph, increases, rank_losses, self.flops_reduction, self.multiple_of
                )
            removals = {
                group: rankings[group].units[:count]
                for group in self.groups
                if (count := len(group.units) - kept_counts[group])
            }
            failing = self.remover.find_failing_groups(removals)
            if not failing:
                self._skip_groups(
                    [group for group in self.groups if group not in removals], TOO_SALIENT
                )
                return ShrinkPlan(removals, ranks)
            if self.settings:
                raise InputError(
                    f'"{failing[0].consumers[0].name}" cannot be resized: {NOT_RESIZABLE}. '
                    "Name it in `exclude`."
                )
            self._skip_groups(failing, NOT_RESIZABLE)
            self._check_reachable()

    def _skip_groups(self, groups: Sequence[ChannelGroup], reason: str) -> None:
        for group in groups:
            self.skipped |= {name: reason for name in group.producers if name in self.graph.layers}
        self.groups = [group for group in self.groups if group not in groups]
        if not self.groups and not self.permitted_ranks:
            raise make_no_layers_error("shrunk", self.skipped)

    def _count_removable(self, group: ChannelGroup) -> int:
        return len(group.units) - list_kept_counts(group, self.multiple_of)[-1]

    def _sample_removals(self) -> dict[ChannelGroup, Tensor]:
        """Draw random units, in random numbers, so that no wrong removal passes by symmetry."""
        generator = torch.Generator().manual_seed(0)
        removals = {}
        for group in self.groups:
            count = int(torch.randint(1, len(group.units), (), generator=generator))
            removals[group] = group.units[
                torch.randperm(len(group.units), generator=generator)[:count]
            ]
        return removals

    def _round_counts(self, fraction: float) -> dict[ChannelGroup, int]:
        return {group: round_kept_count(group, fraction, self.multiple_of) for group in self.groups}

    def _plan_fraction(self, fraction: float, update_config: bool | str) -> None:
        self.kept_counts = counts = self._round_counts(fraction)
        self._skip_groups(
            [group for group in self.groups if counts[group] == len(group.units)], TOO_NARROW
        )
        if not update_config:
            return
        described, self.settings = self._find_settings(counts)
        if not described and update_config is True:
            raise InputError(
                "The model's config has no setting for these layers' widths. Pass "
                "update_config=False, and reload the result with restore."
            )
        if described:
            self._skip_groups(
                [group for group in self.groups if group not in described], NOT_IN_CONFIG
            )

    def _plan_uniform_reduction(self) -> None:
        """Remove the smallest sufficient fraction from all groups that the config describes."""
        assert self.flops_reduction is not None
        self._skip_groups(
            [x for x in self.groups if x.is_residual or x.is_attention], NOT_IN_CONFIG
        )
        self._plan_fraction(0.5, update_config=True)  # any fraction finds the described groups
        flops_model = FlopsModel(self.graph, self.groups)
        low, high = 0.0, 1.0
        for _ in range(FRACTION_BISECTIONS):
            middle = (low + high) / 2
            sizes = flops_model.make_sizes(list(self._round_counts(middle).values()))
            reduction = flops_model.compute_reduction(sizes)
            low, high = (middle, high) if reduction < self.flops_reduction else (low, middle)
        self._plan_fraction(high, update_config=True)
        self._check_reachable()

    def _find_settings(
        self, kept_counts: Mapping[ChannelGroup, int]
    ) -> tuple[list[ChannelGroup], list[Setting]]:
        state = self.remover.model.state_dict(keep_vars=True)
        changes = []
        for group in self.groups:
            count = kept_counts[group]
            sliced = self.remover.slice_tensors(self.graph.make_mask([group.units[count:]]))
            shapes = {
                key: tuple(sliced[tensor].shape)
                for key, tensor in state.items()
                if isinstance(tensor, Tensor) and tensor in sliced
            }
            changes.append(WidthChange(group.width, count * group.channels_per_unit, shapes))
        indices, settings = find_config_settings(self.remover.model, changes)
        return [self.groups[index] for index in indices], settings

    def _check_reachable(self) -> None:
        if self.flops_reduction is None:
            return
        smallest = Allocation(
            {group: len(group.units) - count for group, count in self.count_ranked_units().items()},
            {layer: ranks[0] for layer, ranks in self.permitted_ranks.items()},
        )
        limit = compute_reduction(self.graph, smallest)
        if limit < self.flops_reduction:
            reasons = format_skipped(self.skipped)
            raise InputError(
                f"`flops_reduction` must be at most {math.floor(100 * limit) / 100} for this "
                f"model, got {self.flops_reduction}."
                + (f" These keep their width: {reasons}." if reasons else "")
            )
