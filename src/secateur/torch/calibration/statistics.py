"""K-FAC statistics of each layer, and its role in the autograd graph.

The Hessian of the loss in a layer's weights is approximated by (second moments of the gradients at
its outputs) ⊗ (second moments of its inputs). The gradients are of random probes of the output.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn.modules.batchnorm import _BatchNorm

from secateur.torch.calibration.batches import (
    INTERLEAVE_STRIDE,
    Args,
    Batch,
    Kwargs,
    get_first_tensor,
    interleave_batches,
    is_out_of_memory,
)
from secateur.torch.calibration.padding import get_unpadded_indices
from secateur.torch.model.layers import Layer, find_layers, subsample_indices
from secateur.torch.model.outputs import Outputs

# All tuned on the models in benchmarks/.
MIN_SAMPLES = 128  # batches beyond the first stride are used until every layer has this many
SUFFICIENT_SAMPLES = 8192  # no further batch is used once every layer has this many
MAX_SAMPLES_PER_CALL = 2048
GRADIENT_CLIP = 2  # times the median norm of a sample's gradient
MAX_BLOCK_SIZE = 256  # of the block-diagonal approximation of the gradients' second moments
IMPORTANCE_SHRINKAGE = 0.1  # of each row's importance toward the layer's mean
MAX_CORRELATION_WEIGHT = 0.5
CORRELATION_PRIOR_SAMPLES = 8  # per row of a block
MIN_VARIANCE_FRACTION = 1e-4  # of an input's second moment, against cancellation

NEVER_CALLED = "never called"


@dataclass
class LayerStatistics:
    """The Kronecker factors of one layer, and how the model calls it."""

    layer: Layer
    gradient_products: Tensor  # diagonal blocks of Σ g·gᵀ, (groups, blocks, size, size)
    input_sum: Tensor  # (groups, 1, columns)
    input_squares: Tensor
    sample_count: int = 0
    gradient_count: int = 0  # samples in `gradient_products`
    is_repeated: bool = False  # called more than once per forward pass
    is_linear: bool = True  # its output equals inputs · weightsᵀ + bias
    norm: _BatchNorm | None = None  # consumes the output, so its mean can act as a bias
    residual: str | None = None  # the module whose input is added to the output

    @property
    def has_offset(self) -> bool:
        return self.layer.module.bias is not None or self.norm is not None

    @property
    def importance(self) -> Tensor:
        """The sum of squared gradients of each row, of shape (groups, rows, 1)."""
        return self.gradient_products.diagonal(dim1=2, dim2=3).flatten(1)[..., None]

    @property
    def reaches_output(self) -> bool:
        return bool(0 < self.importance.sum() < torch.inf)

    def compute_saliency(self, flat_indices: Tensor) -> Tensor:
        """Return the loss increase from pruning each given weight, if only the bias compensates."""
        second_moment = self.input_squares / self.sample_count
        if self.has_offset:
            variance = second_moment - (self.input_sum / self.sample_count).square()
            second_moment = torch.maximum(variance, MIN_VARIANCE_FRACTION * second_moment)
        importance = self.importance.mean() * self.compute_row_importance()
        group, row, column = torch.unravel_index(flat_indices, self.layer.shape)
        weights = self.layer.gather_weights((group, row, column)).to(importance.device)
        return weights.square() * second_moment[group, 0, column] * importance[group, row, 0]

    def compute_row_importance(self) -> Tensor:
        """Return `importance` with mean 1, shrunk toward that mean since the estimate is noisy."""
        if not self.reaches_output:
            return torch.ones_like(self.importance)
        scaled = (1 - IMPORTANCE_SHRINKAGE) * self.importance / self.importance.mean()
        return scaled + IMPORTANCE_SHRINKAGE

    def compute_row_correlation(self) -> Tensor:
        """Return the correlation matrices of the rows' gradients, shrunk toward the identity."""
        products = self.gradient_products
        correlation = torch.zeros_like(products)
        if self.reaches_output:
            norms = products.diagonal(dim1=2, dim2=3).sqrt()[..., None]
            prior_count = CORRELATION_PRIOR_SAMPLES * products.shape[-1]
            weight = self.gradient_count / (self.gradient_count + prior_count)
            estimate = (products / norms / norms.mT).nan_to_num(0, 0, 0)
            correlation = min(MAX_CORRELATION_WEIGHT, weight) * estimate
        correlation.diagonal(dim1=2, dim2=3).fill_(1)
        return correlation

    def compute_row_metric(self) -> Tensor:
        """Return R, such that |R·δ|² estimates the loss from an error δ of the layer's outputs."""
        importance = self.compute_row_importance().flatten()
        if self.reaches_output:
            importance = importance * self.importance.mean()
        blocks = torch.linalg.cholesky(self.compute_row_correlation()[0], upper=True)
        return torch.block_diag(*blocks) * importance.sqrt()


