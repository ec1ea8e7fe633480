"""The intermediate features that distillation matches, and the metric of their errors."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from secateur.torch.calibration.batches import Batch, iterate_tensors
from secateur.torch.model.layers import find_layers
from secateur.torch.model.outputs import Outputs, drop_padding

MIN_VARIANCE = 1e-12
# The share of a feature's error that is weighted by its effect on the outputs. The remainder is
# the plain squared error, since that effect is estimated from few samples.
FISHER_WEIGHT = 0.8


class Feature(NamedTuple):
    """The first output of a module."""

    dim: int  # the channel axis
    channels: Tensor  # those of the dense model that remain


def compute_features(
    model: nn.Module, batch: Batch, features: Mapping[str, Feature]
) -> tuple[Outputs, dict[str, Tensor]]:
    """Return the outputs, and each feature as (samples, channels) without padding."""
    values: dict[str, Tensor] = {}

    def record_feature(name: str, tensor: Tensor) -> None:
        tensor = tensor.movedim(features[name].dim, -1)
        # A copy, since the next block may modify its input in place.
        values[name] = drop_padding(tensor).reshape(-1, tensor.shape[-1]).clone()

    with _observe_outputs(model, features, record_feature):
        return Outputs.from_result(batch.run_forward(model), center_scores=True), values


def estimate_fisher_matrices(
    dense: nn.Module, batches: Iterable[Batch], features: Mapping[str, Feature]
) -> dict[str, Tensor]:
    """Return the second moments of the outputs' gradients at each feature, up to a factor.

    Each input counts equally, or the few on which the model is uncertain would dominate.
    """
    matrices: dict[str, Tensor] = {}
    generator = torch.Generator().manual_seed(0)
    anchor = torch.zeros((), requires_grad=True)  # so that no weight needs a gradient

    def add_gradient(name: str, gradient: Tensor) -> None:
        dim, channels = features[name]
        by_input = gradient.movedim(dim, -1)[..., channels].float()
        rows = functional.normalize(by_input.flatten(1)).reshape(-1, len(channels))
        matrices[name] = matrices.get(name, 0) + rows.T @ rows

    def add_anchor(_: nn.Module, __: object, output: object) -> object:
        return output + anchor if isinstance(output, Tensor) else output

    def track_feature(name: str, tensor: Tensor) -> None:
        if tensor.requires_grad:
            tensor.register_hook(partial(add_gradient, name))

    for batch in batches:
        with ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            for layer in find_layers(dense).values():
                stack.enter_context(layer.module.register_forward_hook(add_anchor))
            stack.enter_context(_observe_outputs(dense, features, track_feature))
            outputs = Outputs.from_result(batch.run_forward(dense), center_scores=True)
        if probed := outputs.sample_differentiable_probes(generator):
            tensors, probes = zip(*probed, strict=True)
            torch.autograd.grad(tensors, anchor, probes, allow_unused=True)
    return {name: matrix for name, matrix in matrices.items() if 0 < matrix.trace() < torch.inf}


def compute_feature_error(actual: Tensor, expected: Tensor, fisher: Tensor | None) -> Tensor:
    """Return the squared error of (samples, channels), relative to the variance of `expected`."""
    difference, centered = actual - expected, expected - expected.mean(0)
    error = difference.square().sum() / centered.square().sum().clamp(min=MIN_VARIANCE)
    if fisher is None:
        return error
    fisher = fisher.to(difference)
    total = (centered @ fisher * centered).sum().clamp(min=MIN_VARIANCE)
    return error.lerp((difference @ fisher * difference).sum() / total, FISHER_WEIGHT)


@contextmanager
def _observe_outputs(
    model: nn.Module, names: Iterable[str], observe: Callable[[str, Tensor], None]
) -> Iterator[None]:
    def call_observer(name: str, _: nn.Module, __: object, output: object) -> None:
        observe(name, next(iterate_tensors(output)))

    with ExitStack() as hooks:
        for name in names:
            hook = partial(call_observer, name)
            hooks.enter_context(model.get_submodule(name).register_forward_hook(hook))
        yield
