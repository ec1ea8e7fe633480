"""The three column types, and the conversion of a pandas column to each.

Numbers are float64, with NaN for a missing value. Dates are days since 1970 in the same form.
Categories are text, with "" for a missing value.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from secateur.preprocessing.categories import PADDING, VALUE_MISSING_TOKENS, infer_categories
from secateur.preprocessing.dates import SECONDS_PER_DAY, SERIAL_OF_1970, parse_dates
from secateur.preprocessing.text_format import (
    MAX_MISREAD_INTEGER,
    TextFormat,
    get_recorded_text_formats,
)
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value

type ColumnType = Literal["number", "date", "category"]

# Text with at most this fraction of unparsable distinct values is numeric or a date.
MAX_UNPARSABLE_FRACTION = 0.05
# Parsing is skipped if a sample of the distinct texts is mostly unparsable.
TYPE_SAMPLE_SIZE = 1000
MAX_SAMPLE_UNPARSABLE = 0.5
ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d([ T]\d|$)"
DAY_MONTH_PATTERN = r"\d\d?[./-] ?\d\d?[./-]"  # in either order of day and month
CENSORING_MARK = r"^(?:[<>]=?|[≤≥])\s*|\s*\+$"  # as in ">60", "<= 5" and "90+"
# Heuristic counts of distinct exact values, for `is_censored_number_column`.
MIN_EXACT_VALUES = 3
MIN_EXACT_VALUES_WITH_TIES = 10
BOOLEAN_NUMBERS = {"true": "1", "false": "0"}
DEFAULT_TEXT_FORMAT = TextFormat()


class CategoricalValues(NamedTuple):
    codes: np.ndarray  # for each row, an index into `categories`
    categories: list[str]  # unique and sorted, so that "" is the first


type ColumnValues = np.ndarray | CategoricalValues


class TrainingColumn(NamedTuple):
    values: ColumnValues
    spellings: dict[str, str]  # the texts that differ from their category
    messages: list[str]  # each continues 'Column "name" '


def take_rows(values: ColumnValues, rows: np.ndarray | slice) -> ColumnValues:
    """Return the selected rows of a converted column."""
    if isinstance(values, CategoricalValues):
        return CategoricalValues(values.codes[rows], values.categories)
    return values[rows]


def get_array(values: ColumnValues) -> np.ndarray:
    """Return a converted column as numbers that are equal where its values are."""
    return values.codes if isinstance(values, CategoricalValues) else values


def count_missing(values: ColumnValues) -> int:
    """Return the number of missing values in a converted column."""
    is_missing = values.codes == 0 if isinstance(values, CategoricalValues) else np.isnan(values)
    return int(np.count_nonzero(is_missing))


def format_date(days: float) -> str:
    """Return the ISO date of the day that contains `days` since 1970."""
    return str(np.datetime64(int(np.floor(days)), "D"))


def infer_column_type(column: pd.Series) -> ColumnType:
    """Return a training column's type. Text is parsed if it contains numbers or ISO dates."""
    column = _standardize_dtype(column)
    if types.is_bool_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_complex_dtype(column):
        raise InputError(
            f"Complex data not supported: convert column {quote_value(column.name)} to floats."
        )
    if types.is_datetime64_any_dtype(column):
        return "date"
    if types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column):
        return "number"
    texts = _factorize_text(column)[1].dropna()
    sample = texts.iloc[:: max(1, len(texts) // TYPE_SAMPLE_SIZE)]
    if len(sample) < len(texts) and _infer_text_type(sample, MAX_SAMPLE_UNPARSABLE) == "category":
        return "category"
    return _infer_text_type(texts, MAX_UNPARSABLE_FRACTION)


def _infer_text_type(texts: pd.Series, max_unparsable_fraction: float) -> ColumnType:
    if texts.empty:
        return "category"
    numbers = _parse_numbers(texts)
    is_number = ~np.isnan(numbers) & ~texts.str.lower().isin(BOOLEAN_NUMBERS).to_numpy()
    is_bound = is_number & texts.str.contains(CENSORING_MARK).to_numpy()
    if not is_censored_number_column(numbers[is_number & ~is_bound], numbers[is_bound]):
        is_number &= ~is_bound
    if np.mean(~is_number) <= max_unparsable_fraction:
        return "number"  # the conversion reports any unparsable value
    is_date = texts.str.match(ISO_DATE_PATTERN).mean() >= 1 - max_unparsable_fraction
    return "date" if is_date else "category"


def is_censored_number_column(exact_values: np.ndarray, bounds: np.ndarray) -> bool:
    """Return whether texts such as ">60" are numbers, given a column's distinct values.

    Otherwise they are categories, as in "<=50K", ">50K" or in 1, 2, 3, ">3".
    """
    if len(exact_values) < MIN_EXACT_VALUES or len(exact_values) <= len(bounds):
        return False
    has_ties = np.isin(bounds, exact_values).any()
    return len(exact_values) >= MIN_EXACT_VALUES_WITH_TIES or not has_ties


def convert_training_column(column: pd.Series, column_type: ColumnType) -> TrainingColumn:
    """Convert `column`, deciding from its contents which texts are one category."""
    column = _standardize_dtype(column)
    if column_type != "category":
        values = convert_numeric_column(column, column_type)
        return TrainingColumn(values, {}, _describe_censored_values(column, column_type))
    codes, texts = _factorize_categories(column)
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:].tolist()
    categories, messages = infer_categories(
        texts, counts, declared=isinstance(column.dtype, pd.CategoricalDtype)
    )
    spellings = {text: name for text, name in zip(texts, categories, strict=True) if text != name}
    return TrainingColumn(_make_categorical_values(codes, categories), spellings, messages)


def convert_categorical_column(
    column: pd.Series, match_text: Callable[[str], str]
) -> CategoricalValues:
    """Return `column` with `match_text` applied to each distinct value."""
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) < len(column):
        codes = column.cat.codes.to_numpy()  # faster than factorizing, but keeps unused categories
        texts = list(map(_convert_to_text, column.dtype.categories.tolist()))
    else:
        codes, texts = _factorize_categories(column)
    return _make_categorical_values(codes, list(map(match_text, texts)), match_text(""))


