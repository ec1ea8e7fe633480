"""Fused normalization and attention kernels, rewritten as primitive operations.

Each device has its own fused kernels. After decomposition the channel tracer sees only reshapes,
reductions, matrix products and elementwise operations, on every device.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode


@contextmanager
def decompose_fused_operations() -> Iterator[None]:
    """Run normalization layers and scaled dot-product attention as primitive operations."""
    with sdpa_kernel(SDPBackend.MATH), _DecompositionMode():
        yield


class _DecompositionMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _DECOMPOSITIONS.get(func, func)(*args, **(kwargs or {}))


# The parameter names below are those of torch.nn.functional, since callers may pass keywords.


def _apply_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    normalized = _standardize_values(input, _get_trailing_dims(input, normalized_shape), eps)
    return _apply_affine(normalized, weight, bias)


def _apply_rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    dims = _get_trailing_dims(input, normalized_shape)
    eps = torch.finfo(input.dtype).eps if eps is None else eps
    return _apply_affine(_standardize_values(input, dims, eps, center=False), weight, None)


def _apply_group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    grouped = input.unflatten(1, (num_groups, -1))
    normalized = _standardize_values(grouped, range(2, grouped.ndim), eps).flatten(1, 2)
    return _apply_affine(normalized.movedim(1, -1), weight, bias).movedim(-1, 1).contiguous()


def _apply_batch_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    channels_last = input.movedim(1, -1)
    if training or running_mean is None or running_var is None:
        normalized = _standardize_values(channels_last, range(input.ndim - 1), eps)
    else:
        normalized = ((channels_last - running_mean) * (running_var + eps).rsqrt()).to(input.dtype)
    return _apply_affine(normalized, weight, bias).movedim(-1, 1)


def _apply_instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return _apply_batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    normalized = _standardize_values(input, range(2, input.ndim), eps)
    return _apply_affine(normalized.movedim(1, -1), weight, bias).movedim(-1, 1)


def _get_trailing_dims(tensor: Tensor, shape: Sequence[int]) -> range:
    if tensor.shape[-len(shape) :] != tuple(shape):
        raise RuntimeError(f"normalized_shape {shape} does not match input shape {tensor.shape}")
    return range(-len(shape), 0)


def _standardize_values(tensor: Tensor, dims: range, eps: float, center: bool = True) -> Tensor:
    values = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    if center:
        values = values - values.mean(tuple(dims), keepdim=True)
    return (values * (values.square().mean(tuple(dims), keepdim=True) + eps).rsqrt()).to(tensor)


def _apply_affine(tensor: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = tensor if weight is None else tensor * weight
    return (scaled if bias is None else scaled + bias).to(tensor.dtype)


_DECOMPOSITIONS: dict[Callable[..., Tensor], Callable[..., Tensor]] = {
    functional.layer_norm: _apply_layer_norm,
    functional.rms_norm: _apply_rms_norm,
    functional.group_norm: _apply_group_norm,
    functional.batch_norm: _apply_batch_norm,
    functional.instance_norm: _apply_instance_norm,
}
