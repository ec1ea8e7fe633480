import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from secateur.data.table import read_table
from secateur.evaluation.leakage import find_leaks
from secateur.preprocessing.column_types import convert_training_column, infer_column_type

DETERMINES = "determines the target"
DETERMINED = "is determined by the target"


def detect_leaks(X, y, is_classification):
    columns = {
        name: convert_training_column(column, infer_column_type(column)).values
        for name, column in X.items()
    }
    return find_leaks(columns, y.to_numpy(), is_classification)


def test_classification_leaks():
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(4, size=600))
    X = pd.DataFrame(
        {
            "copy with errors": np.where(rng.random(600) < 0.005, 0, y).astype(str),
            "score": y + rng.random(600),
            "parity": (y % 2).astype(str),
            "strong": y + rng.normal(0, 0.4, 600),
            "identifier": [f"C{number}" for number in range(600)],
            "constant": 1.0,
            "rare flag": np.arange(600) == 5,
        }
    )
    result = detect_leaks(X, pd.Series(y), True)
    assert result == {"copy with errors": DETERMINES, "score": DETERMINES, "parity": DETERMINED}


def test_missingness_that_determines_the_class():
    y = pd.Series(np.arange(400) % 4 == 0)
    X = pd.DataFrame({"days overdue": np.where(y, np.arange(400.0), np.nan)})
    assert detect_leaks(X, y, True) == {"days overdue": DETERMINES}


def test_regression_leaks():
    rng = np.random.default_rng(0)
    y = rng.lognormal(size=600)
    X = pd.DataFrame(
        {"log": np.log(y), "band": (y > 1).astype(str), "strong": y * rng.lognormal(0, 0.2, 600)}
    )
    assert detect_leaks(X, pd.Series(y), False) == {"log": DETERMINES, "band": DETERMINED}


@pytest.mark.parametrize("n_rows", [10, 30, 100, 1000])
def test_noise_raises_no_alarm(n_rows):
    rng = np.random.default_rng(n_rows)
    X = pd.DataFrame(rng.random((n_rows, 200)) < rng.random(200) ** 4).astype(float)
    assert not detect_leaks(X, pd.Series(rng.random(n_rows) < 0.1), True)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_easy_tables_raise_no_alarm(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    assert not detect_leaks(X, y, True)


def test_mice_protein_leaks(shared_data):
    X = read_table(shared_data / "mice_protein.csv")
    y = X.pop("class")
    assert list(detect_leaks(X, y, True)) == ["Genotype", "Treatment", "Behavior"]


def test_values_that_only_the_rarer_class_has():
    rng = np.random.default_rng(0)
    y = pd.Series((rng.random(500) < 0.3).astype(int))
    is_marked = (y == 1) & (rng.random(500) < 0.5)
    X = pd.DataFrame(
        {
            "recovered": np.where(is_marked, rng.lognormal(size=500), 0),
            "status": np.where(is_marked, "written off", rng.choice(["open", "closed"], 500)),
            "last payment": np.where(is_marked, np.nan, rng.random(500)),
            "strong": rng.normal(size=500) + 2.5 * y,
        }
    )
    assert list(detect_leaks(X, y, True)) == ["recovered", "status", "last payment"]
