"""The feature encoder as JSON. The keys are part of the model file format and never change."""

from collections.abc import Hashable
from typing import Any

from secateur.preprocessing.encoder import ColumnSchema, EncodedFeature, FeatureEncoder
from secateur.preprocessing.text_format import (
    TextFormat,
    deserialize_text_format,
    serialize_text_format,
)
from secateur.preprocessing.transforms import (
    AsinhTransform,
    CategoryMap,
    ClipTransform,
    MissingIndicator,
    PeriodicTransform,
    StepTransform,
    Transform,
)
from secateur.utils.errors import InputError


def serialize_encoder(encoder: FeatureEncoder) -> dict[str, Any]:
    """Return the encoder as JSON-compatible values."""
    return {
        "columns": [_serialize_column(column) for column in encoder.columns],
        "inputs": [_serialize_feature(feature) for feature in encoder.encoded_features],
    }


def deserialize_encoder(state: dict[str, Any]) -> FeatureEncoder:
    """Return the encoder that `serialize_encoder` stored in `state`."""
    return FeatureEncoder(
        [_deserialize_column(column) for column in state["columns"]],
        [_deserialize_feature(feature) for feature in state["inputs"]],
    )


def deserialize_labels(labels: list[Any]) -> list[Hashable]:
    """Return stored column labels. JSON stores the tuples of a MultiIndex as lists."""
    return [tuple(label) if isinstance(label, list) else label for label in labels]


def _serialize_column(column: ColumnSchema) -> dict[str, Any]:
    state: dict[str, Any] = {
        "name": column.name,
        "kind": column.column_type,
        "gap_share": column.missing_fraction,
        "quantiles": column.quantiles,
        "levels": column.categories,
        "is_identifier": column.is_identifier,
        "is_entity": column.is_entity,
        "frequencies": column.frequencies,
    }
    if column.text_format != TextFormat():
        state["text_format"] = serialize_text_format(column.text_format)
    if not column.is_casefolded:
        state["spellings"] = dict(column.spellings)
    return state


def _deserialize_column(state: dict[str, Any]) -> ColumnSchema:
    return ColumnSchema(
        state["name"],
        state["kind"],
        state["gap_share"],
        state["quantiles"],
        state["levels"],
        state["is_identifier"],
        is_entity=state.get("is_entity", False),
        spellings=state.get("spellings", {}),
        text_format=deserialize_text_format(state.get("text_format")),
        frequencies=state.get("frequencies", ()),
        is_casefolded="spellings" not in state,
    )


def _serialize_feature(feature: EncodedFeature) -> dict[str, Any]:
    type_name, parameters = _serialize_transform(feature.transform)
    return {
        "name": feature.name,
        "column": feature.feature_index,
        "transform": parameters,
        "centre": feature.mean,
        "scale": feature.scale,
        "type": type_name,
    }


def _deserialize_feature(state: dict[str, Any]) -> EncodedFeature:
    transform = _deserialize_transform(state["type"], state["transform"])
    return EncodedFeature(
        state["name"], state["column"], transform, state["centre"], state["scale"]
    )


def _serialize_transform(transform: Transform) -> tuple[str, dict[str, Any]]:
    """Return the stored type name and parameters."""
    match transform:
        case ClipTransform(fill_value, low, high, n_knots):
            return "Clipped", {"fill": fill_value, "low": low, "high": high, "knots": n_knots}
        case AsinhTransform(fill_value, low, high, scale, offset, n_knots):
            bounds = {"fill": fill_value, "low": low, "high": high, "knots": n_knots}
            return "Squashed", bounds | {"unit": scale, "offset": offset}
        case PeriodicTransform(period, phase):
            return "Cycle", {"period": period, "phase": phase}
        case StepTransform(fill_value, threshold):
            return "Step", {"fill": fill_value, "threshold": threshold}
        case MissingIndicator():
            return "Gap", {}
        case CategoryMap(table):
            return "Lookup", {"table": table}


def _deserialize_transform(type_name: str, state: dict[str, Any]) -> Transform:
    """Return the transform that `_serialize_transform` described."""
    match type_name:
        case "Clipped":
            return ClipTransform(state["fill"], state["low"], state["high"], state["knots"])
        case "Squashed":
            return AsinhTransform(
                state["fill"],
                state["low"],
                state["high"],
                state["unit"],
                state.get("offset", 0.0),
                state.get("knots", 0),
            )
        case "Cycle":
            return PeriodicTransform(state["period"], state["phase"])
        case "Step":
            return StepTransform(state["fill"], state["threshold"])
        case "Gap":
            return MissingIndicator()
        case "Lookup":
            return CategoryMap(state["table"])
    raise InputError(f"The model file contains the unknown transform type {type_name!r}.")
