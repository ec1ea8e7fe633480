"""Pruning of a trained scikit-learn MLP, starting from its weights."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils.validation import check_is_fitted, validate_data

from secateur.mlp.classifier import PrunedMLPClassifier
from secateur.mlp.estimator import PrunedMLP
from secateur.mlp.fitting import fit_pruning_path
from secateur.mlp.pruning_path import PruningPath
from secateur.mlp.regressor import PrunedMLPRegressor
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.encoder import EncodedFeature, FeatureEncoder
from secateur.preprocessing.encoder_fitting import EncodedTrainingSet
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.schema import describe_column
from secateur.preprocessing.training_set import TrainingSet
from secateur.preprocessing.transforms import ClipTransform
from secateur.utils.errors import DataWarning, InputError
from secateur.utils.parallel import limit_blas_threads
from secateur.utils.validation import check_choice

_NO_BOUND = 1e30  # JSON and the exports have no infinity


def prune(
    mlp: MLPClassifier | MLPRegressor,
    X: TableLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    **options: Any,
) -> PrunedMLP:
    """Prune a trained scikit-learn multilayer perceptron.

    The pruning path starts at the weights of `mlp`. Cross-validation trains new networks of the
    same shape, because `mlp` was trained on the validation samples.

    Parameters
    ----------
    mlp : MLPClassifier or MLPRegressor
        A fitted network with one target. It is not modified.
    X : DataFrame or array-like of shape (n_samples, n_features)
        Training data, as `mlp` takes it. Its columns are the rows of the result's `coefs_[0]`.
    y : array-like of shape (n_samples,)
        Target values.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights.
    groups : array-like of shape (n_samples,), default=None
        Group labels. Samples of one group stay on one side of every split.
    **options : dict
        Parameters of the returned estimator, such as `max_weights`.

    Returns
    -------
    PrunedMLPClassifier or PrunedMLPRegressor
        The fitted estimator.
    """
    _check_mlp(mlp)
    estimator_class = PrunedMLPClassifier if isinstance(mlp, MLPClassifier) else PrunedMLPRegressor
    hidden_layer_sizes = tuple(len(bias) for bias in mlp.intercepts_[:-1])
    options.setdefault("max_interaction_order", None)
    if isinstance(mlp, MLPRegressor):
        check_choice("loss", options.setdefault("loss", "huber"), ["huber", "squared_error"])
    model = estimator_class(hidden_layer_sizes, mlp.activation, **options)
    array = validate_data(mlp, X, reset=False, accept_sparse=True, dtype=float)
    table = InputTable.from_input(array)
    if (original := InputTable.from_input(X)).is_labelled:
        table = InputTable.from_input(table.frame.set_axis(original.labels, axis=1))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Excluded as", DataWarning)  # `mlp` reads every column
        data, rng = model.make_training_set(table, y, sample_weight, groups)
    data, settings = model._prepare_training(table, data)
    target = settings.targets[0]
    if target.classes is not None and not np.array_equal(target.classes, mlp.classes_):
        raise InputError(f"y must have the classes of `mlp`, {mlp.classes_}, got {target.classes}.")

    encoded = _encode_by_scaling(data)
    scales = np.array([feature.scale for feature in encoded.encoder.encoded_features])
    coefs = [coef.astype(float) for coef in mlp.coefs_]
    intercepts = list(mlp.intercepts_)
    coefs[0] *= scales[:, None]
    coefs[-1] /= target.scale
    intercepts[-1] = (intercepts[-1].astype(float) - target.mean) / target.scale
    pretrained = DenseNetwork(coefs, intercepts, mlp.activation)
    with limit_blas_threads():
        path, stage_index = fit_pruning_path(data, encoded, settings, rng, pretrained)
    return model._set_fitted_state(table, target, _fold_input_scales(path, scales), stage_index)


def _check_mlp(mlp: object) -> None:
    if not isinstance(mlp, MLPClassifier | MLPRegressor):
        raise TypeError(
            f"`mlp` must be an MLPClassifier or MLPRegressor, got {type(mlp).__name__}. "
            "For a Pipeline, pass its last step and the transformed X."
        )
    check_is_fitted(mlp)
    if mlp.out_activation_ == "exp" or (mlp.n_outputs_ > 1 and mlp.out_activation_ != "softmax"):
        raise InputError("`mlp` must have one target, and a loss other than 'poisson'.")


def _encode_by_scaling(data: TrainingSet) -> EncodedTrainingSet:
    """Scale each column to unit root mean square. Centering would make zero biases non-zero."""
    # The columns that seemed to be identifiers have no statistics yet.
    columns = [
        describe_column(replace(column, is_identifier=False, is_entity=False), values)
        for column, values in zip(data.columns, data.table, strict=True)
    ]
    features = []
    for index, column in enumerate(columns):
        scale = float(np.sqrt(np.mean(np.square(np.asarray(data.table[index]))))) or 1.0
        transform = ClipTransform(column.median, -_NO_BOUND, _NO_BOUND)
        features.append(EncodedFeature(column.name, index, transform, scale=scale))
    return EncodedTrainingSet(FeatureEncoder(columns, features), data.table, {})


def _fold_input_scales(path: PruningPath, scales: np.ndarray) -> PruningPath:
    """Move the inputs' scales from the encoder into the first layer's weights."""
    node_scales = np.ones(path.topology.n_nodes)
    node_scales[1 : len(scales) + 1] = scales
    edge_scales = node_scales[path.topology.source_nodes]
    stages = [replace(s, weights=s.weights / edge_scales[s.edges]) for s in path.stages]
    features = [replace(feature, scale=1.0) for feature in path.encoder.encoded_features]
    return replace(path, encoder=replace(path.encoder, encoded_features=features), stages=stages)
