"""The detection of identifiers: columns that name a row, or an entity with several rows.

A model that reads an identifier memorizes the training targets. The thresholds are heuristics,
checked on the simulations in tests/preprocessing/test_identifiers.py and on the TabArena tables.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from secateur.preprocessing.column_types import CategoricalValues, ColumnValues, take_rows

INDIVIDUAL = (
    "account|animal|applicant|borrower|client|cust|customer|debtor|donor|employee|household|"
    "individual|kunde|member|mouse|obligor|"
    "participant|passenger|patient|person|respondent|speaker|student|subject|"
    "subscriber|user"
)
RECORD = (
    "application|booking|case|claim|contract|entry|invoice|line|loan|obs|observation|order|policy|"
    "receipt|record|ref|reference|row|sample|serial|ticket|transaction"
)
# The patterns match a name's lower-case words, joined by spaces.
INDIVIDUAL_ID_NAME = re.compile(
    rf"(.* )?(({INDIVIDUAL}|{RECORD}) ?(id|key|no|nr|num|number|ref)|({INDIVIDUAL}) ?(code|name))"
)
IDENTIFIER_NAME = re.compile(
    r"(.* )?(id|identifier|key|no|nr|ref|pid|uid|uuid|guid)|(id|unnamed)( .*)?|index|idx|level 0|"
    rf"number|(.* )?({INDIVIDUAL}|{RECORD}) ?(id|key|no|nr|num|number|code|index|names?)|"
    rf"{INDIVIDUAL}|{RECORD}"
)
MEASUREMENT_NAME = re.compile(
    r"(.* )?(age|amount|angle|area|concentration|count|current|date|day|depth|distance|dose|"
    r"duration|force|frequency|height|hour|income|index|length|level|load|mass|minute|month|"
    r"percent|power|pressure|price|rate|score|second|size|speed|step|temp|temperature|time|value|"
    r"voltage|volume|week|weight|width|year|[a-z]|[ckm]m|kg)s?( .*)?"
)

MIN_DISTINCT_FRACTION = 0.9
MIN_TEXT_IDENTIFIER_ROWS = 10
MIN_RUNNING_NUMBER_ROWS = 50
MAX_RUNNING_NUMBER_RANGE = 2.1  # steps per row: still detected in a random half of the rows
# Successive spacings of a sorted sample differ by about their median, unlike a smooth curve's.
MIN_SPACING_IRREGULARITY = 0.5


class EntityThreshold(NamedTuple):
    min_entities: int
    # The target's intraclass correlation. Real categories, such as a car's model, often explain
    # most of a number, but many small ones rarely decide a class.
    min_class_correlation: float
    min_number_correlation: float
    # More rows per value than values, as for the states of a country, suggest a plain category.
    allows_large_groups: bool = False

    def is_met(self, sizes: np.ndarray, correlation: float, target: ColumnValues) -> bool:
        """Return whether a column's value counts `sizes` and the `correlation` pass."""
        repeated = sizes[sizes > 1]
        is_class = isinstance(target, CategoricalValues)
        return bool(
            len(repeated) >= self.min_entities
            and correlation
            >= (self.min_class_correlation if is_class else self.min_number_correlation)
            and (self.allows_large_groups or repeated.mean() <= len(repeated))
        )


# Indexed by the amount of evidence apart from the target: an identifier's name counts 1, an
# individual's 2, both 3, and another column that is nearly constant within each entity 1.
ENTITY_THRESHOLDS = (
    EntityThreshold(30, 0.5, 0.95),
    EntityThreshold(20, 0.4, 0.75),
    EntityThreshold(10, 0.35, 0.4, allows_large_groups=True),
    EntityThreshold(10, 0.15, 0.15, allows_large_groups=True),
)
SUSPECT_THRESHOLD = EntityThreshold(20, 0.3, 0.5)  # for a warning only
MIN_ATTRIBUTE_CORRELATION = 0.8
MAX_EXAMINED_ATTRIBUTES = 50
# Rows that would differ from the others of their entity if the values were independent of it.
MIN_EXPECTED_DISAGREEMENTS = 8
MIN_TIED_FRACTION = 0.5  # of the rows, for a measurement to reveal entities
# A measurement's neighbouring values have similar targets: this fraction of the variance, or less.
MAX_NEIGHBOUR_VARIANCE = 0.3


