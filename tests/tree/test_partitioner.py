"""The vectorised partition against scalar code, and the grower's routing against traversal."""

import numba
import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import LEAF, Workers, sum_votes
from imbalanced_rf.tree._partitioner import (
    mask_missing_rows,
    mask_rows_above,
    mask_rows_in_bitset,
    partition_indices,
)
from tests.oracles import get_nodes


def pack_bitmask(flags):
    return sum(int(flag) << lane for lane, flag in enumerate(flags))


@numba.njit
def compute_masks(values, rows, start, split_value):
    above = mask_rows_above(values, rows, start, split_value)
    in_bitset = mask_rows_in_bitset(values, rows, start, split_value)
    return above, in_bitset, mask_missing_rows(values, rows, start)


def test_row_masks_match_scalar_comparisons():
    rng = np.random.default_rng(1)
    column = np.array([*range(70), 1e6, np.inf, np.nan, np.nan, np.nan])
    rows = rng.integers(len(column), size=300).astype(np.uint32)
    for start in range(len(rows) - 8):
        split_value = int(rng.integers(2**53 if start % 2 else 70))
        values = column[rows[start : start + 8]]
        in_bitset = [value < 53 and split_value >> int(value) & 1 for value in values]
        expected = tuple(map(pack_bitmask, [values > split_value, in_bitset, np.isnan(values)]))
        assert compute_masks(column, rows, start, float(split_value)) == expected


def test_partition_indices_is_stable_for_every_mask():
    partition = numba.njit(lambda rows, mask, out: partition_indices(rows, 1, mask, out, 2))
    rows = np.arange(100, 110, dtype=np.uint32)
    for mask in range(256):
        out, flags = np.zeros(11, np.uint32), mask >> np.arange(8) & 1 == 1
        assert partition(rows, mask, out) == 2 + flags.sum()
        assert out.tolist() == [0, 0, *rows[1:9][flags], *rows[1:9][~flags], 0]


@pytest.mark.parametrize(
    ("function", "missing_fraction"), [(irf.rfsrc, 0), (irf.rfsrc, 0.2), (irf.random_forest, 0)]
)
# 0 is a numerical column. The partitioner uses a bitset up to 32 levels, and the predictor to 53.
@pytest.mark.parametrize("n_levels", [0, 2, 5, 32, 33, 53, 54, 200])
def test_grower_and_predictor_give_equal_oob_votes(function, missing_fraction, n_levels):
    rng, n = np.random.default_rng(n_levels), 600
    values = np.arange(n) % n_levels if n_levels else rng.normal(size=n).round(2)
    x = pd.Series(values, dtype="category" if n_levels else float)
    data = pd.DataFrame({"x": x.mask(rng.random(n) < missing_fraction), "z": rng.normal(size=n)})
    options = {"na_action": "na.impute"} if missing_fraction else {}
    fit = function("y ~ .", data.assign(y=rng.random(n) < 0.4), 30, mtry=1, seed=1, **options)
    forest = fit.forest
    assert set(get_nodes(fit).column) == {LEAF, 0, 1}
    assert forest.table.n_levels[0] == n_levels
    assert forest.table.has_missing[0] == (missing_fraction > 0)

    reference_class = forest.decision.reference_class
    oob, n_oob = sum_votes(forest.table, forest.trees, reference_class, Workers(1), forest.sampler)
    np.testing.assert_array_equal(forest.votes.out_of_bag, oob)
    np.testing.assert_array_equal(forest.votes.n_out_of_bag, n_oob)
    total, _ = sum_votes(forest.table, forest.trees, reference_class, Workers(1))
    np.testing.assert_array_equal(forest.votes.in_bag, total - oob)
