"""A layer's least-squares problem, summed over batches."""

from dataclasses import dataclass

import torch
from torch import Tensor

PANEL_WIDTH = 512  # columns of the symmetric Hessian that are computed at a time
DAMPING = 0.01  # relative to the diagonal, as in SparseGPT
SCARCITY_DAMPING = 0.3  # tuned: added damping, times columns / samples
DIAGONAL_FLOOR = 0.01  # of the median diagonal, so that constant inputs are damped too


@dataclass(frozen=True)
class Quadratic:
    """The loss ½ w·H·wᵀ − c·wᵀ of each row w, with inputs scaled so that diag(H) = 1."""

    hessian: Tensor  # (groups, columns, columns)
    correlation: Tensor  # c, (groups, rows, columns)
    scale: Tensor  # converts weights to the scaled inputs, (groups, 1, columns)

    def compute_unscaled_hessian(self) -> Tensor:
        return self.hessian * self.scale * self.scale.mT

    def solve_weights(self) -> Tensor:
        """Return the minimum, for unscaled inputs."""
        return self.correlation @ invert_hessian(self.hessian) / self.scale


class Regression:
    """Moments of (inputs, targets), centered if the layer has a bias to fit the means."""

    def __init__(self, weights: Tensor, has_offset: bool) -> None:
        groups, rows, columns = weights.shape
        self.weights = weights
        self.has_offset = has_offset
        self.count = 0
        self.input_mean = weights.new_zeros(groups, 1, columns)
        self.target_mean = weights.new_zeros(groups, 1, rows)
        self._lower = weights.new_zeros(groups, columns, columns)
        self._cross = torch.zeros_like(weights)

    def add_samples(self, inputs: Tensor, targets: Tensor) -> None:
        count = inputs.shape[1]
        if not count:
            return
        if self.has_offset:
            # Chan's pairwise update, which avoids cancellation when the mean is large.
            fraction = count / (self.count + count)
            inputs = _center_batch(inputs, self.input_mean, fraction, self.count)
            targets = _center_batch(targets, self.target_mean, fraction, self.count)
        self.count += count
        self._cross.baddbmm_(targets.mT, inputs)
        for start in range(0, inputs.shape[2], PANEL_WIDTH):
            panel, below = slice(start, start + PANEL_WIDTH), slice(start, None)
            self._lower[:, below, panel].baddbmm_(inputs[..., below].mT, inputs[..., panel])

    def is_finite(self) -> bool:
        return bool(
            self._lower.diagonal(dim1=1, dim2=2).sum().isfinite() & self._cross.sum().isfinite()
        )

    def build_quadratic(self) -> Quadratic:
        """Return the problem with a ridge penalty toward the current weights."""
        hessian = self._lower.tril()
        hessian += self._lower.tril(-1).mT
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        damping = DAMPING + min(1, SCARCITY_DAMPING * diagonal.shape[1] / max(self.count, 1))
        floor = DIAGONAL_FLOOR * self._compute_median_diagonal(diagonal)
        ridge = damping * (diagonal + floor)
        diagonal += ridge
        scale = diagonal.sqrt()[:, None]
        correlation = (self._cross + self.weights * ridge[:, None]) / scale
        return Quadratic(hessian.div_(scale).div_(scale.mT), correlation, scale)

    def compute_bias(self, weights: Tensor) -> Tensor:
        return self.target_mean - self.input_mean @ weights.mT

    @staticmethod
    def _compute_median_diagonal(diagonal: Tensor) -> Tensor:
        nonzero = diagonal[diagonal > 1e-20]
        return nonzero.median() if len(nonzero) else diagonal.new_ones(())


def invert_hessian(hessian: Tensor, ridge: float = 0) -> Tensor:
    shifted = hessian.clone()
    shifted.diagonal(dim1=-2, dim2=-1).add_(ridge)
    return torch.cholesky_inverse(torch.linalg.cholesky(shifted))


def _center_batch(samples: Tensor, mean: Tensor, fraction: float, previous_count: int) -> Tensor:
    """Update `mean`, and return rows whose products are this batch's part of the scatter."""
    batch_mean = samples.mean(1, keepdim=True)
    shift = batch_mean - mean
    mean += fraction * shift
    return torch.cat([samples - batch_mean, shift * (fraction * previous_count) ** 0.5], dim=1)
