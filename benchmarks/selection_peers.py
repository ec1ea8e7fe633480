"""Columns chosen by Secateur, by RFE with a random forest and by LassoNet, on MNIST and mice.

    python benchmarks/selection_peers.py [--full] [run_mnist|run_mice]... [select_with_METHOD]...

RFE and LassoNet take minutes each, so they run only by name or with `--full`.
A subset is scored by extra trees on a fifth of the rows, which the selector never saw.
"""

from collections.abc import Callable, Iterator, Sequence
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import get_data_path, measure_call, print_table, select_benchmarks
from images import load_mnist
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
lazy from lassonet import LassoNetClassifier

from secateur import SaliencySelector

type Method = Callable[..., list[np.ndarray]]  # the kept columns for each size


def select_with_secateur(X, y, sizes: Sequence[int], groups=None) -> list[np.ndarray]:
    ranking = SaliencySelector(min(sizes)).fit(X, y, groups=groups).ranking_
    return [np.flatnonzero(ranking <= size) for size in sizes]


def select_without_swaps(X, y, sizes: Sequence[int], groups=None) -> list[np.ndarray]:
    """Run Secateur with its swap search disabled."""
    with patch("secateur.feature_selection.ranking.MAX_SUBSET_SIZE", 0):
        return select_with_secateur(X, y, sizes, groups)


def select_with_rfe(X, y, sizes: Sequence[int], groups=None) -> list[np.ndarray]:
    """Drop 5% of the table's columns a step. The default, one column, is far slower."""
    kept, subsets, step = np.arange(X.shape[1]), [], max(1, X.shape[1] // 20)
    for size in sizes:
        forest = RandomForestClassifier(random_state=0)
        kept = kept[RFE(forest, n_features_to_select=size, step=step).fit(X[:, kept], y).support_]
        subsets.append(kept)
    return subsets


def select_with_lassonet(X, y, sizes: Sequence[int], groups=None, **options) -> list[np.ndarray]:
    model = LassoNetClassifier(verbose=0, random_state=0, torch_seed=0, device="cpu", **options)
    model.path(X, y)
    order = np.argsort(-model.feature_importances_.numpy(), kind="stable")
    return [order[:size] for size in sizes]


def select_with_coarse_lassonet(X, y, sizes: Sequence[int], groups=None) -> list[np.ndarray]:
    """Raise the penalty by 10% a step, where the default is 2%."""
    return select_with_lassonet(X, y, sizes, path_multiplier=1.1)


METHODS = select_with_secateur, select_without_swaps
SLOW_METHODS = select_with_rfe, select_with_lassonet, select_with_coarse_lassonet


def evaluate_method(method: Method, X, y, split, sizes: Sequence[int], groups=None) -> list[float]:
    """Return the accuracy at each size, and the processor seconds that selection took."""
    training, test = split
    training_groups = None if groups is None else groups[training]
    selection = measure_call(lambda: method(X[training], y[training], sizes, training_groups))
    scores = []
    for kept in selection.result:
        trees = ExtraTreesClassifier(100, random_state=0).fit(X[training][:, kept], y[training])
        scores.append(trees.score(X[test][:, kept], y[test]))
    return [*scores, selection.cpu_seconds]


def run_mnist(methods: Sequence[Method]) -> None:
    X, y = (array[:10_000] for array in load_mnist("train"))
    split = train_test_split(np.arange(len(y)), test_size=0.2, stratify=y, random_state=0)
    rows = (
        [method.__name__, *evaluate_method(method, X, y, split, (50, 20))] for method in methods
    )
    print_table("MNIST, first 10,000 rows", ["Method", "50 pixels", "20 pixels", "Seconds"], rows)


def run_mice(methods: Sequence[Method]) -> None:
    table = pd.read_csv(get_data_path("mice_protein.csv"))
    X, y = table.iloc[:, 1:78].to_numpy(float), pd.factorize(table["class"])[0]
    animals = table["MouseID"].str.split("_").str[0].to_numpy()

    def cross_validate_method(method: Method, splitter, groups=None) -> np.ndarray:
        results = []
        for split in splitter.split(X, y, groups):
            imputed = make_pipeline(SimpleImputer(), StandardScaler()).fit(X[split[0]]).transform(X)
            results.append(evaluate_method(method, imputed, y, split, (5,), groups))
        return np.mean(results, axis=0)

    def iterate_rows() -> Iterator[list[object]]:
        for method in methods:
            score, seconds = cross_validate_method(
                method, StratifiedKFold(5, shuffle=True, random_state=0)
            )
            grouped_scores = cross_validate_method(
                method, StratifiedGroupKFold(5, shuffle=True, random_state=0), animals
            )
            yield [method.__name__, score, grouped_scores[0], seconds]

    print_table(
        "Mice, 5 proteins", ["Method", "Random folds", "By animal", "Seconds"], iterate_rows()
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        for benchmark in select_benchmarks(run_mnist, run_mice):
            benchmark(select_benchmarks(*METHODS, slow=SLOW_METHODS))
