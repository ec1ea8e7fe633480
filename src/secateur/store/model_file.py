"""The model file: a safetensors container whose metadata contains the estimator's JSON state."""

import hashlib
import importlib
import json
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import safetensors
import safetensors.numpy

from secateur.store.format_1 import find_structural_error
from secateur.utils.atomic_write import write_atomically
from secateur.utils.errors import InputError
lazy from secateur.mlp.predictor import Predictor
lazy from secateur.mlp.pruning_path import deserialize_predictor
lazy from secateur.preprocessing.serialization import deserialize_labels

FORMAT_VERSION = 2
# A file names its estimator, and only these names are ever looked up.
ESTIMATOR_MODULES = {
    "DeepBeliefClassifier": "secateur.rbm.deep_belief",
    "PrunedMLPClassifier": "secateur.mlp.classifier",
    "PrunedMLPRegressor": "secateur.mlp.regressor",
    "RBM": "secateur.rbm.estimator",
    "SaliencySelector": "secateur.feature_selection.selector",
    "ScorecardClassifier": "secateur.mlp.scorecard",
}
HEADER_LENGTH_BYTES = 8  # safetensors: a little-endian length, then a JSON header, then the tensors
HEADER_ALIGNMENT = 8


class Storable(Protocol):
    """An estimator whose class method `from_state` is the inverse of `to_state`."""

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]: ...


class StoredPredictor(NamedTuple):
    predictor: Predictor
    labels: list[Hashable]  # of the training columns
    is_labelled: bool  # False if the model was fitted on an array


def save(model: Storable, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a model file, atomically.

    Equal models give equal bytes.

    Parameters
    ----------
    model : estimator
        A fitted Secateur estimator.
    path : str or path-like
        The file to create or replace, by convention with the suffix ``.safetensors``.
    """
    name = type(model).__name__
    if name not in ESTIMATOR_MODULES:
        raise TypeError(f"`model` must be one of {', '.join(ESTIMATOR_MODULES)}, got {name}.")
    state, arrays = model.to_state()
    # safetensors writes the buffer as is, and reads it back in C order.
    arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    text = json.dumps(state, default=_convert_numpy_value)
    metadata = {
        "format": "secateur",
        "format_version": str(FORMAT_VERSION),
        "estimator": name,
        "state": text,
        "sha256": _compute_checksum(name, text, arrays),
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(_sort_metadata(safetensors.numpy.save(arrays, metadata)))


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator from a model file. Nothing in the file is unpickled or executed.

    Parameters
    ----------
    path : str or path-like
        A file written by `save` or by a training command, in any released format version.

    Returns
    -------
    estimator
        The fitted estimator.

    Raises
    ------
    InputError
        If the file is corrupt, is not a model file, or has a later format version.
    """
    estimator_name, state, arrays = _read_model_file(path)
    module = importlib.import_module(ESTIMATOR_MODULES[estimator_name])
    return getattr(module, estimator_name).from_state(state, arrays)


def load_predictor(path: str | os.PathLike[str]) -> StoredPredictor:
    """Read only what prediction needs from a pruned network's file, without scikit-learn."""
    estimator_name, state, arrays = _read_model_file(path)
    if "trail" not in state:
        raise InputError(
            f"{path} must contain a pruned network or a scorecard, got {estimator_name}. "
            "Use that estimator from Python, with secateur.load."
        )
    predictor = deserialize_predictor(state, arrays)
    return StoredPredictor(predictor, deserialize_labels(state["labels"]), state["is_labelled"])


def _read_model_file(
    path: str | os.PathLike[str],
) -> tuple[str, dict[str, Any], dict[str, np.ndarray]]:
    """Return the estimator's class name, its state and its tensors, after verifying them."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a directory. Name the model.safetensors file in it.")
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}. Check the path.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_header(metadata, path)
            arrays = {key: file.get_tensor(key) for key in file.offset_keys()}
    except (safetensors.SafetensorError, TypeError) as error:  # TypeError: a dtype NumPy lacks
        raise InputError(
            f"{path} is truncated or is not a model file ({error}). Copy or save it again."
        ) from error
    estimator_name = metadata["estimator"]
    text = metadata.get("state", "")
    version = int(metadata["format_version"])
    if metadata.get("sha256") != _compute_checksum(estimator_name, text, arrays, version):
        raise InputError(f"{path} is corrupt: its checksum does not match. Copy or save it again.")
    state = json.loads(text)
    if version == 1 and (cause := find_structural_error(estimator_name, state, arrays)):
        raise InputError(f"{path} is corrupt: {cause}. Copy or save it again.")
    return estimator_name, state, arrays


def _check_header(metadata: dict[str, str], path: str | os.PathLike[str]) -> None:
    version = metadata.get("format_version", "")
    is_model_file = metadata.get("format") == "secateur" and version.isdecimal()
    if is_model_file and int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this Secateur reads up to "
            f"{FORMAT_VERSION}. Upgrade Secateur."
        )
    if not is_model_file or metadata.get("estimator") not in ESTIMATOR_MODULES:
        raise InputError(
            f"{path} is a safetensors file, but not a Secateur model. "
            "Pass a file written by secateur.save or by a training command."
        )


def _sort_metadata(content: bytes) -> bytes:
    """Return a safetensors file with sorted header keys. The library's order is random."""
    header_end = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    entries = json.loads(content[HEADER_LENGTH_BYTES:header_end])
    header = json.dumps(entries, separators=(",", ":"), sort_keys=True).encode()
    header += b" " * (-len(header) % HEADER_ALIGNMENT)
    return len(header).to_bytes(HEADER_LENGTH_BYTES, "little") + header + content[header_end:]


def _compute_checksum(
    estimator_name: str, state: str, arrays: dict[str, np.ndarray], version: int = FORMAT_VERSION
) -> str:
    digest = hashlib.sha256()
    if version > 1:
        tensors = [[key, arrays[key].dtype.name, arrays[key].shape] for key in sorted(arrays)]
        digest.update(json.dumps([version, estimator_name, tensors]).encode())
    digest.update(state.encode())
    for key in sorted(arrays):
        digest.update(arrays[key].tobytes())
    return digest.hexdigest()


def _convert_numpy_value(value: object) -> object:
    """Return the JSON-compatible equivalent of a NumPy or pandas value, or of a set."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A model file cannot store {value!r}. Use a number, a string or a list.")
