import json

import pytest

from secateur import SaliencySelector, load
from secateur.cli.main import main

SELECT = ["select", "train.csv", "--target", "outcome", "--jobs", "1"]


@pytest.fixture(autouse=True)
def files(loans, tmp_path, monkeypatch):
    X, y, _ = loans
    monkeypatch.chdir(tmp_path)
    table = X.assign(outcome=y).rename(columns={"late": "<b>$late$</b>"})
    table[:700].to_csv("train.csv", index=False)
    table[700:].to_csv("test.csv", index=False)


def test_select_prints_ranking_and_saves_model_on_selected_columns(capsys, tmp_path):
    assert main([*SELECT, "--test", "test.csv", "--cost", "bad=5", "--increasing", "noise"]) == 0
    stdout = capsys.readouterr().out
    for expected in ("Saliency", "Validation kept 3 of 8", "<b>$late$</b>", "identifier", "Pruned"):
        assert expected in stdout
    model = load("secateur-out/model.safetensors")
    assert model.feature_names_in_.tolist() == ["income", "<b>$late$</b>", "purpose"]
    assert model.costs == {"bad": 5}
    page = (tmp_path / "secateur-out/report.html").read_text()
    assert page.index('id="ranking"') < page.index('id="scores"')
    assert "<b>$late" not in page


def test_each_scored_fold_selects_without_its_own_rows(capsys, monkeypatch):
    fitted_rows, fit = [], SaliencySelector.fit

    def record_fit(self, X, y, groups, sample_weight):
        fitted_rows.append(set(X.frame.index))
        assert len(groups) == len(X)
        return fit(self, X, y, groups=groups)

    monkeypatch.setattr(SaliencySelector, "fit", record_fit)
    drops = [word for name in ("owner", "opened", "noise") for word in ("--drop", name)]
    assert (
        main(
            [
                *SELECT,
                *drops,
                "--keep",
                "1",
                "--group",
                "customer",
                "--max-interaction-order",
                "1",
                "--json",
            ]
        )
        == 0
    )
    result, (all_rows, *folds) = json.loads(capsys.readouterr().out), fitted_rows
    assert sorted(row for fold in folds for row in all_rows - fold) == list(range(700))
    assert result["test_rows"] == 700
    assert result["selected_features"] == result["used_features"] == ["income"]
    assert [row["rank"] for row in result["ranking"]] == [1, 2, 3, 4]
    assert result["ranking"][-1]["saliency"] is None
    assert result["models"]["linear"]["n_features"] == 3


@pytest.mark.parametrize(("keep", "message"), [("0", ">= 1"), ("9", "at most the 8")])
def test_keep_out_of_range_is_rejected(keep, message, capsys):
    assert main([*SELECT, "--keep", keep]) == 2
    assert message in capsys.readouterr().err
