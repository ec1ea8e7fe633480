"""Model files of each released format version load with the outputs that they were saved with."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open

from secateur import load, save
from secateur.store.model_file import FORMAT_VERSION
from tests.store.fixture_writer import RELEASED_DIRECTORY, describe_model

TABLE_FIXTURES = sorted(RELEASED_DIRECTORY.glob("*/*.parquet"))
ARRAY_FIXTURES = json.loads((RELEASED_DIRECTORY / "1" / "expected.json").read_text())


def assert_same_value(actual, expected, name):
    if name in ("coefs_", "intercepts_"):
        for actual_layer, expected_layer in zip(actual, expected, strict=True):
            assert_array_equal(actual_layer, expected_layer, err_msg=name)
    elif np.asarray(expected).dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-7, err_msg=name)
    else:
        assert actual == expected, name


@pytest.mark.parametrize("resave", [False, True])
@pytest.mark.parametrize("path", TABLE_FIXTURES, ids=lambda path: path.parent.name + path.stem)
def test_released_file_keeps_outputs_and_attributes(path, resave, tmp_path):
    model = load(path.with_suffix(".safetensors"))
    if resave:
        save(model, tmp_path / "model.safetensors")
        model = load(tmp_path / "model.safetensors")
    actual = describe_model(model, pd.read_parquet(path))
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert_same_value(actual[name], expected, name)


@pytest.mark.parametrize("estimator_name", ARRAY_FIXTURES)
def test_released_file_keeps_outputs_on_arrays(estimator_name):
    expected = ARRAY_FIXTURES[estimator_name]
    model = load(RELEASED_DIRECTORY / "1" / f"{estimator_name}.safetensors")
    assert type(model).__name__ == estimator_name
    actual = getattr(model, expected["method"])(np.array(expected["X"]))
    assert_allclose(actual, expected["result"], rtol=1e-5, atol=1e-7)


def test_format_1_fixture_contains_every_transform():
    with safe_open(RELEASED_DIRECTORY / "1" / "regressor.safetensors", "numpy") as file:
        inputs = json.loads(file.metadata()["state"])["trail"]["plan"]["inputs"]
    assert {entry["type"] for entry in inputs} == {"Clipped", "Squashed", "Cycle", "Gap", "Lookup"}


def test_every_format_version_has_fixtures():
    versions = sorted({int(path.parent.name) for path in TABLE_FIXTURES})
    assert versions == list(range(1, FORMAT_VERSION + 1))


def list_stored_keys(value):
    """Yield the keys of a state, except those that are parameter names or the user's text."""
    if isinstance(value, list):
        for entry in value:
            yield from list_stored_keys(entry)
    elif isinstance(value, dict):
        for key, entry in value.items():
            yield key
            if key not in ("parameters", "mappings", "options", "spellings", "table"):
                yield from list_stored_keys(entry)


def test_every_stored_key_and_tensor_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "file-formats.md").read_text(encoding="utf-8")
    names = set()
    for path in RELEASED_DIRECTORY.glob("*/*.safetensors"):
        with safe_open(path, "numpy") as file:
            names |= {*file.metadata(), *list_stored_keys(json.loads(file.metadata()["state"]))}
            names |= {re.sub(r"\d+", "N", key).removeprefix("rbm.N.") for key in file.offset_keys()}
    assert len(names) > 70
    assert {name for name in names if f"`{name}`" not in page} == set()
