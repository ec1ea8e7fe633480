import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from secateur import PrunedMLPClassifier, PrunedMLPRegressor
from secateur.preprocessing.column_types import convert_training_column
from secateur.preprocessing.encoder_fitting import fit_encoder
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.serialization import deserialize_encoder, serialize_encoder
from secateur.preprocessing.target_encoding import fit_target_encoding
from tests.model_fixtures import make_edge_case_table, make_table, make_target


def test_encoded_features_are_centered_and_serializable(loans):
    X, y, _ = loans
    data, rng = PrunedMLPClassifier().make_training_set(InputTable.from_input(X), y, None, None)
    encoder = fit_encoder(data.columns, data.table, data.make_target_encoding_data(rng)).encoder
    table = dict(enumerate(data.table))
    encoded = encoder.encode(table, len(X))
    assert_allclose(encoded.mean(axis=0), 0, atol=1e-9)
    assert encoded.std(axis=0).min() > 0.1
    names = {feature.name for feature in encoder.encoded_features}
    assert {"income is missing", "purpose = car"} <= names
    copy = deserialize_encoder(json.loads(json.dumps(serialize_encoder(encoder))))
    assert_array_equal(copy.encode(table, len(X)), encoded)


def test_target_encoding_is_cross_fitted():
    rng = np.random.default_rng(0)
    values = convert_training_column(pd.Series(rng.integers(60, size=600)), "category").values
    target = values.codes % 2 + rng.normal(size=600)
    fold_ids = np.arange(600) % 5
    is_encoded = np.ones(len(values.categories), bool)
    encodings, before = fit_target_encoding(values, is_encoded, target, fold_ids)
    _, after = fit_target_encoding(values, is_encoded, target + (np.arange(600) == 0), fold_ids)
    # Row 0 affects its own encoding only through the shrinkage that all categories share.
    same_category = (values.codes == values.codes[0]) & (fold_ids > 0)
    assert abs(after - before)[0] < 0.1 * abs(after - before)[same_category].min()
    true_means = [values.categories.index(category) % 2 for category in encodings]
    assert np.corrcoef(true_means, list(encodings.values()))[0, 1] > 0.7


@pytest.mark.parametrize(("noise", "min_rows"), [(0.3, 5), (1, 2)])
def test_rare_categories_get_no_target_encoding(noise, min_rows):
    rng = np.random.default_rng(0)
    column = pd.Series(rng.integers(150, size=700))
    values = convert_training_column(column, "category").values
    is_encoded = np.ones(len(values.categories), bool)
    target = (column % 2 + rng.normal(0, noise, 700)).to_numpy()
    encodings, rows = fit_target_encoding(values, is_encoded, target, np.arange(700) % 5)
    counts = column.value_counts()
    assert set(encodings) == set(counts.index[counts >= min_rows].astype(str))
    assert not rows[column.map(counts) < min_rows].any()


def test_encode_matches_each_feature_alone(monkeypatch):
    model = PrunedMLPRegressor(cv=2, alpha=1).fit(make_table(), make_target(make_table(), "number"))
    model = model.at(10_000)
    table, n_rows = model.convert_columns(make_edge_case_table())
    encoder = model.predictor_.encoder
    expected = [feature(table[feature.feature_index]) for feature in encoder.encoded_features]
    assert sum(feature.name.startswith("asinh") for feature in encoder.encoded_features) > 1
    np.testing.assert_allclose(encoder.encode(table, n_rows).T, expected, rtol=0, atol=1e-13)
    monkeypatch.setattr("secateur.preprocessing.encoder.CHUNK_ROW_RANGE", (7, 7))
    chunks = [inputs for _, inputs in encoder.encode_chunks(table, n_rows)]
    np.testing.assert_allclose(np.vstack(chunks).T, expected, rtol=0, atol=1e-13)
