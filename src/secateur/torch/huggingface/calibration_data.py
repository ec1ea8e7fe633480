"""Calibration and validation batches for a Hugging Face model, from text or images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from transformers import BaseImageProcessor, PreTrainedModel, PreTrainedTokenizerBase
from transformers.models.auto import modeling_auto

from secateur.torch.huggingface.text_files import read_token_sequences
from secateur.utils.errors import InputError

DEFAULT_SEQUENCE_COUNT = 64
DEFAULT_IMAGE_COUNT = 256
# With the default length of 256 a batch has 4 sequences. The backward pass of one batch sets the
# peak memory, so longer sequences get smaller batches.
TOKENS_PER_BATCH = 1024
MAX_SEQUENCES_PER_BATCH = 4
IMAGES_PER_BATCH = 16
VALIDATION_STRIDE = 5  # one sample in this many is held out
MIN_TOKENS = 3  # a masked language model needs a first token, a masked one and some context
MASK_PROBABILITY = 0.15  # as in BERT's training
IGNORE_INDEX = -100  # the label that transformers' losses skip

type Inputs = dict[str, Tensor]


@dataclass(frozen=True)
class Calibration:
    """Batches to prune with, and held-out ones, which have `labels` for a language model."""

    batches: list[Inputs]
    validation_batches: list[Inputs]
    description: str


def read_calibration(
    path: Path,
    model: PreTrainedModel,
    processor: PreTrainedTokenizerBase | BaseImageProcessor,
    samples: int | None,
    length: int,
) -> Calibration:
    """Read `samples` calibration samples, and a quarter as many for validation."""
    if isinstance(processor, PreTrainedTokenizerBase):
        return _read_text(path, model, processor, samples or DEFAULT_SEQUENCE_COUNT, length)
    files = _list_images(path, _add_validation_count(samples or DEFAULT_IMAGE_COUNT))
    calibration, validation = _split_validation(files)
    return Calibration(
        _make_image_batches(calibration, processor, model.dtype),
        _make_image_batches(validation, processor, model.dtype),
        f"{len(calibration)} images, with {len(validation)} more for validation",
    )


def _add_validation_count(samples: int) -> int:
    return samples + math.ceil(samples / (VALIDATION_STRIDE - 1))


def _split_validation[T](items: Sequence[T]) -> tuple[list[T], list[T]]:
    calibration = [item for index, item in enumerate(items) if index % VALIDATION_STRIDE]
    return calibration, list(items[::VALIDATION_STRIDE])


def _read_text(
    path: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    samples: int,
    length: int,
) -> Calibration:
    length = min(length, tokenizer.model_max_length, _count_positions(model) or length)
    sequences = read_token_sequences(path, tokenizer, _add_validation_count(samples), length)
    # A duplicate could be in both the calibration and the validation set.
    distinct = dict.fromkeys(tuple(tokens) for tokens in sequences if len(tokens) >= MIN_TOKENS)
    if len(distinct) < 2:
        raise InputError(
            f"{path} gives fewer than 2 distinct samples of at least {MIN_TOKENS} tokens. "
            "Check the text and the tokenizer, or increase `length` past a shared prefix."
        )
    calibration, validation = _split_validation(list(distinct))
    batches = _make_text_batches(calibration, model, tokenizer)
    return Calibration(
        [{key: value for key, value in batch.items() if key != "labels"} for batch in batches],
        _make_text_batches(validation, model, tokenizer),
        f"{len(calibration)} samples of up to {length} tokens, "
        f"with {len(validation)} more for validation",
    )


def _count_positions(model: PreTrainedModel) -> int | None:
    """Return the maximum sequence length of `model`, or None if it has no limit."""
    count = getattr(model.config, "max_position_embeddings", None) or 0
    for name, module in model.named_modules():
        is_position_table = "position" in name and isinstance(module, nn.Embedding)
        if is_position_table and module.padding_idx is not None:
            # As in RoBERTa, the first position is the row after `padding_idx`.
            count = min(count, module.num_embeddings - module.padding_idx - 1)
    return count if count > 0 else None


def _make_text_batches(
    sequences: list[tuple[int, ...]], model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase
) -> list[Inputs]:
    batch_size = min(MAX_SEQUENCES_PER_BATCH, max(1, TOKENS_PER_BATCH // max(map(len, sequences))))
    class_name = type(model).__name__
    generator = torch.Generator().manual_seed(0)
    batches = []
    for group in batched(sequences, batch_size, strict=False):
        rows = [torch.tensor(tokens) for tokens in group]
        labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=IGNORE_INDEX)
        is_token = labels != IGNORE_INDEX
        tokens = labels.where(is_token, tokenizer.pad_token_id or 0)
        batch = {"input_ids": tokens, "attention_mask": is_token.long()}
        if model.config.is_encoder_decoder:
            shift_right = getattr(model, "prepare_decoder_input_ids_from_labels", None)
            batch["decoder_input_ids"] = shift_right(labels) if shift_right else tokens
            batch["decoder_attention_mask"] = is_token.long()
        elif class_name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
            batch["labels"] = labels
        elif class_name in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values():
            is_masked = is_token & (
                torch.rand(labels.shape, generator=generator) < MASK_PROBABILITY
            )
            is_masked[:, 0] = False
            is_masked[:, 1] = True  # every sequence has a label
            batch["input_ids"] = tokens.masked_fill(is_masked, tokenizer.mask_token_id)
            batch["labels"] = labels.where(is_masked, IGNORE_INDEX)
        batches.append(batch)
    return batches


def _list_images(directory: Path, count: int) -> list[Path]:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory, and this model is calibrated on images.")
    formats = Image.registered_extensions()
    # Pillow opens PostScript by running Ghostscript.
    suffixes = {suffix for suffix, name in formats.items() if name in Image.OPEN} - {".eps", ".ps"}
    files = sorted(
        file
        for file in directory.rglob("[!.]*")
        if file.suffix.lower() in suffixes and file.is_file()
    )
    if len(files) < 2:
        raise InputError(f"{directory} contains fewer than 2 images. Pass a few hundred.")
    return [files[index] for index in np.random.default_rng(0).permutation(len(files))[:count]]


def _make_image_batches(
    files: list[Path], processor: BaseImageProcessor, dtype: torch.dtype
) -> list[Inputs]:
    return [
        dict(processor([_read_image(file) for file in group], return_tensors="pt").to(dtype))
        for group in batched(files, IMAGES_PER_BATCH, strict=False)
    ]


def _read_image(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{file} cannot be read as an image. Remove it from the directory."
        ) from error
