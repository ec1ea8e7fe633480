import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from secateur import DataWarning, PrunedMLPRegressor
from secateur.evaluation.dataset import LabelledRows
from secateur.evaluation.nested_cross_validation import compare_models

pytestmark = pytest.mark.filterwarnings("ignore::secateur.DataWarning")


def make_regressor(**parameters):
    return PrunedMLPRegressor((2,), alpha=1.0, cv=2, max_interaction_order=1, **parameters)


def make_table(n_rows=80):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    return X, X["a"].to_numpy() + rng.normal(size=n_rows)


@pytest.fixture
def fit_calls(monkeypatch):
    """The `cv` and the row labels of each call to `fit`."""
    calls, fit = [], PrunedMLPRegressor.fit

    def record_fit(self, X, *arguments, **keywords):
        calls.append((self.cv, X.frame.index.to_numpy()))
        return fit(self, X, *arguments, **keywords)

    monkeypatch.setattr(PrunedMLPRegressor, "fit", record_fit)
    return calls


def test_scored_groups_are_never_fitted(fit_calls):
    (X, y), groups = make_table(), np.arange(80) // 4
    comparison = compare_models(make_regressor(), X, y, groups=groups)
    assert [len(rows) for _, rows in fit_calls] == [80, 64, 64, 64, 64, 64]
    for fold_id, (_, rows) in enumerate(fit_calls[1:]):
        is_scored = np.isin(y, comparison.y_true[comparison.fold_ids == fold_id])
        assert is_scored.sum() == 16
        assert not set(groups[rows]) & set(groups[is_scored])
    assert comparison.split == "grouped"
    assert comparison.entries["linear"].scores["r2"].value > 0.2
    assert comparison.entries["constant"].scores["r2"].value <= 0


def test_time_orders_outer_and_inner_folds(fit_calls):
    X, y = make_table()
    X["day"] = days = np.random.default_rng(0).permutation(80)
    comparison = compare_models(make_regressor(), X, y, time="day", dropped=["day"])
    assert comparison.model.n_features_in_ == 2
    for fold_id, (_, rows) in enumerate(fit_calls[1:]):
        is_scored = np.isin(y, comparison.y_true[comparison.fold_ids == fold_id])
        assert days[rows].max() < days[is_scored].min()
    assert len(fit_calls) == 5
    for splits, rows in fit_calls:
        assert all(days[rows[train]].max() < days[rows[test]].min() for train, test in splits)


def test_result_does_not_depend_on_threads_or_on_a_prefitted_model():
    X, y = make_table()
    expected = compare_models(make_regressor(), X, y)
    actual = compare_models(expected.model, X, y, fitted=expected.model, n_jobs=2)
    assert actual.model is expected.model
    assert_array_equal(actual.entries["pruned"].predictions, expected.entries["pruned"].predictions)


def test_metric_by_size_matches_the_resized_model():
    X, y = make_table(200)
    comparison = compare_models(make_regressor(), X[:100], y[:100], test=(X[100:], y[100:]))
    assert len(comparison.size_scores) > 2
    for size, estimate in comparison.size_scores:
        assert estimate.value == pytest.approx(comparison.model.at(size).score(X[100:], y[100:]))


def test_leak_is_scored_without_its_column():
    X, y = make_table(200)
    X = np.column_stack([np.exp(y), X])
    with pytest.warns(DataWarning, match='leakage: column "x0"'):
        comparison = compare_models(make_regressor(monotonic_cst=[0, 1, 0]), X, y)
    (leak,) = comparison.leaks
    assert comparison.entries["pruned"].scores["r2"].value > 0.9
    assert leak.scores["r2"].low < 0.5 < leak.scores["r2"].high
    assert "leakage" in comparison.warnings[0]


def test_training_rows_and_groups_in_the_test_set_are_not_scored():
    (X, y), groups = make_table(120), np.arange(120) // 8
    test = LabelledRows(X[40:], y[40:], groups=groups[40:])
    comparison = compare_models(make_regressor(), X[:60], y[:60], groups=groups[:60], test=test)
    assert_array_equal(comparison.y_true, y[64:])
    assert "20 of the 80 test rows are also training rows" in comparison.warnings[0]
    assert "4 of the 80 test rows belong to a group" in comparison.warnings[1]


def test_naturally_repeated_rows_are_scored_unless_the_table_is_the_same():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(300, 2)), columns=["a", "b"])
    y = X["a"] + rng.integers(3, size=300)
    training = X[:200], y[:200]
    assert len(compare_models(make_regressor(), *training, test=(X[200:], y[200:])).y_true) == 100
    assert compare_models(make_regressor(), *training, test=training).split == "shuffled"
