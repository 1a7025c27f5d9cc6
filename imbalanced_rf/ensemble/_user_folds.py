"""Reads the folds that the user gives: a label per row, a splitter, or (train, test) positions."""

import copy
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias, cast, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..utils._messages import format_list
from ..utils._resources import check_memory
from ._base import Ensemble
from ._groups import check_fold_classes, find_groups
from ._training_data import TrainingData, align_to_training_rows, factorize_labels

Split: TypeAlias = tuple[ArrayLike, ArrayLike]  # The train and test positions, or boolean masks.


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn splitter. ``split(X, y, groups)`` yields train and test positions."""

    @property
    def split(self) -> Callable[..., Iterable[Split]]: ...


Folds: TypeAlias = int | ArrayLike | Splitter | Iterable[Split]


class UserFolds(NamedTuple):
    """Folds as given. A new repeat starts at each split that tests a row again."""

    codes: np.ndarray  # int32 (repeats, n): each row's index in `names`, or -1 if it is not tested.
    names: pd.Index
    description: str
    # By repeat and fold, the packed bit mask of the train rows, unless they are all the other rows.
    train_masks: dict[tuple[int, int], np.ndarray]
    n_recurring: int = 0  # The groups with train rows before their test rows.


def read_user_folds(folds: object, forest: Ensemble, data: TrainingData, seed: int) -> UserFolds:
    """Validate a `folds` argument that is not a number, for the rows `data` of `forest`."""
    if isinstance(folds, type):
        raise TypeError(f"folds must be an instance, as in folds={folds.__name__}(), not a class.")
    # Text and a Series of labels also have an attribute `split`.
    if isinstance(folds, Splitter) and not isinstance(folds, str | bytes | pd.Series):
        splits, source = _run_splitter(folds, forest, data, seed), f"by {type(folds).__name__}"
    else:
        folds = list(folds) if isinstance(folds, Iterator) else folds
        if not _is_split_list(folds):
            labels = align_to_training_rows(folds, "folds", data, forest.n_input_rows)
            return _read_labels(labels, data, forest.classes)
        splits, source = list(cast(Iterable[Split], folds)), "as given"
    if not splits:
        raise ValueError("folds yields no (train, test) split. Give at least one.")
    pairs = [_check_split(split, number) for number, split in enumerate(splits, 1)]
    n_rows = _count_indexed_rows(pairs, forest, isinstance(folds, Splitter))
    if n_rows > forest.n:
        if data.kept is None:  # Format 1 did not store the positions.
            raise ValueError(
                f"folds cannot be matched to the {forest.n:,} rows that the fit kept. Give boolean "
                "masks with one value for each row of fit.yvar."
            )
        source += f", in positions of the {n_rows:,} input rows"
    elif forest.n_input_rows > forest.n and not isinstance(folds, Splitter):
        source += f", in positions of the {n_rows:,} rows kept"
    masks = (_make_masks(pair, number, n_rows, data) for number, pair in enumerate(pairs, 1))
    return _read_masks(masks, data, forest.classes, source)


def _is_split_list(folds: object) -> bool:
    """Return whether `folds` holds positions. A label can be a tuple too, but of scalars."""
    if not isinstance(folds, list | tuple):
        return False
    if not folds:  # As from an exhausted generator.
        return True
    first = folds[0]
    if isinstance(first, tuple):
        return any(map(pd.api.types.is_list_like, first))
    return pd.api.types.is_list_like(first)


def _run_splitter(
    splitter: Splitter, forest: Ensemble, data: TrainingData, seed: int
) -> list[Split]:
    name = type(splitter).__name__
    arguments: dict[str, np.ndarray | None] = {}
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy.copy(splitter)
        vars(splitter)["random_state"] = seed % 2**32
    if type(splitter).__module__.startswith("sklearn."):
        if "Group" in name:  # Its other splitters warn if they are given groups.
            if data.groups is None:
                raise ValueError(
                    f"{name} needs groups, but the fit has none. Fit with groups=, or pass "
                    "folds=list(splitter.split(data, y, groups))."
                )
            arguments["groups"] = data.groups
        n_splits = splitter.get_n_splits(data.y, data.y, **arguments)  # type: ignore[attr-defined]
        check_memory(8 * n_splits * forest.n, f"{name}, with {n_splits:,} splits,", "Use fewer.")
    elif "groups" in inspect.signature(splitter.split).parameters:
        arguments["groups"] = data.groups
    return list(splitter.split(forest.schema.decode(data.x, data.index), data.y, **arguments))


def _check_split(split: object, number: int) -> list[np.ndarray]:
    is_sequence = isinstance(split, list | tuple | np.ndarray)
    pair = [np.asarray(part) for part in cast(Iterable[ArrayLike], split)] if is_sequence else []
    if len(pair) != 2 or any(a.ndim != 1 or (a.size and a.dtype.kind not in "iub") for a in pair):
        raise ValueError(
            f"Split {number} of folds must be a (train, test) pair of integer positions or of "
            "boolean masks. For one split, pass folds=[(train, test)]."
        )
    return pair


def _count_indexed_rows(pairs: list[list[np.ndarray]], forest: Ensemble, is_splitter: bool) -> int:
    """Return the number of rows that the positions refer to: the input rows, or the kept rows."""
    parts = [part for pair in pairs for part in pair if part.size]
    count = max((len(a) if a.dtype == np.bool_ else int(a.max()) + 1 for a in parts), default=0)
    # A splitter is run on the kept rows, but a PredefinedSplit ignores them.
    is_kept = count <= forest.n if is_splitter else count == forest.n
    return forest.n if is_kept else forest.n_input_rows


def _make_masks(pair: list[np.ndarray], number: int, n_rows: int, data: TrainingData) -> np.ndarray:
    """Return the masks of the train and test rows among the kept rows, in shape (2, n)."""
    masks = np.zeros((2, n_rows), np.bool_)
    for name, part, mask in zip(("train", "test"), pair, masks, strict=True):
        subject = f"The {name} rows of split {number} of folds"
        if part.dtype == np.bool_:
            if len(part) != n_rows:
                raise ValueError(f"{subject} are a mask of {len(part):,} values, not {n_rows:,}.")
            mask[:] = part
        elif part.size:
            if part.min() < 0 or part.max() >= n_rows:
                raise ValueError(
                    f"{subject} must be positions from 0 to {n_rows - 1:,}, but run from "
                    f"{part.min():,} to {part.max():,}. Give positions, not index labels."
                )
            mask[part] = True
            if np.count_nonzero(mask) < len(part):
                raise ValueError(f"{subject} repeat a position. Give each position once.")
    if n_shared := np.count_nonzero(masks[0] & masks[1]):
        raise ValueError(
            f"The train and test positions of split {number} of folds overlap in {n_shared:,} "
            "rows, so a forest would be scored on its training rows. Make them disjoint."
        )
    return masks[:, data.kept] if n_rows > len(data.index) else masks


def _find_first_copies(data: TrainingData) -> np.ndarray | slice:
    """Return the index of each row's first duplicate, whose fold it takes."""
    if data.duplicates is None or data.groups is not None:
        return slice(None)
    return np.unique(data.duplicates, return_index=True)[1][data.duplicates]


