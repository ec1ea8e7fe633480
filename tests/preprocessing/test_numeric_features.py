import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.numeric_features import (
    find_ordinary_range,
    make_numeric_candidates,
    make_step_candidate,
)
from secateur.preprocessing.step_search import StepSearch
from secateur.preprocessing.transforms import ClipTransform

COLUMN = ColumnSchema("x", "number")


@pytest.mark.parametrize(
    ("distinct", "expected"),
    [
        ([18, 30, 90, 999], (18, 90)),
        ([-9999, 0, 1, 5, 999998, 999999], (0, 5)),
        ([1, 10, 100, 1000], (1, 1000)),
        ([0, 1, 999], (0, 999)),
        ([7], (7, 7)),
    ],
)
def test_find_ordinary_range(distinct, expected):
    assert find_ordinary_range(np.array(distinct, float)) == expected


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6))
def test_step_threshold_separates_its_two_values(lower, difference):
    _, step = make_step_candidate(COLUMN, 0.0, lower, lower + difference)
    assert step(np.array([lower, lower + difference])).tolist() == [0, 1]


@given(st.integers(0, 1000), st.sampled_from([-1, 1]))
def test_candidates_of_a_monotonic_column_are_non_decreasing(seed, sign):
    values = np.sort(sign * np.append(np.random.default_rng(seed).lognormal(size=200), [1e7, 1e7]))
    candidates = list(make_numeric_candidates(COLUMN, values, 4, is_monotonic=True))
    assert len(candidates) == 8  # the special code, asinh, the value and five ramps
    assert all(np.diff(transform(values)).min() >= 0 for _, transform in candidates)


def find_steps(x, y, group_ids):
    search = StepSearch(np.arange(len(x)), y[:, None], np.ones(len(x)), group_ids, n_columns=1)
    return list(search.find_steps(x, 0.0, [ClipTransform(0.0, -1e3, 1e3)]))


def test_step_search_finds_a_jump_on_a_slope():
    rng = np.random.default_rng(0)
    x = rng.integers(100, size=2000).astype(float)
    y = x / 10 + 2 * (x > 37) + rng.normal(size=2000)
    assert find_steps(x, y, np.arange(2000)) == [(37, 38)]


def test_step_search_rarely_fits_noise_even_in_duplicated_rows():
    group_ids = np.repeat(np.arange(100), 10)
    datasets = np.random.default_rng(0).normal(size=(40, 2, 100))[:, :, group_ids]
    assert sum(bool(find_steps(x, y, group_ids)) for x, y in datasets) <= 2


@pytest.mark.parametrize(("day", "expected"), [(1, "1970-01-02"), (2, "1970-01-03")])
def test_date_step_is_named_after_the_last_day_below_it(day, expected):
    name, _ = make_step_candidate(ColumnSchema("c", "date"), 0.0, day, day + 1)
    assert name == f"c > {expected}"
