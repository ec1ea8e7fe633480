"""The summary that a notebook shows for a fitted model: its size, columns and interactions."""

from collections.abc import Sequence
from html import escape

import numpy as np

from secateur.mlp.predictor import Predictor
from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, format_date
from secateur.preprocessing.encoder import ColumnSchema
from secateur.utils.formatting import format_count, quote_value

MAX_COLUMNS = 12
MAX_INTERACTIONS = 8
N_GRID_POINTS = 30
CURVE_WIDTH = 90  # pixels
CURVE_HEIGHT = 24
CELL_STYLE = "text-align: left; padding-right: 1em"
COLOR = "#2b82cc"  # legible on light and dark themes


def format_summary_html(predictor: Predictor, importances: np.ndarray) -> str:
    """Return an HTML fragment. `importances` is the model's `feature_importances_`."""
    columns, classes = predictor.encoder.columns, predictor.classes
    ranked = sorted(predictor.used_columns, key=lambda index: -importances[index])
    size = format_count(predictor.network.n_weights, "weight")
    parts = [f"<p><b>{size}</b> on {len(ranked):,} of {format_count(len(columns), 'column')}.</p>"]
    if not ranked:
        return f"<div>{parts[0]}<p>The model is a constant.</p></div>"

    grids = {index: _make_grid(columns[index]) for index in ranked}
    contributions = predictor.evaluate_terms(grids, N_GRID_POINTS)
    rows = []
    for index in ranked[:MAX_COLUMNS]:
        effects = contributions[:, predictor.term_features.index((index,))]
        output_index = int(np.ptp(effects, axis=0).argmax())
        effect = _format_effect(columns[index], grids[index], effects[:, output_index])
        if classes is not None and len(classes) > 2:
            effect += f" for {escape(quote_value(classes[output_index]))}"
        rows.append([escape(columns[index].name), f"{importances[index]:z.0%}", effect])
    subject = "the prediction" if classes is None else "the class that it affects most"
    if classes is not None and len(classes) == 2:
        subject = escape(quote_value(classes[1]))
    parts.append(_format_table(["Column", "Saliency", f"Effect on {subject}"], rows))
    if len(ranked) > MAX_COLUMNS:
        parts.append(
            f"<p>And {len(ranked) - MAX_COLUMNS:,} more in <code>used_features_</code>.</p>"
        )
    return f"<div>{''.join(parts)}{_format_interactions(predictor)}</div>"


def _make_grid(column: ColumnSchema) -> ColumnValues:
    """Return evenly spaced values from the 5% to the 95% quantile, or frequent categories."""
    if column.column_type == "category":
        categories = list(column.categories[:N_GRID_POINTS]) or [""]
        return CategoricalValues(np.arange(N_GRID_POINTS) % len(categories), categories)
    quantiles = column.quantiles or [0.0]
    low, high = np.quantile(quantiles, [0.05, 0.95], method="nearest")
    if low == high:
        low, high = quantiles[0], quantiles[-1]
    return np.linspace(low, high, N_GRID_POINTS)


def _format_effect(column: ColumnSchema, grid: ColumnValues, effects: np.ndarray) -> str:
    if isinstance(grid, CategoricalValues):
        highest, lowest = (
            escape(quote_value(grid.categories[grid.codes[row]], 30))
            for row in (effects.argmax(), effects.argmin())
        )
        return f"highest {highest}, lowest {lowest}" if np.ptp(effects) else "none"
    x = np.linspace(2, CURVE_WIDTH - 2, len(effects))
    y = CURVE_HEIGHT - 2 - (CURVE_HEIGHT - 4) * (effects - effects.min()) / (np.ptp(effects) or 1)
    points = " ".join(f"{left:.1f},{top:.1f}" for left, top in zip(x, y, strict=True))
    low, high = (_format_value(value, column) for value in grid[[0, -1]])
    return (
        f'{low} <svg width="{CURVE_WIDTH}" height="{CURVE_HEIGHT}" style="vertical-align: middle">'
        f'<polyline points="{points}" fill="none" stroke="{COLOR}" stroke-width="2"/></svg> {high}'
    )


def _format_value(value: float, column: ColumnSchema) -> str:
    if column.column_type == "date":
        return format_date(value)
    return np.format_float_positional(value, precision=4, fractional=False, trim="-")


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table of cells that are already escaped."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        elements = (f'<{tag} style="{CELL_STYLE}">{cell}</{tag}>' for cell in cells)
        return f"<tr>{''.join(elements)}</tr>"

    body = "".join(format_row("td", row) for row in rows)
    return f"<table><thead>{format_row('th', header)}</thead><tbody>{body}</tbody></table>"


def _format_interactions(predictor: Predictor) -> str:
    columns = predictor.encoder.columns
    interactions = [indices for indices in predictor.term_features if len(indices) > 1]
    names = [
        " × ".join(columns[index].name for index in indices)
        if len(indices) <= 3
        else f"one of {len(indices):,} columns"
        for indices in interactions[:MAX_INTERACTIONS]
    ]
    if len(interactions) > len(names):
        names.append(f"and {len(interactions) - len(names):,} more")
    return f"<p>Interactions: {escape('; '.join(names) or 'none')}.</p>"
