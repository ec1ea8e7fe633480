"""The pruning article's procedure against Secateur's pruned MLP.

The default is one seed, and `--full` gives means over five.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from harness import IS_FULL_RUN, get_data_path, print_table

from secateur.articles import obd
from secateur.articles.obd_data import Problem, split_table, two_gaussians
from secateur.data.table import read_table

SEEDS = range(5 if IS_FULL_RUN else 1)
MODEL_KEYS = ("unpruned", "stop", "before_sharp_rise", "secateur", "constant", "ideal")


def summarize_runs(make_problem: Callable[[int], Problem], split: str) -> Iterator[list[object]]:
    """Yield a table row for each model. The stopping rule does not apply in every run."""
    runs = [obd.run(make_problem(seed), seed).scores for seed in SEEDS]
    for key in MODEL_KEYS:
        if scores := [run[key] for run in runs if key in run]:
            losses = [score.losses[split] for score in scores]
            yield [
                scores[0].name,
                len(scores),
                f"{np.mean([score.n_weights or 0 for score in scores]):.0f}",
                f"{np.mean(losses):.1%} ({min(losses):.1%} to {max(losses):.1%})",
                float(np.mean([score.mean_cost for score in scores])),
            ]


def print_results(title: str, make_problem: Callable[[int], Problem], split: str) -> None:
    header = ["Model", "Runs", "Weights", f"Loss on {split} rows", "Mean control cost"]
    print_table(title, header, summarize_runs(make_problem, split))


if __name__ == "__main__":
    print_results("Two Gaussians", partial(two_gaussians, {}), "fresh")
    X = read_table(get_data_path("german.data-numeric"))
    y = X.pop("25").astype(int)
    for label, class_name in ((2, "bad"), (1, "good")):
        print_results(
            f"German Credit, cost 5 on {class_name} risks",
            partial(split_table, "German Credit", X, y, {label: 5}),
            "control",
        )
