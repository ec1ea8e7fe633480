"""Figures of an RBM. Each function draws on `ax`, or on pyplot's current axes, and returns it."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
lazy import matplotlib.pyplot as plt

from secateur.preprocessing.input_table import TableLike
from secateur.rbm.deep_belief import DeepBeliefClassifier
from secateur.rbm.estimator import RBM
from secateur.rbm.fitted_state import RandomStateLike
from secateur.report.rbm_weights import get_standardized_weights, rank_hidden_units
from secateur.report.text import format_label
from secateur.utils.errors import InputError
from secateur.utils.validation import check_integer

type Shape = tuple[int, int]

MAX_LABELS = 120
_MAX_LABEL_LENGTH = 40
_MAX_UNIT_LABELS = 50
_MAX_MARKERS = 30
_IMAGES_PER_ROW = 13
_GRID_GRAY = 0.3
_POSITIVE_COLOR = (1, 0.1, 0.05)
_NEGATIVE_COLOR = (0.1, 0.4, 1)  # some green makes blue legible on black
_MISSING_COLOR = (0.2, 0.4, 0.8)


def plot_filters(
    rbm: RBM, shape: Shape | None = None, *, ax: Axes | None = None, max_units: int = 100
) -> Axes:
    """Draw the strongest hidden units' weights in gray, on one scale from lowest to highest.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    shape : tuple of (int, int), default=None
        The height and width of an image. None means square.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.
    max_units : int, default=100
        The maximum number of hidden units to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    filters = _select_strongest(rbm.components_, max_units)
    span = np.ptp(filters)
    gray = (filters - filters.min()) / span if span else np.full(filters.shape, 0.5)
    return _draw_tiles(np.dstack([gray] * 3), shape, ax)


def plot_signed_filters(
    rbm: RBM, shape: Shape | None = None, *, ax: Axes | None = None, max_units: int = 100
) -> Axes:
    """Draw the strongest hidden units' weights: positive in red, negative in blue, zero in black.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    shape : tuple of (int, int), default=None
        The height and width of an image. None means square.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.
    max_units : int, default=100
        The maximum number of hidden units to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    filters = _select_strongest(rbm.components_, max_units)
    return _draw_tiles(_map_to_signed_colors(filters), shape, ax)


def plot_receptive_fields(
    stack: DeepBeliefClassifier | Sequence[RBM],
    shape: Shape | None = None,
    *,
    layer: int = -1,
    ax: Axes | None = None,
    max_units: int = 100,
) -> Axes:
    """Draw what a hidden layer's units respond to: the product of the weights below them.

    Parameters
    ----------
    stack : DeepBeliefClassifier or sequence of RBM
        The fitted layers, from the input up.
    shape : tuple of (int, int), default=None
        The height and width of an image. None means square.
    layer : int, default=-1
        The index of the hidden layer.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.
    max_units : int, default=100
        The maximum number of hidden units to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    if isinstance(stack, DeepBeliefClassifier):
        weights = stack.coefs_[:-1]
    else:
        weights = [rbm.components_.T for rbm in stack]
    check_integer("layer", layer, -len(weights), len(weights) - 1)
    fields = reduce(np.matmul, weights[: layer % len(weights) + 1]).T
    return _draw_tiles(_map_to_signed_colors(_select_strongest(fields, max_units)), shape, ax)


