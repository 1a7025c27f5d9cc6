"""Matching of the user's `data` to an R fit, and recomputation of its votes and leaf counts."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ...ensemble._sampling import make_fixed_sampler
from ...preprocessing import LEVEL_NUMBER, TEXT_RANK, Design, InputTable, Variable
from ...tree import (
    LEAF,
    VOTE_SCALE,
    Trees,
    VoteSums,
    Workers,
    find_leaves,
    make_table,
    split_batches,
    sum_votes,
)
from ...utils._messages import format_list
from ._base import IMPUTATION, SECONDS_PER_DAY, DataMismatchError, RFit, make_schema, make_variable

_TOLERANCE = 1e-9
_ROUNDING_TOLERANCE = 1e-14
_MAX_DAYS = 1e6  # R stores dates in days and date-times in seconds, which exceed this.


def make_mismatch_error(reason: str) -> ValueError:
    return ValueError(
        f"data does not hold the rows that this forest was grown on: {reason}. Pass those rows "
        "in R's order, with the values and the order of levels that R was given."
    )


def restore_kinds(r_fit: RFit, frame: pd.DataFrame) -> RFit:
    """Restore from `frame` what randomForest does not store: levels and date types."""
    table, variables, unverified = InputTable(frame), r_fit.predictors, {}
    scales = np.ones(len(variables))
    column, split_value = r_fit.splits.column, r_fit.splits.split_value
    for j, variable in enumerate(variables):
        identity, operation = ("column", variable.name), variable.expression[0]
        is_rank = operation in (LEVEL_NUMBER, TEXT_RANK)
        operand = variable.expression[1] if is_rank else variable.expression
        if variable.kind != "number" or operand != identity:
            continue
        source = table.read(variable.name)
        is_ordered = source.kind == "ordered"
        is_text = r_fit.x is None and _is_text(table, variable.name)
        if is_ordered and operation == LEVEL_NUMBER:
            variables[j] = make_variable(variable.name, "ordered", source.levels)
        elif table.n_rows and (is_text or operation == TEXT_RANK):
            levels = tuple(map(str, source.as_categorical().levels))
            variables[j], unverified[j] = (
                make_variable(variable.name, "ordered", levels),
                is_ordered,
            )
        elif is_text and not is_rank:  # Only the training rows can show the order of text.
            variables[j] = replace(variable, expression=(TEXT_RANK, identity))
        elif source.kind == "date":
            variables[j] = Variable(variable.name, identity, "date", zone=source.zone)
            is_in_days = abs(split_value[column == j]).max(initial=0) < _MAX_DAYS
            scales[j] = SECONDS_PER_DAY if is_in_days else 1
    splits = r_fit.splits._replace(split_value=split_value * scales[column])
    r_fit = r_fit.replace_predictors(variables)
    return replace(r_fit, splits=splits, maybe_dates=(), unverified_orders=unverified)


def _is_text(table: InputTable, name: Hashable) -> bool:
    """Return whether a column holds text other than numbers. Without rows, its dtype decides."""
    if not (levels := table.read(name).levels):
        return not table.n_rows and pd.api.types.is_string_dtype(
            table.get_array(table.require(name))
        )
    is_text = all(isinstance(level, str) for level in levels)
    return is_text and pd.to_numeric(pd.Index(levels), errors="coerce").isna().any()


def match_rows(r_fit: RFit, frame: pd.DataFrame) -> RFit:
    """Attach the training predictors and row labels. Only `count_votes` fully verifies them."""
    design, n = r_fit.schema.encode(frame), len(r_fit.y)
    if not n:
        return _attach_complete_rows(r_fit, design)
    candidates = [rows for rows in _iter_row_subsets(r_fit, design, frame) if len(rows) == n]
    if not candidates:
        raise DataMismatchError(f"it has {len(frame):,} rows, and the fit has {n:,}")
    if (y := design.y) is not None:
        # With nimpute, R has imputed the missing classes.
        candidates = [rows for rows in candidates if ((y[rows] == r_fit.y) | (y[rows] < 0)).all()]
        if not candidates:
            raise DataMismatchError(f"{r_fit.schema.response!r} differs from the fit's response")
    x = design.x.take(candidates[0], axis=1)
    is_missing = np.isnan(x)
    if r_fit.x is not None:
        is_imputed = is_missing & (IMPUTATION in r_fit.metadata.unknown_settings)
        differing = ~(np.isclose(x, r_fit.x, 1e-9, 0, equal_nan=True) | is_imputed).all(axis=1)
        reason, x = "the file has other values of {}", r_fit.x
    else:
        differing = is_missing.any(axis=1) & (r_fit.settings.na_action != "na.impute")
        reason = "values of {} are missing (after na.roughfix, pass na_roughfix(data))"
    if differing.any():
        names = [r_fit.schema.names[j] for j in np.flatnonzero(differing)]
        raise DataMismatchError(reason.format(format_list(names)))
    return replace(r_fit, x=x, index=design.index[candidates[0]])


def _attach_complete_rows(r_fit: RFit, design: Design) -> RFit:
    """Attach rows to a fit whose file does not say which rows it was grown on."""
    if design.y is None:
        raise DataMismatchError(f"it needs the classes in a column {r_fit.schema.response!r}")
    rows = np.flatnonzero(~np.isnan(design.x).any(axis=0) & (design.y >= 0))
    if len(np.unique(design.y[rows])) < len(r_fit.schema.classes):
        raise DataMismatchError("a class has no complete row")
    return replace(r_fit, x=design.x.take(rows, axis=1), y=design.y[rows], index=design.index[rows])


def _iter_row_subsets(r_fit: RFit, design: Design, frame: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yield the subsets of rows that R may have kept."""
    all_rows = np.arange(len(frame))
    yield all_rows
    if r_fit.omitted is not None:
        yield np.setdiff1d(all_rows, r_fit.omitted)
    has_response = design.y is None or design.y >= 0
    yield all_rows[~np.isnan(design.x).any(axis=0) & has_response]
    yield all_rows[frame.notna().all(axis=1).to_numpy()]
    if frame.index.is_unique:  # A subset keeps its row names.
        indices = frame.index.get_indexer(r_fit.index)
        yield indices[indices >= 0]


