"""Detection of padding tokens, from the masks that modules are called with."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from secateur.torch.calibration.batches import Args, Kwargs
from secateur.torch.model.layers import Layer

# Each mask argument, and the argument that it applies to (None: the module's own sequence).
# Hugging Face masks are true at tokens, and PyTorch masks are true at padding.
MASK_ARGUMENTS = {
    "attention_mask": None,
    "src_key_padding_mask": None,
    "tgt_key_padding_mask": None,
    "encoder_attention_mask": "encoder_hidden_states",
    "memory_key_padding_mask": "memory",
    "key_padding_mask": "key",
}


@dataclass(frozen=True)
class _Mask:
    is_token: Tensor  # False at padding, in the order of the sequence's two leading axes
    module: nn.Module
    sequences: tuple[Tensor, ...]  # empty: whatever the module computes


# Each suspended forward pass has its own context, and therefore its own stack of masks.
_active_masks: ContextVar[tuple[_Mask, ...]] = ContextVar("active_masks", default=())
_last_mask: ContextVar[Tensor | None] = ContextVar("last_mask", default=None)


@contextmanager
def track_padding(model: nn.Module) -> Iterator[None]:
    """Register the hooks that `get_unpadded_indices` and `get_output_mask` depend on."""
    with ExitStack() as hooks:
        hooks.callback(_clear_masks)
        hooks.enter_context(model.register_forward_pre_hook(_clear_masks))
        for module in model.modules():
            names = list(inspect.signature(type(module).forward).parameters)[1:]
            if module is model or MASK_ARGUMENTS.keys() & set(names):
                hook = partial(_push_masks, names)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(_pop_masks))
        yield


def get_unpadded_indices(layer: Layer, layer_input: Tensor, output: Tensor) -> Tensor:
    """During a layer's call, return the indices of its samples that are not padding."""
    masks = _active_masks.get()[::-1]
    named = [mask for mask in masks if any(layer_input is other for other in mask.sequences)]
    own = [mask for mask in masks if not mask.sequences]
    tokens = layer_input.movedim(layer.get_channel_axis(layer_input), -1)
    is_token = next((_match_mask(mask.is_token, tokens) for mask in named + own), None)
    count = layer.count_samples(output)
    if is_token is None or len(is_token) != count:
        return torch.arange(count)
    return is_token.nonzero()[:, 0].cpu()


def get_output_mask(output: Tensor) -> Tensor | None:
    """After a forward pass, return a flat mask of the output's non-padding tokens, or None."""
    is_token = _last_mask.get()
    return None if is_token is None else _match_mask(is_token, output)


def _match_mask(is_token: Tensor, activations: Tensor) -> Tensor | None:
    shapes_match = activations.shape[:-1] in (is_token.shape, (is_token.numel(),))
    return is_token.flatten().to(activations.device) if shapes_match else None


def _clear_masks(*_: object) -> None:
    _active_masks.set(())
    _last_mask.set(None)


def _push_masks(names: list[str], module: nn.Module, args: Args, kwargs: Kwargs) -> None:
    arguments = dict(zip(names, args, strict=False)) | kwargs
    for name, sequence_name in MASK_ARGUMENTS.items():
        mask = arguments.get(name)
        if not isinstance(mask, Tensor) or mask.ndim != 2:
            continue
        is_token = mask != 0 if name.endswith("attention_mask") else mask == 0
        if name.endswith("padding_mask") and not _is_batch_first(module):
            is_token = is_token.T
        if sequence_name is None:
            sequences: tuple[Tensor, ...] = ()
            _last_mask.set(is_token)
        elif sequence_name == "key":
            sequences = (
                ()
                if arguments["query"] is arguments["key"]
                else (arguments["key"], arguments["value"])
            )
        elif isinstance(arguments.get(sequence_name), Tensor):
            sequences = (arguments[sequence_name],)
        else:
            continue
        _active_masks.set((*_active_masks.get(), _Mask(is_token, module, sequences)))


def _pop_masks(module: nn.Module, *_: object) -> None:
    _active_masks.set(tuple(mask for mask in _active_masks.get() if mask.module is not module))


def _is_batch_first(module: nn.Module) -> bool:
    return all(getattr(submodule, "batch_first", True) for submodule in module.modules())
