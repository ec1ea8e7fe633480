"""Plots of what each column and each interaction does to the prediction."""

from collections.abc import Hashable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from secateur.inspection.model_check import get_predictor
from secateur.inspection.partial_dependence import PartialDependence
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.scorecard import ScorecardClassifier
from secateur.preprocessing.input_table import TableLike
from secateur.report.charts.bars import MAX_BARS, build_bar_chart
from secateur.report.charts.column_grid import CYCLES
from secateur.report.charts.effects import ColumnEffect, build_column_chart, choose_series
from secateur.report.charts.scorecard import build_points_chart
from secateur.report.charts.terms import CURVE_CELLS, MAX_PLOTTED_ORDER, TermPlotter
from secateur.report.drawing.chart import group_by_title
from secateur.report.drawing.matplotlib_axes import draw_chart, draw_chart_groups, draw_charts
from secateur.report.text import format_label
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list
from secateur.utils.validation import check_integer


def plot_terms(model: PrunedMLP, X: TableLike, *, max_terms: int = 9, n_columns: int = 3) -> Figure:
    """Plot the most important terms: a curve per column, a heat map per pair, panels per triple.

    If a term of the model reads more than three columns, each column's partial dependence on the
    raw score is plotted instead.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : {DataFrame, array-like} of shape (n_samples, n_features)
        Rows like the training rows. They give the range and the density of each column.
    max_terms : int, default=9
        The maximum number of terms to plot.
    n_columns : int, default=3
        The number of panels in each row of the figure.

    Returns
    -------
    matplotlib.figure.Figure
        A new pyplot figure. Its curves and bars share one scale, unless they exceed it.
    """
    check_integer("max_terms", max_terms)
    check_integer("n_columns", n_columns)
    plotter = TermPlotter.from_model(model, X)
    if not plotter.terms:
        raise InputError("`model` must read at least one column, got a constant model.")
    charts_by_term = plotter.build_charts(plotter.terms[:max_terms])
    groups = [group for charts in charts_by_term for group in group_by_title(charts)]
    return draw_chart_groups(groups, n_columns)


def plot_term(
    model: PrunedMLP, X: TableLike, term: Hashable | tuple[Hashable, ...], ax: Axes | None = None
) -> Axes:
    """Plot one term's contribution to the raw score, in the data's own units.

    The panels of a triple, and the trend and cycles of a date, are insets of `ax`.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : {DataFrame, array-like} of shape (n_samples, n_features)
        Rows like the training rows. They give the range and the density of each column.
    term : column label or tuple of column labels
        An element of `model.term_features_`, with at most three columns, or one used column.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    plotter = TermPlotter.from_model(model, X)
    is_single = term in model.used_features_ or not isinstance(term, tuple | list)
    labels = [term] if is_single else list(term)  # type: ignore[arg-type]
    indices = sorted(_find_used_column(model, label) for label in labels)
    for candidate in plotter.terms:
        if sorted(candidate.column_indices) == indices:
            return draw_charts(plotter.build_charts([candidate])[0], ax)
    raise InputError(
        f"`term` must be a used column, or in term_features_ of a model whose terms have at most "
        f"{MAX_PLOTTED_ORDER} columns, got {term!r}."
    )


def plot_term_importance(model: PrunedMLP, X: TableLike, ax: Axes | None = None) -> Axes:
    """Plot the mean absolute contribution to the raw score of up to 30 terms.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : {DataFrame, array-like} of shape (n_samples, n_features)
        The rows to average over. Up to 5,000 are sampled.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    terms = TermPlotter.from_model(model, X).terms[:MAX_BARS]
    names, importances = [term.name for term in terms], [term.importance for term in terms]
    return draw_chart(build_bar_chart(names, importances, "Mean absolute contribution"), ax)


def plot_effect(
    model: PrunedMLP,
    X: TableLike,
    column: Hashable,
    ax: Axes | None = None,
    *,
    cycle: str | None = None,
) -> Axes:
    """Plot the partial dependence of the prediction, or of the probability, on one column.

    Parameters
    ----------
    model : PrunedMLPClassifier or PrunedMLPRegressor
        A fitted model.
    X : {DataFrame, array-like} of shape (n_samples, n_features)
        Rows like the training rows. The mean is over a sample of 300.
    column : column label
        An element of `model.used_features_`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.
    cycle : {"day", "week", "year"}, default=None
        For a date, the cycle to plot instead of the trend.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    plotter = TermPlotter.from_model(model, X)
    column_index = _find_used_column(model, column)
    partial_dependence = PartialDependence.from_model(model, X)
    features = partial_dependence.group_by_period(column_index)
    periods = {CYCLES[period].name if period else None: period for period in features}
    if cycle is not None and cycle not in periods:
        raise InputError(f"`cycle` must be one of {list(periods)} for {column!r}, got {cycle!r}.")
    period = periods.get(cycle, next(iter(features)))
    grid = plotter.make_grid(column_index, CURVE_CELLS, period)
    means = partial_dependence.compute_mean(features[period], grid.values)
    classes = plotter.predictor.classes
    if classes is None:
        label = "Mean prediction"
    else:
        label = (
            f"Mean P({format_label(classes[1], 20)})" if len(classes) == 2 else "Mean probability"
        )
    chart = build_column_chart(ColumnEffect(grid, means, choose_series(means, classes)), label)
    return draw_chart(chart, ax)


def plot_scorecard(model: ScorecardClassifier, ax: Axes | None = None) -> Axes:
    """Plot the points of every bin of a scorecard.

    Parameters
    ----------
    model : ScorecardClassifier
        A fitted scorecard.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new pyplot figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    get_predictor(model)
    if not isinstance(model, ScorecardClassifier):
        raise InputError(f"`model` must be a ScorecardClassifier, got {type(model).__name__}.")
    return draw_chart(build_points_chart(model.table_), ax)


def _find_used_column(model: PrunedMLP, label: Hashable) -> int:
    if label not in model.used_features_:
        raise InputError(
            f"The model does not read the column {label!r}. "
            f"It reads {format_list(model.used_features_) or 'none'}."
        )
    return model.predictor_.used_columns[model.used_features_.index(label)]
