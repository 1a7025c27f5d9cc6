"""Exact inversion of a non-decreasing function of doubles."""

from collections.abc import Callable

import numpy as np


def invert_increasing(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, start: float = -np.inf
) -> np.ndarray:
    """Return the largest doubles from `start` up whose `function` is at most `values`.

    >>> invert_increasing(np.floor, np.array([1.0, np.inf])).tolist()
    [1.9999999999999998, inf]
    """
    low = _flip_negatives(np.full(len(values), start).view(np.int64))
    high = np.full(len(values), np.inf).view(np.int64) + 1
    with np.errstate(all="ignore"):
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            is_below = function(_flip_negatives(middle).view(np.float64)) <= values
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return _flip_negatives(low).view(np.float64)


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Convert the bits of doubles to integers in the same order, or back."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
