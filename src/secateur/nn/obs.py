"""Optimal Brain Surgeon (OBS) updates: prune weights, and adjust the others to compensate."""

import numpy as np

from secateur.utils.jit import jit_kernel


@jit_kernel
def downdate_inverse_hessian(inverse_hessian: np.ndarray, index: int) -> None:
    """Downdate H⁻¹ in place to the inverse over the other weights, with zeros at `index`."""
    size = len(inverse_hessian)
    pivot = inverse_hessian[index].copy()
    for i in range(size):
        factor = pivot[i] / pivot[index]
        for j in range(size):
            inverse_hessian[i, j] -= factor * pivot[j]
    for i in range(size):
        inverse_hessian[i, index] = inverse_hessian[index, i] = 0.0


@jit_kernel
def prune_weight(weights: np.ndarray, inverse_hessian: np.ndarray, index: int) -> None:
    """Zero weight i = `index` by adding −(w_i / [H⁻¹]_ii) H⁻¹e_i. Both arrays change in place."""
    factor = weights[index] / inverse_hessian[index, index]
    for j in range(len(weights)):
        weights[j] -= factor * inverse_hessian[index, j]
    weights[index] = 0.0
    downdate_inverse_hessian(inverse_hessian, index)


def prune_group(
    weights: np.ndarray, inverse_hessian: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and H⁻¹ after zeroing `group` by adding −H⁻¹_·g ([H⁻¹]_gg)⁻¹ w_g.

    `weights` may have a second axis, whose columns share the Hessian.
    """
    pivots = inverse_hessian[group]
    gain = (np.linalg.inv(pivots[:, group]) @ pivots).T
    weights = weights - np.dot(gain, weights[group])
    downdate = np.dot(gain, pivots)  # unlike @, np.dot uses BLAS for a rank-one product too
    inverse_hessian = np.subtract(inverse_hessian, downdate, out=downdate)
    weights[group] = inverse_hessian[group] = inverse_hessian[:, group] = 0
    return weights, inverse_hessian


@jit_kernel
def prune_greedily(
    weights: np.ndarray, inverse_hessian: np.ndarray, costs: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Prune the weight of lowest OBS saliency / cost, `count` times. Return indices and saliencies.

    A weight of cost 0 is never pruned. `weights` and `inverse_hessian` are updated in place.
    """
    indices = np.zeros(count, np.int64)
    saliencies = np.empty(count)
    for step in range(count):
        min_ratio = 1e300
        for i in range(len(weights)):
            if costs[i] > 0 and inverse_hessian[i, i] > 0:
                saliency = weights[i] ** 2 / (2 * inverse_hessian[i, i])
                if saliency < min_ratio * costs[i]:
                    min_ratio = saliency / costs[i]
                    indices[step] = i
                    saliencies[step] = saliency
        prune_weight(weights, inverse_hessian, indices[step])
    return indices, saliencies
