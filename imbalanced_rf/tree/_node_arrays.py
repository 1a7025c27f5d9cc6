"""Converts between packed trees and arrays with one row per node, and subsets and joins trees.

The grower writes a `NodeBuffer`. Other packages read and supply trees as `Nodes`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from ..utils._param_validation import check_condition, is_in_range, is_integer_in_range
from ..utils._resources import check_memory
from . import _tree, _validation
from ._jit.compiler import inline_kernel, tree_kernel
from ._parallel import split_batches
from ._tree import LEAF, MAX_MASK_LEVELS, MIXED, OVERFLOW_FLAG, RECORD, Trees
from ._validation import BAD_CHILD, BAD_COUNTS, BAD_LEVELS, BAD_PARENT, ERRORS, MAX_VARINT_BYTES


class NodeBuffer(NamedTuple):
    """The preallocated node arrays of a batch of trees. Other fields are as in `Nodes`."""

    column: np.ndarray
    split_value: np.ndarray
    left_child: np.ndarray
    left_fraction: np.ndarray
    counts: np.ndarray  # float32 (n_nodes, n_classes)
    levels: np.ndarray
    starts: np.ndarray
    level_starts: np.ndarray
    keys: np.ndarray
    leaf_class: np.ndarray  # int32 (n_nodes,): the class that a leaf votes for, or MIXED.


class Nodes(NamedTuple):
    """The nodes of some trees, concatenated. In each tree, children follow their parent.

    The fields of a split are 0 in a leaf, and `value` is 0 in a split.
    """

    column: np.ndarray  # int32 (n_nodes,): the column that splits the node, or LEAF.
    is_categorical: np.ndarray  # bool (n_nodes,): whether the column is an unordered factor.
    # float64 (n_nodes,): `x <= split_value` goes left. For an unordered factor, it is the split's
    # offset in the tree's part of `levels`.
    split_value: np.ndarray
    left_child: np.ndarray  # int32 (n_nodes,): its index in the tree. The right child is next.
    left_fraction: np.ndarray  # float32 (n_nodes,): of the in-bag rows with an observed value.
    counts: np.ndarray  # float64 (n_nodes, n_classes): the in-bag class counts.
    value: np.ndarray  # float64 (n_nodes, n_classes): the probabilities that a leaf predicts.
    levels: np.ndarray  # int32: for each categorical split, a count and the levels that go right.
    starts: np.ndarray  # int64 (ntree + 1,): the index of each tree's root, then n_nodes.
    level_starts: np.ndarray  # int64 (ntree + 1,): each tree's offset in `levels`.
    keys: np.ndarray  # uint64 (ntree,): the key of each tree's random streams.

    def get_right_levels(self, node: int) -> np.ndarray:
        """Return the levels that a categorical split sends right. All others go left."""
        tree = np.searchsorted(self.starts, node, "right") - 1
        offset = self.level_starts[tree] + int(self.split_value[node])
        return self.levels[offset + 1 : offset + 1 + self.levels[offset]]

    def find_splits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the array indices of the split nodes, and those of their left children."""
        splits = np.flatnonzero(self.column != LEAF)
        roots = np.repeat(self.starts[:-1], np.diff(np.searchsorted(splits, self.starts)))
        return splits, roots + self.left_child[splits]


def make_node_buffer(ntree: int, n_nodes: int, n_classes: int, levels_size: int) -> NodeBuffer:
    return NodeBuffer(
        column=np.empty(n_nodes, np.int32),
        split_value=np.empty(n_nodes, np.float64),
        left_child=np.empty(n_nodes, np.int32),
        left_fraction=np.empty(n_nodes, np.float32),
        counts=np.empty((n_nodes, n_classes), np.float32),
        levels=np.empty(levels_size, np.int32),
        starts=np.zeros(ntree + 1, np.int64),
        level_starts=np.zeros(ntree + 1, np.int64),
        keys=np.empty(ntree, np.uint64),
        leaf_class=np.empty(n_nodes, np.int32),
    )


