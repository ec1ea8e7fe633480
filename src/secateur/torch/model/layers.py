"""Linear layers and convolutions, all represented as outputs = inputs · weightsᵀ + bias.

Weights are (groups, rows, columns), inputs (groups, samples, columns) and outputs
(groups, samples, rows). A convolution's sample is one position of its kernel, and its columns
run through the kernel for each input channel in turn.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from secateur.torch.model.views import ExpertView, LinearView
from secateur.utils.errors import InputError

LINEARITY_SAMPLES = 8
LINEARITY_TOLERANCE = 0.05  # relative; well above the rounding error of bfloat16
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass(frozen=True)
class Layer:
    """A `Linear` layer. Subclasses override what differs for other layer types."""

    name: str
    module: Any  # nn.Module types every attribute as `Tensor | Module`
    weight_axes: ClassVar = (0, 1)  # of output and of input channels, as stored

    @property
    def groups(self) -> int:
        return 1

    @property
    def kernel_volume(self) -> int:
        """The number of columns per input channel."""
        return 1

    @property
    def is_routed(self) -> bool:
        """Whether a router chooses the layer's inputs, so that they differ between two models."""
        return isinstance(self.module, ExpertView)

    @property
    def shape(self) -> torch.Size:
        return self._to_matrix(self.module.weight).shape

    @property
    def size(self) -> int:
        return self.module.weight.numel()

    @property
    def working_dtype(self) -> torch.dtype:
        return torch.promote_types(self.module.weight.dtype, torch.float32)

    def get_weights(self) -> Tensor:
        matrix = self._to_matrix(self.module.weight.detach())
        return matrix.to(self.working_dtype, copy=True, memory_format=torch.contiguous_format)

    def set_weights(self, weights: Tensor) -> None:
        self.module.weight.detach().copy_(self._from_matrix(weights))

    def gather_weights(self, indices: tuple[Tensor, ...]) -> Tensor:
        """Return the weights at (group, row, column) `indices`, without copying the others."""
        return self._to_matrix(self.module.weight.detach())[indices].to(self.working_dtype)

    def get_parameters(self) -> list[Tensor]:
        """Return the weight, and the bias if the layer has one."""
        return [tensor for tensor in (self.module.weight, self.module.bias) if tensor is not None]

    def get_bias(self) -> Tensor:
        """Return the bias, of shape (groups, 1, rows), or zeros if the layer has none."""
        bias = self.module.bias
        if bias is None:
            bias = self.module.weight.new_zeros(self.shape[:2])
        return self._split_groups(bias.detach()[None])

    def count_samples(self, output: Tensor) -> int:
        return output.numel() // (self.groups * self.shape[1])

    def get_channel_axis(self, tensor: Tensor) -> int:
        return tensor.ndim - 1

    @torch.no_grad()
    def is_linear_map(self, layer_input: Tensor, output: Tensor) -> bool:
        """Check the formula on a few samples, since a subclass may compute anything."""
        count = self.count_samples(output)
        indices = torch.linspace(
            0, count - 1, min(count, LINEARITY_SAMPLES), dtype=torch.float64
        ).long()
        try:
            actual = self.gather_outputs(output, indices)
            weights, bias = self.get_weights().to(output.device), self.get_bias().to(output.device)
            expected = self.gather_inputs(layer_input, indices) @ weights.mT + bias
            return not (actual - expected).norm() > LINEARITY_TOLERANCE * actual.norm()
        except IndexError, RuntimeError:
            return False

    def gather_inputs(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return self._split_groups(tensor.reshape(-1, tensor.shape[-1])[indices])

    def gather_outputs(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return self._split_groups(tensor.reshape(-1, tensor.shape[-1])[indices])

    def _split_groups(self, samples: Tensor) -> Tensor:
        return (
            samples.flatten(1).unflatten(1, (self.groups, -1)).movedim(1, 0).to(self.working_dtype)
        )

    def _to_matrix(self, weight: Tensor) -> Tensor:
        return weight.flatten(1).unflatten(0, (self.groups, -1))

    def _from_matrix(self, matrix: Tensor) -> Tensor:
        return matrix.reshape(self.module.weight.shape)


class TransposedLinear(Layer):
    """The `Conv1D` of transformers, which stores (inputs, outputs)."""

    weight_axes = (1, 0)

    def _to_matrix(self, weight: Tensor) -> Tensor:
        return weight.T[None]

    def _from_matrix(self, matrix: Tensor) -> Tensor:
        return matrix[0].T


class Convolution(Layer):
    @property
    def groups(self) -> int:
        return self.module.groups

    @property
    def kernel_volume(self) -> int:
        return math.prod(self.module.kernel_size)

    def get_channel_axis(self, tensor: Tensor) -> int:
        return tensor.ndim - self.module.weight.ndim + 1

    def gather_inputs(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return self._gather_positions(self._extract_patches(self._add_batch_axis(tensor)), indices)

    def gather_outputs(self, tensor: Tensor, indices: Tensor) -> Tensor:
        return self._gather_positions(self._add_batch_axis(tensor), indices)

    def _add_batch_axis(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.ndim == self.module.weight.ndim else tensor[None]

    def _gather_positions(self, tensor: Tensor, indices: Tensor) -> Tensor:
        """Copy only the chosen positions out of (batch, channels, *positions, ...)."""
        axes = self.module.weight.ndim - 1
        tensor = tensor.movedim(1, axes)
        return self._split_groups(tensor[torch.unravel_index(indices, tensor.shape[:axes])])

    def _extract_patches(self, tensor: Tensor) -> Tensor:
        conv = self.module
        mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
        tensor = functional.pad(tensor, conv._reversed_padding_repeated_twice, mode)
        steps = zip(conv.kernel_size, conv.stride, conv.dilation, strict=True)
        for axis, (size, stride, dilation) in enumerate(steps, start=2):
            tensor = tensor.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
        return tensor


class TransposedConvolution(Convolution):
    weight_axes = (1, 0)

    def _extract_patches(self, tensor: Tensor) -> Tensor:
        """Run the layer with kernels that each copy one kernel position of one channel."""
        conv, channels = self.module, tensor.shape[1]
        kernels = torch.eye(self.kernel_volume).to(tensor).unflatten(1, conv.kernel_size)
        transpose = getattr(functional, f"conv_transpose{tensor.ndim - 2}d")
        return transpose(
            tensor,
            kernels.expand(channels, *kernels.shape),
            stride=conv.stride,
            padding=conv.padding,
            output_padding=conv.output_padding,
            groups=channels,
            dilation=conv.dilation,
        )

    def _to_matrix(self, weight: Tensor) -> Tensor:
        return weight.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(2)

    def _from_matrix(self, matrix: Tensor) -> Tensor:
        by_input = matrix.unflatten(2, (-1, self.kernel_volume)).transpose(1, 2)
        return by_input.reshape(self.module.weight.shape)


def subsample_indices(samples: Tensor, limit: int) -> Tensor:
    """Return at most `limit` of the indices, chosen at random with a fixed seed."""
    if len(samples) <= limit:
        return samples
    order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(len(samples)))
    return samples[order[:limit].sort().values]


def make_layer(name: str, module: nn.Module) -> Layer | None:
    if isinstance(module, nn.Linear):
        return Layer(name, module)
    if isinstance(module, CONVOLUTIONS):
        return Convolution(name, module)
    if isinstance(module, TRANSPOSED):
        return TransposedConvolution(name, module)
    if type(module).__name__ == "Conv1D" and hasattr(module, "nf"):  # avoids a slow import
        return TransposedLinear(name, module)
    return None


def find_layers(model: nn.Module) -> dict[str, Layer]:
    layers = (make_layer(name, module) for name, module in model.named_modules())
    return {layer.name: layer for layer in layers if layer}


def find_layer_parameters(model: nn.Module, layers: Iterable[Layer]) -> list[str]:
    """Return the names of the parameters that store the weights of `layers`.

    They are matched by address, since a layer may be a view of part of a fused parameter.
    """
    addresses = sorted(layer.module.weight.data_ptr() for layer in layers)
    return [
        name
        for name, parameter in model.named_parameters()
        if bisect_left(addresses, parameter.data_ptr())
        < bisect_left(addresses, parameter.data_ptr() + parameter.nbytes)
    ]


def _find_tied_modules(layer: Layer, names: list[str]) -> list[str]:
    """Return `names` without the layer itself and, if it is a view, the module that it views."""
    others = [name for name in names if name != layer.name]
    if isinstance(layer.module, LinearView):
        return [name for name in others if name and not layer.name.startswith(f"{name}.")]
    return others


def find_excluded_layers(model: nn.Module, exclude: str | Iterable[str]) -> dict[str, str]:
    """Return the reason for each layer that must not be modified."""
    layers = find_layers(model)
    modules_by_address = defaultdict(list)
    for name, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            modules_by_address[parameter.data_ptr()].append(name)
    reasons = {}
    for name, layer in layers.items():
        weight = layer.module.weight
        if not isinstance(weight, nn.Parameter):
            reasons[name] = "its weight is computed from other parameters"
        elif not weight.is_floating_point():
            reasons[name] = f"its weight is {weight.dtype}"
        elif others := _find_tied_modules(layer, modules_by_address[weight.data_ptr()]):
            reasons[name] = f"its weight is tied to {others[0] or 'a parameter of the model'}"
    for pattern in [exclude] if isinstance(exclude, str) else exclude:
        matches = [name for name in layers if fnmatchcase(f"{name}.", f"{pattern}.*")]
        if not matches:
            raise InputError(
                f'`exclude` matches no layer: "{pattern}". Pass a name from named_modules(), '
                f'such as "{next(iter(layers), "fc")}".'
            )
        reasons |= dict.fromkeys(matches, "excluded")
    return reasons
