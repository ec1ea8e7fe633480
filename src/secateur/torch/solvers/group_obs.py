"""Greedy Optimal Brain Surgeon on units that several layers consume.

Removing a unit removes a block of input columns from every consumer. The loss is the sum of the
consumers' quadratic losses, after each has updated its remaining weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# Tuned for speed; the tests compare the result with exact greedy OBS.
MAX_ROUNDS = 32
CANDIDATES_PER_REMOVAL = 3


@dataclass(frozen=True)
class ConsumerProblem:
    """One consumer's weights and inverse Hessian, with `span` adjacent columns for each unit."""

    weights: Tensor  # (rows, columns)
    inverse_hessian: Tensor  # (columns, columns)
    span: int

    @property
    def unit_count(self) -> int:
        return len(self.inverse_hessian) // self.span

    def compute_saliency(self) -> Tensor:
        """Return ½ Σ_rows w_uᵀ ([H⁻¹]_uu)⁻¹ w_u, the minimum loss increase from removing unit u."""
        if self.span == 1:
            return self.weights.square().sum(0) / (2 * self.inverse_hessian.diagonal())
        by_block = self.inverse_hessian.reshape(-1, self.span, self.unit_count, self.span)
        blocks = by_block.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        by_unit = self.weights.unflatten(1, (-1, self.span)).permute(1, 2, 0)  # (units, span, rows)
        return (torch.linalg.inv_ex(blocks).inverse @ by_unit * by_unit).sum((1, 2)) / 2

    def select_units(self, units: Tensor) -> ConsumerProblem:
        """Return the problem of removing only among `units`; the others still compensate."""
        columns = self._get_columns(units)
        inverse = self.inverse_hessian.index_select(0, columns).index_select(1, columns)
        return ConsumerProblem(self.weights.index_select(1, columns), inverse, self.span)

    def eliminate_units(self, removed: Tensor, kept: Tensor) -> ConsumerProblem:
        """Return the problem of the `kept` units, after the OBS update for the `removed` ones."""
        removed_columns = self._get_columns(removed)
        rows = self.inverse_hessian.index_select(0, removed_columns)
        coupling = rows.index_select(1, self._get_columns(kept))
        step = torch.linalg.solve_ex(rows.index_select(1, removed_columns), coupling).result
        problem = self.select_units(kept)
        problem.weights.addmm_(self.weights.index_select(1, removed_columns), step, alpha=-1)
        problem.inverse_hessian.addmm_(coupling.T, step, alpha=-1)
        return problem

    def _get_columns(self, units: Tensor) -> Tensor:
        if self.span == 1:
            return units
        return (self.span * units[:, None] + torch.arange(self.span, device=units.device)).flatten()


def rank_units(problems: Sequence[ConsumerProblem], count: int) -> tuple[Tensor, Tensor]:
    """Return the first `count` units in the order of removal, and the loss increase from each."""
    units = torch.arange(problems[0].unit_count, device=problems[0].weights.device)
    round_size = math.ceil(len(units) / MAX_ROUNDS)
    order, increases = [], []
    for start in range(0, count, round_size):
        # Removing a unit changes the saliency of correlated ones, so selection is sequential.
        # That is cheap among a few candidates, and the others are then updated in one product.
        size = min(round_size, count - start)
        candidates = _sum_saliencies(problems).argsort()[: CANDIDATES_PER_REMOVAL * size]
        selected, saliencies = _select_greedily(
            [x.select_units(candidates) for x in problems], size
        )
        removed = candidates[selected]
        kept = get_complement(removed, len(units))
        order.append(units[removed])
        increases.append(saliencies)
        problems = [problem.eliminate_units(removed, kept) for problem in problems]
        units = units[kept]
    return torch.cat(order).cpu(), torch.cat(increases).cpu()


def get_complement(indices: Tensor, size: int) -> Tensor:
    """Return the sorted indices below `size` that are not among the distinct `indices`."""
    is_listed = torch.zeros(size, device=indices.device).index_fill_(0, indices, 1)
    return is_listed.argsort(stable=True)[: size - len(indices)]  # no synchronization on a GPU


def _sum_saliencies(problems: Sequence[ConsumerProblem]) -> Tensor:
    return torch.stack([problem.compute_saliency() for problem in problems]).sum(0)


def _select_greedily(problems: Sequence[ConsumerProblem], count: int) -> tuple[Tensor, Tensor]:
    units = torch.arange(problems[0].unit_count, device=problems[0].weights.device)
    selected, increases = [], []
    for remaining_count in reversed(range(count)):
        increase, least_salient = _sum_saliencies(problems).min(0, keepdim=True)
        selected.append(units[least_salient])
        increases.append(increase)
        if remaining_count:
            kept = get_complement(least_salient, len(units))
            problems = [problem.eliminate_units(least_salient, kept) for problem in problems]
            units = units[kept]
    return torch.cat(selected), torch.cat(increases)
