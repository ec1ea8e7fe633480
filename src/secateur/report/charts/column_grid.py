"""The values at which a column is plotted, in its own units, and how many rows lie near each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from secateur.preprocessing.column_types import SECONDS_PER_DAY, CategoricalValues, ColumnValues
from secateur.preprocessing.encoder import FeatureEncoder
from secateur.preprocessing.numeric_features import find_ordinary_range
from secateur.preprocessing.transforms import CategoryMap, PeriodicTransform, Transform
from secateur.report.drawing.axes import (
    format_tick,
    make_category_axis,
    make_date_axis,
    make_linear_axis,
    make_log_axis,
)
from secateur.report.drawing.chart import Axis
from secateur.report.text import format_label, format_value

DAYS_PER_YEAR = 365.2425
MISSING_LABEL = "missing"
MAX_DISCRETE_VALUES = 12  # a numeric column with more distinct values gets a continuous axis
MAX_CATEGORIES = 12
MAX_CATEGORY_LENGTH = 22
MIN_CATEGORY_COUNT = 5  # of many categories, rarer ones are not named: they may be individuals
MAX_SPECIAL_CODES = 2
TAIL_FRACTION = 0.01  # a tail of this size is left out if it would compress the rest
MIN_LOG_SCALE_RATIO = 12  # of the upper tail to the median of the positive values
SPECIAL_CELL_SPACING = 0.2  # as a fraction of the ordinary range


class Cycle(NamedTuple):
    name: str
    title: str
    origin: float  # a day since 1970 on which the cycle starts
    step: float  # in days; a whole number of every shorter cycle, which then stays constant
    ticks: Mapping[float, str]


CYCLES = {  # by period in days
    1.0: Cycle("day", "time of day", 0, 1 / 24, {h / 24: f"{h}:00" for h in range(0, 24, 6)}),
    7.0: Cycle("week", "day of week", 4, 1, {0: "Mon", 2: "Wed", 4: "Fri", 6: "Sun"}),
    DAYS_PER_YEAR: Cycle(
        "year", "time of year", 0, 7, {0: "Jan", 90: "Apr", 181: "Jul", 273: "Oct"}
    ),
}


@dataclass(frozen=True)
class ColumnGrid:
    """A column's axis, divided into cells. Special cells, such as "missing", come last."""

    name: str
    axis: Axis
    edges: np.ndarray  # (2, n_cells): each cell's lower and upper coordinate on the axis
    positions: np.ndarray  # (n_cells,): the coordinate of each cell's value
    values: ColumnValues  # (n_cells,): the value at which each cell is evaluated
    labels: Sequence[str]  # (n_cells,)
    row_cells: np.ndarray  # each row's cell, or −1 if it is outside all
    n_special: int = 0
    is_discrete: bool = False
    n_omitted_categories: int = 0

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def fractions(self) -> np.ndarray:
        """The fraction of the rows in each cell."""
        return np.bincount(self.row_cells + 1, minlength=len(self) + 1)[1:] / len(self.row_cells)


def get_transforms(encoder: FeatureEncoder, column_index: int) -> list[Transform]:
    return [f.transform for f in encoder.encoded_features if f.feature_index == column_index]


def list_periods(encoder: FeatureEncoder, column_index: int) -> list[float | None]:
    """Return the periods of the cycles that a date has, after None if it also has a trend."""
    periods = {
        transform.period if isinstance(transform, PeriodicTransform) else None
        for transform in get_transforms(encoder, column_index)
    }
    return sorted(periods, key=lambda period: period or 0)


def make_column_grid(
    encoder: FeatureEncoder,
    column_index: int,
    values: ColumnValues,
    n_cells: int,
    period: float | None = None,
) -> ColumnGrid:
    """Return a grid that covers `values`, or with `period` one cycle of a date."""
    column = encoder.columns[column_index]
    if isinstance(values, CategoricalValues):
        return _make_category_grid(encoder, column_index, values)
    is_missing = np.isnan(values)
    ordinary = values[~is_missing]
    if not len(ordinary):
        ordinary = np.array(column.quantiles or [0.0])
    if period is not None:
        return _make_cycle_grid(column.name, values, float(np.median(ordinary)), period)
    special_values = [np.nan] if is_missing.any() or column.missing_fraction else []
    distinct = np.unique(ordinary)
    if len(distinct) <= MAX_DISCRETE_VALUES:
        labels = [format_value(value, column.column_type, 4) for value in distinct]
        row_cells = np.where(is_missing, -1, np.searchsorted(distinct, values))
        grid = _make_discrete_grid(column.name, labels, distinct, row_cells)
    elif column.column_type == "date":
        grid = _make_date_grid(column.name, values, ordinary, n_cells)
        grid = _align_to_cycles(grid, list_periods(encoder, column_index))
    else:
        ordinary, codes = _split_special_codes(ordinary)
        grid = _make_number_grid(column.name, values, ordinary, n_cells)
        special_values = [*codes, *special_values]
    return _append_special_cells(grid, values, special_values)


