"""Computes per-column statistics of a forest's splits: depths, counts and Gini gains.

A maximal subtree of a column is one whose root is the first split on that column along its path.
"""

from typing import NamedTuple

import numpy as np

from ._jit.compiler import inline_kernel, tree_kernel
from ._node_arrays import Nodes, unpack_batches
from ._parallel import split_batches
from ._tree import (
    LEAF,
    Trees,
    fill_node_counts,
    get_left_child,
    get_link,
    get_max_node_count,
    get_node_count,
    get_split,
)


class Depths(NamedTuple):
    """Statistics of maximal subtrees. Sums are over the trees that have a split.

    In a tree that does not split on a column, the column's depth is the tree's height.
    """

    heights: np.ndarray  # int64 (ntree,): the depth of the deepest leaf. The root has depth 0.
    n_splits: np.ndarray  # int64 (ntree, maximum height + 1): the splits at each depth.
    minimal: np.ndarray  # int32 (ntree, p): the depth of the shallowest maximal subtree.
    orders: np.ndarray  # float64 (p, orders): the summed depths of the shallowest, the next, ...
    counts: np.ndarray  # float64 (p,): the summed numbers of maximal subtrees per two leaves.
    # float64 (selected, selected), summed: 1 minus the minimum depth of column j within a maximal
    # subtree of column i, as a fraction of that subtree's height.
    pair_closeness: np.ndarray


class _Workspace(NamedTuple):
    """The workspace for one tree."""

    depth: np.ndarray  # int64 (nodes,)
    height: np.ndarray  # int64 (nodes,): the height of each node's subtree.
    stack: np.ndarray  # int64 (nodes,)
    path: np.ndarray  # int64 (nodes,): the current node's ancestor at each depth.
    # int64 (nodes,): the current node's ancestors that root a selected column's maximal subtree.
    enclosing: np.ndarray
    last_root: np.ndarray  # int64 (p,): the root of the column's latest maximal subtree, or -1.
    n_subtrees: np.ndarray  # int64 (p,)
    min_depths: np.ndarray  # int64 (p, orders): the smallest depths of its maximal subtrees.
    closeness: np.ndarray  # float64 (selected, selected): this tree's `pair_closeness`.


