"""Loss functions, with their gradients and curvature with respect to the network's outputs.

To add a loss, subclass `Loss`, and add its kernel and its branch of `run_loss_kernel` to
`loss_kernels`. No other module branches on a particular loss.

Unless stated otherwise, `outputs` has shape (n_outputs, n_samples), and `targets` has one entry per
sample: a value or a class index.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, softmax

from secateur.nn import loss_kernels
from secateur.nn.loss_kernels import HUBER_DELTA, MAX_EXPONENT, run_loss_kernel

_HUBER_LOCATION_ITERATIONS = 10
MIN_LOG_TARGET = -MAX_EXPONENT  # stands for log 0


@dataclass(frozen=True)
class Loss(ABC):
    """A per-sample loss of the network's outputs."""

    code: ClassVar[int]  # selects the branch of `run_loss_kernel`
    name: ClassVar[str]
    is_regression: ClassVar[bool]
    link: ClassVar[str] = "identity"  # with "log", outputs and targets are both logarithms
    allows_zero_target: ClassVar[bool] = True
    is_robust: ClassVar[bool] = False  # whether outliers have a bounded influence

    def compute_losses_and_gradients(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's loss, and its gradient with the shape of `outputs`, in float32."""
        outputs = np.ascontiguousarray(outputs, np.float32)
        gradients = np.empty_like(outputs)
        losses = np.empty(len(targets), np.float32)
        weights = np.ones(len(targets), np.float32)
        run_loss_kernel(self.code, outputs, targets.astype(np.float32), weights, gradients, losses)
        return losses, gradients

    @abstractmethod
    def compute_best_constant(
        self, n_outputs: int, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the constant outputs, of shape (n_outputs,), that minimize the weighted loss."""

    @abstractmethod
    def compute_curvature(self, outputs: np.ndarray) -> np.ndarray:
        """Return the traces t of the rank-one terms in each sample's Hessian, Σ t · u uᵀ.

        The result has shape (n_outputs, n_samples): a sample has one term per output.
        """

    def compute_curvature_directions(self, outputs: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the unit vector u of Hessian term `terms[i]` of sample i, in column i."""
        return np.ones_like(outputs)

    @abstractmethod
    def make_fisher_targets(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return targets at which the gradient's expected outer product equals the Hessian."""

    def compute_loss_unit(self, mean: float, scale: float) -> float:
        """Return the factor to log loss, squared error or deviance in the target's own units.

        The loss was computed on the targets (link(y) − `mean`) / `scale`.
        """
        return 2 * scale**2 if self.is_regression else 1.0

    def compute_bias_correction(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[float, float]:
        """Return a factor and a shift for fitted `outputs`, so that they predict the mean."""
        return 1.0, 0.0

    def estimate_dispersion(self, mean_loss: float) -> float:
        """Return the loss difference that equals one nat of log-likelihood.

        For regression this is the noise variance, estimated from a fitted model's `mean_loss`.
        """
        return 2 * mean_loss if self.is_regression else 1.0


class LogisticLoss(Loss):
    """Binary cross-entropy of one logit."""

    code = loss_kernels.LOGISTIC_CODE
    name = "log_loss"
    is_regression = False

    def compute_best_constant(
        self, n_outputs: int, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return np.diff(_compute_log_priors(targets, weights, n_classes=2))

    def compute_curvature(self, outputs: np.ndarray) -> np.ndarray:
        return expit(outputs) * expit(-outputs)

    def make_fisher_targets(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        probabilities = expit(outputs[0].astype(float))
        return probabilities - np.sqrt(probabilities * (1 - probabilities))


class SoftmaxLoss(Loss):
    """Cross-entropy of one logit per class.

    Its Hessian, diag p − p pᵀ = Σ_c p_c (e_c − p)(e_c − p)ᵀ, has a term for each class c.
    """

    code = loss_kernels.SOFTMAX_CODE
    name = "log_loss"
    is_regression = False

    def compute_best_constant(
        self, n_outputs: int, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        logits = _compute_log_priors(targets, weights, n_classes=n_outputs)
        return logits - logits.mean()

    def compute_curvature(self, outputs: np.ndarray) -> np.ndarray:
        probabilities = softmax(outputs, axis=0)
        squared_norms = 1 - 2 * probabilities + (probabilities * probabilities).sum(axis=0)
        return probabilities * np.maximum(squared_norms, 0)

    def compute_curvature_directions(self, outputs: np.ndarray, terms: np.ndarray) -> np.ndarray:
        directions = -softmax(outputs, axis=0)
        directions[terms, np.arange(len(terms))] += 1
        return directions / (np.linalg.norm(directions, axis=0) + 1e-30)

    def make_fisher_targets(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.argmax(outputs.T + rng.gumbel(size=outputs.T.shape), axis=1)


class SquaredError(Loss):
    """Half the squared error."""

    code = loss_kernels.SQUARED_ERROR_CODE
    name = "squared_error"
    is_regression = True

    def compute_best_constant(
        self, n_outputs: int, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return np.array([np.average(targets, weights=weights)], float)

    def compute_curvature(self, outputs: np.ndarray) -> np.ndarray:
        return np.ones_like(outputs)

    def make_fisher_targets(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return outputs[0] - 1


class HuberLoss(SquaredError):
    """Half the squared error, continued linearly beyond a residual of `HUBER_DELTA`."""

    code = loss_kernels.HUBER_CODE
    name = "huber"
    is_robust = True

    def compute_best_constant(
        self, n_outputs: int, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        location = 0.0
        for _ in range(_HUBER_LOCATION_ITERATIONS):
            residuals = np.clip(targets - location, -HUBER_DELTA, HUBER_DELTA)
            location += float(residuals @ weights / weights.sum())
        return np.array([location])

    def compute_bias_correction(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[float, float]:
        """Regress the part of the residuals beyond `HUBER_DELTA` on the outputs.

        With rare large values, such as insurance claims, the uncorrected fit can be half the mean.
        """
        residuals = targets - outputs[0]
        excess = residuals - np.clip(residuals, -HUBER_DELTA, HUBER_DELTA)
        weights = weights / weights.sum()
        mean = weights @ outputs[0]
        centered = outputs[0] - mean
        slope = weights @ (excess * centered) / (weights @ centered**2 + 1e-9)
        slope = max(slope, 0)  # a negative factor would violate monotonic constraints
        return float(1 + slope), float(weights @ excess - slope * mean)


class LogLinkLoss(Loss):
    """Half the Tweedie deviance, for a variance proportional to mean ** `power`.

    The outputs are log(mean). The targets are log(y), so that the kernels need no logarithm.
    """

    power: ClassVar[float]
    is_regression = True
    link = "log"

    def compute_best_constant(
        self, n_outputs: int, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return np.log([np.average(np.exp(targets, dtype=float), weights=weights)])

    def compute_curvature(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp((2 - self.power) * np.minimum(outputs, MAX_EXPONENT))

    def make_fisher_targets(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.logaddexp(outputs[0], self.power / 2 * outputs[0])  # mean + standard deviation

    def compute_loss_unit(self, mean: float, scale: float) -> float:
        return 2 * float(np.exp((2 - self.power) * mean))

    def compute_bias_correction(
        self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> tuple[float, float]:
        """Match the total of the targets, which only the Poisson loss does by itself."""
        totals = np.exp([targets, outputs[0]], dtype=float) @ weights
        return 1.0, float(np.log(totals[0] / totals[1]))


class PoissonLoss(LogLinkLoss):
    """For counts and rates."""

    code = loss_kernels.POISSON_CODE
    name = "poisson"
    power = 1.0


class TweedieLoss(LogLinkLoss):
    """For amounts that may be zero: the compound Poisson–gamma distribution."""

    code = loss_kernels.TWEEDIE_CODE
    name = "tweedie"
    power = 1.5


class GammaLoss(LogLinkLoss):
    """For positive amounts with a constant coefficient of variation."""

    code = loss_kernels.GAMMA_CODE
    name = "gamma"
    power = 2.0
    allows_zero_target = False


LOGISTIC = LogisticLoss()
SOFTMAX = SoftmaxLoss()
HUBER = HuberLoss()
POISSON = PoissonLoss()
TWEEDIE = TweedieLoss()
REGRESSION_LOSSES: dict[str, Loss] = {
    loss.name: loss for loss in (SquaredError(), HUBER, POISSON, GammaLoss(), TWEEDIE)
}


def get_classification_loss(n_classes: int) -> tuple[Loss, int]:
    """Return the loss for `n_classes` classes, and the number of outputs that it needs."""
    return (LOGISTIC, 1) if n_classes == 2 else (SOFTMAX, n_classes)


def _compute_log_priors(targets: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    counts = np.bincount(targets.astype(int), weights, minlength=n_classes)
    return np.log(counts / counts.sum() + 1e-9)
