"""The equations, evaluated by a calculator that knows nothing of Secateur."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from secateur import ScorecardClassifier
from secateur.report.written_model import written_model
from tests.model_fixtures import (
    MODELS,
    SPECIAL_CHARACTERS,
    make_edge_case_table,
    make_estimator,
    make_table,
    make_target,
)

FUNCTIONS = {name: getattr(math, name) for name in ("exp", "sqrt", "tanh", "floor", "asinh")} | {
    "fill": lambda c, v: v if c is None else c,
    "clip": lambda v, a, b: a if v < a else b if v > b else v,
    "step": lambda v, a: v > a,
    "gap": lambda c: c is None,
    "equals": lambda c, text: (c or "") == text,
    "code": lambda c, table: table.get(c or "", 0),
    "greatest": lambda values: max(values, key=values.get),
}


def evaluate_equations(equations, tables, X):
    """Return the value of every variable, for each row."""
    results = []
    for _, row in X.iterrows():
        variables = dict(FUNCTIONS)
        for line in [*tables.split("\n"), *equations.split("\n")]:
            if line and not line.startswith("#"):
                name, formula = line.split(" = ", 1)
                if name == "f(z)":
                    name, formula = "f", f"lambda z: {formula}"
                variables[name] = eval(formula, variables)
                if re.fullmatch(r"c\d+", name):
                    variables[name] = read_cell(row[variables[name]], line.rsplit("#")[-1])
        results.append(variables)
    return pd.DataFrame(results)


def read_cell(cell, description):
    if pd.isna(cell):
        return None
    if "days since 1970" in description:
        return (cell - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
    return cell


@pytest.mark.parametrize("name", MODELS)
def test_equations_reproduce_predictions(name):
    model = MODELS[name]()
    X = make_edge_case_table().replace({SPECIAL_CHARACTERS: {" PLAIN ": "plain"}})
    actual = evaluate_equations(*written_model(model, make_table()), X)
    if hasattr(model, "classes_"):
        probabilities = actual.filter(regex=r"^p\d*$")
        expected = model.predict_proba(X)[:, -probabilities.shape[1] :]
        assert_allclose(probabilities, expected, atol=1e-4)
        assert actual["prediction"].tolist() == model.predict(X).tolist()
    else:
        assert_allclose(actual["prediction"], model.predict(X), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("loss", "function"), [("poisson", "exp("), ("auto", "max(")])
def test_equations_apply_link_and_lower_bound(loss, function):
    X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)})
    model = make_estimator("number", loss=loss).fit(X, X["x"].clip(0))
    equations, tables = written_model(model, X)
    assert function in equations.splitlines()[-1]
    actual = evaluate_equations(equations, tables, X[:20])["prediction"]
    assert_allclose(actual, model.predict(X[:20]), atol=1e-4)


def test_equations_give_scorecard_points():
    X = make_table()
    model = ScorecardClassifier(12, alpha=0.1, cv=2).fit(X, make_target(X, "two"))
    equations, tables = written_model(model, X)
    assert "# step(v, a)" in equations
    actual = evaluate_equations(equations, tables, X[:40])["points"]
    assert actual.tolist() == model.predict_points(X[:40]).tolist()


def test_large_offset_gets_enough_digits():
    X = pd.DataFrame({"time": 1.7e12 + np.random.default_rng(0).normal(size=60)})
    model = make_estimator("number").fit(X, X["time"] - 1.7e12)
    actual = evaluate_equations(*written_model(model, X), X[:3])["prediction"]
    assert_allclose(actual, model.predict(X[:3]), atol=1e-5)
