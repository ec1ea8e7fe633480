"""A copy of the values of some parameters, to undo a change."""

from collections.abc import Iterable

from torch import Tensor


class Checkpoint:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._values = {tensor: tensor.clone() for tensor in tensors}

    def restore_values(self) -> None:
        for tensor, values in self._values.items():
            tensor.copy_(values)
