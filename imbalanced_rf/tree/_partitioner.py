"""Partitions the rows of a node between its children, eight rows at a time.

A subset of the eight rows from ``rows[start]`` on is a bit mask, with bit j for row j. Moving one
row at a time is three times slower, because the address of each store depends on the previous
comparison.

The grower routes rows by rank code, because the split search has already loaded the codes, and
`_predictor` routes them by value. tests/tree/test_partitioner.py checks that the two agree.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._criterion import GROUP_SIZE
from ._feature_block import BLOCK_WIDTH, Node, NodeContext
from ._jit import simd
from ._jit.compiler import inline_kernel, vectorized_inline_kernel
from ._jit.gather import gather_cells, take
from ._jit.simd import WIDTH, arange, broadcast, convert, load, store, to_bitmask, where
from ._rank_encoding import PREFETCH_DISTANCE, Ranks, mask_codes, prefetch_rows, select_layout

PARTITION_WIDTH = 8
LEFT, RIGHT = 0, 1  # Codes for rows whose side is known. The split code is then LEFT.
_FULL_MASK = 2**PARTITION_WIDTH - 1
_MAX_BITSET_LEVELS = 32
# For each mask, the lanes whose bits are set and then the other lanes.
_BITS = np.arange(_FULL_MASK + 1)[:, np.newaxis] >> np.arange(PARTITION_WIDTH) & 1
_ORDERS = np.argsort(-_BITS, kind="stable").astype(np.int32)
_take_first_column = simd.make_shuffle(range(0, BLOCK_WIDTH, GROUP_SIZE))


class Partitioner(NamedTuple):
    """The rows of all nodes of a tree, and the scratch arrays for partitioning one node."""

    rows: np.ndarray  # uint32 (n + padding,): row indices. Each node has a contiguous range.
    codes: np.ndarray  # int32 (n + padding,), by offset: the node's codes in the split column.
    # uint32 (n + padding,): the rows sent right, until those sent left are compacted. It is a view
    # of `codes`, which saves cache space: `partition_rows` overwrites only codes that it has read.
    right_rows: np.ndarray
    # The next two are int64 (n // 8 + 2,), with an element for every eight rows of the node.
    left_masks: np.ndarray  # Which of the eight rows went left.
    left_counts: np.ndarray  # How many earlier rows went left.
    level_sides: np.ndarray  # int32 (max_levels + 1,): LEFT or RIGHT. All LEFT between calls.


def make_partitioner(n_rows: int, n_levels: int) -> Partitioner:
    rows = np.zeros(n_rows + PREFETCH_DISTANCE + 2 * WIDTH, np.uint32)
    codes, sides = np.zeros(n_rows + 2 * WIDTH, np.int32), np.full(n_levels + 1, LEFT, np.int32)
    left_masks, left_counts = np.zeros((2, n_rows // PARTITION_WIDTH + 2), np.int64)
    return Partitioner(rows, codes, codes.view(np.uint32), left_masks, left_counts, sides)


# The three functions below test the eight rows from ``rows[start]`` on, and return a bit mask.
# `values` is a float64 (n,) column, and `rows` is uint32 (>= start + 8,).


@inline_kernel
def mask_rows_above(values: np.ndarray, rows: np.ndarray, start: int, split_value: float) -> int:
    return to_bitmask(take(values, load(rows, start, PARTITION_WIDTH)) > split_value)


@inline_kernel
def mask_missing_rows(values: np.ndarray, rows: np.ndarray, start: int) -> int:
    return _FULL_MASK ^ to_bitmask(take(values, load(rows, start, PARTITION_WIDTH)) <= np.inf)


@inline_kernel
def mask_rows_in_bitset(values: np.ndarray, rows: np.ndarray, start: int, bitset: float) -> int:
    """Test each row's level against `bitset`, an integer-valued float with a bit for each level."""
    levels = take(values, load(rows, start, PARTITION_WIDTH))
    shifts = simd.to_int64(simd.maximum(simd.minimum(levels, 63.0), 0.0))
    return to_bitmask((broadcast(int64(bitset), shifts) >> shifts & 1) > 0)


