"""A default fit against a grid search over weight decay, which prunes nothing.

`--full` adds adult, on which the grid search takes minutes.
"""

from harness import IS_FULL_RUN, print_table, time_call
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from tables import Task, add_scaling, load_tuning_tables


def time_fits(name: str, task: Task) -> list[object]:
    grid = {"alpha": [1e-4, 1e-2, 0.1, 1, 10]}
    peer = add_scaling(GridSearchCV(MLPClassifier((10, 10), random_state=0), grid, n_jobs=2))
    # The minimum of two runs on small tables, so that neither pays for starting workers.
    repeats = 2 if len(task.y) < 2000 else 1
    secateur_seconds, peer_seconds = (
        time_call(lambda m=m: m.fit(*task[:2]), repeats)[1]
        for m in (task.make_estimator(n_jobs=2), peer)
    )
    return [
        name,
        f"{secateur_seconds:.2f}",
        f"{peer_seconds:.1f}",
        f"{peer_seconds / secateur_seconds:.1f}×",
    ]


if __name__ == "__main__":
    tables = load_tuning_tables()
    names = ["German Credit", "spambase", *(["adult"] if IS_FULL_RUN else [])]
    print_table(
        "Seconds to fit, on two cores",
        ["Table", "Secateur", "GridSearchCV", "Ratio"],
        (time_fits(name, tables[name]) for name in names),
    )
