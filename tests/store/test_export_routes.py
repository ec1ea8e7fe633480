"""One file gives the same predictions by every route, as each system loads it."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from secateur import PrunedMLPClassifier, PrunedMLPRegressor, load, save
from secateur.cli.main import main
from secateur.data.table import ReadOptions, read_table
from secateur.preprocessing.dates import parse_dates
from secateur.store.export import export_inputs
from tests.store.export_runtimes import (
    DATABASES,
    ONNX_RUNTIMES,
    fetch_result,
    format_query,
    run_c,
    run_postgresql,
    run_sqlite,
)
from tests.store.test_export import assert_matches_python

N_ROWS = 300
CATEGORY_SPELLINGS = [
    ["Yes", "No"],
    ["TRUE", "false", "True"],
    ["Österreich", "Омск", "Straße", "New  York", "İzmir", "ΟΔΟΣ"],
    ["AA", "Aa", "aa"],
    ["Good", "good", " Good", "bad", "it's"],
]
NUMBER_FORMATS = ["{:.3f}".format, "{:.0f}".format, "{:e}".format, "${:,.2f}".format]
DATE_FORMATS = ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y", "%m/%d/%y"]


def write_random_table(path, rng):
    """Write a CSV file of randomly formatted columns, on all of which the target depends."""
    cells, score = {}, np.zeros(N_ROWS)
    for index, spellings in enumerate(CATEGORY_SPELLINGS):
        codes = rng.integers(len(spellings), size=N_ROWS)
        cells[f"category {index}"] = np.array(spellings, object)[codes]
        score += rng.permutation(len(spellings))[codes]
    codes = rng.integers(3, size=N_ROWS)
    cells["code"] = np.array(["1.0", "2.50", "7"], object)[codes]
    numbers = rng.normal(1000, 800, N_ROWS)
    cells["prediction"] = np.array(list(map(rng.choice(NUMBER_FORMATS), numbers)), object)
    hours = rng.integers(40_000, size=N_ROWS)
    dates = pd.Timestamp("1998-01-01") + pd.to_timedelta(hours, "h")
    cells["opened"] = np.array(dates.strftime(str(rng.choice(DATE_FORMATS))), object)
    score += 2 * (codes == 1) + numbers / 800 + hours / 10_000
    for column in cells.values():
        column[rng.random(N_ROWS) < 0.05] = rng.choice(["", "?"], p=[0.7, 0.3])
    labels = np.where(score > np.median(score), "bad", "good")
    pd.DataFrame(cells | {"target": score if rng.random() < 0.3 else labels}).to_csv(
        path, index=False
    )


def read_text_columns(path):
    """Return every cell as text, as the sqlite3 shell's .import does."""
    header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    return dict(zip(map(str.strip, header), np.array(rows, object).T, strict=True))


def assert_every_route_matches(model_path, table_path, directory, capsys):
    model = load(model_path)
    columns = [model.predictor_.encoder.columns[i] for i in model.predictor_.used_columns]
    X = read_table(table_path, kinds={c.name: c.column_type for c in columns}, tell=print)
    texts = read_text_columns(table_path)
    X = X.assign(**{c.name: texts[c.name] for c in columns if c.column_type == "category"})

    capsys.readouterr()
    assert main(["predict", str(model_path), str(table_path)]) == 0
    assert_matches_python(pd.read_csv(io.StringIO(capsys.readouterr().out)), model, X)
    for run in DATABASES:
        assert_matches_python(run(model, texts, len(X), directory), model, X)
    with pytest.importorskip("duckdb").connect() as connection:  # which infers column types
        connection.read_csv(table_path).create("data")
        assert_matches_python(fetch_result(connection, format_query(model, directory)), model, X)
    inputs = {
        column.name: texts[column.name] if column.column_type == "category" else values
        for column, values in zip(columns, export_inputs(model, X).values(), strict=True)
    }
    for run in (*ONNX_RUNTIMES, run_c):
        assert_matches_python(run(model, inputs, len(X), directory), model, X)


@pytest.mark.parametrize("seed", range(4))
def test_random_table_matches_in_onnxruntime_c_and_databases(seed, tmp_path, capsys):
    path = tmp_path / "table.csv"
    write_random_table(path, np.random.default_rng(seed))
    options = ["--target", "target", "--categorical", "code", "--max-weights", "40", "--jobs", "1"]
    assert main(["fit", str(path), *options, "--out", str(tmp_path)]) == 0
    assert len(load(tmp_path / "model.safetensors").used_features_) >= 6
    assert_every_route_matches(tmp_path / "model.safetensors", path, tmp_path, capsys)


