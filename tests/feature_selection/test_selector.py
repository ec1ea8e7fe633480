import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from secateur import PrunedMLPRegressor, SaliencySelector, load, save
from secateur.feature_selection import swap_search

ONE_FOLD = ShuffleSplit(1, test_size=0.3, random_state=0)  # keeps the tests quick


def make_noise(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


def get_selected(selector):
    return selector.get_support(indices=True).tolist()


@pytest.fixture(scope="module")
def fitted(loans):
    return SaliencySelector().fit(*loans[:2])


@parametrize_with_checks(
    [SaliencySelector(cv=ONE_FOLD)],
    expected_failed_checks=lambda _: dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
        "the check's folds put copies of a row on both sides, which is rejected as leakage",
    ),
    xfail_strict=False,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_mixed_table_selects_informative_features(fitted, loans):
    assert fitted.get_feature_names_out().tolist() == ["income", "late", "purpose"]
    ranks = dict(zip(loans[0], fitted.ranking_, strict=True))
    assert sorted(ranks.values()) == list(range(1, 9))
    assert {ranks["customer"], ranks["branch"]} == {7, 8}


def test_the_path_removes_the_columns_in_the_order_of_their_ranks(fitted, loans):
    path, (X, y, _) = fitted.path_, loans
    assert path["n_features"].tolist() == [6, 5, 4, 3, 2, 1, 0]
    assert list(path["removed"].sum()) == X.columns[np.argsort(-fitted.ranking_)][2:].tolist()
    proportions = y.value_counts(normalize=True)
    assert path["train_loss"].iloc[-1] == pytest.approx(
        -proportions @ np.log(proportions), rel=1e-3
    )


def test_a_frame_needs_only_the_kept_columns_and_keeps_their_types(fitted, loans, tmp_path):
    X = loans[0]
    shuffled, expected = (
        X[["purpose", "opened", "late", "income"]],
        X[["income", "late", "purpose"]],
    )
    assert_frame_equal(fitted.transform(shuffled), expected)
    save(fitted, tmp_path / "selector")
    loaded = load(tmp_path / "selector")
    assert_frame_equal(loaded.set_output(transform="pandas").transform(shuffled), expected)
    assert_frame_equal(loaded.path_, fitted.path_)
    assert loaded.get_params() == fitted.get_params()
    with pytest.raises(ValueError, match='no column "late"'):
        fitted.transform(X.drop(columns="late"))


def test_one_seed_gives_one_ranking_whatever_n_jobs(fitted, loans):
    assert_frame_equal(clone(fitted).set_params(n_jobs=2).fit(*loans[:2]).path_, fitted.path_)


@pytest.mark.parametrize("seed", range(2))
def test_pure_interaction_is_selected(seed):
    X = make_noise(2000, 52, seed)
    selector = SaliencySelector(cv=ONE_FOLD).fit(X, (X[:, 7] > 0) ^ (X[:, 30] > 0))
    assert get_selected(selector) == [7, 30]


def test_one_of_two_duplicate_features_is_selected():
    X = make_noise(500, 7)
    y = 3 * X[:, 0] + 0.5 * X[:, 1] + 0.3 * X[:, 6]
    X[:, 5] = 7 - 2 * X[:, 0]
    assert get_selected(SaliencySelector(cv=ONE_FOLD).fit(X[:, :6], y)) in ([0, 1], [1, 5])


def test_more_columns_than_rows_in_a_pipeline():
    X = make_noise(220, 1200)
    y = X[:, 5] - X[:, 600] + X[:, 1100]
    model = make_pipeline(SaliencySelector(3, cv=ONE_FOLD), LinearRegression())
    assert model.fit(X[:120], y[:120]).score(X[120:], y[120:]) > 0.999


def test_uninformative_categories_do_not_outrank_a_weak_numeric_feature():
    rng, X = np.random.default_rng(0), pd.DataFrame(make_noise(800, 3), columns=["a", "b", "c"])
    y = X["a"] + 0.35 * X["b"] + rng.normal(size=800)
    X["town"] = pd.Categorical(rng.integers(40, size=800))
    assert get_selected(SaliencySelector(2, cv=ONE_FOLD).fit(X, y)) == [0, 1]


def test_losses_and_saliency_are_in_the_target_s_units():
    X = make_noise(1000, 2)
    selector = SaliencySelector(1, cv=ONE_FOLD).fit(X, 300 * X[:, 0] + 100 * X[:, 1])
    assert selector.saliencies_ == pytest.approx([300**2, 100**2], rel=0.2)
    assert selector.path_["train_loss"][1] == pytest.approx(100**2, rel=0.2)


def test_groups_prevent_leakage_into_the_validation_loss():
    groups = np.arange(400) % 20
    X, y = make_noise(20, 4)[groups] + make_noise(400, 4, 1) / 100, groups % 2
    leaky, grouped = (SaliencySelector(4).fit(X, y, groups=g).path_ for g in (None, groups))
    assert leaky["validation_loss"][0] < 0.3
    assert grouped["validation_loss"][0] > 0.6


@pytest.mark.parametrize(
    ("losses", "expected"),
    [((1, 0), [2, 3]), ((0, 1), [0, 1]), ((9, 8), [0, 1])],
    ids=["better", "worse", "better but worse than the path"],
)
def test_candidate_subset_requires_lower_validation_loss(losses, expected, monkeypatch):
    X = make_noise(300, 5)
    monkeypatch.setattr(swap_search, "propose_subset", lambda *_: np.array([2, 3]))
    monkeypatch.setattr(
        swap_search,
        "_evaluate_subsets",
        lambda _, fold, *__: np.outer(losses, np.ones(fold.validation_mask.sum())),
    )
    selector = SaliencySelector(2, cv=ONE_FOLD).fit(X, X[:, 0] + X[:, 1])
    assert get_selected(selector) == expected
    assert selector.path_["n_features"].tolist() == [5, 4, 3, 2, 1, 0]


def test_constant_table_selects_one_feature():
    selector = SaliencySelector().fit(np.ones((40, 3)), np.arange(40) % 2)
    assert_array_equal(selector.ranking_, [1, 2, 3])
    assert get_selected(selector) == [0]


@pytest.mark.parametrize(
    ("y", "task", "expected"),
    [
        (np.arange(200) % 3, "auto", "classification"),
        (np.arange(200) % 40, "auto", "classification"),
        (np.arange(200) % 3, "regression", "regression"),
        (np.arange(200) % 3 / 2, "auto", "regression"),
        (np.sqrt(9 * np.arange(200)).round(), "auto", "regression"),
        (
            pd.Series(np.sqrt(9 * np.arange(200)).round(), dtype="category"),
            "auto",
            "classification",
        ),
    ],
)
def test_task_inference(y, task, expected):
    assert SaliencySelector(task=task, cv=ONE_FOLD).fit(make_noise(200, 1), y).task_ == expected


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_features_to_select": 0}, "integer >= 1"),
        ({"n_features_to_select": 0.5}, "got 0.5"),
        ({"n_features_to_select": 4}, "at most n_features=3"),
        ({"task": "classes"}, "`task` must be"),
        ({"cv": 1}, "`cv` must be an integer >= 2"),
    ],
)
def test_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        SaliencySelector(**parameters).fit(make_noise(20, 3), np.arange(20) % 2)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_pipeline_keeps_integer_categories(library):
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=1500)
    X = pd.DataFrame({"code": pd.Categorical(codes), "noise": rng.normal(size=1500)})
    y = rng.normal(size=20)[codes] + 0.05 * rng.normal(size=1500)
    if library == "polars":
        X = pytest.importorskip("polars").from_pandas(
            X.astype({"code": str}).astype({"code": "category"})
        )
    model = make_pipeline(SaliencySelector(1, cv=ONE_FOLD), PrunedMLPRegressor(cv=ONE_FOLD))
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.98
    assert type(model[0].transform(X)) is type(X)


