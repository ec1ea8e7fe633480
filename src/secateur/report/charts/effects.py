"""The effect of one column as a curve or bars, and of two as a heat map, with the data density."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from secateur.preprocessing.column_types import CategoricalValues
from secateur.report.charts.column_grid import ColumnGrid
from secateur.report.drawing.axes import make_category_axis, make_linear_axis, pad_range
from secateur.report.drawing.chart import Axis, Chart, Line, Mark, Points, Rectangles, Text
from secateur.report.drawing.colors import (
    BACKGROUND,
    BLACK,
    BLUE,
    CLASS_COLORS,
    GRAY,
    LIGHT_GRAY,
    compute_diverging_colors,
    get_class_color,
    get_sign_color,
)
from secateur.report.text import format_label

MAX_CLASSES = 4
EXTREME_FRACTION = 0.02  # of the rows, at each end; their effects do not set the common scale
SMOOTHING_KERNEL = np.bartlett(15)
MIN_ROWS_PER_MEAN = 20
MIN_TOTAL_DIFFERENCE = 0.4  # relative to the mean absolute effect
DENSITY_HEIGHT = 0.2  # as a fraction of the range of the effects
MAX_DENSITY_BARS = 30
CATEGORY_ROW_HEIGHT = 15
MAX_TICK_LENGTH = 16  # in a heat map


class Series(NamedTuple):
    """One of the model's outputs in a chart."""

    output_index: int
    color: str
    name: str  # empty if there is only one output


@dataclass(frozen=True)
class ColumnEffect:
    """A column's effect on each output, in each cell of a grid."""

    grid: ColumnGrid
    effects: np.ndarray  # (n_cells, n_outputs)
    series: Sequence[Series]
    # (n_cells,): the effect plus the mean of its interactions over the rows near each cell
    total_effects: np.ndarray | None = None

    @property
    def plotted_effects(self) -> np.ndarray:
        return self.effects[:, [series.output_index for series in self.series]]

    def find_typical_range(self) -> np.ndarray:
        """Return the lowest and highest plotted effect, without the extremes of a few rows."""
        weights = self.grid.fractions + 1e-12
        levels = [EXTREME_FRACTION, 1 - EXTREME_FRACTION]
        bounds = np.quantile(
            self.plotted_effects, levels, 0, weights=weights, method="inverted_cdf"
        )
        return np.array([bounds.min(), bounds.max()])


def add_interaction_means(effect: ColumnEffect, interactions: np.ndarray) -> ColumnEffect:
    """Return `effect` with `total_effects`, if they differ much from it.

    `interactions` is each row's sum of the interaction terms that involve the column. If columns
    are correlated, its mean need not be 0, and the column's own term alone can have the wrong sign.
    """
    grid = effect.grid
    inside = grid.row_cells >= 0
    counts, sums = (
        np.bincount(grid.row_cells[inside], weights[inside], len(grid))
        for weights in (np.ones(len(interactions)), interactions)
    )
    n_ordinary = len(grid) - grid.n_special
    if not grid.is_discrete:
        for values in (counts, sums):
            values[:n_ordinary] = convolve1d(values[:n_ordinary], SMOOTHING_KERNEL, mode="constant")
    is_reliable = counts >= MIN_ROWS_PER_MEAN
    means = np.divide(sums, counts, np.zeros(len(grid)), where=is_reliable)
    own = effect.effects[:, 0]
    if grid.fractions @ np.abs(means) <= MIN_TOTAL_DIFFERENCE * (grid.fractions @ np.abs(own)):
        return effect
    return replace(effect, total_effects=np.where(is_reliable, own + means, np.nan))


def choose_series(effects: np.ndarray, classes: np.ndarray | None) -> list[Series]:
    """Return the outputs to plot: of more than two classes, those whose effects vary most."""
    if classes is None or len(classes) == 2:
        return [Series(effects.shape[1] - 1, BLUE, "")]
    indices = sorted(np.argsort(-np.ptp(effects, axis=0), kind="stable")[:MAX_CLASSES].tolist())
    series = []
    for rank, index in enumerate(indices):
        color = get_class_color(index if len(classes) <= len(CLASS_COLORS) else rank)
        series.append(Series(index, color, format_label(classes[index], 24)))
    return series


