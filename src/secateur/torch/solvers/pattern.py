"""Sparsity patterns: unstructured, or N of every M input channels."""

import re
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from secateur.utils.errors import InputError

SCORE_SAMPLE_SIZE = 50_000  # estimates a quantile to within half a percent


@dataclass(frozen=True)
class Unstructured:
    kept_count: int

    def compute_mask(self, scores: Tensor, progress: float, exact: bool = True) -> Tensor:
        """Return True at the highest scores, with the fraction `progress` of the zeros."""
        return _mask_lowest(scores, round(progress * (scores.numel() - self.kept_count)), exact)


@dataclass(frozen=True)
class NofM:
    """Blocks of M input channels at each kernel position, as sparse tensor cores require."""

    n: int
    m: int
    kernel_volume: int = 1

    def compute_mask(self, scores: Tensor, progress: float, exact: bool = True) -> Tensor:
        blocks = scores.reshape(-1, self.m, self.kernel_volume)
        best = blocks.topk(self.n, dim=1, sorted=False).indices
        final = (
            torch.zeros_like(blocks, dtype=torch.bool).scatter_(1, best, True).view(scores.shape)
        )
        if progress == 1:
            return final
        pruned_count = round(progress * scores.numel() * (1 - self.n / self.m))
        return _mask_lowest(scores.masked_fill(final, torch.inf), pruned_count, exact=False)


def parse_sparsity(sparsity: float | str) -> float | NofM:
    if isinstance(sparsity, str) and (match := re.fullmatch(r"(\d+):(\d+)", sparsity.strip())):
        n, m = map(int, match.groups())
        if not 0 < n < m:
            raise InputError(
                f'`sparsity` "N:M" keeps N of every M weights, so it requires 0 < N < M, '
                f'got "{sparsity}".'
            )
        return NofM(n, m)
    if isinstance(sparsity, Real) and 0 < float(sparsity) < 1:
        return float(sparsity)
    raise InputError(
        f'`sparsity` must be a number in (0, 1) or a pattern such as "2:4", got {sparsity!r}.'
    )


def sample_scores(scores: Tensor) -> Tensor:
    """Return at most `SCORE_SAMPLE_SIZE` scores, from all rows and columns."""
    flat = scores.flatten()
    return flat if len(flat) <= SCORE_SAMPLE_SIZE else flat[sample_indices(len(flat), flat.device)]


def sample_indices(size: int, device: torch.device | None = None) -> Tensor:
    """Return at most `SCORE_SAMPLE_SIZE` distinct indices below `size`."""
    if size <= SCORE_SAMPLE_SIZE:
        return torch.arange(size, device=device)
    # A large prime stride gives distinct indices, and never aligns with the row length.
    return torch.arange(SCORE_SAMPLE_SIZE, device=device) * 2_654_435_761 % size


def _mask_lowest(scores: Tensor, pruned_count: int, exact: bool) -> Tensor:
    if pruned_count == 0:
        return torch.ones_like(scores, dtype=torch.bool)
    pool = scores.flatten() if exact else sample_scores(scores)
    lowest = pool.topk(
        max(1, pruned_count * len(pool) // scores.numel()), largest=False, sorted=False
    )
    if not exact:
        return scores > lowest.values.max()
    mask = torch.ones_like(pool, dtype=torch.bool)
    return mask.index_fill_(0, lowest.indices, False).view(scores.shape)
