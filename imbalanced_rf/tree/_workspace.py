"""The grower's inputs and scratch arrays. Each thread has its own `Workspace` and `Splitter`."""

from typing import NamedTuple

import numpy as np

from ._column_sampler import ColumnSampler, make_column_sampler
from ._criterion import ENTROPY, GROUP_SIZE, Criterion, make_candidates
from ._feature_block import BLOCK_WIDTH, NodeContext
from ._jit.simd import WIDTH
from ._jit.subroutine import link_subroutine
from ._partitioner import Partitioner, make_partitioner
from ._rank_encoding import Ranks
from ._split_categorical import Levels, make_levels
from ._split_histogram import MAX_BIN_EDGES, make_histogram
from ._split_numerical import HASH_CHUNK_SIZE, SPLITS_PER_PASS
from ._splitter import Splitter, TreeParams, search_bins, search_factor
from ._tree import Table

# Up to this many levels, counting a split after each level is faster than counting row by row.
_MAX_COUNTED_LEVELS = 2 * SPLITS_PER_PASS


class Classes(NamedTuple):
    """The training rows, grouped by class."""

    rows: np.ndarray  # uint32 (n,): the rows of each class in turn, in ascending order.
    starts: np.ndarray  # int64 (n_classes + 1,): class k has ``rows[starts[k]:starts[k + 1]]``.
    reference: int  # The most frequent class, whose votes are not summed.


class Workspace(NamedTuple):
    """The state of the tree being grown. Nodes are numbered from its root."""

    # The first five fields are shared with the `Splitter`.
    table: Table
    params: TreeParams
    columns: ColumnSampler
    context: NodeContext
    levels: Levels
    partitioner: Partitioner
    classes: Classes
    partition_oob: bool  # Whether out-of-bag rows are partitioned too. If not, they get no votes.
    missing_code: int  # The code of a missing value in ``partitioner.codes``.
    # uint32 (n_nodes + 1, n_classes + 2): the index in ``partitioner.rows`` at which each class of
    # a node starts, then the start and stop of its out-of-bag rows. The last row is for the full
    # table, from which the root is partitioned.
    bounds: np.ndarray
    counts: np.ndarray  # int32 (n_nodes, n_classes): the in-bag class counts.
    depths: np.ndarray  # int32 (n_nodes,)
    n_usable: np.ndarray  # int32 (n_nodes,): the node draws from ``columns.order[:n_usable]``.
    pending: np.ndarray  # uint32 (n_nodes,): the stack or queue of impure nodes to be split.
    split_rows: np.ndarray  # uint32 (n_nodes,): an in-bag row with the highest value sent left.
    # uint32 (n_nodes,): the lists of nodes that `_finalize_tree` visits.
    split_nodes: np.ndarray
    voting_leaves: np.ndarray


def make_workspace(
    table: Table, ranks: Ranks, classes: Classes, params: TreeParams, oob: bool, n_nodes: int
) -> tuple[Workspace, Splitter]:
    """Allocate a workspace for trees of up to `n_nodes` nodes. `oob` sets `partition_oob`."""
    n_classes = len(params.class_weights)
    partitioner = make_partitioner(table.x.shape[1], int(table.n_levels.max()))
    splitter = _make_splitter(table, ranks, params, partitioner.rows)
    work = Workspace(
        table=table,
        params=params,
        columns=splitter.columns,
        context=splitter.context,
        levels=splitter.levels,
        partitioner=partitioner,
        classes=classes,
        partition_oob=oob,
        missing_code=np.iinfo(ranks.masks.dtype).max,
        bounds=np.empty((n_nodes + 1, n_classes + 2), np.uint32),
        counts=np.empty((n_nodes, n_classes), np.int32),
        depths=np.empty(n_nodes, np.int32),
        n_usable=np.empty(n_nodes, np.int32),
        pending=np.empty(n_nodes, np.uint32),
        split_rows=np.zeros(n_nodes, np.uint32),
        split_nodes=np.empty(n_nodes, np.uint32),
        voting_leaves=np.empty(n_nodes, np.uint32),
    )
    return work, splitter


def _make_splitter(table: Table, ranks: Ranks, params: TreeParams, rows: np.ndarray) -> Splitter:
    (p, n), n_levels, nsplit = table.x.shape, table.n_levels, params.nsplit
    n_classes, code_dtype = len(params.class_weights), ranks.masks.dtype
    rule, use_gain = params.split_rule, bool(table.has_missing.any())
    context = NodeContext(
        criterion=Criterion(rule, use_gain, params.class_weights, np.empty(0)),
        stream=np.empty(1, np.uint64),
        rows=rows,
        edges=np.zeros(n_classes + 1, np.int64),
        class_counts=np.empty(n_classes, np.int32),
        weights=np.zeros(n + WIDTH, np.int32),
    )
    max_splits = min(2 * nsplit + 2, int(ranks.n_codes.max())) if nsplit else MAX_BIN_EDGES
    candidates = make_candidates(n_classes, GROUP_SIZE * max(max_splits, _MAX_COUNTED_LEVELS))
    splitter = Splitter(
        is_binary=(True,) if n_classes == 2 else (),
        table=table,
        ranks=ranks,
        params=params,
        n_splits=np.where(n_levels > 2, 0, ranks.n_codes - 1).clip(0).astype(np.int32),
        n_counted_levels=np.where(n_levels > _MAX_COUNTED_LEVELS, 0, n_levels).astype(np.int32),
        columns=make_column_sampler(p, params.column_weights, params.always_split),
        context=context,
        candidates=candidates,
        block=np.zeros(GROUP_SIZE * n + 2 * BLOCK_WIDTH, code_dtype),
        hashes=np.empty(HASH_CHUNK_SIZE + len(candidates.codes), code_dtype),
        best_scores=np.empty(WIDTH),
        best_codes=np.empty(WIDTH, np.int32),
        histogram=make_histogram(0 if nsplit else n, candidates),
        levels=make_levels(int(n_levels.max()), n_classes),
    )
    splitter = splitter if nsplit else link_subroutine(search_bins, splitter)
    return link_subroutine(search_factor, splitter) if n_levels.any() else splitter


def extend_entropy_table(splitter: Splitter, inbag: np.ndarray) -> Splitter:
    """Return a splitter whose `Criterion.x_log_x` covers the samples `inbag`, (n_trees, n)."""
    context = splitter.context
    if context.criterion.rule != ENTROPY:
        return splitter
    max_size = inbag.clip(0).sum(axis=1).max()
    if max_size < len(context.criterion.x_log_x):
        return splitter
    counts = np.arange(2 * max_size)
    criterion = context.criterion._replace(x_log_x=counts * np.log(np.maximum(counts, 1)))
    return splitter._replace(context=context._replace(criterion=criterion))
