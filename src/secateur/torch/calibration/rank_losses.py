"""The loss from factorizing each layer, at each rank.

The singular values give the shape of a layer's loss curve. As for a channel group, the curve is
scaled to the measured output error of truncating that layer alone.
"""

from collections.abc import Callable, Mapping, Sequence

from secateur.torch.calibration.batches import Batch
from secateur.torch.calibration.input_moments import collect_input_moments, split_by_memory
from secateur.torch.calibration.sensitivity import (
    MIN_ERROR,
    ErrorProbe,
    LayerUpdate,
    regularize_errors,
)
from secateur.torch.calibration.statistics import LayerStatistics
from secateur.torch.model.factorization import get_second_kernel_volume
from secateur.torch.model.layers import Layer
from secateur.torch.solvers.least_squares import Regression
from secateur.torch.solvers.low_rank import Decomposition

# Reconstruction refits a spatial second factor jointly over its kernel positions, which the probe
# does not. Tuned on ResNet-18, between 1 and 0.5.
SPATIAL_LOSS_FACTOR = 0.5


def estimate_rank_losses(
    probe: ErrorProbe,
    batches: Sequence[Batch],
    statistics: Mapping[str, LayerStatistics],
    ranks: Mapping[Layer, Sequence[int]],
    on_layer: Callable[[], None],
) -> dict[Layer, dict[int, float]]:
    """Return the loss at each of a layer's `ranks`. The model is left unchanged."""
    estimates: dict[Layer, dict[int, float]] = {}
    scales: dict[Layer, float] = {}
    for layers in split_by_memory(ranks, lambda layer: [layer]):
        selected = [statistics[layer.name] for layer in layers]
        moments = collect_input_moments(probe.model, batches, selected, get_second_kernel_volume)
        for layer, regression in moments:
            decomposition = _decompose_layer(statistics[layer.name], regression)
            losses = decomposition.compute_losses().clamp(min=MIN_ERROR).tolist()
            estimates[layer] = {rank: losses[rank] for rank in ranks[layer]}
            probed_rank = ranks[layer][(len(ranks[layer]) - 1) // 2]
            weights = decomposition.truncate_weights(probed_rank)
            mean = regression.input_mean.repeat_interleave(get_second_kernel_volume(layer))
            update = LayerUpdate(layer, weights, (decomposition.weights - weights) @ mean)
            scales[layer] = probe.measure_error([update]) / losses[probed_rank]
            on_layer()
    scales = {
        layer: scale * (SPATIAL_LOSS_FACTOR if get_second_kernel_volume(layer) > 1 else 1)
        for layer, scale in regularize_errors(scales).items()
    }
    return {
        layer: {rank: scales[layer] * loss for rank, loss in estimates[layer].items()}
        for layer in ranks
    }


def _decompose_layer(statistics: LayerStatistics, regression: Regression) -> Decomposition:
    covariance = regression.build_quadratic().compute_unscaled_hessian() / max(regression.count, 1)
    weights = statistics.layer.get_weights()[0]
    return Decomposition(weights, covariance[0], statistics.compute_row_metric())
