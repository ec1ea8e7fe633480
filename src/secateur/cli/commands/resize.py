"""`secateur resize`."""

from pathlib import Path

from secateur.cli.console import print_result
from secateur.cli.messages import current_invocation
from secateur.cli.option_types import PositiveInt
from secateur.utils.formatting import format_count
lazy from secateur.cli.outputs import check_output_directory, save_outputs
lazy from secateur.cli.results import print_model
lazy from secateur.inspection.model_check import get_predictor
lazy from secateur.report.pages.model import build_summary_blocks
lazy from secateur.store.model_file import load


def resize(model: Path, /, *, max_weights: PositiveInt, out: Path) -> None:
    """Select another size on a saved model's pruning path, without retraining.

    Parameters
    ----------
    model
        A model.safetensors from `secateur fit`.
    max_weights
        The result is the largest model on the path with at most this many weights.
    out
        The output directory, for model.safetensors and report.html.
    """
    check_output_directory(out, [model])
    original = load(model)
    get_predictor(original)
    resized = original.at(max_weights)
    title = f"{model.name} at {format_count(resized.n_weights_, 'weight')}"
    save_outputs(
        out, resized, title, build_summary_blocks(resized, command=current_invocation.get().command)
    )
    print_model(resized)
    losses = original.path_["validation_loss"]
    print_result(
        f"Its validation loss is {losses[resized.step_]:.4g}, against {losses[original.step_]:.4g} "
        f"with {format_count(original.n_weights_, 'weight')}. `secateur evaluate` scores it on new "
        "rows."
    )
