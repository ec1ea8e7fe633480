"""The training objective of a sparse network, mean loss + ½ · weight_decay · Σ w²."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from secateur.nn import bfgs, kernels
from secateur.nn.kernels import BLOCK_SIZE, BlockedSamples
from secateur.nn.losses import Loss
from secateur.nn.sparse_network import SparseNetwork, Topology

# Rank-one terms sampled for the Gauss–Newton matrix, tuned for speed. Gradients use every sample.
N_CURVATURE_TERMS = 1024
_MIN_TERMS_PER_WEIGHT = 4
_BIAS_DECAY_FACTOR = 0.01  # for hidden biases: only enough to keep the Hessian invertible
# Tuned. A path through a unit is penalized on two weights, and would otherwise rarely compete.
_DIRECT_DECAY_FACTOR = 2.2


@dataclass(frozen=True)
class Objective:
    """The objective on one set of training samples, with its derivatives."""

    samples: BlockedSamples
    loss: Loss
    topology: Topology
    weight_decay: float  # alpha divided by the total sample weight
    signs: np.ndarray  # per edge of the topology: its required sign, or 0 if unconstrained
    input_penalties: np.ndarray | None = None  # per input: a factor on its edges' weight decay

    @cached_property
    def penalty(self) -> np.ndarray:
        """The weight decay of each edge of the topology."""
        topology = self.topology
        node_factors = np.ones(topology.n_nodes)
        node_factors[0] = _BIAS_DECAY_FACTOR
        if self.input_penalties is not None:
            node_factors[1 : topology.n_inputs + 1] = self.input_penalties
        factors = node_factors[topology.source_nodes]
        if topology.has_direct_path:
            is_direct = topology.target_nodes >= topology.first_output_node
            is_direct &= topology.source_nodes <= topology.n_inputs
            factors[is_direct] *= _DIRECT_DECAY_FACTOR
        return self.weight_decay * factors * ~topology.is_output_bias

    def select_blocks(self, max_blocks: int) -> Objective:
        """Return an estimate of this objective from its first blocks. The samples are shuffled."""
        inputs, targets, weights, loss_code = self.samples
        weights = weights[:max_blocks]
        if len(inputs) <= max_blocks or not weights.any():
            return self
        samples = BlockedSamples(
            inputs[:max_blocks], targets[:max_blocks], weights / weights.sum(), loss_code
        )
        return replace(self, samples=samples)

    def compute_outputs_and_losses(self, network: SparseNetwork) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_outputs, n_samples) outputs and the losses, whatever the weights."""
        n_samples = self.samples.targets.size
        outputs = np.empty((self.topology.n_outputs, n_samples), np.float32)
        losses = np.empty(n_samples, np.float32)
        no_gradient = np.empty(0)
        kernels.evaluate_network(
            network.graph, network.weights, self.samples, no_gradient, outputs, losses
        )
        return outputs, losses

    def compute_losses(self, network: SparseNetwork) -> np.ndarray:
        """Return each sample's loss."""
        return self.compute_outputs_and_losses(network)[1]

    def compute_value(self, network: SparseNetwork) -> float:
        """Return the mean loss plus the penalty."""
        mean_loss = self.compute_losses(network) @ self.samples.weights.ravel()
        return float(mean_loss + self.penalty[network.edges] @ network.weights**2 / 2)

    def compute_hessian(self, network: SparseNetwork) -> np.ndarray:
        """Return the Gauss–Newton approximation of the Hessian, including the penalty."""
        n_terms = max(N_CURVATURE_TERMS, _MIN_TERMS_PER_WEIGHT * len(network))
        factor = self.compute_hessian_factor(network, n_terms)
        hessian = factor @ factor.T
        hessian.ravel()[:: len(hessian) + 1] += self.penalty[network.edges]
        return hessian

    def compute_hessian_factor(self, network: SparseNetwork, n_terms: int) -> np.ndarray:
        """Return R, of shape (n_edges, about n_terms), where R Rᵀ is the Gauss–Newton matrix.

        The result is exact if the matrix has at most `n_terms` terms. Otherwise they are sampled.
        """
        outputs, _ = self.compute_outputs_and_losses(network)
        traces = self.loss.compute_curvature(outputs) * self.samples.weights.ravel()
        selected, traces = _sample_terms(traces.T.ravel(), n_terms)
        padding = np.zeros(-len(selected) % BLOCK_SIZE, int)
        samples, terms = np.divmod(np.concatenate([selected, padding]), len(outputs))
        cotangents = self.loss.compute_curvature_directions(outputs.take(samples, axis=1), terms)
        cotangents *= np.sqrt(np.concatenate([traces, padding]))
        return kernels.compute_jacobian(
            network.graph, network.weights, self.samples.inputs, samples, cotangents
        )

    def project_onto_signs(self, network: SparseNetwork) -> SparseNetwork:
        """Return the network with zeros for the weights that violate their sign constraint."""
        is_valid = network.weights * self.signs[network.edges] >= 0
        return network if is_valid.all() else replace(network, weights=network.weights * is_valid)

    def minimize_by_bfgs(
        self,
        network: SparseNetwork,
        inverse_hessian: np.ndarray,
        max_evaluations: int,
        tolerance: float,
    ) -> tuple[SparseNetwork, float]:
        """Return the network after BFGS from `inverse_hessian`, and its objective value."""
        weights = network.weights.copy()
        value = bfgs.minimize_objective(
            network.graph,
            weights,
            self.samples,
            self.penalty[network.edges],
            self.signs[network.edges],
            inverse_hessian,
            max_evaluations,
            tolerance,
        )
        return replace(network, weights=weights), value


def _sample_terms(traces: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample about `count` terms systematically, with probability proportional to their traces.

    Return their indices, and their traces divided by their inclusion probabilities.
    """
    total = float(traces.sum())
    threshold = total * 1e-9 + 1e-30  # a term with at least this trace is always included
    if np.count_nonzero(traces > threshold) > count:
        threshold = total / count
        for _ in range(2):  # probabilities are capped at 1, so rescale toward `count` terms
            threshold *= float(np.minimum(traces / threshold, 1).sum()) / count
    cumulative_count = np.floor(np.cumsum(np.minimum(traces / threshold, 1), dtype=float) + 0.5)
    selected = np.flatnonzero(cumulative_count > np.concatenate([[0], cumulative_count[:-1]]))
    return selected, np.maximum(traces[selected], threshold)
