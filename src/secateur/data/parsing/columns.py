"""Parse one column of cells as numbers, dates or categories."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from secateur.data.options import DecimalSeparator, MessageCallback, ReadOptions
from secateur.data.parsing import numbers
from secateur.preprocessing import dates
from secateur.preprocessing.categories import (
    PADDING,
    VALUE_MISSING_TOKENS,
    infer_categories,
    match_categories,
)
from secateur.preprocessing.column_types import ColumnType
from secateur.preprocessing.encoder import ColumnSchema
from secateur.preprocessing.text_cells import (
    Cells,
    DictionaryEncoded,
    mask_tokens,
    match_pattern,
    sample_evenly,
    to_mask,
)
from secateur.preprocessing.text_format import TextFormat
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_count, quote_value

# A column whose sample has fewer numbers or dates than this is categorical, with no full parse.
_MIN_PARSABLE_FRACTION = 0.2
# Unparsable cells become missing values if there is at most one per this many parsed cells, or if
# they are a few placeholder words among many distinct values. Chosen by judgment.
_MIN_PARSED_PER_UNPARSABLE = 20
_MAX_PLACEHOLDERS = 2
_MIN_DISTINCT_VALUES_FOR_PLACEHOLDERS = 21
# Among few distinct numbers, a text that recurs is one more code, as in 1, 2, 3, U.
_MAX_DISTINCT_CODES = 10
_MIN_ROWS_PER_CODE = 3
_MAX_EXACT_INTEGER = 2**53  # in float64
_MAX_MISSING_SPELLINGS = 100  # recorded per column, since a model file stores them


@dataclass(frozen=True)
class ParsedColumn:
    """A column's values, and how the file spelled them, which a model stores for its exports."""

    values: NDArray | pd.Categorical
    text_format: TextFormat = field(default_factory=TextFormat)
    spellings: dict[str, str] = field(default_factory=dict)  # texts that differ from their category


