"""Random streams. Saved forests regenerate their samples from them, so they must not change.

A stream is a uint64 array whose first element is the state of a wyrand generator. Each tree has a
key, from which it derives one stream per purpose, so no result depends on the order of execution.
"""

import hashlib

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from ._jit.compiler import inline_kernel, kernel
from ._jit.simd import compute_high_product

# The purposes of a tree's streams, as labels for `derive_key`.
SAMPLING, SPLITTING, MISSING, PERTURBATION, SYNTHESIS = (np.uint64(n) for n in range(1, 6))
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / the golden ratio: a hash multiplier.
_STATE_INCREMENT = np.uint64(0x2D358DCCAA6C78A5)


@register_jitable(_nrt=False, forceinline=True)
def derive_key(key: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Hash a key and a label with splitmix64. Both are uint64 arrays, or scalars in a kernel."""
    mixed = key + label * GOLDEN_GAMMA
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def make_keys(seed: int, count: int, first: int = 0) -> np.ndarray:
    """Return `count` uint64 keys, starting at index `first`, for a seed of any size and sign."""
    root = np.frombuffer(hashlib.sha256(str(seed).encode()).digest()[:8], "<u8")
    return derive_key(root, np.arange(first, first + count, dtype=np.uint64))


@inline_kernel
def advance_stream(stream: np.ndarray, n_draws: int) -> int:
    """Skip `n_draws` draws, and return the prior state, for `draw_bits_at` and `draw_below_at`."""
    state = stream[0]
    stream[0] = state + uint64(n_draws) * _STATE_INCREMENT
    return state


@inline_kernel
def draw_bits_at(state: int, index: int) -> int:
    """Return the 64 bits of the draw at `index` after `state`."""
    state += (uint64(index) + uint64(1)) * _STATE_INCREMENT
    other = state ^ uint64(0x8BB84B93962EACC9)
    return compute_high_product(state, other) ^ (state * other)


@inline_kernel
def draw_below_at(state: int, index: int, limit: int) -> int:
    """Return the draw at `index` after `state` as a uint64, uniform on [0, limit)."""
    return compute_high_product(draw_bits_at(state, index), uint64(limit))


@inline_kernel
def draw_bits(stream: np.ndarray) -> int:
    return draw_bits_at(advance_stream(stream, uint64(1)), uint64(0))


@inline_kernel
def draw_below(stream: np.ndarray, limit: int) -> int:
    return draw_below_at(advance_stream(stream, uint64(1)), uint64(0), uint64(limit))


@inline_kernel
def to_unit_interval(bits: int) -> float:
    """Convert 64 random bits to a float that is uniform on [0, 1)."""
    return np.int64(bits >> uint64(11)) * 2.0**-53


def draw_uniforms(keys: np.ndarray, purpose: np.uint64, count: int) -> np.ndarray:
    """Return float64 (len(keys), count) values, uniform on [0, 1): one stream per row."""
    out = np.empty((len(keys), count))
    _fill_uniforms(derive_key(keys, np.array([purpose])), out)
    return out


@kernel
def _fill_uniforms(streams: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of `out`, float64 (n, count), from its state in `streams`, uint64 (n,)."""
    for row in range(out.shape[0]):
        stream = streams[row:]
        for column in range(out.shape[1]):
            out[row, column] = to_unit_interval(draw_bits(stream))
