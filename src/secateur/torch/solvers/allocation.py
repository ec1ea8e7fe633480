"""Allocation of a global sparsity between layers."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from secateur.torch.calibration.statistics import LayerStatistics
from secateur.torch.solvers.least_squares import invert_hessian
from secateur.torch.solvers.pattern import sample_indices

MIN_RELATIVE_DENSITY = 0.25  # tuned: no layer's density is below this fraction of the model's
OBS_SAMPLE_ROWS = 8


def allocate_weights(
    layers: Sequence[LayerStatistics],
    sparsity: float,
    uniform: bool,
    obs_ratios: Mapping[str, float],
) -> dict[str, int]:
    """Rank all weights by saliency, and return the number that each layer keeps.

    A layer that no gradient reaches is not ranked, and gets the global sparsity. The counts sum to
    the global budget exactly. `obs_ratios` scales the saliencies of the layers that it names.
    """
    density = 1 - sparsity
    budgets = {entry.layer.name: density * entry.layer.size for entry in layers}
    if not uniform and (ranked := [entry for entry in layers if entry.reaches_output]):
        budgets |= _allocate_by_saliency(ranked, density, obs_ratios)
    totals = torch.tensor([0, *budgets.values()], dtype=torch.float64).cumsum(0)
    counts = (totals + 0.5).floor().diff().long().tolist()
    return {
        entry.layer.name: min(max(count, 1), entry.layer.size)
        for entry, count in zip(layers, counts, strict=True)
    }


def estimate_obs_ratio(hessian: Tensor, weights: Tensor) -> float:
    """Return the typical ratio of a remaining weight's OBS saliency to its OBD saliency.

    With diag(H) = 1 it is 1 / [H⁻¹]ⱼⱼ, for the Hessian H of the non-zero weights in its row. It is
    small where the inputs of those weights are correlated, so that they can replace each other.
    """
    rows = weights.any(2).nonzero()
    diagonals = []
    for group, row in rows[:: len(rows) // OBS_SAMPLE_ROWS + 1]:
        (columns,) = weights[group, row].nonzero(as_tuple=True)
        diagonals.append(invert_hessian(hessian[group][columns][:, columns]).diagonal())
    # The harmonic mean is dominated by the most redundant weights, which are pruned next.
    return 1 / float(torch.cat(diagonals).mean()) if diagonals else 1.0


def _allocate_by_saliency(
    layers: Sequence[LayerStatistics], density: float, obs_ratios: Mapping[str, float]
) -> dict[str, float]:
    saliencies = (
        obs_ratios.get(entry.layer.name, 1)
        * entry.compute_saliency(sample_indices(entry.layer.size))
        for entry in layers
    )
    samples = [saliency.cpu().sort(descending=True).values for saliency in saliencies]
    for sample in samples:
        sample[: int(MIN_RELATIVE_DENSITY * density * len(sample)) + 1] = torch.inf
    lengths = torch.tensor([len(sample) for sample in samples])
    sizes = torch.tensor([entry.layer.size for entry in layers], dtype=torch.float64)
    layer_indices = torch.repeat_interleave(lengths)[
        torch.cat(samples).argsort(descending=True, stable=True)
    ]
    multiplicity = (sizes / lengths)[layer_indices]
    remaining = density * sizes.sum() - (multiplicity.cumsum(0) - multiplicity)
    kept = layer_indices.bincount(
        remaining.clamp(min=0).minimum(multiplicity), minlength=len(layers)
    )
    return {entry.layer.name: budget for entry, budget in zip(layers, kept.tolist(), strict=True)}