def pack_buffer(buffer: NodeBuffer, ntree: int, is_categorical: np.ndarray) -> Trees:
    """Pack the first `ntree` trees. `is_categorical` flags the unordered factor columns."""
    n_classes = buffer.counts.shape[1]
    starts = (buffer.starts[: ntree + 1] + np.arange(ntree + 1)) >> 1
    records, list_starts = np.empty(starts[-1], RECORD), np.zeros(ntree + 1, np.int64)
    max_values = buffer.level_starts[ntree] + starts[-1] * (n_classes + 1)
    lists = np.empty(MAX_VARINT_BYTES * max_values, np.uint8)  # Unwritten pages use no memory.
    if not _pack_nodes(buffer, is_categorical, records, lists, list_starts):
        raise ValueError("A tree is too large to store. Raise nodesize, or merge rare classes.")
    arrays = records, lists[: list_starts[-1]].copy(), starts, list_starts
    return _tree.make_trees(
        *arrays, buffer.keys[:ntree].copy(), is_categorical, n_classes=n_classes
    )


@inline_kernel
def _write_varint(lists: np.ndarray, offset: int, value: int) -> int:
    """Write `value` at `offset` in `lists`, uint8 (n_bytes,), and return the next offset."""
    while True:
        lists[uint64(offset)] = value & 127 | (value > 127) << 7
        value, offset = value >> 7, offset + 1
        if not value:
            return offset


@tree_kernel
def _pack_nodes(
    nodes: NodeBuffer,
    is_factor: np.ndarray,
    records: np.ndarray,
    lists: np.ndarray,
    ends: np.ndarray,
) -> bool:
    """Pack `nodes`. Return False if a tree's lists are too long for a link to address.

    is_factor : bool (<= n_columns,), whether a column is an unordered factor
    records : RECORD (n_leaves,), output
    lists : uint8 (max_bytes,), output
    ends : int64 (ntree + 1,), output: `Trees.list_starts`, initially zero
    """
    n_classes, end = nodes.counts.shape[1], 0
    width = _tree.get_field_width(n_classes)
    for tree in range(len(ends) - 1):
        root, first_record = nodes.starts[tree], (nodes.starts[tree] + tree) >> 1
        blank = records[uint64(first_record)]
        blank.split_value = blank.column = blank.left_fraction = blank.links[0] = 0
        for node in range(nodes.starts[tree + 1] - root):
            index, link_record = uint64(root + node), (node + 1) >> 1
            column, split_value = nodes.column[index], nodes.split_value[index]
            if column == LEAF:
                link = used_bits = int64(nodes.leaf_class[index]) + 1
                for k in range(n_classes):
                    count = int64(nodes.counts[index, uint64(k)])
                    link, used_bits = link | count << (width * (k + 1)), used_bits | count
                if used_bits >> width:
                    link = OVERFLOW_FLAG | (end - ends[tree])
                    for k in range(-1, n_classes):
                        value = nodes.leaf_class[index] + 1 if k < 0 else nodes.counts[index, k]
                        end = _write_varint(lists, end, int64(value))
                link -= 2 * OVERFLOW_FLAG  # Sets the sign bit of the int32.
            else:
                if column < len(is_factor) and is_factor[column]:
                    start = nodes.level_starts[tree] + int64(split_value) + 1
                    stop, mask = start + nodes.levels[start - 1], 0
                    for offset in range(start, stop):
                        mask |= 1 << min(nodes.levels[offset], MAX_MASK_LEVELS)
                    split_value = mask
                    if mask >> MAX_MASK_LEVELS:
                        split_value = -1 - (end - ends[tree])
                        for offset in range(start, stop + 1):
                            value = nodes.levels[offset] + 1 if offset < stop else 0
                            end = _write_varint(lists, end, int64(value))
                link = ((nodes.left_child[index] + 1) >> 1) - link_record
                split = records[uint64(first_record + link_record + link)]
                split.split_value, split.column = split_value, column
                split.left_fraction = nodes.left_fraction[index]
            records[uint64(first_record + link_record)].links[uint64(~node & 1)] = link
        if end - ends[tree] >= OVERFLOW_FLAG:
            return False
        ends[tree + 1] = end
    return True


