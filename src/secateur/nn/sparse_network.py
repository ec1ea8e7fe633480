"""A multilayer perceptron as an edge list: the representation for pruning and retraining."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from secateur.nn.activations import ACTIVATIONS, get_activation_code
from secateur.nn.dense_network import DenseNetwork
lazy from secateur.nn.kernels import Graph


@dataclass(frozen=True)
class Topology:
    """Every edge that a network may have, sorted by target node and then by source node.

    Node 0 is the constant 1, the source of the biases. The layers' nodes follow in order.
    """

    widths: tuple[int, ...]
    activation: str
    has_direct_path: bool = False  # edges from the inputs to the outputs; needs a hidden layer

    @cached_property
    def layer_offsets(self) -> np.ndarray:
        """The first node of each layer, followed by the number of nodes."""
        return np.cumsum([1, *self.widths])

    @property
    def n_inputs(self) -> int:
        return self.widths[0]

    @property
    def n_outputs(self) -> int:
        return self.widths[-1]

    @cached_property
    def n_nodes(self) -> int:
        return int(self.layer_offsets[-1])

    @property
    def n_edges(self) -> int:
        return len(self.source_nodes)

    @cached_property
    def first_output_node(self) -> int:
        return int(self.layer_offsets[-2])

    @cached_property
    def layer_connections(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The source nodes, starting with the constant, and the target nodes of each layer."""
        layers = [np.arange(*bounds, dtype=np.uint32) for bounds in pairwise(self.layer_offsets)]
        sources = layers[:-1]
        if self.has_direct_path:
            sources[-1] = np.concatenate([layers[0], sources[-1]])
        return [(np.insert(a, 0, 0), b) for a, b in zip(sources, layers[1:], strict=True)]

    @cached_property
    def source_nodes(self) -> np.ndarray:
        """The source node of each edge."""
        layers = self.layer_connections
        return np.concatenate([np.tile(sources, len(targets)) for sources, targets in layers])

    @cached_property
    def target_nodes(self) -> np.ndarray:
        """The target node of each edge."""
        layers = self.layer_connections
        return np.concatenate([np.repeat(targets, len(sources)) for sources, targets in layers])

    @cached_property
    def is_output_bias(self) -> np.ndarray:
        """A mask of the edges that are never pruned: alone, they are the constant model."""
        return (self.source_nodes == 0) & (self.target_nodes >= self.first_output_node)


