"""Recognize rows of totals and subtotals, by their labels and by their arithmetic."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secateur.data.parsing.layout import is_value_like
from secateur.data.parsing.numbers import parse_numbers, parse_plain_numbers
from secateur.preprocessing.text_cells import (
    Cells,
    DictionaryEncoded,
    combine_chunks,
    is_blank,
    match_pattern,
    to_mask,
    trim_cells,
)

_TOTAL_WORD = (
    "(sub-?|sous-|zwischen|gesamt|teil)?(totals?|totale|totaal|sum|summe|ergebnis)"
    "|gesamt|insgesamt|somme|suma|итого|итог|всего|[合小总總]?[计計]"
)
_TOTAL_LABEL = rf"(?i)^\s*(grand )?({_TOTAL_WORD})( général| general)?:?\s*$"
_SUBTOTAL_LABEL = r"(?i)^\s*(sub-? ?total|sous-total|zwischensumme|小[计計]):?\s*$"
# "North total", "Total (North)", "All".
_GROUP_TOTAL_LABEL = rf"(?i)(^|[\s(])({_TOTAL_WORD})($|[\s:)])|^(all|alle|overall)$"
_MEAN_LABEL = r"(?i)(average|avg\.?|mean|mittelwert|moyenne):?"
_GROUP_MEAN_LABEL = r"(?i)(^|[\s(])(average|avg|mean|mittelwert|moyenne)($|[\s:).])"

# Labels are searched for in the first columns and rows only, until one is found. That keeps large
# tables fast.
_MAX_LABEL_COLUMNS = 8
_MAX_SUMMED_COLUMNS = 20
_N_TRIAL_ROWS = 5000
# The evidence that a row without a label needs, chosen so that a match by chance is unlikely.
_MIN_FOOTER_SUMS = 2
_MIN_FOOTER_TERMS = 5
_MIN_SUBTOTAL_SUMS = 3
_MIN_GROUP_MEANS = 3
_GROUP_MEAN_TOLERANCE = 0.05  # in standard deviations of the column; allows for rounding
_SUM_TOLERANCE = 1e-3  # relative; allows for rounded terms
_MEAN_TOLERANCE = 0.02  # relative; a mean is often shown with few digits


def is_footer_total(columns: list[Cells], row: int, texts: dict[int, str]) -> bool:
    """Return whether `row`, with the non-blank cells `texts`, summarizes all rows above it."""
    is_value = is_value_like(list(texts.values()))
    word_indices = [index for index, value in zip(texts, is_value, strict=True) if not value]
    if len(word_indices) > 1 or len(texts) < 2:
        return False
    value_columns = [columns[index][: row + 1] for index in texts if index not in word_indices]
    if word_indices == [min(texts)]:  # a label precedes the values
        label = texts[min(texts)]
        if re.match(_TOTAL_LABEL, label):
            return not to_mask(pc.equal(trim_cells(columns[min(texts)][:row]), label)).any()
        if re.fullmatch(_MEAN_LABEL, label):
            return all(_is_last_value_mean(_parse_values(cells)) for cells in value_columns)
    n_sums = 0
    for cells in value_columns:
        values = parse_plain_numbers(cells, "," if "," in cells[-1].as_py() else ".")
        if values is None or np.count_nonzero(np.nan_to_num(values)) < _MIN_FOOTER_TERMS:
            continue
        if not np.isclose(np.nansum(values[:-1]), values[-1], rtol=_SUM_TOLERANCE, atol=0):
            return False
        n_sums += 1
    return n_sums >= _MIN_FOOTER_SUMS


def _is_last_value_mean(values: NDArray[np.float64]) -> bool:
    terms = values[:-1][np.isfinite(values[:-1])]
    return len(terms) > 2 and bool(np.isclose(values[-1], terms.mean(), rtol=_MEAN_TOLERANCE))


def _parse_values(cells: Cells) -> NDArray[np.float64]:
    if (values := parse_plain_numbers(cells, ".")) is not None:
        return values
    column = DictionaryEncoded.from_cells(trim_cells(cells))
    return column.expand_to_rows(parse_numbers(column, None, None).values, np.nan)


def find_subtotals(columns: list[Cells]) -> NDArray[np.bool_]:
    """Return the rows that contain the sums or the means of an adjacent group of rows.

    No label but "Subtotal" is enough alone, since "Total loss" can be a category.
    """
    n_rows = len(columns[0])
    if n_rows > _N_TRIAL_ROWS:
        last_row = [cells[-1:] for cells in columns]
        ends_with_label = _match_rows(last_row, _GROUP_TOTAL_LABEL).any()
        head = [cells[:_N_TRIAL_ROWS] for cells in columns]
        if not ends_with_label and not find_subtotals(head).any():
            return np.zeros(n_rows, bool)

    if (has_label := _match_rows(columns, _GROUP_TOTAL_LABEL)).any():
        values = list(map(_parse_values, columns[:_MAX_SUMMED_COLUMNS]))
        for is_candidate in (has_label, _match_rows(columns, _TOTAL_LABEL)):
            if _verify_sums(values, is_candidate, min_sums=1).any():
                return is_candidate
        if (is_subtotal := _match_rows(columns, _SUBTOTAL_LABEL)).any():
            return is_subtotal  # of averages, for example
    if (has_label := _match_rows(columns, _GROUP_MEAN_LABEL)).any() and _verify_means(
        columns[:_MAX_SUMMED_COLUMNS], has_label
    ):
        return has_label
    # SQL's ROLLUP leaves the group's name empty.
    has_blank_label = np.zeros(n_rows, bool)
    for cells in columns[:_MAX_LABEL_COLUMNS]:
        if cells.null_count < n_rows / 2 and parse_plain_numbers(cells[:20], ".") is None:
            has_blank_label |= is_blank(cells)
    if not has_blank_label.any():
        return has_blank_label
    values = [
        numbers
        for cells in columns[:_MAX_SUMMED_COLUMNS]
        if (numbers := parse_plain_numbers(cells, ".")) is not None
    ]
    return _verify_sums(values, has_blank_label, _MIN_SUBTOTAL_SUMS)


def _match_rows(columns: list[Cells], pattern: str) -> NDArray[np.bool_]:
    """Return the rows with a match in a label column. One call compiles the pattern once."""
    label_columns = [cells.cast(pa.large_string()) for cells in columns[:_MAX_LABEL_COLUMNS]]
    cells = pa.concat_arrays(list(map(combine_chunks, label_columns)))
    return match_pattern(cells, pattern).reshape(len(label_columns), -1).any(axis=0)


def _verify_means(columns: list[Cells], is_candidate: NDArray[np.bool_]) -> bool:
    """Return whether every number in the candidate rows is the mean of the group above it.

    This is stricter than for sums, because a record is often close to a mean.
    """
    rows = np.flatnonzero(is_candidate)
    sizes = np.diff(rows, prepend=-1) - 1
    if sizes[-1] == 0:  # the overall mean follows the last group's
        rows, sizes = rows[:-1], sizes[:-1]
    if (sizes < 2).any():
        return False
    n_means = 0
    for values in map(_parse_values, columns):
        is_term = ~is_candidate & np.isfinite(values)
        if not (is_filled := np.isfinite(values[rows])).any() or not is_term.any():
            continue
        sums = np.diff(np.cumsum(np.where(is_term, values, 0))[rows], prepend=0)
        counts = np.diff(np.cumsum(is_term)[rows], prepend=0)
        errors = np.abs(values[rows] - sums / np.maximum(counts, 1))[is_filled]
        if np.ptp(values[is_term]) == 0:  # a constant column is no evidence
            continue
        if (errors > _GROUP_MEAN_TOLERANCE * values[is_term].std()).any():
            return False
        n_means += len(errors)
    return n_means >= _MIN_GROUP_MEANS


def _verify_sums(
    columns: list[NDArray[np.float64]], is_candidate: NDArray[np.bool_], min_sums: int
) -> NDArray[np.bool_]:
    """Return the candidate rows that are subtotals, provided that most of them are."""
    for step in (1, -1):  # subtotals below their groups, then above them
        rows = np.flatnonzero(is_candidate[::step])
        is_subtotal = np.diff(rows, prepend=-1) == 1  # adjacent to another: a higher-level total
        n_groups = np.count_nonzero(~is_subtotal)
        n_sums = 0
        for values in columns:
            terms = np.where(is_candidate | ~np.isfinite(values), 0, values)[::step]
            sums = np.diff(np.cumsum(terms)[rows], prepend=0)
            n_terms = np.diff(np.cumsum(terms != 0)[rows], prepend=0)
            is_sum = np.isclose(values[::step][rows], sums, rtol=_SUM_TOLERANCE, atol=0)
            n_nontrivial = np.count_nonzero(is_sum & (n_terms > 1))
            if 2 * n_nontrivial > n_groups:
                n_sums += int(n_nontrivial)
                is_subtotal |= is_sum
        if n_sums >= min_sums:
            result = np.zeros_like(is_candidate)
            result[::step][rows] = is_subtotal
            return result
    return np.zeros_like(is_candidate)
