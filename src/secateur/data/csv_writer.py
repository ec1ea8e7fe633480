"""Write CSV with text escaped against formula injection."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from secateur.preprocessing.text_cells import combine_chunks
from secateur.utils.atomic_write import PathLike, write_atomically

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}  # Arrow's, by suffix
_CHUNK_CELLS = 1_000_000


def write_csv(frame: pd.DataFrame, path: PathLike | None, separator: str = ",") -> None:
    """Write `frame` without its index: atomically to `path`, or to standard output if None.

    A path that ends in a suffix of `CODECS` is compressed.
    """
    chunks = _iter_chunks(frame, separator)
    if path is None:
        sys.stdout.flush()
        if (binary_stdout := getattr(sys.stdout, "buffer", None)) is None:  # as in a notebook
            sys.stdout.writelines(chunk.decode() for chunk in chunks)
        else:
            binary_stdout.writelines(chunks)
            binary_stdout.flush()
        return
    codec = CODECS.get(Path(path).suffix.lower())
    with write_atomically(path) as temporary_path, pa.output_stream(temporary_path, codec) as file:
        file.writelines(chunks)


def _iter_chunks(frame: pd.DataFrame, separator: str) -> Iterator[bytes]:
    header = _escape_texts(pa.array([str(name) for name in frame.columns], pa.string()))
    yield separator.join(header.to_pylist()).encode() + b"\n"
    columns = [_to_arrow(column) for _, column in frame.items()]
    chunk_rows = max(_CHUNK_CELLS // max(len(columns), 1), 1)
    for start in range(0, len(frame), chunk_rows):
        fields = [_format_fields(column[start : start + chunk_rows]) for column in columns]
        lines = pc.binary_join_element_wise(*fields, separator)
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # readers skip an empty line
        line_list = pa.ListArray.from_arrays([0, len(lines)], lines)
        yield pc.binary_join(line_list, "\n")[0].as_buffer().to_pybytes() + b"\n"


def _to_arrow(column: pd.Series) -> pa.Array:
    if column.dtype == object or column.dtype.kind in "Mm":
        column = column.astype("str")
    return combine_chunks(pa.array(column, from_pandas=True))


def _format_fields(values: pa.Array) -> pa.Array:
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return pc.fill_null(pc.cast(values, pa.string()), "")
    encoded = values.cast(pa.string()).dictionary_encode()
    return pc.fill_null(_escape_texts(encoded.dictionary).take(encoded.indices), "")


def _escape_texts(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to what a spreadsheet would evaluate, and quote as CSV requires."""
    is_formula = pc.match_substring_regex(texts, r"^(?:[\t\r]|[\s\pZ]*[-+=@－＋＝＠])")
    is_number = pc.match_substring_regex(texts, r"^[-+](?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|)$")
    prefixed = pc.binary_join_element_wise("'", texts, "")
    texts = pc.if_else(pc.and_not(is_formula, is_number), prefixed, texts)
    # Some locales split CSV at semicolons, where the rest of a field could start a formula.
    texts = pc.replace_substring_regex(texts, r"([;\t])(\s*[=@]|\s*[-+][^\d\s])", r"\1'\2")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, '[",;\t\r\n]'), quoted, texts)
