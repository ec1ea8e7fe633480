"""The input and the output of a format reader."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from secateur.data.options import DecimalSeparator, MessageCallback, ReadOptions
from secateur.preprocessing.text_cells import Cells
from secateur.utils.errors import InputError


@dataclass(frozen=True)
class ReadContext:
    """The settings for reading one file."""

    file_name: str
    options: ReadOptions
    on_message: MessageCallback
    required_columns: Collection[str] = ()  # a model's columns, which help to locate the header
    # The only other columns that will be read, by name or position. None means any of them.
    kept_columns: Collection[str] | None = None

    def make_no_rows_error(self) -> InputError:
        return InputError(f"{self.file_name} has no data rows: check that it is not truncated.")


@dataclass(frozen=True)
class RawTable:
    """A file's data rows by column name, before type inference."""

    columns: dict[str, Cells]
    default_decimal: DecimalSeparator | None = None  # the convention of the file's format
    # For each row from below the header to the last data row, whether it is data. None means all.
    is_data_row: NDArray[np.bool_] | None = None
    value_labels: dict[str, Mapping[object, str]] = field(default_factory=dict)  # by column
    errors: dict[str, str] = field(default_factory=dict)  # raised only if that column is read
