"""The output directory of a command: a model file and its report, replaced together."""

from collections.abc import Sequence
from pathlib import Path

from secateur.cli.console import print_message
from secateur.report.pages.html import Block, write_page
from secateur.store.model_file import Storable, save
from secateur.utils.atomic_write import check_output_path, write_together

MODEL_FILE_NAME = "model.safetensors"
REPORT_FILE_NAME = "report.html"


def check_output_directory(directory: Path, inputs: Sequence[Path | None]) -> None:
    """Raise `InputError` if either file cannot be written, or is one of `inputs`."""
    for name in (MODEL_FILE_NAME, REPORT_FILE_NAME):
        check_output_path(directory / name, inputs)


def save_outputs(directory: Path, model: Storable, title: str, blocks: list[Block]) -> None:
    """Write both the model file and the report, or neither."""
    model_path, report_path = directory / MODEL_FILE_NAME, directory / REPORT_FILE_NAME
    with write_together():
        save(model, model_path)
        write_page(report_path, title, blocks)
    print_message(f"Saved {model_path} and {report_path}.")