def build_column_chart(effect: ColumnEffect, label: str, limits: Sequence[float] = ()) -> Chart:
    """Return a curve, or for categories a row each. The axis covers at least `limits`."""
    totals = () if effect.total_effects is None else effect.total_effects
    low, high = pad_range([*effect.plotted_effects.flat, *totals, *limits])
    if isinstance(effect.grid.values, CategoricalValues):  # the names leave less room for ticks
        chart = _build_category_chart(effect, make_linear_axis(low, high, label, max_ticks=5))
    else:
        chart = _build_curve_chart(effect, make_linear_axis(low, high, label))
    legend = {series.name: series.color for series in effect.series if series.name}
    if effect.total_effects is not None:
        legend["With its interactions"] = BLACK
    return replace(chart, title=effect.grid.name, legend=legend)


def _build_curve_chart(effect: ColumnEffect, effect_axis: Axis) -> Chart:
    grid = effect.grid
    n_ordinary = len(grid) - grid.n_special
    density_height = DENSITY_HEIGHT * (effect_axis.end - effect_axis.start)
    baseline = effect_axis.start - density_height
    marks: list[Mark] = [_draw_density(grid, baseline, density_height)]
    for series in effect.series:
        effects = effect.effects[:, series.output_index]
        x, y = grid.positions[:n_ordinary], effects[:n_ordinary]
        marks.append(Line(x, y, series.color, width=1.2 if grid.is_discrete else 2.2))
        if grid.is_discrete:
            marks.append(Points(x, y, series.color))
        if grid.n_special:
            x, y = grid.positions[n_ordinary:], effects[n_ordinary:]
            marks.append(Points(x, y, series.color, diameter=7, hollow=True))
    if (totals := effect.total_effects) is not None:
        n_connected = 0 if grid.is_discrete else n_ordinary
        x = grid.positions
        marks.append(Line(x[:n_connected], totals[:n_connected], BLACK, width=1))
        marks.append(Points(x[n_connected:], totals[n_connected:], BLACK, diameter=5))
    if effect_axis.start < 0 < effect_axis.end:
        marks.append(Line([grid.axis.start, grid.axis.end], [0, 0], GRAY, 0.7, dashed=True))
    return Chart(grid.axis, replace(effect_axis, start=baseline), marks)


