"""Rank codes against numpy's, in both layouts."""

import numpy as np
import pytest

from imbalanced_rf.tree._parallel import Workers
from imbalanced_rf.tree._rank_encoding import (
    MIN_ROWS_TO_HASH,
    encode_ranks,
    make_unique_value_table,
)


def read_codes(layout, masks, column, n):
    """Read a column's codes as the kernels do, with -1 for a missing value."""
    cells, start = layout.cells, layout.offsets[column]
    codes = np.ndarray(n, cells.dtype, cells, start, (layout.stride,)) & masks[column]
    return np.where(codes == masks[column], -1, codes)


def assert_codes_match_numpy(x, n_levels):
    table, ranks = encode_ranks(x, n_levels, Workers())
    for j, values in enumerate(x):
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        expected = values if n_levels[j] else np.searchsorted(distinct, values)
        for layout in (ranks.by_column, ranks.by_row):
            codes = read_codes(layout, ranks.masks, j, len(values))
            np.testing.assert_array_equal(codes, np.where(np.isnan(values), -1, expected))
        assert ranks.n_codes[j] == (n_levels[j] or len(distinct))
        assert table.has_missing[j] == np.isnan(values).any()
        if len(counts) and not n_levels[j]:
            assert counts[ranks.modes[j]] == counts.max()
    return ranks


@pytest.mark.parametrize("n", [3000, MIN_ROWS_TO_HASH, 40_000])
def test_rank_codes_are_lossless(n):
    rng = np.random.default_rng(0)
    special_values = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 5e-324, -5e-324]
    near_equal = 1 + rng.integers(2000, size=n) * 2.0**-52
    x = np.array(
        [
            rng.normal(size=n),
            rng.choice(special_values, n),
            near_equal,
            -near_equal,
            1e9 + rng.permutation(n),
        ]
    )
    x = np.vstack(
        [x, rng.integers(-3, 40, size=n), rng.integers(50, size=n) * 1000.5, np.full(n, np.nan)]
    )
    assert_codes_match_numpy(x, np.zeros(len(x), np.int32))


@pytest.mark.parametrize("n_copies", [1, MIN_ROWS_TO_HASH])
def test_factor_codes_are_levels(n_copies):
    x = np.tile([[4, 0, np.nan, 4, 2], [1, 1, 1, 1, 1.0]], n_copies)
    assert_codes_match_numpy(x, np.array([7, 40_000]))


def test_distinct_count_near_hash_table_capacity():
    capacity = len(make_unique_value_table(MIN_ROWS_TO_HASH).values)
    x = np.arange(MIN_ROWS_TO_HASH, 0.0, -1) % np.arange(capacity - 2, capacity + 2)[:, np.newaxis]
    assert_codes_match_numpy(x, np.zeros(len(x), np.int32))


@pytest.mark.parametrize(
    ("n_codes", "row_bytes"),
    [([255, 256, 32_767, 2, 2], 8), ([255, 256, 32_768, 65_535, 65_536], 12)],
)
def test_row_layout_uses_minimal_code_widths(n_codes, row_bytes):
    x = np.arange(70_000.0) % np.array(n_codes)[:, np.newaxis]
    x[:, -1] = np.nan
    assert assert_codes_match_numpy(x, np.zeros(len(x), np.int32)).by_row.stride == row_bytes


def test_table_with_more_columns_than_rows_has_a_missing_flag_per_column():
    x = np.random.default_rng(0).normal(size=(50, 4))
    x[40, 1] = np.nan
    table, _ = encode_ranks(x, np.zeros(50, np.int32), Workers(1))
    assert table.has_missing.tolist() == [column == 40 for column in range(50)]