def compute_depths(trees: Trees, p: int, n_orders: int, selected: np.ndarray) -> Depths:
    """Measure the maximal subtrees of all `p` columns, and of each pair in `selected`."""
    ntree, slots = len(trees.keys), np.full(p, -1, np.int64)
    slots[selected] = np.arange(len(selected))
    heights, minimal = np.zeros(ntree, np.int64), np.empty((ntree, p), np.int32)
    sums = np.zeros((p, n_orders)), np.zeros(p), np.zeros((len(selected), len(selected)))
    max_nodes, split_counts = get_max_node_count(trees), []
    by_column = np.full(p, -1, np.int64), np.zeros(p, np.int64), np.empty((p, n_orders), np.int64)
    by_node = np.empty((5, max_nodes), np.int64)
    work = _Workspace._make([*by_node, *by_column, np.zeros_like(sums[2])])
    for span, nodes in unpack_batches(trees):
        batch = slice(span.start, span.stop)
        n_splits = np.zeros((len(span), max_nodes // 2 + 1), np.int64)
        _add_depths(nodes, slots, work, Depths(heights[batch], n_splits, minimal[batch], *sums))
        split_counts.append((batch, n_splits[:, : heights[batch].max() + 1].copy()))
    n_splits = np.zeros((ntree, heights.max() + 1), np.int64)
    for batch, counts in split_counts:
        n_splits[batch, : counts.shape[1]] = counts
    return Depths(heights, n_splits, minimal, *sums)


@tree_kernel
def _add_depths(nodes: Nodes, slots: np.ndarray, work: _Workspace, out: Depths) -> None:
    """Add the statistics of the trees in `nodes` to `out`.

    slots : int64 (p,), each column's index among the selected columns, or -1.
    """
    for tree in range(len(out.heights)):
        root, stop = nodes.starts[tree], nodes.starts[tree + 1]
        column, left_child = nodes.column[root:stop], nodes.left_child[root:stop]
        for node in range(len(column) - 1, -1, -1):
            left, is_split = left_child[node], column[node] != LEAF
            work.height[node] = 1 + max(work.height[left], work.height[left + 1]) if is_split else 0
        height = out.heights[tree] = work.height[0]
        if not height:
            for j in range(len(slots)):
                out.minimal[tree, j] = 0
            continue
        _find_maximal_subtrees(column, left_child, slots, work, out.n_splits[tree])
        for j in range(len(slots)):
            count = work.n_subtrees[j]
            out.minimal[tree, j] = work.min_depths[j, 0] if count else height
            out.counts[j] += 4 * count / (len(column) + 1)
            for order in range(work.min_depths.shape[1]):
                out.orders[j, order] += work.min_depths[j, order] if order < count else height
            if count and slots[j] >= 0:
                for other in range(len(work.closeness)):
                    out.pair_closeness[slots[j], other] += work.closeness[slots[j], other]
                    work.closeness[slots[j], other] = 0
            work.n_subtrees[j], work.last_root[j] = 0, -1


@inline_kernel
def _find_maximal_subtrees(
    column: np.ndarray, left: np.ndarray, slots: np.ndarray, work: _Workspace, n_splits: np.ndarray
) -> None:
    """Traverse one tree's splits in preorder, and record its maximal subtrees in `work`.

    column, left : int32 (nodes,), each node's column and left child.
    slots : int64 (p,), as in `_add_depths`.
    n_splits : int64 (depths,), incremented for each split.
    """
    work.stack[0] = work.depth[0] = 0
    stack_size, n_enclosing = 1, 0
    while stack_size:
        stack_size -= 1
        node = work.stack[stack_size]
        j, depth = column[node], work.depth[node]
        work.path[depth] = node
        n_splits[depth] += 1
        while n_enclosing and work.depth[work.enclosing[n_enclosing - 1]] >= depth:
            n_enclosing -= 1
        for index in range(n_enclosing if slots[j] >= 0 else 0):
            root = work.enclosing[index]
            i, relative_depth = slots[column[root]], (depth - work.depth[root]) / work.height[root]
            work.closeness[i, slots[j]] = max(work.closeness[i, slots[j]], 1 - relative_depth)
        root = work.last_root[j]
        if root < 0 or work.depth[root] >= depth or work.path[work.depth[root]] != root:
            work.last_root[j] = work.enclosing[n_enclosing] = node
            n_enclosing += slots[j] >= 0
            _insert_depth(work.min_depths[j], work.n_subtrees[j], depth)
            work.n_subtrees[j] += 1
        for child in (left[node] + 1, left[node] + 0):  # Adding 0 gives both the same type.
            work.depth[child] = depth + 1
            work.stack[stack_size] = child
            stack_size += column[child] != LEAF


@inline_kernel
def _insert_depth(depths: np.ndarray, count: int, depth: int) -> None:
    """Insert `depth` into `depths`, int64 (orders,), the sorted smallest of `count` values.

    As in randomForestSRC, a value that arrives when `depths` is full is inserted twice.
    """
    for _ in range(1 + (count >= len(depths))):
        index = min(count, len(depths) - 1)
        if count < len(depths) or depth < depths[index]:
            while index and depths[index - 1] > depth:
                depths[index] = depths[index - 1]
                index -= 1
            depths[index] = depth


def count_splits(trees: Trees, p: int, each_tree: bool) -> np.ndarray:
    """Count the splits on each column: int64 (ntree, p) if `each_tree`, otherwise (1, p)."""
    counts = np.zeros((len(trees.keys) if each_tree else 1, p), np.int64)
    _add_split_counts(trees, counts)
    return counts


@tree_kernel
def _add_split_counts(trees: Trees, counts: np.ndarray) -> None:
    """Add each split to `counts`, int64 (ntree, p) or (1, p)."""
    for tree in range(len(trees.keys)):
        by_column = counts[min(tree, len(counts) - 1)]
        for record in range(trees.starts[tree] + 1, trees.starts[tree + 1]):
            by_column[trees.records[record].column] += 1


def compute_gini_gains(trees: Trees, p: int, class_weights: np.ndarray) -> np.ndarray:
    """Return each column's decrease in Gini impurity, weighted by node size, summed over trees."""
    gains, n_nodes = np.zeros(p), get_max_node_count(trees)
    counts = np.empty((n_nodes, trees.n_classes))
    for span in split_batches(range(len(trees.keys)), n_nodes):
        _add_gains(trees, span.start, span.stop, class_weights, counts, gains)
    return gains


@inline_kernel
def _compute_purity(counts: np.ndarray, node: int, weights: np.ndarray) -> float:
    """Return a node's size times 1 minus its Gini impurity. The arrays are as in `_add_gains`."""
    size = squares = 0.0
    for k in range(len(weights)):
        weight = counts[node, k] * weights[k]
        size, squares = size + weight, squares + weight * weight
    return squares / size if size > 0 else 0.0


@tree_kernel
def _add_gains(
    trees: Trees, first: int, last: int, weights: np.ndarray, counts: np.ndarray, gains: np.ndarray
) -> None:
    """Add the gains of the trees ``range(first, last)`` to `gains`, float64 (p,).

    weights : float64 (classes,)
    counts : float64 (nodes, classes), workspace.
    """
    for tree in range(first, last):
        fill_node_counts(trees, tree, counts)
        for node in range(get_node_count(trees, tree)):
            link = get_link(trees, tree, node)
            if link >= 0:
                left, column = get_left_child(node, link), get_split(trees, tree, node, link).column
                purity = _compute_purity(counts, left, weights)
                purity += _compute_purity(counts, left + 1, weights)
                gains[column] += purity - _compute_purity(counts, node, weights)
