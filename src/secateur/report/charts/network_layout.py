"""The vertical order of a network's nodes, by the barycenter heuristic for few edge crossings."""

from collections.abc import Sequence

import numpy as np
from sklearn.isotonic import isotonic_regression

N_SWEEPS = 8


def compute_node_positions(strengths: Sequence[np.ndarray], min_spacing: float) -> list[np.ndarray]:
    """Return each node's vertical position in [0, 1], layer by layer.

    `strengths` has an array of shape (n_sources, n_targets) for each pair of consecutive layers.
    Inputs that feed no unit come last. Outputs keep their order.
    """
    links = [np.sqrt(layer / layer.max(initial=1e-12)) for layer in strengths]
    sizes = [len(links[0]), *(layer.shape[1] for layer in links)]
    positions = [_compute_even_positions(np.arange(size)) for size in sizes]
    if len(links) == 1 or not sizes[1]:
        return positions
    positions[1] = _compute_even_positions(_compute_spectral_order(links[0]))
    for _ in range(N_SWEEPS):
        positions[0] = _compute_even_positions(_compute_barycenters(links[0], positions[1]))
        for layer in range(1, len(links)):
            barycenters = _compute_barycenters(links[layer - 1].T, positions[layer - 1])
            positions[layer] = _compute_spaced_positions(barycenters, min_spacing)
    return positions


def _compute_barycenters(links: np.ndarray, neighbor_positions: np.ndarray) -> np.ndarray:
    """Return the weighted mean position of each node's neighbors, or 1 if it has none."""
    totals = links.sum(axis=1)
    return np.divide(links @ neighbor_positions, totals, np.ones(len(links)), where=totals > 0)


def _compute_even_positions(keys: np.ndarray) -> np.ndarray:
    ranks = np.argsort(np.argsort(keys.round(6), kind="stable"))
    return (ranks + 0.5) / max(len(keys), 1)


def _compute_spaced_positions(targets: np.ndarray, min_spacing: float) -> np.ndarray:
    """Return the positions closest to `targets` that are at least `min_spacing` apart."""
    order = np.argsort(targets, kind="stable")
    offsets = min_spacing * (np.arange(len(targets)) + 0.5)
    slack = 1 - min_spacing * len(targets)
    positions = np.empty(len(targets))
    positions[order] = offsets + isotonic_regression(targets[order] - offsets).clip(0, slack)
    return positions


def _compute_spectral_order(links: np.ndarray) -> np.ndarray:
    """Return the Fiedler vector of the graph that joins units by the inputs that they share."""
    if links.shape[1] < 3:
        return np.arange(links.shape[1])
    affinity = links.T @ links + 1e-3  # connects the graph, which makes the vector unique
    laplacian = np.diag(affinity.sum(axis=1)) - affinity
    return np.linalg.eigh(laplacian).eigenvectors[:, 1]
