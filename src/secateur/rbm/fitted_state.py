"""The fitted attributes of `RBM`, and their conversion to and from the internal representation."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.rbm.chunked_array import (
    ChunkedArray,
    Matrix,
    check_unit_range,
    find_out_of_range_value,
)
from secateur.rbm.likelihood import compute_independent_inverse_noise, make_independent_model
from secateur.rbm.parameters import RBMParameters
from secateur.rbm.problem import Checkpoint
from secateur.rbm.table_encoding import TableEncoder, should_encode_table
from secateur.rbm.visible_layout import BINARY, GAUSSIAN, UNIT_TYPE_NAMES, VisibleLayout
from secateur.rbm.visible_transform import VisibleTransform
from secateur.utils.errors import InputError

type RandomStateLike = int | np.random.RandomState | None

# Data keeps any of these types, so that a memory-mapped file of bytes is never copied whole.
NUMERIC_DTYPES = [np.float64, *np.typecodes["AllInteger"], np.float32, np.float16, np.bool_]
MATRIX_RULES = {"accept_sparse": "csr", "dtype": NUMERIC_DTYPES, "ensure_all_finite": "allow-nan"}
RELATIVE_ROUNDING_ERROR = 1e-12  # a smaller standard deviation, relative to the mean, is zero


def make_generator(random_state: RandomStateLike) -> np.random.Generator:
    """Return a generator that is seeded from a scikit-learn `random_state`."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def validate_matrix(estimator: BaseEstimator, X: TableLike, reset: bool) -> Matrix:
    """Return a numeric array or CSR matrix, and record or check the estimator's features."""
    try:
        return validate_data(estimator, X, reset=reset, **MATRIX_RULES)
    except ValueError as error:
        raise InputError(str(error)) from error


class FittedRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base of `RBM`. Public attributes are in the data's units, and internal ones are not."""

    visible: str
    n_jobs: int | None
    random_state: RandomStateLike

    components_: np.ndarray
    intercept_visible_: np.ndarray
    intercept_hidden_: np.ndarray
    visible_mean_: np.ndarray
    visible_variance_: np.ndarray
    visible_scale_: np.ndarray | None
    cluster_means_: np.ndarray | None
    n_samples_seen_: int
    random_state_: np.random.RandomState
    _layout: VisibleLayout
    _encoder: TableEncoder | None
    _compresses_tails: bool  # False in model files of format 1

    @property
    def sparsity_(self) -> float:
        """The fraction of weights that are exactly zero."""
        return float(np.mean(self.components_ == 0))

    @property
    def n_active_components_(self) -> int:
        """The number of hidden units that have a non-zero weight."""
        return int(self.components_.any(axis=1).sum())

    @property
    def visible_types_(self) -> list[str]:
        """Each feature's unit type: "binary", "categorical" or "gaussian"."""
        return [UNIT_TYPE_NAMES[unit_type] for unit_type in self._layout.feature_types]

    @property
    def visible_names_(self) -> list[str]:
        """The name of each visible unit: "feature", or "feature=category"."""
        if self._encoder is not None:
            return self._encoder.unit_names
        names = getattr(self, "feature_names_in_", None)
        return (
            [f"x{index}" for index in range(self.n_features_in_)] if names is None else list(names)
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _fit_features(self, X: TableLike) -> Matrix:
        """Choose the unit types, and return the features of X."""
        self._encoder = None
        self._compresses_tails = True
        table = _make_table(X, self.visible)
        if table is not None and should_encode_table(table, self.visible):
            self._encoder = TableEncoder.from_table(table, self.visible)
            self._layout = self._encoder.layout
            validate_data(self, table.data, skip_check_array=True)
            return self._encoder.encode_table(table, range(self.n_features_in_))
        features = validate_matrix(self, X, reset=True)
        if self.visible == "binary":
            check_unit_range(features)
        is_gaussian = self.visible == "gaussian" or (
            self.visible == "auto" and find_out_of_range_value(features) is not None
        )
        self._layout = VisibleLayout.from_type(
            GAUSSIAN if is_gaussian else BINARY, features.shape[1]
        )
        return features

    def _convert_features(self, X: TableLike) -> Matrix:
        """Return the features of new data."""
        if self._encoder is None:
            features = validate_matrix(self, X, reset=False)
            if self._layout.has_only(BINARY):
                check_unit_range(features)
            return features
        table = InputTable.from_input(X)
        if table.is_labelled and hasattr(self, "feature_names_in_"):
            return self._encoder.encode_table(
                table, table.find_columns(list(self.feature_names_in_))
            )
        if len(table.labels) != self.n_features_in_:
            raise InputError(
                f"X has {len(table.labels)} features, but RBM is expecting {self.n_features_in_} "
                "features as input. Pass all the training columns, in order."
            )
        return self._encoder.encode_table(table, range(self.n_features_in_))

    def _convert_samples(self, X: TableLike) -> ChunkedArray:
        """Return new data as the visible units of `_get_parameters`."""
        check_is_fitted(self)
        return ChunkedArray(self._convert_features(X), self._make_transform(self.visible_scale_))

    def _clip_features(self, features: np.ndarray) -> np.ndarray:
        """Return generated features, with 0 for a negative value in a non-negative column."""
        if self._encoder is None:
            return features
        is_nonnegative = np.array([column.is_nonnegative for column in self._encoder.columns])
        return np.where(is_nonnegative & (features < 0), 0, features)

    def _decode_features(self, features: np.ndarray, as_frame: bool) -> np.ndarray | pd.DataFrame:
        """Return features with the training data's categories, and optionally its column names."""
        if self._encoder is not None:
            frame = self._encoder.decode_features(features)
            return frame if as_frame else frame.to_numpy()
        columns = getattr(self, "feature_names_in_", None)
        return pd.DataFrame(features, columns=columns) if as_frame else features

    def _get_feature_std(self) -> np.ndarray:
        """Return each unit's standard deviation, which is 0 for a constant."""
        std = np.sqrt(self.visible_variance_)
        return np.where(std > RELATIVE_ROUNDING_ERROR * np.abs(self.visible_mean_), std, 0.0)

    def _get_standard_scale(self) -> np.ndarray | None:
        """Return the scale that standardizes the Gaussian units, or None if there are none."""
        if not self._layout.is_gaussian.any():
            return None
        std = self._get_feature_std()
        return np.where(self._layout.is_gaussian & (std > 0), std, 1.0)

    def _make_transform(self, scale: np.ndarray | None) -> VisibleTransform:
        if scale is None:
            return VisibleTransform(self._layout)
        tail_scale = self._get_feature_std() if self._compresses_tails else None
        center = self.visible_mean_ * self._layout.is_gaussian
        return VisibleTransform(self._layout, center, scale, tail_scale)

    def _make_independent_checkpoint(self) -> Checkpoint:
        mean = self.visible_mean_ * ~self._layout.is_gaussian
        model = make_independent_model(self._layout, mean, self.n_samples_seen_)
        inverse_noise = compute_independent_inverse_noise(
            self._layout, self._get_feature_std() == 0
        )
        return Checkpoint(model, inverse_noise.astype(np.float32))

    def _get_cluster_means(self, transform: VisibleTransform) -> np.ndarray | None:
        """Return `cluster_means_` in the units of `transform`."""
        if self.cluster_means_ is None or transform.center is None:
            return self.cluster_means_
        return ((self.cluster_means_ - transform.center) / transform.scale).astype(np.float32)

    def _get_parameters(self) -> RBMParameters:
        """Return the parameters, for Gaussian units in units of their noise."""
        check_is_fitted(self)
        weights, scale = self.components_.T, self.visible_scale_
        model = RBMParameters(
            weights,
            self.intercept_visible_,
            self.intercept_hidden_,
            self._layout,
            self.visible_mean_,
        )
        if scale is None:
            return model
        center = self.visible_mean_ * self._layout.is_gaussian
        return replace(
            model,
            weights=weights * scale[:, None],
            visible_bias=(self.intercept_visible_ - center) / scale,
            hidden_bias=self.intercept_hidden_ + center @ weights,
            visible_mean=self.visible_mean_ - center,
        )

    def _set_parameters(self, model: RBMParameters, scale: np.ndarray | None) -> None:
        """Invert `_get_parameters`."""
        self.visible_scale_ = scale
        if scale is None:
            self.components_ = model.weights.T
            self.intercept_visible_ = model.visible_bias
            self.intercept_hidden_ = model.hidden_bias
            return
        center = self.visible_mean_ * self._layout.is_gaussian
        self.components_ = model.weights.T / scale
        self.intercept_visible_ = center + model.visible_bias * scale
        self.intercept_hidden_ = model.hidden_bias - self.components_ @ center

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.string = self.visible in ("auto", "categorical")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _make_table(X: TableLike, visible: str) -> InputTable | None:
    """Wrap X, unless it is certainly a numeric matrix, which wrapping could copy."""
    is_numeric = getattr(getattr(X, "dtype", None), "kind", "O") in "fiub"
    return None if is_numeric and visible != "categorical" else InputTable.from_input(X)
