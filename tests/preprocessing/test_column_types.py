import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from secateur import InputError, PrunedMLPRegressor
from secateur.preprocessing.column_types import convert_training_column, infer_column_type
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import describe_column, infer_schema
from secateur.preprocessing.text_format import TextFormat

SECOND_DAY = datetime.date(1970, 1, 2)
DURATION = datetime.timedelta(seconds=1.5)


def make_arrow_series(values, arrow_type=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type)))


def decode_values(values):
    return values if isinstance(values, np.ndarray) else np.array(values.categories)[values.codes]


@pytest.mark.parametrize(
    ("column", "column_type", "expected"),
    [
        (pd.Series([1, None, 3], dtype="Int64"), "number", [1, np.nan, 3]),
        (pd.Series(["1.5", " ?", "3", "unknown"]), "number", [1.5, np.nan, 3, np.nan]),
        (pd.Series([Decimal("1.5"), None]), "number", [1.5, np.nan]),
        (pd.Series([*map(str, range(10)), ">60", "<= 5"]), "number", [*range(10), 60, 5]),
        (pd.Series(["1", "2", "3", ">3"]), "category", ["1", "2", "3", ">3"]),
        (pd.Series(["1970-01-02", None, "1970-01-03 12:00"]), "date", [1, np.nan, 2.5]),
        (pd.Series([SECOND_DAY, None]), "date", [1, np.nan]),
        (pd.Series(pd.to_datetime(["1970-01-02 01:00+01:00", None])), "date", [1, np.nan]),
        (pd.Series(["1970-02", None], dtype="period[M]"), "date", [31, np.nan]),
        (pd.Series([pd.Period("1970-02"), None], dtype=object), "date", [31, np.nan]),
        (pd.Series(pd.to_timedelta(["1.5s", None])), "number", [1.5, np.nan]),
        (pd.Series([DURATION, None], dtype=object), "number", [1.5, np.nan]),
        (pd.Series([" Red", "Red", "RED", None, "?"]), "category", ["Red"] * 3 + ["", ""]),
        (pd.Series([True, None], dtype="boolean"), "category", ["true", ""]),
        (pd.Series([1.0, 2.5, None], dtype="category"), "category", ["1", "2.5", ""]),
        (make_arrow_series([DURATION, None]), "number", [1.5, np.nan]),
        (make_arrow_series([SECOND_DAY, None]), "date", [1, np.nan]),
        (make_arrow_series([True, None]), "category", ["true", ""]),
        (make_arrow_series([Decimal("1.5"), None]), "number", [1.5, np.nan]),
        (make_arrow_series(["a", None], pa.large_string()), "category", ["a", ""]),
        (make_arrow_series(["2", None], pa.large_string()), "number", [2, np.nan]),
        (make_arrow_series(pa.array([7, None, 3]).dictionary_encode()), "category", ["7", "", "3"]),
    ],
)
def test_column_keeps_its_meaning_in_training_and_prediction(column, column_type, expected):
    assert infer_column_type(column) == column_type
    values, spellings, _ = convert_training_column(column, column_type)
    assert_array_equal(decode_values(values), expected)
    schema = describe_column(ColumnSchema("c", column_type, spellings=spellings), values)
    assert_array_equal(decode_values(schema.convert(column)), expected)


