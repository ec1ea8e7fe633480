"""The order in which each channel group loses its units, and the loss from each.

Layer-wise OBS gives the order and the shape of a group's loss curve. Its scale is not comparable
between groups, since it ignores correlations between positions and changes of normalization. So
the curve is scaled to the measured output error of removing a part of that group alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from secateur.torch.calibration.batches import Batch
from secateur.torch.calibration.input_moments import collect_input_moments, split_by_memory
from secateur.torch.calibration.sensitivity import ErrorProbe, LayerUpdate, regularize_errors
from secateur.torch.calibration.statistics import LayerStatistics
from secateur.torch.model.channel_groups import ChannelGroup
from secateur.torch.model.channel_removal import ChannelRemover
from secateur.torch.model.layers import Layer
from secateur.torch.model.resizing import revert_resizing
from secateur.torch.solvers.group_obs import ConsumerProblem, get_complement, rank_units
from secateur.torch.solvers.least_squares import invert_hessian

PROBE_FRACTION = 0.5  # of a group's units, removed to measure its sensitivity


class Ranking(NamedTuple):
    units: Tensor  # in the order of removal
    loss_increases: Tensor


@dataclass(frozen=True)
class _InputMoments:
    """A consumer's inverse Hessian, in units of its inputs in which the diagonal of H is 1."""

    inverse_hessian: Tensor
    scale: Tensor  # a weight times this is in those units, (1, columns)
    mean: Tensor  # zero for a layer without an offset, (1, columns)
    sample_count: int


@dataclass
class UnitRanker:
    """Ranks the units of channel groups, and leaves the model unchanged."""

    remover: ChannelRemover
    batches: Sequence[Batch]
    statistics: Mapping[str, LayerStatistics]
    fixed_layers: Mapping[str, str]  # may be sliced, but not refitted
    probe: ErrorProbe  # if it has no batches, the loss curves are not scaled

    def rank_groups(
        self, counts: Mapping[ChannelGroup, int], on_group: Callable[[], None]
    ) -> dict[ChannelGroup, Ranking]:
        """Return the `counts[group]` least salient units of each group."""
        rankings = {}
        errors: dict[ChannelGroup, float] = {}
        for groups in split_by_memory(counts, lambda group: group.consumers):
            moments = self._collect_moments({x for group in groups for x in group.consumers})
            for group in groups:
                problems = [self._make_problem(group, x, moments[x]) for x in group.consumers]
                order, increases = rank_units(problems, counts[group])
                increases = increases.double().clamp(min=torch.finfo(torch.float32).tiny)
                units = group.units[order]
                if self.probe.batches:
                    count = min(len(units), max(1, int(PROBE_FRACTION * len(group.units))))
                    errors[group] = self._measure_error(group, units[:count], moments)
                    increases /= increases[:count].sum()
                rankings[group] = Ranking(units, increases)
                on_group()
        for group_type in product([False, True], repeat=2):
            similar = {
                x: errors[x] for x in errors if (x.is_residual, x.is_attention) == group_type
            }
            for group, error in regularize_errors(similar).items():
                rankings[group].loss_increases.mul_(error)
        return rankings

    def _collect_moments(self, layers: set[Layer]) -> dict[Layer, _InputMoments]:
        selected = [self.statistics[layer.name] for layer in layers]
        moments = {}
        for layer, regression in collect_input_moments(self.remover.model, self.batches, selected):
            quadratic = regression.build_quadratic()
            moments[layer] = _InputMoments(
                invert_hessian(quadratic.hessian[0]),
                quadratic.scale[0],
                regression.input_mean[0],
                max(regression.count, 1),
            )
        return moments

    def _get_column_units(self, layer: Layer) -> Tensor:
        units = self.remover.graph.layers[layer.name].inputs
        return units.repeat_interleave(layer.kernel_volume).to(layer.module.weight.device)

    def _make_problem(
        self, group: ChannelGroup, layer: Layer, moments: _InputMoments
    ) -> ConsumerProblem:
        """Weight each row by its Fisher information, and sort the group's columns by unit."""
        statistics = self.statistics[layer.name]
        importance = statistics.compute_row_importance()[0] / moments.sample_count
        if statistics.reaches_output:
            importance = importance * statistics.importance.mean()
        weights = layer.get_weights()[0] * moments.scale * importance.sqrt()
        sorted_units, columns = self._get_column_units(layer).sort(stable=True)
        columns = columns[torch.isin(sorted_units, group.units.to(columns.device))]
        problem = ConsumerProblem(weights, moments.inverse_hessian, span=1).select_units(columns)
        return replace(problem, span=len(columns) // len(group.units))

    def _measure_error(
        self, group: ChannelGroup, removed: Tensor, moments: Mapping[Layer, _InputMoments]
    ) -> float:
        """Return the output error after removing units, with the OBS update of the consumers."""
        is_kept = self.remover.graph.make_mask([removed])
        updates = [
            self._compute_update(layer, is_kept, moments[layer])
            for layer in group.consumers
            if layer.name not in self.fixed_layers
        ]
        with revert_resizing(self.remover.model):
            self.remover.remove_units(is_kept)
            return self.probe.measure_error(updates)

    def _compute_update(self, layer: Layer, is_kept: Tensor, moments: _InputMoments) -> LayerUpdate:
        """Return the consumer's remaining weights after OBS, and an offset for its output."""
        weights = layer.get_weights()[0]
        is_kept = is_kept.to(weights.device)
        removed = (~is_kept[self._get_column_units(layer)]).nonzero()[:, 0]
        kept = get_complement(removed, weights.shape[1])
        problem = ConsumerProblem(weights * moments.scale, moments.inverse_hessian, span=1)
        updated = problem.eliminate_units(removed, kept).weights / moments.scale[:, kept]
        offset = weights @ moments.mean[0] - updated @ moments.mean[0, kept]
        is_kept_row = is_kept[self.remover.graph.layers[layer.name].outputs]
        return LayerUpdate(layer, updated[is_kept_row], offset[is_kept_row])
