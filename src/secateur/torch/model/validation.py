"""Checks that a model can be pruned, made before any calibration."""

import torch
from torch import nn

from secateur.utils.errors import InputError


def check_model(model: object) -> None:
    """Raise `InputError` unless `model` is a plain module whose weights can be modified."""
    if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
        raise InputError(
            f"`module` must be a torch.nn.Module with parameters, got {type(model).__name__}."
        )
    if any(map(_is_wrapped, model.modules())):
        raise InputError(
            "The model is compiled, scripted or in DataParallel. Pass the plain module instead."
        )
    for name, module in model.named_modules():
        if _is_adapter(module):
            raise InputError(
                f'"{name or type(module).__name__}" has an unmerged adapter, such as LoRA, and '
                "merging it later would undo the pruning. Merge it first: in PEFT, "
                "model = model.merge_and_unload()."
            )
    for name, parameter in model.named_parameters():
        if problem := _describe_problem(parameter):
            raise InputError(f'The parameter "{name}" {problem}')


def _is_wrapped(module: nn.Module) -> bool:
    is_compiled = hasattr(module, "_orig_mod") or module._compiled_call_impl is not None
    return is_compiled or isinstance(module, torch.jit.ScriptModule | nn.DataParallel)


def _is_adapter(module: nn.Module) -> bool:
    """Match PEFT's tuner layers, and the `lora_A` of loralib, torchtune and similar code."""
    members = [*module.named_children(), *module.named_parameters(recurse=False)]
    has_lora = any(name.lower() in ("lora_a", "lora_down") for name, _ in members)
    return has_lora or hasattr(type(module), "adapter_layer_names")


def _describe_problem(parameter: nn.Parameter) -> str | None:
    if nn.parameter.is_lazy(parameter):
        return "is uninitialized. Run one forward pass first."
    if parameter.is_meta:
        return (
            "is on the meta device, as in a model offloaded with device_map. Load the model into "
            "main memory without device_map, and pass `device` to prune it on a GPU."
        )
    if parameter.is_inference():
        return (
            "was created under torch.inference_mode(), so it cannot be modified. "
            "Build or load the model outside that context."
        )
    if parameter.is_floating_point() and parameter.itemsize == 1:
        return (
            f"has dtype {parameter.dtype}, but pruning requires at least 16 bits. "
            "Prune the model before quantizing it."
        )
    return None
