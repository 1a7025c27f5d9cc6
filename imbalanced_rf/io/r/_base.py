"""The intermediate representation of an R fit, shared by the readers of both R packages."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...ensemble._base import CLASS_COUNTS, RModelMetadata
from ...ensemble._params import Settings
from ...preprocessing import ConversionLog, Schema, Variable, quote_name
from ...tree import LEAF, Nodes, Trees, check_trees, make_keys, pack_trees, unpack_trees
from ...utils._param_validation import check_condition, is_in_range
from ...utils._resources import check_memory
from ._rds import RObject

WORD_BITS = 32
SECONDS_PER_DAY = 86400
# Listed in `unknown_settings` when R imputed predictors or classes.
IMPUTATION = "way of imputing"


class DataMismatchError(ValueError):
    """The trees do not reproduce R's stored results on the training rows."""


class Splits(NamedTuple):
    """The nodes of all trees. Order and fields are those of `Nodes`, but with R's level codes."""

    column: np.ndarray
    split_value: np.ndarray  # For an unordered factor, the offset of its bit mask in `words`.
    left_child: np.ndarray
    counts: np.ndarray
    value: np.ndarray
    starts: np.ndarray
    words: np.ndarray  # uint32: a level whose bit is set goes left.


def convert_preorder(is_split: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Convert trees listed in preorder to the node order of `Nodes`.

    Return each node's new index, its left child, and the start offset of each tree.
    """
    steps = np.where(is_split, 1, -1)
    balance = np.cumsum(steps)
    # A tree has one leaf more than it has splits, so it ends where `balance` reaches a new minimum.
    minima = np.minimum.accumulate(np.minimum(balance, 0))
    starts = np.append(0, np.flatnonzero(np.diff(minima, prepend=0)) + 1)
    check_condition(starts[-1] == len(is_split) > 0, "a tree is incomplete")
    splits, roots = np.flatnonzero(is_split), starts[:-1]
    # A split's right child is the next node that is preceded by the same balance.
    order = np.argsort(balance - steps, kind="stable")
    successor = np.empty_like(order)
    successor[order[:-1]] = order[1:]

    tree = np.searchsorted(starts, splits, "right") - 1
    left_child = np.zeros(len(is_split), np.int32)
    left_child[splits] = 2 * (np.arange(len(splits)) - np.searchsorted(splits, roots)[tree]) + 1
    indices = np.empty(len(is_split), np.int64)
    indices[roots] = roots
    indices[splits + 1] = roots[tree] + left_child[splits]
    indices[successor[splits]] = indices[splits + 1] + 1
    return indices, left_child, starts


def make_trees(splits: Splits, schema: Schema) -> Trees:
    """Pack the splits into `Trees`, and validate them as for a loaded file."""
    # R codes the levels of an ordered factor from 1.
    n_levels, columns = schema.n_levels, range(len(schema.names))
    is_ordered = np.array([schema.get_kind(j) == "ordered" for j in columns])
    splits = splits._replace(split_value=splits.split_value - is_ordered[splits.column])
    unseen_right = np.zeros(len(splits.column), np.bool_)
    trees = pack_trees(nodes := _make_nodes(splits, n_levels, unseen_right))
    if nodes.is_categorical.any():  # Unseen levels go to the larger child.
        trees = pack_trees(_make_nodes(splits, n_levels, unpack_trees(trees).left_fraction < 0.5))
    check_trees(trees, len(splits.starts) - 1, n_levels, splits.value.shape[1])
    return trees


def _make_nodes(splits: Splits, n_levels: np.ndarray, unseen_right: np.ndarray) -> Nodes:
    """Convert bit masks to level lists. `unseen_right` says where each node sends new levels."""
    column, starts = splits.column, splits.starts
    is_split = column != LEAF
    is_categorical = is_split & (n_levels[column] > 0)
    indices = np.flatnonzero(is_categorical)
    check_memory(24 * int(n_levels[column[indices]].sum()), "Listing the levels of its splits", "")

    # Each split stores a count, then the levels that go right. The extra level means unseen.
    lengths, groups = np.zeros(len(column), np.int64), []
    for count in np.unique(n_levels[column[indices]]).tolist():
        group = indices[n_levels[column[indices]] == count]
        n_words, first = -(-count // WORD_BITS), splits.split_value[group]
        check_condition(is_in_range(first, 0, len(splits.words) - n_words), "a bit mask is missing")
        words = splits.words[first.astype(np.int64)[:, np.newaxis] + range(n_words)]
        left = np.unpackbits(words.astype("<u4").view(np.uint8), 1, count, "little")
        right = np.column_stack([left == 0, unseen_right[group]])
        lengths[group] = 1 + right.sum(axis=1)
        groups.append((group, right))
    offsets = np.append(0, np.cumsum(lengths))
    levels = np.empty(offsets[-1], np.int32)
    levels[offsets[indices]] = lengths[indices] - 1
    for group, right in groups:
        levels[(offsets[group, np.newaxis] + np.cumsum(right, axis=1))[right]] = right.nonzero()[1]

    split_value = np.where(is_split, splits.split_value, 0)
    tree_offsets = np.repeat(offsets[starts[:-1]], np.diff(starts))
    split_value[indices] = offsets[indices] - tree_offsets[indices]
    # Keys seed only later operations, such as permutation. The hash keeps them distinct by forest.
    digest = sha256(column.tobytes() + split_value.tobytes() + splits.value.tobytes()).digest()
    return Nodes(
        column=column,
        is_categorical=is_categorical,
        split_value=split_value,
        left_child=splits.left_child,
        left_fraction=np.where(is_split, np.nan, 0).astype(np.float32),
        counts=splits.counts,
        value=splits.value,
        levels=levels,
        starts=starts,
        level_starts=offsets[starts],
        keys=make_keys(int.from_bytes(digest[:7]), len(starts) - 1),
    )


def make_row_index(names: RObject, n: int) -> pd.Index:
    """Convert R's row names to an index. Row numbers become zero-based, as in pandas."""
    texts = [text or "" for text in names.strings]
    if len(texts) == n and not all(text.isdecimal() and len(text) < 10 for text in texts):
        return pd.Index(texts)
    numbers = np.array(texts, np.int64) if texts else names.array.astype(np.int64)
    if len(numbers) != n or np.array_equal(numbers, np.arange(1, n + 1)):
        return pd.RangeIndex(n)
    return pd.Index(numbers - 1)


def convert_error_rates(errors: np.ndarray) -> np.ndarray:
    """Prefix R's cumulative error rates with the tree count, dropping NA rows within a block."""
    rows = np.flatnonzero(~np.isnan(errors[:, 0]))
    return np.column_stack([rows + 1, errors[rows]])


@dataclass(frozen=True, eq=False)
class RFit:
    """A fit as read from R's file.

    Under ``na.impute``, `y` may be -1 for a missing class. It is empty if the rows are unknown.
    """

    metadata: RModelMetadata
    schema: Schema
    settings: Settings
    splits: Splits
    y: np.ndarray  # int32 (n,)
    index: pd.Index
    x: np.ndarray | None = None  # float64 (p, n)
    case_wt: np.ndarray | None = None
    oob_times: np.ndarray | None = None
    proba: np.ndarray | None = None  # float64 (n, n_classes), from all trees.
    proba_oob: np.ndarray | None = None  # float64 (n, n_classes)
    # The table fields of `Vimp`, by name, as arrays.
    importance: dict[str, np.ndarray] = field(default_factory=dict)
    omitted: np.ndarray | None = None  # The indices of the rows that ``na.omit`` dropped.
    maybe_dates: tuple[Hashable, ...] = ()  # The predictors that may be dates, in days or seconds.
    stored_frame: pd.DataFrame | None = None  # A wrapper's training data, perhaps without rows.
    has_synthetic_rows: bool = False  # Whether the trees were grown on rows that no data holds.
    estimated_counts: np.ndarray | None = None  # int64 (n_classes,), for use while `y` is empty.
    # By index of a text predictor whose order R did not store: whether the user declared one.
    unverified_orders: dict[int, bool] = field(default_factory=dict)

    @property
    def predictors(self) -> list[Variable]:
        return list(map(self.schema.get_variable, range(len(self.schema.names))))

    def replace_predictors(self, predictors: Sequence[Variable]) -> "RFit":
        assert self.schema.outcome
        return replace(self, schema=make_schema(predictors, self.schema.outcome))

    def drop_oob_results(self, reason: str, keep_importance: bool = True) -> "RFit":
        """Drop R's rows and all results on them. `reason` completes "because ..." in messages."""
        unknown = tuple(dict.fromkeys([*self.metadata.unknown_settings, CLASS_COUNTS]))
        metadata = RModelMetadata(
            self.metadata.package, unknown, None, True, self.metadata.gini, no_rows_reason=reason
        )
        tables = {k: v for k, v in self.importance.items() if keep_importance and k != "local"}
        kind = self.settings.importance if tables else None
        counts = np.bincount(self.y, minlength=len(self.schema.classes))
        return replace(
            self,
            metadata=metadata,
            settings=replace(self.settings, importance=kind, local_imp=False, membership=False),
            y=self.y[:0],
            index=pd.RangeIndex(0),
            x=None,
            oob_times=None,
            proba_oob=None,
            importance=tables,
            omitted=None,
            estimated_counts=counts if len(self.y) else self.estimated_counts,
        )


def make_schema(predictors: Sequence[Variable], outcome: Variable) -> Schema:
    names = tuple(variable.name for variable in predictors)
    variables = {j: v for j, v in enumerate(predictors) if v != make_variable(v.name)}
    # R's levels are text, whatever their original type, so new data is matched as text.
    from_text = frozenset(variable.name for variable in (*predictors, outcome) if variable.levels)
    log = ConversionLog(from_text, (), (0,) * len(outcome.levels))
    schema = Schema(f"{quote_name(outcome.name)} ~ .", names, variables, outcome, log)
    return Schema.from_json(schema.to_json())  # The round trip validates the schema.


def make_variable(name: Hashable, kind: str = "number", levels: tuple = ()) -> Variable:
    return Variable(name, ("column", name), kind, levels, median_code=max(len(levels) - 1, 0) // 2)
