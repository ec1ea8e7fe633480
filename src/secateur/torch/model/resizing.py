"""Replacement of a module's tensors by smaller ones, and the size attributes that follow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from secateur.torch.model.layers import Convolution, TransposedLinear, make_layer

# An integer attribute that no shape implies, such as a number of heads, is stored in a scalar
# buffer with this prefix, so that the state dict describes a shrunk model completely.
SIZE_BUFFER_PREFIX = "shrunk_"
REGISTRIES = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks")  # that resizing changes


def get_own_tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters(recurse=False, remove_duplicate=False)) | dict(
        module.named_buffers(recurse=False, remove_duplicate=False)
    )


def substitute_tensors(model: nn.Module, replacements: Mapping[Tensor, Tensor]) -> None:
    """Replace tensors in every module that owns them, so that tied weights remain tied."""
    wrapped = {
        old: nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
        for old, new in replacements.items()
    }
    for module in model.modules():
        tensors = get_own_tensors(module)
        replace_tensors(module, {name: wrapped[x] for name, x in tensors.items() if x in wrapped})


def replace_tensors(module: Any, tensors: Mapping[str, Tensor]) -> None:
    """Assign `tensors` to `module`, and update size attributes such as `out_features`."""
    old_shapes = {name: getattr(module, name).shape for name in tensors}
    for name, tensor in tensors.items():
        setattr(module, name, tensor)
    resized = [name for name, tensor in tensors.items() if tensor.shape != old_shapes[name]]
    if not resized:
        return
    name = "weight" if "weight" in resized else resized[0]
    shape = tensors[name].shape
    for attribute in ("groups", "num_groups"):
        group_count = getattr(module, attribute, 1)
        if name == "weight" and isinstance(group_count, int) and group_count > 1:
            setattr(module, attribute, group_count * shape[0] // old_shapes[name][0])
    sizes = _infer_sizes(module, shape)
    vars(module).update({name: size for name, size in sizes.items() if name in vars(module)})


def _infer_sizes(module: nn.Module, shape: torch.Size) -> dict[str, object]:
    """Return the size attributes of PyTorch's modules, given the shape of a resized tensor."""
    layer = make_layer("", module)
    if isinstance(module, nn.Embedding):
        return {"embedding_dim": shape[-1]}
    if layer is None:
        if len(shape) != 1 or (next(module.children(), None) and not hasattr(module, "weight")):
            return {}
        lengths = dict.fromkeys(("num_features", "num_parameters", "num_channels"), shape[0])
        return {**lengths, "normalized_shape": tuple(shape)}
    groups, rows, columns = layer.shape
    names = ("out_features", "in_features")
    if isinstance(layer, Convolution):
        names = ("out_channels", "in_channels")
    elif isinstance(layer, TransposedLinear):
        names = ("nf", "nx")
    return dict(zip(names, (groups * rows, groups * columns // layer.kernel_volume), strict=True))


def set_size_attribute(module: nn.Module, name: str, value: int, device: torch.device) -> None:
    """Set an integer attribute, and record it in the state dict."""
    setattr(module, name, value)
    module.register_buffer(SIZE_BUFFER_PREFIX + name, torch.tensor(value, device=device))


@contextmanager
def revert_resizing(model: nn.Module, *, only_on_failure: bool = False) -> Iterator[None]:
    """On exit, give each module back its tensors and structure. In-place updates remain."""
    snapshots: list[tuple[dict[str, Any], dict[str, Any]]] = [
        (container, dict(container))
        for module in model.modules()
        for container in (vars(module), *(vars(module)[name] for name in REGISTRIES))
    ]
    has_succeeded = False
    try:
        yield
        has_succeeded = True
    finally:
        if not (has_succeeded and only_on_failure):
            for container, contents in snapshots:
                container.clear()
                container.update(contents)
