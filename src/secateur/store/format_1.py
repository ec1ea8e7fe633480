"""Structural validation of format 1, whose checksum omits the estimator and the tensor headers."""

from typing import Any, NamedTuple

import numpy as np


class TensorSpec(NamedTuple):
    dtype_kind: str  # as in `numpy.dtype.kind`
    shape: tuple[int | None, ...]  # None for any length
    is_optional: bool = False


def find_structural_error(
    estimator_name: str, state: dict[str, Any], arrays: dict[str, np.ndarray]
) -> str | None:
    """Return how the tensors contradict the estimator and its state, or None if they agree."""
    try:
        specs = _make_specs(estimator_name, state)
    except KeyError as error:
        return f"its state is not that of {estimator_name} (no key {error})"
    if unexpected := sorted(arrays.keys() - specs.keys()):
        return f"{estimator_name} has no tensor {unexpected[0]!r}"
    for name, spec in specs.items():
        if name not in arrays:
            if spec.is_optional:
                continue
            return f"the tensor {name!r} is missing"
        array = arrays[name]
        if array.dtype.kind != spec.dtype_kind or not _has_shape(array, spec.shape):
            return f"the tensor {name!r} cannot have dtype {array.dtype} and shape {array.shape}"
    return None


def _has_shape(array: np.ndarray, shape: tuple[int | None, ...]) -> bool:
    return array.ndim == len(shape) and all(
        expected in (None, actual) for actual, expected in zip(array.shape, shape, strict=True)
    )


def _make_specs(estimator_name: str, state: dict[str, Any]) -> dict[str, TensorSpec]:
    make_specs = {
        "DeepBeliefClassifier": _make_deep_belief_specs,
        "PrunedMLPClassifier": _make_classifier_specs,
        "PrunedMLPRegressor": _make_path_specs,
        "RBM": _make_rbm_specs,
        "SaliencySelector": _make_selector_specs,
    }
    return make_specs[estimator_name](state)


def _make_path_specs(state: dict[str, Any]) -> dict[str, TensorSpec]:
    stage_specs = {
        "edges": TensorSpec("i", (None,)),
        "weights": TensorSpec("f", (None,)),
        "cut_edges": TensorSpec("i", (None,)),
        "cut_saliency": TensorSpec("f", (None,)),
        "column_saliency": TensorSpec("f", (2, len(state["labels"]))),
        "losses": TensorSpec("f", (4,)),
    }
    return {
        f"{stage}.{name}": spec
        for stage in range(state["trail"]["n_stages"])
        for name, spec in stage_specs.items()
    }


def _make_classifier_specs(state: dict[str, Any]) -> dict[str, TensorSpec]:
    return _make_path_specs(state) | {"costs": TensorSpec("f", (len(state["classes"]),))}


def _make_selector_specs(state: dict[str, Any]) -> dict[str, TensorSpec]:
    n_features = len(state["labels"])
    return {
        "order": TensorSpec("i", (n_features,)),
        "saliencies": TensorSpec("f", (n_features,)),
        "sizes": TensorSpec("i", (None,)),
        "losses": TensorSpec("f", (3, None)),
    }


def _make_rbm_specs(state: dict[str, Any]) -> dict[str, TensorSpec]:
    n_visible = state["n_features_in_"]
    return {
        "components_": TensorSpec("f", (None, n_visible)),
        "intercept_visible_": TensorSpec("f", (n_visible,)),
        "intercept_hidden_": TensorSpec("f", (None,)),
        "visible_mean_": TensorSpec("f", (n_visible,)),
        "visible_variance_": TensorSpec("f", (n_visible,)),
        "visible_scale_": TensorSpec("f", (n_visible,), is_optional=True),
        "mask_": TensorSpec("b", (None, n_visible), is_optional=True),
        "h_samples_": TensorSpec("f", (None, None), is_optional=True),
        "train_errors_": TensorSpec("f", (None,)),
        "validation_errors_": TensorSpec("f", (None,)),
    }


def _make_deep_belief_specs(state: dict[str, Any]) -> dict[str, TensorSpec]:
    specs: dict[str, TensorSpec] = {}
    for layer, rbm_state in enumerate(state["rbms"]):
        specs |= {f"rbm.{layer}.{name}": spec for name, spec in _make_rbm_specs(rbm_state).items()}
    fan_ins = [rbm_state["n_features_in_"] for rbm_state in state["rbms"]]
    for layer, fan_in in enumerate([*fan_ins, None]):
        fan_out = len(state["classes"]) if fan_in is None else None
        specs[f"coef.{layer}"] = TensorSpec("f", (fan_in, fan_out))
        specs[f"intercept.{layer}"] = TensorSpec("f", (fan_out,))
    return specs
