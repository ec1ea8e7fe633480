"""Constraints on which columns a network, and each of its hidden units, may or must read."""

from dataclasses import dataclass

import numpy as np

from secateur.nn.sparse_network import SparseNetwork


@dataclass(frozen=True)
class ColumnConstraints:
    input_columns: np.ndarray  # the column index of each input
    max_order: int | None = None  # columns per hidden unit
    max_features: int | None = None  # columns in the network
    required_columns: tuple[int, ...] = ()
    column_cost: float = 0.0  # of reading a column at all, in weights

    @property
    def n_columns(self) -> int:
        return int(self.input_columns.max(initial=0)) + 1

    def get_edge_columns(self, network: SparseNetwork) -> np.ndarray:
        """Return the column that each edge reads, or −1 if its source is not an input."""
        node_columns = np.full(network.topology.n_nodes, -1)
        node_columns[1 : len(self.input_columns) + 1] = self.input_columns
        return node_columns[network.source_nodes]

    def get_edge_pairs(self, network: SparseNetwork) -> np.ndarray:
        """Return unit · n_columns + column for each edge from an input to a unit, else −1."""
        topology = network.topology
        columns = self.get_edge_columns(network)
        units = network.target_nodes.astype(int) - topology.n_inputs - 1
        is_pair = (columns >= 0) & (network.target_nodes < topology.first_output_node)
        return np.where(is_pair, units * self.n_columns + columns, -1)

    def get_used_columns(self, network: SparseNetwork) -> np.ndarray:
        return np.unique(self.input_columns[network.used_inputs])

    def has_too_many_features(self, network: SparseNetwork) -> bool:
        limit = self.max_features
        return limit is not None and len(self.get_used_columns(network)) > limit

    def compute_order(self, network: SparseNetwork) -> int:
        """Return the largest number of columns that one hidden unit reads."""
        pairs = self.get_edge_pairs(network)
        return int(np.bincount(np.unique(pairs[pairs >= 0]) // self.n_columns).max(initial=0))

    def compute_edge_costs(self, network: SparseNetwork) -> np.ndarray:
        """Return 1 plus each edge's part of its column's cost, or 0 for a protected edge."""
        costs = np.ones(len(network))
        if self.column_cost:
            columns = self.get_edge_columns(network) + 1
            costs += (columns > 0) * self.column_cost / np.bincount(columns)[columns]
        return costs * ~self.find_protected_edges(network)

    def compute_regrowth_costs(
        self, network: SparseNetwork, candidates: SparseNetwork
    ) -> np.ndarray:
        """Return 1 per edge of `candidates`, plus its column's cost if new to `network`."""
        costs = np.full(self.n_columns + 1, 1 + self.column_cost)
        costs[self.get_edge_columns(network)] = 1  # the last entry is for the index −1
        return costs[self.get_edge_columns(candidates)]

    def find_admissible_edges(
        self, candidates: SparseNetwork, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """Return a mask of the edges of `candidates` that may be present after regrowth.

        The edges of non-zero weight are present now. Where a limit leaves room for more columns,
        those with the highest `scores` are admitted; without `scores`, all of them are.
        """
        is_admissible = np.ones(len(candidates), bool)
        is_present = candidates.weights != 0
        for limit, get_groups in [
            (self.max_features, self.get_edge_columns),
            (self.max_order, self.get_edge_pairs),
        ]:
            if limit is None:
                continue
            groups = get_groups(candidates)
            edges = np.flatnonzero(is_admissible & (groups >= 0))
            groups = groups[edges]
            n_readers = int(groups.max(initial=0)) // self.n_columns + 1
            priorities = np.zeros((n_readers, self.n_columns))
            if scores is not None:
                np.maximum.at(priorities.ravel(), groups, scores[edges])
            priorities.ravel()[groups[is_present[edges]]] = np.inf
            if scores is None:
                is_used = np.isinf(priorities)
                is_kept = is_used | (is_used.sum(axis=1, keepdims=True) < limit)
            else:
                is_kept = mask_largest(priorities, limit)
            is_admissible[edges] = is_kept.ravel()[groups]
        return is_admissible

    def find_protected_edges(self, network: SparseNetwork) -> np.ndarray:
        """Return a mask of the edges that must not be pruned.

        They are the output biases, and a path to an output from each required column. That path
        takes a direct edge if there is one, and otherwise the largest weight at each node.
        """
        topology = network.topology
        is_protected = topology.is_output_bias[network.edges]
        if not self.required_columns:
            return is_protected
        edge_columns = self.get_edge_columns(network)
        reaches_output = network.target_nodes >= topology.first_output_node
        for column in self.required_columns:
            edges = np.flatnonzero(edge_columns == column)
            while len(edges):
                if reaches_output[edges].any():
                    edges = edges[reaches_output[edges]]
                edge = edges[np.argmax(np.abs(network.weights[edges]))]
                is_protected[edge] = True
                edges = np.flatnonzero(network.source_nodes == network.target_nodes[edge])
        return is_protected


def mask_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` largest values along the last axis."""
    ranks = np.argsort(np.argsort(-values, axis=-1, kind="stable"), axis=-1)
    return ranks < count
