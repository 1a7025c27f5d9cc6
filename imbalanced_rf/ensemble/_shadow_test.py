"""Tests each predictor's importance against that of shuffled copies, called shadows.

Each round grows a forest on the predictors and on one copy of them whose rows are shuffled
together. Without signal the data is one more such copy, so it beats all 19 others in at most 1 of
20 studies. Winning most rounds, as Boruta requires, would confirm accidental correlations with the
classes, because those are the same in each round.

Of many predictors, only the best in a screening forest enter the rounds. Each copy is screened in
the same way, so that the shadows have the same selection bias.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..tree import compute_gini_gains, group_indices, make_keys
from ._fit import grow_ensemble
from ._fit_spec import FitSpec
from ._groups import find_groups
from ._params import Settings
from ._resampling import run_resamples
from ._training_data import TrainingData

N_ROUNDS = 19
MAX_FDR = 0.15  # The estimated false discovery rate up to which predictors are selected.
_N_RANKING_ROUNDS = 3  # Without a test, shadows only measure the bias of each kind of predictor.
_MIN_FINALISTS = 60  # The predictors that pass the screening, unless many are selected.
_MAX_CLASS_ROWS = 20_000  # A larger class is subsampled.
# Small data gets more trees, as they are cheap and its importance is noisy.
_ROW_BUDGET, _MIN_TREES, _MAX_TREES = 100_000, 15, 250
_MTRY_FRACTION, _SCREENING_MTRY_FRACTION = 0.15, 0.05
_MAX_DISTINCT_VALUES = 16  # Numeric predictors with more values have about the same bias.


class ShadowTest(NamedTuple):
    """The statistics of each predictor, which are NaN if it did not pass the screening."""

    importance: np.ndarray  # Its fraction of the Gini gain, minus that of shadows of its kind.
    pvalue: np.ndarray  # Adjusted for the family-wise error rate. NaN with `n_variables`.
    fdr: np.ndarray  # The smallest estimated false discovery rate at which it is selected.
    selected: np.ndarray  # The indices of the selected predictors, in ascending order.
    shadow_maximum: float  # The largest importance of any shadow.


class _Round(NamedTuple):
    gains: np.ndarray  # Of the finalists.
    shadow_gains: np.ndarray
    shadow_columns: np.ndarray  # The predictor from which each shadow was copied.


def run_shadow_test(spec: FitSpec, n_variables: int | None) -> ShadowTest:
    """Select the predictors of `spec` that beat their shadows, or else the best `n_variables`."""
    settings, p = spec.settings, len(spec.schema.names)
    assert settings.seed is not None
    n_rounds = N_ROUNDS if n_variables is None else _N_RANKING_ROUNDS
    # The keys come after those of the fit's trees.
    sample_seed, screening_seed, *seeds = make_keys(settings.seed, n_rounds + 2, 2**31).tolist()
    eligible = np.flatnonzero(settings.xvar_wt or np.ones(p))
    training = _sample_rows(spec.training, sample_seed)
    kinds = _find_kinds(training.x, spec.schema.n_levels)
    count = max(_MIN_FINALISTS, 2 * (n_variables or 0))
    while True:
        study = _Study(replace(spec, training=training), eligible, count)
        finalists = study.screen_columns(training.x, screening_seed)
        run_round = partial(study.run_round, finalists)
        rounds = run_resamples(seeds, run_round, _get_round, spec.workers, "Selecting")
        result = _evaluate_rounds(finalists, rounds, kinds, n_variables)
        if len(finalists) == len(eligible) or 2 * len(result.selected) <= count:
            return result
        count *= 3  # The screening may have dropped predictors that would be selected too.


@dataclass(frozen=True, eq=False)
class _Study:
    """The inputs that all rounds share."""

    spec: FitSpec
    eligible: np.ndarray  # The predictors without a zero in `xvar_wt`.
    n_finalists: int

    def screen_columns(self, x: np.ndarray, seed: int) -> np.ndarray:
        """Return the eligible columns of `x` with the largest gains, or all if they are few."""
        columns = self.eligible
        if len(columns) <= 1.5 * self.n_finalists:
            return columns
        x = x if len(columns) == len(x) else x[columns]
        gains = self._compute_gains(x, columns, seed, _SCREENING_MTRY_FRACTION)
        return columns[np.argsort(-gains, kind="stable")[: self.n_finalists]]

    def run_round(self, real: np.ndarray, seed: int) -> _Round:
        training = self.spec.training
        shuffle_seed, screening_seed, forest_seed = make_keys(seed, 3).tolist()
        shuffled = training.x.take(_draw_donor_rows(training, shuffle_seed), axis=1)
        shadows = self.screen_columns(shuffled, screening_seed)
        x, columns = np.vstack([training.x[real], shuffled[shadows]]), np.append(real, shadows)
        gains = self._compute_gains(x, columns, forest_seed, _MTRY_FRACTION)
        return _Round(gains[: len(real)], gains[len(real) :], shadows)

    def _compute_gains(
        self, x: np.ndarray, columns: np.ndarray, seed: int, mtry_fraction: float
    ) -> np.ndarray:
        """Return each column's fraction of the Gini gain, with the classes weighted equally."""
        spec, (p, n) = self.spec, x.shape
        # The fit's own settings are for prediction, and may leave rare classes without influence.
        settings = Settings(
            function="rfsrc",
            call="",
            ntree=int(np.clip(_ROW_BUDGET // n, _MIN_TREES, _MAX_TREES)),
            seed=seed,
            mtry=math.ceil(max(math.sqrt(p), mtry_fraction * p)),
            nsplit=2,  # Few cuts limit the bias toward predictors with many values.
            perf_type="none",
            block_size=1,
            nodesize=3,
            nodedepth=max(4, round(math.log2(n)) - 2),
            classwt=(1.0,) * len(spec.schema.classes),
            samptype="swor" if spec.training.case_wt is None else "swr",
        )
        schema = spec.schema.take(columns)
        spec = replace(spec, schema=schema, settings=settings, training=replace(spec.training, x=x))
        forest = grow_ensemble(spec, compute_votes=False)
        weights = settings.compute_class_weights(forest.class_counts)
        gains = compute_gini_gains(forest.trees, p, weights)
        return gains / (gains.sum() or 1)


def _get_round(result: _Round, seed: int) -> _Round:
    return result


def _sample_rows(training: TrainingData, seed: int) -> TrainingData:
    """Return the rows on which importance is measured, with only their groups and weights."""
    y, weights = training.y, training.case_wt
    assert y is not None
    is_kept: np.ndarray = np.ones(len(y), np.bool_) if weights is None else weights > 0
    if training.samp is not None and np.bincount(y, is_drawn := training.samp.any(axis=0)).all():
        is_kept = np.asarray(is_drawn)
    rng = np.random.default_rng(seed)
    for k in np.flatnonzero(np.bincount(y, is_kept) > _MAX_CLASS_ROWS):
        is_kept[rng.permutation(np.flatnonzero(is_kept & (y == k)))[_MAX_CLASS_ROWS:]] = False
    training = TrainingData(training.x, y, pd.RangeIndex(len(y)), training.clusters)
    if weights is not None:  # The class weights balance the classes, so these must not.
        means = np.bincount(y, weights * is_kept) / np.bincount(y, is_kept).clip(1)
        training = replace(training, case_wt=weights / np.where(means > 0, means, 1)[y])
    return training if is_kept.all() else training.take(np.flatnonzero(is_kept))


def _draw_donor_rows(training: TrainingData, seed: int) -> np.ndarray:
    """Return the row that gives each row its shadows. A group takes all from one random group.

    Shuffling single rows would make shadows vary within a subject, so that a predictor that only
    identifies subjects would beat them. A smaller donor's rows are repeated.
    """
    rng, row_group = np.random.default_rng(seed), find_groups(training).row_group
    order = rng.permutation(len(row_group))
    members, starts = group_indices(row_group[order], row_group.max() + 1)
    rows, sizes = order[members], np.diff(starts)
    donors = rng.permutation(len(sizes)).repeat(sizes)
    offsets = np.arange(len(rows)) - starts[:-1].repeat(sizes)
    # Random offsets prevent a row from being its own donor whenever its group is.
    offsets += rng.integers(sizes).repeat(sizes)
    result = np.empty(len(rows), np.intp)
    result[rows] = rows[starts[donors] + offsets % sizes[donors]]
    return result


def _find_kinds(x: np.ndarray, n_levels: np.ndarray) -> np.ndarray:
    """Return a code that is equal for predictors whose gain without signal is about equal."""
    ordered = np.sort(x[:, :: max(1, x.shape[1] // 1000)], axis=1)
    n_values = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    n_values = np.where(n_levels > 2, n_levels, n_values.clip(max=_MAX_DISTINCT_VALUES))
    return 2 * np.rint(2 * np.log2(n_values)).astype(np.intp) + (n_levels > 2)


def _evaluate_rounds(
    finalists: np.ndarray, rounds: list[_Round], kinds: np.ndarray, n_variables: int | None
) -> ShadowTest:
    gains, shadows, shadow_columns = map(np.array, zip(*rounds, strict=True))
    shadow_kinds, n_kinds = kinds[shadow_columns], kinds.max() + 1
    counts = np.bincount(shadow_kinds.ravel(), minlength=n_kinds)
    sums = np.bincount(shadow_kinds.ravel(), shadows.ravel(), n_kinds)
    bias = np.where(counts > 0, sums / counts.clip(1), shadows.mean())
    gains, shadows = gains - bias[kinds[finalists]], shadows - bias[shadow_kinds]
    order = np.argsort(-gains.mean(axis=0), kind="stable")
    ranked, scores = finalists[order], gains.mean(axis=0)[order]
    importance, pvalue, fdr = np.full((3, len(kinds)), np.nan)
    importance[ranked], count = scores, n_variables
    if count is None:
        # Compared within each round, as a predictor's gain lowers that of the shadows beside it.
        n_larger_maxima = (shadows.max(axis=1) >= gains.T[order]).sum(axis=1)
        pvalue[ranked] = (1 + n_larger_maxima) / (1 + len(rounds))
        n_larger = shadows.size - np.searchsorted(np.sort(shadows, axis=None), scores)
        rates = n_larger / len(rounds) / np.arange(1, len(scores) + 1)
        fdr[ranked] = np.minimum.accumulate(rates[::-1])[::-1].clip(max=1)
        count = 0 if n_larger_maxima[0] else max(1, int(np.count_nonzero(fdr <= MAX_FDR)))
    return ShadowTest(importance, pvalue, fdr, np.sort(ranked[:count]), float(shadows.max()))
