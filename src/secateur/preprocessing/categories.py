"""The rules from text to categories, for files and DataFrames alike.

Every function takes a column's distinct texts. The category "" is the missing value.
"""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import pandas as pd

from secateur.utils.formatting import format_list, quote_value

# Missing-value tokens, in lower case.
MISSING_TOKENS = frozenset(
    {"", "?", ".", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "nat", "null", "(null)", "\\n"}
    | {"missing", "(missing)", "(blank)", "#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?"}
    | {"#num!", "#null!", "#spill!", "#calc!", "#nv", "#wert!", "#valeur!", "#н/д"}
)
DASHES = frozenset({"-", "--", "---", "–", "—"})
# Among numbers and dates. The added words are often real categories.
VALUE_MISSING_TOKENS = (
    MISSING_TOKENS
    | DASHES
    | {"none", "nil", "unknown", "undefined", "n/d", "nd", "k.a.", "..", "*"}
)
# The words that pd.read_csv turns into NaN by default, in exactly this case.
LOADER_MISSING_TOKENS = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "#N/A", "#NA", "None", "NULL", "null", "NaN", "nan"}
)
PADDING = " \t\r\n\0\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
BOOLEAN_WORDS = dict.fromkeys(("true", "yes", "t", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "f", "n", "0"), False
)
# Answers that are typed in any case, and are therefore never case-sensitive codes.
COMMON_ANSWERS = frozenset(
    {*BOOLEAN_WORDS, "m", "w", "x", "ok", "on", "ja", "si", "sí", "up"}
    | {"good", "bad", "low", "high", "pass", "fail", "male"}
)

# Heuristic limits for the codes in which case, or the text "NA", can be significant.
MAX_SHORT_CODE_LETTERS = 2  # "AA", "Aa", "aa"
MAX_CODE_LETTERS = 5  # "AaBb", "APAC"
MIN_VARIANT_FRACTION = 0.05  # of the rows with that code; a rarer variant is a typing error
MIN_VARIANT_ROWS = 2

# So many nearly unique texts are identifiers. Comparing their spellings would be slow and useless.
MIN_UNIQUE_TEXTS = 10_000
MIN_UNIQUE_FRACTION = 0.9

SPELLINGS_ATTRIBUTE = "secateur_spellings"
_OUTLINE_NUMBER = re.compile(r"\s*(\d+(?:\.(?:\d+|[A-Za-z]))+)\s*")
_TRAILING_ZEROS = re.compile(r"([-+]?\d+)(?:[.,]0+|(\.\d*[1-9])0+)")


def format_category(text: str) -> str:
    """Return `text` as it is displayed: trimmed, with "1.0" as "1" and "TRUE" as "true"."""
    text = _trim_text(text)
    if text[-1:] == "0" and (number := _TRAILING_ZEROS.fullmatch(text)):
        return number[1] + (number[2] or "")
    return text.lower() if text.lower() in ("true", "false") else text


def _trim_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip(PADDING)


def _make_cased_key(text: str) -> str:
    """Return `text` regardless of Unicode form, whitespace, trailing zeros and a final period."""
    key = " ".join(unicodedata.normalize("NFKC", format_category(text)).split())
    return key[:-1] if key.endswith(".") and key.casefold() not in MISSING_TOKENS else key


def make_category_key(text: str) -> str:
    """Return what all spellings of one category have in common, in any case."""
    return _make_cased_key(text).casefold()


def infer_categories(
    texts: Sequence[str], counts: Sequence[int], declared: bool = False
) -> tuple[list[str], list[str]]:
    """Return the category of each distinct training text, and messages on the decisions taken.

    A category is named by its most frequent spelling. Categories that are `declared` in a file's
    schema or a Categorical are only trimmed. Each message continues 'Column "name" '.
    """
    if declared:
        return list(map(_trim_text, texts)), []
    if len(texts) >= max(MIN_UNIQUE_TEXTS, MIN_UNIQUE_FRACTION * sum(counts)):
        trimmed_texts = (text.strip(PADDING) for text in texts)
        return ["" if text.lower() in MISSING_TOKENS else text for text in trimmed_texts], []
    outline_numbers = _find_outline_numbers(texts)
    cased_keys = [outline_numbers.get(text) or _make_cased_key(text) for text in texts]
    variants: dict[str, Counter[str]] = defaultdict(Counter)
    for cased_key, count in zip(cased_keys, counts, strict=True):
        variants[cased_key.casefold()][cased_key] += count

    messages = []
    missing_keys = MISSING_TOKENS if "+" in variants else MISSING_TOKENS | DASHES
    if _is_na_a_code(variants):
        missing_keys -= {"na"}
        messages.append(
            'contains "NA" among similar codes, so it is a category. If it means a missing value, '
            "leave those cells empty."
        )
    keep_case = False
    if codes := _find_case_sensitive_codes(variants, missing_keys):
        keep_case = True
        messages.append(
            f"contains codes that differ only in case, such as {format_list(codes)}, which are "
            "separate categories. If they mean the same, spell them alike."
        )

    keys = cased_keys if keep_case else [key.casefold() for key in cased_keys]
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for text, key, count in zip(texts, keys, counts, strict=True):
        if key.casefold() not in missing_keys:
            spellings[key][outline_numbers.get(text) or format_category(text)] += count
    names = {key: _get_modal_spelling(counter) for key, counter in spellings.items()}
    if merged := next((key for key, counter in spellings.items() if len(counter) > 1), None):
        messages.append(
            f"contains several spellings of one category, which were merged: for example, "
            f"{format_list(sorted(spellings[merged]))} are {quote_value(names[merged])}."
        )
    return [names.get(key, "") for key in keys], messages


