from secateur import load
from secateur.cli.main import main


def test_the_demo_leaves_two_models_and_their_reports(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert "Pruned network" in capsys.readouterr().out
    assert 1 < load(tmp_path / "model.safetensors").n_weights_ <= 20
    assert (load(tmp_path / "rbm/model.safetensors").components_ == 0).mean() > 0.5
    assert len(list(tmp_path.rglob("report.html"))) == 2
