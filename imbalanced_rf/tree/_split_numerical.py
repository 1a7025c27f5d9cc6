"""Candidate splits on numerical columns: selects split codes and counts the rows sent left.

A split code is a split value in rank space: rows with ``code <= split_code`` go left. Every
function works on all the columns of a feature block (see `_feature_block`) at once.
"""

import numpy as np

from ._criterion import GROUP_SIZE, Candidates, get_class_count
from ._feature_block import (
    BLOCK_WIDTH,
    ColumnGroup,
    Node,
    NodeContext,
    reduce_max_by_column,
    reduce_min_by_column,
    tile_to_block,
    tile_to_slots,
)
from ._jit import simd
from ._jit.compiler import inline_kernel
from ._jit.simd import WIDTH, Vector, arange, broadcast, convert, load, minimum, store, where
from ._random import advance_stream, draw_bits_at

SPLITS_PER_PASS = 12  # The split codes counted for each column in one pass over the block.
_Pass = tuple[Vector, Vector, Vector]  # Four of those splits in each vector.
HASH_CHUNK_SIZE = 4096  # The cells hashed at a time, so that passes over them stay in the L1 cache.
_MAX_UINT16 = 2**16 - 1
# The hash multipliers are odd, and so invertible both modulo 2**32 and modulo 2**16.
_FACTORS = _FACTOR_0, _FACTOR_1, _FACTOR_2 = 0x7FEB88B5, 0x846CDB2D, 0x9E372F6B
_INVERSE_0, _INVERSE_1, _INVERSE_2 = (pow(factor, -1, 2**32) for factor in _FACTORS)

