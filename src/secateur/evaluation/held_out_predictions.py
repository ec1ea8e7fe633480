"""Predictions of a network and its baselines, for a test set or in the outer folds."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched

import numpy as np
from joblib import effective_n_jobs

from secateur.evaluation.baselines import fit_baselines
from secateur.evaluation.dataset import (
    Dataset,
)
from secateur.evaluation.outer_splits import OuterSplit
from secateur.evaluation.procedure import Procedure, predict_with_all
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.splitting import Fold
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.errors import DataWarning, InputError
from secateur.utils.parallel import limit_blas_threads, run_parallel

MAX_SIZE_CURVE_ROWS = 20_000  # per fold; bounds the time and memory of the metric by size
MAX_PARALLEL_CELLS = 5_000_000  # larger tables run one outer fold at a time, to bound memory


@dataclass(frozen=True)
class FoldPredictions:
    """The predictions for the held-out rows of one fold."""

    by_model: dict[str, np.ndarray]
    by_size: list[np.ndarray]  # of every `size_stride`-th row
    size_stride: int


@dataclass(frozen=True)
class HeldOutEvaluator:
    """Produces held-out predictions, from the test set or from the outer folds."""

    data: Dataset
    split: OuterSplit
    test: Dataset | None
    classes: np.ndarray | None
    n_jobs: int | None
    advance_progress: Callable[[], None]

    def predict_models(
        self,
        procedure: Procedure,
        final_model: PrunedMLP,
        final_predictors: dict[str, Predictor],
        sizes: list[int],
        seed: int,
    ) -> list[FoldPredictions]:
        """Return each fold's predictions of the four models, and of the pruned one at `sizes`."""
        if self.test:
            return [self._predict_fold(final_model, final_predictors, sizes, self.test.X)]

        def evaluate_fold(
            procedure: Procedure, training: Dataset, X: InputTable
        ) -> FoldPredictions:
            model = procedure.fit(training).estimator
            training_set = procedure.make_training_set(training)
            predictors = collect_predictors(model, training_set, training.y, seed)
            return self._predict_fold(model, predictors, sizes, X)

        return self._run_folds(evaluate_fold, procedure)

    def predict_without(self, procedure: Procedure, excluded: list[str]) -> np.ndarray | None:
        """Return the predictions without the `excluded` columns, or None if no input remains."""
        names = self.data.X.names
        indices = [index for index, name in enumerate(names) if name not in excluded]
        if self.data.schema.input_values.keys().isdisjoint(indices):
            return None

        def evaluate_fold(procedure: Procedure, training: Dataset, X: InputTable) -> np.ndarray:
            labelled = replace(training.X, data=training.X.frame)  # so that no label shifts
            reduced = replace(training, X=labelled.select_columns(indices))
            predictor = procedure.fit(reduced).estimator.predictor_
            return predict_with_all([predictor], X, names, self.classes)[0]

        if self.test:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                return evaluate_fold(procedure, self.data, self.test.X)
        return np.concatenate(self._run_folds(evaluate_fold, procedure))

    def _predict_fold(
        self, model: PrunedMLP, predictors: dict[str, Predictor], sizes: list[int], X: InputTable
    ) -> FoldPredictions:
        predict = partial(predict_with_all, names=self.data.X.names, classes=self.classes)
        by_model: dict[str, np.ndarray] = {}
        for names in (("pruned", "unpruned"), ("linear", "constant")):
            by_model |= dict(zip(names, predict([predictors[n] for n in names], X), strict=True))
        path_sizes = model.path_["n_weights"].to_numpy()
        stage_indices = [np.argmax(path_sizes <= max(size, path_sizes[-1])) for size in sizes]
        stages = [model.get_stage_predictor(int(index)) for index in stage_indices]
        stride = math.ceil(len(X) / MAX_SIZE_CURVE_ROWS)
        by_size = predict(stages, X.take_rows(np.arange(0, len(X), stride)))
        return FoldPredictions(by_model, by_size, stride)

    def _run_folds[T](
        self, evaluate_fold: Callable[[Procedure, Dataset, InputTable], T], procedure: Procedure
    ) -> list[T]:
        folds, data = self.split.folds, self.data
        n_threads = effective_n_jobs(self.n_jobs) if self.n_jobs else 1
        is_small = len(data.y) * len(data.X.labels) <= MAX_PARALLEL_CELLS
        n_workers = min(n_threads, len(folds)) if is_small else 1
        # Folds in an incomplete last round share the threads that would otherwise be idle.
        round_sizes = [
            len(batch) for batch in batched(folds, n_workers, strict=False) for _ in batch
        ]

        def run_fold(fold: Fold, round_size: int) -> T:
            own_procedure = procedure
            if n_workers > 1:
                own_procedure = procedure.copy_with_n_jobs(math.ceil(n_threads / round_size))
            training = data.take_rows(fold.train_mask)
            try:
                result = evaluate_fold(
                    own_procedure, training, data.X.take_rows(fold.validation_mask)
                )
            except InputError as error:
                raise InputError(
                    f"An outer fold has only {fold.train_mask.sum():,} rows to train on: add rows, "
                    f"groups or rows of the rarest class, or pass `test`. ({error})"
                ) from error
            self.advance_progress()
            return result

        # The final fit has reported on the data, and a fold would repeat it with other counts.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            if n_workers == 1:
                return list(map(run_fold, folds, round_sizes, strict=True))
            return run_parallel(run_fold, zip(folds, round_sizes, strict=True), n_workers)


def collect_predictors(
    model: PrunedMLP, data: TrainingSet, y: np.ndarray, seed: int
) -> dict[str, Predictor]:
    """Return the pruned and the unpruned network of `model`, and baselines fitted on `data`."""
    with limit_blas_threads():
        baselines = fit_baselines(data, y, np.random.default_rng(seed))
    return {"pruned": model.predictor_, "unpruned": model.get_stage_predictor(0)} | baselines
