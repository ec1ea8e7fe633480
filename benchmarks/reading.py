"""Reading and writing a million rows × 50 columns: time and peak memory, beside pandas."""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from harness import measure_call, print_table

from secateur.data.csv_writer import write_csv
from secateur.data.table import read_table

N_ROWS = 1_000_000


def make_files(directory: Path) -> None:
    """Write 40 numeric columns, 9 categorical ones and one of dates, in three formats."""
    rng = np.random.default_rng(0)
    numbers = np.where(
        rng.random((40, N_ROWS)) < 0.01, np.nan, rng.normal(0, 100, (40, N_ROWS)).round(4)
    )
    frame = pd.DataFrame({f"x{i}": column for i, column in enumerate(numbers)})
    for i in range(9):
        names = [f"kind {k}" for k in range(20)]
        frame[f"c{i}"] = pd.Categorical.from_codes(rng.integers(20, size=N_ROWS), names)
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(2000, size=N_ROWS)
    write_csv(frame, directory / "plain.csv")
    plain = (directory / "plain.csv").read_bytes()
    (directory / "european.csv").write_bytes(plain.translate(bytes.maketrans(b",.", b";,")))
    frame.to_parquet(directory / "table.parquet")


def make_predictions() -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(0).random((N_ROWS, 2))).assign(prediction="good")


JOBS = {
    "`read_table`, CSV": lambda directory: read_table(directory / "plain.csv"),
    "`read_table`, CSV with decimal commas": lambda directory: read_table(
        directory / "european.csv"
    ),
    "`read_table`, 10 of the CSV's columns": lambda directory: read_table(
        directory / "plain.csv", kinds={f"x{i}": "number" for i in range(10)}
    ),
    "`read_table`, Parquet": lambda directory: read_table(directory / "table.parquet"),
    "`pandas.read_csv`": lambda directory: pd.read_csv(directory / "plain.csv"),
    "`write_csv`, 3 columns": lambda directory: write_csv(
        make_predictions(), directory / "out.csv"
    ),
    "`DataFrame.to_csv`, 3 columns": lambda directory: make_predictions().to_csv(
        directory / "out.csv", index=False
    ),
}


def measure_job(job: str, directory: Path) -> tuple[str, ...]:
    measurement = measure_call(lambda: JOBS[job](directory))
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        job,
        f"{measurement.seconds:.1f}",
        f"{measurement.cpu_seconds:.1f}",
        f"{peak_gigabytes:.1f}",
    )


if __name__ == "__main__":
    # A fresh process for each job, so that each has its own peak.
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        pool.submit(make_files, Path(name)).result()
        rows = pool.map(measure_job, JOBS, [Path(name)] * len(JOBS))
        print_table(
            "A million rows × 50 columns", ["Job", "Seconds", "CPU seconds", "Peak GB"], rows
        )
