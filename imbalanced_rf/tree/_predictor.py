"""Traverses grown trees with batches of rows, to sum their votes or to find their leaves.

Rows move down a tree together, one node at a time, and each split partitions its rows in place.

Two functions define the child that a row goes to: `route_value` for an observed value, and
`route_missing` for a missing one. Every kernel that traverses a tree calls them, and the grower
calls `route_missing` for out-of-bag rows. `_mask_right_rows` here and `_mark_satisfying_rows` in
`_tree_shap.py` also have SIMD versions of `route_value`, which tests/tree/test_predictor.py
compares with it.

In the shapes, n is the number of rows and p the number of columns. Nodes are numbered from the
root of their tree. `inbag` is int32 (trees in the batch, n), the in-bag counts, or `NO_INBAG`.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._jit.compiler import inline_kernel, kernel, tree_kernel, vectorized_inline_kernel
from ._jit.simd import WIDTH, count_trailing_zeros, load, store, to_bitmask
from ._node_arrays import Nodes
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._partitioner import (
    PARTITION_WIDTH,
    mask_missing_rows,
    mask_rows_above,
    mask_rows_in_bitset,
    partition_indices,
)
from ._random import MISSING, derive_key, to_unit_interval
from ._sampler import Sampler
from ._tree import (
    MAX_MASK_LEVELS,
    Table,
    Trees,
    add_leaf_votes,
    get_left_child,
    get_level_cursor,
    get_link,
    get_max_node_count,
    get_node_count,
    get_split,
    is_pure_vote,
    read_level,
)

# What a split on a perturbed column does with its rows: route them by permuted values, send them
# to the opposite child, send them to a random child, or keep them at the split.
UNPERTURBED, PERMUTE, ANTI, AT_RANDOM, HALT = range(-1, 4)
PERTURBATIONS = {"permute": PERMUTE, "anti": ANTI, "random": AT_RANDOM}

NO_INBAG = np.empty((0, 0), np.int32)  # As `inbag`, it makes every tree vote on every row.
_NO_LEAVES = np.empty((0, 0), np.int32)
# Enough rows to amortize the cost of visiting a node, and few enough to stay in the cache.
_MAX_BATCH_ROWS = 32768

# Aliases, because a nested function evaluates its annotations in each call of the outer one.
_RowBatchQueue = TaskQueue[tuple[int, range]]
_Votes = tuple[np.ndarray, np.ndarray]


class Traversal(NamedTuple):
    """The workspace of `traverse_tree`, which also holds its result."""

    rows: np.ndarray  # uint32 (n + WIDTH,): row indices, grouped by node.
    right_rows: np.ndarray  # uint32 (n + WIDTH,): a buffer for the rows that a split sends right.
    right_levels: np.ndarray  # bool (levels + 1,): see `route_value`. All False between splits.
    spans: np.ndarray  # uint64 (nodes, 2): a visited node's rows are ``rows[start:stop]``.
    splits: np.ndarray  # int64 (nodes + 1,): the visited splits, in preorder.
    leaves: np.ndarray  # int64 (nodes + 1,): the visited leaves.
    stack: np.ndarray  # int64 (nodes + 1,)
    perturbation: int  # Applies to each column that has a slot.
    slots: np.ndarray  # int32 (p,): a column's index in `permuted`, or UNPERTURBED.
    permuted: np.ndarray  # float64 (slots, n): the values that PERMUTE substitutes.


class _SplitTest(NamedTuple):
    """The split that is being applied to a node's rows."""

    values: np.ndarray  # float64 (n,)
    right_levels: np.ndarray
    split_value: float
    is_factor: bool
    has_missing: bool
    is_random: bool
    is_scalar: bool  # Whether the rows are routed one by one.
    node_key: int
    left_fraction: float


