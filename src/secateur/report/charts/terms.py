"""A model's terms, evaluated on grids and ranked by importance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from secateur.inspection.model_check import get_predictor
from secateur.inspection.partial_dependence import (
    PartialDependence,
    sample_indices,
    sample_typed_columns,
)
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import ColumnValues, take_rows
from secateur.preprocessing.input_table import TableLike
from secateur.report.charts.column_grid import (
    ColumnGrid,
    list_periods,
    make_column_grid,
)
from secateur.report.charts.effects import (
    ColumnEffect,
    add_interaction_means,
    build_column_chart,
    choose_series,
)
from secateur.report.charts.interactions import build_interaction_charts
from secateur.report.charts.sampling import resample_by_weight, simulate_column
from secateur.report.drawing.chart import Chart
from secateur.report.text import format_label

N_SIMULATED_ROWS = 1000
MAX_SAMPLE_ROWS = 5000  # for densities and importances
BACKGROUND_ROWS = 100  # for partial dependence
MAX_PLOTTED_ORDER = 3
CURVE_CELLS = 90


class Term(NamedTuple):
    column_indices: tuple[int, ...]
    name: str
    importance: float  # the mean absolute deviation of its contribution to the raw score


@dataclass(frozen=True)
class TermPlotter:
    """A predictor, and a sample of rows that gives the ranges and densities."""

    predictor: Predictor
    table: Mapping[int, ColumnValues]
    n_rows: int

    @classmethod
    def from_model(
        cls, model: PrunedMLP, X: TableLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Sample the rows of `X`, or without it, simulate rows from the training schema."""
        predictor = get_predictor(model)
        if X is not None and sample_weight is not None:
            rows = resample_by_weight(np.asarray(sample_weight, float))
            rows = rows[sample_indices(len(rows), MAX_SAMPLE_ROWS)]
            table, _ = model.convert_columns(X)
            return cls(predictor, {i: take_rows(table[i], rows) for i in table}, len(rows))
        if X is not None:
            return cls(predictor, *sample_typed_columns(model, X, MAX_SAMPLE_ROWS))
        rng = np.random.default_rng(0)
        columns = predictor.encoder.columns
        table = {
            i: simulate_column(columns[i], N_SIMULATED_ROWS, rng) for i in predictor.used_columns
        }
        return cls(predictor, table, N_SIMULATED_ROWS)

    @cached_property
    def is_exact(self) -> bool:
        """Whether every term can be plotted. If not, partial dependence replaces the terms."""
        return max(map(len, self.predictor.term_features), default=0) <= MAX_PLOTTED_ORDER

    @property
    def unit(self) -> str:
        """What the contributions are measured in."""
        classes = self.predictor.classes
        if classes is None:
            return (
                "Effect on log prediction"
                if self.predictor.link == "log"
                else "Effect on prediction"
            )
        return f"Log-odds of {format_label(classes[1], 16)}" if len(classes) == 2 else "Logit"

    @cached_property
    def terms(self) -> list[Term]:
        """The terms, from the most to the least important."""
        if not self.predictor.used_columns:
            return []
        if self.is_exact:
            features = self.predictor.term_features
            contributions = self._row_contributions
            importances = np.abs(contributions - contributions.mean(axis=0)).mean(axis=(0, 2))
        else:
            features = [(index,) for index in self.predictor.used_columns]
            importances = np.array([self._estimate_importance(index) for (index,) in features])
        columns = self.predictor.encoder.columns
        terms = [
            Term(indices, " × ".join(columns[index].name for index in indices), float(importance))
            for indices, importance in zip(features, importances, strict=True)
        ]
        return sorted(terms, key=lambda term: -term.importance)

    def build_charts(self, terms: Sequence[Term]) -> list[list[Chart]]:
        """Return the charts of each term. Curves and bars share a scale, unless they exceed it."""
        columns = [term.column_indices[0] for term in terms if len(term.column_indices) == 1]
        effects = {index: self.compute_total_effects(index) for index in columns}
        ranges = [part.find_typical_range() for parts in effects.values() for part in parts]
        limits = [np.min(ranges, initial=0), np.max(ranges, initial=0)]
        return [
            [build_column_chart(part, self.unit, limits) for part in effects[indices[0]]]
            if len(indices) == 1
            else build_interaction_charts(self.predictor, self.table, indices, name, self.unit)
            for indices, name, _ in terms
        ]

    @cached_property
    def column_effects(self) -> dict[int, list[ColumnEffect]]:
        """Each used column's centered effect on the raw score, or a date's trend and cycles."""
        encoder, classes = self.predictor.encoder, self.predictor.classes
        grids = {
            index: {p: self.make_grid(index, CURVE_CELLS, p) for p in list_periods(encoder, index)}
            for index in self.predictor.used_columns
        }
        # A main term depends only on its own column, so one call evaluates all of them.
        first_grids = {index: next(iter(by_period.values())) for index, by_period in grids.items()}
        n_cells = max(map(len, first_grids.values()))
        table = {
            i: take_rows(g.values, np.arange(n_cells) % len(g)) for i, g in first_grids.items()
        }
        contributions = self.predictor.evaluate_terms(table, n_cells) if self.is_exact else None

        effects_by_column: dict[int, list[ColumnEffect]] = {index: [] for index in grids}
        for index, by_period in grids.items():
            for period, grid in by_period.items():
                if contributions is not None and list(by_period) == [None]:
                    term_index = self.predictor.term_features.index((index,))
                    effects = contributions[: len(grid), term_index]
                else:
                    effects = self._compute_partial_dependence(index, period, grid)
                series = choose_series(effects, classes)
                effects_by_column[index].append(ColumnEffect(grid, effects, series))
        return effects_by_column

    @cached_property
    def _row_contributions(self) -> np.ndarray:
        return self.predictor.evaluate_terms(self.table, self.n_rows)

    def compute_total_effects(self, column_index: int) -> list[ColumnEffect]:
        """Return the column's effects, with the mean of its interactions where that matters."""
        effects = self.column_effects[column_index]
        if not self.is_exact or self.predictor.network.widths[-1] > 1:
            return effects
        mask = [len(term) > 1 and column_index in term for term in self.predictor.term_features]
        interactions = self._row_contributions[:, mask, 0].sum(axis=1)
        return [add_interaction_means(effect, interactions) for effect in effects]

    def make_grid(self, column_index: int, n_cells: int, period: float | None) -> ColumnGrid:
        values = self.table[column_index]
        return make_column_grid(self.predictor.encoder, column_index, values, n_cells, period)

    def _compute_partial_dependence(
        self, column_index: int, period: float | None, grid: ColumnGrid
    ) -> np.ndarray:
        features = self._partial_dependence.group_by_period(column_index)[period]
        means = self._partial_dependence.compute_mean(features, grid.values)
        return means - np.average(means, axis=0, weights=grid.fractions + 1e-12)

    @cached_property
    def _partial_dependence(self) -> PartialDependence:
        rows = sample_indices(self.n_rows, BACKGROUND_ROWS)
        table = {index: take_rows(values, rows) for index, values in self.table.items()}
        raw_predictor = replace(self.predictor, classes=None, link="identity", lower_bound=None)
        return PartialDependence(raw_predictor, self.predictor.encoder.encode(table, len(rows)))

    def _estimate_importance(self, column_index: int) -> float:
        parts = self.column_effects[column_index]
        return sum(float(part.grid.fractions @ np.abs(part.effects).mean(axis=1)) for part in parts)
