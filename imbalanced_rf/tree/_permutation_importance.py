"""Scores blocks of trees, for permutation importance and for the error curve.

A target is a set of columns that are perturbed together. Only the rows whose path has a split on
one of those columns traverse the tree again, and only from the highest such split.
"""

from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._decision import Decision, add_loss, compute_errors, compute_proba
from ._jit.compiler import inline_kernel, tree_kernel, vectorized_inline_kernel
from ._jit.simd import WIDTH, count_trailing_zeros, load, to_bitmask
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._partitioner import copy_indices
from ._predictor import (
    PERMUTE,
    UNPERTURBED,
    Traversal,
    add_votes,
    draw_inbag,
    make_traversal,
    select_rows,
    traverse_tree,
)
from ._random import PERTURBATION, derive_key, draw_below
from ._sampler import Sampler
from ._tree import Table, Trees, get_left_child, get_link, get_split

_NO_NODE = -1
_FULL_MASK = 2**WIDTH - 1
# Blocks are summed in chunks that do not depend on the workers, so that rounding does not either.
_MAX_CHUNKS = 16
_MIN_CHUNK_ROWS = 100_000  # Summed over the chunk's trees.
_MAX_DELTA_BYTES = 2**26  # Limits `_Block.deltas`, and so the number of targets in a group.

_Item = tuple[range, range]  # A chunk of trees and a group of targets.
_Sums = tuple[np.ndarray, np.ndarray, np.ndarray]  # The first three fields of `ErrorIncreases`.


class Scoring(NamedTuple):
    """How a block of trees is scored."""

    y: np.ndarray  # int32 (n,)
    decision: Decision
    metric: int
    block_size: int
    cumulative: bool = False  # Whether a block includes all earlier trees, as in an error curve.


class ErrorIncreases(NamedTuple):
    """Each target's increase in error, overall and then by class, summed over blocks."""

    sums: np.ndarray  # float64 (targets, 1 + classes)
    squares: np.ndarray  # float64 (targets, 1 + classes): the sums of the squared increases.
    n_blocks: np.ndarray  # float64 (1 + classes,): the blocks in which the error is defined.
    by_row: np.ndarray  # float64 (all targets, n), or empty: the increase in each row's loss.


class _Targets(NamedTuple):
    starts: np.ndarray  # int64 (all targets + 1,): each target's offset in `columns`, then the end.
    columns: np.ndarray  # int64
    group: np.ndarray  # int64 (targets,): the indices of the targets that are being scored.


class _Job(NamedTuple):
    """The input that all tasks share."""

    table: Table
    trees: Trees
    sampler: Sampler | None
    scoring: Scoring
    targets: _Targets
    perturbation: int = UNPERTURBED
    max_group_size: int = 0
    by_row: bool = False


class _Workspace(NamedTuple):
    """The workspace for one tree."""

    baseline: Traversal
    perturbed: Traversal
    votes: np.ndarray  # int64 (classes, n): the tree's unperturbed votes.
    reference_class: int
    donors: np.ndarray  # uint32 (n,): the rows whose values are being permuted.
    stream: np.ndarray  # uint64 (1,)
    first_split: np.ndarray  # int64 (p,): the head of a linked list of a column's visited splits.
    next_split: np.ndarray  # int64 (nodes,): the links of those lists.
    parent: np.ndarray  # int64 (nodes,)
    column: np.ndarray  # int64 (nodes,): the column of each visited split.
    subtrees: np.ndarray  # int64 (nodes,): the highest splits on the current target.


class _Block(NamedTuple):
    """The votes of the current block of trees, and the workspace to score them."""

    sums: np.ndarray  # int64 (classes, n)
    n_trees: np.ndarray  # int32 (n,)
    deltas: np.ndarray  # int64 (targets, classes, n + WIDTH): perturbed minus unperturbed votes.
    has_deltas: np.ndarray  # bool (targets,)
    scratch: np.ndarray  # float64 (4, classes)
    errors: np.ndarray  # float64 (2, 1 + classes): unperturbed and perturbed.
    curve: np.ndarray  # float64 (blocks, 1 + classes): each block's error. Empty with targets.


