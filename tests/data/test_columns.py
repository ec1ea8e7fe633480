"""Parsing of numbers, dates and categories."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from secateur.data.table import ReadOptions, TableFile
from secateur.preprocessing.categories import get_recorded_spellings
from secateur.preprocessing.text_format import TextFormat, get_recorded_text_formats
from secateur.utils.errors import InputError

allow_file_reuse = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234", "0,234"], [1.234, 0.234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1\xa0234,5", "1\u202f000", "1'234,5"], [1234.5, 1000, 1234.5]),
        (["12,34,567.5"], [1234567.5]),
        (["$1,200.50", "-$3", "$-4", "($5.00)", "6"], [1200.5, -3, -4, -5, 6]),
        (["12,5 €", "3 €", "7,00-"], [12.5, 3, -7]),
        (["CHF 5", "CHF 6.5"], [5, 6.5]),
        (["7.3%", "-100 %", "0"], [0.073, -1, 0]),
        (["1 year", "2 years"], [1, 2]),
        (["−3", "１２", "+4", ".5", "1,5E+3"], [-3, 12, 4, 0.5, 1500]),
        (["1", "n/a", "None", "-", "#DIV/0!", " ", "NaN"], [1, *[np.nan] * 6]),
    ],
)
def test_numbers(read_column, cells, expected):
    assert_equal(read_column(cells).to_numpy(), expected)


@allow_file_reuse
@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    separators=st.sampled_from([".,", ",.", ", ", ".'"]),
    template=st.sampled_from(["{}", "{} €", "£{}", " {} "]),
)
def test_formatted_numbers_round_trip(read_column, cents, separators, template):
    table = str.maketrans(".,", separators)
    cells = [template.format(f"{amount / 100:,.2f}".translate(table)) for amount in cents]
    assert read_column(cells).tolist() == [amount / 100 for amount in cents]


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_ambiguous_decimal_separator_raises(read_column, read_content, cell):
    with pytest.raises(InputError, match=f'"{cell}".*`decimal`'):
        read_column([cell, "950"], "number")
    as_decimal, as_thousands = cell[1], ".,".replace(cell[1], "")
    assert read_column([cell], decimal=as_decimal)[0] == 1.234
    assert read_column([cell], decimal=as_thousands)[0] == 1234
    assert read_content(f"x;y\n{cell};0{as_thousands}5\n", kinds={"x": "number"})["x"][0] == 1234


@pytest.mark.parametrize("unparsable", ["about 5", "5 kg", "5%", "2024-01-01", "1.2.3"])
def test_unparsable_cell_is_missing_with_message(read_column, messages, unparsable):
    assert_equal(read_column(["1", "2", unparsable, "4"]).to_numpy(), [1, 2, np.nan, 4])
    assert f'"{unparsable}" in data row 3' in messages[0]


@pytest.mark.parametrize(
    "cells",
    [["1", "2", "x", "x"], ["$1", "$2", "€3", "€4"], ["1 kg", "2 kg", "300 g", "400 g"]],
)
def test_mixed_column_is_categorical_with_message(read_column, messages, cells):
    assert read_column(cells).tolist() == cells
    assert "read as categories" in messages[0]


def test_custom_missing_tokens_and_infinity(read_column):
    assert_equal(
        read_column(["-999", "2", "x"], gaps=("-999", "X")).to_numpy(), [np.nan, 2, np.nan]
    )
    assert_equal(read_column(["-999.0", "2"], gaps=("-999",)).to_numpy(), [np.nan, 2])
    with pytest.raises(InputError, match="infinite number in data row 2"):
        read_column(["1", "Infinity"])
    assert read_column(["1", "Infinity"], gaps=("inf",)).isna().tolist() == [False, True]


@allow_file_reuse
@given(
    days=st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)), max_size=5),
    template=st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%m.%d.%Y",
            "%d-%m-%y",
            "%d %b %Y",
            "%d-%b-%y",
            "%B %d, %Y",
            "%A, %B %d, %Y",
            "%d%b%Y",
            "%Y%m%d",
            "%m/%d/%Y 12:00 AM",
        ]
    ),
)
def test_formatted_dates_round_trip(read_column, days, template):
    days = [*days, datetime.date(2024, 1, 31)]
    assert read_column([day.strftime(template) for day in days]).dt.date.tolist() == days


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-05T14:30:15.25Z", "2024-03-05 14:30:15.25"),
        ("2024-03-05 14:30+02:00", "2024-03-05 12:30"),
        ("3/25/2024 2:30:15 PM", "2024-03-25 14:30:15"),
        ("05.03.2024", "2024-03-05"),
        ("5. März 2024", "2024-03-05"),
        ("1er juil. 2024", "2024-07-01"),
        ("2024年3月5日", "2024-03-05"),
        ("2024-03", "2024-03-01"),
        ("45356", "2024-03-05"),
    ],
)
def test_single_date_with_required_type(read_column, cell, expected):
    assert read_column([cell], "date")[0] == pd.Timestamp(expected)


def test_ambiguous_date_order_raises(read_column, read_content):
    with pytest.raises(InputError, match=r'"01/02/2024".*`day_first`'):
        read_column(["01/02/2024"], "date")
    assert read_column(["01/02/2024"], day_first=True)[0].month == 2
    assert read_column(["01/02/2024"], day_first=False)[0].month == 1
    assert read_content("x,y\n01/02/2024,25/12/2024\n", kinds={"x": "date"})["x"][0].month == 2
    with pytest.raises(InputError, match='both "25/12/2024" and "12/25/2024"'):
        read_column(["25/12/2024", "12/25/2024"])
    with pytest.raises(InputError, match="does not start with the day"):
        read_column(["12/25/2024"], day_first=True)


def test_uncertain_dates_are_reported(read_column, messages):
    serials = [str(45292 + day) for day in range(10)]
    assert read_column(serials).dtype == float
    assert "`dates`" in messages.pop()
    assert read_column(serials, dates=("x",))[0] == pd.Timestamp("2024-01-01")
    read_column(["31/01/55"])
    assert "2055-01-31" in messages.pop()
    assert read_column(["2024-01-01"] * 3 + ["2024-02-30"]).isna()[3]
    assert "2024-02-30" in messages.pop()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Bad", " bad", "bad", "GOOD"], ["bad", "bad", "bad", "GOOD"]),
        (["TRUE", "False"], ["true", "false"]),
        (["none", "None", "none", "NA", "?"], ["none", "none", "none", None, None]),
        (["+", "-"], ["+", "-"]),
        (["12345678901234567890", "12345678901234567891"],) * 2,
        (["A11", "A12"], ["A11", "A12"]),
        (["309_1", "309_2"], ["309_1", "309_2"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["18-25", "26-35"], ["18-25", "26-35"]),
    ],
)
def test_categories(read_column, messages, cells, expected):
    column = read_column(cells)
    assert column.dtype == "category"
    assert [None if pd.isna(cell) else cell for cell in column] == expected
    assert all("merged" in message for message in messages)


def test_known_categories_set_the_spelling(read_column):
    column = read_column(["-", "GOOD.", "new"], "category", categories={"x": ["-", "good"]})
    assert column.tolist() == ["-", "good", "new"]


def test_type_inference_covers_unsampled_rows(read_column, messages):
    cells = [""] * 5000
    cells[777] = "2024-01-31"
    assert read_column(cells)[777] == pd.Timestamp("2024-01-31")
    assert read_column(["1"] * 5000 + ["2,5"])[5000] == 2.5
    cells[777] = "rare"
    assert read_column(cells)[777] == "rare"
    assert not messages


@pytest.mark.parametrize(
    ("cells", "expected", "message"),
    [
        (["120", "135¹", "12.5³", "7*", "8[1]"], [120, 135, 12.5, 7, 8], "footnote marks"),
        (["1", "2", "4", "10³"], [1, 2, 4, np.nan], "cannot be parsed"),
        (["5 m²", "6 m²"], [5, 6], "unit"),
        (["12", "45,5", "33", "> 60", "≤0,5"], [12, 45.5, 33, 60, 0.5], "censored"),
        (["18", "45", "33", "90+"], [18, 45, 33, 90], "censored"),
    ],
)
def test_annotated_numbers(read_column, messages, cells, expected, message):
    assert_equal(read_column(cells).to_numpy(), expected)
    assert message in messages[0]


@pytest.mark.parametrize("cells", [["<=50K", ">50K"], ["1", "2", "3", ">3"], ["<30", ">30", "NO"]])
def test_range_labels_are_categories(read_column, cells):
    assert read_column(cells).tolist() == cells


def test_censored_values_are_their_bounds(read_case, read_column):
    frame = read_case("censored_values.csv")
    assert frame["crp"].notna().all()
    assert frame["crp"].max() == 60
    assert read_column([">60"], "number")[0] == 60


def test_codes_are_not_merged_or_missing(read_case):
    assert set(read_case("case_sensitive_feature.csv").iloc[:, 0]) == {"AA", "Aa", "aa"}
    assert set(read_case("na_as_category.csv")["region"]) == {"EU", "APAC", "NA"}


def test_file_spellings_are_recorded_for_exports(read_content):
    frame = read_content(
        "grade;price;rate;day\n"
        "good;1.200,50 €;7,5%;31/01/2024\n"
        "GOOD ;-999;8%;01/02/2024\n"
        "good;3 €;9%;01/02/2024\n"
        "-999;4 €;9%;01/02/2024\n",
        gaps=("-999",),
    )
    assert get_recorded_spellings(frame) == {"grade": {"GOOD ": "good", "-999": ""}}
    assert get_recorded_text_formats(frame) == {
        "price": TextFormat(",", " .€", missing_spellings=("-999",)),
        "rate": TextFormat(",", "%", 0.01, missing_spellings=("-999",)),
        "day": TextFormat(date_order="dmy", missing_spellings=("-999",)),
    }


def test_rare_text_among_numeric_codes_is_a_category(read_column):
    assert set(read_column(["1", "2", "3"] * 30 + ["U"] * 3)) == {"1", "2", "3", "U"}


def test_optional_columns_cause_no_message_or_error(tmp_path, messages):
    (tmp_path / "t.csv").write_text("x,weight,day\n1,5 kg,01/02/2024\n2,6 kg,03/04/2024\n")
    file = TableFile(tmp_path / "t.csv", ReadOptions(), messages.append)
    assert file.read_columns(optional=["weight", "day"]).to_dict("list") == {
        "x": [1, 2],
        "weight": [5, 6],
    }
    assert not messages


def test_serial_dates_are_recorded_for_exports(read_content):
    frame = read_content("serial,compact\n45292,20240101\n", dates=("serial", "compact"))
    assert get_recorded_text_formats(frame) == {"serial": TextFormat(is_serial_date=True)}


def test_durations_are_seconds_if_numbers_are_required(read_column):
    column = read_column(
        ["26:30:00", "1 days 02:30:00", "0:00:01.5", "-1 days +23:00:00"], "number"
    )
    assert column.tolist() == [95400, 95400, 1.5, -3600]


def test_unparsable_number_is_no_missing_spelling_if_it_is_also_a_value(read_content):
    frame = read_content("x,y\n12 kg,a\n15 kg,a\n17 kg,a\n15,a\n")
    assert get_recorded_text_formats(frame)["x"].missing_spellings == ()
