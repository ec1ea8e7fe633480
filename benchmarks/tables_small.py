"""Very small networks: German Credit's cost, the three criteria, and the MONK's problems.

`--full` adds two size limits on German Credit, and compares the criteria on four folds, not one.
"""

import numpy as np
import pandas as pd
from harness import IS_FULL_RUN, get_data_path, print_table
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold
from tables import N_FOLDS_RUN, load_tuning_tables, make_task

from secateur import PrunedMLPClassifier


def evaluate_credit_costs():
    tables = {
        "german.data-numeric": (load_tuning_tables()["German Credit"], 2),
        "credit-g.csv": (make_task(pd.read_csv(get_data_path("credit-g.csv")), True), "bad"),
    }
    splitter = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0)
    for name, ((X, y, _), bad) in tables.items():
        for max_weights in (None, 40, 25) if IS_FULL_RUN else (None,):
            results = []
            for train, test in splitter.split(X, y):
                model = PrunedMLPClassifier(costs={bad: 5}, max_weights=max_weights, n_jobs=-1)
                is_error = model.fit(X.iloc[train], y[train]).predict(X.iloc[test]) != y[test]
                results.append(
                    (model.n_weights_, np.mean(is_error * np.where(y[test] == bad, 5, 1)))
                )
            weights, cost = np.mean(results, axis=0)
            yield [name, max_weights, round(weights), cost]


SETTINGS = [("obs", 20), ("obd", 20), ("magnitude", 20), ("magnitude", 40)]


def compare_criteria():
    means = []
    for name, table in load_tuning_tables().items():
        scores = [
            [
                test.score(
                    table.make_estimator(criterion=c, max_weights=n, n_jobs=-1).fit(*train[:2])
                )
                for c, n in SETTINGS
            ]
            for train, test in table.iterate_folds()
        ]
        means.append(np.mean(scores, axis=0))
        yield [name, *means[-1]]
    yield ["mean", *np.mean(means, axis=0)]


def load_monk(problem: int, split: str) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_csv(get_data_path(f"monks-{problem}.{split}"), sep=r"\s+", header=None)
    return frame.iloc[:, 1:7].astype("category"), frame[0]


def evaluate_monks():
    for problem, units, max_weights in ((1, 3, 14), (2, 2, 15), (3, 2, 4)):
        X, y = load_monk(problem, "train")
        models = [
            PrunedMLPClassifier(
                (units,),
                "tanh",
                max_weights=max_weights,
                max_interaction_order=None,
                random_state=seed,
            ).fit(X, y)
            for seed in range(10)
        ]
        best = min(models, key=lambda model: log_loss(y, model.predict_proba(X)))
        yield [problem, units, best.n_weights_, f"{best.score(*load_monk(problem, 'test')):.1%}"]


if __name__ == "__main__":
    header = ["Problem", "Units", "Weights", "Test accuracy"]
    print_table("MONK's problems, best of ten seeds by training loss", header, evaluate_monks())
    header = ["Table", "max_weights", "Weights", "Mean cost"]
    print_table("German Credit, cost 5 on bad risks, 5 × 2 folds", header, evaluate_credit_costs())
    header = ["Table", *(f"{criterion} at {size}" for criterion, size in SETTINGS)]
    print_table(f"Criteria: test AUC or R², {N_FOLDS_RUN} of 4 folds", header, compare_criteria())
