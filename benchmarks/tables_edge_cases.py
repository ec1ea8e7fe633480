"""The default model against a linear model on edge cases, over 3 seeds (12 with `--full`)."""

import numpy as np
import pandas as pd
from harness import IS_FULL_RUN, print_table
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from secateur import PrunedMLPClassifier, PrunedMLPRegressor

SEEDS = 12 if IS_FULL_RUN else 3
TEST_ROWS = 3000


def make_dataset(
    case: str, n_rows: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return training rows and then test rows. The true function is mostly linear."""
    n = n_rows + TEST_ROWS
    X = pd.DataFrame(rng.normal(size=(n, 6))).add_prefix("x")
    signal, noise = (X.x0 - 0.7 * X.x1 + 0.5 * X.x2).to_numpy(), rng.normal(size=n)
    y = 10 + signal + 0.5 * noise
    match case:
        case "log-normal target":
            y = np.exp(signal + 0.7 * noise)
        case "heavy-tailed noise":
            y = signal + rng.standard_t(2, n)
        case "one ×100 outlier in the target":
            y[0] *= 100
        case "one feature outlier in training":
            X.iloc[0, 0] = 1e9
        case "one feature outlier at prediction":
            X.iloc[-1, 0] = 1e9
        case "log-normal columns":
            X = np.exp(X)
            y = (X.x0 - 0.7 * X.x1 + 0.5 * X.x2).to_numpy() + noise
        case "1% positives":
            y = signal + noise > np.quantile(signal + noise, 0.99)
        case "500 categories":
            codes = rng.integers(500, size=n)
            X["shop"] = pd.Categorical(codes)
            y = rng.random(n) < expit(signal + 1.5 * rng.normal(size=500)[codes])
        case "separable classes":
            y = signal > 0
        case "30 rows, classes":
            y = signal + 0.7 * noise > 0
        case "more columns than rows":
            X = X.join(pd.DataFrame(rng.normal(size=(n, 300))).add_prefix("z"))
        case "pure noise":
            y = noise
        case "pure noise, classes":
            y = noise > 0
    return X, y


def evaluate_seed(case: str, n_rows: int, seed: int) -> tuple[float, float, bool]:
    X, y = make_dataset(case, n_rows, np.random.default_rng(seed))
    is_classification = y.dtype == bool
    scores = []
    pruned = (PrunedMLPClassifier if is_classification else PrunedMLPRegressor)(random_state=seed)
    linear = make_pipeline(
        StandardScaler(), LogisticRegression() if is_classification else RidgeCV()
    )
    for model, table in ((pruned, X), (linear, pd.get_dummies(X))):
        model.fit(table[:n_rows], y[:n_rows])
        if is_classification:
            scores.append(roc_auc_score(y[n_rows:], model.predict_proba(table[n_rows:])[:, 1]))
        else:
            scores.append(max(r2_score(y[n_rows:], model.predict(table[n_rows:])), -1))
    return scores[0], scores[1], not pruned.used_features_


def evaluate_case(case: str, n_rows: int) -> list[object]:
    pruned, linear, constant = np.transpose(
        [evaluate_seed(case, n_rows, seed) for seed in range(SEEDS)]
    )
    return [case, n_rows, pruned.mean(), linear.mean(), min(pruned - linear), int(constant.sum())]


CASES = {
    "log-normal target": 500,
    "heavy-tailed noise": 500,
    "one ×100 outlier in the target": 300,
    "one feature outlier in training": 300,
    "one feature outlier at prediction": 300,
    "log-normal columns": 300,
    "1% positives": 1000,
    "500 categories": 3000,
    "separable classes": 200,
    "30 rows": 30,
    "30 rows, classes": 30,
    "more columns than rows": 100,
    "pure noise": 200,
    "pure noise, classes": 500,
}

if __name__ == "__main__":
    print_table(
        f"Edge cases: test AUC or R² (clipped at −1), over {SEEDS} seeds",
        ["Case", "Rows", "Secateur", "Linear", "Worst difference", "Seeds giving a constant"],
        (evaluate_case(*case) for case in CASES.items()),
    )