def _read_masks(
    masks: Iterable[np.ndarray], data: TrainingData, classes: Sequence[Hashable], source: str
) -> UserFolds:
    assert data.y is not None
    n, first_copies, groups = len(data.y), _find_first_copies(data), data.groups
    repeats, train_masks, fold, all_ordered = [np.full(n, -1, np.int32)], {}, 0, True
    is_recurring = np.zeros(n, np.bool_)  # By group.
    for number, pair in enumerate(masks, 1):
        is_train, is_test = pair[:, first_copies]
        if not is_test.any():
            if pair[1].any():  # Its rows are duplicates, which are in the folds of other copies.
                continue
            raise ValueError(f"Split {number} of folds tests no row of the fit. Leave it out.")
        if not (counts := np.bincount(data.y[is_train], minlength=len(classes))).all():
            raise ValueError(
                f"The train rows of split {number} of folds have no row of class "
                f"{classes[int(counts.argmin())]!r}, so its forest cannot learn it. Use fewer "
                "splits, or more train rows."
            )
        is_ordered = bool(np.flatnonzero(pair[0]).max(initial=-1) < pair[1].argmax())
        all_ordered &= is_ordered
        if groups is not None:
            n_train, n_test = (np.bincount(groups[m], minlength=n) for m in (is_train, is_test))
            is_divided = (n_train > 0) & (n_test > 0)
            if is_divided.any() and not is_ordered:
                raise ValueError(
                    f"Split {number} of folds divides {is_divided.sum():,} subjects of the fit's "
                    "groups, so a forest would be scored on its training subjects. A subject may "
                    "recur only if all train rows precede all test rows. Use GroupKFold or a "
                    "number of folds, or sort the rows by time before fitting."
                )
            is_recurring |= is_divided
        if (repeats[-1][is_test] >= 0).any():
            repeats.append(np.full(n, -1, np.int32))
            fold = 0
        repeats[-1][is_test] = fold
        if not (is_train | is_test).all():
            train_masks[len(repeats) - 1, fold] = np.packbits(is_train)
        fold += 1
    codes = np.array(repeats)
    if (codes < 0).all():
        raise ValueError("folds tests only duplicates of other rows. Test more rows.")
    names = pd.RangeIndex(1, codes.max() + 2)
    description = source + ", each trained on earlier rows" * all_ordered
    return UserFolds(codes, names, description, train_masks, int(is_recurring.sum()))


def _read_labels(labels: pd.Series, data: TrainingData, classes: Sequence[Hashable]) -> UserFolds:
    codes, names = factorize_labels(labels.iloc[_find_first_copies(data)], "folds", sort=True)
    if len(names) < 2:
        raise ValueError(f"folds has only one label, {format_list(names)}. Give at least two.")
    groups = find_groups(data)
    group_folds = np.empty(len(groups.strata), np.intp)
    group_folds[groups.row_group] = codes
    if n_divided := len(np.unique(groups.row_group[group_folds[groups.row_group] != codes])):
        raise ValueError(
            f"folds must not divide the fit's groups, but {n_divided:,} subjects have rows in more "
            "than one fold, so a forest would be scored on its training subjects. Give all rows "
            "of a subject one label, such as that of its first row."
        )
    check_fold_classes(groups, codes, classes)
    index = pd.Index(names, tupleize_cols=False)
    return UserFolds(codes.astype(np.int32)[np.newaxis], index, "as given", {})
