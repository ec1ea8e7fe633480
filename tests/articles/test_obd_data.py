import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from secateur.articles.obd_data import GAUSSIAN_MEAN_DISTANCE, split_table, two_gaussians


def make_table(n_rows, n_numeric_columns=1):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(50, 10, (n_rows, n_numeric_columns))).add_prefix("x")
    X["city"] = pd.Categorical(rng.choice(["Oslo", "Rome", None], n_rows))
    X["day"] = np.datetime64("2024-01-01") + rng.integers(99, size=n_rows)
    X.loc[0, ["x0", "day"]] = None
    return X, pd.Series(np.where(np.arange(n_rows) % 4, "good", "bad"), name="class")


def test_bayes_rule_attains_theoretical_error():
    problem = two_gaussians({}, 0)
    outputs = problem.bayes_rule(problem.splits["fresh"][0])
    assert problem.encode_splits()[0]["fresh"].compute_hard_loss(outputs) == pytest.approx(
        norm.cdf(-GAUSSIAN_MEAN_DISTANCE / 2), abs=0.01
    )


def test_inputs_are_standardized_on_training_split():
    datasets, feature_indices = split_table(
        "t", *make_table(200), {"bad": 50, "good": 10}, 0
    ).encode_splits()
    training = datasets["training"]
    assert feature_indices.tolist() == [0, 1, 1, 1, 2]
    assert training.inputs.shape == (140, 5)
    np.testing.assert_allclose(training.inputs[:, [0, 4]].mean(axis=0), 0, atol=1e-9)
    assert np.isfinite(datasets["control"].inputs).all()
    assert set(zip(training.signs, training.costs, strict=True)) == {(-1, 5), (1, 1)}


def test_duplicate_rows_stay_in_one_split():
    X, y = (pd.concat([part] * 3, ignore_index=True) for part in make_table(60))
    training, control = (
        set(X["x0"].dropna()) for X, _ in split_table("t", X, y, {}, 0).splits.values()
    )
    assert training
    assert control
    assert not training & control


def test_large_table_is_subsampled():
    problem = split_table("t.csv", *make_table(1001), {}, 0)
    assert sum(len(y) for _, y in problem.splits.values()) == 1000
    assert problem.description == "1,000 of the 1,001 rows of t.csv"


def test_invalid_tables_raise():
    X, y = make_table(200)
    with pytest.raises(ValueError, match="two classes"):
        split_table("t", X, y.where(y.index > 20, "fair"), {}, 0)
    with pytest.raises(ValueError, match="got 5 for the minority"):
        split_table("t", *make_table(20), {}, 0)
    with pytest.raises(ValueError, match="`drop`"):
        split_table("t", *make_table(50, 130), {}, 0).encode_splits()