def _split_words(name: str) -> str:
    """Return "customer id" for "CustomerID" and "customer_id"."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", separated.casefold()))


def get_name_evidence(name: str) -> int:
    """Return 3 for a name such as "patient_id", 2 for "patient", 1 for "store_id", and else 0."""
    words = _split_words(name)
    if INDIVIDUAL_ID_NAME.fullmatch(words):
        return 3
    return 2 if re.fullmatch(INDIVIDUAL, words) else int(bool(IDENTIFIER_NAME.fullmatch(words)))


def is_row_identifier(name: str, values: ColumnValues, target: ColumnValues) -> bool:
    """Return whether a column of categories or numbers only names the rows."""
    if isinstance(values, CategoricalValues):
        counts = np.bincount(values.codes)[1:]
        is_unique = np.count_nonzero(counts) >= MIN_DISTINCT_FRACTION * counts.sum()
        return bool(is_unique and counts.sum() >= MIN_TEXT_IDENTIFIER_ROWS)
    is_observed = ~np.isnan(values)
    if not is_integral(values) or not is_observed.any():
        return False
    observed = values[is_observed]
    distinct = pd.unique(observed)
    if len(distinct) < MIN_DISTINCT_FRACTION * len(observed):
        return False
    if get_name_evidence(name):
        return True
    if MEASUREMENT_NAME.fullmatch(_split_words(name)) or not _is_running_number(distinct):
        return False
    sorted_values, first_rows = np.unique(observed, return_index=True)
    rows = np.flatnonzero(is_observed)[first_rows]
    return _is_sorted_target(take_rows(target, rows), sorted_values)


def is_integral(values: np.ndarray) -> bool:
    """Return whether every value is an integer or NaN."""
    return not (np.floor(values) < values).any()


def _is_running_number(distinct: np.ndarray) -> bool:
    if len(distinct) < MIN_RUNNING_NUMBER_ROWS:
        return False
    step = np.diff(np.sort(distinct)).min()
    return bool(np.ptp(distinct) < MAX_RUNNING_NUMBER_RANGE * step * len(distinct))


def _is_sorted_target(target: ColumnValues, row_numbers: np.ndarray) -> bool:
    """Return whether the rows were sorted by their target before they got `row_numbers`."""
    if isinstance(target, CategoricalValues):
        codes = target.codes
        return bool(np.count_nonzero(np.diff(codes)) < len(np.unique(codes)))
    spacings = np.diff(target) / np.diff(row_numbers)
    if (spacings < 0).any() and (spacings > 0).any():
        return False
    irregularity = np.median(np.abs(np.diff(spacings)))
    return bool(irregularity >= MIN_SPACING_IRREGULARITY * np.median(np.abs(spacings)))


def factorize_entities(values: ColumnValues) -> np.ndarray:
    """Return ids from 0 that are equal for equal values. Each missing value has its own."""
    if isinstance(values, CategoricalValues):
        values = np.where(values.codes == 0, np.nan, values.codes)
    ids, distinct = pd.factorize(values)
    is_missing = ids < 0
    ids[is_missing] = len(distinct) + np.arange(is_missing.sum())
    return ids


def is_entity_column(
    name: str, values: ColumnValues, target: IntraclassCorrelation, table: Sequence[ColumnValues]
) -> bool:
    """Return whether a column has many repeated values, each of which nearly fixes the target.

    `table` contains every column, including `values`.
    """
    ids = factorize_entities(values)
    sizes = np.bincount(ids)
    n_entities = int(np.count_nonzero(sizes > 1))
    evidence = get_name_evidence(name)
    if n_entities < ENTITY_THRESHOLDS[-1].min_entities:
        return False
    correlation = target(ids)

    def is_above_threshold(evidence: int) -> bool:
        threshold = ENTITY_THRESHOLDS[min(evidence, len(ENTITY_THRESHOLDS) - 1)]
        return threshold.is_met(sizes, correlation, target.values)

    if not is_above_threshold(evidence + 1):
        return False
    if not evidence and isinstance(values, np.ndarray):  # possibly a measurement
        has_few_ties = sizes[sizes > 1].sum() < MIN_TIED_FRACTION * len(ids)
        if has_few_ties or _is_smooth(values, target.values):
            return False
    return is_above_threshold(evidence) or any(
        IntraclassCorrelation(attribute)(ids) >= MIN_ATTRIBUTE_CORRELATION
        for attribute in table[:MAX_EXAMINED_ATTRIBUTES]
        if attribute is not values
    )


def is_suspected_entity_column(values: ColumnValues, target: IntraclassCorrelation) -> bool:
    """Return whether a column's many repeated values explain much of the target."""
    ids = factorize_entities(values)
    sizes = np.bincount(ids)
    return int(np.count_nonzero(sizes > 1)) >= SUSPECT_THRESHOLD.min_entities and (
        SUSPECT_THRESHOLD.is_met(sizes, target(ids), target.values)
    )


class IntraclassCorrelation:
    """Computes 1 - (variance within groups) / (total variance) of one variable, for any grouping.

    Numbers are ranked first, and the variance of categories is their Gini impurity.
    """

    def __init__(self, values: ColumnValues) -> None:
        self.values = values
        if isinstance(values, CategoricalValues):
            counts = np.bincount(values.codes)
        else:
            self._ranks = _rank_values(values)
            counts = np.bincount(self._ranks.astype(int))
        self._impurity = 1 - np.square(counts / counts.sum()).sum()

    def __call__(self, ids: np.ndarray) -> float:
        """Return the correlation within the groups of equal `ids`, or 0 if too few rows repeat."""
        sizes = np.bincount(ids)
        degrees_of_freedom = len(ids) - len(sizes)
        if self._impurity * degrees_of_freedom < MIN_EXPECTED_DISAGREEMENTS:
            return 0.0
        if isinstance(self.values, CategoricalValues):
            n_categories = len(self.values.categories)
            pairs, counts = np.unique(ids * n_categories + self.values.codes, return_counts=True)
            within_squares = len(ids) - (np.square(counts) / sizes[pairs // n_categories]).sum()
            return float(1 - within_squares / degrees_of_freedom / self._impurity)
        within_squares = np.square(self._ranks - (np.bincount(ids, self._ranks) / sizes)[ids]).sum()
        return float(1 - within_squares / degrees_of_freedom / self._ranks.var())


def _rank_values(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank(na_option="top").to_numpy()


def _is_smooth(values: np.ndarray, target: ColumnValues) -> bool:
    """Return whether rows with neighbouring values have similar targets, as for a measurement."""
    _, representatives = np.unique(values, return_index=True)
    if isinstance(target, CategoricalValues):
        codes = target.codes[representatives]
        variance = 1 - np.square(np.bincount(codes) / len(codes)).sum()
        neighbour_variance = np.mean(np.diff(codes) != 0)
    else:
        ranks = _rank_values(target[representatives])
        variance = ranks.var()
        neighbour_variance = np.square(np.diff(ranks)).mean() / 2
    return bool(neighbour_variance <= MAX_NEIGHBOUR_VARIANCE * variance)