def make_traversal(
    table: Table, trees: Trees, n_rows: int, perturbation: int = UNPERTURBED, n_slots: int = 0
) -> Traversal:
    """Allocate a workspace for up to `n_rows` rows, with no column perturbed yet."""
    n_nodes = get_max_node_count(trees)
    return Traversal(
        rows=np.zeros(n_rows + WIDTH, np.uint32),
        right_rows=np.zeros(n_rows + WIDTH, np.uint32),
        right_levels=make_level_flags(table),
        spans=np.empty((n_nodes, 2), np.uint64),
        splits=np.empty(n_nodes + 1, np.int64),
        leaves=np.empty(n_nodes + 1, np.int64),
        stack=np.empty(n_nodes + 1, np.int64),
        perturbation=perturbation,
        slots=np.full(len(table.x), UNPERTURBED, np.int32),
        permuted=np.empty((n_slots, n_rows)),
    )


def make_level_flags(table: Table) -> np.ndarray:
    """Allocate `right_levels`. The extra element is for the code of levels unseen in training."""
    return np.zeros(table.n_levels.max() + 1, np.bool_)


def sum_votes(
    table: Table,
    trees: Trees,
    reference_class: int,
    workers: Workers,
    sampler: Sampler | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's summed votes, int64 (classes, n), and its number of trees, int32 (n,).

    The sums of `reference_class` stay 0, as the other classes determine them. With the forest's
    `sampler`, a tree votes only on its out-of-bag rows.
    """
    span = range(len(trees.keys))
    (sums, n_trees), *others = _run_traversal(table, trees, span, workers, reference_class, sampler)
    for other_sums, other_n_trees in others:
        add_vote_sums(sums, other_sums, reference_class)
        n_trees += other_n_trees
    return sums, n_trees


def add_vote_sums(sums: np.ndarray, other: np.ndarray, reference_class: int) -> None:
    """Add `other` to `sums` in place. Both are int64 (classes, n)."""
    for k in range(len(sums)):
        if k != reference_class:  # Its pages of zeros use no memory until they are written.
            sums[k] += other[k]


def find_leaves(table: Table, trees: Trees, span: range, workers: Workers) -> np.ndarray:
    """Return each row's leaf in each tree of `span`: int32 (len(span), n)."""
    leaves = np.empty((len(span), table.x.shape[1]), np.int32)
    _run_traversal(table, trees, span, workers, leaves=leaves)
    return leaves


def compute_missing_directions(nodes: Nodes) -> np.ndarray:
    """Return whether each node, if it is a split, sends missing values right: bool (n_nodes,)."""
    is_right = np.empty(len(nodes.column), np.bool_)
    _fill_missing_directions(nodes.keys, nodes.starts, nodes.left_fraction, is_right)
    return is_right


@kernel
def _fill_missing_directions(
    keys: np.ndarray, starts: np.ndarray, left_fraction: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out`, bool (n_nodes,). The other arrays are fields of `Nodes`."""
    for tree in range(len(keys)):
        for node in range(starts[tree], starts[tree + 1]):
            node_key = derive_node_key(keys[tree], node - starts[tree])
            out[node] = route_missing(node_key, left_fraction[node])


def compute_leaf_votes(trees: Trees) -> np.ndarray:
    """Return what `sum_votes` adds for each leaf, in node order: int64 (classes, leaves)."""
    n_leaves = len(trees.records)
    votes = np.zeros((trees.n_classes, n_leaves), np.int64)
    _fill_leaf_votes(trees, np.arange(n_leaves, dtype=np.uint32), votes)
    return votes


@tree_kernel
def _fill_leaf_votes(trees: Trees, indices: np.ndarray, votes: np.ndarray) -> None:
    """Fill the zeroed `votes`. `indices` is uint32 ``arange(leaves)``."""
    leaf = 0
    for tree in range(len(trees.keys)):
        for node in range(get_node_count(trees, tree)):
            if get_link(trees, tree, node) < 0:
                add_leaf_votes(trees, tree, node, indices[leaf : leaf + 1], -1, votes)
                leaf += 1


def draw_inbag(sampler: Sampler | None, trees: Trees, span: range) -> np.ndarray:
    """Return the kernels' `inbag` argument for the trees in `span`."""
    return NO_INBAG if sampler is None else sampler.draw(trees.keys, span)


def _run_traversal(
    table: Table,
    trees: Trees,
    span: range,
    workers: Workers,
    reference_class: int = 0,
    sampler: Sampler | None = None,
    leaves: np.ndarray = _NO_LEAVES,
) -> list[_Votes]:
    """Return each thread's vote sums and tree counts. If `leaves` has rows, fill it instead."""
    n = table.x.shape[1]
    n_rows = math.ceil(n / (n // _MAX_BATCH_ROWS + 1)) if sampler is None else n

    def run_task(queue: _RowBatchQueue) -> _Votes:
        sums = np.zeros((trees.n_classes, 0 if len(leaves) else n), np.int64)
        n_trees, traversal = np.zeros(n, np.int32), make_traversal(table, trees, n_rows)
        for start, batch in queue:
            bounds = batch.start, batch.stop, start, min(start + n_rows, n)
            inbag, out = draw_inbag(sampler, trees, batch), leaves[batch.start - span.start :]
            _predict_batch(
                table, trees, bounds, inbag, traversal, reference_class, sums, n_trees, out
            )
            queue.advance(1)
        return sums, n_trees

    batches = split_batches(span, 2 * n_rows + 50)
    items = [(start, batch) for start in range(0, n, max(n_rows, 1)) for batch in batches]
    return run_parallel(run_task, items, (), workers, "Predicting", len(items))


@inline_kernel
def route_value(
    value: float, split_value: float, is_factor: bool, right_levels: np.ndarray
) -> bool:
    """Return whether an observed value goes to the right child.

    For an unordered factor, `split_value` is a bitset of the levels that go right. If it is
    negative, the levels are stored as a list, which the caller must have marked in `right_levels`,
    bool (levels + 1,). An unseen level is in neither, so it goes left.
    """
    if not is_factor:
        return value > split_value
    if split_value < 0:
        return right_levels[uint64(int(value))]
    return int64(split_value) >> min(int64(value), MAX_MASK_LEVELS) & 1 != 0


@inline_kernel
def route_missing(node_key: int, left_fraction: float) -> bool:
    """Return whether a split sends the rows with a missing value to the right child.

    They all go left with probability `left_fraction`, by one draw that `node_key` determines.
    """
    return to_unit_interval(node_key) >= left_fraction


@inline_kernel
def route_at_random(node_key: int, row: int, left_fraction: float) -> bool:
    """Return whether a row goes right, by its own draw. It goes left with `left_fraction`."""
    return to_unit_interval(derive_key(node_key, uint64(row))) >= left_fraction


@inline_kernel
def derive_node_key(tree_key: int, node: int) -> int:
    """Return the uint64 key of a node's random draws."""
    return derive_key(derive_key(tree_key, MISSING), uint64(node))


@inline_kernel
def mark_levels(
    right_levels: np.ndarray, trees: Trees, tree: int, split_value: int, flag: bool
) -> None:
    """Set `right_levels` to `flag` at the levels that a factor split sends right."""
    level, cursor = read_level(trees, split_value, get_level_cursor(trees, tree, split_value))
    while level >= 0:
        right_levels[uint64(level)] = flag
        level, cursor = read_level(trees, split_value, cursor)


@inline_kernel
def _mask_right_rows(test: _SplitTest, rows: np.ndarray, start: int, valid: int) -> int:
    """Return a bit mask of the rows in ``rows[start : start + 8]`` that go right.

    `rows` is uint32, and the bit mask `valid` selects those that belong to the node.
    """
    values, split_value = test.values, test.split_value
    if test.is_factor:
        right = mask_rows_in_bitset(values, rows, start, split_value)
    else:
        right = mask_rows_above(values, rows, start, split_value)
    remaining = valid if test.is_scalar else 0
    right &= ~remaining
    while remaining:
        lane, remaining = count_trailing_zeros(remaining), remaining & (remaining - 1)
        row, is_right = rows[uint64(start + lane)], False
        if test.is_random:
            is_right = route_at_random(test.node_key, row, test.left_fraction)
        elif values[row] == values[row]:
            is_right = route_value(values[row], split_value, test.is_factor, test.right_levels)
        right |= int64(is_right) << lane
    if test.has_missing and not test.is_random:
        missing = mask_missing_rows(values, rows, start)
        right = right & ~missing | missing * route_missing(test.node_key, test.left_fraction)
    return right & valid


@inline_kernel
def _partition_node(
    test: _SplitTest, rows: np.ndarray, right_rows: np.ndarray, start: int, stop: int
) -> int:
    """Partition ``rows[start:stop]`` stably, and return the index of the first row sent right.

    `rows` and `right_rows` are those of a `Traversal`.
    """
    if stop - start <= PARTITION_WIDTH:
        valid = 255 >> (start + PARTITION_WIDTH - stop)
        left = valid ^ _mask_right_rows(test, rows, start, valid)
        return partition_indices(rows, start, left, rows, start)
    saved = load(rows, stop)  # Full vectors are stored, which overwrites the next node's rows.
    left_end, n_right = start, 0
    while start < stop:
        valid = 255 >> max(start + PARTITION_WIDTH - stop, 0)
        right = _mask_right_rows(test, rows, start, valid)
        n_right = partition_indices(rows, start, right, right_rows, n_right)
        left_end = partition_indices(rows, start, valid ^ right, rows, left_end)
        start += PARTITION_WIDTH
    offset = 0
    while offset < n_right:
        store(rows, left_end + offset, load(right_rows, offset))
        offset += WIDTH
    store(rows, stop, saved)
    return left_end


@inline_kernel
def traverse_tree(
    table: Table, trees: Trees, tree: int, root: int, n_rows: int, traversal: Traversal
) -> tuple[int, int]:
    """Route ``traversal.rows[:n_rows]`` from the node `root` to the leaves.

    Fills `spans`, `splits` and `leaves` of `traversal`. Returns the numbers of splits and leaves.
    """
    rows, right_rows, right_levels, spans, splits, leaves, stack = traversal[:7]
    spans[root, 0], spans[root, 1] = 0, n_rows
    stack[0] = leaves[0] = root
    is_split = get_link(trees, tree, root) >= 0
    stack_size, n_leaves = uint64((n_rows > 0) & is_split), uint64((n_rows > 0) & ~is_split)
    n_splits = uint64(0)
    while stack_size:
        stack_size -= uint64(1)
        splits[n_splits] = node = stack[stack_size]
        n_splits += uint64(1)
        link = get_link(trees, tree, node)
        split = get_split(trees, tree, node, link)
        column, slot = split.column, traversal.slots[split.column]
        perturbation = UNPERTURBED if slot == UNPERTURBED else traversal.perturbation
        if perturbation == HALT:
            continue
        is_factor, has_missing = table.n_levels[column] > 0, table.has_missing[column]
        is_listed, is_random = is_factor & (split.split_value < 0), perturbation == AT_RANDOM
        test = _SplitTest(
            traversal.permuted[slot] if perturbation == PERMUTE else table.x[column],
            right_levels,
            split.split_value,
            is_factor,
            has_missing,
            is_random,
            is_listed | is_random,
            derive_node_key(trees.keys[tree], node) if has_missing or is_random else uint64(0),
            split.left_fraction,
        )
        start, stop = int64(spans[uint64(node), 0]), int64(spans[uint64(node), 1])
        if is_listed:
            mark_levels(right_levels, trees, tree, int64(split.split_value), True)
        middle = _partition_node(test, rows, right_rows, start, stop)
        if is_listed:
            mark_levels(right_levels, trees, tree, int64(split.split_value), False)

        # Each child is written to both lists and counted in at most one, which avoids a branch.
        swap, left = uint64(perturbation == ANTI), uint64(get_left_child(node, link))
        for side, low, high in (uint64(1) - swap, middle, stop), (swap, start, middle):
            stack[stack_size] = leaves[n_leaves] = left + side
            spans[left + side, 0], spans[left + side, 1] = low, high
            stack_size += uint64((low < high) & (split.links[side] >= 0))
            n_leaves += uint64((low < high) & (split.links[side] < 0))
    return int64(n_splits), int64(n_leaves)


@inline_kernel
def _traverse_row(table: Table, trees: Trees, tree: int, row: int, right_levels: np.ndarray) -> int:
    """Return a single row's leaf, which is faster than `traverse_tree`.

    It stops early at a missing value or a list of levels, and returns that split instead.
    """
    records, link_index = trees.records[trees.starts[tree] :], uint64(1)
    link = records[0].links[1]
    while link >= 0:
        record = (link_index >> uint64(1)) + uint64(link)
        split = records[record]
        value, is_factor = table.x[split.column, row], table.n_levels[split.column] > 0
        if value != value or (is_factor and split.split_value < 0):
            break
        side = uint64(route_value(value, split.split_value, is_factor, right_levels))
        link_index, link = record + record + side, split.links[side]
    return int64(link_index) - 1


@vectorized_inline_kernel
def select_rows(
    rows: np.ndarray, start: int, stop: int, inbag: np.ndarray, tree: int, n_trees: np.ndarray
) -> int:
    """List the rows in ``range(start, stop)`` that a tree votes on, and return their number.

    They are written to `rows`, uint32 (n + WIDTH,), and counted in `n_trees`, int32 (n,).
    `tree` indexes `inbag`. Unless that is `NO_INBAG`, `start` must be 0.
    """
    n = stop - start
    for offset in range(uint64(n)):
        rows[offset] = uint64(start) + offset
    if not len(inbag):
        for row in range(uint64(start), uint64(stop)):
            n_trees[row] += 1
        return n
    counts, n_oob = inbag[tree], 0
    for row in range(uint64(n)):
        n_trees[row] += counts[row] == 0
    for index in range(0, n - WIDTH + 1, WIDTH):
        oob = to_bitmask(load(counts, index) == 0)
        n_oob = partition_indices(rows, index, oob & 255, rows, n_oob)
        n_oob = partition_indices(
            rows, index + PARTITION_WIDTH, oob >> PARTITION_WIDTH, rows, n_oob
        )
    index = n - n % WIDTH
    while index < n:
        rows[n_oob] = index
        n_oob, index = n_oob + (counts[index] == 0), index + 1
    return n_oob


@inline_kernel
def add_votes(
    trees: Trees, tree: int, traversal: Traversal, n_leaves: int, reference: int, sums: np.ndarray
) -> None:
    """Add the votes of the visited leaves to `sums`, int64 (classes, n), except for `reference`."""
    count = uint64(0)
    for node in traversal.leaves[:n_leaves]:  # Filtering in a separate pass avoids a branch.
        traversal.stack[count] = node
        count += uint64(not is_pure_vote(trees, get_link(trees, tree, node), reference))
    for node in traversal.stack[:count]:
        rows = traversal.rows[traversal.spans[node, 0] : traversal.spans[node, 1]]
        add_leaf_votes(trees, tree, node, rows, reference, sums)


@tree_kernel
def _predict_batch(
    table: Table,
    trees: Trees,
    bounds: tuple[int, int, int, int],
    inbag: np.ndarray,
    traversal: Traversal,
    reference_class: int,
    sums: np.ndarray,
    n_trees: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Traverse the trees ``range(first, last)`` with the rows ``range(start, stop)``.

    bounds : (first, last, start, stop)
    sums : int64 (classes, n), to which the votes are added if `leaves` is empty.
    n_trees : int32 (n,), incremented for each vote.
    leaves : int32 (at least last - first, n), which receives each row's leaf, or empty.
    """
    (first, last, start, stop), rows = bounds, traversal.rows
    for tree in range(first, last):
        n_rows, root = select_rows(rows, start, stop, inbag, tree - first, n_trees), int64(0)
        if n_rows == 1:
            root = _traverse_row(table, trees, tree, rows[0], traversal.right_levels)
        _, n_leaves = traverse_tree(table, trees, tree, root, n_rows, traversal)
        if not len(leaves):
            add_votes(trees, tree, traversal, n_leaves, reference_class, sums)
            continue
        for node in traversal.leaves[:n_leaves]:
            for index in range(traversal.spans[node, 0], traversal.spans[node, 1]):
                leaves[tree - first, rows[index]] = node
