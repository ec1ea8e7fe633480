"""Recovery without labels: distillation of the dense model on augmented calibration data."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from secateur.torch.calibration.augmentation import Augmenter
from secateur.torch.calibration.batches import Batch, iterate_tensors
from secateur.torch.calibration.features import (
    Feature,
    compute_feature_error,
    compute_features,
    estimate_fisher_matrices,
)
from secateur.torch.model.checkpoint import Checkpoint
from secateur.torch.solvers.soap import SoapState
from secateur.torch.step_budget import scale_steps
from secateur.utils.errors import InputError

logger = logging.getLogger(__name__)

MIN_BATCH_COUNT = 10  # fewer batches are split, since one in ten is for validation
VALIDATION_BATCHES = slice(2, None, MIN_BATCH_COUNT)
MAX_BATCH_SIZE = 32

# Relative to the root mean square of each tensor, for a layer with one sample per input in a step.
LEARNING_RATE = 0.0025
# Gives 0.01, which was the best of 0.003, 0.01 and 0.03 on ResNet-18's first two stages.
MAX_RATE_FACTOR = 4
EARLY_STOPPING_FRACTION = 0.25  # of the steps, after which the validation error must be lower
MIN_TRIAL_STEPS = 20  # before early stopping, since the first steps raise the error
MIN_TENSOR_SCALE = 1e-3  # so that a bias that is zero can move
FLOAT16_LOSS_SCALE = 128  # against underflow; a step whose gradient overflows is skipped
WARMUP_FRACTION = 0.05
FISHER_BATCH_COUNT = 8
OUTPUT_WEIGHT = 0.5  # of the distance of the outputs, beside the mean error of the features


class _Errors(NamedTuple):
    features: Tensor  # the mean of their relative squared errors
    outputs: Tensor


class DistillationData(NamedTuple):
    train: list[Batch]
    validation: list[Batch]


def split_distillation_data(model: nn.Module, batches: Sequence[Batch]) -> DistillationData:
    """Split large batches along their first axis, and hold out one batch in ten."""
    min_parts = math.ceil(MIN_BATCH_COUNT / len(batches))
    parts = [part for batch in batches for part in _split_batch(batch, min_parts)]
    try:
        parts[0].run_forward(model)
    except InputError:  # the first axis is not a batch axis
        parts = list(batches)
    validation = parts[VALIDATION_BATCHES]
    del parts[VALIDATION_BATCHES]
    return DistillationData(parts, validation or parts)


def _split_batch(batch: Batch, min_parts: int) -> list[Batch]:
    sizes = {len(tensor) if tensor.ndim else 0 for tensor in iterate_tensors(batch)}
    if len(sizes) != 1 or not (size := sizes.pop()):
        return [batch]
    part_count = min(size, max(min_parts, math.ceil(size / MAX_BATCH_SIZE)))
    parts = []
    for index in range(part_count):
        rows = slice(index * size // part_count, (index + 1) * size // part_count)
        args, kwargs = tree_map_only(Tensor, itemgetter(rows), (batch.args, batch.kwargs))
        parts.append(replace(batch, args=args, kwargs=kwargs))
    return parts


def compute_rate_factor(samples_per_input: float) -> float:
    """Return a layer's multiple of `LEARNING_RATE`, in inverse proportion to its gradient noise."""
    return min(math.sqrt(samples_per_input), MAX_RATE_FACTOR)


