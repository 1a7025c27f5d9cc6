"""Encodes each column as integer codes, on which the split search works.

A number's code is its rank among the distinct values of its column. A factor's code is its level.
Long columns with few distinct values are hashed, so that only those values are sorted.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._jit.compiler import inline_kernel, kernel, tree_kernel
from ._jit.gather import SHORT_ROW_BYTES, prefetch
from ._jit.simd import Vector, where
from ._parallel import TaskQueue, Workers, run_parallel, split_batches
from ._random import GOLDEN_GAMMA
from ._tree import Table, make_table

MIN_ROWS_TO_HASH = 4096  # Sorting a shorter column takes less time than the calls to hash it.
_MAX_HASHED_VALUES = 2**15  # A larger hash table would not stay in the cache.
_SLOTS_PER_VALUE = 4
_SIGN_BIT = np.uint64(1 << 63)

_MAX_INT16_CODES = np.iinfo(np.int16).max
_MAX_CACHED_BYTES = 2**19  # Codes up to this size stay in the cache in any layout.
_MAX_DUPLICATED_BYTES = 2**25  # Larger codes are stored in one layout only.
_MAX_ROW_MAJOR_COLUMNS = 1000
_SPARSE_NODE_RATIO = 4  # A node with under 1 / this of the rows is faster to read by row.
_MIN_PREFETCH_BYTES = 2**22
PREFETCH_DISTANCE = 48  # In rows.


class Layout(NamedTuple):
    """A code is the element at byte ``row * stride + offsets[column]``, ANDed with its mask."""

    cells: np.ndarray  # Two-dimensional. int16 if every code fits, or else int32.
    stride: int
    offsets: np.ndarray  # int64 (p,)
    should_prefetch: bool = False
    has_short_rows: bool = False  # Whether `gather_short_rows` can read it.


class Ranks(NamedTuple):
    """The codes of a table. Either layout may be the same object as the other."""

    by_column: Layout
    # Each row of a deep node occupies a separate cache line in every column of `by_column`, but
    # only a few lines in total here.
    by_row: Layout
    min_rows_by_column: int  # A node with fewer rows is read from `by_row`.
    masks: np.ndarray  # The cells' dtype (p,): a column's bits. A missing value has all set.
    n_codes: np.ndarray  # int32 (p,)
    modes: np.ndarray  # int32 (p,): the most frequent code.


class UniqueValueTable(NamedTuple):
    """A hash table that gives a column's distinct values ids from 1. Id 0 is for missing values."""

    slots: np.ndarray  # uint16 (_SLOTS_PER_VALUE * capacity,): an id, or 0 for an empty slot.
    values: np.ndarray  # float64 (capacity,), by id.
    counts: np.ndarray  # int32 (capacity,), by id.


class _Encoding(NamedTuple):
    codes: np.ndarray  # int16 or int32 (p, n), with -1 for a missing value.
    n_codes: np.ndarray  # int32 (p,)
    modes: np.ndarray  # int32 (p,)


@inline_kernel
def select_layout(ranks: Ranks, n_rows: int) -> Layout:
    return ranks.by_row if n_rows < ranks.min_rows_by_column else ranks.by_column


@inline_kernel
def prefetch_rows(
    layout: Layout, rows: np.ndarray, start: int, n_rows: int, first_byte: int, last_byte: int
) -> None:
    """In a large table, prefetch two bytes of each of `n_rows` rows that will be read soon.

    rows : uint32 (>= start + PREFETCH_DISTANCE + n_rows,)
    """
    if layout.should_prefetch:
        cells, stride, ahead = layout.cells, layout.stride, start + PREFETCH_DISTANCE
        for index in range(uint64(ahead), uint64(ahead + n_rows)):
            prefetch(cells, rows[index] * stride + first_byte)
            prefetch(cells, rows[index] * stride + last_byte)


@inline_kernel
def mask_codes(cells: Vector, masks: Vector, missing: int) -> Vector:
    """Extract the codes from a vector of cells, with `missing` for missing values."""
    return where((cells & masks) < masks, cells & masks, missing)


