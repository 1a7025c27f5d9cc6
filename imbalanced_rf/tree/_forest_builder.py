"""Grows a forest in batches of trees, on threads or on a cluster.

Batches are appended to one buffer as they finish, so the forest is never held in memory twice.
The size of the first trees shows whether the full forest will fit.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..utils._resources import MIN_CHECKED_BYTES, check_memory, get_free_memory, make_memory_error
from ._grower import VoteSums, grow_trees
from ._node_arrays import compute_offsets, make_node_buffer, pack_buffer, unpack_trees
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._predictor import add_vote_sums, sum_votes
from ._random import SYNTHESIS, draw_uniforms
from ._rank_encoding import Ranks, encode_ranks, tile_ranks
from ._sampler import Sampler, group_indices
from ._splitter import TreeParams
from ._tree import LEAF, RECORD, Table, Trees, make_table
from ._workspace import Classes, extend_entropy_table, make_workspace

# From this many cells up, a node's rows are too scattered for the cache long before the leaves.
_LARGE_TABLE_CELLS = 2**22
# With fewer rows times trees, the row-major layout costs more time than it saves.
_MIN_VISITS_BY_ROW = 30_000
# The initial capacities for a tree's nodes and a batch's factor levels. Most trees need far less
# than the worst case, and numpy backs large arrays with 2 MB pages, however little they are used.
_INITIAL_NODES, _INITIAL_LEVELS = 2**17, 2**12

_MIN_TREES_TO_ESTIMATE = 3
_MARGIN = 0.08  # The fraction that is reserved beyond the estimated size of the forest.
_CODE_BYTES = 2  # The minimum for each cell of the table.
_ROW_BYTES = 24  # The minimum for each row in each thread, excluding votes.
_SHRUNK_LEAF_BYTES = 8.5  # A leaf's probability, and its part of `Trees.leaf_ranks`.
_TARGET_MEMORY_FRACTION = 0.8  # Suggested settings leave the rest for the results.
# The leaf count is nearly proportional to the sample size. This exponent overestimates the count
# for a smaller sample.
_LEAF_COUNT_EXPONENT = 0.8

_Parts = dict[int, Trees]  # Batches of trees, by the index of their first tree.


class ForestSpec(NamedTuple):
    """The forest to be grown."""

    params: TreeParams
    sampler: Sampler
    keys: np.ndarray  # uint64 (ntree,)
    reference_class: int  # The class whose votes are not summed.
    # The next two are used only to estimate memory, and to suggest settings that fit.
    has_shrinkage: bool = False  # Whether the leaves will be shrunk.
    fast_sample_size: int = 0  # A tree's sample size with fast=True, or 0 if that is unavailable.
    compute_oob_votes: bool = True  # False saves time, and leaves the out-of-bag votes invalid.


class _Job(NamedTuple):
    """The inputs that are common to all workers."""

    table: Table
    ranks: Ranks
    classes: Classes
    spec: ForestSpec
    is_unsupervised: bool
    partition_oob: bool


def grow_forest(
    x: np.ndarray, n_levels: np.ndarray, y: np.ndarray | None, spec: ForestSpec, workers: Workers
) -> tuple[Trees, VoteSums]:
    """Grow a tree for each key. Returns the trees and their votes, except the reference class's.

    `x` is float64 (p, n), `n_levels` is (p,), and `y` is (n,) class indices. Without `y`, the rows
    are class 0, and each tree separates them from n synthetic rows of class 1, whose columns are
    resampled independently. The sampler must then cover 2n rows.

    Raises ValueError, after a few trees, if the forest will not fit in memory.
    """
    (p, n), n_classes, reference = x.shape, len(spec.params.class_weights), spec.reference_class
    _check_workspace_memory(p, n, n_classes, len(spec.keys), workers)
    by_row = y is not None and n * len(spec.keys) >= _MIN_VISITS_BY_ROW
    table, ranks = encode_ranks(x, n_levels, workers, by_row)
    labels = np.repeat([0, 1], n) if y is None else y
    classes = Classes(*group_indices(labels, n_classes), reference)
    # Each unsupervised tree has its own synthetic rows, and so is a batch of its own.
    cost = np.inf if y is None else max(n * (2 + spec.params.mtry), (n_classes + 1) * n + p) / 4
    batches = split_batches(range(len(spec.keys)), cost, workers)
    # If most of a large table is out of bag, traversing the finished trees is faster than
    # partitioning those rows in the grower, as the predictor keeps a block of rows in the cache.
    is_sparse = y is not None and n * p >= _LARGE_TABLE_CELLS and spec.sampler.is_sparse
    partition_oob = spec.compute_oob_votes and (not is_sparse or workers.on_cluster)
    job = _Job(table, ranks, classes, spec, y is None, partition_oob)
    trees, votes = _dispatch_batches(job, batches, workers)
    del job, ranks
    if spec.compute_oob_votes:
        _complete_votes(table, trees, spec, partition_oob, votes, workers)
    return trees, VoteSums(*(np.ascontiguousarray(sums[..., :n]) for sums in votes))


def _complete_votes(
    table: Table, trees: Trees, spec: ForestSpec, has_oob: bool, votes: VoteSums, workers: Workers
) -> None:
    """Add to `votes` what the grower leaves out. `has_oob` tells whether it summed OOB votes."""
    reference, sampler = spec.reference_class, spec.sampler
    # The grower routes an in-bag row's missing values by a draw that prediction does not repeat.
    needs_traversal = np.zeros(table.x.shape[1], np.bool_)
    for column in np.flatnonzero(table.has_missing):
        needs_traversal |= np.isnan(table.x[column])
    if not has_oob:
        np.subtract(sum_votes(table, trees, reference, workers)[0], votes.in_bag, votes.out_of_bag)
        if sampler.duplicates is not None:  # That difference includes their EXCLUDED trees.
            needs_traversal[sampler.duplicate_sets[0]] = True
    if len(rows := np.flatnonzero(needs_traversal)):
        args = make_table(table.x.take(rows, axis=1), table.n_levels), trees, reference, workers
        if not has_oob:
            votes.out_of_bag[:, rows] = sum_votes(*args, replace(sampler, columns=rows))[0]
        votes.in_bag[:, rows] = sum_votes(*args)[0] - votes.out_of_bag[:, rows]


def _dispatch_batches(job: _Job, batches: list[range], workers: Workers) -> tuple[Trees, VoteSums]:
    """Grow the batches on `workers`, and merge their trees and votes."""
    collector, options = TreeCollector(job.spec), (workers, "Growing trees", len(job.spec.keys))
    if workers.on_cluster:
        # All trees are returned before they are copied, so they may use half of the free memory.
        args = job, get_free_memory() // 2
        results = run_parallel(_grow_remotely, batches, args, *options, portable=True)
        parts = {start: part for by_start, _ in results for start, part in by_start.items()}
        worker_votes = [votes for _, votes in results]
        del results
        for start in sorted(parts):
            collector.add(start, parts.pop(start))
    else:
        worker_votes = run_parallel(_grow_batches, batches, (job, collector.add), *options)
    votes = worker_votes.pop()
    for other in worker_votes:
        add_vote_sums(votes.in_bag, other.in_bag, job.classes.reference)
        add_vote_sums(votes.out_of_bag, other.out_of_bag, job.classes.reference)
        votes.n_out_of_bag[:] += other.n_out_of_bag
    return collector.finalize(), votes


def _grow_remotely(queue: TaskQueue[range], job: _Job, free: int) -> tuple[_Parts, VoteSums]:
    """Grow batches on a cluster worker, for a client that can hold a forest of `free` bytes."""
    parts: _Parts = {}

    def add_trees(start: int, part: Trees) -> None:
        if not parts:
            tree_bytes = (part.records.nbytes + part.lists.nbytes) / len(part.keys)
            _check_forest_memory(job.spec, part, tree_bytes, lambda: free)
        parts[start] = part

    return parts, _grow_batches(queue, job, add_trees)


def _grow_batches(
    queue: TaskQueue[range], job: _Job, emit: Callable[[int, Trees], None]
) -> VoteSums:
    """Grow the batches in `queue`, and pass the trees to `emit` with the index of the first."""
    table, ranks, classes, spec, is_unsupervised, partition_oob = job
    n, n_classes, keys = len(classes.rows), len(spec.params.class_weights), spec.keys
    if is_unsupervised:
        table = make_table(np.tile(table.x, 2), table.n_levels, table.has_missing)
        ranks = tile_ranks(ranks)
    n_nodes, n_levels = min(2 * n, _INITIAL_NODES), _INITIAL_LEVELS
    work, buffer = None, make_node_buffer(0, 0, n_classes, 0)
    in_bag, out_of_bag = np.zeros((2, n_classes, n), np.int64)
    votes = VoteSums(in_bag, out_of_bag, np.zeros(n, np.int32))
    for batch in queue:
        if is_unsupervised:
            _draw_synthetic_rows(table, ranks, keys[batch.start : batch.stop])
        inbag, start = spec.sampler.draw(keys, batch), batch.start
        while start < batch.stop:
            if work is None or len(work.depths) < n_nodes:
                work, splitter = make_workspace(
                    table, ranks, classes, spec.params, partition_oob, n_nodes
                )
            splitter = extend_entropy_table(splitter, inbag)
            if len(buffer.keys) < len(batch) or len(buffer.levels) < n_levels:
                buffer = make_node_buffer(len(batch), n_nodes * len(batch), n_classes, n_levels)
            buffer.keys[: batch.stop - start] = keys[start : batch.stop]
            if n_grown := grow_trees(work, splitter, inbag[start - batch.start :], buffer, votes):
                emit(start, pack_buffer(buffer, n_grown, table.n_levels > 0))
            start += n_grown
            if start < batch.stop:  # A tree exceeded the capacity, and is grown again.
                n_nodes, n_levels = min(2 * n, 16 * n_nodes), 16 * n_levels
        queue.advance(len(batch))
    return votes


def _draw_synthetic_rows(table: Table, ranks: Ranks, key: np.ndarray) -> None:
    """Resample the second half of each column from its first half. `key` is uint64 (1,)."""
    p, n = len(table.x), table.x.shape[1] // 2
    donors = (draw_uniforms(key, SYNTHESIS, p * n).reshape(p, n) * n).astype(np.intp)
    donors += np.arange(p)[:, np.newaxis] * 2 * n  # Indices into the flattened table.
    for array in (table.x, ranks.by_column.cells):
        array[:, n:] = array.take(donors)


class _ByteBuffer:
    """One array of all the trees, as bytes. Reserved capacity uses no memory until written."""

    def __init__(self) -> None:
        self.data, self.size = np.empty(0, np.uint8), 0
        self.n_received = 0  # The bytes of all batches so far, including those not yet appended.
        self.lengths: list[np.ndarray] = []  # For each batch, its trees' numbers of elements.

    def shrink_to_fit(self) -> np.ndarray:
        self.data.resize(self.size, refcheck=False)  # Safe, because no view of it exists.
        return self.data

    def reserve(self, capacity: int) -> None:
        old, self.data = self.shrink_to_fit(), np.empty(capacity, np.uint8)
        self.data[: self.size] = old

    def append(self, array: np.ndarray, starts: np.ndarray) -> None:
        self.data[self.size : self.size + array.nbytes] = array.view(np.uint8)
        self.size += array.nbytes
        self.lengths.append(starts[1:] - starts[:-1])


class TreeCollector:
    """Joins batches from any thread, in any order. Raises ValueError if the forest will not fit."""

    def __init__(self, spec: ForestSpec) -> None:
        self._spec, self._lock = spec, threading.Lock()
        self._pending: _Parts = {}
        self._n_received = self._n_stored = 0
        self._records, self._lists = _ByteBuffer(), _ByteBuffer()

    def add(self, start: int, part: Trees) -> None:
        with self._lock:
            self._pending[start] = self._latest = part
            self._n_received += len(part.keys)
            self._records.n_received += part.records.nbytes
            self._lists.n_received += part.lists.nbytes
            if self._n_received >= min(_MIN_TREES_TO_ESTIMATE, len(self._spec.keys)):
                self._reserve_capacity()
                while self._n_stored in self._pending:
                    part = self._pending.pop(self._n_stored)
                    self._records.append(part.records, part.starts)
                    self._lists.append(part.lists, part.list_starts)
                    self._n_stored += len(part.keys)

    def _reserve_capacity(self) -> None:
        spec, ntree, records, lists = self._spec, len(self._spec.keys), self._records, self._lists
        record_bytes = records.n_received * ntree // self._n_received
        list_bytes = lists.n_received * ntree // self._n_received
        # Reallocation holds the trees twice, so it is done early if it may be needed later.
        early_margin = _MARGIN / 2 if 4 * self._n_received < ntree else 0
        if record_bytes * (1 + early_margin) > len(records.data):
            tree_bytes = (record_bytes + list_bytes) * (1 + _MARGIN) / ntree
            held = len(records.shrink_to_fit()) + lists.size
            _check_forest_memory(spec, self._latest, tree_bytes, lambda: get_free_memory() + held)
            try:
                records.reserve(int(record_bytes * (1 + _MARGIN)))
            except MemoryError:  # A tight limit can be exceeded below MIN_CHECKED_BYTES.
                raise _make_size_error(spec, self._latest, tree_bytes, get_free_memory()) from None
        if list_bytes > len(lists.data):
            lists.reserve(int(list_bytes * (1 + 3 * _MARGIN)))

    def finalize(self) -> Trees:
        return self._latest._replace(
            records=self._records.shrink_to_fit().view(RECORD),
            lists=self._lists.shrink_to_fit(),
            starts=compute_offsets(self._records.lengths),
            list_starts=compute_offsets(self._lists.lengths),
            keys=self._spec.keys.copy(),
        )


def _check_workspace_memory(p: int, n: int, n_classes: int, ntree: int, workers: Workers) -> None:
    """Raise ValueError if the rank codes and workspaces of a (p, n) table cannot fit."""
    n_threads = 1 if workers.on_cluster else min(workers.count, ntree)
    n_bytes = n * (p * _CODE_BYTES + n_threads * (_ROW_BYTES + 16 * (n_classes - 1)))
    hint = "Fit fewer rows or predictors" + (", or lower n_jobs." if n_threads > 1 else ".")
    check_memory(n_bytes, f"Growing trees on {n:,} rows", hint)


def _estimate_forest_bytes(spec: ForestSpec, tree_bytes: float) -> float:
    overhead = _SHRUNK_LEAF_BYTES / RECORD.itemsize if spec.has_shrinkage else 0
    return tree_bytes * len(spec.keys) * (1 + overhead)


def _check_forest_memory(
    spec: ForestSpec, sample: Trees, tree_bytes: float, get_limit: Callable[[], int]
) -> None:
    """Raise ValueError if a forest of trees like `sample` exceeds ``get_limit()`` bytes."""
    required = _estimate_forest_bytes(spec, tree_bytes)
    if required >= MIN_CHECKED_BYTES and required > (free := get_limit()):
        raise _make_size_error(spec, sample, tree_bytes, free)


def _make_size_error(spec: ForestSpec, sample: Trees, tree_bytes: float, free: int) -> ValueError:
    """Make the error for a forest that exceeds `free` bytes, with settings that would fit."""
    required, settings = _estimate_forest_bytes(spec, tree_bytes), []
    fraction = _TARGET_MEMORY_FRACTION * min(free / required, 1)
    if ntree := int(fraction * len(spec.keys)):
        step = 10 ** max(len(str(ntree)) - 2, 0)  # Rounds down to two significant digits.
        settings.append(f"ntree={ntree // step * step}")
    nodes = unpack_trees(sample)
    sizes = np.sort(nodes.counts.sum(axis=1)[nodes.column != LEAF])[::-1]
    n_splits = int(fraction * len(sample.records)) - len(sample.keys)
    if 0 < n_splits < len(sizes):
        size = int(sizes[n_splits])  # Nodes up to this size must be leaves.
        settings.append(f"nodesize={size if spec.params.breiman else size // 2 + 1}")
    if 0 < (spec.fast_sample_size / nodes.counts[0].sum()) ** _LEAF_COUNT_EXPONENT <= fraction:
        settings.append("fast=True")
    hint = f"It would fit with {' or with '.join(settings)}." if settings else "Fit fewer rows."
    return make_memory_error(required, free, f"A forest of {len(spec.keys):,} such trees", hint)
