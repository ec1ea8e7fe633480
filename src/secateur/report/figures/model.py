"""Plots of a model's structure, saliency and pruning path."""

from matplotlib.axes import Axes

from secateur.inspection.model_check import get_predictor
from secateur.mlp.estimator import PrunedMLP
from secateur.preprocessing.input_table import TableLike
from secateur.report.charts.bars import build_saliency_chart
from secateur.report.charts.network import build_network_chart
from secateur.report.charts.pruning_path import build_path_chart
from secateur.report.charts.terms import TermPlotter
from secateur.report.drawing.matplotlib_axes import draw_chart, get_figure_size


def network_size(model: PrunedMLP) -> tuple[float, float]:
    """Return the figure size at which `plot_network` is easiest to read.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.

    Returns
    -------
    tuple of float
        The width and the height in inches.
    """
    return get_figure_size(build_network_chart(TermPlotter.from_model(model)))


def plot_network(model: PrunedMLP, ax: Axes | None = None, *, X: TableLike | None = None) -> Axes:
    """Draw the network, with one node per column that shows the column's curve.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.
    X : {DataFrame, array-like} of shape (n_samples, n_features), default=None
        Rows on which to measure the strength of the edges. If None, rows are simulated from
        the quantiles and categories that the model stores.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_chart(build_network_chart(TermPlotter.from_model(model, X)), ax)


def plot_importance(model: PrunedMLP, ax: Axes | None = None) -> Axes:
    """Plot the saliency of up to 30 columns, and in orange of up to 30 missing indicators.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    get_predictor(model)
    return draw_chart(build_saliency_chart(model), ax)


def plot_path(model: PrunedMLP, ax: Axes | None = None, *, after_cuts: bool = False) -> Axes:
    """Plot the training and validation losses along the pruning path, and mark the model's size.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.
    after_cuts : bool, default=False
        Whether to include the loss directly after each pruning step, before retraining.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    get_predictor(model)
    return draw_chart(build_path_chart(model, before_retraining=after_cuts), ax)
