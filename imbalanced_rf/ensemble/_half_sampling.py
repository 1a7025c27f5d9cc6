"""Variance due to training, estimated from refits on disjoint half-samples of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..metrics._bootstrap import subtract_finite
from ..metrics._evaluation import OobPredictions, Scorer, UnavailableRefit, Variance
from ..tree import make_keys
from ._base import Ensemble
from ._groups import Groups, find_groups
from ._oob_extension import predict_extended_oob
from ._predict import predict_encoded
from ._resampling import Refitter, Resample, run_resamples
from ._training_data import TrainingData

# The choice of half-samples adds more noise than that of trees, so many small forests are grown.
# Together they cost about as much as one forest of 3,000 trees.
_N_SPLITS, _MAX_TREES = 20, 100
# Above this row count, the refits of a small forest are limited to a few times its own cost.
_LARGE_ROW_COUNT, _N_SPLITS_LARGE, _MIN_TREES = 20_000, 10, 25
# Each half-sample needs two groups of a class: one to train on, and one to score.
MIN_GROUPS_PER_CLASS = 4

HalfFit = tuple[Ensemble | None, Resample]  # The forest is None if the rows cannot be fitted.


def draw_half_samples(training: TrainingData, groups: Groups, key: int) -> tuple[np.ndarray, ...]:
    """Return the rows of two random half-samples, stratified by class and sharing no group."""
    sort_keys = [np.random.default_rng(key).random(len(groups.strata)), groups.strata]
    if training.case_wt is not None:  # The groups that a tree can draw are divided evenly too.
        sort_keys.insert(1, np.bincount(groups.row_group, training.case_wt) > 0)
    in_first = np.zeros(len(groups.strata), np.bool_)
    in_first[np.lexsort(sort_keys)[::2]] = True
    return np.flatnonzero(in_first[groups.row_group]), np.flatnonzero(~in_first[groups.row_group])


def scale_to_half_sample(refitter: Refitter) -> Refitter:
    """Halve `nodesize`, as at its full value the trees of a half-sample may not split."""
    nodesize = -(-refitter.spec.settings.nodesize // 2)
    return replace(refitter, spec=refitter.spec.replace_settings(nodesize=nodesize))


def run_half_samples(
    refitter: Refitter,
    fit: Callable[[Refitter, Resample], Ensemble | None],
    score: Callable[[Ensemble | None, Resample], np.ndarray],
    n_splits: int,
    seed: int,
) -> np.ndarray:
    """Fit and score both halves of `n_splits` random splits. The shape is (n_splits, 2, ...)."""
    groups, workers = find_groups(refitter.spec.training), refitter.spec.workers
    fit_pair = partial(_fit_pair, fit, scale_to_half_sample(refitter), groups)
    keys = make_keys(seed, 3 * n_splits).reshape(-1, 3).tolist()
    return np.array(run_resamples(keys, fit_pair, partial(_score_pair, score), workers, "Halves"))


def _fit_pair(
    fit: Callable[[Refitter, Resample], Ensemble | None],
    refitter: Refitter,
    groups: Groups,
    keys: list[int],
) -> list[HalfFit]:
    halves = draw_half_samples(refitter.spec.training, groups, keys[0])
    resamples = map(Resample, halves, halves[::-1], keys[1:])
    return [(fit(refitter, r) if refitter.can_refit(r.train) else None, r) for r in resamples]


def _score_pair(score: Callable[..., np.ndarray], pair: list[HalfFit], _: object) -> np.ndarray:
    return np.array([score(*half) for half in pair])


def compute_paired_variance(pairs: np.ndarray) -> np.ndarray:
    """Estimate the variance of a statistic on all rows, from its values on half-sample `pairs`.

    The two halves are independent, and each has twice that variance.
    """
    return np.square(pairs[:, 0] - pairs[:, 1]).mean(axis=0) / 4


@dataclass(frozen=True, eq=False)
class OobRefit:
    """Estimates the variance that training adds to a fit's out-of-bag scores."""

    forest: Ensemble

    def __reduce__(self) -> tuple[object, ...]:
        return UnavailableRefit, ()

    def __deepcopy__(self, memo: object) -> "OobRefit":
        return self

    def estimate_variance(self, score: Scorer, seed: int) -> Variance:
        """Estimate the variance of OOB scores that resampling their rows omits; NaN if unknown.

        Row i affects the prediction of row j about as j affects that of i. The bootstrap counts
        the variance of both effects but not their covariance, which is at most as large.

        To isolate these effects, take each half-sample forest's OOB score minus its score on the
        other half. In the sum of the two differences, the main effects of the halves and of the
        forests cancel. The remaining interaction has 8 times the variance that pairs of rows give
        the full fit, and the covariance is up to half of that. `compute_paired_variance` would
        also count the variation between forests, which is no error in an interval for this forest.

        The bias is the change in each score when every row gets as many trees as a new row.
        """
        refitter = Refitter.from_ensemble(self.forest)
        training, full_ntree = refitter.spec.training, refitter.spec.settings.ntree
        n_splits, ntree = _N_SPLITS, min(_MAX_TREES, full_ntree)
        if len(training.index) > _LARGE_ROW_COUNT:
            n_splits, ntree = _N_SPLITS_LARGE, min(ntree, max(_MIN_TREES, full_ntree // 5))
        variance, bias = _make_nan_scores(score), self._estimate_bias(score, refitter, seed)
        if min(map(len, find_groups(training).by_class)) < MIN_GROUPS_PER_CLASS:
            return Variance(variance, bias=bias)
        fit, compare = partial(_refit_half, ntree), partial(_compare_scores, score, training.x)
        sums = run_half_samples(refitter, fit, compare, n_splits, seed).sum(axis=1)
        for i, values in enumerate(sums.T):
            valid = values[~np.isnan(values)]  # Precision, for example, can be undefined in a half.
            if 2 * len(valid) >= n_splits:
                variance[i] = valid.var(ddof=1) / 16
        return Variance(variance, bias=bias)

    def _estimate_bias(self, score: Scorer, refitter: Refitter, seed: int) -> np.ndarray:
        forest, rows = self.forest, np.arange(self.forest.n)
        assert forest.outcome_oob
        probas = forest.outcome_oob.probabilities, predict_extended_oob(forest, refitter, seed)
        return subtract_finite(*(score(rows, OobPredictions(p, forest.tie_codes)) for p in probas))


def _refit_half(ntree: int, refitter: Refitter, resample: Resample) -> Ensemble:
    return refitter.refit(resample.train, resample.seed, ntree)


def _compare_scores(
    score: Scorer, x: np.ndarray, forest: Ensemble | None, resample: Resample
) -> np.ndarray:
    """Return the forest's OOB scores minus its scores on the test rows."""
    if forest is None:
        return _make_nan_scores(score)
    assert forest.outcome_oob
    test_proba = predict_encoded(forest, x.take(resample.test, axis=1)).probabilities
    oob = OobPredictions(forest.outcome_oob.probabilities, forest.tie_codes)
    return score(resample.train, oob) - score(resample.test, test_proba)


def _make_nan_scores(score: Scorer) -> np.ndarray:
    return np.full_like(score(np.arange(0), np.empty((0, 2))), np.nan)