# Counting compares 8 cells of the block with 4 split codes for each column, in 32 lanes. A1 is the
# code of row 1 in column A, a1 is split code 1 of that column, and w1 is the weight of row 1.
#
#   _tile_cells       A0 B0 C0 D0 A1 B1 C1 D1 | A0 B0 C0 D0 A1 B1 C1 D1 | ...
#   _repeat_splits    a0 b0 c0 d0 a0 b0 c0 d0 | a1 b1 c1 d1 a1 b1 c1 d1 | ...
#   _tile_weights_4   w0 w0 w0 w0 w1 w1 w1 w1 | w0 w0 w0 w0 w1 w1 w1 w1 | ...
#                     '---------' '---------'
#                     _take_low   _take_high     their sum has a lane for each candidate slot
#
# With span 2 the 8 cells are 4 rows, so the sum needs one more step: adding its `_swap_pairs`.
#
#   _tile_cells       A0 B0 A1 B1 A2 B2 A3 B3 | ...
#   _tile_weights_2   w0 w0 w1 w1 w2 w2 w3 w3 | ...
_CELLS = 2 * GROUP_SIZE
_tile_cells = simd.make_shuffle(lane % _CELLS for lane in range(BLOCK_WIDTH))
_repeat_splits = simd.make_shuffle(lane // _CELLS * 4 + lane % 4 for lane in range(BLOCK_WIDTH))
_tile_weights_4 = simd.make_shuffle(lane % _CELLS // 4 for lane in range(BLOCK_WIDTH))
_tile_weights_2 = simd.make_shuffle(lane % _CELLS // 2 for lane in range(BLOCK_WIDTH))
_take_low = simd.make_shuffle(lane for lane in range(BLOCK_WIDTH) if lane % _CELLS < 4)
_take_high = simd.make_shuffle(lane for lane in range(BLOCK_WIDTH) if lane % _CELLS >= 4)
_swap_pairs = simd.make_shuffle(lane ^ 2 for lane in range(WIDTH))
#   _repeat_rows_4    A0 B0 C0 D0 A0 B0 C0 D0 | A1 B1 C1 D1 A1 B1 C1 D1
#   _repeat_rows_2    A0 B0 A0 B0 A0 B0 A0 B0 | A1 B1 A1 B1 A1 B1 A1 B1
#   _tile_pair        a  b  a  b  a  b  a  b  | ...                       `tile_to_block` for span 2
_repeat_rows_4 = simd.make_shuffle(lane // _CELLS * 4 + lane % 4 for lane in range(WIDTH))
_repeat_rows_2 = simd.make_shuffle(lane // _CELLS * 2 + lane % 2 for lane in range(WIDTH))
_tile_pair = simd.make_shuffle(lane % 2 for lane in range(BLOCK_WIDTH))


@inline_kernel
def list_all_codes(n_splits: int, out: np.ndarray) -> None:
    """List the split codes 0 to ``n_splits - 1`` for each column.

    A code that is absent from the node ties with the code below it, which wins the tie.

    out : int32 (n_slots,), as `Candidates.codes`.
    """
    slot = 0
    while slot < GROUP_SIZE * n_splits:
        store(out, slot, (arange() + slot) / GROUP_SIZE)
        slot += WIDTH


@inline_kernel
def list_boundary_codes(
    context: NodeContext, block: np.ndarray, span: int, skip_class: int, out: np.ndarray
) -> int:
    """List ``code`` and ``code - 1`` of each row not in `skip_class`. Returns the count by column.

    These include the best split: between two of them only the count of `skip_class` changes, and
    a convex score has its maximum at an end of that interval.

    out : int32 (n_slots,), as `Candidates.codes`.
    """
    n_splits = 0
    for k in range(get_class_count(context.criterion)):
        offset, stop = context.edges[k], context.edges[k + 1]
        while offset < stop and k != skip_class:
            cells = convert(load(block, offset * span, _CELLS), out)
            codes = _repeat_rows_4(cells) if span == GROUP_SIZE else _repeat_rows_2(cells)
            store(out, GROUP_SIZE * n_splits, codes - ((arange() / GROUP_SIZE) & 1))
            n_splits += 2 * min(stop - offset, 2)
            offset += 2
    return n_splits


@inline_kernel
def draw_split_codes(
    stream: np.ndarray,
    block: np.ndarray,
    node: Node,
    group: ColumnGroup,
    max_codes: Vector,
    n_splits: int,
    out: np.ndarray,
    hashes: np.ndarray,
) -> None:
    """Draw `n_splits` of each column's distinct codes uniformly, without listing those codes.

    A keyed bijective hash puts the codes in random order on a circle, and equal codes coincide.
    The maximum code is not a valid split, so its neighbours on the circle are a uniform sample of
    the valid ones, without replacement. For ``n_splits = 3``::

        codes in the node    2   9   3   3   8   5   2          (the maximum is 9)
        hashes              11   4   1   1   7  14  11

        circle       ... -> 14  ->  1  ->  4  ->  7  ->  11 -> (14) ...
        code                 5      3      9      8       2
        draw                       2nd   origin  1st     3rd    (alternately up and down)

    Each step is a minimum and a maximum over the hashes, so it has no data-dependent branch and
    takes the same time whatever the ties. With few distinct codes the two directions meet, and
    the repeated draws are harmless.

    max_codes : the result of `fill_block`.
    out : int32 (n_slots,), as `Candidates.codes`.
    hashes : the block's dtype (HASH_CHUNK_SIZE + n_slots,), scratch.
    """
    state = advance_stream(stream, 6)
    key_0, key_1 = _draw_key(state, 0, max_codes, group), _draw_key(state, 1, max_codes, group)
    keys = key_0, key_1, _draw_key(state, 2, max_codes, group)
    origin, n_cells = _hash_codes(max_codes, keys), node.n_rows * group.span
    lane_split = convert(arange(BLOCK_WIDTH) / GROUP_SIZE, block)
    n_hashes = cell = 0
    while cell < n_cells:
        stop = min(cell + HASH_CHUNK_SIZE, n_cells)
        while cell < stop:
            # Missing values and padding become the maximum code, and so hash to the origin.
            codes = minimum(load(block, cell, BLOCK_WIDTH), max_codes)
            store(hashes, n_hashes, _hash_codes(codes, keys))
            n_hashes += BLOCK_WIDTH
            cell += BLOCK_WIDTH

        up = down = drawn = origin
        n_slots = 0
        while n_slots < GROUP_SIZE * n_splits:
            up, down = _find_next_hashes(hashes, n_hashes, group, up, down)
            lane = n_slots & (BLOCK_WIDTH - 1)
            split = lane // GROUP_SIZE
            drawn = where(lane_split == split, up, where(lane_split > split, down, drawn))
            store(out, n_slots - lane, convert(_decode_hashes(drawn, keys), out))
            n_slots += 2 * GROUP_SIZE

        n_hashes = 0
        while cell < n_cells and n_hashes < n_slots:  # These draws compete with the next chunk.
            codes = convert(load(out, n_hashes, BLOCK_WIDTH), block)
            store(hashes, n_hashes, _hash_codes(codes, keys))
            n_hashes += BLOCK_WIDTH


@inline_kernel
def _draw_key(state: int, index: int, like: Vector, group: ColumnGroup) -> Vector:
    """Draw one hash key for each column, tiled to the lanes of the block."""
    words = draw_bits_at(state, 2 * index), draw_bits_at(state, 2 * index + 1)
    key = simd.from_words(words, like)
    return tile_to_block(key) if group.span == GROUP_SIZE else _tile_pair(key)


@inline_kernel
def _apply_xorshift(values: Vector) -> Vector:
    """XOR the high half of each lane into the low half. The function is its own inverse."""
    return values ^ (values >> (simd.get_bit_width(values) >> 1))


@inline_kernel
def _hash_codes(codes: Vector, keys: tuple[Vector, ...]) -> Vector:
    mixed = _apply_xorshift((codes ^ keys[0]) * _FACTOR_0)
    return (_apply_xorshift((mixed ^ keys[1]) * _FACTOR_1) ^ keys[2]) * _FACTOR_2


@inline_kernel
def _decode_hashes(hashes: Vector, keys: tuple[Vector, ...]) -> Vector:
    """Invert `_hash_codes`."""
    mixed = _apply_xorshift((hashes * _INVERSE_2) ^ keys[2])
    return (_apply_xorshift((mixed * _INVERSE_1) ^ keys[1]) * _INVERSE_0) ^ keys[0]


@inline_kernel
def _find_next_hashes(
    hashes: np.ndarray, n_hashes: int, group: ColumnGroup, up: Vector, down: Vector
) -> tuple[Vector, Vector]:
    """Find each column's next hash on the circle above `up`, and its next below `down`."""
    # Relative to these origins, the two hashes are the signed minimum and the signed maximum.
    above, below = up - simd.get_dtype_max(up), down + simd.get_dtype_max(up) + 1
    low, high = up - above, down - below
    index = 0
    while index < n_hashes:
        values = load(hashes, index, BLOCK_WIDTH)
        low, high = minimum(low, values - above), simd.maximum(high, values - below)
        index += BLOCK_WIDTH
    return above + reduce_min_by_column(low, group), below + reduce_max_by_column(high, group)


@inline_kernel
def count_candidates(
    context: NodeContext,
    block: np.ndarray,
    node: Node,
    span: int,
    candidates: Candidates,
    n_splits: int,
    n_levels: Vector,
    has_missing: bool,
) -> None:
    """Fill in the left and total counts of `n_splits` split codes for each column.

    n_levels : int32 x GROUP_SIZE. A column with a nonzero entry is a factor, and its split codes
        are replaced by 0, 1, 2, ..., from whose counts `count_levels_from_candidates` works.
    """
    codes, left = candidates.codes, candidates.left
    is_factor, max_code = tile_to_slots(n_levels) > 0, simd.get_dtype_max(block) - 1
    split = 0
    while split < n_splits + has_missing:  # An extra split counts the non-missing rows.
        a = _load_splits(codes, split, n_splits, is_factor, max_code)
        b = _load_splits(codes, split + 4, n_splits, is_factor, max_code)
        c = _load_splits(codes, split + 8, n_splits, is_factor, max_code)
        if node.size > _MAX_UINT16:  # The sums need 32-bit lanes.
            _count_left(context, block, span, (a, b, c), node.is_weighted, left, split)
        else:
            narrow = convert(a, block), convert(b, block), convert(c, block)
            if node.is_weighted:  # A constant argument gives each call a specialised loop.
                _count_left(context, block, span, narrow, True, left, split)
            else:
                _count_left(context, block, span, narrow, False, left, split)
        split += SPLITS_PER_PASS
    for k in range(get_class_count(context.criterion)):
        totals = broadcast(context.class_counts[k])
        if has_missing:
            totals = tile_to_slots(load(left, (k, GROUP_SIZE * n_splits), GROUP_SIZE))
        store(candidates.totals, (k, 0), totals)


@inline_kernel
def _load_splits(codes: np.ndarray, start: int, stop: int, is_factor: Vector, limit: int) -> Vector:
    """Load four split codes for each column, plus 1. From `stop` on they are the maximum, `limit`.

    Comparing with ``code < split + 1`` takes one instruction, and ``code <= split`` two.
    """
    splits = arange() / GROUP_SIZE + start
    clipped = where(is_factor, splits, minimum(load(codes, GROUP_SIZE * start), limit))
    store(codes, GROUP_SIZE * start, clipped)
    return _repeat_splits(where(splits < stop, clipped, limit) + 1)


@inline_kernel
def _count_left(
    context: NodeContext,
    block: np.ndarray,
    span: int,
    splits: _Pass,
    is_weighted: bool,
    left: np.ndarray,
    start: int,
) -> None:
    """Count one pass of splits, from split `start` on. The sums have the dtype of `splits`.

    left : int32 (n_classes, n_slots), as `Candidates.left`.
    """
    weights, like = context.weights, splits[0]
    lane_cell, row_step = convert(_tile_cells(arange()), like), 2 if span == GROUP_SIZE else 4
    # weights[0] is 1 if unweighted. With AVX-512 a variable is cheaper to add than a constant.
    ones = broadcast(weights[0] if simd.HAS_AVX512 else 1, like)
    for k in range(get_class_count(context.criterion)):
        offset, stop = context.edges[k], context.edges[k + 1]
        # The remainder comes first, so that the loop needs no mask.
        remainder = (stop - offset) & (row_step - 1)
        addends = _load_weights(weights, offset, span, like) if is_weighted else ones
        addends = where(lane_cell < remainder * span, addends, 0)
        zeros = broadcast(0, like)
        sums = _add_rows((zeros, zeros, zeros), splits, block, offset * span, addends)
        offset += remainder
        while offset < stop:
            addends = _load_weights(weights, offset, span, like) if is_weighted else ones
            sums = _add_rows(sums, splits, block, offset * span, addends)
            offset += row_step
        store(left, (k, GROUP_SIZE * start), _reduce_rows(sums[0], span, left))
        store(left, (k, GROUP_SIZE * start + WIDTH), _reduce_rows(sums[1], span, left))
        store(left, (k, GROUP_SIZE * start + 2 * WIDTH), _reduce_rows(sums[2], span, left))


@inline_kernel
def _load_weights(weights: np.ndarray, offset: int, span: int, like: Vector) -> Vector:
    values = convert(load(weights, offset, 4), like)
    return _tile_weights_4(values) if span == GROUP_SIZE else _tile_weights_2(values)


@inline_kernel
def _add_rows(sums: _Pass, splits: _Pass, block: np.ndarray, cell: int, weights: Vector) -> _Pass:
    """Add the weights of the 8 cells from `cell` on to the splits that send them left."""
    codes = _tile_cells(convert(load(block, cell, _CELLS), weights))
    return (
        sums[0] + where(codes < splits[0], weights, 0),
        sums[1] + where(codes < splits[1], weights, 0),
        sums[2] + where(codes < splits[2], weights, 0),
    )


@inline_kernel
def _reduce_rows(sums: Vector, span: int, like: np.ndarray) -> Vector:
    """Add up the lanes that belong to the same candidate slot."""
    total = _take_low(sums) + _take_high(sums)
    return convert(total if span == GROUP_SIZE else total + _swap_pairs(total), like)
