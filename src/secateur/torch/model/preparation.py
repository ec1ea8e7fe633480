"""The context in which a model is pruned: evaluation mode, hooks, and rollback on failure."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

from secateur.torch.calibration.batches import is_out_of_memory
from secateur.torch.calibration.padding import track_padding
from secateur.torch.model.attention import unfuse_attention
from secateur.torch.model.offloading import get_device
from secateur.torch.model.resizing import get_own_tensors, replace_tensors
from secateur.torch.model.validation import check_model
from secateur.utils.errors import InputError


@contextmanager
def prepare_model(model: nn.Module) -> Iterator[nn.Module]:
    """Yield a dense copy of the model. If the block raises, `model` is restored."""
    check_model(model)
    with ExitStack() as stack:
        stack.enter_context(explain_out_of_memory())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(get_device(model).type, enabled=False))
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            # cuDNN's recurrent layers have no gradient in evaluation mode.
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        stack.enter_context(enter_evaluation_mode(model))
        dense = copy_model(model)
        stack.enter_context(_restore_on_failure(model, dense))
        for instance in model, dense:
            stack.enter_context(unfuse_attention(instance))
            stack.enter_context(track_padding(instance))
        yield dense


def copy_model(model: nn.Module) -> nn.Module:
    # deepcopy raises on the non-leaf tensors that weight_norm and similar hooks store.
    attributes = chain.from_iterable(vars(module).values() for module in model.modules())
    return copy.deepcopy(
        model, {id(value): value for value in attributes if isinstance(value, Tensor)}
    )


def fork_random_state(model: nn.Module) -> AbstractContextManager[None]:
    """Return a context that restores the random state of the CPU and of the model's device."""
    device = get_device(model)
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


@contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Convert a failed allocation into an `InputError` that lists the remedies."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            "Out of memory. Use fewer or shorter calibration samples, smaller batches or "
            "half-precision weights. To prune a model that does not fit the GPU, keep it in main "
            "memory and pass `device`, with no gradient steps."
        ) from error


@contextmanager
def enter_evaluation_mode(model: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            for name, parameter in module.named_parameters(recurse=False):
                undo.callback(_set_trainable, module, name, parameter.requires_grad)
            config = getattr(module, "config", None)
            if getattr(config, "use_cache", False):  # suspended passes would each store a cache
                undo.callback(setattr, config, "use_cache", True)
                config.use_cache = False  # type: ignore[union-attr]
        model.eval().requires_grad_(False)
        yield


def _set_trainable(module: nn.Module, name: str, trainable: bool) -> None:
    module.get_parameter(name).requires_grad_(trainable)


@contextmanager
def _restore_on_failure(model: nn.Module, dense: nn.Module) -> Iterator[None]:
    pairs = zip(model.modules(), dense.modules(), strict=True)
    saved = [
        (module, get_own_tensors(module), get_own_tensors(dense_module))
        for module, dense_module in pairs
    ]
    try:
        yield
    except BaseException:
        for module, originals, values in saved:
            for name, tensor in originals.items():
                tensor.data.copy_(values[name])
            replace_tensors(module, originals)
        raise
