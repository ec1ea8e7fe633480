"""Which layers `shrink` may resize or factorize, by their type and their use in the model."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from torch import nn

from secateur.torch.calibration.batches import Batch
from secateur.torch.model.branches import TrainingBatch
from secateur.torch.model.channel_groups import ChannelGraph
from secateur.torch.model.factorization import FACTOR_ATTRIBUTES, is_factorizable
from secateur.torch.model.layers import Layer, find_layers, make_layer


def find_frozen_layers(model: nn.Module, excluded: Mapping[str, str]) -> dict[str, str]:
    """Return the reason for each layer that must keep its shape. A tied weight need not."""
    module_counts = Counter(
        x for module in model.modules() for x in module.parameters(recurse=False)
    )
    frozen = {}
    for name, layer in find_layers(model).items():
        if isinstance(model.get_submodule(name.rpartition(".")[0]), nn.MultiheadAttention):
            frozen[name] = "nn.MultiheadAttention requires equal input, inner and output widths"
        is_tied = module_counts[layer.module.weight] > 1
        if name in excluded and (excluded[name] == "excluded" or not is_tied):
            frozen[name] = excluded[name]
    return frozen


def find_factorizable_layers(
    model: nn.Module, graph: ChannelGraph, batch: Batch, fixed: Collection[str]
) -> list[Layer]:
    """Leave out the last layer too: callers resize, tie or replace a classifier or `lm_head`."""
    last_index = max((layer.call_index for layer in graph.layers.values()), default=0)
    layers = [
        layer
        for name, layer in find_layers(model).items()
        if name not in fixed
        and graph.layers[name].call_index < last_index
        and is_factorizable(layer)
    ]
    inspected: set[nn.Module] = set()
    with ExitStack() as undo:
        for layer in layers:
            undo.callback(setattr, layer.module, "__class__", type(layer.module))
            layer.module.__class__ = _make_recording_class(type(layer.module), inspected)
        batch.run_forward(model)
        with suppress(Exception):  # training mode may require targets, with any exception type
            TrainingBatch(batch.args, batch.kwargs).run_forward(model)
    return [layer for layer in layers if layer.module not in inspected]


def _make_recording_class(base: Any, inspected: set[nn.Module]) -> type:
    """Return a subclass that adds a layer to `inspected` if other code reads its weight or size."""
    is_running = False

    class RecordingLayer(base):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            nonlocal is_running
            is_running = True
            output = super().forward(*args, **kwargs)
            is_running = False
            return output

        def __getattribute__(self, name: str) -> Any:
            if name in FACTOR_ATTRIBUTES and not is_running:
                inspected.add(self)
            return super().__getattribute__(name)

    return RecordingLayer


def find_fused_modules(model: nn.Module) -> dict[str, str]:
    """Return the reason for each recurrent layer, and each module with stacked weight matrices."""
    return {
        name: "its weights are fused, as in recurrent layers and mixtures of experts"
        for name, module in model.named_modules()
        if isinstance(module, nn.RNNBase | nn.RNNCellBase)
        or (
            make_layer(name, module) is None
            and any(x.ndim == 3 and min(x.shape) > 1 for x in module.parameters(recurse=False))
        )
    }
