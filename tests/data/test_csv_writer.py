import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from secateur.data import csv_writer
from secateur.data.csv_writer import write_csv


def write_and_parse(frame, capsys):
    write_csv(frame, None)
    return list(csv.reader(io.StringIO(capsys.readouterr().out, newline="")))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t=1"])
@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_formulas_are_escaped_in_cells_and_names(capsys, text, dtype):
    rows = write_and_parse(pd.DataFrame({text: pd.Series([text], dtype=dtype)}), capsys)
    assert all(row[0].startswith("'") for row in rows)


def test_numbers_and_signs_are_not_escaped(capsys):
    frame = pd.DataFrame({"a": [-1.5], "b": [-2], "c": ["-3"], "d": ["-"], "e": ["<=50K"]})
    assert write_and_parse(frame, capsys)[1] == ["-1.5", "-2", "-3", "-", "<=50K"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab é,;"\n'), min_size=1))
def test_other_text_round_trips(capsys, texts):
    assert write_and_parse(pd.DataFrame({"x": texts}), capsys)[1:] == [[text] for text in texts]


def test_floats_round_trip_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_writer, "_CHUNK_CELLS", 14)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    frame.iloc[3] = np.nan
    write_csv(frame, tmp_path / "out.csv")
    actual = pd.read_csv(tmp_path / "out.csv")
    assert_frame_equal(actual, frame, check_exact=True)


def test_failed_write_keeps_the_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(values):
        raise OSError("No space left on device")

    (tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(csv_writer, "_format_fields", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_csv(pd.DataFrame({"a": [1]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
