"""Target encoding: each category's mean target, shrunk toward the overall mean and cross-fitted."""

import numpy as np

from secateur.preprocessing.column_types import CategoricalValues

# Under the null hypothesis, the between-category sum of squares is chi-squared with variance 2 df.
# A column is encoded only if it exceeds its expectation by this many standard deviations.
MIN_Z_SCORE = 3
# An encoding must not disclose an individual's outcome. One row's is never stored. If the category
# explains over a third of the variance, the mean of a few rows predicts each of them, and the usual
# minimum cell size of statistical disclosure control applies. Applying that to every column costs
# 0.02 AUC on Amazon_employee_access.
MIN_CATEGORY_ROWS = 2
MIN_PREDICTIVE_CATEGORY_ROWS = 5
MAX_PREDICTIVE_SHRINKAGE = 2  # within- over between-category variance
MIN_VARIANCE = 1e-12  # avoids a division by zero when the categories determine the target


def fit_target_encoding(
    values: CategoricalValues, is_encoded: np.ndarray, target: np.ndarray, fold_ids: np.ndarray
) -> tuple[dict[str, float], np.ndarray]:
    """Return the encoding of each category in the mask `is_encoded`, and of each training row.

    A row's encoding is computed from the other folds only. Otherwise it would leak the row's own
    target, and the network would overestimate its value. A rare category is encoded as 0, like an
    unseen one.
    """
    n_categories = len(values.categories)
    row_mask = is_encoded[values.codes]
    cross_fitted = np.zeros(len(target))
    if len(np.unique(fold_ids[row_mask])) < 2:
        return {}, cross_fitted
    centered_target = target[row_mask] - target[row_mask].mean()
    shrinkage = _estimate_shrinkage(values.codes[row_mask], centered_target, n_categories)
    is_predictive = shrinkage < MAX_PREDICTIVE_SHRINKAGE
    min_rows = MIN_PREDICTIVE_CATEGORY_ROWS if is_predictive else MIN_CATEGORY_ROWS
    row_mask &= np.bincount(values.codes)[values.codes] >= min_rows
    if len(np.unique(fold_ids[row_mask])) < 2:
        return {}, cross_fitted

    def compute_shrunk_means(rows: np.ndarray) -> np.ndarray:
        sums = np.bincount(values.codes[rows], target[rows] - target[rows].mean(), n_categories)
        return sums / (np.bincount(values.codes[rows], minlength=n_categories) + shrinkage)

    for fold_id in np.unique(fold_ids):
        in_fold = fold_ids == fold_id
        cross_fitted[in_fold] = compute_shrunk_means(row_mask & ~in_fold)[values.codes[in_fold]]
    means = zip(values.categories, compute_shrunk_means(row_mask).tolist(), strict=True)
    return {category: mean for category, mean in means if mean}, cross_fitted


def _estimate_shrinkage(codes: np.ndarray, centered_target: np.ndarray, n_categories: int) -> float:
    """Return the ratio of within- to between-category variance, by one-way ANOVA.

    The result is infinite if the category means do not differ significantly.
    """
    counts = np.bincount(codes, minlength=n_categories)
    sums = np.bincount(codes, centered_target, n_categories)
    between_df = int(np.count_nonzero(counts)) - 1
    within_df = max(len(codes) - between_df - 1, 1)
    between_squares = float((sums**2 / np.maximum(counts, 1)).sum())
    within_squares = max(float(centered_target @ centered_target) - between_squares, 0)
    within_variance = within_squares / within_df + MIN_VARIANCE
    excess = between_squares / within_variance - between_df
    return len(codes) / excess if excess > MIN_Z_SCORE * np.sqrt(2 * between_df) else np.inf
