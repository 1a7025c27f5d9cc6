"""Unpacking, packing, subsetting and joining preserve trees."""

from pathlib import Path

import numpy as np
import pytest

import imbalanced_rf as irf
from imbalanced_rf import tree as tree
from imbalanced_rf.tree import LEAF, VOTE_SCALE, Nodes, Workers, pack_trees, unpack_trees
from tests.saved.fits import KINDS, get_fit

ONE_THREAD = Workers(1)


def assert_same_nodes(actual, expected):
    for name, a, b in zip(Nodes._fields, actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, err_msg=name, strict=True)


def compute_votes(fit, trees):
    return tree.sum_votes(fit.forest.table, trees, 0, ONE_THREAD)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_leaf_values_match_votes_and_packing_round_trips(kind):
    fit = get_fit(kind)
    nodes = unpack_trees(fit.forest.trees)
    leaves = tree.find_leaves(fit.forest.table, fit.forest.trees, range(fit.ntree), ONE_THREAD)
    values = nodes.value[leaves + nodes.starts[:-1, np.newaxis]].sum(axis=0)
    votes = compute_votes(fit, fit.forest.trees)
    np.testing.assert_allclose(
        votes[1:].T / VOTE_SCALE, values[:, 1:], rtol=0, atol=fit.ntree / VOTE_SCALE
    )

    splits, left = nodes.find_splits()
    assert (nodes.counts[splits] == nodes.counts[left] + nodes.counts[left + 1]).all()
    assert not nodes.value[splits].any() and not nodes.split_value[nodes.column == LEAF].any()
    packed = pack_trees(nodes)
    tree.check_trees(packed, fit.ntree, fit.forest.schema.n_levels, len(fit.classes))
    assert_same_nodes(unpack_trees(packed), nodes)
    np.testing.assert_array_equal(compute_votes(fit, packed), votes)


@pytest.mark.parametrize("kind", ["rfq", "tuned", "breiman"])
def test_take_and_join_preserve_trees(kind):
    trees = get_fit(kind).forest.trees
    assert_same_nodes(
        unpack_trees(tree.take_trees(trees, [7, 8, 9])), unpack_trees(trees, range(7, 10))
    )
    reversed_trees = tree.take_trees(trees, range(39, 9, -1))
    parts = [tree.take_trees(trees, range(10)), tree.take_trees(reversed_trees, range(29, -1, -1))]
    assert_same_nodes(unpack_trees(tree.join_trees(parts)), unpack_trees(trees))


def test_shrunk_and_unshrunk_trees_can_be_joined():
    fit = get_fit("rfq")
    shrunk = tree.shrink_leaves(fit.forest.trees, 5, ONE_THREAD)
    np.testing.assert_array_equal(
        unpack_trees(shrunk).counts, unpack_trees(fit.forest.trees).counts
    )
    joined_votes = compute_votes(fit, tree.join_trees([fit.forest.trees, shrunk]))
    np.testing.assert_array_equal(
        joined_votes, compute_votes(fit, fit.forest.trees) + compute_votes(fit, shrunk)
    )


@pytest.mark.parametrize(("has_counts", "left_fraction"), [(True, 0.25), (False, 0.5)])
def test_external_tree_needs_only_leaf_values(has_counts, left_fraction):
    nodes = Nodes(
        column=np.array([0, LEAF, 1, LEAF, LEAF]),
        is_categorical=np.array([False, False, True, False, False]),
        split_value=np.array([1.5, 0, 0, 0, 0]),
        left_child=np.array([1, 0, 3, 0, 0]),
        left_fraction=np.full(5, np.nan),
        counts=np.array([[0, 0], [1, 1], [0, 0], [1, 3], [2, 0]]) * has_counts,
        value=np.array([[0, 0], [1, 0], [0, 0], [0, 1], [1, 0.0]]),
        levels=np.array([2, 0, 2]),
        starts=np.array([0, 5]),
        level_starts=np.array([0, 3]),
        keys=np.ones(1, np.uint64),
    )
    trees, n_levels = pack_trees(nodes), np.array([0, 3])
    tree.check_trees(trees, 1, n_levels, 2)
    table = tree.make_table(np.array([[1.5, 2, 2, 2], [1, 0, 1, 2]]), n_levels)
    assert tree.sum_votes(table, trees, 0, ONE_THREAD)[0][1].tolist() == [0, 0, VOTE_SCALE, 0]
    assert unpack_trees(trees).left_fraction[0] == left_fraction
    assert unpack_trees(trees).get_right_levels(2).tolist() == [0, 2]


@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_large_level_lists_and_leaf_counts_round_trip(n_classes):
    rng = np.random.default_rng(1)
    n_levels, right_levels = np.array([70_000]), [0, 52, 53, 127, 128, 20_000, 69_999]
    counts = np.zeros((3, n_classes))
    counts[1:] = rng.choice([0, 1, 127, 128, 1023, 1024, 2**24], (2, n_classes))
    counts[1:, 0] = 3
    counts = counts.astype(np.float32).astype(float)
    counts[0] = counts[1] + counts[2]
    nodes = Nodes(
        column=np.array([0, LEAF, LEAF], np.int32),
        is_categorical=np.array([True, False, False]),
        split_value=np.zeros(3),
        left_child=np.array([1, 0, 0], np.int32),
        left_fraction=np.array([0.25, 0, 0], np.float32),
        counts=counts,
        value=counts / counts.sum(axis=1, keepdims=True) * [[0], [1], [1]],
        levels=np.array([len(right_levels), *right_levels], np.int32),
        starts=np.array([0, 3]),
        level_starts=np.array([0, len(right_levels) + 1]),
        keys=np.ones(1, np.uint64),
    )
    trees = pack_trees(nodes)
    assert_same_nodes(unpack_trees(trees), nodes)
    table = tree.make_table(np.arange(70_001.0)[np.newaxis], n_levels)
    leaves = tree.find_leaves(table, trees, range(1), ONE_THREAD)[0]
    assert np.flatnonzero(leaves == 2).tolist() == right_levels
    votes = tree.sum_votes(table, trees, 0, ONE_THREAD)[0]
    np.testing.assert_allclose(
        votes[1:, 1] / VOTE_SCALE, nodes.value[1, 1:], rtol=0, atol=1 / VOTE_SCALE
    )


def test_shrinkage_reproduces_format_1_probabilities():
    trees = irf.load(Path(__file__).parents[1] / "saved" / "format1-shrunk.irf").forest.trees
    assert_same_nodes(unpack_trees(tree.shrink_leaves(trees, 5, ONE_THREAD)), unpack_trees(trees))
