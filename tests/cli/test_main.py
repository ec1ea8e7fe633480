import logging
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

from secateur import DataWarning, InputError
from secateur.cli.main import COMMANDS, main
from secateur.cli.messages import replace_parameters

FIT = ["fit", "train.csv", "--target", "y"]


@pytest.fixture
def replace_reader(monkeypatch):
    """Return a function that substitutes a callback for the first step of `fit`."""

    def replace_reader(callback):
        monkeypatch.setattr("secateur.data.table.TableFile.__init__", lambda *_, **__: callback())

    return replace_reader


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `day_first`.", "Pass --day-first or --month-first."),
        ("Pass `gaps` or `loss='huber'`.", "Pass --gap or --loss huber."),
        ("`alpha` has no flag.", "`alpha` has no flag."),
        ('Column "loss" needs `loss`.', 'Column "loss" needs --loss.'),
    ],
)
def test_parameters_are_replaced_by_flags(message, expected):
    flags = {"--day-first", "--month-first", "--gap", "--loss"}
    assert replace_parameters(message, flags) == expected


def test_log_records_and_data_warnings_are_printed_once(replace_reader, capsys):
    def emit_messages():
        for _ in range(2):
            logging.getLogger("secateur.data").info("Skipped a title.")
            logging.getLogger("secateur.data").debug("Internal detail.")
            warnings.warn("Pass `required`, or `n_jobs`.", DataWarning, stacklevel=1)
        raise InputError("Pass `max_weights`.")

    replace_reader(emit_messages)
    assert main(FIT) == 2
    expected = ["Skipped a title.", "Pass `required`, or --jobs.", "Pass --max-weights."]
    assert capsys.readouterr().err.splitlines() == expected
    assert main(["--debug", *FIT]) == 2
    stderr = capsys.readouterr().err
    assert "Internal detail." in stderr
    assert "Traceback" in stderr


def test_internal_error_keeps_its_traceback(replace_reader):
    replace_reader(lambda: raise_error(np.linalg.LinAlgError("Singular matrix")))
    with pytest.raises(np.linalg.LinAlgError):
        main(FIT)


def test_keyboard_interrupt_prints_no_traceback(replace_reader, capsys):
    replace_reader(lambda: raise_error(KeyboardInterrupt()))
    assert main(FIT) == 130
    assert capsys.readouterr().err == "Stopped.\n"


def test_help_imports_no_heavy_library():
    program = (
        "import sys; from secateur.cli.main import main\n"
        f"for command in {['', *COMMANDS]}: main([*command.split(), '--help'])\n"
        "print(sys.modules.keys() & {'sklearn', 'numba', 'pandas', 'torch'})"
    )
    stdout = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert stdout.count("Usage") == len(COMMANDS) + 1
    assert stdout.endswith("set()\n")


def test_help_shows_only_informative_defaults(capsys):
    assert main(["rbm", "--help"]) == 0
    defaults = set(re.findall(r"\[default:[\s│]+([^]]*)]", capsys.readouterr().out))
    assert defaults >= {"256", "0", "auto"}
    assert defaults.isdisjoint({"()", "False", "None"})
