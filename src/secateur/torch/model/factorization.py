"""Low-rank factorization of a layer into two smaller ones.

The layer keeps its name and type, and becomes the second factor. The first factor is its submodule
`PROJECTION`, which a forward pre-hook applies to its input. A convolution is split spatially
(Tai et al., 2016): the projection has the first axis of the kernel, and the layer has the others.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from secateur.torch.calibration.batches import Args, Batch, is_out_of_memory
from secateur.torch.model.layers import CONVOLUTIONS, Convolution, Layer, TransposedLinear
from secateur.torch.model.resizing import replace_tensors, revert_resizing

PROJECTION = "low_rank_projection"
# The arguments of a convolution that have one entry per axis, and the entry that has no effect.
NEUTRAL_ENTRIES = {"kernel_size": 1, "stride": 1, "dilation": 1, "padding": 0}
# After factorization these describe only the second factor.
FACTOR_ATTRIBUTES = {"weight", "in_features", "in_channels", "nx", *NEUTRAL_ENTRIES}


def is_factorizable(layer: Layer) -> bool:
    """Return False for a subclass or a layer with hooks, which may depend on the input's shape."""
    module = layer.module
    is_plain = type(module) in (nn.Linear, *CONVOLUTIONS) or isinstance(layer, TransposedLinear)
    has_hooks = bool(module._forward_pre_hooks or module._forward_hooks)
    return is_plain and layer.groups == 1 and not has_hooks and PROJECTION not in layer.name


def get_second_kernel_volume(layer: Layer) -> int:
    """Return the number of kernel positions that the second factor has."""
    if isinstance(layer, Convolution):
        return layer.kernel_volume // layer.module.kernel_size[0]
    return 1


def get_factor_sides(layer: Layer) -> tuple[int, int]:
    """Return the weights per unit of rank, in the first and in the second factor."""
    _, rows, columns = layer.shape
    volume = get_second_kernel_volume(layer)
    return columns // volume, rows * volume


def count_projection_samples(layer: Layer, layer_input: Tensor, output: Tensor) -> int:
    """Return the number of positions at which the first factor would be computed."""
    if not isinstance(layer, Convolution):
        return layer.count_samples(output)
    axis = layer.get_channel_axis(output)
    return (
        output.shape[:axis].numel() * output.shape[axis + 1] * layer_input.shape[axis + 2 :].numel()
    )


def factorize_layer(layer: Layer, rank: int) -> Layer:
    """Give `layer` a projection to `rank` channels, and return that. Both weights are zero."""
    module, weight = layer.module, layer.module.weight
    output_count, input_count = (weight.shape[axis] for axis in layer.weight_axes)
    name = f"{layer.name}.{PROJECTION}"
    if isinstance(layer, Convolution):
        first = type(module)(1, 1, 1, bias=False, padding_mode=module.padding_mode, device="meta")
        _split_kernel(first, module)
        projection: Layer = Convolution(name, first)
    else:
        projection = Layer(name, nn.Linear(1, 1, bias=False, device="meta"))
    for factor, sizes in (projection, (rank, input_count)), (layer, (output_count, rank)):
        shape = [sizes[axis] for axis in factor.weight_axes]
        zeros = weight.new_zeros(*shape, *getattr(factor.module, "kernel_size", ()))
        replace_tensors(factor.module, {"weight": nn.Parameter(zeros, weight.requires_grad)})
    module.add_module(PROJECTION, projection.module)
    module.register_forward_pre_hook(_project_input)
    copy_training_state(layer)
    return projection


def copy_training_state(layer: Layer) -> None:
    """Give the projection of a factorized layer the layer's mode and `requires_grad`."""
    projection = layer.module.get_submodule(PROJECTION)
    projection.train(layer.module.training).requires_grad_(layer.module.weight.requires_grad)


def find_failing_layers(model: nn.Module, layers: Sequence[Layer], batch: Batch) -> list[Layer]:
    """Return the layers with which the forward pass fails once they are factorized."""
    if not layers:
        return []
    with revert_resizing(model):
        for layer in layers:
            factorize_layer(layer, rank=1)
        try:
            batch.run_forward(model)
        except Exception as error:  # model code rejects a size with any exception type
            if is_out_of_memory(error):
                raise
        else:
            return []
    if len(layers) == 1:
        return list(layers)
    halves = layers[: len(layers) // 2], layers[len(layers) // 2 :]
    return [layer for half in halves for layer in find_failing_layers(model, half, batch)]


def _project_input(module: Any, args: Args) -> Args:
    return getattr(module, PROJECTION)(args[0]), *args[1:]


def _split_kernel(first: Any, second: Any) -> None:
    for name, neutral in NEUTRAL_ENTRIES.items():
        entries = getattr(second, name)
        if isinstance(entries, str):  # padding="same" applies to both factors
            setattr(first, name, entries)
        else:
            setattr(first, name, (entries[0], *[neutral] * (len(entries) - 1)))
            setattr(second, name, (neutral, *entries[1:]))
    *other_sides, before, after = second._reversed_padding_repeated_twice
    first._reversed_padding_repeated_twice = [*[0] * len(other_sides), before, after]
    second._reversed_padding_repeated_twice = [*other_sides, 0, 0]
