"""An RBM in the model file. The keys are part of the format; an absent key means format 1."""

from typing import TYPE_CHECKING, Any

import numpy as np

from secateur.preprocessing.encoder import ColumnSchema
from secateur.rbm.table_encoding import TableEncoder, VisibleColumn
from secateur.rbm.visible_layout import BINARY, GAUSSIAN, UNIT_TYPE_NAMES, VisibleLayout
from secateur.utils.estimator_parameters import deserialize_parameters, serialize_parameters

if TYPE_CHECKING:
    from secateur.rbm.estimator import RBM


def serialize_rbm(rbm: RBM) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the JSON state and the tensors of a fitted RBM."""
    state = {
        "options": serialize_parameters(rbm.get_params())["parameters"],
        "columns": getattr(rbm, "feature_names_in_", None),
        "n_features_in_": rbm.n_features_in_,
        "n_samples_seen_": rbm.n_samples_seen_,
        "n_updates_": rbm.n_updates_,
        "n_iter_": rbm.n_iter_,
        "l1_": rbm.l1_,
        "compresses_tails": rbm._compresses_tails,
    }
    if rbm._encoder is not None:
        state["visible_columns"] = list(map(_serialize_column, rbm._encoder.columns))
    tensors = {
        "components_": rbm.components_,
        "intercept_visible_": rbm.intercept_visible_,
        "intercept_hidden_": rbm.intercept_hidden_,
        "visible_mean_": rbm.visible_mean_,
        "visible_variance_": rbm.visible_variance_,
        "visible_scale_": rbm.visible_scale_,
        "cluster_means_": rbm.cluster_means_,
        "mask_": rbm.mask_,
        "h_samples_": rbm.h_samples_,
        "train_errors_": np.array(rbm.train_errors_),
        "validation_errors_": np.array(rbm.validation_errors_),
    }
    return state, {key: tensor for key, tensor in tensors.items() if tensor is not None}


def deserialize_rbm[T: RBM](
    estimator_class: type[T], state: dict[str, Any], tensors: dict[str, np.ndarray]
) -> T:
    """Return the RBM that `serialize_rbm` stored."""
    rbm = estimator_class(
        **deserialize_parameters({"parameters": state["options"], "mappings": {}})
    )
    rbm._reset_history()
    rbm.n_features_in_ = state["n_features_in_"]
    rbm.n_samples_seen_ = state["n_samples_seen_"]
    rbm.n_updates_ = state["n_updates_"]
    rbm.n_iter_ = state["n_iter_"]
    rbm.l1_ = state.get("l1_", rbm.l1)
    rbm._compresses_tails = state.get("compresses_tails", False)
    rbm.components_ = np.asfortranarray(tensors["components_"])
    rbm.intercept_visible_ = tensors["intercept_visible_"]
    rbm.intercept_hidden_ = tensors["intercept_hidden_"]
    rbm.visible_mean_ = tensors["visible_mean_"]
    rbm.visible_variance_ = tensors["visible_variance_"]
    rbm.visible_scale_ = tensors.get("visible_scale_")
    rbm.cluster_means_ = tensors.get("cluster_means_")
    rbm.mask_ = tensors.get("mask_")
    rbm.h_samples_ = tensors.get("h_samples_")
    rbm.train_errors_ = tensors["train_errors_"].tolist()
    rbm.validation_errors_ = tensors["validation_errors_"].tolist()
    if state["columns"] is not None:
        rbm.feature_names_in_ = np.array(state["columns"], object)
    if "visible_columns" in state:
        rbm._encoder = TableEncoder(list(map(_deserialize_column, state["visible_columns"])))
        rbm._layout = rbm._encoder.layout
    else:
        rbm._encoder = None
        unit_type = BINARY if rbm.visible_scale_ is None else GAUSSIAN
        rbm._layout = VisibleLayout.from_type(unit_type, rbm.n_features_in_)
    return rbm


def _serialize_column(column: VisibleColumn) -> dict[str, Any]:
    return {
        "name": column.schema.name,
        "kind": column.schema.column_type,
        "unit_type": UNIT_TYPE_NAMES[column.unit_type],
        "levels": column.schema.categories,
        "spellings": dict(column.schema.spellings),
        "labels": column.labels,
        "is_nonnegative": column.is_nonnegative,
    }


def _deserialize_column(state: dict[str, Any]) -> VisibleColumn:
    schema = ColumnSchema(
        state["name"], state["kind"], categories=state["levels"], spellings=state["spellings"]
    )
    unit_type = UNIT_TYPE_NAMES.index(state["unit_type"])
    return VisibleColumn(schema, unit_type, state["labels"], state.get("is_nonnegative", False))
