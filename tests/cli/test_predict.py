import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from secateur import RBM, save
from secateur.cli.main import main
from secateur.inspection.attributions import reasons
from tests.model_fixtures import (
    MATHS,
    SCRIPT,
    SPECIAL_CHARACTERS,
    TASKS,
    get_constant_model,
    get_fitted_model,
    make_estimator,
    make_table,
)


@pytest.fixture
def run_predict(tmp_path, capsys):
    def run_predict(model, X, *arguments, header=True):
        save(model, tmp_path / "model.safetensors")
        pd.DataFrame(X).to_csv(tmp_path / "new.csv", index=False, header=header)
        files = [str(tmp_path / name) for name in ("model.safetensors", "new.csv")]
        status = main(["predict", *files, *arguments])
        out, err = capsys.readouterr()
        return status, pd.read_csv(io.StringIO(out)) if out else None, err

    return run_predict


@pytest.mark.parametrize("task", TASKS)
def test_predictions_match_python_with_reordered_columns(task, run_predict):
    model, X = get_fitted_model(task), make_table()
    status, result, stderr = run_predict(
        model, X[model.used_features_[::-1]].rename(columns=str.upper)
    )
    assert status == 0
    assert "training" not in stderr
    if task == "number":
        assert_allclose(result["prediction"], model.predict(X))
        return
    assert result.columns[1:].tolist() == [
        f"probability_{c}".replace("; ", ";' ") for c in model.classes_
    ]
    assert_allclose(result.iloc[:, 1:], model.predict_proba(X))
    written = {
        SPECIAL_CHARACTERS: SPECIAL_CHARACTERS.replace("; ", ";' "),
        "=1+1": "'=1+1",
    }  # no formula to a spreadsheet
    assert result["prediction"].tolist() == [written.get(c, c) for c in model.predict(X).tolist()]


def test_output_rows_line_up_with_input_rows(run_predict):
    model, X = get_fitted_model("number"), make_table(30)
    X["key"] = [f"K{index}" for index in range(30)]
    X.loc[7] = None
    X.loc[[0, 29], X.columns[:-1]] = None
    result = run_predict(model, X, "--keep", "KEY", "--keep", "prediction")[1]
    assert result.columns.tolist() == ["key", "prediction_input", "prediction"]
    assert result["key"].equals(X["key"])
    assert_allclose(result["prediction"].drop(7), np.delete(model.predict(X), 7))


def test_reasons_add_up_and_the_baseline_is_stated(run_predict, tmp_path):
    model, X = get_fitted_model("number"), make_table(30)
    status, stdout, stderr = run_predict(
        model, X, "--reasons", "2", "--out", str(tmp_path / "out.csv")
    )
    result = pd.read_csv(tmp_path / "out.csv")
    assert (status, stdout) == (0, None)
    parts = result[["baseline", "contribution_1", "contribution_2", "other_columns"]]
    assert_allclose(parts.sum(axis=1), result["prediction"])
    assert_allclose(result["contribution_1"], reasons(model, X)["contribution_1"])
    assert f'typical training row: "{SCRIPT}" = ' in stderr


def test_drift_is_reported(run_predict):
    X = make_table(100)
    X.loc[:49, SCRIPT], X.loc[3, MATHS], X.loc[:2, SPECIAL_CHARACTERS] = np.nan, 1e9, "Brand new"
    status, result, stderr = run_predict(get_fitted_model("number"), X)
    assert (status, len(result)) == (0, 100)
    assert (
        f'"{SCRIPT}" has more missing values than in training: {X[SCRIPT].isna().sum()} of 100 rows'
        in stderr
    )
    assert 'unseen in training, in 3 of 100 rows: "Brand new"' in stderr
    assert "1,000,000,000 is the farthest" in stderr


@pytest.mark.parametrize("task", TASKS)
def test_a_constant_needs_no_column(task, run_predict):
    status, result, stderr = run_predict(
        get_constant_model(task), {"other": ["a", "b", "c"]}, "--reasons", "2"
    )
    assert (status, len(result), result["prediction"].nunique()) == (0, 3, 1)
    assert "constant" in stderr


