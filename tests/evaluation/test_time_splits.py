import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from secateur.evaluation.time_splits import find_time_column, make_forward_folds


@given(st.integers(0, 1000), st.sampled_from([2, 3, 10, 1000]), st.sampled_from([1, 6]))
def test_forward_folds_validate_on_later_rows_of_other_groups(seed, n_times, group_size):
    rng = np.random.default_rng(seed)
    times = np.where(rng.random(300) < 0.05, np.nan, rng.integers(n_times, size=300))
    group_ids = np.arange(300) // group_size
    folds = make_forward_folds(times, group_ids, None)
    assert folds
    for train, validation in folds:
        assert times[train].max() < times[validation].min()
        assert not set(group_ids[train]) & set(group_ids[validation])
    n_validations = np.sum([fold.validation_mask for fold in folds], axis=0)
    assert n_validations.max() == 1
    if group_size == 1:
        assert n_validations[times > times[folds[0].train_mask].max()].all()


def test_no_folds_without_two_times_or_two_early_classes():
    rows = np.arange(100)
    assert not make_forward_folds(np.ones(100), rows, None)
    assert not make_forward_folds(rows * 1.0, rows, (rows > 80).astype(int))


@pytest.mark.parametrize("n_rows", [10, 100, 3000])
def test_independent_dates_are_not_a_time_column(n_rows):
    rng = np.random.default_rng(0)
    dates = {f"date {index}": rng.integers(50, size=n_rows) * 1.0 for index in range(30)}
    rows = np.arange(n_rows)
    assert find_time_column(dates, np.sort(rng.integers(3, size=n_rows)), True, rows) is None
    assert find_time_column(dates, rng.normal(size=n_rows), False, rows) is None


def test_time_column_is_the_one_that_orders_the_target():
    rng = np.random.default_rng(0)
    rows = rng.permutation(300)
    y = rng.normal(size=300).cumsum()[rows]
    dates = {"opened": rng.random(300), "sold": rows * 1.0}
    assert find_time_column(dates, y, False, rows) == "sold"
    assert find_time_column(dates, (y > np.median(y)).astype(int), True, rows) == "sold"
    assert find_time_column({"Date of birth": rows * 1.0}, y, False, rows) is None


def test_date_shared_within_groups_is_not_a_time_column():
    group_ids = np.arange(400) // 4
    dates, y = np.random.default_rng(0).random((2, 100))[:, group_ids]
    assert find_time_column({"opened": dates}, y, False, group_ids) is None
