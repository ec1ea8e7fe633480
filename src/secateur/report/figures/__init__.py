"""The report's charts as matplotlib figures. Most draw on `ax`, or on a new pyplot figure."""

from secateur.report.figures.metrics import (
    plot_calibration,
    plot_confusion,
    plot_cost,
    plot_predictions,
    plot_residuals,
    plot_roc,
)
from secateur.report.figures.model import network_size, plot_importance, plot_network, plot_path
from secateur.report.figures.terms import (
    plot_effect,
    plot_scorecard,
    plot_term,
    plot_term_importance,
    plot_terms,
)

__all__ = [
    "network_size",
    "plot_calibration",
    "plot_confusion",
    "plot_cost",
    "plot_effect",
    "plot_importance",
    "plot_network",
    "plot_path",
    "plot_predictions",
    "plot_residuals",
    "plot_roc",
    "plot_scorecard",
    "plot_term",
    "plot_term_importance",
    "plot_terms",
]
