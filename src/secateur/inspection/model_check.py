"""The check that a model is a fitted pruned network, which can be explained and exported."""

lazy from sklearn.utils.validation import check_is_fitted

from secateur.mlp.predictor import Predictor
from secateur.utils.errors import InputError
lazy from secateur.mlp.estimator import PrunedMLP


def get_predictor(model: object) -> Predictor:
    """Return the `Predictor` of a fitted pruned network, and raise for any other model."""
    if isinstance(model, Predictor):
        return model
    if not isinstance(model, PrunedMLP):
        raise InputError(
            "The model must be a PrunedMLPClassifier or PrunedMLPRegressor, such as "
            f"`secateur fit` saves, got {type(model).__name__}."
        )
    check_is_fitted(model)
    return model.predictor_
