"""An estimator's constructor parameters as JSON. The keys are part of the model file format."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

# A splitter or a random generator has no JSON form, so a loaded estimator gets the default.
_STORED_ONLY_AS_INTEGER = ("cv", "random_state")


def serialize_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the result of `get_params` under the keys "parameters" and "mappings".

    A mapping is stored as a list of pairs, because JSON would convert a numeric key to a string.
    """
    state: dict[str, Any] = {"parameters": {}, "mappings": {}}
    for name, value in parameters.items():
        if isinstance(value, Mapping):
            state["mappings"][name] = list(value.items())
        elif name not in _STORED_ONLY_AS_INTEGER or isinstance(value, Integral | None):
            state["parameters"][name] = value
    return state


def deserialize_parameters(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments that `serialize_parameters` stored in `state`."""
    parameters = dict(state["parameters"])
    parameters |= {name: dict(pairs) for name, pairs in state["mappings"].items()}
    if isinstance(sizes := parameters.get("hidden_layer_sizes"), list):
        parameters["hidden_layer_sizes"] = tuple(sizes)
    return parameters
