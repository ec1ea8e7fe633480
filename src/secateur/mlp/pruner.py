"""Iterative pruning and retraining, from the full network down to a constant."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from secateur.mlp.column_constraints import ColumnConstraints
from secateur.mlp.criteria import CRITERIA, PruningResult
from secateur.mlp.objective import Objective
from secateur.mlp.trainer import BFGS_TOLERANCE, Trainer
from secateur.nn import kernels
from secateur.nn.regrowth import compute_regrowth_scores, select_regrowth
from secateur.nn.sparse_network import SparseNetwork

# Unless stated otherwise, these constants are tuned on the tuning tables that are listed in
# docs/benchmarks/tables.md.
SIZE_SCHEDULE = (240, 190, 150, 125, 100, 80, 60, 50, 40, 32, 25, 20, 16, 13, 10, 8, 6, 4)
KEEP_FRACTION = 0.65  # of the weights, per step above SIZE_SCHEDULE
_MAX_FIRST_KEEP_FRACTION = 0.9  # a first step that would prune less is skipped
_HESSIAN_SIZE_FACTOR = 1.6  # OBS starts at this multiple of max_weights, as 240 is of 150
_MAX_HESSIAN_SIZE = 600  # the cost of inversion is cubic

_ADAM_RETRAINING_STEPS = 60
_BFGS_REGROWTH_EVALUATIONS = 7
_REGROWTH_FRACTION = 0.25  # of the target size
_MIN_REGROWTH = 3
_REGROWTH_DAMPING = 0.1  # times the mean squared gradient, so that rare inputs are not favored
_MIN_SWAP_GAIN = 10 * BFGS_TOLERANCE  # relative; a smaller gain may be optimizer noise


@dataclass(frozen=True)
class PruningStep:
    """A retrained network, and the pruning that preceded the retraining, if any."""

    network: SparseNetwork
    pruning: PruningResult | None = None


def make_size_schedule(n_weights: int, max_weights: int) -> list[int]:
    """Return decreasing sizes from `n_weights` to 0, the constant, that include `max_weights`."""
    sizes = {*SIZE_SCHEDULE, n_weights, max_weights, 0}
    size = float(SIZE_SCHEDULE[0])
    while (size := size / KEEP_FRACTION) < _MAX_FIRST_KEEP_FRACTION * n_weights:
        sizes.add(round(size))
    return sorted((size for size in sizes if size <= n_weights), reverse=True)


def compute_step_losses(
    objective: Objective, steps: Sequence[PruningStep], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (per-sample losses) @ `weights` for each step, before and after its retraining."""
    losses = {}  # consecutive steps share a network if it is already small enough

    def compute_weighted_loss(network: SparseNetwork) -> np.ndarray:
        if id(network) not in losses:
            losses[id(network)] = objective.compute_losses(network)[: len(weights)] @ weights
        return losses[id(network)]

    before, after = [], []
    for step in steps:
        after.append(compute_weighted_loss(step.network))
        before.append(compute_weighted_loss(step.pruning.network) if step.pruning else after[-1])
    return np.array(before), np.array(after)


def compute_hessian_limit(max_weights: int) -> int:
    """Return the largest network size for which the full Hessian is computed."""
    return int(np.clip(_HESSIAN_SIZE_FACTOR * max_weights, SIZE_SCHEDULE[0], _MAX_HESSIAN_SIZE))


