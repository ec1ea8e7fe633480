import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from secateur.utils.atomic_write import check_output_path, write_atomically, write_together
from secateur.utils.errors import InputError


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    path = tmp_path / "a"
    path.touch()
    path.chmod(mode)
    with write_atomically(path) as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) & ~mode == 0
        temporary_path.write_text("new")
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert read_directory(tmp_path) == {"a": "new"}


def test_new_file_has_the_default_mode(tmp_path):
    (tmp_path / "expected").touch()
    write_text(tmp_path / "new" / "actual", "text")
    assert (tmp_path / "new" / "actual").stat().st_mode == (tmp_path / "expected").stat().st_mode


def test_symbolic_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("target")
    for text in ("created", "replaced"):
        write_text(tmp_path / "link", text)
        assert (tmp_path / "link").is_symlink()
        assert (tmp_path / "target").read_text() == text


def test_fifo_receives_the_content(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit((tmp_path / "fifo").read_text)
        write_text(tmp_path / "fifo", "text")
    assert received.result() == "text"
    assert (tmp_path / "fifo").is_fifo()


def test_file_descriptor_is_appended_to(tmp_path):
    (tmp_path / "log").write_text("old ")
    with (tmp_path / "log").open("a") as file:
        write_text(f"/dev/fd/{file.fileno()}", "new")
    assert read_directory(tmp_path) == {"log": "old new"}


def test_files_are_replaced_when_the_outer_block_ends(tmp_path):
    (tmp_path / "a").write_text("old")
    with write_together():
        write_text(tmp_path / "a", "new")
        write_text(tmp_path / "b", "new")
        assert (tmp_path / "a").read_text() == "old"
    assert read_directory(tmp_path) == {"a": "new", "b": "new"}


@pytest.mark.parametrize("failing_method", ["write_text", "replace"])
def test_failure_in_the_last_file_leaves_all_unchanged(tmp_path, monkeypatch, failing_method):
    for name in ("a", "c.last"):
        (tmp_path / name).write_text("old")
    original = getattr(Path, failing_method)

    def raise_for_last_file(path, argument):
        if path.suffix == ".last":
            raise OSError("No space left on device")
        return original(path, argument)

    def write_files():
        with write_together():
            for name in ("a", "b", "c.last"):
                write_text(tmp_path / name, "new")

    monkeypatch.setattr(Path, failing_method, raise_for_last_file)
    with pytest.raises(OSError, match="No space"):
        write_files()
    assert read_directory(tmp_path) == {"a": "old", "c.last": "old"}


def test_sigterm_leaves_no_temporary_file(tmp_path):
    (tmp_path / "a").write_text("old")
    script = """
import signal
from secateur.utils.atomic_write import write_atomically
with write_atomically("a") as path:
    path.write_text("new")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.call([sys.executable, "-c", script], cwd=tmp_path) == -signal.SIGTERM
    assert read_directory(tmp_path) == {"a": "old"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a directory"),
        ("input", "is an input"),
        ("symlink", "is an input"),
        ("hardlink", "is an input"),
        ("input/new/a", "Not a directory"),
    ],
)
def test_invalid_output_path_raises(tmp_path, name, message):
    (tmp_path / "input").touch()
    (tmp_path / "symlink").symlink_to("input")
    (tmp_path / "hardlink").hardlink_to(tmp_path / "input")
    with pytest.raises(InputError, match=message):
        check_output_path(tmp_path / name, [None, tmp_path / "input"])


def test_checking_an_output_path_creates_nothing(tmp_path):
    check_output_path(tmp_path / "new" / "a")
    assert not read_directory(tmp_path)
