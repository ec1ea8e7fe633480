"""Pruning criteria: which weights to prune, and how the others are adjusted.

Weights are pruned in order of saliency divided by their entry in `costs`. A cost of 0 protects one.
"""

from dataclasses import dataclass, replace

import numpy as np

from secateur.nn.obs import prune_greedily
from secateur.nn.saliency import compute_magnitude_saliency, compute_obd_saliency, invert_hessian
from secateur.nn.sparse_network import SparseNetwork

# Tuned. Without damping, OBS predicts that a unit's incoming weights can compensate for the removal
# of its outgoing weight.
OBS_DAMPING = 1e-2


@dataclass(frozen=True)
class PruningResult:
    """The outcome of one pruning step, before retraining."""

    network: SparseNetwork
    edges: np.ndarray  # in pruning order; excludes edges that were removed with a dead unit
    saliencies: np.ndarray


class OBDCriterion:
    """Optimal Brain Damage: rank by the Hessian's diagonal, and adjust no other weight."""

    uses_regrowth = False

    def compute_saliency(self, weights: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        return compute_obd_saliency(weights, diagonal)

    def prune_by_diagonal(
        self, network: SparseNetwork, diagonal: np.ndarray, size: int, costs: np.ndarray
    ) -> PruningResult:
        """Prune to at most `size` weights, given the Hessian's diagonal."""
        saliencies = self.compute_saliency(network.weights, diagonal)
        priorities = np.divide(saliencies, costs, out=np.full(len(costs), np.inf), where=costs > 0)
        n_pruned = _count_pruned(size, costs)
        pruned, kept = np.split(np.argsort(priorities, kind="stable"), [n_pruned])
        remainder = network.select_edges(np.sort(kept)).remove_dead_units()
        return PruningResult(remainder, network.edges[pruned], saliencies[pruned])

    def prune_by_hessian(
        self, network: SparseNetwork, hessian: np.ndarray, size: int, costs: np.ndarray
    ) -> PruningResult:
        """Prune to at most `size` weights, given the full Hessian."""
        return self.prune_by_diagonal(network, hessian.diagonal(), size, costs)


class MagnitudeCriterion(OBDCriterion):
    """Magnitude pruning: rank by |w|."""

    def compute_saliency(self, weights: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        return compute_magnitude_saliency(weights)


class OBSCriterion(OBDCriterion):
    """Optimal Brain Surgeon where the full Hessian is available, and OBD elsewhere."""

    uses_regrowth = True

    def prune_by_hessian(
        self, network: SparseNetwork, hessian: np.ndarray, size: int, costs: np.ndarray
    ) -> PruningResult:
        weights = network.weights.copy()
        n_pruned = _count_pruned(size, costs)
        inverse_hessian = invert_hessian(hessian, OBS_DAMPING)
        pruned, saliencies = prune_greedily(weights, inverse_hessian, costs, n_pruned)
        remainder = replace(network, weights=weights).remove_dead_units()
        return PruningResult(remainder, network.edges[pruned], saliencies)


def _count_pruned(size: int, costs: np.ndarray) -> int:
    return max(len(costs) - max(size, int(np.sum(costs == 0))), 0)


CRITERIA = {"obs": OBSCriterion(), "obd": OBDCriterion(), "magnitude": MagnitudeCriterion()}
