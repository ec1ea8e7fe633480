import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import KFold

from secateur import InputError, PrunedMLPClassifier, PrunedMLPRegressor, load, save
from secateur.store.model_file import load_predictor
from tests.store.fixture_writer import RELEASED_DIRECTORY


@pytest.fixture(scope="module")
def saved_model(loans, tmp_path_factory):
    X, y, _ = loans
    model = PrunedMLPClassifier(costs={2: 5}, monotonic_cst={"late": 1}, alpha=3.0)
    path = tmp_path_factory.mktemp("store") / "model.safetensors"
    save(model.fit(X, np.where(y == "bad", 2, 1)), path)
    return model, path


def test_round_trip_preserves_parameters_and_outputs(saved_model, loans):
    (model, path), X = saved_model, loans[0]
    copy = load(path)
    assert copy.get_params() == model.get_params()
    assert_array_equal(copy.predict(X), model.predict(X), strict=True)
    assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    assert_array_equal(copy.at(10).predict_proba(X), model.at(10).predict_proba(X))
    assert_array_equal(copy.feature_importances_, model.feature_importances_)
    assert_frame_equal(copy.path_, model.path_)
    assert_frame_equal(copy.cuts_, model.cuts_)


def test_save_accepts_splitter_and_numpy_parameters(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = PrunedMLPRegressor(max_weights=np.int64(9), cv=KFold(2)).fit(X, X[:, 0])
    save(model, tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("corrupt_bytes", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: b"a,b\n1,2\n", "not a model file"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "corrupt"),
        (lambda data: data.replace(b'"format_version":"2"', b'"format_version":"9"'), "Upgrade"),
        (lambda data: safetensors.numpy.save({"w": np.ones(2)}), "not a Secateur model"),
    ],
)
def test_invalid_file_error_names_cause(saved_model, tmp_path, corrupt_bytes, message):
    (tmp_path / "bad").write_bytes(corrupt_bytes(saved_model[1].read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "bad")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_failed_save_preserves_existing_file(saved_model, tmp_path, monkeypatch, error):
    model, path = saved_model[0], tmp_path / "model.safetensors"
    save(model, path)

    def raise_error(_):
        raise error

    monkeypatch.setattr("os.fsync", raise_error)
    with pytest.raises(type(error)):
        save(model.at(4), path)
    assert load(path).n_weights_ == model.n_weights_
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "original", "replacement"),
    [
        ("regressor", b'"F64"', b'"I64"'),
        ("regressor", b'"I64"', b'"F64"'),
        ("regressor", b'"0.weights"', b'"0.weightz"'),
        ("regressor", b"[2,9]", b"[9,2]"),
        ("monotonic_classifier", b'"PrunedMLPClassifier"', b'"PrunedMLPRegressor" '),
        ("selector", b'"SaliencySelector"', b'"RBM"             '),
        ("selector", b'"F64"', b'"I64"'),
        ("pruned_rbm", b'"F32"', b'"I32"'),
        ("pruned_rbm", b"[3,4]", b"[4,3]"),
        ("deep_belief", b'"F32"', b'"U32"'),
    ],
)
def test_modified_header_is_detected(version, name, original, replacement, tmp_path):
    path = RELEASED_DIRECTORY / "1" / f"{name}.safetensors"
    if version == 2:
        model, path = load(path), tmp_path / "resaved"
        save(model, path)
    content = path.read_bytes()
    assert original in content
    (tmp_path / "model").write_bytes(content.replace(original, replacement, 1))
    with pytest.raises(InputError, match="corrupt"):
        load(tmp_path / "model")


def test_saving_is_deterministic(saved_model, tmp_path):
    model, path = saved_model
    for copy in (model, model, load(path)):
        save(copy, tmp_path / "model")
        assert (tmp_path / "model").read_bytes() == path.read_bytes()


def test_load_predictor_equals_estimator(saved_model, loans):
    (model, path), X = saved_model, loans[0]
    predictor, labels, is_labelled = load_predictor(path)
    outputs = predictor.compute_outputs(*model.convert_columns(X))
    assert_array_equal(predictor.compute_probabilities(outputs), model.predict_proba(X))
    assert_array_equal(predictor.costs, model.class_costs_)
    assert (labels, is_labelled) == (list(X), True)
    with pytest.raises(InputError, match="pruned network or a scorecard, got RBM"):
        load_predictor(RELEASED_DIRECTORY / "1" / "RBM.safetensors")


def test_load_predictor_imports_no_training_library(saved_model):
    program = (
        "import sys; from secateur.store.model_file import load_predictor; "
        "load_predictor(sys.argv[1]); print({'sklearn', 'scipy', 'numba'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, saved_model[1]], text=True)
    assert output.strip() == "set()"
