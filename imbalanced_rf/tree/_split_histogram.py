"""Exhaustive split search in a large node: bins the rows, and sorts only a few of the bins.

For a split inside a bin, the two left class counts lie in the rectangle spanned by the counts at
the bin's edges. Every criterion is convex, so the split scores at most as much as the best corner.
A bin is skipped if its corners score below the best edge of any column. With more than two
classes this bound is not used.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._criterion import (
    GROUP_SIZE,
    Candidates,
    find_best_candidate,
    get_class_count,
    make_candidates,
    score_candidates,
)
from ._feature_block import (
    BLOCK_WIDTH,
    ColumnGroup,
    Node,
    NodeContext,
    reduce_min_by_column,
    tile_to_slots,
)
from ._jit import simd
from ._jit.compiler import inline_kernel
from ._jit.simd import WIDTH, Vector, arange, broadcast, load, maximum, minimum, store, where

_MAX_BITS = 10  # Of a radix sort digit, and of a bin index.
_MAX_BINS = 2**_MAX_BITS
_ROWS_PER_BIN = 16
# Bin 0 is empty, isolating the mode adds two bins, and missing values take one more.
_EXTRA_BINS = 4
MAX_BIN_EDGES = _MAX_BINS + _EXTRA_BINS
# From the high bits to the low, a sort key holds a row's code, its bin and its offset.
_CODE_SHIFT, _BIN_SHIFT = np.uint64(37), np.uint64(26)
_BIN_MASK, _OFFSET_MASK = np.uint64(2**11 - 1), np.uint64(2**26 - 1)


class Histogram(NamedTuple):
    """The scratch arrays of the binned search."""

    # The splits at the bins' upper edges. Bin b of column c has the slot ``GROUP_SIZE * b + c``.
    bins: Candidates
    slots: np.ndarray  # uint16 (GROUP_SIZE * n + padding,): the slot of each cell of the block.
    is_candidate_bin: np.ndarray  # int32 (n_slots,): 1 if the best split may be inside the bin.
    keys: np.ndarray  # uint64 (2, n + 1): the two buffers of the radix sort.
    buckets: np.ndarray  # uint32 (_MAX_BINS,): the radix sort's count or position for each digit.
    inner: Candidates  # The splits inside the candidate bins of one column.


def make_histogram(n_rows: int, bins: Candidates) -> Histogram:
    """Allocate a histogram. `bins` must have MAX_BIN_EDGES slots for each column of a group."""
    return Histogram(
        bins=bins,
        slots=np.empty(GROUP_SIZE * n_rows + WIDTH, np.uint16),
        is_candidate_bin=np.zeros_like(bins.codes),
        keys=np.empty((2, n_rows + 1), np.uint64),
        buckets=np.empty(_MAX_BINS, np.uint32),
        inner=make_candidates(len(bins.left), n_rows),
    )


@inline_kernel
def bin_block(
    context: NodeContext,
    block: np.ndarray,
    node: Node,
    group: ColumnGroup,
    hist: Histogram,
    max_codes: Vector,
    modes: Vector,
) -> int:
    """Fill ``hist.bins`` and ``hist.slots``, and return the number of slots used.

    Bins are code intervals of equal width, a power of two. The mode has its own bin, because it
    may hold most of the rows.

    max_codes : each column's maximum code, from `fill_block`.
    modes : int32 x GROUP_SIZE, each column's most frequent code.
    """
    bins, slots = hist.bins, hist.slots
    n_cells, min_codes = node.n_rows * group.span, max_codes
    for cell in range(0, n_cells, BLOCK_WIDTH):
        min_codes = minimum(min_codes, load(block, cell, BLOCK_WIDTH))
    low = simd.convert(tile_to_slots(reduce_min_by_column(min_codes, group)), modes)
    high = simd.convert(tile_to_slots(max_codes), modes)
    mode = minimum(maximum(tile_to_slots(modes), low), high)
    n_bins, shift = min(max(node.n_rows // _ROWS_PER_BIN, 2), _MAX_BINS), broadcast(0)
    for power in range(4, -1, -1):  # Binary search for the lowest shift that fits `n_bins`.
        trial = shift + (1 << power)
        shift = where((high - low) >> (trial - 1) >= n_bins, trial, shift)
    missing_bin = simd.reduce_max((high - low) >> shift) + _EXTRA_BINS
    n_slots = GROUP_SIZE * missing_bin

    for cell in range(0, n_cells, WIDTH):
        codes = simd.convert(load(block, cell), modes)
        bin_ = ((codes - low) >> shift) + 1
        bin_ = where(codes > mode, bin_ + 2, where(codes == mode, bin_ + 1, bin_))
        bin_ = where(codes < simd.get_dtype_max(block), bin_, missing_bin)
        store(slots, cell, simd.convert(bin_ * GROUP_SIZE + (arange() & (group.span - 1)), slots))
    for slot in range(0, n_slots, WIDTH):
        bin_ = (arange() + slot) / GROUP_SIZE
        regular_edges = low + (bin_ << shift) - 1  # Above the mode, they apply two bins later.
        mode_edges = where(bin_ > ((mode - low) >> shift) + 1, mode, mode - 1)
        edges = maximum(minimum(regular_edges, mode_edges), regular_edges - (broadcast(2) << shift))
        store(bins.codes, slot, minimum(edges, high))
    for k in range(get_class_count(context.criterion)):
        _count_bins(context, node, group.span, hist, k, n_slots)
    return n_slots


@inline_kernel
def _count_bins(
    context: NodeContext, node: Node, span: int, hist: Histogram, k: int, n_slots: int
) -> None:
    """Fill in the cumulative and total counts of class `k` in ``hist.bins``."""
    left, slots, weights = hist.bins.left[k], hist.slots, context.weights
    for slot in range(0, n_slots, WIDTH):
        store(left, slot, broadcast(0))
    for offset in range(uint64(context.edges[k]), uint64(context.edges[k + 1])):
        weight, cell = weights[offset] if node.is_weighted else 1, offset * uint64(span)
        left[slots[cell]] += weight
        left[slots[cell + uint64(1)]] += weight
        if span == GROUP_SIZE:
            left[slots[cell + uint64(2)]] += weight
            left[slots[cell + uint64(3)]] += weight
    cumulative = load(left, 0, GROUP_SIZE)
    for slot in range(GROUP_SIZE, n_slots, GROUP_SIZE):
        cumulative = cumulative + load(left, slot, GROUP_SIZE)
        store(left, slot, cumulative)
    store(hist.bins.totals, (k, 0), tile_to_slots(cumulative))


@inline_kernel
def mark_candidate_bins(
    context: NodeContext, node: Node, hist: Histogram, n_slots: int, min_score: float
) -> int:
    """Mark the bins in which a split may reach `min_score`. Returns a bit mask of their columns."""
    criterion, bins = context.criterion, hist.bins
    min_score -= 1e-12 * (abs(min_score) + node.size)  # A tolerance for rounding errors.
    mask = 0
    for slot in range(GROUP_SIZE, n_slots, WIDTH):
        previous = slot - GROUP_SIZE
        marked = load(bins.codes, slot) - load(bins.codes, previous) > 1
        if get_class_count(criterion) == 2:  # Score the two corners that are not bin edges.
            corner_a = score_candidates(criterion, bins, previous, GROUP_SIZE, n_slots - GROUP_SIZE)
            corner_b = score_candidates(criterion, bins, slot, -GROUP_SIZE, n_slots)
            marked = marked & (maximum(corner_a, corner_b) >= min_score)
        flags = where(marked & (arange() < n_slots - slot), broadcast(1), 0)
        store(hist.is_candidate_bin, slot, flags)
        mask |= simd.to_bitmask(marked)
    store(hist.is_candidate_bin, n_slots, broadcast(0))  # The bin of missing values.
    mask |= mask >> 2 * GROUP_SIZE
    return mask | mask >> GROUP_SIZE


@inline_kernel
def search_candidate_bins(
    context: NodeContext, block: np.ndarray, node: Node, hist: Histogram, span: int, lane: int
) -> tuple[float, int]:
    """Return the best score and split code inside the candidate bins of the column in `lane`."""
    slots, is_candidate = hist.slots, hist.is_candidate_bin
    keys, n_keys = hist.keys[0], uint64(0)
    for offset in range(uint64(node.n_rows)):
        keys[n_keys] = offset
        n_keys += uint64(is_candidate[slots[offset * uint64(span) + uint64(lane)]])
    low, high = simd.get_dtype_max(block), 0
    for index in range(n_keys):
        cell = keys[index] * uint64(span) + uint64(lane)
        code = block[cell]
        keys[index] |= uint64(code) << _CODE_SHIFT | uint64(slots[cell] // GROUP_SIZE) << _BIN_SHIFT
        low, high = min(low, code), max(high, code)
    keys = hist.keys[_sort_keys(hist, n_keys, low, high)]
    keys[n_keys] = ~uint64(0)  # A sentinel, whose code differs from the last key's.

    inner, n_splits = hist.inner, uint64(0)
    codes, weights = inner.codes, context.weights
    for k in range(get_class_count(context.criterion)):
        left, bin_left = inner.left[k], hist.bins.left[k]
        start, n_rows = uint64(context.edges[k]), uint64(context.edges[k + 1] - context.edges[k])
        n_splits, last_bin, count = uint64(0), uint64(0), 0
        for index in range(n_keys):
            key = keys[index]
            bin_, offset = key >> _BIN_SHIFT & _BIN_MASK, key & _OFFSET_MASK
            below_bin = bin_left[bin_ * uint64(GROUP_SIZE) + uint64(lane - GROUP_SIZE)]
            # The unsigned comparison tests both ends of the class's offsets.
            weight = (weights[offset] if node.is_weighted else 1) * (offset - start < n_rows)
            count, last_bin = (count if bin_ == last_bin else below_bin) + weight, bin_
            left[n_splits], codes[n_splits] = count, key >> _CODE_SHIFT
            n_splits += uint64(key >> _CODE_SHIFT != keys[index + uint64(1)] >> _CODE_SHIFT)
        store(inner.totals, (k, 0), broadcast(hist.bins.totals[k, lane]))
    return find_best_candidate(context.criterion, inner, int64(n_splits))


@inline_kernel
def _count_index_bits(n_values: int) -> int:
    n_bits = 1
    while 1 << n_bits < n_values:
        n_bits += 1
    return n_bits


@inline_kernel
def _sort_keys(hist: Histogram, n_keys: int, low: int, high: int) -> int:
    """Radix-sort ``hist.keys[0]`` by code, from `low` to `high`, with about `n_keys` buckets.

    Returns the row of ``hist.keys`` that holds the result.
    """
    code_bits = _count_index_bits(high - low + 1)
    max_bits = min(_count_index_bits(int64(n_keys)) + 1, _MAX_BITS)
    n_passes = (code_bits + max_bits - 1) // max_bits
    digit_bits = (code_bits + n_passes - 1) // n_passes
    buckets, digit_mask = hist.buckets, uint64((1 << digit_bits) - 1)
    base = uint64(low) << _CODE_SHIFT
    for digit in range(n_passes):
        source, target = hist.keys[digit & 1], hist.keys[1 - (digit & 1)]
        shift = _CODE_SHIFT + uint64(digit * digit_bits)
        for bucket in range(1 << digit_bits):
            buckets[bucket] = 0
        for index in range(n_keys):
            buckets[(source[index] - base) >> shift & digit_mask] += 1
        total = uint64(0)
        for bucket in range(1 << digit_bits):
            buckets[bucket], total = total, total + buckets[bucket]
        for index in range(n_keys):
            key_digit = (source[index] - base) >> shift & digit_mask
            target[buckets[key_digit]] = source[index]
            buckets[key_digit] += 1
    return n_passes & 1
