"""A training problem, from which each fold and each restart derives its objective."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from secateur.mlp.column_constraints import ColumnConstraints
from secateur.mlp.objective import Objective
from secateur.mlp.pruner import Pruner
from secateur.mlp.trainer import Trainer
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.kernels import BLOCK_SIZE, BlockedSamples, count_blocks, split_into_blocks
from secateur.nn.losses import Loss
from secateur.nn.sparse_network import SparseNetwork, Topology
from secateur.preprocessing.encoder import FeatureEncoder
from secateur.preprocessing.encoder_fitting import EncodedTrainingSet
from secateur.preprocessing.transforms import MissingIndicator, StepTransform, Transform

# Small initial outputs let the direct path take the additive effects, and keep exp(output) finite.
_OUTPUT_INITIALIZATION_SCALE = 0.3


@dataclass(frozen=True)
class Problem:
    """Encoded samples, with the architecture and the constraints to train under."""

    inputs: np.ndarray  # (n_blocks, n_inputs, BLOCK_SIZE)
    targets: np.ndarray  # (n_samples,)
    weights: np.ndarray  # (n_samples,)
    loss: Loss
    topology: Topology
    signs: np.ndarray  # see `compute_edge_signs`
    criterion: str
    max_weights: int  # the largest size that may be selected
    constraints: ColumnConstraints
    input_penalties: np.ndarray | None = None  # see `Objective`

    def make_objective(self, alpha: float, train_mask: np.ndarray | bool = True) -> Objective:
        """Return the objective with regularization strength `alpha` on the masked samples."""
        weights = self.weights * train_mask
        total_weight = weights.sum()
        samples = BlockedSamples(
            np.require(self.inputs, requirements="W"),  # a read-only array would be recompiled for
            split_into_blocks(self.targets),
            split_into_blocks(weights / total_weight),
            self.loss.code,
        )
        return Objective(
            samples,
            self.loss,
            self.topology,
            alpha / total_weight,
            self.signs,
            self.input_penalties,
        )

    def make_pruner(
        self, alpha: float, seed: int, train_mask: np.ndarray | bool = True, max_swaps: int = 0
    ) -> Pruner:
        """Return a pruner for `make_objective(alpha, train_mask)`."""
        trainer = Trainer(self.make_objective(alpha, train_mask), seed)
        return Pruner(trainer, self.constraints, self.criterion, self.max_weights, max_swaps)

    def initialize_network(self, rng: np.random.Generator) -> SparseNetwork:
        """Return a random network that satisfies the sign constraints."""
        dense = DenseNetwork.initialize_randomly(
            self.topology.widths, self.topology.activation, rng
        )
        if self.topology.has_direct_path or self.loss.link == "log":
            dense.coefs[-1] *= _OUTPUT_INITIALIZATION_SCALE
        network = SparseNetwork.from_dense(dense, self.topology)
        network.weights[network.weights * self.signs < 0] *= -1
        return network


def encode_blocks(
    encoded: EncodedTrainingSet,
    input_indices: Sequence[int] | np.ndarray,
    rows: np.ndarray | slice,
    n_rows: int,
) -> np.ndarray:
    """Return some encoded features of `rows`, with shape (n_blocks, n_inputs, BLOCK_SIZE)."""
    blocks = np.empty((count_blocks(n_rows), len(input_indices), BLOCK_SIZE), np.float32)
    for output_index, input_index in enumerate(input_indices):
        blocks[:, output_index] = split_into_blocks(encoded.encode_feature(input_index, rows))
    return blocks


def compute_edge_signs(
    topology: Topology, encoder: FeatureEncoder, directions: Mapping[int, int]
) -> np.ndarray:
    """Return each edge's required sign, or 0, for the output to be monotonic in `directions`.

    Hidden units alternate between increasing and decreasing the output. Activations are
    non-decreasing, so every path from a constrained column then has that column's direction.
    """
    if not directions:
        return np.zeros(topology.n_edges)
    input_signs = [
        directions.get(feature.feature_index, 0) if _is_ordered(feature.transform) else 0
        for feature in encoder.encoded_features
    ]
    unit_signs = np.resize([1, -1], sum(topology.widths[1:-1]))
    node_signs = np.concatenate([[0.0], input_signs, unit_signs, [1]])
    return node_signs[topology.source_nodes] * node_signs[topology.target_nodes]


def _is_ordered(transform: Transform) -> bool:
    """Return False for missing values and special codes, which are outside a column's order."""
    if isinstance(transform, StepTransform):
        return not transform.is_special_code
    return not isinstance(transform, MissingIndicator)
