"""Elo on 22 tables of TabArena, against its published results, and fit time against EBM.

Usage: tabarena.py [--full] [default] [order_2] [features_8] [selector] [ebm]

With no argument, only the variant `default` runs.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from harness import get_data_path, measure_call, print_table, select_names
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
lazy from interpret import glassbox

from secateur import PrunedMLPClassifier, PrunedMLPRegressor, SaliencySelector

N_FOLDS = 3
ANCHOR_METHOD = "RF (default)"
ANCHOR_ELO = 1000
PEERS = ["EBM (default)", "GBM (default)", "CAT (default)"]
VARIANTS = {
    "default": {},
    "order_2": {"max_interaction_order": 2},
    "features_8": {"max_features": 8},
    "selector": {"select": True},
}
MAX_EBM_ROWS = 1600  # EBM takes minutes on the larger tables


@dataclass(frozen=True)
class Table:
    name: str
    task: str  # "binary", "multiclass" or "regression"
    X: pd.DataFrame
    y: pd.Series
    fold_ids: np.ndarray
    is_held_out: bool  # no default was chosen on it

    def split_fold(self, fold: int) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]:
        is_test = self.fold_ids == fold
        return self.X[~is_test], self.y[~is_test], self.X[is_test], self.y[is_test]

    def make_estimator(self, **options) -> BaseEstimator:
        is_regression = self.task == "regression"
        return (PrunedMLPRegressor if is_regression else PrunedMLPClassifier)(**options)

    def compute_error(self, model: BaseEstimator, X: pd.DataFrame, y: pd.Series) -> float:
        """Return TabArena's metric: RMSE, 1 − AUC or log loss."""
        if self.task == "regression":
            return root_mean_squared_error(y, model.predict(X))
        probabilities = model.predict_proba(X)
        if self.task == "binary":
            return 1 - roc_auc_score(y, probabilities[:, 1])
        return log_loss(y, probabilities, labels=model.classes_)


def load_tables() -> Iterator[Table]:
    """Yield the tables in the order of the index. Every third one is held out from tuning."""
    for entry in pd.read_csv(get_data_path("tabarena/index.csv")).fillna("").itertuples():
        X = pd.read_csv(get_data_path(f"tabarena/{entry.name}.csv.gz"))
        y = X.pop(entry.target)
        X = X.astype({name: "category" for name in entry.categorical.split("|") if name})
        digits = get_data_path(f"tabarena/{entry.name}.folds").read_text().strip()
        fold_ids = np.array(list(digits), int)
        yield Table(entry.name, entry.task, X, y, fold_ids, is_held_out=entry.Index % 3 == 1)


def compute_elo(errors: pd.Series) -> pd.Series:
    """Return each method's Elo, given Secateur's errors indexed by (table, fold).

    This is the Bradley–Terry model of all pairwise comparisons on those folds, among the methods
    with no missing result. A tie counts as half a win.
    """
    published = pd.read_csv(get_data_path("tabarena/published.csv"))
    methods = published.pivot(index=["name", "fold"], columns="method", values="metric_error")
    methods = methods.dropna(axis=1).loc[errors.index].assign(Secateur=errors)
    values = methods.to_numpy()
    wins = (1 + np.sign(values[:, None, :] - values[:, :, None])).mean(axis=0) / 2
    strengths = np.zeros(len(wins))
    for _ in range(1000):  # Zermelo's iteration
        expected_wins = expit(strengths[:, None] - strengths)
        strengths += np.log(wins.sum(axis=1) / expected_wins.sum(axis=1))
    elo = pd.Series(400 / np.log(10) * strengths, methods.columns)
    return elo - elo[ANCHOR_METHOD] + ANCHOR_ELO


