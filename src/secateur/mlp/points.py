"""The linear map between a scorecard's points and its log-odds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class PointsScale:
    """points = offset + factor · (log-odds of the second class)."""

    offset: float
    factor: float  # negative if the second class is the adverse event

    def compute_points(self, outputs: np.ndarray) -> np.ndarray:
        """Return integer points for outputs of shape (n_rows, 1)."""
        return np.rint(self.offset + self.factor * outputs[:, 0]).astype(np.int64)


def serialize_points_scale(scale: PointsScale) -> dict[str, Any]:
    """Return the entries that a scorecard adds to its state in the model file."""
    return {"points_scale": {"offset": scale.offset, "factor": scale.factor}}


def deserialize_points_scale(state: Mapping[str, Any]) -> PointsScale | None:
    """Return the scale in an estimator's stored state, or None unless it is a scorecard."""
    if "points_scale" not in state:
        return None
    return PointsScale(state["points_scale"]["offset"], state["points_scale"]["factor"])
