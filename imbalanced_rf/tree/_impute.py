"""Imputes missing values from the rows that share a leaf, or by proximity.

`x` is float64 (p, n), with NaN for missing. `n_levels` is each column's number of levels, ordered
or not, and 0 for a numeric column. A missing number gets a mean, and a missing level gets the
level with the highest score. Rows that supply values are donors, and rows that lack them are
receivers. Infinite values would dominate any mean, so they are never donated.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from ._jit.compiler import kernel
from ._leaf_index import LeafIndex, visit_rows
from ._parallel import TaskQueue, Workers, run_parallel
from ._predictor import find_leaves
from ._sampler import group_indices
from ._tree import Table, Trees, get_max_node_count

_MAX_BATCH_LEAVES = 2**22


class _Column(NamedTuple):
    """One column's donors and receivers. A factor is averaged as one indicator per level."""

    donors: np.ndarray  # uint32 (donors,), grouped by level. A numeric column has one group.
    starts: np.ndarray  # int64 (levels + 1,): each level's offset in `donors`, then the end.
    receivers: np.ndarray  # int64 (receivers,)
    sums: np.ndarray  # float64 (levels, receivers): the leaf means, summed over trees.
    n_trees: np.ndarray  # int32 (receivers,): the trees in which the leaf has a donor.


def compute_quantiles_or_modes(x: np.ndarray, n_levels: np.ndarray, q: list[float]) -> np.ndarray:
    """Return the quantiles `q` of each column's observed values, by R's default rule: (p, len(q)).

    A factor gets its most frequent level instead, or the first of those that tie.
    """
    # np.nanquantile loops over the columns in Python, and turns infinite values into NaN.
    ordered, n_observed = np.sort(x, axis=1), np.count_nonzero(x == x, axis=1)
    ranks = np.outer(np.maximum(n_observed - 1, 0), q)
    low = np.take_along_axis(ordered, np.floor(ranks).astype(np.intp), axis=1)
    high = np.take_along_axis(ordered, np.ceil(ranks).astype(np.intp), axis=1)
    with np.errstate(invalid="ignore"):
        interpolated = low * (1 - ranks % 1) + high * (ranks % 1)
    result = np.where((low == high) | np.isnan(interpolated), low, interpolated)
    for j in np.flatnonzero((n_levels > 0) & (n_observed > 0)):
        result[j] = _count_levels(x[j], n_levels[j]).argmax()
    return result


def _count_levels(codes: np.ndarray, n_levels: int) -> np.ndarray:
    return np.bincount(codes[codes == codes].astype(np.intp), minlength=n_levels)


def fill_median_or_mode(x: np.ndarray, n_levels: np.ndarray, donors: np.ndarray) -> None:
    """Replace the NaNs in `x` by the medians and modes of `donors`, float64 (p, donors)."""
    missing = np.isnan(x)
    columns = np.flatnonzero(missing.any(axis=1))
    values = np.empty((len(x), 1))
    values[columns] = compute_quantiles_or_modes(donors[columns], n_levels[columns], [0.5])
    np.copyto(x, values, where=missing)


