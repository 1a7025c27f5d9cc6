"""Normalisation and matching of text labels, and detection of missing-value tokens."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pandas as pd

from ..utils._messages import format_list
from ._column import Column, ColumnError, map_codes

Labels = Sequence[Hashable]

FACTOR_HINT = 'write factor(name) in the formula, or use .astype("category")'
_VARIANT_HINT = (
    f"If they are different levels, {FACTOR_HINT}. "
    "If not, give them one spelling, for example with .str.upper()."
)
_INVISIBLE = re.compile("[\x00\u00ad\u200b\u200e\u200f\ufeff]")
# pandas parses these as missing unless they are padded. An unpadded one was therefore kept on
# purpose: NA is also the code of Namibia.
_PANDAS_NA_VALUES = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>")
NA_PATTERN = rf"|\?+|\.+|-{{2,}}|#[A-Z/0]+[!?]|#N/A|(?-i:{'|'.join(_PANDAS_NA_VALUES)})"
# These can be valid levels, so they are missing only among numbers or dates. SAS and Stata write
# .a to .z, and MySQL writes \N and a zero date.
NUMERIC_NA_PATTERN = (
    rf"{NA_PATTERN}|n[./]?a\.?|na[nt]|<na>|null|missing|\.[a-z]|\\N|0000-00-00[ 0:]*"
)


def match_pattern(pattern: str, texts: Iterable[str]) -> np.ndarray:
    """Return the mask of the `texts` that fully match `pattern`, ignoring case."""
    return np.fromiter(map(bool, map(re.compile(pattern, re.I).fullmatch, texts)), bool)


def strip_labels(labels: Iterable[Hashable]) -> list[str]:
    """Convert labels to NFC strings without padding or invisible characters."""
    return _normalize_unicode(tuple(_INVISIBLE.sub("", str(label)) for label in labels), False)


def normalize_labels(labels: Iterable[Hashable]) -> list[str]:
    """Return each label's key, which ignores case, whitespace, Unicode form and a final period."""
    return _normalize_stripped(strip_labels(labels))


def _normalize_stripped(texts: Sequence[str]) -> list[str]:
    casefolded = _normalize_unicode(tuple(texts), True)
    return [" ".join(text.split()).removesuffix(".") for text in casefolded]


def _normalize_unicode(texts: tuple[str, ...], casefold: bool) -> list[str]:
    # Each pandas call has a high overhead, and thousands of columns may share a few levels.
    normalize = _normalize_cached if len(texts) <= 32 else _normalize_cached.__wrapped__
    return normalize(texts, casefold).tolist()


@lru_cache(maxsize=256)
def _normalize_cached(texts: tuple[str, ...], casefold: bool) -> pd.Index:
    normalized = pd.Index(texts, dtype=object).str.normalize("NFKC" if casefold else "NFC")
    return normalized.str.casefold() if casefold else normalized.str.strip()


def _make_variant_keys(labels: Labels) -> list[str]:
    """Normalise labels, but keep the case of one or two letters: AA, Aa and aa may differ."""
    return [
        text.removesuffix(".") if len(key) <= 2 and key.isalpha() and key != "no" else key
        for text, key in zip(strip_labels(labels), normalize_labels(labels), strict=True)
    ]


def strip_column(column: Column) -> Column:
    """Strip the levels, which may then contain duplicates, and mask the missing-value tokens."""
    texts = tuple(strip_labels(column.levels))
    # Next to "++", "--" is a grade of a scale.
    valid = {*_PANDAS_NA_VALUES}.intersection(column.levels) | ({"--"} if "++" in texts else set())
    stripped = mask_na_levels(column._replace(levels=texts), NA_PATTERN, valid)
    changed = [new for old, new in zip(column.levels, texts, strict=True) if new != old]
    was_padded = not match_pattern(NA_PATTERN, changed).all()
    return stripped._replace(notes=("trimmed", *stripped.notes)) if was_padded else stripped


def mask_na_levels(
    column: Column, pattern: str = NUMERIC_NA_PATTERN, exclude: Collection[str] = ()
) -> Column:
    """Make the levels that match `pattern` missing, except those in `exclude`."""
    is_na = match_pattern(pattern, column.levels)
    is_na[is_na] = [column.levels[k] not in exclude for k in np.flatnonzero(is_na)]
    if not is_na.any():
        return column
    return column.select_levels(~is_na).add_note(describe_na_levels(column, column.levels, is_na))


def describe_na_levels(column: Column, texts: Sequence[str], is_na: np.ndarray) -> str:
    """Describe the cells that become missing. `is_na` is a mask of `texts`, the stripped levels."""
    count = int(column.count_levels()[is_na].sum())
    tokens = sorted({texts[k] for k in np.flatnonzero(is_na).tolist()})
    blank = "blanks" if count > 1 else "blank"
    return f"{count:,} {' or '.join(repr(token) if token else blank for token in tokens)} missing"


