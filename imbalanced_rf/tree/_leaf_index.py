"""Computes proximities one row at a time, from an index of each leaf's member rows.

The cost of a row is the total size of its leaves, and the full matrix is never required. With a
rare class, the majority class has very large leaves. Those are stored as bit masks over the
members, and are summed one word at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import uint64

from ._jit.compiler import kernel, vectorized_inline_kernel
from ._jit.simd import count_bits
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._predictor import draw_inbag, find_leaves
from ._sampler import Sampler
from ._tree import Table, Trees, get_max_node_count

_TREES_PER_BYTE, _TREES_PER_WORD, _ROWS_PER_WORD = 8, 64, 32
_MIN_MASKED_ROWS = 300  # A smaller leaf is counted as quickly member by member.
_SORT_KEY_TREES = 4
MAX_MASKS_PER_TREE = 32  # A leaf needs 1 / MAX_MASKS_PER_TREE of the members to get a mask.


class LeafIndex(NamedTuple):
    """Each row's leaves, and each leaf's members. The members are the table's first rows.

    `leaves` and `members` have the dtype that `select_index_dtype` returns.
    """

    leaves: np.ndarray  # (ntree, n): the leaf, or an extra empty node if the row is excluded.
    members: np.ndarray  # (ntree, members): the included members, grouped by leaf.
    bounds: np.ndarray  # uint32: for each tree, each node's offset in `members`, then the end.
    roots: np.ndarray  # int64 (ntree + 1,): each tree's offset in `bounds`, then the end.
    # uint64 (n, words): a bit for each tree that includes the row. No columns if all trees do.
    tree_bits: np.ndarray
    masked: np.ndarray  # int64 (masks,): the sorted indices in `bounds` of the leaves with masks.
    masks: np.ndarray  # uint32 (masks, words): bit b of word w is member b * words + w.
    min_masked_size: int  # The size from which a leaf has a mask.
    cost_per_row: int  # The mean number of operations to compute one row of proximities.


Proximities = LeafIndex | np.ndarray


class _Adder(NamedTuple):
    """A carry-save adder of masks: ``digits[d]`` holds binary digit d of each member's count."""

    selected: np.ndarray  # int64 (ntree,): the indices of the masks to add.
    digits: np.ndarray  # uint32 (digits, words), zero between uses.
    carries: np.ndarray  # uint32 (digits, words): unpaired carries. The last two are temporaries.


def select_index_dtype(trees: Trees, n: int) -> np.dtype:
    """Return uint16 if it suffices, as the index has two elements for each row and tree."""
    return np.dtype(np.uint16 if max(n, get_max_node_count(trees)) < 2**16 else np.uint32)