def pack_trees(nodes: Nodes) -> Trees:
    """Pack `nodes`, or raise ValueError if they are not trees. Use `check_trees` on external ones.

    Only the leaves' counts are read, and they may be 0. A `left_fraction` of NaN is computed from
    the counts, or is 0.5 if they are 0.
    """
    _check_nodes(nodes)
    is_leaf, is_unknown = nodes.column == LEAF, np.isnan(nodes.left_fraction)
    votes = np.where(nodes.value.max(axis=1) == 1, nodes.value.argmax(axis=1), MIXED)
    fractions = np.where(is_unknown, 0.5, nodes.left_fraction)
    arrays = nodes._asdict() | {"left_fraction": fractions, "leaf_class": votes}
    templates = make_node_buffer(0, 0, 0, 0)._asdict().items()
    buffer = NodeBuffer._make(np.array(arrays[name], t.dtype, order="C") for name, t in templates)
    is_categorical = np.bincount(buffer.column[nodes.is_categorical]) > 0
    trees = pack_buffer(buffer, len(buffer.keys), is_categorical)
    is_mixed = is_leaf & (votes == MIXED)
    mixed_sizes = nodes.counts[is_mixed].sum(axis=1, dtype=float, keepdims=True)
    if not np.array_equal(nodes.value[is_mixed], nodes.counts[is_mixed] / mixed_sizes.clip(1)):
        trees = _tree.set_leaf_proba(trees, np.array(nodes.value[is_leaf, :-1], float, order="C"))
    _validation.check_layout(trees)
    if is_unknown[~is_leaf].any():
        sizes, (splits, left) = unpack_trees(trees).counts.sum(axis=1), nodes.find_splits()
        mask = is_unknown[splits] & (sizes[splits] > 0)
        buffer.left_fraction[splits[mask]] = sizes[left[mask]] / sizes[splits[mask]]
        return trees._replace(records=pack_buffer(buffer, len(buffer.keys), is_categorical).records)
    return trees


def _check_nodes(nodes: Nodes) -> None:
    """Check the invariants that `_pack_nodes` relies on."""
    n, ntree, is_leaf = len(nodes.column), len(nodes.keys), nodes.column == LEAF
    is_aligned = all(len(a) == n for a in nodes[:6]) and nodes.value.shape == nodes.counts.shape
    is_valid = is_aligned and is_in_range(nodes.column, LEAF, 2**31 - 1)
    check_condition(is_valid, "the node arrays are malformed")
    _validation.check_offsets(nodes.starts.astype(np.int64), ntree, n, 1)
    _validation.check_offsets(nodes.level_starts.astype(np.int64), ntree, len(nodes.levels), 0)
    check_condition(is_integer_in_range(nodes.counts[is_leaf], 0, 2**31), ERRORS[BAD_COUNTS])

    splits, left = nodes.find_splits()
    split_trees = np.searchsorted(nodes.starts, splits, "right") - 1
    is_in_tree = (left > splits) & (left + 1 < nodes.starts[split_trees + 1])
    check_condition(is_in_tree.all(), ERRORS[BAD_CHILD])
    # If n references (roots and children) cover all n nodes, each node has exactly one.
    is_reached = np.zeros(n, np.bool_)
    is_reached[nodes.starts[:-1]] = is_reached[left] = is_reached[left + 1] = True
    check_condition(ntree + 2 * len(splits) == n and is_reached.all(), ERRORS[BAD_PARENT])

    is_factor = np.isin(nodes.column, nodes.column[nodes.is_categorical])
    is_consistent = np.array_equal(is_factor, nodes.is_categorical & ~is_leaf)
    check_condition(is_consistent, "a column has both numerical and categorical splits")
    offsets, factor_trees = nodes.split_value[is_factor], split_trees[is_factor[splits]]
    size, message = len(nodes.levels), ERRORS[BAD_LEVELS]
    is_valid = is_integer_in_range(offsets, 0, size) and is_in_range(nodes.levels, 0, 2**31 - 2)
    check_condition(is_valid, message)
    starts = nodes.level_starts[factor_trees] + offsets.astype(np.int64)
    tree_ends = nodes.level_starts[factor_trees + 1]
    check_condition((starts < tree_ends).all(), message)
    lengths = nodes.levels[starts].astype(np.int64) + 1
    check_condition((starts + lengths <= tree_ends).all() and lengths.sum() <= size, message)


