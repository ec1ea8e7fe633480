"""The function that a fitted model computes, without unused inputs or units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from secateur.mlp.points import PointsScale
from secateur.mlp.terms import TermDecomposition
from secateur.nn.activations import compute_sigmoid
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.column_types import ColumnValues
from secateur.preprocessing.encoder import FeatureEncoder
from secateur.utils.parallel import limit_blas_threads

MAX_LOG_PREDICTION = 600.0  # exp of this, or of its negative, is a normal float64


@dataclass(frozen=True)
class Predictor:
    """An encoder and a network: all that prediction and the exports need."""

    encoder: FeatureEncoder  # every training column, but only the encoded features in use
    network: DenseNetwork
    classes: np.ndarray | None = None  # None for regression
    costs: np.ndarray | None = None  # of misclassifying a sample of each class
    link: str = "identity"  # with "log", a regressor predicts exp(output)
    lower_bound: float | None = None  # of a regressor's predictions
    # (n_outputs, 101): the percentiles of the outputs on the training rows, to float32 precision
    output_quantiles: np.ndarray | None = None
    points_scale: PointsScale | None = None  # of a scorecard

    @property
    def used_columns(self) -> list[int]:
        """The indices of the training columns that the network reads."""
        return self.encoder.get_feature_indices(range(len(self.encoder.encoded_features)))

    def compute_outputs(self, table: Mapping[int, ColumnValues], n_rows: int) -> np.ndarray:
        """Return (n_rows, n_outputs): link(prediction), the second class's log-odds, or logits."""
        outputs = np.empty((n_rows, self.network.widths[-1]))
        for rows, inputs in self.encoder.encode_chunks(table, n_rows):
            outputs[rows] = self.network.compute_outputs(inputs)
        return outputs

    def predict(self, table: Mapping[int, ColumnValues], n_rows: int) -> np.ndarray:
        """Return (n_rows,) predictions for regression, or (n_rows, n_classes) probabilities."""
        with limit_blas_threads():
            return self.convert_outputs(self.compute_outputs(table, n_rows))

    def convert_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the result of `predict` for the result of `compute_outputs`."""
        if self.classes is None:
            return self.compute_predictions(outputs)
        return self.compute_probabilities(outputs)

    def compute_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return a regressor's predictions, of shape (n_rows,): inverse link, then bound."""
        predictions = outputs[:, 0]
        if self.link == "log":
            predictions = np.exp(np.clip(predictions, -MAX_LOG_PREDICTION, MAX_LOG_PREDICTION))
        if self.lower_bound is None:
            return predictions
        return np.maximum(predictions, self.lower_bound)

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the class probabilities, of shape (n_rows, n_classes)."""
        if outputs.shape[1] == 1:
            return compute_sigmoid(outputs * [-1, 1])
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    @cached_property
    def _terms(self) -> TermDecomposition:
        return TermDecomposition(self.encoder, self.network)

    @property
    def term_features(self) -> list[tuple[int, ...]]:
        """The column indices of each term: every used column alone, then the interactions."""
        return self._terms.term_features

    @property
    def intercept(self) -> np.ndarray:
        """The outputs minus the sum of the terms, of shape (n_outputs,)."""
        return self._terms.intercept

    def evaluate_terms(self, table: Mapping[int, ColumnValues], n_rows: int) -> np.ndarray:
        """Return each term's contribution to the outputs, as (n_rows, n_terms, n_outputs)."""
        terms = np.empty((n_rows, len(self.term_features), self.network.widths[-1]))
        with limit_blas_threads():
            for rows, inputs in self.encoder.encode_chunks(table, n_rows):
                terms[rows] = self._terms.evaluate_terms(inputs)
        return terms


def predict_min_cost_class(probabilities: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the index of the class with the lowest expected cost: the highest p · cost."""
    return np.argmax(probabilities * costs, axis=1)
