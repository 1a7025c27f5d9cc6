"""Grows trees and accumulates their votes.

Out-of-bag rows are partitioned along with the in-bag rows, so a fit needs no separate traversal.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int64, uint64

from ._criterion import define_is_binary, get_class_count
from ._feature_block import Node
from ._jit.compiler import inline_kernel, tree_kernel, vectorized_inline_kernel
from ._jit.gather import take
from ._jit.reference import make_reference
from ._jit.simd import broadcast, load, maximum, reduce_max, store, where
from ._node_arrays import NodeBuffer
from ._partitioner import (
    LEFT,
    PARTITION_WIDTH,
    RIGHT,
    Partitioner,
    copy_block_codes,
    copy_indices,
    count_rows_up_to,
    find_adjacent_codes,
    find_code_in_range,
    gather_codes,
    partition_rows,
    route_levels,
)
from ._predictor import derive_node_key, route_at_random, route_missing
from ._random import SPLITTING, derive_key, draw_below
from ._splitter import Split, Splitter, find_split
from ._tree import LEAF, MIXED, VOTE_SCALE, to_fixed_point
from ._workspace import Workspace

_CodePair = tuple[int, int]  # The in-bag codes just below and just above a split.


class VoteSums(NamedTuple):
    """Votes summed over trees, in multiples of 1 / VOTE_SCALE."""

    in_bag: np.ndarray  # int64 (n_classes, n)
    out_of_bag: np.ndarray  # int64 (n_classes, n)
    n_out_of_bag: np.ndarray  # int32 (n,): the number of trees for which the row is out of bag.


class _NodeId(NamedTuple):
    """The indices of a node."""

    tree: int
    local: int  # uint64: its index in the Workspace, counted from the root.
    flat: int  # uint64: its index in the NodeBuffer, which holds several trees.


@tree_kernel
def grow_trees(
    workspace: Workspace, splitter: Splitter, inbag: np.ndarray, buffer: NodeBuffer, votes: VoteSums
) -> int:
    """Grow a tree into `buffer` for each row of `inbag`, and add its votes to `votes`.

    Returns the number of trees grown, which is lower if `workspace` or `buffer` is too small.

    inbag : int32 (n_trees, n), the number of times that each row is in each tree's sample.
    """
    define_is_binary(splitter.is_binary)
    work, search, out = make_reference(workspace), make_reference(splitter), make_reference(buffer)
    for tree in range(len(inbag)):
        if not _grow_tree(work, search, inbag[tree], out, tree):
            return tree
        _finalize_tree(work, inbag[tree], out, tree, make_reference(votes))
        _count_oob_rows(inbag[tree], votes.n_out_of_bag)
    return len(inbag)


@inline_kernel
def _grow_tree(
    work: Workspace, splitter: Splitter, inbag: np.ndarray, out: NodeBuffer, tree: int
) -> bool:
    """Grow one tree from `inbag`, int32 (n,). Returns False if it exceeds the capacity."""
    params, root = work.params, uint64(out.starts[tree])
    work.context.stream[0] = derive_key(out.keys[tree], SPLITTING)
    out.level_starts[tree + 1] = out.level_starts[tree]
    _initialize_root(work, inbag)
    head, n_nodes = uint64(0), uint64(1)  # The pending nodes are ``work.pending[head:tail]``.
    tail = _add_leaf(work, out, root, uint64(0), head)
    while head < tail:
        # With `max_leaves` the tree grows breadth first. Depth first has better cache locality.
        if params.max_leaves:
            local, head = uint64(work.pending[head]), head + uint64(1)
        else:
            tail -= uint64(1)
            local = uint64(work.pending[tail])
        node = _load_node(work, local, inbag)
        if (
            node.size < params.min_node_size
            or node.n_rows < params.min_distinct_rows
            or work.depths[local] >= params.max_depth
            or int64(n_nodes) == 2 * params.max_leaves - 1
        ):
            continue
        split = find_split(splitter, node, int64(work.n_usable[local]))
        if split.column == LEAF:
            continue
        if int64(n_nodes) + 2 > len(work.depths):
            return False
        out.column[root + local], out.left_child[root + local] = split.column, n_nodes
        _load_codes(splitter, work.partitioner, node, split, work.bounds[local, -1] - node.start)
        if not _apply_split(work, out, _NodeId(tree, local, root + local), node, split):
            return False
        for side in range(2):  # In both orders, the left child is split first.
            child = n_nodes + uint64(side if params.max_leaves else 1 - side)
            work.depths[child], work.n_usable[child] = work.depths[local] + 1, split.n_usable
            tail = _add_leaf(work, out, root, child, tail)
        n_nodes += uint64(2)
    out.starts[tree + 1] = root + n_nodes
    return True


@inline_kernel
def _initialize_root(work: Workspace, inbag: np.ndarray) -> None:
    """Set the root's rows, bounds, class counts and columns from `inbag`, int32 (n,)."""
    rows, codes, bounds = work.partitioner.rows, work.partitioner.codes, work.bounds
    n_classes, full = get_class_count(work.context.criterion), uint64(len(bounds) - 1)
    copy_indices(work.classes.rows, rows)
    copy_indices(work.columns.root_order, work.columns.order)
    max_counts = broadcast(0, load(codes, 0, PARTITION_WIDTH))
    for offset in range(0, len(inbag), PARTITION_WIDTH):
        counts = take(inbag, load(rows, offset, PARTITION_WIDTH))
        store(codes, offset, where(counts > 0, broadcast(LEFT, counts), RIGHT))
        max_counts = maximum(max_counts, counts)
    # The root is the left child of a virtual node with all rows, split by in-bag membership.
    for k in range(n_classes + 2):
        bounds[full, k] = work.classes.starts[min(k, n_classes)]
    partition_rows(work.partitioner, bounds, full, uint64(0), LEFT)
    if work.partition_oob:
        bounds[0, n_classes + 1] = len(inbag)
    is_weighted = reduce_max(max_counts) > 1
    for k in range(n_classes):
        size = 0
        for index in range(bounds[0, k], bounds[0, k + 1] if is_weighted else bounds[0, k]):
            size += inbag[rows[index]]
        work.counts[0, k] = size if is_weighted else bounds[0, k + 1] - bounds[0, k]
    work.depths[0], work.n_usable[0] = 0, len(work.columns.root_order)


