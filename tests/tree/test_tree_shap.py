"""The SHAP kernel must equal the Shapley sum over all subsets of the predictors."""

import warnings
from itertools import combinations
from math import comb

import numpy as np
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import (
    LEAF,
    VOTE_SCALE,
    Nodes,
    Workers,
    compute_shap_values,
    find_leaves,
    make_table,
    pack_trees,
    sum_votes,
    take_trees,
    unpack_trees,
)
from tests.oracles import simulate_data

SERIAL = Workers(1)
TOLERANCE = {
    "rtol": 0,
    "atol": 1e-12,
}  # Only rounding error, in sums of a few thousand terms below 1.


def mask_right_rows(table, trees, tree, node):
    """Return a mask of the rows that prediction would send right at the split `node`.

    Its ancestors are forced to lead there, by an all-NaN column and a `left_fraction` of 0 or 1.
    """
    nodes = unpack_trees(trees, range(tree, tree + 1))
    parents = {
        left + side: parent
        for parent, left in zip(*nodes.find_splits(), strict=True)
        for side in (0, 1)
    }
    child = node
    while child:
        parent = parents[child]
        nodes.column[parent], nodes.is_categorical[parent], nodes.split_value[parent] = (
            len(table.x),
            False,
            0,
        )
        nodes.left_fraction[parent], child = child == nodes.left_child[parent], parent
    x = np.vstack([table.x, np.full(table.x.shape[1], np.nan)])
    extended = make_table(x, np.append(table.n_levels, 0))
    (reached,) = find_leaves(extended, pack_trees(nodes), range(1), SERIAL)
    right = nodes.left_child[node] + 1
    for _ in parents:
        reached = np.array([i if i in (right - 1, right) else parents[i] for i in reached])
    return reached == right


def compute_shap_by_subsets(table, trees, k):
    nodes, (p, n) = unpack_trees(trees), table.x.shape
    sizes, roots = nodes.counts.sum(axis=1), nodes.starts[:-1]
    right = {
        node: mask_right_rows(table, trees, tree, node - root)
        for tree, root in enumerate(roots)
        for node in range(root, nodes.starts[tree + 1])
        if nodes.column[node] != LEAF
    }

    def compute_expectation(root, node, subset):
        if nodes.column[node] == LEAF:
            return np.full(n, nodes.value[node, k])
        left = root + nodes.left_child[node]
        a, b = compute_expectation(root, left, subset), compute_expectation(root, left + 1, subset)
        if nodes.column[node] in subset:
            return np.where(right[node], b, a)
        return (sizes[left] * a + sizes[left + 1] * b) / sizes[node] if sizes[node] else (a + b) / 2

    expectations = {
        frozenset(subset): np.mean(
            [compute_expectation(root, root, subset) for root in roots], axis=0
        )
        for size in range(p + 1)
        for subset in combinations(range(p), size)
    }
    values = np.zeros((p, n))
    for subset in expectations:
        for j in set(range(p)) - subset:
            values[j] += (expectations[subset | {j}] - expectations[subset]) / (
                p * comb(p - 1, len(subset))
            )
    return values, expectations[frozenset()][0]


def assert_equals_sum_over_subsets(table, trees, k):
    actual, base = compute_shap_values(table, trees, k, SERIAL)
    expected, expected_base = compute_shap_by_subsets(table, trees, k)
    assert abs(expected).max() > 0.01
    np.testing.assert_allclose(actual, expected, **TOLERANCE)
    np.testing.assert_allclose(base, expected_base, **TOLERANCE)


