"""Nested cross-validation of a pruned network and its baselines.

The scored rows take no part in training or in any choice: each outer fold repeats the whole fit.
"""

import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from secateur.evaluation.comparison import Comparison, Leak, ModelEvaluation
from secateur.evaluation.dataset import (
    Dataset,
    LabelledRows,
    collect_date_columns,
    prepare_training_set,
)
from secateur.evaluation.held_out_predictions import (
    FoldPredictions,
    HeldOutEvaluator,
    collect_predictors,
)
from secateur.evaluation.intervals import Estimate
from secateur.evaluation.leakage import find_leaks
from secateur.evaluation.metrics import compute_metrics
from secateur.evaluation.outer_splits import OuterSplit, make_outer_folds, make_test_split
from secateur.evaluation.overlap import prepare_test_set
from secateur.evaluation.procedure import Procedure
from secateur.feature_selection.selector import SaliencySelector
from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.schema import warn_about_data
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.errors import DataWarning
from secateur.utils.formatting import quote_value
from secateur.utils.progress import ProgressCallback, make_progress_counter

N_SCORED_SIZES = 10


def compare_models(
    estimator: PrunedMLP,
    X: TableLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    time: Hashable | None = None,
    shuffle: bool = False,
    dropped: Sequence[Hashable] = (),
    test: LabelledRows | tuple[TableLike, ArrayLike] | None = None,
    selector: SaliencySelector | None = None,
    fitted: PrunedMLP | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Comparison:
    """Fit `selector` and `estimator` on all rows, and score them on `test` or in outer folds.

    `time` labels the column to validate forward by. Without it, a date column may call for forward
    outer folds, unless `shuffle`. The `dropped` columns are not inputs, but can define entities or
    time. `fitted` replaces the fit on all rows. `n_jobs` threads run the outer folds.
    """
    training_rows = LabelledRows(X, y, sample_weight, groups)
    time_column = None
    messages: list[str] = []
    with _record_warnings(messages):
        data = prepare_training_set(estimator, training_rows, dropped, time)
        if time is not None:
            table = InputTable.from_input(X)
            time_column = table.names[table.find_columns([time])[0]]
        procedure = Procedure.from_estimator(estimator, selector, data.X)
        training_set = procedure.make_training_set(data)
        classes = training_set.target.classes
        test_set = test and prepare_test_set(data, training_rows, LabelledRows(*test))
        if test_set:
            split = make_test_split(test_set, classes)
        else:
            dates = {} if shuffle else collect_date_columns(X, data, dropped)
            split = make_outer_folds(data, training_set, time_column, dates, seed)
        relations = _find_leak_relations(data, training_set, split.time_column or time_column)

    n_fits = (1 + bool(relations)) * len(split.folds) + 1 + bool(relations and test_set)
    advance_progress = make_progress_counter(progress, n_fits)
    with _record_warnings(messages):
        final = procedure.fit(data) if fitted is None else Procedure(fitted, None)
    advance_progress()
    model = final.estimator
    sizes = _select_sizes(model)
    predictors = collect_predictors(model, training_set, data.y, seed)
    evaluator = HeldOutEvaluator(data, split, test_set, classes, n_jobs, advance_progress)
    folds = evaluator.predict_models(procedure, model, predictors, sizes, seed)

    costs = model.predictor_.costs
    entries = {}
    for name, predictor in predictors.items():
        # A saved constant has the constant's score, even if some folds found a network.
        source = name if predictor.used_columns else "constant"
        predictions = np.concatenate([fold.by_model[source] for fold in folds])
        scores = compute_metrics(split.rows, predictions, costs)
        n_weights, n_columns = predictor.network.n_weights, len(predictor.used_columns)
        entries[name] = ModelEvaluation(n_weights, n_columns, predictions, scores)
    metric = next(iter(entries["pruned"].scores))

    leaks = []
    if relations:
        reduced_predictions = evaluator.predict_without(procedure, list(relations))
        scores = entries["constant"].scores
        if reduced_predictions is not None:
            scores = compute_metrics(split.rows, reduced_predictions, costs)
        leaks = [Leak(name, relation, scores) for name, relation in relations.items()]
    weights = split.rows.weights
    return Comparison(
        model=model,
        selector=final.selector,
        entries=entries,
        y_true=split.rows.y_true,
        sample_weight=None if (weights == 1).all() else weights,
        fold_ids=split.rows.fold_ids,
        split=split.split_type,
        method=split.description,
        size_metric=metric,
        size_scores=_score_sizes(sizes, folds, split, costs, metric),
        leaks=leaks,
        warnings=list(dict.fromkeys(messages)),
    )


@contextmanager
def _record_warnings(messages: list[str]) -> Iterator[None]:
    """Append each `DataWarning` of the block to `messages`, and emit all warnings afterward."""
    try:
        with warnings.catch_warnings(record=True, action="always", category=DataWarning) as records:
            yield
    finally:
        for record in records:
            if issubclass(record.category, DataWarning):
                messages.append(str(record.message))
            warnings.warn_explicit(record.message, record.category, record.filename, record.lineno)


def _find_leak_relations(
    data: Dataset, training_set: TrainingSet, time_column: str | None
) -> dict[str, str]:
    """Warn about each input that is suspected of leakage, and return its relation to the target."""
    names = data.X.names
    inputs = data.schema.input_values
    columns = {names[i]: values for i, values in inputs.items() if names[i] != time_column}
    target = training_set.target
    relations = find_leaks(columns, target.values, target.classes is not None)
    for name, relation in relations.items():
        warn_about_data(
            f"Possible target leakage: column {quote_value(name)} {relation}. If it is not known "
            "at prediction time, `drop` it."
        )
    return dict(relations)


def _select_sizes(model: PrunedMLP) -> list[int]:
    """Return the model's own size and others on its path, about evenly spaced on a log scale."""
    sizes = model.path_["n_weights"].to_numpy()
    log_sizes = np.log1p(sizes)
    targets = np.linspace(log_sizes[-1], log_sizes[0], N_SCORED_SIZES)
    nearest = np.abs(np.subtract.outer(targets, log_sizes)).argmin(axis=1)
    return np.union1d(sizes[nearest], sizes[model.step_]).tolist()


def _score_sizes(
    sizes: list[int],
    folds: list[FoldPredictions],
    split: OuterSplit,
    costs: np.ndarray | None,
    metric: str,
) -> list[tuple[int, Estimate]]:
    indices = [
        np.flatnonzero(split.rows.fold_ids == fold_id)[:: fold.size_stride]
        for fold_id, fold in enumerate(folds)
    ]
    rows = split.rows.take_rows(np.concatenate(indices))
    size_scores = []
    for index, size in enumerate(sizes):
        predictions = np.concatenate([fold.by_size[index] for fold in folds])
        if score := compute_metrics(rows, predictions, costs).get(metric):
            size_scores.append((size, score))
    return size_scores
