"""Secateur makes neural networks small enough to read."""

# Lazy, so that `secateur --help` does not wait for scikit-learn.
from secateur.utils.errors import DataWarning, InputError
lazy from secateur.evaluation.model_evaluation import evaluate_model
lazy from secateur.feature_selection.selector import SaliencySelector
lazy from secateur.inspection.attributions import contributions, reasons
lazy from secateur.mlp.classifier import PrunedMLPClassifier
lazy from secateur.mlp.from_sklearn import prune
lazy from secateur.mlp.regressor import PrunedMLPRegressor
lazy from secateur.mlp.scorecard import ScorecardClassifier
lazy from secateur.rbm.deep_belief import DeepBeliefClassifier
lazy from secateur.rbm.estimator import RBM
lazy from secateur.report.pages.model import write_report
lazy from secateur.store.export import export
lazy from secateur.store.model_file import load, save

__all__ = [
    "RBM",
    "DataWarning",
    "DeepBeliefClassifier",
    "InputError",
    "PrunedMLPClassifier",
    "PrunedMLPRegressor",
    "SaliencySelector",
    "ScorecardClassifier",
    "contributions",
    "evaluate_model",
    "export",
    "load",
    "prune",
    "reasons",
    "save",
    "write_report",
]
