"""Unstructured and N:M pruning: set weights to zero, and update the others to compensate."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from secateur.torch.calibration.batch_norm import recalibrate_batch_norm
from secateur.torch.calibration.batches import read_batches
from secateur.torch.calibration.layer_errors import compute_layer_errors
from secateur.torch.calibration.reconstruction import get_reconstructed_tensors, reconstruct_layers
from secateur.torch.calibration.statistics import (
    CalibrationStatistics,
    LayerStatistics,
    collect_statistics,
)
from secateur.torch.finetuning import FineTuner, Loss
from secateur.torch.masks import compute_masks
from secateur.torch.model.attention import unfuse_attention
from secateur.torch.model.checkpoint import Checkpoint
from secateur.torch.model.layers import (
    Layer,
    find_excluded_layers,
    find_layer_parameters,
    find_layers,
)
from secateur.torch.model.offloading import (
    execute_on_device,
    get_device,
    resolve_device,
    should_offload,
)
from secateur.torch.model.preparation import copy_model, prepare_model
from secateur.torch.model.unfusing import unfuse_layers
from secateur.torch.model.validation import check_model
from secateur.torch.solvers.admm import solve_sparse_weights
from secateur.torch.solvers.allocation import allocate_weights, estimate_obs_ratio
from secateur.torch.solvers.least_squares import Regression
from secateur.torch.solvers.pattern import NofM, Unstructured, parse_sparsity
from secateur.torch.step_budget import MIN_SCALED_STEPS, count_finetuning_steps, scale_steps
from secateur.torch.summary import PrunedLayer, PruneSummary, make_no_layers_error
from secateur.utils.progress import ProgressCallback, make_progress_counter
from secateur.utils.validation import check_integer

# The gradual pruning schedule, tuned on MLPNet.
MAX_STAGES = 15
MIN_STEPS_PER_STAGE = 150
FINAL_STAGE_FRACTION = 0.3  # of the steps, in addition to an equal part of the others


def prune(
    module: nn.Module,
    batches: Iterable[object],
    sparsity: float | str = 0.5,
    *,
    loss: Loss | None = None,
    exclude: str | Iterable[str] = (),
    uniform: bool = False,
    steps: int | str = "auto",
    include_lm_head: bool = False,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
) -> PruneSummary:
    """Prune the linear, convolutional, recurrent and expert layers of a model, in place.

    If an exception is raised, the model is unchanged.

    Parameters
    ----------
    module : torch.nn.Module
        The model to prune.
    batches : iterable
        Calibration data. A batch is a tensor, a tuple of arguments or a dict of keyword arguments.
    sparsity : float or str, default=0.5
        The fraction of zeros over all pruned layers, or "N:M" to keep N of every M weights.
    loss : callable, default=None
        `loss(outputs, labels)`, to fine-tune on labels. Each batch is then an (inputs, labels)
        pair.
    exclude : str or iterable of str, default=()
        Names of layers, or of modules that contain them, to leave unchanged. `*` is a wildcard.
    uniform : bool, default=False
        Whether every layer gets the same sparsity. By default sensitive layers keep more weights.
    steps : int or "auto", default="auto"
        Gradient steps of fine-tuning, between the pruning stages. "auto" is 200 to 12,000 for a
        small model: more if pruning without them leaves a larger error, or with `loss`.
        For a large model it is 0, or one epoch if `loss` is passed.
    include_lm_head : bool, default=False
        Whether to prune the output layer of a Hugging Face language model, unless it is tied.
    device : str or torch.device, default=None
        The device to compute on, by default the model's. The model ends where it began. A large
        model is moved one block at a time, unless `steps` or `loss` asks for fine-tuning.
    progress : callable, default=None
        Called as `progress(completed, total)` after each layer and each gradient step.

    Returns
    -------
    PruneSummary
        The sparsity and error of each layer, the skipped layers, and the masks.

    References
    ----------
    .. [1] Frantar and Alistarh, SparseGPT, https://github.com/IST-DASLab/sparsegpt.
    .. [2] Meng et al., ALPS, https://github.com/mazumder-lab/ALPS.
    """
    target = parse_sparsity(sparsity)
    check_integer("steps", steps, minimum=0, allow=["auto"])
    check_model(module)
    device = get_device(module) if device is None else resolve_device(device)
    offload = steps in ("auto", 0) and loss is None and should_offload(module, device)
    skipped = find_skipped_layers(module, target, exclude, include_lm_head)
    data = read_batches(batches, has_labels=loss is not None)
    with prepare_model(module) as dense, ExitStack() as stack:
        for instance in (module, dense):
            stack.enter_context(unfuse_layers(instance))
            stack.enter_context(execute_on_device(instance, device, offload))
        statistics = collect_statistics(module, data)
        skipped = statistics.unsupported | skipped
        layers = [entry.layer for name, entry in statistics.layers.items() if name not in skipped]
        if not layers:
            raise make_no_layers_error("pruned", skipped)
        fine_tuner = FineTuner(module, dense, data, loss)
        step_count = (
            0 if offload else _resolve_steps(steps, fine_tuner, statistics, layers, target, uniform)
        )
        schedule = _make_schedule(target, step_count)
        advance_progress = make_progress_counter(progress, len(schedule) * len(layers) + step_count)
        obs_ratios: dict[str, float] = {}
        for stage, (stage_target, stage_steps) in enumerate(schedule):
            teacher = dense
            if stage:  # preserve what fine-tuning has learned
                statistics = collect_statistics(module, data)
                teacher = copy_model(module)
            called = [statistics.layers[x.name] for x in layers if x.name in statistics.layers]
            patterns = _assign_patterns(called, stage_target, uniform, obs_ratios)
            has_next_stage = stage + 1 < len(schedule)
            solve = partial(
                _solve_layer, patterns, obs_ratios if has_next_stage else None, advance_progress
            )
            reconstruct_layers(module, teacher, data, called, solve)
            fine_tuner.run(layers, stage_steps, advance_progress)
        recalibrate_batch_norm(module, dense, data, kept={})
        errors = compute_layer_errors(module, dense, layers, data)
    del dense, teacher, instance, fine_tuner  # the masks take the memory of the dense copy
    return _build_summary(module, layers, errors, skipped)


def find_skipped_layers(
    model: nn.Module, target: float | NofM, exclude: str | Iterable[str], include_lm_head: bool
) -> dict[str, str]:
    """Return the reason for each layer or weight that is known, without data, to stay dense.

    Raise `InputError` if `exclude` is invalid, or if no layer remains.
    """
    with unfuse_attention(model), unfuse_layers(model):
        layers = find_layers(model)
        skipped = _find_incompatible_layers(layers.values(), target)
        if not include_lm_head and hasattr(model, "get_output_embeddings"):
            head = model.get_output_embeddings()  # type: ignore[operator]
            heads = [name for name, layer in layers.items() if layer.module is head]
            skipped |= dict.fromkeys(heads, "language model head")
        skipped |= find_excluded_layers(model, exclude)
    if layers.keys() <= skipped.keys():
        raise make_no_layers_error("pruned", skipped)
    return skipped | _find_unsupported_weights(model, layers)


def _find_unsupported_weights(model: nn.Module, layers: dict[str, Layer]) -> dict[str, str]:
    """Return the reason for each weight matrix that belongs to none of `layers`."""
    supported = set(find_layer_parameters(model, layers.values()))
    prefixes = tuple(f"{name}." for name in layers)  # the parameters of a parametrization
    reasons = {}
    for name, parameter in model.named_parameters():
        module_name = name.rpartition(".")[0]
        if isinstance(model.get_submodule(module_name), nn.Embedding | nn.EmbeddingBag):
            reasons[module_name] = "embedding"
        elif (
            parameter.squeeze().ndim > 1 and name not in supported and not name.startswith(prefixes)
        ):
            reasons[name] = "not the weight of a supported layer"
    return reasons


def _find_incompatible_layers(layers: Iterable[Layer], target: float | NofM) -> dict[str, str]:
    if not isinstance(target, NofM):
        return {}
    reason = f"its inputs are not a multiple of {target.m}"
    return {
        layer.name: reason for layer in layers if layer.shape[2] // layer.kernel_volume % target.m
    }


def _resolve_steps(
    steps: int | str,
    fine_tuner: FineTuner,
    statistics: CalibrationStatistics,
    layers: Sequence[Layer],
    target: float | NofM,
    uniform: bool,
) -> int:
    """Return the number of steps. Without labels, "auto" depends on a trial of one-shot pruning."""
    if steps != "auto":
        return int(steps)
    has_labels = fine_tuner.loss is not None
    budget_steps = count_finetuning_steps(statistics, len(fine_tuner.batches), has_labels)
    if has_labels or budget_steps <= MIN_SCALED_STEPS:
        return budget_steps
    entries = [statistics.layers[layer.name] for layer in layers]
    checkpoint = Checkpoint(chain.from_iterable(map(get_reconstructed_tensors, entries)))
    solve = partial(
        _solve_layer, _assign_patterns(entries, target, uniform, {}), None, lambda: None
    )
    reconstruct_layers(fine_tuner.model, fine_tuner.dense, fine_tuner.batches, entries, solve)
    error = fine_tuner.compute_validation_loss()
    checkpoint.restore_values()
    return scale_steps(budget_steps, error)


def _make_schedule(target: float | NofM, steps: int) -> list[tuple[float | NofM, int]]:
    """Return the sparsity and the steps of each stage. The density decreases geometrically."""
    if isinstance(target, NofM):
        return [(target, steps)]
    stage_count = max(1, min(MAX_STAGES, steps // MIN_STEPS_PER_STAGE))
    stage_steps = int((1 - FINAL_STAGE_FRACTION) * steps / stage_count)
    sparsities = [1 - (1 - target) ** (stage / stage_count) for stage in range(1, stage_count)]
    final_steps = steps - stage_steps * len(sparsities)
    return [*((sparsity, stage_steps) for sparsity in sparsities), (target, final_steps)]


def _assign_patterns(
    layers: Sequence[LayerStatistics],
    target: float | NofM,
    uniform: bool,
    obs_ratios: dict[str, float],
) -> dict[str, Unstructured | NofM]:
    if isinstance(target, NofM):
        return {
            entry.layer.name: replace(target, kernel_volume=entry.layer.kernel_volume)
            for entry in layers
        }
    kept_counts = allocate_weights(layers, target, uniform, obs_ratios)
    return {name: Unstructured(kept_count) for name, kept_count in kept_counts.items()}


def _solve_layer(
    patterns: dict[str, Unstructured | NofM],
    obs_ratios: dict[str, float] | None,
    advance_progress: Callable[[], None],
    statistics: LayerStatistics,
    regression: Regression,
) -> Tensor:
    """Return the sparse weights, and record their OBS ratio for the next stage's allocation."""
    problem = regression.build_quadratic()
    weights = solve_sparse_weights(
        problem,
        regression.weights,
        statistics.compute_row_importance(),
        statistics.compute_row_correlation(),
        patterns[statistics.layer.name],
    )
    if obs_ratios is not None:
        obs_ratios[statistics.layer.name] = estimate_obs_ratio(problem.hessian, weights)
    advance_progress()
    return weights


def _build_summary(
    model: nn.Module, layers: Sequence[Layer], errors: dict[str, float], skipped: dict[str, str]
) -> PruneSummary:
    pruned = tuple(
        PrunedLayer(
            layer.name,
            weights=layer.size,
            zeros=layer.size - int(layer.module.weight.count_nonzero()),
            error=errors[layer.name],
        )
        for layer in layers
    )
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    return PruneSummary(pruned, skipped, compute_masks(model, layers), parameter_count)
