"""DeepLIFT attributions of a pruned network, for typed columns.

A unit's change, f(z) − f(z₀), is divided among its inputs in proportion to what each added to
z − z₀. This is DeepLIFT's rescale rule (Shrikumar, Greenside and Kundaje, 2017). With one hidden
layer, it equals integrated gradients along the straight line between the two encoded rows.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from secateur.mlp.predictor import Predictor, predict_min_cost_class
from secateur.nn.activations import ACTIVATIONS
from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, take_rows
from secateur.preprocessing.dates import SECONDS_PER_DAY
from secateur.preprocessing.encoder import ColumnSchema
from secateur.utils.errors import InputError
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.validation import check_integer

MIN_SECANT_STEP = 1e-9  # a smaller change in a pre-activation is dominated by rounding error
FINITE_DIFFERENCE_STEP = 1e-6
MICROSECONDS_PER_DAY = 1e6 * SECONDS_PER_DAY
MISSING_VALUE_TEXT = "is missing"
MAX_EXACT_INTEGER = 2**53


class AttributionChunk(NamedTuple):
    """The attributions of consecutive rows."""

    rows: slice
    attributions: np.ndarray  # (n_rows, n_used_columns)
    scores: np.ndarray
    baseline_scores: np.ndarray


@dataclass(frozen=True)
class Explainer:
    """A predictor with a baseline row and the class to explain."""

    predictor: Predictor
    reference: Mapping[int, ColumnValues]  # the baseline row
    class_index: int | None  # None for regression, or to explain each row's predicted class

    @classmethod
    def from_predictor(
        cls,
        predictor: Predictor,
        reference: Mapping[int, ColumnValues] | None = None,
        label: Hashable = None,
    ) -> Self:
        """Return an explainer. The default `reference` is a typical training row."""
        if reference is None:
            columns = predictor.encoder.columns
            reference = {i: _get_typical_value(columns[i]) for i in predictor.used_columns}
        classes = [] if predictor.classes is None else predictor.classes.tolist()
        if label is None:
            return cls(predictor, reference, 1 if len(classes) == 2 else None)
        if label not in classes:
            requirement = f"one of the classes {classes}" if classes else "None for a regressor"
            raise InputError(f"`label` must be {requirement}, got {label!r}.")
        return cls(predictor, reference, classes.index(label))

    @property
    def score_description(self) -> str:
        """What the explained score is."""
        if (classes := self.predictor.classes) is None:
            if self.predictor.link == "log":
                return "the logarithm of the prediction"
            if (bound := self.predictor.lower_bound) is not None:
                return f"the prediction, before it is clipped to at least {bound:g}"
            return "the prediction"
        index = self.class_index
        name = "the predicted class" if index is None else f'"{classes[index]}"'
        if len(classes) == 2:
            return f"the log-odds of {name}"
        return f"the log-probability of {name}, minus the mean over all classes"

    @property
    def baseline_row(self) -> dict[str, object]:
        """The baseline row by column name, with None for a missing value."""
        columns = self.predictor.encoder.columns
        return {
            columns[index].name: _decode_values(columns[index], values, None)[0]
            for index, values in self.reference.items()
        }

    def iterate_chunks(
        self, table: Mapping[int, ColumnValues], n_rows: int
    ) -> Iterator[AttributionChunk]:
        """Yield the attributions of `table`, one chunk of rows at a time."""
        encoder, network = self.predictor.encoder, self.predictor.network
        baseline_inputs = encoder.encode(self.reference, 1)
        baseline_layers = network.compute_pre_activations(baseline_inputs)
        column_membership = np.equal.outer(encoder.feature_indices, self.predictor.used_columns)
        for rows, inputs in encoder.encode_chunks(table, n_rows):
            layers = network.compute_pre_activations(inputs)
            output_weights = self.compute_output_weights(layers[-1])
            multipliers = output_weights  # of the score, with respect to each layer in turn
            for layer in reversed(range(len(layers) - 1)):
                slopes = compute_secants(network.activation, layers[layer], baseline_layers[layer])
                multipliers = (multipliers @ network.coefs[layer + 1].T) * slopes
            inputs -= baseline_inputs
            input_multipliers = network.coefs[0] @ multipliers.T
            if network.linear_coef is not None:
                input_multipliers += network.linear_coef @ output_weights.T
            inputs *= input_multipliers.T  # column-major, like `inputs`
            yield AttributionChunk(
                rows,
                attributions=inputs @ column_membership.astype(float),
                scores=(output_weights * layers[-1]).sum(axis=1),
                baseline_scores=(output_weights * baseline_layers[-1]).sum(axis=1),
            )

    def compute_reasons(
        self, table: Mapping[int, ColumnValues], n_rows: int, n: int, adverse_only: bool = False
    ) -> pd.DataFrame:
        """Return the result of `secateur.reasons` for typed columns."""
        check_integer("n", n)
        names = list(self.baseline_row)
        n = min(n, len(names))
        top_columns = np.empty((n, n_rows), np.int32)
        top_attributions = np.empty((n, n_rows))
        scores, baseline_scores, remainders = np.empty((3, n_rows))
        with limit_blas_threads():
            for rows, attributions, *chunk_scores in self.iterate_chunks(table, n_rows):
                row_indices = np.arange(len(attributions))
                for rank in range(n):  # faster than sorting when n is small
                    sizes = np.maximum(attributions, 0) if adverse_only else np.abs(attributions)
                    largest = sizes.argmax(axis=1)
                    is_reason = sizes[row_indices, largest] > 0
                    top_columns[rank, rows] = np.where(is_reason, largest, -1)
                    listed = np.where(is_reason, attributions[row_indices, largest], 0)
                    top_attributions[rank, rows] = listed
                    attributions[row_indices, largest] -= listed
                scores[rows], baseline_scores[rows] = chunk_scores
                remainders[rows] = attributions.sum(axis=1)
        result: dict[str, object] = {"score": scores, "baseline": baseline_scores}
        for rank in range(n):
            result[f"reason_{rank + 1}"] = pd.Categorical.from_codes(top_columns[rank], names)
            result[f"value_{rank + 1}"] = self._gather_values(table, top_columns[rank])
            result[f"contribution_{rank + 1}"] = top_attributions[rank]
        return pd.DataFrame(result | {"other_columns": remainders}, copy=False)

    def _gather_values(self, table: Mapping[int, ColumnValues], selected: np.ndarray) -> pd.Series:
        """Return each row's value in its `selected` used column, or None where that is −1."""
        values = np.full(len(selected), None, object)
        for used_index, index in enumerate(self.predictor.used_columns):
            rows = np.flatnonzero(selected == used_index)
            column = self.predictor.encoder.columns[index]
            values[rows] = _decode_values(column, take_rows(table[index], rows), MISSING_VALUE_TEXT)
        return pd.Series(values, dtype=object, copy=False)

    def compute_output_weights(self, outputs: np.ndarray) -> np.ndarray:
        """Return each output's coefficient in each row's score."""
        if (n_outputs := outputs.shape[1]) == 1:
            return np.full(outputs.shape, -1.0 if self.class_index == 0 else 1.0)
        if self.class_index is None and (costs := self.predictor.costs) is not None:
            explained = predict_min_cost_class(self.predictor.compute_probabilities(outputs), costs)
        else:
            explained = np.full(len(outputs), self.class_index)
        return (explained[:, None] == np.arange(n_outputs)) - 1 / n_outputs


