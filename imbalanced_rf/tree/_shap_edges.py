"""Lists the edges of trees in the order in which `_tree_shap` visits them, and assigns buffers.

A visit propagates a product down each edge, and later returns the sum of the terms of the leaves
below it in the same buffer. Only the first of two children needs a new buffer, as the last child
can overwrite its parent's product. The last child then adds its sibling's sum to its own::

              root, buffer 0
              /            \\
        buffer 1          buffer 0, sibling 1
            |             /            \\
        buffer 1     buffer 2         buffer 0, sibling 2
"""

from typing import NamedTuple

import numpy as np

from ._jit.compiler import inline_kernel, tree_kernel
from ._node_arrays import Nodes
from ._tree import LEAF

NO_SIBLING = -1
EDGE = np.dtype(
    [
        ("node", np.int64),  # The child, as an index into `Nodes`.
        ("split", np.int64),  # Its parent, likewise.
        ("column", np.uint32),  # The column of that split.
        ("depth", np.uint32),
        # The next two are edges, counted from the tree's root entry.
        ("parent", np.uint32),
        ("previous", np.uint32),  # The path's previous edge on the same column, or 0.
        ("n_columns", np.uint32),  # The number of distinct columns on the path.
        ("buffer", np.uint32),
        ("n_buffers", np.uint32),  # The buffers that are in use until this edge returns.
        ("sibling", np.int32),  # The buffer of the sum of an earlier sibling, or NO_SIBLING.
        ("fraction", np.float64),  # The child's fraction of the parent's in-bag rows.
        ("z", np.float64),  # The zero fraction.
        ("value", np.float64),  # A leaf's vote, or 1. At the root, the mean over the in-bag rows.
    ]
)


class _Workspace(NamedTuple):
    fractions: np.ndarray  # float64 (nodes,): each node's fraction of its parent's in-bag rows.
    means: np.ndarray  # float64 (nodes,): the mean vote of each subtree.
    max_values: np.ndarray  # float64 (nodes,): the largest vote in each subtree.
    # int64 (nodes + 1, 2): a node and its parent's edge or, to exit an edge, -1 and that edge.
    stack: np.ndarray
    last_edge: np.ndarray  # int64 (p,): the current path's last edge on each column, or 0.


def list_edges(nodes: Nodes, k: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """List the edges in preorder, without the subtrees that give class `k` no vote.

    Returns the EDGE records, with an entry for each tree's root, and the offsets of those entries
    followed by the end.
    """
    n = len(nodes.column)
    edges, starts = np.zeros(n, EDGE), np.zeros_like(nodes.starts)
    scratch = *np.empty((3, n)), np.empty((n + 1, 2), np.int64), np.zeros(p, np.int64)
    _fill_edges(nodes, k, _Workspace._make(scratch), edges, starts)
    return edges[: starts[-1]], starts


@inline_kernel
def _summarize_subtrees(nodes: Nodes, tree: int, k: int, work: _Workspace) -> None:
    """Fill a tree's part of `fractions`, `means` and `max_values`."""
    root, means, max_values = nodes.starts[tree], work.means, work.max_values
    for node in range(nodes.starts[tree + 1] - 1, root - 1, -1):
        if nodes.column[node] == LEAF:
            max_values[node] = means[node] = nodes.value[node, k]
            continue
        left, left_size, size = root + nodes.left_child[node], 0.0, 0.0
        for label in range(nodes.counts.shape[1]):
            left_size += nodes.counts[left, label]
            size += nodes.counts[node, label]
        fraction = left_size / size if size else nodes.left_fraction[node]
        work.fractions[left], work.fractions[left + 1] = fraction, 1 - fraction
        max_values[node] = max(max_values[left], max_values[left + 1])
        means[node] = fraction * means[left] + (1 - fraction) * means[left + 1]


@tree_kernel
def _fill_edges(
    nodes: Nodes, k: int, work: _Workspace, all_edges: np.ndarray, starts: np.ndarray
) -> None:
    """Fill the zeroed `all_edges`, EDGE (nodes,), and `starts`, int64 (ntree + 1,)."""
    stack, last_edge, max_values = work.stack, work.last_edge, work.max_values
    for tree in range(len(nodes.keys)):
        _summarize_subtrees(nodes, tree, k, work)
        root, edges, n_edges = nodes.starts[tree], all_edges[starts[tree] :], 0
        edges[0].z, edges[0].value, edges[0].n_buffers = 1, work.means[root], 1
        stack[0, 0], stack[0, 1], stack_size = root, 0, 1
        while stack_size:
            stack_size -= 1
            node, parent = stack[stack_size, 0], edges[stack[stack_size, 1]]
            if node < 0:
                last_edge[parent.column] = parent.previous
                continue
            edge, is_leaf = edges[n_edges], nodes.column[node] == LEAF
            edge.node = node
            if node != root:
                edge.parent, edge.split = stack[stack_size, 1], parent.node
                edge.column, edge.depth = nodes.column[parent.node], parent.depth + 1
                edge.previous, last_edge[edge.column] = last_edge[edge.column], n_edges
                edge.n_columns = parent.n_columns + (edge.previous == 0)
                edge.fraction = work.fractions[node]
                edge.z = edges[edge.previous].z * edge.fraction
                edge.value = nodes.value[node, k] if is_leaf else 1
                left = root + nodes.left_child[parent.node]
                has_sibling = max_values[left] > 0 and max_values[left + 1] > 0
                edge.n_buffers = parent.n_buffers + has_sibling
                # The right child is visited first.
                edge.buffer = parent.n_buffers if has_sibling and node > left else parent.buffer
                edge.sibling = parent.n_buffers if has_sibling and node == left else NO_SIBLING
                stack[stack_size, 0], stack[stack_size, 1] = -1, n_edges
                stack_size += 1
            for side in range(0 if is_leaf else 2):
                child = root + nodes.left_child[node] + side
                stack[stack_size, 0], stack[stack_size, 1] = child, n_edges
                stack_size += max_values[child] > 0
            n_edges += 1
        starts[tree + 1] = starts[tree] + n_edges
