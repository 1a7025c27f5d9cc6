"""The encoded training rows: reading them, and aligning the options that have a value per row."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..metrics._validation import Column, check_row_alignment, count_dimensions
from ..preprocessing import (
    Design,
    Omit,
    TableLike,
    as_array,
    as_frame,
    build_design,
    check_no_identifier,
    find_column,
    merge_label_variants,
    quote_formula,
    quote_name,
)
from ..tree import MAX_ROWS
from ..utils._messages import suggest_name
from ..utils._param_validation import check_weights
from ._params import OptionValues


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The encoded training rows, with the options that have a value per row."""

    x: np.ndarray  # float64 (p, n), or (0, n) where R's file lacks them.
    y: np.ndarray | None  # int32 class codes, or None for an unsupervised forest.
    index: pd.Index
    groups: np.ndarray | None = None  # Group codes, consecutive from 0.
    strata: np.ndarray | None = None  # Stratum codes, from 0.
    case_wt: np.ndarray | None = None
    samp: np.ndarray | None = None  # int32 (ntree, n)
    kept: np.ndarray | None = None  # The rows' positions in the input, if some were omitted.
    duplicates: np.ndarray | None = None  # Codes, consecutive from 0, that duplicates share.

    @property
    def clusters(self) -> np.ndarray | None:
        """The codes of the rows that are not independent: the groups, or else the duplicates."""
        return self.duplicates if self.groups is None else self.groups

    def take(self, rows: np.ndarray) -> "TrainingData":
        """Return the rows at the integer positions `rows`."""
        arrays = {
            name: array.take(rows, axis=-1)
            for name, array in vars(self).items()
            if isinstance(array, np.ndarray)
        }
        for name in arrays.keys() & {"groups", "duplicates"}:
            arrays[name] = np.unique(arrays[name], return_inverse=True)[1]
        subset = replace(self, index=self.index.take(rows), **arrays)
        has_no_pair = "duplicates" in arrays and len(np.unique(arrays["duplicates"])) == len(rows)
        return replace(subset, duplicates=None) if has_no_pair else subset

    def count_drawable(self, n_strata: int) -> np.ndarray:
        """Count the units that a tree can draw in each of the strata that `sampsize` refers to."""
        n = len(self.index)
        strata = self.y if self.strata is None else self.strata
        if strata is None or n_strata == 1:
            strata = np.zeros(n, np.intp)
        rows = np.arange(n) if self.case_wt is None else np.flatnonzero(self.case_wt)
        if self.groups is not None:
            rows = rows[np.unique(self.groups[rows], return_index=True)[1]]
        return np.bincount(strata[rows], minlength=n_strata)

    def compute_prevalence(self, k: int) -> float:
        """Return the fraction of class `k`, weighted by `case_wt`."""
        return float(np.average(self.y == k, weights=self.case_wt))


@dataclass(frozen=True, eq=False)
class ExternalArray:
    """A per-row option that is known not to be a column of the data, even if it equals one."""

    values: np.ndarray


def read_training_data(
    formula: str, data: TableLike, omit: Omit, options: OptionValues, omit_note: str = ""
) -> tuple[Design, TrainingData, tuple[Hashable, ...], str | None]:
    """Return the design, the training rows, the stratum labels and the name of the group column."""
    frame = as_frame(data)
    if len(frame) > MAX_ROWS:
        raise ValueError(f"The data has {len(frame):,} rows, and the limit is {MAX_ROWS:,}.")
    # A group or weight column is excluded from the predictors under `.`.
    matches = {
        name: find_matching_columns(options.get(name), frame) for name in ("groups", "case_wt")
    }
    own = {
        name: [c for c in matches[name] if _is_same_column(options[name], data, c)]
        for name in matches
    }
    exclude = own["groups"] + own["case_wt"]
    design = build_design(formula, frame, omit=omit, exclude=exclude, omit_note=omit_note)
    for name, columns in matches.items():
        if not own[name] and (ambiguous := [c for c in columns if c in design.from_dot]):
            raise _make_ambiguity_error(name, ambiguous[0], formula)
    check_no_identifier(design, formula)

    aligned = {
        name: align_to_design(options[name], name, frame, design)
        for name in ("groups", "strata", "case_wt", "samp")
        if options.get(name) is not None
    }
    arrays, strata = {}, design.schema.classes
    if "groups" in aligned:
        arrays["groups"], group_labels = factorize_labels(aligned["groups"], "groups", sort=False)
        if len(group_labels) < 2:
            raise ValueError("groups holds a single subject, so none could be left out of a tree.")
    if "strata" in aligned:
        arrays["strata"], strata = factorize_labels(aligned["strata"], "strata", sort=True)
    if "case_wt" in aligned:
        weights = check_weights(aligned["case_wt"], "case_wt")
        if design.y is not None and not (totals := np.bincount(design.y, weights > 0)).all():
            raise ValueError(
                f"case_wt is zero in every row of class {design.schema.classes[totals.argmin()]!r}"
                ", so no tree could learn it. Give some of those rows a weight."
            )
        if np.ptp(weights):
            arrays["case_wt"] = weights
    if "samp" in aligned:
        arrays["samp"] = _check_inbag_counts(aligned["samp"])
    if len(design.kept_rows) < design.n_input_rows:
        arrays["kept"] = design.kept_rows
    column = next((str(name) for name in matches["groups"] if isinstance(name, str)), None)
    return design, TrainingData(design.x, design.y, design.index, **arrays), strata, column


