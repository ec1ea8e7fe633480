"""Forward passes that call layers which the first batch does not, such as auxiliary heads."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from secateur.torch.calibration.batches import Batch, is_out_of_memory
from secateur.torch.model.preparation import fork_random_state
from secateur.torch.model.resizing import revert_resizing, substitute_tensors


class TrainingBatch(Batch):
    """A batch that takes the model's `if self.training` branches.

    Norms and leaf modules, such as dropout, stay in evaluation mode. The model's buffers and
    PyTorch's random state are unchanged afterwards.
    """

    def run_forward(self, model: nn.Module) -> Any:
        with revert_resizing(model), fork_random_state(model):
            substitute_tensors(model, {buffer: buffer.clone() for buffer in model.buffers()})
            for module in model.modules():
                module.training = bool(module._modules) and not isinstance(module, _NormBase)
            return super().run_forward(model)


def find_branch_batches(
    model: nn.Module, batches: Sequence[Batch], layer_names: Iterable[str]
) -> list[Batch]:
    """Return batches that together call as many of the named layers as possible.

    The candidates are the first batch in training mode, and the later batches.
    """
    remaining = {model.get_submodule(name) for name in layer_names}
    called: set[nn.Module] = set()
    selected = []
    with ExitStack() as hooks:
        for module in remaining:
            hooks.enter_context(module.register_forward_pre_hook(lambda x, _: called.add(x)))
        for batch in TrainingBatch(batches[0].args, batches[0].kwargs), *batches[1:]:
            if not remaining:
                break
            called.clear()
            try:
                batch.run_forward(model)
            except Exception as error:  # training mode may require targets, with any exception type
                if is_out_of_memory(error) or not isinstance(batch, TrainingBatch):
                    raise
                continue
            if called & remaining:
                selected.append(batch)
                remaining -= called
    return selected
