"""The exact decomposition of a network into an intercept, main effects and interactions.

A column's main effect is its centered partial dependence, over a synthetic background table whose
columns are independent and follow their training distributions. An interaction term is what remains
of the hidden units that read one set of columns, after their main effects are subtracted.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from secateur.nn.activations import ACTIVATIONS
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.column_types import CategoricalValues, ColumnValues
from secateur.preprocessing.encoder import ColumnSchema, FeatureEncoder

# Affects how effects are divided between terms, never their sum. Time is proportional to it.
_N_BACKGROUND_ROWS = 64


@dataclass(frozen=True)
class _Component:
    """A summand of the network, with the columns that it reads."""

    columns: tuple[int, ...]
    input_indices: np.ndarray
    network: DenseNetwork


class TermDecomposition:
    """The terms of `network`, whose inputs are the features of `encoder`."""

    def __init__(self, encoder: FeatureEncoder, network: DenseNetwork) -> None:
        self._encoder = encoder
        self._network = network
        self._components = _split_network(network, encoder.feature_indices)
        columns = np.unique(encoder.feature_indices).tolist()
        main_effects: list[tuple[int, ...]] = [(column,) for column in columns]
        interactions = {c.columns for c in self._components if len(c.columns) > 1}
        self.term_features = main_effects + sorted(interactions, key=lambda c: (len(c), c))

    @cached_property
    def _background(self) -> np.ndarray:
        """The encoded background table: a seeded Latin hypercube with uncorrelated columns."""
        indices = np.unique(self._encoder.feature_indices).tolist()
        noise = np.random.default_rng(0).normal(size=(len(indices), _N_BACKGROUND_ROWS))
        left, _, right = np.linalg.svd(
            noise - noise.mean(axis=1, keepdims=True), full_matrices=False
        )
        ranks = np.argsort(np.argsort(left @ right))  # of the whitened noise, by Iman and Conover
        table = {
            index: _compute_inverse_cdf(self._encoder.columns[index], probabilities)
            for index, probabilities in zip(
                indices, (ranks + 0.5) / _N_BACKGROUND_ROWS, strict=True
            )
        }
        return self._encoder.encode(table, _N_BACKGROUND_ROWS)

    @cached_property
    def intercept(self) -> np.ndarray:
        """The mean outputs on the background table."""
        return self._network.compute_outputs(self._background).mean(axis=0)

    @cached_property
    def _background_means(self) -> list[np.ndarray]:
        """Each component's mean main effects and outputs on the background table."""
        return [
            self._evaluate_component(c, self._background).mean(axis=1) for c in self._components
        ]

    def evaluate_terms(self, inputs: np.ndarray) -> np.ndarray:
        """Return (n_rows, n_terms, n_outputs) contributions, for encoded `inputs`."""
        term_indices = {columns: index for index, columns in enumerate(self.term_features)}
        terms = np.zeros((len(term_indices), len(inputs), self._network.widths[-1]))
        for component, means in zip(self._components, self._background_means, strict=True):
            *main_effects, total = self._evaluate_component(component, inputs) - means[:, None]
            for column, effect in zip(component.columns, main_effects, strict=False):
                terms[term_indices[column,]] += effect
            terms[term_indices[component.columns]] += total - sum(main_effects)
        return terms.transpose(1, 0, 2)

    def _evaluate_component(self, component: _Component, inputs: np.ndarray) -> np.ndarray:
        """Return the partial dependence on each column, if there are several, then the outputs."""
        network = component.network
        inputs = inputs[:, component.input_indices]
        background = self._background[:, component.input_indices]
        input_columns = self._encoder.feature_indices[component.input_indices]
        results = []
        for column in component.columns if len(component.columns) > 1 else ():
            is_own = input_columns == column
            # Column-major, so that adding one offset per unit vectorizes.
            own_part = (network.coefs[0][is_own].T @ inputs.T[is_own]).T
            offsets = background[:, ~is_own] @ network.coefs[0][~is_own] + network.intercepts[0]
            results.append(_compute_mean_outputs(network, own_part, offsets))
        return np.array([*results, network.compute_outputs(inputs)])


def _compute_mean_outputs(network: DenseNetwork, z: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the mean outputs over `offsets`, for the first pre-activations `z` + offset."""
    activate = ACTIVATIONS[network.activation]
    later_layers = DenseNetwork(network.coefs[1:], network.intercepts[1:], network.activation)
    is_linear = len(later_layers.coefs) == 1  # and can then be applied once, after the mean
    total = np.zeros_like(z) if is_linear else np.zeros((len(z), network.widths[-1]))
    for offset, count in zip(*np.unique(offsets, axis=0, return_counts=True), strict=True):
        hidden = activate(z + offset)
        total += count * (hidden if is_linear else later_layers.compute_outputs(hidden))
    mean = total / len(offsets)
    return later_layers.compute_outputs(mean) if is_linear else mean


def _split_network(network: DenseNetwork, input_columns: np.ndarray) -> list[_Component]:
    """Return components whose outputs sum to those of `network`, up to a constant."""
    components = []
    linear_coef = network.coefs[0] if len(network.coefs) == 1 else network.linear_coef
    if linear_coef is not None:
        for column in np.unique(input_columns[linear_coef.any(axis=1)]).tolist():
            indices = np.flatnonzero(input_columns == column)
            linear = DenseNetwork([linear_coef[indices]], network.intercepts[-1:], "identity")
            components.append(_Component((column,), indices, linear))
    if len(network.coefs) == 1:
        return components
    first_coef, second_coef, *later_coefs = network.coefs
    units_by_columns = defaultdict(list)
    for unit, weights in enumerate(first_coef.T):
        # A second hidden layer combines all the units of the first.
        is_read = first_coef.any(axis=1) if later_coefs else weights != 0
        if is_read.any():
            units_by_columns[tuple(np.unique(input_columns[is_read]).tolist())].append(unit)
    for columns, units in units_by_columns.items():
        indices = np.flatnonzero(first_coef[:, units].any(axis=1))
        subnetwork = DenseNetwork(
            [first_coef[np.ix_(indices, units)], second_coef[units], *later_coefs],
            [network.intercepts[0][units], *network.intercepts[1:]],
            network.activation,
        )
        components.append(_Component(columns, indices, subnetwork))
    return components


def _compute_inverse_cdf(column: ColumnSchema, probabilities: np.ndarray) -> ColumnValues:
    """Return the values of `column` at these cumulative probabilities, missing values first."""
    if column.column_type != "category":
        is_missing = probabilities < column.missing_fraction
        ranks = (probabilities - column.missing_fraction) / (1 - column.missing_fraction + 1e-12)
        quantiles = column.quantiles or [np.nan]
        values = np.quantile(quantiles, np.clip(ranks, 0, 1), method="nearest")
        return np.where(is_missing, np.nan, values)
    frequencies = column.frequencies
    if not frequencies:  # format 1 stores none
        n_categories = len(column.categories)
        frequencies = [(1 - column.missing_fraction) / n_categories] * n_categories
    cumulative = np.cumsum([column.missing_fraction, *frequencies])
    codes = np.searchsorted(cumulative, probabilities * cumulative[-1])
    return CategoricalValues(codes, ["", *column.categories])
