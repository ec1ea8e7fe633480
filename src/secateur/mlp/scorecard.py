"""`ScorecardClassifier`: logistic regression on bins that OBS selects, with integer points."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from secateur.mlp.classifier import PrunedMLPClassifier, resolve_costs
from secateur.mlp.fitting import Settings
from secateur.mlp.model_selection import SizeRule
from secateur.mlp.monotonic import MonotonicConstraints
from secateur.mlp.points import PointsScale, deserialize_points_scale, serialize_points_scale
from secateur.mlp.predictor import Predictor
from secateur.mlp.pruning_path import PruningPath
from secateur.mlp.scorecard_bins import BinCounter, make_points_table
from secateur.mlp.scorecard_encoding import build_indicator_features
from secateur.preprocessing.column_types import take_rows
from secateur.preprocessing.encoder_fitting import EncodedTrainingSet, fit_encoder
from secateur.preprocessing.input_table import InputTable, TableLike
from secateur.preprocessing.splitting import CrossValidation
from secateur.preprocessing.training_set import TrainingSet
from secateur.utils.errors import InputError
from secateur.utils.validation import check_real

DEFAULT_MAX_WEIGHTS = 50  # a card of about two pages
# Tuned on the first fold of the binary TabArena tables.
SIZE_RULE = SizeRule(
    training_loss_fraction=0.25, weight_penalty=0, weight_penalty_nats=0, tolerance=0.005
)
MIN_POINTS_TO_DOUBLE_ODDS = 1
MAX_QUANTILE_ROWS = 20_000


class ScorecardClassifier(PrunedMLPClassifier):
    """A credit scorecard: each column falls in a bin, and the bins' integer points add up.

    It is a logistic regression on step functions and one-hot features. Optimal Brain Surgeon prunes
    the steps, which chooses the bins of all columns jointly. More points mean a lower probability
    of `event_class_`.

    Parameters
    ----------
    max_weights : int, default=None
        The number of weights, which is the number of bins minus the number of columns, plus one.
        If None, cross-validation selects up to 50.
    base_points : float, default=600
        The score at `base_odds`.
    base_odds : float, default=50
        The odds against the event at `base_points`.
    points_to_double_odds : float, default=20
        The points that double those odds.
    max_features : int, default=None
        The maximum number of columns.
    required_features : list of column labels, default=None
        Columns that are never treated as identifiers, and never pruned whole.
    alpha : float or "auto", default="auto"
        The strength of the L2 penalty. If "auto", cross-validation selects it.
    cv : int, cross-validation splitter or iterable, default=5
        The number of folds, or the splits.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        Per column, 1 if the probability of `classes_[1]` must not decrease with it, -1 if it must
        not increase, or 0.
    costs : dict, default=None
        The cost of misclassifying a sample, by its true class. The other class costs 1.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds.
    n_jobs : int, default=None
        The number of threads. It does not affect the result.
    verbose : bool, default=False
        Whether to write progress to standard error.

    Attributes
    ----------
    table_ : DataFrame
        A row per bin: `feature`, `bin`, the training rows' `count` and `event_rate`, and `points`.
    event_class_ : class label
        The class with the higher cost or, at equal costs, the rarer class.
    """

    # The fixed parameters of the underlying network.
    hidden_layer_sizes = ()
    activation = "identity"
    criterion = "obs"
    max_interaction_order = None

    def __init__(
        self,
        max_weights: int | None = None,
        *,
        base_points: float = 600,
        base_odds: float = 50,
        points_to_double_odds: float = 20,
        max_features: int | None = None,
        required_features: Sequence[Hashable] | None = None,
        alpha: float | str = "auto",
        cv: CrossValidation = 5,
        monotonic_cst: MonotonicConstraints = None,
        costs: Mapping[Any, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.max_weights = max_weights
        self.base_points = base_points
        self.base_odds = base_odds
        self.points_to_double_odds = points_to_double_odds
        self.max_features = max_features
        self.required_features = required_features
        self.alpha = alpha
        self.cv = cv
        self.monotonic_cst = monotonic_cst
        self.costs = costs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def table_(self) -> pd.DataFrame:
        """A row per bin, with its points."""
        check_is_fitted(self)
        return make_points_table(self.predictor_, self._bin_statistics[self.step_])

    @property
    def event_class_(self) -> Hashable:
        """The class whose probability decreases with the points."""
        check_is_fitted(self)
        return self.classes_.tolist()[int(self._points_scale.factor < 0)]

    def predict_points(self, X: TableLike) -> np.ndarray:
        """Return the sum of each row's points, from which `predict_proba` follows exactly.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Input data. A DataFrame needs only the columns in `used_features_`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Integer scores.
        """
        table, n_rows = self.convert_columns(X)
        return self._points_scale.compute_points(self.predictor_.compute_outputs(table, n_rows))

    def _make_predictor(self, stage_index: int) -> Predictor:
        return replace(super()._make_predictor(stage_index), points_scale=self._points_scale)

    def _prepare_training(
        self, table: InputTable, data: TrainingSet
    ) -> tuple[TrainingSet, Settings]:
        check_real("base_points", self.base_points, -math.inf)
        check_real("base_odds", self.base_odds, closed="neither")
        check_real("points_to_double_odds", self.points_to_double_odds, MIN_POINTS_TO_DOUBLE_ODDS)
        if data.target.n_outputs > 1:
            raise InputError(
                f"Only binary classification is supported by a scorecard, got "
                f"{data.target.n_outputs} classes. Merge them into two."
            )
        data, settings = super()._prepare_training(table, data)
        return data, replace(settings, size_rule=SIZE_RULE, default_max_weights=DEFAULT_MAX_WEIGHTS)

    def _fit_encoder(
        self, data: TrainingSet, settings: Settings, rng: np.random.Generator
    ) -> EncodedTrainingSet:
        encoding_data = data.make_target_encoding_data(rng)
        return build_indicator_features(
            fit_encoder(data.columns, data.table, encoding_data, knots=False)
        )

    def _fit_path(
        self,
        data: TrainingSet,
        encoded: EncodedTrainingSet,
        settings: Settings,
        rng: np.random.Generator,
    ) -> tuple[PruningPath, int]:
        path, stage_index = super()._fit_path(data, encoded, settings, rng)
        event_index = self._choose_event_index(data)
        factor = self.points_to_double_odds / math.log(2)
        offset = self.base_points - factor * math.log(self.base_odds)
        self._points_scale = PointsScale(offset, -factor if event_index else factor)
        path = _round_to_points(path, self._points_scale, data, rng)

        counter = BinCounter(
            path.encoder, data.table, data.target.values == event_index, data.weights
        )
        self._bin_statistics = [
            counter.compute_statistics(
                replace(path.make_predictor(index), points_scale=self._points_scale)
            )
            for index in range(len(path.stages))
        ]
        return path, stage_index

    def _choose_event_index(self, data: TrainingSet) -> int:
        costs = resolve_costs(self.costs, np.asarray(data.target.classes))
        if costs[0] != costs[1]:
            return int(costs.argmax())
        first_weight, second_weight = np.bincount(data.target.values, data.weights)
        return int(second_weight <= first_weight)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON-compatible values and the tensors that `secateur.save` stores."""
        state, arrays = super().to_state()
        for index, statistics in enumerate(self._bin_statistics):
            arrays[f"{index}.bin_statistics"] = statistics
        return state | serialize_points_scale(self._points_scale), arrays

    def _restore_state(self, state: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        points_scale = deserialize_points_scale(state)
        if points_scale is None:
            raise InputError("The scorecard's model file lacks its points scale. Save it again.")
        self._points_scale = points_scale
        n_stages = state["trail"]["n_stages"]
        self._bin_statistics = [arrays[f"{index}.bin_statistics"] for index in range(n_stages)]
        super()._restore_state(state, arrays)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _round_to_points(
    path: PruningPath, scale: PointsScale, data: TrainingSet, rng: np.random.Generator
) -> PruningPath:
    """Return the path on unstandardized 0/1 features, with each weight rounded to points."""
    features = path.encoder.encoded_features
    means = np.array([feature.mean for feature in features])
    scales = np.array([feature.scale for feature in features])
    plain_features = [replace(feature, mean=0.0, scale=1.0) for feature in features]
    encoder = replace(path.encoder, encoded_features=plain_features)
    rows = rng.permutation(np.flatnonzero(data.weights))[:MAX_QUANTILE_ROWS]
    table = {index: take_rows(values, rows) for index, values in enumerate(data.table)}
    inputs = encoder.encode(table, len(rows))
    stages = []
    for index, stage in enumerate(path.stages):
        network = path.get_network(index)
        coef = np.rint(scale.factor * network.coefs[0][:, 0] / scales) / scale.factor
        # The features were centered, so this intercept keeps the mean log-odds after rounding.
        intercept = network.intercepts[0] - coef @ means
        intercept = (scale.compute_points(intercept[None]) - scale.offset) / scale.factor
        weights = np.concatenate([intercept, coef])
        edges = np.union1d(0, np.flatnonzero(weights))  # edge 0 is the intercept
        assert stage.output_quantiles is not None
        probabilities = np.linspace(0, 1, stage.output_quantiles.shape[1])
        quantiles = np.quantile(inputs @ coef + intercept, probabilities, method="nearest")
        stages.append(
            replace(stage, edges=edges, weights=weights[edges], output_quantiles=quantiles[None])
        )
    return replace(path, encoder=encoder, stages=stages)
