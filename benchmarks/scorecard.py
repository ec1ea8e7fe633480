"""`ScorecardClassifier` beside optbinning's `Scorecard`, on the binary TabArena tables.

`make bench` creates optbinning's environment, whose interpreter is OPTBINNING_PYTHON.
"""

import json
import os
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import measure_call, print_table, skip_benchmark
from sklearn.metrics import roc_auc_score
from tabarena import N_FOLDS, Table, load_tables

from secateur import DataWarning, ScorecardClassifier

PEER_SCRIPT = Path(__file__).with_name("peers") / "optbinning_scorecard.py"


def evaluate_secateur(table: Table, fold: int) -> list[float]:
    """Return the test AUC, the number of bins and the CPU seconds."""
    X_train, y_train, X_test, y_test = table.split_fold(fold)
    card = ScorecardClassifier()
    seconds = measure_call(lambda: card.fit(X_train, y_train)).cpu_seconds
    return [roc_auc_score(y_test, card.predict_proba(X_test)[:, 1]), len(card.table_), seconds]


def evaluate_optbinning(table: Table, fold: int) -> list[float]:
    X_train, y_train, X_test, y_test = table.split_fold(fold)
    categorical = [name for name, dtype in X_train.dtypes.items() if dtype.kind not in "fiu"]
    request = {
        "X_train": X_train.astype(dict.fromkeys(categorical, str)).to_dict("list"),
        "X_test": X_test.astype(dict.fromkeys(categorical, str)).to_dict("list"),
        "y_train": pd.factorize(y_train, sort=True)[0].tolist(),
        "categorical": categorical,
    }
    command = [os.environ["OPTBINNING_PYTHON"], PEER_SCRIPT]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output(command, input=json.dumps(request), text=True, env=environment)
    result = json.loads(output.splitlines()[-1])
    return [roc_auc_score(y_test, result["probabilities"]), result["n_bins"], result["seconds"]]


def iterate_rows() -> Iterator[list[object]]:
    results = []
    for table in load_tables():
        if table.task == "binary":
            folds = [
                evaluate_secateur(table, k) + evaluate_optbinning(table, k) for k in range(N_FOLDS)
            ]
            results.append(np.mean(folds, axis=0))
            yield [table.name, *results[-1]]
    yield ["Mean", *np.mean(results, axis=0)]


if __name__ == "__main__":
    if "OPTBINNING_PYTHON" not in os.environ:
        skip_benchmark("OPTBINNING_PYTHON is not set")
    warnings.simplefilter("ignore", DataWarning)
    header = ["Table", "AUC", "Bins", "Seconds", "optbinning: AUC", "Bins", "Seconds"]
    print_table("Scorecards", header, iterate_rows())
