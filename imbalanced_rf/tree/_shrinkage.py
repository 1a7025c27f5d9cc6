"""Regularizes the leaves of grown two-class trees, by pruning or by hierarchical shrinkage.

Along a row's path, each split changes the class fraction. Shrinkage s keeps N / (N + s) of the
change at a node of N in-bag rows (Agarwal et al. 2022), and a larger `nodesize` keeps none of it
at small nodes. So one grown forest gives the votes for every such setting.

A tree's sample excludes the labels of its out-of-bag rows, so its root fraction is biased against
them. With a large `nodesize` or shrinkage, this leave-one-out bias can exceed a weak signal.
`root_prior` removes it: all odds in a tree are scaled by the factor that makes the root's fraction
equal to `root_prior`. A `root_prior` of 0 disables this.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from ._jit.compiler import inline_kernel, kernel, tree_kernel
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._predictor import Traversal, make_traversal, select_rows, traverse_tree
from ._sampler import Sampler
from ._tree import (
    VOTE_SCALE,
    Table,
    Trees,
    fill_node_counts,
    get_left_child,
    get_link,
    get_max_node_count,
    get_node_count,
    set_leaf_proba,
    to_fixed_point,
)


class _Workspace(NamedTuple):
    """One thread's workspace and accumulated votes."""

    traversal: Traversal
    counts: np.ndarray  # float64 (nodes, 2): the in-bag class counts.
    values: np.ndarray  # float64 (nodes, settings): the shrunk class fractions.
    votes: np.ndarray  # int64 (settings,): the votes of one leaf.
    sums: np.ndarray  # int64 (n, settings)
    n_trees: np.ndarray  # int32 (n,)


def shrink_leaves(trees: Trees, shrinkage: float, workers: Workers, root_prior: float = 0) -> Trees:
    """Return `trees` with shrunk leaf probabilities. `root_prior` refers to class 1."""
    ntree, n_leaves, n_nodes = len(trees.keys), len(trees.records), get_max_node_count(trees)
    params = np.array([shrinkage, root_prior], np.float64)
    trees = set_leaf_proba(trees, np.empty((n_leaves, 1)))._replace(shrinkage_params=params)

    def run_task(queue: TaskQueue[range]) -> None:
        counts, shrunk = np.empty((n_nodes, 2)), np.empty(n_nodes)
        for batch in queue:
            _shrink_trees(trees, batch.start, batch.stop, counts, shrunk)
            queue.advance(len(batch))

    items = split_batches(range(ntree), 2 * n_leaves / ntree)
    run_parallel(run_task, items, (), workers, "Shrinking", ntree)
    return trees


def compute_shrunk_oob_proba(
    table: Table, trees: Trees, sampler: Sampler, k: int, params: np.ndarray, workers: Workers
) -> np.ndarray:
    """Return the out-of-bag probability of class `k`: (settings, n), NaN where no tree votes.

    `params` is (3, settings): the minimum size of a node that splits, the shrinkage, and the root
    prior of class `k`.
    """
    n, ntree, n_nodes = table.x.shape[1], len(trees.keys), get_max_node_count(trees)
    params, n_settings = np.array(params, np.float64, order="C"), params.shape[1]

    def run_task(queue: TaskQueue[range]) -> tuple[np.ndarray, np.ndarray]:
        sums, n_trees = np.zeros((n, n_settings), np.int64), np.zeros(n, np.int32)
        counts, values = np.empty((n_nodes, 2)), np.empty((n_nodes, n_settings))
        traversal, votes = make_traversal(table, trees, n), np.empty(n_settings, np.int64)
        workspace = _Workspace(traversal, counts, values, votes, sums, n_trees)
        for batch in queue:
            inbag = sampler.draw(trees.keys, batch)
            _add_shrunk_votes(table, trees, batch.start, inbag, k, params, workspace)
            queue.advance(len(batch))
        return sums, n_trees

    items = split_batches(range(ntree), 2 * n)
    results = run_parallel(run_task, items, (), workers, "Scoring", ntree)
    sums, n_trees = (sum(arrays) for arrays in zip(*results, strict=True))
    with np.errstate(invalid="ignore"):
        return np.divide(np.transpose(sums), n_trees * float(VOTE_SCALE), order="C")


