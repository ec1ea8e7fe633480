"""Calibration batches: the accepted formats, and calling a model on one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from secateur.torch.model.offloading import get_device
from secateur.utils.errors import InputError

# The arguments of a user's `forward`, which may have any type.
type Args = tuple[Any, ...]
type Kwargs = dict[str, Any]

INTERLEAVE_STRIDE = 4


@dataclass(frozen=True)
class Batch:
    """The arguments of one forward pass, and their labels, if any."""

    args: Args
    kwargs: Kwargs
    labels: object = None

    def run_forward(self, model: nn.Module) -> Any:
        """Call `model` on copies of the arguments, since it may modify its input in place."""
        device = get_device(model)
        try:
            return model(*copy_to_device(self.args, device), **copy_to_device(self.kwargs, device))
        except (TypeError, RuntimeError, IndexError) as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"The forward pass failed on a calibration batch ({cause}). A batch must contain "
                "only the model's arguments, or be an (inputs, labels) pair if `loss` is passed."
            ) from error


def read_batches(batches: Iterable[object], has_labels: bool) -> list[Batch]:
    """Consume `batches` once, so that generators and shuffling loaders give one fixed sample."""
    if isinstance(batches, Tensor | Mapping):
        raise InputError(
            f"`batches` must be an iterable of batches, got a single batch "
            f"({type(batches).__name__}). Pass [batch] or X.split(128)."
        )
    result = [_read_batch(batch, has_labels) for batch in batches]
    if not result:
        raise InputError("`batches` is empty. Pass at least one batch of calibration data.")
    return result


def _read_batch(batch: object, has_labels: bool) -> Batch:
    labels = None
    if has_labels:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise InputError("With `loss`, each batch must be an (inputs, labels) pair.")
        batch, labels = batch
    if isinstance(batch, Tensor):
        return Batch((batch,), {}, labels)
    if isinstance(batch, tuple | list):
        return Batch(tuple(batch), {}, labels)
    if isinstance(batch, Mapping):
        return Batch((), dict(batch), labels)
    raise InputError(
        f"Each batch must be a tensor, a tuple of arguments or a dict, got {type(batch).__name__}."
    )


def interleave_batches(batches: Sequence[Batch]) -> Iterator[Batch]:
    """Yield all batches in strided order, so that a prefix is representative of sorted data."""
    for offset in range(INTERLEAVE_STRIDE):
        yield from batches[offset::INTERLEAVE_STRIDE]


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. On a CPU that is a plain `RuntimeError`."""
    is_cpu_error = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return is_cpu_error or isinstance(error, torch.OutOfMemoryError | MemoryError)


def copy_to_device(value: Any, device: torch.device) -> Any:
    """Return nested containers with every tensor copied to `device`."""
    if isinstance(value, Tensor):
        return value.detach().to(device, copy=True)
    if type(value) in (tuple, list):
        return type(value)(copy_to_device(item, device) for item in value)
    if type(value) is dict:
        return {key: copy_to_device(item, device) for key, item in value.items()}
    return value


def get_first_tensor(args: Args, kwargs: Kwargs) -> Tensor:
    """Return a layer's input, whether it is a positional or a keyword argument."""
    return next(iterate_tensors((args, kwargs)))


def iterate_tensors(value: object) -> Iterator[Tensor]:
    """Yield the tensors in nested containers and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from iterate_tensors(item)
    elif isinstance(value, Mapping):
        yield from iterate_tensors(list(value.values()))
    elif hasattr(value, "__dataclass_fields__"):
        yield from iterate_tensors(vars(value))
