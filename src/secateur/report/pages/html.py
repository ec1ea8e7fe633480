"""A self-contained HTML page, built from a list of blocks. All text in it is escaped."""

import base64
import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jinja2
lazy import matplotlib

from secateur.report.drawing.axes import format_tick
from secateur.report.drawing.chart import Chart
from secateur.report.drawing.svg import render_svg
from secateur.utils.atomic_write import write_atomically

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from matplotlib.figure import Figure

IMAGE_DPI = 130


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Caption:
    """Small print that explains the block before it."""

    text: str


@dataclass(frozen=True)
class Listing:
    """Preformatted text. With a `summary`, it is collapsed behind those words."""

    text: str
    id: str = ""
    summary: str = ""


@dataclass(frozen=True)
class BarCell:
    """A table cell with a bar. `fraction` is in [−1, 1]; a negative bar is orange."""

    text: str
    fraction: float


@dataclass(frozen=True)
class TableBlock:
    """Rows of formatted cells. With a `summary`, the table is collapsed behind those words."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    summary: str = ""
    id: str = ""
    n_text_columns: int = 1  # the leading columns, which are aligned left


@dataclass(frozen=True)
class Statistic:
    name: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Statistics:
    """Headline figures, side by side."""

    items: Sequence[Statistic]


@dataclass(frozen=True)
class Messages:
    """A list of warnings or notes."""

    items: Sequence[str]
    is_alert: bool = False


@dataclass(frozen=True)
class ChartGrid:
    """Charts that reflow to the width of the screen. The charts of one group share a title."""

    groups: Sequence[Sequence[Chart]]
    id: str = ""


@dataclass(frozen=True)
class Section:
    """Blocks that are collapsed on screen behind `title` and `summary`, and expanded in print."""

    title: str
    summary: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class FigureBlock:
    """A matplotlib figure. If `vector`, it is SVG and the browser's fonts draw its text."""

    figure: Figure
    caption: str
    vector: bool = False

    def encode_image(self) -> str:
        """Return the image as a data URL."""
        image = io.BytesIO()
        if self.vector:
            settings = {"svg.fonttype": "none", "svg.hashsalt": "secateur"}  # reproducible ids
            with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
                warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not")
                self.figure.savefig(image, format="svg", dpi=IMAGE_DPI, metadata={"Date": None})
        else:
            self.figure.savefig(image, format="png", dpi=IMAGE_DPI)
        media_type = "image/svg+xml" if self.vector else "image/png"
        return f"data:{media_type};base64,{base64.b64encode(image.getvalue()).decode()}"


type Block = (
    Heading
    | Paragraph
    | Caption
    | Listing
    | TableBlock
    | Statistics
    | Messages
    | ChartGrid
    | Section
    | FigureBlock
)


def render_page(title: str, blocks: Sequence[Block]) -> str:
    """Return the page as HTML. It has no script and loads nothing."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = render_svg
    environment.filters["tick"] = lambda value: format_tick(float(f"{value:.2g}"))
    environment.filters["type_name"] = lambda value: type(value).__name__
    return environment.get_template("page.html").render(title=title, blocks=blocks)


def write_page(path: str | os.PathLike[str], title: str, blocks: Sequence[Block]) -> None:
    """Write the page atomically."""
    page = render_page(title, blocks)
    with write_atomically(path) as temporary_path:
        # A file name on the command line may contain surrogates.
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