@dataclass(frozen=True)
class ColumnParser:
    """Parses the columns of one file, with defaults inferred from the whole file."""

    options: ReadOptions
    on_message: MessageCallback
    inferred_decimal: DecimalSeparator | None  # required by the file's cells
    fallback_decimal: DecimalSeparator | None  # of the file's format, or of the training file
    default_day_first: bool | None
    period_day_first: bool = True  # the default for dates such as 01.02.2024
    allow_annotations: bool = True  # censoring marks and footnote marks on numbers

    @property
    def default_decimal(self) -> DecimalSeparator | None:
        return self.inferred_decimal or self.fallback_decimal

    def apply_schema(self, schema: ColumnSchema) -> ColumnParser:
        """Return a parser that defaults to the text format of a model's training column."""
        text_format = schema.text_format
        decimal = self.fallback_decimal
        # A stored "." without thousands separators may be only the default, as for a DataFrame.
        if text_format.has_ambiguous_separator or (decimal is None and text_format.decimal == ","):
            decimal = text_format.decimal
        day_first = self.default_day_first
        return replace(
            self,
            options=replace(self.options, gaps=self.options.gaps + text_format.missing_spellings),
            fallback_decimal=decimal,
            default_day_first=text_format.day_first if day_first is None else day_first,
            period_day_first=text_format.day_first is not False,
            allow_annotations=not schema.is_casefolded,  # format 1 read such cells as missing
        )

    def parse_column(
        self,
        location: str,
        cells: Cells,
        column_type: ColumnType | None,
        known_categories: Collection[str] = (),
    ) -> ParsedColumn:
        """Return a column of type `column_type`, or of the inferred type if that is None.

        `location` names the column and its file, at the start of each message.
        """
        if is_declared := pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
            column_type = column_type or "category"
        if pa.types.is_nested(cells.type):
            raise InputError(
                f"{location} contains lists or records: flatten it, or exclude it with `drop`."
            )

        column = None
        if column_type != "category":
            column = self._parse_values(location, cells, column_type)
        if column is None:
            texts = cast_to_text(cells, location)
            column = self._parse_categories(location, texts, known_categories, is_declared)
        return column

    @property
    def _custom_missing_tokens(self) -> set[str]:
        return {token.strip().lower() for token in self.options.gaps}

    def _parse_categories(
        self, location: str, cells: Cells, known_categories: Collection[str], is_declared: bool
    ) -> ParsedColumn:
        column = DictionaryEncoded.from_cells(cells)
        raw_texts = texts = column.texts.to_pylist()
        if tokens := self._custom_missing_tokens:
            texts = ["" if text.strip(PADDING).lower() in tokens else text for text in texts]
        if known_categories:
            labels = match_categories(texts, known_categories)
        else:
            labels, messages = infer_categories(texts, column.counts.tolist(), is_declared)
            for message in messages:
                self.on_message(f"{location} {message}")
        names = sorted(sorted(set(labels) - {""}), key=str.casefold)
        code_by_name = {"": -1} | {name: code for code, name in enumerate(names)}
        codes = column.expand_to_rows(np.array(list(map(code_by_name.get, labels)), np.int32), -1)
        categories = pd.Index(names, dtype="str")
        spellings = {
            text: label for text, label in zip(raw_texts, labels, strict=True) if text != label
        }
        return ParsedColumn(
            pd.Categorical.from_codes(codes, categories, validate=False), spellings=spellings
        )

    def _parse_values(
        self, location: str, cells: Cells, column_type: ColumnType | None
    ) -> ParsedColumn | None:
        """Return the column as numbers or dates, or None if it is categorical."""
        if (values := _convert_native(cells)) is not None:
            text_format = TextFormat()
        else:
            texts = cells = cast_to_text(cells, location)
            if tokens := self._custom_missing_tokens:
                texts = mask_tokens(cells, tokens)
            if (column := self._parse_text(location, texts, column_type)) is None:
                return None
            values, text_format = column.values, column.text_format
        if column_type is None and _has_long_integers(cells, values):
            return None
        if values.dtype.kind == "f":
            values, is_serial_date = self._convert_numbers(location, values, column_type)
            text_format = replace(text_format, is_serial_date=is_serial_date)
        elif column_type == "number":
            raise InputError(f"{location} must contain numbers, got dates: check the column.")
        missing_spellings = {*self.options.gaps, *_find_missing_spellings(cells, values)}
        text_format = replace(text_format, missing_spellings=tuple(sorted(missing_spellings)))
        # Arrow's buffers are read-only.
        return ParsedColumn(np.require(values, requirements="W"), text_format)

    def _convert_numbers(
        self, location: str, values: NDArray[np.float64], column_type: ColumnType | None
    ) -> tuple[NDArray, bool]:
        """Apply numeric missing-value tokens, and convert numbers that encode dates.

        The second result is whether they were spreadsheet serial dates.
        """
        if self.options.gaps:
            sentinels = pd.to_numeric(pd.Series(self.options.gaps), errors="coerce")
            values = np.where(np.isin(values, sentinels), np.nan, values)
        if (is_infinite := np.isinf(values)).any():
            row = int(is_infinite.argmax())
            raise InputError(
                f"{location} has an infinite number in data row {row + 1:,}: correct it, "
                f"or set `gaps` to {values[row]} to read it as missing."
            )
        if column_type == "number":
            return values, False
        if (compact_dates := dates.parse_compact_dates(values)) is not None:
            return compact_dates, False
        if column_type is None:
            if dates.is_serial_date_like(values):
                self.on_message(
                    f"{location} was read as numbers. If they are spreadsheet serial dates, in "
                    "which 45292 is 2024-01-01, name the column in `dates`."
                )
            return values, False
        if np.isnan(values).all():
            return np.full(len(values), "NaT", dates.DATE_DTYPE), False
        if (serial_dates := dates.parse_serial_dates(values)) is None:
            raise InputError(
                f"{location} must contain dates, got numbers: write them like 2024-01-31."
            )
        self.on_message(
            f"{location} was read as spreadsheet serial dates, in which 45292 is 2024-01-01."
        )
        return serial_dates, True

    def _parse_text(
        self, location: str, cells: Cells, column_type: ColumnType | None
    ) -> ParsedColumn | None:
        """Return text as numbers or dates, or None if the column is categorical."""
        decimal = self.options.decimal or self.default_decimal
        if (values := numbers.parse_plain_numbers(cells, decimal)) is not None:
            # In a column with no number, "none" and "unknown" are categories.
            if column_type is None and np.isnan(values).all():
                texts = pc.unique(cells).drop_null().to_pylist()
                if any(match_categories(texts, ())):
                    return None
            return ParsedColumn(values, TextFormat(decimal=decimal or "."))

        sample = DictionaryEncoded.from_cells(
            mask_tokens(sample_evenly(cells), VALUE_MISSING_TOKENS)
        )
        sample_texts = sample.normalize_texts()
        if (
            column_type is None
            and len(sample_texts)
            and not match_pattern(sample_texts, r"\d").any()
        ):
            return None  # saves compiling the patterns below
        is_number = numbers.is_number_like(sample_texts)
        n_numbers = sample.counts[is_number].sum()
        n_dates = sample.counts[dates.is_date_like(sample_texts)].sum()
        min_parsable = _MIN_PARSABLE_FRACTION * sample.counts.sum()
        if column_type is None and max(n_numbers, n_dates) < min_parsable:
            return None

        column = DictionaryEncoded.from_cells(cells).mask_texts(VALUE_MISSING_TOKENS)
        if not sample.counts.any():
            n_dates = dates.is_date_like(column.normalize_texts()).sum()
        if n_dates > n_numbers or (column_type == "date" and n_dates == n_numbers):
            return self._parse_dates(location, column, column_type)
        return self._parse_numbers(location, column, column_type)

    def _parse_dates(
        self, location: str, column: DictionaryEncoded, column_type: ColumnType | None
    ) -> ParsedColumn | None:
        values, date_order, ambiguity_message = dates.parse_dates(
            column.normalize_texts(),
            self.options.day_first,
            self.default_day_first,
            self.period_day_first,
        )
        if ambiguity_message:  # checked first, since the wrong order makes dates unparsable
            raise InputError(f"{location} {ambiguity_message}.")
        is_parsed = ~np.isnat(values)
        if not self._can_ignore_unparsable(location, column, is_parsed, "date", column_type):
            return None
        parsed_texts = column.texts.filter(is_parsed)
        if (index := dates.find_two_digit_year(parsed_texts)) is not None:
            self.on_message(
                f"{location} has two-digit years: {quote_value(parsed_texts[index])} "
                f"was read as {values[is_parsed][index].astype('datetime64[D]')}."
            )
        return ParsedColumn(column.expand_to_rows(values, "NaT"), TextFormat(date_order=date_order))

    def _parse_numbers(
        self, location: str, column: DictionaryEncoded, column_type: ColumnType | None
    ) -> ParsedColumn | None:
        parsed = numbers.parse_numbers(
            column, self.options.decimal, self.default_decimal, self.allow_annotations
        )
        if column_type == "number" and np.isnan(parsed.values).all():  # trained on durations
            parsed = parsed._replace(values=dates.parse_durations(column.texts))
        is_parsed = ~np.isnan(parsed.values)
        if column_type is None and parsed.has_range_labels:
            return None
        if not self._can_ignore_unparsable(location, column, is_parsed, "number", column_type):
            return None
        if parsed.ambiguity_message:
            raise InputError(f"{location} {parsed.ambiguity_message}.")
        for message in parsed.messages:
            self.on_message(f"{location} {message}.")
        return ParsedColumn(column.expand_to_rows(parsed.values, np.nan), parsed.text_format)

    def _can_ignore_unparsable(
        self,
        location: str,
        column: DictionaryEncoded,
        is_parsed: NDArray[np.bool_],
        parsed_type: ColumnType,
        required_type: ColumnType | None,
    ) -> bool:
        """Return whether unparsable cells become missing values, and report the decision."""
        if is_parsed.all():
            return True
        n_parsed = int(column.counts[is_parsed].sum())
        n_unparsable = int(column.counts[~is_parsed].sum())
        first_code = int(is_parsed.argmin())
        row_number = int((column.codes == first_code).argmax()) + 1
        example = f"{quote_value(column.texts[first_code])} in data row {row_number:,}"
        if required_type is not None and n_unparsable > n_parsed:
            raise InputError(
                f"{location} must contain {required_type}s, got {example}: correct it, or add it "
                "to `gaps`."
            )
        is_single_typo = n_unparsable == 1 and n_parsed > 2
        is_code = is_parsed.sum() <= _MAX_DISTINCT_CODES and (
            column.counts[~is_parsed].max() >= _MIN_ROWS_PER_CODE
        )
        is_rare = _MIN_PARSED_PER_UNPARSABLE * n_unparsable <= n_parsed and not is_code
        is_placeholder = (~is_parsed).sum() <= _MAX_PLACEHOLDERS and (
            is_parsed.sum() >= _MIN_DISTINCT_VALUES_FOR_PLACEHOLDERS
        )
        if required_type is not None or is_single_typo or is_rare or is_placeholder:
            hint = "" if required_type else " If it contains codes, name it in `categorical`."
            self.on_message(
                f"{location} has {format_count(n_unparsable, 'cell')} that cannot be parsed as a "
                f"{parsed_type}, such as {example}, read as missing.{hint}"
            )
            return True
        if n_parsed >= n_unparsable:
            self.on_message(
                f"{location} was read as categories, since it mixes {parsed_type}s with other "
                f"text, such as {example}. If that text means a missing value, add it to `gaps`."
            )
        return False


