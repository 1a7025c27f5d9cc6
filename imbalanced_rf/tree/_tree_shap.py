"""Computes exact path-dependent SHAP values of the votes for one class.

For a leaf and a column on its path, let z (the zero fraction) be the product of the in-bag
fractions that the column's splits send along the path. Let a (the one fraction) be 1 if the row
satisfies all those splits, and 0 otherwise. With g = z (1 - t) + a t, the leaf contributes to the
column its value times the integral over t in [0, 1] of (a - z) / g times the product of every
column's g. That is a polynomial of a degree below the number of columns, so Gauss-Legendre
quadrature on half as many points is exact.

Each tree is traversed once: the product is propagated down, and the leaves' terms are summed on
the way up. Where a path splits on a column again, the later edge divides out the earlier g, and
subtracts what the earlier edge attributes to the leaves below.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._jit.compiler import inline_kernel, tree_kernel
from ._jit.reference import make_reference
from ._jit.simd import WIDTH, Vector, broadcast, load, multiply_add, store, to_bitmask, where
from ._node_arrays import Nodes, unpack_trees
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._predictor import derive_node_key, make_level_flags, route_missing, route_value
from ._sampler import Sampler
from ._shap_edges import NO_SIBLING, list_edges
from ._tree import Table, Trees, count_leaves

_TILE_ROWS = 64  # The rows that are processed together, with one bit of an int64 for each.
_LANE_BITS = 1 << np.arange(WIDTH, dtype=np.int64)
_SCALE = 2.0**60  # Values are summed in fixed point, so that the order of the sum cannot matter.
_COST_PER_LEAF = 40
# A batch of rows is large enough to amortize listing a tree's edges, unless it would then delay
# an interrupt or use too much memory.
_MAX_ROWS, _MAX_ROWS_TIMES_LEAVES, _MAX_CELLS = 2048, 30_000_000, 2**21


class _Workspace(NamedTuple):
    """The workspace for one tree and one batch of rows."""

    rows: np.ndarray  # uint32 (rows,): the offsets in the batch of the rows that the tree explains.
    # float64 (p, rows + WIDTH): those rows' values in the tree's columns, and their SHAP values.
    x: np.ndarray
    out: np.ndarray
    is_gathered: np.ndarray  # bool (p,): whether a column of `x` is filled for this tree.
    has_missing: np.ndarray  # bool (p,), as in `Table`.
    n_points: np.ndarray  # int64 (ntree,): the number of quadrature points that each tree needs.
    points: np.ndarray  # float64 (ntree, 2, points + WIDTH): the values of t, and their weights.
    # float64 (4, edges * points + WIDTH): the multiplier of the product for a row that first fails
    # at the edge, and its increase for one that satisfies it; then each one's attribution weight.
    factors: np.ndarray
    satisfied: np.ndarray  # int64 (tiles, edges): a bit for each row whose a is 1.
    buffers: np.ndarray  # float64 (buffers, points * _TILE_ROWS): see `_shap_edges`.
    # float64 (depths, 2 * _TILE_ROWS): for each edge of the current path, 1 for the rows that
    # satisfy it and 0 for the others, then the same for the rows that first fail there.
    flags: np.ndarray
    right_levels: np.ndarray  # bool (levels + 1,): see `route_value`.


class _Tile(NamedTuple):
    start: int  # The offset of its first row in `_Workspace.rows`.
    n_rows: int
    n_points: int
    satisfied: np.ndarray  # int64 (edges,)


def compute_shap_values(
    table: Table, trees: Trees, k: int, workers: Workers, sampler: Sampler | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the SHAP values (p, n) of the vote fraction of class `k`, and the base values (n,).

    With `sampler`, a tree explains only its out-of-bag rows. A row without such a tree is NaN.
    """
    (p, n), n_leaves = table.x.shape, count_leaves(trees)
    # The batches of trees depend only on the forest, so no row affects the rounding of another.
    tree_cost = _COST_PER_LEAF * n_leaves.mean() + (0 if sampler is None else n // 8)
    spans = split_batches(range(len(n_leaves)), tree_cost)
    max_rows = min(_MAX_ROWS, _MAX_ROWS_TIMES_LEAVES // int(n_leaves.max()), _MAX_CELLS // p, n)
    n_rows = _TILE_ROWS * max(1, -(-max_rows // _TILE_ROWS))
    n_row_batches, scale = max(1, -(-n // n_rows)), _SCALE / len(n_leaves)
    values, n_trees, lock = np.zeros((p + 1, n)), np.zeros(n, np.int64), threading.Lock()
    totals = values.view(np.int64)  # The last row is the base value.

    def run_task(queue: TaskQueue[int]) -> None:
        # The padding keeps the columns from competing for the same cache sets.
        x, out = _allocate_aligned(p, n_rows + WIDTH), _allocate_aligned(p, n_rows + WIDTH)
        sums, span = np.empty((p + 1, n_rows)), range(0)
        for item in queue:
            tree_batch, row_batch = divmod(item, n_row_batches)
            if span != spans[tree_batch]:
                span = spans[tree_batch]
                nodes = unpack_trees(trees, span)
                edges, starts = list_edges(nodes, k, p)
                workspace = _make_workspace(edges, starts, x, out, table)
                inbag = None if sampler is None else sampler.draw(trees.keys, span)
            start = row_batch * n_rows
            rows = slice(start, min(n, start + n_rows))
            count, sums[:] = rows.stop - start, 0
            is_used = np.ones((len(span), count), bool) if inbag is None else inbag[:, rows] == 0
            _explain_trees(table, start, is_used, nodes, edges, starts, workspace, sums)
            scaled = np.rint(sums[:, :count] * scale).astype(np.int64)
            with lock:
                totals[:, rows] += scaled
                n_trees[rows] += is_used.sum(axis=0)
            queue.advance(1)

    items = range(len(spans) * n_row_batches)
    run_parallel(run_task, items, (), workers, "Explaining", len(items))
    divisors = np.where(n_trees > 0, n_trees / len(n_leaves) * _SCALE, np.nan)
    for batch in split_batches(range(p + 1), n):  # In place and in batches, to save memory.
        values[batch.start : batch.stop] = totals[batch.start : batch.stop] / divisors
    return values[:p], values[p]


def _make_workspace(
    edges: np.ndarray, starts: np.ndarray, x: np.ndarray, out: np.ndarray, table: Table
) -> _Workspace:
    n_rows, n_edges = x.shape[1] - WIDTH, np.diff(starts).max()
    n_columns = np.maximum.reduceat(edges["n_columns"].astype(np.int64), starts[:-1])
    n_points = np.maximum((n_columns + 1) // 2, 1)
    max_points = int(n_points.max())
    points = np.full((len(n_points), 2, max_points + WIDTH), 0.5)  # The padding is any valid t.
    for count in np.unique(n_points):
        points[n_points == count, :, :count] = _compute_quadrature(count)
    return _Workspace(
        np.empty(n_rows, np.uint32),
        x,
        out,
        np.zeros(len(x), np.bool_),
        table.has_missing,
        n_points,
        points,
        np.empty((4, n_edges * max_points + WIDTH)),
        np.empty((n_rows // _TILE_ROWS, n_edges), np.int64),
        _allocate_aligned(int(edges["n_buffers"].max()), max_points * _TILE_ROWS),
        _allocate_aligned(int(edges["depth"].max()) + 1, 2 * _TILE_ROWS),
        make_level_flags(table),
    )


def _allocate_aligned(height: int, width: int) -> np.ndarray:
    """Allocate zeros aligned to a vector. Vectors that straddle cache lines take 20% longer."""
    buffer = np.zeros(height * width + WIDTH)
    return buffer[-buffer.ctypes.data // 8 % WIDTH :][: height * width].reshape(height, width)


@functools.cache
def _compute_quadrature(n_points: int) -> np.ndarray:
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.array([(points + 1) / 2, weights / 2])


@tree_kernel
def _explain_trees(
    table: Table,
    first_row: int,
    is_used: np.ndarray,
    nodes: Nodes,
    all_edges: np.ndarray,
    starts: np.ndarray,
    workspace: _Workspace,
    sums: np.ndarray,
) -> None:
    """Add each tree's SHAP values and base value to `sums`, for the batch at `first_row`.

    is_used : bool (ntree, batch size), whether a tree explains a row.
    all_edges, starts : the result of `list_edges`.
    sums : float64 (p + 1, at least the batch size). The last row is the base value.
    """
    work, node_arrays = make_reference(workspace), make_reference(nodes)
    for tree in range(len(nodes.keys)):
        edges, n_rows = all_edges[starts[tree] : starts[tree + 1]], 0
        for row in range(uint64(is_used.shape[1])):
            work.rows[uint64(n_rows)] = row
            n_rows += is_used[tree, row]
        rows = work.rows[:n_rows]
        for row in rows:
            sums[len(sums) - 1, row] += edges[0].value
        work.satisfied[:, 0] = -1
        for index in range(1, len(edges)):
            column = edges[index].column
            if not work.is_gathered[column]:
                work.is_gathered[column] = True
                source, x, out = table.x[column][first_row:], work.x[column], work.out[column]
                for offset in range(uint64(n_rows)):
                    x[offset], out[offset] = source[rows[offset]], 0
            _compute_factors(tree, edges, index, work)
            _mark_satisfying_rows(n_rows, node_arrays, tree, edges[index], index, work)
        for start in range(0, n_rows, _TILE_ROWS):
            count, satisfied = min(_TILE_ROWS, n_rows - start), work.satisfied[start // _TILE_ROWS]
            _explain_tile(_Tile(start, count, uint64(work.n_points[tree]), satisfied), edges, work)
        for edge in edges[1:]:
            if work.is_gathered[edge.column]:
                work.is_gathered[edge.column] = False
                column_sums, out = sums[edge.column], work.out[edge.column]
                for offset in range(uint64(n_rows)):
                    column_sums[rows[offset]] += out[offset]


@inline_kernel
def _explain_tile(tile: _Tile, edges: np.ndarray, work: _Workspace) -> None:
    """Add to `work.out` the SHAP values of a tree's `edges`, for the rows of `tile`."""
    for offset in range(0, work.buffers.shape[1], WIDTH):
        store(work.buffers, (0, offset), broadcast(1.0))
    for index in range(uint64(1), uint64(len(edges))):
        _push_product(edges, index, tile, work)
        # Return from the edges that are not on the path to the next one.
        is_last = index + uint64(1) == uint64(len(edges))
        next_parent = uint64(0 if is_last else edges[index + uint64(1)].parent)
        while index != next_parent:
            _add_attribution(edges[index], index, tile, work)
            index = uint64(edges[index].parent)


@inline_kernel
def _compute_factors(tree: int, edges: np.ndarray, index: int, work: _Workspace) -> None:
    """Fill an edge's part of `work.factors`."""
    edge, n_points = edges[index], work.n_points[tree]
    z, previous_z = edge.z, edges[edge.previous].z
    for point in range(0, n_points, WIDTH):  # The next edge overwrites the excess elements.
        t, weight = load(work.points, (tree, 0, point)), load(work.points, (tree, 1, point))
        complement, offset = broadcast(1.0) - t, index * n_points + point
        g, inverse_previous_g = complement * z + t, broadcast(1.0) / (complement * previous_z + t)
        correction, scale = inverse_previous_g * (1 - previous_z), inverse_previous_g * edge.value
        store(work.factors, (0, offset), complement * z * scale)
        store(work.factors, (1, offset), t * scale)
        store(work.factors, (2, offset), weight * (broadcast(-1.0) / complement - correction))
        store(work.factors, (3, offset), weight * (broadcast(1 - z) / g - correction))


@inline_kernel
def _mark_levels(right_levels: np.ndarray, nodes: Nodes, tree: int, node: int, flag: bool) -> None:
    """Do what `mark_levels` does, for `Nodes`, which store every factor split as a list."""
    if nodes.is_categorical[node]:
        entry = nodes.level_starts[tree] + int(nodes.split_value[node])
        for index in range(entry + 1, entry + 1 + nodes.levels[entry]):
            right_levels[nodes.levels[index]] = flag


@inline_kernel
def _mark_satisfying_rows(
    n_rows: int, nodes: Nodes, tree: int, edge: np.record, index: int, work: _Workspace
) -> None:
    """Fill an edge's column of `work.satisfied`."""
    root, right_levels = nodes.starts[tree], work.right_levels
    split, values = edge.split, work.x[edge.column]
    split_value, key = nodes.split_value[split], derive_node_key(nodes.keys[tree], split - root)
    is_missing_right = work.has_missing[edge.column] and route_missing(
        key, nodes.left_fraction[split]
    )
    is_left, is_factor = edge.node - root == nodes.left_child[split], nodes.is_categorical[split]
    _mark_levels(right_levels, nodes, tree, split, True)
    for start in range(0, n_rows, _TILE_ROWS):
        right, count = int64(0), min(_TILE_ROWS, n_rows - start)
        if is_factor:
            for bit in range(count):
                value = values[uint64(start + bit)]
                if value == value:
                    right |= int64(route_value(value, -1.0, True, right_levels)) << bit  # A list.
        else:
            right = to_bitmask(load(values, start, _TILE_ROWS) > split_value)
        if is_missing_right:
            right |= ~to_bitmask(load(values, start, _TILE_ROWS) <= np.inf)
        satisfied = work.satisfied[uint64(start) // uint64(_TILE_ROWS)]
        satisfied[index] = satisfied[edge.previous] & (~right if is_left else right)
    _mark_levels(right_levels, nodes, tree, split, False)


@inline_kernel
def _unpack_bits(word: int, first_bit: int) -> Vector:
    """Return WIDTH bits of `word`, from `first_bit` on, as the floats 0 and 1."""
    bits = load(_LANE_BITS, 0)
    return where(broadcast(word >> first_bit, bits) & bits == bits, broadcast(1.0), 0.0)


@inline_kernel
def _push_product(edges: np.ndarray, index: int, tile: _Tile, work: _Workspace) -> None:
    """Propagate the product down an edge. At a leaf, the result is that leaf's term."""
    edge, factors = edges[index], work.factors
    source, target = work.buffers[edges[edge.parent].buffer], work.buffers[edge.buffer]
    flags, first, offset = work.flags[edge.depth], index * tile.n_points, uint64(0)
    mask, previous_mask = tile.satisfied[index], tile.satisfied[edge.previous]
    fraction = edge.fraction * edge.value
    for row in range(0, tile.n_rows, WIDTH):
        a = _unpack_bits(mask, row)
        store(flags, row, a)
        if edge.previous == 0:  # Most edges are the first on their column, and need less work.
            for point in range(first, first + tile.n_points):
                factor = multiply_add(a, factors[1, point], broadcast(factors[0, point]))
                store(target, offset, load(source, offset) * factor)
                offset += uint64(WIDTH)
            continue
        previous_a = _unpack_bits(previous_mask, row)
        # A row that failed earlier on the same column is multiplied by the fraction alone.
        earlier = multiply_add(previous_a, -fraction, broadcast(fraction))
        store(flags, _TILE_ROWS + row, previous_a - a)
        for point in range(first, first + tile.n_points):
            factor = multiply_add(previous_a, factors[0, point], earlier)
            factor = multiply_add(a, factors[1, point], factor)
            store(target, offset, load(source, offset) * factor)
            offset += uint64(WIDTH)


@inline_kernel
def _add_attribution(edge: np.record, index: int, tile: _Tile, work: _Workspace) -> None:
    """Add the attribution of the leaves below an edge to `work.out`."""
    terms, flags, factors = work.buffers[edge.buffer], work.flags[edge.depth], work.factors
    first, offset, out = index * tile.n_points, uint64(0), work.out[edge.column]
    for row in range(0, tile.n_rows, WIDTH):
        if_satisfied = if_failed = broadcast(0.0)
        for point in range(first, first + tile.n_points):
            term = load(terms, offset)
            if_satisfied = multiply_add(term, factors[3, point], if_satisfied)
            if_failed = multiply_add(term, factors[2, point], if_failed)
            offset += uint64(WIDTH)
        a = load(flags, row)
        fails = load(flags, _TILE_ROWS + row) if edge.previous else broadcast(1.0) - a
        total = multiply_add(a, if_satisfied, load(out, tile.start + row))
        store(out, tile.start + row, multiply_add(fails, if_failed, total))
    if edge.sibling != NO_SIBLING:
        sibling_terms = work.buffers[edge.sibling]
        for cell in range(0, offset, WIDTH):
            store(terms, cell, load(terms, cell) + load(sibling_terms, cell))