def convert_numeric_column(
    column: pd.Series,
    column_type: ColumnType,
    text_format: TextFormat = DEFAULT_TEXT_FORMAT,
    allow_censored: bool = True,
) -> np.ndarray:
    """Return numbers or dates as float64, or raise `InputError` naming an invalid value."""
    column = _standardize_dtype(column)
    if column_type == "date" and types.is_datetime64_any_dtype(column):
        return _convert_to_days(column)
    if column_type == "number" and types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(seconds=1)
    if column_type == "number" and types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        if text_format.missing_spellings:
            values = np.where(np.isin(values, text_format.missing_numbers), np.nan, values)
    else:
        values = _parse_text(column, column_type, text_format, allow_censored)
    if np.isinf(values).any():
        raise InputError(
            f"Column {quote_value(column.name)} contains infinity, first in row "
            f"{np.isinf(values).argmax() + 1}. Replace it with a finite number or NaN."
        )
    if text_format.has_dotted_integers and types.infer_dtype(column) != "string":
        _check_thousands_parsed(column, values)
    return values


def _check_thousands_parsed(column: pd.Series, values: np.ndarray) -> None:
    """Reject the floats that a loader makes of integers such as 4.825, which means 4825."""
    fractions = values[(np.abs(values) < MAX_MISREAD_INTEGER) & (values % 1 > 0)]
    recorded_formats = get_recorded_text_formats(column).values()
    if len(fractions) and not any(recorded.decimal == "," for recorded in recorded_formats):
        raise InputError(
            f"Column {quote_value(column.name)} was trained on integers with points as thousands "
            f"separators, got the number {fractions[0]:g}. Load the column as text, or with "
            'read_table or pd.read_csv(thousands=".", decimal=","). Round a true fraction.'
        )


def _standardize_dtype(column: pd.Series) -> pd.Series:
    """Return Arrow-backed, period and boxed values in the NumPy-backed dtype of equal meaning."""
    if isinstance(column.dtype, pd.ArrowDtype):
        if column.dtype.type is list or column.dtype.type is dict:
            raise InputError(
                f"Column {quote_value(column.name)} contains lists or records. Flatten or drop it."
            )
        converted = column.array.__arrow_array__().to_pandas(date_as_object=False)
        column = converted.rename(column.name)
    if column.dtype == object and types.infer_dtype(column) in ("timedelta", "period"):
        column = pd.Series(pd.array(column.tolist()), name=column.name)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return column


