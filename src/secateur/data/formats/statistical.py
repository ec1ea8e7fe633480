"""SAS, Stata and SPSS files."""

import re
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyreadstat

from secateur.data.context import RawTable, ReadContext
from secateur.data.options import check_size
from secateur.preprocessing.column_names import deduplicate_names
from secateur.preprocessing.dates import DATE_DTYPE, Dates
from secateur.utils.errors import InputError

# The magic bytes that identify each of pyreadstat's readers.
_SIGNATURES = {
    "read_sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "read_xport": rb"HEADER RECORD\*{7}LIB",
    "read_dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "read_sav": rb"\$FL[23]",
}
# Dates are numbers with a display format. pyreadstat converts only the most common formats. Each
# entry here has a pattern of format names, the epoch, and the unit of the numbers.
_DATE_FORMATS = (
    (r"%-?t[cC].*", "1960-01-01", "ms"),  # Stata
    (r"%-?t?d.*", "1960-01-01", "D"),
    (r"%-?tw.*", "1960", "W"),
    (r"%-?tm.*", "1960-01", "M"),
    (r"%-?tq.*", "1960-01", "3M"),
    (r"%-?th.*", "1960-01", "6M"),
    (r"(MOYR|QYR|WKYR)[\d.]*", "1582-10-14", "s"),  # SPSS
    (  # SAS
        r"(DT(MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT|([BE]|IS)8601(D[NXZ]|LX))[\d.]*",
        "1960-01-01",
        "s",
    ),
    (
        r"((YYMM|MMYY|YYMMDD|YYQR?)[CDNPS]?|MONYY|YYMON|WORDDAT[EX]|JULIAN|WEEK[UVW]|YEAR"
        r"|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)|MINGUO|NENGO)[\d.]*",
        "1960-01-01",
        "D",
    ),
)
_NUMBERS = ("floating", "integer", "mixed-integer-float")
_STATA_WEEKS_PER_YEAR = 52  # the last has eight or nine days


def find_statistical_reader(magic: bytes) -> str | None:
    """Return the name of pyreadstat's function for a file that starts with `magic`."""
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, magic)), None)


def read_statistical(source: BinaryIO, reader_name: str, context: ReadContext) -> RawTable:
    """Read a file with its value labels. Values that it declares as missing become null."""
    read_file = getattr(pyreadstat, reader_name)
    try:
        _, metadata = read_file(source, metadataonly=True)
        check_size(context.file_name, metadata.number_rows or 0, metadata.number_columns)
        source.seek(0)
        frame, metadata = read_file(source, encoding=context.options.encoding)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        UnicodeError,
        OverflowError,
    ) as error:
        raise InputError(
            f"{context.file_name} cannot be read as a SAS, Stata or SPSS file ({error}): "
            "save it again, or set `encoding`."
        ) from None
    if frame.empty:
        raise context.make_no_rows_error()
    table = RawTable({}, default_decimal=".")
    for name, (variable, column) in zip(deduplicate_names(frame), frame.items(), strict=True):
        dates = _convert_dates(column, metadata.original_variable_types.get(variable) or "")
        table.columns[name] = pa.array(column if dates is None else dates, from_pandas=True)
        if labels := metadata.variable_value_labels.get(variable):
            table.value_labels[name] = labels
    return table


def _convert_dates(column: pd.Series, display_format: str) -> Dates | None:
    """Return the dates that numbers stand for, or None if `display_format` shows no dates."""
    scales = (x[1:] for x in _DATE_FORMATS if re.fullmatch(x[0], display_format))
    if (scale := next(scales, None)) is None or pd.api.types.infer_dtype(column) not in _NUMBERS:
        return None
    epoch, unit = np.datetime64(scale[0]), scale[1]
    counts = np.floor(column.to_numpy(float))
    if unit == "W":
        years, weeks = np.divmod(counts, _STATA_WEEKS_PER_YEAR)
        return (epoch + years.astype("m8[Y]")).astype(DATE_DTYPE) + weeks.astype("m8[W]")
    return (epoch + counts.astype(f"m8[{unit}]")).astype(DATE_DTYPE)
