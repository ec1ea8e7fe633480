"""The network diagram: one node per column, with the column's curve, and the units that it feeds.

Edges show strength but no sign. A weight's sign depends on the encoding and on the signs further
along the path, so it often suggests the opposite of the column's effect; the curve cannot.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from secateur.nn.activations import ACTIVATIONS
from secateur.preprocessing.column_types import CategoricalValues
from secateur.report.charts.effects import ColumnEffect
from secateur.report.charts.network_layout import compute_node_positions
from secateur.report.charts.terms import TermPlotter
from secateur.report.drawing.chart import Axis, Chart, Line, Mark, Points, Rectangles, Text
from secateur.report.drawing.colors import (
    BACKGROUND,
    BLACK,
    CLASS_COLORS,
    GRAY,
    LIGHT_GRAY,
    WHITE,
    get_class_color,
)
from secateur.report.text import estimate_text_width, format_label
from secateur.utils.formatting import format_count

MAX_COLUMNS = 60
# Sizes are in pixels.
WIDTH = 900
MIN_HEIGHT = 180
HEADER_HEIGHT = 30
FOOTER_HEIGHT = 32
ROW_HEIGHT = 38
UNIT_DIAMETER = 28
CURVE_WIDTH = 108
PADDING = 10
NAME_FONT_SIZE = 12
DETAIL_FONT_SIZE = 9
HIDDEN_EDGE_COLOR = "#4a5550"
DIRECT_EDGE_COLOR = "#17a8bd"


@dataclass(frozen=True)
class EdgeStrengths:
    """The standard deviation that each node adds to the pre-activation of each later node."""

    layers: list[np.ndarray]  # (n_sources, n_targets); the sources of the first are columns
    direct: np.ndarray  # (n_columns, n_outputs)


def compute_edge_strengths(plotter: TermPlotter, columns: Sequence[int]) -> EdgeStrengths:
    encoder, network = plotter.predictor.encoder, plotter.predictor.network
    inputs = encoder.encode(plotter.table, plotter.n_rows)

    def compute_column_strengths(coef: np.ndarray) -> np.ndarray:
        masks = [encoder.feature_indices == index for index in columns]
        strengths = np.array([(inputs[:, mask] @ coef[mask]).std(axis=0) for mask in masks])
        is_connected = np.array([coef[mask].any(axis=0) for mask in masks])
        return (strengths + 1e-12) * is_connected  # an edge may be constant on this sample

    layers = [compute_column_strengths(network.coefs[0])]
    pre_activations = network.compute_pre_activations(inputs)
    for values, coef in zip(pre_activations, network.coefs[1:], strict=False):
        deviations = ACTIVATIONS[network.activation](values).std(axis=0) + 1e-12
        layers.append(deviations[:, None] * np.abs(coef))
    if network.linear_coef is None:
        return EdgeStrengths(layers, np.zeros((len(columns), network.widths[-1])))
    return EdgeStrengths(layers, compute_column_strengths(network.linear_coef))


def build_network_chart(plotter: TermPlotter) -> Chart:
    """Return the diagram, with up to `MAX_COLUMNS` of the most important columns."""
    predictor = plotter.predictor
    if not predictor.used_columns:
        message = Text(WIDTH / 2, 30, "The model is a constant: it reads no column.", GRAY, size=14)
        return _make_diagram([message], 60)
    ranked = [index for term in plotter.terms for index in term.column_indices]
    columns = list(dict.fromkeys(ranked))[:MAX_COLUMNS]
    strengths = compute_edge_strengths(plotter, columns)
    n_rows = max(len(columns), *predictor.network.widths[1:])
    body_height = max(ROW_HEIGHT * n_rows, MIN_HEIGHT)

    names = [format_label(predictor.encoder.columns[index].name, 34) for index in columns]
    output_names = _format_output_names(predictor.classes)
    node_width = CURVE_WIDTH + 3 * PADDING + max(_measure_name(name) for name in names)
    output_x = WIDTH - UNIT_DIAMETER - PADDING - max(map(_measure_name, output_names))
    layers_y = compute_node_positions(strengths.layers, UNIT_DIAMETER * 1.2 / body_height)
    layers_x = np.linspace(node_width, output_x, len(layers_y))
    nodes = [
        np.column_stack([np.full(len(y), x), HEADER_HEIGHT + body_height * y])
        for x, y in zip(layers_x, layers_y, strict=True)
    ]

    output_scale = max(strengths.direct.max(), strengths.layers[-1].max(initial=0))
    marks = [*_draw_edges(nodes[0], nodes[-1], strengths.direct / output_scale, DIRECT_EDGE_COLOR)]
    for layer, layer_strengths in enumerate(strengths.layers):
        is_last = layer == len(strengths.layers) - 1
        scale = output_scale if is_last else layer_strengths.max(initial=1e-12)
        sources, targets = nodes[layer], nodes[layer + 1]
        marks += _draw_edges(sources, targets, layer_strengths / scale, HIDDEN_EDGE_COLOR)
    for index, name, (x, y) in zip(columns, names, nodes[0], strict=True):
        effect = max(plotter.compute_total_effects(index), key=lambda part: np.ptp(part.effects))
        marks += _draw_column(name, effect, x, y)
    marks += _draw_units(nodes[1:], output_names)
    height = HEADER_HEIGHT + body_height + FOOTER_HEIGHT
    marks += _draw_legend(plotter, len(columns), strengths, height)
    return _make_diagram(marks, height)


def _make_diagram(marks: Sequence[Mark], height: float) -> Chart:
    x_axis, y_axis = Axis(0, WIDTH), Axis(height, 0)
    return Chart(x_axis, y_axis, marks, width=WIDTH, height=height, has_frame=False)


def _measure_name(name: str) -> float:
    return 1.1 * estimate_text_width(name, NAME_FONT_SIZE)  # bold is wider


def _format_output_names(classes: np.ndarray | None) -> list[str]:
    if classes is None:
        return ["prediction"]
    if len(classes) == 2:
        return [f"P({format_label(classes[1], 20)})"]
    return [format_label(label, 22) for label in classes]


def _draw_edges(
    sources: np.ndarray, targets: np.ndarray, strengths: np.ndarray, color: str
) -> Iterator[Mark]:
    """Yield an S-shaped curve for each non-zero strength in (0, 1]."""
    steps = np.linspace(0, 1, 25)
    smoothstep = steps**2 * (3 - 2 * steps)
    max_width = np.interp(np.count_nonzero(strengths), [30, 300], [5, 1.5])
    for source, target in np.argwhere(strengths):
        (x0, y0), (x1, y1), strength = sources[source], targets[target], strengths[source, target]
        x, y = x0 + (x1 - x0) * steps, y0 + (y1 - y0) * smoothstep
        yield Line(x, y, color, width=0.6 + max_width * strength, opacity=0.35 + 0.3 * strength)


def _draw_column(name: str, effect: ColumnEffect, right: float, y: float) -> Iterator[Mark]:
    """Yield a box with the column's name and its effect."""
    half_height = ROW_HEIGHT / 2 - 2
    yield Rectangles(0, right, y - half_height, y + half_height, BACKGROUND)
    yield Text(PADDING, y, name, align="left", size=NAME_FONT_SIZE, bold=True)
    left = right - PADDING - CURVE_WIDTH
    if isinstance(effect.grid.values, CategoricalValues):
        yield from _draw_extreme_categories(effect, left, y)
    else:
        yield from _draw_curve(effect, left, y - half_height + 4, y + half_height)


