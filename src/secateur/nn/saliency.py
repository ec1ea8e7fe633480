"""Saliency: the loss increase from forcing weights to zero, at a minimum with Hessian H."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack


def compute_obd_saliency(weights: np.ndarray, hessian_diagonal: np.ndarray) -> np.ndarray:
    """Return H_ii w_i² / 2: the loss increase when the other weights are fixed."""
    return hessian_diagonal * weights**2 / 2


def compute_magnitude_saliency(weights: np.ndarray) -> np.ndarray:
    """Return w_i² / 2: the loss increase if H were the identity."""
    return weights**2 / 2


def compute_group_saliency(
    weights: np.ndarray, inverse_hessian: np.ndarray, groups: Sequence[np.ndarray]
) -> np.ndarray:
    """Return ½ w_gᵀ ([H⁻¹]_gg)⁻¹ w_g for each group g of indices.

    `weights` may have a second axis, whose columns share the Hessian; their saliencies add.
    """
    saliency = np.empty(len(groups))
    for group_index, group in enumerate(groups):
        if len(group) == 1:  # the common case, where a solve would be ten times slower
            index = group[0]
            squared_norm = np.vdot(weights[index], weights[index])
            saliency[group_index] = squared_norm / inverse_hessian[index, index]
        else:
            block = inverse_hessian[np.ix_(group, group)]
            saliency[group_index] = np.vdot(weights[group], np.linalg.solve(block, weights[group]))
    return saliency / 2


def invert_hessian(hessian: np.ndarray, damping: float) -> np.ndarray:
    """Return (H + damping · diag H)⁻¹ in float64, for a positive semi-definite H.

    Damping proportional to the diagonal is invariant to the scale of each weight.
    """
    damped = hessian.astype(np.float64, order="F")
    diagonal = damped.diagonal()
    np.fill_diagonal(damped, (1 + damping) * diagonal + 1e-9 * diagonal.mean() + 1e-30)
    factor, status = lapack.dpotrf(damped, lower=True, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError(f"The Hessian is not positive definite with {damping=}.")
    inverse_factor, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return inverse_factor.T @ inverse_factor
