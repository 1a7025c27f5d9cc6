"""Converts trees to and from the named arrays of a saved file. The keys are part of the format."""

from collections.abc import Mapping

import numpy as np

from ..utils._param_validation import (
    check_condition,
    check_stored_array,
    is_in_range,
    is_integer_in_range,
)
from ._node_arrays import Nodes, as_bytes, as_records, make_node_buffer, pack_trees
from ._parallel import Workers
from ._shrinkage import shrink_leaves
from ._tree import LEAF, MIXED, RECORD, Trees, make_trees, set_leaf_proba
from ._validation import BAD_COLUMN, BAD_FRACTION, BAD_VOTE, EMPTY_LEAF, ERRORS, check_layout

# The keys of format 1, and the field of `Nodes` that each holds.
_V1_FIELDS = {
    "column": "column",
    "cut": "split_value",
    "daughter": "left_child",
    "left_share": "left_fraction",
    "counts": "counts",
    "levels": "levels",
    "starts": "starts",
    "level_starts": "level_starts",
    "keys": "keys",
}


def serialize_trees(trees: Trees) -> dict[str, np.ndarray]:
    """Return views of the arrays. `leaf_proba` is omitted if shrinkage can recompute it."""
    return {
        "lists": trees.lists,
        "starts": trees.starts,
        "list_starts": trees.list_starts,
        "keys": trees.keys,
        "records": as_bytes(trees.records),
        "by_level": trees.is_categorical.view(np.uint8),
        "shares": trees.leaf_proba[:0] if len(trees.shrinkage_params) else trees.leaf_proba,
        "calming": trees.shrinkage_params,
    }


def deserialize_trees(arrays: Mapping[str, np.ndarray]) -> Trees:
    """Invert `serialize_trees`. Pass the result to `check_trees` before use."""
    rows = check_stored_array(arrays["records"], "records", np.uint8, (None, RECORD.itemsize))
    is_categorical = check_stored_array(arrays["by_level"], "by_level", np.uint8, (None,)) > 0
    proba = check_stored_array(arrays["shares"], "shares", np.float64, (None, None))
    params = check_stored_array(arrays["calming"], "calming", np.float64, (None,))
    n_classes = proba.shape[1] + 1
    check_condition(2 <= n_classes <= 2**31, f"the trees have {n_classes} classes")
    unconverted = (arrays[key] for key in ("lists", "starts", "list_starts", "keys"))
    trees = make_trees(as_records(rows), *unconverted, is_categorical, n_classes=n_classes)
    if not len(params):
        return set_leaf_proba(trees, proba)
    is_valid = len(params) == 2 and params[0] >= 0 and 0 <= params[1] <= 1
    check_condition(is_valid and proba.shape == (0, 1), "the shrinkage parameters are invalid")
    check_layout(trees)
    return shrink_leaves(trees, params[0], Workers(progress=False), params[1])


def deserialize_trees_v1(
    arrays: Mapping[str, np.ndarray], n_levels: np.ndarray, has_shrinkage: bool
) -> Trees:
    """Read the trees of format 1, which have one row per node. A leaf's `cut` is its vote.

    With shrinkage, a leaf's `counts` are its size times its shrunk probabilities, and its
    `left_share` is its observed fraction of class 1.
    """
    fields, templates = {}, make_node_buffer(0, 0, 0, 0)._asdict()
    for key, field in _V1_FIELDS.items():
        dtype, ndim = templates[field].dtype, templates[field].ndim
        fields[field] = check_stored_array(arrays[key], key, dtype, (None,) * ndim)
    column, vote, left_child, fraction, counts, *_ = fields.values()
    n_nodes, n_classes = counts.shape
    is_aligned = len(column) == len(vote) == len(left_child) == len(fraction) == n_nodes
    check_condition(is_aligned, "the node arrays differ in length")
    check_condition(is_in_range(column, LEAF, len(n_levels) - 1), ERRORS[BAD_COLUMN])
    check_condition(is_in_range(fraction, 0, 1), ERRORS[BAD_FRACTION])
    check_condition(is_in_range(counts, 0, 2**31), "a node's counts are out of range")
    is_leaf = column == LEAF
    check_condition(is_integer_in_range(vote[is_leaf], MIXED, n_classes - 1), ERRORS[BAD_VOTE])
    check_condition(counts[is_leaf & (vote == MIXED)].any(axis=1).all(), ERRORS[EMPTY_LEAF])

    value = counts / counts.sum(axis=1, dtype=np.float64, keepdims=True).clip(np.finfo("f4").tiny)
    has_vote = is_leaf & (vote != MIXED)
    value[has_vote] = vote[has_vote, np.newaxis] == np.arange(n_classes)
    if has_shrinkage:
        check_condition(n_classes == 2, f"shrinkage needs 2 classes, got {n_classes}")
        fractions = np.column_stack([1 - fraction, fraction])
        fields["counts"] = np.rint(fractions * counts.sum(axis=1, keepdims=True))
    is_categorical = ~is_leaf & (n_levels > 0)[column]
    return pack_trees(Nodes(**fields, is_categorical=is_categorical, value=value))
