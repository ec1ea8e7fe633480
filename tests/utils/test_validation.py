import math
import re

import numpy as np
import pytest

from secateur import InputError
from secateur.utils.validation import check_choice, check_integer, check_real


@pytest.mark.parametrize("value", [0, 1.0, True, "1", None, math.nan, np.array([1, 2])])
def test_check_integer_rejects(value):
    expected = f"`n` must be an integer >= 1 or 'auto', got {value!r}."
    with pytest.raises(InputError, match=re.escape(expected)):
        check_integer("n", value, allow=["auto"])


@pytest.mark.parametrize(
    ("closed", "expected"),
    [("left", [0, 0.5]), ("right", [0.5, 1]), ("both", [0, 0.5, 1]), ("neither", [0.5])],
)
def test_check_real_accepts_only_its_interval(closed, expected):
    accepted = []
    for value in (-1, 0, np.float32(0.5), 1, 2, math.nan, math.inf):
        try:
            check_real("x", value, 0, 1, closed=closed)
        except InputError:
            continue
        accepted.append(value)
    assert accepted == expected


def test_check_choice_lists_the_choices():
    with pytest.raises(InputError, match=re.escape("`task` must be 'a', 'b' or None, got ['a'].")):
        check_choice("task", ["a"], ["a", "b", None])