@inline_kernel
def _add_leaf(work: Workspace, out: NodeBuffer, root: int, local: int, tail: int) -> int:
    """Write a new node as a leaf, and make it pending unless it is pure. Returns the new `tail`."""
    flat, n_present, pure_class = root + local, 0, 0
    for k in range(get_class_count(work.context.criterion)):
        count = out.counts[flat, k] = work.counts[local, k]
        n_present += count > 0
        pure_class = k if count > 0 else pure_class
    out.column[flat], out.leaf_class[flat] = LEAF, MIXED if n_present > 1 else pure_class
    work.pending[tail] = local
    return tail + uint64(n_present > 1)


@inline_kernel
def _load_node(work: Workspace, local: int, inbag: np.ndarray) -> Node:
    """Fill in the NodeContext for a node. `inbag` is int32 (n,)."""
    context, start, size = work.context, int64(work.bounds[local, 0]), 0
    n_classes = get_class_count(context.criterion)
    for k in range(n_classes):
        context.edges[k + 1] = work.bounds[local, k + 1] - start
        context.class_counts[k] = work.counts[local, k]
        size += work.counts[local, k]
    n_rows, offset = context.edges[n_classes], 0
    is_weighted, context.weights[0] = size > n_rows, 1
    while is_weighted and offset < n_rows:
        rows = load(context.rows, start + offset, PARTITION_WIDTH)
        store(context.weights, offset, take(inbag, rows))
        offset += PARTITION_WIDTH
    return Node(start, n_rows, size, is_weighted)


@inline_kernel
def _load_codes(
    splitter: Splitter, partitioner: Partitioner, node: Node, split: Split, n_rows: int
) -> None:
    """Fill ``partitioner.codes`` for the node's `n_rows` rows, including those out of bag."""
    n_copied = node.n_rows if split.lane >= 0 else 0
    copy_block_codes(splitter.block, split.lane, n_copied, partitioner.codes)
    gather_codes(splitter.ranks, partitioner, node, n_copied, n_rows, uint64(split.column))


