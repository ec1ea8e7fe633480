"""`fit`, `predict` and `export` on small files, beside the same commands of release 0.1.0.

The release is extracted from the repository's history. The two versions run alternately.
"""

import io
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import REPOSITORY, measure_call, print_table, skip_benchmark
from synthetic import make_orders

RELEASE_COMMIT = "7fe7af5"
N_REPEATS = 3
ENTRY_POINT = "import sys; from secateur.cli.main import main; sys.exit(main())"
COMMANDS = (
    "fit ../orders.csv --target size --drop spend",
    "predict secateur-out/model.safetensors ../orders.csv",
    "export secateur-out/model.safetensors model.c",
)


def extract_release(directory: Path) -> None:
    command = ["git", "archive", RELEASE_COMMIT, "src"]
    process = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if process.returncode:
        skip_benchmark(f"commit {RELEASE_COMMIT} is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        archive.extractall(directory)


def run_command(command: str, directory: Path, source_directory: Path) -> None:
    subprocess.run(
        [sys.executable, "-c", ENTRY_POINT, *shlex.split(command)],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(source_directory)},
        capture_output=True,
        check=True,
    )


def compare_versions(root: Path) -> Iterator[list[str]]:
    """Yield the best times. The first repeat of a command may compile."""
    release_directory, current_directory = root / "release", root / "current"
    extract_release(release_directory)
    current_directory.mkdir()
    make_orders(2000, 17).to_csv(root / "orders.csv", index=False)
    for command in COMMANDS:
        run_current = partial(run_command, command, current_directory, REPOSITORY / "src")
        run_release = partial(run_command, command, release_directory, release_directory / "src")
        pairs = [(measure_call(run_current), measure_call(run_release)) for _ in range(N_REPEATS)]
        current, release = (
            min(runs, key=lambda run: run.seconds) for runs in zip(*pairs, strict=True)
        )
        ratios = current.seconds / release.seconds, current.cpu_seconds / release.cpu_seconds
        times = current.format_times(), release.format_times()
        yield [f"`{command}`", *times, " / ".join(f"{ratio:.2f}" for ratio in ratios)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        header = ["Command", "Current", "Release", "Ratio"]
        print_table("2,000 rows: wall-clock / CPU seconds", header, compare_versions(Path(root)))