def unpack_trees(trees: Trees, batch: range | None = None) -> Nodes:
    """Unpack the consecutive trees in `batch`, or all. The result is far larger than `trees`."""
    batch = range(len(trees.keys)) if batch is None else batch
    first, last = trees.starts[[batch.start, batch.stop]]
    starts = 2 * (trees.starts[batch.start : batch.stop + 1] - first) - np.arange(len(batch) + 1)
    n, columns = starts[-1], trees.records[first:last]["column"]
    n_masks = np.count_nonzero(np.append(trees.is_categorical, False).take(columns, mode="clip"))
    n_bytes = trees.list_starts[batch.stop] - trees.list_starts[batch.start]
    nodes = Nodes(
        column=np.full(n, LEAF, np.int32),
        is_categorical=np.zeros(n, np.bool_),
        split_value=np.zeros(n),
        left_child=np.zeros(n, np.int32),
        left_fraction=np.zeros(n, np.float32),
        counts=np.empty((n, trees.n_classes)),
        value=np.zeros((n, trees.n_classes)),
        levels=np.empty(n_masks * (MAX_MASK_LEVELS + 1) + n_bytes, np.int32),
        starts=starts,
        level_starts=np.zeros(len(batch) + 1, np.int64),
        keys=trees.keys[batch.start : batch.stop].copy(),
    )
    _unpack_nodes(trees, batch.start, nodes)
    if len(trees.leaf_proba):
        proba = trees.leaf_proba[first:last]
        last_class_proba = (1 - proba.sum(axis=1)).clip(0)
        nodes.value[nodes.column == LEAF] = np.column_stack([proba, last_class_proba])
    return nodes._replace(levels=nodes.levels[: nodes.level_starts[-1]].copy())


@tree_kernel
def _unpack_nodes(trees: Trees, first_tree: int, nodes: Nodes) -> None:
    """Fill `nodes`, whose shapes and dtypes are listed in `Nodes`, starting at `first_tree`."""
    end = 0
    for batch_index in range(len(nodes.keys)):
        tree, root = first_tree + batch_index, nodes.starts[batch_index]
        _tree.fill_node_counts(trees, tree, nodes.counts[root:])
        for node in range(_tree.get_node_count(trees, tree)):
            index, link = root + node, _tree.get_link(trees, tree, node)
            if link < 0:
                vote, size = _tree.read_leaf_vote(trees, tree, link)[0], 0.0
                for k in range(trees.n_classes):
                    size += nodes.counts[index, k]
                for k in range(trees.n_classes):
                    proba = nodes.counts[index, k] / size if vote == MIXED else k == vote
                    nodes.value[index, k] = proba
                continue
            split = _tree.get_split(trees, tree, node, link)
            nodes.column[index], nodes.split_value[index] = split.column, split.split_value
            nodes.left_child[index] = _tree.get_left_child(node, link)
            nodes.left_fraction[index] = split.left_fraction
            if split.column < len(trees.is_categorical) and trees.is_categorical[split.column]:
                start = end
                end = _write_levels(trees, tree, int64(split.split_value), nodes.levels, start + 1)
                nodes.is_categorical[index], nodes.levels[start] = True, end - start - 1
                nodes.split_value[index] = start - nodes.level_starts[batch_index]
        nodes.level_starts[batch_index + 1] = end


@inline_kernel
def _write_levels(trees: Trees, tree: int, split_value: int, levels: np.ndarray, end: int) -> int:
    """Write a split's right levels at `end` in `levels`, int32, and return the new end."""
    cursor = _tree.get_level_cursor(trees, tree, split_value)
    while True:
        level, cursor = _tree.read_level(trees, split_value, cursor)
        if level < 0:
            return end
        levels[end], end = level, end + 1