def encode_ranks(
    x: np.ndarray, n_levels: np.ndarray, workers: Workers, by_row: bool = True
) -> tuple[Table, Ranks]:
    """Encode `x`, of shape (p, n), losslessly. ``by_row=False`` omits the row-major layout."""
    p, n = x.shape
    table = make_table(x, n_levels, np.zeros(p, np.bool_))  # `has_missing` is filled in below.
    codes: np.ndarray = np.empty((p, n), _select_code_dtype(max(n, n_levels.max())))
    n_codes, modes = np.empty((2, p), np.int32)
    args, batches = (table, _Encoding(codes, n_codes, modes)), split_batches(range(p), 6 * n)
    run_parallel(_rank_columns, batches, args, workers, "Ranking", len(batches))
    del args  # The wide codes are freed by the next line.
    codes = codes.astype(_select_code_dtype(n_codes.max()), copy=False)
    ranks = _make_column_layout(codes, n_codes, modes)
    return table, _add_row_layout(ranks, workers) if by_row else ranks


def tile_ranks(ranks: Ranks) -> Ranks:
    """Return the ranks of two copies of the rows. `ranks` must have the column-major layout."""
    return _make_column_layout(np.tile(ranks.by_column.cells, 2), ranks.n_codes, ranks.modes)


def _should_store_by_row(codes: np.ndarray) -> bool:
    p, n = codes.shape
    return codes.nbytes > _MAX_CACHED_BYTES and p <= min(_MAX_ROW_MAJOR_COLUMNS, n // 100)


def _select_code_dtype(n_codes: int) -> type:
    return np.int16 if n_codes <= _MAX_INT16_CODES else np.int32


def _make_column_layout(codes: np.ndarray, n_codes: np.ndarray, modes: np.ndarray) -> Ranks:
    layout = Layout(codes, codes.itemsize, np.arange(len(codes)) * codes[0].nbytes)
    masks = np.full(len(codes), np.iinfo(codes.dtype).max, codes.dtype)
    return Ranks(layout, layout, 0, masks, n_codes, modes)


def _add_row_layout(ranks: Ranks, workers: Workers) -> Ranks:
    """Add the row-major layout if it is faster. A code takes only the bytes that it needs."""
    codes = ranks.by_column.cells
    p, n = codes.shape
    widths = 1 + np.searchsorted(256 ** np.arange(1, 4), ranks.n_codes, "right")
    has_short_rows = int(widths.sum()) <= SHORT_ROW_BYTES
    if not (has_short_rows or _should_store_by_row(codes)):
        return ranks
    masks = np.minimum(256**widths - 1, ranks.masks).astype(codes.dtype)
    offsets = np.concatenate([[0], np.cumsum(widths)])
    # There are padding rows, because the last code is loaded with the bytes that follow it.
    cells = np.empty(
        (n + 1 + SHORT_ROW_BYTES // codes.itemsize, -(-offsets[-1] // codes.itemsize)), codes.dtype
    )

    def pack_batches(queue: TaskQueue[range]) -> None:
        for rows in queue:
            _pack_rows(codes, offsets, rows.start, cells[rows.start : rows.stop].view(np.uint8))
            queue.advance(1)

    batches = split_batches(range(n), 4 * p)
    run_parallel(pack_batches, batches, (), workers, "Ranking", len(batches))
    should_prefetch = cells.nbytes > _MIN_PREFETCH_BYTES
    by_row = Layout(cells, cells.strides[0], offsets[:-1], should_prefetch, has_short_rows)
    by_column = ranks.by_column if codes.nbytes <= _MAX_DUPLICATED_BYTES else by_row
    min_rows_by_column = n + 1 if has_short_rows else n // _SPARSE_NODE_RATIO
    return Ranks(by_column, by_row, min_rows_by_column, masks, ranks.n_codes, ranks.modes)


@kernel
def _pack_rows(codes: np.ndarray, offsets: np.ndarray, start: int, out: np.ndarray) -> None:
    """Write the codes of the rows from `start` on as little-endian bytes.

    codes : int16 or int32 (p, n)
    offsets : int64 (p + 1,), each column's first byte in a row, then the end.
    out : uint8 (n_rows, stride)
    """
    for column in range(len(codes)):
        values = codes[column, start:]
        for byte in range(offsets[column + 1] - offsets[column]):
            offset = uint64(offsets[column] + byte)
            for row in range(len(out)):
                out[row, offset] = values[row] >> 8 * byte


def _rank_columns(queue: TaskQueue[range], table: Table, encoding: _Encoding) -> None:
    """Fill in `encoding` and ``table.has_missing`` for each batch of columns in `queue`."""
    n = table.x.shape[1]
    uniques, keys = make_unique_value_table(n), np.empty((0, n), np.uint64)
    for batch in queue:
        if len(keys) < len(batch):
            keys = np.empty((len(batch), n), np.uint64)
        if n < MIN_ROWS_TO_HASH:
            _rank_by_sorting(table, encoding, batch.start, keys[: len(batch)])
        else:
            for column in batch:
                if not _rank_by_hashing(table, encoding, column, uniques):
                    _rank_by_sorting(table, encoding, column, keys[:1])
        queue.advance(1)


def make_unique_value_table(n_rows: int) -> UniqueValueTable:
    capacity = min(1 << (n_rows // 3).bit_length() >> 1, _MAX_HASHED_VALUES)
    slots = np.empty(_SLOTS_PER_VALUE * capacity, np.uint16)
    return UniqueValueTable(slots, np.empty(capacity), np.empty(capacity, np.int32))


def _rank_by_hashing(table: Table, out: _Encoding, column: int, uniques: UniqueValueTable) -> bool:
    """Encode one column. Returns False if it has too many distinct values or hash collisions."""
    codes, n_levels = out.codes[column], table.n_levels[column]
    uniques.slots.fill(0)
    n_ids = _assign_ids(table.x[column], uniques, 65 - len(uniques.slots).bit_length(), codes)
    if not n_ids:
        return False
    values, code_of_id = uniques.values[1:n_ids], np.full(n_ids, -1, codes.dtype)
    if n_levels:
        code_of_id[1:] = values
    else:
        code_of_id[1:][values.argsort()] = np.arange(len(values))
    _replace_ids(code_of_id, codes)
    out.modes[column] = code_of_id[1 + uniques.counts[1:n_ids].argmax()] if len(values) else 0
    out.n_codes[column], table.has_missing[column] = n_levels or len(values), uniques.counts[0] > 0
    return True


@tree_kernel
def _assign_ids(column: np.ndarray, uniques: UniqueValueTable, shift: int, ids: np.ndarray) -> int:
    """Write the id of each row's value. Returns the number of ids including id 0, or 0 on failure.

    column : float64 (n,)
    shift : reduces a 64-bit hash to a slot index.
    ids : int16 or int32 (n,)
    """
    slots, values, counts = uniques
    n_ids, counts[0], slot_mask = uint64(1), 0, uint64(len(slots) - 1)
    probes_left = len(column)  # The limit prevents quadratic time on any input.
    for row in range(len(column)):
        value, value_id = column[row] + 0.0, uint64(0)  # The addition turns -0.0 into 0.0.
        bits = np.float64(value).view(np.uint64)
        slot = (bits ^ bits >> uint64(32)) * GOLDEN_GAMMA >> uint64(shift)
        while value == value:  # NaN keeps id 0.
            value_id = uint64(slots[slot])
            if value_id and values[value_id] == value:
                break
            if n_ids == uint64(len(values)) or not probes_left:
                return 0
            if value_id:
                slot, probes_left = slot + uint64(1) & slot_mask, probes_left - 1
            else:
                slots[slot], values[n_ids], counts[n_ids] = n_ids, value, 0
                n_ids += uint64(1)
        ids[row] = value_id
        counts[value_id] += 1
    return int64(n_ids)


@tree_kernel
def _replace_ids(code_of_id: np.ndarray, ids: np.ndarray) -> None:
    """Map `ids`, (n,), in place through `code_of_id`, (n_ids,). Both are int16 or both int32."""
    for row in range(len(ids)):
        ids[row] = code_of_id[uint64(ids[row])]


def _rank_by_sorting(table: Table, encoding: _Encoding, start: int, keys: np.ndarray) -> None:
    """Encode the columns from `start` on. `keys` is a uint64 (n_columns, n) scratch array."""
    row_mask = np.uint64((1 << keys.shape[1].bit_length()) - 1)
    is_unsorted = np.empty(len(keys), np.bool_)
    # Sorting keys with the row index in their low bits is several times faster than argsort.
    _make_sort_keys(table.x, start, row_mask, keys)
    keys.sort(axis=1)
    _assign_codes(table, encoding, start, row_mask, keys, is_unsorted)
    for offset in is_unsorted.nonzero()[0].tolist():  # Some values differ only in those low bits.
        column, rows = start + offset, keys[offset] & row_mask
        rows = rows[np.argsort(table.x[column, rows], kind="stable")]
        _assign_codes(table, encoding, column, row_mask, rows[np.newaxis], np.empty(1, np.bool_))


@kernel
def _make_sort_keys(x: np.ndarray, start: int, row_mask: int, keys: np.ndarray) -> None:
    """Write keys that sort as the values do, NaN last, with the row index in the bits `row_mask`.

    x : float64 (p, n)
    keys : uint64 (n_columns, n), for the columns from `start` on.
    """
    for offset in range(len(keys)):
        values, out = x[start + offset], keys[offset]
        for row in range(len(values)):
            value = values[row] + 0.0  # Turns -0.0 into 0.0.
            bits = np.float64(value).view(np.uint64)
            ordered = ~bits if value < 0 else bits | _SIGN_BIT
            out[row] = ((ordered if value == value else ~uint64(0)) & ~row_mask) | uint64(row)


@inline_kernel
def _sort_short_runs(values: np.ndarray, keys: np.ndarray, n_keys: int, row_mask: int) -> None:
    """Insertion-sort keys with equal high bits by value, moving each by at most four positions.

    values, keys : float64 (n,) and uint64 (n,)
    """
    for index in range(1, n_keys):
        key, target = keys[index], index
        while (
            target > max(index - 4, 0)
            and key ^ keys[target - 1] <= row_mask
            and values[key & row_mask] < values[keys[target - 1] & row_mask]
        ):
            keys[target], keys[target - 1] = keys[target - 1], key
            target -= 1


@tree_kernel
def _assign_codes(
    table: Table, out: _Encoding, start: int, row_mask: int, keys: np.ndarray, unsorted: np.ndarray
) -> None:
    """Encode the columns from `start` on, given their sorted keys.

    keys : uint64 (n_columns, n)
    unsorted : bool (n_columns,), set where the keys are not in value order, so the codes are wrong.
    """
    for offset in range(len(keys)):
        column = start + offset
        values, codes, order = table.x[column], out.codes[column], keys[offset]
        n_levels, n_observed = table.n_levels[column], len(order)
        while n_observed and np.isnan(values[order[n_observed - 1] & row_mask]):
            n_observed -= 1
            codes[order[n_observed] & row_mask] = -1
        code, has_inversion = -1, False
        run_start = max_run = mode = 0
        _sort_short_runs(values, order, n_observed, row_mask)
        for index in range(n_observed):
            row, is_new = order[index] & row_mask, True
            if index and order[index] ^ order[index - 1] <= row_mask:
                value, previous = values[row], values[order[index - 1] & row_mask]
                is_new = value != previous
                has_inversion |= value < previous
            code += is_new
            run_start = index if is_new else run_start
            if index - run_start > max_run:
                max_run, mode = index - run_start, code
            codes[row] = int(values[row]) if n_levels else code
        out.n_codes[column], out.modes[column] = n_levels if n_levels else code + 1, mode
        table.has_missing[column] = n_observed < len(order)
        unsorted[offset] = has_inversion
