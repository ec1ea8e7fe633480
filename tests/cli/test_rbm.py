import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from secateur import load
from secateur.cli.commands.demo_rbm import run_rbm_demo
from secateur.cli.main import main

BARS = np.repeat(np.random.default_rng(0).random((40, 8, 1)) < 0.3, 8, axis=2)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("bars.npy", BARS)


def read_report(tmp_path, directory="secateur-out"):
    return (tmp_path / directory / "report.html").read_text()


def test_image_directory_gives_pruned_model_scores_and_figures(tmp_path, capsys):
    (tmp_path / "<b>").mkdir()
    for number, image in enumerate(BARS):
        Image.fromarray(image).save(tmp_path / "<b>" / f"{number:02}.png")
    options = "--hidden 8 --epochs 20 --sparsity 0.5 --ink light --sampler cd --gibbs-steps 3"
    options += " --learning-rate 0.05 --momentum 0.5 --batch-size 7 --l2 0.001 --json"
    assert main(["rbm", "<b>", "--validation", "bars.npy", *options.split()]) == 0
    scores, model = json.loads(capsys.readouterr().out), load("secateur-out/model.safetensors")
    rows = BARS.reshape(40, -1)
    assert (scores["rows"], scores["sparsity"], model.sparsity_) == (40, 0.5, 0.5)
    assert scores["validation_error"] == pytest.approx(model.reconstruction_error(rows))
    assert scores["log_likelihood"]["mean"] == pytest.approx(model.log_likelihood(rows).mean)
    assert (model.sampler, model.gibbs_steps, model.momentum, model.batch_size) == ("cd", 3, 0.5, 7)
    assert read_report(tmp_path).count("<img") == 5
    assert "<b>" not in read_report(tmp_path)


def test_a_table_with_missing_values_keeps_its_column_names(tmp_path, capsys):
    frame = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (50, 3)), columns=[*"abc"])
    frame.mask(frame > 60).assign(label="x").to_csv("rows.csv", index=False)
    options = "--drop label --visible gaussian --hidden 4 --epochs 3"
    assert main(["rbm", "rows.csv", *options.split()]) == 0
    assert "log-likelihood, 5 rows" in capsys.readouterr().out
    assert list(load("secateur-out/model.safetensors").feature_names_in_) == [*"abc"]
    assert read_report(tmp_path).count("<img") == 2


def test_mixed_table_is_scored_against_baseline(tmp_path, capsys):
    codes = np.random.default_rng(0).integers(3, size=200)
    columns = {
        "<i>plan": np.array(["<u>", "b", "c"])[codes],
        "seats": codes + 2,
        "spend": codes + np.linspace(0, 1, 200),
    }
    pd.DataFrame(columns).to_csv("rows.csv", index=False)
    assert (
        main(["rbm", "rows.csv", "--hidden", "8", "--epochs", "100", "--jobs", "1", "--json"]) == 0
    )
    likelihood = json.loads(capsys.readouterr().out)["log_likelihood"]
    assert likelihood["mean"] > likelihood["independent"] + 0.5
    assert set(load("secateur-out/model.safetensors").sample(30, n_steps=9).seats) == {2, 3, 4}
    report = read_report(tmp_path)
    assert "independent units" in report
    assert "&lt;i&gt;plan=&lt;u&gt;" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rbm absent", "no file or directory"),
        ("rbm .", "no images"),
        ("rbm bars.npy --shape 8", "such as 28x28"),
        ("rbm bars.npy --drop label", "not a table"),
        ("rbm bars.npy --sparsity 90", "--sparsity"),
        ("rbm bars.npy --l1=-1", "--l1"),
        ("rbm bars.npy --learning-rate 1e9", "diverged"),
        ("reproduce rbm --shape 8x8", "--data"),
    ],
)
def test_invalid_input_gives_message_and_no_model(tmp_path, capsys, arguments, message):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "secateur-out" / "model.safetensors").exists()


@pytest.mark.parametrize("data", [[], ["--data", "bars.npy"]])
def test_experiments_are_compared_with_article(tmp_path, capsys, data):
    assert main(["reproduce", "rbm", "--epochs", "15", "--json", *data]) == 0
    unpenalized, l2, l1 = json.loads(capsys.readouterr().out).values()
    assert l1["sparsity"] > unpenalized["sparsity"] == 0
    assert l1["inked_sparsity"] <= l1["sparsity"]
    assert l2["largest_weight"] < unpenalized["largest_weight"]
    assert f"{l1['validation_error']:.2f} (17.37)" in read_report(tmp_path)


def test_demo_writes_sparse_useful_model(tmp_path):
    run_rbm_demo(tmp_path)
    model = load(tmp_path / "rbm" / "model.safetensors")
    assert model.sparsity_ > 0.6
    assert model.validation_errors_[-1] < model.validation_errors_[0] / 2
    assert "Filters" in read_report(tmp_path, "rbm")
