import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from secateur import InputError, PrunedMLPClassifier, save
from secateur.preprocessing.column_types import CategoricalValues
from secateur.preprocessing.identifiers import IntraclassCorrelation
from secateur.preprocessing.input_table import InputTable
from secateur.preprocessing.schema import infer_schema
from secateur.utils.errors import DataWarning

ROW_NUMBERS = np.arange(100)
NOISE = np.random.default_rng(0).normal(size=100)
SORTED_CLASSES = np.repeat(["bad", "good"], 50)


def infer_table(X, y, **options):
    is_classification = np.asarray(y).dtype.kind != "f"
    return infer_schema(InputTable.from_input(X), y, is_classification, **options)


def get_identifier_names(table):
    return [column.name for column in table.schema.columns if column.is_identifier]


def make_panel(seed, n_entities=60, rows_per_entity=5, label_noise=0.0):
    """Return each row's entity, attributes that are nearly constant within it, and its class."""
    rng = np.random.default_rng(seed)
    entities = np.repeat(np.arange(n_entities), rows_per_entity)
    attributes = rng.normal(size=(n_entities, 2))[entities] + rng.normal(0, 0.1, (len(entities), 2))
    y = (rng.random(n_entities) < 0.5)[entities] ^ (rng.random(len(entities)) < label_noise)
    return entities, pd.DataFrame(attributes, columns=["a", "b"]), y


@pytest.mark.parametrize(
    ("name", "values", "y", "expected"),
    [
        ("name", [f"person {index}" for index in range(100)], NOISE, True),
        ("Unnamed: 0", ROW_NUMBERS, NOISE, True),
        ("customer", ROW_NUMBERS + 5000, NOISE, True),
        ("CustomerID", ROW_NUMBERS**2, NOISE, True),
        ("account_number", ROW_NUMBERS**2, NOISE, True),
        ("beleg", 2 * ROW_NUMBERS, SORTED_CLASSES, True),
        ("beleg", ROW_NUMBERS, np.sort(NOISE), True),
        ("rpm", ROW_NUMBERS, ROW_NUMBERS + 5 * NOISE, False),
        ("rpm", ROW_NUMBERS, np.sqrt(ROW_NUMBERS), False),
        ("rpm", 3 * ROW_NUMBERS // 2, 3 * ROW_NUMBERS // 2 * 0.5, False),
        ("area_m2", ROW_NUMBERS, SORTED_CLASSES, False),
        ("age", ROW_NUMBERS, SORTED_CLASSES, False),
        ("price_index", ROW_NUMBERS, NOISE, False),
        ("atomic_number", ROW_NUMBERS, NOISE, False),
        ("spend_per_customer", ROW_NUMBERS**2, NOISE, False),
        ("paid", 1000 * ROW_NUMBERS, NOISE, False),
        ("shop_id", ROW_NUMBERS % 2, NOISE, False),
    ],
)
def test_row_identifier_detection(name, values, y, expected):
    table = infer_table(pd.DataFrame({name: values, "noise": NOISE}), y)
    assert get_identifier_names(table) == ([name] if expected else [])


@pytest.mark.parametrize(
    ("name", "as_text", "label_noise"),
    [("patient_id", True, 0.1), ("subject", False, 0.1), ("pid", False, 0.1), ("who", True, 0)],
)
@pytest.mark.parametrize("seed", range(10))
def test_entity_is_excluded_and_groups_the_rows(seed, name, as_text, label_noise):
    entities, X, y = make_panel(seed, label_noise=label_noise)
    X[name] = [f"P{entity}" for entity in entities] if as_text else entities
    with pytest.warns(DataWarning) as records:
        table = infer_table(X, y)
    grouping, exclusion = (str(record.message) for record in records)
    assert f'"{name}" seems to identify entities' in grouping
    assert exclusion.startswith("Excluded as identifiers")
    assert f'"{name}"' in exclusion
    assert get_identifier_names(table) == [name]
    assert_array_equal(table.entity_ids, entities)


def test_dropped_entity_still_groups_the_rows():
    entities, X, y = make_panel(0)
    table = infer_table(X.assign(patient=entities), y, dropped=["patient"])
    assert table.labels == ["a", "b"]
    assert table.schema.grouping_columns == ["patient"]
    assert_array_equal(table.take_rows(entities >= 50).entity_ids, entities[250:] - 50)


def test_measurement_that_reveals_entities_groups_the_rows_and_stays():
    entities, X, y = make_panel(0)
    X["income"] = np.random.default_rng(1).lognormal(size=60)[entities]
    table = infer_table(X, y)
    assert get_identifier_names(table) == []
    assert_array_equal(table.entity_ids, entities)


@pytest.mark.parametrize(
    ("name", "n_values", "n_rows", "noise"),
    [("shop", 200, 2000, 0.4), ("store_id", 100, 1000, 1), ("state", 50, 5000, 0.01)],
)
def test_informative_category_is_no_entity(name, n_values, n_rows, noise):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_values, size=n_rows)
    X = pd.DataFrame({name: pd.Categorical(codes), "x": rng.normal(size=n_rows)})
    table = infer_table(X, rng.normal(size=n_values)[codes] + rng.normal(0, noise, n_rows))
    assert get_identifier_names(table) == []
    assert table.entity_ids is None


