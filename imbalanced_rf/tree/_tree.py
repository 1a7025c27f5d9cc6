r"""The data structures that kernels read: packed trees (`Trees`) and predictors (`Table`).

Other packages read only `Trees.keys`, and otherwise use `Nodes` from `_node_arrays.py`.

In each tree, nodes are numbered from 0. Siblings are adjacent and follow their parent. One 24-byte
record per pair of siblings holds their parent's split and a link for each sibling. The root is the
right sibling in an otherwise blank record 0. So the link of node i is in record (i + 1) // 2, and
a tree has as many records as leaves. For example::

           0: x3 <= 1.5          record | split_value  column  left_fraction | links[0]  links[1]
           /          \          -------+------------------------------------+-------------------
      1: leaf     2: x0 <= 7        0   |     0          0         0         |    0      node 0: 1
      (5, 0)       /      \         1   |     1.5        3         0.5       | node 1    node 2: 1
              3: leaf   4: leaf     2   |     7          0         0.8       | node 3    node 4
              (1, 3)    (0, 1)

The link of a split node is the distance to its children's record: node 2 has its link in record
1, and its split in record 1 + 1. The link of a leaf is negative, and holds n_classes + 1 fields
of equal width. Node 1, which votes for class 0 and has the class counts (5, 0), is::

    bit    31       30        29 ... 20    19 ... 10    9 ... 0
         leaf: 1  overflow: 0  count 1: 0   count 0: 5   vote + 1: 1

If a value does not fit its field, OVERFLOW_FLAG is set, and bits 0 to 29 are the offset of the
same values in the tree's part of `Trees.lists`.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ._jit.compiler import inline_kernel, kernel
from ._jit.simd import count_bits, count_trailing_zeros

LEAF = -1  # The `column` of a leaf.
MIXED = -1  # The vote of a leaf that predicts its class fractions.

# Votes are summed as integer multiples of 1 / VOTE_SCALE, so the order of summation cannot matter.
# 720720 is divisible by 1 to 16, which keeps the class fractions of small leaves exact.
VOTE_SCALE = 720720 << 22
MAX_TREES = 1_000_000  # VOTE_SCALE * MAX_TREES fits in 63 bits.
MAX_ROWS = 50_000_000  # A rank, a bin and a row index must fit in one 64-bit sort key.

# For a numerical column, `x <= split_value` goes left. For an unordered factor, `split_value` is a
# bit mask of the levels that go right. If it is negative, `-1 - split_value` is instead an offset
# in the tree's part of `lists`, which holds `level + 1` for each such level and then 0.
# `left_fraction` is the fraction of the in-bag rows with an observed value that go left.
RECORD = np.dtype(
    [("split_value", "<f8"), ("column", "<u4"), ("left_fraction", "<f4"), ("links", "<i4", (2,))]
)
MAX_MASK_LEVELS = 53  # The precision of a float64, in bits.
_LEAF_BITS = 30
OVERFLOW_FLAG = 1 << _LEAF_BITS
# By class count. A table, because LLVM does not move a division out of a loop.
_FIELD_WIDTHS = _LEAF_BITS // np.arange(1, _LEAF_BITS + 2, dtype=np.int64)


class Trees(NamedTuple):
    """The packed trees of a forest. The module's docstring describes the layout."""

    records: np.ndarray  # RECORD (n_leaves,): the records of all trees, concatenated.
    lists: np.ndarray  # uint8 (n_bytes,): LEB128 varints, for values that do not fit in a record.
    starts: np.ndarray  # int64 (ntree + 1,): each tree's offset in `records`.
    list_starts: np.ndarray  # int64 (ntree + 1,): each tree's offset in `lists`.
    keys: np.ndarray  # uint64 (ntree,): the key of each tree's random streams.
    # bool (<= n_columns,): whether a column is an unordered factor. Columns past its end are not.
    is_categorical: np.ndarray
    n_classes: int
    # float64 (n_leaves, n_classes - 1): the probabilities of all classes but the last. It has no
    # rows if they follow from the links.
    leaf_proba: np.ndarray
    # uint64 (n_words, 2), to find a leaf's row in `leaf_proba`. For each block of 64 links: a bit
    # mask of the leaves, and the number of leaves in earlier blocks.
    leaf_ranks: np.ndarray
    # float64 (2,): the shrinkage and root prior from which `leaf_proba` follows, or empty.
    shrinkage_params: np.ndarray