@inline_kernel
def partition_indices(rows: np.ndarray, start: int, mask: int, out: np.ndarray, index: int) -> int:
    """Write the eight rows from ``rows[start]`` on to ``out[index:]``, those in `mask` first.

    Both parts keep their order. Returns the index in `out` at which the first part ends.

    rows, out : uint32 (>= start + 8,) and (>= index + 8,). They may be the same array.
    """
    values = load(rows, start, PARTITION_WIDTH)
    order = load(_ORDERS, (mask, 0), PARTITION_WIDTH)
    store(out, index, simd.permute(values, order & 7))
    return index + simd.count_bits(mask)


@vectorized_inline_kernel
def copy_indices(source: np.ndarray, out: np.ndarray) -> None:
    """Copy `source`, uint32 (m,), to the start of `out`."""
    for index in range(len(source)):
        out[index] = source[index]


@inline_kernel
def copy_block_codes(block: np.ndarray, lane: int, n_rows: int, codes: np.ndarray) -> None:
    """Copy one column's codes for `n_rows` in-bag rows from a block of span 4.

    block, codes : as in `Splitter` and `Partitioner`.
    """
    in_column, offset = convert(arange(BLOCK_WIDTH) & (GROUP_SIZE - 1), block) == lane, 0
    while offset < n_rows:
        cells = where(in_column, load(block, GROUP_SIZE * offset, BLOCK_WIDTH), 0)
        by_row = _take_first_column(simd.reduce_max_strided(cells, 1, GROUP_SIZE))
        store(codes, offset, convert(by_row, codes))
        offset += BLOCK_WIDTH // GROUP_SIZE


@inline_kernel
def gather_codes(
    ranks: Ranks, partitioner: Partitioner, node: Node, offset: int, stop: int, column: int
) -> None:
    """Fill ``partitioner.codes[offset:stop]``. A missing value gets the cells' maximum."""
    # The search has cached only the in-bag rows of the row-major layout, so a node that is mostly
    # out of bag is read by column.
    layout = select_layout(ranks, node.n_rows if 3 * node.n_rows > stop else 2**62)
    rows, codes, cells, stride = partitioner.rows, partitioner.codes, layout.cells, layout.stride
    byte, mask = layout.offsets[column], ranks.masks[column]
    while offset < stop:
        prefetch_rows(layout, rows, node.start + offset, WIDTH, byte, byte)
        values = gather_cells(cells, load(rows, node.start + offset), stride, (byte,))
        store(codes, offset, convert(mask_codes(values, mask, simd.get_dtype_max(cells)), codes))
        offset += WIDTH


@inline_kernel
def find_adjacent_codes(codes: np.ndarray, n_rows: int, split_code: int) -> tuple[int, int]:
    """Return the highest of ``codes[:n_rows]`` up to `split_code`, and the lowest above it.

    codes : int32 (n + padding,)
    """
    # Relative to this origin, the two codes are the signed maximum and the signed minimum.
    int_max = simd.get_dtype_max(codes)
    origin = broadcast(split_code) - int_max
    high, low, offset = broadcast(-int_max - 1), broadcast(int_max), 0
    while offset < n_rows:
        values, in_range = load(codes, offset) - origin, arange() < n_rows - offset
        high = where(in_range, simd.maximum(high, values), high)
        low = where(in_range, simd.minimum(low, values), low)
        offset += WIDTH
    below = split_code + simd.reduce_max(high) - int_max
    return below, split_code + simd.reduce_min(low) + int_max + 2


@inline_kernel
def find_code_in_range(codes: np.ndarray, start: int, stop: int, low: int, high: int) -> int:
    """Return the first offset from `start` with ``low <= code <= high``, or one >= `stop`.

    codes : int32 (n + padding,)
    """
    while start < stop:
        values = load(codes, start)
        mask = to_bitmask((values >= low) & (values <= high))
        if mask:
            return start + simd.count_trailing_zeros(mask)
        start += WIDTH
    return start