def build_leaf_index(
    table: Table,
    trees: Trees,
    workers: Workers,
    n_members: int,
    sampler: Sampler | None = None,
    in_bag: bool = False,
) -> LeafIndex:
    """Index the leaves. With `sampler`, a tree includes only its in-bag or its out-of-bag rows."""
    n, ntree = table.x.shape[1], len(trees.keys)
    dtype, roots = select_index_dtype(trees, n), 2 * trees.starts + np.arange(ntree + 1)
    n_words = 0 if sampler is None else -(-ntree // _TREES_PER_WORD)
    flags = np.zeros((n_words * _TREES_PER_WORD // _TREES_PER_BYTE, n), np.uint8)
    bounds = np.zeros(roots[-1], np.uint32)
    arrays = np.empty((ntree, n), dtype), np.empty((ntree, n_members), dtype), bounds, roots

    def run_task(queue: TaskQueue[range]) -> int:
        n_pairs = 0
        for batch in queue:  # A batch is a range of bytes of `flags`, which threads must not share.
            span = range(ntree)[batch.start * _TREES_PER_BYTE : batch.stop * _TREES_PER_BYTE]
            leaves = find_leaves(table, trees, span, workers)
            inbag = draw_inbag(sampler, trees, span)
            n_pairs += _list_members(leaves, inbag, in_bag, span.start, arrays, flags)
            queue.advance(len(span))
        return n_pairs

    items = split_batches(range(-(-ntree // _TREES_PER_BYTE)), 2 * _TREES_PER_BYTE * n)
    n_pairs = sum(run_parallel(run_task, items, (), workers, "Finding leaves", ntree))
    tree_bits = np.zeros((n, n_words), np.uint64)
    tree_bits.view(np.uint8)[:] = flags.T
    min_size = max(_MIN_MASKED_ROWS, -(-n_members // MAX_MASKS_PER_TREE))
    masked = np.flatnonzero(np.diff(bounds.view(np.int32)) >= min_size)
    masks = np.zeros((len(masked), -(-n_members // _ROWS_PER_WORD)), np.uint32)
    cost_per_row = ntree + n_members + n_pairs // max(n, 1)
    index = LeafIndex(*arrays, tree_bits, masked, masks, min_size, cost_per_row)
    _fill_masks(index)
    return index


def read_rows(source: Proximities, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return some rows of the proximity matrix in a new array or, for a `LeafIndex`, in `out`."""
    if isinstance(source, np.ndarray):
        return np.ascontiguousarray(source[rows])
    (ntree, n_members), n_words = source.members.shape, source.masks.shape[1]
    out = np.empty((len(rows), n_members)) if out is None else out
    digits, carries = np.zeros((2, ntree.bit_length() + 2, n_words), np.uint32)
    adder = _Adder(np.empty(ntree, np.int64), digits, carries)
    spans, neighbors = np.empty((ntree + 1, 3), np.uint32), np.empty(n_members + 1, np.uint32)
    counts = np.zeros(n_words * _ROWS_PER_WORD, np.uint32)
    _compute_rows(source, rows, spans, adder, counts, neighbors, out)
    return out


def visit_rows(
    source: Proximities,
    rows: np.ndarray,
    visit: Callable[[np.ndarray, np.ndarray], object],
    workers: Workers,
) -> None:
    """Call ``visit(batch, proximities)`` for batches of `rows`, on several threads."""
    if isinstance(source, LeafIndex):  # Similar rows share leaves, which then stay in the cache.
        rows = rows[np.lexsort(source.leaves[:_SORT_KEY_TREES, rows])]
    cost = len(source) if isinstance(source, np.ndarray) else source.cost_per_row
    _run_batches(lambda s: visit(rows[s], read_rows(source, rows[s])), len(rows), cost, workers)


def compute_proximity_matrix(index: LeafIndex, rows: np.ndarray, workers: Workers) -> np.ndarray:
    """Return the proximities of `rows` to all members."""
    out, cost = np.empty((len(rows), index.members.shape[1])), index.cost_per_row
    _run_batches(lambda s: read_rows(index, rows[s], out[s]), len(rows), cost, workers)
    return out


def _run_batches(handle: Callable[[slice], object], n: int, cost: int, workers: Workers) -> None:
    """Call `handle` in parallel on slices that cover `n` rows of `cost` operations each."""

    def run_task(queue: TaskQueue[range]) -> None:
        for batch in queue:
            handle(slice(batch.start, batch.stop))
            queue.advance(len(batch))

    # An operation here is much cheaper than the row visit that is the unit of `split_batches`.
    run_parallel(run_task, split_batches(range(n), cost / 4), (), workers, "Proximities", n)


@kernel
def _list_members(
    batch_leaves: np.ndarray,
    inbag: np.ndarray,
    in_bag: bool,
    first: int,
    arrays: tuple[np.ndarray, ...],
    flags: np.ndarray,
) -> int:
    """Sort the members by leaf in the trees from `first` on. Return how many pairs share a leaf.

    batch_leaves : int32 (trees in the batch, n)
    inbag : int32 (trees in the batch, n), or empty to include all rows.
    arrays : the first four fields of `LeafIndex`. All but `roots` are filled.
    flags : uint8 (bytes, n), which receives the transposed bytes of `LeafIndex.tree_bits`.
    """
    leaves, members, bounds, roots = arrays
    n, n_members, n_pairs = leaves.shape[1], members.shape[1], 0
    for tree in range(first, first + len(batch_leaves)):
        nodes, ends = leaves[tree], bounds[roots[tree] : roots[tree + 1]]
        empty_node = len(ends) - 2
        for row in range(n):
            nodes[row] = batch_leaves[tree - first, row]
        if len(inbag):
            for row in range(n):
                count = inbag[tree - first, row]  # If negative, neither in nor out of bag.
                is_included = count > 0 if in_bag else count == 0
                nodes[row] = nodes[row] if is_included else empty_node
                flags[tree // _TREES_PER_BYTE, row] |= is_included << (tree % _TREES_PER_BYTE)
        for row in range(n_members):
            ends[nodes[row]] += 1
        total = 0
        for node in range(empty_node):
            n_pairs += int(np.int64(ends[node])) ** 2
            total += ends[node]
            ends[node] = total
        ends[empty_node] = n_members
        for row in range(n_members - 1, -1, -1):  # Filling backwards turns each end into a start.
            ends[nodes[row]] -= 1
            members[tree, ends[nodes[row]]] = row
        ends[empty_node + 1] = total
    return n_pairs


@kernel
def _fill_masks(index: LeafIndex) -> None:
    """Set the members' bits in the zeroed `index.masks`."""
    tree = 0
    for mask_index in range(len(index.masked)):
        entry, mask = index.masked[mask_index], index.masks[mask_index]
        while index.roots[tree + 1] <= entry:
            tree += 1
        for row in index.members[tree, index.bounds[entry] : index.bounds[entry + 1]]:
            mask[row % len(mask)] |= 1 << (row // len(mask))


@vectorized_inline_kernel
def _add_pair(digit: np.ndarray, first: np.ndarray, second: np.ndarray, carry: np.ndarray) -> None:
    """Add `first` and `second` to `digit` bitwise, and write `carry`. All are uint32 (words,)."""
    for word in range(len(digit)):
        a, b, c = digit[word], first[word], second[word]
        digit[word], carry[word] = a ^ b ^ c, (a & b) | ((a ^ b) & c)


@vectorized_inline_kernel
def _add_bits(mask: np.ndarray, digit: int, counts: np.ndarray) -> None:
    """Add ``2**digit`` to `counts`, uint32 (32 * words,), for each bit set in `mask`."""
    increment = np.uint32(1 << digit)
    for bit in range(_ROWS_PER_WORD):
        bit_counts, bit_mask = counts[bit * len(mask) :], np.uint32(1 << bit)
        for word in range(len(mask)):
            bit_counts[word] += increment if mask[word] & bit_mask else np.uint32(0)


@vectorized_inline_kernel
def _add_masks(masks: np.ndarray, adder: _Adder, n_selected: int, counts: np.ndarray) -> None:
    """Add the selected `masks`, uint32 (masks, words), to `counts`, uint32 (32 * words,).

    Masks are added in pairs, and so are their carries, which takes about one pass per mask.
    """
    selected, digits, carries = adder
    for pair in range(n_selected // 2):
        # Each trailing 1 bit of `pair` indicates an unpaired carry.
        first, second, digit = masks[selected[2 * pair]], masks[selected[2 * pair + 1]], 0
        while pair >> digit & 1:
            _add_pair(digits[digit], first, second, carries[-1 - digit % 2])
            first, second = carries[-1 - digit % 2], carries[digit]
            digit += 1
        _add_pair(digits[digit], first, second, carries[digit])
    if n_selected % 2:
        _add_bits(masks[selected[n_selected - 1]], 0, counts)
    for digit in range(len(digits)):
        n_carries = n_selected >> (digit + 1)
        if n_carries:
            _add_bits(digits[digit], digit, counts)
            digits[digit] = 0
        if n_carries & 1:
            _add_bits(carries[digit], digit + 1, counts)


@kernel
def _compute_rows(
    index: LeafIndex,
    rows: np.ndarray,
    spans: np.ndarray,
    adder: _Adder,
    counts: np.ndarray,
    neighbors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the proximities of `rows`, int64, to `out`, float64 (len(rows), members).

    spans : uint32 (ntree + 1, 3), workspace for the tree, start and stop of a row's leaves.
    counts : uint32 (32 * words,), zeroed workspace.
    neighbors : uint32 (members + 1,), workspace.
    """
    (ntree, n_members), tree_bits = index.members.shape, index.tree_bits
    for i in range(len(rows)):
        row, proximities = rows[i], out[i]
        # Looking up all the leaves first lets the processor overlap their cache misses.
        n_spans = n_selected = 0
        for tree in range(ntree):
            entry = index.roots[tree] + index.leaves[tree, row]
            start, stop = index.bounds[entry], index.bounds[entry + 1]
            spans[n_spans, 0], spans[n_spans, 1], spans[n_spans, 2] = tree, start, stop
            n_spans += start < stop
        for span in range(n_spans):
            tree, start, stop = spans[span, 0], spans[span, 1], spans[span, 2]
            if stop - start >= index.min_masked_size:
                entry = index.roots[tree] + index.leaves[tree, row]
                adder.selected[n_selected] = np.searchsorted(index.masked, entry)
                n_selected += 1
            else:
                members = index.members[tree]
                for offset in range(uint64(start), uint64(stop)):
                    counts[members[offset]] += 1
        _add_masks(index.masks, adder, n_selected, counts)

        if tree_bits.shape[1]:
            n_neighbors = uint64(0)
            for other in range(n_members):
                proximities[other] = 0
                neighbors[n_neighbors] = other
                n_neighbors += uint64(counts[other] > 0)
            row_bits = tree_bits[row]
            for other in neighbors[:n_neighbors]:
                other_bits, n_common_trees = tree_bits[other], uint64(0)
                for word in range(len(row_bits)):
                    n_common_trees += count_bits(row_bits[word] & other_bits[word])
                proximities[other], counts[other] = counts[other] / n_common_trees, 0
        else:
            for other in range(n_members):
                proximities[other], counts[other] = counts[other] / ntree, 0
        if row < n_members:
            proximities[row] = 1
