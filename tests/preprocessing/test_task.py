import numpy as np
import pandas as pd
import pytest

from secateur.preprocessing.task import infer_task


@pytest.mark.parametrize(
    ("y", "expected", "expected_with_integer_classes"),
    [
        (["a", "b", "c"], "classification", "classification"),
        ([True, False], "classification", "classification"),
        (pd.Categorical([0.5, 1.5, 2.5]), "classification", "classification"),
        ([0, 1] * 10, "classification", "classification"),
        (np.arange(100) % 5, "regression", "classification"),
        (np.arange(600) % 30, "regression", "classification"),
        (np.arange(100), "regression", "regression"),
        (np.arange(100) % 5 / 2, "regression", "regression"),
    ],
)
def test_infer_task(y, expected, expected_with_integer_classes):
    assert infer_task(y) == expected
    assert infer_task(y, integer_classes=True) == expected_with_integer_classes
