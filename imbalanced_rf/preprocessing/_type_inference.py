"""Inference of whether a text column holds numbers, dates, booleans or a factor."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from ..utils._messages import format_list
from ._column import Column, ColumnError, lookup_floats, make_boolean_column, read_column
from ._text import (
    FACTOR_HINT,
    NUMERIC_NA_PATTERN,
    mask_na_levels,
    match_pattern,
    merge_variants,
    strip_column,
)

_MAX_SMALL_FACTOR_LEVELS = 25
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?([T ][\d:.]+ ?(Z|UTC|GMT|[-+][\d:]+)?)?"
# Codes, such as A12. As numbers, 00501 and very long digit strings would lose digits.
_CODE = r"[a-z]+\d[\w.]*|0\d+[a-z]*|\d{16,}"
_ICD = r"(V\d\d|E\d{3})\.?\d{,2}"  # The non-numeric ICD-9 diagnosis codes.
_SIGN = r"[-\u2212\u2013\u2014$€£¥%()'\"\s]"
_FORMATTED = rf"\+?{_SIGN}*(\d*([.,'\u2019\s]\d{{3}})*[.,]?\d+(e[-+]?\d+)?{_SIGN}*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(r?uary|ch|il|e|y|ust|ober|ember)?"
_CURRENCY = r"aud|brl|cad|cny|czk|dkk|inr|jpy|mxn|nok|nzd|pln|sek|zar|kr\.?|rs\.?"
_PRICE = rf"(eur|usd|gbp|chf|[a-z]{{0,2}}[$€£¥₹]|({_CURRENCY}) ) ?-?\d.*"
_DURATION = r"[\d.]+ ?(minute|hour|day|week|month|year)s?"
_DAY = rf"(.*[\W\d])?{_MONTH}\W*\d.*|\d+\W*{_MONTH}"
_QUANTITY = rf"{_DAY}|{_PRICE}|{_DURATION}|\D+ -?\d+([.,]\d+)+\D*"


def infer_text_column(column: Column, context: str) -> Column:
    """Convert a text predictor to its inferred kind, or raise ColumnError if that is ambiguous."""
    column = strip_column(column)
    n_levels, n_rows = len(column.levels), np.count_nonzero(column.values >= 0)
    is_small = n_levels <= _MAX_SMALL_FACTOR_LEVELS
    sample = column.levels[:: n_levels // 200 + 1]
    # `unparsed` is the minority of the levels that prevents a conversion.
    has_codes, is_icd, unparsed = False, False, list[str]()
    if not sample or match_pattern(r"\W*\d.*|true|false", sample).any():
        # Among many levels, values such as 09.5 are zero-padded numbers and not codes.
        pattern = _CODE + r"|0\d+\.\d+" if is_small else _CODE
        codes = np.array(column.levels, object)[match_pattern(pattern, column.levels)]
        is_icd = 2 * match_pattern(_ICD, codes).sum() > match_pattern(r"\D.*", codes).sum()
        # Numbers among codes are codes too, but codes in at most 1% of the levels may be typos.
        has_codes = is_icd or 100 * len(codes) > n_levels
        for kind in () if has_codes else ("number", "date", "boolean"):
            converted, invalid = convert_text(column, kind, context)
            if not invalid:
                return converted
            unparsed = invalid if 2 * len(invalid) < n_levels else unparsed
    # Serial numbers, such as ticket numbers, are mostly digits, but some have a letter prefix.
    is_serial = not is_small and 2 * sum(map(str.isdigit, sample)) > len(sample)
    is_serial &= has_codes or match_pattern(r"[a-z].*\d.*", unparsed).sum() >= 5
    if not is_serial:
        _check_formatted_quantities(sample, unparsed, has_codes, context)
    column = merge_variants(column, context)
    n_levels = len(column.levels)
    if n_levels >= 10 and n_levels > (0.5 if is_serial and not is_icd else 0.9) * n_rows:
        examples = column.format_examples()
        message = f"{context} looks like row identifiers, as most values differ: {examples}."
        raise ColumnError(message, f"Leave it out. For a factor, {FACTOR_HINT}.")
    if has_codes and 2 * match_pattern(r"[\d.]+", sample).sum() > len(sample):
        unparsed = codes.tolist()
    if unparsed:
        column = column.add_note(f"a factor because of {format_list(unparsed, 2)}")
    return column.add_note(f"a factor of {n_levels:,} levels") if n_levels >= 100 else column


def convert_text(column: Column, kind: str, context: str = "") -> tuple[Column, list[str]]:
    """Parse each stripped level as `kind`, independently of the other levels.

    Returns the converted column and an empty list, or else the text column and its invalid levels.
    """
    column = mask_na_levels(column)
    texts, zone = np.array(column.levels, dtype=object), None
    values = np.full(len(texts), np.nan)
    if kind == "number":
        valid = ~pd.isna(pd.to_numeric(texts, errors="coerce"))
        values[valid] = texts[valid].astype(np.float64)  # to_numeric can be off by one ulp.
    elif kind == "boolean":
        values[:] = [{"true": 1, "false": 0}.get(text.lower(), np.nan) for text in texts]
    elif kind == "date" and (valid := match_pattern(_DATE, texts)).any():
        has_zone = match_pattern(r".*[T ].*[-+ZUG].*", texts[valid])
        if has_zone.any() != has_zone.all():
            message = f"{context} mixes dates with and without a time zone."
            raise ColumnError(message, "Localize all.")
        iso_texts = [re.sub("UTC|GMT", "Z", text.upper()) for text in texts[valid]]
        dates = pd.to_datetime(iso_texts, format="ISO8601", utc=True, errors="coerce")
        values[valid], zone = read_column(dates, context).values, "UTC" if has_zone[0] else None
    if invalid := texts[np.isnan(values)].tolist():
        return column, invalid
    floats = lookup_floats(values, column.values)
    result = make_boolean_column(floats) if kind == "boolean" else Column(kind, floats, zone=zone)
    return result._replace(notes=(f"{kind}s", *column.notes)), []


def find_missing_cells(column: Column) -> np.ndarray:
    """Return the mask of the rows that are missing after conversion, even if inference fails."""
    if column.kind != "text":
        return column.is_missing()
    numbers, invalid = convert_text(column := strip_column(column), "number")
    return (column if invalid else numbers).is_missing()


def _check_formatted_quantities(
    levels: tuple[str, ...], unparsed: list[str], has_codes: bool, context: str
) -> None:
    """Raise ColumnError for numbers or dates in an ambiguous format, such as "1,5" or "5 kg"."""
    texts = np.array(levels, object)[~match_pattern(NUMERIC_NA_PATTERN, levels)]
    units = Counter(re.sub(r"[\W\d]", "", v).lower() for v in texts if re.match(r"\W*\d", v))
    n_with_unit = 0 if has_codes else sum(count for _, count in units.most_common(2))
    is_large = len(set(map(str.lower, texts))) > _MAX_SMALL_FACTOR_LEVELS
    n_quantities = max(n_with_unit, int(match_pattern(_QUANTITY, texts).sum())) if is_large else 0
    if 2 * n_quantities > len(texts) or (n_with_unit and match_pattern(_FORMATTED, texts).all()):
        examples = list(dict.fromkeys(unparsed or sorted(texts, key=str.isdigit)))[:3]
        raise ColumnError(
            f"{context} seems to hold numbers or dates as text, "
            f"{'but also has' if unparsed else 'such as'} {format_list(examples)}.",
            'For numbers, read the file with decimal=",", thousands="," or na_values=[...], or '
            "remove the units and use pd.to_numeric. For dates, use pd.to_datetime with their "
            f"format. For a factor, {FACTOR_HINT}. Leave identifiers out.",
        )