def restore_headers(r_fit: RFit, frame: pd.DataFrame) -> RFit:
    """Rename variables to the headers of `frame`, where the match is unique.

    R rewrites headers on reading, such as "bmi (kg)" to "bmi..kg.", and pandas does not.
    """
    columns = [header for header in frame.columns if isinstance(header, str)]
    r_names = list(map(_make_r_name, columns))
    name_counts = Counter(r_names)
    headers: dict[Hashable, Hashable] = {
        name: header
        for name, header in zip(r_names, columns, strict=True)
        if name_counts[name] == 1 and header not in r_fit.schema.names
    }
    assert r_fit.schema.outcome
    variables = [_rename_variable(variable, headers) for variable in r_fit.predictors]
    outcome = _rename_variable(r_fit.schema.outcome, headers)
    return replace(r_fit, schema=make_schema(variables, outcome))


def _make_r_name(header: str) -> str:
    has_valid_start = header[:1].isalpha() or re.match(r"\.(?!\d)", header)
    return ("" if has_valid_start else "X") + re.sub(r"\W", ".", header)


def _rename_variable(variable: Variable, headers: Mapping[Hashable, Hashable]) -> Variable:
    def rename_columns(expression: tuple) -> tuple:
        operation, *operands = expression
        if operation == "column":
            return operation, headers.get(operands[0], operands[0])
        return expression if operation == "value" else (operation, *map(rename_columns, operands))

    name = headers.get(variable.name, variable.name)
    return replace(variable, name=name, expression=rename_columns(variable.expression))


def compute_leaf_counts(r_fit: RFit, trees: Trees) -> np.ndarray:
    """Count the classes of the in-bag rows in each leaf or, if those are unknown, of all rows."""
    splits, inbag = r_fit.splits, r_fit.metadata.inbag
    counts, n_classes = np.zeros(splits.value.shape), splits.value.shape[1]
    assert r_fit.x is not None
    table = make_table(r_fit.x, r_fit.schema.n_levels)
    for batch in split_batches(range(len(trees.keys)), len(r_fit.y)):
        leaves = find_leaves(table, trees, batch, Workers())
        starts = splits.starts[batch.start : batch.stop + 1]
        flat_index = (leaves + (starts[:-1] - starts[0])[:, np.newaxis]) * n_classes + r_fit.y
        weights = None if inbag is None else inbag[batch.start : batch.stop].ravel()
        part = counts[starts[0] : starts[-1]]
        part[:] = np.bincount(flat_index.ravel(), weights, part.size).reshape(-1, n_classes)
    # A leaf votes for a class that its in-bag rows have.
    is_invalid = (splits.column == LEAF) & ~(counts * splits.value).any(axis=1)
    is_checked = is_invalid.any() and not r_fit.has_synthetic_rows
    if is_checked and (n_invalid := (is_invalid & ~_find_nodes_below_ties(r_fit)).sum()):
        raise DataMismatchError(f"{n_invalid:,} leaves get no row of the class that they vote for")
    return np.maximum(counts, splits.value)


