"""Calibration metrics: the agreement of predicted probabilities with observed event rates."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..utils._summary import ReportTable, Summary, SummaryMixin
from ._bootstrap import NORMAL, Bootstrap, make_interval_table, select_metrics
from ._evaluation import CROSS_VALIDATED, Evaluation, Scorable
from ._models import read_calibration_model
from ._ranking import Ranking, compute_ratio
from ._registry import METRICS
from ._regression_fits import Lowess, fit_logistic_regression
from ._report import REPORT_SEED, describe_evaluation, make_metric_table
from ._scorer import compute_nanmean
from ._validation import Column, Columns

IDEAL_VALUES = {"intercept": 0, "slope": 1, "citl": 0, "oe": 1, "ici": 0, "scaled_brier": 1}
_INTERCEPT, _SLOPE, _CITL, _OE, _ICI, _SCALED_BRIER = range(len(IDEAL_VALUES))
_LIMITS = {"oe": (0, np.inf), "ici": (0, 1), "scaled_brier": (-np.inf, 1)}
_ROUNDING_ERROR = 1e-15  # A probability this close to 0 or 1 is treated as equal to it.
_N_EDGES = 48  # Bin edges for the bootstrap: this many from each class, and from the range.


class Histogram(NamedTuple):
    """The weight of the positive rows and of all rows at each probability, in ascending order."""

    proba: np.ndarray  # (n_bins,)
    log_odds: np.ndarray  # (n_bins,)
    positives: np.ndarray  # (n_bins,), or (n_samples, n_bins) for bootstrap samples.
    totals: np.ndarray  # As `positives`.

    @classmethod
    def from_ranking(cls, ranking: Ranking) -> Histogram:
        """Make one bin for each unique probability."""
        proba = ranking.get_thresholds()
        margin = _compute_clip_margin(proba)
        log_odds = np.subtract(*np.log(np.clip([proba, 1 - proba], margin, 1 - margin)))
        return cls(proba, log_odds, *_sum_by_bin(ranking, proba))

    def merge(self, edges: np.ndarray) -> Histogram:
        """Merge the bins between consecutive `edges`, at their mean probability and log-odds."""
        starts = np.searchsorted(self.proba, edges)
        sums = self.totals * self.proba, self.totals * self.log_odds, self.positives, self.totals
        proba, log_odds, positives, totals = np.add.reduceat(sums, starts, axis=1)
        return Histogram(proba / totals, log_odds / totals, positives, totals)

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        return compute_ratio(np.nansum(self.totals * values, axis=-1), self.totals.sum(axis=-1))

    def fit_logistic(self) -> np.ndarray:
        """Fit the logistic intercept and slope, and the intercept with the slope fixed at 1."""
        positives, totals = np.atleast_2d(self.positives, self.totals)
        bins = np.arange(len(self.proba))
        (min_positive, max_positive), (min_negative, max_negative) = (
            (np.where(mask, bins, len(bins)).min(axis=1), np.where(mask, bins, -1).max(axis=1))
            for mask in (positives > 0, totals > positives)
        )
        is_valid = (max_positive >= 0) & (max_negative >= 0) & np.isfinite(self.log_odds).all()
        # If the classes are separated, the maximum likelihood slope is infinite.
        is_above, is_below = min_positive >= max_negative, max_positive <= min_negative
        coefs = np.full((3, len(totals)), np.nan)
        coefs[_SLOPE, is_valid & is_above & ~is_below] = np.inf
        coefs[_SLOPE, is_valid & is_below & ~is_above] = -np.inf

        def fit_samples(samples: np.ndarray, slope_bounds: tuple[float, float]) -> np.ndarray:
            targets = np.nan_to_num(compute_ratio(positives[samples], totals[samples]))
            weights = totals[samples] * (len(bins) / totals[samples].sum(axis=1, keepdims=True))
            return fit_logistic_regression(self.log_odds, targets, weights, slope_bounds).T

        if (has_overlap := is_valid & ~is_above & ~is_below).any():
            coefs[:_CITL, has_overlap] = fit_samples(has_overlap, (-np.inf, np.inf))
        if is_valid.any():
            coefs[_CITL, is_valid] = fit_samples(is_valid, (1, 1))[_INTERCEPT]
        return coefs.reshape(3, *self.totals.shape[:-1])

    def compute_metrics(self, curve: np.ndarray, brier: np.ndarray) -> np.ndarray:
        """Compute the metrics in `IDEAL_VALUES`, given the lowess `curve` at each bin."""
        prevalence = compute_ratio(self.positives.sum(axis=-1), self.totals.sum(axis=-1))
        oe = compute_ratio(prevalence, self.compute_mean(self.proba))
        ici = self.compute_mean(abs(curve - self.proba))
        scaled_brier = 1 - compute_ratio(brier, prevalence * (1 - prevalence))
        return np.array([*self.fit_logistic(), oe, ici, scaled_brier])


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(SummaryMixin):
    """The result of `get_calibration`.

    Attributes
    ----------
    intercept, slope : float
        Of the logistic regression of the events on their predicted log-odds, as in R's
        ``rms::val.prob``. A slope below 1 means that the risks are too extreme.
    citl : float
        Calibration in the large: the intercept with the slope held at 1.
    oe : float
        Observed over expected events. Above 1, the risks are too low.
    ici : float
        The integrated calibration index: the rows' mean distance from the lowess curve.
    scaled_brier : float
        1 - Brier / the Brier score of always predicting the prevalence.

    Examples
    --------
    >>> get_calibration([0, 0, 0, 1, 0, 1], [0.25] * 4 + [0.5] * 2).oe
    1.0
    """

    intercept: float
    slope: float
    citl: float
    oe: float
    ici: float
    scaled_brier: float
    _evaluation: Evaluation = field(kw_only=True)

    @property
    def _estimates(self) -> np.ndarray:
        return np.array([vars(self)[label] for label in IDEAL_VALUES])

    def confint(
        self,
        parm: str | Sequence[str] | None = None,
        level: float = 0.95,
        *,
        B: int = 2000,
        seed: int | None = None,
        stratified: bool | None = None,
    ) -> pd.DataFrame:
        """Intervals for this model's calibration on new rows.

        Rows are resampled, each with its weight, or entire subjects if there are groups.
        Out-of-bag and cross-validated intervals allow for the training, as those of
        `ImbalancedPerformance.confint` do.

        Parameters
        ----------
        parm, level, B, seed, stratified
            As in `ImbalancedPerformance.confint`.

        Returns
        -------
        DataFrame
            A row per measure, with columns ``estimate``, ``lower`` and ``upper``.

        Examples
        --------
        >>> risk = np.linspace(0.01, 0.6, 200)
        >>> events = np.random.default_rng(1).random(200) < risk
        >>> get_calibration(events, risk).confint(["slope", "oe"], B=200, seed=1).shape
        (2, 3)
        """
        labels = select_metrics(parm, IDEAL_VALUES)
        bootstrap = Bootstrap(self._evaluation, level, B, seed, stratified)
        estimates = self._estimates
        by_repeat = [_BinnedSamples(repeat.pooled) for repeat in bootstrap.ranked.repeats]
        for batch in bootstrap.iter_batches():
            for samples, repeat in zip(by_repeat, batch.repeats, strict=True):
                samples.add(repeat.pooled)
        deltas = compute_nanmean(samples.compute_deltas() for samples in by_repeat)
        bounds = _compute_bounds(bootstrap, estimates, estimates[:, None] + deltas[:-1], deltas[-1])
        bounds = bootstrap.add_training_variance(compute_calibration_metrics, estimates, bounds)
        limits = np.array([_LIMITS.get(label, (-np.inf, np.inf)) for label in IDEAL_VALUES])
        bounds = np.clip(bounds, limits[:, :1], limits[:, 1:])
        return make_interval_table(IDEAL_VALUES, estimates, bounds).loc[labels]

    def _make_summary(self) -> Summary:
        evaluation = self._evaluation
        ideal = pd.Series(IDEAL_VALUES, dtype=float)
        table = pd.DataFrame({"Estimate": self._estimates, "Ideal": ideal})
        notes = [
            "intercept and slope are fitted together; citl is the intercept at slope 1. oe is "
            "observed over expected events, and ici the mean distance from the lowess curve."
        ]
        if n_extreme := np.isin(evaluation.max_proba, (0, 1)).sum():
            margin = _compute_clip_margin(evaluation.ranked.repeats[0].pooled.get_thresholds())
            notes.append(
                f"Rows with a probability of exactly 0 or 1: {n_extreme:,}. For intercept, slope "
                f"and citl they are moved inward by {margin:.3g}."
                if margin > 0
                else "Every probability is 0 or 1, which has no log-odds."
            )
        if evaluation.is_fitted_to_rows and evaluation.source == CROSS_VALIDATED:
            notes.append(
                "The fit was calibrated or tuned on these rows, so this judges its "
                "cross-validation, which repeats those steps in each fold."
            )
        if np.isinf(self.slope):
            notes.append("The probabilities separate the classes, so no slope is finite.")
        title = f"Calibration for class {evaluation.positive_label}"
        return Summary(title, evaluation.describe_rows(), [("", table)], notes)

    def _make_table(self) -> ReportTable:
        caption = f"Calibration. {describe_evaluation(self._evaluation)}"
        estimates = pd.Series(self._estimates, list(IDEAL_VALUES))
        return make_metric_table(caption, estimates, lambda: self.confint(seed=REPORT_SEED))


def get_calibration(
    obj: Scorable,
    prob: Columns | None = None,
    *,
    groups: Column | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> Calibration:
    """Measure how well probabilities agree with observed risks.

    A fit that was calibrated or tuned on its own rows is judged by its cross-validation, which
    runs once, from the fit's seed. Where that cannot run, pass ``fit.predict(newdata)``.

    Forests often give probabilities of exactly 0 or 1, which have no log-odds. Such rows are
    kept, because an event at probability 0 is the largest possible error. In the regressions only,
    they are clipped by half the smallest distance of any other probability from 0 or 1.

    Parameters
    ----------
    obj, prob, groups
        As in `get_imbalanced_performance`.
    weights : array-like, optional
        Frequency weights. By default a fit's ``case_wt``, as its probabilities estimate the risk
        in the weighted population.
    positive : label, optional
        The positive class. By default a fit's training minority, or the rarer of the labels.

    Returns
    -------
    Calibration

    Examples
    --------
    >>> result = get_calibration([0, 0, 0, 1, 0, 1], [0.25] * 4 + [0.5] * 2)
    >>> round(result.slope, 4), result.oe
    (1.0, 1.0)
    """
    evaluation = read_calibration_model(obj, prob, groups, weights, positive)
    return Calibration(*compute_calibration_metrics(evaluation).tolist(), _evaluation=evaluation)


def compute_calibration_metrics(evaluation: Evaluation) -> np.ndarray:
    """Compute the metrics in `IDEAL_VALUES`, averaged over repeats."""
    return evaluation.ranked.score_pooled(_score_ranking)


def _score_ranking(ranking: Ranking) -> np.ndarray:
    if not ranking.has_both_classes:
        return np.full(len(IDEAL_VALUES), np.nan)
    bins = Histogram.from_ranking(ranking)
    curve = Lowess.from_points(bins.proba, bins.totals).fit_points(bins.totals, bins.positives)
    return bins.compute_metrics(curve, METRICS["brier"].compute(ranking))


def _compute_clip_margin(proba: np.ndarray) -> float:
    """Return half the smallest nonzero distance from 0 or 1. It replaces 0 in the log-odds."""
    distances = np.minimum(proba, 1 - proba)
    distances = distances[distances > _ROUNDING_ERROR]
    return float(distances.min() / 2) if len(distances) else np.nan


def _sum_by_bin(ranking: Ranking, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sum the weights of the positive rows, and of all rows, from each edge to the next."""
    edges = np.append(edges, np.inf)
    positives = -np.diff(ranking.positive.count_at_least(edges))
    return positives, positives - np.diff(ranking.negative.count_at_least(edges))


