"""Tables and models with the edge cases that reports, reasons and exports must handle."""

import copy
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd

from secateur import PrunedMLPClassifier, PrunedMLPRegressor
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.encoder import EncodedFeature
from secateur.preprocessing.transforms import (
    AsinhTransform,
    CategoryMap,
    ClipTransform,
    MissingIndicator,
    PeriodicTransform,
)

SPECIAL_CHARACTERS = "*/ \"x'; --"
SCRIPT, MATHS = "<script>", "$x_1$"
LEVELS = [SPECIAL_CHARACTERS, "é??/\\", "$a$", "two\nlines", "顧客", "plain"]
TASKS = ("two", "several", "number")
LABELS = {"two": [SPECIAL_CHARACTERS, "=1+1"], "several": [3, 20, 100]}


def make_table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            SCRIPT: rng.normal(size=n_rows),
            MATHS: rng.lognormal(0, 2, n_rows),
            "prediction": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(rng.integers(0, 30_000, n_rows), "h"),
            SPECIAL_CHARACTERS: rng.choice(LEVELS, n_rows),
            "zip": [f"Z{code}" for code in rng.integers(0, 70, n_rows)],
            "idle": np.ones(n_rows),
        }
    )
    return X.mask(rng.random(X.shape) < 0.08)


def make_edge_case_table():
    """Return rows with missing values, unknown categories and extreme values."""
    X = make_table(60, seed=1)
    X.loc[:5, SCRIPT] = [1e308, -1e308, 5e-324, 0, 1e9, -40]
    X.loc[3:8, MATHS] = [-1e308, 1e308, 1e15, -1, 0, 1e-300]
    X.loc[8:9, "prediction"] = pd.to_datetime(["1700-03-01", "2250-12-31"])
    X.loc[10:13, SPECIAL_CHARACTERS] = ["unseen", " PLAIN ", "plai", "plainer"]
    X.loc[12:14, "zip"] = ["", "a", "zzz"]
    X.loc[15] = None
    return X


def make_target(X, task):
    signal = 2 * X[SCRIPT].fillna(1).abs() + np.log(X[MATHS].fillna(30)) / 2
    signal += 2 * (X[SPECIAL_CHARACTERS] == SPECIAL_CHARACTERS) + (
        X["prediction"].dt.year.fillna(2022) - 2022
    )
    signal += np.random.default_rng(0).normal(0, 0.3, len(X))
    if task == "number":
        return 1000 + 50 * signal
    return pd.Series(np.array(LABELS[task])[pd.qcut(signal, len(LABELS[task]), labels=False)])


def make_estimator(task, **options):
    options = {"hidden_layer_sizes": (4,), "alpha": 0.1, "cv": 2, "max_weights": 40} | options
    if task == "number":
        return PrunedMLPRegressor(**options)
    return PrunedMLPClassifier(costs={LABELS[task][0]: 3}, **options)


@cache
def get_fitted_model(task):
    return make_estimator(task).fit(make_table(), make_target(make_table(), task))


def get_constant_model(task):
    model = get_fitted_model(task)
    return model.at(model.predictor_.network.widths[-1])


def make_random_model(task, hidden=(3,), activation="squareplus", seed=0, *, direct_path=False):
    """Return a model with every transform and random weights, independent of training."""
    rng = np.random.default_rng(seed)
    inputs = [
        EncodedFeature("a", 0, ClipTransform(0.1, -3.0, 3.0), 0.2, 1.1),
        EncodedFeature("b", 0, ClipTransform(0.1, -0.5, 3.0, knots=1), -0.3, 2.0),
        EncodedFeature("c", 0, MissingIndicator(), 0.08, 0.5),
        EncodedFeature("d", 1, AsinhTransform(1.0, -40.0, 1e12, 0.9), 0.4, 9.0),
        EncodedFeature("e", 2, ClipTransform(19_000.0, 18_500.0, 20_000.0), 19_201.5, 400.0),
        *(
            EncodedFeature("f", 2, PeriodicTransform(p, k / 8), 0.25, 0.15)
            for k, p in enumerate((1, 7, 365.2425, 7))
        ),
        *(
            EncodedFeature("g", 3, CategoryMap({category: 1.0}), 0.2, 0.5)
            for category in (*LEVELS, "")
        ),
        EncodedFeature("h", 3, CategoryMap({category: rng.normal() for category in LEVELS})),
        EncodedFeature(
            "i", 4, CategoryMap({f"z{code}": rng.normal() for code in range(60)} | {"": 0.3})
        ),
    ]
    model = copy.copy(get_fitted_model(task))
    widths = len(inputs), *hidden, model.predictor_.network.widths[-1]
    coefs = [rng.normal(0, 0.6, shape) for shape in pairwise(widths)]
    for coef in coefs:  # prune some weights, but keep one outgoing weight per node
        coef[:, 1:] *= rng.random(coef[:, 1:].shape) < 0.6
    biases = [rng.normal(size=n) * (rng.random(n) < 0.7) for n in widths[1:]]
    encoder = replace(model.predictor_.encoder, encoded_features=inputs)
    linear_coef = rng.normal(0, 0.3, (len(inputs), widths[-1])) if direct_path else None
    network = DenseNetwork(coefs, biases, activation, linear_coef)
    model.predictor_ = replace(model.predictor_, encoder=encoder, network=network)
    model.used_features_ = make_table().columns[:5].tolist()
    return model


# Each task, each activation and each depth.
SHAPES = [
    ("two", (3,), "squareplus"),
    ("several", (3, 2), "relu"),
    ("number", (2, 3, 2), "tanh"),
    ("number", (3,), "logistic"),
    ("two", (2,), "identity"),
    ("several", (), "tanh"),
]
MODELS = {
    **{f"fitted-{task}": lambda task=task: get_fitted_model(task) for task in TASKS},
    **{f"constant-{task}": lambda task=task: get_constant_model(task) for task in TASKS},
    "two-direct-path": lambda: make_random_model("two", direct_path=True),
    "several-no-hidden-unit": lambda: make_random_model("several", (0,), direct_path=True),
    **{f"{s[0]}-{s[2]}-{len(s[1])}-deep": lambda s=s: make_random_model(*s) for s in SHAPES},
}
