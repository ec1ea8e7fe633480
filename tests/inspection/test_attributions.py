import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from secateur import PrunedMLPRegressor
from secateur.inspection.attributions import contributions, reasons
from secateur.nn.activations import ACTIVATIONS
from tests.model_fixtures import (
    MODELS,
    SCRIPT,
    SPECIAL_CHARACTERS,
    get_constant_model,
    get_fitted_model,
    make_edge_case_table,
    make_estimator,
    make_random_model,
    make_table,
)


def compute_score(model, X, class_indices):
    """The score as documented, from the public predictions alone."""
    if not hasattr(model, "classes_"):
        return model.evaluate_terms(X).sum(axis=1) + model.intercept_
    logs = np.log(model.predict_proba(X))
    if logs.shape[1] == 2:
        return logs[:, 1] - logs[:, 0]
    return (logs - logs.mean(axis=1, keepdims=True))[np.arange(len(X)), class_indices]


@pytest.mark.parametrize("name", MODELS)
def test_contributions_add_up_from_the_stated_baseline_row(name):
    model, X = MODELS[name](), make_edge_case_table()
    result = contributions(model, X)
    class_indices = (
        np.searchsorted(model.classes_, model.predict(X)) if "number" not in name else None
    )
    baseline = pd.DataFrame([result.baseline_row] * len(X))
    assert_allclose(result.score, compute_score(model, X, class_indices), atol=1e-9)
    assert_allclose(result.baseline, compute_score(model, baseline, class_indices), atol=1e-9)
    assert_allclose(result.baseline + result.by_column.sum(axis=1), result.score, atol=1e-7)
    assert result.by_column.columns.tolist() == model.used_features_


@given(st.sampled_from(list(ACTIVATIONS)), st.integers(0, 1000))
def test_one_hidden_layer_matches_integrated_gradients(activation, seed):
    model, X = make_random_model("number", (3,), activation, seed), make_table(2, seed)
    encoder, network = model.predictor_.encoder, model.predictor_.network
    start, end = encoder.encode(*model.convert_columns(X))
    path = start + (np.arange(4000)[:, None] + 0.5) / 4000 * (end - start)
    expected = np.zeros(5)
    for column_index, step in zip(
        encoder.feature_indices, np.diag(end - start) * 1e-5, strict=True
    ):
        expected[column_index] += (
            np.mean(network.compute_outputs(path + step) - network.compute_outputs(path - step))
            / 2e-5
        )
    result = contributions(model, X[1:], baseline=X[:1])
    assert_allclose(result.by_column.iloc[0], expected, atol=2e-3)


def test_only_the_column_that_differs_from_the_baseline_is_a_reason():
    model, row = make_random_model("number", (3, 2), "tanh"), make_table().dropna().iloc[:1]
    changed = row.assign(**{SCRIPT: 2.5})
    result = reasons(model, changed, 2, baseline=row.iloc[0]).iloc[0]
    assert result["reason_1"] == SCRIPT
    assert pd.isna(result["reason_2"])
    assert_allclose(result["contribution_1"], model.predict(changed) - model.predict(row))


def test_reasons_are_the_largest_contributions_across_chunks(monkeypatch):
    model, X = make_random_model("several"), make_edge_case_table().iloc[::-1]
    attributions = contributions(model, X).by_column
    monkeypatch.setattr("secateur.preprocessing.encoder.CHUNK_ROW_RANGE", (7, 7))
    result = reasons(model, X, 2)
    assert_array_equal(result.index, X.index)
    for index, row in result.iterrows():
        ranked = attributions.loc[index].sort_values(key=abs, ascending=False)
        assert [row["reason_1"], row["reason_2"]] == ranked.index[:2].tolist()
        assert_allclose([row["contribution_1"], row["contribution_2"]], ranked.iloc[:2])
        assert_allclose(row["other_columns"], ranked.iloc[2:].sum(), atol=1e-12)


def test_a_label_chooses_the_class_explained():
    X = make_edge_case_table()
    second, first = (
        contributions(get_fitted_model("two"), X, label=label)
        for label in (None, SPECIAL_CHARACTERS)
    )
    assert_allclose(first.by_column, -second.by_column)
    assert SPECIAL_CHARACTERS in first.meaning
    assert_allclose(
        contributions(get_fitted_model("several"), X, label=20).score,
        compute_score(get_fitted_model("several"), X, 1),
    )


def test_there_are_no_more_reasons_than_columns():
    assert reasons(get_constant_model("two"), make_edge_case_table()).columns.tolist() == [
        "score",
        "baseline",
        "other_columns",
    ]
    assert reasons(make_random_model("two"), make_edge_case_table(), 99).shape == (60, 3 + 3 * 5)
    assert reasons(make_random_model("two"), make_edge_case_table()[:0], 1).shape == (0, 6)


def test_reasons_identify_the_informative_array_column():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = make_estimator("number").fit(X, 5 * X[:, 1])
    far = np.abs(X[:, 1]) > 1
    assert set(reasons(model, X, 1)["reason_1"][far]) == {"x1"}
    assert_allclose(
        contributions(model, X).by_column[1], 5 * (X[:, 1] - np.median(X[:, 1])), atol=0.5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, ">= 1"),
        ({"label": "x"}, "one of the classes"),
        ({"baseline": make_table(2)}, "exactly one row"),
    ],
)
def test_invalid_parameters_raise(options, message):
    with pytest.raises(ValueError, match=message):
        reasons(get_fitted_model("two"), make_edge_case_table(), **options)


def test_adverse_reasons_are_the_largest_positive_contributions():
    model, X = make_random_model("two"), make_table(40)
    attributions = contributions(model, X, label=SPECIAL_CHARACTERS).by_column
    result = reasons(model, X, 3, label=SPECIAL_CHARACTERS, adverse_only=True)
    for index, row in result.iterrows():
        adverse = attributions.loc[index][lambda values: values > 0].nlargest(3)
        assert row.filter(like="reason_").dropna().tolist() == adverse.index.tolist()
        for rank, column in enumerate(adverse.index, start=1):
            value = X.loc[index, column]
            assert row[f"value_{rank}"] == ("is missing" if pd.isna(value) else value)
    parts = result.filter(regex="baseline|contribution|other")
    assert_allclose(parts.sum(axis=1), result["score"])


def test_log_link_explains_the_logarithm_of_the_prediction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    model = PrunedMLPRegressor(loss="poisson", alpha=1.0, cv=2).fit(X, rng.poisson(np.exp(X[:, 0])))
    result = contributions(model, X)
    assert "logarithm" in result.meaning
    assert_allclose(np.exp(result.baseline + result.by_column.sum(axis=1)), model.predict(X))
