"""Converts trees to a TreeEnsemble node that sums the same integer votes as prediction does."""

import numpy as np
import pandas as pd
from onnx import AttributeProto

from ...ensemble._base import Ensemble
from ...tree import LEAF, Nodes, compute_leaf_votes, compute_missing_directions, unpack_trees
from ._graph import Tensor
from ._rounding import convert_split_values, is_inexact

MAX_MODEL_BYTES = 2**31 - 1  # The limit of a protocol buffer.
_MIN_SPLIT_BYTES = 21  # A split value, a mode, and six integers with their tags.
_BRANCH_GT, _BRANCH_MEMBER = 3, 6  # With both, the true branch is the right child.


def check_model_size(n_bytes: int) -> None:
    if n_bytes > MAX_MODEL_BYTES:
        raise make_size_error(n_bytes)


def make_size_error(n_bytes: int) -> ValueError:
    return ValueError(
        f"The model needs at least {n_bytes / 2**30:.1f} GiB, and an ONNX file is limited to "
        "2 GiB. Fit it with a lower ntree or a higher nodesize."
    )


def add_vote_sums(x: Tensor, forest: Ensemble) -> Tensor:
    """Return the summed votes, (n, classes), for `x`, (n, p). The reference class's are 0."""
    trees, reference_class = forest.trees, forest.decision.reference_class
    check_model_size(len(trees.records) * _MIN_SPLIT_BYTES)
    votes = compute_leaf_votes(trees)
    votes[reference_class] = 0
    # An ONNX leaf votes for one class, so a tree is repeated for each further class of a leaf.
    n_copies = np.maximum.reduceat(np.count_nonzero(votes, axis=0), trees.starts[:-1]).clip(1)
    check_model_size(int(n_copies @ np.diff(trees.starts)) * _MIN_SPLIT_BYTES)
    nodes = unpack_trees(trees)
    is_leaf, roots = nodes.column == LEAF, nodes.starts[:-1]
    leaves, has_entry = np.flatnonzero(is_leaf), ~is_leaf
    has_entry[roots] = True  # A tree without a split has an entry whose branches are both its leaf.
    entries = np.flatnonzero(has_entry)
    entry_counts = np.diff(np.searchsorted(entries, nodes.starts))
    left = np.repeat(roots, entry_counts) + nodes.left_child[entries]
    children = np.array([left, left + ~is_leaf[entries]])

    is_factor = nodes.is_categorical[entries]
    reads_copy = _alternate_chained_splits(nodes, entries[is_factor], left[is_factor])

    # `indices` maps a node to its entry or, for a leaf, to its distinct pair of vote and class.
    indices, parts, n_entries = np.empty(len(is_leaf), np.int64), [], 0
    leaf_keys, root_indices = list[np.ndarray](), []
    for copy in range(n_copies.max()):
        classes, columns = (votes > 0).argmax(axis=0), np.arange(len(leaves))
        codes, keys = pd.factorize(votes[classes, columns] * len(votes) + classes)
        votes[classes, columns] = 0
        selected = np.flatnonzero(np.repeat(n_copies > copy, entry_counts))
        indices[entries[selected]] = n_entries + np.arange(len(selected))
        root_indices.append(indices[roots[n_copies > copy]])
        indices[leaves] = codes + sum(map(len, leaf_keys))
        parts.append((selected, indices[children.take(selected, axis=1)]))
        leaf_keys.append(keys)
        n_entries += len(selected)
    selected, child_indices = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    entries, is_leaf_child = entries[selected], is_leaf[children.take(selected, axis=1)]
    # Some versions of onnxruntime abort if both branches are one leaf, so the second gets a copy.
    keys = np.concatenate(leaf_keys)
    is_one_leaf = is_leaf_child.all(axis=0) & (child_indices[0] == child_indices[1])
    weights, targets = np.divmod(np.append(keys, keys[child_indices[1, is_one_leaf]]), len(votes))
    child_indices[1, is_one_leaf] = np.arange(len(keys), len(weights))
    columns, is_member = nodes.column[entries].clip(0), nodes.is_categorical[entries]
    members = _list_members(nodes, entries[is_member])
    if reads_copy.any():
        x = x.graph.add_node("Concat", x, x, axis=1)
        columns += len(forest.schema.names) * reads_copy[entries]
    sums = x.graph.add_node(
        "TreeEnsemble",
        x,
        n_targets=len(votes),
        nodes_modes=np.where(is_member, np.uint8(_BRANCH_MEMBER), np.uint8(_BRANCH_GT)),
        nodes_splits=_get_split_values(forest, nodes, entries),
        leaf_weights=weights.astype(np.float64),
        **({"membership_values": members} if len(members) else {}),
    )
    integer_lists = {
        "tree_roots": np.concatenate(root_indices),
        "nodes_featureids": columns,
        "nodes_missing_value_tracks_true": compute_missing_directions(nodes)[entries],
        "nodes_falsenodeids": child_indices[0],
        "nodes_truenodeids": child_indices[1],
        "nodes_falseleafs": is_leaf_child[0],
        "nodes_trueleafs": is_leaf_child[1],
        "leaf_targetids": targets,
    }
    for name, values in integer_lists.items():
        attribute = x.graph.proto.node[-1].attribute.add(name=name, type=AttributeProto.INTS)
        attribute.MergeFromString(_encode_integers(values))
    return sums