def test_numeric_frame_is_transformed_to_an_array():
    X = pd.DataFrame(make_noise(60, 3), columns=list("abc"))
    transformed = SaliencySelector(1, cv=ONE_FOLD).fit(X, X["b"]).transform(X)
    assert_array_equal(transformed, X[["b"]].to_numpy(), strict=True)


def test_sample_weight_decides_which_feature_matters():
    X = make_noise(600, 2)
    is_first_half = np.arange(600) < 300
    y = np.where(is_first_half, X[:, 0], X[:, 1])
    for index, weights in enumerate([1 + 30.5 * is_first_half, 1 + 30.5 * ~is_first_half]):
        selector = SaliencySelector(1, cv=ONE_FOLD).fit(X, y, sample_weight=weights)
        assert get_selected(selector) == [index]


def test_required_feature_ranks_first():
    X = pd.DataFrame(make_noise(300, 4), columns=list("abcd"))
    selector = SaliencySelector(2, required_features=["d"], cv=ONE_FOLD).fit(X, X["a"])
    assert selector.ranking_[[3, 0]].tolist() == [1, 2]


def test_automatic_count_keeps_many_weak_features():
    X = make_noise(3000, 30)
    y = 2 * X[:, 0] + 0.12 * X[:, 1:13].sum(axis=1) + make_noise(3000, 1, seed=1)[:, 0]
    assert SaliencySelector(cv=ONE_FOLD).fit(X, y).get_support()[:13].sum() >= 11
