"""Exposure of fused experts and recurrent weights as layers, for unstructured pruning."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from torch import nn

from secateur.torch.model.experts import is_fused_experts, make_expert_attributes
from secateur.torch.model.recurrent import (
    Recurrent,
    is_standard_recurrent,
    make_recurrent_attributes,
)
from secateur.torch.model.views import set_temporary_attributes


@contextmanager
def unfuse_layers(model: nn.Module) -> Iterator[None]:
    """Replace the `forward` of each such module by one that calls views of its weights."""
    with ExitStack() as stack:
        for module in list(model.modules()):
            if is_fused_experts(module):
                attributes = make_expert_attributes(module)
            elif is_standard_recurrent(module):
                attributes = make_recurrent_attributes(cast(Recurrent, module))
            else:
                continue
            stack.enter_context(set_temporary_attributes(module, attributes))
        yield
