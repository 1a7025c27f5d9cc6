"""Validation of the labels, probabilities, weights and groups that the scoring functions accept."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..preprocessing import ColumnError, encode_labels, match_labels
from ..utils._messages import emit_warning, format_list
from ..utils._param_validation import check_weights

Column: TypeAlias = "pd.Series | pd.Categorical | np.ndarray | Sequence[Hashable]"
Columns: TypeAlias = "Column | pd.DataFrame | Sequence[Sequence[float]]"

# Large enough for probabilities that were computed in single precision.
SUM_TOLERANCE = 1e-6


def encode_binary_labels(
    labels: Column, name: str
) -> tuple[np.ndarray, tuple[Hashable, ...]] | None:
    """Return the codes and classes of `labels`, or None unless there are two classes."""
    is_vector = pd.api.types.is_list_like(labels) and len(getattr(labels, "shape", [0])) == 1
    if not is_vector or isinstance(labels, Mapping):
        raise TypeError(f"{name} must be a vector of class labels, not {type(labels).__name__}.")
    try:
        codes, classes = encode_labels(labels, keep_unused_pair=True)
    except ColumnError:  # The values are labels, but ambiguous ones.
        raise
    except ValueError:  # The values are not class labels.
        return None
    return (codes, classes) if len(classes) == 2 else None


def count_dimensions(values: object) -> int:
    return np.ndim(cast(ArrayLike, values))


def check_row_alignment(labels: object, values: object, name: str) -> None:
    """Raise ValueError unless `values` has one row per label, in the same order."""
    n_labels = len(cast(Sized, labels))
    n_rows = len(cast(Sized, values)) if count_dimensions(values) else None
    if n_rows != n_labels:
        problem = "is not a vector or a table" if n_rows is None else f"has {n_rows:,} rows"
        raise ValueError(
            f"{name} {problem}, but there are {n_labels:,} responses. "
            "Give one row per response, in the same order."
        )
    indexed_types = (pd.Series, pd.DataFrame)
    if isinstance(labels, indexed_types) and isinstance(values, indexed_types):
        left, right = labels.index, values.index
        if not left.equals(right) and left.isin(right).all() and right.isin(left).all():
            raise ValueError(
                f"{name} has the index labels of the responses in another order. Reindex it to "
                "match rows by label, or pass its .to_numpy() to match them by position."
            )


def read_weights(labels: Column, weights: Column) -> np.ndarray:
    """Validate `weights` and return them as an array."""
    check_row_alignment(labels, weights, "weights")
    array = check_weights(weights, "weights")
    if array.ndim != 1:
        raise ValueError("weights must be a vector, with one number per row.")
    return array


def read_groups(labels: Column, groups: Column, is_scored: np.ndarray) -> np.ndarray:
    """Validate `groups` and return their codes. Only a row that is not scored may have none."""
    check_row_alignment(labels, groups, "groups")
    if count_dimensions(groups) != 1:
        raise ValueError("groups must be a vector, with one subject label per row.")
    codes, _ = pd.factorize(pd.Series(groups))
    if (codes[is_scored] < 0).any():
        raise ValueError("groups has missing values. Give every scored row a subject.")
    return codes


def read_matrix(labels: Column, prob: Columns, name: str = "prob") -> np.ndarray:
    """Copy `prob` to a float matrix with one row per label, and NaN for non-finite values."""
    check_row_alignment(labels, prob, name)
    try:
        if isinstance(prob, pd.Series | pd.DataFrame):
            matrix = prob.to_numpy(dtype=float, na_value=np.nan)
        else:
            matrix = np.asarray(prob, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold probabilities, which are numbers: {error}.") from None
    if matrix.ndim > 2:
        raise ValueError(f"{name} must be a vector or a table, but has {matrix.ndim} dimensions.")
    matrix = np.where(np.isfinite(matrix), matrix, np.nan)
    return matrix[:, None] if matrix.ndim == 1 else matrix


def read_proba(
    labels: Column,
    prob: Columns,
    classes: Sequence[Hashable],
    positive_class: int,
    clip: bool = True,
    name: str = "prob",
) -> np.ndarray:
    """Return `prob` as an (n_rows, n_classes) matrix in class order; NaN where unavailable.

    With two classes, a single column belongs to `positive_class`. If `clip`, values are clipped
    to [0, 1] and two columns must sum to one. Otherwise they may be arbitrary scores.
    """
    matrix = read_matrix(labels, prob, name)
    if clip:
        np.clip(matrix, 0, 1, out=matrix)
    if matrix.shape[1] == 1 and len(classes) == 2:
        _warn_if_named_for_negative_class(prob, classes, positive_class)
        proba = matrix[:, 0]
    else:
        matrix = _reorder_columns(matrix, prob, classes)
        if not clip or len(classes) > 2:
            return matrix
        sums = matrix[:, 0] + matrix[:, 1]
        if len(invalid := np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE)):
            raise ValueError(
                f"The two columns of {name} must sum to one, but row {invalid[0]} sums to "
                f"{sums[invalid[0]]:.8g} ({len(invalid):,} such rows). Divide each row by its "
                "sum, or pass only the minority class's column."
            )
        proba = np.where(np.isnan(sums), np.nan, matrix[:, positive_class])
    return np.column_stack([1 - proba, proba] if positive_class else [proba, 1 - proba])


def count_clipped_rows(labels: Column, prob: Columns, name: str) -> int:
    """Count the rows of `prob` with a value outside [0, 1], and warn if there are any."""
    matrix = read_matrix(labels, prob, name)
    if count := int((abs(matrix - 0.5) > 0.5 + SUM_TOLERANCE).any(axis=1).sum()):
        emit_warning(
            f"{name} has values from {np.nanmin(matrix):.3g} to {np.nanmax(matrix):.3g}, and "
            f"{count:,} rows were clipped to [0, 1]. Convert percentages, log-odds or scores to "
            "probabilities first. get_auc and get_pr_auc take any score."
        )
    return count


def get_column_names(prob: object) -> list[Hashable]:
    """Return the column names of a table, if any. In an Arrow table, `columns` holds the values."""
    return list(getattr(prob, "column_names", getattr(prob, "columns", ())))


def _reorder_columns(matrix: np.ndarray, prob: Columns, classes: Sequence[Hashable]) -> np.ndarray:
    """Put the columns of `matrix` in class order, by the column names of `prob` if it has any."""
    if matrix.shape[1] != len(classes):
        raise ValueError(
            f"The probabilities have {matrix.shape[1]} column(s), but the classes are "
            f"{format_list(classes)}. Give one column per class; if a class is absent from these "
            "rows, pass the labels as a categorical that includes it."
        )
    positions = list(range(len(classes)))
    names = get_column_names(prob) or positions
    if hasattr(prob, "columns") and sorted(columns := match_labels(classes, names)) == positions:
        return matrix[:, columns]
    if names != positions:
        raise ValueError(
            f"The probability columns are named {format_list(names)}, but the classes are "
            f"{format_list(classes)}. Name the columns after the classes, or pass an array with "
            "its columns in class order."
        )
    return matrix


def _warn_if_named_for_negative_class(
    prob: Columns, classes: Sequence[Hashable], positive_class: int
) -> None:
    name = (get_column_names(prob) or [getattr(prob, "name", None)])[0]
    # Only a string counts as a name, because pandas labels an unnamed column 0.
    if isinstance(name, str) and match_labels([name], classes) == [1 - positive_class]:
        emit_warning(
            f"The probabilities are named {name!r}, but a single column is read as those of "
            f"{classes[positive_class]!r}. Pass that class's column, or both columns."
        )
