"""A selector's charts as matplotlib figures."""

from matplotlib.axes import Axes

from secateur.feature_selection.selector import SaliencySelector
from secateur.report.charts.selection import build_ranking_chart, build_selection_path_chart
from secateur.report.drawing.matplotlib_axes import draw_chart


def plot_selection_path(selector: SaliencySelector, ax: Axes | None = None) -> Axes:
    """Plot the training and validation losses against the number of columns.

    Parameters
    ----------
    selector : SaliencySelector
        A fitted selector.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_chart(build_selection_path_chart(selector), ax)


def plot_ranking(selector: SaliencySelector, ax: Axes | None = None) -> Axes:
    """Plot the saliencies of the 40 highest-ranked columns, with the selected ones in blue.

    Parameters
    ----------
    selector : SaliencySelector
        A fitted selector.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_chart(build_ranking_chart(selector), ax)
