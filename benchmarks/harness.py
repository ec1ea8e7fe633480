"""Shared benchmark helpers: inputs, command-line selection, timing and Markdown tables."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

lazy from numba.core.event import install_timer

SECATEUR = Path(sys.executable).with_name("secateur")
REPOSITORY = Path(__file__).resolve().parents[1]
IS_FULL_RUN = "--full" in sys.argv  # adds the slow peers, variants and seeds
MAX_COMPILING_FRACTION = 0.05  # below the noise of a timing


@dataclass(frozen=True)
class Measurement[T]:
    result: T
    seconds: float
    cpu_seconds: float  # summed over threads and finished child processes

    def format_times(self) -> str:
        return f"{self.seconds:.3g} / {self.cpu_seconds:.3g}"


def skip_benchmark(reason: str) -> NoReturn:
    print(f"Skipped: {reason}.")
    sys.exit()


def get_data_path(name: str) -> Path:
    """Return a file of the public data directory, or skip the benchmark if it is absent."""
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        skip_benchmark(f"../shared/data/{name} is absent")
    return path


def list_photographs() -> list[Path]:
    """Return the JPEG files of the directory IMAGENET_SAMPLES in name order, or skip."""
    if not (directory := os.environ.get("IMAGENET_SAMPLES")):
        skip_benchmark("set IMAGENET_SAMPLES to a clone of EliSchwartz/imagenet-sample-images")
    return sorted(Path(directory).glob("*.jp*g", case_sensitive=False))


def select_names(names: Iterable[str], default: Iterable[str] | None = None) -> list[str]:
    """Return the names on the command line, or else `default`, which `--full` extends to all."""
    names = list(names)
    fallback = names if default is None or IS_FULL_RUN else list(default)
    return [name for name in names if name in sys.argv] or fallback


def select_benchmarks[T: Callable](*choices: T, slow: Sequence[T] = ()) -> list[T]:
    """Apply `select_names` to functions. Those in `slow` run only by name or with `--full`."""
    functions = {function.__name__: function for function in (*choices, *slow)}
    default = [function.__name__ for function in choices]
    return [functions[name] for name in select_names(functions, default)]


def get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_call[T](function: Callable[[], T], repeats: int = 1) -> Measurement[T]:
    """Return the fastest of `repeats` calls. One slowed by Numba's compiler is discarded."""
    measurements = []
    while len(measurements) < repeats:
        compiling_seconds = []
        with install_timer("numba:compile", compiling_seconds.append):
            start, cpu_start = time.perf_counter(), get_cpu_seconds()
            result = function()
            seconds, cpu_seconds = time.perf_counter() - start, get_cpu_seconds() - cpu_start
        if sum(compiling_seconds) <= MAX_COMPILING_FRACTION * seconds:
            measurements.append(Measurement(result, seconds, cpu_seconds))
    return min(measurements, key=lambda measurement: measurement.seconds)


def time_call[T](function: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """Return a function's result and its minimum wall-clock time in seconds."""
    measurement = measure_call(function, repeats)
    return measurement.result, measurement.seconds


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
