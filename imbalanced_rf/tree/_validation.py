"""Validates trees from a file. Kernels do no bounds checks, so they rely on these invariants."""

import numpy as np
from numba import int64

from ..utils._param_validation import check_condition, check_stored_array, is_in_range
from . import _tree
from ._jit.compiler import inline_kernel, tree_kernel
from ._tree import MAX_MASK_LEVELS, MIXED, OVERFLOW_FLAG, RECORD, Trees

# Kernels return an error code, which is an index into this tuple.
ERRORS = (
    "",
    "a child node comes before its parent or lies outside its tree",
    "a node has two parents, or none",
    "a split is on no known predictor",
    "a split's left_fraction is outside [0, 1]",
    "a split_value is NaN",
    "a split's list of levels is out of range",
    "a leaf's counts are out of range",
    "a leaf votes for no known class",
    "a leaf is empty",
)
_OK, BAD_CHILD, BAD_PARENT, BAD_COLUMN, BAD_FRACTION = range(5)
BAD_SPLIT_VALUE, BAD_LEVELS, BAD_COUNTS, BAD_VOTE, EMPTY_LEAF = range(5, 10)
MAX_VARINT_BYTES = 5
_INT32_MAX = 2**31 - 1


def check_trees(trees: Trees, ntree: int, n_levels: np.ndarray, n_classes: int) -> None:
    """Raise ValueError unless these are `ntree` valid trees for these columns and classes."""
    check_stored_array(trees.keys, "keys", np.uint64, (ntree,))
    message = f"the trees have {trees.n_classes} classes, expected {n_classes}"
    check_condition(trees.n_classes == n_classes, message)
    _check_arrays(trees, np.array(n_levels, np.int64), len(n_levels))


def check_layout(trees: Trees) -> None:
    """Run the checks that need no schema. They make it safe to read `trees`, but not to predict."""
    _check_arrays(trees, trees.is_categorical * np.int64(_INT32_MAX), _INT32_MAX)


def check_offsets(starts: np.ndarray, ntree: int, end: int, min_length: int) -> None:
    """Check that `starts` partitions ``range(end)`` into `ntree` parts of at least `min_length`."""
    check_stored_array(starts, "starts", np.int64, (ntree + 1,))
    is_sorted = ntree and is_in_range(starts, 0, end) and np.diff(starts).min() >= min_length
    is_valid = is_sorted and starts[0] == 0 and starts[-1] == end
    check_condition(is_valid, "the trees overlap or are not contiguous")


def _check_arrays(trees: Trees, n_levels: np.ndarray, n_columns: int) -> None:
    ntree = len(check_stored_array(trees.keys, "keys", np.uint64, (None,)))
    n_leaves = len(check_stored_array(trees.records, "records", RECORD, (None,)))
    n_bytes = len(check_stored_array(trees.lists, "lists", np.uint8, (None,)))
    check_stored_array(trees.is_categorical, "is_categorical", np.bool_, (None,))
    shape = (n_leaves if len(trees.leaf_proba) else 0, trees.n_classes - 1)
    check_stored_array(trees.leaf_proba, "leaf_proba", np.float64, shape)
    check_condition(is_in_range(trees.leaf_proba, 0, 1), "leaf_proba is outside [0, 1]")
    check_offsets(trees.starts, ntree, n_leaves, 1)
    check_offsets(trees.list_starts, ntree, n_bytes, 0)
    visited = np.zeros(_tree.count_leaves(trees).max(), np.int64)
    error = _find_error(trees, n_levels, n_columns, visited)
    check_condition(error == _OK, ERRORS[error])


@inline_kernel
def _has_varint(lists: np.ndarray, offset: int, end: int) -> bool:
    """Return whether a complete varint starts at `offset` in ``lists[:end]``, uint8."""
    stop = min(end, offset + MAX_VARINT_BYTES)
    while offset < stop and lists[offset] >= 128:
        offset += 1
    return offset < stop


@inline_kernel
def _check_leaf(trees: Trees, tree: int, link: int, offset: int) -> tuple[int, int]:
    """Return an error code, and the offset in `lists` at which the next list must start."""
    if link & OVERFLOW_FLAG:
        if trees.list_starts[tree] + (link & (OVERFLOW_FLAG - 1)) != offset:
            return BAD_COUNTS, offset
        for _ in range(trees.n_classes + 1):
            if not _has_varint(trees.lists, offset, trees.list_starts[tree + 1]):
                return BAD_COUNTS, offset
            offset = _tree.read_varint(trees.lists, offset)[1]
    vote, cursor = _tree.read_leaf_vote(trees, tree, link)
    if vote >= trees.n_classes:
        return BAD_VOTE, offset
    uses_counts = vote == MIXED and not len(trees.leaf_proba)
    is_empty = uses_counts and not _tree.get_leaf_size(trees, link, cursor)
    return EMPTY_LEAF if is_empty else _OK, offset


@inline_kernel
def _check_levels(trees: Trees, tree: int, split_value: float, n_levels: int, offset: int) -> int:
    """Return the offset in `lists` at which the next list must start, or -1 for invalid levels.

    The code `n_levels` is valid: it represents the levels that were not seen in training.
    """
    if split_value >= 0:
        is_mask = split_value < 1 << min(n_levels + 1, MAX_MASK_LEVELS)
        return offset if is_mask and split_value == int64(split_value) else -1
    if trees.list_starts[tree] - 1 - split_value != offset or split_value != int64(split_value):
        return -1
    while _has_varint(trees.lists, offset, trees.list_starts[tree + 1]):
        value, offset = _tree.read_varint(trees.lists, offset)
        if not 0 < value <= n_levels + 1:
            return -1 if value else offset
    return -1


@tree_kernel
def _find_error(trees: Trees, n_levels: np.ndarray, n_columns: int, visited: np.ndarray) -> int:
    """Return the code of the first error in `trees`, or _OK.

    Children must follow their parent, so that every path ends, and have one parent, so that no
    paths merge. A tree's lists must be contiguous and in node order.

    n_levels : int64 (<= n_columns,), taken as 0 past its end
    visited : int64 (max leaves per tree,), scratch space, initially zero
    """
    for tree in range(len(trees.keys)):
        n_records, n_splits = trees.starts[tree + 1] - trees.starts[tree], 0
        offset = trees.list_starts[tree]
        for node in range(_tree.get_node_count(trees, tree)):
            link = _tree.get_link(trees, tree, node)
            if link < 0:
                error, offset = _check_leaf(trees, tree, link, offset)
                if error:
                    return error
                continue
            record = ((node + 1) >> 1) + link
            if link == 0 or record >= n_records:
                return BAD_CHILD
            if visited[record] == tree + 1:
                return BAD_PARENT
            visited[record], n_splits = tree + 1, n_splits + 1
            split = _tree.get_split(trees, tree, node, link)
            column = int64(split.column)
            level_count = n_levels[column] if column < len(n_levels) else 0
            is_factor = column < len(trees.is_categorical) and trees.is_categorical[column] != 0
            if column >= n_columns or is_factor != (level_count > 0):
                return BAD_COLUMN
            if not 0 <= split.left_fraction <= 1:
                return BAD_FRACTION
            if split.split_value != split.split_value:
                return BAD_SPLIT_VALUE
            if is_factor:
                offset = _check_levels(trees, tree, split.split_value, level_count, offset)
                if offset < 0:
                    return BAD_LEVELS
        if n_splits != n_records - 1 or trees.records[trees.starts[tree]].links[0]:
            return BAD_PARENT
        if offset != trees.list_starts[tree + 1]:
            return BAD_LEVELS
    return _OK
