"""The reported score against the score on new rows, on tables that mislead shuffled folds.

The default is two seeds, and `--full` runs ten.
"""

import warnings

import numpy as np
import pandas as pd
from harness import IS_FULL_RUN, print_table, select_names

from secateur import DataWarning, PrunedMLPClassifier, PrunedMLPRegressor
from secateur.evaluation.model_evaluation import evaluate_model
from secateur.evaluation.nested_cross_validation import compare_models

N_SEEDS = 10 if IS_FULL_RUN else 2
N_TRAINING_ROWS = 300
N_NEW_ROWS = 100
N_ROWS = N_TRAINING_ROWS + N_NEW_ROWS
N_PATIENTS = 1000  # on the 25 patients of 100 new rows, AUC has a standard error of 0.12
TOLERANCE = 0.1
DATES = pd.date_range("2023-01-01", periods=N_ROWS)


def make_random_walk(rng):
    X = pd.DataFrame({"date": DATES, "noise": rng.normal(size=N_ROWS)})
    return X, 100 + rng.normal(size=N_ROWS).cumsum()


def make_trend(rng):
    X = pd.DataFrame({"date": DATES, "x": rng.normal(size=N_ROWS)})
    return X, np.arange(N_ROWS) / 50 + X["x"].to_numpy() + rng.normal(size=N_ROWS)


def make_class_regimes(rng):
    X = pd.DataFrame({"date": DATES, "x": rng.normal(size=N_ROWS)})
    regimes = np.repeat(rng.normal(0, 2, N_ROWS // 25), 25)
    return X, np.where(regimes + X["x"] + rng.logistic(size=N_ROWS) > 0, "bad", "good")


def make_entities(rng):
    patients = np.repeat(np.arange(N_PATIENTS), 4)
    measurements = rng.normal(size=(N_PATIENTS, 3))[patients]
    measurements += rng.normal(0, 0.05, measurements.shape)
    X = pd.DataFrame(measurements, columns=list("abc")).assign(patient=[f"P{i}" for i in patients])
    return X, rng.choice(["ill", "well"], N_PATIENTS)[patients]


def make_sorted_identifier(rng):
    X = pd.DataFrame({"invoice": 1000 + 2 * np.arange(N_ROWS), "x": rng.normal(size=N_ROWS)})
    y = rng.choice(["bad", "good"], N_ROWS)
    y[:N_TRAINING_ROWS].sort()
    return X, y


CASES = {
    "Random walk": make_random_walk,
    "Trend": make_trend,
    "Class regimes": make_class_regimes,
    "Repeated entities": make_entities,
    "Identifier sorted by class": make_sorted_identifier,
}


def score_seed(make_table, seed):
    """Return the reported estimate, and the saved model's score on the new rows."""
    X, y = make_table(np.random.default_rng(seed))
    estimator = PrunedMLPRegressor() if y.dtype.kind == "f" else PrunedMLPClassifier()
    comparison = compare_models(estimator, X[:N_TRAINING_ROWS], y[:N_TRAINING_ROWS])
    evaluation = evaluate_model(comparison.model, X[N_TRAINING_ROWS:], y[N_TRAINING_ROWS:])
    metric = comparison.size_metric
    return *comparison.entries["pruned"].scores[metric], evaluation.scores[metric].value


def summarize_case(name):
    results = np.array([score_seed(CASES[name], seed) for seed in range(N_SEEDS)])
    reported, low, _, actual = results.T
    n_overstated = np.sum(actual < np.minimum(low, reported - TOLERANCE))
    return (
        name,
        *(f"{values.mean():z.2f}" for values in (reported, actual)),
        f"{np.median(low):z.2f}",
        n_overstated,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", DataWarning)
    header = ["Table", "Reported", "New rows", "Median lower bound", "Seeds overstated"]
    rows = map(summarize_case, select_names(CASES))
    print_table(f"R² or AUC, mean of {N_SEEDS} seeds", header, rows)
