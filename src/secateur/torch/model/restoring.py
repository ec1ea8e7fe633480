"""Loading of a shrunk model's state into a newly built model."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
lazy from transformers.conversion_mapping import get_model_conversion_mapping
lazy from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    revert_weight_conversion,
)

from secateur.torch.huggingface.configs import has_config
from secateur.torch.model.factorization import (
    PROJECTION,
    factorize_layer,
    get_factor_sides,
    is_factorizable,
)
from secateur.torch.model.layers import make_layer
from secateur.torch.model.offloading import get_device
from secateur.torch.model.resizing import (
    SIZE_BUFFER_PREFIX,
    revert_resizing,
    set_size_attribute,
    substitute_tensors,
)
from secateur.utils.errors import InputError

ADVICE = "Build the module as it was before shrinking."


def restore(module: nn.Module, state_dict: Mapping[str, Tensor]) -> nn.Module:
    """Resize a newly built module to the state of a shrunk one, and load that state.

    If the state does not fit, the module is unchanged.

    Parameters
    ----------
    module : torch.nn.Module
        The model, built as it was before `shrink`. It is modified in place, and keeps its device
        and dtype.
    state_dict : mapping of str to torch.Tensor
        The state of the shrunk model: its `state_dict()`, or the tensors that `save_pretrained`
        wrote, in which keys may be renamed and tied weights are stored once.

    Returns
    -------
    torch.nn.Module
        `module`.
    """
    attributes = _list_size_attributes(module, state_dict)
    state = dict(state_dict)
    keys = {key.replace(f".{PROJECTION}.", ".") for key in state}
    if has_config(module) and not keys <= module.state_dict().keys() | attributes.keys():
        state = _convert_saved_state(module, state)
    with revert_resizing(module, only_on_failure=True):
        _restore_factors(module, state)
        _load_state(module, state, attributes)
    return module


def _restore_factors(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        layer, weight = make_layer(name, module), state.get(f"{name}.{PROJECTION}.weight")
        if layer and weight is not None and weight.ndim and is_factorizable(layer):
            factorize_layer(layer, rank=min(len(weight), *get_factor_sides(layer)))


def _load_state(module: nn.Module, state: dict[str, Tensor], attributes: Mapping[str, int]) -> None:
    current = module.state_dict(keep_vars=True)
    if unexpected := sorted(state.keys() - current.keys() - attributes.keys()):
        raise InputError(f'"{unexpected[0]}" is in `state_dict` but not in the module. {ADVICE}')
    stored = {id(current[key]): value for key, value in state.items() if key in current}
    for key, tensor in current.items():
        if id(tensor) not in stored:
            raise InputError(f'"{key}" is in the module but not in `state_dict`. {ADVICE}')
        state.setdefault(key, stored[id(tensor)])

    replacements = {}
    for key, tensor in current.items():
        if isinstance(tensor, Tensor) and tensor.shape != state[key].shape:
            _check_shape(key, state[key].shape, tensor.shape)
            replacements[tensor] = tensor.new_empty(state[key].shape)
    substitute_tensors(module, replacements)
    for key in sorted(state.keys() & attributes.keys()):
        _restore_size_attribute(module, key, state[key], attributes[key])
    module.load_state_dict(state)


def _list_size_attributes(model: nn.Module, state: Mapping[str, Tensor]) -> dict[str, int]:
    """Return the key and present value of each integer attribute that `state` may describe."""
    buffer_names = {key.rpartition(".")[2] for key in state}
    return {
        f"{prefix}.{SIZE_BUFFER_PREFIX}{name}".removeprefix("."): value
        for prefix, module in model.named_modules(remove_duplicate=False)
        for name, value in vars(module).items()
        if type(value) is int and SIZE_BUFFER_PREFIX + name in buffer_names
    }


def _convert_saved_state(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename keys, and fuse or split tensors, as `from_pretrained` does.

    transformers exposes only the conversion for saving, so that is run on the reversed transforms.
    """
    transforms = get_model_conversion_mapping(model)
    proxy = copy.copy(model)
    for transform_type in WeightRenaming, WeightConverter:
        proxy._weight_conversions = [
            transform.reverse_transform()
            for transform in reversed(transforms)
            if isinstance(transform, transform_type)
        ]
        state = revert_weight_conversion(proxy, state)
    return state


def _check_shape(key: str, stored: torch.Size, current: torch.Size) -> None:
    if len(stored) != len(current) or any(
        not 0 < new <= old for new, old in zip(stored, current, strict=True)
    ):
        raise InputError(
            f'"{key}" has shape {tuple(stored)} in `state_dict` but {tuple(current)} in the '
            f"module. {ADVICE}"
        )


def _restore_size_attribute(model: nn.Module, key: str, value: Tensor, current: int) -> None:
    if value.ndim or not 0 < value <= current:
        raise InputError(f'"{key}" must be an integer in [1, {current}], got {value}. {ADVICE}')
    prefix, _, buffer_name = key.rpartition(".")
    name = buffer_name.removeprefix(SIZE_BUFFER_PREFIX)
    set_size_attribute(model.get_submodule(prefix), name, int(value), get_device(model))
