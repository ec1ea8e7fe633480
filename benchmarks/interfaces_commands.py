"""CPU seconds on one thread for every command, imports included, on a small and a large input.

Arguments select the commands, as in `interfaces_commands.py fit predict`; one that reads a model
needs `fit` too. `VARIANTS` run on the large input only with `--full`.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import IS_FULL_RUN, SECATEUR, measure_call, print_table, select_names
from synthetic import make_claims, make_orders, make_strokes, write_language_model

from secateur.data.csv_writer import write_csv


class Size(NamedTuple):
    n_rows: int
    n_numbers: int
    model_width: int


SMALL = Size(2000, 17, 64)
LARGE = Size(200_000, 47, 256)  # ten times a typical table of 20,000 rows
ONE_THREAD = dict.fromkeys(("LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
MODEL = "secateur-out/model.safetensors"
FIT_RISK = "fit claims.csv --target risk --drop claims --out risk"
PRUNE = "prune language-model --calibration text.txt --length 64"
COMMANDS = (
    "fit orders.csv --target size --drop spend",
    f"predict {MODEL} orders.csv",
    f"predict {MODEL} orders.csv --reasons 3",
    f"predict {MODEL} claims.csv --keep id --reasons 3 --reasons-for S",
    f"predict {MODEL} orders.csv --out predictions.xlsx",
    f"evaluate {MODEL} test.csv --target size",
    f"evaluate {MODEL} test.csv --target size --out evaluation",
    f"resize {MODEL} --max-weights 20 --out resized",
    f"export {MODEL} model.c",
    f"export {MODEL} model.onnx",
    f"export {MODEL} model.sql --dialect duckdb --reasons-for S",
    "select orders.csv --target size --drop spend --out selected",
    "rbm strokes.npy --out rbm",
    f"{PRUNE} --sparsity 0.5 --out pruned",
)
VARIANTS = (
    "fit orders.csv --target spend --drop size --out spend",
    f"{FIT_RISK} --scorecard",
    "fit orders.csv --target size --drop spend --test test.csv --out tested",
    f"{FIT_RISK} --time ordered",
    f"{FIT_RISK} --max-interaction-order 2 --max-features 5 --require channel",
    "fit claims.csv --target claims --drop risk --weight exposure --loss poisson --out claims",
    "rbm orders.csv --drop ordered --out rbm",
    f"{PRUNE} --flops-reduction 0.3 --out shrunk",
    f"{PRUNE} --shrink 0.3 --steps 0 --out exported --onnx exported.onnx",
)
COMMANDS_WITHOUT_DATA = "--version", "demo", "reproduce obd", "reproduce rbm"
ALL_COMMANDS = COMMANDS + VARIANTS + COMMANDS_WITHOUT_DATA
SELECTED_NAMES = select_names({command.split()[0] for command in ALL_COMMANDS})
failed_commands: list[str] = []


def is_selected(command: str) -> bool:
    return command.split()[0] in SELECTED_NAMES


def write_inputs(directory: Path, size: Size) -> None:
    write_csv(make_orders(size.n_rows, size.n_numbers), directory / "orders.csv")
    write_csv(make_orders(size.n_rows, size.n_numbers, seed=2), directory / "test.csv")
    write_csv(make_claims(size.n_rows, size.n_numbers), directory / "claims.csv")
    np.save(directory / "strokes.npy", make_strokes(size.n_rows).astype(np.uint8))
    if is_selected(PRUNE):
        write_language_model(directory, size.model_width)


def time_command(command: str, directory: Path, cache_directory: Path) -> str:
    measurement = measure_call(
        lambda: subprocess.run(
            [SECATEUR, *shlex.split(command)],
            cwd=directory,
            env=os.environ | ONE_THREAD | {"NUMBA_CACHE_DIR": str(cache_directory)},
            capture_output=True,
            text=True,
        )
    )
    if measurement.result.returncode:
        print(measurement.result.stderr, file=sys.stderr)
        failed_commands.append(command)
        return "failed"
    return f"{measurement.cpu_seconds:.1f}"


def measure_commands(root: Path) -> Iterator[list[str]]:
    small, large, cache = root / "small", root / "large", root / "compiled"
    write_inputs(small, SMALL)
    write_inputs(large, LARGE)
    for command in filter(is_selected, ALL_COMMANDS):
        compiled_kernels = set(cache.rglob("*.nbc"))
        compiling_times, small_times = "", time_command(command, small, cache)
        if set(cache.rglob("*.nbc")) != compiled_kernels:
            compiling_times, small_times = small_times, time_command(command, small, cache)
        has_large_run = command in COMMANDS or (IS_FULL_RUN and command in VARIANTS)
        large_times = time_command(command, large, cache) if has_large_run else ""
        yield [f"`{command}`", compiling_times, small_times, large_times]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        header = ["Command", "Small, compiling", "Small", "Large"]
        print_table("Commands: CPU seconds", header, measure_commands(Path(root)))
    if failed_commands:
        sys.exit(f"Failed: {failed_commands}")