@dataclass(frozen=True)
class SparseNetwork:
    """A subset of a topology's edges, with their weights."""

    topology: Topology
    edges: np.ndarray  # ascending indices into the topology
    weights: np.ndarray

    @classmethod
    def from_dense(cls, network: DenseNetwork, topology: Topology) -> Self:
        """Return `network` with every edge of `topology`, including zero weights."""
        layers = [list(layer) for layer in zip(network.intercepts, network.coefs, strict=True)]
        if topology.has_direct_path:
            zeros = np.zeros((topology.n_inputs, topology.n_outputs))
            layers[-1].insert(1, zeros if network.linear_coef is None else network.linear_coef)
        weights = np.concatenate([np.vstack(layer).T.ravel() for layer in layers], dtype=float)
        return cls(topology, np.arange(len(weights)), weights)

    def __len__(self) -> int:
        return len(self.edges)

    def to_dense(self) -> DenseNetwork:
        """Return the network as matrices, with zeros for pruned edges."""
        topology = self.topology
        remaining = np.zeros(topology.n_edges)
        remaining[self.edges] = self.weights
        coefs, intercepts = [], []
        for sources, targets in topology.layer_connections:
            flat, remaining = np.split(remaining, [len(sources) * len(targets)])
            layer = flat.reshape(len(targets), len(sources))
            intercepts.append(layer[:, 0].copy())
            coefs.append(layer[:, 1:].T.copy())
        linear_coef = None
        if topology.has_direct_path:
            linear_coef, coefs[-1] = np.split(coefs[-1], [topology.n_inputs])
        return DenseNetwork(coefs, intercepts, topology.activation, linear_coef)

    @cached_property
    def source_nodes(self) -> np.ndarray:
        return self.topology.source_nodes[self.edges]

    @cached_property
    def target_nodes(self) -> np.ndarray:
        return self.topology.target_nodes[self.edges]

    @cached_property
    def used_inputs(self) -> np.ndarray:
        """The indices, from 0, of the inputs with an outgoing edge."""
        return np.bincount(self.source_nodes)[1 : self.topology.n_inputs + 1].nonzero()[0]

    @cached_property
    def graph(self) -> Graph:
        """The structure, as the compiled kernels take it."""
        return Graph(
            self.source_nodes,
            self.target_nodes,
            self.used_inputs.astype(np.uint32) + 1,
            self.topology.first_output_node,
            self.topology.n_nodes,
            get_activation_code(self.topology.activation),
        )

    def select_edges(self, selection: np.ndarray) -> SparseNetwork:
        """Return the network restricted to a mask of its edges, or to ascending indices of them."""
        return SparseNetwork(self.topology, self.edges[selection], self.weights[selection])

    def add_edges(self, edges: np.ndarray) -> SparseNetwork:
        """Return the same function with `edges` present. New edges have weight 0."""
        is_present = np.zeros(self.topology.n_edges, bool)  # many times faster than np.union1d
        is_present[self.edges] = is_present[edges] = True
        union = np.flatnonzero(is_present)
        weights = np.zeros(len(union))
        weights[np.searchsorted(union, self.edges)] = self.weights
        return SparseNetwork(self.topology, union, weights)

    def rescale_outputs(self, factor: float, shift: float) -> SparseNetwork:
        """Return the network whose outputs are factor · outputs + shift."""
        factors = np.where(self.target_nodes >= self.topology.first_output_node, factor, 1)
        shifts = shift * self.topology.is_output_bias[self.edges]
        return replace(self, weights=self.weights * factors + shifts)

    def find_candidate_edges(self) -> np.ndarray:
        """Return every edge, present or pruned, whose two nodes are inputs or live units."""
        topology = self.topology
        is_live = np.arange(topology.n_nodes) <= topology.n_inputs
        is_live[self.target_nodes] = True
        return np.flatnonzero(is_live[topology.source_nodes] & is_live[topology.target_nodes])

    def remove_dead_units(self) -> SparseNetwork:
        """Return the same function without zero weights, constant units or unused units."""
        topology = self.topology
        network = self.select_edges((self.weights != 0) | topology.is_output_bias[self.edges])
        hidden_layers = list(pairwise(topology.layer_offsets[1:-1]))
        for start, stop in hidden_layers:
            network = network._fold_constant_units(start, stop)
        for _ in hidden_layers:  # each pass can leave units unused in the layer before
            is_used = np.arange(topology.n_nodes) >= topology.first_output_node
            is_used[network.source_nodes] = True
            network = network.select_edges(is_used[network.target_nodes])
        return network

    def _fold_constant_units(self, start: int, stop: int) -> SparseNetwork:
        """Fold the units in [start, stop) that have no inputs into the next layer's biases."""
        topology = self.topology
        sources, targets = self.source_nodes, self.target_nodes
        is_constant = np.zeros(topology.n_nodes, bool)
        is_constant[start:stop] = True
        is_constant[targets[sources > 0]] = False
        is_folded = is_constant[sources]
        if not is_folded.any():
            return self
        biases = np.bincount(targets, self.weights * (sources == 0))
        activations = ACTIVATIONS[topology.activation](biases[sources[is_folded]])
        contributions = activations * self.weights[is_folded]
        bias_edges = np.searchsorted(topology.target_nodes, targets[is_folded])
        network = self.select_edges(~is_folded).add_edges(bias_edges[contributions != 0])
        shifts = np.bincount(bias_edges, contributions, topology.n_edges)[network.edges]
        return replace(network, weights=network.weights + shifts)
