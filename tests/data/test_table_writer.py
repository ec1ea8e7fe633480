import gzip

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from secateur.data.table_writer import write_table
from secateur.utils.errors import InputError

FRAME = pd.DataFrame({"id": ["007", "a,b", None], "score": [0.125, np.nan, -3.0]})


@pytest.mark.parametrize(
    ("name", "read_back"),
    [
        ("t.csv", pd.read_csv),
        ("t.csv.gz", pd.read_csv),
        ("t.tsv", pd.read_table),
        ("t.parquet", pd.read_parquet),
        ("t.XLSX", lambda path: pd.read_excel(path, engine="calamine")),
    ],
)
def test_format_follows_the_extension(tmp_path, name, read_back):
    write_table(FRAME, tmp_path / name)
    assert_frame_equal(read_back(tmp_path / name), FRAME)


def test_workbook_text_is_not_a_formula(tmp_path):
    frame = pd.DataFrame({"=A1": ["=1+1", "{=1+1}", "mailto:a@example.com"]})
    write_table(frame, tmp_path / "t.xlsx")
    assert_frame_equal(pd.read_excel(tmp_path / "t.xlsx", engine="calamine"), frame)


@pytest.mark.parametrize(
    ("name", "n_rows", "message"), [("t.xls", 1, "as .xls"), ("t.xlsx", 2**20, "at most 1,048,575")]
)
def test_unsupported_output_raises(tmp_path, name, n_rows, message):
    with pytest.raises(InputError, match=message):
        write_table(pd.DataFrame({"x": np.zeros(n_rows)}), tmp_path / name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".xlsx.gz", ".parquet.zst", ".json.bz2"])
def test_only_delimited_text_is_compressed(suffix, tmp_path):
    with pytest.raises(InputError, match=suffix):
        write_table(pd.DataFrame({"x": [1]}), tmp_path / f"table{suffix}")


def test_compression_suffix_is_case_insensitive(tmp_path):
    write_table(pd.DataFrame({"x": [1, 2]}), tmp_path / "OUT.CSV.GZ")
    assert gzip.decompress((tmp_path / "OUT.CSV.GZ").read_bytes()) == b"x\n1\n2\n"
