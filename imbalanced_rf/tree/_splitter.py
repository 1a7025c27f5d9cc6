"""Finds the split of one node: draws columns, and compares their best splits."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._column_sampler import ColumnSampler, draw_columns, remove_constant_columns
from ._criterion import (
    GROUP_SIZE,
    NO_SPLIT,
    RANDOM,
    Candidates,
    compute_max_score,
    define_is_binary,
    find_best_per_column,
    get_class_count,
)
from ._feature_block import ColumnGroup, Node, NodeContext, fill_block, make_group
from ._jit.compiler import inline_kernel
from ._jit.gather import take
from ._jit.simd import broadcast, reduce_max, store
from ._jit.subroutine import UNLINKED, subroutine
from ._rank_encoding import Ranks
from ._split_categorical import (
    Levels,
    count_levels_from_block,
    count_levels_from_candidates,
    search_subsets,
)
from ._split_histogram import Histogram, bin_block, mark_candidate_bins, search_candidate_bins
from ._split_numerical import (
    count_candidates,
    draw_split_codes,
    list_all_codes,
    list_boundary_codes,
)
from ._tree import LEAF, Table

# Up to this many splits, counting each one is faster than binning the rows. Binning has a fixed
# cost that only a large node amortises, and with more than two classes it seldom avoids the sort.
_MAX_SPLITS_SMALL_NODE, _MAX_SPLITS_LARGE_NODE, _MAX_SPLITS_MULTICLASS = 72, 24, 240
_LARGE_NODE_ROWS = 400


class TreeParams(NamedTuple):
    """The hyperparameters of a tree."""

    split_rule: int  # A value of SPLIT_RULES.
    mtry: int
    nsplit: int  # 0 tries every split.
    min_node_size: int  # A node with fewer in-bag rows, including repeats, is a leaf.
    min_distinct_rows: int  # A node with fewer distinct in-bag rows is a leaf.
    max_depth: int
    max_leaves: int  # 0 for no limit.
    # Whether to follow randomForest: split values are midpoints, each leaf votes for one class,
    # and a column that is constant in a node can still be drawn in its descendants.
    breiman: bool
    class_weights: np.ndarray  # float64 (n_classes,)
    column_weights: np.ndarray  # float64 (p,), at most 1. Empty if all are equal.
    # int64 (<= p,): distinct columns that every node tries, after `mtry` drawn from the others.
    always_split: np.ndarray


class Splitter(NamedTuple):
    """The search's inputs and scratch arrays.

    Its numba type depends on the code width and on `is_binary`, so a function that takes it is
    compiled again for each. Other functions take only the fields that they read.
    """

    is_binary: tuple[bool, ...]  # One element for two classes, otherwise empty.
    table: Table
    ranks: Ranks
    params: TreeParams
    # int32 (p,): the number of split codes in the full table. 0 for a factor of over two levels.
    n_splits: np.ndarray
    # int32 (p,): the number of levels of a factor that `count_candidates` counts, or 0.
    n_counted_levels: np.ndarray
    columns: ColumnSampler
    context: NodeContext
    candidates: Candidates  # The same arrays as ``histogram.bins``.
    block: np.ndarray  # The feature block. See `_feature_block`.
    hashes: np.ndarray  # The scratch array of `draw_split_codes`.
    best_scores: np.ndarray  # float64 (WIDTH,): the best score of each column of the group.
    best_codes: np.ndarray  # int32 (WIDTH,): the split codes with those scores.
    histogram: Histogram
    levels: Levels
    search_bins: int = UNLINKED  # The subroutine's address, if nsplit=0.
    search_factor: int = UNLINKED  # The subroutine's address, if there are unordered factors.


class Split(NamedTuple):
    """The result of the search. A factor's subset is in ``Levels.best_split``."""

    column: int  # LEAF if there is no valid split.
    code: int  # Rows with codes up to this go left. It need not occur in the node.
    lane: int  # The column's lane in the block, or negative unless a block of span 4 still has it.
    n_usable: int  # The children draw from ``ColumnSampler.order[:n_usable]``.


@inline_kernel
def find_split(splitter: Splitter, node: Node, n_usable: int) -> Split:
    """Find the best split on columns drawn from ``ColumnSampler.order[:n_usable]``."""
    params, columns, drawn = splitter.params, splitter.columns, splitter.columns.drawn
    best, best_column, best_code, best_index = NO_SPLIT, LEAF, 0, 0
    initial_usable, n_remaining = n_usable, params.mtry
    max_score = compute_max_score(splitter.context.criterion, splitter.context.class_counts)
    while True:
        # The random rule takes the first column that has a valid split. Other rules loop once.
        n_random = min(1 if params.split_rule == RANDOM else n_remaining, n_usable)
        n_drawn, n_constant = draw_columns(columns, splitter.context.stream, n_random, n_usable), 0
        start = 0
        while start < n_drawn and best < max_score:
            group = make_group(drawn, start, n_drawn)
            counted = _search_group(splitter, node, group, best)
            for lane in range(group.n_columns):
                index = uint64(start) + uint64(lane)
                column = drawn[index]
                score, n_levels = splitter.best_scores[lane], splitter.table.n_levels[column]
                if n_levels > 2 or (n_levels > 0 and score > best):
                    score = search_factor(splitter, node, group, lane, counted, best)
                is_better = score > best
                best_column, best = column if is_better else best_column, max(best, score)
                best_index = start + lane if is_better else best_index
                best_code = splitter.best_codes[lane] if is_better else best_code
                columns.is_constant[index] = score == NO_SPLIT
                n_constant += score == NO_SPLIT
            start += GROUP_SIZE
        if n_constant and start >= n_drawn:  # The search did not stop early.
            n_usable = remove_constant_columns(columns, n_random, n_usable)
        n_remaining -= n_random
        if best_column != LEAF or min(n_remaining, n_usable) == 0:
            last_start = start - GROUP_SIZE  # The block still holds this group.
            best_lane = best_index - last_start if n_drawn - last_start > 2 else -1
            n_usable = initial_usable if params.breiman else n_usable
            return Split(best_column, best_code, best_lane, n_usable)