class Pruner:
    """Prunes and retrains networks on one objective.

    At `max_weights` and below, a criterion with regrowth restores pruned weights before each
    pruning step, and repeats regrowth and pruning up to `max_swaps` times after it.
    """

    def __init__(
        self,
        trainer: Trainer,
        constraints: ColumnConstraints,
        criterion: str,
        max_weights: int,
        max_swaps: int = 0,
    ) -> None:
        self.trainer = trainer
        self.constraints = constraints
        self.criterion = CRITERIA[criterion]
        self.max_weights = max_weights
        self.max_swaps = max_swaps
        self.hessian_limit = compute_hessian_limit(max_weights)

    @property
    def objective(self) -> Objective:
        return self.trainer.objective

    def iterate_path(self, network: SparseNetwork, sizes: Iterable[int]) -> Iterator[PruningStep]:
        """Yield a step for each of the decreasing `sizes`, with at most that many weights."""
        topology = self.objective.topology
        min_connected_size = topology.n_outputs + (
            1 if topology.has_direct_path else len(topology.widths) - 1
        )
        for size in sizes:
            if len(network) <= max(size, topology.n_outputs):
                step = PruningStep(network)
            elif size < min_connected_size and not self.constraints.required_columns:
                step = PruningStep(self.make_constant_network())
            elif len(network) > self.hessian_limit:
                step = self.prune_by_diagonal(network, size)
            else:
                step = self._prune_by_hessian(network, size)
            if len(step.network) == topology.n_outputs:
                step = replace(step, network=self.make_constant_network())
            network = step.network
            yield step

    def prune_by_diagonal(self, network: SparseNetwork, size: int) -> PruningStep:
        """Prune with an estimate of the Hessian's diagonal, and retrain with Adam."""
        diagonal = self.trainer.estimate_hessian_diagonal(network)
        costs = self.constraints.compute_edge_costs(network)
        pruning = self.criterion.prune_by_diagonal(network, diagonal, size, costs)
        network = self.trainer.run_adam(pruning.network, _ADAM_RETRAINING_STEPS, decay_fraction=1)
        return PruningStep(network, pruning)

    def _prune_by_hessian(self, network: SparseNetwork, size: int) -> PruningStep:
        """Prune with the full Hessian and retrain with BFGS, with regrowth where it applies."""
        uses_regrowth = self.criterion.uses_regrowth and size <= self.max_weights
        if uses_regrowth and len(network) <= self.max_weights:
            network = self._regrow_weights(network, size)
        step, value = self._prune_and_retrain(network, size)
        for _ in range(self.max_swaps if uses_regrowth else 0):
            regrown = self._regrow_weights(step.network, size)
            swapped, swapped_value = self._prune_and_retrain(regrown, size)
            if swapped_value > value * (1 - _MIN_SWAP_GAIN):
                break
            step = replace(step, network=swapped.network)
            value = swapped_value
        return step

    def _prune_and_retrain(self, network: SparseNetwork, size: int) -> tuple[PruningStep, float]:
        hessian = self.objective.compute_hessian(network)
        costs = self.constraints.compute_edge_costs(network)
        pruning = self.criterion.prune_by_hessian(network, hessian, size, costs)
        kept = np.searchsorted(network.edges, pruning.network.edges)
        # Folding a constant unit can add a bias, for which this Hessian has no entry.
        is_subset = np.array_equal(network.edges.take(kept, mode="clip"), pruning.network.edges)
        network, value = self.trainer.run_bfgs(
            self.objective.project_onto_signs(pruning.network),
            hessian=hessian[kept][:, kept] if is_subset else None,
        )
        return PruningStep(network, pruning), value

    def _regrow_weights(self, network: SparseNetwork, size: int) -> SparseNetwork:
        """Return the network retrained with the most promising pruned weights restored."""
        objective = self.objective
        candidates = network.add_edges(network.find_candidate_edges())
        candidates = candidates.select_edges(self.constraints.find_admissible_edges(candidates))
        gradient, squared_gradient = kernels.compute_gradient_moments(
            candidates.graph, candidates.weights, objective.samples
        )
        violates_sign = gradient * objective.signs[candidates.edges] > 0
        gradient[(candidates.weights != 0) | violates_sign] = 0
        count = max(_MIN_REGROWTH, round(_REGROWTH_FRACTION * size)) + max(0, size - len(network))
        diagonal = squared_gradient + _REGROWTH_DAMPING * squared_gradient.mean()
        scores = compute_regrowth_scores(gradient, diagonal)
        scores /= self.constraints.compute_regrowth_costs(network, candidates)
        scores *= self.constraints.find_admissible_edges(candidates, scores)
        regrown_edges = candidates.edges[select_regrowth(scores, count)]
        regrown = network.add_edges(regrown_edges)
        return self.trainer.run_bfgs(regrown, _BFGS_REGROWTH_EVALUATIONS)[0]

    def make_constant_network(self) -> SparseNetwork:
        """Return the best network that has only output biases."""
        topology, samples = self.objective.topology, self.objective.samples
        biases = self.objective.loss.compute_best_constant(
            topology.n_outputs, samples.targets.ravel(), samples.weights.ravel()
        )
        return SparseNetwork(topology, np.flatnonzero(topology.is_output_bias), biases)
