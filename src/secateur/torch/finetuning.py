"""Fine-tuning of the remaining weights with Adam, by distillation or on labels."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from secateur.torch.calibration.batches import Batch, copy_to_device
from secateur.torch.model.checkpoint import Checkpoint
from secateur.torch.model.layers import Layer
from secateur.torch.model.offloading import get_device
from secateur.torch.model.outputs import Outputs

type Loss = Callable[[Any, Any], Tensor]  # (model outputs, labels)

# All tuned on MLPNet. The learning rate is relative to each layer's RMS weight. The updates of all
# weights move the output in the same direction, so it decreases as 1 / √(number of weights).
LEARNING_RATE_SCALE = 6
MAX_RELATIVE_LEARNING_RATE = 0.15
MAX_CACHED_ELEMENTS = 50_000_000
VALIDATION_BATCHES = slice(2, None, 10)


class FineTuner:
    """Train on nine batches in ten, and keep the result only if the validation loss decreases."""

    def __init__(
        self, model: nn.Module, dense: nn.Module, batches: Sequence[Batch], loss: Loss | None
    ) -> None:
        self.model = model
        self.dense = dense
        self.batches = batches
        self.loss = loss
        indices = range(len(batches))
        self.validation_indices = indices[VALIDATION_BATCHES] or indices
        train_indices = [index for index in indices if index not in indices[VALIDATION_BATCHES]]
        self.batch_order = _iterate_shuffled(train_indices)
        self.learning_rate_scale = 1.0
        self.target_cache: dict[int, Outputs] = {}
        self.cached_elements = 0

    def run(self, layers: Sequence[Layer], steps: int, on_step: Callable[[], None]) -> None:
        """Train the biases and non-zero weights of `layers`."""
        if not steps:
            return
        groups = [layer.get_parameters() for layer in layers]
        tensors = [tensor for group in groups for tensor in group]
        initial_loss = self.compute_validation_loss()
        checkpoint = Checkpoint(tensors)
        try:
            self._train_parameters(groups, steps, on_step)
        finally:
            for tensor in tensors:
                tensor.requires_grad_(False)
        if not self.compute_validation_loss() < initial_loss:
            self.learning_rate_scale /= 2
            checkpoint.restore_values()

    def compute_validation_loss(self) -> float:
        return fmean(float(self._compute_loss(index)) for index in self.validation_indices)

    def _train_parameters(
        self, groups: list[list[Tensor]], steps: int, on_step: Callable[[], None]
    ) -> None:
        tensors, masters, masks, parameter_groups = [], [], [], []
        weight_count = sum(int(group[0].count_nonzero()) for group in groups)
        relative_rate = self.learning_rate_scale * min(
            MAX_RELATIVE_LEARNING_RATE, LEARNING_RATE_SCALE / math.sqrt(weight_count + 1)
        )
        for group in groups:
            # Master weights: half precision would round most updates to zero.
            copies = [x.detach().to(torch.promote_types(x.dtype, torch.float32)) for x in group]
            kept = group[0] != 0
            rms = (copies[0].square().sum() / kept.sum().clamp(min=1)).sqrt()
            parameter_groups.append({"params": copies, "lr": relative_rate * float(rms)})
            tensors += [tensor.requires_grad_() for tensor in group]
            masters += copies
            masks += [kept, kept.new_ones(())][: len(group)]
        # The fused kernel requires a parameter and its gradient to have the same strides.
        is_fusable = all(x.is_contiguous() and (x.is_cpu or x.is_cuda) for x in masters)
        optimizer = torch.optim.Adam(
            parameter_groups, betas=(0.9, 0.99), eps=1e-12, fused=is_fusable
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(  # linear warm-up, then linear decay
            optimizer, lambda step: min(10 * (step + 1) / steps, 1 - step / steps)
        )
        is_float16 = any(tensor.dtype == torch.float16 for tensor in tensors)
        scaler = torch.amp.GradScaler(tensors[0].device.type, init_scale=1024, enabled=is_float16)
        for _ in range(steps):
            with torch.enable_grad():
                loss = scaler.scale(self._compute_loss(next(self.batch_order)))
            if not loss.requires_grad:
                return
            gradients = torch.autograd.grad(loss, tensors, materialize_grads=True)
            for master, gradient, mask in zip(masters, gradients, masks, strict=True):
                master.grad = (gradient * mask).to(master.dtype).contiguous()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            for tensor, master in zip(tensors, masters, strict=True):
                tensor.copy_(master)
            on_step()

    def _compute_loss(self, index: int) -> Tensor:
        batch = self.batches[index]
        if self.loss is not None:
            labels = copy_to_device(batch.labels, get_device(self.model))
            return self.loss(batch.run_forward(self.model), labels).mean()
        target = self.target_cache.get(index) or Outputs.from_result(batch.run_forward(self.dense))
        if index not in self.target_cache and self.cached_elements < MAX_CACHED_ELEMENTS:
            self.target_cache[index] = target
            self.cached_elements += sum(tensor.numel() for tensor in target.tensors)
        return Outputs.from_result(batch.run_forward(self.model)).compute_distance(target)


def _iterate_shuffled(indices: list[int]) -> Iterator[int]:
    generator = torch.Generator().manual_seed(0)
    while True:
        yield from (indices[i] for i in torch.randperm(len(indices), generator=generator))
