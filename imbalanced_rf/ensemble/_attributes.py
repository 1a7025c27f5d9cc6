"""Results derived from the trees on request: proximities, per-tree tables and importance."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..preprocessing import Design, Schema
from ..tree import (
    ERROR_METRICS,
    LEAF,
    MAX_MASKS_PER_TREE,
    PERTURBATIONS,
    LeafIndex,
    Outcome,
    Sampler,
    Scoring,
    Table,
    Trees,
    build_leaf_index,
    compute_error_increases,
    compute_errors_by_block,
    compute_proximity_matrix,
    count_splits,
    fill_from_leaves,
    find_leaves,
    make_table,
    select_index_dtype,
    unpack_batches,
)
from ..utils._resources import check_memory
from ._base import Ensemble, Vimp, make_decision
from ._duplicates import count_training_rows
from ._oob_metrics import make_error_columns
from ._predict import EncodedRows


def make_tree_frame(
    values: np.ndarray, index: pd.Index, trees: pd.Index | None = None
) -> pd.DataFrame:
    """Convert `values` (trees, rows) to a frame with a column per tree, by default from 1."""
    return pd.DataFrame(values.T, index, make_tree_index(len(values), trees), copy=False)


def make_tree_index(ntree: int, trees: pd.Index | None) -> pd.Index:
    return (pd.RangeIndex(1, ntree + 1) if trees is None else trees).rename("tree")


def check_tree_frame_memory(n: int, ntree: int, option: str) -> None:
    subject = f"{option}, with a value for each of {n:,} rows in each of {ntree:,} trees,"
    check_memory(12 * n * ntree, subject, "Leave it out, or use fewer rows or trees.")


def compute_block_errors(
    forest: Ensemble, trees: Trees, size: int, new: Design | None = None, cumulative: bool = True
) -> np.ndarray:
    """Return the error (blocks, 1 + classes) after each complete block, OOB or on `new`."""
    y = np.require(forest.class_codes if new is None else new.y, np.int32, ["C", "W"])
    scoring = Scoring(
        y, forest.decision, ERROR_METRICS[forest.settings.perf_type], size, cumulative
    )
    if new is None:
        return compute_errors_by_block(forest.table, trees, forest.sampler, scoring, forest.workers)
    table = make_table(new.x, forest.schema.n_levels)
    return compute_errors_by_block(table, trees, None, scoring, forest.workers)


def compute_oob_error_curve(forest: Ensemble, block_size: int | None = None) -> pd.DataFrame | None:
    """Return the cumulative OOB error after each block of trees and after the last tree."""
    if forest.cached_metrics:
        return forest.cached_metrics.err_rate
    stored = forest.r_results
    # Use the curve that R stored, unless a finer one is requested and the in-bag rows are known.
    is_finer = forest.has_inbag and (block_size or forest.block_size) < forest.block_size
    if stored and stored.err_rate is not None and not is_finer:
        index = pd.Index(stored.err_rate[:, 0].astype(np.int64), name="ntree")
        return pd.DataFrame(
            stored.err_rate[:, 1:], index, make_error_columns(forest.classes), copy=True
        )
    if forest.outcome_oob is None or forest.labeled_rows.y is None:
        return None
    return compute_error_curve(forest.outcome_oob, forest, block_size or forest.block_size)


def compute_error_curve(
    outcome: Outcome, forest: Ensemble, block_size: int, new: Design | None = None
) -> pd.DataFrame | None:
    """Return the error after each block of trees. `outcome` gives the last, for all trees."""
    if forest.settings.perf_type == "none":
        return None
    block_size = block_size if new or forest.has_inbag else forest.ntree
    tree_counts = [*range(block_size, forest.ntree, block_size), forest.ntree]
    errors = np.empty((len(tree_counts), len(forest.classes) + 1))
    if len(tree_counts) > 1:
        curve = compute_block_errors(forest, forest.trees, block_size, new)
        errors[: len(curve)] = curve
    errors[-1] = outcome.errors
    return pd.DataFrame(
        errors, pd.Index(tree_counts, name="ntree"), make_error_columns(forest.classes)
    )


def get_split_counts(forest: Ensemble, each_tree: bool) -> pd.Series | pd.DataFrame:
    """Count the splits on each predictor, in total or in each tree."""
    names = forest.names
    counts = count_splits(forest.trees, len(names), each_tree)
    return (
        make_tree_frame(counts, names).T
        if each_tree
        else pd.Series(counts[0], names, name="splits")
    )


def compute_membership(forest: Ensemble) -> pd.DataFrame:
    """Return each training row's leaf in each tree, numbered from 1 within the tree."""
    check_tree_frame_memory(forest.n, forest.ntree, "membership")
    leaves = find_leaves(forest.table, forest.trees, range(forest.ntree), forest.workers)
    for batch, nodes in unpack_batches(forest.trees):
        by_node = np.split(nodes.column == LEAF, nodes.starts[1:-1])
        for tree, is_leaf in zip(batch, by_node, strict=True):
            leaves[tree] = np.cumsum(is_leaf)[leaves[tree]]
    return make_tree_frame(leaves, forest.rows.index)


