"""Loading and saving Hugging Face models: safetensors only, and no downloaded code or kernel."""

import logging
import os
import shutil
import tempfile
import textwrap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
lazy import transformers

from secateur.torch.calibration.batches import is_out_of_memory
from secateur.torch.model.factorization import PROJECTION
from secateur.torch.model.resizing import SIZE_BUFFER_PREFIX
from secateur.torch.model.restoring import restore
from secateur.utils.atomic_write import check_output_path
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, format_list
lazy from secateur.torch.huggingface.repository import (
    list_auxiliary_files,
    list_weight_files,
    resolve_model_directory,
)

logger = logging.getLogger(__name__)

type Model = transformers.PreTrainedModel
type Processor = transformers.PreTrainedTokenizerBase | transformers.BaseImageProcessor


@dataclass(frozen=True)
class Checkpoint:
    """A loaded model, and what else its directory contains."""

    model: Model
    directory: Path
    unused_weights: dict[str, Tensor]  # stored, but no part of the architecture in the config
    is_resized: bool  # the config does not describe the shapes


def load_pretrained(
    directory: str | os.PathLike[str], *, dtype: torch.dtype | None = None
) -> Model:
    """Load a Hugging Face model that was pruned or shrunk, even if its config cannot describe it.

    Only safetensors are read, and no code from the directory is executed.

    Parameters
    ----------
    directory : str or path-like
        A directory that `secateur prune` or `save_pretrained` wrote, or its name on huggingface.co.
    dtype : torch.dtype, default=None
        The dtype of the weights. By default it is the stored one.

    Returns
    -------
    transformers.PreTrainedModel
        The model, in main memory and in evaluation mode.
    """
    return load_checkpoint(os.fspath(directory), dtype).model


def load_checkpoint(name: str, dtype: torch.dtype | None = None) -> Checkpoint:
    """Load the model in the directory or the repository `name`, with all of its stored weights."""
    directory = resolve_model_directory(name)
    files = list_weight_files(directory)
    config = _load_config(directory)
    declared_class = _find_declared_class(config)
    with _convert_errors("weights", directory):
        model, report = (declared_class or transformers.AutoModel).from_pretrained(
            directory,
            config=config,
            dtype=dtype or "auto",
            use_safetensors=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,  # those are restored below
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{directory} has no weights for {format_list(missing, 3)}, which "
            f'{type(model).__name__} requires. Check "architectures" in config.json.'
        )
    unexpected = set(report["unexpected_keys"])
    unused = {key for key in unexpected if SIZE_BUFFER_PREFIX not in key and PROJECTION not in key}
    unused_weights = _read_tensors(files, include=unused)
    if unused and (declared_class is None or unused_weights.keys() != unused):
        raise InputError(
            f"Loading {directory} as {type(model).__name__} would lose the weights "
            f'{format_list(sorted(unused), 3)}. Set "architectures" in config.json, now '
            f"{config.architectures}, to the transformers class that the model was saved from."
        )
    is_resized = bool(report["mismatched_keys"] or unexpected - unused)
    if is_resized:
        restore(model, _read_tensors(files, exclude=unused))
    return Checkpoint(model, directory, unused_weights, is_resized)


def load_processor(checkpoint: Checkpoint) -> Processor:
    """Return the model's tokenizer or image processor."""
    loaders: dict[str, tuple[str, Callable[..., Processor]]] = {
        "input_ids": ("tokenizer", transformers.AutoTokenizer.from_pretrained),
        "pixel_values": ("image processor", transformers.AutoImageProcessor.from_pretrained),
    }
    if (input_name := checkpoint.model.main_input_name) not in loaders:
        raise InputError(
            f"The input of {type(checkpoint.model).__name__} is {input_name}, not text or images. "
            "Pass the model and its batches to secateur.torch.prune in Python."
        )
    component, load = loaders[input_name]
    with _convert_errors(component, checkpoint.directory):
        return load(checkpoint.directory, trust_remote_code=False)


def check_output_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is new or empty, and can be written."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} already exists. Remove it, or choose another `out`.")
    check_output_path(directory / "config.json")


def save_checkpoint(checkpoint: Checkpoint, output_directory: Path) -> None:
    """Atomically write the model, its unused weights and the other files of its directory."""
    state = checkpoint.model.state_dict()
    if unused := checkpoint.unused_weights:
        logger.info(
            "Copied %s that %s does not use: %s.",
            format_count(len(unused), "stored tensor"),
            type(checkpoint.model).__name__,
            format_list(sorted(unused), 3),
        )
    auxiliary_files = list_auxiliary_files(checkpoint.directory)
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".secateur-", dir=output_directory.parent) as temporary:
        directory = Path(temporary) / output_directory.name
        with _suppress_transformers_output():
            # The original format may concatenate layers, whose factors would differ in shape.
            is_factorized = any(PROJECTION in key for key in state)
            checkpoint.model.save_pretrained(
                directory, state_dict=state | unused, save_original_format=not is_factorized
            )
        for path in auxiliary_files:
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(checkpoint.directory / path, directory / path)
        directory.replace(output_directory)


def _load_config(directory: Path) -> transformers.PreTrainedConfig:
    with _convert_errors("config", directory):
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
    _sanitize_config(config, directory)
    return config


def _sanitize_config(config: transformers.PreTrainedConfig, directory: Path) -> None:
    """Remove the fields through which a config can select a pickle, or a kernel to download."""
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"The model in {directory} is quantized, but pruning requires weights of at least 16 "
            "bits. Prune the original model, and quantize the result."
        )
    vars(config).pop("transformers_weights", None)
    config._attn_implementation = None
    config._experts_implementation = None
    for value in list(vars(config).values()):
        if isinstance(value, transformers.PreTrainedConfig):
            _sanitize_config(value, directory)


def _find_declared_class(config: transformers.PreTrainedConfig) -> type[Any] | None:
    """Return the class that the model was saved from, so that it keeps its head."""
    if config.model_type == "timm_wrapper" and config.num_labels:
        return transformers.AutoModelForImageClassification
    for name in config.architectures or ():
        candidate = getattr(transformers, name, None)
        if isinstance(candidate, type) and issubclass(candidate, transformers.PreTrainedModel):
            return candidate
    return None


def _read_tensors(
    files: list[Path], include: Collection[str] | None = None, exclude: Collection[str] = ()
) -> dict[str, Tensor]:
    tensors = {}
    for path in files:
        with safe_open(path, framework="pt") as file:
            keys = set(file.keys()).difference(exclude)
            for key in keys if include is None else keys.intersection(include):
                tensors[key] = file.get_tensor(key)
    return tensors


@contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    """Hide its progress bars and its loading report, which is checked here instead."""
    verbosity = transformers.logging.get_verbosity()
    shows_progress = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()


@contextmanager
def _convert_errors(component: str, directory: Path) -> Iterator[None]:
    try:
        with _suppress_transformers_output():
            yield
    except Exception as error:  # an invalid file raises any type, depending on the model class
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The {component} in {directory} cannot be loaded ({summarize_error(error)})."
        ) from error


def summarize_error(error: BaseException) -> str:
    """Return the first sentence of a library's message, on one line."""
    sentence = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
    return f"{type(error).__name__}: {textwrap.shorten(sentence, 240)}"
