import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from secateur import PrunedMLPRegressor, load, save
from secateur.preprocessing.categories import infer_categories, record_spellings
from secateur.preprocessing.column_types import convert_training_column
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import describe_column, infer_schema
from secateur.utils.errors import DataWarning


def fit_column(values):
    converted = convert_training_column(pd.Series(values), "category")
    schema = ColumnSchema("c", "category", spellings=converted.spellings)
    return describe_column(schema, converted.values)


@pytest.mark.parametrize(
    ("counts", "expected", "message"),
    [
        ({"AA": 30, "Aa": 50, "aa": 20}, ["AA", "Aa", "aa"], "only in case"),
        ({"mW": 30, "MW": 50, "kW": 20}, ["mW", "MW", "kW"], "only in case"),
        ({"AaBb": 9, "AABb": 9, "aabb": 9}, ["AaBb", "AABb", "aabb"], "only in case"),
        ({"Polish": 30, "polish": 30}, ["Polish", "polish"], "only in case"),
        ({"Good": 30, "good": 20, "bad": 50}, ["Good", "Good", "bad"], "merged"),
        ({"Yes": 9, "no": 9, "No": 10, "NO": 9}, ["Yes", "No", "No", "No"], "merged"),
        ({"M": 30, "m": 20, "F": 9, "f": 8}, ["M", "M", "F", "F"], "merged"),
        ({"NY": 99, "ny": 1, "CA": 50}, ["NY", "NY", "CA"], "merged"),
        ({"New York": 9, "New  York": 2, "Oslo": 1}, ["New York", "New York", "Oslo"], "merged"),
        ({"EU": 30, "NA": 20, "APAC": 50}, ["EU", "NA", "APAC"], "similar codes"),
        ({"K": 30, "Na": 20, "Ca": 50}, ["K", "Na", "Ca"], "similar codes"),
        ({"YES": 30, "NA": 20, "NO": 50}, ["YES", "", "NO"], None),
        ({"EMEA": 30, "NA": 20, "LATAM": 50}, ["EMEA", "NA", "LATAM"], "similar codes"),
        ({"YES": 3, "NA": 2, "NO": 5, "MAYBE": 1}, ["YES", "", "NO", "MAYBE"], None),
        ({"GOOD": 30, "NA": 20, "BAD": 50}, ["GOOD", "", "BAD"], None),
        ({"1.1": 3, "1.10": 2, "2.a": 2}, ["1.1", "1.10", "2.a"], None),
        ({"red": 30, "NA": 20, "missing": 5, "-": 5}, ["red", "", "", ""], None),
        ({"+": 30, "-": 20}, ["+", "-"], None),
        ({" 1.0": 3, "1": 2, "2.50": 2, "TRUE": 1}, ["1", "1", "2.5", "true"], None),
    ],
)
def test_category_inference(counts, expected, message):
    categories, messages = infer_categories(list(counts), list(counts.values()))
    assert categories == expected
    assert [message in text for text in messages] == ([True] if message else [])


def test_declared_categories_are_not_merged():
    declared = ["Good", "good", "NA", "1.10", "1.1"]
    column = fit_column(pd.Categorical(declared))
    assert list(map(column.match_category, declared)) == declared


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        (["New York", "Oslo"], " new  YORK", "New York"),
        (["Straße", "Омск"], "STRASSE", "Straße"),
        (["New York", "Oslo"], "missing", ""),
        (["New York", "Oslo"], "Paris ", "Paris"),
        (["AA", "Aa", "aa"] * 2, " Aa", "Aa"),
        (["AA", "Aa", "aa"] * 2, "aA", "aA"),
        ([True, False], "1", "true"),
        ([True, False], "0.0", "false"),
        (["Yes", "No"], "True", "Yes"),
        (["M", "F"], "false", "false"),
    ],
)
def test_category_matching(training, text, expected):
    assert fit_column(training).match_category(text) == expected


@given(st.lists(st.text("aAbßÖö1.0 -+?N", max_size=3), min_size=1, max_size=30), st.booleans())
def test_training_rows_match_their_own_categories(texts, declared):
    series = pd.Series(texts * 2, dtype="category" if declared else "str")
    values = convert_training_column(series, "category").values
    expected = [values.categories[code] for code in values.codes]
    column = fit_column(series)
    assert list(map(column.match_category, series)) == expected
    assert list(map(column.list_spellings().get, series)) == expected


def test_format_1_column_is_only_casefolded():
    column = ColumnSchema("c", "category", categories=["new york", "missing"], is_casefolded=True)
    texts = [" New York", "New  York", "Missing"]
    assert list(map(column.match_category, texts)) == ["new york", "new  york", "missing"]


def test_recorded_spellings_reach_the_schema():
    X = pd.DataFrame({"city": pd.Categorical(["Oslo", "Rome", None]), "x": [1, 2, 2]})
    record_spellings(X, {"city": {"OSLO ": "Oslo", "-999": ""}})
    table = infer_schema(InputTable.from_input(X[["city"]]), [1, 2, 3], False)
    assert table.schema.columns[0].spellings == {"OSLO ": "Oslo", "-999": ""}


def test_saved_model_matches_spellings_and_warns_about_unseen_categories(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"type": rng.choice(["AA", "Aa", "aa"], 90), "member": rng.random(90) < 0.5})
    y = 2.0 * (X["type"] == "aa") + X["member"]
    with pytest.warns(DataWarning, match="only in case"):
        save(PrunedMLPRegressor((2,), alpha=0.1, cv=2).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.score(X, y) > 0.99
    assert_array_equal(model.predict(X.astype({"member": int})), model.predict(X))
    with pytest.warns(DataWarning, match='"type" has 2 rows .* "BB"') as caught:
        model.predict(X.head(2).assign(type="BB"))
    assert caught[0].filename == __file__