def join_response(x: TableLike, y: TableLike) -> tuple[str, pd.DataFrame]:
    """Return the formula and data frame for predictors `x` and labels `y`."""
    if isinstance(y, str):
        raise TypeError(
            'The first argument must be a formula such as "y ~ .", and the data second.'
        )
    frame, name = as_frame(x).copy(deep=False), "y"
    check_row_alignment(y, frame, "The table of predictors")
    if columns := find_matching_columns(y, frame):
        raise ValueError(f"The response {columns[0]!r} is among the predictors. Drop it from them.")
    while name in frame.columns:
        name += "_"
    frame[name] = as_array(y, "y")
    return f"{name} ~ .", frame


def find_matching_columns(option: object, frame: pd.DataFrame) -> list[Hashable]:
    """Return the column that `option` names, or those equal to it, its namesake first."""
    if option is None or isinstance(option, ExternalArray):
        return []
    if pd.api.types.is_scalar(option):
        return [] if (column := find_column(option, frame)) is None else [column]
    if np.shape(cast(ArrayLike, option)) != (len(frame),) or not len(frame):
        return []
    values = pd.Series(np.asarray(option, object))
    # iloc[0] seeks a type common to the columns, and in pandas 2 can pick one that has no NaN.
    first_row = pd.Series(frame.iloc[:1].to_numpy(object)[0], dtype=object)
    candidates = frame.columns[first_row.isin(values[:1]).to_numpy()]
    return [
        name
        for name in sorted(candidates, key=lambda name: name != getattr(option, "name", None))
        if np.ndim(frame[name]) == 1
        and values.equals(pd.Series(frame[name].to_numpy(object)))
        and (values != values[0]).any()  # A constant column cannot leak the outcome.
    ]


def _is_same_column(option: object, data: TableLike, name: Hashable) -> bool:
    """Return whether `option`, which equals column `name`, is its name, itself or a view of it."""
    if pd.api.types.is_scalar(option):
        return True
    column = data if isinstance(data, np.ndarray) else data[name]  # type: ignore[index]
    if option is column or np.shares_memory(np.asarray(option), np.asarray(column)):
        return True
    # Text, factors and the columns of other libraries have no memory that numpy can compare.
    dtype = getattr(column, "dtype", None)
    same_type = type(option) is type(column) and dtype == getattr(option, "dtype", None)
    return same_type and not isinstance(dtype, np.dtype) and getattr(option, "name", None) == name


def _make_ambiguity_error(option: str, column: Hashable, formula: str) -> ValueError:
    excluded, included = (quote_formula(f"{formula} {sign} {quote_name(column)}") for sign in "-+")
    return ValueError(
        f"{option} equals the column {column!r}, which '.' makes a predictor. If the column only "
        f"holds {option}, it can leak the outcome: leave it out with {excluded}. "
        f"If it is a true predictor, keep it with {included}."
    )


def align_to_design(
    option: object, name: str, frame: pd.DataFrame, design: Design
) -> pd.Series | np.ndarray:
    """Return the option's values for the rows that `design` kept."""
    if isinstance(option, ExternalArray):
        option = option.values
    if pd.api.types.is_scalar(option):
        if (column := find_column(option, frame)) is None:
            raise ValueError(
                f"{name} must name a column or have a value for each row, but it is {option!r}."
                f"{suggest_name(option, frame.columns)}"
            )
        option = frame[column]
    is_pandas = isinstance(option, pd.Series | pd.DataFrame | pd.Categorical)
    values = cast(pd.Series, option if is_pandas else np.asarray(option))
    if values.ndim != (2 if name == "samp" else 1):
        shape = "a column for each tree" if name == "samp" else "a single column"
        raise ValueError(f"{name} must have a row for each row of the data, and {shape}.")
    index = design.index if len(values) == len(design.index) else frame.index
    check_row_alignment(pd.Series(index=index, dtype=float), values, name)
    return values if len(values) == len(design.index) else values.take(design.kept_rows, axis=0)


def align_to_training_rows(
    values: Column, name: str, training: TrainingData, n_input_rows: int
) -> pd.Series:
    """Return one value per training row, from one per training row or one per input row."""
    n, index = len(training.index), training.index
    if count_dimensions(values) != 1 or len(values) not in (n, n_input_rows):
        rows = f"the fit's {n:,} rows"
        if n_input_rows > n:
            rows += f", or the {n_input_rows:,} that it was given"
        raise ValueError(
            f"{name} must have one value for each of {rows}. A fit keeps no other columns of its "
            'data, so pass the column itself, as in data["site"].'
        )
    series = pd.Series(values)
    has_labels = isinstance(values, pd.Series) and index.isin(series.index).all()
    if has_labels and series.index.is_unique and index.is_unique and len(series) > n:
        return series.loc[index]
    if len(series) > n:
        if training.kept is None:  # Format 1 did not store the positions.
            raise ValueError(
                f"{name} cannot be matched to the {n:,} rows that the fit kept. Give a Series "
                "with the data's own index, or one value for each row of fit.yvar."
            )
        series = series.take(training.kept)
    if has_labels:
        check_row_alignment(pd.Series(index=index, dtype=float), series, name)
    return series


def factorize_labels(
    values: ArrayLike, name: str, sort: bool
) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    codes, labels = pd.factorize(merge_label_variants(values, name), sort=sort)
    if (codes < 0).any():
        raise ValueError(
            f"{name} is missing for {(codes < 0).sum():,} rows. Fill it in, or drop those rows."
        )
    return codes.astype(np.int64), tuple(labels.tolist())


def _check_inbag_counts(samp: ArrayLike) -> np.ndarray:
    counts = check_weights(samp, "samp")
    sizes = counts.sum(axis=0)
    if (counts % 1).any() or sizes.min() < 1 or sizes.max() > MAX_ROWS:
        raise ValueError(
            f"samp must hold integer counts, and each tree's must add up to between 1 and "
            f"{MAX_ROWS:,}."
        )
    return np.ascontiguousarray(counts.T, np.int32)