def test_measurement_with_smooth_effect_is_no_entity():
    ages = np.repeat(np.arange(20, 90), 4)
    X = pd.DataFrame({"age": ages, "decade": ages // 10, "x": np.resize(NOISE[:99], len(ages))})
    assert infer_table(X, (ages - 50.0) ** 2).entity_ids is None


def test_intraclass_correlation_matches_pairwise_disagreement():
    entities, _, y = make_panel(0, label_noise=0.2)
    differs = y[:, None] != y
    is_pair = (entities[:, None] == entities) & ~np.eye(len(y), dtype=bool)
    expected = 1 - differs[is_pair].mean() / differs.mean()
    target = CategoricalValues(y.astype(int), ["no", "yes"])
    assert IntraclassCorrelation(target)(entities) == pytest.approx(expected)
    assert IntraclassCorrelation(y * 1.0)(entities) == pytest.approx(expected)


def test_model_file_contains_no_entity(tmp_path):
    entities, X, y = make_panel(0)
    X["patient_id"] = [f"patient-{entity}" for entity in entities]
    X["account_id"] = entities + 7_654_300
    save(PrunedMLPClassifier((2,), alpha=1.0, cv=2).fit(X, y), tmp_path / "model")
    assert b"patient-" not in (tmp_path / "model").read_bytes()
    assert b"76543" not in (tmp_path / "model").read_bytes()


def test_required_feature_is_no_identifier():
    entities, X, y = make_panel(0)
    X = X.assign(patient=entities, id=range(len(y)))
    table = infer_table(X, y, required_features=["Patient", 3])
    assert get_identifier_names(table) == []
    assert table.entity_ids is None
    with pytest.raises(InputError, match=r'"patent", which `required_features`.*"patient"'):
        infer_table(X, y, required_features=["patent"])


def test_excluded_columns_are_decided_and_reported_once(loans):
    X, y, _ = loans
    with pytest.warns(DataWarning) as caught:
        table = infer_table(X, y)
    identifier_message, constant_message = (str(warning.message) for warning in caught)
    assert '"customer"' in identifier_message
    assert '"branch"' in constant_message
    rows = np.concatenate([np.flatnonzero(y == label)[:4] for label in ("bad", "good")])
    with warnings.catch_warnings(action="error"):
        data, _ = PrunedMLPClassifier().make_training_set(
            table.take_rows(rows), y[rows], None, None
        )
    assert data.columns[0].is_identifier  # eight rows alone would be too few to decide


def make_noisy_panel(seed, name, n_entities, rows_per_entity, noise):
    rng = np.random.default_rng(seed)
    entities = np.repeat(np.arange(n_entities), rows_per_entity)
    X = pd.DataFrame({name: [f"K{entity}" for entity in entities]})
    X["x"] = rng.normal(size=len(X))
    return X, rng.normal(size=n_entities)[entities] + noise * rng.normal(size=len(X)) > 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "panel", [("loan_id", 150, 8, 1.0), ("vertrag", 80, 8, 0.35), ("borrower", 60, 10, 0.6)]
)
def test_entity_with_a_noisy_target_is_excluded(seed, panel):
    assert get_identifier_names(infer_table(*make_noisy_panel(seed, *panel))) == [panel[0]]


def test_suspected_entity_stays_an_input_with_a_warning():
    with pytest.warns(DataWarning, match='"vertrag" has many repeated values'):
        table = infer_table(*make_noisy_panel(0, "vertrag", 200, 8, 0.85))
    assert get_identifier_names(table) == []
