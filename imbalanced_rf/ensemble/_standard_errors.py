"""Standard errors of predicted probabilities over repeated studies, from half-sample refits."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..metrics._bootstrap import compute_wilson_terms
from ..tree import Table, TaskQueue, count_leaves, make_table, run_parallel
from ._base import Ensemble
from ._fit import select_trees
from ._groups import Groups, find_groups
from ._half_sampling import MIN_GROUPS_PER_CLASS, compute_paired_variance, run_half_samples
from ._params import PipelineSpec
from ._predict import predict_votes
from ._resampling import Refitter, Resample

# Each half-sample forest has ntree / 8 trees, so together they have at most 3 * ntree.
_N_SPLITS, _MIN_TREES, _MAX_TREES, _TREE_DIVISOR = 12, 4, 250, 8
# Doubling the rows multiplies the leaves of a fully grown tree by at least this factor.
_FULL_GROWTH_RATIO = 1.75
# The smallest standard error is this many events over n: half-samples that all agree may merely
# lack the same rare rows.
_UNSEEN_EVENTS = 2
# The refits keep a tuned fit's settings, which another study would choose anew. In simulation,
# its standard errors were 10% lower than other fits', each relative to its true SD.
_SEARCH_INFLATION = 1.1
_TINY = 1e-300
_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 512, 8192


class StandardErrors(NamedTuple):
    values: np.ndarray  # (n, classes)
    df: int

    def compute_interval(self, k: int, proba: np.ndarray, level: float) -> tuple[np.ndarray, ...]:
        """Return Wilson's interval for class `k`, on the trial count that gives this error.

        It allows for an underestimated probability also having an underestimated standard error.
        """
        from scipy.special import stdtrit

        se = self.values[:, k]
        tail = np.maximum(np.minimum(proba, 1 - proba), se)
        z_squared_per_trial = (stdtrit(self.df, (1 + level) / 2) * se) ** 2 / (tail * (1 - tail))
        center, half_width, scale = compute_wilson_terms(proba, 1, z_squared_per_trial)
        lower, upper = (center - half_width) / scale, (center + half_width) / scale
        return lower.clip(0, proba), upper.clip(proba, 1)


@dataclass(frozen=True, eq=False)
class HalfSampleForests:
    """Small forests on disjoint half-samples of a fit's rows. They hold none of those rows."""

    # Ensembles, (splits, 2, 2). The two subforests of a half-sample estimate its Monte Carlo noise.
    subforests: np.ndarray
    variance_ratio: float  # The fit's variance over that of a half-sample forest.
    shifts: np.ndarray  # (strata, classes): see `_compute_class_shifts`.
    min_se: float
    inflation: float

    def compute_standard_errors(
        self, forest: Ensemble, table: Table, proba: np.ndarray
    ) -> StandardErrors:
        """Return the standard errors of `proba`, which `forest` predicted for `table`."""
        n, se, n_splits = len(proba), np.empty_like(proba), len(self.subforests)
        size = np.clip(-(-n // forest.workers.n_threads), _MIN_BATCH_ROWS, _MAX_BATCH_ROWS)
        batches = [slice(start, start + size) for start in range(0, n, size)]
        shared = (forest.ntree, table, proba, se)
        run_parallel(self._fill, batches, shared, forest.workers, "Errors", len(batches) * n_splits)
        return StandardErrors(se, n_splits)

    def _fill(
        self, queue: TaskQueue[slice], ntree: int, table: Table, proba: np.ndarray, se: np.ndarray
    ) -> None:
        n_splits, subforest_size = len(self.subforests), self.subforests[0, 0, 0].ntree
        for rows in queue:
            batch, p = make_table(table.x[:, rows], table.n_levels), proba[rows]
            between, noise = np.zeros((2, *p.shape))
            for pair in self.subforests:
                halves = np.array([[_predict_proba(sub, batch) for sub in half] for half in pair])
                between += 2 * compute_paired_variance(halves.mean(axis=1)[np.newaxis]) / n_splits
                noise += compute_paired_variance(halves) / n_splits
                queue.advance(1)
            # Replace the Monte Carlo noise of the subforests by that of `ntree` trees.
            variance = (between - noise).clip(0) + noise * 2 * subforest_size / ntree
            variance *= self.variance_ratio
            for shift in self.shifts:
                variance += (p * (shift - (p * shift).sum(axis=1, keepdims=True))) ** 2
            # Near 0 or 1 the estimate is skewed, as most studies lack the few rows that would raise
            # it. The correction is the ratio of a log-normal's mean to its median.
            tail = np.minimum(p, 1 - p)
            variance *= np.sqrt(1 + variance / np.maximum(tail**2, variance).clip(_TINY))
            bounded = np.minimum(np.sqrt(variance).clip(self.min_se) * self.inflation, 0.5)
            se[rows] = np.where(np.isnan(p), np.nan, bounded)


def _predict_proba(forest: Ensemble, table: Table) -> np.ndarray:
    return forest.predict_from_votes(*predict_votes(forest, table)).probabilities


def grow_half_sample_forests(forest: Ensemble) -> HalfSampleForests:
    """Refit on half-samples, which the fit's seed determines.

    Doubling the rows halves the variance only if it doubles the rows in a leaf. A fully grown tree
    doubles its leaves instead, so that the fit varies about as much as a half-sample forest.
    """
    groups, refitter = _check_groups(forest), Refitter.from_ensemble(forest)
    refitter = replace(refitter, pipeline=replace(refitter.pipeline, criterion=None))  # No labels.
    ntree = int(np.clip(forest.ntree // _TREE_DIVISOR, _MIN_TREES, _MAX_TREES))
    seed = refitter.spec.settings.seed
    assert seed is not None
    forests = run_half_samples(
        refitter, partial(_refit_half, ntree), _split_forest, _N_SPLITS, seed
    )
    forests = forests[[all(pair.flat) for pair in forests]]
    if 2 * len(forests) < _N_SPLITS:
        raise ValueError(
            "se=True refits on halves of the training rows, but most halves of these lack a class, "
            "or rows of it that a tree can draw or leave out. Fit with more rows or more trees."
        )
    leaf_count = np.mean([count_leaves(subforest.trees).mean() for subforest in forests.flat])
    ratio = np.clip(count_leaves(forest.trees).mean() / leaf_count / _FULL_GROWTH_RATIO, 0.5, 1)
    # An event has less weight if the target population has a lower prevalence than the sample.
    counts = enumerate(forest.class_counts)
    event_weight = min(forest.get_target_prevalence(k) * forest.n / n for k, n in counts)
    min_se = _UNSEEN_EVENTS * event_weight / len(groups.strata)
    inflation = _SEARCH_INFLATION if forest.pipeline.search else 1
    shifts = _compute_class_shifts(forest, groups)
    return HalfSampleForests(forests, float(ratio), shifts, min_se, inflation)


def _check_groups(forest: Ensemble) -> Groups:
    forest.check_not_selected("se=True", "Use the fit before selection, or leave se out.")
    if forest.training is None:
        raise ValueError(
            f"se=True refits on the training rows, but {forest.describe_missing_rows()}. "
            "Use the fit that has its data."
        )
    if forest.training.y is None or forest.ntree < 2:
        raise ValueError("se=True needs a forest with a response, and at least two trees.")
    groups = find_groups(forest.training)
    for label, members in zip(forest.classes, groups.by_class, strict=True):
        if len(members) < MIN_GROUPS_PER_CLASS:
            raise ValueError(
                f"se=True refits on halves of the data, which takes {MIN_GROUPS_PER_CLASS} "
                f"{groups.name} of each class, but class {label!r} has {len(members)}. Add more, "
                "or merge it with another class."
            )
    return groups


def _refit_half(ntree: int, refitter: Refitter, resample: Resample) -> Ensemble | None:
    """Refit on a half-sample, or return None if the fit's calibration cannot be repeated."""
    population = refitter.pipeline.population
    if population.y is not None:  # Calibration rows get a Bayesian bootstrap (Rubin 1981).
        weights = np.random.default_rng(resample.seed).exponential(size=len(population.y))
        weights *= 1 if population.weights is None else population.weights
        pipeline = replace(refitter.pipeline, population=replace(population, weights=weights))
        refitter = replace(refitter, pipeline=pipeline)
    forest = refitter.refit(resample.train, resample.seed, ntree, compute_votes=False)
    return forest if forest.ntree > 1 and bool(forest.calibration) == refitter.calibrated else None


def _split_forest(forest: Ensemble | None, _: Resample) -> np.ndarray:
    """Return two subforests of equal size without training rows, or two of None."""
    if forest is None:
        return np.full(2, None)
    forest = replace(forest, training=None, pipeline=PipelineSpec())
    trees = np.arange(forest.ntree // 2 * 2).reshape(2, -1)
    return np.array([select_trees(forest, indices) for indices in trees])


def _compute_class_shifts(forest: Ensemble, groups: Groups) -> np.ndarray:
    """Return the shift in each class's log-odds when a stratum grows by one standard error.

    Half-samples are stratified, so they omit the variation in the number of events between
    studies. That variation has no effect on a forest that fixes its class proportions.
    """
    settings, population, k = forest.settings, forest.pipeline.population, len(forest.classes)
    is_fixed = settings.method == "brf" or bool(settings.classwt or (settings.sampsize or ())[1:])
    if forest.calibration:
        is_fixed = population.prevalence is not None or population.x is not None
    if is_fixed:
        return np.empty((0, k))
    cells = groups.strata[groups.row_group] * k + forest.class_codes
    totals = np.bincount(cells, forest.sample_weight, k * k).reshape(k, k)
    sizes = np.bincount(groups.strata, minlength=k).clip(1)
    return totals / np.where(totals.any(axis=0), totals.sum(axis=0), 1) / np.sqrt(sizes)[:, None]
