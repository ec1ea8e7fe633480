"""Rows that are not data: headers, totals, footnotes and empty rows."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from secateur.data.parsing import totals
from secateur.data.table import ReadOptions, TableFile
from secateur.utils.errors import InputError

HEADER = "region,quantity,sales\n"
GROUPS = {
    "North": ["13,53.7", "17,141.5", "5,-25.1"],
    "South": ["10,68.3", "14,102.6"],
    "West": ["1,88.1", "12,136.3", "18,227.5"],
}
SUMS = {"North": "35,170.1", "South": "24,170.9", "West": "31,451.9"}
BLOCKS = {name: "".join(f"{name},{row}\n" for row in rows) for name, rows in GROUPS.items()}
CSV = HEADER + "".join(BLOCKS.values())


def join_groups(template):
    return "".join(template.format(name=name, rows=BLOCKS[name], sums=SUMS[name]) for name in SUMS)


VARIANTS = {
    "subtotals": HEADER + join_groups("{rows}Subtotal,{sums}\n"),
    "named subtotals": HEADER + join_groups("{rows}{name} Total,{sums}\n") + "Grand Total,90,792.9",
    "subtotals above": HEADER + join_groups("Total {name},{sums}\n{rows}"),
    "subtotals and empty rows": HEADER + join_groups("{rows}Summe,{sums}\n,,\n"),
    "subtotals labelled All": HEADER + join_groups("{rows}All,{sums}\n"),
    "subtotals that are not sums": HEADER + join_groups("{rows}Subtotal,9,70.5\n"),
    "source in two cells": CSV + "Source:,the bank,\n",
    "rollup": HEADER + join_groups("{rows},{sums}\n") + ",90,792.9\n",
    "mean": CSV + "Average,11.25,99.1\n",
    "header after a blank line": join_groups(HEADER + "{rows}\n"),
    "header in another case": CSV.replace("South", "\ufeffREGION, Quantity,Sales\nSouth", 1),
    "title on each page": join_groups("Sales report\n" + HEADER + "{rows}"),
    "padded title on each page": join_groups("Sales report,,\n" + HEADER + "{rows},,\n"),
    "multiline footnote": CSV + '_____\n"The first line of a note,\nand its second."\n',
    "numbered footnotes": CSV + "1 Provisional figures,,\n2 Revised,,\n",
    "lettered footnote": CSV + "(a) Estimated,,\n",
    "unmarked footnote": CSV + "Figures are rounded to one decimal,,\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_rows_that_are_not_data_are_skipped_and_reported(read_content, messages, variant):
    assert_frame_equal(read_content(VARIANTS[variant]), read_content(CSV))
    assert any("Skipped" in message for message in messages)


@pytest.mark.parametrize("n_trial_rows", [10, 40, 5000])
def test_subtotals_are_found_beyond_the_trial_rows(read_case, monkeypatch, n_trial_rows):
    monkeypatch.setattr(totals, "_N_TRIAL_ROWS", n_trial_rows)
    assert_frame_equal(read_case("subtotals.csv"), read_case("subtotals_expected.csv"))


@pytest.mark.parametrize(
    "content",
    [
        "x,z,rating\n1,2,good\n2,3,poor\n3,1,good\n4,4,average\n",
        "rating,x,z\ngood,1,2\npoor,2,3\ngood,3,1\naverage,4,4\n",
        "x,z,damage\n1,2,minor\n2,3,partial\n3,1,minor\n4,4,total\n",
        "claim,year,cost\nTheft,2024,5\nTotal loss,2024,5\nTheft,2024,7\nTotal loss,2024,90\n",
        "address,x,y\n1 Main Street,1,2\n22 Mill Lane,2,3\n3 High Street,,\n",
        "city,x,y\nOslo,1,2\nRome,2,3\nNew York,,\n",
        "x,y,z\n1,2,3\n4,5,6\n7,,\n",
    ],
)
def test_data_that_resembles_a_footer_is_kept(read_content, content):
    assert len(read_content(content)) == content.count("\n") - 1


def test_random_tables_lose_no_row(read_content):
    rng = np.random.default_rng(0)
    for _ in range(20):
        frame = pd.DataFrame(rng.poisson(2, (30, 3))).add_prefix("x")
        frame.insert(0, "label", rng.choice(["a", "Total loss", ""], 30, p=[0.7, 0.15, 0.15]))
        assert len(read_content(frame.to_csv(index=False))) == 30


def test_stacked_tables_raise(read_content):
    with pytest.raises(InputError, match=r"several tables.*row 11.*`header`"):
        read_content(CSV + "\nshop,staff,rent\na,1,2\nb,3,4\n")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("id,M,,F,\n,2022,2023,2022,2023", ["id", "M 2022", "M 2023", "F 2022", "F 2023"]),
        (",M,M,F,F\nid,old,new,old,new", ["id", "M old", "M new", "F old", "F new"]),
        ("id,2022,,2023,\n,M,F,M,F", ["id", "2022 M", "2022 F", "2023 M", "2023 F"]),
        ("id,age,Sales,,\n,,Q1,Q2,Q3", ["id", "age", "Sales Q1", "Sales Q2", "Sales Q3"]),
        ("id,A,,B,\n,1,2,1,2", ["id", "A 1", "A 2", "B 1", "B 2"]),
        (",x,x,y,y\n,min,max,min,max\nid,,,,", ["id", "x min", "x max", "y min", "y max"]),
        ("Title,,,,\n,a,b,c,d", ["column 1", "a", "b", "c", "d"]),
        ("id,a,a,,b", ["id", "a", "a (2)", "column 4", "b"]),
    ],
)
def test_two_header_rows(read_content, header, expected):
    content = header + "\nr,10,20,31,47\ns,13,21,33,46\nt,16,22,35,45\n"
    assert list(read_content(content)) == expected
    assert read_content(content, kinds={expected[2]: "number"})[expected[2]].tolist() == [
        20,
        21,
        22,
    ]


def test_merged_header_cells(read_case):
    frame = read_case("two_header_rows.xlsx")
    assert list(frame) == ["Region", "Men 2022", "Men 2023", "Women 2022", "Women 2023"]
    assert len(frame) == 6


def test_output_rows_align_with_input_rows(tmp_path, messages):
    (tmp_path / "t.csv").write_text("id,x\n007,2\n,\nNA,3\nid,x\n1.50,4\n,\n,\n")
    file = TableFile(tmp_path / "t.csv", ReadOptions(), messages.append, ["x"], ["ID"])
    frame = file.read_text(["ID"]).join(file.read_as({"x": "number"}, {}))
    expected = {"id": ["007", None, "NA", None, "1.50"], "x": [2, None, 3, None, 4]}
    assert_frame_equal(file.align_rows(frame), pd.DataFrame(expected))


MEANS = {"North": "11.67,56.7", "South": "12,85.45", "West": "10.33,150.63"}


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "".join(f"{BLOCKS[name]}{name} Average,{MEANS[name]}\n" for name in MEANS),
        HEADER + "Sales region,Number of units sold,Revenue before tax\n" + join_groups("{rows}"),
        CSV + "\nLast updated,2024-03-01,\n",
        "".join(f"Page {i} of 3\n{HEADER}{rows}\n" for i, rows in enumerate(BLOCKS.values(), 1)),
        HEADER + "".join(f"{rows}Page {i},,\n" for i, rows in enumerate(BLOCKS.values(), 1)),
    ],
    ids=["group means", "descriptions", "date note", "page headers", "page footers"],
)
def test_report_rows_are_skipped(content, read_content, messages):
    assert_frame_equal(read_content(content), read_content(CSV))
    assert "Skipped" in messages[0]


def test_category_named_average_is_not_a_group_mean(read_content):
    assert len(read_content(HEADER + join_groups("{rows}Above average,11,99\n"))) == 11


def test_header_in_another_order_is_an_error(read_content):
    with pytest.raises(InputError, match=r"row 9 .* another order"):
        read_content(CSV + "region,sales,quantity\nEast,1.5,3\n")


def test_last_row_with_only_a_long_identifier_is_a_record_for_a_model(read_content):
    content = "id,x,y\nA1,1,2\nA2,3,4\nA new customer with a long name,,\n"
    assert len(read_content(content, kinds={"x": "number"})) == 3
