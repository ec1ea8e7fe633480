from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from secateur.inspection.drift import (
    DistributionShift,
    MissingRateDrift,
    OutOfRange,
    UnknownCategories,
    find_drift,
)
from secateur.inspection.stability import compute_column_histogram
from secateur.mlp.predictor import Predictor
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.column_types import convert_training_column, infer_column_type
from secateur.preprocessing.encoder import ColumnSchema, EncodedFeature, FeatureEncoder
from secateur.preprocessing.schema import describe_column
from secateur.preprocessing.transforms import ClipTransform, MissingIndicator


def make_column(training):
    column_type = infer_column_type(pd.Series(training))
    values = convert_training_column(pd.Series(training), column_type).values
    return describe_column(ColumnSchema("c", column_type), values)


def detect_drift(training, new, transform=None):
    column = make_column(training)
    encoder = FeatureEncoder([column], [EncodedFeature("c", 0, transform or MissingIndicator())])
    predictor = Predictor(encoder, DenseNetwork([np.ones((1, 1))], [np.zeros(1)], "identity"))
    return column, list(find_drift(predictor, {0: column.convert(pd.Series(new))}))


def compute_psi(column, new):
    return compute_column_histogram(column, column.convert(pd.Series(new))).compute_psi()


@given(st.integers(0, 1000), st.sampled_from([1, 10, 1000]))
def test_rows_like_the_training_rows_have_no_drift(seed, n_rows):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(2000) < 0.1, np.nan, rng.normal(size=2000))
    assert detect_drift(values[:1000], values[1000:][:n_rows])[1] == []


def test_missing_rate_increase():
    column, result = detect_drift([1.0, 2.0, 3.0, None] * 50, [1.0, 2.0, 3.0, None, None] * 100)
    assert result == [MissingRateDrift(column, 200)]
    column, result = detect_drift(["a", "b"] * 50, ["a", "b"] * 500 + [" "])
    assert result == [MissingRateDrift(column, 1)]


def test_unknown_categories_are_sorted_by_frequency():
    column, result = detect_drift(["a", "b"] * 50, ["A ", "b"] * 200 + ["c", "d", "d"])
    assert result == [UnknownCategories(column, 3, ["d", "c"])]


def test_unclipped_values_are_reported_only_beyond_the_margin():
    column, result = detect_drift(np.arange(101.0), [-20, 120, 50, 300, -1e6])
    assert result == [OutOfRange(column, 2, -1e6, None)]


def test_clipping_is_reported_at_a_range_limit_but_not_at_a_knot():
    hinge = ClipTransform(50, low=30, high=105, knots=1)
    column, result = detect_drift(np.arange(101.0), [-20, 104, 106, 120], hinge)
    assert result == [OutOfRange(column, 2, 120, 105)]


def test_change_of_unit_is_a_distribution_shift():
    training = np.random.default_rng(0).uniform(0, 100, 500)
    (drift,) = detect_drift(training, training[:30] / 100)[1]
    assert isinstance(drift, DistributionShift)
    assert drift.median == np.median(training[:30] / 100)


def test_psi_matches_its_definition():
    training, new = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 2001))
    edges = [-np.inf, *np.quantile(training, np.arange(1, 10) / 10) + 1e-12, np.inf]
    expected, actual = (np.histogram(values, edges)[0] / 2001 for values in (training, new))
    psi = np.sum((actual - expected) * np.log(actual / expected))
    column = make_column(training)
    assert compute_psi(column, new) == pytest.approx(psi)
    format_1_column = replace(column, frequencies=())
    assert compute_psi(format_1_column, new) == pytest.approx(psi, rel=0.2)


@pytest.mark.parametrize("values", [(0.0, 1.0), (1.0, 0.0), ("a", "b")])
def test_psi_of_tied_values_and_categories(values):
    column = make_column(np.repeat(values, [93, 7]))
    expected = 0.43 * np.log(0.93 / 0.5) + 0.43 * np.log(0.5 / 0.07)
    assert compute_psi(column, np.repeat(values, 500)) == pytest.approx(expected)