@pytest.mark.parametrize(
    ("function", "n_classes", "missing_fraction", "options"),
    [
        (irf.imbalanced, 2, 0, {}),
        (irf.imbalanced, 2, 0, {"method": "brf"}),
        (irf.imbalanced, 2, 0.2, {"na_action": "na.impute"}),
        (irf.rfsrc, 3, 0.2, {"na_action": "na.impute", "nodesize": 4}),
        (irf.random_forest, 3, 0, {"nodesize": 5}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
def test_values_equal_the_sum_over_all_subsets(function, n_classes, missing_fraction, options):
    fit = function(
        "y ~ .", simulate_data(100, 1, n_classes, missing_fraction, 0.4), ntree=4, seed=1, **options
    )
    x = fit.forest.schema.encode(simulate_data(70, 2, n_classes, missing_fraction)).x
    x[3, :5], x[0, 5], x[0, 6] = 5, np.inf, -np.inf  # 5 is the code of an unseen level.
    table = make_table(x, fit.forest.schema.n_levels)
    assert_equals_sum_over_subsets(table, fit.forest.trees, 1)


def make_chain_tree(depth, p, seed=0, empty=()):
    """Return a tree in which every left child is a leaf. The leaves in `empty` have no rows."""
    rng, n = np.random.default_rng(seed), 2 * depth + 1
    is_split = (np.arange(n) % 2 == 0) & (np.arange(n) < n - 1)
    counts = rng.integers(1, 9, (n, 2)) * ~is_split[:, np.newaxis] * 1.0
    value = counts / counts.sum(axis=1, keepdims=True).clip(1)
    counts[list(empty)] = 0
    return pack_trees(
        Nodes(
            column=np.where(is_split, np.arange(n) // 2 % p, LEAF),
            is_categorical=np.zeros(n, bool),
            split_value=np.arange(n) / n * is_split,
            left_child=np.arange(1, n + 1) * is_split,
            left_fraction=np.full(n, np.nan),
            counts=counts,
            value=value,
            levels=np.zeros(0, np.int32),
            starts=np.array([0, n]),
            level_starts=np.zeros(2, np.int64),
            keys=np.ones(1, np.uint64),
        )
    )


def make_chain_table(p, n=100):
    """Return rows that reach leaves at all depths of a chain tree."""
    rng = np.random.default_rng(1)
    return make_table(np.linspace(0, 1, n) + rng.random((p, n)) / 10, np.zeros(p, np.int32))


@pytest.mark.parametrize("empty", [(), (3, 9), (13, 15, 16)])
def test_repeated_columns_and_empty_nodes(empty):
    assert_equals_sum_over_subsets(make_chain_table(3), make_chain_tree(8, 3, empty=empty), 1)


@pytest.mark.parametrize(("depth", "p"), [(60, 1), (60, 7), (60, 60), (300, 300), (2000, 3)])
def test_values_sum_to_the_prediction_in_deep_trees(depth, p):
    table, trees = make_chain_table(p), make_chain_tree(depth, p)
    assert find_leaves(table, trees, range(1), SERIAL).max() == 2 * depth
    values, base = compute_shap_values(table, trees, 1, SERIAL)
    predicted = sum_votes(table, trees, 0, SERIAL)[0][1] / VOTE_SCALE
    np.testing.assert_allclose(base + values.sum(axis=0), predicted, rtol=0, atol=1e-9)


def test_values_are_bitwise_independent_of_threads_and_other_rows():
    data = simulate_data(300, missing_fraction=0.1)
    forest = irf.imbalanced("y ~ .", data, ntree=600, seed=1, na_action="na.impute").forest
    x, n_levels = np.tile(forest.rows.x, 8), forest.schema.n_levels
    single_row, base = compute_shap_values(make_table(x[:, 7:8], n_levels), forest.trees, 1, SERIAL)
    values, parallel_base = compute_shap_values(
        make_table(x, n_levels), forest.trees, 1, Workers(3)
    )
    assert (base == parallel_base).all()
    np.testing.assert_array_equal(values[:, 7::300], np.tile(single_row, 8))
    np.testing.assert_array_equal(
        values[:, -300:], compute_shap_values(forest.table, forest.trees, 1, SERIAL)[0]
    )


@pytest.mark.parametrize(("n", "ntree"), [(300, 3), (2500, 12)])
def test_a_sampler_restricts_each_row_to_its_oob_trees(n, ntree):
    data = simulate_data(n, missing_fraction=0.1)
    with warnings.catch_warnings(action="ignore"):  # Some rows have no OOB tree.
        forest = irf.rfsrc("y ~ .", data, ntree=ntree, seed=1, na_action="na.impute").forest
    is_oob = forest.sampler.draw(forest.trees.keys, range(ntree)) == 0
    single_trees = [take_trees(forest.trees, np.array([tree])) for tree in range(ntree)]
    by_tree = [np.vstack(compute_shap_values(forest.table, t, 1, SERIAL)) for t in single_trees]
    counts = np.where(is_oob.any(axis=0), is_oob.sum(axis=0), np.nan)
    expected = (np.array(by_tree) * is_oob[:, np.newaxis]).sum(axis=0) / counts
    actual = compute_shap_values(forest.table, forest.trees, 1, Workers(2), forest.sampler)
    assert np.isnan(counts).any()
    np.testing.assert_allclose(np.vstack(actual), expected, **TOLERANCE)
