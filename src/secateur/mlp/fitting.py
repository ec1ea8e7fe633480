"""A complete fit: cross-validate, prune on all samples, and record the pruning path."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from secateur.mlp import model_selection
from secateur.mlp.column_constraints import ColumnConstraints
from secateur.mlp.cross_validation import CrossValidator, Trial
from secateur.mlp.initial_training import limit_features, limit_order, train_dense_network
from secateur.mlp.monotonic import warn_about_opposed_constraints
from secateur.mlp.problem import Problem, compute_edge_signs, encode_blocks
from secateur.mlp.pruner import PruningStep, compute_hessian_limit
from secateur.mlp.pruning_path import PruningPath
from secateur.mlp.stages import correct_bias, record_stages
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.sparse_network import SparseNetwork, Topology
from secateur.preprocessing.encoder_fitting import EncodedTrainingSet
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.targets import Target
from secateur.preprocessing.training_set import TrainingSet, make_subset_folds
from secateur.utils.parallel import run_parallel

# A larger table selects its edges on a subsample, and then trains their weights on all rows.
MAX_SEARCH_ROWS = 60_000
_DEFAULT_MAX_WEIGHTS = 150  # about the most that a reader can take in
_DEFAULT_MAX_WEIGHTS_PER_OUTPUT = 15
# Tuned on the tuning tables that are listed in docs/benchmarks/tables.md.
_COLUMN_COST = 0.7  # in weights
_MAX_SWAPS = 3
_N_RESTARTS = 2
# A small network has few spare units with which to escape a poor local minimum.
_SMALL_NETWORK_SIZE = 100
_N_SMALL_NETWORK_RESTARTS = 6


@dataclass(frozen=True)
class Settings:
    """An estimator's validated parameters."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str
    criterion: str
    max_weights: int | None
    alpha: float | None  # None selects it by cross-validation
    cv: CrossValidation
    directions: Mapping[int, int]  # of the monotonic constraints, by column index
    n_jobs: int | None
    log: Callable[[str], None]
    targets: Sequence[Target]  # the same y for each candidate loss
    lower_bound: float | None = None
    max_interaction_order: int | str | None = None
    max_features: int | None = None
    # These two apply if `max_weights` is None.
    size_rule: model_selection.SizeRule = field(default_factory=model_selection.SizeRule)
    default_max_weights: int | None = None  # the largest size to select


def fit_pruning_path(
    data: TrainingSet,
    encoded: EncodedTrainingSet,
    settings: Settings,
    rng: np.random.Generator,
    pretrained: DenseNetwork | None = None,
) -> tuple[PruningPath, int]:
    """Return the path, which starts at `pretrained` if given, and the selected stage's index."""
    rows, weights = data.sample_rows(MAX_SEARCH_ROWS, rng)
    problem = _make_problem(data, encoded, settings, rows, weights)
    folds = make_subset_folds(rows, data, settings.cv, rng)
    seed = int(rng.integers(2**31))
    validator = CrossValidator(
        folds, weights, data.group_ids[rows], seed, settings.n_jobs, settings.log
    )
    trial, alpha, target = _select_hyperparameters(validator, problem, settings, rows)
    problem = replace(trial.problem, input_penalties=trial.compute_mean_penalties())
    curves = validator.compute_loss_curves(trial)
    rule = settings.size_rule if settings.max_weights is None else None
    selected = model_selection.select_size(curves, problem, validator.n_effective_samples, rule)

    seed += len(folds)
    steps = _prune_all_samples(problem, alpha, curves.sizes, selected, seed, settings, pretrained)
    if len(rows) < np.count_nonzero(data.weights):
        settings.log(f"retraining on all {len(data.weights):,} rows")
        full_data = replace(data, target=target)
        steps = _retrain_path(steps, problem, alpha, full_data, encoded, settings.n_jobs)
    objective = problem.make_objective(alpha)
    first = 0 if pretrained is None else 1  # the pretrained network stays unchanged
    steps[first:] = correct_bias(steps[first:], objective)
    warn_about_opposed_constraints(
        settings.directions, data, rows, objective, steps[selected].network
    )
    stages, stage_indices = record_stages(steps, objective, curves, target, encoded.encoder)
    path = PruningPath(
        encoded.encoder,
        problem.topology,
        stages,
        alpha,
        problem.constraints.max_order,
        target.loss.name,
        target.loss.link,
        settings.lower_bound,
    )
    return path, stage_indices[selected]


def _make_problem(
    data: TrainingSet,
    encoded: EncodedTrainingSet,
    settings: Settings,
    rows: np.ndarray,
    weights: np.ndarray,
) -> Problem:
    """Return the problem for the first candidate loss and the first interaction order to try."""
    target, encoder = settings.targets[0], encoded.encoder
    n_inputs = len(encoder.encoded_features)
    order = settings.max_interaction_order
    has_direct_path = order is not None
    max_order = model_selection.INITIAL_ORDER if isinstance(order, str) else order
    widths = (n_inputs, *settings.hidden_layer_sizes, target.n_outputs)
    topology = Topology(widths, settings.activation, has_direct_path)
    default_size = max(_DEFAULT_MAX_WEIGHTS, _DEFAULT_MAX_WEIGHTS_PER_OUTPUT * target.n_outputs)
    return Problem(
        encode_blocks(encoded, range(n_inputs), rows, len(rows)),
        target.values[rows],
        weights,
        target.loss,
        topology,
        compute_edge_signs(topology, encoder, settings.directions),
        settings.criterion,
        settings.max_weights or settings.default_max_weights or default_size,
        ColumnConstraints(
            encoder.feature_indices,
            max_order,
            settings.max_features,
            tuple(data.required_indices),
            _COLUMN_COST if has_direct_path else 0.0,
        ),
    )