def _draw_extreme_categories(effect: ColumnEffect, left: float, y: float) -> Iterator[Mark]:
    """Yield the names of the categories that raise and lower an output most."""
    series = max(effect.series, key=lambda series: np.ptp(effect.effects[:, series.output_index]))
    effects = effect.effects[:, series.output_index]
    if effect.total_effects is not None:
        effects = np.where(np.isnan(effect.total_effects), effects, effect.total_effects)
    if not np.ptp(effects):
        return
    for arrow, cell, offset in (("▲", effects.argmax(), -7), ("▼", effects.argmin(), 7)):
        text = f"{arrow} {format_label(effect.grid.labels[int(cell)], 18)}"
        yield Text(left, y + offset, text, series.color, "left", DETAIL_FONT_SIZE)


def _draw_curve(effect: ColumnEffect, left: float, top: float, bottom: float) -> Iterator[Mark]:
    """Yield the curves, scaled to fill the box, above the ends of the column's range."""
    grid, effects = effect.grid, effect.plotted_effects
    n_ordinary = len(grid) - grid.n_special
    fractions = grid.axis.to_fractions(grid.positions)
    x = left + CURVE_WIDTH * (fractions - fractions[0]) / (np.ptp(fractions) or 1)
    curve_bottom = bottom - DETAIL_FONT_SIZE - 4
    heights = (curve_bottom - top) * (effects - effects.min()) / (np.ptp(effects) or 1)
    for series, y in zip(effect.series, (curve_bottom - heights).T, strict=True):
        yield Line(x[:n_ordinary], y[:n_ordinary], series.color, width=1.8)
        if grid.n_special:
            yield Points(x[n_ordinary:], y[n_ordinary:], series.color, diameter=4, hollow=True)
    label_y = bottom - DETAIL_FONT_SIZE / 2 - 1
    first_label, last_label = grid.labels[0], grid.labels[n_ordinary - 1]
    yield Text(left, label_y, first_label, GRAY, "left", DETAIL_FONT_SIZE)
    label_width = estimate_text_width(f"{first_label} {last_label}", DETAIL_FONT_SIZE)
    label_x = min(max(x[n_ordinary - 1], left + label_width), left + CURVE_WIDTH + PADDING / 2)
    yield Text(label_x, label_y, last_label, GRAY, "right", DETAIL_FONT_SIZE)