def unpack_batches(trees: Trees) -> Iterator[tuple[range, Nodes]]:
    """Yield the tree indices and the nodes of all trees, in batches of a few megabytes."""
    ntree, n_nodes = len(trees.keys), 2 * len(trees.records) - len(trees.keys)
    for batch in split_batches(range(ntree), n_nodes * trees.n_classes / ntree):
        yield batch, unpack_trees(trees, batch)


def compute_sample_sizes(trees: Trees) -> np.ndarray:
    """Return the number of in-bag rows of each tree."""
    sizes = np.zeros(len(trees.keys))
    _sum_leaf_sizes(trees, sizes)
    return sizes


@tree_kernel
def _sum_leaf_sizes(trees: Trees, sizes: np.ndarray) -> None:
    """Add each tree's leaf sizes to `sizes`, float64 (ntree,)."""
    for tree in range(len(sizes)):
        for node in range(_tree.get_node_count(trees, tree)):
            link = _tree.get_link(trees, tree, node)
            if link < 0:
                _, cursor = _tree.read_leaf_vote(trees, tree, link)
                sizes[tree] += _tree.get_leaf_size(trees, link, cursor)


def take_trees(trees: Trees, indices: Sequence[int] | np.ndarray) -> Trees:
    """Copy the trees at `indices`, in that order."""
    selected = np.arange(len(trees.keys)).take(indices)

    def take_segments(array: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return np.concatenate([array[starts[i] : starts[i + 1]] for i in selected.tolist()])

    subset = trees._replace(
        records=as_records(take_segments(as_bytes(trees.records), trees.starts)),
        lists=take_segments(trees.lists, trees.list_starts),
        starts=compute_offsets([np.diff(trees.starts)[selected]]),
        list_starts=compute_offsets([np.diff(trees.list_starts)[selected]]),
        keys=trees.keys[selected],
    )
    subset = _tree.set_leaf_proba(subset, take_segments(trees.leaf_proba, trees.starts))
    return subset._replace(shrinkage_params=trees.shrinkage_params)


def join_trees(parts: list[Trees]) -> Trees:
    """Concatenate forests into a copy."""
    size = sum(part.records.nbytes + part.lists.nbytes + part.leaf_proba.nbytes for part in parts)
    check_memory(size, "The joined forest", "Join fewer trees, or grow all in a single fit.")
    is_categorical = np.zeros(max(len(part.is_categorical) for part in parts), np.bool_)
    for part in parts:
        is_categorical[: len(part.is_categorical)] |= part.is_categorical
    trees = _tree.make_trees(
        as_records(np.concatenate([as_bytes(part.records) for part in parts])),
        np.concatenate([part.lists for part in parts]),
        compute_offsets([np.diff(part.starts) for part in parts]),
        compute_offsets([np.diff(part.list_starts) for part in parts]),
        np.concatenate([part.keys for part in parts]),
        is_categorical,
        n_classes=parts[0].n_classes,
    )
    if any(len(part.leaf_proba) for part in parts):
        trees = _tree.set_leaf_proba(trees, np.concatenate(list(map(_compute_leaf_proba, parts))))
    params = parts[0].shrinkage_params
    has_same_params = all(np.array_equal(part.shrinkage_params, params) for part in parts)
    return trees._replace(shrinkage_params=params) if has_same_params else trees


def _compute_leaf_proba(trees: Trees) -> np.ndarray:
    if len(trees.leaf_proba):
        return trees.leaf_proba
    return np.concatenate([n.value[n.column == LEAF, :-1] for _, n in unpack_batches(trees)])


def compute_offsets(lengths: list[np.ndarray]) -> np.ndarray:
    """Return 0 and then the cumulative sum of the concatenated `lengths`, as int64."""
    return np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)


def as_bytes(records: np.ndarray) -> np.ndarray:
    """View each record as a row of bytes, as numpy copies structured arrays field by field."""
    return records.view(np.uint8).reshape(-1, RECORD.itemsize)


def as_records(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1).view(RECORD)