def _find_outline_numbers(texts: Sequence[str]) -> dict[str, str]:
    """Return {text: trimmed text} for codes such as 1.10, if one such as 2.a is not a decimal."""
    numbered = {text: match[1] for text in texts if (match := _OUTLINE_NUMBER.fullmatch(text))}
    has_code = any(not code.replace(".", "", 1).isdecimal() for code in numbered.values())
    return numbered if has_code else {}


def _get_modal_spelling(counts: Counter[str]) -> str:
    """Break ties alphabetically, so that the result does not depend on the order of the rows."""
    return min(counts, key=lambda text: (-counts[text], text))


def _is_na_a_code(variants: Mapping[str, Counter[str]]) -> bool:
    """Return whether "NA" is written like the other categories, as in EU, APAC or K, Ca, Mg."""
    if len(variants.get("na", ())) != 1 or len(MISSING_TOKENS & variants.keys() - {""}) > 1:
        return False
    (spelling,) = variants["na"]
    has_same_case = {"NA": str.isupper, "Na": str.istitle}.get(spelling)
    keys = variants.keys() - MISSING_TOKENS
    codes = [_get_modal_spelling(variants[key]) for key in keys]
    n_abbreviations = sum(len(key) > 1 and key not in COMMON_ANSWERS for key in keys)
    return (
        has_same_case is not None
        and 2 * n_abbreviations >= len(keys) > 0
        and all(
            code.isalpha() and len(code) <= MAX_CODE_LETTERS and has_same_case(code)
            for code in codes
        )
    )


def _find_case_sensitive_codes(
    variants: Mapping[str, Counter[str]], missing_keys: frozenset[str]
) -> list[str]:
    """Return an example of spellings whose case carries meaning, or an empty list.

    Separating equivalent spellings costs a few weights, but merging different codes loses
    information. So frequent variants are kept apart if they are very short, if they are short and
    irregularly cased, or if the column would otherwise be constant.
    """
    is_constant = len(variants.keys() - missing_keys) == 1
    for key, counts in variants.items():
        if len(counts) < 2 or key in missing_keys or key in COMMON_ANSWERS:
            continue
        min_rows = max(MIN_VARIANT_ROWS, MIN_VARIANT_FRACTION * counts.total())
        frequent = sorted(code for code, count in counts.items() if count >= min_rows)
        n_letters = sum(map(str.isalpha, key))
        is_regular = all(
            code in (code.lower(), code.upper(), code.title(), code.capitalize())
            for code in frequent
        )
        max_letters = MAX_SHORT_CODE_LETTERS if is_regular else MAX_CODE_LETTERS
        if len(frequent) > 1 and (n_letters <= max_letters or is_constant):
            return frequent
    return []


class CategoryMatcher:
    """Maps new texts to known categories: exactly, then by a key that only one category has."""

    def __init__(self, known: Iterable[str], spellings: Mapping[str, str] | None = None) -> None:
        self._known = list(known)
        self._exact = {"": "", **(spellings or {})} | {name: name for name in self._known}
        self._by_key: dict[Callable[[str], str], dict[str, list[str]]] = {}

    def match_text(self, text: str) -> str:
        """Return the known category of `text`, "" if it is missing, or else its display form."""
        for spelling in (text, _trim_text(text)):
            if spelling in self._exact:
                return self._exact[spelling]
        for make_key in (_make_cased_key, make_category_key):
            if len(matches := self._get_categories_by_key(make_key).get(make_key(text), [])) == 1:
                return matches[0]
        key = make_category_key(text)
        return "" if key in MISSING_TOKENS or key in DASHES else format_category(text)

    def _get_categories_by_key(self, make_key: Callable[[str], str]) -> dict[str, list[str]]:
        # Built on demand, since most texts match exactly.
        if make_key not in self._by_key:
            categories_by_key = defaultdict(list)
            for category in self._known:
                categories_by_key[make_key(category)].append(category)
            self._by_key[make_key] = categories_by_key
        return self._by_key[make_key]


def match_categories(texts: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return the category in `known` of each text, "" if it is missing, or its display form."""
    return list(map(CategoryMatcher(known).match_text, texts))


def list_boolean_spellings(categories: Sequence[str]) -> dict[str, str]:
    """Return {"true": "Yes", "1": "Yes", ...} if `categories` are booleans, else an empty dict."""
    if len(categories) > 2:
        return {}
    by_value = {BOOLEAN_WORDS.get(make_category_key(name)): name for name in categories}
    if None in by_value or len(by_value) < len(categories):
        return {}
    return {word: by_value[value] for word, value in BOOLEAN_WORDS.items() if value in by_value}


def record_spellings(frame: pd.DataFrame, spellings: Mapping[str, Mapping[str, str]]) -> None:
    """Attach {column: {text in the file: category}} to `frame`, for a model fitted on it."""
    if spellings := {column: texts for column, texts in spellings.items() if texts}:
        # As a string, because pandas deep-copies `attrs` in every operation.
        frame.attrs[SPELLINGS_ATTRIBUTE] = json.dumps(spellings)


def get_recorded_spellings(frame: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Return what `record_spellings` attached to `frame`."""
    return json.loads(frame.attrs.get(SPELLINGS_ATTRIBUTE, "{}"))
