"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's Kronecker factors.

Distillation is a nearly quadratic problem with strongly correlated channels, and few steps are
affordable. Decorrelating the input and output channels lowers the loss faster than Adam does.
"""

import math

import torch
from torch import Tensor

FIRST, LAST = 0, -1  # the channel axes
MOMENTUM_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.99
FACTOR_DECAY = 0.95
EPSILON = 1e-12
FACTOR_RIDGE = 1e-7  # of the trace, so that a factor of low rank has a well-defined basis
MAX_FACTOR_SIZE = 4096  # a longer axis, such as a vocabulary, is not rotated
FACTOR_INTERVAL = 2  # steps between updates of the factors
BASIS_INTERVAL = 20  # steps between updates of the eigenbases,
EARLY_BASIS_STEPS = (1, 4, 10)  # and the steps with an update while the factors are new


class SoapState:
    """The optimizer state of one tensor. A vector gets plain Adam.

    A weight is held as (outputs, kernel positions, inputs), so that the rotation of either channel
    axis is one matrix product with no copy.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.step_count = 0
        self.momentum = torch.zeros_like(_to_channels_last(tensor))  # moments are in the eigenbasis
        self.second_moment = torch.zeros_like(self.momentum)
        self.factors = {
            dim: tensor.new_zeros(size, size)
            for dim in ((FIRST, LAST) if tensor.ndim > 1 else ())
            if 1 < (size := self.momentum.shape[dim]) <= MAX_FACTOR_SIZE
        }
        self.bases: dict[int, Tensor] = {}

    def compute_direction(self, gradient: Tensor) -> Tensor:
        """Return the update to subtract, with entries of order 1."""
        self.step_count += 1
        values = _to_channels_last(gradient)
        if self.step_count % FACTOR_INTERVAL or self.step_count < max(EARLY_BASIS_STEPS):
            for dim, factor in self.factors.items():
                rows = values.flatten(1) if dim == FIRST else values.flatten(0, -2).T
                factor.addmm_(rows, rows.T, beta=FACTOR_DECAY)
        if self.step_count in EARLY_BASIS_STEPS or self.step_count % BASIS_INTERVAL == 0:
            self._update_bases()
        rotated = self._rotate_tensor(values)
        self.momentum.lerp_(rotated, 1 - MOMENTUM_DECAY)
        self.second_moment.mul_(SECOND_MOMENT_DECAY)
        self.second_moment.addcmul_(rotated, rotated, value=1 - SECOND_MOMENT_DECAY)
        correction = math.sqrt(1 - SECOND_MOMENT_DECAY**self.step_count)
        correction /= 1 - MOMENTUM_DECAY**self.step_count
        direction = self.second_moment.sqrt().add_(EPSILON).reciprocal_().mul_(self.momentum)
        direction = self._rotate_tensor(direction.mul_(correction), inverse=True)
        return direction.movedim(-1, 1) if direction.ndim > 1 else direction

    def _update_bases(self) -> None:
        momentum = self._rotate_tensor(self.momentum, inverse=True)
        for dim, factor in self.factors.items():
            matrix = factor / factor.trace().clamp(min=torch.finfo(factor.dtype).tiny)
            matrix.diagonal().add_(FACTOR_RIDGE)
            if dim not in self.bases:
                self.bases[dim] = torch.linalg.eigh(matrix.double()).eigenvectors.flip(1).to(factor)
                continue
            # One step of orthogonal iteration, with the eigenvalues in descending order.
            product = matrix @ self.bases[dim]
            order = (self.bases[dim] * product).sum(0).argsort(descending=True)
            self.second_moment = self.second_moment.index_select(dim, order)
            self.bases[dim] = torch.linalg.qr(product[:, order]).Q
        self.momentum = self._rotate_tensor(momentum)

    def _rotate_tensor(self, tensor: Tensor, inverse: bool = False) -> Tensor:
        for dim, basis in self.bases.items():
            rotation = basis.T if inverse else basis
            rotated = rotation.T @ tensor.flatten(1) if dim == FIRST else tensor @ rotation
            tensor = rotated.view(tensor.shape)
        return tensor


def count_step_flops(weight: Tensor) -> float:
    """Return the mean FLOPs of a step: two rotations per channel axis, and the factor updates."""
    sides = sum(size for size in weight.shape[:2] if size <= MAX_FACTOR_SIZE)
    return 2 * weight.numel() * sides * (2 + 1 / FACTOR_INTERVAL)


def _to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous() if tensor.ndim > 1 else tensor
