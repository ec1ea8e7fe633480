"""The saliency of groups of weights, such as all those that read one column."""

import numpy as np
from scipy.sparse import csr_array

from secateur.mlp.objective import N_CURVATURE_TERMS, Objective
from secateur.nn.sparse_network import SparseNetwork
from secateur.preprocessing.encoder import FeatureEncoder

_MAX_FACTOR_ENTRIES = 20_000_000  # 80 MB in float32


def compute_group_obd_saliency(
    objective: Objective, network: SparseNetwork, edge_groups: np.ndarray, n_groups: int
) -> np.ndarray:
    """Return ½ w_gᵀ H_gg w_g for each group g. An edge whose group is −1 is ignored.

    This is the OBD saliency with the cross terms, so effects that cancel do not count.
    """
    edges = np.flatnonzero(edge_groups >= 0)
    group_weights = csr_array(
        (network.weights[edges].astype(np.float32), (edge_groups[edges], edges)),
        shape=(n_groups, len(network)),
    )
    n_terms = min(N_CURVATURE_TERMS, _MAX_FACTOR_ENTRIES // max(len(network), n_groups))
    projections = group_weights @ objective.compute_hessian_factor(network, max(n_terms, 1))
    return np.einsum("ij,ij->i", projections, projections).astype(float) / 2


def compute_column_saliency(
    objective: Objective, network: SparseNetwork, encoder: FeatureEncoder
) -> np.ndarray:
    """Return (2, n_columns) saliencies: of the columns' values, and of their missing indicators."""
    n_columns = len(encoder.columns)
    node_groups = np.full(network.topology.n_nodes, -1)
    input_groups = encoder.feature_indices + n_columns * encoder.is_missing_indicator
    node_groups[1 : len(input_groups) + 1] = input_groups
    edge_groups = node_groups[network.source_nodes]
    saliency = compute_group_obd_saliency(objective, network, edge_groups, 2 * n_columns)
    return saliency.reshape(2, n_columns)