def _make_discrete_grid(
    name: str, labels: Sequence[str], values: ColumnValues, row_cells: np.ndarray
) -> ColumnGrid:
    positions = np.arange(len(labels), dtype=float)
    edges = np.array([positions - 0.5, positions + 0.5])
    axis = make_category_axis(labels)
    return ColumnGrid(name, axis, edges, positions, values, labels, row_cells, is_discrete=True)


def _make_category_grid(
    encoder: FeatureEncoder, column_index: int, values: CategoricalValues
) -> ColumnGrid:
    """Return a cell for each frequent category. Those that the model treats alike share one."""
    column = encoder.columns[column_index]
    tables = [t.table for t in get_transforms(encoder, column_index) if isinstance(t, CategoryMap)]
    counts = np.bincount(values.codes, minlength=len(values.categories))
    present = [code for code in np.argsort(-counts, kind="stable").tolist() if counts[code]]
    is_encoded = [any(category in table for table in tables) for category in values.categories]
    frequent = present
    if len(present) > MAX_CATEGORIES:
        candidates = (code for code in present if counts[code] >= MIN_CATEGORY_COUNT)
        frequent = [code for code in candidates if is_encoded[code]][:MAX_CATEGORIES]
    cells = [[code] for code in frequent]
    labels = [format_label(values.categories[c], MAX_CATEGORY_LENGTH) for c in frequent]
    named = set(frequent)
    if others := [code for code in present if not is_encoded[code] and code not in named]:
        cells.append(others)
        labels.append("(other)")
    if not cells:  # every category is rare: show how an unknown one is treated
        values = CategoricalValues(values.codes, [*values.categories, "\0"])
        cells, labels = [[len(counts)]], ["(other)"]
    cell_of_code = np.full(len(values.categories), -1)
    for cell, codes in enumerate(cells):
        cell_of_code[codes] = cell
    representatives = CategoricalValues(np.array([codes[0] for codes in cells]), values.categories)
    labels = [label or f"({MISSING_LABEL})" for label in labels]
    grid = _make_discrete_grid(column.name, labels, representatives, cell_of_code[values.codes])
    return replace(grid, n_omitted_categories=int((cell_of_code[present] < 0).sum()))


def _make_number_grid(
    name: str, values: np.ndarray, ordinary: np.ndarray, n_cells: int
) -> ColumnGrid:
    low, high = _find_range(ordinary)
    typical = float(np.median(ordinary[ordinary > 0])) if high > 0 else np.inf
    is_integer = not (ordinary % 1).any()
    if low >= 0 and high > MIN_LOG_SCALE_RATIO * typical:
        linear_width = max(10 ** np.floor(np.log10(typical)), 1e-6 * high)
        axis = make_log_axis(low, high, "log scale", linear_width)
        edges = axis.from_fractions(np.linspace(0, 1, n_cells + 1))
        edges[[0, -1]] = low, high
        if is_integer:  # a cell between two integers would be empty
            edges = np.unique(np.round([low, *edges[1:-1], high + 1])) - 0.5
    else:
        axis = make_linear_axis(low, high, min_step=1 if is_integer else 0)
        edges = np.linspace(low, high, n_cells + 1)
        if is_integer and high - low < 1e9:  # equal numbers of integers per cell
            step = np.ceil((high - low + 1) / n_cells)
            edges = np.arange(low, high + step + 0.5, step) - 0.5
    return _make_continuous_grid(name, axis, edges, values)


def _make_date_grid(name: str, days: np.ndarray, ordinary: np.ndarray, n_cells: int) -> ColumnGrid:
    low, high = _find_range(ordinary)
    edges = np.linspace(low, high, n_cells + 1)
    grid = _make_continuous_grid(name, make_date_axis(low, high), edges, days)
    return replace(grid, labels=[format_value(day, "date") for day in grid.positions])


def _align_to_cycles(grid: ColumnGrid, periods: Sequence[float | None]) -> ColumnGrid:
    """Round the dates to one weekday and time, so that short cycles do not alias as a trend."""
    step = max((period for period in periods if period and period < DAYS_PER_YEAR), default=0)
    return replace(grid, values=step * np.round(grid.positions / step)) if step else grid


