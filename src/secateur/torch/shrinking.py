"""Structured pruning: remove channels, so a model is smaller and faster with dense kernels."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

from torch import Tensor, nn

from secateur.torch.calibration.batches import Batch, interleave_batches, read_batches
from secateur.torch.calibration.layer_errors import compute_layer_errors
from secateur.torch.calibration.rank_losses import estimate_rank_losses
from secateur.torch.calibration.sensitivity import ErrorProbe
from secateur.torch.calibration.statistics import NEVER_CALLED, collect_statistics
from secateur.torch.calibration.unit_ranking import UnitRanker
from secateur.torch.finetuning import Loss
from secateur.torch.huggingface.configs import apply_config_settings, has_config
from secateur.torch.model.branches import find_branch_batches
from secateur.torch.model.channel_groups import ChannelGroup, build_channel_graph
from secateur.torch.model.channel_removal import ChannelRemover
from secateur.torch.model.eligibility import (
    find_factorizable_layers,
    find_frozen_layers,
    find_fused_modules,
)
from secateur.torch.model.factorization import copy_training_state
from secateur.torch.model.layers import find_excluded_layers
from secateur.torch.model.preparation import prepare_model
from secateur.torch.model.resizing import revert_resizing
from secateur.torch.recovery import Recovery
from secateur.torch.shrink_plan import ShrinkPlanner
from secateur.torch.shrink_summary import FactorizedLayer, ShrinkSummary, ShrunkLayer
from secateur.torch.solvers.width_allocation import compute_reduction
from secateur.torch.summary import format_names
from secateur.utils.errors import DataWarning, InputError
from secateur.utils.progress import ProgressCallback, make_progress_counter
from secateur.utils.validation import check_integer, check_real

DEFAULT_FRACTION = 0.5
# Each group's sensitivity is measured on up to this many batches, within PROBE_FLOPS in total.
MAX_PROBE_BATCHES = 4
PROBE_FLOPS = 3e12
NOT_CALLED = "the first batch does not call it in evaluation mode"


def shrink(
    module: nn.Module,
    batches: Iterable[Any],
    fraction: float | None = None,
    *,
    flops_reduction: float | None = None,
    multiple_of: int | Literal["auto"] = "auto",
    factorize: bool = True,
    loss: Loss | None = None,
    exclude: str | Iterable[str] = (),
    update_config: bool | Literal["auto"] = "auto",
    steps: int | str = "auto",
    progress: ProgressCallback | None = None,
) -> ShrinkSummary:
    """Remove neurons, channels, attention heads and rank, in place (structured pruning).

    If an exception is raised, the model is unchanged.

    Parameters
    ----------
    module : torch.nn.Module
        The model to shrink.
    batches : iterable
        Calibration data, as in `prune`.
    fraction : float, default=None
        The fraction of channels to remove from every group, except residual streams and attention
        heads. It is 0.5 if `flops_reduction` is not passed either.
    flops_reduction : float, default=None
        The fraction of the whole model's FLOPs to remove, counted on the first batch. It is taken
        from the groups with the least error per FLOP, residual streams and heads included.
    multiple_of : int or "auto", default="auto"
        Every new width is a multiple of this. "auto" is 1 with `fraction`. With `flops_reduction`
        it is 8 for groups of at least 32 channels, and 1 for narrower ones. Ranks are
        multiples of it too, with 8 for "auto".
    factorize : bool, default=True
        With `flops_reduction`, also split a layer into two low-rank factors where that costs less
        error per FLOP than removing channels. It has no effect with `update_config=True`.
    loss : callable, default=None
        As in `prune`. The gradient steps then minimize this loss instead of distilling.
    exclude : str or iterable of str, default=()
        As in `prune`. An excluded layer keeps its input and output channels.
    update_config : bool or "auto", default="auto"
        If True, remove only what the config of a Hugging Face model can describe, and update the
        config, so that `from_pretrained` reloads the result. If False, reload it with `restore`.
        "auto" is True with `fraction` if the config describes any group, and otherwise False.
    steps : int or "auto", default="auto"
        Gradient steps of recovery. "auto" takes what fits in a fixed number of FLOPs, which is
        larger on a GPU, and fewer if the error is small. A large model gets none.
    progress : callable, default=None
        As in `prune`.

    Returns
    -------
    ShrinkSummary
        The widths and error of each shrunk group, the skipped layers, and the FLOPs.

    References
    ----------
    .. [1] B. Hassibi and D. Stork, "Second order derivatives for network pruning: Optimal Brain
       Surgeon", 1992.
    .. [2] N. Vyas et al., "SOAP: Improving and stabilizing Shampoo using Adam", 2024.
    .. [3] C. Tai et al., "Convolutional neural networks with low-rank regularization", 2016.
    """
    _check_parameters(fraction, flops_reduction, multiple_of, update_config, steps)
    if fraction is None and flops_reduction is None:
        fraction = DEFAULT_FRACTION
    data = read_batches(batches, has_labels=loss is not None)
    with prepare_model(module) as dense, revert_resizing(module, only_on_failure=True):
        excluded = find_excluded_layers(module, exclude)
        unsupported = collect_statistics(module, data[:1]).unsupported
        uncalled = [name for name, reason in unsupported.items() if reason == NEVER_CALLED]
        branch_batches = find_branch_batches(module, data, uncalled)
        frozen = unsupported | dict.fromkeys(uncalled, NOT_CALLED)
        frozen |= find_frozen_layers(module, excluded)
        graph = build_channel_graph(module, data[0], frozen, branch_batches)
        graph = replace(graph, skipped=find_fused_modules(module) | graph.skipped)
        remover = ChannelRemover(module, graph, data[0])
        update_config = has_config(module) and update_config
        factorizable = []
        if factorize and fraction is None and update_config is not True:
            factorizable = find_factorizable_layers(module, graph, data[0], {*frozen, *excluded})
        planner = ShrinkPlanner(
            remover,
            factorizable,
            fraction,
            flops_reduction,
            multiple_of,
            update_config,
        )
        if graph.untraced_layers:
            warnings.warn(
                f"No batch calls {format_names(graph.untraced_layers)}, in evaluation or training "
                "mode. Such a layer keeps its shape, and may no longer fit its input. Add a batch "
                "that calls it, or name the layers that compute its input in `exclude`.",
                DataWarning,
                stacklevel=2,
            )

        statistics = collect_statistics(module, data, center_scores=True)
        recovery = Recovery(module, dense, graph, statistics, excluded, data, loss, steps)
        step_count = recovery.count_steps(flops_reduction or fraction or 0)
        part_count = len(planner.groups) + len(planner.permitted_ranks)
        total = part_count + len(statistics.layers) + step_count
        advance_progress = make_progress_counter(progress, total)

        probe_batches = _select_probe_batches(data, statistics.multiplications * part_count)
        probe = ErrorProbe(module, [] if planner.kept_counts else probe_batches)
        ranker = UnitRanker(remover, data, statistics.layers, excluded, probe)
        plan = planner.make_plan(
            ranker.rank_groups(planner.count_ranked_units(), advance_progress),
            estimate_rank_losses(
                probe, data, statistics.layers, planner.permitted_ranks, advance_progress
            ),
        )
        reduction = compute_reduction(graph, plan.allocation)
        is_kept = graph.make_mask(list(plan.removals.values()))
        remover.remove_units(is_kept)
        _check_branches(module, branch_batches, uncalled)
        recovery.run(is_kept, plan.ranks, step_count, advance_progress)
        _check_branches(module, branch_batches if plan.ranks else [], uncalled)
        reported = dict.fromkeys([*(group.consumers[0] for group in plan.removals), *plan.ranks])
        errors = compute_layer_errors(
            module, dense, list(reported), data, graph.get_kept_outputs(is_kept)
        )
    for layer in plan.ranks:
        copy_training_state(layer)
    if planner.settings:
        apply_config_settings(module, planner.settings)

    factorized = {x.name: FactorizedLayer(x.name, n, errors[x.name]) for x, n in plan.ranks.items()}
    return ShrinkSummary(
        layers=tuple(_describe_group(group, is_kept, errors) for group in plan.removals),
        factorized=tuple(factorized.values()),
        skipped={
            name: reason
            for name, reason in planner.skipped.items()
            if name not in factorized
            and (name not in graph.layers or is_kept[graph.layers[name].outputs].all())
        },
        parameters_before=sum(parameter.numel() for parameter in dense.parameters()),
        parameters_after=sum(parameter.numel() for parameter in module.parameters()),
        flops_before=graph.flops,
        flops_after=round(graph.flops * (1 - reduction)),
        config_updated=bool(planner.settings),
    )


def _check_parameters(
    fraction: object,
    flops_reduction: object,
    multiple_of: object,
    update_config: object,
    steps: object,
) -> None:
    check_real("fraction", fraction, 0, 1, closed="neither", allow=[None])
    check_real("flops_reduction", flops_reduction, 0, 1, closed="neither", allow=[None])
    check_integer("multiple_of", multiple_of, allow=["auto"])
    check_integer("steps", steps, minimum=0, allow=["auto"])
    if not isinstance(update_config, bool) and update_config != "auto":
        raise InputError(f"`update_config` must be True, False or 'auto', got {update_config!r}.")
    if fraction is not None and flops_reduction is not None:
        raise InputError(
            f"Pass only one of `fraction` and `flops_reduction`, got {fraction} and "
            f"{flops_reduction}."
        )


def _select_probe_batches(batches: Sequence[Batch], multiplications: float) -> list[Batch]:
    """Return as many batches as are affordable, at `multiplications` for each."""
    affordable = int(PROBE_FLOPS / (2 * multiplications))
    return list(islice(interleave_batches(batches), min(MAX_PROBE_BATCHES, max(affordable, 1))))


def _check_branches(model: nn.Module, batches: Sequence[Batch], uncalled: Sequence[str]) -> None:
    """Run the branches that were traced, since the trial covers only the first batch."""
    try:
        for batch in batches:
            batch.run_forward(model)
    except InputError as error:
        raise InputError(
            f"The branch that calls {format_names(uncalled)} fails after shrinking. Name the "
            "layers that compute its input in `exclude`."
        ) from error


def _describe_group(
    group: ChannelGroup, is_kept: Tensor, errors: Mapping[str, float]
) -> ShrunkLayer:
    kept = is_kept[group.units].repeat_interleave(group.channels_per_unit).nonzero()[:, 0]
    name = group.consumers[0].name
    return ShrunkLayer(name, group.producers, group.width, tuple(kept.tolist()), errors[name])
