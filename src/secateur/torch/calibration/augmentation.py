"""Random augmentation of calibration batches, for distillation.

The dense model provides the targets, so an augmentation need not preserve a label. It only has to
produce new inputs near the calibration data.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from secateur.torch.calibration.batches import Batch

MAIN_INPUT_NAMES = ("input_ids", "pixel_values")
IMAGE_NDIM = 4
MAX_IMAGE_CHANNELS = 4  # to tell (batch, channels, height, width) from other layouts
# Conventional strengths for crops, mixup and token noise; not tuned.
MIN_CROP_AREA = 0.25
MAX_LOG_ASPECT_RATIO = 0.3
MAX_MIXUP_WEIGHT = 0.5
MAX_SPAN_FRACTION = 0.5
MAX_TOKEN_REPLACEMENT_RATE = 0.3


class Augmenter:
    """Augments the main input of a batch: its first argument, `input_ids` or `pixel_values`.

    Images are cropped and flipped, all floating-point inputs are mixed with other samples (mixup),
    and tokens are replaced. Other inputs are left as they are.
    """

    def __init__(self, model: nn.Module, batches: Sequence[Batch]) -> None:
        self.batches = batches
        self.generator = torch.Generator().manual_seed(0)
        self.vocabulary_size = _get_vocabulary_size(model)

    def augment_batch(self, batch: Batch) -> Batch:
        inputs = _get_main_input(batch)
        if inputs is None or inputs.ndim < 2:
            return batch
        if inputs.is_floating_point():
            inputs = self._mix_samples(inputs)
        elif self.vocabulary_size and inputs.ndim == 2:
            inputs = self._replace_tokens(inputs)
        if batch.args:
            return replace(batch, args=(inputs, *batch.args[1:]))
        name = next(name for name in MAIN_INPUT_NAMES if name in batch.kwargs)
        return replace(batch, kwargs=batch.kwargs | {name: inputs})

    def _replace_tokens(self, tokens: Tensor) -> Tensor:
        """Substitute a span from another sequence, and random tokens.

        Special tokens, which are those in every sequence, are neither replaced nor inserted.
        """
        first = tokens[0].unique()
        special = first[(tokens[..., None] == first).any(1).all(0)]
        if len(tokens) == 1:
            special = tokens[0, [0, -1]]
        row_count, length = tokens.shape
        start, width = length * self._sample_uniform(2, row_count, 1)
        is_in_span = (torch.arange(length) - start) % length < MAX_SPAN_FRACTION * width
        others = tokens[torch.randperm(row_count, generator=self.generator)]
        substitutes = others.where(is_in_span.to(tokens.device), tokens)

        rates = MAX_TOKEN_REPLACEMENT_RATE * self._sample_uniform(row_count, 1)
        is_random = (self._sample_uniform(row_count, length) < rates).to(tokens.device)
        noise = torch.randint(self.vocabulary_size, tokens.shape, generator=self.generator)
        substitutes = noise.to(tokens).where(is_random, substitutes)
        is_special = torch.isin(tokens, special) | torch.isin(substitutes, special)
        return tokens.where(is_special, substitutes)

    def _mix_samples(self, inputs: Tensor) -> Tensor:
        index = int(torch.randint(len(self.batches), (), generator=self.generator))
        others = _get_main_input(self.batches[index])
        if others is None or others.shape[1:] != inputs.shape[1:]:
            others = inputs
        others = others[torch.randint(len(others), inputs.shape[:1], generator=self.generator)]
        if inputs.ndim == IMAGE_NDIM and inputs.shape[1] <= MAX_IMAGE_CHANNELS:
            inputs, others = self._crop_images(inputs), self._crop_images(others)
        weights = MAX_MIXUP_WEIGHT * self._sample_uniform(len(inputs), *[1] * (inputs.ndim - 1))
        return inputs.lerp(others.to(inputs), weights.to(inputs))

    def _crop_images(self, images: Tensor) -> Tensor:
        """Return a random resized crop of each image, flipped horizontally half of the time."""
        area, aspect, flip, left, top = self._sample_uniform(5, len(images))
        side = (MIN_CROP_AREA + (1 - MIN_CROP_AREA) * area).sqrt()
        stretch = ((aspect - 0.5) * MAX_LOG_ASPECT_RATIO).exp()
        width, height = side * stretch, side / stretch
        transform = torch.zeros(len(images), 2, 3)
        transform[:, 0, 0] = width.where(flip < 0.5, -width)
        transform[:, 1, 1] = height
        transform[:, 0, 2] = (2 * left - 1) * (1 - width)
        transform[:, 1, 2] = (2 * top - 1) * (1 - height)
        grid = functional.affine_grid(
            transform.to(images.device), list(images.shape), align_corners=False
        )
        crops = functional.grid_sample(
            images.float(), grid, padding_mode="reflection", align_corners=False
        )
        return crops.to(images.dtype)

    def _sample_uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator)


def _get_main_input(batch: Batch) -> Tensor | None:
    named = (batch.kwargs[name] for name in MAIN_INPUT_NAMES if name in batch.kwargs)
    value = batch.args[0] if batch.args else next(named, None)
    return value if isinstance(value, Tensor) else None


def _get_vocabulary_size(model: nn.Module) -> int:
    """Return 0 unless `model` is a Hugging Face text model: other integers need not be tokens."""
    if getattr(model, "main_input_name", None) != "input_ids":
        return 0
    embeddings = (module for module in model.modules() if isinstance(module, nn.Embedding))
    first = next(embeddings, None)
    return 0 if first is None else min(first.num_embeddings, getattr(model.config, "vocab_size", 0))
