"""Every kernel must route a row to the same child, alone or in a vector, for every column type."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import (
    LEAF,
    VOTE_SCALE,
    PartialDependenceGrid,
    Workers,
    compute_leaf_votes,
    compute_missing_directions,
    compute_shap_values,
    find_leaves,
    make_table,
    sum_grid_votes,
    sum_votes,
    unpack_trees,
)
from tests.oracles import simulate_data

SERIAL = Workers(1)
NTREE = 40
NUMERIC, SMALL_FACTOR, LARGE_FACTOR = 0, 3, 5  # Column indices.


@cache
def fit_ensemble(n, missing_fraction):
    rng = np.random.default_rng(1)
    large_factor = pd.Series(rng.integers(90, size=n), dtype="category")
    data = simulate_data(n, missing_fraction=missing_fraction, prevalence=0.4)
    data["large_factor"] = large_factor.mask(rng.random(n) < missing_fraction)
    return irf.rfsrc("y ~ .", data, NTREE, na_action="na.impute", seed=1).forest


def make_test_table(ensemble, missing_fraction):
    """Return the training rows with unseen levels, infinities, ties and extra missing values."""
    rng, x, n_levels = np.random.default_rng(2), ensemble.table.x.copy(), ensemble.table.n_levels
    nodes = unpack_trees(ensemble.trees)
    x[NUMERIC, :100] = rng.choice(nodes.split_value[nodes.column == NUMERIC], 100)
    x[NUMERIC, 100:102] = np.inf, -np.inf
    for column in (SMALL_FACTOR, LARGE_FACTOR):
        x[column, rng.random(x.shape[1]) < 0.1] = n_levels[column]  # The code of unseen levels.
    x[rng.random(x.shape) < missing_fraction] = np.nan
    return make_table(x, n_levels)


def find_leaf_naively(nodes, table, tree, row):
    node = root = nodes.starts[tree]
    while (column := nodes.column[node]) != LEAF:
        value = table.x[column, row]
        if np.isnan(value):
            is_right = compute_missing_directions(nodes)[node]
        elif nodes.is_categorical[node]:
            is_right = value in nodes.get_right_levels(node)
        else:
            is_right = value > nodes.split_value[node]
        node = root + nodes.left_child[node] + is_right
    return node - root


def test_the_test_forest_has_numeric_bitset_and_list_splits():
    records = fit_ensemble(300, 0.0).trees.records
    split_values = {j: records["split_value"][records["column"] == j] for j in range(6)}
    assert split_values[NUMERIC].any()
    assert (split_values[SMALL_FACTOR] > 0).any()
    assert (split_values[LARGE_FACTOR] > 0).any()
    assert (split_values[LARGE_FACTOR] < 0).any()


@pytest.mark.parametrize("missing_fraction", [0.0, 0.2])
def test_find_leaves_equals_naive_traversal(missing_fraction):
    ensemble = fit_ensemble(300, missing_fraction)
    nodes = unpack_trees(ensemble.trees, range(5))
    for table in (ensemble.table, make_test_table(ensemble, missing_fraction)):
        actual = find_leaves(table, ensemble.trees, range(5), SERIAL)
        expected = [
            [find_leaf_naively(nodes, table, tree, row) for row in range(300)] for tree in range(5)
        ]
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.2])
@pytest.mark.parametrize("batch_size", [1, 2, 7, 8, 9, 16, 17, 33])
def test_leaves_do_not_depend_on_batch_size(batch_size, missing_fraction):
    ensemble = fit_ensemble(300, missing_fraction)
    table = make_test_table(ensemble, missing_fraction)
    expected = find_leaves(table, ensemble.trees, range(NTREE), SERIAL)
    for start in range(0, 300, batch_size):
        batch = make_table(table.x[:, start : start + batch_size], table.n_levels)
        actual = find_leaves(batch, ensemble.trees, range(NTREE), SERIAL)
        np.testing.assert_array_equal(actual, expected[:, start : start + batch_size])


@pytest.mark.parametrize("missing_fraction", [0.0, 0.2])
def test_shap_routes_rows_as_prediction_does(missing_fraction):
    ensemble = fit_ensemble(300, missing_fraction)
    table = make_test_table(ensemble, missing_fraction)
    values, base_value = compute_shap_values(table, ensemble.trees, 1, SERIAL)
    expected = sum_votes(table, ensemble.trees, 0, SERIAL)[0][1] / (NTREE * VOTE_SCALE)
    np.testing.assert_allclose(base_value + values.sum(axis=0), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.2])
@pytest.mark.parametrize("column", [NUMERIC, SMALL_FACTOR, LARGE_FACTOR])
def test_partial_dependence_routes_rows_as_prediction_does(column, missing_fraction):
    ensemble = fit_ensemble(300, missing_fraction)
    table = make_test_table(ensemble, missing_fraction)
    observed = np.unique(table.x[column, ~np.isnan(table.x[column])])
    values = observed[np.linspace(0, len(observed) - 1, 30).astype(int)]
    grid = PartialDependenceGrid(column, values, 0)
    actual, _ = sum_grid_votes(table, ensemble.trees, grid, SERIAL, None, np.arange(300))
    for sums, value in zip(actual, values, strict=True):
        table.x[column] = value
        np.testing.assert_array_equal(sums, sum_votes(table, ensemble.trees, 0, SERIAL)[0])


@pytest.mark.parametrize(
    ("n", "missing_fraction"), [(15, 0.0), (32, 0.0), (49, 0.0), (300, 0.0), (300, 0.2)]
)
def test_oob_votes_equal_those_of_the_grower(n, missing_fraction):
    ensemble = fit_ensemble(n, missing_fraction)
    reference_class = ensemble.decision.reference_class
    sums, n_trees = sum_votes(
        ensemble.table, ensemble.trees, reference_class, SERIAL, ensemble.sampler
    )
    np.testing.assert_array_equal(sums, ensemble.votes.out_of_bag)
    np.testing.assert_array_equal(n_trees, ensemble.votes.n_out_of_bag)


def test_missing_direction_is_left_with_the_inbag_left_fraction():
    nodes = unpack_trees(fit_ensemble(300, 0.2).trees)
    splits, _ = nodes.find_splits()
    is_left, fractions = ~compute_missing_directions(nodes)[splits], nodes.left_fraction[splits]
    for mask in (fractions < 0.3, fractions > 0.7):
        standard_error = np.sqrt((fractions * (1 - fractions))[mask].sum())
        assert abs((is_left - fractions)[mask].sum()) < 4 * standard_error < mask.sum() / 5


def test_leaves_of_incomplete_rows_change_only_when_a_value_crosses_a_split():
    ensemble = fit_ensemble(300, 0.2)
    x, n_levels = ensemble.table.x.copy(), ensemble.table.n_levels
    x[NUMERIC] -= 1e-7  # A value equal to a split value goes left, so none crosses.
    actual = find_leaves(make_table(x, n_levels), ensemble.trees, range(NTREE), SERIAL)
    expected = find_leaves(ensemble.table, ensemble.trees, range(NTREE), SERIAL)
    np.testing.assert_array_equal(actual, expected)


def test_growing_draws_a_direction_for_each_inbag_row():
    x = np.r_[np.zeros(100), np.ones(300), np.full(400, np.nan)]
    data = pd.DataFrame({"x": x, "y": np.arange(800) % 2 == 0})
    fit = irf.rfsrc("y ~ x", data, 20, bootstrap="none", na_action="na.impute", seed=1)
    left_sizes = unpack_trees(fit.forest.trees).counts[1::3].sum(axis=1)
    assert (abs(left_sizes - 200) < 4 * np.sqrt(400 * 0.25 * 0.75)).all()


@pytest.mark.parametrize("is_large", [False, True])
def test_training_votes_of_incomplete_rows_equal_prediction(is_large, monkeypatch):
    if is_large:  # The grower then leaves the out-of-bag rows to the predictor.
        monkeypatch.setattr("imbalanced_rf.tree._forest_builder._LARGE_TABLE_CELLS", 0)
    data = simulate_data(300, missing_fraction=0.2, prevalence=0.4)
    forest = irf.rfsrc("y ~ .", data, NTREE, sampsize=20, na_action="na.impute", seed=1).forest
    assert forest.sampler.is_sparse
    args = forest.table, forest.trees, forest.decision.reference_class, SERIAL
    in_bag, out_of_bag, _ = forest.votes
    np.testing.assert_array_equal(out_of_bag, sum_votes(*args, forest.sampler)[0])
    np.testing.assert_array_equal(in_bag + out_of_bag, sum_votes(*args)[0])


def test_leaf_votes_are_the_leaf_probabilities_in_fixed_point():
    trees = irf.rfsrc("y ~ .", simulate_data(300), NTREE, nodesize=10, seed=1).forest.trees
    nodes = unpack_trees(trees)
    expected = nodes.value[nodes.column == LEAF] * VOTE_SCALE
    np.testing.assert_allclose(compute_leaf_votes(trees).T, expected, rtol=0, atol=0.501)
