"""Propagation of channel labels through ATen operations.

A traced tensor has a *label tensor* that broadcasts to its shape and gives the channel of each
element. Operations that only move data are applied to the labels too. Operations that combine
elements link their labels: linked channels can only be removed together. So the channels of a
residual addition are linked in pairs, and those of an attention head are all linked by q·kᵀ.

The rules propose, and `channel_removal` verifies. An operation without a rule is therefore assumed
to be elementwise if the shapes allow it, which covers pooling, padding and interpolation.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

aten = torch.ops.aten

NO_LABEL = 0
DATA_MOVEMENTS = {
    *(aten._unsafe_view, aten.cat, aten.stack, aten.repeat, aten.roll, aten.flip),
    *(aten.index, aten.index_select, aten.gather, aten.unsafe_split, aten.im2col),
    *(aten.pixel_shuffle, aten.pixel_unshuffle, aten.channel_shuffle),
}
MATRIX_PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm}
# Over all channels, these are normalization statistics, which remain defined for fewer channels.
STATISTICS = {aten.mean, aten.var, aten.std, aten.var_mean, aten.linalg_vector_norm}
REDUCTIONS = STATISTICS | {aten.sum, aten.amax, aten.amin, aten.max, aten.min, aten.logsumexp}


class LabelPropagator:
    """The labels of live tensors, and what the operations so far imply about them.

    Labels below `first_active_label` are *passive*. They belong to tensors such as a norm's scale,
    which follow the channels that they meet but couple none: one scale may serve all heads.
    """

    def __init__(self) -> None:
        self.label_count = NO_LABEL + 1
        self.first_active_label = self.label_count
        self.links: list[Tensor] = []  # each of shape (2, n_links)
        self.frozen: dict[str, list[Tensor]] = defaultdict(list)  # by reason
        self.summed: list[Tensor] = []  # labels in sums of two activations
        self.multiplied: list[Tensor] = []  # labels in products of two activations
        self.is_channel_statistic: list[bool] = []  # for each call of one of STATISTICS
        self._labels = WeakTensorKeyDictionary()

    def create_labels(self, count: int) -> Tensor:
        self.label_count += count
        return torch.arange(self.label_count - count, self.label_count, dtype=torch.int32)

    def get_labels(self, tensor: Tensor) -> Tensor | None:
        return self._labels.get(tensor)

    def set_labels(self, tensor: Tensor, labels: Tensor | None) -> None:
        """Store labels. A tensor with only one label, such as a spatial gate, has no channels."""
        if labels is not None and tensor.is_floating_point() and labels.numel():
            labels = compress_labels(labels)
            if labels.numel() > 1:
                self._labels[tensor] = labels[(None,) * (tensor.ndim - labels.ndim)]
                return
        self._labels.pop(tensor, None)

    def link_labels(self, *operands: Tensor) -> Tensor:
        """Link labels at equal positions, and return the labels of the combined elements."""
        stacked = torch.stack(torch.broadcast_tensors(*operands))
        combined = stacked.amax(0)
        is_new = (stacked != combined) & (stacked != NO_LABEL)
        if is_new.any():
            keys = (stacked[is_new].long() << 32 | combined.expand_as(stacked)[is_new]).unique()
            self.links.append(torch.stack([keys >> 32, keys & 0xFFFFFFFF]))
        return combined

    def freeze_tensors(self, tensors: Iterable[Tensor], reason: str) -> None:
        self.frozen[reason] += self._get_all_labels(tensors)

    def skip_operation(self, operation: Any) -> None:
        """Count an operation that has no effect on labels."""
        if operation.overloadpacket in STATISTICS:
            self.is_channel_statistic.append(False)

    def propagate_labels(
        self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any
    ) -> None:
        """Label the result of one ATen operation."""
        packet = operation.overloadpacket
        self.skip_operation(operation)
        inputs = _get_tensors((args, kwargs))
        if not self._get_all_labels(inputs):
            return
        rule: Callable[[Any, Any, dict[str, Any], list[Tensor]], None]
        if (
            operation.is_view
            or torch.Tag.inplace_view in operation.tags
            or packet in DATA_MOVEMENTS
        ):
            rule = self._propagate_data_movement
        elif packet in MATRIX_PRODUCTS:
            rule = self._propagate_matrix_product
        elif packet in REDUCTIONS and torch.Tag.pointwise not in operation.tags:
            rule = self._propagate_reduction
        else:
            rule = self._propagate_elementwise
        try:
            rule(operation, args, kwargs, _get_tensors(result))
        except RuntimeError, IndexError:  # the rule does not fit this operation's shapes
            self.freeze_tensors(
                inputs, f"its channels pass through the operation {packet.__name__}"
            )

    def _get_all_labels(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [labels for tensor in tensors if (labels := self.get_labels(tensor)) is not None]

    def _propagate_elementwise(
        self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> None:
        operands = self._get_all_labels(_get_tensors((args, kwargs)))
        for output in outputs[:1]:
            for labels in operands:
                labels.expand(output.shape)  # raises RuntimeError unless it broadcasts
            combined = self.link_labels(*operands) if len(operands) > 1 else operands[0]
            active_count = sum(int(labels.max()) >= self.first_active_label for labels in operands)
            if active_count > 1 and operation.overloadpacket in (aten.add, aten.add_):
                self.summed.append(combined)
            self.set_labels(output, combined)

    def _propagate_data_movement(
        self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> None:
        if operation.overloadpacket in (aten.cat, aten.stack):
            operands = self._get_all_labels(args[0])
            dim = args[1] if len(args) > 1 else 0
            if operation.overloadpacket is aten.cat and all(x.shape[dim] == 1 for x in operands):
                # Tokens are concatenated, not channels: all parts must keep the same channels.
                self.set_labels(outputs[0], self.link_labels(*operands))
                return
        source = tree_map_only(Tensor, self._expand_labels, args[0])
        options = tree_map_only(Tensor, Tensor.cpu, args[1:])
        results = _get_tensors(operation(source, *options, **kwargs))
        for output, labels in zip(outputs, results, strict=True):
            self.set_labels(output, labels.expand(output.shape))

    def _expand_labels(self, tensor: Tensor) -> Tensor:
        labels = self.get_labels(tensor)
        if labels is None:
            return torch.full(tensor.shape, NO_LABEL, dtype=torch.int32)
        return labels.expand(tensor.shape).clone(memory_format=torch.contiguous_format)

    def _propagate_matrix_product(
        self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> None:
        *offsets, left, right = args
        operands = [
            self._contract_labels(labels, [dim])
            for labels, dim in ((self.get_labels(left), -1), (self.get_labels(right), -2))
            if labels is not None
        ]
        if len(operands) == 2:
            self.multiplied += operands
        self.set_labels(outputs[0], self.link_labels(*operands, *self._get_all_labels(offsets)))

    def _propagate_reduction(
        self, operation: Any, args: Any, kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> None:
        names = (argument.name for argument in operation._schema.arguments)
        options = dict(zip(names, args, strict=False)) | kwargs
        labels = self._labels[args[0]]
        dim = options.get("dim")
        dims = [dim] if isinstance(dim, int) else list(dim or range(labels.ndim))
        reduces_all_channels = labels.amax(dims).numel() == 1
        if operation.overloadpacket in STATISTICS and reduces_all_channels:
            self.is_channel_statistic[-1] = True
            return
        reduced = self._contract_labels(labels, dims)
        for output in outputs:
            self.set_labels(output, reduced if options.get("keepdim") else reduced.squeeze(dims))

    def _contract_labels(self, labels: Tensor, dims: list[int]) -> Tensor:
        """Link all labels along `dims`, and return the labels with size 1 there."""
        reduced = labels.amax(dims, keepdim=True)
        self.link_labels(labels, reduced)
        return reduced


def compress_labels(labels: Tensor) -> Tensor:
    """Reduce each axis along which the labels are constant to size 1."""
    for dim in range(labels.ndim):
        first = labels.narrow(dim, 0, 1)
        if torch.equal(labels, first.expand_as(labels)):
            labels = first
    return labels.clone()


def align_vector(vector: Tensor, tensor: Tensor, dim: int) -> Tensor:
    """Reshape `vector` so that it broadcasts along axis `dim` of `tensor`."""
    return vector.view(-1, *[1] * (tensor.ndim - dim - 1))


def _get_tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
