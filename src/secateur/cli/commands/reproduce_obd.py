"""`secateur reproduce obd`."""

from json import dumps
from pathlib import Path

from secateur.cli.console import print_message, print_result, print_table, show_progress
from secateur.cli.costs import parse_costs
from secateur.cli.option_types import Repeated, Seed
from secateur.cli.options import FileOptions
from secateur.utils.atomic_write import check_output_path
from secateur.utils.errors import InputError
lazy from secateur.articles import obd, obd_data, obd_results
lazy from secateur.cli.outputs import REPORT_FILE_NAME
lazy from secateur.data.training_table import read_training_table
lazy from secateur.report.pages.html import write_page

MAX_PRINTED_STEPS = 30


def reproduce_obd(
    *,
    data: Path | None = None,
    target: str = "last",
    cost: Repeated = (),
    drop: Repeated = (),
    out: Path = Path("secateur-out"),
    seed: Seed = 0,
    json: bool = False,
    reading: FileOptions = FileOptions(),  # noqa: B008 (frozen)
) -> None:
    """Optimal Brain Damage, on two Gaussians or a two-class table.

    Parameters
    ----------
    data
        A table with two classes. Without one, two Gaussians are drawn, as classes 1 and 2.
    target
        The target column: a name, a number from 1, or "last".
    cost
        CLASS=N, the misclassification cost of that class; the other class costs 1.
    drop
        A column to exclude. May be repeated.
    out
        The output directory for report.html.
    seed
        The seed of the split and of the initial weights.
    json
        Print one JSON object instead of the tables.
    """
    report_path = out / REPORT_FILE_NAME
    check_output_path(report_path, [data])
    if data is not None:
        table = read_training_table(data, target, reading.to_read_options(), drop)
        costs = parse_costs(cost, table.y.unique().tolist())
        problem = obd_data.split_table(data.name, table.X, table.y, costs, seed)
    elif target != "last" or drop or reading != FileOptions():
        raise InputError("--target, --drop and the file options require a table in --data.")
    else:
        problem = obd_data.two_gaussians(parse_costs(cost, obd_data.GAUSSIAN_CLASSES), seed)

    with show_progress("Pruning and retraining") as progress:
        experiment = obd.run(problem, seed, progress)
    write_page(report_path, obd_results.TITLE, obd_results.build_page_blocks(experiment))
    if json:
        print(dumps(obd_results.serialize_experiment(experiment)))
    else:
        _print_experiment(experiment)
    print_message(f"Saved {report_path}, with the plots and every pruning step.")


def _print_experiment(experiment: obd.Experiment) -> None:
    step_count = min(experiment.stop_index or MAX_PRINTED_STEPS, MAX_PRINTED_STEPS)
    if step_count == experiment.stop_index:
        steps = "Pruning steps up to the stop"
    else:
        steps = f"The first {step_count} pruning steps"
    tables = {
        f"{steps}, after retraining (from -1 is a bias):": obd_results.build_weight_table(
            experiment, step_count
        ),
        "Columns removed by their summed saliency:": obd_results.build_feature_table(experiment),
        obd_results.describe_setup(experiment): obd_results.build_score_table(experiment),
    }
    for title, table in tables.items():
        print_result(title)
        print_table(table.header, table.rows)
    print_result(obd_results.describe_scores(experiment))
