"""Running a model on an accelerator while its weights stay in main memory.

A block is on the device exactly while some forward pass is inside it. Layer-wise reconstruction
suspends all passes in the same block, so it transfers each block once.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from itertools import chain
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from secateur.torch.model.views import set_temporary_attributes
from secateur.utils.errors import InputError

# Fine-tuning in half precision holds about 12 times the model's size, so a model of up to this
# fraction of the device's memory is moved whole.
MAX_RESIDENT_FRACTION = 1 / 16
# Activations that a backward pass needs are moved to main memory beyond this total.
MAX_SAVED_ACTIVATION_BYTES = 4 * 2**30
DISCRETE_DEVICE_TYPES = ("cuda", "xpu")  # the others share main memory

_execution_devices: WeakKeyDictionary[nn.Module, torch.device] = WeakKeyDictionary()


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device called `name`, with its index, or raise `InputError`."""
    try:
        return torch.zeros(1, device=name).cpu().to(name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise InputError(
            f'`device` must be an available device, such as "cpu" or "cuda:0", got "{name}".'
        ) from error


def get_device(model: nn.Module) -> torch.device:
    """Return the device on which `model` expects its inputs."""
    return _execution_devices.get(model) or next(model.parameters()).device


def should_offload(model: nn.Module, device: torch.device) -> bool:
    """Return whether `model` is elsewhere, and too large to be pruned whole on `device`."""
    if device.type not in DISCRETE_DEVICE_TYPES or device == get_device(model):
        return False
    _, total_bytes = torch.accelerator.get_memory_info(device)
    model_bytes = sum(parameter.nbytes for parameter in model.parameters())
    return model_bytes > MAX_RESIDENT_FRACTION * total_bytes


@contextmanager
def execute_on_device(model: nn.Module, device: torch.device, offload: bool) -> Iterator[None]:
    """Run `model` on `device`: block by block if `offload`, otherwise whole.

    In-place changes to its tensors are written back, unless they are made through `.data`.
    """
    if device == get_device(model) and not offload:
        yield
        return
    storages: dict[int, _MirroredStorage] = {}
    for tensor in _iterate_tensors(model.modules()):
        address = tensor.untyped_storage().data_ptr()
        storages.setdefault(address, _MirroredStorage(device)).add_tensor(tensor)

    def find_storages(modules: Iterable[nn.Module]) -> set[_MirroredStorage]:
        return {storages[x.untyped_storage().data_ptr()] for x in _iterate_tensors(modules)}

    blocks = dict.fromkeys(_find_blocks(model) if offload else ())
    in_blocks = {module for block in blocks for module in block.modules()}
    resident = find_storages(module for module in model.modules() if module not in in_blocks)
    with ExitStack() as stack:
        for block in blocks:
            forward = _wrap_forward(block.forward, find_storages(block.modules()))
            stack.enter_context(set_temporary_attributes(block, {"forward": forward}))
        if offload:
            saver = _TensorSaver(list(storages.values()))
            forward = saver.wrap_forward(model.forward)
            stack.enter_context(set_temporary_attributes(model, {"forward": forward}))
        stack.enter_context(_load_storages(resident))
        _execution_devices[model] = device
        stack.callback(_execution_devices.pop, model)
        yield


def _iterate_tensors(modules: Iterable[nn.Module]) -> Iterator[Tensor]:
    for module in modules:
        yield from chain(module.parameters(recurse=False), module.buffers(recurse=False))


def _find_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the elements of the outermost module lists, such as a transformer's layers."""
    is_list = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        is_callable = type(child).forward is not nn.Module.forward
        if is_list and is_callable and not isinstance(child, nn.Sequential):
            yield child
        else:
            yield from _find_blocks(child)


def _make_view(storage: torch.UntypedStorage, template: Tensor) -> Tensor:
    view = torch.empty(0, dtype=template.dtype, device=storage.device)
    return view.set_(storage, template.storage_offset(), template.shape, template.stride())


class _MirroredStorage:
    """A storage in main memory, and the tensors that point to its device copy while in use.

    Storages are moved instead of tensors, so that tied weights and views keep sharing memory.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.host_data: dict[Tensor, Tensor] = {}
        self.mirror: torch.UntypedStorage | None = None
        self.reference_count = 0
        self.loaded_version = 0

    @property
    def host(self) -> torch.UntypedStorage:
        return next(iter(self.host_data.values())).untyped_storage()

    def add_tensor(self, tensor: Tensor) -> None:
        self.host_data[tensor] = tensor.data

    def copy_to_device(self) -> torch.UntypedStorage:
        return torch.UntypedStorage(self.host.nbytes(), device=self.device).copy_(self.host)

    def acquire_mirror(self) -> None:
        if self.mirror is None:
            self.mirror = self.copy_to_device()
            for tensor, data in self.host_data.items():
                tensor.data = _make_view(self.mirror, data)
            self.loaded_version = self._get_version()
        self.reference_count += 1

    def release_mirror(self) -> None:
        self.reference_count -= 1
        if self.reference_count or self.mirror is None:
            return
        if self._get_version() != self.loaded_version:
            self.host.copy_(self.mirror)
        for tensor, data in self.host_data.items():
            tensor.data = data
        self.mirror = None

    def _get_version(self) -> int:
        return sum(tensor._version for tensor in self.host_data)


@contextmanager
def _load_storages(storages: Iterable[_MirroredStorage]) -> Iterator[None]:
    with ExitStack() as stack:
        for storage in storages:
            storage.acquire_mirror()
            stack.callback(storage.release_mirror)
        yield


def _wrap_forward[**P, R](
    forward: Callable[P, R], storages: set[_MirroredStorage]
) -> Callable[P, R]:
    # A wrapper instead of hooks: no hook runs when a suspended pass is aborted.
    @wraps(forward)
    def run_on_device(*args: P.args, **kwargs: P.kwargs) -> R:
        with _load_storages(storages):
            return forward(*args, **kwargs)

    return run_on_device


class _TensorSaver:
    """Autograd hooks that keep a backward graph from holding every block on the device."""

    def __init__(self, storages: list[_MirroredStorage]) -> None:
        self.storages = storages
        self.saved_bytes = 0

    def wrap_forward[**P, R](self, forward: Callable[P, R]) -> Callable[P, R]:
        @wraps(forward)
        def run_with_hooks(*args: P.args, **kwargs: P.kwargs) -> R:
            # Suspended passes, which compute no gradient, would interleave on the hook stack.
            if not torch.is_grad_enabled():
                return forward(*args, **kwargs)
            self.saved_bytes = 0
            with torch.autograd.graph.saved_tensors_hooks(self._save_tensor, lambda load: load()):
                return forward(*args, **kwargs)

        return run_with_hooks

    def _save_tensor(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Return a function that returns the value of `tensor` on its device."""
        tensor = tensor.detach()
        address = tensor.untyped_storage().data_ptr()
        for storage in self.storages:
            if storage.mirror is not None and storage.mirror.data_ptr() == address:
                template = _make_view(storage.host, tensor)
                return lambda: _make_view(storage.copy_to_device(), template)
        self.saved_bytes += tensor.nbytes
        if self.saved_bytes <= MAX_SAVED_ACTIVATION_BYTES:
            return tensor.detach
        return partial(tensor.cpu().to, tensor.device)
