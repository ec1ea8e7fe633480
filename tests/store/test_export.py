"""Each export computes what Python computes, on columns in the documented form."""

import re
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import MLPRegressor

from secateur import (
    RBM,
    InputError,
    PrunedMLPClassifier,
    ScorecardClassifier,
    load,
    prune,
    reasons,
)
from secateur.nn.activations import ACTIVATIONS
from secateur.preprocessing.encoder import EncodedFeature, FeatureEncoder
from secateur.preprocessing.transforms import CategoryMap
from secateur.store.export import export, export_inputs
from secateur.store.export.expressions import ACTIVATION_EXPRESSIONS
from tests.model_fixtures import (
    MODELS,
    SCRIPT,
    SPECIAL_CHARACTERS,
    get_constant_model,
    get_fitted_model,
    make_edge_case_table,
    make_estimator,
    make_random_model,
    make_table,
    make_target,
)
from tests.store.export_runtimes import DATABASES, RUNTIMES, run_c, run_sqlite
from tests.store.fixture_writer import RELEASED_DIRECTORY


def get_columns(model, X):
    """Return `export_inputs` under the columns' own names."""
    names = [model.predictor_.encoder.columns[i].name for i in model.predictor_.used_columns]
    return dict(zip(names, export_inputs(model, X).values(), strict=True))


def assert_matches_python(result, model, X):
    if not hasattr(model, "classes_"):
        assert_allclose(result["prediction"], model.predict(X), rtol=1e-12, atol=1e-9)
        return
    probabilities = result[[f"probability_{label}" for label in model.classes_]]
    assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=1e-9)
    assert_array_equal(result["prediction"], model.predict(X))
    if hasattr(model, "predict_points"):
        assert_array_equal(result["points"], model.predict_points(X))


def assert_export_matches(run, model, X, directory, columns=None):
    result = run(model, columns or get_columns(model, X), len(X), directory)
    assert_matches_python(result, model, X)


@pytest.mark.parametrize("run", RUNTIMES)
@pytest.mark.parametrize("name", MODELS)
def test_export_matches_python(name, run, tmp_path):
    assert_export_matches(run, MODELS[name](), make_edge_case_table(), tmp_path)


def test_every_activation_has_an_expression():
    assert ACTIVATION_EXPRESSIONS.keys() == ACTIVATIONS.keys()


@pytest.fixture(scope="module")
def scorecard():
    X = make_table()
    return ScorecardClassifier(20, alpha=1, cv=2).fit(X, make_target(X, "two"))


@pytest.mark.parametrize("run", RUNTIMES)
def test_scorecard_exports_its_points(run, scorecard, tmp_path):
    assert_export_matches(run, scorecard, make_edge_case_table(), tmp_path)


@pytest.mark.parametrize("run", RUNTIMES)
@pytest.mark.parametrize(("link", "lower_bound"), [("log", None), ("identity", 0.0)])
def test_inverse_link_and_lower_bound(link, lower_bound, run, tmp_path):
    model = make_random_model("number")
    model.predictor_ = replace(model.predictor_, link=link, lower_bound=lower_bound)
    assert_export_matches(run, model, make_edge_case_table(), tmp_path)


@pytest.mark.parametrize("run", RUNTIMES)
def test_format_1_model(run, tmp_path):
    model = load(RELEASED_DIRECTORY / "1" / "regressor.safetensors")
    X = pd.read_parquet(RELEASED_DIRECTORY / "1" / "regressor.parquet")
    assert_export_matches(run, model, X, tmp_path)


@pytest.mark.parametrize("run", RUNTIMES)
@pytest.mark.parametrize("labels", [(False, True), (1.0, 2.0), ("a", "b")])
def test_labels_keep_their_type_and_large_logits_stay_finite(labels, run, tmp_path):
    model = make_random_model("two", (3,), "logistic")
    for coef in model.predictor_.network.coefs:
        coef *= 3000
    model.classes_ = np.array(labels)
    model.predictor_ = replace(model.predictor_, classes=model.classes_)
    assert_export_matches(run, model, make_edge_case_table(), tmp_path)