@pytest.mark.parametrize("labels", [None, [0, 1, 2], [3, 2, 1], ["2", "3", "4"], ["1", "2", "3"]])
def test_columns_without_names(labels, run_predict):
    """Arrays, frames labelled by numbers, and headerless files with the target first or last."""
    array = np.random.default_rng(0).integers(0, 5, (80, 3)).astype(float)
    X = array if labels is None else pd.DataFrame(array, columns=labels)
    model = make_estimator("number").fit(X, array @ [1, 0, 5])
    expected = model.predict(X)
    assert_allclose(run_predict(model, array, header=False)[1]["prediction"], expected)
    assert_allclose(run_predict(model, array[:1], header=False)[1]["prediction"], expected[:1])
    assert_allclose(run_predict(model, array, header=["a", "b", "c"])[1]["prediction"], expected)
    named = pd.DataFrame(array, columns=labels or ["x0", "x1", "x2"]).iloc[:, [2, 0, 1]]
    assert_allclose(run_predict(model, named, "--header", "1")[1]["prediction"], expected)
    if labels and isinstance(labels[0], str):  # with the target in its original position
        with_target = np.insert(array, 0 if labels[0] == "2" else 3, expected, axis=1)
        assert_allclose(run_predict(model, with_target, header=False)[1]["prediction"], expected)
    status, _, stderr = run_predict(model, array[:, :1], header=False)
    assert status == 2
    assert "3 columns have no names" in stderr


def test_boolean_and_numeric_categories_match_python(run_predict):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"flag": rng.random(90) < 0.5, "grade": pd.Categorical(rng.integers(1, 4, 90) * 1.0)}
    )
    model = make_estimator("number").fit(X, 3 * X["flag"] + 2 * (X["grade"] == 2))
    assert model.used_features_ == ["flag", "grade"]
    assert_allclose(run_predict(model, X)[1]["prediction"], model.predict(X))


def test_invalid_input_exits_with_status_2(run_predict, tmp_path):
    rbm = RBM.from_parameters(np.ones((2, 3)), np.zeros(3), np.zeros(2))
    for model, X, arguments, message in [
        (rbm, make_table(9), (), "RBM"),
        (get_fitted_model("two"), make_table(9).drop(columns=SCRIPT), (), f'no column "{SCRIPT}"'),
        (get_fitted_model("two"), make_table(9), ("--reasons", "0"), ">= 1"),
        (
            get_fitted_model("two"),
            make_table(9),
            ("--out", str(tmp_path / "new.csv")),
            "input",
        ),
    ]:
        status, stdout, stderr = run_predict(model, X, *arguments)
        assert (status, stdout) == (2, None)
        assert message in stderr


def test_reasons_for_a_class_are_all_adverse(run_predict):
    _, result, stderr = run_predict(
        get_fitted_model("several"), make_table(50), "--reasons-for", "20"
    )
    contributions = result.filter(like="contribution_").to_numpy()
    assert (contributions >= 0).all()
    assert (result["reason_1"].notna() == (contributions[:, 0] > 0)).all()
    assert 'log-probability of "20"' in stderr


def test_rescaled_column_is_reported(run_predict):
    X = pd.DataFrame({"percent": np.random.default_rng(0).uniform(0, 100, 200)})
    stderr = run_predict(make_estimator("number").fit(X, X["percent"]), X / 100)[2]
    assert '"percent" has shifted' in stderr
    assert "The score has shifted" in stderr


def test_predict_and_export_import_no_training_library(tmp_path):
    save(get_fitted_model("two"), tmp_path / "model")
    make_table(20).to_csv(tmp_path / "new.csv", index=False)
    program = (
        "import sys; from secateur.cli.main import main\n"
        "assert not main('predict model new.csv --reasons 2 --out out.csv'.split())\n"
        "assert not main('export model model.sql --reasons 2'.split())\n"
        "print(sys.modules.keys() & {'sklearn', 'numba', 'scipy', 'matplotlib'})"
    )
    stdout = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path)
    assert stdout == "set()\n"


@pytest.fixture(scope="module")
def mixed_model():
    """Return a model that reads a number, a category and a date, and its table."""
    rng = np.random.default_rng(0)
    size, city, day = rng.normal(size=(3, 200)).round(2)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(50 * day), "D")
    X = pd.DataFrame({"size": size, "city": np.where(city > 0, "Oslo", "Rome"), "day": dates})
    return make_estimator("number").fit(X, size + (city > 0) + day), X


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_reasons_of_mixed_types_are_written(suffix, mixed_model, run_predict, tmp_path):
    path = tmp_path / f"out.{suffix}"
    assert run_predict(*mixed_model, "--reasons", "1", "--out", str(path))[0] == 0
    expected = reasons(*mixed_model, 1)
    assert set(expected["reason_1"]) == {"size", "city", "day"}
    if suffix == "xlsx":
        actual = pd.read_excel(path, engine="calamine")["value_1"]
        assert actual.tolist() == expected["value_1"].tolist()
    else:
        assert pd.read_parquet(path)["value_1"].tolist() == list(map(str, expected["value_1"]))


def test_kept_columns_get_unique_names(mixed_model, run_predict):
    model, X = mixed_model
    arguments = ["--keep", "prediction", "--keep", "prediction_input"]
    _, result, _ = run_predict(model, X.assign(prediction=1, prediction_input=2), *arguments)
    assert result.iloc[0, :2].to_dict() == {"prediction_input_input": 1, "prediction_input": 2}
