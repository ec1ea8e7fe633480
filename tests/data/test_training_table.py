import logging

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from secateur.data import target, training_table
from secateur.data.options import ReadOptions
from secateur.data.training_table import read_test_table, read_training_table

LOANS = """\
Customer,Age,City,Grade,Class
90071992547409931,30,Oslo,1,good
90071992547409932,41,Rome,2,bad
90071992547409931,52,Oslo,3,
,23,Rome,3,good
,34,Rome,1,bad
90071992547409931,45,Oslo,2,good
"""


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="loans.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("name", [" class", "5", "last"])
def test_training_table(write_file, caplog, name):
    caplog.set_level(logging.INFO)
    training = read_training_table(
        write_file(LOANS), name, ReadOptions(), drop=["grade"], group="customer"
    )
    assert list(training.X) == ["Age", "City"]
    assert training.y.tolist() == ["good", "bad", "good", "bad", "good"]
    assert training.rows.groups.cat.codes.tolist() == [0, 1, -1, -1, 0]
    assert training.dropped == ["Grade"]
    assert training.is_classification
    assert (
        training.resolve_feature("AGE", "require")
        == training.resolve_feature("2", "require")
        == "Age"
    )
    assert 'Dropped 1 row of loans.csv with no "Class"' in caplog.text
    assert "5 rows and 2 columns from loans.csv (1 numeric, 1 categorical)" in caplog.text


def test_numbers_are_classes_only_when_asked_or_two(write_file):
    assert not read_training_table(write_file(LOANS), "grade", ReadOptions()).is_classification
    for training in (
        read_training_table(write_file(LOANS), "grade", ReadOptions(), force_classes=True),
        read_training_table(write_file(LOANS), "grade", ReadOptions(categorical=("grade",))),
        read_training_table(write_file(LOANS.replace(",3,", ",2.0,")), "grade", ReadOptions()),
    ):
        assert training.is_classification
        assert training.y.dtype == "int64"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "clas"}, 'loans.csv has no column "clas". Did you mean "Class"'),
        ({"target": "9"}, 'Its columns are "Customer"'),
        ({"target": "class", "drop": ["class"]}, "cannot also"),
        ({"target": "class", "drop": ["1", "2", "3", "4"]}, "no column to predict"),
    ],
)
def test_invalid_arguments_raise(write_file, arguments, message):
    with pytest.raises(ValueError, match=message):
        read_training_table(write_file(LOANS), options=ReadOptions(), **arguments)


def test_limits_on_categories_and_classes(write_file, monkeypatch):
    monkeypatch.setattr(training_table, "MAX_CATEGORIES", 1)
    with pytest.raises(ValueError, match='"City" has 2 repeated categories'):
        read_training_table(write_file(LOANS), "class", ReadOptions())
    monkeypatch.setattr(target, "MAX_CLASSES", 2)
    with pytest.raises(ValueError, match="3 classes and the limit is 2"):
        read_training_table(write_file(LOANS), "grade", ReadOptions(), force_classes=True)


def test_test_file_uses_training_types_and_spellings(write_file):
    options = ReadOptions(categorical=("grade",))
    training = read_training_table(write_file(LOANS), "class", options, drop=["customer"])
    X, y, *_ = read_test_table(
        write_file("class;grade;city;age\nBAD.;1,0;OSLO;3,5\n;2;Rome;4\n", "test.csv"),
        training,
        options,
    )
    assert X.to_dict("list") == {"Age": [3.5], "City": ["Oslo"], "Grade": ["1"]}
    assert y.tolist() == ["bad"]
    with pytest.raises(ValueError, match='"fair" in its target'):
        read_test_table(
            write_file("class,grade,city,age\nfair,1,Oslo,3\n", "test.csv"), training, options
        )


def test_integer_labels_stay_integers_in_test_file(shared_data):
    training = read_training_table(shared_data / "monks-1.train", "1", ReadOptions())
    X, y, *_ = read_test_table(shared_data / "monks-1.test", training, ReadOptions())
    assert X.shape == (432, 7)
    assert y.value_counts().to_dict() == {0: 216, 1: 216}


def test_dropped_columns_need_not_parse_or_exist_in_a_test_file(write_file):
    training = read_training_table(write_file(LOANS), "class", ReadOptions(), drop=["age", "city"])
    path = write_file("customer,grade,age,class\n1,1,pending,bad\n2,1,30,bad\n", "test.csv")
    X = read_test_table(path, training, ReadOptions()).X
    assert list(X) == ["Customer", "Grade", "Age"]
    assert X["Age"].dropna().tolist() == [30]


def test_parquet_test_file_has_weights_groups_and_dropped_columns(write_file, tmp_path):
    path = write_file(LOANS)
    pd.read_csv(path, dtype={"Customer": str}).to_parquet(tmp_path / "loans.parquet")
    training = read_training_table(
        path, "class", ReadOptions(), drop=["city"], weight="grade", group="customer"
    )
    actual = read_test_table(tmp_path / "loans.parquet", training, ReadOptions())
    expected = read_test_table(path, training, ReadOptions())
    assert_frame_equal(actual.X, expected.X)
    assert_series_equal(actual.groups, expected.groups)
    assert actual.sample_weight.tolist() == [1, 2, 3, 1, 2]
