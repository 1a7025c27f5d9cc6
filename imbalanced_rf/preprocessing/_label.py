"""Validation and encoding of class labels."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ._column import Column, read_column
from ._text import NUMERIC_NA_PATTERN, match_pattern, merge_variants, strip_column
from ._type_inference import convert_text

MAX_CLASSES = 1000
MAX_NUMERIC_CLASSES = 20


def encode_labels(values: object, *, keep_unused_pair: bool = False) -> tuple[np.ndarray, tuple]:
    """Encode class labels as integer codes.

    Parameters
    ----------
    values : array-like
        Text, booleans, integers with at most 20 distinct values, or a categorical.
    keep_unused_pair : bool
        Keep both levels of a two-level categorical even if one has no rows.

    Returns
    -------
    codes : ndarray of int32
        Indices into `classes`, with -1 for a missing label.
    classes : tuple
        The labels that occur: in category order for a categorical, and otherwise sorted.

    Raises
    ------
    ValueError
        If the values are not class labels.

    Examples
    --------
    >>> encode_labels(["yes", "no", None, "no"])
    (array([ 1,  0, -1,  0], dtype=int32), ('no', 'yes'))
    """
    try:
        column = read_column(values, "The response")
    except TypeError as error:
        raise ValueError(str(error)) from None
    if not (keep_unused_pair and column.kind in ("factor", "ordered") and len(column.levels) == 2):
        column = as_classes(column, "The response")
    return column.values.astype(np.int32), column.levels


def merge_label_variants(values: ArrayLike, context: str) -> ArrayLike:
    """Convert text to a Categorical with one level per label. Return other values unchanged.

    Examples
    --------
    >>> list(merge_label_variants(np.array(["P01", " P01", "?"]), "groups"))
    ['P01', 'P01', nan]
    """
    if pd.api.types.infer_dtype(values) != "string":
        return values
    column = merge_variants(strip_column(read_column(values, context)), context)
    return pd.Categorical.from_codes(column.values, list(column.levels))


def as_classes(column: Column, context: str) -> Column:
    """Return the column with one level per observed class, or raise ValueError."""
    if column.kind in ("date", "duration"):
        raise ValueError(
            f"{context} holds {column.kind}s, and regression is not supported. "
            "Bin it into classes first, for example with pd.cut."
        )
    if column.kind == "text":
        column = _convert_text_labels(column, context)
    if column.kind == "number":
        return _convert_numbers_to_classes(column, context)
    column = column.drop_unused_levels()
    if len(column.levels) > MAX_CLASSES:
        raise ValueError(
            f"{context} has {len(column.levels):,} classes ({column.format_examples()}), and the "
            f"limit is {MAX_CLASSES:,}. Regression is not supported; merge the classes into fewer."
        )
    return column


def _convert_text_labels(column: Column, context: str) -> Column:
    n_levels, column = len(column.levels), strip_column(column)
    # Labels stay text, unless only missing-value tokens made the column a text column.
    if len(column.levels) < n_levels or match_pattern(NUMERIC_NA_PATTERN, column.levels).any():
        for kind in ("number", "boolean"):
            converted, invalid = convert_text(column, kind, context)
            if not invalid:
                return converted
    return merge_variants(column, context)


def _convert_numbers_to_classes(column: Column, context: str) -> Column:
    # The first rows suffice to reject most continuous columns, without hashing all the values.
    if len(pd.unique(column.values[:1000])) <= MAX_NUMERIC_CLASSES + 1:
        classes = column.as_categorical()
        n_classes = len(classes.levels)
        is_near_unique = n_classes > 5 and 2 * n_classes > len(column.values)
        is_integer = all(isinstance(level, int) for level in classes.levels)
        if is_integer and n_classes <= MAX_NUMERIC_CLASSES and not is_near_unique:
            return classes
    raise ValueError(
        f"{context} is numeric, with fractions or many values ({column.format_examples()}), and "
        'regression is not supported. If the values are classes, use .astype("category") or '
        'write "factor(y) ~ ."; otherwise bin it into classes, for example with pd.cut.'
    )
