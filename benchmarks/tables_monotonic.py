"""The AUC with and without monotonic constraints on adult, and the number of violations."""

import numpy as np
from harness import print_table
from tables import N_FOLDS_RUN, load_tuning_tables

CONSTRAINTS = {"capital-gain": 1, "education-num": 1}


def count_violations(model, X, rng: np.random.Generator, n_probes: int = 100_000) -> int:
    """Count the synthetic rows whose probability decreases when a constrained column increases."""
    probes = X.apply(lambda column: column.sample(n_probes, replace=True, random_state=rng).array)
    count = 0
    for name in CONSTRAINTS:
        values = np.sort(rng.uniform(-0.5, 1.5, (2, n_probes)) ** 3 * X[name].max(), axis=0)
        low, high = (model.predict_proba(probes.assign(**{name: v}))[:, 1] for v in values)
        count += int((high < low).sum())
    return count


def evaluate_constraints(constraints: dict | None) -> list[object]:
    rng, results = np.random.default_rng(0), []
    for train, test in load_tuning_tables()["adult"].iterate_folds():
        model = train.make_estimator(monotonic_cst=constraints, n_jobs=-1).fit(train.X, train.y)
        results.append((test.score(model), count_violations(model, test.X, rng)))
    scores, counts = np.transpose(results)
    return ["constrained" if constraints else "unconstrained", scores.mean(), int(counts.sum())]


if __name__ == "__main__":
    header = ["Model", "AUC", "Violations in 200,000 probes a fold"]
    print_table(
        f"Adult, {N_FOLDS_RUN} of 4 folds", header, map(evaluate_constraints, [None, CONSTRAINTS])
    )
