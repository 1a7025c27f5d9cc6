"""Computes statistics of proximities: within-class sums, nearest neighbors and classical MDS."""

import threading
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._jit.compiler import kernel, vectorized_inline_kernel
from ._leaf_index import Proximities, read_rows, visit_rows
from ._parallel import Workers

_SELF_PROXIMITY = 2.0  # Exceeds any proximity, so that a row is always its own nearest neighbor.
_N_BINS = 256
_SAMPLE_STEP = 31  # A prime, so that it aliases with few periodic patterns in the row order.


class _Workspace(NamedTuple):
    """The workspace of the nearest-neighbor search.

    Proximities are compared as int64, because positive floats sort like their bit patterns.
    """

    neighbors: np.ndarray  # uint32 (n + 1,): the candidate rows, and then the neighbors.
    values: np.ndarray  # int64 (n,): the input of `_select_by_rank`.
    histogram: np.ndarray  # uint32 (_N_BINS,)
    totals: np.ndarray  # float64 (classes, 2): the number of neighbors and their summed proximity.
    best: np.ndarray  # float64 (classes, 3): the highest totals so far, and their row, negated.


def sum_within_class_squares(
    source: Proximities, codes: np.ndarray, workers: Workers
) -> np.ndarray:
    """Return each row's sum of squared proximities to the rows of its class."""
    sums = np.empty(len(codes))

    def sum_block(rows: np.ndarray, block: np.ndarray) -> None:
        _mask_other_classes(rows, block, codes)
        sums[rows] = np.einsum("ij,ij->i", block, block)

    visit_rows(source, np.arange(len(codes)), sum_block, workers)
    return sums


@kernel
def _mask_other_classes(rows: np.ndarray, block: np.ndarray, codes: np.ndarray) -> None:
    """Zero the proximities in `block`, float64 (len(rows), n), between different classes.

    rows : int64, the rows that `block` holds.
    codes : integer (n,), each row's class.
    """
    for i in range(len(rows)):
        proximities, code = block[i], codes[rows[i]]
        for other in range(len(proximities)):
            proximities[other] *= codes[other] == code


def find_densest_neighborhoods(
    source: Proximities, codes: np.ndarray, available: np.ndarray, n_nbr: int, workers: Workers
) -> dict[int, np.ndarray]:
    """Map each class to its rows in the `n_nbr`-neighborhood that contains the most of them.

    Only the rows in the boolean mask `available` are used. Ties go to the center with the highest
    summed proximity to those rows, and then to the first.
    """
    n, n_classes, excluded = len(codes), codes.max() + 1, np.flatnonzero(~available)
    best, lock = [(0.0, 0.0, 0.0)] * n_classes, threading.Lock()

    def search_block(rows: np.ndarray, block: np.ndarray) -> np.ndarray:
        block[:, excluded] = 0
        block[np.arange(len(rows)), rows] = _SELF_PROXIMITY
        buffers = np.empty(n + 1, np.uint32), np.empty(n, np.int64), np.empty(_N_BINS, np.uint32)
        work = _Workspace(*buffers, np.empty((n_classes, 2)), np.zeros((n_classes, 3)))
        count = _score_neighborhoods(rows, block, block.view(np.int64), n_nbr, codes, work)
        with lock:
            best[:] = map(max, best, map(tuple, work.best.tolist()))
        return work.neighbors[:count]

    visit_rows(source, np.flatnonzero(available), search_block, workers)
    neighborhoods = {}
    for k in np.unique(codes[available]):
        center = np.array([-best[k][2]], np.int64)
        neighbors = search_block(center, read_rows(source, center))
        neighborhoods[int(k)] = neighbors[codes[neighbors] == k]
    return neighborhoods


@vectorized_inline_kernel
def _select_by_rank(values: np.ndarray, rank: int, histogram: np.ndarray) -> tuple[int, int]:
    """Return the `rank`-th largest of `values`, and how many of the top `rank` equal it.

    `values`, int64, is narrowed in place to one bin of `histogram`, uint32 (_N_BINS,), after
    another. Unlike ``np.partition`` this is not slowed by ties, and most proximities are tied.
    """
    count = len(values)
    while True:
        low = high = values[0]
        for i in range(count):
            low, high = min(low, values[i]), max(high, values[i])
        if low == high:
            return low, rank
        shift = 0
        while (high - low) >> shift >= _N_BINS:
            shift += 1
        for bin_index in range(_N_BINS):
            histogram[bin_index] = 0
        for i in range(count):
            histogram[uint64((values[i] - low) >> shift)] += 1
        bin_index = (high - low) >> shift
        while histogram[bin_index] < rank:
            rank -= histogram[bin_index]
            bin_index -= 1
        n_kept = uint64(0)
        for i in range(count):
            value = values[n_kept] = values[i]
            n_kept += uint64((value - low) >> shift == bin_index)
        count = int64(n_kept)


