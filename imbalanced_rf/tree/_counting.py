"""Hashes rows and counts equal keys, for the search for duplicate rows that precedes each fit."""

import numpy as np
from numba import uint64

from ._jit.compiler import tree_kernel
from ._random import derive_key


def hash_rows(x: np.ndarray, first_column: int = 0) -> np.ndarray:
    """Return a uint64 hash of each row of `x`, float64 (p, n): the sum of a hash of each value.

    `first_column` is the index of ``x[0]`` in its table, so that blocks of columns can be added.
    """
    hashes = np.zeros(x.shape[1], np.uint64)
    _add_hashes(np.require(x, None, ["C", "W"]).view(np.uint64), first_column, hashes)
    return hashes


@tree_kernel
def _add_hashes(x: np.ndarray, first_column: int, hashes: np.ndarray) -> None:
    for column in range(len(x)):
        for row in range(len(hashes)):
            hashes[row] += derive_key(x[column, row], uint64(first_column + column))


def count_equal(keys: np.ndarray) -> np.ndarray:
    """Return how many of `keys`, a 1-D array of 64-bit values, have the bits of each one."""
    slots, firsts = np.zeros(2 << len(keys).bit_length(), np.uint32), np.empty(len(keys), np.uint32)
    counts = np.zeros(len(keys), np.int64)
    _count_keys(np.require(keys, None, ["C", "W"]).view(np.uint64), slots, firsts, counts)
    return counts


@tree_kernel
def _count_keys(
    keys: np.ndarray, slots: np.ndarray, firsts: np.ndarray, counts: np.ndarray
) -> None:
    """Fill the zeroed `counts`, int64 (n,), for `keys`, uint64 (n,).

    slots : uint32, a zeroed hash table whose size is a power of two above n. It holds 1 + the
        index of the first occurrence of each key.
    firsts : uint32 (n,), workspace for those indices.
    """
    mask = uint64(len(slots) - 1)
    for index in range(len(keys)):
        slot = derive_key(keys[index], uint64(1)) & mask
        while slots[slot] and keys[slots[slot] - uint64(1)] != keys[index]:
            slot = slot + uint64(1) & mask
        slots[slot] = slots[slot] if slots[slot] else index + 1
        firsts[index] = slots[slot] - 1
        counts[firsts[index]] += 1
    for index in range(len(keys)):
        counts[index] = counts[firsts[index]]