class Table(NamedTuple):
    """The encoded predictors."""

    x: np.ndarray  # float64 (n_columns, n_rows). Factor levels are codes, and NaN is missing.
    n_levels: np.ndarray  # int32 (n_columns,): 0 except for unordered factors.
    has_missing: np.ndarray  # bool (n_columns,)


def make_table(x: np.ndarray, n_levels: np.ndarray, has_missing: np.ndarray | None = None) -> Table:
    """Wrap encoded columns. Pass `has_missing` if it is known, to save a pass over `x`."""
    # Another memory layout, or a read-only array, would recompile every kernel.
    x = np.require(x, np.float64, ["C", "W"])
    if has_missing is None:
        has_missing = np.isnan(x.min(axis=1, initial=0))
    return Table(x, np.array(n_levels, np.int32), has_missing)


def make_trees(*arrays: np.ndarray, n_classes: int) -> Trees:
    """Make trees without `leaf_proba`. `arrays` are the fields `records` to `is_categorical`."""
    empty = np.empty((0, n_classes - 1)), np.empty((0, 2), np.uint64), np.empty(0)
    return Trees._make([*arrays, n_classes, *empty])


def set_leaf_proba(trees: Trees, leaf_proba: np.ndarray) -> Trees:
    """Return `trees` with these leaf probabilities, whose rows are in node order."""
    ranks = np.zeros((len(trees.records) // 32 + 1 if len(leaf_proba) else 0, 2), np.uint64)
    if len(leaf_proba):
        _rank_leaves(trees.records, ranks)
    return trees._replace(leaf_proba=leaf_proba, leaf_ranks=ranks, shrinkage_params=np.empty(0))


@kernel
def _rank_leaves(records: np.ndarray, ranks: np.ndarray) -> None:
    """Fill `ranks`, uint64 (n_words, 2) and initially zero, from `records`, RECORD (n_leaves,)."""
    for index in range(2 * len(records)):
        is_leaf = records[index >> 1].links[index & 1] < 0
        ranks[index >> 6, 0] |= uint64(is_leaf) << uint64(index & 63)
    for word in range(1, len(ranks)):
        ranks[word, 1] = ranks[word - 1, 1] + count_bits(ranks[word - 1, 0])


def count_leaves(trees: Trees) -> np.ndarray:
    return np.diff(trees.starts)


def get_max_node_count(trees: Trees) -> int:
    return 2 * int((trees.starts[1:] - trees.starts[:-1]).max()) - 1


def ensure_writable(trees: Trees) -> Trees:
    """Copy any read-only array, such as a memory map, which would recompile every kernel."""
    return Trees._make(
        np.require(field, None, ["A", "E", "W"]) if isinstance(field, np.ndarray) else field
        for field in trees
    )


@inline_kernel
def get_node_count(trees: Trees, tree: int) -> int:
    return 2 * (trees.starts[tree + 1] - trees.starts[tree]) - 1


@inline_kernel
def get_link(trees: Trees, tree: int, node: int) -> int:
    index = uint64(2 * trees.starts[tree] + node + 1)
    return int64(trees.records[index >> uint64(1)].links[index & uint64(1)])


@inline_kernel
def get_left_child(node: int, link: int) -> int:
    return 2 * (((node + 1) >> 1) + link) - 1


@inline_kernel
def get_split(trees: Trees, tree: int, node: int, link: int) -> np.record:
    return trees.records[uint64(trees.starts[tree] + ((node + 1) >> 1) + link)]


@inline_kernel
def read_varint(lists: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` in `lists`, uint8 (n_bytes,), and the offset of the next."""
    value = shift = 0
    while True:
        byte = int64(lists[uint64(offset)])
        value, shift, offset = value | (byte & 127) << shift, shift + 7, offset + 1
        if byte < 128:
            return value, offset


@inline_kernel
def get_field_width(n_classes: int) -> int:
    """Return the number of bits in each field of a leaf's link."""
    return _FIELD_WIDTHS[uint64(min(n_classes, _LEAF_BITS))]


@inline_kernel
def read_count(trees: Trees, link: int, cursor: int) -> tuple[int, int]:
    """Return a leaf's next field and the new cursor: an offset in `lists`, or the unread bits."""
    if link & OVERFLOW_FLAG:
        return read_varint(trees.lists, cursor)
    width = get_field_width(trees.n_classes)
    return cursor & ((1 << width) - 1), cursor >> width


@inline_kernel
def read_leaf_vote(trees: Trees, tree: int, link: int) -> tuple[int, int]:
    """Return a leaf's class or MIXED, and the cursor from which `read_count` reads its counts."""
    cursor = (link & (OVERFLOW_FLAG - 1)) + (trees.list_starts[tree] if link & OVERFLOW_FLAG else 0)
    code, cursor = read_count(trees, link, cursor)
    return code - 1, cursor


@inline_kernel
def is_pure_vote(trees: Trees, link: int, k: int) -> bool:
    """Return whether a leaf's link alone shows that it gives probability 1 to class `k`."""
    mask = OVERFLOW_FLAG | ((1 << get_field_width(trees.n_classes)) - 1)
    return (link & mask == k + 1) & (len(trees.leaf_proba) == 0)


@inline_kernel
def get_leaf_size(trees: Trees, link: int, cursor: int) -> int:
    size = 0
    for _ in range(trees.n_classes):
        count, cursor = read_count(trees, link, cursor)
        size += count
    return size


@inline_kernel
def get_level_cursor(trees: Trees, tree: int, split_value: int) -> int:
    """Return the cursor from which `read_level` reads the levels that a split sends right."""
    return split_value if split_value >= 0 else trees.list_starts[tree] - 1 - split_value


@inline_kernel
def read_level(trees: Trees, split_value: int, cursor: int) -> tuple[int, int]:
    """Return the next level, or -1 after the last, and the new cursor."""
    if split_value >= 0:
        return count_trailing_zeros(cursor) if cursor else -1, cursor & (cursor - 1)
    value, cursor = read_varint(trees.lists, cursor)
    return value - 1, cursor


@inline_kernel
def get_leaf_rank(trees: Trees, tree: int, node: int) -> int:
    """Return a leaf's row in `leaf_proba`."""
    index = uint64(2 * trees.starts[tree] + node + 1)
    word, lower_bits = index >> uint64(6), (uint64(1) << (index & uint64(63))) - uint64(1)
    return trees.leaf_ranks[word, 1] + count_bits(trees.leaf_ranks[word, 0] & lower_bits)


@inline_kernel
def fill_node_counts(trees: Trees, tree: int, counts: np.ndarray) -> None:
    """Fill `counts`, numeric (>= n_nodes, n_classes), with each node's in-bag class counts."""
    for node in range(get_node_count(trees, tree) - 1, -1, -1):
        link = get_link(trees, tree, node)
        if link < 0:
            _, cursor = read_leaf_vote(trees, tree, link)
            for k in range(trees.n_classes):
                counts[uint64(node), uint64(k)], cursor = read_count(trees, link, cursor)
        else:
            left = uint64(get_left_child(node, link))
            for k in range(uint64(trees.n_classes)):
                counts[uint64(node), k] = counts[left, k] + counts[left + uint64(1), k]


@inline_kernel
def to_fixed_point(proba: float) -> int:
    return int(proba * VOTE_SCALE + 0.5)


@inline_kernel
def _add_votes(amount: int, rows: np.ndarray, sums: np.ndarray) -> None:
    for index in range(uint64(len(rows) if amount else 0)):
        sums[rows[index]] += amount


@inline_kernel
def add_leaf_votes(
    trees: Trees, tree: int, node: int, rows: np.ndarray, reference_class: int, sums: np.ndarray
) -> None:
    """Add a leaf's fixed-point probabilities to ``sums[:, rows]``.

    `reference_class` is skipped, as its sum follows from the others. If it is the majority class,
    most leaves then add nothing.

    rows : unsigned integers (n_leaf_rows,)
    sums : int64 (n_classes, n_rows)
    """
    link, last_class = get_link(trees, tree, node), trees.n_classes - 1
    vote, cursor = read_leaf_vote(trees, tree, link)
    has_proba = len(trees.leaf_proba) > 0
    if vote != MIXED and not has_proba:
        _add_votes(VOTE_SCALE * (vote != reference_class), rows, sums[vote])
        return
    cumulative, previous, size = 0.0, 0, 0 if has_proba else get_leaf_size(trees, link, cursor)
    for k in range(last_class + 1):  # Rounding the cumulative sum makes the total VOTE_SCALE.
        total = VOTE_SCALE
        if k < last_class and has_proba:
            cumulative += trees.leaf_proba[get_leaf_rank(trees, tree, node), k]
            total = min(to_fixed_point(cumulative), VOTE_SCALE)
        elif k < last_class:
            count, cursor = read_count(trees, link, cursor)
            cumulative += count
            total = to_fixed_point(cumulative / size)
        _add_votes((total - previous) * (k != reference_class), rows, sums[k])
        previous = total
