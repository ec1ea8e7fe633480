"""Synthetic tables with known informative features. The selector chooses the subset size.

python benchmarks/selection_synthetic.py [PROBLEM]...
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from harness import measure_call, print_table, select_names

from secateur import SaliencySelector


class Problem(NamedTuple):
    n_rows: int
    n_columns: int
    n_true: int
    target: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the true columns, and noise
    n_seeds: int = 3


PROBLEMS = {
    "xor": Problem(2000, 52, 2, lambda x, e: (x[0] > 0) ^ (x[1] > 0), n_seeds=10),
    "parity": Problem(2000, 20, 3, lambda x, e: x.prod(axis=0) > 0),
    "ring": Problem(500, 40, 2, lambda x, e: np.hypot(*x) + 0.2 * e > 1.2),
    "curves": Problem(400, 30, 4, lambda x, e: np.sin(2 * x[0]) + abs(x[1]) + x[2] * x[3] + e / 2),
    "classes": Problem(600, 60, 4, lambda x, e: x.argmax(axis=0)),
    "noisy": Problem(1000, 30, 5, lambda x, e: x.sum(axis=0) + 4 * e > 0),
    "rare": Problem(3000, 20, 3, lambda x, e: x.sum(axis=0) + e > 4.2),
    "tiny": Problem(40, 10, 2, lambda x, e: x.sum(axis=0) + 0.7 * e),
    "wide": Problem(150, 3000, 4, lambda x, e: x.sum(axis=0) + e / 2),
    "nothing": Problem(300, 30, 0, lambda x, e: e > 0),
}


def run_trial(problem: Problem, seed: int) -> tuple[int, int, float]:
    """Return how many true columns and how many others were kept, and the processor seconds."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(problem.n_rows, problem.n_columns))
    true = rng.choice(problem.n_columns, problem.n_true, replace=False)
    y = problem.target(X[:, true].T, rng.normal(size=len(X)))
    selector = SaliencySelector(random_state=seed)
    seconds = measure_call(lambda: selector.fit(X, y)).cpu_seconds
    found = int(selector.get_support()[true].sum())
    return found, selector.n_features_ - found, seconds


def measure_problem(name: str) -> list[object]:
    problem = PROBLEMS[name]
    found, others, seconds = zip(
        *(run_trial(problem, s) for s in range(problem.n_seeds)), strict=True
    )
    counts = (" ".join(map(str, by_seed)) for by_seed in (found, others))
    shape = f"{problem.n_rows:,} × {problem.n_columns:,}"
    return [name, shape, problem.n_true, *counts, f"{min(seconds):.1f}"]


if __name__ == "__main__":
    header = ["Problem", "Table", "True columns", "Found, by seed", "Others kept", "Seconds"]
    print_table("Known answers", header, map(measure_problem, select_names(PROBLEMS)))
