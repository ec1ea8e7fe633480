"""The exact pseudo-log-likelihood of discrete units: Σ log p(feature | all other features)."""

import numpy as np

from secateur.nn.activations import compute_sigmoid
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.scalar_math import compute_exp
from secateur.rbm.visible_layout import BINARY, CATEGORICAL, compute_softplus
from secateur.utils.jit import jit_nan_safe_kernel

MAX_LOG_PRODUCT = 600  # a float64 product overflows beyond e⁷⁰⁹
MAX_FAST_WEIGHT = 30  # larger weights would lose precision in float32


def compute_pseudo_log_likelihood(model: RBMParameters, visible: np.ndarray) -> np.ndarray:
    """Return each sample's sum over its observed features."""
    layout = model.layout
    is_observed = ~np.isnan(visible[:, layout.offsets])
    visible = model.impute_missing(visible)
    model = model.select_hidden(model.is_active)
    inputs = model.compute_hidden_inputs(visible)
    terms = np.empty(is_observed.shape)

    is_binary = layout.unit_types == BINARY
    flips = 1 - 2 * visible[:, is_binary]
    log_odds = _compute_softplus_changes(inputs, flips, model.weights[is_binary])
    log_odds += flips * model.visible_bias[is_binary]
    terms[:, layout.feature_types == BINARY] = -compute_softplus(log_odds)

    for feature in np.flatnonzero(layout.feature_types == CATEGORICAL).tolist():
        units = layout.get_unit_slice(feature)
        weights, one_hot = model.weights[units], visible[:, units]
        other_inputs = inputs - one_hot @ weights
        logits = _compute_softplus_changes(other_inputs, np.ones_like(one_hot), weights)
        logits += model.visible_bias[units]
        terms[:, feature] = (logits * one_hot).sum(axis=1) - np.logaddexp.reduce(logits, axis=1)
    return terms.sum(axis=1, where=is_observed)


def _compute_softplus_changes(
    inputs: np.ndarray, changes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return Σ_j softplus(x_j + change_i W_ij) − softplus(x_j), for each row x and each unit i.

    A term is log(σ(−x_j) + σ(x_j) exp(change_i W_ij)), so many terms can share one logarithm.
    """
    max_weight = float(np.abs(weights).max(initial=0))
    if max_weight > MAX_FAST_WEIGHT:
        return np.array(
            [
                (compute_softplus(x + change[:, None] * weights) - compute_softplus(x)).sum(axis=1)
                for x, change in zip(inputs, changes, strict=True)
            ]
        )
    total = np.zeros(changes.shape)
    n_factors = int(MAX_LOG_PRODUCT / max(max_weight, 1e-3))
    for start in range(0, weights.shape[1], n_factors):
        x = np.ascontiguousarray(inputs[:, start : start + n_factors], np.float32)
        block = np.ascontiguousarray(weights[:, start : start + n_factors], np.float32)
        products = _compute_products(
            compute_sigmoid(-x),
            compute_sigmoid(x),
            np.ascontiguousarray(changes, np.float32),
            block,
            np.exp(block),
            np.exp(-block),
        )
        total += np.log(products)
    return total


@jit_nan_safe_kernel
def _compute_products(
    off: np.ndarray,
    on: np.ndarray,
    changes: np.ndarray,
    weights: np.ndarray,
    exp_weights: np.ndarray,
    exp_negated_weights: np.ndarray,
) -> np.ndarray:
    """Return Π_j (off_j + on_j exp(change_i W_ij)), for each row and each unit i."""
    products = np.empty(changes.shape)
    for row in range(len(changes)):
        for i in range(len(weights)):
            product = 1.0
            change = changes[row, i]
            if change == 1:
                for j in range(weights.shape[1]):
                    product *= off[row, j] + on[row, j] * exp_weights[i, j]
            elif change == -1:
                for j in range(weights.shape[1]):
                    product *= off[row, j] + on[row, j] * exp_negated_weights[i, j]
            else:
                for j in range(weights.shape[1]):
                    product *= off[row, j] + on[row, j] * compute_exp(change * weights[i, j])
            products[row, i] = product
    return products