def _factorize_categories(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, -1 if it is missing, and the distinct values as text."""
    codes, uniques = pd.factorize(column)
    return codes, list(map(_convert_to_text, uniques.tolist()))


def _convert_to_text(value: object) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def _make_categorical_values(
    codes: np.ndarray, categories: Sequence[str], missing_category: str = ""
) -> CategoricalValues:
    """Return sorted unique categories, given the category of each code."""
    categories = [*categories, missing_category]  # for code -1
    indices = {category: index for index, category in enumerate(sorted({"", *categories}))}
    new_codes = np.array([indices[category] for category in categories], np.int32)
    return CategoricalValues(new_codes[codes], list(indices))


def _factorize_text(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each row's code, and the distinct values as text, with NaN for missing tokens."""
    codes, uniques = pd.factorize(column)
    texts = pd.Series(uniques).astype(str).str.strip(PADDING)
    return codes, texts.mask(texts.str.lower().isin(VALUE_MISSING_TOKENS))


def _parse_numbers(texts: pd.Series) -> np.ndarray:
    """Return NaN for an unparsable text. A boolean is 0 or 1."""
    texts = texts.str.replace(CENSORING_MARK, "", regex=True).str.lower()
    numbers = pd.to_numeric(texts.replace(BOOLEAN_NUMBERS), errors="coerce")
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _parse_dates(texts: pd.Series, text_format: TextFormat) -> np.ndarray:
    """Return NaN for an unparsable text."""
    texts = texts.str.removesuffix(".0")  # 20240131 in a column of floats
    days = _convert_to_days(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True))
    if text_format.is_serial_date:
        serials = _parse_numbers(texts)
        seconds = np.round((serials - SERIAL_OF_1970) * SECONDS_PER_DAY)
        days = np.where(np.isnan(serials), days, seconds / SECONDS_PER_DAY)
    is_remaining = np.isnan(days) & texts.notna().to_numpy()
    if text_format.day_first is None:  # a row's date must not depend on the other rows
        is_remaining &= ~texts.str.match(DAY_MONTH_PATTERN, na=False).to_numpy()
    if is_remaining.any():
        remaining = pa.array(texts[is_remaining].tolist(), pa.string())
        dates = parse_dates(remaining, text_format.day_first, None).values
        days[is_remaining] = _convert_to_days(pd.Series(dates))
    return days


def _parse_text(
    column: pd.Series, column_type: ColumnType, text_format: TextFormat, allow_censored: bool
) -> np.ndarray:
    codes, texts = _factorize_text(column)
    texts = texts.mask(texts.isin([text.strip(PADDING) for text in text_format.missing_spellings]))
    if column_type == "date":
        values = _parse_dates(texts, text_format)
    elif text_format != DEFAULT_TEXT_FORMAT and types.infer_dtype(column) == "string":
        values = texts.map(text_format.parse_number, na_action="ignore").to_numpy(np.float64)
    else:
        values = _parse_numbers(texts)
    is_unparsable = np.isnan(values) & texts.notna()
    if not allow_censored:
        is_unparsable |= texts.str.contains(CENSORING_MARK, na=False)
    if len(unparsable := texts[is_unparsable]):
        fix = 'Correct that value, or train with the column converted by astype("category").'
        if column_type == "date":
            fix = "Write it like 2024-01-31, or convert the column with pd.to_datetime."
        raise InputError(
            f"Column {quote_value(column.name)} must contain {column_type}s, got "
            f"{quote_value(unparsable.iloc[0])}. {fix}"
        )
    return np.append(values, np.nan)[codes]


def _describe_censored_values(column: pd.Series, column_type: ColumnType) -> list[str]:
    if column_type != "number" or column.dtype.kind not in "OUT":
        return []
    texts = _factorize_text(column)[1].dropna()
    censored = texts[texts.str.contains(CENSORING_MARK)]
    return [
        f"contains censored values, such as {quote_value(text)}, which are read as their bounds."
        for text in censored[:1]
    ]


def _convert_to_days(dates: pd.Series) -> np.ndarray:
    """Return days since 1970-01-01, in UTC if `dates` has a time zone."""
    index = pd.DatetimeIndex(dates)
    timestamps = (index.tz_convert(None) if index.tz else index).to_numpy("datetime64[us]")
    return (timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