class _BinnedSamples:
    """Accumulates the bootstrap samples of one repeat in few bins, so that refitting is fast."""

    def __init__(self, ranking: Ranking) -> None:
        exact, grid = Histogram.from_ranking(ranking), np.linspace(0, 1, _N_EDGES)
        edges = [np.quantile(side.scores, grid) for side in (ranking.positive, ranking.negative)]
        edges.append(exact.proba[0] + np.ptp(exact.proba) * grid)
        indices = np.searchsorted(exact.proba, np.concatenate(edges)).clip(max=len(exact.proba) - 1)
        self.edges = exact.proba[np.unique(indices)]
        self.original, self.brier = exact.merge(self.edges), METRICS["brier"].compute(ranking)
        self.batches: list[tuple[np.ndarray, ...]] = []

    def add(self, samples: Ranking) -> None:
        self.batches.append((*_sum_by_bin(samples, self.edges), METRICS["brier"].compute(samples)))

    def compute_deltas(self) -> np.ndarray:
        """Compute each sample's change in each metric; in the last row, that of the curve."""
        positives, totals, brier = map(np.concatenate, zip(*self.batches, strict=True))
        original = self.original
        samples = original._replace(positives=positives, totals=totals)
        lowess = Lowess.from_points(original.proba, original.totals)
        curve, curves = (lowess.fit_points(h.totals, h.positives) for h in (original, samples))
        with np.errstate(invalid="ignore"):  # The change in an infinite slope is NaN.
            estimates = original.compute_metrics(curve, self.brier)
            deltas = samples.compute_metrics(curves, brier) - estimates[:, None]
        return np.vstack([deltas, original.compute_mean(abs(curves - curve))])


