"""The units that resampling keeps intact, and their assignment to folds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..tree import make_keys
from ._training_data import TrainingData


@dataclass(frozen=True, eq=False)
class Groups:
    """The sampling units: the groups of a grouped fit, or else the rows with their duplicates."""

    name: str
    row_group: np.ndarray
    by_class: list[np.ndarray]  # For each class, the groups that contain a row of it.
    strata: np.ndarray  # Each group's rarest class.


def find_groups(training: TrainingData) -> Groups:
    n = len(training.index)
    row_group = np.arange(n) if training.clusters is None else training.clusters
    y = np.zeros(n, np.intp) if training.y is None else training.y
    counts = np.bincount(y)
    by_class = [np.flatnonzero(np.bincount(row_group[y == k])) for k in range(len(counts))]
    strata = np.empty(row_group.max() + 1, np.intp)
    for k in np.argsort(counts, kind="stable")[::-1]:
        strata[by_class[k]] = k
    return Groups("rows" if training.groups is None else "subjects", row_group, by_class, strata)


def assign_folds(groups: Groups, count: int, seed: int) -> np.ndarray:
    """Return the fold of each row. Groups are shuffled and assigned in turn within each stratum."""
    sort_keys = np.random.default_rng(make_keys(seed, 1)).random(len(groups.strata))
    folds = np.empty(len(sort_keys), np.intp)
    folds[np.lexsort((sort_keys, groups.strata))] = np.arange(len(sort_keys)) % count
    return folds[groups.row_group]


def check_fold_classes(groups: Groups, folds: np.ndarray, classes: Sequence[Hashable]) -> None:
    """Raise ValueError if some training fold would lack a class."""
    group_folds = np.empty(len(groups.strata), np.intp)
    group_folds[groups.row_group] = folds
    for label, members in zip(classes, groups.by_class, strict=True):
        if not np.ptp(group_folds[members]):
            raise ValueError(
                f"One fold holds all the {groups.name} of class {label!r} ({len(members):,}), so "
                "the other folds cannot learn it. Use other folds, or merge it with another class."
            )
