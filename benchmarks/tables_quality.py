"""The default model's test score against a linear model, scikit-learn's MLP and boosting."""

import numpy as np
from harness import print_table
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from tables import N_FOLDS_RUN, Task, add_scaling, load_keel_tables, load_tuning_tables
from threadpoolctl import threadpool_limits

# No default was chosen on these tables.
HELD_OUT_CLASSIFICATION = [
    "crx",
    "wdbc",
    "saheart",
    "mammographic",
    "page-blocks0",
    "segment",
    "balance",
]
HELD_OUT_REGRESSION = ["compactiv", "wizmir", "treasury", "ele-1", "quake"]


def make_peers(is_classification: bool) -> list:
    if is_classification:
        mlp = MLPClassifier(random_state=0)
        return [LogisticRegression(max_iter=1000), mlp, HistGradientBoostingClassifier()]
    mlp = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return [RidgeCV(), mlp, HistGradientBoostingRegressor()]


def evaluate_task(task: Task) -> np.ndarray:
    folds = []
    for train, test in task.iterate_folds():
        models = [
            task.make_estimator(n_jobs=-1),
            *map(add_scaling, make_peers(task.is_classification)),
        ]
        scores = [test.score(model.fit(train.X, train.y)) for model in models]
        folds.append([models[0].n_weights_, models[0].n_knots_, *scores])
    return np.mean(folds, axis=0)


def iterate_results(tables: dict[str, Task]):
    results = []
    for name, task in [*tables.items(), ("mean", None)]:
        results.append(np.mean(results, axis=0) if task is None else evaluate_task(task))
        weights, knots, pruned, linear, mlp, boosting = results[-1]
        lead = np.mean([r[2] - max(r[3:5]) for r in (results[-1:] if task else results[:-1])])
        yield [name, round(weights), round(knots), pruned, linear, mlp, f"{lead:+.3f}", boosting]


if __name__ == "__main__":
    threadpool_limits(1)  # on a busy machine, the peers are far slower with more threads
    header = ["Table", "Weights", "Knots", "Secateur", "Linear", "MLP", "Lead", "Boosting"]
    print_table(
        f"Test AUC or R², {N_FOLDS_RUN} of 4 folds", header, iterate_results(load_tuning_tables())
    )
    print_table(
        "The same on held-out tables",
        header,
        iterate_results(load_keel_tables(HELD_OUT_CLASSIFICATION, HELD_OUT_REGRESSION)),
    )