def plot_weights(rbm: RBM, *, ax: Axes | None = None, max_units: int = 100) -> Axes:
    """Draw the weight matrix in red and blue, with a row per visible unit, for non-image data.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.
    max_units : int, default=100
        The maximum number of hidden units to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = ax or plt.gca()
    units = rank_hidden_units(rbm)[: min(max_units, max(1, rbm.n_active_components_))]
    filters = get_standardized_weights(rbm)[units]
    ax.imshow(_map_to_signed_colors(filters).swapaxes(0, 1), aspect="auto", interpolation="nearest")
    names = rbm.visible_names_
    if len(names) <= MAX_LABELS:
        labels = [format_label(name, _MAX_LABEL_LENGTH) for name in names]
        ax.set_yticks(range(len(names)), labels, parse_math=False, fontsize="small")
    else:
        ax.set_ylabel("Visible unit")
    ticks = np.arange(0, len(units), math.ceil(len(units) / _MAX_UNIT_LABELS))
    ax.set_xticks(ticks, list(map(str, units[ticks])), fontsize="small", rotation=90)
    ax.set_xlabel("Hidden unit, most influential first")
    return ax


def plot_weight_histogram(rbm: RBM, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the weights on a log scale, labelled with the fraction of exact zeros.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = ax or plt.gca()
    weights = get_standardized_weights(rbm).ravel()
    limit = float(np.abs(weights).max()) or 1.0
    ax.hist(weights, bins=81, range=(-limit, limit), log=True, color="tab:blue")
    ax.set(xlabel=f"Weight ({rbm.sparsity_:.0%} exactly zero)", ylabel="Count")
    return ax


def plot_errors(rbm: RBM, *, ax: Axes | None = None) -> Axes:
    """Draw the reconstruction error after each epoch.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = ax or plt.gca()
    curves = (
        ("Training", rbm.train_errors_, "tab:blue"),
        ("Validation", rbm.validation_errors_, "tab:red"),
    )
    for label, errors, color in curves:
        if errors:
            marker = "." if len(errors) <= _MAX_MARKERS else ""
            ax.plot(range(1, len(errors) + 1), errors, label=label, color=color, marker=marker)
    ax.set(xlabel="Epoch", ylabel="Reconstruction error", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if rbm.train_errors_:
        ax.legend(frameon=False)
    return ax


def plot_reconstructions(
    rbm: RBM,
    X: TableLike,
    shape: Shape | None = None,
    *,
    ax: Axes | None = None,
    max_samples: int = _IMAGES_PER_ROW,
) -> Axes:
    """Draw evenly spaced samples above their reconstructions. Missing values are blue.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The images, one per row.
    shape : tuple of (int, int), default=None
        The height and width of an image. None means square.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.
    max_samples : int, default=13
        The maximum number of samples to draw.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    X = X if hasattr(X, "shape") else np.asarray(X)
    indices = np.linspace(0, X.shape[0] - 1, min(max_samples, X.shape[0])).astype(int)
    samples = X.iloc[indices] if hasattr(X, "iloc") else X[indices]
    originals = samples.toarray() if hasattr(samples, "toarray") else samples
    images = _map_to_images(rbm, np.concatenate([originals, rbm.reconstruct(samples)]))
    return _draw_tiles(images, shape, ax, n_columns=len(indices))


def plot_samples(
    rbm: RBM,
    shape: Shape | None = None,
    *,
    ax: Axes | None = None,
    n: int = 3 * _IMAGES_PER_ROW,
    random_state: RandomStateLike = 0,
) -> Axes:
    """Draw samples of the model as images.

    Parameters
    ----------
    rbm : RBM
        The fitted model.
    shape : tuple of (int, int), default=None
        The height and width of an image. None means square.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None means pyplot's current axes.
    n : int, default=39
        The number of samples.
    random_state : int, RandomState or None, default=0
        The seed.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    samples = np.asarray(rbm.sample(n, random_state=random_state))
    return _draw_tiles(_map_to_images(rbm, samples), shape, ax, min(n, _IMAGES_PER_ROW))


def _select_strongest(filters: np.ndarray, max_units: int) -> np.ndarray:
    """Return the filters with the largest norms. Those that are all zero are left out."""
    norms = np.linalg.norm(filters, axis=1)
    n_units = min(max_units, max(1, np.count_nonzero(norms)))
    return filters[np.argsort(-norms, kind="stable")[:n_units]]


def _map_to_signed_colors(filters: np.ndarray) -> np.ndarray:
    """Return RGB values that saturate at half of each unit's largest magnitude."""
    peaks = np.abs(filters).max(axis=1, keepdims=True)
    intensity = np.minimum(np.abs(filters) / np.where(peaks > 0, peaks / 2, 1), 1)
    return intensity[..., None] * np.where(filters[..., None] > 0, _POSITIVE_COLOR, _NEGATIVE_COLOR)


def _map_to_images(rbm: RBM, rows: np.ndarray) -> np.ndarray:
    low, high = (0, 1) if rbm.visible_scale_ is None else (np.nanmin(rows), np.nanmax(rows))
    gray = ((rows - low) / ((high - low) or 1))[..., None]
    return np.where(np.isnan(gray), _MISSING_COLOR, gray)


def _draw_tiles(
    tiles: np.ndarray, shape: Shape | None, ax: Axes | None, n_columns: int = 0
) -> Axes:
    """Draw an array of (tiles, pixels, RGB) on a grid. Without a `shape`, tiles are square."""
    n_tiles, n_pixels, _ = tiles.shape
    height, width = shape or (math.isqrt(n_pixels),) * 2
    if height * width != n_pixels:
        raise InputError(
            f"A row has {n_pixels:,} values, which do not fill {height} × {width} pixels. "
            "Pass shape=(height, width), or use plot_weights for data that is not images."
        )
    n_columns = n_columns or math.ceil(math.sqrt(n_tiles))
    n_rows = math.ceil(n_tiles / n_columns)
    canvas = np.full((n_rows * (height + 1) + 1, n_columns * (width + 1) + 1, 3), _GRID_GRAY)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, n_columns)
        top = row * (height + 1) + 1
        left = column * (width + 1) + 1
        canvas[top : top + height, left : left + width] = tile.reshape(height, width, 3)
    ax = ax or plt.gca()
    ax.imshow(canvas.clip(0, 1), interpolation="nearest")
    ax.set_axis_off()
    return ax