def _make_cycle_grid(name: str, days: np.ndarray, median_day: float, period: float) -> ColumnGrid:
    cycle = CYCLES[period]
    start = median_day - (median_day - cycle.origin) % period
    phases = np.arange(0, period - cycle.step / 2, cycle.step)
    edges = np.append(phases, period) - cycle.step / 2
    axis = Axis(edges[0], edges[-1], cycle.ticks)
    row_phases = np.minimum((days - cycle.origin) % period - cycle.step / 2 + 1e-6, edges[-1])
    grid = _make_continuous_grid(f"{name}: {cycle.title}", axis, edges, row_phases)
    return replace(
        grid, positions=phases, values=start + phases, labels=_label_phases(phases, cycle)
    )


def _label_phases(phases: np.ndarray, cycle: Cycle) -> list[str]:
    date_format = {"day": "%H:%M", "week": "%A", "year": "%b %d"}[cycle.name]
    moments = np.round((cycle.origin + phases) * SECONDS_PER_DAY).astype("datetime64[s]")
    return [moment.strftime(date_format) for moment in moments.tolist()]


def _make_continuous_grid(
    name: str, axis: Axis, edges: np.ndarray, values: np.ndarray
) -> ColumnGrid:
    """Return a grid whose cells are evaluated at their median row, or if empty, their center.

    The median is exact for a point mass such as 0, where the model may have a step.
    """
    row_cells = np.searchsorted(edges[1:-1], values, "right")
    row_cells[~((values >= edges[0]) & (values <= edges[-1]))] = -1
    counts = np.bincount(row_cells[row_cells >= 0], minlength=len(edges) - 1)
    median_rows = counts.cumsum() - (counts + 1) // 2
    positions = (edges[:-1] + edges[1:]) / 2
    positions[counts > 0] = np.sort(values[row_cells >= 0])[median_rows[counts > 0]]
    axis = replace(axis, start=edges[0], end=edges[-1])
    labels = [format_value(position, "number", 3) for position in positions]
    cell_edges = np.array([edges[:-1], edges[1:]])
    return ColumnGrid(name, axis, cell_edges, positions, positions, labels, row_cells)


def _split_special_codes(values: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Return the ordinary values, and the most frequent codes, such as 999999, outside them."""
    distinct, counts = np.unique(values, return_counts=True)
    low, high = find_ordinary_range(distinct)
    counts[(distinct >= low) & (distinct <= high)] = 0
    indices = np.sort(np.argsort(-counts, kind="stable")[:MAX_SPECIAL_CODES])
    codes = distinct[indices[counts[indices] >= MIN_CATEGORY_COUNT]]
    return values[(values >= low) & (values <= high)], codes.tolist()


def _find_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range of `values`, without any tail that is long compared with the rest."""
    minimum, low, high, maximum = np.quantile(
        values, [0, TAIL_FRACTION, 1 - TAIL_FRACTION, 1], method="nearest"
    )
    max_tail = (high - low) / 4 or np.inf
    return (
        float(minimum if low - minimum <= max_tail else low),
        float(maximum if maximum - high <= max_tail else high),
    )


def _append_special_cells(
    grid: ColumnGrid, values: np.ndarray, special_values: Sequence[float]
) -> ColumnGrid:
    """Return the grid with one cell per special value, set apart after the ordinary range."""
    if not special_values:
        return grid
    labels = [MISSING_LABEL if np.isnan(value) else format_tick(value) for value in special_values]
    spacing = max(SPECIAL_CELL_SPACING, 1 / len(grid)) if grid.is_discrete else SPECIAL_CELL_SPACING
    centers = 1 + spacing * (np.arange(len(labels)) + 0.8)
    positions = grid.axis.from_fractions(centers)
    edges = grid.axis.from_fractions([centers - 0.3 * spacing, centers + 0.3 * spacing])
    row_cells = grid.row_cells.copy()
    for cell, value in enumerate(special_values, len(grid)):
        row_cells[np.isnan(values) if np.isnan(value) else values == value] = cell
    ticks = {
        tick: label
        for tick, label in grid.axis.ticks.items()
        if grid.is_discrete or grid.axis.to_fractions(tick) < 0.93  # keep clear of the first label
    }
    end = float(grid.axis.from_fractions(centers[-1] + spacing / 2))
    return replace(
        grid,
        axis=replace(grid.axis, end=end, ticks=ticks | dict(zip(positions, labels, strict=True))),
        edges=np.hstack([grid.edges, edges]),
        positions=np.append(grid.positions, positions),
        values=np.append(np.asarray(grid.values), np.array(special_values)),
        labels=[*grid.labels, *labels],
        row_cells=row_cells,
        n_special=len(labels),
    )
