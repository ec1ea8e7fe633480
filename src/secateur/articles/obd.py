"""The pruning article's experiment, with Secateur's pruned MLP and a constant as baselines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from secateur.articles.obd_data import Problem
from secateur.articles.obd_pruning import (
    HIDDEN_LAYER_SIZES,
    Pruner,
    PruningStep,
    find_stopping_step,
)
from secateur.articles.obd_training import Dataset, Trainer
from secateur.evaluation.intervals import Z_95
from secateur.mlp.classifier import PrunedMLPClassifier
from secateur.utils.progress import ProgressCallback

MAX_PRUNING_STEPS = 400  # more than the 371 weights of the article's German Credit network
MIN_SHARP_INCREASE = 0.05  # in the hard loss; the article does not define "sharp"


@dataclass(frozen=True)
class Score:
    """One model's results."""

    name: str
    n_weights: int | None
    losses: Mapping[str, float]  # the hard loss on each split
    margin: float  # the half-width of a 95% interval for the control loss
    mean_cost: float  # per control sample
    chosen_by_control: bool = False  # if so, the control loss is optimistic


@dataclass(frozen=True)
class Experiment:
    """The results of one run. Both lists of steps begin with the unpruned network."""

    problem: Problem
    widths: tuple[int, ...]
    weight_steps: list[PruningStep]  # continues past the article's stopping rule
    stop_index: int | None  # in `weight_steps`
    sharp_increase_index: int | None  # in `weight_steps`
    feature_steps: list[PruningStep]
    scores: dict[str, Score]


def run(problem: Problem, seed: int, progress: ProgressCallback | None = None) -> Experiment:
    """Run the article's procedure, and fit the baselines on the same training samples.

    Parameters
    ----------
    problem : Problem
        The data, such as `two_gaussians` returns.
    seed : int
        The seed of the initial weights.
    progress : callable, default=None
        Called after each pruning step with the completed and the maximum number of steps.

    Returns
    -------
    Experiment
        Every pruning step, and in `scores` each model's `name` and its `losses` by split.
    """
    datasets, feature_indices = problem.encode_splits()
    trainer = Trainer(datasets["training"], (len(feature_indices), *HIDDEN_LAYER_SIZES, 1))
    pruner = Pruner(trainer, datasets["control"])
    with threadpool_limits(1):
        unpruned = pruner.train_unpruned(np.random.default_rng(seed))
        weight_steps, stop_index, sharp_index = _prune_weights(pruner, unpruned, progress)
        feature_steps = [unpruned, *pruner.prune_features(unpruned, feature_indices)]

    def score_step(name: str, step: PruningStep, chosen_by_control: bool = False) -> Score:
        outputs = {
            split: trainer.compute_outputs(step.weights, dataset)
            for split, dataset in datasets.items()
        }
        n_weights = int(step.mask.sum())
        return _compute_score(name, n_weights, outputs, datasets, problem, chosen_by_control)

    scores = {"unpruned": score_step("Article, unpruned", unpruned)}
    if stop_index is not None:
        scores["stop"] = score_step(
            "Article, at its stop", weight_steps[stop_index], chosen_by_control=True
        )
    if sharp_index is not None:
        scores["before_sharp_rise"] = score_step(
            "Article, before the sharp increase", weight_steps[sharp_index - 1]
        )
    scores |= _score_baselines(problem, datasets, seed)
    return Experiment(
        problem, trainer.widths, weight_steps, stop_index, sharp_index, feature_steps, scores
    )


def _prune_weights(
    pruner: Pruner, unpruned: PruningStep, progress: ProgressCallback | None
) -> tuple[list[PruningStep], int | None, int | None]:
    """Return the steps, the index of the article's stop, and that of the first sharp increase."""
    max_steps = min(len(unpruned.weights), MAX_PRUNING_STEPS)
    # A sharp increase takes the training loss halfway to that of the best constant.
    initial_loss = unpruned.after_retraining.training
    _, constant_loss = _find_best_constant(pruner.trainer.training_set)
    sharp_threshold = initial_loss + max((constant_loss - initial_loss) / 2, MIN_SHARP_INCREASE)
    steps = [unpruned]
    stop_index = sharp_index = None
    for index, step in enumerate(pruner.prune_weights(unpruned), 1):
        steps.append(step)
        if progress is not None:
            progress(index, max_steps)
        stop_index = find_stopping_step([step.after_retraining.control for step in steps])
        if sharp_index is None and step.after_retraining.training >= sharp_threshold:
            sharp_index = index
        if index == max_steps or (stop_index is not None and sharp_index is not None):
            break
    return steps, stop_index, sharp_index


def _find_best_constant(dataset: Dataset) -> tuple[float, float]:
    """Return the constant output (1 or −1) with the lower hard loss, and that loss."""
    losses = {
        sign: dataset.compute_hard_loss(np.full(len(dataset.signs), sign)) for sign in (-1.0, 1.0)
    }
    best_sign = min(losses, key=losses.__getitem__)
    return best_sign, losses[best_sign]


def _score_baselines(
    problem: Problem, datasets: Mapping[str, Dataset], seed: int
) -> dict[str, Score]:
    """Score the models that the article is compared with. They see only the training samples."""

    def score_rule(
        name: str, n_weights: int | None, predict: Callable[[pd.DataFrame], np.ndarray]
    ) -> Score:
        outputs = {split: predict(X) for split, (X, _) in problem.splits.items()}
        return _compute_score(name, n_weights, outputs, datasets, problem)

    negative_class, positive_class = problem.costs
    # A plain MLP, like the article's network.
    model = PrunedMLPClassifier(
        max_interaction_order=None, costs=dict(problem.costs), random_state=seed
    )
    model.fit(*problem.splits["training"])
    sign, _ = _find_best_constant(datasets["training"])
    constant_name = f'Constant, "{positive_class if sign > 0 else negative_class}"'
    scores = {
        "secateur": score_rule(
            "Secateur's pruned MLP", model.n_weights_, lambda X: model.predict(X) == positive_class
        ),
        "constant": score_rule(constant_name, None, lambda X: np.full(len(X), sign)),
    }
    if problem.bayes_rule is not None:
        scores["ideal"] = score_rule("Bayes rule", None, problem.bayes_rule)
    return scores


def _compute_score(
    name: str,
    n_weights: int | None,
    outputs: Mapping[str, np.ndarray],
    datasets: Mapping[str, Dataset],
    problem: Problem,
    chosen_by_control: bool = False,
) -> Score:
    losses = {split: data.compute_hard_loss(outputs[split]) for split, data in datasets.items()}
    costs = datasets["control"].costs
    is_misclassified = datasets["control"].find_misclassified(outputs["control"])
    # The delta method for a ratio of two sums.
    standard_error = np.linalg.norm(costs * (is_misclassified - losses["control"])) / costs.sum()
    mean_cost = float(np.mean(costs * is_misclassified)) * min(problem.costs.values())
    margin = Z_95 * float(standard_error)
    return Score(name, n_weights, losses, margin, mean_cost, chosen_by_control)
