"""File formats and table layouts."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal

from secateur.data import options
from secateur.data.table import ReadOptions, get_column_types, read_table
from secateur.utils.errors import InputError

CSV = """\
city,amount,opened,âge,class
Zürich,1169.5,2024-01-31,67,good
São Paulo,-20.25,2023-02-01,,bad
Zürich,0.125,,22,good
,7882,2021-12-05,45,good
Köln,3,2020-06-07,53,bad
"""
TABLE = pd.DataFrame(
    {
        "city": pd.Categorical(["Zürich", "São Paulo", "Zürich", None, "Köln"]),
        "amount": [1169.5, -20.25, 0.125, 7882, 3],
        "opened": np.array(
            ["2024-01-31", "2023-02-01", "NaT", "2021-12-05", "2020-06-07"], "M8[us]"
        ),
        "âge": [67, np.nan, 22, 45, 53],
        "class": pd.Categorical(["good", "bad", "good", "good", "bad"]),
    }
)
HEADER, *LINES = CSV.splitlines()
BODY = "\n".join(LINES) + "\n"
FILLED = CSV.replace(",,", ",?,").replace("\n,", "\nNA,")

VARIANTS = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "decimal comma": CSV.replace(",", ";").replace(".", ","),
    "padding": CSV.replace(",", " , "),
    "quotes after a space": FILLED.replace(",good", ', "good"').replace(",7882", ', "7,882"'),
    "blanks": FILLED.replace("São Paulo", '"São Paulo"').replace(",", "   "),
    "blanks, decimal comma": FILLED.replace("São Paulo", '"São Paulo"')
    .replace(",", " ")
    .replace(".", ","),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "windows": CSV.encode("cp1252"),
    "separate accents": CSV.replace("ü", "u\u0308", 1).replace("â", "a\u0302"),
    "missing tokens": CSV.replace(",,", ",N/A,").replace("\n,", "\n-,"),
    "letter case": CSV.replace("45,good", "45,GOOD."),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "title": "Loans, by city\n\n" + CSV,
    "title, crlf": ("Loans\n\n" + CSV).replace("\n", "\r\n"),
    "padded title": "Loans,,,,\n,,,,\n" + CSV,
    "export details": "Exported,2024-05-01\nRows,5\n" + CSV,
    "names of groups": "Where,Loan,Loan,Person,Person\n" + CSV,
    "units": f"{HEADER}\n,EUR,,years,\n{BODY}",
    "blank lines": CSV.replace("\nKöln", "\n\n   \nKöln") + "\n\n",
    "empty rows below": CSV + ",,,,\n,,,,\n",
    "total": CSV + "Total,9034.375,,187,\n",
    "total with no label": CSV + ",9034.375,,187,\n",
    "guarded text": CSV.replace(",7882", ',="7882"'),
    "footnote": CSV + "\nSource: the bank\n",
    "padded footnote": CSV + ",,,,\nFrom the bank,,,,\n",
    "header twice": CSV.replace("\nKöln", f"\n{HEADER}\nKöln"),
    "trailing separator": CSV.replace("\n", ",\n"),
    "trailing separator in rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing separator in header": f"{HEADER},\n{BODY}",
    "trailing separator once": CSV.replace("22,good", "22,good,,"),
    "arff": "% loans\n@RELATION loans\n@attribute city string\n@attribute amount real\n"
    "@attribute opened date\n@attribute 'âge' numeric\n@attribute class {good, bad}\n@data\n"
    + FILLED.split("\n", 1)[1].replace("São Paulo", "'São Paulo'"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_give_the_same_table(read_content, variant):
    assert_frame_equal(read_content(VARIANTS[variant]), TABLE)
    assert_frame_equal(read_content(VARIANTS[variant], kinds=get_column_types(TABLE)), TABLE)


def test_only_skipped_content_is_reported(read_content, messages):
    read_content(CSV)
    assert not messages
    for variant in ("title", "units", "total", "footnote", "header twice", "windows"):
        read_content(VARIANTS[variant])
        assert len(messages) == 1, variant
        messages.clear()


def test_encoding_is_reported_and_can_be_set(read_content, messages):
    content = "город,n\nМосква,1\n".encode("cp1251")
    read_content(content)
    assert 'cp1251. If "город"' in messages[0]
    assert read_content("Ω,n\nx,1\n".encode("cp1253"), encoding="cp1253")["Ω"][0] == "x"


def test_non_ascii_character_at_end_of_long_file(read_content):
    for encoding in ("utf-8", "cp1252"):
        content = ("city,n\n" + "Oslo,1\n" * 50_000 + "Köln,2\n").encode(encoding)
        assert read_content(content)["city"].iloc[-1] == "Köln"


def test_parquet(tmp_path):
    TABLE.set_axis([9, 4, 7, 1, 0]).to_parquet(tmp_path / "t")
    assert_frame_equal(read_table(tmp_path / "t"), TABLE)
    assert_frame_equal(
        read_table(tmp_path / "t", kinds={"ÂGE": "number"}),
        TABLE[["âge"]].set_axis(["ÂGE"], axis=1),
    )


def test_parquet_types(tmp_path):
    columns = {
        "price": pa.array([decimal.Decimal("0.30"), None]),
        "ok": [True, None],
        "at": pa.array([3600, None], pa.timestamp("s", "Europe/Paris")),
        "code": pa.array([12, 7]).cast(pa.string()).dictionary_encode(),
        "list": [[1], [2]],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t")
    with pytest.raises(InputError, match=r'"list".*`drop`'):
        read_table(tmp_path / "t")
    pyarrow.parquet.write_table(pa.table(columns).drop_columns("list"), tmp_path / "t")
    first = read_table(tmp_path / "t").iloc[0].tolist()
    assert first == [0.3, "true", pd.Timestamp("1970-01-01 01:00"), "12"]


def test_workbook_with_a_notes_sheet_a_title_and_a_margin(tmp_path, messages):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as workbook:
        pd.DataFrame({"About": ["Loans"]}).to_excel(workbook, sheet_name="Notes", index=False)
        TABLE.to_excel(workbook, sheet_name="Loans", index=False, startrow=3, startcol=1)
        workbook.sheets["Loans"].write(1, 1, "Loans by city")
    assert_frame_equal(read_table(tmp_path / "t.xlsx", tell=messages.append), TABLE)
    assert "`sheet`" in messages[0]
    assert list(read_table(tmp_path / "t.xlsx", ReadOptions(sheet="NOTES"))) == ["About"]
    with pytest.raises(InputError, match='one of "Notes", "Loans"'):
        read_table(tmp_path / "t.xlsx", ReadOptions(sheet="Data"))


def test_workbook_merged_cells_and_numbers_of_three_decimals(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["site", "x"])
        sheet.merge_range(1, 0, 3, 0, "north")
        sheet.write_column(1, 1, [1.234, "2,5", 5.678])
    frame = read_table(tmp_path / "t.xlsx")
    assert frame.to_dict("list") == {"site": ["north"] * 3, "x": [1.234, 2.5, 5.678]}


def test_numeric_category_spelling_is_independent_of_format(tmp_path):
    frame = pd.DataFrame({"code": [1.0, 2.125, 123456789012.0, np.nan], "y": range(4)})
    frame.to_csv(tmp_path / "t.csv", index=False, float_format="%.4f")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        codes = read_table(path, ReadOptions(categorical=("CODE",)))["code"]
        assert codes.tolist()[:3] == ["1", "2.125", "123456789012"]
        assert codes.isna().tolist() == [False, False, False, True]


def test_sparse_arff_and_nominal_codes(read_content):
    frame = read_content(
        "@relation r\n@attribute a numeric\n@attribute 'b c' {1,2}\n@attribute d string\n@data\n"
        "{0 1.5, 2 'it\\'s, so'}\n{1 2, 2 x}\n"
    )
    assert frame.to_dict("list") == {"a": [1.5, 0], "b c": ["1", "2"], "d": ["it's, so", "x"]}


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        (" 1  6 A11\n 2 48 A12\n", ["1", "2", "3"], 2),
        ("x,s,e\nx,y,p\nb,s,e\nx,s,p\n", ["1", "2", "3"], 4),
        ("cap,skin,class\nx,y,p\nb,s,e\nx,s,p\n", ["cap", "skin", "class"], 3),
        ("0,1,2\n5,1.5,7\n6,2.5,8\n3,1,1\n", ["0", "1", "2"], 3),
        ("2019,2020,class\n" + "1,2,a\n3,4,b\n" * 10, ["2019", "2020", "class"], 20),
        (",a,a\n0,1,2\n1,3,4\n", ["column 1", "a", "a (2)"], 2),
        ('"x" "y"\n"1" 5 6\n"2" 7 8\n"3" 7 9\n', ["column 1", "x", "y"], 3),
        ("city\nNew York\nSan Jose\nOslo\n", ["city"], 3),
        ("1,5;2,5\n3,5;4\n", ["1", "2"], 2),
        ('a,b\n1,"two\nlines"\n2,x\n', ["a", "b"], 2),
        ("x,kind\n1,total\n2,part\n3,total\n", ["x", "kind"], 3),
        ("Site,Oslo\nRun,first\n\nx,y\n1,2\n3,4\n5,6\n", ["x", "y"], 3),
    ],
)
def test_header(read_content, content, names, n_rows):
    frame = read_content(content)
    assert (list(frame), len(frame)) == (names, n_rows)


def test_header_option_overrides_inference(read_content):
    assert len(read_content("a,b\nc,d\n", header=0)) == 2
    assert list(read_content("a,b\n10,20\n1,2\n", header=2)) == ["10", "20"]


def test_required_columns_keep_order_and_rows(read_content):
    frame = read_content(
        "junk, CREDIT amount ,Code\n01/02/2024,,\n\n03/04/2024,5,1.0\nx y,,\n",
        kinds={"code": "category", "credit_amount": "number"},
    )
    expected = {"code": pd.Categorical([None, "1", None]), "credit_amount": [np.nan, 5, np.nan]}
    assert_frame_equal(frame, pd.DataFrame(expected))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1\n\n3\n", [1, np.nan, 3]),
        ('x\n1\n""\n', [1, np.nan]),
        ("x\n1,5\n2,5\n", [1.5, 2.5]),
        ("x,y\nNA,red\n", [np.nan]),
        ("Title\nx;y\n2,5;red\n", [2.5]),
    ],
)
def test_short_files_with_required_columns(read_content, content, expected):
    np.testing.assert_equal(read_content(content, kinds={"x": "number"})["x"].to_numpy(), expected)


def test_empty_row_is_kept_if_all_columns_are_required(read_content):
    assert len(read_content("a,b\n1,2\n,\n3,4\n,\n", kinds={"a": "number", "b": "number"})) == 4


def test_single_row_without_header_matches_by_position(read_content):
    frame = read_content("A11 2 A34\n", kinds={"2": "number", "3": "category"})
    assert frame.to_dict("list") == {"2": [2], "3": ["A34"]}


@pytest.mark.parametrize(
    ("content", "kinds", "message"),
    [
        ("", None, "is empty"),
        ("a,b\n", None, "no data rows"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", None, 'Line 4 .*"4,5", has 2 fields'),
        ("a,b\n1,x\n2,y\n3,x,y\n", None, "Line 4 .* has 3 fields"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", None, "Line 4"),
        ('a,b\n1,x\n2,"y\n3,x\n4,y\n', None, "never closed"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), None, "not text"),
        ("a,b,c\n1,2,3\n4,5,6\n7", None, "Line 4"),
        ("x,y\n1,5,a\n2,7,b\n3,1,a\n", None, "one more field"),
        ('[{"a": 1, "b": 2},\n{"a": 2, "b": 3}]', None, "JSON"),
        (b"PK\x03\x04 cut short", None, "workbook"),
        (b"PAR1 cut short", None, "truncated"),
        ("@relation r\n@attribute a real\n@data\n1,2\n", None, "Line 4"),
        ("ages,b\n1,2\n", {"age": "number"}, 'no column "age".*Did you mean "ages"'),
        ("a,b\n1,2\n", {"a": "number", "A": "number"}, 'no column "A"'),
        ("a,b\nred,2\n", {"a": "number"}, 'must contain numbers, got "red" in data row 1'),
        ("a,b\n2024-01-01,2\n", {"a": "number"}, "must contain numbers"),
    ],
)
def test_error_names_its_cause(read_content, content, kinds, message):
    with pytest.raises(InputError, match=message):
        read_content(content, kinds=kinds)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_limits(read_content, monkeypatch, limit):
    monkeypatch.setattr(options, limit, 4)
    with pytest.raises(InputError, match="the limit is 4"):
        read_content(CSV)


@pytest.mark.parametrize(
    ("name", "pandas_options"),
    [
        ("adult.csv", {"skipinitialspace": True, "na_values": "?"}),
        ("credit-g.csv", {}),
        ("concrete.csv", {}),
        ("ionosphere.csv", {}),
        ("spambase.csv", {}),
        ("mice_protein.csv", {}),
        ("winequality-white.csv", {"sep": ";"}),
        ("german.data", {"sep": r"\s+", "header": None}),
        ("german.data-numeric", {"sep": r"\s+", "header": None}),
        ("monks-1.train", {"sep": r"\s+", "header": None}),
    ],
)
def test_public_tables_match_pandas_with_explicit_options(
    shared_data, messages, name, pandas_options
):
    frame = read_table(shared_data / name, tell=messages.append)
    expected = pd.read_csv(shared_data / name, **pandas_options).set_axis(frame.columns, axis=1)
    assert_frame_equal(frame.astype(expected.dtypes), expected)
    assert not messages


def test_the_concrete_workbook_matches_its_csv(shared_data):
    workbook, text = (read_table(shared_data / n) for n in ("Concrete_Data.xls", "concrete.csv"))
    np.testing.assert_allclose(workbook, text, atol=0.06)


@pytest.mark.parametrize("missing_token", ["-999", -999, ["-999"], (-999,)])
def test_single_option_value_is_not_split_into_characters(read_content, missing_token):
    frame = read_content("x,code\n9,1\n-999,2\n3,1\n", gaps=missing_token, categorical="code")
    assert frame["x"].dropna().tolist() == [9, 3]
    assert frame["code"].tolist() == ["1", "2", "1"]
