"""Forward validation, and the test for whether a date column calls for it."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from secateur.preprocessing.splitting import Fold

# Each fold trains up to one of these quantiles of time, and validates on the next third of rows.
# Tuned on simulated random walks and trends: with four disjoint horizons of 15%, a trend's score on
# later data was overestimated in half of the seeds.
ORIGIN_QUANTILES = np.linspace(1 / 3, 2 / 3, 4)
HORIZON_FRACTION = 1 / 3

# Rows share their target if its autocorrelation in date order is both material and significant.
# An autocorrelation of 0.03 lets the date alone reach an AUC of about 0.6 in shuffled folds.
MIN_AUTOCORRELATION = 0.03
MIN_Z_SCORE = 3.5  # one-sided p = 0.0002 for each window and column
LAG_WINDOWS = (1, 5, 25)  # short lags detect brief regimes; long windows detect weak, slow drift
MIN_PRESENT_FRACTION = 0.9  # a date that many rows lack does not order the table
MAX_TESTED_CLASSES = 10
# A date of birth measures age, and says nothing about when a row was observed.
_BIRTH_DATE_NAME = re.compile(r"(?i)birth|(?<![a-z])(dob|born)(?![a-z])")


def make_forward_folds(
    times: np.ndarray, group_ids: np.ndarray, classes: np.ndarray | None
) -> list[Fold]:
    """Return rolling-origin folds, which each train on earlier rows and validate on later ones.

    The horizons overlap, and a row validates in one of those that contain it, at random. A row with
    a missing time is in no fold. A group that spans an origin is used on one side only. Folds with
    fewer than two training classes are omitted.
    """
    observed = times[~np.isnan(times)]
    distinct = np.unique(observed)
    if len(distinct) < 2:
        return []
    origins = np.minimum(np.quantile(observed, ORIGIN_QUANTILES, method="lower"), distinct[-2])
    origins, first_indices = np.unique(origins, return_index=True)
    ends = np.quantile(observed, ORIGIN_QUANTILES[first_indices] + HORIZON_FRACTION)
    # With tied times, a horizon extends to the next origin, so that no later row is left out.
    ends = np.maximum(ends, [*origins[1:], distinct[-1]])
    is_in_horizon = (times[:, None] > origins) & (times[:, None] <= ends)
    priorities = is_in_horizon * (1 + np.random.default_rng(0).random(is_in_horizon.shape))
    fold_ids = np.where(is_in_horizon.any(axis=1), priorities.argmax(axis=1), -1)
    folds = []
    for fold_id, origin in enumerate(origins):
        train_mask = times <= origin
        validation_mask = fold_ids == fold_id
        shared_groups = np.intersect1d(group_ids[train_mask], group_ids[validation_mask])
        validation_groups = shared_groups[fold_id :: len(ORIGIN_QUANTILES)]
        train_mask &= ~np.isin(group_ids, validation_groups)
        validation_mask &= ~np.isin(group_ids, group_ids[train_mask])
        has_classes = classes is None or len(np.unique(classes[train_mask])) > 1
        if has_classes and train_mask.any() and validation_mask.any():
            folds.append(Fold(train_mask, validation_mask))
    return folds


def find_time_column(
    dates: Mapping[str, np.ndarray], y: np.ndarray, is_classification: bool, group_ids: np.ndarray
) -> str | None:
    """Return the date column in whose order neighboring rows share their target most, if any."""
    if not dates:
        return None
    if is_classification:
        frequent_classes = np.argsort(-np.bincount(y), kind="stable")[:MAX_TESTED_CLASSES]
        signals = np.equal.outer(y, frequent_classes).astype(float)
    else:
        signals = pd.Series(y).rank().to_numpy()[:, None]
    autocorrelations = {
        name: _compute_autocorrelation(times, signals, group_ids)
        for name, times in dates.items()
        if np.mean(~np.isnan(times)) >= MIN_PRESENT_FRACTION and not _BIRTH_DATE_NAME.search(name)
    }
    best = max(autocorrelations, key=autocorrelations.__getitem__, default=None)
    return best if best is not None and autocorrelations[best] >= MIN_AUTOCORRELATION else None


def _compute_autocorrelation(
    times: np.ndarray, signals: np.ndarray, group_ids: np.ndarray
) -> float:
    """Return the largest significant mean autocorrelation over `LAG_WINDOWS`, or 0."""
    # One random row per group, since grouped folds already separate the rest. The shuffle also
    # keeps the file's order from breaking ties in time.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(times)))
    rows = rows[np.sort(np.unique(group_ids[rows], return_index=True)[1])]
    rows = rows[np.argsort(times[rows], kind="stable")]
    centered = signals[rows] - signals[rows].mean(axis=0)
    if not (total := np.vdot(centered, centered)):
        return 0.0
    lags = range(1, max(LAG_WINDOWS) + 1)
    by_lag = np.array([np.vdot(centered[lag:], centered[:-lag]) / total for lag in lags])
    means = {window: float(by_lag[:window].mean()) for window in LAG_WINDOWS}
    return max(
        (
            mean
            for window, mean in means.items()
            if mean * np.sqrt(window * len(rows)) > MIN_Z_SCORE
        ),
        default=0.0,
    )
