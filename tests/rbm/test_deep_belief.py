import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import check_estimator

from secateur import DeepBeliefClassifier, load, save


def test_scikit_learn_estimator_checks_pass():
    model = DeepBeliefClassifier((12,), pretrain_iter=2, n_iter=40, random_state=0)
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_digits_are_classified_and_pretraining_helps():
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
    before = X.copy()
    cold, warm = (
        DeepBeliefClassifier((64, 64), pretrain_iter=epochs, n_iter=40, random_state=0).fit(X, y)
        for epochs in (0, 50)
    )
    assert warm.score(X_test, y_test) > max(0.93, cold.score(X_test, y_test))
    assert [rbm.components_.shape for rbm in warm.rbms_] == [(64, 64), (64, 64)]
    assert_array_equal(X, before)


@pytest.mark.parametrize("labels", [["a", "bb", "c"], [7, 2, 9], [True, False, True]])
def test_an_unscaled_table_with_missing_values_is_learned_saved_and_loaded(tmp_path, labels):
    X, y = load_wine(return_X_y=True, as_frame=True)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.05)
    X, X_test, y, y_test = train_test_split(X, pd.Series(labels)[y], random_state=0)
    model = DeepBeliefClassifier((16, 16), n_iter=150, random_state=0).fit(X, y)
    assert model.score(X_test, y_test) > 0.88
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict(X_test), model.predict(X_test), strict=True)
    assert_allclose(loaded.predict_proba(X_test), model.predict_proba(X_test), rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_layer_sizes": ()}, "empty"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"dropout": 1}, "dropout"),
        ({"visible": "binary"}, r"\[0, 1\]"),
    ],
)
def test_invalid_parameters_raise(options, message):
    with pytest.raises(ValueError, match=message):
        DeepBeliefClassifier(**options).fit(*load_wine(return_X_y=True))
