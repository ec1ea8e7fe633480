"""Partial dependence: the mean prediction over background rows as a function of one column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from secateur.inspection.model_check import get_predictor
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import ColumnValues
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.transforms import PeriodicTransform
from secateur.utils.errors import InputError

BACKGROUND_SIZE = 300  # rows; the standard error of a mean is then 6% of a standard deviation
VALUES_PER_BATCH = 16  # keeps the repeated background rows in the processor's cache


def sample_indices(n_rows: int, max_rows: int) -> np.ndarray:
    """Return up to `max_rows` sorted row indices, from a fixed seed."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, max_rows), replace=False))


def sample_typed_columns(
    model: PrunedMLP, X: TableLike, max_rows: int
) -> tuple[dict[int, ColumnValues], int]:
    """Return `model.convert_columns` for a sample of the rows."""
    table = InputTable.from_input(X)
    if not len(table):
        raise InputError("X has no rows: pass rows like the training rows.")
    return model.convert_columns(table.take_rows(sample_indices(len(table), max_rows)))


@dataclass(frozen=True)
class PartialDependence:
    predictor: Predictor
    inputs: np.ndarray  # the encoded background rows

    @classmethod
    def from_model(cls, model: PrunedMLP, X: TableLike) -> Self:
        predictor = get_predictor(model)
        return cls(
            predictor, predictor.encoder.encode(*sample_typed_columns(model, X, BACKGROUND_SIZE))
        )

    def group_by_period(self, column_index: int) -> Mapping[float | None, list[int]]:
        """Return a column's encoded features by period, with the non-periodic ones under None."""
        groups: dict[float | None, list[int]] = {}
        encoder = self.predictor.encoder
        for index in np.flatnonzero(encoder.feature_indices == column_index).tolist():
            transform = encoder.encoded_features[index].transform
            period = transform.period if isinstance(transform, PeriodicTransform) else None
            groups.setdefault(period, []).append(index)
        return groups

    def compute_mean(self, features: Sequence[int], values: ColumnValues) -> np.ndarray:
        """Return the mean prediction or probabilities, with `features` set from each value."""
        predictor = self.predictor
        encoded_features = predictor.encoder.encoded_features
        varied = np.column_stack([encoded_features[index](values) for index in features])
        means = []
        for start in range(0, len(varied), VALUES_PER_BATCH):
            batch = varied[start : start + VALUES_PER_BATCH]
            inputs = np.tile(self.inputs, (len(batch), 1))
            inputs[:, features] = np.repeat(batch, len(self.inputs), axis=0)
            predictions = predictor.convert_outputs(predictor.network.compute_outputs(inputs))
            means.append(predictions.reshape(len(batch), len(self.inputs), -1).mean(axis=1))
        return np.concatenate(means)
