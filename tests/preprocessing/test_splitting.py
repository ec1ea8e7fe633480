import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from secateur import PrunedMLPClassifier
from secateur.preprocessing.splitting import (
    compute_group_ids,
    expand_counts,
    make_folds,
    make_validation_folds,
)


@pytest.mark.filterwarnings("ignore:The groups parameter")
@given(st.integers(0, 10_000), st.sampled_from([5, KFold(3)]))
def test_groups_and_duplicates_stay_on_one_side(seed, cv):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 3))[rng.integers(200, size=90)]
    groups, y = rng.integers(150, size=90), (x[:, 0] > 0).astype(int)
    group_ids = compute_group_ids(list(x.T), y, groups, rng)
    folds = make_validation_folds(cv, y, y, groups, group_ids, rng)
    assert len(folds) >= 3
    for train_mask, validation_mask in folds:
        assert train_mask.any()
        assert validation_mask.any()
        assert not set(groups[train_mask]) & set(groups[validation_mask])
        assert not set(x[train_mask, 0]) & set(x[validation_mask, 0])
    if cv == 5:  # a small table is split twice
        assert (sum(fold.validation_mask for fold in folds) == 2).all()


def test_fold_count_is_limited_by_rarest_class():
    y = np.array([0] * 50 + [1] * 3)
    folds = make_folds(np.arange(53), y, 5, np.random.default_rng(0))
    assert [y[fold.validation_mask].sum() for fold in folds] == [1, 1, 1]
    assert (sum(fold.validation_mask for fold in folds) == 1).all()


def test_large_table_uses_fewer_folds():
    (fold,) = make_folds(np.arange(50_000), None, 5, np.random.default_rng(0))
    assert fold.validation_mask.sum() == 10_000


def test_one_group_cannot_be_split():
    with pytest.raises(ValueError, match="one group"):
        make_folds(np.zeros(20, int), None, 5, np.random.default_rng(0))


@pytest.mark.parametrize("scale", [1, 1000])
def test_count_weights_give_the_rates_of_repeated_rows(scale):
    rates = np.array([0.05, 0.4, 0.1, 0.7])
    X = pd.DataFrame({"band": list("abcd") * 2})
    counts = (300 * scale * np.concatenate([rates, 1 - rates])).round()
    model = PrunedMLPClassifier((2,), alpha=0.1, cv=2).fit(X, [1] * 4 + [0] * 4, counts)
    assert_allclose(model.predict_proba(X[:4])[:, 1], rates, atol=0.04)


def test_weights_of_individual_rows_are_not_expanded():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    weights = rng.integers(1, 9, size=300).astype(float)
    assert expand_counts(list(rng.normal(size=(3, 300))), y, weights) is None
    assert expand_counts([rng.integers(4, size=300)], y, weights) is None


def test_group_splitter_receives_groups_under_metadata_routing():
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = PrunedMLPClassifier((2,), alpha=1.0, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), model)
        pipeline.fit(X, X[:, 0] > 0, groups=np.arange(60) % 6)
    assert pipeline.score(X, X[:, 0] > 0) > 0.9


def test_frequent_pattern_is_split_only_if_its_targets_differ():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.full(20, -9.0), np.full(20, 7.0), rng.normal(size=200)])
    y = np.concatenate([np.arange(20) % 2, np.ones(220, int)])
    group_ids = compute_group_ids([x], y, None, rng)
    assert len(set(group_ids[:20])) == 20
    assert len(set(group_ids[20:40])) == 1


def test_rows_with_a_missing_group_label_are_separate_groups():
    values = np.arange(5.0)
    group_ids = compute_group_ids([values], values, ["a", None, "a", np.nan, None], None)
    assert group_ids.tolist() == [0, 1, 0, 2, 3]