def get_inbag_counts(forest: Ensemble) -> pd.DataFrame:
    check_tree_frame_memory(forest.n, forest.ntree, "inbag")
    counts = forest.sampler.draw(forest.trees.keys, range(forest.ntree))
    return make_tree_frame(counts[:, : forest.n].clip(0), forest.labeled_rows.index)


def get_leaf_classes(forest: Ensemble, values: np.ndarray) -> np.ndarray:
    """Return each leaf's most probable class. A tie goes to the rarest."""
    tie_order = forest.decision.tie_order
    return tie_order[values[..., tie_order].argmax(axis=-1)].astype(np.int16)


def check_matrix_memory(n_rows: int, n_columns: int) -> None:
    check_memory(
        8 * n_rows * n_columns,
        f"A proximity matrix of {n_rows:,} by {n_columns:,} rows",
        "Use fewer rows. outlier(fit), class_center(fit) and rf_impute do not need the matrix.",
    )


def make_training_leaf_index(forest: Ensemble, kind: str) -> LeafIndex:
    """Return the leaf index from which proximities of the training rows are counted."""
    if kind == "oob" and forest.settings.bootstrap == "none":
        raise ValueError(
            'Out-of-bag proximities need out-of-bag rows, and bootstrap="none" leaves none. '
            'Ask for "all" instead.'
        )
    return _make_leaf_index(forest, forest.table, forest.n, kind)


def compute_training_proximity(forest: Ensemble, kind: str | None = None) -> pd.DataFrame:
    """Return the proximities among the training rows, by default of the fit's own kind."""
    labels = forest.rows.index
    check_matrix_memory(forest.n, forest.n)
    index = make_training_leaf_index(forest, kind or forest.settings.proximity or "all")
    matrix = compute_proximity_matrix(index, np.arange(forest.n), forest.workers)
    return pd.DataFrame(matrix, labels, labels, copy=False)


def compute_proximity_within(forest: Ensemble, rows: EncodedRows) -> pd.DataFrame:
    """Return the proximities among `rows` over all trees; NaN for unusable rows."""
    n, labels = len(rows.is_usable), rows.design.index
    check_matrix_memory(n, n)
    matrix = compute_proximity_matrix(
        _make_leaf_index(forest, rows.table, n), np.arange(n), forest.workers
    )
    matrix[~rows.is_usable] = matrix[:, ~rows.is_usable] = np.nan
    return pd.DataFrame(matrix, labels, labels, copy=False)


def compute_proximity_to_training(forest: Ensemble, rows: EncodedRows) -> pd.DataFrame:
    """Return the proximities of new rows to the training rows, over all trees."""
    n_new = len(rows.is_usable)
    check_matrix_memory(n_new, forest.n)
    index = _make_leaf_index(forest, _append_to_training(forest, rows.design.x), forest.n)
    matrix = compute_proximity_matrix(index, forest.n + np.arange(n_new), forest.workers)
    matrix[~rows.is_usable] = np.nan
    return pd.DataFrame(matrix, rows.design.index, forest.rows.index, copy=False)


def impute_rows(forest: Ensemble, design: Design | None = None) -> pd.DataFrame:
    """Impute the incomplete training rows, or those of `design`, from the rows in their leaves."""
    data = design or forest.rows
    is_missing, n_levels = np.isnan(data.x), get_level_counts(forest.schema)
    incomplete = np.flatnonzero(is_missing.any(axis=0))
    filled = data.x.take(incomplete, axis=1)
    if len(incomplete):
        n_sums = int(is_missing.sum(axis=1) @ np.maximum(n_levels, 1))
        check_memory(8 * n_sums, "imputed_data", "Merge the rare levels of incomplete factors.")
        table, rows = forest.table, incomplete
        if design:
            table, rows = _append_to_training(forest, filled), forest.n + np.arange(len(incomplete))
        filled = fill_from_leaves(table, forest.trees, n_levels, forest.n, rows, forest.workers)
    return forest.schema.decode(filled, data.index[incomplete])


def get_level_counts(schema: Schema) -> np.ndarray:
    """Return each predictor's number of levels (ordered and boolean too), or 0 if numeric."""
    n_levels = np.zeros(len(schema.names), np.int64)
    n_levels[list(schema.variables)] = [
        len(variable.levels) for variable in schema.variables.values()
    ]
    return n_levels


