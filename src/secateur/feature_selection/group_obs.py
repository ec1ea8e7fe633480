"""Pruning of whole features from a first layer, by group OBS on Kronecker-factored curvature.

With H = C ⊗ G and G = R Rᵀ, each column of W R has the Hessian C, the input covariance. The OBS
update is then the regression of the pruned inputs on the remaining ones.
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from secateur.feature_selection.dataset import EncodedDataset
from secateur.nn.obs import prune_group
from secateur.nn.saliency import compute_group_saliency, invert_hessian

BLOCK_SIZE = 256  # C is treated as block-diagonal above this size, so that cost grows linearly
JITTER = 1e-4  # keeps C and G invertible when an input is constant or a unit is inactive


@dataclass
class _Block:
    weights: np.ndarray
    inverse_hessian: np.ndarray
    groups: dict[int, np.ndarray]  # feature -> its rows of `weights`

    def compute_saliencies(self, features: list[int]) -> list[float]:
        groups = [self.groups[feature] for feature in features]
        return compute_group_saliency(self.weights, self.inverse_hessian, groups).tolist()

    def prune_feature(self, feature: int) -> None:
        self.weights, self.inverse_hessian = prune_group(
            self.weights, self.inverse_hessian, self.groups[feature]
        )


def prune_features(
    coef: np.ndarray,
    dataset: EncodedDataset,
    curvature: np.ndarray,
    damping: float,
    n_pruned: int,
    protected: frozenset[int] = frozenset(),
) -> tuple[np.ndarray, dict[int, float]]:
    """Greedily prune the `n_pruned` least salient features that are not `protected`.

    Return the remaining rows of `coef`, and the saliency of each pruned feature in pruning order.
    A saliency is recomputed before its feature is pruned, because that of a duplicated feature
    increases once its duplicate is gone.
    """
    jitter = JITTER * curvature.diagonal().mean() + 1e-20
    root = np.linalg.cholesky(curvature + jitter * np.eye(len(curvature)))
    blocks = _split_into_blocks(coef @ root, dataset, damping)
    queue = []
    for block_index, block in enumerate(blocks):
        features = [feature for feature in block.groups if feature not in protected]
        for feature, saliency in zip(features, block.compute_saliencies(features), strict=True):
            queue.append((saliency, feature, block_index))
    heapq.heapify(queue)

    pruned: dict[int, float] = {}
    while len(pruned) < n_pruned:
        stale_saliency, feature, block_index = heapq.heappop(queue)
        [saliency] = blocks[block_index].compute_saliencies([feature])
        if queue and saliency > max(stale_saliency, queue[0][0]):
            heapq.heappush(queue, (saliency, feature, block_index))
        else:
            blocks[block_index].prune_feature(feature)
            pruned[feature] = saliency
    is_kept = ~np.isin(dataset.feature_indices, list(pruned))
    weights = np.vstack([block.weights for block in blocks])[is_kept]
    return (weights @ np.linalg.inv(root)).astype(np.float32), pruned


def _split_into_blocks(
    weights: np.ndarray, dataset: EncodedDataset, damping: float
) -> list[_Block]:
    """Return blocks of about equal size that split no feature."""
    features, starts = np.unique(dataset.feature_indices, return_index=True)
    ends = np.append(starts[1:], len(weights))
    normalized_weight = dataset.sample_weight / dataset.sample_weight.sum()
    sample_scales = np.sqrt(normalized_weight).astype(np.float32)[:, None]
    block_indices = starts * math.ceil(len(weights) / BLOCK_SIZE) // len(weights)
    blocks = []
    for block_index in np.unique(block_indices):
        members = np.flatnonzero(block_indices == block_index)
        start, end = starts[members[0]], ends[members[-1]]
        inputs = dataset.inputs[:, start:end] * sample_scales
        covariance = inputs.T @ inputs + JITTER * np.eye(end - start)
        groups = {int(features[i]): np.arange(starts[i], ends[i]) - start for i in members}
        blocks.append(_Block(weights[start:end], invert_hessian(covariance, damping), groups))
    return blocks
