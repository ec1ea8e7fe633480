"""Standard errors for samples that are independent only between groups."""

import numpy as np


def compute_clustered_standard_error(influence: np.ndarray, group_ids: np.ndarray) -> float:
    """Return the cluster-robust standard error of a statistic.

    `influence` is each sample's first-order contribution to the statistic, and sums to zero.
    """
    return float(np.linalg.norm(np.bincount(group_ids, influence)))
