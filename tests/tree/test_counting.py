"""Hashing rows and counting equal keys."""

import numpy as np
import pytest

from imbalanced_rf.tree import count_equal, hash_rows


@pytest.mark.parametrize("n", [0, 1, 2, 63, 64, 5000])
@pytest.mark.parametrize("n_distinct", [1, 7, 10**9])
def test_counts_match_numpy(n, n_distinct):
    keys = np.random.default_rng(0).integers(n_distinct, size=2 * n)[::2] / 8
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    np.testing.assert_array_equal(count_equal(keys), counts[inverse])


def test_row_hashes_add_over_columns_and_separate_distinct_rows():
    x = np.random.default_rng(0).integers(3, size=(5, 400)).astype(float)
    hashes = hash_rows(x)
    np.testing.assert_array_equal(hashes, hash_rows(x[:2]) + hash_rows(x[2:], 2))
    is_equal = (x[:, :, np.newaxis] == x[:, np.newaxis]).all(axis=0)
    np.testing.assert_array_equal(np.equal.outer(hashes, hashes), is_equal)
