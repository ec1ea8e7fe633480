"""Temporary `Linear` layers that are views of a fused parameter, so that hooks see their calls."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn


class LinearView(nn.Linear):
    """A layer that shares memory with `weight` and `bias`, which belong to an ancestor module."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
        self.weight = nn.Parameter(weight.detach(), requires_grad=False)
        if bias is not None:
            self.bias = nn.Parameter(bias.detach(), requires_grad=False)


class ExpertView(LinearView):
    """A projection of one expert. A pruned and a dense model route different tokens to it."""


@contextmanager
def set_temporary_attributes(module: nn.Module, attributes: Mapping[str, object]) -> Iterator[None]:
    """Set attributes of `module`, and afterwards delete them or restore their instance values."""
    with ExitStack() as undo:
        for name, value in attributes.items():
            if name in vars(module):
                undo.callback(setattr, module, name, vars(module)[name])
            else:
                undo.callback(delattr, module, name)
            setattr(module, name, value)
        yield
