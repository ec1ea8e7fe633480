import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score

from secateur import DataWarning, load, save
from secateur.cli.main import main
from secateur.evaluation.model_evaluation import evaluate_model
from tests.model_fixtures import (
    SCRIPT,
    TASKS,
    get_fitted_model,
    make_estimator,
    make_table,
    make_target,
)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_evaluate(model, frame, capsys, *arguments, header=True):
    save(model, "model")
    frame.to_csv("later.csv", index=False, header=header)
    assert main(["evaluate", "model", "later.csv", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("task", TASKS)
def test_evaluate_matches_scikit_learn(task, capsys, tmp_path):
    model, X = get_fitted_model(task), make_table(500, seed=3)
    y = make_target(X, task)
    result = run_evaluate(model, X.assign(y=y), capsys, "--target", "Y", "--out", "out")
    if task == "number":
        assert result["test"]["r2"] == pytest.approx(r2_score(y, model.predict(X)))
    else:
        probabilities = model.predict_proba(X)[:, 1 if task == "two" else slice(None)]
        expected = roc_auc_score(y, probabilities, multi_class="ovr")
        assert result["test"]["auc"] == pytest.approx(expected)
    assert list(result["psi"]) == model.used_features_
    assert 0 < result["score_psi"] < 0.25
    assert (tmp_path / "out/evaluation.html").exists()


def test_model_without_column_names_is_evaluated_by_position(capsys):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = X @ [1, 3]
    model = make_estimator("number").fit(X[:100], y[:100])
    frame = pd.DataFrame(np.column_stack([y, X])[100:])
    result = run_evaluate(model, frame, capsys, "--target", "1", header=False)
    assert result["test"]["r2"] == pytest.approx(model.score(X[100:], y[100:]))


def test_shifted_column_has_the_largest_psi():
    model, X = get_fitted_model("number"), make_table(500, seed=3)
    X[SCRIPT] /= 100
    with pytest.warns(DataWarning, match="has shifted"):
        evaluation = evaluate_model(model, X, make_target(X, "number"))
    assert max(evaluation.psi, key=evaluation.psi.get) == SCRIPT
    assert evaluation.score_psi > 0.25


def test_training_rows_are_recognized():
    X = make_table()
    with pytest.warns(DataWarning, match="optimistic"):
        evaluation = evaluate_model(get_fitted_model("two"), X, make_target(X, "two"))
    assert max(evaluation.psi.values()) < 1e-9
    assert evaluation.score_psi < 0.01


def test_resize_saves_another_size_and_its_report(tmp_path, capsys):
    model, X = get_fitted_model("two"), make_table()
    save(model, "model.safetensors")
    resize = ["resize", "model.safetensors", "--max-weights", "8", "--out"]
    assert main([*resize, "small"]) == 0
    resized = load("small/model.safetensors")
    assert_array_equal(resized.predict_proba(X), model.at(8).predict_proba(X))
    assert f"{resized.n_weights_} weights" in capsys.readouterr().out
    assert (tmp_path / "small/report.html").exists()
    assert main([*resize, "."]) == 2
    assert load("model.safetensors").n_weights_ == model.n_weights_


def test_parquet_gives_the_same_scores_as_csv(capsys):
    X = make_table(200, seed=3)
    frame = X.assign(y=make_target(X, "two"), w=np.arange(200) % 3, g=np.arange(200) // 4)
    arguments = ["--target", "y", "--weight", "w", "--group", "g"]
    expected = run_evaluate(get_fitted_model("two"), frame, capsys, *arguments)
    frame.to_parquet("later.parquet")
    assert main(["evaluate", "model", "later.parquet", "--json", *arguments]) == 0
    actual = json.loads(capsys.readouterr().out)
    assert actual["intervals"]["auc"] == pytest.approx(expected["intervals"]["auc"])