@inline_kernel
def route_levels(partitioner: Partitioner, split: np.ndarray, n_rows: int, n_levels: int) -> None:
    """Replace the levels in ``partitioner.codes[:n_rows]`` by LEFT or RIGHT, unless missing.

    split : uint32, as `Levels.best_split`.
    """
    codes, sides, offset = partitioner.codes, partitioner.level_sides, 0
    stop = uint64(split[0]) + uint64(1)
    if n_levels <= _MAX_BITSET_LEVELS:
        bitset = 0
        for index in range(uint64(1), stop):
            bitset |= RIGHT << split[index]
        while offset < n_rows:
            levels = load(codes, offset)
            bits = (broadcast(bitset) >> (levels & (_MAX_BITSET_LEVELS - 1))) & 1
            store(codes, offset, where(levels < n_levels, bits, levels))
            offset += WIDTH
        return
    for index in range(uint64(1), stop):
        sides[split[index]] = RIGHT
    while offset < n_rows:
        levels = load(codes, offset, PARTITION_WIDTH)
        row_sides = take(sides, simd.minimum(levels, len(sides) - 1))
        store(codes, offset, where(levels < n_levels, row_sides, levels))
        offset += PARTITION_WIDTH
    for index in range(uint64(1), stop):
        sides[split[index]] = LEFT


@inline_kernel
def count_rows_up_to(context: NodeContext, node: Node, codes: np.ndarray, k: int, code: int) -> int:
    """Sum the in-bag counts of the rows of class `k` whose codes are at most `code`.

    codes : int32 (n + padding,), by offset.
    """
    offset, stop, sums = context.edges[k], context.edges[k + 1], broadcast(0)
    while offset < stop:
        mask = (load(codes, offset) <= code) & (arange() < stop - offset)
        weights = load(context.weights, offset) if node.is_weighted else broadcast(1)
        sums = sums + where(mask, weights, 0)
        offset += WIDTH
    return simd.reduce_sum(sums)


@inline_kernel
def partition_rows(
    partitioner: Partitioner, bounds: np.ndarray, node: int, left_child: int, split_code: int
) -> None:
    """Move the node's rows with codes up to `split_code` first, and set the children's bounds.

    The partition is stable, so each child's rows stay in the same segments as the parent's: the
    in-bag rows of each class, then the out-of-bag rows. For ``split_code = 2``::

                     class 0   class 1   out of bag
        rows         0  3  4 |  2  7   |  1  5  6        bounds[node]           0 3 5 8
        codes        5  1  7 |  2  9   |  3  8  0
        left mask    0  1  0    1  0      0  0  1

        rows         3  2  6    .  .      .  .  .        compacted in place
        right_rows   0  4  7    1  5                     then copied after them

        rows         3 | 2 | 6  ||  0  4 | 7 | 1  5      bounds[left_child]     0 1 2 3
                                                         bounds[left_child + 1] 3 5 6 8

    A child's bounds follow from the number of rows sent left before each of the parent's bounds.

    bounds : uint32 (n_nodes + 1, n_classes + 2), as in `Workspace`.
    """
    rows, codes, right_rows = partitioner.rows, partitioner.codes, partitioner.right_rows
    masks, counts, width = partitioner.left_masks, partitioner.left_counts, uint64(PARTITION_WIDTH)
    n_bounds = uint64(bounds.shape[1])
    start, stop = int64(bounds[node, 0]), int64(bounds[node, n_bounds - uint64(1)])
    next_rows = load(rows, stop, PARTITION_WIDTH)  # Full-width stores may overwrite these.
    n_left = offset = 0
    while offset < stop - start:
        in_range = arange(PARTITION_WIDTH) < stop - start - offset
        mask = to_bitmask((load(codes, offset, PARTITION_WIDTH) <= split_code) & in_range)
        masks[uint64(offset) // width], counts[uint64(offset) // width] = mask, n_left
        partition_indices(rows, start + offset, mask ^ _FULL_MASK, right_rows, offset - n_left)
        n_left = partition_indices(rows, start + offset, mask, rows, start + n_left) - start
        offset += PARTITION_WIDTH
    counts[uint64(offset) // width] = n_left
    offset = 0
    while True:
        store(rows, start + n_left + offset, load(right_rows, offset, PARTITION_WIDTH))
        offset += PARTITION_WIDTH
        if offset >= stop - start - n_left:
            break
    store(rows, stop, next_rows)

    for segment in range(n_bounds):
        edge = uint64(bounds[node, segment] - start)
        earlier_lanes = masks[edge // width] & ((1 << (edge % width)) - 1)
        n_before = counts[edge // width] + simd.count_bits(earlier_lanes)
        bounds[left_child, segment] = start + n_before
        bounds[left_child + uint64(1), segment] = start + n_left + int64(edge) - n_before