def _compute_bounds(
    bootstrap: Bootstrap, estimates: np.ndarray, samples: np.ndarray, curve_deltas: np.ndarray
) -> np.ndarray:
    """Compute BCa intervals, with corrections where their coverage is too low in simulation."""
    bounds = np.array(list(map(bootstrap.compute_bounds, estimates, samples)))
    if np.isfinite(estimates[_SLOPE]):  # Use angles, to include the samples with an infinite slope.
        angles = bootstrap.compute_bounds(np.arctan(estimates[_SLOPE]), np.arctan(samples[_SLOPE]))
        slopes = np.tan(angles)
        bounds[_SLOPE] = np.where(abs(slopes) > 1e9, np.copysign(np.inf, slopes), slopes)
    # With few positives the skew is estimated poorly, so these also contain the normal interval.
    for index in _CITL, _SCALED_BRIER:
        if len(finite := samples[index, np.isfinite(samples[index])]):
            lower, upper = estimates[index] + bootstrap.z * finite.std()
            bounds[index] = min(lower, bounds[index, 0]), max(upper, bounds[index, 1])
    # Noise can only increase the ICI, so no sample has an ICI of 0. The lower bound uses instead
    # that the error of the ICI is at most the error of the curve.
    bounds[_ICI, 0] = estimates[_ICI] - np.quantile(curve_deltas, NORMAL.cdf(bootstrap.z[1]))
    bounds[_ICI, 1] = bootstrap.compute_bounds(estimates[_ICI], samples[_ICI], bca=False)[1]
    return bounds
