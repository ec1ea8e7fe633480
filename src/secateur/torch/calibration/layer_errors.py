"""The relative output error of each pruned layer."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice

import torch
from torch import Tensor, nn

from secateur.torch.calibration.batches import Batch, interleave_batches
from secateur.torch.calibration.reconstruction import make_non_finite_error, select_channels
from secateur.torch.calibration.suspended_forward import SuspendedForward, register_breakpoints
from secateur.torch.model.layers import Layer, subsample_indices

# The errors are only reported, so a sample of the data is enough.
BATCH_FRACTION = 1 / 8
MAX_SAMPLES_PER_CALL = 512


def compute_layer_errors(
    model: nn.Module,
    dense: nn.Module,
    layers: Sequence[Layer],
    batches: Sequence[Batch],
    output_indices: Mapping[str, Tensor] | None = None,
) -> dict[str, float]:
    """Return var(output − dense output) / var(dense output) of each layer.

    An expert's dense output is computed on the pruned model's inputs. The error is NaN for a layer
    with no comparable output in the batches used. `output_indices` is as in `reconstruct_layers`.
    """
    sums: dict[str, Tensor] = {}  # of the squared error and of the squared dense output
    for batch in islice(interleave_batches(batches), math.ceil(BATCH_FRACTION * len(batches))):
        outputs, routed_targets = _collect_outputs(model, dense, layers, batch, {})
        dense_outputs, _ = _collect_outputs(dense, None, layers, batch, output_indices or {})
        dense_outputs |= routed_targets
        for name, output in outputs.items():
            if not output.isfinite().all():
                raise make_non_finite_error(f'The outputs of "{name}"')
            target = dense_outputs.get(name)
            if target is None or target.shape != output.shape or not target.numel():
                continue
            pair = torch.stack([output - target, target])
            if target.shape[1] > 1:
                pair -= pair.mean(2, keepdim=True)
            sums[name] = sums.get(name, 0) + pair.square().sum((1, 2, 3))
    errors = {name: float(error / total.clamp(min=1e-30)) for name, (error, total) in sums.items()}
    return {layer.name: errors.get(layer.name, math.nan) for layer in layers}


def _collect_outputs(
    model: nn.Module,
    teacher: nn.Module | None,
    layers: Sequence[Layer],
    batch: Batch,
    output_indices: Mapping[str, Tensor],
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return a sample of each layer's output, and of `teacher`'s on the inputs of routed layers."""
    outputs, routed_targets = {}, {}
    pending = {layer.name: layer for layer in layers}
    with (
        register_breakpoints(model, pending, after=True),
        closing(SuspendedForward(model, batch)) as forward,
    ):
        while pending and (call := forward.resume_until(pending)) and call.output is not None:
            layer = pending[call.name]
            if call.input.any():  # a recurrent layer's first call has only the zero state
                del pending[call.name]
            output = select_channels(layer, call.output, output_indices.get(layer.name))
            indices = forward.get_unpadded_indices(layer, output)
            indices = subsample_indices(indices, MAX_SAMPLES_PER_CALL)
            outputs[layer.name] = layer.gather_outputs(output, indices).cpu()
            if teacher is not None and layer.is_routed:
                expert = teacher.get_submodule(layer.name)
                state = {key: x.to(output.device) for key, x in expert.named_parameters()}
                target = torch.func.functional_call(expert, state, call.input)
                routed_targets[layer.name] = layer.gather_outputs(target, indices).cpu()
    return outputs, routed_targets
