import json

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from secateur import load
from secateur.cli.main import main


@pytest.fixture
def files(loans, tmp_path, monkeypatch):
    X, y, _ = loans
    monkeypatch.chdir(tmp_path)
    table = X.assign(outcome=y)
    table[:300].to_csv("train.csv", index=False)
    table[300:].to_csv("test.csv", index=False)


FIT = ["fit", "train.csv", "--target", "outcome", "--jobs", "1"]


def test_fit_prints_four_models_and_saves_one(files, capsys, tmp_path):
    assert (
        main(
            [
                *FIT,
                "--test",
                "test.csv",
                "--cost",
                "BAD=5",
                "--increasing",
                "late",
                "--max-weights",
                "12",
            ]
        )
        == 0
    )
    stdout, stderr = capsys.readouterr()
    for expected in (
        "Pruned network",
        "Unpruned network",
        "Linear model",
        "Best constant",
        "cost",
    ):
        assert expected.lower() in stdout.lower()
    assert 'own value: "customer"' in stderr
    model = load("secateur-out/model.safetensors")
    assert (model.costs, model.monotonic_cst) == ({"bad": 5}, {"late": 1})
    assert model.n_weights_ <= 12
    assert (tmp_path / "secateur-out/report.html").exists()


def test_test_file_scores_match_saved_model(files, loans, capsys):
    X, y, _ = loans
    assert main([*FIT, "--test", "test.csv", "--json"]) == 0
    result, model = json.loads(capsys.readouterr().out), load("secateur-out/model.safetensors")
    assert (result["rows"], result["n_weights"]) == (300, model.n_weights_)
    assert result["used_features"] == model.used_features_
    auc = roc_auc_score(y[300:], model.predict_proba(X[300:])[:, 1])
    assert result["test"]["auc"] == pytest.approx(auc)


def test_dask_cluster_gives_identical_model(files, loans):
    distributed = pytest.importorskip("distributed")
    assert main([*FIT, "--test", "test.csv", "--out", "local"]) == 0
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", processes=True, **options) as cluster:
        assert main([*FIT, "--test", "test.csv", "--dask", cluster.scheduler_address]) == 0
        assert cluster.scheduler.n_tasks > 0
    local, clustered = (load(f"{out}/model.safetensors") for out in ("local", "secateur-out"))
    assert_array_equal(clustered.predict_proba(loans[0]), local.predict_proba(loans[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "train.csv", "--target", "outcom"], '"outcome"'),
        (["fit", "nowhere.csv", "--target", "outcome"], "nowhere.csv"),
        (["fit", "train.csv"], "--target"),
        ([*FIT, "--cost", "awful=5"], "not a class"),
        ([*FIT, "--cost", "bad"], "CLASS=N"),
        ([*FIT, "--max-weights", "0"], ">= 1"),
        ([*FIT, "--increasing", "late", "--decreasing", "late"], "choose one"),
        ([*FIT, "--increasing", "purpose"], "purpose"),
        ([*FIT, "--group", "branch"], "group"),
        ([*FIT, "--time", "purpose"], "--time must name a column of dates or numbers"),
        ([*FIT, "--time", "opened", "--shuffle"], "mutually exclusive"),
        ([*FIT, "--weight", "income"], "got a missing value"),
        ([*FIT, "--weight", "purpose"], "must contain numbers"),
        ([*FIT, "--weight", "outcome"], "different columns"),
        ([*FIT, "--loss", "poisson"], "requires a numeric target"),
        ([*FIT, "--require", "late", "--drop", "late"], "--require must name a feature"),
        ([*FIT, "--out", "train.csv"], "train.csv"),
        (["fit", "train.csv", "--target", "purpose", "--scorecard"], "two classes"),
    ],
)
def test_invalid_input_exits_with_status_2(files, capsys, arguments, message):
    assert main(arguments) == 2
    stdout, stderr = capsys.readouterr()
    assert message in stderr.splitlines()[-1]
    assert not stdout


def test_structure_options_reach_the_model(files, capsys):
    arguments = "--max-features 2 --require noise --max-interaction-order 1 --loss poisson"
    assert main([*FIT[:2], "--target", "late", "--test", "test.csv", *arguments.split()]) == 0
    model = load("secateur-out/model.safetensors")
    assert "noise" in model.used_features_
    assert len(model.used_features_) <= 2
    assert model.loss_ == "poisson"
    assert "The model is additive" in capsys.readouterr().out


def test_scorecard_is_printed_and_predicts_points(files, loans, capsys):
    assert main([*FIT, "--test", "test.csv", "--scorecard"]) == 0
    assert "Points" in capsys.readouterr().out
    assert main(["predict", "secateur-out/model.safetensors", "test.csv", "--out", "out.csv"]) == 0
    expected = load("secateur-out/model.safetensors").predict_points(loans[0][300:])
    assert_array_equal(pd.read_csv("out.csv")["points"], expected)


def test_failed_report_leaves_the_previous_outputs(files, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    (tmp_path / "secateur-out").mkdir()
    (model_path := tmp_path / "secateur-out/model.safetensors").write_text("previous")
    monkeypatch.setattr("secateur.cli.outputs.write_page", raise_disk_full)
    assert main([*FIT, "--test", "test.csv", "--max-interaction-order", "1"]) == 2
    assert list(model_path.parent.iterdir()) == [model_path]
    assert model_path.read_text() == "previous"


def test_german_credit_cost_is_below_constant_baseline(shared_data, tmp_path, capsys):
    arguments = [
        "--target",
        "class",
        "--cost",
        "bad=5",
        "--max-interaction-order",
        "1",
        "--json",
        "--out",
        str(tmp_path),
    ]
    assert main(["fit", str(shared_data / "credit-g.csv"), *arguments]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["models"]["constant"]["cost"]["value"] == pytest.approx(0.7)
    assert result["test"]["cost"] < 0.6
