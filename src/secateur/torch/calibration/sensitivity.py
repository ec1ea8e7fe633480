"""The measured output error from a trial change to a part of a model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from torch import Tensor, nn

from secateur.torch.calibration.batches import Batch
from secateur.torch.model.label_propagation import align_vector
from secateur.torch.model.layers import Layer
from secateur.torch.model.outputs import Outputs
from secateur.torch.model.resizing import revert_resizing, substitute_tensors
from secateur.utils.errors import InputError

MIN_ERROR = 1e-12
# Of each log error toward the mean of similar ones. Tuned on DistilBERT, among 0, 0.5 and 0.85.
ERROR_SHRINKAGE = 0.5


class LayerUpdate(NamedTuple):
    layer: Layer
    weights: Tensor  # (rows, columns)
    offset: Tensor  # added to the layer's output


class ErrorProbe:
    """Compares the outputs of `model` with those that it has at construction."""

    def __init__(self, model: nn.Module, batches: Sequence[Batch]) -> None:
        self.model = model
        self.batches = batches
        self.dense_outputs = [self._compute_outputs(batch) for batch in batches]

    def measure_error(self, updates: Iterable[LayerUpdate]) -> float:
        """Return the output error with `updates`, which are then undone."""
        with revert_resizing(self.model), ExitStack() as hooks:
            for layer, weights, offset in updates:
                substitute_tensors(layer.module, {layer.module.weight: layer.module.weight.clone()})
                layer.set_weights(weights[None])
                hook = partial(_add_offset, layer, offset)
                hooks.enter_context(layer.module.register_forward_hook(hook))
            try:
                error = sum(
                    float(self._compute_outputs(batch).compute_distance(dense))
                    for batch, dense in zip(self.batches, self.dense_outputs, strict=True)
                )
            except InputError:  # a group that can only be resized together with another
                return math.inf
        # An output without floating-point values gives 0, and an overflow gives NaN.
        return max(error, MIN_ERROR) if error < math.inf else math.inf

    def _compute_outputs(self, batch: Batch) -> Outputs:
        return Outputs.from_result(batch.run_forward(self.model), center_scores=True)


def regularize_errors[T](errors: Mapping[T, float]) -> dict[T, float]:
    """Shrink each error, a noisy estimate, toward the geometric mean of the finite ones."""
    mean = geometric_mean([error for error in errors.values() if error < math.inf] or [1])
    return {
        key: error ** (1 - ERROR_SHRINKAGE) * mean**ERROR_SHRINKAGE for key, error in errors.items()
    }


def _add_offset(layer: Layer, offset: Tensor, _: nn.Module, __: object, output: Tensor) -> Tensor:
    return output + align_vector(offset.to(output.dtype), output, layer.get_channel_axis(output))