@pytest.mark.parametrize(("name", "target"), [("credit-g.csv", "class"), ("adult.csv", "income")])
def test_public_table_matches_in_onnxruntime_c_and_databases(
    name, target, shared_data, tmp_path, capsys
):
    path = tmp_path / name
    path.write_bytes(b"".join((shared_data / name).read_bytes().splitlines(keepends=True)[:2001]))
    X = read_table(path)
    y = X.pop(target)
    save(PrunedMLPClassifier(max_weights=80, alpha=1, cv=2).fit(X, y), tmp_path / "model")
    assert_every_route_matches(tmp_path / "model", path, tmp_path, capsys)


@pytest.fixture(scope="module")
def linear_model():
    """A model of a date, a number and a boolean."""
    rng = np.random.default_rng(0)
    seconds = rng.integers(-(3 * 10**9), 5 * 10**9, size=200)
    X = pd.DataFrame({"day": pd.to_datetime(seconds, unit="s"), "amount": rng.normal(size=200)})
    X["flag"] = rng.random(200) < 0.5
    y = seconds / 1e9 + X["amount"] + X["flag"]
    return PrunedMLPRegressor((), max_weights=8, alpha=0.01, cv=2).fit(X, y), X


@pytest.mark.parametrize("run", DATABASES)
def test_sql_accepts_native_timestamps_and_booleans(run, linear_model, tmp_path):
    model, X = linear_model
    columns = {name: column.to_numpy() for name, column in X.items()}
    assert_matches_python(run(model, columns, len(X), tmp_path), model, X)


@pytest.mark.parametrize("run", DATABASES)
def test_sql_parses_each_spelling_of_a_time(run, linear_model, tmp_path):
    model, _ = linear_model
    days = ["2024-02-29 13:05", "2024/2/29 1:05 PM", "2024-02-29T13:05:00.0Z", "19782.545138888889"]
    days += ["2024-02-29 18:35:00+05:30", "2024-02-29 08:05:00-05", "2024-03-01 0:05 +1100"]
    days += ["29-Feb-2024 13:05", "29 feb 24 1:05 pm", "February 29, 2024 13:05"]
    columns = {"day": np.array(days, object), "amount": np.zeros(10), "flag": np.ones(10, int)}
    X = pd.DataFrame({"day": [pd.Timestamp(days[0])], "amount": 0, "flag": True})
    result = run(model, columns, 10, tmp_path)
    assert_allclose(result["prediction"], model.predict(X)[0], rtol=0, atol=1e-9)


@pytest.mark.parametrize("run", DATABASES)
def test_sql_returns_null_for_an_unparsable_cell(run, linear_model, tmp_path):
    model, _ = linear_model
    days = ["2024-01-01"] * 5 + ["5 Mai 2024", "2024-13-01", "1709211900", "01/02/2024"]
    amounts = ["n/a", "12 kg", "1,5", "1.2.3", "2024-03-05"] + ["1"] * 4
    columns = {
        "day": np.array(days, object),
        "amount": np.array(amounts, object),
        "flag": np.ones(9),
    }
    result = run(model, columns, 9, tmp_path)
    assert result["prediction"].notna().tolist() == [True] + [False] * 8