def fill_from_leaves(
    table: Table,
    trees: Trees,
    n_levels: np.ndarray,
    n_donors: int,
    rows: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """Return the values (p, len(rows)) of `rows`, imputed from the first `n_donors` rows.

    Each tree whose leaf has a donor contributes that leaf's mean or level fractions, with equal
    weight. If no tree has one, the median or mode is used.
    """
    filled = table.x.take(rows, axis=1)
    missing, n_nodes = np.isnan(filled), get_max_node_count(trees)
    columns = {
        j: _make_column(table.x[j, :n_donors], n_levels[j], rows[missing[j]])
        for j in np.flatnonzero(missing.any(axis=1)).tolist()
    }

    def run_task(queue: TaskQueue[int], leaves: np.ndarray) -> None:
        totals = np.zeros((2, n_nodes))
        for j in queue:
            _add_leaf_means(leaves, table.x[j], n_levels[j] > 0, columns[j], totals)

    # Parallel over columns, so that each sum adds the trees in order.
    span, batch_size = range(len(trees.keys)), max(1, _MAX_BATCH_LEAVES // table.x.shape[1])
    for first in span[::batch_size]:
        leaves = find_leaves(table, trees, span[first : first + batch_size], workers)
        run_parallel(run_task, list(columns), (leaves,), workers, "Imputing", len(columns))

    for j, (*_, sums, n_trees) in columns.items():
        values = sums.argmax(axis=0) if n_levels[j] else sums[0] / np.maximum(n_trees, 1)
        filled[j, missing[j]] = np.where(n_trees > 0, values, np.nan)
    fill_median_or_mode(filled, n_levels, table.x[:, :n_donors])
    return filled


def _make_column(values: np.ndarray, n_levels: int, receivers: np.ndarray) -> _Column:
    donors = np.flatnonzero(np.isfinite(values))
    levels = values[donors].astype(np.intp) if n_levels else np.zeros(len(donors), np.intp)
    order, starts = group_indices(levels, max(n_levels, 1))
    sums, n_trees = np.zeros((len(starts) - 1, len(receivers))), np.zeros(len(receivers), np.int32)
    return _Column(donors[order].astype(np.uint32), starts, receivers, sums, n_trees)


@kernel
def _add_leaf_means(
    leaves: np.ndarray, values: np.ndarray, is_factor: bool, column: _Column, totals: np.ndarray
) -> None:
    """Add the donors' mean in each receiver's leaf to ``column.sums``, for a batch of trees.

    leaves : int32 (trees in the batch, n)
    values : float64 (n,)
    totals : float64 (2, nodes), zeroed workspace.
    """
    sizes, sums, receivers = totals[0], totals[1], column.receivers
    for tree in range(len(leaves)):
        nodes = leaves[tree].view(np.uint32)
        for row in column.donors:
            sizes[nodes[row]] += 1
        for i in range(len(receivers)):
            column.n_trees[i] += sizes[nodes[receivers[i]]] > 0
        for level in range(len(column.sums)):
            donors = column.donors[column.starts[level] : column.starts[level + 1]]
            for row in donors:
                sums[nodes[row]] += 1.0 if is_factor else values[row]
            for i in range(len(receivers)):
                node = nodes[receivers[i]]
                column.sums[level, i] += sums[node] / max(sizes[node], 1.0)
            for row in donors:
                sums[nodes[row]] = 0
        sizes[:] = 0


def fill_by_proximity(
    index: LeafIndex, x: np.ndarray, n_levels: np.ndarray, filled: np.ndarray, workers: Workers
) -> None:
    """Overwrite `filled` where `x` is NaN, unless the row's proximity to every donor is 0."""
    starts = np.concatenate([[0], np.cumsum(n_levels, dtype=np.int64)])
    level_counts = np.ones(starts[-1])
    for j in np.flatnonzero(n_levels):
        level_counts[starts[j] : starts[j + 1]] = np.maximum(_count_levels(x[j], n_levels[j]), 1)

    def fill_block(rows: np.ndarray, block: np.ndarray) -> None:
        neighbors, scores = np.empty(x.shape[1] + 1, np.uint32), np.empty(n_levels.max())
        _fill_rows(rows, block, x, starts, level_counts, neighbors, scores, filled)

    visit_rows(index, np.flatnonzero(np.isnan(x).any(axis=0)), fill_block, workers)


@kernel
def _fill_rows(
    rows: np.ndarray,
    block: np.ndarray,
    x: np.ndarray,
    starts: np.ndarray,
    level_counts: np.ndarray,
    neighbors: np.ndarray,
    scores: np.ndarray,
    filled: np.ndarray,
) -> None:
    """Impute the missing values of `rows`, int64, into `filled`, float64 (p, n).

    block : float64 (len(rows), n), the proximities.
    starts : int64 (p + 1,), each column's offset in `level_counts`, then the end.
    level_counts : float64 (all levels,), the number of donors with each level, but at least 1.
    neighbors : uint32 (n + 1,), workspace.
    scores : float64 (maximum number of levels,), workspace.
    """
    for i in range(len(rows)):
        row, weights, n_neighbors = rows[i], block[i], uint64(0)
        for other in range(len(weights)):
            neighbors[n_neighbors] = other
            n_neighbors += uint64(weights[other] > 0)
        for j in range(len(x)):
            values, counts = x[j], level_counts[starts[j] : starts[j + 1]]
            if not np.isnan(values[row]):
                continue
            if len(counts):
                scores[: len(counts)] = 0
                for other in neighbors[:n_neighbors]:
                    if not np.isnan(values[other]):
                        scores[int(values[other])] += weights[other]
                best_score = 0.0
                for level in range(len(counts)):
                    if scores[level] / counts[level] > best_score:
                        best_score, filled[j, row] = scores[level] / counts[level], level
            else:
                total = total_weight = 0.0
                for other in neighbors[:n_neighbors]:
                    is_donor = np.isfinite(values[other])
                    total += weights[other] * values[other] if is_donor else 0.0
                    total_weight += weights[other] if is_donor else 0.0
                if total_weight:
                    filled[j, row] = total / total_weight
