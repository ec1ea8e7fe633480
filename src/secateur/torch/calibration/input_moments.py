"""The first and second moments of layers' inputs in the dense model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from torch import Tensor, nn

from secateur.torch.calibration.batches import Args, Batch, Kwargs, get_first_tensor
from secateur.torch.calibration.padding import get_unpadded_indices
from secateur.torch.calibration.reconstruction import make_non_finite_error
from secateur.torch.calibration.statistics import LayerStatistics
from secateur.torch.model.layers import Layer, subsample_indices
from secateur.torch.solvers.least_squares import Regression

# Samples per Hessian: a ranking needs fewer than the final reconstruction.
SAMPLES_PER_COLUMN = 8
MIN_SAMPLE_LIMIT = 8192
MAX_HESSIAN_BYTES = 2**31  # held at once; further layers take another pass over the data


def collect_input_moments(
    model: nn.Module,
    batches: Sequence[Batch],
    layers: Iterable[LayerStatistics],
    count_pooled_columns: Callable[[Layer], int] = lambda _: 1,
) -> Iterator[tuple[Layer, Regression]]:
    """Yield a regression without rows for each layer, which has only the moments of its inputs.

    Each run of `count_pooled_columns(layer)` adjacent columns counts as samples of one column.
    """

    def add_inputs(layer: Layer, _: nn.Module, args: Args, kwargs: Kwargs, output: Tensor) -> None:
        layer_input = get_first_tensor(args, kwargs)
        limit = max(MIN_SAMPLE_LIMIT, SAMPLES_PER_COLUMN * layer.shape[2]) // len(batches)
        indices = get_unpadded_indices(layer, layer_input, output)
        inputs = layer.gather_inputs(layer_input, subsample_indices(indices, limit + 1))
        inputs = inputs.unflatten(2, (-1, count_pooled_columns(layer))).mT.flatten(1, 2)
        regressions[layer].add_samples(inputs, inputs[..., :0])

    regressions = {}
    with ExitStack() as hooks:
        for statistics in layers:
            layer = statistics.layer
            no_rows = layer.get_weights()[:, :0, :: count_pooled_columns(layer)].clone()
            regressions[layer] = Regression(no_rows, statistics.has_offset)
            hook = partial(add_inputs, layer)
            hooks.enter_context(layer.module.register_forward_hook(hook, with_kwargs=True))
        for batch in batches:
            batch.run_forward(model)
    while regressions:
        layer, regression = regressions.popitem()
        if not regression.is_finite():
            raise make_non_finite_error(f'The activations at "{layer.name}"')
        yield layer, regression


def split_by_memory[T](
    items: Iterable[T], get_layers: Callable[[T], Iterable[Layer]]
) -> Iterator[list[T]]:
    """Yield chunks of `items` whose layers' Hessians fit in `MAX_HESSIAN_BYTES`."""
    chunk: list[T] = []
    chunk_bytes = 0
    for item in items:
        size = sum(x.shape[2] ** 2 * x.working_dtype.itemsize for x in get_layers(item))
        if chunk and chunk_bytes + size > MAX_HESSIAN_BYTES:
            yield chunk
            chunk, chunk_bytes = [], 0
        chunk.append(item)
        chunk_bytes += size
    if chunk:
        yield chunk
