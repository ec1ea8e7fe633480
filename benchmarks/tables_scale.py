"""`secateur fit` on a million rows, and the start-up time of `secateur --help`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SECATEUR, measure_call, print_table, time_call

from secateur.data.csv_writer import write_csv


def write_table(path: Path, n_rows: int) -> None:
    """Write 40 columns of numbers, 10 of categories, and a class that depends on eight."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 40)).round(3)).add_prefix("n")
    codes = rng.integers(8, size=(10, n_rows))
    signal = X.n0 * X.n1 + np.sin(2 * X.n2) + X.n3.abs() - X.n4 + X.n5 / 2 + (codes[0] > codes[1])
    for index, column in enumerate(codes):
        X[f"c{index}"] = pd.Categorical.from_codes(column, list("abcdefgh"))
    X["y"] = (signal + rng.logistic(size=n_rows) > 1).astype(int)
    write_csv(X, path)


def run_command(*command: object) -> float:
    """Run a command to completion, and return its peak memory in GB."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), **quiet).pid, 0)
    assert status == 0, command
    return usage.ru_maxrss / 1e6


def time_fits():
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory) / "table.csv"
        for n_rows in (1000, 1_000_000):
            # In a process of its own, since a child's peak memory starts at its parent's.
            run_command(sys.executable, __file__, table, n_rows)
            fit = measure_call(
                lambda: run_command(SECATEUR, "fit", table, "--target", "y", "--out", directory)
            )
            yield [f"{n_rows:,}", fit.format_times(), f"{fit.result:.2f}"]


if __name__ == "__main__" and len(sys.argv) == 3:
    write_table(Path(sys.argv[1]), int(sys.argv[2]))
elif __name__ == "__main__":
    print_table(
        "`secateur fit` on a CSV of 50 columns",
        ["Rows", "Wall-clock / CPU seconds", "Peak GB"],
        time_fits(),
    )
    help_seconds = time_call(lambda: run_command(SECATEUR, "--help"), 5)[1]
    import_seconds = time_call(lambda: run_command(sys.executable, "-c", "import sklearn"), 5)[1]
    print_table(
        "Seconds to start",
        ["`secateur --help`", "`import sklearn`", "Ratio"],
        [[help_seconds, import_seconds, help_seconds / import_seconds]],
    )
