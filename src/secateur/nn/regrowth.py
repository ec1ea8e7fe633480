"""Selection of pruned weights for regrowth."""

import numpy as np


def compute_regrowth_scores(gradient: np.ndarray, hessian_diagonal: np.ndarray) -> np.ndarray:
    """Return g_i² / H_ii: twice the loss decrease from optimizing weight i alone."""
    return gradient**2 / (hessian_diagonal + 1e-30)


def select_regrowth(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of up to `count` of the largest positive `scores`."""
    indices = np.argsort(-scores, kind="stable")[:count]
    return indices[scores[indices] > 0]
