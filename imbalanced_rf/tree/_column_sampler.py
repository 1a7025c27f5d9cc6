"""Draws the columns that a node tries."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from ._jit.compiler import inline_kernel
from ._jit.simd import WIDTH, broadcast, store
from ._random import draw_below, draw_bits, to_unit_interval

_MAX_REJECTIONS = 32  # In a weighted draw of a column, before a linear scan takes over.


class ColumnSampler(NamedTuple):
    """The state of the draws. `weights` and `always_split` are as in `TreeParams`."""

    weights: np.ndarray
    always_split: np.ndarray
    root_order: np.ndarray  # uint32 (<= p,): the columns that the root draws from.
    # uint32 (p,): a node draws from ``order[:n_usable]``. It swaps constant columns to the end of
    # that range, so the nodes in other subtrees still see the same set.
    order: np.ndarray
    drawn: np.ndarray  # uint32 (p + padding,): the columns that the node tries, in order.
    is_constant: np.ndarray  # bool (p,), indexed as `drawn`.


def make_column_sampler(p: int, weights: np.ndarray, always_split: np.ndarray) -> ColumnSampler:
    is_drawable = weights > 0 if len(weights) else np.ones(p, bool)
    is_drawable[always_split] = False
    root_order = np.flatnonzero(is_drawable).astype(np.uint32)
    scratch = np.empty(p, np.uint32), np.empty(p + WIDTH, np.uint32), np.empty(p, np.bool_)
    return ColumnSampler(weights, always_split, root_order, *scratch)


@inline_kernel
def draw_columns(sampler: ColumnSampler, stream: np.ndarray, n_random: int, n_usable: int) -> int:
    """Fill ``sampler.drawn`` by a partial Fisher-Yates shuffle, then append `always_split`.

    Returns the number of columns. The last one is repeated after them, to pad its group.
    """
    order, drawn = sampler.order, sampler.drawn
    n_drawn, column = n_random + len(sampler.always_split), uint64(0)
    for index in range(uint64(n_drawn)):
        if index < uint64(n_random):
            other = _draw_column_index(sampler, stream, index, uint64(n_usable))
            column = uint64(order[other])
            order[other], order[index] = order[index], column
        else:
            column = uint64(sampler.always_split[index - uint64(n_random)])
        drawn[index] = column
    store(drawn, n_drawn, broadcast(column))
    return n_drawn


@inline_kernel
def _draw_column_index(sampler: ColumnSampler, stream: np.ndarray, start: int, stop: int) -> int:
    """Draw an index of ``sampler.order`` in `start`:`stop`, uniformly or by column weight."""
    order, weights, selected = sampler.order, sampler.weights, start
    for _ in range(_MAX_REJECTIONS):
        selected = start + draw_below(stream, stop - start)
        if not len(weights) or to_unit_interval(draw_bits(stream)) < weights[order[selected]]:
            return selected
    total = 0.0
    for index in range(start, stop):  # Weighted reservoir sampling.
        total += weights[order[index]]
        if to_unit_interval(draw_bits(stream)) * total < weights[order[index]]:
            selected = index
    return selected


@inline_kernel
def remove_constant_columns(sampler: ColumnSampler, n_random: int, n_usable: int) -> int:
    """Swap the constant columns among those drawn out of the usable range. Returns its new size."""
    order, is_constant = sampler.order, sampler.is_constant
    for step in range(n_random):
        index = uint64(n_random - 1 - step)
        n_usable -= is_constant[index]
        other = uint64(n_usable) if is_constant[index] else index
        order[index], order[other] = order[other], order[index]
    return n_usable
