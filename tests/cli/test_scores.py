"""Tables on which a naive validation or fit reports a false score."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from secateur import load
from secateur.cli.main import main

CASES = Path(__file__).parent / "cases"
MODEL = Path("secateur-out/model.safetensors")
REPORT = Path("secateur-out/report.html")


@pytest.fixture
def run_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_fit(file, target, *arguments):
        options = ["--json", "--jobs", "1", "--max-interaction-order", "1", *map(str, arguments)]
        assert main(["fit", str(CASES / file), "--target", target, *options]) == 0
        result = json.loads(capsys.readouterr().out)
        return result | {"warnings": "\n".join(result["warnings"])}

    return run_fit


def test_identifier_sorted_by_class_is_excluded_from_every_fold(run_fit):
    result = run_fit("sorted_by_class.csv", "y")
    assert result["test"]["auc"] == pytest.approx(0.5, abs=0.08)
    assert '"invoice"' in result["warnings"]


@pytest.mark.parametrize(
    ("file", "target", "column"),
    [
        ("distinct_integers.csv", "price", "area_m2"),
        ("parameter_sweep.csv", "pressure", "temperature"),
        ("one_row_per_age.csv", "log_rate", "age"),
    ],
)
def test_distinct_measurements_are_used(run_fit, file, target, column):
    result = run_fit(file, target)
    assert column in result["used_features"]
    assert result["test"]["r2"] > 0.8


@pytest.mark.parametrize("arguments", [(), ("--drop", "patient_id")])
def test_repeated_entities_group_the_folds_and_stay_private(run_fit, arguments):
    result = run_fit("repeated_entity.csv", "y", *arguments)
    assert result["split"] == "grouped"
    assert result["test"]["auc"] < 0.65
    assert not re.search(r"(?i)[\"> ]P\d\d\b", REPORT.read_text())
    assert not re.search(rb'(?i)"P\d\d\\', MODEL.read_bytes())


def test_known_entities_in_a_test_file_are_not_scored(run_fit, tmp_path):
    training, test = (pd.read_csv(CASES / f"repeated_entity{end}.csv") for end in ("", "_test"))
    pd.concat([test, training[:30].assign(a=0.123)]).to_csv("test.csv", index=False)
    result = run_fit("repeated_entity.csv", "y", "--drop", "patient_id", "--test", "test.csv")
    assert result["test_rows"] == len(test)


@pytest.mark.parametrize("arguments", [(), ("--time", "date"), ("--drop", "date")])
def test_random_walk_is_scored_on_later_rows(run_fit, arguments):
    result = run_fit("random_walk.csv", "price", *arguments)
    assert result["split"] == "time"
    assert result["test"]["r2"] < 0.07


def test_training_file_as_test_file_is_cross_validated(run_fit):
    result = run_fit("basic.csv", "y", "--test", CASES / "basic.csv")
    assert result["split"] == "shuffled"
    assert "300 of the 300 test rows are also training rows" in result["warnings"]


def test_leak_is_in_the_json_and_the_report(run_fit, tmp_path):
    frame = pd.read_csv(CASES / "basic.csv")
    frame.assign(refund=frame["y"] == "bad").to_csv("leak.csv", index=False)
    result = run_fit(tmp_path / "leak.csv", "y")
    (leak,) = result["leaks"]
    assert (leak["column"], result["test"]["auc"]) == ("refund", 1)
    assert leak["test_without"]["auc"] == pytest.approx(0.87, abs=0.03)
    assert f"{leak['test_without']['auc']:.3f}" in REPORT.read_text()


def test_count_weights_give_the_true_rates(run_fit, tmp_path):
    counts = pd.DataFrame(
        {
            "band": np.repeat(list("ABC"), 2),
            "y": ["bad", "good"] * 3,
            "n": [20, 380, 80, 320, 200, 200],
        }
    )
    counts.to_csv("counts.csv", index=False)
    result = run_fit(tmp_path / "counts.csv", "y", "--weight", "n")
    assert_allclose(load(MODEL).predict_proba(counts[::2])[:, 0], [0.05, 0.2, 0.5], atol=0.03)
    assert result["test_rows"] == 1200
    assert result["test"]["auc"] == pytest.approx(0.767, abs=0.02)


def test_clipped_values_are_reported(run_fit, capsys):
    run_fit("trend.csv", "sales")
    assert main(["predict", str(MODEL), str(CASES / "trend_predict.csv")]) == 0
    assert re.search('"year" has values outside .* 2040 .* it clips', capsys.readouterr().err)


def test_target_outliers_are_named_once(run_fit):
    result = run_fit("target_outliers.csv", "y")
    assert result["used_features"] == ["x"]
    assert sum("99999" in line.replace(",", "") for line in result["warnings"].splitlines()) == 1


def test_loss_decides_whether_large_claims_count(run_fit):
    frame = pd.read_csv(CASES / "large_claims.csv")
    assert "--loss" in run_fit("large_claims.csv", "cost")["warnings"]
    run_fit("large_claims.csv", "cost", "--loss", "poisson")
    assert load(MODEL).predict(frame).mean() == pytest.approx(frame["cost"].mean(), rel=0.1)


def test_escape_sequence_is_printed_as_text(tmp_path, capsys):
    arguments = ["--target", "y", "--jobs", "1", "--keep", "1", "--out", str(tmp_path)]
    assert main(["select", str(CASES / "escape_sequence.csv"), *arguments]) == 0
    stdout, stderr = capsys.readouterr()
    assert "\x1b" not in stdout + stderr
    assert "[31mRED" in stdout
