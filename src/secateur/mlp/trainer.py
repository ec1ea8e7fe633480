"""Training of a sparse network: by Adam while it is large, and by BFGS once it is small."""

from dataclasses import dataclass, replace

import numpy as np

from secateur.mlp.objective import Objective
from secateur.nn import adam
from secateur.nn.kernels import BLOCK_SIZE
from secateur.nn.saliency import invert_hessian
from secateur.nn.schedules import make_linear_decay
from secateur.nn.sparse_network import SparseNetwork

# These constants are tuned on the tuning tables that are listed in docs/benchmarks/tables.md.
_LEARNING_RATE = 0.03
_FINAL_LEARNING_RATE_FACTOR = 0.1
_MOMENT_ESTIMATION_STEPS = 60
_BLOCKS_PER_EXTRA_BATCH_BLOCK = 24  # a larger table gets larger batches
_MAX_BLOCKS_PER_BATCH = 4
_BFGS_EVALUATIONS = 15
BFGS_TOLERANCE = 1e-4
_BFGS_DAMPING = 1e-3


@dataclass(frozen=True)
class Checkpoint:
    """A network with the optimizer's state and the penalty that it was trained under."""

    network: SparseNetwork
    adam_moments: np.ndarray
    adam_steps: int
    weight_decay: float
    input_penalties: np.ndarray | None


class Trainer:
    """The optimizers for one objective. Adam's moments persist between calls."""

    def __init__(self, objective: Objective, seed: int) -> None:
        self.objective = objective
        self.rng = np.random.default_rng(seed)
        self._adam_moments = np.zeros((2, objective.topology.n_edges), np.float32)
        self._adam_steps = 0

    def make_checkpoint(self, network: SparseNetwork) -> Checkpoint:
        objective = self.objective
        return Checkpoint(
            network,
            self._adam_moments.copy(),
            self._adam_steps,
            objective.weight_decay,
            objective.input_penalties,
        )

    def restore_checkpoint(self, checkpoint: Checkpoint) -> SparseNetwork:
        """Adopt the state in `checkpoint`, except its weight decay, and return its network."""
        self._adam_moments = checkpoint.adam_moments.copy()
        self._adam_steps = checkpoint.adam_steps
        self.objective = replace(self.objective, input_penalties=checkpoint.input_penalties)
        return checkpoint.network

    def run_adam(
        self, network: SparseNetwork, n_steps: int, decay_fraction: float
    ) -> SparseNetwork:
        """Return the network after `n_steps`, of which the last `decay_fraction` slow down."""
        end = _FINAL_LEARNING_RATE_FACTOR
        schedule = make_linear_decay(n_steps, end + (1 - end) / decay_fraction, end)
        return self._take_adam_steps(network, _LEARNING_RATE * schedule).remove_dead_units()

    def estimate_hessian_diagonal(self, network: SparseNetwork) -> np.ndarray:
        """Return the diagonal of the empirical Fisher matrix, from Adam's second moment."""
        if not self._adam_steps:  # a pretrained network: estimate the moments without training
            self._take_adam_steps(network, np.zeros(_MOMENT_ESTIMATION_STEPS))
        blocks_per_batch = self._sample_batches(1).size
        fisher_scale = BLOCK_SIZE * len(self.objective.samples.inputs) ** 2 / blocks_per_batch
        bias_correction = 1 - adam.BETA_2**self._adam_steps
        return fisher_scale * self._adam_moments[1, network.edges] / bias_correction

    def run_bfgs(
        self,
        network: SparseNetwork,
        max_evaluations: int = _BFGS_EVALUATIONS,
        hessian: np.ndarray | None = None,
    ) -> tuple[SparseNetwork, float]:
        """Return the network retrained by BFGS, and its objective value."""
        if hessian is None:
            hessian = self.objective.compute_hessian(network)
        inverse_hessian = invert_hessian(hessian, _BFGS_DAMPING)
        network, value = self.objective.minimize_by_bfgs(
            network, inverse_hessian, max_evaluations, BFGS_TOLERANCE
        )
        return (network if network.weights.all() else network.remove_dead_units()), value

    def _sample_batches(self, n_steps: int) -> np.ndarray:
        """Return the block indices of each step's mini-batch, as (n_steps, blocks per batch)."""
        blocks = np.flatnonzero(self.objective.samples.weights.any(axis=1))
        batch_size = min(1 + len(blocks) // _BLOCKS_PER_EXTRA_BATCH_BLOCK, _MAX_BLOCKS_PER_BATCH)
        return np.resize(self.rng.permutation(blocks), (n_steps, batch_size))

    def _take_adam_steps(self, network: SparseNetwork, learning_rates: np.ndarray) -> SparseNetwork:
        weights = network.weights.copy()
        moments = self._adam_moments.take(network.edges, axis=1)
        adam.train_sparse(
            network.graph,
            weights,
            self.objective.samples,
            self.objective.penalty[network.edges],
            self.objective.signs[network.edges],
            moments,
            self._adam_steps,
            learning_rates,
            self._sample_batches(len(learning_rates)),
        )
        self._adam_moments[:, network.edges] = moments
        self._adam_steps += len(learning_rates)
        return replace(network, weights=weights)
