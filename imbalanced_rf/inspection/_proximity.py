"""Proximity matrices, and the analyses based on them: scaling, outliers and prototypes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, cast, get_args

import numpy as np
import pandas as pd

from ..ensemble._attributes import (
    compute_proximity_to_training,
    compute_proximity_within,
    compute_training_proximity,
    get_level_counts,
    make_training_leaf_index,
)
from ..ensemble._base import Ensemble
from ..ensemble._params import ProximityKind
from ..ensemble._predict import prepare_rows
from ..forest._forest import Fit, Forest, get_ensemble, unwrap_fit
from ..metrics._validation import Column, check_row_alignment
from ..preprocessing import Schema, TableLike, as_frame, encode_labels, encode_table
from ..tree import (
    Proximities,
    Workers,
    compute_classical_mds,
    compute_quantiles_or_modes,
    find_densest_neighborhoods,
    sum_within_class_squares,
)
from ..utils._param_validation import check_bool, check_choice, check_integer
from ..utils._summary import ReportTable, Summary, SummaryMixin, format_caption

Source: TypeAlias = "Fit | TableLike"  # A fit, or a proximity matrix.

_SYMMETRY_BLOCK_SIZE = 128  # Symmetry is checked in blocks of rows, to avoid copying the matrix.
_MAD_TO_SD = 1.4826
_MEAN_DEVIATION_TO_SD = math.sqrt(math.pi / 2)
QUARTILES = [0.25, 0.5, 0.75]


def proximity(
    fit: Fit,
    newdata: TableLike | None = None,
    kind: ProximityKind = "all",
    *,
    to_training: bool = False,
) -> pd.DataFrame:
    """Compute, for each pair of rows, the fraction of trees in which they reach the same leaf.

    Parameters
    ----------
    fit : Forest
    newdata : DataFrame, optional
        Compare these rows with each other, in place of the training rows.
    kind : {"all", "oob", "inbag"}
        Consider every tree, or those in which both rows are out of bag, or both in bag. A pair
        with no such tree gets 0. New rows have only "all".
    to_training : bool
        Compare the rows of `newdata` with the training rows, which become the columns.

    Returns
    -------
    DataFrame
        Under the rows' index. A new row that `predict` leaves out is missing throughout.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.random_forest("status ~ .", breast[:150], ntree=100)
    >>> irf.proximity(fit, kind="oob").shape
    (150, 150)
    >>> irf.proximity(fit, breast[150:], to_training=True).shape
    (44, 150)
    """
    forest, to_training = get_ensemble(fit), check_bool(to_training, "to_training")
    check_choice(kind, "kind", get_args(ProximityKind))
    if isinstance(newdata, str):
        raise TypeError(f"newdata must be a data frame. Did you mean kind={newdata!r}?")
    if newdata is None:
        return compute_training_proximity(forest, kind)
    if kind != "all":
        raise ValueError(f'New rows are never in bag, so kind must be "all", not {kind!r}.')
    compute = compute_proximity_to_training if to_training else compute_proximity_within
    return compute(forest, prepare_rows(forest, newdata, "get no proximities"))


@dataclass(frozen=True, eq=False, repr=False)
class Scaling(SummaryMixin):
    """The result of `mds`.

    Attributes
    ----------
    points : DataFrame
        A row for each row, and the columns "Dim 1", "Dim 2" and so on.
    eig : Series
        The eigenvalue of each dimension.
    """

    points: pd.DataFrame
    eig: pd.Series

    def _make_summary(self) -> Summary:
        tables = [("", self.eig.to_frame().T), ("First rows", self.points.head(6))]
        fields = [("Rows", f"{len(self.points):,}")]
        return Summary("Classical scaling of 1 - proximity", fields, tables)

    def _make_table(self) -> ReportTable:
        eigenvalues = ("Eigenvalues", ", ".join(f"{value:.4g}" for value in self.eig))
        summary = self._make_summary()
        return ReportTable(
            format_caption(summary.title, [*summary.fields, eigenvalues]), self.points
        )


def mds(fit: Fit | TableLike, k: int = 2, *, kind: ProximityKind | None = None) -> Scaling:
    """Embed the rows in `k` dimensions, by classical scaling of 1 - proximity.

    These are the coordinates that `mds_plot` draws. Each dimension's sign makes its largest
    coordinate positive. A dimension is all zero if its eigenvalue is not positive.

    Parameters
    ----------
    fit : Forest or proximity matrix
    k : int
    kind : {"all", "oob", "inbag"}, optional
        By default that of ``fit.proximity``, or else "oob" if the fit has out-of-bag rows. The
        other kinds separate the classes even on noise, as the trees were grown to do so.

    Returns
    -------
    Scaling
        With `points` and `eig`, as from R's ``cmdscale``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=100, proximity=True)
    >>> irf.mds(fit, k=3).points.shape
    (194, 3)
    """
    if isinstance(fit := unwrap_fit(fit), Forest):
        k, resolved = check_integer(k, "k", 1, fit.n - 1), resolve_mds_kind(fit.forest, kind)
        cached = fit.proximity if resolved == fit.forest.settings.proximity else None
        frame = compute_training_proximity(fit.forest, resolved) if cached is None else cached
        matrix, index = frame.to_numpy(), frame.index
    else:
        matrix, index = _check_matrix(fit, kind)
        k = check_integer(k, "k", 1, len(matrix) - 1)
        for start in range(0, len(matrix), _SYMMETRY_BLOCK_SIZE):
            block = slice(start, start + _SYMMETRY_BLOCK_SIZE)
            if np.abs(matrix[block, start:] - matrix[start:, block].T).max() > 1e-8:
                raise ValueError(
                    "The proximity matrix is not symmetric. Its rows and columns must be the "
                    "same cases, in the same order."
                )
    points, eigenvalues = compute_classical_mds(matrix, k)
    names = [f"Dim {number + 1}" for number in range(k)]
    return Scaling(pd.DataFrame(points, index, names), pd.Series(eigenvalues, names, name="eig"))


def outlier(
    x: Source, cls: Column | None = None, *, kind: ProximityKind | None = None
) -> pd.Series:
    """Score how far each row lies from the rest of its class.

    The raw score is n divided by the row's sum of squared proximities to its own class. It is
    standardized by the class's median and MAD, or its mean absolute deviation if the MAD is zero.
    A class whose raw scores are all equal, such as a class of one row, gets zeros.

    Parameters
    ----------
    x : Forest or proximity matrix
        A fit needs no matrix, and need not have been grown with ``proximity=True``.
    cls : array-like, optional
        The class of each row. By default the fit's response, or else one class for all.
    kind : {"all", "oob", "inbag"}, optional
        By default that of ``fit.proximity``, or "all" if the fit has none.

    Returns
    -------
    Series

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=100)
    >>> scores = irf.outlier(fit)
    >>> scores.equals(irf.outlier(irf.proximity(fit), fit.yvar))
    True
    """
    index, workers, get_proximities = _resolve_source(x, kind)
    codes, _ = resolve_classes(x, cls, index, "cls")
    squares = sum_within_class_squares(get_proximities(), codes, workers)
    scores = len(codes) / np.where(squares > 0, squares, 1)
    for code in np.unique(codes):
        scores[codes == code] = _standardize_scores(scores[codes == code])
    return pd.Series(scores, index, name="outlier")


def _standardize_scores(raw: np.ndarray) -> np.ndarray:
    centered = raw - np.median(raw)
    centered[np.abs(centered) < 1e-12 * raw] = 0  # Equal sums can differ by rounding error.
    errors = np.abs(centered)
    return centered / (_MAD_TO_SD * np.median(errors) or _MEAN_DEVIATION_TO_SD * errors.mean() or 1)


def class_center(
    x: Fit | TableLike,
    label: Column | None = None,
    prox: Source | None = None,
    n_nbr: int | None = None,
    *,
    n_prototypes: int = 1,
    quartiles: bool = False,
    kind: ProximityKind | None = None,
) -> pd.DataFrame:
    """Find a prototype of each class: the median of its densest group of neighbours.

    Each row's neighbours are its `n_nbr` nearest rows, itself included. For each class, the
    row with most neighbours of that class is taken, and those neighbours are summarised.

    Parameters
    ----------
    x : Forest or DataFrame
        The predictors, or a fit, which then supplies `label` and `prox` and needs no matrix.
    label : array-like, optional
        The class of each row.
    prox : proximity matrix or Forest, optional
    n_nbr : int, optional
        By default, one less than the size of the smallest class that has more than one row.
    n_prototypes : int
        The number to find for each class. Each iteration excludes the rows of earlier prototypes,
        so a class with no rows left gets fewer.
    quartiles : bool
        Give the rows "25%", "50%" and "75%" for each prototype. A factor has its mode in all.
    kind : {"all", "oob", "inbag"}, optional
        By default that of ``fit.proximity``, or "all" if the fit has none.

    Returns
    -------
    DataFrame
        A column for each predictor. The index is the class, then the prototype's number if
        `n_prototypes` is above 1, and then the quartile if those were asked for.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=100, proximity=True)
    >>> irf.class_center(fit.xvar, fit.yvar, fit.proximity).shape
    (2, 32)
    >>> irf.class_center(fit, n_nbr=15, n_prototypes=2, quartiles=True).shape
    (12, 32)
    """
    probabilities = QUARTILES if check_bool(quartiles, "quartiles") else [0.5]
    result = find_prototypes(x, label, prox, n_nbr, n_prototypes, kind, probabilities)
    keys = [(result.classes[k], i, f"{p:.0%}") for k, i in result.quantiles for p in probabilities]
    index = pd.MultiIndex.from_tuples(keys, names=["class", "prototype", "quartile"])
    index = index if n_prototypes > 1 else index.droplevel("prototype")
    index = index if quartiles else index.droplevel("quartile")
    return result.schema.decode(np.hstack(list(result.quantiles.values())), index)


@dataclass(frozen=True, eq=False)
class Prototypes:
    """The encoded rows and their classes, and the prototypes found among them."""

    schema: Schema
    x: np.ndarray
    codes: np.ndarray
    classes: tuple
    # By class code and prototype number: an array of shape (predictors, probabilities).
    quantiles: dict[tuple[int, int], np.ndarray]


def find_prototypes(
    x: Source,
    label: Column | None,
    prox: Source | None,
    n_nbr: int | None,
    n_prototypes: int,
    kind: ProximityKind | None,
    probabilities: list[float],
) -> Prototypes:
    """Validate the arguments of `class_center`, and compute the quantiles of each prototype."""
    n_prototypes = check_integer(n_prototypes, "n_prototypes", 1)
    x, prox = unwrap_fit(x), unwrap_fit(prox)
    source = x if prox is None and isinstance(x, Forest) else prox
    index, workers, get_proximities = _resolve_source(source, kind)
    has_index = _has_index(source)
    if isinstance(x, Forest):
        schema, values, rows = x.forest.schema, x.forest.rows.x, x.forest.rows.index
        check_row_alignment(rows.to_series(), index.to_series() if has_index else index, "prox")
        codes, classes = resolve_classes(x, label, rows, "label")
    else:
        if label is None and not isinstance(prox, Forest):
            raise ValueError("label must give the class of each row, unless x or prox is a fit.")
        design = encode_table(_align_rows(as_frame(x), index, "x", has_index and _has_index(x)))
        schema, values = design.schema, design.x
        # If the matrix has no row labels, `label` is aligned with those of `x`.
        reference, rows = (source, index) if has_index else (x, design.index)
        codes, classes = resolve_classes(reference, label, rows, "label")
    if n_nbr is None:
        sizes = np.bincount(codes)
        n_nbr = max(1, sizes[sizes > 1].min(initial=len(codes)) - 1)
    n_nbr = check_integer(n_nbr, "n_nbr", 1, len(codes))

    proximities, is_unused = get_proximities(), np.ones(len(codes), np.bool_)
    n_levels, quantiles = get_level_counts(schema), {}
    for number in range(1, n_prototypes + 1):
        neighborhoods = find_densest_neighborhoods(proximities, codes, is_unused, n_nbr, workers)
        for code, members in neighborhoods.items():
            is_unused[members] = False
            x_members = values[:, members]
            quantiles[code, number] = compute_quantiles_or_modes(x_members, n_levels, probabilities)
        if not is_unused.any():
            break
    return Prototypes(schema, values, codes, classes, dict(sorted(quantiles.items())))


def _resolve_source(
    source: Source | None, kind: str | None
) -> tuple[pd.Index, Workers, Callable[[], Proximities]]:
    """Return the row labels, the workers and a function that returns the proximities.

    The function defers the computation until the caller has validated its other arguments.
    """
    if isinstance(source := unwrap_fit(source), Forest):
        forest, kind = source.forest, _resolve_kind(source.forest, kind)
        return forest.rows.index, forest.workers, partial(make_training_leaf_index, forest, kind)
    matrix, index = _check_matrix(source, kind)
    return index, Workers(), lambda: matrix


def resolve_mds_kind(forest: Ensemble, kind: str | None) -> str:
    """Default to "oob" for a supervised forest, whose in-bag rows cluster by their own labels."""
    has_oob = forest.schema.outcome and forest.has_inbag and forest.oob_times.any()
    return _resolve_kind(forest, kind or forest.settings.proximity or ("oob" if has_oob else None))


def _resolve_kind(forest: Ensemble, kind: str | None) -> str:
    return check_choice(kind or forest.settings.proximity or "all", "kind", get_args(ProximityKind))


def _check_matrix(prox: object, kind: str | None) -> tuple[np.ndarray, pd.Index]:
    """Validate a proximity matrix, and return it without a copy, with its row labels."""
    if prox is None:
        raise ValueError("The proximity matrix is None. Pass the fit, or set proximity=True.")
    if kind is not None:
        raise ValueError(f"kind={kind!r} applies to a fit, not to a precomputed matrix.")
    try:
        matrix = np.asarray(prox, dtype=np.float64)
    except (TypeError, ValueError):
        message = f"Expected a fit or a proximity matrix of numbers, got {type(prox).__name__}."
        raise TypeError(message) from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"Expected a nonempty square proximity matrix, got shape {matrix.shape}.")
    if not (matrix.min() >= 0 and matrix.max() <= 1):
        raise ValueError(
            "Proximities must be between 0 and 1, with none missing. Divide counts by the number "
            "of trees, and drop the rows and columns of cases that were not predicted."
        )
    return matrix, prox.index if isinstance(prox, pd.DataFrame) else pd.RangeIndex(len(matrix))


def resolve_classes(
    source: object, values: Column | None, index: pd.Index, name: str
) -> tuple[np.ndarray, tuple]:
    """Return the class codes and labels of `values`, or else the fit's, or else a single class."""
    source = unwrap_fit(source)
    if values is None:
        if isinstance(source, Forest) and source.forest.rows.y is not None:
            return source.forest.rows.y, source.classes
        return np.zeros(len(index), np.int32), ("all",)
    labels = _align_rows(values, index, name, _has_index(source))
    if np.ndim(labels) == 1 and pd.api.types.infer_dtype(labels) == "integer":
        labels = pd.Categorical(labels)  # Allows any number of distinct cluster numbers.
    try:
        codes, classes = encode_labels(labels)
    except ValueError as error:
        cause = str(error).replace("The response", "It", 1)
        raise ValueError(f"{name} must hold a class for each row. {cause}") from None
    if n_missing := (codes < 0).sum():
        raise ValueError(f"{name} is missing for {n_missing:,} rows. Fill it in, or drop them.")
    return codes, classes


def _align_rows(
    values: Column | pd.DataFrame, index: pd.Index, name: str, by_label: bool
) -> pd.Series | pd.DataFrame:
    """Select the rows of `values` in `index`, which may omit rows that a fit dropped.

    Without `by_label`, only the length of `index` is used.
    """
    if not pd.api.types.is_list_like(values):
        raise TypeError(f"{name} must have a value for each row, but it is {values!r}.")
    by_label = by_label and isinstance(values, pd.Series | pd.DataFrame)
    if len(values) == len(index):
        if by_label:
            check_row_alignment(pd.Series(index=index, dtype=float), values, name)
        return values
    if by_label:
        table = cast(pd.DataFrame, values)
        if table.index.is_unique and (rows := table.index.get_indexer(index)).min() >= 0:
            return table.take(rows)
    raise ValueError(
        f"{name} has {len(values):,} rows, where {len(index):,} are needed. If the fit dropped "
        "incomplete rows, drop them here too."
    )


def _has_index(source: object) -> bool:
    return isinstance(source, Forest | pd.DataFrame)
