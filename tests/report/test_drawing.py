"""The chart primitives and their two renderers."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Text as MatplotlibText
from numpy.testing import assert_allclose

from secateur.report.drawing.axes import (
    format_tick,
    make_category_axis,
    make_linear_axis,
    make_log_axis,
    pad_range,
)
from secateur.report.drawing.chart import Chart, Points, Text
from secateur.report.drawing.matplotlib_axes import draw_chart
from secateur.report.drawing.svg import render_svg


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.floats(-1e30, 1e30, allow_subnormal=False), min_size=1, max_size=3))
def test_linear_axis_has_distinct_ticks_inside_its_limits(values):
    axis = make_linear_axis(*pad_range(values))
    fractions = axis.to_fractions([*axis.ticks, *values])
    assert axis.ticks
    assert len(set(axis.ticks.values())) == len(axis.ticks)
    assert ((fractions > -1e-3) & (fractions < 1 + 1e-3)).all()


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.1 + 0.2, "0.3"), (-0.0, "0"), (-2.5, "−2.5"), (2020, "2020"), (250_000, "250k")],
)
def test_tick_format(value, expected):
    assert format_tick(value) == expected


def test_both_renderers_put_points_at_the_same_fraction_of_a_log_axis():
    x = [0, 30, 700, 5000]
    chart = Chart(make_log_axis(0, 5000, linear_width=10), make_linear_axis(0, 1), [Points(x, 0.5)])
    ax = draw_chart(chart, Figure().add_subplot())
    expected = (ax.transData - ax.transAxes).transform(ax.lines[0].get_xydata())[:, 0]

    viewport = ElementTree.fromstring(render_svg(chart)).find("svg")
    pixels = np.array([float(circle.get("cx")) for circle in viewport.iter("circle")])
    actual = (pixels - float(viewport.get("x"))) / float(viewport.get("width"))
    assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("text", ["$x_1$", r"$\frac$", '"><script>', "a & b"])
def test_user_text_is_neither_markup_nor_mathtext(text):
    axis = make_category_axis([text], text)
    chart = Chart(axis, axis, [Text(0, 0, text)], text, text, legend={text: "#000000"})
    root = ElementTree.fromstring(render_svg(chart))
    assert [element.text for element in root.iter("text")] == [text] * 5
    assert root.get("aria-label") == text

    figure = Figure()
    draw_chart(chart, figure.add_subplot())
    figure.savefig(io.BytesIO(), dpi=20)  # invalid mathtext would raise
    artists = [artist for artist in figure.findobj(MatplotlibText) if artist.get_text() == text]
    assert artists
    assert not any(artist.get_parse_math() for artist in artists)