def _get_split_values(forest: Ensemble, nodes: Nodes, entries: np.ndarray) -> np.ndarray:
    values, columns = nodes.split_value[entries], nodes.column[entries]
    for j, variable in forest.schema.variables.items():
        if not variable.levels and is_inexact(variable.expression) and (mask := columns == j).any():
            known = forest.rows.x[j] if forest.has_predictors else np.empty(0)
            values[mask] = convert_split_values(variable, values[mask], known)
    return values


def _alternate_chained_splits(nodes: Nodes, splits: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Flag every second of the categorical `splits` in each chain of `left` children on a factor.

    They read a copy of the factor. onnxruntime would otherwise merge some with their parents,
    and lose their directions for missing values.
    """
    is_chained = nodes.column[splits] == nodes.column[left]
    parents, children = splits[is_chained], left[is_chained]
    is_flagged = np.zeros(len(nodes.column), np.bool_)
    while (is_flagged[children] == is_flagged[parents]).any():
        is_flagged[children] = ~is_flagged[parents]
    return is_flagged


def _list_members(nodes: Nodes, splits: np.ndarray) -> np.ndarray:
    """Return the levels that each of the categorical `splits` sends right, each followed by NaN."""
    trees = np.searchsorted(nodes.starts, splits, "right") - 1
    offsets = nodes.level_starts[trees] + nodes.split_value[splits].astype(np.int64)
    sizes = nodes.levels[offsets].astype(np.int64) + 1
    check_model_size(8 * int(sizes.sum()))
    ends = np.cumsum(sizes)
    indices = np.arange(sizes.sum()) + np.repeat(offsets + 1 - (ends - sizes), sizes)
    members = nodes.levels.take(indices, mode="clip").astype(np.float64)
    members[ends - 1] = np.nan
    return members


def _encode_integers(values: np.ndarray) -> bytes:
    """Serialize the field `ints` of an attribute, which is much faster than appending to it."""
    payload = _encode_varints(values)
    tag = AttributeProto.INTS_FIELD_NUMBER << 3 | 2  # Wire type 2 is a packed list.
    return bytes([tag]) + _encode_varints(np.array([len(payload)])) + payload


def _encode_varints(values: np.ndarray) -> bytes:
    """Encode non-negative integers as varints, padded to the width of the largest."""
    values = values.astype(np.uint32)
    digits = np.empty((len(values), max(1, -(-int(values.max()).bit_length() // 7))), np.uint8)
    for k in range(digits.shape[1]):
        digits[:, k] = values >> 7 * k | 128
    digits[:, -1] &= 127
    return digits.tobytes()
