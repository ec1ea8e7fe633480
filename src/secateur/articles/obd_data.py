"""The pruning article's data: two Gaussians or a two-class table, split and standardized."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import resample

from secateur.articles.obd_training import Dataset
from secateur.preprocessing.splitting import assign_folds, compute_group_ids
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value

GAUSSIAN_CLASSES = (1, 2)
GAUSSIAN_N_FEATURES = 10
GAUSSIAN_MEAN_DISTANCE = 2.5  # in standard deviations: the Bayes error is 10.6%
# The article's percentages imply 139 and 71 Gaussian samples, and 700 and 300 loans.
GAUSSIAN_SPLIT_SIZES = {"training": 140, "control": 70, "fresh": 10_000}
N_FOLDS = 10
N_CONTROL_FOLDS = 3
# Each pruning step differentiates every weight numerically, so the input size is limited.
MAX_SAMPLES = 1_000
MAX_INPUTS = 120
MIN_SAMPLES_PER_CLASS = 10
MAX_ONE_HOT_CATEGORIES = 10
MIN_CATEGORY_FREQUENCY = 5


@dataclass(frozen=True)
class Problem:
    """A binary problem, split into "training", "control" and, if synthetic, "fresh" samples."""

    description: str
    splits: Mapping[str, tuple[pd.DataFrame, pd.Series]]
    costs: Mapping[Hashable, float]  # by class; the second class has the sign +1
    bayes_rule: Callable[[pd.DataFrame], np.ndarray] | None = None  # the optimal outputs

    def encode_splits(self) -> tuple[dict[str, Dataset], np.ndarray]:
        """Return each split as the network reads it, and the feature index of each input."""
        blocks: dict[str, list[np.ndarray]] = {split: [] for split in self.splits}
        X_train, _ = self.splits["training"]
        for name, column in X_train.items():
            encoder = _make_encoder(column).fit(_convert_to_array(column))
            for split, (X, _) in self.splits.items():
                blocks[split].append(encoder.transform(_convert_to_array(X[name])))
        widths = [block.shape[1] for block in blocks["training"]]
        if sum(widths) > MAX_INPUTS:
            raise InputError(
                f"The article's procedure supports at most {MAX_INPUTS} encoded inputs, got "
                f"{sum(widths):,}. Exclude some columns with `drop`."
            )
        _, positive_class = self.costs
        # The article's minimum learning rate assumes that the lower cost is 1.
        class_costs = np.array(list(self.costs.values())) / min(self.costs.values())
        datasets = {}
        for split, (_, y) in self.splits.items():
            is_positive = (y == positive_class).to_numpy().astype(int)
            inputs = np.hstack(blocks[split])
            datasets[split] = Dataset(inputs, 2.0 * is_positive - 1, class_costs[is_positive])
        return datasets, np.repeat(np.arange(len(widths)), widths)


def _make_encoder(column: pd.Series) -> Pipeline:
    if column.dtype.kind in "fiuM":
        return make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    one_hot_encoder = OneHotEncoder(
        max_categories=MAX_ONE_HOT_CATEGORIES,
        min_frequency=MIN_CATEGORY_FREQUENCY,
        handle_unknown="ignore",
        sparse_output=False,
    )
    # With uncentered inputs, steepest descent converges to a constant prediction.
    return make_pipeline(one_hot_encoder, StandardScaler())


def _convert_to_array(column: pd.Series) -> np.ndarray:
    """Return the column with shape (n_samples, 1), and dates as days since 1970."""
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return column.to_numpy(float if column.dtype.kind in "fiu" else object)[:, None]


def two_gaussians(costs: Mapping[Hashable, float], seed: int) -> Problem:
    """Draw two Gaussian classes with unit covariance, whose means differ in every dimension.

    Parameters
    ----------
    costs : dict
        The misclassification cost of class 1 and of class 2. An absent class costs 1.
    seed : int
        The seed of the samples.

    Returns
    -------
    Problem
        140 training, 70 control and 10,000 fresh samples in 10 dimensions.
    """
    rng = np.random.default_rng(seed)
    shift = np.full(GAUSSIAN_N_FEATURES, GAUSSIAN_MEAN_DISTANCE / np.sqrt(GAUSSIAN_N_FEATURES))
    names = [f"x{number}" for number in range(1, GAUSSIAN_N_FEATURES + 1)]
    splits = {}
    for split, n_samples in GAUSSIAN_SPLIT_SIZES.items():
        class_indices = np.arange(n_samples) % 2
        noise = rng.normal(size=(n_samples, GAUSSIAN_N_FEATURES))
        X = pd.DataFrame(noise + np.outer(class_indices - 0.5, shift), columns=names)
        splits[split] = X, pd.Series(np.take(GAUSSIAN_CLASSES, class_indices))
    class_costs: dict[Hashable, float] = {c: costs.get(c, 1.0) for c in GAUSSIAN_CLASSES}
    negative_cost, positive_cost = class_costs.values()
    return Problem(
        f"Two overlapping Gaussians in {GAUSSIAN_N_FEATURES} dimensions",
        splits,
        class_costs,
        bayes_rule=lambda X: X.to_numpy() @ shift + np.log(positive_cost / negative_cost),
    )


def split_table(
    name: str, X: pd.DataFrame, y: pd.Series, costs: Mapping[Hashable, float], seed: int
) -> Problem:
    """Return a stratified 70/30 split into training and control, with duplicates on one side."""
    classes = sorted(y.unique().tolist())
    if len(classes) != 2:
        raise InputError(
            f"The target must have two classes, got {len(classes):,} in column "
            f"{quote_value(y.name)}. Choose another column with `target`."
        )
    if len(y) > MAX_SAMPLES:
        name = f"{MAX_SAMPLES:,} of the {len(y):,} rows of {name}"
        X, y = resample(X, y, replace=False, n_samples=MAX_SAMPLES, stratify=y, random_state=seed)
    minority_count = min(int((y == label).sum()) for label in classes)
    if minority_count < MIN_SAMPLES_PER_CLASS:
        raise InputError(
            f"Each class must have at least {MIN_SAMPLES_PER_CLASS} rows, got {minority_count} "
            f"for the minority class in {name}. Use a table with more rows of that class."
        )
    rng = np.random.default_rng(seed)
    class_indices = pd.factorize(y)[0]
    column_codes = [pd.factorize(column)[0] for _, column in X.items()]
    group_ids = compute_group_ids(column_codes, class_indices, None, rng)
    fold_ids = assign_folds(group_ids, class_indices, N_FOLDS, rng)
    is_control = fold_ids < np.ceil(N_CONTROL_FOLDS * (fold_ids.max() + 1) / N_FOLDS)
    splits = {
        "training": (X[~is_control], y[~is_control]),
        "control": (X[is_control], y[is_control]),
    }
    return Problem(name, splits, {label: costs.get(label, 1.0) for label in classes})
