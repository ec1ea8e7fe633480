"""Baseline models: a linear model and the best constant."""

from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV

from secateur.mlp.predictor import Predictor
from secateur.nn.dense_network import DenseNetwork
from secateur.preprocessing.encoder_fitting import fit_encoder
from secateur.preprocessing.training_set import TrainingSet

# The linear model is fitted to a sample of the rows if the design matrix would exceed 160 MB.
MAX_CELLS = 20_000_000
MIN_SAMPLE_SIZE = 10_000
RIDGE_ALPHAS = np.logspace(-2, 4, 13)  # half-decade steps; leave-one-out error chooses


def fit_baselines(
    data: TrainingSet, y: np.ndarray, rng: np.random.Generator
) -> dict[str, Predictor]:
    """Return "linear" and "constant" as networks with no hidden layer and no hinge features.

    `y` is the target of `data` before any transformation.
    """
    target = data.target
    encoded = fit_encoder(
        data.columns, data.table, data.make_target_encoding_data(rng), knots=False
    )
    if target.classes is None:
        intercept = np.array([np.average(y.astype(float), weights=data.weights)])
    else:
        intercept = target.loss.compute_best_constant(target.n_outputs, target.values, data.weights)
    constant = Predictor(
        replace(encoded.encoder, encoded_features=[]),
        DenseNetwork([np.zeros((0, len(intercept)))], [intercept], "identity"),
        target.classes,
    )
    n_features = len(encoded.encoder.encoded_features)
    if not n_features:
        return {"linear": constant, "constant": constant}

    rows, weights = data.sample_rows(max(MAX_CELLS // n_features, MIN_SAMPLE_SIZE), rng)
    features = np.transpose([encoded.encode_feature(index, rows) for index in range(n_features)])
    if target.classes is None:
        model = RidgeCV(RIDGE_ALPHAS).fit(features, y[rows].astype(float), weights)
    else:
        features = features.astype(np.float32)  # L-BFGS is bound by memory bandwidth
        model = LogisticRegression(max_iter=1000).fit(features, target.values[rows], weights)
    coef = np.array(model.coef_, float, ndmin=2).T
    network = DenseNetwork([coef], [np.array(model.intercept_, float, ndmin=1)], "identity")
    return {"linear": Predictor(encoded.encoder, network, target.classes), "constant": constant}
