import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from secateur import InputError, ScorecardClassifier, load, reasons, save
from secateur.mlp.scorecard_encoding import find_round_number


@pytest.fixture(scope="module")
def card(loans):
    return ScorecardClassifier().fit(*loans[:2])


def is_in_bin(value, label):
    """Read a bin's label as a person would."""
    parts = label.replace(", or ", ", ").split(", ")
    if pd.isna(value):
        return "missing" in parts
    if isinstance(value, str | bool):
        return str(value).lower() in parts
    parse = pd.Timestamp if isinstance(value, pd.Timestamp) else float
    bounds = [part.split(" ") for part in parts[0].split(" and ") if part[0] in "<>"]
    holds = [
        value > parse(bound) if sign == ">" else value <= parse(bound) for sign, bound in bounds
    ]
    return label == "any value" or (bool(bounds) and all(holds))


def look_up_bins(table, X):
    """Return the index in `table` of each row's bin, as (n_rows, n_features)."""
    indices = []
    for feature, bins in table.groupby("feature", sort=False):
        matches = [[is_in_bin(value, label) for label in bins["bin"]] for value in X[feature]]
        indices.append([bins.index[row.index(True) if any(row) else -1] for row in matches])
    return np.transpose(indices)


@parametrize_with_checks(
    [ScorecardClassifier(alpha=1, cv=2)],
    expected_failed_checks=lambda _: dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
        "the check's folds are not equivalent for repeated and weighted rows",
    ),
    xfail_strict=False,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("max_weights", [4, 12, 10_000])
def test_table_alone_reproduces_points_counts_and_event_rates(card, loans, max_weights):
    X, y, _ = loans
    model = card.at(max_weights)
    table = model.table_
    indices = look_up_bins(table, X)
    assert_array_equal(table["points"].to_numpy()[indices].sum(axis=1), model.predict_points(X))
    counts = np.bincount(indices.ravel(), minlength=len(table))
    events = np.bincount(indices[y == "bad"].ravel(), minlength=len(table))
    assert_array_equal(table["count"], counts)
    assert_allclose(
        table["event_rate"], np.where(counts >= 5, events / np.maximum(counts, 1), np.nan)
    )


def test_probabilities_follow_from_points(loans):
    X, y, _ = loans
    model = ScorecardClassifier(base_points=500, base_odds=20, points_to_double_odds=40, alpha=1)
    points = model.fit(X, y).predict_points(X)
    assert points.dtype == np.int64
    odds = 20 * 2 ** ((points - 500) / 40)
    assert model.event_class_ == "bad"
    assert_allclose(model.predict_proba(X)[:, 0], 1 / (1 + odds), rtol=1e-12)


def test_scorecard_approaches_the_true_risk(card, loans):
    X, y, risk = loans
    assert set(card.used_features_) >= {"income", "late", "purpose"}
    assert (
        roc_auc_score(y == "good", card.predict_points(X)) > roc_auc_score(y == "bad", risk) - 0.02
    )
    assert card.predict_proba(X)[:, 0].mean() == pytest.approx((y == "bad").mean(), abs=0.01)


def test_bins_recover_true_thresholds():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(0, 12, 4000), "noise": rng.normal(size=4000)})
    y = rng.random(4000) < np.where(X["age"].between(4, 8), 0.6, 0.1)
    assert ScorecardClassifier(3).fit(X, y).table_["bin"].tolist() == [
        "<= 3",
        "> 3 and <= 8",
        "> 8",
    ]


def test_many_categories_are_grouped():
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=6000)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    y = rng.random(6000) < np.where(codes % 2, 0.6, 0.1)
    model = ScorecardClassifier(4, alpha=1, cv=2).fit(X[:4000], y[:4000])
    assert len(model.table_) <= 4
    assert roc_auc_score(y[4000:], model.predict_proba(X[4000:])[:, 1]) > 0.73


def test_monotonic_constraint_orders_the_points(loans):
    X, y, _ = loans
    model = ScorecardClassifier(40, monotonic_cst={"income": 1}, alpha=0.1).fit(X, y)
    table = model.table_.query("feature == 'income' and bin != 'missing'")
    assert len(table) > 3
    assert table["points"].is_monotonic_increasing


def test_costlier_class_is_the_event(loans):
    X, y, _ = loans
    model = ScorecardClassifier(6, costs={"good": 2}, alpha=1, cv=2).fit(X, y)
    assert model.event_class_ == "good"
    assert roc_auc_score(y == "bad", model.predict_points(X)) > 0.75


def test_reasons_are_differences_of_points(card, loans):
    contributions = reasons(card, loans[0], 1, label="bad", adverse_only=True)["contribution_1"]
    points = contributions.dropna() * 20 / np.log(2)
    assert points.max() > 20
    assert_allclose(points, points.round(), atol=1e-9)


def test_model_file_keeps_the_table_at_every_size(card, loans, tmp_path):
    save(card, tmp_path / "card")
    loaded = load(tmp_path / "card")
    assert loaded.get_params() == card.get_params()
    assert_array_equal(loaded.predict_points(loans[0]), card.predict_points(loans[0]))
    assert_frame_equal(loaded.at(5).table_, card.at(5).table_)


def test_constant_scorecard_has_one_bin(card, loans):
    model = card.at(1)
    assert model.table_["count"].tolist() == [len(loans[0])]
    assert set(model.predict_points(loans[0])) == set(model.table_["points"])


@given(st.floats(-1e12, 1e12), st.floats(0, 1e6))
def test_round_number_lies_in_its_interval(low, width):
    assert low <= find_round_number(low, low + width) <= low + width


def test_round_number_has_few_digits():
    assert find_round_number(1372.5, 1431.0) == 1400


@pytest.mark.parametrize(
    ("parameters", "n_classes", "message"),
    [({}, 3, "3 classes"), ({"base_odds": 0}, 2, "`base_odds` must be a number > 0, got 0")],
)
def test_invalid_input(parameters, n_classes, message):
    with pytest.raises(InputError, match=message):
        ScorecardClassifier(**parameters).fit(np.arange(30.0)[:, None], np.arange(30) % n_classes)


@pytest.mark.parametrize("constraint", [None, [1]])
def test_new_extreme_value_is_not_taken_for_a_special_code(constraint):
    rng = np.random.default_rng(0)
    days = np.where(rng.random(2000) < 0.4, 999_999, rng.integers(400, size=2000))
    y = rng.random(2000) < np.where(days < 400, 0.1 + days / 800, 0.02)
    model = ScorecardClassifier(6, alpha=1, cv=2, monotonic_cst=constraint).fit(days[:, None], y)
    largest, new_extreme, code = model.predict_points([[399], [450], [999_999]])
    assert largest == new_extreme < code