@dataclass
class Distiller:
    """Trains `model` toward the features and outputs of `dense`.

    `features` has the modules whose outputs are matched, by name.
    """

    model: nn.Module
    dense: nn.Module
    data: DistillationData
    features: Mapping[str, Feature]

    def __post_init__(self) -> None:
        batches = islice(self._iterate_batches(), FISHER_BATCH_COUNT if self.features else 0)
        self.fishers = estimate_fisher_matrices(self.dense, batches, self.features)

    def run(
        self,
        rate_factors: Mapping[Tensor, float],
        max_steps: int,
        on_step: Callable[[], None],
        scale_by_error: bool,
    ) -> None:
        """Train the keys of `rate_factors`, and keep the result if the validation error decreases.

        Training stops early if that error has not decreased after `EARLY_STOPPING_FRACTION`.
        """
        initial_error = self._compute_validation_error()
        steps = scale_steps(max_steps, initial_error) if scale_by_error else max_steps
        checkpoint = Checkpoint(rate_factors)
        training = self._iterate_steps(rate_factors, steps)
        first_steps = min(steps, max(MIN_TRIAL_STEPS, int(EARLY_STOPPING_FRACTION * steps)))
        is_improved = True
        try:
            for parameter in rate_factors:
                parameter.requires_grad_()
            for step in range(1, max_steps + 1):
                on_step()  # also for a skipped step, so that the progress completes
                if is_improved and step <= steps:
                    next(training)
                    if step in (first_steps, steps):
                        is_improved = self._compute_validation_error() < initial_error
        finally:
            for parameter in rate_factors:
                parameter.requires_grad_(False)
        if not is_improved:
            checkpoint.restore_values()

    def _compute_validation_error(self) -> float:
        error = fmean(float(self._compute_errors(x).outputs) for x in self.data.validation)
        logger.debug("Validation error: %g", error)
        return error

    def _iterate_steps(self, rate_factors: Mapping[Tensor, float], steps: int) -> Iterator[None]:
        """Take one gradient step per iteration."""
        parameters = list(rate_factors)
        # Half precision would round most updates away. In full precision these are the parameters.
        masters = [x.detach().to(torch.promote_types(x.dtype, torch.float32)) for x in parameters]
        states = [SoapState(master) for master in masters]
        scales = [
            factor * max(float(master.square().mean().sqrt()), MIN_TENSOR_SCALE)
            for master, factor in zip(masters, rate_factors.values(), strict=True)
        ]
        is_float16 = any(parameter.dtype == torch.float16 for parameter in parameters)
        loss_scale = FLOAT16_LOSS_SCALE if is_float16 else 1
        for step, batch in enumerate(islice(self._iterate_batches(), steps)):
            gradients = self._compute_gradients(batch, parameters, loss_scale)
            rate = LEARNING_RATE * min((step + 1) / (WARMUP_FRACTION * steps), 1 - step / steps)
            for index, gradient in enumerate(gradients):
                master = masters[index]
                direction = states[index].compute_direction(gradient.to(master.dtype))
                parameters[index].copy_(master.sub_(direction, alpha=rate * scales[index]))
            yield

    def _compute_gradients(
        self, batch: Batch, parameters: Sequence[Tensor], loss_scale: float
    ) -> Sequence[Tensor]:
        """Return an empty sequence if the loss has no gradient, or a non-finite one."""
        with torch.enable_grad():
            errors = self._compute_errors(batch)
            loss = errors.features + OUTPUT_WEIGHT * errors.outputs
        if not loss.requires_grad:  # nothing to train, or no differentiable output
            return ()
        gradients = torch.autograd.grad(
            loss, parameters, torch.full_like(loss, loss_scale), materialize_grads=True
        )
        is_finite = torch.stack([x.sum(dtype=torch.float32) for x in gradients]).isfinite().all()
        return gradients if is_finite else ()

    def _iterate_batches(self) -> Iterator[Batch]:
        augmenter = Augmenter(self.dense, self.data.train)
        generator = torch.Generator().manual_seed(0)
        while True:
            for index in torch.randperm(len(self.data.train), generator=generator).tolist():
                yield augmenter.augment_batch(self.data.train[index])

    def _compute_errors(self, batch: Batch) -> _Errors:
        with torch.no_grad():
            target, target_features = compute_features(self.dense, batch, self.features)
        outputs, features = compute_features(self.model, batch, self.features)
        errors = []
        for name, feature in features.items():
            expected = target_features.get(name)
            if expected is not None and len(expected) == len(feature) > 1:  # unless routed
                expected = expected[:, self.features[name].channels]
                errors.append(compute_feature_error(feature, expected, self.fishers.get(name)))
        feature_error = sum(errors, torch.zeros(())) / max(len(errors), 1)
        return _Errors(feature_error, outputs.compute_distance(target))
