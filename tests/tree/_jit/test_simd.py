"""SIMD intrinsics, compared with numpy."""

import numpy as np
import pytest
from numba import njit

from imbalanced_rf.tree._jit import simd
from imbalanced_rf.tree._jit.gather import gather_cells, take
from imbalanced_rf.tree._jit.simd import arange, broadcast, convert, load, store, where

reverse_four = simd.make_shuffle([3, 2, 1, 0])


def make_random_vectors(dtype):
    """Return two arrays of 16 values from the full range of `dtype`, with one tie."""
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 16), dtype)
    b[3] = a[3]
    return a, b


@njit
def apply_operators(a, b, out):
    x, y = load(a, 0), load(b, 0)
    results = (x + y, x - y, x * y, x / 7, x & y, x | y, x ^ y, x << 3, x >> 3)
    for row, result in enumerate((*results, simd.minimum(x, y), simd.maximum(x, 0))):
        store(out, (row, 0), result)
    flags = (x < y, x <= y, x == y, x >= y, x > y)
    return (
        [simd.to_bitmask(flag) for flag in flags],
        simd.get_dtype_max(x),
        simd.get_bit_width(x),
    )


@pytest.mark.parametrize(("dtype", "unsigned"), [(np.int16, np.uint16), (np.int32, np.uint32)])
def test_integers_are_signed_and_wrap(dtype, unsigned):
    a, b = make_random_vectors(dtype)
    out = np.empty((11, 16), dtype)
    flags, dtype_max, n_bits = apply_operators(a, b, out)
    expected = [a + b, a - b, a * b, np.trunc(a / 7), a & b, a | b, a ^ b, a << 3]
    expected += [a.view(unsigned) >> 3, np.minimum(a, b), np.maximum(a, 0)]
    np.testing.assert_array_equal(out, expected)
    assert flags == [flag @ 2 ** np.arange(16) for flag in (a < b, a <= b, a == b, a >= b, a > b)]
    assert (dtype_max, n_bits) == (np.iinfo(dtype).max, np.iinfo(dtype).bits)


def test_float_operations():
    @njit
    def run_kernel(a, b, out):
        x, y = simd.to_float64(load(a, 0)), simd.to_float64(load(b, 0))
        store(out, 0, where(x > y, simd.absolute(x * y - x) / (y + 0.5), broadcast(-np.inf)))
        return simd.reduce_max(load(out, 0))

    a, b = make_random_vectors(np.int32)
    out = np.empty(16)
    expected = np.where(a > b, abs(a * b.astype(float) - a) / (b + 0.5), -np.inf)
    assert run_kernel(a, b, out) == expected.max()
    np.testing.assert_array_equal(out, expected)


def test_reductions():
    @njit
    def run_kernel(a, out):
        x = load(a, 0)
        store(out, (0, 0), simd.reduce_min_strided(x, 4))
        store(out, (1, 0), simd.reduce_max_strided(x, 2, 4))
        return simd.reduce_min(x), simd.reduce_max(x), simd.reduce_sum(x)

    a, out = make_random_vectors(np.int32)[0], np.empty((2, 16), np.int32)
    assert run_kernel(a, out) == (a.min(), a.max(), a.sum(dtype=np.int32))
    np.testing.assert_array_equal(out[0], np.tile(a.reshape(4, 4).min(axis=0), 4))
    np.testing.assert_array_equal(out[1], np.tile(a.reshape(4, 2, 2).max(axis=1), 2).ravel())


def test_conversions_zero_extend_integers():
    @njit
    def run_kernel(narrow, wide, words):
        before = load(wide, 0)
        store(wide, 0, convert(load(narrow, 0), wide))
        store(narrow, 0, convert(before, narrow))
        store(words, 0, simd.from_words((np.uint64(2**32 + 5), np.uint64(7)), arange(8)))

    narrow, wide, words = (
        make_random_vectors(np.int16)[0],
        make_random_vectors(np.int32)[0],
        np.empty(8, np.int32),
    )
    expected = wide.astype(np.int16), narrow.view(np.uint16).copy()
    run_kernel(narrow, wide, words)
    np.testing.assert_array_equal((narrow, wide), expected)
    assert words.tolist() == [5, 1, 7, 0] * 2


def test_take_and_shuffle_reorder_vector_elements():
    @njit
    def run_kernel(a, order, out):
        store(out, 0, take(a, load(order, 0, 8)))
        store(out, 8, take(a, (15, 2)))
        store(out, 10, reverse_four(load(a, 0)))

    a, order = make_random_vectors(np.int32)[0], np.array([7, 0, 0, 3, 5, 1, 6, 2], np.int32)
    run_kernel(a, order, out := np.empty(14, np.int32))
    np.testing.assert_array_equal(out, a[np.r_[order, 15, 2, 3, 2, 1, 0]])


@pytest.mark.parametrize("indices", [(1, 0, 0), (0, 16, 0), (0, 0, 61)])
def test_boundscheck_raises_index_error(indices):
    @njit(boundscheck=True)
    def run_kernel(a, start, index, byte):
        taken = take(a, (index,)) + gather_cells(a, arange(1), 0, (byte,))
        return simd.reduce_sum(load(a, start)) + simd.reduce_sum(taken)

    assert run_kernel(np.ones(16, np.int32), 0, 15, 60) == 18
    with pytest.raises(IndexError):
        run_kernel(np.ones(16, np.int32), *indices)


def test_bit_instructions_match_python_integers():
    @njit
    def run_kernel(a, b):
        return simd.compute_high_product(a, b), simd.count_bits(a), simd.count_trailing_zeros(a)

    random_words = np.random.default_rng(1).integers(2**64, size=50, dtype=np.uint64).tolist()
    words = [0, 1, 2**63, 2**64 - 1, *random_words]
    for a, b in zip(words, reversed(words), strict=True):
        n_zeros = (a & -a).bit_length() - 1 if a else 64
        assert run_kernel(np.uint64(a), np.uint64(b)) == (a * b >> 64, a.bit_count(), n_zeros)
