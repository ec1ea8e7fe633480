"""Write the model files that pin a format version: `python -m tests.store.fixture_writer`.

Run it once when `FORMAT_VERSION` increases. The files of a released version are never rewritten.
Together they contain every estimator, every transform and every optional tensor.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPClassifier

import secateur
from secateur.preprocessing.text_format import TextFormat, record_text_formats
from secateur.store.model_file import FORMAT_VERSION

RELEASED_DIRECTORY = Path(__file__).with_name("released")
N_SAMPLES = 900
N_STORED_SAMPLES = 24
METHODS = ("predict", "predict_proba", "transform", "free_energy", "get_support", "predict_points")
ATTRIBUTES = """alpha_ classes_ class_costs_ coefs_ components_ feature_importances_
feature_names_in_ gap_importances_ h_samples_ input_names_ intercept_hidden_ intercept_visible_
intercept_ intercepts_ linear_coef_ mask_ n_features_ n_features_in_ n_iter_ n_knots_
n_weights_ ranking_ saliencies_
step_ task_ train_errors_ used_features_ validation_errors_ visible_mean_ visible_scale_
visible_variance_""".split()  # noqa: SIM905


def make_table(rng):
    """Return a table that needs every transform, and a score that depends on each column."""
    shop_indices = rng.integers(60, size=N_SAMPLES)
    days = rng.integers(800, size=N_SAMPLES)
    X = pd.DataFrame(
        {
            "id": np.arange(N_SAMPLES),
            "amount": rng.lognormal(0, 1.5, N_SAMPLES).round(2),
            "age": rng.integers(18, 80, N_SAMPLES).astype(float),
            "city": rng.choice(["New  York", "Straße", "ОМСК", "missing", " Oslo"], N_SAMPLES),
            "shop": [f"Shop {index}" for index in shop_indices],
            "member": rng.random(N_SAMPLES) < 0.4,
            "code": pd.Categorical(rng.choice([1.0, 2.5, 7.0], N_SAMPLES)),
            "opened": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(rng.integers(1000, size=N_SAMPLES), "s"),
        }
    )
    X.loc[::7, "age"] = np.nan
    X.loc[::11, "city"] = None
    score = (
        np.log1p(X["amount"])
        + (X["age"].fillna(110) - 50).abs() / 20
        + X["city"].map({"New  York": 1, "Straße": -1, "ОМСК": 2, "missing": -2}).fillna(0)
        + rng.normal(size=60)[shop_indices]
        + X["member"]
        + (X["code"] == 7)
        + np.abs(days % 7 - 3) / 2
        + X["wait"].dt.total_seconds() / 500
    )
    return X, score + rng.normal(0, 0.2, N_SAMPLES)


def attach_text_format(X):
    """Return `X` as `read_table` would from a file in which -999 is a missing age."""
    X = X.copy()
    record_text_formats(X, {"age": TextFormat(missing_spellings=("-999",))})
    return X


def fit_models(rng):
    """Yield (name, fitted model, input table) for each fixture."""
    X, score = make_table(rng)
    labels = np.where(score > score.median(), "good", "bad")
    yield "regressor", secateur.PrunedMLPRegressor((4,), max_weights=80).fit(X, score), X
    classifier = secateur.PrunedMLPClassifier((3,), costs={"bad": 5}, monotonic_cst={"amount": 1})
    yield "monotonic_classifier", classifier.fit(X, labels), X
    classifier = secateur.PrunedMLPClassifier((3, 3), "tanh", criterion="obd", costs={2: 3})
    yield "deep_multiclass", classifier.fit(X, pd.qcut(score, 3, labels=False)).at(40), X
    yield "selector", secateur.SaliencySelector(3).fit(X, score), X
    yield "scorecard", secateur.ScorecardClassifier(max_weights=20).fit(X, labels), X
    regressor = secateur.PrunedMLPRegressor((3,), loss="poisson", max_weights=20)
    counts = rng.poisson(np.exp(score / 4) + 20 * (X["age"] > 70))
    yield "poisson_regressor", regressor.fit(attach_text_format(X), counts), X

    numbers = pd.DataFrame(rng.normal(2, 3, (N_SAMPLES, 4)), columns=list("abcd"))
    is_positive = numbers["a"] * numbers["b"] > 3
    mlp = MLPClassifier((4,), solver="lbfgs", max_iter=2000, random_state=0)
    mlp.fit(numbers, is_positive)
    yield "from_sklearn", secateur.prune(mlp, numbers, is_positive, max_weights=12), numbers
    gaussian = secateur.RBM(3, visible="gaussian", n_iter=3, batch_size=20)
    yield "gaussian_rbm", gaussian.fit(numbers, X_val=numbers[:50]), numbers

    mixed = X[["city", "code", "member", "age"]].dropna().query("city != 'missing'")
    yield "mixed_rbm", secateur.RBM(3, n_iter=3).fit(mixed), mixed

    bits = (numbers > 2).astype(float)
    rbm = secateur.RBM(3, n_iter=3, batch_size=10).fit(bits)
    yield "pruned_rbm", rbm.prune(bits, 0.5, n_iter=2, X_val=bits[:50]), bits
    yield "l1_rbm", secateur.RBM(3, l1=0.01, n_iter=3).fit(bits), bits
    yield "deep_belief", secateur.DeepBeliefClassifier((4, 3)).fit(bits, labels), bits


def to_json_value(value):
    if isinstance(value, list):
        return [to_json_value(entry) for entry in value]
    return None if value is None else np.asarray(value).tolist()


def describe_model(model, X):
    """Return the model's public outputs and attributes as JSON values."""
    values = {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    if hasattr(model, "get_support"):
        values["get_support"] = model.get_support()
    else:
        values |= {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
    if hasattr(model, "path_"):
        columns = model.path_.select_dtypes("number").items()
        values |= {f"path_.{name}": column for name, column in columns}
    if hasattr(model, "at"):
        values["at.predict"] = model.at(10**6).predict(X)
        values["cuts_.saliency"] = model.cuts_["saliency"].tail(10)
        values["cuts_.from"] = model.cuts_["from"].tail(10)
    return {name: to_json_value(value) for name, value in values.items()}


def write_fixtures(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name, model, X in fit_models(np.random.default_rng(0)):
        inputs = X.head(N_STORED_SAMPLES)
        secateur.save(model, directory / f"{name}.safetensors")
        inputs.to_parquet(directory / f"{name}.parquet")
        (directory / f"{name}.json").write_text(json.dumps(describe_model(model, inputs)) + "\n")


if __name__ == "__main__":
    write_fixtures(RELEASED_DIRECTORY / str(FORMAT_VERSION))
