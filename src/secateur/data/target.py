"""Conversion of a file's target column to class labels or numbers."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from secateur.preprocessing.categories import format_category
from secateur.preprocessing.targets import MAX_CLASSES
from secateur.preprocessing.task import infer_task
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list, quote_value

MAX_LISTED_CLASSES = 6
MAX_CODE_LIKE_VALUES = 30  # an integer target with no more values may be meant as class labels
_INT64_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")


def convert_target(column: pd.Series, force_classes: bool = False) -> tuple[pd.Series, bool]:
    """Return the target and whether it contains class labels. `column` has no missing values.

    Class labels are integers if every label is one, and otherwise text.
    """
    name = quote_value(column.name)
    if column.dtype.kind == "M":
        raise InputError(
            f"The target {name} contains dates: choose another target, or list it in "
            "`categorical` to predict each date as a class."
        )
    codes, values = pd.factorize(column)
    if len(values) < 2:
        raise InputError(
            f"The target {name} is {quote_value(format_category(str(values[0])))} in every row: "
            "choose another target, or add rows with other values."
        )
    if not force_classes and infer_task(column) == "regression":
        return column, False
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The target {name} has {len(values):,} classes and the limit is {MAX_CLASSES:,}: "
            "choose another target, or merge its rare classes."
        )
    labels = (
        list(map(str, values))
        if column.dtype == "category"
        else list(map_categories_to_classes(values))
    )
    if all(map(_INT64_PATTERN.fullmatch, labels)):
        classes = np.array([int(label) for label in labels])
    else:
        classes = np.array(labels, object)
    return pd.Series(classes[codes], column.index, name=column.name), True


def map_categories_to_classes(classes: Iterable[Hashable]) -> dict[str, Hashable]:
    """Return each class under the category that the table reader gives it."""
    return {
        label if isinstance(label, str) else format_category(str(label)): label for label in classes
    }


def match_classes(column: pd.Series, classes: Iterable[Hashable], file_name: str) -> pd.Series:
    """Return a categorical column of a later file as the training `classes`."""
    labels = map_categories_to_classes(classes)
    if unknown := [name for name in column.unique() if name not in labels]:
        raise InputError(
            f"{file_name} has {format_list(unknown)} in its target, but the training rows do not: "
            f"use {format_list(list(labels))}, or remove those rows."
        )
    return column.astype(object).map(labels)


def describe_target(y: pd.Series, is_classification: bool) -> str:
    """Return a sentence with the target's classes or range."""
    subject = f"The target {quote_value(y.name)}"
    if is_classification:
        counts = y.value_counts()
        listed = counts.head(MAX_LISTED_CLASSES).items()
        classes = ", ".join(f"{quote_value(label)} ({count:,})" for label, count in listed)
        ellipsis = ", …" if len(counts) > MAX_LISTED_CLASSES else ""
        return f"{subject} has {len(counts):,} classes: {classes}{ellipsis}."
    description = f"{subject} is numeric, from {y.min():g} to {y.max():g}."
    if y.nunique() <= MAX_CODE_LIKE_VALUES and (y % 1 == 0).all():
        return f"{description} If its values are class labels, list it in `categorical`."
    return description