@vectorized_inline_kernel
def _find_neighbors(bits: np.ndarray, n_nbr: int, work: _Workspace) -> int:
    """List a row's neighbors in ``work.neighbors``, in row order, and return their number.

    `bits` is int64 (n,), the bit patterns of the row's proximities. Rows at proximity 0 are never
    neighbors, because only the row order could select among them.
    """
    neighbors, values = work.neighbors, work.values
    # A sample gives a lower bound that nearly always holds, which saves ranking most rows.
    bound, n_sampled, expected_rank = 1, len(bits) // _SAMPLE_STEP, n_nbr // _SAMPLE_STEP + 1
    rank = expected_rank + int(3 * np.sqrt(expected_rank))
    if rank <= n_sampled:
        for i in range(n_sampled):
            values[i] = max(bits[i * _SAMPLE_STEP], 1)
        bound = _select_by_rank(values[:n_sampled], rank, work.histogram)[0]
    while True:
        n_candidates = uint64(0)
        for other in range(len(bits)):
            neighbors[n_candidates] = other
            n_candidates += uint64(bits[other] >= bound)
        if bound == 1 or int64(n_candidates) >= n_nbr:
            break
        bound = 1
    if int64(n_candidates) <= n_nbr:
        return int64(n_candidates)

    for i in range(int64(n_candidates)):
        values[i] = bits[neighbors[i]]
    min_bits, n_tied = _select_by_rank(values[:n_candidates], n_nbr, work.histogram)
    n_kept = uint64(0)
    for i in range(int64(n_candidates)):
        other = neighbors[n_kept] = neighbors[i]
        n_tied -= bits[other] == min_bits
        n_kept += uint64(bits[other] >= min_bits + (n_tied < 0))
    return n_nbr


@kernel
def _score_neighborhoods(
    rows: np.ndarray,
    block: np.ndarray,
    bits: np.ndarray,
    n_nbr: int,
    codes: np.ndarray,
    work: _Workspace,
) -> int:
    """Update ``work.best`` with the neighborhoods of `rows`, int64.

    The last row's neighbors stay in ``work.neighbors``, and their number is returned.

    block, bits : (len(rows), n), the proximities as float64 and viewed as int64.
    codes : integer (n,), each row's class.
    """
    totals, best = work.totals, work.best
    for i in range(len(rows)):
        n_neighbors, proximities = _find_neighbors(bits[i], n_nbr, work), block[i]
        for k in range(len(totals)):
            totals[k, 0] = totals[k, 1] = 0
        for other in work.neighbors[:n_neighbors]:
            code = uint64(codes[other])
            totals[code, 0] += 1
            totals[code, 1] += proximities[other]
        for k in range(len(totals)):
            score = totals[k, 0], totals[k, 1], -float(rows[i])
            if score > (best[k, 0], best[k, 1], best[k, 2]):
                best[k, 0], best[k, 1], best[k, 2] = score
    return n_neighbors


def compute_classical_mds(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates (n, k) and eigenvalues for the distances 1 - `matrix`, by Lanczos."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    n = len(matrix)
    matrix = np.ascontiguousarray(matrix.T if matrix.flags.f_contiguous else matrix).view()
    matrix.flags.writeable = False  # pandas may return it read-only, so this compiles only once.

    def apply_operator(vector: np.ndarray) -> np.ndarray:
        product = np.zeros(n)
        _add_product(matrix, vector - vector.mean(), product)
        # Adding `vector` shifts each eigenvalue by 1, because ARPACK fails on a zero matrix.
        return product - product.mean() + vector

    start = np.random.default_rng(0).standard_normal(n)
    operator = LinearOperator((n, n), apply_operator, dtype=np.float64)
    shifted, vectors = eigsh(operator, k, which="LA", v0=start, tol=1e-12)
    eigenvalues, vectors = shifted[::-1] - 1, vectors[:, ::-1]
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(k)])
    return vectors * signs * np.sqrt(np.where(eigenvalues > 1e-10, eigenvalues, 0)), eigenvalues


@kernel
def _add_product(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    """Add the matrix product of -(1 - `matrix`)^2 / 2 and `vector` to `product`.

    The square is elementwise, and its constant term is omitted because centering removes it.

    matrix : float64 (n, n), symmetric.
    vector, product : float64 (n,)
    """
    for row in range(len(matrix)):
        proximities, weight = matrix[row], vector[row]
        for other in range(len(proximities)):
            product[other] += weight * proximities[other] * (1 - 0.5 * proximities[other])