@inline_kernel
def _apply_split(work: Workspace, out: NodeBuffer, at: _NodeId, node: Node, split: Split) -> bool:
    """Write a split, and set the children's rows and counts. Returns False if `out` is full."""
    partitioner, bounds = work.partitioner, work.bounds
    column, n_classes = uint64(split.column), get_class_count(work.context.criterion)
    n_rows = bounds[at.local, n_classes + 1] - node.start  # Including the out-of-bag rows.
    code = LEFT
    if work.table.n_levels[column]:
        if not _apply_factor_split(work, out, at, n_rows):
            return False
    else:
        adjacent = find_adjacent_codes(partitioner.codes, node.n_rows, split.code)
        work.split_rows[at.local] = _find_row_with_code(work, node, adjacent[0])
        code = adjacent[0]
        if work.params.breiman:
            code = _apply_midpoint(work, out, at, node, adjacent)
    if work.table.has_missing[column]:
        _route_missing_rows(work, out, at, node, code)

    left = uint64(out.left_child[at.flat])
    for k in range(n_classes if node.is_weighted else 0):
        work.counts[left, k] = count_rows_up_to(work.context, node, partitioner.codes, k, code)
    partition_rows(partitioner, bounds, at.local, left, code)
    n_left = 0
    for k in range(n_classes):
        count = work.counts[left, k] if node.is_weighted else bounds[left, k + 1] - bounds[left, k]
        work.counts[left, k] = count
        work.counts[left + uint64(1), k] = work.counts[at.local, k] - count
        n_left += count
    if not work.table.has_missing[column]:
        out.left_fraction[at.flat] = n_left / node.size
    return True


@inline_kernel
def _apply_factor_split(work: Workspace, out: NodeBuffer, at: _NodeId, n_rows: int) -> bool:
    """Write the levels sent right, and route the rows. Returns False if ``out.levels`` is full."""
    levels = work.levels
    start, length = out.level_starts[at.tree + 1], levels.best_split[0] + 1
    if start + length > len(out.levels):
        return False
    for offset in range(length):
        out.levels[uint64(start + offset)] = levels.best_split[offset]
    out.split_value[at.flat] = start - out.level_starts[at.tree]
    out.level_starts[at.tree + 1] += length
    n_levels = work.table.n_levels[out.column[at.flat]]
    route_levels(work.partitioner, levels.best_split, n_rows, n_levels)
    return True


@inline_kernel
def _find_row_with_code(work: Workspace, node: Node, code: int) -> int:
    offset = find_code_in_range(work.partitioner.codes, 0, node.n_rows, code, code)
    return work.partitioner.rows[uint64(node.start + offset)]


@inline_kernel
def _apply_midpoint(
    work: Workspace, out: NodeBuffer, at: _NodeId, node: Node, pair: _CodePair
) -> int:
    """Write the midpoint of the values of a `pair` of codes as the split value.

    Returns the split code: the node's highest code whose value is at most the split value.
    """
    low, high = pair
    x, codes, column = work.table.x, work.partitioner.codes, uint64(out.column[at.flat])
    upper_row = _find_row_with_code(work, node, high)
    lower, upper = x[column, work.split_rows[at.local]], x[column, upper_row]
    midpoint = out.split_value[at.flat] = lower / 2 + upper / 2
    if not lower <= midpoint < upper:  # The values are infinite, or adjacent floats.
        out.split_value[at.flat] = lower
        return low
    # Out-of-bag rows may lie between the two values.
    offset, stop = node.n_rows - 1, work.bounds[at.local, -1] - node.start
    while True:
        offset = find_code_in_range(codes, offset + 1, stop, low + 1, high - 1)
        if offset >= stop:
            return low
        code = codes[uint64(offset)]
        goes_left = x[column, work.partitioner.rows[uint64(node.start + offset)]] <= midpoint
        low, high = code if goes_left else low, high if goes_left else code


@inline_kernel
def _route_missing_rows(
    work: Workspace, out: NodeBuffer, at: _NodeId, node: Node, code: int
) -> None:
    """Give each row with a missing value the split code `code` (left) or ``code + 1`` (right).

    The probability of going left is the fraction of the non-missing in-bag rows that go left.
    Each in-bag row has its own draw, so that no split separates rows by missingness. Out-of-bag
    rows take the split's one direction, as new rows do.
    """
    context, codes = work.context, work.partitioner.codes
    missing, n_left, n_observed = work.missing_code, 0, 0
    for k in range(get_class_count(context.criterion)):
        n_left += count_rows_up_to(context, node, codes, k, code)
        n_observed += count_rows_up_to(context, node, codes, k, missing - 1)
    out.left_fraction[at.flat] = n_left / n_observed
    node_key = derive_node_key(out.keys[at.tree], int64(at.local))
    left_fraction = out.left_fraction[at.flat]
    offset, stop = -1, work.bounds[at.local, -1] - node.start
    while True:
        offset = find_code_in_range(codes, offset + 1, stop, missing, missing)
        if offset >= stop:
            return
        if offset < node.n_rows:
            row = context.rows[uint64(node.start + offset)]
            codes[offset] = code + route_at_random(node_key, row, left_fraction)
        else:
            codes[offset] = code + route_missing(node_key, left_fraction)