def _select_hyperparameters(
    validator: CrossValidator, problem: Problem, settings: Settings, rows: np.ndarray
) -> tuple[Trial, float, Target]:
    """Return the selected trial, the alpha for the final fit, and the target for its loss."""
    trials, alphas = [], []
    for target in settings.targets:
        problem = replace(problem, targets=target.values[rows], loss=target.loss)
        if settings.alpha is None:
            initial_alpha = model_selection.INITIAL_ALPHA * float(np.median(problem.weights))
            trial, alpha = model_selection.search_alpha(validator, problem, initial_alpha)
        else:
            alpha = settings.alpha
            trial = validator.run_trial(problem, alpha)
        trials.append(trial)
        alphas.append(alpha)
    index = 0
    if len(trials) > 1:
        index = model_selection.select_link(validator, trials, settings.targets)
    trial = trials[index]
    if settings.max_interaction_order == "auto":
        n_columns = len(np.unique(problem.constraints.input_columns))
        n_columns = min(n_columns, settings.max_features or n_columns)
        trial = model_selection.select_order(validator, trial, n_columns)
    return trial, alphas[index], settings.targets[index]


def _prune_all_samples(
    problem: Problem,
    alpha: float,
    sizes: list[int],
    selected: int,
    seed: int,
    settings: Settings,
    pretrained: DenseNetwork | None,
) -> list[PruningStep]:
    """Return the path of the restart with the lowest objective value at `sizes[selected]`."""
    if pretrained is not None:
        n_restarts = 1
    elif problem.topology.n_edges <= _SMALL_NETWORK_SIZE:
        n_restarts = _N_SMALL_NETWORK_RESTARTS
    else:
        n_restarts = _N_RESTARTS
    arguments = [
        (problem, alpha, sizes[: selected + 1], seed + restart, pretrained)
        for restart in range(n_restarts)
    ]
    restarts = run_parallel(_run_restart, arguments, settings.n_jobs)
    steps, _ = min(restarts, key=lambda restart: restart[1])
    pruner = problem.make_pruner(alpha, seed, max_swaps=_MAX_SWAPS)
    return [*steps, *pruner.iterate_path(steps[-1].network, sizes[selected + 1 :])]


def _run_restart(
    problem: Problem, alpha: float, sizes: list[int], seed: int, pretrained: DenseNetwork | None
) -> tuple[list[PruningStep], float]:
    """Return the path from one initialization, and the objective value at its end."""
    pruner = problem.make_pruner(alpha, seed, max_swaps=_MAX_SWAPS)
    if pretrained is None:
        initial = problem.initialize_network(pruner.trainer.rng)
        network = limit_order(pruner, train_dense_network(pruner, initial))
    else:
        network = SparseNetwork.from_dense(pretrained, problem.topology)
        network = pruner.objective.project_onto_signs(network).remove_dead_units()
        network = limit_features(pruner, network)
        if problem.constraints.max_order is not None:
            network = limit_order(pruner, network)
    steps = list(pruner.iterate_path(network, sizes))
    return steps, pruner.objective.compute_value(steps[-1].network)


def _retrain_path(
    steps: list[PruningStep],
    problem: Problem,
    alpha: float,
    data: TrainingSet,
    encoded: EncodedTrainingSet,
    n_jobs: int | None,
) -> list[PruningStep]:
    """Retrain the networks within the Hessian limit on all rows, encoding only the used inputs."""
    hessian_limit = compute_hessian_limit(problem.max_weights)
    small_steps = [step for step in steps if len(step.network) <= hessian_limit]
    inputs = np.unique(np.concatenate([step.network.used_inputs for step in small_steps]))
    topology = problem.topology
    # The topology without the unused inputs lists its edges in the same order as `edges`.
    sources = topology.source_nodes
    edges = np.flatnonzero(np.isin(sources, [0, *(inputs + 1)]) | (sources > topology.n_inputs))
    penalties = problem.input_penalties
    full_problem = replace(
        problem,
        inputs=encode_blocks(encoded, inputs, slice(None), len(data.weights)),
        targets=data.target.values,
        weights=data.weights,
        topology=replace(topology, widths=(len(inputs), *topology.widths[1:])),
        signs=problem.signs[edges],
        constraints=ColumnConstraints(problem.constraints.input_columns[inputs]),
        input_penalties=None if penalties is None else penalties[inputs],
    )
    arguments = [(full_problem, alpha, edges, step) for step in small_steps]
    return steps[: len(steps) - len(small_steps)] + run_parallel(_retrain_step, arguments, n_jobs)


def _retrain_step(
    problem: Problem, alpha: float, edges: np.ndarray, step: PruningStep
) -> PruningStep:
    """Retrain on `problem`, whose edge i is edge `edges[i]` of the step's topology."""
    indices = np.searchsorted(edges, step.network.edges)
    network = SparseNetwork(problem.topology, indices, step.network.weights)
    network, _ = problem.make_pruner(alpha, 0).trainer.run_bfgs(network)
    network = SparseNetwork(step.network.topology, edges[network.edges], network.weights)
    return replace(step, network=network)