@inline_kernel
def _get_group_max(values: np.ndarray, group: ColumnGroup) -> int:
    """Return the maximum of `values`, of shape (p,), over the group's columns."""
    a, b, c, d = group.columns
    return max(max(values[a], values[b]), max(values[c], values[d]))


@inline_kernel
def _search_group(splitter: Splitter, node: Node, group: ColumnGroup, min_score: float) -> bool:
    """Write each column's best numerical split to `best_scores` and `best_codes`.

    A column that cannot reach `min_score`, or the score of another column in the group, may get
    a suboptimal split. Returns True if `count_candidates` ran, and False if the rows were binned.
    """
    context, nsplit, candidates = splitter.context, splitter.params.nsplit, splitter.candidates
    block, codes = splitter.block, candidates.codes
    n_splits = _get_group_max(splitter.n_splits, group)
    has_missing = _get_group_max(splitter.table.has_missing, group)
    is_sampled = 0 < nsplit < min(n_splits, node.n_rows - 1)
    # With missing values no class is skipped, as it may contain all the non-missing rows.
    majority, n_majority = -1, 0
    for k in range(0 if is_sampled or has_missing else get_class_count(context.criterion)):
        n_rows = context.edges[k + 1] - context.edges[k]
        majority, n_majority = k if n_rows > n_majority else majority, max(n_majority, n_rows)
    n_boundaries = 2 * (node.n_rows - n_majority)
    limit = _MAX_SPLITS_SMALL_NODE if node.n_rows < _LARGE_NODE_ROWS else _MAX_SPLITS_LARGE_NODE
    limit = _MAX_SPLITS_MULTICLASS if get_class_count(context.criterion) > 2 else limit
    if nsplit == 0 and min(n_splits, n_boundaries) > limit:
        search_bins(splitter, node, group, min_score)
        return False

    max_codes = fill_block(splitter.ranks, context.rows, node, group, block)
    if is_sampled:
        n_splits = nsplit
        draw_split_codes(
            context.stream, block, node, group, max_codes, nsplit, codes, splitter.hashes
        )
    elif n_splits <= n_boundaries:
        list_all_codes(n_splits, codes)
    else:
        n_splits = list_boundary_codes(context, block, group.span, majority, codes)
    n_levels = take(splitter.n_counted_levels, group.columns)
    n_counted = max(n_splits, _get_group_max(splitter.n_counted_levels, group))
    count_candidates(context, block, node, group.span, candidates, n_counted, n_levels, has_missing)
    _store_best_splits(splitter, GROUP_SIZE * n_splits)
    return True


@inline_kernel
def _store_best_splits(splitter: Splitter, n_slots: int) -> float:
    """Score ``splitter.candidates``, store each column's best, and return the maximum score."""
    scores, codes = find_best_per_column(splitter.context.criterion, splitter.candidates, n_slots)
    store(splitter.best_scores, 0, scores)
    store(splitter.best_codes, 0, codes)
    return reduce_max(scores)


@subroutine
def search_bins(splitter: Splitter, node: Node, group: ColumnGroup, min_score: float) -> None:
    """Score the bin edges, and then the splits inside the bins that may score as high."""
    define_is_binary(splitter.is_binary)
    context, block, hist = splitter.context, splitter.block, splitter.histogram
    max_codes = fill_block(splitter.ranks, context.rows, node, group, block)
    modes = take(splitter.ranks.modes, group.columns)
    n_slots = bin_block(context, block, node, group, hist, max_codes, modes)
    min_score = max(min_score, _store_best_splits(splitter, n_slots))
    column_mask = mark_candidate_bins(context, node, hist, n_slots, min_score)
    for lane in range(group.n_columns):
        if column_mask >> lane & 1 and not splitter.table.n_levels[group.columns[lane]]:
            score, code = search_candidate_bins(context, block, node, hist, group.span, lane)
            edge_score = splitter.best_scores[lane]
            if score > edge_score or (score == edge_score and code < splitter.best_codes[lane]):
                splitter.best_scores[lane], splitter.best_codes[lane] = score, code


@subroutine
def search_factor(
    splitter: Splitter,
    node: Node,
    group: ColumnGroup,
    lane: int,
    is_counted: bool,
    min_score: float,
) -> float:
    """Search the subsets of the levels of the factor in `lane`, and return the best score."""
    define_is_binary(splitter.is_binary)
    context, levels, candidates = splitter.context, splitter.levels, splitter.candidates
    column = group.columns[lane]
    n_levels = int64(splitter.table.n_levels[column])
    if is_counted and splitter.n_counted_levels[column]:
        n_present = count_levels_from_candidates(context, levels, candidates, lane, n_levels)
    else:
        n_present = count_levels_from_block(
            context, splitter.block, node, levels, group.span, lane, n_levels
        )
    if n_present < 2:
        return NO_SPLIT
    for k in range(get_class_count(context.criterion)):
        store(levels.subsets.totals, (k, 0), broadcast(candidates.totals[k, lane]))
    return search_subsets(context, levels, n_present, splitter.params.nsplit, min_score)
