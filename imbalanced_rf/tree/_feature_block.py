"""The feature block: a node's rank codes for a group of columns, interleaved in one array.

Most nodes are small, so the fixed cost of searching a column exceeds the cost of its rows. With
a SIMD lane for each column, the columns of a group pay that cost once.

For columns A, B, C and D, where A1 is the code of the node's row 1 in column A::

    block, span 4         A0 B0 C0 D0 | A1 B1 C1 D1 | A2 B2 C2 D2 | pad ...
    block, span 2         A0 B0 | A1 B1 | A2 B2 | pad ...      (one or two columns)

The block has the dtype of `Ranks.masks`, int16 or int32, and GROUP_SIZE * n + padding cells.
Missing values, and the padding up to a multiple of BLOCK_WIDTH, hold the dtype's maximum.

A vector with one value for each column is tiled to line up with the block, and a reduction by
column goes the other way. With span 2, lanes c and d repeat a and b::

    v                     a  b  c  d
    tile_to_block(v)      a  b  c  d  | a  b  c  d  | ...      (BLOCK_WIDTH lanes)
    tile_to_slots(v)      a  b  c  d  | a  b  c  d  | ...      (WIDTH lanes, as in Candidates)

    u                     5  0  2  7  | 1  3  9  4
    reduce_max_by_column  5  3  9  7  | 5  3  9  7             (span 4)
                          9  7  9  7  | 9  7  9  7             (span 2)
"""

from typing import NamedTuple

import numpy as np

from ._criterion import GROUP_SIZE, Criterion
from ._jit import simd
from ._jit.compiler import inline_kernel
from ._jit.gather import gather_cells, gather_short_rows, take
from ._jit.simd import WIDTH, Vector, arange, convert, get_dtype_max, load, maximum, store, where
from ._jit.subroutine import register_record
from ._rank_encoding import Ranks, mask_codes, prefetch_rows, select_layout

BLOCK_WIDTH = 32  # The number of cells of the block that are processed at a time.
tile_to_block = simd.make_shuffle(lane % GROUP_SIZE for lane in range(BLOCK_WIDTH))
tile_to_slots = simd.make_shuffle(lane % GROUP_SIZE for lane in range(WIDTH))


class Node(NamedTuple):
    """The in-bag rows of the node being split. A row's offset is its index relative to `start`."""

    start: int  # The index of the first row in `NodeContext.rows`.
    n_rows: int  # The number of distinct rows.
    size: int  # The number of rows, including repeats.
    is_weighted: bool  # Whether any row is repeated.


class NodeContext(NamedTuple):
    """The arrays that describe the node being split. They are overwritten for each node."""

    criterion: Criterion
    stream: np.ndarray  # uint64 (1,): the tree's random stream for splitting.
    rows: np.ndarray  # uint32 (n + padding,): the same array as `Partitioner.rows`.
    edges: np.ndarray  # int64 (n_classes + 1,): class k has the offsets edges[k]:edges[k + 1].
    class_counts: np.ndarray  # int32 (n_classes,): the in-bag counts, including repeats.
    # int32 (n + padding,), by offset: in-bag counts. Unless `is_weighted`, only the first is set.
    weights: np.ndarray


class ColumnGroup(NamedTuple):
    """The columns that are in the block."""

    columns: tuple[int, int, int, int]  # With repeats, if `n_columns` is below 4.
    n_columns: int
    span: int  # The cells for each row: 4, or 2 for one or two columns, which halves the work.


register_record(Node(0, 0, 0, False))
register_record(ColumnGroup((np.uint32(0),) * GROUP_SIZE, 0, 0))  # type: ignore[arg-type]


@inline_kernel
def make_group(columns: np.ndarray, start: int, stop: int) -> ColumnGroup:
    """Group the first columns of ``columns[start:stop]``.

    columns : uint32 (> stop,), where ``columns[stop]`` repeats the last column.
    """
    n_columns = min(stop - start, GROUP_SIZE)
    span = GROUP_SIZE if n_columns > 2 else 2
    a, c = np.uint32(start), np.uint32(start + span - 2)
    return ColumnGroup((columns[a], columns[a + 1], columns[c], columns[c + 1]), n_columns, span)


@inline_kernel
def reduce_max_by_column(values: Vector, group: ColumnGroup) -> Vector:
    reduced = simd.reduce_max_strided(values, GROUP_SIZE)
    return reduced if group.span == GROUP_SIZE else simd.reduce_max_strided(reduced, 2, GROUP_SIZE)


@inline_kernel
def reduce_min_by_column(values: Vector, group: ColumnGroup) -> Vector:
    reduced = simd.reduce_min_strided(values, GROUP_SIZE)
    return reduced if group.span == GROUP_SIZE else simd.reduce_min_strided(reduced, 2, GROUP_SIZE)


@inline_kernel
def fill_block(
    ranks: Ranks, rows: np.ndarray, node: Node, group: ColumnGroup, block: np.ndarray
) -> Vector:
    """Fill `block`. Returns each column's maximum code, tiled to BLOCK_WIDTH lanes."""
    layout = select_layout(ranks, node.n_rows)
    a, b = layout.offsets[group.columns[0]], layout.offsets[group.columns[1]]
    c, d = layout.offsets[group.columns[2]], layout.offsets[group.columns[3]]
    masks = tile_to_block(take(ranks.masks, group.columns))
    # The maximum is taken over code + 1, which overflows to the lowest value for a missing code.
    upper = simd.broadcast(get_dtype_max(block), masks) + 1
    first_byte, last_byte = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
    index, cell, n_cells = node.start, 0, node.n_rows * group.span
    while cell < n_cells and group.span == GROUP_SIZE and layout.has_short_rows:
        prefetch_rows(layout, rows, index, 8, first_byte, last_byte)
        cells = gather_short_rows(layout.cells, load(rows, index, 8), layout.stride, (a, b, c, d))
        upper = maximum(upper, _store_codes(block, cell, n_cells, cells, masks) + 1)
        index, cell = index + 8, cell + BLOCK_WIDTH
    while cell < n_cells and group.span == GROUP_SIZE:
        prefetch_rows(layout, rows, index, 8, first_byte, last_byte)
        cells = gather_cells(layout.cells, load(rows, index, 8), layout.stride, (a, b, c, d))
        upper = maximum(upper, _store_codes(block, cell, n_cells, cells, masks) + 1)
        index, cell = index + 8, cell + BLOCK_WIDTH
    while cell < n_cells:  # Runs for span 2 only.
        prefetch_rows(layout, rows, index, 16, first_byte, last_byte)
        cells = gather_cells(layout.cells, load(rows, index, 16), layout.stride, (a, b))
        upper = maximum(upper, _store_codes(block, cell, n_cells, cells, masks) + 1)
        index, cell = index + 16, cell + BLOCK_WIDTH
    return reduce_max_by_column(upper, group) - 1


@inline_kernel
def _store_codes(block: np.ndarray, start: int, stop: int, cells: Vector, masks: Vector) -> Vector:
    """Decode BLOCK_WIDTH cells into ``block[start:]``, padded from `stop` on, and return them."""
    in_range = convert(arange(BLOCK_WIDTH), block) < min(stop - start, BLOCK_WIDTH)
    # A mask of 0 decodes as missing. A second select on the codes instead would prevent LLVM from
    # loading the cells directly into the vector.
    codes = mask_codes(cells, where(in_range, masks, 0), get_dtype_max(block))
    store(block, start, codes)
    return codes