def _convert_native(cells: Cells) -> NDArray | None:
    """Convert a column that the file stores as numbers, dates or durations (to seconds)."""
    dtype = cells.type
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return np.asarray(pc.cast(cells, pa.timestamp("us"), safe=False))
    if pa.types.is_duration(dtype):
        return np.asarray(cells) / np.timedelta64(1, "s")
    if pa.types.is_decimal(dtype):
        cells = pc.cast(cells, pa.string())  # the direct cast does not round to the nearest float
    elif not (pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_null(dtype)):
        return None
    return np.asarray(pc.cast(cells, pa.float64(), safe=False))


def _find_missing_spellings(cells: Cells, values: NDArray) -> list[str]:
    """Return the distinct texts that were read as missing, other than the standard tokens."""
    is_missing = pd.isna(values)
    if cells.type != pa.string() or np.count_nonzero(is_missing) == cells.null_count:
        return []
    texts = mask_tokens(pc.unique(cells.filter(is_missing)), VALUE_MISSING_TOKENS).drop_null()
    spellings = pd.Series(texts[:_MAX_MISSING_SPELLINGS].to_pylist(), dtype="str")
    if values.dtype.kind == "f":  # an unparsable "15" must not make the value of "15 kg" missing
        sentinels = pd.to_numeric(spellings.str.replace(",", "."), errors="coerce")
        spellings = spellings[~np.isin(sentinels, values)]
    return spellings.tolist()


def _has_long_integers(cells: Cells, values: NDArray) -> bool:
    """Return whether a column has only digits, and more of them than float64 represents."""
    if values.dtype.kind != "f" or not np.fmax.reduce(values) >= _MAX_EXACT_INTEGER:
        return False
    texts = mask_tokens(pc.cast(cells, pa.string()), VALUE_MISSING_TOKENS)
    return pc.all(pc.ascii_is_decimal(texts)).as_py()


def cast_to_text(cells: Cells, location: str) -> Cells:
    """Return any column as text. `location` names the column in an error message."""
    if pa.types.is_floating(cells.type):
        # Arrow would format a long integer code with an exponent.
        is_integer = to_mask(pc.equal(pc.floor(cells), cells))
        fits_int64 = to_mask(pc.less(pc.abs(cells), 2.0**63))
        integers = pc.cast(pc.if_else(is_integer & fits_int64, cells, None), pa.int64(), safe=False)
        return pc.coalesce(pc.cast(integers, pa.string()), pc.cast(cells, pa.string()))
    try:
        return pc.cast(cells, pa.string())
    except pa.ArrowException:
        raise InputError(
            f"{location} has the unsupported type {cells.type}: exclude it with `drop`."
        ) from None
