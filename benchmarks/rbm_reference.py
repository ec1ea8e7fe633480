"""An estimate of an RBM's log-likelihood in plain NumPy, which shares no code with Secateur."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, logsumexp
from sklearn.cluster import KMeans

N_STRATA = 8


def estimate_log_likelihood(rbm, train, test, chains_per_stratum=24, n_steps=1000):
    """Return the mean over binary `test` rows, by stratified annealed importance sampling.

    Chains start at each k-means cluster's base rates, and count only if they end in that cluster.
    """
    rng = np.random.default_rng(0)
    is_active = rbm.components_.any(axis=1)
    weights = rbm.components_[is_active].T.astype(np.float32)
    visible_bias, hidden_bias = rbm.intercept_visible_, rbm.intercept_hidden_[is_active]
    kmeans = KMeans(N_STRATA, n_init=1, random_state=0).fit(train[:5000])
    strata = np.repeat(np.arange(N_STRATA), chains_per_stratum)
    rates = kmeans.cluster_centers_[strata].clip(0.005, 0.995).astype(np.float32)
    visible_start = np.log(rates / (1 - rates))
    hidden_start = (rates @ weights + hidden_bias).clip(-5, 5)

    def compute_softplus(x):
        return (np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))).sum(axis=1, dtype=np.float64)

    def draw_units(inputs):
        return (rng.random(inputs.shape, np.float32) < expit(inputs)).astype(np.float32)

    log_weights = compute_softplus(visible_start) + compute_softplus(hidden_start)
    visible = draw_units(visible_start)
    betas = (1 - np.linspace(1, 0, n_steps + 1) ** 2).tolist()
    for previous, beta in pairwise(betas):
        slope = visible @ weights + hidden_bias - hidden_start
        log_weights += (beta - previous) * (visible * (visible_bias - visible_start)).sum(axis=1)
        log_weights += compute_softplus(hidden_start + beta * slope)
        log_weights -= compute_softplus(hidden_start + previous * slope)
        inputs = draw_units(hidden_start + beta * slope) @ weights.T + visible_bias
        visible = draw_units(visible_start + beta * (inputs - visible_start))
    is_counted = kmeans.predict(visible) == strata
    log_z = logsumexp(log_weights[is_counted]) - np.log(chains_per_stratum)
    return float(
        (test @ visible_bias + compute_softplus(test @ weights + hidden_bias)).mean() - log_z
    )
