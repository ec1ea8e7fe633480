"""A fitted pruning path: the network at each size, with its losses and saliencies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from secateur.mlp.points import deserialize_points_scale
from secateur.mlp.predictor import Predictor
from secateur.nn.dense_network import DenseNetwork
from secateur.nn.sparse_network import SparseNetwork, Topology
from secateur.preprocessing.encoder import FeatureEncoder
from secateur.preprocessing.serialization import deserialize_encoder, serialize_encoder

LOSS_NAMES = ("train_loss", "validation_loss", "train_loss_after_cut", "validation_loss_after_cut")


@dataclass(frozen=True)
class Stage:
    """One size on the path. Edges index the topology, and values are in the target's units."""

    edges: np.ndarray
    weights: np.ndarray
    pruned_edges: np.ndarray  # those pruned since the previous stage
    pruned_saliencies: np.ndarray
    column_saliency: np.ndarray  # (2, n_columns): of the values, and of the missing indicators
    losses: np.ndarray  # in the order of LOSS_NAMES
    output_quantiles: np.ndarray | None = None  # see `Predictor`; absent from format 1


@dataclass(frozen=True)
class PruningPath:
    """The stages in order of decreasing size, with the encoder that they share."""

    encoder: FeatureEncoder
    topology: Topology
    stages: Sequence[Stage]
    alpha: float
    max_interaction_order: int | None = None
    loss_name: str | None = None  # absent from format 1
    link: str = "identity"
    lower_bound: float | None = None

    @property
    def sizes(self) -> np.ndarray:
        """The number of non-zero weights at each stage."""
        return np.array([np.count_nonzero(stage.weights) for stage in self.stages])

    def get_network(self, stage_index: int) -> DenseNetwork:
        """Return one stage's network, on all the encoded features."""
        stage = self.stages[stage_index]
        return SparseNetwork(self.topology, stage.edges, stage.weights).to_dense()

    def make_predictor(self, stage_index: int) -> Predictor:
        """Return one stage's predictor, without classes or costs."""
        inputs, network = self.get_network(stage_index).remove_unused_nodes()
        features = [self.encoder.encoded_features[index] for index in inputs]
        return Predictor(
            replace(self.encoder, encoded_features=features),
            network,
            link=self.link,
            lower_bound=self.lower_bound,
            output_quantiles=self.stages[stage_index].output_quantiles,
        )

    def make_stage_table(self) -> pd.DataFrame:
        """Return a row per stage, with its size and losses."""
        networks = [SparseNetwork(self.topology, s.edges, s.weights) for s in self.stages]
        n_features = [len(self.encoder.get_feature_indices(n.used_inputs)) for n in networks]
        losses = np.transpose([stage.losses for stage in self.stages])
        return pd.DataFrame(
            {
                "n_weights": self.sizes,
                "n_features": n_features,
                **dict(zip(LOSS_NAMES, losses, strict=True)),
            }
        )

    def make_pruned_weight_table(self) -> pd.DataFrame:
        """Return a row per weight that was pruned by saliency, with the stage that followed."""
        topology = self.topology
        node_names = ["bias", *(feature.name for feature in self.encoder.encoded_features)]
        for layer, width in enumerate(topology.widths[1:-1], start=1):
            node_names += [f"unit {layer}.{unit + 1}" for unit in range(width)]
        node_names += [f"output {output + 1}" for output in range(topology.n_outputs)]
        edges = np.concatenate([stage.pruned_edges for stage in self.stages])
        counts = [len(stage.pruned_edges) for stage in self.stages]
        targets = topology.target_nodes[edges]
        return pd.DataFrame(
            {
                "step": np.repeat(np.arange(len(counts)), counts),
                "layer": np.searchsorted(topology.layer_offsets, targets, "right") - 1,
                "from": np.array(node_names, object)[topology.source_nodes[edges]],
                "to": np.array(node_names, object)[targets],
                "saliency": np.concatenate([stage.pruned_saliencies for stage in self.stages]),
            }
        )

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return JSON-compatible values and tensors. The keys are part of the model file format."""
        state = {
            "plan": serialize_encoder(self.encoder),
            "widths": self.topology.widths,
            "activation": self.topology.activation,
            "alpha": self.alpha,
            "n_stages": len(self.stages),
            "has_direct_path": self.topology.has_direct_path,
            "max_interaction_order": self.max_interaction_order,
            "loss": self.loss_name,
            "link": self.link,
            "lower_bound": self.lower_bound,
        }
        arrays = {}
        for index, stage in enumerate(self.stages):
            arrays[f"{index}.edges"] = stage.edges
            arrays[f"{index}.weights"] = stage.weights
            arrays[f"{index}.cut_edges"] = stage.pruned_edges
            arrays[f"{index}.cut_saliency"] = stage.pruned_saliencies
            arrays[f"{index}.column_saliency"] = stage.column_saliency
            arrays[f"{index}.losses"] = stage.losses
            if stage.output_quantiles is not None:
                arrays[f"{index}.output_quantiles"] = stage.output_quantiles
        return state, arrays

    @classmethod
    def from_state(cls, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Return the path that `to_state` stored."""
        stages = [
            Stage(
                arrays[f"{index}.edges"],
                arrays[f"{index}.weights"],
                arrays[f"{index}.cut_edges"],
                arrays[f"{index}.cut_saliency"],
                arrays[f"{index}.column_saliency"],
                arrays[f"{index}.losses"],
                arrays.get(f"{index}.output_quantiles"),
            )
            for index in range(state["n_stages"])
        ]
        has_direct_path = state.get("has_direct_path", False)
        return cls(
            deserialize_encoder(state["plan"]),
            Topology(tuple(state["widths"]), state["activation"], has_direct_path),
            stages,
            state["alpha"],
            state.get("max_interaction_order"),
            state.get("loss"),
            state.get("link", "identity"),
            state.get("lower_bound"),
        )


def deserialize_predictor(state: dict[str, Any], arrays: dict[str, np.ndarray]) -> Predictor:
    """Return the predictor in the result of `PrunedMLP.to_state`, without scikit-learn."""
    predictor = PruningPath.from_state(state["trail"], arrays).make_predictor(state["step"])
    if "classes" not in state:
        return predictor
    classes = np.array(state["classes"], state["class_type"])
    return replace(
        predictor,
        classes=classes,
        costs=arrays["costs"],
        points_scale=deserialize_points_scale(state),
    )
