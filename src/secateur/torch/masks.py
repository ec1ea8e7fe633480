"""Masks of the remaining weights, which keep a model sparse during further training."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from secateur.torch.model.attention import unfuse_attention
from secateur.torch.model.layers import (
    Layer,
    find_excluded_layers,
    find_layer_parameters,
    find_layers,
)
from secateur.torch.model.unfusing import unfuse_layers


def recover_masks(module: nn.Module) -> dict[str, Tensor]:
    """Return the masks of a pruned model, from its zeros, as after reloading it.

    Parameters
    ----------
    module : torch.nn.Module
        A model that `prune` has pruned, and that has not been trained without masks since.

    Returns
    -------
    dict of str to torch.Tensor
        For each prunable parameter that contains both zeros and other values, a Boolean tensor
        that is True at the remaining weights. Pass it to `apply_masks`.
    """
    with unfuse_attention(module), unfuse_layers(module):
        excluded = find_excluded_layers(module, ())
        layers = [layer for name, layer in find_layers(module).items() if name not in excluded]
    masks = compute_masks(module, layers)
    return {name: mask for name, mask in masks.items() if mask.any() and not mask.all()}


@torch.no_grad()
def apply_masks(module: nn.Module, masks: Mapping[str, Tensor]) -> None:
    """Set the pruned weights to zero again, after a step of further training.

    Parameters
    ----------
    module : torch.nn.Module
        The pruned model.
    masks : mapping of str to torch.Tensor
        The result of `recover_masks`, or `PruneSummary.masks`.
    """
    for name, mask in masks.items():
        parameter = module.get_parameter(name)
        parameter.masked_fill_(~mask.to(parameter.device), 0)


def compute_masks(model: nn.Module, layers: Iterable[Layer]) -> dict[str, Tensor]:
    """Return `parameter != 0` for each parameter that stores the weight of one of `layers`."""
    return {name: model.get_parameter(name).bool() for name in find_layer_parameters(model, layers)}
