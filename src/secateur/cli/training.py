"""What `fit` and `select` share: the options, and the steps from a file to a saved model."""

from __future__ import annotations  # so that `--help` does not resolve the lazy imports

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cyclopts import Parameter
lazy import distributed
lazy import joblib

from secateur.cli.console import print_message, show_progress
from secateur.cli.costs import parse_costs
from secateur.cli.messages import current_invocation
from secateur.cli.option_types import Jobs, PositiveInt, Repeated, Seed
from secateur.cli.options import FileOptions
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value
lazy from secateur.cli.outputs import check_output_directory, save_outputs
lazy from secateur.data.training_table import TrainingTable, read_test_table, read_training_table
lazy from secateur.evaluation.comparison import Comparison
lazy from secateur.evaluation.dataset import LabelledRows
lazy from secateur.evaluation.nested_cross_validation import compare_models
lazy from secateur.feature_selection.selector import SaliencySelector
lazy from secateur.mlp.classifier import PrunedMLPClassifier
lazy from secateur.mlp.estimator import PrunedMLP
lazy from secateur.mlp.regressor import PrunedMLPRegressor
lazy from secateur.mlp.scorecard import ScorecardClassifier
lazy from secateur.report.pages.model import build_model_blocks
lazy from secateur.report.pages.selection import build_selection_blocks

DASK_TIMEOUT_SECONDS = 10


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """How to train.

    Parameters
    ----------
    target
        The column to predict: a name, a position from 1, or "last".
    cost
        CLASS=N, the cost of misclassifying a row of that class; others cost 1. May be repeated.
    max_weights
        A limit on the number of weights. By default, validation chooses up to 150.
    max_features
        A limit on the number of columns that the model reads.
    max_interaction_order
        A limit on the columns that one hidden unit reads: 1 for an additive model, 2, 3, ... or
        "none". With "auto", validation chooses.
    scorecard
        Fit a points scorecard to a target with two classes, instead of a network.
    loss
        The loss for a numeric target.
    drop
        A column to exclude from the inputs. May be repeated.
    require
        A column that is never excluded as an identifier, nor pruned. May be repeated.
    weight
        A column of row weights, such as counts.
    time
        A column of dates or numbers. Every validation then uses later rows than its training.
    shuffle
        Use shuffled folds even if neighboring dates have similar targets.
    group
        A column, such as a patient, whose rows stay on one side of every split.
    increasing
        A column in which the prediction must be non-decreasing. May be repeated.
    decreasing
        A column in which the prediction must be non-increasing. May be repeated.
    test
        A table on which to score the saved model, instead of cross-validation.
    out
        The output directory, for model.safetensors and report.html.
    seed
        The random seed. The same seed gives the same model.
    jobs
        The number of cores to use, or -1 for all.
    dask
        The address of a Dask scheduler, to run folds and restarts on its cluster.
    json
        Print one JSON object instead of the table.
    """

    target: str
    cost: Repeated = ()
    max_weights: PositiveInt | None = None
    max_features: PositiveInt | None = None
    max_interaction_order: Literal["auto", "none"] | PositiveInt = "auto"
    scorecard: bool = False
    loss: Literal["auto", "squared_error", "huber", "poisson", "gamma", "tweedie"] = "auto"
    drop: Repeated = ()
    require: Repeated = ()
    weight: str | None = None
    time: str | None = None
    shuffle: bool = False
    group: str | None = None
    increasing: Repeated = ()
    decreasing: Repeated = ()
    test: Path | None = None
    out: Path = Path("secateur-out")
    seed: Seed = 0
    jobs: Jobs = -1
    dask: str | None = None
    json: bool = False


def read_tables(
    path: Path, options: TrainingOptions, reading: FileOptions
) -> tuple[TrainingTable, LabelledRows | None]:
    """Check the output directory, and return the training table and the test rows, if any."""
    if options.time and options.shuffle:
        raise InputError("--time and --shuffle are mutually exclusive: pass one.")
    check_output_directory(options.out, [path, options.test])
    read_options = reading.to_read_options()
    training = read_training_table(
        path,
        options.target,
        read_options,
        options.drop,
        weight=options.weight,
        group=options.group,
        time=options.time,
        force_classes=bool(options.cost),
    )
    test = read_test_table(options.test, training, read_options) if options.test else None
    return training, test


