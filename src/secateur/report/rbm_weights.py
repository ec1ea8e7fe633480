"""Comparable scales for an RBM's weights, and the ranking of its hidden units."""

import numpy as np

from secateur.rbm.estimator import RBM


def get_standardized_weights(rbm: RBM) -> np.ndarray:
    """Return the weights, for Gaussian units in units of their noise.

    Parameters
    ----------
    rbm : RBM
        The fitted model.

    Returns
    -------
    ndarray of shape (n_components, n_visible)
        Weights that are comparable between features.
    """
    return rbm.components_ if rbm.visible_scale_ is None else rbm.components_ * rbm.visible_scale_


def compute_influences(rbm: RBM) -> np.ndarray:
    """Compute the standard deviation that each weight adds to its hidden unit's input.

    Parameters
    ----------
    rbm : RBM
        The fitted model.

    Returns
    -------
    ndarray of shape (n_components, n_visible)
        Each weight's magnitude times its visible unit's standard deviation.
    """
    return np.abs(rbm.components_) * np.sqrt(rbm.visible_variance_)


def rank_hidden_units(rbm: RBM) -> np.ndarray:
    """Order the hidden units by the norm of their influences, largest first.

    Parameters
    ----------
    rbm : RBM
        The fitted model.

    Returns
    -------
    ndarray of shape (n_components,)
        The indices of the hidden units. Those without weights are last.
    """
    return np.lexsort(
        (-np.linalg.norm(compute_influences(rbm), axis=1), ~rbm.components_.any(axis=1))
    )