@inline_kernel
def _finalize_tree(
    work: Workspace, inbag: np.ndarray, out: NodeBuffer, tree: int, votes: VoteSums
) -> None:
    """Write the numerical split values and the leaf classes, and add the leaves' votes."""
    table, root, reference = work.table, uint64(out.starts[tree]), work.classes.reference
    # Listing the nodes first avoids an unpredictable branch in each of the loops below.
    leaves, splits = work.voting_leaves, work.split_nodes
    n_leaves = n_splits = uint64(0)
    for local in range(uint64(out.starts[tree + 1]) - root):
        leaves[n_leaves] = splits[n_splits] = local
        is_leaf = out.column[root + local] == LEAF
        n_leaves += uint64(is_leaf & (out.leaf_class[root + local] != reference))
        n_splits += uint64(not is_leaf)
    # Split values are read in one loop, so that their cache misses overlap.
    for index in range(uint64(0) if work.params.breiman else n_splits):
        local = uint64(splits[index])
        column = uint64(out.column[root + local])
        if not table.n_levels[column]:
            out.split_value[root + local] = table.x[column, work.split_rows[local]]
    for index in range(n_leaves):
        local = uint64(leaves[index])
        if work.params.breiman and out.leaf_class[root + local] == MIXED:
            out.leaf_class[root + local] = _compute_leaf_class(work, local)
        _accumulate_votes(work, inbag, local, int64(out.leaf_class[root + local]), votes)


@inline_kernel
def _compute_leaf_class(work: Workspace, local: int) -> int:
    """Return a leaf's weighted majority class. Ties are broken at random."""
    class_weights, best, max_weight, n_tied = work.params.class_weights, 0, 0.0, 0
    for k in range(len(class_weights)):
        weight = work.counts[local, k] * class_weights[k]
        if weight > max_weight:
            best, max_weight, n_tied = k, weight, 1
        elif weight == max_weight:
            n_tied += 1
            best = best if draw_below(work.context.stream, uint64(n_tied)) else k
    return best


@inline_kernel
def _accumulate_votes(
    work: Workspace, inbag: np.ndarray, local: int, leaf_class: int, votes: VoteSums
) -> None:
    """Add a leaf's votes to its rows, with the same rounding as `add_leaf_votes` after packing."""
    n_classes, rows = get_class_count(work.context.criterion), work.partitioner.rows
    first_class, stop_class, size = leaf_class, leaf_class + 1, 0.0
    if leaf_class == MIXED:
        first_class, stop_class = 0, n_classes
        for k in range(n_classes):
            size += float32(work.counts[local, k])  # NodeBuffer.counts is float32.
    bounds, cumulative, n_assigned = work.bounds, 0.0, 0
    start, stop = bounds[local, 0], bounds[local, -1]
    for k in range(uint64(first_class), uint64(stop_class)):
        cumulative += float32(work.counts[local, k])
        total = to_fixed_point(cumulative / size) if leaf_class == MIXED else VOTE_SCALE
        vote, n_assigned = total - n_assigned, total
        in_bag, out_of_bag = votes.in_bag[k], votes.out_of_bag[k]
        for index in range(start, stop if vote and k != work.classes.reference else start):
            # An EXCLUDED row is partitioned with the out-of-bag rows, but is not one of them.
            (in_bag if inbag[rows[index]] else out_of_bag)[rows[index]] += vote


@vectorized_inline_kernel
def _count_oob_rows(inbag: np.ndarray, n_out_of_bag: np.ndarray) -> None:
    """Increment `n_out_of_bag` where `inbag` is 0. Both are int32 (n,)."""
    for row in range(len(inbag)):
        n_out_of_bag[row] += inbag[row] == 0
