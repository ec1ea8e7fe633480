"""Decode a text file."""

import re
from itertools import islice

lazy import chardet

from secateur.data.context import ReadContext
from secateur.utils.errors import InputError
from secateur.utils.formatting import quote_value

_UNICODE_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# A table has little text, and every further candidate makes the detector confuse these more often.
_CODE_PAGES = ["cp1252", "cp1250", "cp1251", "gb18030", "cp932"]
_MAX_SAMPLE_PHRASES = 10_000
_MAX_PREFIX_BYTES = 30  # of a phrase, before its first non-ASCII byte
# Tuned on tables of names and cities in 22 locales. A code page whose confidence is a smaller
# multiple of that of cp1252, the most common one, is often wrong.
_MIN_CONFIDENCE_RATIO = 3


def convert_to_utf8(raw: bytes, context: ReadContext) -> bytes:
    """Return a text file's bytes as UTF-8, without a byte-order mark."""
    if not context.options.encoding and raw.isascii() and not _has_null_bytes(raw):
        return raw
    encoding = context.options.encoding or _detect_encoding(raw, context)
    try:
        return raw.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError:
        raise InputError(f"{context.file_name} is not {encoding} text: set `encoding`.") from None


def _detect_encoding(raw: bytes, context: ReadContext) -> str:
    """Return chardet's result. Report a code page, and raise `InputError` if it is ambiguous."""
    sample = raw if _has_null_bytes(raw) else _sample_phrases(raw)
    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES,
        compat_names=False,
    )
    encoding = results[0]["encoding"]
    if encoding is None:
        raise InputError(
            f"{context.file_name} is not text or a supported table format: save it as CSV, "
            "or set `encoding`."
        )
    if encoding not in _CODE_PAGES:
        return encoding
    confidences = {result["encoding"]: result["confidence"] for result in results}
    is_uncertain = confidences[encoding] < _MIN_CONFIDENCE_RATIO * confidences.get("cp1252", 0)
    if is_uncertain or sum(byte > 127 for byte in set(sample)) == 1:  # one letter is no evidence
        for word in sample.split():
            western, other = (word.decode(name, "replace") for name in ("cp1252", encoding))
            if western != other:
                raise InputError(
                    f"{context.file_name} is not UTF-8, and has {quote_value(western, 20)} in "
                    f"cp1252 or {quote_value(other, 20)} in {encoding}: set `encoding` to one."
                )
    example = re.search(r"\S*[^\0-\x7f]\S*", sample[:1000].decode(encoding, "replace"))
    context.on_message(
        f"{context.file_name} is not UTF-8, so it was decoded as {encoding}. If "
        f"{quote_value(example and example[0], 20)} is garbled, set `encoding`."
    )
    return encoding


def _has_null_bytes(raw: bytes) -> bool:
    """Return whether a file starts like UTF-16, UTF-32 or binary data."""
    return b"\0" in raw[:1000]


def _sample_phrases(raw: bytes) -> bytes:
    """Return the distinct non-ASCII phrases, since numbers would dominate chardet's statistics."""
    phrases = []
    for match in islice(re.finditer(rb"[\x80-\xff][ @-\xff]*", raw), _MAX_SAMPLE_PHRASES):
        prefix = raw[max(match.start() - _MAX_PREFIX_BYTES, 0) : match.start()]
        phrases.append(re.split(rb"[^ A-\xff]", prefix)[-1] + match[0])
    return b" ".join(dict.fromkeys(phrases))
