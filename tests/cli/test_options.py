from pathlib import Path

import pytest
from cyclopts import App

from secateur.cli.main import main
from secateur.cli.options import FileOptions
from secateur.data.options import ReadOptions


def test_options_on_the_command_line():
    app = App(result_action="return_value")

    @app.default
    def run_command(data: Path, *, reading: FileOptions = FileOptions()):  # noqa: B008
        return data.name, reading.to_read_options()

    arguments = (
        "--categorical a --categorical b x.csv --gap=-9 --separator tab --month-first --header 0"
    )
    expected = ReadOptions(("a", "b"), gaps=("-9",), separator="\t", day_first=False, header=0)
    assert app(arguments.split()) == ("x.csv", expected)


@pytest.mark.parametrize(
    "arguments", ["--day-first --month-first", "--separator ::", "--encoding x", "--header=-1"]
)
def test_error_names_the_invalid_flag(arguments, capsys):
    assert main(["fit", "x.csv", "--target", "y", *arguments.split()]) == 2
    assert arguments.replace("=", " ").split()[0] in capsys.readouterr().err
