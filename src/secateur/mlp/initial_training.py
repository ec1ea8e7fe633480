"""The stages before weights are pruned singly: dense training, and the limits on columns.

The constants are tuned on the tuning tables that are listed in docs/benchmarks/tables.md.
"""

from dataclasses import replace

import numpy as np

from secateur.mlp.column_constraints import mask_largest
from secateur.mlp.criteria import OBS_DAMPING
from secateur.mlp.importance import compute_group_obd_saliency
from secateur.mlp.pruner import KEEP_FRACTION, Pruner
from secateur.mlp.screening import screen_inputs
from secateur.mlp.trainer import Checkpoint
from secateur.nn.obs import prune_group
from secateur.nn.saliency import compute_group_saliency, invert_hessian
from secateur.nn.sparse_network import SparseNetwork

_PLAIN_STEPS = 400
_STEPS_BEFORE_ADAPTATION = 200
_STEPS_AFTER_ADAPTATION = 100  # also after a change of alpha
_DECAY_FRACTION = 0.3
_BFGS_EVALUATIONS = 60

# A column's prior variance is its relevance, relative to the mean, plus this floor.
_RELEVANCE_FLOOR = 0.3

_ORDER_KEEP_FRACTION = 0.4  # of each unit's columns, per round
_ORDER_STEPS = 80
_SALIENCY_BLOCKS = 8
_COLUMN_KEEP_FRACTION = 0.8  # of the network's columns, per round


def train_dense_network(pruner: Pruner, initial: SparseNetwork) -> SparseNetwork:
    """Train a random `initial` network, and return it on at most `max_features` columns."""
    constraints = pruner.constraints
    initial = screen_inputs(initial, pruner.objective, constraints.find_protected_edges(initial))
    untrained = pruner.trainer.make_checkpoint(initial)
    network = _train_with_adaptive_penalty(pruner, initial)
    if constraints.has_too_many_features(network):
        # Train again, so that no unit has specialized in a column that is now absent.
        columns = constraints.get_used_columns(limit_features(pruner, network))
        initial = pruner.trainer.restore_checkpoint(untrained)
        is_kept = np.isin(constraints.get_edge_columns(initial), [-1, *columns])
        network = _train_with_adaptive_penalty(pruner, initial.select_edges(is_kept))
    return network


def resume_training(pruner: Pruner, checkpoint: Checkpoint) -> SparseNetwork:
    """Return the network of `checkpoint`, retrained if the weight decay has changed."""
    network = pruner.trainer.restore_checkpoint(checkpoint)
    if checkpoint.weight_decay == pruner.objective.weight_decay:
        return network
    return pruner.trainer.run_adam(network, _STEPS_AFTER_ADAPTATION, decay_fraction=1)


def _train_with_adaptive_penalty(pruner: Pruner, network: SparseNetwork) -> SparseNetwork:
    """Train, then rescale each column's penalty: a step of automatic relevance determination."""
    trainer, constraints = pruner.trainer, pruner.constraints
    if not network.topology.has_direct_path or trainer.objective.input_penalties is not None:
        return trainer.run_adam(network, _PLAIN_STEPS, _DECAY_FRACTION)
    network = trainer.run_adam(network, _STEPS_BEFORE_ADAPTATION, _DECAY_FRACTION)
    columns = constraints.get_edge_columns(network)
    edge_penalties = trainer.objective.penalty[network.edges] * network.weights**2
    relevances = np.bincount(columns + 1, edge_penalties, constraints.n_columns + 1)[1:]
    if (is_used := relevances > 0).any():
        variances = relevances / relevances[is_used].mean() + _RELEVANCE_FLOOR
        penalties = variances[is_used].mean() / variances[constraints.input_columns]
        trainer.objective = replace(trainer.objective, input_penalties=penalties)
    return trainer.run_adam(network, _STEPS_AFTER_ADAPTATION, decay_fraction=1)


def limit_order(pruner: Pruner, network: SparseNetwork) -> SparseNetwork:
    """Prune each unit's least salient columns and retrain, until `max_order` of them remain."""
    constraints = pruner.constraints
    max_order, n_columns = constraints.max_order, constraints.n_columns
    while max_order is not None and (order := constraints.compute_order(network)) > max_order:
        pairs = constraints.get_edge_pairs(network)
        n_pairs = network.topology.widths[1] * n_columns
        objective = pruner.objective.select_blocks(_SALIENCY_BLOCKS)
        saliencies = compute_group_obd_saliency(objective, network, pairs, n_pairs)
        order = max(max_order, round(_ORDER_KEEP_FRACTION * order))
        is_kept = mask_largest(saliencies.reshape(-1, n_columns), order).ravel()
        network = network.select_edges((pairs < 0) | is_kept[pairs])
        network = pruner.trainer.run_adam(network, _ORDER_STEPS, decay_fraction=0.5)
    if len(network) <= pruner.hessian_limit:
        network, _ = pruner.trainer.run_bfgs(network, _BFGS_EVALUATIONS)
    return network


def limit_features(pruner: Pruner, network: SparseNetwork) -> SparseNetwork:
    """Prune whole columns by group OBS and retrain, until `max_features` of them remain."""
    while pruner.constraints.has_too_many_features(network):
        if len(network) > pruner.hessian_limit:
            size = max(int(KEEP_FRACTION * len(network)), pruner.hessian_limit)
            network = pruner.prune_by_diagonal(network, size).network
        else:
            network = _prune_columns(pruner, pruner.trainer.run_bfgs(network)[0])
    return network


def _prune_columns(pruner: Pruner, network: SparseNetwork) -> SparseNetwork:
    constraints = pruner.constraints
    columns = constraints.get_used_columns(network)
    n_kept = max(constraints.max_features or 0, int(_COLUMN_KEEP_FRACTION * len(columns)))
    edge_columns = constraints.get_edge_columns(network)
    prunable_columns = np.setdiff1d(columns, constraints.required_columns)
    groups = [np.flatnonzero(edge_columns == column) for column in prunable_columns]
    weights = network.weights
    inverse_hessian = invert_hessian(pruner.objective.compute_hessian(network), OBS_DAMPING)
    for _ in range(len(columns) - n_kept):
        saliencies = compute_group_saliency(weights, inverse_hessian, groups)
        group = groups.pop(int(np.argmin(saliencies)))
        weights, inverse_hessian = prune_group(weights, inverse_hessian, group)
    network = pruner.objective.project_onto_signs(replace(network, weights=weights))
    return network.remove_dead_units()
