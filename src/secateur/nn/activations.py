"""Activation functions. All are non-decreasing, which monotonic constraints rely on."""

from collections.abc import Callable

import numpy as np

SMOOTHING = 0.125  # the constant under squareplus's square root; exact in float32


def compute_sigmoid(z: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(−z)). Importing SciPy's `expit` would slow the start of prediction."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-z))


# Prediction uses these functions. The training kernels identify them by their index in this table.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "squareplus": lambda z: (z + np.sqrt(z * z + SMOOTHING)) / 2,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": compute_sigmoid,
    "identity": lambda z: z,
}


def get_activation_code(name: str) -> int:
    """Return the integer that identifies the activation `name` in compiled kernels."""
    return list(ACTIVATIONS).index(name)