def compute_secants(activation: str, z: np.ndarray, baseline_z: np.ndarray) -> np.ndarray:
    """Return (f(z) − f(z₀)) / (z − z₀), or the derivative at z₀ where z ≈ z₀."""
    f = ACTIVATIONS[activation]
    h = FINITE_DIFFERENCE_STEP
    derivatives = (f(baseline_z + h) - f(baseline_z - h)) / (2 * h)
    steps = z - baseline_z
    secants = np.broadcast_to(derivatives, z.shape).copy()
    np.divide(f(z) - f(baseline_z), steps, out=secants, where=np.abs(steps) > MIN_SECANT_STEP)
    return secants


def _get_typical_value(column: ColumnSchema) -> ColumnValues:
    """Return the median or the mode, or a missing value if most training values were missing."""
    is_missing = column.missing_fraction > 0.5
    if column.column_type == "category":
        return CategoricalValues(np.zeros(1, int), ["" if is_missing else column.categories[0]])
    return np.array([np.nan if is_missing else column.median])


def _decode_values(column: ColumnSchema, values: ColumnValues, missing: str | None) -> np.ndarray:
    """Return an object array of text, numbers or dates, with `missing` for missing values."""
    if isinstance(values, CategoricalValues):
        return np.array([name or missing for name in values.categories], object)[values.codes]
    decoded = np.full(len(values), missing, object)
    is_present = ~np.isnan(values)
    is_integer = (values == np.floor(values)) & (np.abs(values) < MAX_EXACT_INTEGER)
    if column.column_type == "date":
        microseconds = np.round(values[is_present] * MICROSECONDS_PER_DAY).astype(np.int64)
        decoded[is_present] = pd.DatetimeIndex(microseconds.view("datetime64[us]")).astype(object)
    else:
        decoded[is_present] = values[is_present]
        decoded[is_integer] = values[is_integer].astype(np.int64)
    return decoded
