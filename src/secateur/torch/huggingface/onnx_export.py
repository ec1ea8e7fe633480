"""Export of a pruned Hugging Face model to ONNX, for use without Secateur or transformers."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from secateur.torch.huggingface.calibration_data import Inputs
from secateur.torch.huggingface.pretrained import summarize_error
from secateur.torch.model.preparation import enter_evaluation_mode
from secateur.utils.errors import InputError

EXAMPLE_BATCH_SIZE = 2  # torch.export treats a dimension of size 1 as constant


class _ExportedForward(nn.Module):
    """Takes the inputs by position, and returns only tensors: a key-value cache is not one."""

    def __init__(self, model: nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        result = self.model(**dict(zip(self.input_names, inputs, strict=True)))
        return {name: value for name, value in result.items() if isinstance(value, Tensor)}


def export_onnx(model: nn.Module, batch: Inputs, path: Path) -> None:
    """Write `model`, which is in main memory, with a dynamic batch size and sequence length.

    The weights of a model over 2 GB go in a second file, `path` + ".data".
    """
    if getattr(model.config, "type_vocab_size", 0) > 1:  # it marks the second text of a pair
        batch = batch | {"token_type_ids": torch.zeros_like(batch["input_ids"])}
    inputs = [tensor[[0] * EXAMPLE_BATCH_SIZE] for tensor in batch.values()]
    is_text = "input_ids" in batch
    dynamic_axes = dict.fromkeys(range(2 if is_text else 1), torch.export.Dim.DYNAMIC)
    wrapper = _ExportedForward(model, list(batch)).eval()
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".secateur-", dir=path.parent) as directory:
        try:
            with _suppress_exporter_output(), enter_evaluation_mode(model), torch.no_grad():
                torch.onnx.export(
                    wrapper,
                    (inputs,),
                    Path(directory) / path.name,
                    input_names=list(batch),
                    output_names=list(wrapper(inputs)),
                    dynamic_shapes=([dynamic_axes] * len(inputs),),
                    external_data=False,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"PyTorch cannot export {type(model).__name__} to ONNX "
                f"({summarize_error(error.__cause__ or error)}). The model directory is complete."
            ) from error
        for file in sorted(Path(directory).iterdir(), reverse=True):  # the graph last
            file.replace(path.with_name(file.name))


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
