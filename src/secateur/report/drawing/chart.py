"""What a chart contains. Coordinates are in data units, and sizes in CSS pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from secateur.report.drawing.colors import BLACK, BLUE

FONT_SIZE = 11


@dataclass(frozen=True)
class Axis:
    """An axis from `start` (left or bottom) to `end`. It is reversed if `start > end`."""

    start: float
    end: float
    ticks: Mapping[float, str] = field(default_factory=dict)
    label: str = ""
    linear_width: float | None = None  # if given, the scale is asinh(value / linear_width)

    def to_fractions(self, values: ArrayLike) -> np.ndarray:
        """Map data values to fractions of the axis: 0 at `start` and 1 at `end`."""
        start, end = self._apply_scale([self.start, self.end])
        return (self._apply_scale(values) - start) / (end - start)

    def from_fractions(self, fractions: ArrayLike) -> np.ndarray:
        """Invert `to_fractions`."""
        start, end = self._apply_scale([self.start, self.end])
        values = start + np.asarray(fractions, float) * (end - start)
        return values if self.linear_width is None else self.linear_width * np.sinh(values)

    def _apply_scale(self, values: ArrayLike) -> np.ndarray:
        array = np.asarray(values, float)
        return array if self.linear_width is None else np.arcsinh(array / self.linear_width)


@dataclass(frozen=True)
class Line:
    x: ArrayLike
    y: ArrayLike
    color: str = BLUE
    width: float = 2
    opacity: float = 1
    dashed: bool = False


@dataclass(frozen=True)
class Band:
    """The area between two curves."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    color: str = BLUE
    opacity: float = 0.15


@dataclass(frozen=True)
class Points:
    x: ArrayLike
    y: ArrayLike
    color: str = BLUE
    diameter: float = 6
    opacity: float = 1
    hollow: bool = False


@dataclass(frozen=True)
class Rectangles:
    """Bars or the cells of a heat map. The four sides are broadcast together."""

    left: ArrayLike
    right: ArrayLike
    bottom: ArrayLike
    top: ArrayLike
    colors: str | Sequence[str] = BLUE

    def get_sides(self) -> np.ndarray:
        """Return left, right, bottom and top, with shape (4, n_rectangles)."""
        sides = np.broadcast_arrays(self.left, self.right, self.bottom, self.top)
        return np.reshape(sides, (4, -1)).astype(float)


@dataclass(frozen=True)
class Text:
    """Plain text, centered vertically on `y`."""

    x: float
    y: float
    text: str
    color: str = BLACK
    align: Literal["left", "center", "right"] = "center"
    size: float = FONT_SIZE
    bold: bool = False


type Mark = Line | Band | Points | Rectangles | Text


@dataclass(frozen=True)
class Chart:
    """Marks on two axes. Later marks are drawn over earlier ones."""

    x_axis: Axis
    y_axis: Axis
    marks: Sequence[Mark]
    title: str = ""
    subtitle: str = ""  # what sets this chart apart from others of the same title
    note: str = ""  # shown beside the title on a page
    legend: Mapping[str, str] = field(default_factory=dict)  # label → color
    color_limit: float | None = None  # the value of full blue in a diverging heat map
    color_label: str = ""
    width: float = 310  # three fit across a page, and one across a phone
    height: float = 210
    has_frame: bool = True  # False for a diagram, which shows no axes


def group_by_title(charts: Sequence[Chart]) -> list[list[Chart]]:
    """Return the runs of consecutive charts that share a title: the panels of one figure."""
    return [list(group) for _, group in groupby(charts, key=lambda chart: chart.title)]
