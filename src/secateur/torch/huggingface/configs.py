"""The settings with which a Hugging Face config describes a shrunk model.

They are found by trial: build the model on the meta device, and see which shapes change.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import nn

from secateur.torch.model.attention import PROJECTIONS
from secateur.torch.model.resizing import SIZE_BUFFER_PREFIX

type Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Setting:
    """A new value for one attribute of a config."""

    path: tuple[str, ...]  # through sub-configs, to an attribute
    value: float

    def apply_to_config(self, config: Any) -> None:
        setattr(reduce(getattr, self.path[:-1], config), self.path[-1], self.value)


@dataclass(frozen=True)
class WidthChange:
    """The resizing of one channel group."""

    width: int
    new_width: int
    shapes: Mapping[str, tuple[int, ...]]  # of the changed tensors, by state dict key


def has_config(model: nn.Module) -> bool:
    return hasattr(model, "from_pretrained") and hasattr(getattr(model, "config", None), "to_dict")


def find_config_settings(
    model: nn.Module, changes: Sequence[WidthChange]
) -> tuple[list[int], list[Setting]]:
    """Return the indices of the changes that the config can describe, and the settings for them."""
    current_shapes = _get_shapes(model)
    covered: set[int] = set()
    settings: list[Setting] = []
    for widths in dict.fromkeys((change.width, change.new_width) for change in changes):
        pending = {
            index
            for index, change in enumerate(changes)
            if (change.width, change.new_width) == widths
        }
        for setting in _iterate_candidates(model.config, *widths):
            if pending <= covered:
                break
            built = _build_shapes(model, [*settings, setting])
            changed = {key for key, shape in built.items() if current_shapes.get(key) != shape}
            resized = {
                index for index, change in enumerate(changes) if change.shapes.keys() <= changed
            }
            expected = _apply_changes(current_shapes, [changes[index] for index in resized])
            if resized > covered and built == expected:
                covered = resized
                settings.append(setting)
    return sorted(covered), settings


def apply_config_settings(model: Any, settings: Sequence[Setting]) -> None:
    """Give `model` an updated copy of its config, which another model may share."""
    copies: dict[int, Any] = {}
    config = copy.deepcopy(model.config, copies)
    for setting in settings:
        setting.apply_to_config(config)
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if hasattr(value, "sub_configs") and id(value) in copies:
                setattr(module, name, copies[id(value)])
        for name, _ in list(module.named_buffers(recurse=False)):
            if name.startswith(SIZE_BUFFER_PREFIX):  # the config now implies this size
                delattr(module, name)


def _apply_changes(current_shapes: Shapes, changes: Sequence[WidthChange]) -> Shapes:
    """Return the shapes after all changes, several of which may slice the same tensor."""
    shapes = dict(current_shapes)
    for change in changes:
        for key, shape in change.shapes.items():
            sizes = zip(shapes[key], current_shapes[key], shape, strict=True)
            shapes[key] = tuple(size - (old - new) for size, old, new in sizes)
    return shapes


def _iterate_candidates(
    config: Any, width: int, new_width: int, path: tuple[str, ...] = ()
) -> Iterator[Setting]:
    values = config.to_dict()
    for name, value in values.items():
        if type(value) is int and value == width:
            yield Setting((*path, name), new_width)
        elif "ratio" in name and type(value) in (int, float):
            ratio = value * new_width / width
            yield Setting(
                (*path, name), int(ratio) if type(value) is int and ratio % 1 == 0 else ratio
            )
    for name in config.sub_configs:
        if (part := getattr(config, name, None)) is not None:
            yield from _iterate_candidates(part, width, new_width, (*path, name))
    yield from (
        Setting((*path, name), new_width) for name, value in values.items() if value is None
    )


def _build_shapes(model: nn.Module, settings: Sequence[Setting]) -> Shapes:
    config = copy.deepcopy(model.config)
    try:
        for setting in settings:
            setting.apply_to_config(config)
        with torch.device("meta"):
            return _get_shapes(type(model)(config))
    except Exception:  # each config and model raises its own exception type for an invalid value
        return {}


def _get_shapes(model: nn.Module) -> Shapes:
    temporary_prefixes = tuple(
        f"{name}.{projection}."
        for name, module in model.named_modules()
        if isinstance(module, nn.MultiheadAttention)
        for projection in PROJECTIONS
    )
    return {
        key: tuple(tensor.shape)
        for key, tensor in model.state_dict().items()
        if not key.startswith(temporary_prefixes)
    }