def _find_nodes_below_ties(r_fit: RFit) -> np.ndarray:
    """Return the mask of the nodes below a split between values that differ only by rounding.

    Their midpoint can round to the larger value, which then goes left, unlike in training.
    """
    assert r_fit.x is not None
    splits = r_fit.splits
    is_tie = np.zeros(len(splits.column), np.bool_)
    for j in np.flatnonzero(r_fit.schema.n_levels == 0):
        values, nodes = np.unique(r_fit.x[j]), np.flatnonzero(splits.column == j)
        tolerance = _ROUNDING_TOLERANCE * abs(values).max()
        first, last = (
            np.searchsorted(values, splits.split_value[nodes] + shift)
            for shift in (-tolerance, tolerance)
        )
        is_tie[nodes] = last - first > 1
    left_child = splits.left_child + np.repeat(splits.starts[:-1], np.diff(splits.starts))
    is_below, parents = np.zeros_like(is_tie), np.flatnonzero(is_tie)
    while len(parents):
        children = np.append(left_child[parents], left_child[parents] + 1)
        children = children[~is_below[children]]
        is_below[children] = True
        parents = children[splits.column[children] != LEAF]
    return is_below


def count_votes(r_fit: RFit, trees: Trees, reference_class: int) -> VoteSums:
    """Return R's vote sums. Those of complete rows are recomputed exactly, and must match."""
    n, ntree, n_classes = len(r_fit.y), r_fit.settings.ntree, len(r_fit.schema.classes)
    oob_times = np.zeros(n, np.int32) if r_fit.oob_times is None else r_fit.oob_times
    oob = _to_votes(r_fit.proba_oob, oob_times, n_classes, reference_class)
    total = _to_votes(r_fit.proba, np.full(n, ntree), n_classes, reference_class)
    max_votes = (ntree - oob_times).astype(np.int64) * VOTE_SCALE
    if r_fit.x is not None:
        table, inbag = make_table(r_fit.x, r_fit.schema.n_levels), r_fit.metadata.inbag
        # R routed rows with missing values at random, so their votes cannot be recomputed.
        complete = ~np.isnan(r_fit.x).any(axis=0)
        computed = sum_votes(table, trees, reference_class, Workers())[0]
        total = _verify_votes(computed, total, complete, ntree, r_fit.proba is not None)
        # R's combine sums vote fractions, so its votes differ from those of the trees.
        has_tree_votes = r_fit.metadata.err_rate is not None or not r_fit.settings.breiman
        if inbag is not None and has_tree_votes:
            sampler = make_fixed_sampler(inbag)
            computed = sum_votes(table, trees, reference_class, Workers(), sampler)[0]
            oob = _verify_votes(computed, oob, complete, ntree, r_fit.proba_oob is not None)
        elif has_tree_votes:
            in_bag = total - oob
            _check_votes(((in_bag < 0).any(axis=0) | (in_bag.sum(axis=0) > max_votes)) & complete)
    # Rounding, or missing training rows, must not give more in-bag votes than there are trees.
    cumulative = np.cumsum((total - oob).clip(0), axis=0)
    in_bag = np.diff(np.minimum(cumulative, max_votes), axis=0, prepend=0)
    return VoteSums(in_bag, oob, oob_times)


def _to_votes(
    proba: np.ndarray | None, n_trees: np.ndarray, n_classes: int, reference_class: int
) -> np.ndarray:
    """Convert vote fractions or counts to the vote sums (n_classes, n) of `n_trees` trees."""
    if proba is None:
        return np.zeros((n_classes, len(n_trees)), np.int64)
    cumulative = np.cumsum(np.nan_to_num(proba.T, posinf=0).clip(0, 2**31), axis=0)
    cumulative = cumulative / cumulative[-1].clip(1e-300) * n_trees
    rounded = cumulative.round()
    cumulative = np.where(abs(cumulative - rounded) < _TOLERANCE, rounded, cumulative)
    votes = np.diff(np.rint(cumulative * VOTE_SCALE).astype(np.int64), axis=0, prepend=0)
    votes[reference_class] = 0
    return np.ascontiguousarray(votes)


def _verify_votes(
    computed: np.ndarray, stored: np.ndarray, complete: np.ndarray, ntree: int, is_known: bool
) -> np.ndarray:
    """Check `computed` against any `stored` votes, and keep the latter for incomplete rows."""
    if not is_known:
        return computed
    _check_votes((abs(computed - stored) > _TOLERANCE * VOTE_SCALE * ntree).any(axis=0) & complete)
    return np.where(complete, computed, stored)


def _check_votes(is_mismatch: np.ndarray) -> None:
    if is_mismatch.any():
        rows = f"{is_mismatch.sum():,} of the {len(is_mismatch):,} rows"
        raise DataMismatchError(f"{rows} do not get the votes that R stored")
