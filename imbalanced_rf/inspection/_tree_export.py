"""Export of single trees, tree sizes and predictor usage."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..ensemble._attributes import get_leaf_classes, get_split_counts
from ..forest._forest import Fit, get_ensemble
from ..preprocessing import Schema
from ..tree import LEAF, Nodes, count_leaves, unpack_trees
from ..utils._param_validation import check_bool, check_integer

_EXACT_BITS = 53  # A float64 represents integers of this many bits exactly.
_MAX_TUPLE_LEVELS = 256  # With more, a tuple per node would take far more memory than the tree.


def get_tree(fit: Fit, k: int = 1, label_var: bool = False) -> pd.DataFrame:
    """List the nodes of one tree, as randomForest's ``getTree`` does.

    Parameters
    ----------
    fit : Forest
    k : int
        The tree, counted from 1.
    label_var : bool
        Show predictors and classes by name, not by their number from 1. If the fit has factors,
        a further column lists the levels that go left: as a tuple or, beyond 256 levels, as a
        lazy sequence that equals that tuple.

    Returns
    -------
    DataFrame
        A row for each node, numbered from 1 as in ``predict(nodes=True)``. ``status`` is -1 in
        a leaf. Values up to ``split point`` go left, with ordered levels counted from 1 and
        dates in seconds. For an unordered factor, its binary digits mark the levels that go
        left, the first level being the lowest digit; beyond 53 levels it is missing.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ tsize", irf.load_breast(), ntree=50, maxnodes=2)
    >>> irf.get_tree(fit, 1)[["left daughter", "right daughter", "split var", "status"]]
       left daughter  right daughter  split var  status
    1              2               3          1       1
    2              0               0          0      -1
    3              0               0          0      -1
    """
    forest = get_ensemble(fit)
    schema, tree = forest.schema, check_integer(k, "k", 1, forest.ntree) - 1
    nodes = unpack_trees(forest.trees, range(tree, tree + 1))
    column, left_child = nodes.column, nodes.left_child.astype(np.int64)
    is_split = column != LEAF
    classes = np.where(is_split, -1, get_leaf_classes(forest, nodes.value))
    table: dict[str, ArrayLike] = {
        "left daughter": np.where(is_split, left_child + 1, 0),
        "right daughter": np.where(is_split, left_child + 2, 0),
        "split var": column.astype(np.int64) + 1,
        "split point": _compute_split_points(schema, nodes),
        "status": np.where(is_split, 1, -1),
        "prediction": classes.astype(np.int64) + 1,
    }
    if check_bool(label_var, "label_var"):
        table["split var"] = pd.Categorical.from_codes(column, forest.names)
        table["prediction"] = pd.Categorical.from_codes(classes, dtype=forest.label_type)
        if any(map(schema.get_levels, schema.variables)):
            table["left levels"] = _list_left_levels(schema, nodes)
    return pd.DataFrame(table, pd.RangeIndex(1, len(column) + 1))


def treesize(fit: Fit, terminal: bool = True) -> np.ndarray:
    """Count the leaves of each tree, or all its nodes.

    Parameters
    ----------
    fit : Forest
    terminal : bool
        False counts the nodes that split as well.

    Returns
    -------
    ndarray of int

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=50, maxnodes=4)
    >>> int(irf.treesize(fit).max()), int(irf.treesize(fit, terminal=False).max())
    (4, 7)
    """
    leaves = count_leaves(get_ensemble(fit).trees)
    return leaves if check_bool(terminal, "terminal") else 2 * leaves - 1


def var_used(
    fit: Fit, by_tree: bool = False, count: bool = True
) -> pd.Series | pd.DataFrame | list[Hashable] | list[list[Hashable]]:
    """Count the nodes that each predictor splits.

    Parameters
    ----------
    fit : Forest
    by_tree : bool
        Give the result for each tree.
    count : bool
        False gives just the names of the predictors that are used.

    Returns
    -------
    Series, DataFrame or list
        The counts have a row for each predictor and, with `by_tree`, a column for each tree.
        The names are a list or, with `by_tree`, a list for each tree.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ tsize + pnodes", irf.load_breast(), ntree=50)
    >>> irf.var_used(fit, by_tree=True).shape, irf.var_used(fit, count=False)
    ((2, 50), ['tsize', 'pnodes'])
    """
    counts = get_split_counts(get_ensemble(fit), check_bool(by_tree, "by_tree")).T
    if check_bool(count, "count"):
        return counts
    used = counts.to_numpy().T > 0
    if by_tree:
        return [counts.index[in_tree].tolist() for in_tree in used]
    return counts.index[used].tolist()


def _compute_split_points(schema: Schema, nodes: Nodes) -> np.ndarray:
    """Compute each node's split point in R's encoding, which `get_tree` describes."""
    ordered_columns = [j for j in schema.variables if schema.get_kind(j) == "ordered"]
    points = nodes.split_value + np.isin(nodes.column, ordered_columns)
    if nodes.is_categorical.any():
        n_levels = schema.n_levels[nodes.column[nodes.is_categorical]]
        offsets = nodes.split_value[nodes.is_categorical].astype(np.intp)
        # From its offset, `nodes.levels` holds a split's count and then the codes that go right.
        splits = np.searchsorted(offsets, np.arange(len(nodes.levels)), "right") - 1
        # The code after the last level stands for unseen levels, and has no bit.
        bits = 2.0 ** np.minimum(nodes.levels, _EXACT_BITS) * (nodes.levels < n_levels[splits])
        bits[offsets] = 0
        left_mask = 2.0 ** np.minimum(n_levels, _EXACT_BITS) - 1 - np.bincount(splits, bits)
        points[nodes.is_categorical] = np.where(n_levels <= _EXACT_BITS, left_mask, np.nan)
    return points


def _list_left_levels(schema: Schema, nodes: Nodes) -> np.ndarray:
    """List the levels that go left at each split on a factor, and None at other nodes."""
    left_levels = np.full(len(nodes.column), None)
    for node in np.flatnonzero(np.isin(nodes.column, list(schema.variables))).tolist():
        if (levels := schema.get_levels(int(nodes.column[node]))) is None:
            continue
        if nodes.is_categorical[node]:
            left = _LeftLevels(levels, len(levels), nodes.get_right_levels(node))
        else:
            left = _LeftLevels(levels, int(nodes.split_value[node]) + 1, nodes.levels[:0])
        left_levels[node] = tuple(left) if len(levels) <= _MAX_TUPLE_LEVELS else left
    return left_levels


class _LeftLevels(Sequence[Hashable]):
    """The first `stop` levels, without the codes in `right`. It stores no list of its own."""

    def __init__(self, levels: tuple[Hashable, ...], stop: int, right: np.ndarray) -> None:
        self._levels, self._stop, self._right = levels, stop, right

    def _make_mask(self) -> np.ndarray:
        goes_left = np.ones(len(self._levels) + 1, np.bool_)  # The last code is for unseen levels.
        goes_left[self._right] = False
        return goes_left[: self._stop]

    @cached_property
    def _items(self) -> tuple[Hashable, ...]:
        return tuple(self)

    def __iter__(self) -> Iterator[Hashable]:
        return compress(self._levels, self._make_mask().tobytes())

    def __len__(self) -> int:
        return int(np.count_nonzero(self._make_mask()))

    @overload
    def __getitem__(self, index: int) -> Hashable: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Hashable]: ...
    def __getitem__(self, index: int | slice) -> object:
        return self._items[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | _LeftLevels) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))