@dataclass(frozen=True)
class CalibrationStatistics:
    """The statistics of all layers of a model."""

    layers: dict[str, LayerStatistics]  # in the order of their first calls
    unsupported: dict[str, str]  # the reason, for each other layer
    multiplications: float  # by weights, in the forward pass of one batch
    call_count: int = 0  # of layers, in one forward pass

    @property
    def has_trainable_layers(self) -> bool:
        return any(layer.reaches_output for layer in self.layers.values())


def collect_statistics(
    model: nn.Module, batches: Sequence[Batch], center_scores: bool = False
) -> CalibrationStatistics:
    """Run a subset of `batches` forward and backward through `model`.

    `center_scores` is as in `Outputs.from_result`.
    """
    layers = list(find_layers(model).values())
    collected: dict[str, LayerStatistics] = {}
    generator = torch.Generator().manual_seed(0)
    multiplications = []
    order: list[str] = []
    for batch in interleave_batches(batches):
        collector = _Collector(collected, generator, center_scores)
        multiplications.append(collector.run_batch(model, layers, batch))
        _merge_order(order, [name for name in collector.call_counts if name in collected])
        counts = [entry.sample_count for entry in collected.values() if entry.is_linear]
        min_count = min(counts, default=0) if len(collected) == len(layers) else 0
        is_stride_complete = len(multiplications) * INTERLEAVE_STRIDE >= len(batches)
        if min_count >= (MIN_SAMPLES if is_stride_complete else SUFFICIENT_SAMPLES):
            break
    unsupported = {layer.name: NEVER_CALLED for layer in layers}
    for name, statistics in collected.items():
        if not statistics.is_linear:
            unsupported[name] = "its forward is not a linear map of its input"
        elif statistics.sample_count:
            del unsupported[name]
    supported = {name: collected[name] for name in order if name not in unsupported}
    call_count = sum(collector.call_counts[name] for name in collected)
    return CalibrationStatistics(supported, unsupported, fmean(multiplications), call_count)


def _merge_order(order: list[str], calls: list[str]) -> None:
    """Insert each new name after its predecessor in `calls`: a batch may skip layers."""
    known = set(order)
    for index, name in enumerate(calls):
        if name not in known:
            order.insert(order.index(calls[index - 1]) + 1 if index else 0, name)


def collect_graph_nodes(tensors: Iterable[Tensor]) -> set[Node]:
    """Return the autograd nodes from which `tensors` were computed."""
    visited: set[Node] = set()
    pending = [tensor.grad_fn for tensor in tensors]
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            visited.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return visited


def _clip_gradients(gradients: Tensor) -> Tensor:
    """Clip the norm of each sample's gradient.

    A few tokens, such as attention sinks, have very large gradients. Their inputs hardly vary, so
    they are cheap to fit, and unclipped they would distort the allocation between layers.
    """
    norms = torch.linalg.vector_norm(gradients, dim=(0, 2), keepdim=True)
    max_norm = GRADIENT_CLIP * norms.where(norms > 0, torch.nan).nanmedian()
    return gradients * (max_norm / norms).nan_to_num(1).clamp(max=1)


