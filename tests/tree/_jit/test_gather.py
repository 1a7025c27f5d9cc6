"""The intrinsics that read scattered elements."""

import numpy as np
import pytest
from numba import njit

from imbalanced_rf.tree._jit.gather import (
    SHORT_ROW_BYTES,
    gather_cells,
    gather_short_rows,
    prefetch,
)
from imbalanced_rf.tree._jit.simd import load, store


def test_gather_cells_allows_unaligned_offsets():
    @njit
    def run_kernel(cells, rows, out):
        store(out, 0, gather_cells(cells, load(rows, 0, 2), 3, (0, 1)))

    run_kernel(
        np.arange(16, dtype="u1").view("<i2"), np.array([4, 1], "u4"), out := np.empty(4, "i2")
    )
    assert out.view("u1").tolist() == [12, 13, 13, 14, 3, 4, 4, 5]


def test_prefetch_accepts_out_of_bounds_offset():
    run_kernel = njit(lambda a, byte: prefetch(a, byte))
    run_kernel(np.zeros(1), 2**60)
    assert "llvm.prefetch" in run_kernel.inspect_llvm(run_kernel.signatures[0])


@pytest.mark.parametrize("dtype", ["<i2", "<i4"])
def test_short_rows_give_the_bytes_at_each_offset(dtype):
    @njit
    def run_kernel(cells, rows, stride, offsets, out):
        store(out, 0, gather_short_rows(cells, load(rows, 0, 8), stride, offsets))

    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    data = rng.integers(256, size=40 * SHORT_ROW_BYTES, dtype="u1")
    for stride in range(size, SHORT_ROW_BYTES + 1, size):
        rows, offsets = (
            rng.integers(30, size=8, dtype="u4"),
            rng.integers(stride - size + 1, size=4),
        )
        run_kernel(data.view(dtype), rows, stride, tuple(offsets), out := np.empty(32, dtype))
        starts = np.add.outer(rows * stride, offsets)
        expected = data[np.add.outer(starts, np.arange(size))]
        np.testing.assert_array_equal(out.view("u1"), expected.ravel())
