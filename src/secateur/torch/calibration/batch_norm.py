"""Recalibration of BatchNorm running statistics after pruning."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from secateur.torch.calibration.batches import Args, Batch, Kwargs, get_first_tensor


@dataclass(frozen=True)
class _Moments:
    mean: Tensor
    variance: Tensor

    def select(self, channels: Tensor | slice) -> _Moments:
        return _Moments(self.mean[channels], self.variance[channels])


def recalibrate_batch_norm(
    model: nn.Module, dense: nn.Module, batches: Sequence[Batch], kept: Mapping[nn.Module, Tensor]
) -> None:
    """Update each BatchNorm's running statistics by the change in its input distribution.

    The change is applied to the dense model's statistics, which were estimated on far more data
    than `batches`. The affine parameters compensate, so the function that was fitted is preserved.
    `kept` maps a BatchNorm that lost channels to the indices of its remaining channels.
    """
    norms = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, _BatchNorm) and module.running_var is not None
    }
    if not norms:
        return
    pruned_moments = _compute_input_moments(model, norms, batches)
    dense_moments = _compute_input_moments(dense, norms, batches)
    for name in pruned_moments.keys() & dense_moments.keys():
        channels = kept.get(norms[name], slice(None))
        running = _get_running_moments(dense.get_submodule(name)).select(channels)
        _update_norm(
            norms[name], running, dense_moments[name].select(channels), pruned_moments[name]
        )


def _get_running_moments(norm: nn.Module) -> _Moments:
    return _Moments(norm.get_buffer("running_mean"), norm.get_buffer("running_var"))


def _update_norm(norm: _BatchNorm, running: _Moments, dense: _Moments, pruned: _Moments) -> None:
    current = _get_running_moments(norm)
    ratio = (pruned.variance + norm.eps) / (dense.variance + norm.eps)
    new_mean = pruned.mean + (running.mean - dense.mean) * ratio.sqrt()
    new_variance = running.variance * ratio
    if norm.weight is not None and norm.bias is not None:
        scale = norm.weight / (current.variance.double() + norm.eps).sqrt()
        norm.bias.add_(scale * (new_mean - current.mean))
        norm.weight.copy_(scale * (new_variance + norm.eps).sqrt())
    current.mean.copy_(new_mean)
    current.variance.copy_(new_variance)


def _compute_input_moments(
    model: nn.Module, names: Iterable[str], batches: Sequence[Batch]
) -> dict[str, _Moments]:
    sums: dict[str, Tensor] = {}  # of 1, x and x², per channel

    def accumulate_moments(name: str, _: nn.Module, args: Args, kwargs: Kwargs) -> None:
        norm_input = get_first_tensor(args, kwargs).float()
        if count := norm_input.numel() // norm_input.shape[1]:
            axes = [0, *range(2, norm_input.ndim)]
            variance, mean = torch.var_mean(norm_input, axes, correction=0)
            variance, mean = variance.double(), mean.double()
            moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
            sums[name] = sums.get(name, 0) + count * moments

    with ExitStack() as hooks:
        for name in names:
            register = model.get_submodule(name).register_forward_pre_hook
            hooks.enter_context(register(partial(accumulate_moments, name), with_kwargs=True))
        for batch in batches:
            batch.run_forward(model)
    result = {}
    for name, (count, total, square_total) in sums.items():
        mean = total / count
        variance = (square_total / count - mean**2).clamp(min=0)
        device = _get_running_moments(model.get_submodule(name)).mean.device  # may be offloaded
        result[name] = _Moments(mean.to(device), variance.to(device))
    return result
