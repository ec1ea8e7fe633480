"""Multiple sequence alignments in FASTA format."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from secateur.data.formats.compressed import decompress_file
from secateur.data.options import check_file_size, check_size
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value

FASTA_SUFFIXES = {".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".mfa", ".a2m"}


def is_fasta(path: Path) -> bool:
    """Return whether the file's name ends in a FASTA suffix, optionally before a compression's."""
    return any(suffix.lower() in FASTA_SUFFIXES for suffix in path.suffixes[-2:])


def read_fasta(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read an alignment as a table with one categorical column per site.

    Parameters
    ----------
    path : str or path-like
        A FASTA file, optionally compressed. All sequences must have the same length.

    Returns
    -------
    pandas.DataFrame
        The columns "site1", "site2", ..., indexed by sequence name. Each has all of the file's
        letters as categories, in upper case. The alignment gap, "-" or ".", is the category "-".
    """
    path = Path(path)
    check_file_size(path.name, path.stat().st_size)
    with path.open("rb") as file:
        text = decompress_file(file, path.name).read().decode("utf-8-sig", errors="replace")
    records = _split_records(text, path.name)
    length = len(records[0][1])
    for name, sequence in records:
        if not sequence or not sequence.isascii():
            raise InputError(
                f"Sequence {quote_value(name)} of {path.name} must contain ASCII letters, and is "
                "empty or has other characters. Correct or remove it."
            )
        if len(sequence) != length:
            raise InputError(
                f"The sequences of {path.name} must have one length, and {quote_value(name)} has "
                f"{len(sequence):,} sites where the first has {length:,}. Align them first."
            )
    check_size(path.name, len(records), length)

    letters = "".join(sequence for _, sequence in records).upper().replace(".", "-")
    codes, alphabet = pd.factorize(np.frombuffer(letters.encode(), np.uint8), sort=True)
    dtype = pd.CategoricalDtype(list(map(chr, alphabet)))
    columns = {
        f"site{site}": pd.Categorical.from_codes(site_codes, dtype=dtype)
        for site, site_codes in enumerate(codes.reshape(-1, length).T, start=1)
    }
    return pd.DataFrame(columns, index=[name for name, _ in records])


def _split_records(text: str, file_name: str) -> list[tuple[str, str]]:
    """Return each sequence's name and letters."""
    records: list[tuple[str, list[str]]] = []
    for line in map(str.strip, text.splitlines()):
        if line.startswith(">"):
            records.append((line[1:].strip(), []))
        elif line and not line.startswith((";", "#")):
            if not records:
                break
            records[-1][1].extend(line.split())
    if not records:
        raise InputError(f'{file_name} must be FASTA, which begins with a line such as ">name".')
    return [(name, "".join(parts)) for name, parts in records]
