"""k-means clusters of the data, which stand in for the modes that Gibbs chains cannot cross."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

N_CLUSTERS = 24  # tuned on the genome and the letters
MIN_CLUSTER_FRACTION = 0.015  # a smaller cluster fits a few outliers, and wastes its chains
N_LLOYD_STEPS = 5
MAX_CLUSTERED_SAMPLES = 1_000
ROUNDING_ERROR = 1e-5  # of a float32 squared distance, relative to the squared norms


def find_cluster_means(visible: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the means of up to N_CLUSTERS clusters of samples that have no missing values."""
    # SciPy's k-means++ fails if there are fewer distinct samples than clusters.
    squared_norms = np.einsum("ij,ij->i", visible, visible)
    indices = [int(rng.integers(len(visible)))]
    distances = np.full(len(visible), np.inf)
    while len(indices) < N_CLUSTERS:
        norms = squared_norms + squared_norms[indices[-1]]
        new_distances = norms - 2 * (visible @ visible[indices[-1]])
        is_distinct = new_distances > ROUNDING_ERROR * norms
        distances = np.minimum(distances, new_distances * is_distinct)
        if not distances.any():
            break
        indices.append(int(rng.choice(len(visible), p=distances / distances.sum())))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster
        means, labels = kmeans2(
            visible, visible[indices], N_LLOYD_STEPS, minit="matrix", check_finite=False
        )
    is_large = np.bincount(labels, minlength=len(means)) >= MIN_CLUSTER_FRACTION * len(labels)
    return means[is_large].astype(np.float32)


def assign_clusters(visible: np.ndarray, cluster_means: np.ndarray) -> np.ndarray:
    """Return the index of each sample's nearest cluster mean."""
    return (visible @ cluster_means.T - (cluster_means**2).sum(axis=1) / 2).argmax(axis=1)