@pytest.mark.parametrize("run", DATABASES)
def test_softmax_of_30_classes_does_not_underflow(run, tmp_path):
    X = np.linspace(0, 1, 300)[:, None]
    model = PrunedMLPClassifier((), alpha=0.01, cv=2).fit(X, np.arange(300) // 10)
    model.predictor_.network.coefs[0] *= 1000
    assert_export_matches(run, model, X[::10], tmp_path)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("run", RUNTIMES)
def test_network_from_scikit_learn_on_one_unnamed_column(run, tmp_path):
    X = np.linspace(-2, 2, 60)[:, None]
    mlp = MLPRegressor(hidden_layer_sizes=(3,), solver="lbfgs", random_state=0).fit(X, X[:, 0] ** 2)
    model = prune(mlp, X, X[:, 0] ** 2, alpha=0.01, cv=2)
    assert list(export_inputs(model, X)) == ["x0"]
    assert_export_matches(run, model, np.vstack([X, [np.nan], [1e3]]), tmp_path)


@pytest.mark.parametrize("run", [run_c, *DATABASES])
def test_c_and_sql_ignore_padding_and_case(run, tmp_path):
    model, X = make_random_model("number"), make_edge_case_table()
    columns = get_columns(model, X)
    columns["zip"] = np.array([f" {code.swapcase()}  " for code in columns["zip"]], object)
    assert_export_matches(run, model, X, tmp_path, columns)


@settings(max_examples=6)
@given(st.text(st.sampled_from("\"'\\?/*%;-{}é\r\n\t 0a:"), min_size=1, max_size=12))
def test_any_text_is_escaped(tmp_path_factory, text):
    model, X = make_random_model("number"), make_edge_case_table()
    categories = [f"<{text}>", f"<{text}>" * 2]
    encoder = model.predictor_.encoder
    columns = [
        replace(column, name=text, categories=categories) if column.name == "zip" else column
        for column in encoder.columns
    ]
    lookup = EncodedFeature("", 4, CategoryMap(dict(zip(categories, [2.0, -1.0], strict=True))))
    encoder = FeatureEncoder(columns, [*encoder.encoded_features[:-1], lookup])
    model.predictor_ = replace(model.predictor_, encoder=encoder)
    X["zip"] = [*categories, "other"] * 20
    for run in RUNTIMES:
        if run.__name__ != "run_postgresql" or "\r" not in text:  # psql splits lines itself
            assert_export_matches(run, model, X, tmp_path_factory.mktemp("names"))


@pytest.mark.parametrize("run", [run_c, *DATABASES])
@pytest.mark.parametrize("adverse_only", [False, True])
@pytest.mark.parametrize(
    "name", ["scorecard", "fitted-two", "several-relu-2-deep", "fitted-number"]
)
def test_reasons_match_python(name, adverse_only, run, scorecard, tmp_path):
    model = scorecard if name == "scorecard" else MODELS[name]()
    X = make_table(40, seed=2)
    options = {"label": getattr(model, "classes_", [None])[0], "adverse_only": adverse_only}
    expected = reasons(model, X, 2, **options)
    actual = run(model, get_columns(model, X), len(X), tmp_path, reasons=2, **options)
    for rank in (1, 2):
        names = [frame[f"reason_{rank}"].astype(object).fillna("") for frame in (actual, expected)]
        assert_array_equal(*names)
        contributions = [
            f[f"contribution_{rank}"].astype(float).fillna(0) for f in (actual, expected)
        ]
        assert_allclose(*contributions, atol=1e-7)


@pytest.mark.parametrize("run", DATABASES)
@pytest.mark.parametrize("table", [SPECIAL_CHARACTERS, "step1"])
def test_query_returns_kept_columns_from_any_table(run, table, tmp_path):
    model, X = get_fitted_model("number"), make_edge_case_table()
    columns = {"prediction": np.zeros(len(X))} | get_columns(model, X)
    result = run(model, columns, len(X), tmp_path, table, keep=["row id", "prediction"])
    assert list(result) == ["row id", "prediction_", "prediction"]
    assert_array_equal(result["row id"], np.arange(len(X)))
    assert_matches_python(result, model, X)


def test_kept_column_is_renamed_if_a_result_has_its_name_in_any_case(tmp_path):
    predictor = replace(make_random_model("several").predictor_, classes=np.array([*"ABC"]))
    export(predictor, tmp_path / "model.sql", keep="probability_A")
    assert 'AS "probability_A_"' in (tmp_path / "model.sql").read_text()


def test_absent_column_is_an_error_in_sqlite(tmp_path):
    model, X = make_random_model("number"), make_edge_case_table()
    columns = get_columns(model, X)
    del columns[SCRIPT]
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_sqlite(model, columns, len(X), tmp_path)


def test_export_inputs_are_named_like_the_onnx_inputs(tmp_path):
    model = make_random_model("number")
    export(model, tmp_path / "model.onnx")
    inputs = pytest.importorskip("onnx").load(tmp_path / "model.onnx").graph.input
    assert [entry.name for entry in inputs] == list(export_inputs(model, make_table()))
    assert inputs[2].name == "prediction_"


def test_pruned_weights_are_omitted(tmp_path):
    model = get_fitted_model("number").at(12)
    export(model, tmp_path / "model.c")
    n_products = len(re.findall(r"\*\s+[xh]\d", (tmp_path / "model.c").read_text()))
    assert n_products == model.n_weights_ - sum(map(np.count_nonzero, model.intercepts_))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.py", {}, "must end in"),
        ("model.c", {"prefix": "my model"}, "C identifier"),
        ("model.c", {"table": "loans"}, "does not apply to a .c file"),
        ("model.onnx", {"reasons": 2}, "does not apply to a .onnx file"),
        ("model.sql", {"keep": "a\0b"}, "NUL"),
        ("model.sql", {"dialect": "oracle"}, "`dialect` must be"),
        ("model.sql", {"reasons": 2}, "`label` must name"),
        ("model.sql", {"adverse_only": True}, "`adverse_only` selects"),
        ("model.sql", {"label": 3}, "`reasons` must"),
    ],
)
def test_invalid_option_raises_and_writes_nothing(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export(get_fitted_model("several"), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_unsuitable_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="got RBM"):
        export(RBM(), tmp_path / "model.c")
    with pytest.raises(ValueError, match="not fitted"):
        export(make_estimator("two"), tmp_path / "model.c")
    with pytest.raises(InputError, match="constant"):
        export(get_constant_model("two"), tmp_path / "model.c", reasons=1)


def test_sql_rejects_columns_that_differ_only_in_case(tmp_path):
    X = make_table()
    renamed = X.set_axis(["a", "A", *X.columns[2:]], axis=1)
    model = make_estimator("number").fit(renamed, make_target(X, "number"))
    with pytest.raises(InputError, match="'a' and 'A'"):
        export(model, tmp_path / "model.sql")
