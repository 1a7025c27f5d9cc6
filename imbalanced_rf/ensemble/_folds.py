"""Assignment of the training rows to cross-validation folds, in full and in half-samples."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..tree import make_keys
from ..utils._param_validation import check_integer
from ..utils._resources import check_memory
from ._base import Ensemble
from ._groups import Groups, assign_folds, check_fold_classes, find_groups
from ._half_sampling import draw_half_samples
from ._resampling import Resample, run_resamples
from ._training_data import TrainingData
from ._user_folds import Folds, UserFolds, read_user_folds

DEFAULT_FOLD_COUNT = 5
_MAX_HALF_SAMPLE_REPEATS = 3

# Below 8 folds per worker, the folds run sequentially and each fit uses all workers.
run_folds = partial(run_resamples, min_tasks_per_worker=8)


class FoldAssignment(NamedTuple):
    """A subset of the training rows, divided into folds once per repeat."""

    rows: np.ndarray  # Ascending indices of training rows.
    folds: np.ndarray  # (repeats, len(rows)): the fold in which each row is a test row, or -1.
    seed: int
    user_folds: UserFolds | None = None

    def list_folds(self) -> list[tuple[int, int]]:
        """List the (repeat, fold) pair of every resample."""
        by_repeat = (np.unique(codes[codes >= 0]).tolist() for codes in self.folds)
        return [(repeat, fold) for repeat, folds in enumerate(by_repeat) for fold in folds]

    def make_resample(self, repeat: int, fold: int) -> Resample:
        """Make the train rows, test rows and seed of one fold.

        Resamples are made on demand, as together they take O(folds * rows) memory.
        """
        is_test = self.folds[repeat] == fold
        seed = int(make_keys(self.seed + repeat, 1, fold)[0])
        is_train = ~is_test
        if user := self.user_folds:
            mask = user.train_masks.get((repeat % len(user.codes), fold))
            is_train = is_train if mask is None else np.unpackbits(mask)[self.rows] > 0
        return Resample(self.rows[is_train], self.rows[is_test], seed)


@dataclass(frozen=True, eq=False)
class CVSplitter:
    """Assigns rows to folds, either at random within strata or as the user gave them."""

    training: TrainingData
    fold_names: pd.Index
    user_folds: UserFolds | None
    repeats: int  # Including those of `user_folds`.
    seed: int

    @classmethod
    def from_folds(
        cls, forest: Ensemble, data: TrainingData, folds: Folds, repeats: int, seed: int
    ) -> Self:
        """Validate the `folds` and `repeats` arguments of `cross_validate`."""
        repeats, user_folds = check_integer(repeats, "repeats", 1), None
        if isinstance(folds, Real):
            groups = find_groups(data)
            names = pd.RangeIndex(1, _check_fold_count(folds, groups, forest.classes) + 1)
        else:
            user_folds = read_user_folds(folds, forest, data, seed)
            names, repeats = user_folds.names, repeats * len(user_folds.codes)
        n_bytes = 16 * repeats * forest.n * (len(forest.classes) + 1)
        check_memory(n_bytes, f"repeats={repeats:,}", "Lower it.")
        splitter = cls(data, names.rename("fold"), user_folds, repeats, seed)
        if user_folds is None:
            for codes in splitter.split_all_rows().folds:
                check_fold_classes(groups, codes, forest.classes)
        return splitter

    def split_all_rows(self) -> FoldAssignment:
        return self._split_rows(np.arange(len(self.training.index)), self.repeats, self.seed)

    def split_half_samples(self, n_pairs: int) -> list[FoldAssignment]:
        """Divide each of `n_pairs` consecutive pairs of disjoint half-samples into folds.

        Under the user's folds each row keeps its role in every split, and so the order in time.
        """
        groups, repeats = find_groups(self.training), min(self.repeats, _MAX_HALF_SAMPLE_REPEATS)
        if self.user_folds is not None:  # Stratify by fold too, so that each is halved.
            strata = groups.strata * (len(self.fold_names) + 1)
            strata[groups.row_group] += self.user_folds.codes[0] + 1
            groups = replace(groups, strata=strata)
        return [
            self._split_rows(rows, repeats, seed)
            for key, *seeds in make_keys(self.seed + 1, 3 * n_pairs).reshape(-1, 3).tolist()
            for rows, seed in zip(draw_half_samples(self.training, groups, key), seeds, strict=True)
        ]

    def _split_rows(self, rows: np.ndarray, repeats: int, seed: int) -> FoldAssignment:
        split_seed, fit_seed = make_keys(seed, 2).tolist()
        if user := self.user_folds:
            codes = user.codes[np.ix_(np.arange(repeats) % len(user.codes), rows)]
            return FoldAssignment(rows, codes, fit_seed, user)
        # The groups do not depend on x or samp, so neither is copied.
        groups = find_groups(replace(self.training, x=self.training.x[:0], samp=None).take(rows))
        keys = make_keys(split_seed, repeats).tolist()
        folds = [assign_folds(groups, len(self.fold_names), key) for key in keys]
        return FoldAssignment(rows, np.array(folds, np.int32), fit_seed)

    def describe(self) -> str:
        user, training = self.user_folds, self.training
        parts = [f"{len(self.fold_names):,}", user.description if user else "stratified"]
        if user and user.n_recurring:
            parts.append(f"with {user.n_recurring:,} subjects tested after their earlier rows")
        elif training.groups is not None:
            parts.append("with subjects kept whole")
        elif training.duplicates is not None:
            parts.append("with duplicate rows in one fold")
        if self.repeats > 1:
            parts.append(f"repeated {self.repeats:,} times")
        return ", ".join(parts)


def _check_fold_count(folds: object, groups: Groups, classes: Sequence[Hashable]) -> int:
    n_folds, counts = check_integer(folds, "folds", 2), list(map(len, groups.by_class))
    if (n_groups := min(counts)) < n_folds:
        hint = f"Use folds={n_groups} or fewer" if n_groups > 1 else "Get more data"
        has_duplicates = groups.name == "rows" and len(groups.strata) < len(groups.row_group)
        unit = "distinct rows" if has_duplicates else groups.name
        raise ValueError(
            f"There are more folds ({n_folds:,}) than {unit} of class "
            f"{classes[counts.index(n_groups)]!r} ({n_groups:,}), so some test folds would lack "
            f"that class. {hint}."
        )
    return n_folds
