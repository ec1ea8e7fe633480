"""Reduced-rank regression, for the two factors of a layer.

A layer's columns are ordered as (first factor's inputs, second factor's kernel positions). Its
weights are rearranged into a matrix with a row for each (output, kernel position), which is
truncated by a singular value decomposition in the metrics of its inputs and its outputs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from secateur.torch.solvers.least_squares import Quadratic, invert_hessian

MIN_RELATIVE_SINGULAR_VALUE = 0.01  # bounds the scale between a projection's channels


class Factors(NamedTuple):
    """The weight matrices of a projection and of the layer that follows it."""

    first: Tensor  # (rank, inputs)
    second: Tensor  # (rows, rank × kernel positions)

    def compute_product(self) -> Tensor:
        """Return the equivalent weights of the original layer, (rows, columns)."""
        by_position = self.second.unflatten(1, (len(self.first), -1))
        return torch.einsum("orp,ri->oip", by_position, self.first).flatten(1)


class Decomposition:
    """The singular values and vectors of a layer's weights.

    `covariance` is that of the first factor's inputs. With `row_metric` R, |R·δ|² is the loss from
    an error δ of the layer's outputs.
    """

    def __init__(self, weights: Tensor, covariance: Tensor, row_metric: Tensor) -> None:
        self.weights = weights
        self.covariance = covariance
        self.cholesky_factor = torch.linalg.cholesky(covariance)
        matrix = (row_metric @ weights).unflatten(1, (len(covariance), -1)).mT.flatten(0, 1)
        self.whitened = matrix @ self.cholesky_factor
        self.is_wide = len(matrix) < len(covariance)
        short = self.whitened if self.is_wide else self.whitened.T
        gram = short @ short.T  # several times faster than the SVD of the matrix itself
        # In single precision this may not converge for a matrix of low rank.
        values, vectors = torch.linalg.eigh(gram.double())
        self.ascending_values, self.vectors = values.clamp(min=0), vectors.flip(1).to(gram)

    def compute_losses(self) -> Tensor:
        """Return the loss from truncation to each rank, starting at 0."""
        return self.ascending_values.cumsum(0).flip(0)

    def truncate_weights(self, rank: int) -> Tensor:
        """Return the weights with the least loss among those of that rank."""
        first = self.compute_basis(rank)
        return Factors(
            first, _project_columns(self.weights, first @ self.covariance)
        ).compute_product()

    def compute_basis(self, rank: int) -> Tensor:
        """Return the best projection to `rank` channels, which are uncorrelated with variance 1."""
        vectors = self.vectors[:, :rank]
        if self.is_wide:
            vectors = torch.linalg.qr(self.whitened.T @ vectors).Q
        return torch.linalg.solve_triangular(self.cholesky_factor.T, vectors, upper=True).T


def solve_factors(
    quadratic: Quadratic, row_metric: Tensor, kernel_volume: int, rank: int
) -> Factors:
    """Return factors for the quadratic loss. They are optimal if `kernel_volume` is 1."""
    hessian = quadratic.compute_unscaled_hessian()[0]
    by_position = hessian.view(2 * (len(hessian) // kernel_volume, kernel_volume))
    covariance = by_position.diagonal(dim1=1, dim2=3).mean(2)
    first = Decomposition(quadratic.solve_weights()[0], covariance, row_metric).compute_basis(rank)
    reduced_hessian = _project_columns(_project_columns(hessian, first).T, first)
    correlation = _project_columns(quadratic.correlation[0] * quadratic.scale[0], first)
    return _balance_factors(Factors(first, correlation @ invert_hessian(reduced_hessian)))


def _project_columns(matrix: Tensor, projection: Tensor) -> Tensor:
    """Apply `projection`, (rank, inputs), to the columns at each kernel position."""
    by_position = matrix.unflatten(1, (projection.shape[1], -1))
    return torch.einsum("oip,ri->orp", by_position, projection).flatten(1)


def _balance_factors(factors: Factors) -> Factors:
    """Give each channel of the projection equal norms in both factors. The product is unchanged.

    This suits gradient descent, and keeps both factors in the range of half precision.
    """
    second = factors.second.unflatten(1, (len(factors.first), -1))
    ratios = torch.linalg.vector_norm(second, dim=(0, 2)) / factors.first.norm(dim=1)
    floor = (MIN_RELATIVE_SINGULAR_VALUE * ratios.mean()).clamp(min=torch.finfo(ratios.dtype).tiny)
    scale = ratios.clamp(min=floor).sqrt()[:, None]
    return Factors(factors.first * scale, (second / scale).flatten(1))
