"""Sums the votes that rows would get if one column took each value of a grid.

At a split on that column, all rows go to both children and the grid values are partitioned
instead. So each path is traversed once for all the values that follow it.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from ._jit.compiler import kernel
from ._jit.simd import count_trailing_zeros
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._predictor import (
    HALT,
    Traversal,
    draw_inbag,
    make_traversal,
    mark_levels,
    route_value,
    select_rows,
    traverse_tree,
)
from ._sampler import Sampler
from ._tree import Table, Trees, add_leaf_votes, get_left_child, get_link, get_split, is_pure_vote

MAX_GRID_VALUES = 62  # A set of values is a bit mask in a positive int64, shifted left once.


class PartialDependenceGrid(NamedTuple):
    column: int
    values: np.ndarray  # float64 (values,), none missing.
    reference_class: int


class _Workspace(NamedTuple):
    traversal: Traversal  # Halts at the splits on the grid's column.
    # int64 (nodes, 4): a node, its offset in `traversal.rows`, its row count, its mask of values.
    stack: np.ndarray
    # int64 (2, values + 1, classes, n): a leaf's votes are added to ``deltas[0]`` at the start of
    # each run of values that reach it, and to ``deltas[1]`` at the end. A cumulative sum follows.
    deltas: np.ndarray
    n_trees: np.ndarray  # int32 (n,)


def sum_grid_votes(
    table: Table,
    trees: Trees,
    grid: PartialDependenceGrid,
    workers: Workers,
    sampler: Sampler | None,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the summed votes, int64 (values, classes, n), and the tree counts, int32 (n,).

    With `sampler`, a tree votes only on its out-of-bag rows, and `rows` gives the index in the
    training data of each row of `table`.
    """
    n, ntree = table.x.shape[1], len(trees.keys)

    def run_task(queue: TaskQueue[range]) -> tuple[np.ndarray, np.ndarray]:
        traversal = make_traversal(table, trees, n, HALT)
        traversal.slots[grid.column] = 0
        stack = np.empty((len(traversal.spans), 4), np.int64)
        deltas = np.zeros((2, len(grid.values) + 1, trees.n_classes, n), np.int64)
        workspace = _Workspace(traversal, stack, deltas, np.zeros(n, np.int32))
        for batch in queue:
            inbag = draw_inbag(sampler, trees, batch)
            inbag = inbag if sampler is None else inbag.take(rows, axis=1)
            _add_grid_votes(table, trees, batch.start, batch.stop, inbag, grid, workspace)
            queue.advance(len(batch))
        return (deltas[0, :-1] - deltas[1, :-1]).cumsum(axis=0), workspace.n_trees

    items = split_batches(range(ntree), 4 * n + (0 if sampler is None else rows.max()))
    (sums, n_trees), *others = run_parallel(run_task, items, (), workers, "Predicting", ntree)
    for other_sums, other_n_trees in others:
        sums += other_sums
        n_trees += other_n_trees
    return sums, n_trees


@kernel
def _add_grid_votes(
    table: Table,
    trees: Trees,
    first: int,
    last: int,
    inbag: np.ndarray,
    grid: PartialDependenceGrid,
    workspace: _Workspace,
) -> None:
    """Add the votes of the trees ``range(first, last)`` to `workspace`.

    inbag : int32 (last - first, n), or empty to vote on all rows.
    """
    (traversal, stack, deltas, n_trees), (column, values, reference_class) = workspace, grid
    spans, flags, is_factor = traversal.spans, traversal.right_levels, table.n_levels[column] > 0
    for tree in range(first, last):
        n_rows = select_rows(traversal.rows, 0, len(n_trees), inbag, tree - first, n_trees)
        stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, 0, n_rows, (1 << len(values)) - 1
        stack_size = 1
        while stack_size:
            # Depth first, so an entry's rows are reordered only after the entries inside them.
            stack_size -= 1
            root, offset, n_rows, mask = stack[stack_size]
            rows = traversal.rows[offset:]
            subtree = Traversal(rows, *traversal[1:])
            n_splits, n_leaves = traverse_tree(table, trees, tree, root, n_rows, subtree)
            for node in traversal.leaves[:n_leaves]:
                leaf_rows = rows[spans[node, 0] : spans[node, 1]]
                is_reference = is_pure_vote(trees, get_link(trees, tree, node), reference_class)
                edges = 0 if is_reference else mask ^ (mask << 1)
                while edges:
                    bit, edges = count_trailing_zeros(edges), edges & (edges - 1)
                    out = deltas[1 - (mask >> bit & 1), bit]
                    add_leaf_votes(trees, tree, node, leaf_rows, reference_class, out)
            for node in traversal.splits[:n_splits]:
                link = get_link(trees, tree, node)
                split = get_split(trees, tree, node, link)
                if split.column != column:
                    continue
                split_value, right = split.split_value, int64(0)
                if is_factor:
                    mark_levels(flags, trees, tree, int64(split_value), True)
                for bit in range(len(values)):
                    right |= int64(route_value(values[bit], split_value, is_factor, flags)) << bit
                if is_factor:
                    mark_levels(flags, trees, tree, int64(split_value), False)
                start, stop = int64(spans[node, 0]), int64(spans[node, 1])
                for side in range(2):
                    entry = stack[stack_size]
                    entry[0], entry[1] = get_left_child(node, link) + side, offset + start
                    entry[2], entry[3] = stop - start, mask & (right if side else ~right)
                    stack_size += entry[3] != 0