def _append_to_training(forest: Ensemble, x: np.ndarray) -> Table:
    return make_table(np.hstack([forest.rows.x, x]), forest.schema.n_levels)


def _make_leaf_index(
    forest: Ensemble, table: Table, n_members: int, kind: str = "all"
) -> LeafIndex:
    n, trees = table.x.shape[1], forest.trees
    itemsize = select_index_dtype(trees, n).itemsize
    check_memory(
        forest.ntree * ((n + n_members) * itemsize + MAX_MASKS_PER_TREE * n_members // 8),
        f"Counting the proximities of {n:,} rows in {forest.ntree:,} trees",
        "Use fewer rows or trees.",
    )
    sampler = None if kind == "all" else forest.sampler
    return build_leaf_index(table, trees, forest.workers, n_members, sampler, kind == "inbag")


class VimpMethod(NamedTuple):
    kind: str
    metric: str
    block_size: int
    local: bool = False  # Whether to compute casewise importance too.
    subset: np.ndarray | None = None  # bool: the training rows to score, if not all.


@dataclass(frozen=True, eq=False, kw_only=True)
class _SubsetSampler(Sampler):
    """Draws the same samples, but never counts the `excluded` rows as out of bag."""

    excluded: np.ndarray

    def draw(self, keys: np.ndarray, trees: range) -> np.ndarray:
        counts = super().draw(keys, trees)
        counts[:, np.flatnonzero(self.excluded)] = 1
        return counts


class ImportanceArrays(NamedTuple):
    means: np.ndarray
    standard_errors: np.ndarray
    by_row: np.ndarray


def compute_importance(
    forest: Ensemble,
    method: VimpMethod,
    targets: Mapping[Hashable, Sequence[int]] | None = None,
    new: Design | None = None,
) -> Vimp:
    """Perturb each named set of columns in `targets`; by default, each predictor separately.

    The error is that of the OOB rows, or of `new`, in which every row needs a response.
    """
    if targets is None:
        targets = {name: (j,) for j, name in enumerate(forest.schema.names)}
    method = method._replace(block_size=min(method.block_size, forest.ntree))
    if breiman := method.kind == "breiman":
        method = method._replace(metric="misclass", block_size=1)
    increases = compute_importance_arrays(forest, method, list(targets.values()), new)

    names, columns = (
        pd.Index(list(targets), tupleize_cols=False),
        make_error_columns(forest.classes),
    )
    errors = pd.DataFrame(increases.standard_errors, names, columns) if breiman else None
    local = None
    if method.local:
        times = np.where(forest.oob_times > 0, forest.oob_times, np.nan)
        local = pd.DataFrame(increases.by_row / times, names, forest.rows.index)
    table = pd.DataFrame(increases.means, names, columns)
    in_sample = bool(new and forest.training and count_training_rows(forest.training, new))
    return Vimp(table, method.kind, method.metric, method.block_size, errors, local, in_sample)


def compute_importance_arrays(
    forest: Ensemble,
    method: VimpMethod,
    column_sets: Sequence[Sequence[int]],
    new: Design | None = None,
) -> ImportanceArrays:
    """Compute importance as arrays. The metric and block size must suit `method.kind`."""
    if new is None:
        table, y, sampler = forest.table, forest.class_codes, forest.sampler
        if method.subset is not None:
            values = {item.name: getattr(sampler, item.name) for item in fields(sampler)}
            sampler = _SubsetSampler(**values, excluded=~method.subset)
        if forest.votes and not forest.oob_times.any():
            raise ValueError("No row is ever out of bag, so importance needs newdata.")
    else:
        assert new.y is not None
        table, y, sampler = make_table(new.x, forest.schema.n_levels), new.y, None
    if method.kind == "random":
        forest.check_node_counts("to route rows at random")
    breiman = method.kind == "breiman"  # Scores single trees by their majority vote.
    decision = make_decision(forest.class_counts) if breiman else forest.decision
    y = np.require(y, np.int32, ["C", "W"])
    increases = compute_error_increases(
        table,
        forest.trees,
        sampler,
        Scoring(y, decision, ERROR_METRICS[method.metric], method.block_size),
        column_sets,
        PERTURBATIONS["permute" if breiman else method.kind],
        method.local,
        forest.workers,
    )
    n_blocks = np.where(
        increases.n_blocks > 0, forest.ntree if breiman else increases.n_blocks, np.nan
    )
    means = increases.sums / n_blocks
    variances = np.maximum(increases.squares / n_blocks - means**2, 0)
    return ImportanceArrays(means, np.sqrt(variances / n_blocks), increases.by_row)
