"""optbinning's `Scorecard` on one split, for benchmarks/scorecard.py.

optbinning's solvers have no build for Python 3.15, so this runs in an environment of its own. It
reads a JSON object from standard input, and prints one.
"""

import json
import sys
import time

import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression


def main() -> None:
    request = json.load(sys.stdin)
    X_train, X_test = pd.DataFrame(request["X_train"]), pd.DataFrame(request["X_test"])
    binning = BinningProcess(list(X_train), categorical_variables=request["categorical"])
    start = time.process_time()
    card = Scorecard(binning, LogisticRegression(max_iter=1000))
    card.fit(X_train, request["y_train"], metric_missing="empirical")
    seconds = time.process_time() - start
    table = card.table("detailed")
    table = table[table["Count"] > 0]
    n_bins = table.groupby("Variable").size()
    result = {
        "probabilities": card.predict_proba(X_test)[:, 1].tolist(),
        "n_bins": int(n_bins[n_bins > 1].sum()),
        "seconds": seconds,
    }
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
