"""Forward passes that are suspended at a layer and resumed later.

Every batch is suspended at a layer until that layer is pruned, and then runs to the next. So the
data passes through the model once, whatever its architecture, instead of once per layer.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from greenlet import getcurrent, greenlet
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from secateur.torch.calibration.batches import Args, Batch, Kwargs, get_first_tensor
from secateur.torch.calibration.padding import get_unpadded_indices
from secateur.torch.model.layers import Layer


@dataclass(frozen=True)
class Breakpoint:
    """The layer call at which a forward pass is suspended."""

    name: str
    input: Tensor
    output: Tensor | None  # None if suspended before the call


class SuspendedForward(greenlet):
    """A coroutine that runs one batch through a model inside `register_breakpoints`."""

    def __init__(self, model: nn.Module, batch: Batch) -> None:
        super().__init__(partial(_run_forward, model, batch))
        self.breakpoint: Breakpoint | None = None
        self.saved_inputs: dict[str, Tensor] = {}
        self.requested_names: Collection[str] = ()

    def resume_until(self, names: Collection[str]) -> Breakpoint | None:
        """Run to the next call of a layer in `names`. Return None if the pass finishes first."""
        self.requested_names = names
        self.breakpoint = None
        if not self.dead:
            self.switch()
        return self.breakpoint

    def get_unpadded_indices(self, layer: Layer, output: Tensor) -> Tensor:
        """Return the indices of the samples that are not padding, in the suspended call."""
        assert self.breakpoint
        assert self.gr_context is not None
        return self.gr_context.run(get_unpadded_indices, layer, self.breakpoint.input, output)

    def close(self) -> None:
        """Abort the pass and release its activations."""
        self.breakpoint = None
        self.saved_inputs.clear()
        self.throw()


@contextmanager
def register_breakpoints(
    model: nn.Module, names: Iterable[str], after: bool, save_inputs: Iterable[str] = ()
) -> Iterator[None]:
    """Let passes be suspended before or after the layers in `names`.

    The inputs of the modules in `save_inputs` are stored in `SuspendedForward.saved_inputs`.
    """
    with ExitStack() as hooks:
        for name in save_inputs:
            module = model.get_submodule(name)
            hooks.enter_context(module.register_forward_pre_hook(partial(_save_input, name)))
        for name in names:
            module = model.get_submodule(name)
            register: Callable[..., RemovableHandle] = (
                module.register_forward_hook if after else module.register_forward_pre_hook
            )
            hooks.enter_context(register(partial(_suspend_forward, name), with_kwargs=True))
        yield


def _run_forward(model: nn.Module, batch: Batch) -> None:
    batch.run_forward(model)


def _save_input(name: str, _: nn.Module, args: Args) -> None:
    if isinstance(current := getcurrent(), SuspendedForward) and args:
        current.saved_inputs[name] = args[0]


def _suspend_forward(
    name: str, _: nn.Module, args: Args, kwargs: Kwargs, output: Tensor | None = None
) -> None:
    if isinstance(current := getcurrent(), SuspendedForward) and name in current.requested_names:
        current.breakpoint = Breakpoint(name, get_first_tensor(args, kwargs), output)
        assert current.parent is not None
        current.parent.switch()
