"""`secateur prune`: prune or shrink a Hugging Face model."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number
lazy import torch

from secateur.cli.console import print_message, print_result, print_table, show_progress
from secateur.cli.messages import current_invocation, replace_parameters
from secateur.cli.option_types import NonNegativeInt, PositiveInt, Repeated
from secateur.utils.atomic_write import check_output_path
from secateur.utils.errors import InputError
lazy from secateur.torch import pruning, shrinking
lazy from secateur.torch.huggingface.calibration_data import read_calibration
lazy from secateur.torch.huggingface.measurements import Measurements, measure_model
lazy from secateur.torch.huggingface.onnx_export import export_onnx
lazy from secateur.torch.huggingface.pretrained import (
    check_output_directory,
    load_checkpoint,
    load_processor,
    save_checkpoint,
)
lazy from secateur.torch.model.layers import find_excluded_layers
lazy from secateur.torch.model.offloading import resolve_device
lazy from secateur.torch.model.preparation import explain_out_of_memory
lazy from secateur.torch.model.validation import check_model
lazy from secateur.torch.solvers.pattern import parse_sparsity

OpenFraction = Annotated[float, Parameter(validator=Number(gt=0, lt=1))]


def prune(
    model: str,
    /,
    *,
    calibration: Path,
    out: Path,
    flops_reduction: OpenFraction | None = None,
    shrink: OpenFraction | None = None,
    sparsity: str | None = None,
    exclude: Repeated = (),
    no_factorize: bool = False,
    uniform: bool = False,
    include_lm_head: bool = False,
    steps: NonNegativeInt | None = None,
    samples: PositiveInt | None = None,
    length: Annotated[int, Parameter(validator=Number(gte=4))] = 256,
    device: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    onnx: Path | None = None,
) -> None:
    """Prune or shrink a Hugging Face model, and compare it with the original.

    Parameters
    ----------
    model
        A name on huggingface.co, or a directory. Only safetensors are read, and no code is run.
    calibration
        A text file, a JSON Lines file or a directory of images, like the model's real inputs.
    out
        A new directory for the result.
    flops_reduction
        The fraction of FLOPs to remove, such as 0.5, as channels, attention heads and rank. This
        makes the model smaller and faster.
    shrink
        The fraction of inner channels to remove from each layer, such as 0.5.
    sparsity
        The fraction of weights to set to zero, such as 0.7, or a pattern such as 2:4.
    exclude
        A layer or block to leave unchanged; * is a wildcard. May be repeated.
    no_factorize
        With --flops-reduction, only remove channels and heads, and split no layer into two factors.
    uniform
        With --sparsity, give every layer the same sparsity.
    include_lm_head
        With --sparsity, also prune a language model's output layer, unless it is tied.
    steps
        Gradient steps of distillation from the original. By default, as many as suit the model's
        size and the device.
    samples
        The number of text samples or images to calibrate on. The default is 64 or 256.
    length
        The maximum number of tokens in a text sample.
    device
        The device to compute on, such as cpu or cuda:1. The default is a CUDA GPU if there is one.
    dtype
        The dtype in which to load, prune and save the weights. The default is the stored one.
    onnx
        Also export the result to this ONNX file.
    """
    if [flops_reduction, shrink, sparsity].count(None) != 2:
        raise InputError(
            "Pass exactly one of --flops-reduction (such as 0.5), --shrink (such as 0.5) "
            "and --sparsity (such as 0.7 or 2:4)."
        )
    if sparsity is None and (uniform or include_lm_head):
        raise InputError("--uniform and --include-lm-head apply only with --sparsity.")
    if flops_reduction is None and no_factorize:
        raise InputError("--no-factorize applies only with --flops-reduction.")
    _check_packages(["torch", "transformers", "greenlet", *(["onnxscript"] if onnx else [])])
    _check_paths(calibration, out, onnx)
    target = None if sparsity is None else _parse_sparsity_flag(sparsity)
    compute_device = resolve_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    step_count = "auto" if steps is None else steps

    with explain_out_of_memory():
        checkpoint = load_checkpoint(model, dtype and getattr(torch, dtype))
        module = checkpoint.model
        check_model(module)
        if target is None:
            find_excluded_layers(module, exclude)
        else:
            pruning.find_skipped_layers(module, parse_sparsity(target), exclude, include_lm_head)
        data = read_calibration(calibration, module, load_processor(checkpoint), samples, length)
        if target is None:
            module.to(compute_device)
        before = measure_model(module, data.validation_batches, compute_device)
        print_message(f"Calibrating on {data.description}.")
        with show_progress("Shrinking" if target is None else "Pruning") as progress:
            if target is None:
                shrunk = shrinking.shrink(
                    module,
                    data.batches,
                    shrink,
                    flops_reduction=flops_reduction,
                    factorize=not no_factorize,
                    exclude=exclude,
                    steps=step_count,
                    progress=progress,
                )
                summary = str(shrunk)
                is_resized = checkpoint.is_resized or not shrunk.config_updated
            else:
                pruned = pruning.prune(
                    module,
                    data.batches,
                    target,
                    exclude=exclude,
                    uniform=uniform,
                    steps=step_count,
                    include_lm_head=include_lm_head,
                    device=compute_device,
                    progress=progress,
                )
                summary = str(pruned)
                is_resized = checkpoint.is_resized
        save_checkpoint(checkpoint, out)
        print_result(replace_parameters(summary, current_invocation.get().flags))
        _print_comparison(before, measure_model(module, data.validation_batches, compute_device))

    if target is not None:
        print_message(
            "Zeros save time and space only with sparse kernels or compression: "
            "see --flops-reduction."
        )
    loader = "secateur.torch.load_pretrained" if is_resized else "from_pretrained"
    print_message(f"Wrote {out}. Load it with {loader}.")
    if onnx:
        export_onnx(module.cpu(), data.batches[0], onnx)
        print_message(f"Wrote {onnx}.")


def _check_packages(names: Iterable[str]) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise InputError(
            f"This command requires {', '.join(missing)}: install Secateur's [torch] extra."
        )


def _check_paths(calibration: Path, output_directory: Path, onnx_path: Path | None) -> None:
    if not calibration.exists():
        raise InputError(
            f"{calibration} does not exist. Pass a text file or a directory of images."
        )
    check_output_directory(output_directory)
    if onnx_path is None:
        return
    if onnx_path.suffix.lower() != ".onnx" or onnx_path.resolve() == output_directory.resolve():
        raise InputError(f'--onnx must be a file name that ends in .onnx, got "{onnx_path}".')
    check_output_path(onnx_path)


def _parse_sparsity_flag(text: str) -> float | str:
    try:
        sparsity: float | str = float(text)
    except ValueError:
        sparsity = text
    parse_sparsity(sparsity)
    return sparsity


def _print_comparison(before: Measurements, after: Measurements) -> None:
    dense_scores = before.compute_scores(before)
    rows = [
        (f"{name}, on validation data", f"{dense_scores[name]:.3f}", f"{score:.3f}")
        for name, score in after.compute_scores(before).items()
    ]
    rows += [
        ("non-zero parameters", f"{before.nonzero_parameters:,}", f"{after.nonzero_parameters:,}"),
        ("bytes", f"{before.byte_count:,}", f"{after.byte_count:,}"),
    ]
    if before.latency and after.latency:
        milliseconds = [f"{1000 * latency:.1f} ms" for latency in (before.latency, after.latency)]
        rows.append(("latency of one sample", milliseconds[0], milliseconds[1]))
    print_table(("", "before", "after"), rows)
