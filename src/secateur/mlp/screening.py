"""Univariate screening of the inputs, for a table with far more inputs than samples."""

import numpy as np

from secateur.mlp.objective import Objective
from secateur.nn.sparse_network import SparseNetwork

# Screening applies above both limits. Tuned on synthetic tables with a few relevant columns.
_MAX_UNSCREENED_INPUTS = 1000
_MAX_INPUTS_PER_SAMPLE = 2
_SAMPLES_PER_KEPT_INPUT = 2


def screen_inputs(
    network: SparseNetwork, objective: Objective, is_protected: np.ndarray
) -> SparseNetwork:
    """Return the network on the inputs that covary most with the target, if it has too many.

    With thousands of inputs and few samples, a network fits each a little and saliency cannot
    distinguish them. Only training samples are used, and regrowth may restore any input.
    """
    samples = objective.samples
    n_inputs = network.topology.n_inputs
    n_samples = int(np.count_nonzero(samples.weights))
    if n_inputs <= max(_MAX_UNSCREENED_INPUTS, _MAX_INPUTS_PER_SAMPLE * n_samples):
        return network
    targets = samples.targets.reshape(-1, 1)
    weights = samples.weights.reshape(-1, 1)
    if not objective.loss.is_regression:
        targets = (targets == np.unique(targets)).astype(np.float32)
    centered_targets = weights * (targets - (weights * targets).sum(axis=0))
    inputs = samples.inputs.transpose(1, 0, 2).reshape(n_inputs, -1)
    # Covariance, not correlation: weight decay also penalizes an input of low variance.
    scores = np.square(inputs @ centered_targets).sum(axis=1)
    dropped = np.argsort(-scores, kind="stable")[n_samples // _SAMPLES_PER_KEPT_INPUT :]
    return network.select_edges(~np.isin(network.source_nodes, dropped + 1) | is_protected)
