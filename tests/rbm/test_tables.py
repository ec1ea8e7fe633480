import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV

from secateur import RBM, load, save
from secateur.utils.errors import DataWarning, InputError


@pytest.fixture(scope="module")
def rbm(customers):
    return RBM(12, n_iter=150).fit(customers[:500])


def test_unit_type_is_chosen_by_column(rbm):
    assert rbm.visible_types_ == ["categorical"] * 4 + ["binary", "gaussian", "gaussian"]
    assert rbm.visible_names_[:4] == ["plan=Basic", "plan=Plus", "plan=Pro", "region=EU"]
    assert rbm.components_.shape == (12, 3 + 4 + 3 + 2 + 3)


def test_category_probabilities_sum_to_one(rbm, customers):
    assert_allclose(rbm.reconstruct(customers.assign(plan=None))[:, :3].sum(axis=1), 1)


def test_likelihood_beats_baseline_with_and_without_missing_values(rbm, customers):
    test = customers[500:]
    complete = rbm.log_likelihood(test)
    partial = rbm.log_likelihood(test.assign(seats=np.nan))
    assert complete.mean > complete.independent + 2
    assert complete.mean < partial.mean < complete.mean + 1


def test_impute_returns_table_with_its_categories(rbm, customers):
    test = customers[500:]
    imputed = rbm.impute(test.assign(plan=None, spend=np.nan)[test.columns[::-1]])
    assert (imputed.plan == test.plan).mean() > 0.8
    assert (imputed.spend - test.spend).abs().mean() < 18
    observed = ["seats", "is_active", "has_card", "joined"]
    assert_frame_equal(imputed[observed], test[observed], check_dtype=False)
    assert list(imputed.region) == list(test.region)


def test_conditional_samples_have_table_columns_and_dependencies(rbm, customers):
    samples = rbm.sample(300, condition={"plan": "pro", "is_active": True}, n_steps=100)
    assert list(samples) == list(customers)
    assert (set(samples.plan), set(samples.is_active)) == ({"Pro"}, {True})
    assert set(samples.seats) <= {1, 2, 5}
    assert (samples.region == "APAC").mean() > 0.7
    assert samples.joined.dt.year.between(2016, 2026).all()
    assert list(rbm.gibbs(samples, n_steps=2)) == list(customers)
    with pytest.raises(ValueError, match=r'must be one of "Basic".*got \'Gold\''):
        rbm.sample(condition={"plan": "Gold"})


def test_unseen_category_is_missing_with_warning(rbm, customers):
    with pytest.warns(DataWarning, match='"Gold"'):
        actual = rbm.transform(customers.assign(plan="Gold"))
    assert_array_equal(actual, rbm.transform(customers.assign(plan=None)))


def test_pruned_model_with_missing_values_survives_save_and_load(tmp_path, customers):
    X = customers.mask(np.random.default_rng(0).random(customers.shape) < 0.1)
    pruned = RBM(12, l1=0.005, n_iter=60).fit(X).prune(X, 0.7, n_iter=60).partial_fit(X)
    assert pruned.sparsity_ >= 0.7
    result = pruned.log_likelihood(customers)
    assert result.mean > result.independent + 1
    save(pruned, tmp_path / "rbm.safetensors")
    loaded = load(tmp_path / "rbm.safetensors")
    assert_frame_equal(loaded.impute(X), pruned.impute(X))
    assert_frame_equal(*(model.sample(5, n_steps=9, random_state=0) for model in (loaded, pruned)))


@pytest.mark.parametrize("visible", ["auto", "categorical"])
@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_alignment_dash_is_category(visible, container):
    X = container([list("A-"), list("CN")] * 20)
    rbm = RBM(2, visible=visible, n_iter=5).fit(X)
    assert [name[-1] for name in rbm.visible_names_] == list("AC-N")
    assert_array_equal(rbm.impute(X), X)
    assert set(rbm.sample(50, n_steps=5)[:, 1]) == {"-", "N"}


def test_integer_codes_are_categorical_on_request():
    X = np.random.default_rng(0).choice([3, 7, 20], (60, 4))
    rbm = RBM(2, visible="categorical", n_iter=5).fit(X)
    assert set(rbm.sample(50, n_steps=5).ravel()) == {3, 7, 20}
    assert rbm.impute([[3, 7, 20, np.nan]])[0, 3] in (3, 7, 20)


def test_grid_search_maximizes_likelihood(customers):
    search = GridSearchCV(RBM(6, n_iter=15), {"l1": [1.0, 0.001]}, cv=2).fit(customers)
    assert search.best_params_ == {"l1": 0.001}


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"visible": "gaussian"}, {}, 'column "plan" contains categories'),
        ({}, {"id": [f"C{index}" for index in range(600)]}, '"id" has 600 in 600'),
        ({}, {"id": range(600)}, '"id" is an identifier'),
        ({}, {"spend": np.inf}, "infinity"),
    ],
)
def test_unsuitable_column_is_named(customers, options, columns, message):
    with pytest.raises(ValueError, match=message) as error:
        RBM(2, n_iter=1, **options).fit(customers.assign(**columns))
    assert "`drop`" not in str(error.value)


def test_distinct_integers_without_identifier_name_are_gaussian(customers):
    assert RBM(2, n_iter=1).fit(customers.assign(price=range(600))).visible_types_[-1] == "gaussian"


def test_constant_zero_or_one_is_binary(customers):
    X = customers.assign(never=0, always=1.0, other=2)
    rbm = RBM(2, n_iter=5).fit(X)
    assert rbm.visible_types_[-3:] == ["binary", "binary", "gaussian"]
    with pytest.warns(DataWarning, match='"never" was binary'):
        actual = rbm.transform(X.assign(never=3))
    assert_array_equal(actual, rbm.transform(X.assign(never=np.nan)))


@pytest.mark.parametrize(
    "condition", [{"plan": ["Pro", "Plus"]}, {"spend": (1, 2)}, {"has_card": 2}], ids=str
)
def test_invalid_table_condition_raises(rbm, condition):
    with pytest.raises(InputError, match="`condition`"):
        rbm.sample(3, condition=condition)


def test_generated_values_keep_sign_of_nonnegative_column(tmp_path):
    balance = np.random.default_rng(0).normal(size=300)
    X = pd.DataFrame({"balance": balance, "income": np.exp(balance)})
    save(RBM(8, n_iter=100).fit(X), tmp_path / "rbm.safetensors")
    rbm = load(tmp_path / "rbm.safetensors")
    for samples in (rbm.sample(1000, random_state=0), rbm.gibbs(X, n_steps=5)):
        assert samples.balance.min() < samples.income.min() == 0
    imputed = rbm.impute(pd.DataFrame({"balance": [-6, np.nan], "income": [np.nan, -1]}))
    assert imputed.income[0] >= 0
    assert imputed.income[1] == rbm.sample(condition={"income": -1}).income[0] == -1
