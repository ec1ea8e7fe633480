"""An interaction term as a heat map, or for three columns as a few heat maps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, take_rows
from secateur.report.charts.column_grid import ColumnGrid, list_periods, make_column_grid
from secateur.report.charts.effects import build_heat_map, count_rows
from secateur.report.drawing.chart import Chart
from secateur.report.text import format_label

HEAT_MAP_CELLS = 16
PANEL_QUANTILES = (0.1, 0.5, 0.9)


def build_interaction_charts(
    predictor: Predictor,
    sample: Mapping[int, ColumnValues],
    column_indices: tuple[int, ...],
    name: str,
    unit: str,
) -> list[Chart]:
    """Return a heat map, or for three columns one at each of a few values of the third."""
    # A date is plotted along whichever of its trend and cycles matters most in this term.
    candidates = []
    encoder = predictor.encoder
    for periods in product(*(list_periods(encoder, index) for index in column_indices)):
        grids = [
            make_column_grid(encoder, index, sample[index], HEAT_MAP_CELLS, period)
            for index, period in zip(column_indices, periods, strict=True)
        ]
        values = [grid.values for grid in grids]
        candidates.append((grids, _evaluate_interaction(predictor, sample, column_indices, values)))
    grids, effects = max(candidates, key=lambda candidate: candidate[1].std())
    output_index = int(np.argmax(effects.reshape(-1, effects.shape[-1]).std(axis=0)))
    order = _assign_axes(grids)
    x_grid, y_grid, *panel_grid = (grids[index] for index in order)
    effects = effects[..., output_index].transpose(order)

    if (classes := predictor.classes) is not None and len(classes) > 2:
        unit = f"Logit of {format_label(classes[output_index], 24)}"
    panels = {"": (x_grid, effects)}
    if panel_grid:
        panels = _split_into_panels(x_grid, panel_grid[0], effects)
    # Cells without rows are extrapolation, and must not set the color scale.
    color_limit = max(
        float(np.abs(values[count_rows(grid, y_grid) > 0]).max(initial=1e-12))
        for grid, values in panels.values()
    )
    return [
        replace(
            build_heat_map(grid, y_grid, values, color_limit),
            title=name,
            subtitle=condition,
            color_label=unit,
        )
        for condition, (grid, values) in panels.items()
    ]


def _evaluate_interaction(
    predictor: Predictor,
    sample: Mapping[int, ColumnValues],
    column_indices: tuple[int, ...],
    values: Sequence[ColumnValues],
) -> np.ndarray:
    """Return the term on all combinations of `values`: an axis per column, then the outputs."""
    shape = [len(v.codes) if isinstance(v, CategoricalValues) else len(v) for v in values]
    cells = np.indices(shape).reshape(len(shape), -1)
    first_row = np.zeros(cells.shape[1], int)  # the term does not depend on other columns
    table = {index: take_rows(column, first_row) for index, column in sample.items()}
    for index, column, rows in zip(column_indices, values, cells, strict=True):
        table[index] = take_rows(column, rows)
    predictor = _extract_interaction(predictor, column_indices)
    contributions = predictor.evaluate_terms(table, len(first_row))
    term_index = predictor.term_features.index(column_indices)
    return contributions[:, term_index].reshape(*shape, -1)


def _assign_axes(grids: Sequence[ColumnGrid]) -> list[int]:
    """Return the indices of the grids for x, y and the panels. Long names fit best on y."""
    order = sorted(range(len(grids)), key=lambda index: -len(grids[index]))
    order[:2] = sorted(order[:2], key=lambda index: _get_label_length(grids[index]))
    return order


def _get_label_length(grid: ColumnGrid) -> int:
    return sum(map(len, grid.labels)) if isinstance(grid.values, CategoricalValues) else 0


def _split_into_panels(
    x_grid: ColumnGrid, panel_grid: ColumnGrid, effects: np.ndarray
) -> dict[str, tuple[ColumnGrid, np.ndarray]]:
    """Return, by caption, the x grid with only the panel's rows, and the panel's effects."""
    fractions, row_cells = panel_grid.fractions, panel_grid.row_cells
    if len(panel_grid) <= len(PANEL_QUANTILES):
        cells = np.arange(len(panel_grid))
    elif isinstance(panel_grid.values, CategoricalValues):
        # The most frequent category, and those that differ most from it.
        differences = np.abs(effects - effects[..., :1]).mean(axis=(0, 1)) * np.sqrt(fractions)
        cells = np.union1d([0], np.argsort(-differences, kind="stable")[:2])
    else:
        cumulative = np.cumsum(fractions) / (fractions.sum() or 1)
        cells = np.unique(np.searchsorted(cumulative[:-1], PANEL_QUANTILES))
        if len(cells) == 1:  # one value dominates: add the most frequent other one
            cells = np.sort(np.argsort(-fractions, kind="stable")[:2])
    if isinstance(panel_grid.values, CategoricalValues):
        row_panels = row_cells
    else:
        row_panels = cells[np.abs(row_cells[:, None] - cells).argmin(axis=1)]
    name = format_label(panel_grid.name, 24)
    return {
        f"{name} = {panel_grid.labels[cell]}": (
            replace(x_grid, row_cells=np.where(row_panels == cell, x_grid.row_cells, -1)),
            effects[..., cell],
        )
        for cell in cells.tolist()
    }


def _extract_interaction(predictor: Predictor, column_indices: tuple[int, ...]) -> Predictor:
    """Return a predictor with the same term for these columns, which is faster to evaluate."""
    network = predictor.network
    if len(network.coefs) != 2:
        return predictor
    is_other_input = ~np.isin(predictor.encoder.feature_indices, column_indices)
    first_coef, second_coef = network.coefs
    is_own_unit = ~first_coef[is_other_input].any(axis=0)
    coefs = [first_coef * is_own_unit, second_coef]
    return replace(predictor, network=replace(network, coefs=coefs, linear_coef=None))