def _make_statistics(layer: Layer, device: torch.device) -> LayerStatistics:
    groups, rows, columns = layer.shape
    size = next(size for size in range(MAX_BLOCK_SIZE, 0, -1) if rows % size == 0)
    zeros = partial(torch.zeros, dtype=layer.working_dtype, device=device)
    return LayerStatistics(
        layer,
        gradient_products=zeros(groups, rows // size, size, size),
        input_sum=zeros(groups, 1, columns),
        input_squares=zeros(groups, 1, columns),
    )


class _Collector:
    """The hooks of one forward and backward pass."""

    def __init__(
        self, collected: dict[str, LayerStatistics], generator: torch.Generator, center_scores: bool
    ) -> None:
        self.collected = collected
        self.generator = generator
        self.center_scores = center_scores
        # Added to every layer's output, so that gradients reach them all but no weight needs one.
        self.anchor = torch.zeros((), requires_grad=True)
        self.call_counts: Counter[str] = Counter()
        self.producers: dict[Node | None, LayerStatistics] = {}
        self.first_consumers: dict[Node | None, str] = {}
        self.norms: dict[Node, tuple[str, _BatchNorm]] = {}
        self.multiplications = 0

    def run_batch(self, model: nn.Module, layers: list[Layer], batch: Batch) -> int:
        """Add `batch` to the statistics, and return its number of multiplications."""
        with ExitStack() as hooks, torch.enable_grad():
            for name, module in model.named_modules():
                pre_hook = partial(self._record_call, name)
                hooks.enter_context(module.register_forward_pre_hook(pre_hook))
            for layer in layers:
                hook = partial(self._record_layer, layer)
                hooks.enter_context(layer.module.register_forward_hook(hook, with_kwargs=True))
            outputs = Outputs.from_result(batch.run_forward(model), self.center_scores)
        if probed := outputs.sample_differentiable_probes(self.generator):
            tensors, probes = zip(*probed, strict=True)
            nodes = collect_graph_nodes(tensors)
            self._find_norms(nodes)
            self._find_residuals(nodes)
            try:
                torch.autograd.grad(tensors, self.anchor, probes, allow_unused=True)
            except RuntimeError as error:  # a model for inference may not be differentiable
                if is_out_of_memory(error):
                    raise
                for statistics in self.collected.values():
                    statistics.gradient_products.zero_()
        return self.multiplications

    def _record_call(self, name: str, module: nn.Module, args: Args) -> None:
        self.call_counts[name] += 1
        node = getattr(args[0], "grad_fn", None) if args else None
        if node is None:
            return
        self.first_consumers.setdefault(node, name)
        if isinstance(module, _BatchNorm) and module.running_mean is not None:
            producer = self.producers.get(node)
            if producer and producer.layer.get_channel_axis(args[0]) == 1:
                self.norms[node] = name, module

    def _record_layer(
        self, layer: Layer, _: nn.Module, args: Args, kwargs: Kwargs, output: object
    ) -> object:
        layer_input = get_first_tensor(args, kwargs)
        if layer.name not in self.collected:
            self.collected[layer.name] = _make_statistics(layer, layer_input.device)
        statistics = self.collected[layer.name]
        statistics.is_repeated |= self.call_counts[layer.name] > 1
        if not isinstance(output, Tensor) or not layer.is_linear_map(layer_input, output):
            statistics.is_linear = False
            return output
        self.multiplications += layer.count_samples(output) * layer.size
        unpadded = get_unpadded_indices(layer, layer_input, output)
        sample_count = len(unpadded)
        if not sample_count:
            return output
        indices = subsample_indices(unpadded, MAX_SAMPLES_PER_CALL)
        inputs = layer.gather_inputs(layer_input.detach(), indices)
        statistics.input_sum += sample_count * inputs.mean(1, keepdim=True)
        statistics.input_squares += sample_count * inputs.square().mean(1, keepdim=True)
        statistics.sample_count += sample_count

        def accumulate_gradients(gradient: Tensor) -> None:
            clipped = _clip_gradients(layer.gather_outputs(gradient, indices))
            block_size = statistics.gradient_products.shape[-1]
            blocks = clipped.unflatten(2, (-1, block_size)).transpose(1, 2)
            statistics.gradient_products += sample_count / len(indices) * (blocks.mT @ blocks)
            statistics.gradient_count += len(indices)

        anchored = output + self.anchor
        if anchored.requires_grad:
            anchored.register_hook(accumulate_gradients)
            self.producers[anchored.grad_fn] = statistics
        return anchored

    def _find_norms(self, nodes: set[Node]) -> None:
        consumer_counts = Counter(parent for node in nodes for parent, _ in node.next_functions)
        for node, (name, norm) in self.norms.items():
            producer = self.producers[node]
            if consumer_counts[node] == self.call_counts[name] == 1 and not producer.is_repeated:
                producer.norm = norm

    def _find_residuals(self, nodes: set[Node]) -> None:
        order = {name: index for index, name in enumerate(self.call_counts)}
        for node in nodes:
            if node.name() != "AddBackward0":
                continue
            terms = [term for term, _ in node.next_functions]
            for branch, stream in (terms, terms[::-1]):
                producer = self.producers.get(branch)
                consumer = self.first_consumers.get(stream)
                if not producer or not consumer:
                    continue
                is_called_once = not producer.is_repeated and self.call_counts[consumer] == 1
                if is_called_once and order[consumer] <= order[producer.layer.name]:
                    producer.residual = consumer