@pytest.mark.parametrize(
    ("column_type", "text_format", "values", "expected"),
    [
        ("number", TextFormat(",", ".€"), ["1.234,5 €", "7"], [1234.5, 7]),
        ("number", TextFormat(".", "\u2009"), ["3\u2009102", "7"], [3102, 7]),
        ("number", TextFormat(".", "%", 0.01), ["50%", "0.5"], [0.5, 0.5]),
        ("number", TextFormat(",", "."), [1.5, 7], [1.5, 7]),
        ("number", TextFormat(missing_spellings=("-999", "x")), [-999, 7], [np.nan, 7]),
        ("number", TextFormat(missing_spellings=("-999", "x")), ["x", "7"], [np.nan, 7]),
        ("number", TextFormat(",", missing_spellings=("1.5", ">7")), [1.5, 7], [1.5, 7]),
        ("number", TextFormat(".", "m[]"), ["12 m2", "135[1]", "1e3"], [12, 135, 1000]),
        ("number", TextFormat(".", "$,"), ["($1,200)", "−.5", "12-", ">6"], [-1200, -0.5, -12, 6]),
        ("date", TextFormat(is_serial_date=True), [25_570.5, np.nan], [1.5, np.nan]),
        ("date", TextFormat(is_serial_date=True), ["25570", "1970-01-03"], [1, 2]),
        ("date", TextFormat(), [19_700_102.0, np.nan], [1, np.nan]),
        ("date", TextFormat(date_order="dmy"), ["01.02.1970", "1970-01-02"], [31, 1]),
        ("date", TextFormat(date_order="mdy"), ["1/2/1970", None], [1, np.nan]),
    ],
)
def test_text_format_of_training_file_applies(column_type, text_format, values, expected):
    schema = ColumnSchema("c", column_type, text_format=text_format)
    assert_array_equal(schema.convert(pd.Series(values)), expected)


@pytest.mark.parametrize("text", ["12-15", "10 to 20", "5 kg", "1.5", "1,2,3", "€"])
def test_text_outside_training_format_is_refused(text):
    with pytest.raises(InputError, match="must contain numbers"):
        ColumnSchema("c", "number", text_format=TextFormat(",", "€")).convert(pd.Series([text]))


def test_digits_after_an_unknown_space_are_not_dropped():
    assert np.isnan(TextFormat(".", "\u2002").parse_number("3\u2002102"))


def test_unused_categories_do_not_change_the_converted_values():
    column = pd.Series(["b", None, "a", "b", "b"], dtype=pd.CategoricalDtype(["z", "b", "a"]))
    schema = ColumnSchema("c", "category", categories=["a", "b"])
    values = schema.convert(column)
    assert_array_equal(decode_values(values), ["b", "", "a", "b", "b"])
    assert schema.count_unseen_categories(values) == {}


def test_unparsable_number_is_named():
    with pytest.raises(InputError, match='must contain numbers, got "twelve"'):
        ColumnSchema("c", "number").convert(pd.Series(["1", "twelve"]))


@pytest.mark.parametrize(
    "convert_frame",
    [pl.from_pandas, pa.table, lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)],
)
def test_polars_and_arrow_tables_equal_pandas(loans, convert_frame):
    X, y, _ = loans
    X = X.assign(wait=pd.to_timedelta(X["late"], "h"), purpose=X["purpose"].astype("category"))
    expected = infer_schema(InputTable.from_input(X), y, True).schema
    actual = infer_schema(InputTable.from_input(convert_frame(X)), y, True).schema
    assert actual.columns == expected.columns
    for actual_values, expected_values in zip(actual.values, expected.values, strict=True):
        assert_array_equal(decode_values(actual_values), decode_values(expected_values))


def test_large_sparse_matrix_is_refused_in_training():
    X = sparse.random_array((8000, 30_000), density=1e-5, rng=0)
    with pytest.raises(InputError, match=r"sparse `X`.*8,000 × 30,000"):
        PrunedMLPRegressor().fit(X, np.arange(8000))


def test_prediction_densifies_only_used_sparse_columns(monkeypatch):
    X = sparse.random_array((80, 4), density=0.5, rng=0, format="csr")
    model = PrunedMLPRegressor((2,), alpha=1.0, cv=2).fit(X, X.toarray()[:, 0])
    monkeypatch.setattr("secateur.preprocessing.input_table.MAX_DENSIFIED_CELLS", 0)
    assert model.used_features_
    assert_allclose(model.predict(X), model.predict(X.toarray()))
