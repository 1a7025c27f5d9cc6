"""Confidence intervals for two-class metrics: the bootstrap, and Wilson's interval."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np
import pandas as pd

from ..utils._param_validation import check_bool, check_fraction, check_integer
from ..utils._random import resolve_seed
from ._evaluation import Evaluation
from ._ranking import Ranking, compute_ratio
from ._registry import METRICS, compute_confusion_metrics, to_attribute_name
from ._scorer import DecisionThreshold, RankedScores

# Samples are scored in batches of about this many rows, which fit in the CPU cache.
BATCH_ROW_COUNT = 30_000
NORMAL = NormalDist()
# In a smaller tie group, a row's own label weighs too much in the mean probability.
_MIN_POOLED_FRACTION = 0.1


class Bootstrap:
    """Resamples the groups of a record, or its rows if it has none. Rows keep their weights.

    If `stratified`, the groups with a positive row form a stratum, so their number is fixed.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        level: float,
        n_samples: int,
        seed: int | None,
        stratified: bool | None = None,
    ) -> None:
        from scipy.special import stdtrit

        self.level = check_fraction(level, "level")
        self.n_samples = check_integer(n_samples, "B", min_value=2)
        self.evaluation, self.seed = evaluation, resolve_seed(seed)
        self.stratified = resolve_stratified(stratified, evaluation)
        evaluation.check_intervals()
        proba, is_positive = evaluation.max_proba, evaluation.y_true == evaluation.positive_class
        # Sorting gives groups with a positive row the lowest codes, and makes the samples
        # independent of the row order.
        rows = np.flatnonzero(~np.isnan(proba))
        rows = rows[np.lexsort((proba[rows], ~is_positive[rows]))]
        codes, groups = np.zeros(len(proba), np.intp), evaluation.groups
        codes[rows] = pd.factorize(rows if groups is None else groups[rows])[0]
        class_rows = rows[~is_positive[rows]], rows[is_positive[rows]]
        if min(len(pd.unique(codes[each])) for each in class_rows) < 2:
            raise ValueError(
                f"Intervals need at least two scored {'rows' if groups is None else 'subjects'} "
                "in each class to estimate a variance. Evaluate on more data."
            )
        weights = evaluation.get_weights()
        self.rng = np.random.default_rng(self.seed % 2**64)
        self.ranked = evaluation.rank_scores(codes)
        self.n_rows, self.n_groups = len(rows), codes.max() + 1
        self.n_positive_groups = codes[class_rows[1]].max() + 1
        self.in_positive_group = codes < self.n_positive_groups
        # For the negative class and the positive class.
        self.effective_sizes = [_compute_effective_size(codes[i], weights[i]) for i in class_rows]
        # The normal scores of the two bounds, expanded for a small sample as in a t interval.
        n = min(self.effective_sizes)
        self.z = np.array([-1, 1]) * (np.sqrt(n / (n - 1)) * stdtrit(n - 1, (1 + level) / 2))

    def iter_batches(self) -> Iterator[RankedScores]:
        """Yield batches of samples."""
        n_positive = self.n_positive_groups if self.stratified else 0
        strata_sizes = [size for size in (n_positive, self.n_groups - n_positive) if size > 0]
        max_batch_size = max(1, BATCH_ROW_COUNT // self.n_rows)
        for start in range(0, self.n_samples, max_batch_size):
            batch_size = min(max_batch_size, self.n_samples - start)
            counts = [_draw_counts(self.rng, batch_size, size) for size in strata_sizes]
            yield self.ranked.resample(np.hstack(counts))

    def compute_bounds(self, estimate: float, samples: np.ndarray, bca: bool = True) -> np.ndarray:
        """Compute the BCa or percentile interval, extended if necessary to contain `estimate`."""
        samples = samples[np.isfinite(samples)]
        if not np.isfinite(estimate) or not len(samples):
            return np.full(2, np.nan)
        z = _adjust_bca_scores(estimate, samples, self.z) if bca else self.z
        lower, upper = np.quantile(samples, [NORMAL.cdf(value) for value in z])
        return np.array([min(lower, estimate), max(upper, estimate)])

    def add_training_variance(
        self, score: Callable[[Evaluation], np.ndarray], estimates: np.ndarray, bounds: np.ndarray
    ) -> np.ndarray:
        """Widen `bounds`, of shape (n_scores, 2), by the variance that training adds to `score`.

        One bound also moves outward by any bias.
        """
        from scipy.special import stdtrit

        if (refit := self.evaluation.refit) is None:
            return bounds
        variance, df, bias, excess_scale = refit.estimate_variance(
            self.evaluation.make_scorer(score), self.seed
        )
        variance, squared_widths = variance[:, None], np.square(bounds - estimates[:, None])
        if df is None:  # Add in quadrature on each side, which preserves the skew.
            widened = squared_widths + self.z**2 * variance
        else:
            total = stdtrit(df, (1 + self.level) / 2) ** 2 * variance
            total = total + self.z**2 * self._estimate_prevalence_variance(score)[..., None]
            widened = squared_widths + excess_scale * np.maximum(total - squared_widths, 0)
        # Without an estimate, assume the maximum: dependence between rows doubles the variance.
        widened = np.where(np.isnan(variance), 2 * squared_widths, widened)
        lower, upper = estimates + (np.sign(self.z) * np.sqrt(widened)).T
        # The bias is itself an estimate, so the interval is extended by it and not shifted.
        return np.column_stack([lower - np.maximum(bias, 0), upper - np.minimum(bias, 0)])

    def _estimate_prevalence_variance(
        self, score: Callable[[Evaluation], np.ndarray]
    ) -> np.ndarray:
        """Estimate the variance that stratified half-samples omit, by the delta method."""
        n_positive, n_negative = self.n_positive_groups, self.n_groups - self.n_positive_groups
        if self.stratified or not n_negative:
            return np.zeros(())
        # The standard error of the log odds that a group has a positive row.
        step = np.sqrt(1 / n_positive + 1 / n_negative) * self.in_positive_group
        weights = self.evaluation.get_weights()
        high, low = (
            score(self.evaluation.with_weights(weights * np.exp(s))) for s in (step, -step)
        )
        return np.square(subtract_finite(high, low) / 2)

    def compute_intervals(self, threshold: DecisionThreshold, robust: bool) -> pd.DataFrame:
        """Compute the estimate and the bounds of every metric."""
        from scipy.special import betaincinv

        batches = [
            (batch.count_confusion(threshold), batch.compute_proba_metrics())
            for batch in self.iter_batches()
        ]
        ranked = self.evaluation.ranked
        class_totals = ranked.count_confusion(threshold).reshape(2, 2).sum(axis=1)
        negative_weight, positive_weight = class_totals / self.effective_sizes
        counts = np.hstack([counts for counts, _ in batches])
        tn, fp = _smooth_counts(counts[:2], negative_weight, self.rng)
        fn, tp = _smooth_counts(counts[2:], positive_weight, self.rng)
        samples = compute_confusion_metrics((tn, fp, fn, tp), robust)
        samples |= {key: np.hstack([values[key] for _, values in batches]) for key in batches[0][1]}

        score = partial(Evaluation.compute_metrics, threshold=threshold, robust=robust)
        estimates = score(self.evaluation)
        bounds = np.empty((len(METRICS), 2))
        for metric, estimate, pair in zip(METRICS.values(), estimates, bounds, strict=True):
            pair[:] = self.compute_bounds(estimate, samples[metric.label], not metric.from_counts)
        bounds = self.add_training_variance(score, estimates, bounds)
        if ranked.repeats[0].ties and (pooled := _pool_tie_groups(self.evaluation)):
            other = Bootstrap(pooled, self.level, self.n_samples, self.seed, self.stratified)
            _, lower, upper = other.compute_intervals(threshold, robust).to_numpy().T
            bounds = np.column_stack([np.fmin(bounds[:, 0], lower), np.fmax(bounds[:, 1], upper)])
            bounds[np.isnan(estimates)] = np.nan
        # Resampling cannot produce cases that the data lacks, so perfect separation would give
        # intervals of width 0. Jeffreys' upper limit bounds the fraction of such cases.
        unobserved = betaincinv(0.5, min(self.effective_sizes) + 0.5, (1 + self.level) / 2)
        prevalence = float(ranked.score_pooled(Ranking.compute_prevalence))
        for metric, pair in zip(METRICS.values(), bounds, strict=True):
            lower, upper = pair[:] = np.clip(pair, *metric.limits)
            if metric.unobserved_bounds:
                max_lower, min_upper = metric.unobserved_bounds(unobserved, prevalence)
                pair[:] = min(lower, max_lower), max(upper, min_upper)
        return make_interval_table(METRICS, estimates, bounds)


def resolve_stratified(stratified: bool | None, evaluation: Evaluation) -> bool:
    """Validate `stratified`. The default is True only if `calibrate` was given a prevalence."""
    if stratified is None:
        return evaluation.is_prevalence_fixed
    return check_bool(stratified, "stratified")


def subtract_finite(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute ``a - b``, with 0 where either score is undefined or infinite."""
    return np.subtract(a, b, out=np.zeros(a.shape), where=np.isfinite(a) & np.isfinite(b))


def estimate_class_frequency_variance(evaluation: Evaluation) -> np.ndarray:
    """Estimate the variance of multiclass metrics that is due to random class frequencies.

    A loss is the mean of its values by class. The AUC does not depend on the frequencies.
    """
    total, variance = evaluation.compute_metrics(), np.zeros(())
    fractions = evaluation.class_totals / evaluation.class_totals.sum()
    groups = np.arange(len(evaluation.y_true)) if evaluation.groups is None else evaluation.groups
    for code in np.flatnonzero(fractions):
        rows = evaluation.y_true == code
        deviation = subtract_finite(evaluation.take_rows(rows).compute_metrics(), total)
        variance = variance + np.square(fractions[code] * deviation) / len(np.unique(groups[rows]))
    return variance


def select_metrics(parm: str | Sequence[str] | None, labels: Collection[str]) -> list[str]:
    """Return the `labels` that `parm` selects, by R's label or by attribute name."""
    label_by_key = {key: label for label in labels for key in (label, to_attribute_name(label))}
    keys = labels if parm is None else np.atleast_1d(parm).tolist()
    for key in keys:
        if key not in label_by_key:
            raise ValueError(f"parm must name measures among {', '.join(labels)}, not {key!r}.")
    return [label_by_key[key] for key in keys]


def make_interval_table(
    labels: Collection[str], estimates: np.ndarray, bounds: np.ndarray
) -> pd.DataFrame:
    values = np.column_stack([estimates, bounds])
    return pd.DataFrame(values, list(labels), ["estimate", "lower", "upper"])


def compute_wilson_terms(
    proportion: np.ndarray, n_trials: np.ndarray | float, z_squared: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """Compute the terms of Wilson's interval, which is ``(center +- half_width) / scale``."""
    center = proportion * n_trials + z_squared / 2
    half_width = np.sqrt(z_squared * (proportion * (1 - proportion) * n_trials + z_squared / 4))
    return center, half_width, n_trials + z_squared


def _pool_tie_groups(evaluation: Evaluation) -> Evaluation | None:
    """Give each large group of tied OOB rows its mean probability. None if there is no such group.

    If a group's risk is near the threshold or another group's, leaving a label out moves all its
    positive rows below that and its negative rows above. Resampling the OOB predictions cannot
    show this, so an interval also contains that of the pooled predictions, which new rows get.
    """
    codes, proba = evaluation.tie_codes, evaluation.y_proba[0]
    assert codes is not None
    is_large = np.bincount(codes)[codes] >= _MIN_POOLED_FRACTION * len(codes)
    if not is_large.any():
        return None
    means = pd.DataFrame(proba).groupby(codes).transform("mean").to_numpy()
    pooled = evaluation.with_predictions(np.where(is_large[:, None], means, proba))
    return replace(pooled, refit=None)


def _compute_effective_size(groups: np.ndarray, weights: np.ndarray) -> float:
    """Compute Kish's effective number of groups from their mean weights, with a minimum of 2."""
    sizes = np.bincount(groups)
    means = np.bincount(groups, weights / weights.max())[sizes > 0] / sizes[sizes > 0]
    return max(means.sum() ** 2 / np.square(means).sum(), 2.0)


def _draw_counts(rng: np.random.Generator, n_samples: int, n_groups: int) -> np.ndarray:
    """Draw `n_groups` groups with replacement in each sample, and count the draws of each."""
    offsets = n_groups * np.arange(n_samples)[:, None]
    draws = rng.integers(n_groups, size=(n_samples, n_groups)) + offsets
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)


def _smooth_counts(counts: np.ndarray, group_weight: float, rng: np.random.Generator) -> np.ndarray:
    """Add Gamma(0.5) groups to one class's two confusion cells, as Jeffreys' prior does.

    Otherwise a model that detects all of 20 positives would get a sensitivity interval of [1, 1].
    """
    smoothed = counts + group_weight * rng.gamma(0.5, size=counts.shape)
    return smoothed * compute_ratio(counts.sum(axis=0), smoothed.sum(axis=0))


def _adjust_bca_scores(estimate: float, samples: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Adjust the normal scores `z` by Efron's bias correction and acceleration."""
    if np.ptp(samples) < 1e-12:  # Constant, except for rounding error.
        return z
    n_below = (samples < estimate).sum() + (samples == estimate).sum() / 2
    bias = NORMAL.inv_cdf((n_below + 0.5) / (len(samples) + 1))
    # A sixth of the skewness estimates the acceleration without a jackknife.
    acceleration = np.mean(((samples - samples.mean()) / samples.std()) ** 3) / 6
    return bias + (bias + z) / np.maximum(1 - acceleration * (bias + z), 1e-9)