@inline_kernel
def _get_size_and_fraction(counts: np.ndarray, node: int, k: int) -> tuple[float, float]:
    """Return a node's size and its fraction of class `k`. `counts` is float64 (nodes, 2)."""
    size = counts[node, 0] + counts[node, 1]
    return size, counts[node, k] / size


@inline_kernel
def _compute_shrinkage_factor(size: float, shrinkage: float) -> float:
    return size / (size + shrinkage)


@inline_kernel
def _apply_root_prior(fraction: float, root_fraction: float, root_prior: float) -> float:
    """Clip `fraction` to [0, 1], and scale its odds as from `root_fraction` to `root_prior`."""
    fraction = min(max(fraction, 0.0), 1.0)
    if root_prior == 0:
        return fraction
    positive = fraction * (1 - root_fraction) * root_prior
    total = positive + (1 - fraction) * root_fraction * (1 - root_prior)
    return positive / total if total > 0 else root_prior  # A one-class sample is uninformative.


@tree_kernel
def _shrink_trees(
    trees: Trees, first: int, last: int, counts: np.ndarray, shrunk: np.ndarray
) -> None:
    """Fill `trees.leaf_proba` for the trees ``range(first, last)``.

    Loading a saved fit recomputes its leaves with this kernel, so the results must not change.
    `counts`, float64 (nodes, 2), and `shrunk`, float64 (nodes,), are workspace.
    """
    (shrinkage, root_prior), leaf = trees.shrinkage_params, trees.starts[first]
    for tree in range(first, last):
        fill_node_counts(trees, tree, counts)
        shrunk[0] = _get_size_and_fraction(counts, 0, 1)[1]
        for node in range(get_node_count(trees, tree)):
            size, fraction = _get_size_and_fraction(counts, node, 1)
            value, link = min(max(shrunk[node], 0.0), 1.0), get_link(trees, tree, node)
            if link < 0:
                value = _apply_root_prior(value, shrunk[0], root_prior)
                # Round to float32 as file format 1 does, so that a seed gives the same votes.
                zeros, ones = np.float32(size * (1 - value)), np.float32(size * value)
                trees.leaf_proba[leaf, 0], leaf = zeros / (np.float64(zeros) + ones), leaf + 1
                continue
            for child in range(get_left_child(node, link), get_left_child(node, link) + 2):
                change = _get_size_and_fraction(counts, child, 1)[1] - fraction
                shrunk[child] = value + _compute_shrinkage_factor(size, shrinkage) * change


@kernel
def _add_shrunk_votes(
    table: Table,
    trees: Trees,
    first: int,
    inbag: np.ndarray,
    k: int,
    params: np.ndarray,
    workspace: _Workspace,
) -> None:
    """Add the out-of-bag votes for class `k` of the trees from `first` on to `workspace`.

    inbag : int32 (trees in the batch, n)
    params : float64 (3, settings), as in `compute_shrunk_oob_proba`.
    """
    traversal, counts, values, votes, sums, n_trees = workspace
    n_settings = uint64(len(votes))
    for tree in range(first, first + len(inbag)):
        n_rows = select_rows(traversal.rows, 0, len(n_trees), inbag, tree - first, n_trees)
        n_splits, n_leaves = traverse_tree(table, trees, tree, np.int64(0), n_rows, traversal)
        fill_node_counts(trees, tree, counts)
        root_fraction = _get_size_and_fraction(counts, 0, k)[1]
        for setting in range(n_settings):
            values[0, setting] = root_fraction
        for node in traversal.splits[:n_splits]:
            size, fraction = _get_size_and_fraction(counts, node, k)
            left = get_left_child(node, get_link(trees, tree, node))
            left_change = _get_size_and_fraction(counts, left, k)[1] - fraction
            right_change = _get_size_and_fraction(counts, left + 1, k)[1] - fraction
            for setting in range(n_settings):
                can_split = size >= params[0, setting]
                factor = _compute_shrinkage_factor(size, params[1, setting]) * can_split
                values[left, setting] = values[node, setting] + factor * left_change
                values[left + 1, setting] = values[node, setting] + factor * right_change
        for node in traversal.leaves[:n_leaves]:
            for setting in range(n_settings):
                proba = _apply_root_prior(values[node, setting], root_fraction, params[2, setting])
                votes[setting] = to_fixed_point(proba)
            for row in traversal.rows[traversal.spans[node, 0] : traversal.spans[node, 1]]:
                for setting in range(n_settings):
                    sums[row, setting] += votes[setting]
