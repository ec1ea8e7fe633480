"""Rendering of a `Chart` on matplotlib axes. Text is never parsed as mathtext."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
lazy import matplotlib.pyplot as plt

from secateur.report.drawing.chart import (
    FONT_SIZE,
    Band,
    Chart,
    Line,
    Mark,
    Points,
    Rectangles,
    Text,
)
from secateur.report.drawing.colors import BLUE, GRAY, LIGHT_GRAY, ORANGE, WHITE
from secateur.report.text import estimate_text_width, format_label

POINTS_PER_PIXEL = 0.75
FONT_POINTS = FONT_SIZE * POINTS_PER_PIXEL
MAX_TITLE_LENGTH = 40
PANEL_SIZE = (3.6, 2.7)  # inches
DIVERGING_COLORMAP = LinearSegmentedColormap.from_list("diverging", [ORANGE, WHITE, BLUE])


def get_figure_size(chart: Chart) -> tuple[float, float]:
    """Return the size of a new figure in inches, with room for the title and the legend."""
    pixels_per_inch = 66 if chart.has_frame else 72 / POINTS_PER_PIXEL
    return chart.width / pixels_per_inch, chart.height / pixels_per_inch


def draw_chart_groups(groups: Sequence[Sequence[Chart]], n_columns: int) -> Figure:
    """Return a new pyplot figure with each group under its title, in the first row that fits it."""
    rows: list[list[Sequence[Chart]]] = []
    for group in groups:
        open_rows = (row for row in rows if sum(map(len, row)) + len(group) <= n_columns)
        if (row := next(open_rows, None)) is None:
            rows.append([group])
        else:
            row.append(group)
    n_columns = max(sum(map(len, row)) for row in rows)
    width, height = PANEL_SIZE
    figure = plt.figure(figsize=(n_columns * width, len(rows) * height), layout="constrained")
    grid = figure.add_gridspec(len(rows), n_columns)
    for row_index, row in enumerate(rows):
        start = 0
        for group in row:
            # A subfigure keeps one panel's long labels from shrinking the others in its column.
            subfigure = figure.add_subfigure(grid[row_index, start : start + len(group)])
            title = format_label(group[0].title, MAX_TITLE_LENGTH * len(group))
            subfigure.suptitle(title, size=10, weight="bold", parse_math=False)
            axes = subfigure.subplots(1, len(group), squeeze=False)[0]
            for chart, ax in zip(_remove_repeated_color_bars(group), axes, strict=True):
                draw_chart(replace(chart, title=""), ax)
            start += len(group)
    return figure


def _remove_repeated_color_bars(charts: Sequence[Chart]) -> list[Chart]:
    return [*(replace(chart, color_limit=None) for chart in charts[:-1]), charts[-1]]


def draw_charts(charts: Sequence[Chart], ax: Axes | None = None) -> Axes:
    """Draw one chart on `ax`, or several side by side as its insets, and return `ax`."""
    if len(charts) == 1:
        return draw_chart(charts[0], ax)
    if ax is None:
        width, height = get_figure_size(charts[0])
        ax = plt.subplots(figsize=(len(charts) * width, height), layout="constrained")[1]
    ax.set_axis_off()
    for index, chart in enumerate(charts):
        draw_chart(chart, ax.inset_axes(((index + 0.15) / len(charts), 0, 0.7 / len(charts), 1)))
    return ax


def draw_chart(chart: Chart, ax: Axes | None = None) -> Axes:
    """Draw on `ax`, or on a new pyplot figure, and return the axes."""
    if ax is None and chart.has_frame:
        ax = plt.subplots(figsize=get_figure_size(chart), layout="constrained")[1]
    elif ax is None:
        ax = plt.figure(figsize=get_figure_size(chart)).add_axes((0, 0, 1, 1))
    if chart.has_frame:
        points_per_pixel = POINTS_PER_PIXEL
        _draw_frame(ax, chart)
    else:  # a diagram's text must scale with its layout
        ax.set_axis_off()
        zoom = min(ax.bbox.width / chart.width, ax.bbox.height / chart.height)
        points_per_pixel = zoom * 72 / ax.figure.dpi
    ax.set_xlim(chart.x_axis.start, chart.x_axis.end)
    ax.set_ylim(chart.y_axis.start, chart.y_axis.end)
    for index, mark in enumerate(chart.marks):
        _draw_mark(ax, mark, points_per_pixel, zorder=1 + index / len(chart.marks))
    return ax


def _draw_frame(ax: Axes, chart: Chart) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(LIGHT_GRAY)
    ax.tick_params(labelsize=FONT_POINTS, color=LIGHT_GRAY, labelcolor=GRAY)
    for axis, matplotlib_axis, set_scale in (
        (chart.x_axis, ax.xaxis, ax.set_xscale),
        (chart.y_axis, ax.yaxis, ax.set_yscale),
    ):
        if axis.linear_width is not None:
            set_scale("asinh", linear_width=axis.linear_width)
        matplotlib_axis.set_ticks(list(axis.ticks), list(axis.ticks.values()), parse_math=False)
        matplotlib_axis.set_ticks([], minor=True)
        matplotlib_axis.set_label_text(axis.label, size=FONT_POINTS, parse_math=False)
    if sum(map(estimate_text_width, chart.x_axis.ticks.values())) > 0.7 * chart.width:
        ax.tick_params(axis="x", labelrotation=90)

    title = format_label(chart.title, MAX_TITLE_LENGTH)
    padding = 1.8 * FONT_POINTS if chart.subtitle else None
    if chart.subtitle and not title:
        title = " "  # the layout engine leaves room for a title, but not for an annotation
    ax.set_title(title, loc="left", pad=padding, size=10, weight="bold", parse_math=False)
    if chart.subtitle:
        ax.annotate(
            chart.subtitle,
            (0, 1),
            (0, FONT_POINTS / 2),
            xycoords="axes fraction",
            textcoords="offset points",
            size=FONT_POINTS,
            color=GRAY,
            parse_math=False,
        ).set_in_layout(False)
    if chart.legend:
        handles = [
            Line2D([], [], color=color, marker="s", linestyle="") for color in chart.legend.values()
        ]
        legend = ax.legend(
            handles,
            chart.legend,
            fontsize=0.9 * FONT_POINTS,
            ncols=1 + len(handles) // 7,
            handlelength=1,
            edgecolor="none",
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    if chart.color_limit is not None:
        scale = ScalarMappable(Normalize(-chart.color_limit, chart.color_limit), DIVERGING_COLORMAP)
        colorbar = ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        colorbar.ax.tick_params(labelsize=FONT_POINTS, labelcolor=GRAY, length=0)
        colorbar.ax.set_frame_on(False)
        colorbar.set_label(chart.color_label, size=FONT_POINTS, parse_math=False)


def _draw_mark(ax: Axes, mark: Mark, points_per_pixel: float, zorder: float) -> None:
    plot = partial(ax.plot, zorder=zorder)
    match mark:
        case Line():
            plot(
                mark.x,
                mark.y,
                "--" if mark.dashed else "-",
                color=mark.color,
                linewidth=mark.width * points_per_pixel,
                alpha=mark.opacity,
            )
        case Band():
            ax.fill_between(
                mark.x, mark.low, mark.high, facecolor=(mark.color, mark.opacity), zorder=zorder
            )
        case Points():
            plot(
                *np.broadcast_arrays(mark.x, mark.y),
                "o",
                color=mark.color,
                markersize=mark.diameter * points_per_pixel,
                markerfacecolor=WHITE if mark.hollow else mark.color,
                markeredgewidth=1.4 * points_per_pixel if mark.hollow else 0,
                alpha=mark.opacity,
            )
        case Rectangles():
            left, right, bottom, top = mark.get_sides()
            corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
            polygons = PolyCollection(
                list(corners.transpose(2, 0, 1)),
                facecolors=mark.colors,
                antialiaseds=False,
                linewidths=0,
                zorder=zorder,
            )
            ax.add_collection(polygons, autolim=False)
        case Text():
            ax.text(
                mark.x,
                mark.y,
                mark.text,
                color=mark.color,
                size=mark.size * points_per_pixel,
                weight="bold" if mark.bold else "normal",
                ha=mark.align,
                va="center_baseline",
                parse_math=False,
                zorder=zorder,
            )
