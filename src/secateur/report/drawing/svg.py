"""Rendering of a `Chart` as inline SVG. The page's template adds its title and legend."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike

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
from secateur.report.drawing.colors import BLACK, GRAY, LIGHT_GRAY, WHITE
from secateur.report.text import estimate_text_width

LINE_HEIGHT = 1.4 * FONT_SIZE
TICK_LENGTH = 4
TOP_MARGIN = 6
RIGHT_MARGIN = 14
TEXT_ANCHORS = {"left": "start", "center": "middle", "right": "end"}


def render_svg(chart: Chart) -> str:
    """Return an `<svg>` element that scales with its container. All text is escaped."""
    viewport = _Viewport.from_chart(chart)
    marks = "".join(element for mark in chart.marks for element in _render_mark(mark, viewport))
    frame = "".join(_render_frame(viewport)) if chart.has_frame else ""
    # The nested element clips the marks to the axes.
    box = f"{viewport.left:g} {viewport.top:g} {viewport.width:g} {viewport.height:g}"
    return (
        f'<svg viewBox="0 0 {chart.width:g} {viewport.total_height:g}" role="img" '
        f'aria-label="{escape(chart.title)}" font-size="{FONT_SIZE}" stroke-linejoin="round">'
        f'<svg x="{viewport.left:g}" y="{viewport.top:g}" width="{viewport.width:g}" '
        f'height="{viewport.height:g}" viewBox="{box}">{marks}</svg>{frame}</svg>'
    )


@dataclass(frozen=True)
class _Viewport:
    """The rectangle inside the axes, in pixels from the top left corner."""

    chart: Chart
    left: float
    top: float
    width: float
    height: float
    total_height: float
    rotates_x_ticks: bool = False

    @classmethod
    def from_chart(cls, chart: Chart) -> _Viewport:
        if not chart.has_frame:
            return cls(chart, 0, 0, chart.width, chart.height, chart.height)
        x_axis, y_axis = chart.x_axis, chart.y_axis
        y_tick_width = max(map(estimate_text_width, y_axis.ticks.values()), default=0)
        left = max(y_tick_width, 20) + 2 * TICK_LENGTH + (LINE_HEIGHT if y_axis.label else 0)
        width = chart.width - left - RIGHT_MARGIN
        bottom = TICK_LENGTH + LINE_HEIGHT * (2 if x_axis.label else 1) + 2
        height = chart.height - TOP_MARGIN - bottom

        tick_widths = np.array([estimate_text_width(text) for text in x_axis.ticks.values()])
        spacings = width * np.abs(np.diff(x_axis.to_fractions(list(x_axis.ticks))))
        if ((tick_widths[1:] + tick_widths[:-1]) / 2 <= spacings).all():
            return cls(chart, left, TOP_MARGIN, width, height, chart.height)
        total_height = chart.height + max(tick_widths.max() - FONT_SIZE, 0)
        return cls(chart, left, TOP_MARGIN, width, height, total_height, rotates_x_ticks=True)

    def project_x(self, x: ArrayLike) -> np.ndarray:
        return self.left + self.width * np.atleast_1d(self.chart.x_axis.to_fractions(x))

    def project_y(self, y: ArrayLike) -> np.ndarray:
        return self.top + self.height * (1 - np.atleast_1d(self.chart.y_axis.to_fractions(y)))

    def project_points(self, x: ArrayLike, y: ArrayLike) -> list[list[float]]:
        """Return the pixel coordinates of the finite points."""
        points = np.column_stack(np.broadcast_arrays(self.project_x(x), self.project_y(y)))
        return points[np.isfinite(points).all(axis=1)].tolist()


def _render_mark(mark: Mark, viewport: _Viewport) -> Iterator[str]:
    match mark:
        case Line():
            dashes = ' stroke-dasharray="4 3"' if mark.dashed else ""
            yield (
                f'<polyline points="{_format_points(viewport.project_points(mark.x, mark.y))}" '
                f'fill="none" stroke="{mark.color}" stroke-width="{mark.width:.2g}" '
                f'opacity="{mark.opacity:.2g}"{dashes}/>'
            )
        case Band():
            lower = viewport.project_points(mark.x, mark.low)
            upper = viewport.project_points(mark.x, mark.high)
            yield (
                f'<polygon points="{_format_points(lower + upper[::-1])}" fill="{mark.color}" '
                f'opacity="{mark.opacity:.2g}"/>'
            )
        case Points():
            fill, stroke = (WHITE, mark.color) if mark.hollow else (mark.color, "none")
            yield f'<g fill="{fill}" stroke="{stroke}" stroke-width="1.4" opacity="{mark.opacity}">'
            for x, y in viewport.project_points(mark.x, mark.y):
                yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{mark.diameter / 2:g}"/>'
            yield "</g>"
        case Rectangles():
            yield from _render_rectangles(mark, viewport)
        case Text():
            for x, y in viewport.project_points(mark.x, mark.y):
                font = f' font-size="{mark.size:g}"' + (' font-weight="600"' if mark.bold else "")
                yield _render_text(x, y, mark.text, mark.align, mark.color, font)


def _render_rectangles(mark: Rectangles, viewport: _Viewport) -> Iterator[str]:
    left, right, bottom, top = mark.get_sides()
    colors = [mark.colors] * len(left) if isinstance(mark.colors, str) else mark.colors
    x = np.round([viewport.project_x(left), viewport.project_x(right)], 1).T.tolist()
    y = np.round([viewport.project_y(bottom), viewport.project_y(top)], 1).T.tolist()
    yield '<g shape-rendering="crispEdges">'  # antialiasing would leave seams between cells
    for (x0, x1), (y0, y1), color in zip(x, y, colors, strict=True):
        yield f'<path d="M{x0:g} {y0:g}H{x1:g}V{y1:g}H{x0:g}z" fill="{color}"/>'
    yield "</g>"


def _render_frame(viewport: _Viewport) -> Iterator[str]:
    x_axis, y_axis = viewport.chart.x_axis, viewport.chart.y_axis
    left, bottom = viewport.left, viewport.top + viewport.height
    outline = f"M{left:.1f} {viewport.top:.1f}V{bottom:.1f}h{viewport.width:.1f}"
    for x, text in zip(viewport.project_x(list(x_axis.ticks)), x_axis.ticks.values(), strict=True):
        outline += f"M{x:.1f} {bottom:.1f}v{TICK_LENGTH}"
        if viewport.rotates_x_ticks:
            yield _render_rotated_text(x, bottom + 1.5 * TICK_LENGTH, text, "right", GRAY)
        else:
            yield _render_text(x, bottom + TICK_LENGTH + LINE_HEIGHT / 2, text, "center", GRAY)
    for y, text in zip(viewport.project_y(list(y_axis.ticks)), y_axis.ticks.values(), strict=True):
        outline += f"M{left:.1f} {y:.1f}h-{TICK_LENGTH}"
        yield _render_text(left - 1.5 * TICK_LENGTH, y, text, "right", GRAY)
    yield f'<path d="{outline}" fill="none" stroke="{LIGHT_GRAY}"/>'
    if x_axis.label:
        half_width = estimate_text_width(x_axis.label) / 2
        x = min(left + viewport.width / 2, viewport.chart.width - half_width)
        yield _render_text(x, viewport.total_height - LINE_HEIGHT / 2, x_axis.label, "center")
    if y_axis.label:
        y = max(bottom - viewport.height / 2, estimate_text_width(y_axis.label) / 2)
        yield _render_rotated_text(LINE_HEIGHT / 2, y, y_axis.label, "center", BLACK)


def _render_text(
    x: float, y: float, text: str, align: str, color: str = BLACK, attributes: str = ""
) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" dy=".35em" text-anchor="{TEXT_ANCHORS[align]}" '
        f'fill="{color}"{attributes}>{escape(text)}</text>'
    )


def _render_rotated_text(x: float, y: float, text: str, align: str, color: str) -> str:
    return _render_text(x, y, text, align, color, f' transform="rotate(-90 {x:.1f} {y:.1f})"')


def _format_points(points: list[list[float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