def evaluate_fold(table: Table, fold: int, *, select: bool = False, **options) -> dict[str, float]:
    """Fit on one fold's training rows, and return the test error, size and CPU time."""
    X_train, y_train, X_test, y_test = table.split_fold(fold)
    model = table.make_estimator(**options)

    def fit_model() -> None:
        columns = X_train.columns
        if select:
            task = "regression" if table.task == "regression" else "classification"
            columns = columns[SaliencySelector(task=task).fit(X_train, y_train).get_support()]
        model.fit(X_train[columns], y_train)

    seconds = measure_call(fit_model).cpu_seconds
    return {
        "error": table.compute_error(model, X_test, y_test),
        "weights": model.n_weights_,
        "columns": len(model.used_features_),
        "order": max(map(len, getattr(model, "term_features_", [])), default=0),
        "seconds": seconds,
    }


def evaluate_ebm(table: Table, fold: int) -> dict[str, float]:
    """Return the test error, non-zero table cells and CPU time of a default EBM on one core."""
    X_train, y_train, X_test, y_test = table.split_fold(fold)
    if table.task == "regression":
        model = glassbox.ExplainableBoostingRegressor(n_jobs=1)
    else:
        model = glassbox.ExplainableBoostingClassifier(n_jobs=1)
    seconds = measure_call(lambda: model.fit(X_train, y_train)).cpu_seconds
    return {
        "error": table.compute_error(model, X_test, y_test),
        "weights": sum(int(np.count_nonzero(scores)) for scores in model.term_scores_),
        "seconds": seconds,
    }


def evaluate_variant(name: str, tables: list[Table]) -> pd.DataFrame:
    """Return a row per (table, fold) for one entry of `VARIANTS`."""
    results = {
        (table.name, fold): evaluate_fold(table, fold, **VARIANTS[name])
        for fold in range(N_FOLDS)
        for table in tables
    }
    return pd.DataFrame.from_dict(results, orient="index").rename_axis(["name", "fold"])


def summarize_variant(name: str, tables: list[Table]) -> Iterator[list[object]]:
    results = evaluate_variant(name, tables)
    held_out_names = [table.name for table in tables if table.is_held_out]
    is_held_out = results.index.get_level_values("name").isin(held_out_names)
    subsets = {"all": results, "tuning": results[~is_held_out], "held out": results[is_held_out]}
    for subset_name, subset in subsets.items():
        elo = compute_elo(subset["error"])[["Secateur", *PEERS]].round().astype(int)
        sizes = [f"{subset[column].median():g}" for column in ("weights", "columns")]
        low_order = f"{(subset['order'] <= 3).mean():.0%}"
        yield [name, subset_name, *elo, *sizes, low_order, round(subset["seconds"].sum())]


def compare_with_ebm(table: Table) -> list[object]:
    pruned = evaluate_fold(table, 0)
    ebm = evaluate_ebm(table, 0)
    times = [f"{pruned['seconds']:.1f}", f"{ebm['seconds']:.1f}"]
    ratio = f"{ebm['seconds'] / pruned['seconds']:.0f}×"
    return [table.name, pruned["weights"], f"{ebm['weights']:,}", *times, ratio]


def main() -> None:
    warnings.simplefilter("ignore")
    tables = list(load_tables())
    names = select_names([*VARIANTS, "ebm"], default=["default"])
    tables[0].make_estimator(alpha=1.0, cv=2).fit(tables[0].X, tables[0].y)  # load the kernels
    sizes = ["Median weights", "Median columns", "Order ≤ 3", "CPU seconds"]
    print_table(
        "Elo on TabArena, 3 folds",
        ["Variant", "Tables", "Secateur", *PEERS, *sizes],
        (row for name in names if name in VARIANTS for row in summarize_variant(name, tables)),
    )
    if "ebm" in names:
        print_table(
            "Size and CPU time against a default EBM, on one core and one fold",
            ["Table", "Weights", "EBM cells", "Seconds", "EBM seconds", "Ratio"],
            (compare_with_ebm(table) for table in tables if len(table.y) <= MAX_EBM_ROWS),
        )


if __name__ == "__main__":
    main()
