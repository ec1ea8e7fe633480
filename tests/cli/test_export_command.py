import pytest

from secateur import save
from secateur.cli.main import main
from secateur.store.export import export
from tests.model_fixtures import get_fitted_model


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("model.onnx", [], {}),
        ("model.c", ["--prefix", "risk"], {"prefix": "risk"}),
        ("model.SQL", ["--table", "loans", "--keep", "id"], {"table": "loans", "keep": "id"}),
        (
            "model.sql",
            ["--reasons-for", "=1+1", "--dialect", "duckdb"],
            {"reasons": 4, "label": "=1+1", "adverse_only": True, "dialect": "duckdb"},
        ),
    ],
)
def test_command_output_matches_python_export(name, arguments, options, tmp_path):
    save(get_fitted_model("two"), saved := tmp_path / "model.safetensors")
    assert main(["export", str(saved), str(tmp_path / "cli" / name), *arguments]) == 0
    export(get_fitted_model("two"), tmp_path / name, **options)
    assert (tmp_path / "cli" / name).read_bytes() == (tmp_path / name).read_bytes()


def test_model_file_is_not_overwritten(tmp_path, capsys):
    save(get_fitted_model("two"), saved := tmp_path / "model.safetensors")
    assert main(["export", str(saved), str(saved)]) == 2
    assert "input" in capsys.readouterr().err