@pytest.mark.parametrize("run", DATABASES)
def test_sql_parses_the_dates_that_python_parses(run, linear_model, tmp_path):
    model, _ = linear_model
    valid = ["2024-08", "2024/08", "08/2024", "8/2024", "August 2024", "Aug-2024", "2024-Aug-23"]
    valid += ["Friday, August 23, 2024", "Thu 1st Aug 2024", "March 22nd, 2023", "Mar 5 23"]
    valid += ["Sun, 05 Mar 2023 18:00:00 +0100", "2023-03-05T18:00:00,5", "2023-03-05 13:00 PM"]
    valid += ["2024 Aug 23 6:30 pm", "August 4th, 2024", "2000-02-29", "2024-02-29", "2023-12-31"]
    invalid = ["2023-02-29", "1900-02-29", "2023-04-31", "31 Feb 2023", "20230230", "2024-13"]
    invalid += ["2023-03-05 25:00", "2023-03-05 12:61", "2023-03-05 123:4", "2023-03-05 1:00:1.2.3"]
    invalid += ["Friday", "th", "--5", "5e", "/2024", "August"]
    days = np.array(valid + invalid, object)
    X = pd.DataFrame(
        {"day": parse_dates(pa.array(days), None, None).values, "amount": 0, "flag": 1}
    )
    assert X["day"].notna().tolist() == [True] * len(valid) + [False] * len(invalid)
    columns = {"day": days, "amount": np.zeros(len(X)), "flag": np.ones(len(X), int)}
    expected = np.where(X["day"].notna(), model.predict(X.astype({"flag": bool})), np.nan)
    result = run(model, columns, len(X), tmp_path)
    assert_allclose(result["prediction"].astype(float), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("run", DATABASES)
@pytest.mark.parametrize("separators", [",.", ".,", "'.", " ,"])
def test_sql_returns_null_for_a_malformed_number(run, separators, tmp_path):
    def localize_texts(texts):
        return np.array([text.translate(str.maketrans(",.", separators)) for text in texts], object)

    amounts = np.arange(-50, 50) * 31_000.25
    table = pd.DataFrame(
        {"x": localize_texts(map("{:,.2f} kg".format, amounts)), "y": amounts // 1}
    )
    table.to_csv(tmp_path / "t.csv", sep=";", index=False)
    X = read_table(tmp_path / "t.csv")
    model = PrunedMLPRegressor((), cv=2).fit(X[["x"]], X["y"])
    malformed = localize_texts(["12e", "1e+", "--5", "1,5", "12,3456", "1 2 kg", "1.2.3"])
    cells = np.concatenate([table["x"], malformed])
    expected = [*model.predict(X[["x"]]), *[np.nan] * len(malformed)]
    result = run(model, {"x": cells}, len(cells), tmp_path)
    assert_allclose(result["prediction"].astype(float), expected)


@pytest.mark.parametrize(
    "template",
    [
        *("Rs. {:,.2f}", "Rs.{:.0f}", "Rs{:.0f}", "kr. {:.1f}", "USD {:,.0f}", "R$ {:.2f}"),
        *("{:.1f} lbs.", "{:.0f} m2", "{:.0f} m²", "{:.1f} m/s2", "{:.1f} km/h", "{:.1f}°C"),
        *("{:.2e} kg", "{:.0f}*", "{:.0f}¹", "{:,.1f} zł", "{:.1f} µg/m3", "{:.0f} кг"),
    ],
)
def test_number_format_of_the_training_file_is_parsed_by_every_route(template, tmp_path):
    amounts = 7 + 37 * np.arange(60)
    table = pd.DataFrame({"x": map(template.format, amounts), "y": amounts})
    table.to_csv(tmp_path / "t.csv", index=False)
    X = read_table(tmp_path / "t.csv")[["x"]]
    model = PrunedMLPRegressor((), cv=2, alpha=0.01).fit(X, amounts)
    assert_allclose(model.predict(table[["x"]]), model.predict(X))
    for run in DATABASES:
        result = run(model, {"x": table["x"].to_numpy(object)}, len(X), tmp_path)
        assert_matches_python(result, model, X)


@pytest.mark.parametrize("run", [run_sqlite, run_postgresql])
def test_sql_applies_the_number_format_to_text_alone(run, tmp_path):
    amounts = np.arange(100) * 31.125
    texts = [f"{amount:,.3f} €".translate(str.maketrans(",.", ".,")) for amount in amounts]
    pd.DataFrame({"amount": texts, "y": amounts.astype(int)}).to_csv(
        tmp_path / "t.csv", sep=";", index=False
    )
    X = read_table(tmp_path / "t.csv")
    model = PrunedMLPRegressor((), cv=2).fit(X[["amount"]], X["y"])
    for cells in np.array(texts, object), amounts:
        result = run(model, {"amount": cells}, len(X), tmp_path)
        assert_matches_python(result, model, pd.DataFrame({"amount": amounts}))


@pytest.mark.parametrize("run", DATABASES)
def test_sql_parses_signs_and_percentages(run, tmp_path):
    fractions = np.arange(-40, 40) / 100
    templates = ["-{}%", "({}%)", "−{}%"]
    texts = [templates[i % 3].format(-i) if i < 0 else f"{i}%" for i in range(-40, 40)]
    pd.DataFrame({"rate": texts, "y": fractions}).to_csv(tmp_path / "t.csv", index=False)
    X = read_table(tmp_path / "t.csv")
    model = PrunedMLPRegressor((), cv=2).fit(X[["rate"]], X["y"])
    for cells in np.array(texts, object), fractions:
        result = run(model, {"rate": cells}, len(X), tmp_path)
        assert_matches_python(result, model, pd.DataFrame({"rate": fractions}))


@pytest.mark.parametrize("run", DATABASES)
def test_sql_accepts_serial_dates_if_the_training_file_had_them(run, tmp_path):
    serials = 45_000 + 7 * np.arange(80)
    pd.DataFrame({"day": serials, "y": np.arange(80)}).to_csv(tmp_path / "t.csv", index=False)
    X = read_table(tmp_path / "t.csv", ReadOptions(dates=("day",)), tell=print)
    model = PrunedMLPRegressor((), cv=2).fit(X[["day"]], X["y"])
    for columns in {"day": serials}, export_inputs(model, X):
        assert_matches_python(run(model, columns, len(X), tmp_path), model, X)
