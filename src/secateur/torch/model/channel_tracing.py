"""One forward pass that records which channels are coupled, and what they cost in FLOPs."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry
from torch.utils.weak import WeakTensorKeyDictionary

from secateur.torch.calibration.batches import Batch, get_first_tensor, iterate_tensors
from secateur.torch.model.attention import is_unfused_attention
from secateur.torch.model.decompositions import decompose_fused_operations
from secateur.torch.model.factorization import count_projection_samples
from secateur.torch.model.label_propagation import LabelPropagator, align_vector, aten
from secateur.torch.model.layers import Convolution, Layer

REACHES_OUTPUT = "its channels reach the model's output"
# Operations whose arguments are sizes, which a module may have stored as integer attributes.
SIZED_OPERATIONS = {
    *(aten.view, aten._unsafe_view, aten.expand, aten.slice),
    *(aten.split, aten.split_with_sizes, aten.unsafe_split),
}


class TensorAxis(NamedTuple):
    """An axis of a parameter or buffer, with the label (later, the unit) of each index."""

    tensor: Tensor
    dim: int
    labels: Tensor


class SizeUse(NamedTuple):
    """A tensor that `module` reshaped or sliced."""

    module: nn.Module
    labels: Tensor


@dataclass
class LayerTrace:
    """The labels of a layer's channels, its position in the order of calls, and its FLOPs."""

    inputs: Tensor
    outputs: Tensor
    is_grouped: bool
    is_convolution: bool
    call_index: int = -1
    flops: int = 0
    sample_count: int = 0  # positions, such as tokens or pixels, in its outputs
    projection_sample_count: int = 0  # in those of its first factor, if it were factorized


@dataclass
class Trace:
    """The result of `trace_channels`."""

    propagator: LabelPropagator = field(default_factory=LabelPropagator)
    axes: list[TensorAxis] = field(default_factory=list)
    layers: dict[str, LayerTrace] = field(default_factory=dict)
    embeddings: dict[str, Tensor] = field(default_factory=dict)
    size_uses: list[SizeUse] = field(default_factory=list)
    block_outputs: dict[str, Tensor] = field(default_factory=dict)  # of residual blocks
    products: list[tuple[Tensor, int]] = field(default_factory=list)  # (labels, FLOPs), no layer
    output_layers: set[str] = field(default_factory=set)  # with no layer between them and an output
    used_layers: set[str] = field(default_factory=set)  # called, or their weight was read
    flops: int = 0


def trace_channels(model: nn.Module, layers: dict[str, Layer], batch: Batch) -> Trace:
    """Label the channels of every weight, and propagate the labels through one forward pass."""
    trace = Trace()
    _label_passive_tensors(trace, model, layers)
    trace.propagator.first_active_label = trace.propagator.label_count
    _label_weights(trace, model, layers)
    tracer = _Tracer(trace, layers)
    with ExitStack() as stack:
        for name, module in model.named_modules():
            enter, leave = partial(tracer.enter_module, name), partial(tracer.leave_module, name)
            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(module.register_forward_hook(leave, with_kwargs=True, prepend=True))
        with decompose_fused_operations(), tracer:
            result = batch.run_forward(model)
    trace.propagator.freeze_tensors(iterate_tensors(result), REACHES_OUTPUT)
    trace.output_layers = tracer.get_source_layers(result)
    return trace


def _label_passive_tensors(trace: Trace, model: nn.Module, layers: dict[str, Layer]) -> None:
    """Label vectors and tables, such as layer scales and position embeddings, along one axis."""
    for key, tensor in model.state_dict(keep_vars=True).items():
        name = key.rpartition(".")[0]
        if not isinstance(tensor, Tensor) or name in layers:
            continue
        dims = [dim for dim, size in enumerate(tensor.shape) if size > 1]
        is_new = trace.propagator.get_labels(tensor) is None
        is_embedding = isinstance(model.get_submodule(name), nn.Embedding)
        if is_new and not is_embedding and tensor.is_floating_point() and len(dims) in (1, 2):
            labels = trace.propagator.create_labels(tensor.shape[dims[-1]])
            trace.propagator.set_labels(tensor, align_vector(labels, tensor, dims[-1]))
            trace.axes.append(TensorAxis(tensor, dims[-1], labels))


