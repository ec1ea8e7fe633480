"""The sparse weights of one layer, by ADMM with gradually increasing sparsity.

It minimizes ½ tr(Δᵀ G Δ H), where Δ is the change from the best dense fit, H is the Hessian that
all rows share, and G is the second moment of the gradients at the layer's outputs.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from secateur.torch.solvers.least_squares import Quadratic, invert_hessian
from secateur.torch.solvers.pattern import NofM, Unstructured

# All tuned on distilgpt2.
ITERATION_COUNT = 18
SPARSITY_RAMP_ITERATIONS = 4  # of the cubic schedule
RELAXATION = 1.5
PENALTY_RANGE = (0.1, 1.2)  # geometric, relative to the unit diagonal of H
ROWWISE_PENALTIES = (0.15, 0.4, 1.0)
MAX_EIGENDECOMPOSITION_COLUMNS = 2048  # above this, three inverses are faster

# A penalty ρ, and its proximal operator: E ↦ the change X that minimizes loss(X) + ½ρ‖X − E‖².
type Step = tuple[float, Callable[[Tensor], Tensor]]


def solve_sparse_weights(
    problem: Quadratic,
    initial: Tensor,
    importance: Tensor,
    row_correlation: Tensor,
    pattern: Unstructured | NofM,
) -> Tensor:
    """Return weights that fit the pattern.

    G is given as its diagonal, `importance` (groups, rows, 1), and the correlations in blocks
    along it, `row_correlation` (groups, blocks, size, size).
    """
    root_importance = importance.sqrt()
    initial = initial * problem.scale * root_importance
    negative_gradient = problem.correlation * root_importance - initial @ problem.hessian
    if initial.shape[2] <= MAX_EIGENDECOMPOSITION_COLUMNS:
        steps = _iterate_kronecker_steps(problem.hessian, row_correlation, negative_gradient)
    else:
        steps = _iterate_rowwise_steps(problem.hessian, negative_gradient)
    sparse = initial.clone()
    dual = torch.zeros_like(initial)
    previous_penalty = 1.0
    for iteration, (penalty, compute_proximal) in enumerate(steps, start=1):
        dual *= previous_penalty / penalty
        previous_penalty = penalty
        unconstrained = initial + compute_proximal((sparse - initial).sub_(dual))
        dual += sparse.lerp_(unconstrained, RELAXATION)
        progress = 1 - max(0, 1 - iteration / SPARSITY_RAMP_ITERATIONS) ** 3
        mask = pattern.compute_mask(dual.abs(), progress, exact=iteration == ITERATION_COUNT)
        sparse = dual * mask
        dual -= sparse
    return (sparse / problem.scale / root_importance).where(mask, 0)


def _iterate_kronecker_steps(
    hessian: Tensor, row_correlation: Tensor, negative_gradient: Tensor
) -> Iterator[Step]:
    """In the eigenvectors of G and H, a step is a division, whatever the penalty."""
    matmul_dtype = _select_matmul_dtype(hessian)
    blocks = row_correlation.shape[1:3]
    row_values, row_basis = torch.linalg.eigh(row_correlation)
    column_values, column_basis = torch.linalg.eigh(hessian)
    row_basis, column_basis = row_basis.to(matmul_dtype), column_basis.to(matmul_dtype)
    row_values = row_values.flatten(1)[..., None]
    curvature = row_values * column_values.clamp(min=0)[:, None]

    def change_basis(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return (left @ matrix.to(matmul_dtype).unflatten(1, blocks)).flatten(1, 2) @ right

    rotated_gradient = row_values * change_basis(negative_gradient, row_basis.mT, column_basis)

    def compute_proximal(penalty: float, center: Tensor) -> Tensor:
        numerator = rotated_gradient.add(
            change_basis(center, row_basis.mT, column_basis), alpha=penalty
        )
        return change_basis(numerator.div_(curvature + penalty), row_basis, column_basis.mT)

    for penalty in np.geomspace(*PENALTY_RANGE, ITERATION_COUNT).tolist():
        yield penalty, partial(compute_proximal, penalty)


def _iterate_rowwise_steps(hessian: Tensor, negative_gradient: Tensor) -> Iterator[Step]:
    """With G taken as diagonal, a step is one product, but each penalty needs an inverse."""
    matmul_dtype = _select_matmul_dtype(hessian)

    def compute_proximal(penalty: float, inverse: Tensor, center: Tensor) -> Tensor:
        return negative_gradient.add(center, alpha=penalty).to(matmul_dtype) @ inverse

    for penalty in ROWWISE_PENALTIES:
        step = partial(compute_proximal, penalty, invert_hessian(hessian, penalty).to(matmul_dtype))
        yield from [(penalty, step)] * (ITERATION_COUNT // len(ROWWISE_PENALTIES))


def _select_matmul_dtype(hessian: Tensor) -> torch.dtype:
    """Return bfloat16 where the hardware multiplies it natively, several times faster.

    The products are of weight changes, not of weights, so the rounding error is negligible.
    """
    if hessian.dtype != torch.float32:
        native = False
    elif hessian.is_cuda:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = hessian.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else hessian.dtype
