"""Compressed files: gzip, bzip2, xz, Zstandard, and zip archives of one file."""

import io
import re
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import IO, BinaryIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

from secateur.data.options import check_file_size
from secateur.utils.errors import InputError
from secateur.utils.formatting import format_list

_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # Office Open XML and OpenDocument
_CHUNK_BYTES = 2**24


def decompress_file(source: BinaryIO, file_name: str) -> BinaryIO:
    """Return the decompressed content, or `source` itself if it is not compressed."""
    try:
        stream = _open_compressed(source, file_name)
        if stream is None:
            source.seek(0)
            return source
        content = io.BytesIO()
        with stream:
            while chunk := stream.read(_CHUNK_BYTES):
                check_file_size(f"{file_name}, decompressed,", content.tell() + len(chunk))
                content.write(chunk)
    except (
        OSError,
        EOFError,
        RuntimeError,  # a zip member is encrypted, or its compression method is unsupported
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        zstd.ZstdError,
    ) as error:
        raise InputError(
            f"{file_name} is a truncated, corrupt or encrypted archive or workbook: "
            "save it again, without a password."
        ) from error
    content.seek(0)
    return content


def _open_compressed(source: BinaryIO, file_name: str) -> IO[bytes] | io.BufferedIOBase | None:
    magic = source.read(10)
    source.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(source)
    if re.match(rb"BZh\d1AY&SY", magic):
        return bz2.open(source)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(source)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstd.open(source)
    if not magic.startswith(b"PK\x03\x04"):
        return None
    archive = zipfile.ZipFile(source)
    if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
        return None
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(names) != 1:
        raise InputError(
            f"{file_name} must contain one file, got {format_list(names) or 'none'}: "
            "extract the table."
        )
    check_file_size(f"{file_name}, decompressed,", archive.getinfo(names[0]).file_size)
    return archive.open(names[0])
