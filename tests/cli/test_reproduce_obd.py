import json

import numpy as np
import pandas as pd
import pytest

from secateur.articles import obd
from secateur.cli.main import main


@pytest.fixture(autouse=True)
def use_small_network(monkeypatch, tmp_path):
    monkeypatch.setattr(obd, "HIDDEN_LAYER_SIZES", (3, 2))
    monkeypatch.chdir(tmp_path)


def test_json_reports_scores_and_stop_on_gaussians(capsys):
    assert main(["reproduce", "obd", "--json", "--cost", "2=3", "--seed", "2"]) == 0
    result = json.loads(capsys.readouterr().out)
    scores = result["scores"]
    fresh = {name: score["losses"]["fresh"] for name, score in scores.items()}
    assert fresh["constant"] == pytest.approx(1 / 4)
    assert scores["constant"]["cost_a_row"] == pytest.approx(1 / 2)
    assert fresh["ideal"] < fresh["unpruned"] < fresh["constant"]
    assert fresh["ideal"] < fresh["secateur"] < fresh["constant"]
    losses = [scores["unpruned"]["losses"]["control"]]
    losses += [step["retrained"]["control"] for step in result["cuts"]]
    stops = [i for i in range(2, len(losses)) if losses[i - 2] < losses[i - 1] < losses[i]]
    assert stops, "Choose a seed for which the stopping rule applies."
    assert result["stop"] == stops[0]
    assert scores["stop"]["losses"]["control"] == losses[stops[0]]
    assert scores["stop"]["n_weights"] == scores["unpruned"]["n_weights"] - stops[0]
    assert all(score["chosen_by_control"] == (name == "stop") for name, score in scores.items())
    assert len({removal["column"] for removal in result["removals"]}) == 10


def test_table_with_missing_values_and_markup_in_names(tmp_path, capsys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    pd.DataFrame(
        {
            "risk": np.where(x + rng.normal(size=150) > 0, "$a_b_c$", "low"),
            "<b>x</b>": np.where(rng.random(150) < 0.1, np.nan, x),
            "city": rng.choice(["Oslo", "Rome", ""], 150),
        }
    ).to_csv("t.csv", index=False)
    assert (
        main(["reproduce", "obd", "--data", "t.csv", "--target", "RISK", "--cost", "$a_b_c$=4"])
        == 0
    )
    stdout = capsys.readouterr().out
    assert "a 4-3-2-1 network" in stdout
    assert 'Constant, "$a_b_c$"' in stdout
    page = (tmp_path / "secateur-out" / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3
    assert "&lt;b&gt;x" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--cost", "bad=5"], "not a class"),
        (["--target", "y"], "--data"),
        (["--seed=-1"], "--seed"),
    ],
)
def test_invalid_options_exit_with_usage_error(capsys, arguments, cause):
    assert main(["reproduce", "obd", *arguments]) == 2
    assert cause in capsys.readouterr().err
