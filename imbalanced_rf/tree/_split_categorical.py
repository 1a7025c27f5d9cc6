"""Split search on an unordered factor. A candidate split is a subset of the node's levels."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._criterion import (
    GROUP_SIZE,
    NO_SPLIT,
    Candidates,
    find_best_candidate,
    get_class_count,
    make_candidates,
)
from ._feature_block import Node, NodeContext
from ._jit.compiler import inline_kernel
from ._jit.simd import WIDTH, arange, broadcast, get_dtype_max, load, store, where
from ._random import advance_stream, draw_below_at, draw_bits

# The limit for nsplit=0 with more than two classes. It covers every split of ten levels.
_MAX_SUBSETS = 512
_LEVELS_PER_WORD = 30


class Levels(NamedTuple):
    """The scratch arrays of the search. `size` is the maximum number of levels plus 1."""

    present: np.ndarray  # uint32 (size + 1,): the levels that occur in the node.
    counts: np.ndarray  # int32 (n_classes, size), by level: the in-bag class counts.
    is_listed: np.ndarray  # int32 (size,), by level: 1 if in `present`. All 0 between calls.
    subsets: Candidates
    # int32 (n_words * WIDTH,): WIDTH subsets as bitsets over `present`. Subset j has its bits for
    # the first _LEVELS_PER_WORD levels in element j, for the next in element WIDTH + j, and so on.
    bitsets: np.ndarray
    sort_keys: np.ndarray  # float64 (size,), by level.
    in_best_subset: np.ndarray  # bool (size,), indexed as `present`.
    # uint32 (size,): the best split, in the format of `NodeBuffer.levels`: the number of levels
    # sent right, then those levels.
    best_split: np.ndarray


def make_levels(n_levels: int, n_classes: int) -> Levels:
    size = n_levels + 1  # Missing values are counted as one more level.
    subsets = make_candidates(n_classes, n_levels)
    subsets.codes[:] = np.arange(len(subsets.codes))
    return Levels(
        present=np.empty(size + 1, np.uint32),
        counts=np.empty((n_classes, size), np.int32),
        is_listed=np.zeros(size, np.int32),
        subsets=subsets,
        bitsets=np.zeros((size // _LEVELS_PER_WORD + 1) * WIDTH, np.int32),
        sort_keys=np.empty(size),
        in_best_subset=np.empty(size, np.bool_),
        best_split=np.zeros(size, np.uint32),
    )


@inline_kernel
def count_levels_from_candidates(
    context: NodeContext, levels: Levels, candidates: Candidates, lane: int, n_levels: int
) -> int:
    """Fill ``levels.present`` and ``levels.counts``, and return the number of levels present.

    `candidates` holds the cumulative counts up to each level, for the column in `lane`.
    """
    n_present, slot = uint64(0), uint64(lane)
    for level in range(n_levels):
        size = 0
        for k in range(get_class_count(context.criterion)):
            below = candidates.left[k, slot - uint64(GROUP_SIZE)] if level else 0
            levels.counts[k, level] = candidates.left[k, slot] - below
            size += levels.counts[k, level]
        levels.present[n_present] = level
        n_present += uint64(size > 0)
        slot += uint64(GROUP_SIZE)
    return int64(n_present)


@inline_kernel
def count_levels_from_block(
    context: NodeContext,
    block: np.ndarray,
    node: Node,
    levels: Levels,
    span: int,
    lane: int,
    n_levels: int,
) -> int:
    """Do the same as `count_levels_from_candidates`, by a pass over the rows of the block."""
    weights, present, is_listed = context.weights, levels.present, levels.is_listed
    n_listed, missing = uint64(n_levels), min(n_levels, get_dtype_max(block))
    # With fewer rows than levels, it is faster to visit only the levels that the rows have.
    is_sparse = node.n_rows < n_levels
    if is_sparse:
        n_listed = uint64(0)
        for offset in range(uint64(node.n_rows)):
            level = uint64(min(block[offset * uint64(span) + uint64(lane)], missing))
            present[n_listed] = level
            n_listed += uint64(is_listed[level] == 0)
            is_listed[level] = 1
    for k in range(get_class_count(context.criterion)):
        counts = levels.counts[k]
        for index in range(n_listed):
            counts[present[index] if is_sparse else index] = 0
        for offset in range(uint64(context.edges[k]), uint64(context.edges[k + 1])):
            level = uint64(min(block[offset * uint64(span) + uint64(lane)], missing))
            counts[level] += weights[offset] if node.is_weighted else 1

    n_present = uint64(0)
    for index in range(n_listed):
        level = uint64(present[index]) if is_sparse else index
        size = is_listed[level] = 0
        for k in range(get_class_count(context.criterion)):
            size += levels.counts[k, level]
        present[n_present] = level
        n_present += uint64((size > 0) & (level < uint64(n_levels)))
    return int64(n_present)


@inline_kernel
def search_subsets(
    context: NodeContext, levels: Levels, n_present: int, nsplit: int, min_score: float
) -> float:
    """Return the best score. If it exceeds `min_score`, write its split to ``levels.best_split``.

    With nsplit=0 and two classes, the best subset is a prefix of the levels in order of their
    class fraction. Otherwise all subsets are tried if they are few enough, or else a random sample.
    ``levels.subsets.totals`` must be set.
    """
    subsets, size = levels.subsets, 0
    for k in range(get_class_count(context.criterion)):
        size += subsets.totals[k, 0]
    use_prefixes = nsplit == 0 and get_class_count(context.criterion) == 2
    limit = min(nsplit, size) if nsplit else _MAX_SUBSETS
    n_possible = (1 << min(n_present - 1, 62)) - 1
    is_exhaustive = n_present <= _LEVELS_PER_WORD and n_possible <= limit
    n_subsets = n_present - 1 if use_prefixes else n_possible if is_exhaustive else limit

    # `present` may be ordered by class, which must not break ties in an exhaustive search.
    if use_prefixes or is_exhaustive:
        _sort_levels(levels, n_present, use_prefixes)
    best, start = NO_SPLIT, 0
    while start < n_subsets:
        batch_size = n_subsets if use_prefixes else min(n_subsets - start, WIDTH)
        if use_prefixes:
            _count_prefixes(levels, n_present)
        else:
            if is_exhaustive:
                store(levels.bitsets, 0, arange() + (start + 1))
            else:
                _draw_subsets(context.stream, levels.bitsets, n_present, batch_size)
            _count_subsets(context, levels, n_present)
        score, subset = find_best_candidate(context.criterion, subsets, batch_size)
        if score > max(best, min_score):
            for i in range(uint64(n_present)):
                word, bit = i // uint64(_LEVELS_PER_WORD), i % uint64(_LEVELS_PER_WORD)
                bits = levels.bitsets[word * uint64(WIDTH) + uint64(subset & (WIDTH - 1))] >> bit
                levels.in_best_subset[i] = i > uint64(subset) if use_prefixes else bits & 1 != 0
        best = max(best, score)
        start += batch_size
    if best > min_score:
        _write_best_split(context.stream, levels, n_present, use_prefixes)
    return best


@inline_kernel
def _sort_levels(levels: Levels, n_present: int, by_fraction: bool) -> None:
    """Sort ``levels.present`` by the fraction of class 1, or else by level."""
    present, keys = levels.present, levels.sort_keys
    for index in range(n_present):
        level = present[index]
        count_0, count_1 = levels.counts[0, level], levels.counts[1, level]
        keys[level] = count_1 / (count_0 + count_1) if by_fraction else float(level)
    gap = n_present
    while gap > 1:  # Shell sort, because numba's sorts allocate.
        gap = max(gap * 5 // 11, 1)
        for index in range(gap, n_present):
            level, target = present[index], index
            while target >= gap and keys[present[target - gap]] > keys[level]:
                present[target] = present[target - gap]
                target -= gap
            present[target] = level


@inline_kernel
def _count_prefixes(levels: Levels, n_present: int) -> None:
    """Fill in the left counts of each prefix of ``levels.present``."""
    for k in range(2):
        cumulative = 0
        for index in range(n_present):
            cumulative += levels.counts[k, levels.present[index]]
            levels.subsets.left[k, index] = cumulative


@inline_kernel
def _draw_subsets(stream: np.ndarray, bitsets: np.ndarray, n_present: int, n_subsets: int) -> None:
    """Draw subsets uniformly. They exclude the last level, so that each split has one bitset.

    stream : uint64 (1,)
    bitsets : int32 (n_words * WIDTH,), as in `Levels`.
    """
    for word in range((n_present + _LEVELS_PER_WORD - 1) // _LEVELS_PER_WORD):
        n_bits = min(n_present - 1 - word * _LEVELS_PER_WORD, _LEVELS_PER_WORD)
        # With a single word, the empty subset is simple to exclude.
        low = uint64(n_present <= _LEVELS_PER_WORD)
        words, state = broadcast(0), advance_stream(stream, n_subsets)
        for lane in range(n_subsets):
            bits = low + draw_below_at(state, lane, uint64(1 << n_bits) - low)
            words = where(arange() == lane, broadcast(bits), words)
        store(bitsets, word * WIDTH, words)


@inline_kernel
def _count_subsets(context: NodeContext, levels: Levels, n_present: int) -> None:
    """Fill in the left counts of the subsets in ``levels.bitsets``."""
    present, bitsets = levels.present, levels.bitsets
    for k in range(get_class_count(context.criterion)):
        counts, left = levels.counts[k], broadcast(0)
        start = word_offset = 0
        while start < n_present:
            bits = load(bitsets, word_offset)
            for index in range(uint64(start), uint64(min(n_present, start + _LEVELS_PER_WORD))):
                left = left + where((bits & 1) > 0, broadcast(counts[present[index]]), 0)
                bits = bits >> 1
            start, word_offset = start + _LEVELS_PER_WORD, word_offset + WIDTH
        store(levels.subsets.left, (k, 0), left)


@inline_kernel
def _write_best_split(stream: np.ndarray, levels: Levels, n_present: int, by_rows: bool) -> None:
    """Send the smaller side right, so that unlisted levels, which go left, join the larger one.

    A side's size is its number of rows if `by_rows`, or else its number of levels.
    """
    balance = 0
    for index in range(n_present):
        level = levels.present[index]
        weight = levels.counts[0, level] + levels.counts[1, level] if by_rows else 1
        balance += weight * (2 * levels.in_best_subset[index] - 1)
    # A tie is broken at random, because the order of the levels depends on the classes.
    subset_goes_right = 2 * balance < int64(draw_bits(stream) >> uint64(63))
    n_right = uint64(0)
    for index in range(n_present):
        levels.best_split[n_right + uint64(1)] = levels.present[index]
        n_right += uint64(levels.in_best_subset[index] == subset_goes_right)
    levels.best_split[0] = n_right