def _label_weights(trace: Trace, model: nn.Module, layers: dict[str, Layer]) -> None:
    propagator = trace.propagator
    labels_by_axis: dict[Tensor, dict[int, Tensor]] = defaultdict(dict)

    def add_axis(tensor: Tensor, dim: int, labels: Tensor) -> None:
        if dim in labels_by_axis[tensor]:  # a tied weight
            propagator.link_labels(labels_by_axis[tensor][dim], labels)
        else:
            labels_by_axis[tensor][dim] = labels
            trace.axes.append(TensorAxis(tensor, dim, labels))

    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding):
            labels = trace.embeddings[name] = propagator.create_labels(module.weight.shape[1])
            propagator.set_labels(module.weight, labels)
            add_axis(module.weight, 1, labels)
    for name, layer in layers.items():
        groups, rows, columns = layer.shape
        inputs = propagator.create_labels(groups * columns // layer.kernel_volume)
        outputs = propagator.create_labels(groups * rows)
        trace.layers[name] = LayerTrace(
            inputs, outputs, is_grouped=groups > 1, is_convolution=isinstance(layer, Convolution)
        )
        for dim, labels in zip(layer.weight_axes, (outputs, inputs), strict=True):
            if groups == 1 or dim == 0:  # a grouped convolution loses whole groups
                add_axis(layer.module.weight, dim, labels)
        if layer.module.bias is not None:
            add_axis(layer.module.bias, 0, outputs)
        if groups > 1:
            by_group = torch.cat([inputs.view(groups, -1), outputs.view(groups, -1)], dim=1)
            propagator.link_labels(by_group, by_group[:, :1])


def _count_flops(operation: object, args: Any, kwargs: Any, result: Any) -> int:
    """Count as `FlopCounterMode` does, and add the fused kernels that it omits."""
    if operation is aten._grouped_mm:  # mixtures of experts
        return 2 * result.numel() * args[0].shape[-1]
    if operation is aten.mkldnn_rnn_layer:
        sequence, input_weight, hidden_weight, *_ = args
        return 2 * sequence[..., 0].numel() * (input_weight.numel() + hidden_weight.numel())
    formula = flop_registry.get(operation)
    return formula(*args, **kwargs, out_val=result) if formula else 0


class _Tracer(TorchDispatchMode):
    """Treats each layer as one operation, and passes all other operations to the propagator."""

    def __init__(self, trace: Trace, layers: dict[str, Layer]) -> None:
        super().__init__()
        self.trace = trace
        self.layers = layers
        self.modules: list[nn.Module] = []  # whose forward is running
        self.blocks: set[nn.Module] = set()  # whose forward has added two activations
        self.current_layer: str | None = None
        self.call_count = 0
        self.names_by_weight = {layer.module.weight: name for name, layer in layers.items()}
        self.source_layers = WeakTensorKeyDictionary()

    def get_source_layers(self, value: object) -> set[str]:
        """Return the last layers on the paths to the tensors in `value`."""
        return {name for x in iterate_tensors(value) for name in self.source_layers.get(x, ())}

    def enter_module(self, name: str, module: nn.Module, _: object) -> None:
        self.modules.append(module)
        if self.current_layer is None and name in self.layers:
            self.current_layer = name

    def leave_module(
        self, name: str, module: nn.Module, args: Any, kwargs: Any, output: Any
    ) -> None:
        self.modules.pop()
        if module in self.blocks:
            for tensor in islice(iterate_tensors(output), 1):
                if (labels := self.trace.propagator.get_labels(tensor)) is not None:
                    self.trace.block_outputs[name] = labels
        if name == self.current_layer:
            self._record_layer(self.layers[name], get_first_tensor(args, kwargs), output)
            self.current_layer = None

    def _record_layer(self, layer: Layer, layer_input: Tensor, output: object) -> None:
        propagator, traced = self.trace.propagator, self.trace.layers[layer.name]
        traced.call_index = self.call_count
        self.call_count += 1
        self.trace.used_layers.add(layer.name)
        input_dim = layer.get_channel_axis(layer_input)
        labels = propagator.get_labels(layer_input)
        if labels is not None and layer_input.shape[input_dim] == len(traced.inputs):
            propagator.link_labels(labels, align_vector(traced.inputs, layer_input, input_dim))
        if isinstance(output, Tensor):
            self.source_layers[output] = {layer.name}
            traced.sample_count += layer.count_samples(output)
            traced.projection_sample_count += count_projection_samples(layer, layer_input, output)
            if self.modules and is_unfused_attention(self.modules[-1]):
                # The model itself has no identity projection.
                self.trace.flops -= 2 * output.numel() * output.shape[-1]
            output_dim = layer.get_channel_axis(output)
            if output.shape[output_dim] == len(traced.outputs):
                propagator.set_labels(output, align_vector(traced.outputs, output, output_dim))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        flops = _count_flops(func.overloadpacket, args, kwargs, result)
        self.trace.flops += flops
        if self.current_layer is not None:
            self.trace.layers[self.current_layer].flops += flops
            self.trace.propagator.skip_operation(func)
            return result
        sum_count = len(self.trace.propagator.summed)
        self.trace.propagator.propagate_labels(func, args, kwargs, result)
        if len(self.trace.propagator.summed) > sum_count:
            self.blocks.add(self.modules[-1])
        weights = self.names_by_weight.keys() & iterate_tensors(args)
        self.trace.used_layers.update(self.names_by_weight[weight] for weight in weights)
        source_layers = self.get_source_layers(args)
        for output in iterate_tensors(result):
            self.source_layers[output] = source_layers
            labels = self.trace.propagator.get_labels(output)
            if labels is not None and flops:
                self.trace.products.append((labels, flops))
            if labels is not None and func.overloadpacket in SIZED_OPERATIONS:
                self.trace.size_uses.append(SizeUse(self.modules[-1], labels))
        return result
