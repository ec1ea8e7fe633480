"""Compression, encodings, and the formats that declare their column types."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal

from secateur.data import options
from secateur.data.table import ReadOptions, TableFile, read_table
from secateur.utils.errors import InputError

CSV = b"city,amount,opened\nOslo,1.5,2024-01-31\nRome,,2023-02-01\nOslo,3,\n"


def make_zip(content, names=("data/t.csv", "__MACOSX/data/._t.csv")):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress, make_zip]
)
def test_compressed_file(read_content, monkeypatch, compress):
    assert_frame_equal(read_content(compress(CSV)), read_content(CSV))
    with pytest.raises(InputError, match="truncated"):
        read_content(compress(CSV)[:-10])
    monkeypatch.setattr(options, "MAX_BYTES", 2000)
    with pytest.raises(InputError, match="decompressed, exceeds the limit"):
        read_content(compress(CSV * 100))


def test_archive_of_several_files_raises(read_content):
    with pytest.raises(InputError, match=r'one file, got "a\.csv", "b\.csv"'):
        read_content(make_zip(CSV, ["a.csv", "b.csv"]))


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1252", ["Málaga", "Köln", "Besançon"]),
        ("cp1250", ["Łódź", "Plzeň", "Győr"]),
        ("cp1251", ["Москва", "Омск", "Казань"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp932", ["東京", "大阪", "札幌"]),
        ("utf-16-le", ["Köln", "Oslo", "Rome"]),
    ],
)
def test_encoding_is_detected(read_content, encoding, cities):
    text = "city,n\n" + "".join(f"{city},1\n" for city in cities)
    assert read_content(text.encode(encoding))["city"].tolist() == cities


@pytest.mark.parametrize(
    ("encoding", "name", "other_reading"),
    [
        ("cp1252", "Genève", "Genčve"),
        ("cp1252", "España", "Espańa"),
        ("cp1252", "Bøe", "Bře"),
        ("cp1252", "m³", "mł"),
        ("cp1250", "Plzeň", "Plzeò"),
    ],
)
def test_ambiguous_code_page_raises(read_content, encoding, name, other_reading):
    content = f"name,n\n{name},1\nParis,2\n".encode(encoding)
    with pytest.raises(InputError, match="set `encoding`") as error:
        read_content(content)
    assert name in str(error.value)
    assert other_reading in str(error.value)
    assert read_content(content, encoding=encoding)["name"][0] == name


def test_code_pages_that_agree_are_not_ambiguous(read_content):
    assert read_content("city,n\nMálaga,1\n".encode("cp1252"))["city"][0] == "Málaga"


def test_pound_signs_in_cp1252_are_a_currency(read_content):
    assert read_content("id,x\na,£5\nb,£12.50\n".encode("cp1252"))["x"].tolist() == [5, 12.5]


def test_json_lines(read_content):
    expected = read_content(CSV)
    assert_frame_equal(
        read_content(expected.to_json(orient="records", lines=True, date_format="iso")), expected
    )
    frame = read_content('{"a": {"b": 1}}\n\n{"c": true, "a": {"b": 2.5}}')
    assert frame.fillna({"c": "true"}).to_dict("list") == {"a.b": [1, 2.5], "c": ["true"] * 2}
    column = read_content('{"a": NaN}\n{"a": "n/a"}\n{"a": 1.234}\n')["a"]
    np.testing.assert_equal(column.to_numpy(), [np.nan, np.nan, 1.234])


@pytest.mark.parametrize(
    "content", ['{"a": 1}\n{"a": ', '{"a": 1}\n[1]', '// x\n{"a": 1}', '{\n"a": [1, 2]\n}']
)
def test_invalid_json_lines_raise(read_content, content):
    with pytest.raises(InputError, match=r"Line \d .* not a JSON object"):
        read_content(content)


@pytest.mark.parametrize("writer", ["write_sav", "write_dta", "write_xport"])
def test_statistical_formats(tmp_path, read_content, writer):
    expected = read_content(CSV)
    getattr(pyreadstat, writer)(expected.astype({"city": object}), tmp_path / "t")
    assert_frame_equal(read_table(tmp_path / "t"), expected)
    with pytest.raises(InputError, match=r"SAS, Stata or SPSS|no data rows"):
        read_content((tmp_path / "t").read_bytes()[:200])


@pytest.mark.parametrize(
    ("writer", "display_format", "number", "expected"),
    [
        ("write_dta", "%tdDD/NN/CCYY", 22_961, "2022-11-12"),
        ("write_dta", "%-td", -1, "1959-12-31"),
        ("write_dta", "%tcCCYY-NN-DD_HH:MM", 86_400_000 + 60_000, "1960-01-02 00:01"),
        ("write_dta", "%tw", 52 * 64 + 1, "2024-01-08"),
        ("write_dta", "%tm", 12 * 64 + 7, "2024-08-01"),
        ("write_dta", "%tq", 4 * 64 + 1, "2024-04-01"),
        ("write_dta", "%th", -1, "1959-07-01"),
        ("write_xport", "MONYY7.", 22_961, "2022-11-12"),
        ("write_xport", "WORDDATE18.", 22_961, "2022-11-12"),
        ("write_xport", "DTMONYY7.", 22_961 * 86_400 + 60, "2022-11-12 00:01"),
        ("write_sav", "MOYR8", (137_775 + 22_950) * 86_400, "2022-11-01"),
    ],
)
def test_statistical_date_formats(tmp_path, writer, display_format, number, expected):
    frame = pd.DataFrame({"day": [number, np.nan], "x": [1.0, 2.0]})
    getattr(pyreadstat, writer)(frame, tmp_path / "t", variable_format={"day": display_format})
    assert read_table(tmp_path / "t")["day"].tolist() == [pd.Timestamp(expected), pd.NaT]


def test_stata_months_written_by_pandas(tmp_path):
    months = pd.DataFrame({"month": pd.to_datetime(["2024-08-01", None]), "x": [1.0, 2.0]})
    months.to_stata(tmp_path / "t", convert_dates={"month": "tm"}, write_index=False)
    assert_frame_equal(read_table(tmp_path / "t"), months)


def test_indian_grouping_among_decimal_commas(read_content):
    assert read_content(b"x;y\n1,5;1\n12,34,567;2\n", decimal=",")["x"].tolist() == [1.5, 1_234_567]


def test_old_stata_format(tmp_path):
    frame = pd.DataFrame({"grade": pd.Categorical(["A", "a"]), "x": [1.5, np.nan]})
    frame.to_stata(tmp_path / "t", write_index=False, version=114)
    assert_frame_equal(read_table(tmp_path / "t"), frame)


def test_value_labels_and_declared_missing_values(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"sex": [1.0, 2, 1], "age": [30.0, 99, 41]}),
        tmp_path / "t",
        variable_value_labels={"sex": {1: "male", 2: "female"}, "age": {99: "refused"}},
        missing_ranges={"age": [99]},
    )
    expected = {"sex": pd.Categorical(["male", "female", "male"]), "age": [30, np.nan, 41]}
    assert_frame_equal(read_table(tmp_path / "t"), pd.DataFrame(expected))
    assert read_table(tmp_path / "t", kinds={"sex": "number"})["sex"].tolist() == [1, 2, 1]


def test_parquet_int96_timestamp(read_case):
    assert read_case("int96_timestamp.parquet")["valid_to"][1] == pd.Timestamp("9999-12-31")


def test_parquet_needs_only_the_columns_that_are_read(tmp_path, messages):
    pd.DataFrame({"x": [1.5], "other": [0], "id": [2**62 + 1]}).to_parquet(tmp_path / "t")
    file = TableFile(tmp_path / "t", ReadOptions(), messages.append, ["x", "unused"], ["last"])
    assert file.read_text(["last"])["id"][0] == str(2**62 + 1)
    assert file.read_as({"x": "number"}, {})["x"][0] == 1.5


def test_declared_categories_are_not_merged(tmp_path, read_case):
    assert set(read_case("case_sensitive_classes.arff")["class"]) == {"mW", "MW", "kW"}
    labels = ["Good", "good", "NA", "missing"]
    pd.DataFrame({"x": pd.Categorical(labels)}).to_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t")["x"].tolist() == labels


@pytest.mark.parametrize(
    ("declared_type", "row", "expected"),
    [
        ('date "MM.dd.yyyy"', "1,01.02.2024", pd.Timestamp("2024-01-02")),
        ("date \"yy/M/d'T'HH:mm\"", "1,24/1/2T13:05", pd.Timestamp("2024-01-02 13:05")),
        ("{x,y} % a comment", "1,x % checked, twice", "x"),
        ("string", "1,'a % b' % checked", "a % b"),
        ("{5%,10%}", "1,5%", "5%"),
        ("numeric", "1  2", 2),
        ("string", "1 'a b'", "a b"),
    ],
)
def test_arff_values(read_content, declared_type, row, expected):
    header = f"@relation r\n@attribute a real\n@attribute b {declared_type}\n@data\n"
    column = read_content(f"{header}{row}\n2,?\n")["b"]
    assert column[0] == expected
    assert pd.isna(column[1])


@pytest.mark.parametrize("number_format", ["[h]:mm:ss", "h:mm"])
def test_workbook_durations_are_seconds(tmp_path, number_format):
    hours = [0.5, 24, 36]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, "duration")
        durations = [datetime.timedelta(hours=value) for value in hours]
        sheet.write_column(1, 0, durations, workbook.add_format({"num_format": number_format}))
    assert read_table(tmp_path / "t.xlsx")["duration"].tolist() == [3600 * h for h in hours]


def write_formulas(path, cached_values):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 1, ["x", "double"])
        for row, value in enumerate(cached_values, 1):
            sheet.write(row, 1, row)
            sheet.write_formula(row, 2, f"=2*B{row + 1}", None, value)


@pytest.mark.parametrize("cached_values", [["", "", ""], [0, 0, 0], [2, "", 6]])
def test_formulas_without_a_saved_value_raise(tmp_path, cached_values):
    write_formulas(tmp_path / "t.xlsx", cached_values)
    with pytest.raises(InputError, match=r'"double".*no saved value'):
        read_table(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", kinds={"x": "number"})["x"].tolist() == [1, 2, 3]


def test_formulas_with_saved_values_are_read(tmp_path):
    write_formulas(tmp_path / "t.xlsx", [0, 4, 6])
    assert read_table(tmp_path / "t.xlsx")["double"].tolist() == [0, 4, 6]


def test_parquet_with_only_an_index_raises(read_content):
    with pytest.raises(InputError, match="no data rows"):
        read_content(pd.DataFrame(index=[3, 1, 9]).to_parquet())
