"""`secateur demo`."""

import shlex
from pathlib import Path

lazy from sklearn.datasets import load_breast_cancer

from secateur.cli.commands.demo_rbm import run_rbm_demo
from secateur.cli.console import print_message
from secateur.cli.main import app
lazy from secateur.data.csv_writer import write_csv


def demo(*, out: Path = Path("secateur-out")) -> None:
    """Prune a network and train a sparse RBM, on built-in data.

    Parameters
    ----------
    out
        The output directory, for the table, the models and their reports.
    """
    dataset = load_breast_cancer(as_frame=True)
    table = out / "tumours.csv"
    write_csv(dataset.data.assign(diagnosis=dataset.target_names[dataset.target]), table)
    print_message("The first run compiles the kernels, which takes some seconds more.\n")
    arguments = ["fit", str(table), "--target", "diagnosis", "--cost", "malignant=5"]
    arguments += ["--max-weights", "20", "--out", str(out)]
    print_message(f"$ secateur {shlex.join(arguments)}")
    app(arguments, exit_on_error=False, print_error=False)
    print_message("")
    run_rbm_demo(out)