def make_estimator(training: TrainingTable, options: TrainingOptions) -> PrunedMLP:
    """Return the unfitted estimator that the options describe."""
    increasing = {training.resolve_feature(name, "increasing"): 1 for name in options.increasing}
    decreasing = {training.resolve_feature(name, "decreasing"): -1 for name in options.decreasing}
    if both := increasing.keys() & decreasing.keys():
        raise InputError(
            f"{format_list(sorted(both))} is both --increasing and --decreasing: choose one."
        )
    required = [training.resolve_feature(name, "require") for name in options.require]
    return _create_estimator(training, options).set_params(
        max_weights=options.max_weights,
        max_features=options.max_features,
        required_features=required or None,
        monotonic_cst=increasing | decreasing or None,
        random_state=options.seed,
        n_jobs=options.jobs,
    )


def _create_estimator(training: TrainingTable, options: TrainingOptions) -> PrunedMLP:
    target = quote_value(training.roles.target)
    order = None if options.max_interaction_order == "none" else options.max_interaction_order
    if options.scorecard and (n_values := training.y.nunique()) != 2:
        raise InputError(f"--scorecard requires two classes, but {target} has {n_values:,} values.")
    if not training.is_classification:
        return PrunedMLPRegressor(loss=options.loss, max_interaction_order=order)
    if options.loss != "auto":
        raise InputError(f"--loss requires a numeric target, but {target} contains classes.")
    costs = parse_costs(options.cost, training.y.unique().tolist()) or None
    if not options.scorecard:
        return PrunedMLPClassifier(costs=costs, max_interaction_order=order)
    if order not in ("auto", 1):
        raise InputError("A scorecard has no interactions: remove --max-interaction-order.")
    return ScorecardClassifier(costs=costs)


def run_comparison(
    training: TrainingTable,
    test: LabelledRows | None,
    options: TrainingOptions,
    selector: SaliencySelector | None = None,
) -> Comparison:
    """Fit and score the model, with a progress bar."""
    estimator = make_estimator(training, options)
    rows = training.rows
    with _use_dask_cluster(options.dask), show_progress("Training and pruning") as progress:
        return compare_models(
            estimator,
            rows.X,
            rows.y,
            sample_weight=rows.sample_weight,
            groups=rows.groups,
            time=options.time and training.names.resolve_column(options.time),
            shuffle=options.shuffle,
            dropped=training.dropped,
            test=test,
            selector=selector,
            seed=options.seed,
            n_jobs=None if options.dask else options.jobs,  # Dask distributes the inner folds
            progress=progress,
        )


def save_comparison(
    comparison: Comparison, training: TrainingTable, path: Path, options: TrainingOptions
) -> None:
    """Write the model file and the report of a fit on the file at `path`."""
    model, X = comparison.model, training.X
    if model.monotonic_cst and (classes := model.predictor_.classes) is not None:
        print_message(f"The constraints are on the probability of {quote_value(classes[1])}.")
    title, blocks = f"{training.roles.target} in {path.name}", []
    if (selector := comparison.selector) is not None:
        title, blocks = f"Columns for {title}", build_selection_blocks(selector)
        X = X.loc[:, selector.get_support()]
    invocation = current_invocation.get()
    blocks += build_model_blocks(
        replace(comparison, warnings=[]),  # `messages` has them, with flags for parameters
        X,
        training.y,
        sample_weight=training.rows.sample_weight,
        messages=invocation.warnings,
        notes=invocation.notes,
        command=invocation.command,
        seed=options.seed,
        data_paths=[path, options.test] if options.test else [path],
    )
    save_outputs(options.out, model, title, blocks)


@contextmanager
def _use_dask_cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        client = distributed.Client(address, timeout=DASK_TIMEOUT_SECONDS)
    except ImportError as error:
        raise InputError("--dask requires Dask: install secateur[dask].") from error
    except OSError as error:
        raise OSError(f"No Dask scheduler responds at {address}: check the address.") from error
    with client, joblib.parallel_config(backend="dask"):
        yield
