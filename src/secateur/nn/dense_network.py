"""A multilayer perceptron as dense matrices: the representation for prediction and inspection."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from secateur.nn.activations import ACTIVATIONS


@dataclass(frozen=True)
class DenseNetwork:
    """Layers `x @ coefs[i] + intercepts[i]`, with the activation after all but the last.

    If there is a direct path, `inputs @ linear_coef` is added to the outputs.
    """

    coefs: list[np.ndarray]
    intercepts: list[np.ndarray]
    activation: str
    linear_coef: np.ndarray | None = None  # (n_inputs, n_outputs)

    @classmethod
    def initialize_randomly(
        cls, widths: Sequence[int], activation: str, rng: np.random.Generator
    ) -> Self:
        """Return a Glorot uniform initialization. `widths` includes the input and output layers."""
        coefs, intercepts = [], []
        for fan_in, fan_out in pairwise(widths):
            bound = np.sqrt(6 / (fan_in + fan_out))
            coefs.append(rng.uniform(-bound, bound, (fan_in, fan_out)))
            intercepts.append(rng.uniform(-bound, bound, fan_out))
        return cls(coefs, intercepts, activation)

    @property
    def widths(self) -> tuple[int, ...]:
        """The sizes of the input, hidden and output layers."""
        return (len(self.coefs[0]), *map(len, self.intercepts))

    @property
    def n_weights(self) -> int:
        """The number of non-zero weights and biases."""
        arrays = [*self.coefs, *self.intercepts, self.linear_coef]
        return sum(int(np.count_nonzero(array)) for array in arrays if array is not None)

    def compute_pre_activations(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Run the forward pass on `inputs` of shape (n_samples, n_inputs).

        Return each layer's pre-activations, of shape (n_samples, width). The last are the outputs.
        """
        activate = ACTIVATIONS[self.activation]
        pre_activations = [self._apply_first_coef(inputs) + self.intercepts[0]]
        for coef, intercept in zip(self.coefs[1:], self.intercepts[1:], strict=True):
            pre_activations.append(activate(pre_activations[-1]) @ coef + intercept)
        if self.linear_coef is not None:
            pre_activations[-1] += inputs @ self.linear_coef
        return pre_activations

    def _apply_first_coef(self, inputs: np.ndarray) -> np.ndarray:
        coef = self.coefs[0]
        if self.linear_coef is None:
            return inputs @ coef
        # Most inputs take only the direct path. Encoded inputs are column-major, like this result.
        is_used = coef.any(axis=1)
        return (coef[is_used].T @ inputs.T[is_used]).T

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, of shape (n_samples, n_outputs)."""
        return self.compute_pre_activations(inputs)[-1]

    def remove_unused_nodes(self) -> tuple[np.ndarray, DenseNetwork]:
        """Return the used inputs' indices, and the same function without unused inputs or units."""
        kept = [np.flatnonzero(coef.any(axis=1)) for coef in self.coefs]
        kept.append(np.arange(self.widths[-1]))
        linear_coef = None
        if self.linear_coef is not None:
            kept[0] = np.union1d(kept[0], np.flatnonzero(self.linear_coef.any(axis=1)))
            linear_coef = self.linear_coef[kept[0]]
        coefs = [coef[np.ix_(*pair)] for coef, pair in zip(self.coefs, pairwise(kept), strict=True)]
        intercepts = [bias[units] for bias, units in zip(self.intercepts, kept[1:], strict=True)]
        return kept[0], DenseNetwork(coefs, intercepts, self.activation, linear_coef)