def _draw_units(layers: Sequence[np.ndarray], output_names: Sequence[str]) -> Iterator[Mark]:
    """Yield the hidden units and outputs, named as in the equations and the exports."""
    *hidden_layers, outputs = layers
    hidden = np.vstack([np.empty((0, 2)), *hidden_layers])
    yield Points(hidden[:, 0], hidden[:, 1], BLACK, UNIT_DIAMETER, hollow=True)
    for number, (x, y) in enumerate(hidden, 1):
        yield Text(x, y, f"h{number}")
    yield Points(outputs[:, 0], outputs[:, 1], BLACK, UNIT_DIAMETER)
    for number, ((x, y), name) in enumerate(zip(outputs, output_names, strict=True), 1):
        yield Text(x, y, f"y{number}", WHITE)
        label_x = x + UNIT_DIAMETER / 2 + PADDING
        color = get_class_color(number - 1) if 2 < len(outputs) <= len(CLASS_COLORS) else BLACK
        yield Text(label_x, y, name, color, "left", NAME_FONT_SIZE, bold=True)


def _draw_legend(
    plotter: TermPlotter, n_drawn_columns: int, strengths: EdgeStrengths, height: float
) -> Iterator[Mark]:
    predictor = plotter.predictor
    columns = format_count(len(predictor.used_columns), "column")
    if n_drawn_columns < len(predictor.used_columns):
        columns = f"The {n_drawn_columns} most important of {columns}"
    header = f"{columns}, {format_count(predictor.network.n_weights, 'weight')}"
    yield Text(PADDING, HEADER_HEIGHT / 2, header, GRAY, "left")
    y = height - FOOTER_HEIGHT / 2
    yield Line([0, WIDTH], [y - 11] * 2, LIGHT_GRAY, width=0.6)
    note = f"Curves: {plotter.unit[0].lower()}{plotter.unit[1:]}, each on its own scale."
    yield Text(PADDING, y, f"{note} Thicker edges matter more.", GRAY, "left")
    if strengths.direct.any():
        yield Line([WIDTH - 150, WIDTH - 125], [y, y], DIRECT_EDGE_COLOR, width=3, opacity=0.65)
        yield Text(WIDTH - 118, y, "direct linear path", GRAY, "left")
