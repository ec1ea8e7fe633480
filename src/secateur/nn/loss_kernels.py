"""The compiled losses and their gradients, on float32 arrays.

After a change here, delete this package's `__pycache__`: Numba's cache does not notice that a
function which other modules inline has changed.
"""

import numpy as np

from secateur.utils.jit import jit_inline, jit_kernel

# In standard deviations of the target, so that only outlying residuals count linearly.
HUBER_DELTA = 3.0
MAX_EXPONENT = 32.0  # `compute_negative_exp` saturates there
LOGISTIC_CODE, SOFTMAX_CODE, HUBER_CODE, SQUARED_ERROR_CODE = range(4)
POISSON_CODE, TWEEDIE_CODE, GAMMA_CODE = range(4, 7)


@jit_inline
def compute_negative_exp(x: float) -> float:
    """Return exp(−x) for x ≥ 0, to within 1e-10, as (Taylor series of exp(−x / 64))⁶⁴.

    The C library's `exp` does not vectorize, and would cost more than the network.
    """
    t = min(x, MAX_EXPONENT) / -64
    y = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    return y**64


@jit_kernel
def run_loss_kernel(
    loss_code: int,
    outputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    deltas: np.ndarray,
    losses: np.ndarray,
) -> float:
    """Return the weighted sum of the losses.

    Writes the gradient of that sum to `deltas`, and each sample's unweighted loss to `losses`.
    """
    if loss_code == LOGISTIC_CODE:
        _compute_logistic_loss(outputs[0], targets, deltas[0], losses)
    elif loss_code == SOFTMAX_CODE:
        _compute_softmax_loss(outputs, targets, deltas, losses)
    elif loss_code == HUBER_CODE:
        _compute_huber_loss(outputs[0], targets, deltas[0], losses)
    elif loss_code == SQUARED_ERROR_CODE:
        _compute_squared_error(outputs[0], targets, deltas[0], losses)
    elif loss_code == POISSON_CODE:
        _compute_poisson_loss(outputs[0], targets, deltas[0], losses)
    elif loss_code == TWEEDIE_CODE:
        _compute_tweedie_loss(outputs[0], targets, deltas[0], losses)
    else:
        _compute_gamma_loss(outputs[0], targets, deltas[0], losses)
    for k in range(len(deltas)):
        for i in range(len(weights)):
            deltas[k, i] *= weights[i]
    total = 0.0
    for i in range(len(weights)):
        total += np.float64(weights[i]) * losses[i]
    return total


@jit_inline
def _compute_logistic_loss(
    z: np.ndarray, y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    for i in range(len(z)):
        odds = compute_negative_exp(abs(z[i]))
        # log(1 + odds) = 2 artanh(s), whose series is short because s ≤ 1/3.
        s = odds / (2 + odds)
        q = s * s
        series = 1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q / 13)))))
        losses[i] = max(z[i], 0.0) - y[i] * z[i] + 2 * s * series
        deltas[i] = (1.0 if z[i] > 0 else odds) / (1 + odds) - y[i]


@jit_inline
def _compute_softmax_loss(
    z: np.ndarray, y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    n_classes, n_samples = z.shape
    max_logit = z[0].copy()
    normalizer = np.zeros(n_samples, z.dtype)
    for k in range(1, n_classes):
        for i in range(n_samples):
            max_logit[i] = max(max_logit[i], z[k, i])
    for k in range(n_classes):
        for i in range(n_samples):
            deltas[k, i] = compute_negative_exp(max_logit[i] - z[k, i])
            normalizer[i] += deltas[k, i]
    for k in range(n_classes):
        for i in range(n_samples):
            deltas[k, i] /= normalizer[i]
    for i in range(n_samples):
        deltas[int(y[i]), i] -= 1
        losses[i] = max_logit[i] - z[int(y[i]), i] + np.log(normalizer[i])


@jit_inline
def _compute_huber_loss(
    z: np.ndarray, y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    for i in range(len(z)):
        residual = z[i] - y[i]
        deltas[i] = min(max(residual, -HUBER_DELTA), HUBER_DELTA)
        losses[i] = deltas[i] * (residual - deltas[i] / 2)


@jit_inline
def _compute_squared_error(
    z: np.ndarray, y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    for i in range(len(z)):
        deltas[i] = z[i] - y[i]
        losses[i] = deltas[i] * deltas[i] / 2


@jit_inline
def _compute_exp(x: float) -> float:
    value = compute_negative_exp(abs(x))
    return 1 / value if x > 0 else value


@jit_inline
def _compute_poisson_loss(
    z: np.ndarray, log_y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    for i in range(len(z)):
        y = _compute_exp(log_y[i])
        residual = _compute_exp(z[i]) - y
        deltas[i] = residual
        losses[i] = residual - y * (z[i] - log_y[i])


@jit_inline
def _compute_tweedie_loss(
    z: np.ndarray, log_y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    for i in range(len(z)):
        root_y = _compute_exp(log_y[i] / 2)
        root_mean = _compute_exp(z[i] / 2)
        deltas[i] = root_mean - root_y * root_y / root_mean
        losses[i] = 2 * (root_y - root_mean) ** 2 / root_mean


@jit_inline
def _compute_gamma_loss(
    z: np.ndarray, log_y: np.ndarray, deltas: np.ndarray, losses: np.ndarray
) -> None:
    for i in range(len(z)):
        ratio = _compute_exp(log_y[i] - z[i])
        deltas[i] = 1 - ratio
        losses[i] = z[i] - log_y[i] + ratio - 1