def merge_variants(column: Column, context: str) -> Column:
    """Merge stripped levels with equal keys into their most frequent variant, and sort by key."""
    keys = _normalize_stripped(column.levels)
    if all(a < b for a, b in pairwise(keys)):  # Already unique and sorted.
        return column
    unique_keys, new_codes = np.unique(np.array(keys, object), return_inverse=True)
    if len(unique_keys) < len(set(column.levels)):
        n_variants = Counter(normalize_labels(set(_make_variant_keys(column.levels))))
        pairs = zip(column.levels, keys, strict=True)
        if ambiguous := sorted({level for level, key in pairs if n_variants[key] > 1}):
            message = f"{context} has short values that differ only in case"
            raise ColumnError(f"{message}: {format_list(ambiguous, 6)}.", _VARIANT_HINT)
        column = column.add_note("spellings merged")
    row_counts: Counter[tuple[int, str]] = Counter()
    counts = column.count_levels().tolist()
    for code, level, count in zip(new_codes.tolist(), column.levels, counts, strict=True):
        row_counts[code, level] += count
    # A tie goes to the variant that sorts last: "male" rather than "MALE".
    modes = dict(sorted(row_counts, key=lambda pair: (row_counts[pair], pair[1])))
    levels = tuple(modes[code] for code in range(len(unique_keys)))
    return column._replace(values=map_codes(new_codes, column.values), levels=levels)


def _as_numbers(labels: Labels) -> list[Hashable]:
    texts = strip_labels(int(label) if isinstance(label, bool) else label for label in labels)
    return pd.to_numeric(np.array(texts, object), errors="coerce").tolist()


def match_labels(labels: Labels, levels: Labels, normalize: bool = True) -> list[int]:
    """Return each label's index in `levels`, or -1 unless exactly one level matches.

    A round trip through a file can turn 3 into "3", so those match. With `normalize`, so do
    variants in padding or case, and equal numbers such as "00501" and 501.

    Examples
    --------
    >>> match_labels([" YES", 501, "maybe"], ["00501", "yes"])
    [1, 0, -1]
    """
    # Tried in order, strictest first.
    key_functions: list[Callable[[Labels], Labels]] = [list, lambda values: list(map(str, values))]
    if normalize:
        key_functions += [strip_labels, _make_variant_keys, _as_numbers]
    codes = [-1] * len(labels)
    for make_keys in key_functions:
        if -1 not in codes:
            break
        code_by_key: dict[Hashable, int] = {}
        for code, key in enumerate(make_keys(levels)):
            code_by_key[key] = -1 if key in code_by_key else code
        pairs = zip(codes, make_keys(labels), strict=True)
        codes = [code_by_key.get(key, -1) if code < 0 else code for code, key in pairs]
    return codes


def match_column(column: Column, levels: Labels, normalize: bool) -> list[int]:
    """Apply `match_labels` to a column's levels. An SPSS code also matches its value label."""
    labels = column.levels
    codes = match_labels(labels, levels, normalize)
    if normalize and (ambiguous := _find_ambiguous_numbers(labels, levels)):
        codes = [-1 if v in ambiguous else code for v, code in zip(labels, codes, strict=True)]
    if column.aliases and -1 in codes:
        by_alias = match_labels([column.aliases.get(v, v) for v in labels], levels, normalize)
        return [other if code < 0 else code for code, other in zip(codes, by_alias, strict=True)]
    return codes


def _find_ambiguous_numbers(labels: Labels, levels: Labels) -> set[Hashable]:
    """Return the numeric labels that equal several levels, as 38 equals "038" and "38"."""
    numbers = {label for label in labels if type(label) in (int, float)}
    counts = Counter(_as_numbers(levels) if numbers else ())
    return {number for number in numbers if counts[number] > 1}


def check_near_matches(unseen: Labels, levels: Labels, context: str) -> None:
    """Raise ColumnError if an unmatched label may be a variant of a level."""
    if ambiguous := _find_ambiguous_numbers(unseen, levels):
        equal = [v for v, n in zip(levels, _as_numbers(levels), strict=True) if n in ambiguous]
        message = f"{context} now holds numbers, which cannot tell its levels {format_list(equal)}"
        raise ColumnError(f"{message} apart.", "Read it as text, with dtype={name: str}.")
    keys = set(normalize_labels(levels))
    if near := [v for v, key in zip(unseen, normalize_labels(unseen), strict=True) if key in keys]:
        message = f"{context} has {format_list(near)}, which differ only in case or spaces from"
        raise ColumnError(f"{message} {format_list(levels)}.", _VARIANT_HINT)