def compute_error_increases(
    table: Table,
    trees: Trees,
    sampler: Sampler | None,
    scoring: Scoring,
    column_sets: Sequence[Sequence[int]],
    perturbation: int,
    by_row: bool,
    workers: Workers,
) -> ErrorIncreases:
    """Perturb each of `column_sets` in turn. Without `sampler`, every row counts as out of bag."""
    n_targets, n = len(column_sets), len(scoring.y)
    n_blocks = len(trees.keys) // scoring.block_size
    n_chunks = min(n_blocks, _MAX_CHUNKS, 1 + len(trees.keys) * n // _MIN_CHUNK_ROWS)
    edges = [n_blocks * chunk // n_chunks * scoring.block_size for chunk in range(n_chunks + 1)]
    max_size = max(1, _MAX_DELTA_BYTES // (8 * trees.n_classes * n))
    multiple = workers.count if n_chunks < 2 * workers.count else 1  # Keeps all workers busy.
    n_groups = min(n_targets, -(-n_targets // (max_size * multiple)) * multiple)
    groups = [range(first, n_targets, n_groups) for first in range(n_groups)]
    items = list(product(map(range, edges, edges[1:]), groups))
    targets, total = _make_targets(column_sets), edges[-1] * n_groups
    job = _Job(table, trees, sampler, scoring, targets, perturbation, len(groups[0]), by_row)
    results = run_parallel(_score_items, items, (job,), workers, "Importance", total, portable=True)

    row_sums = np.sum([rows for _, rows, _ in results], axis=0)
    increases = _make_increases(n_targets, trees.n_classes, row_sums)
    by_item = {item: part for parts, _, _ in results for item, part in parts.items()}
    for chunk, group in items:
        sums, squares, block_counts = by_item[chunk, group]
        increases.sums[group.start :: n_groups] += sums
        increases.squares[group.start :: n_groups] += squares
        if group.start == 0:
            increases.n_blocks[:] += block_counts
    return increases


def compute_errors_by_block(
    table: Table, trees: Trees, sampler: Sampler | None, scoring: Scoring, workers: Workers
) -> np.ndarray:
    """Return the error at the end of each complete block: float64 (blocks, 1 + classes)."""
    span = range(len(trees.keys) // scoring.block_size * scoring.block_size)
    job, items = _Job(table, trees, sampler, scoring, _make_targets([])), [(span, range(0))]
    [(_, _, curve)] = run_parallel(_score_items, items, (job,), workers, "Error curve", len(span))
    return curve


def _make_targets(column_sets: Sequence[Sequence[int]]) -> _Targets:
    starts = np.cumsum([0, *map(len, column_sets)], dtype=np.int64)
    columns = np.fromiter(chain.from_iterable(column_sets), np.int64)
    return _Targets(starts, columns, np.empty(0, np.int64))


def _make_increases(n_targets: int, n_classes: int, by_row: np.ndarray) -> ErrorIncreases:
    sums, squares = np.zeros((2, n_targets, n_classes + 1))
    return ErrorIncreases(sums, squares, np.zeros(n_classes + 1), by_row)


def _score_items(
    queue: TaskQueue[_Item], job: _Job
) -> tuple[dict[_Item, _Sums], np.ndarray, np.ndarray]:
    """Return each item's `sums`, `squares` and `n_blocks`, then `by_row` and the error curve."""
    table, trees, sampler, scoring, targets = job[:5]
    (p, n), (workspace, block) = table.x.shape, _make_workspace(job)
    by_row, by_item = np.zeros((len(targets.starts) - 1 if job.by_row else 0, n)), {}
    for chunk, group in queue:
        targets = targets._replace(group=np.array(group, np.int64))
        out = _make_increases(len(group), trees.n_classes, by_row)
        for batch in split_batches(chunk, 4 * n + p // 8):
            bounds, inbag = (batch.start, batch.stop), draw_inbag(sampler, trees, batch)
            score_trees(table, trees, bounds, inbag, targets, scoring, workspace, block, out)
            queue.advance(len(batch))
        by_item[chunk, group] = out[:3]
    return by_item, by_row, block.curve


def _make_workspace(job: _Job) -> tuple[_Workspace, _Block]:
    table, trees, _, scoring, targets, perturbation, n_targets, _ = job
    (p, n), n_classes = table.x.shape, trees.n_classes
    baseline, n_slots = make_traversal(table, trees, n), np.diff(targets.starts).max(initial=0)
    workspace = _Workspace(
        baseline,
        make_traversal(table, trees, n, perturbation, n_slots),
        np.zeros((n_classes, n), np.int64),
        scoring.decision.reference_class,
        np.empty(n, np.uint32),
        np.empty(1, np.uint64),
        np.full(p, _NO_NODE, np.int64),
        *np.empty((4, len(baseline.spans)), np.int64),
    )
    return workspace, _Block(
        sums=np.zeros((n_classes, n), np.int64),
        n_trees=np.zeros(n, np.int32),
        deltas=np.zeros((n_targets, n_classes, n + WIDTH), np.int64),
        has_deltas=np.zeros(n_targets, np.bool_),
        scratch=np.empty((4, n_classes)),
        errors=np.empty((2, n_classes + 1)),
        curve=np.empty((0 if n_targets else len(trees.keys) // scoring.block_size, n_classes + 1)),
    )


@tree_kernel
def score_trees(
    table: Table,
    trees: Trees,
    bounds: tuple[int, int],
    inbag: np.ndarray,
    targets: _Targets,
    scoring: Scoring,
    workspace: _Workspace,
    block: _Block,
    out: ErrorIncreases,
) -> None:
    """Add the trees ``range(*bounds)`` to `block`, and score it into `out` whenever it is full.

    inbag : int32 (trees in the range, n), or empty to score all rows.
    """
    (first, last), baseline, reference_class = bounds, workspace.baseline, workspace.reference_class
    n = len(scoring.y)
    for tree in range(first, last):
        n_rows = select_rows(baseline.rows, int64(0), n, inbag, tree - first, block.n_trees)
        n_splits, n_leaves = traverse_tree(table, trees, tree, int64(0), n_rows, baseline)
        add_votes(trees, tree, baseline, n_leaves, reference_class, workspace.votes)
        workspace.parent[0] = _NO_NODE
        for node in baseline.splits[:n_splits]:
            link = get_link(trees, tree, node)
            workspace.column[node] = column = get_split(trees, tree, node, link).column
            left = get_left_child(node, link)
            workspace.parent[left] = workspace.parent[left + 1] = node
            workspace.next_split[node] = workspace.first_split[column]
            workspace.first_split[column] = node
        for index in range(len(targets.group)):
            target = targets.group[index]
            columns = targets.columns[targets.starts[target] : targets.starts[target + 1]]
            is_used = False
            for slot in range(len(columns)):
                is_used |= workspace.first_split[columns[slot]] != _NO_NODE
            if is_used:
                block.has_deltas[index], deltas = True, block.deltas[index]
                _perturb_columns(table, trees, tree, n_rows, columns, workspace, deltas)
        for node in baseline.splits[:n_splits]:
            workspace.first_split[workspace.column[node]] = _NO_NODE
        for k in range(len(block.sums)):
            if k != reference_class:
                _accumulate_votes(workspace.votes[k], block.sums[k])
        if (tree + 1) % scoring.block_size == 0:
            _score_block(tree // scoring.block_size, targets.group, scoring, block, out)


@vectorized_inline_kernel
def _accumulate_votes(votes: np.ndarray, sums: np.ndarray) -> None:
    """Add `votes` to `sums`, and zero `votes`. Both are int64 (n,)."""
    for row in range(len(votes)):
        sums[row] += votes[row]
        votes[row] = 0


@inline_kernel
def _perturb_columns(
    table: Table,
    trees: Trees,
    tree: int,
    n_rows: int,
    columns: np.ndarray,
    workspace: _Workspace,
    deltas: np.ndarray,
) -> None:
    """Add to `deltas`, int64 (classes, n), the change in votes from perturbing `columns`, int64."""
    baseline, perturbed = workspace.baseline, workspace.perturbed
    rows, slots, reference_class = perturbed.rows, perturbed.slots, workspace.reference_class
    for slot in range(len(columns)):
        slots[columns[slot]] = slot
    n_subtrees = 0
    for slot in range(len(columns)):
        node = workspace.first_split[columns[slot]]
        while node != _NO_NODE:
            ancestor = workspace.parent[node]
            while ancestor != _NO_NODE and slots[workspace.column[ancestor]] == UNPERTURBED:
                ancestor = workspace.parent[ancestor]
            workspace.subtrees[n_subtrees] = node
            n_subtrees += ancestor == _NO_NODE  # Otherwise it is inside another subtree.
            node = workspace.next_split[node]
    if perturbed.perturbation == PERMUTE:
        _permute_columns(table.x, trees.keys[tree], n_rows, n_subtrees, columns, workspace)
    for index in range(n_subtrees):
        node = workspace.subtrees[index]
        subtree_rows = baseline.rows[baseline.spans[node, 0] : baseline.spans[node, 1]]
        copy_indices(subtree_rows, rows)
        for k in range(len(deltas)):
            votes = workspace.votes[k]
            for offset in range(len(subtree_rows) if k != reference_class else 0):
                if votes[rows[offset]]:  # Most are 0, and `deltas` is often not in the cache.
                    deltas[k, rows[offset]] -= votes[rows[offset]]
        _, n_leaves = traverse_tree(table, trees, tree, node, len(subtree_rows), perturbed)
        add_votes(trees, tree, perturbed, n_leaves, reference_class, deltas)
    for slot in range(len(columns)):
        slots[columns[slot]] = UNPERTURBED


@inline_kernel
def _permute_columns(
    x: np.ndarray, key: int, n_rows: int, n_subtrees: int, columns: np.ndarray, work: _Workspace
) -> None:
    """Permute each of `columns`, int64, of `x`, float64 (p, n), among the tree's `n_rows` rows.

    The Fisher-Yates shuffle is partial: only the rows in `work.subtrees` receive a value.
    """
    baseline, donors, n_donors = work.baseline, work.donors, uint64(n_rows)
    receivers, n_receivers = work.perturbed.rows, uint64(0)
    for subtree in range(n_subtrees):
        node = work.subtrees[subtree]
        start, stop = baseline.spans[node, 0], baseline.spans[node, 1]
        copy_indices(baseline.rows[start:stop], receivers[n_receivers:])
        n_receivers += stop - start
    for slot in range(len(columns)):
        values, permuted = x[columns[slot]], work.perturbed.permuted[slot]
        work.stream[0] = derive_key(derive_key(key, PERTURBATION), uint64(columns[slot]))
        copy_indices(baseline.rows[:n_rows], donors)
        for index in range(n_receivers):
            other = index + draw_below(work.stream, n_donors - index)
            permuted[receivers[index]] = values[donors[other]]
            donors[other] = donors[index]


@inline_kernel
def _score_block(
    block_index: int, group: np.ndarray, scoring: Scoring, block: _Block, out: ErrorIncreases
) -> None:
    """Score a full block, and add the increase in error of each target in `group` to `out`.

    Unless scoring is cumulative, the block is then reset. `group` is int64 (targets,).
    """
    y, decision, metric = scoring.y, scoring.decision, scoring.metric
    proba, class_counts = block.scratch[0], block.scratch[1]
    losses, new_losses = block.scratch[2], block.scratch[3]
    errors = block.curve[block_index] if len(block.curve) else block.errors[0]
    new_errors, sums, n_trees = block.errors[1], block.sums, block.n_trees
    n_classes = len(sums)
    for k in range(n_classes):
        losses[k] = class_counts[k] = 0
    for row in range(len(y)):
        if n_trees[row]:
            compute_proba(decision, sums, sums, 0, row, n_trees[row], proba)
            add_loss(decision, metric, proba, y[row], 1.0, losses)
            class_counts[y[row]] += 1
    compute_errors(metric, losses, class_counts, errors)
    if scoring.cumulative:
        return

    for index in range(len(group)):
        if not block.has_deltas[index]:
            continue
        block.has_deltas[index] = False
        deltas = block.deltas[index]
        for k in range(n_classes):
            new_losses[k] = losses[k]
        for start in range(0, len(y), WIDTH):
            changed = 0
            for k in range(n_classes):
                if k != decision.reference_class:
                    changed |= to_bitmask(load(deltas, (k, start)) == 0) ^ _FULL_MASK
            while changed:
                row, changed = start + count_trailing_zeros(changed), changed & (changed - 1)
                previous = new_losses[y[row]]
                for weight in range(2):  # Subtract the unperturbed loss, then add the new one.
                    compute_proba(decision, sums, deltas, weight, row, n_trees[row], proba)
                    add_loss(decision, metric, proba, y[row], 2 * weight - 1.0, new_losses)
                if len(out.by_row):
                    out.by_row[group[index], row] += new_losses[y[row]] - previous
                for k in range(n_classes):
                    if k != decision.reference_class:
                        deltas[k, row] = 0
        compute_errors(metric, new_losses, class_counts, new_errors)
        for column in range(n_classes + 1):
            increase = new_errors[column] - errors[column]
            if increase == increase:
                out.sums[index, column] += increase
                out.squares[index, column] += increase * increase

    for column in range(n_classes + 1):
        out.n_blocks[column] += errors[column] == errors[column]
    for row in range(len(y)):
        n_trees[row] = 0
    for k in range(n_classes):
        for row in range(len(y) if k != decision.reference_class else 0):
            sums[k, row] = 0
