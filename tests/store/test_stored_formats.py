"""New data is read in the text format of the model's training file, on every route."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from secateur import PrunedMLPRegressor, load, save
from secateur.cli.main import main
from secateur.data.table import ReadOptions, TableFile, read_table
from secateur.preprocessing.encoder import ColumnSchema
from secateur.store.export.spellings import list_spellings
from secateur.utils.errors import DataWarning, InputError
from tests.store.export_runtimes import DATABASES, RUNTIMES
from tests.store.test_export import assert_matches_python

N_ROWS = 120


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    rng = np.random.default_rng(0)
    amounts, days = rng.integers(500, 30_000, N_ROWS), rng.integers(900, size=N_ROWS)
    table = pd.DataFrame(
        {
            "amount": [f"{amount:,}".replace(",", ".") for amount in amounts],
            "day": (pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")).strftime("%m/%d/%y"),
            "region": rng.choice(["NA", "EMEA", "LATAM"], N_ROWS),
            "shift": rng.choice(["8:00", "14:00"], N_ROWS),
        }
    )
    y = amounts / 1e4 + days / 300 + 2 * (table["region"] == "NA") + (table["shift"] == "8:00")
    table.loc[0, "amount"] = "refused"
    table.to_csv(directory / "t.csv", sep=";", index=False)
    X = read_table(directory / "t.csv", ReadOptions(decimal=","), tell=print)
    save(PrunedMLPRegressor((), max_weights=10, alpha=0.01, cv=2).fit(X, y), directory / "model")
    return directory / "model"


def make_row(**cells):
    row = {"amount": 25_000, "day": pd.Timestamp("2023-01-02"), "region": "NA", "shift": "8:00"}
    return pd.DataFrame([row | cells])


@pytest.mark.parametrize(
    ("row", "options", "cells"),
    [
        ("25.000;01/02/23;NA;8:00", [], {}),
        ("25.000;01.02.2023;NA;8:00", [], {}),
        ("25.000,01/02/23,,8:00", [], {}),
        ("25.000;02/01/23;NA;8:00", ["--day-first", "--decimal", "."], {"amount": 25}),
        ("12,5;13/01/23;NA;8:00", [], {"amount": "12,5", "day": "2023-01-13"}),
        ("refused;01/02/23;NA;8:00", [], {"amount": np.nan}),
    ],
)
def test_predict_defaults_to_the_stored_format(row, options, cells, model_path, tmp_path, capsys):
    header = (";" if ";" in row else ",").join(make_row())
    (tmp_path / "t.csv").write_text(f"{header}\n{row}\n")
    assert main(["predict", str(model_path), str(tmp_path / "t.csv"), *options]) == 0
    result = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_allclose(result["prediction"], load(model_path).predict(make_row(**cells)))


def test_python_rejects_thousands_loaded_as_fractions(model_path):
    model = load(model_path)
    assert model.predict(make_row(amount="4.825")) == model.predict(make_row(amount=4825.0))
    with pytest.raises(InputError, match=r"got the number 4\.825.*thousands="):
        model.predict(make_row(amount=4.825))


@pytest.mark.parametrize("run", DATABASES)
def test_sql_rejects_thousands_loaded_as_fractions(run, model_path, tmp_path):
    X = pd.concat([make_row(amount=amount) for amount in (4.825, 825.0, 4825.5)])
    columns = {name: column.to_numpy() for name, column in X.items()}
    result = run(load(model_path), columns, 3, tmp_path)
    assert result["prediction"].notna().tolist() == [False, True, True]


@pytest.mark.parametrize("run", RUNTIMES)
def test_exports_match_categories_that_a_loader_converted(run, model_path, tmp_path):
    model = load(model_path)
    columns = {
        "amount": np.array([25_000.0]),
        "day": np.array([19_359.0]),
        "region": np.array([""], object),
        "shift": np.array(["08:00:00"], object),
    }
    assert_matches_python(run(model, columns, 1, tmp_path), model, make_row())


def test_missing_value_is_the_category_na_or_gives_a_warning(model_path):
    model = load(model_path)
    assert model.predict(make_row(region=np.nan)) == model.predict(make_row())
    with pytest.warns(DataWarning, match="keep_default_na=False"):
        model.predict(make_row(shift=np.nan))
    with pytest.warns(DataWarning, match="had none in training"):
        model.predict(make_row(day=pd.NaT))


@pytest.mark.parametrize(
    "changes", [{"missing_fraction": 0.1}, {"categories": ["NA", "None"]}, {"frequencies": ()}]
)
def test_missing_value_stays_missing_if_ambiguous(changes):
    column = ColumnSchema("c", "category", categories=["NA", "EU"], frequencies=[0.5, 0.5])
    assert column.match_category("") == "NA"
    assert replace(column, **changes).match_category("") == ""


@pytest.mark.parametrize("text", ["01/02/23", "1/2/2023", "02-Jan-2023", "2. Januar 2023"])
def test_python_parses_dates_as_the_reader_does(text, model_path):
    model = load(model_path)
    assert model.predict(make_row(day=text)) == model.predict(make_row())


def test_python_rejects_a_date_of_unknown_order():
    with pytest.raises(InputError, match="2024-01-31"):
        ColumnSchema("day", "date").convert(pd.Series(["01/02/2023"]))


def test_format_1_column_has_no_censored_numbers(tmp_path):
    column = ColumnSchema("x", "number", is_casefolded=True)
    (tmp_path / "t.csv").write_text("x,y\n1,a\n2,a\n3,a\n>4500,a\n7*,a\n")
    messages = []
    file = TableFile(tmp_path / "t.csv", ReadOptions(), messages.append)
    assert_allclose(
        file.read_as({"x": "number"}, {}, {"x": column})["x"], [1, 2, 3, np.nan, np.nan]
    )
    assert "2 cells that cannot be parsed" in messages[0]
    with pytest.raises(InputError, match=">4500"):
        column.convert(pd.Series([">4500"]))


def test_format_1_exports_accept_booleans():
    column = ColumnSchema("c", "category", categories=["yes", "no"], is_casefolded=True)
    spellings = list_spellings(column)
    assert [spellings[text] for text in ("true", "FALSE", "1", "0")] == ["yes", "no", "yes", "no"]