def _draw_density(grid: ColumnGrid, baseline: float, height: float) -> Rectangles:
    """Return a histogram of the rows, which is coarser than the grid of the curve."""
    n_ordinary = len(grid) - grid.n_special
    cells_per_bar = -(-n_ordinary // MAX_DENSITY_BARS)
    starts = np.append(np.arange(0, n_ordinary, cells_per_bar), np.arange(n_ordinary, len(grid)))
    fractions = np.add.reduceat(grid.fractions, starts)
    # A square root scale keeps sparse ranges visible beside a spike.
    heights = height * np.sqrt(fractions / (fractions.max() or 1))
    left, right = grid.edges[0, starts], grid.edges[1, np.append(starts[1:], len(grid)) - 1]
    inset = (right - left) * (0.2 if grid.is_discrete else 0)
    return Rectangles(left + inset, right - inset, baseline, baseline + heights, LIGHT_GRAY)


def _build_category_chart(effect: ColumnEffect, effect_axis: Axis) -> Chart:
    grid = effect.grid
    order = np.argsort(-effect.plotted_effects[:, 0], kind="stable")
    effects, rows = effect.plotted_effects[order], np.arange(len(order))
    y_axis = make_category_axis([grid.labels[cell] for cell in order], reverse=True)
    y_axis = replace(y_axis, end=-0.5 - 0.09 * len(rows))  # for the header of the frequencies
    frequency_edge = float(effect_axis.from_fractions(1.25))
    x_axis = replace(effect_axis, end=frequency_edge)
    marks: list[Mark] = []
    has_zero = effect_axis.start < 0 < effect_axis.end
    if len(effect.series) == 1 and has_zero:
        half_width = min(0.36, 0.07 * len(rows))
        colors = [get_sign_color(value) for value in effects[:, 0]]
        marks.append(Rectangles(0, effects[:, 0], rows - half_width, rows + half_width, colors))
    else:
        marks.append(Rectangles(x_axis.start, effect_axis.end, rows - 0.3, rows + 0.3, BACKGROUND))
        marks += [
            Points(values, rows, series.color)
            for values, series in zip(effects.T, effect.series, strict=True)
        ]
    if effect.total_effects is not None:
        marks.append(Points(effect.total_effects[order], rows, BLACK, diameter=5))
    if has_zero:
        marks.append(Line([0, 0], [y_axis.start, y_axis.end], GRAY, 0.7, dashed=True))
    for row, fraction in enumerate(grid.fractions[order]):
        text = f"{fraction:.0%}" if fraction >= 0.005 else "<1%"
        marks.append(Text(x_axis.end, row, text, GRAY, "right", size=10))
    marks.append(Text(x_axis.end, -0.5 - 0.05 * len(rows), "rows", GRAY, "right", size=10))
    height = max(Chart.height, 58 + CATEGORY_ROW_HEIGHT * len(rows))
    omitted = f"{grid.n_omitted_categories:,} rarer not shown" if grid.n_omitted_categories else ""
    return Chart(x_axis, y_axis, marks, subtitle=omitted, height=height)


def build_heat_map(
    x_grid: ColumnGrid, y_grid: ColumnGrid, effects: np.ndarray, color_limit: float
) -> Chart:
    """Return `effects`, of shape (len(x_grid), len(y_grid)), with a dot where there are rows."""
    x_cells, y_cells = np.indices(effects.shape)
    colors = compute_diverging_colors(effects / color_limit)
    left, right = x_grid.edges[:, x_cells]
    bottom, top = y_grid.edges[:, y_cells]
    marks: list[Mark] = [Rectangles(left, right, bottom, top, colors)]
    counts = count_rows(x_grid, y_grid)
    sizes = np.ceil(4 * np.sqrt(counts / max(counts.max(), 1)))
    for size in np.unique(sizes[sizes > 0]):
        x = x_grid.edges.mean(axis=0)[x_cells[sizes == size]]
        y = y_grid.edges.mean(axis=0)[y_cells[sizes == size]]
        marks.append(Points(x, y, "#000000", diameter=0.6 + size, opacity=0.4))
    x_axis, y_axis = (_make_labeled_axis(grid) for grid in (x_grid, y_grid))
    if isinstance(y_grid.values, CategoricalValues) and not x_grid.is_discrete:
        # The names leave less room for ticks. Counting from the end keeps that of "missing".
        stride = 2 if len(x_axis.ticks) > 4 else 1
        x_axis = replace(x_axis, ticks=dict(list(x_axis.ticks.items())[::-stride]))
    return Chart(x_axis, y_axis, marks, color_limit=color_limit)


def count_rows(x_grid: ColumnGrid, y_grid: ColumnGrid) -> np.ndarray:
    """Return the number of rows in each pair of cells."""
    counts = np.zeros((len(x_grid) + 1, len(y_grid) + 1))
    np.add.at(counts, (x_grid.row_cells, y_grid.row_cells), 1)
    return counts[:-1, :-1]  # the index −1 collects the rows outside the grid


def _make_labeled_axis(grid: ColumnGrid) -> Axis:
    suffix = " (log)" if grid.axis.linear_width else ""
    ticks = {tick: format_label(text, MAX_TICK_LENGTH) for tick, text in grid.axis.ticks.items()}
    return replace(grid.axis, ticks=ticks, label=format_label(grid.name, 28 - len(suffix)) + suffix)
