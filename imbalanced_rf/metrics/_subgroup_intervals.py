"""Intervals for the scores of subgroups, and for their differences."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ._bootstrap import NORMAL
from ._calibration import compute_calibration_metrics
from ._evaluation import Evaluation, FoldPredictions, OobPredictions, Predictions, Scorer, Variance
from ._ranking import take_rows
from ._registry import METRICS
from ._scorer import DecisionThreshold


@dataclass(frozen=True, eq=False)
class _StoredVariance:
    """A `VarianceEstimator` whose refits have already run."""

    variance: Variance

    def estimate_variance(self, score: Scorer, seed: int) -> Variance:
        return self.variance


def split_indices(codes: np.ndarray, n_subgroups: int) -> list[np.ndarray]:
    """Return the indices of each subgroup's rows, from one sort."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.searchsorted(codes[order], np.arange(1, n_subgroups)))


def split_with_variances(
    evaluation: Evaluation, codes: np.ndarray, threshold: DecisionThreshold, seed: int
) -> tuple[list[Evaluation], list[Evaluation]]:
    """Return the subgroups' records for performance intervals, and for calibration intervals.

    They differ in the training variances that they store, which all come from one set of refits.
    """
    n_subgroups = codes.max() + 1
    # A prevalence that was given for the population leaves that of a subgroup uncertain.
    evaluation = replace(evaluation, is_prevalence_fixed=False)
    records = list(map(evaluation.take_rows, split_indices(codes, n_subgroups)))
    if evaluation.refit is None:
        return records, records
    score = evaluation.make_scorer(partial(_compute_all_metrics, threshold))
    variance = evaluation.refit.estimate_variance(
        partial(_score_subgroups, score, codes, n_subgroups), seed
    )

    def store_variance(subgroup: int, metrics: slice) -> Evaluation:
        fields = (
            np.reshape(field, (n_subgroups, -1))[subgroup, metrics]
            if isinstance(field, np.ndarray)
            else field
            for field in variance
        )
        return replace(records[subgroup], refit=_StoredVariance(Variance._make(fields)))

    return (
        [store_variance(i, slice(len(METRICS))) for i in range(n_subgroups)],
        [store_variance(i, slice(len(METRICS), None)) for i in range(n_subgroups)],
    )


def _compute_all_metrics(threshold: DecisionThreshold, evaluation: Evaluation) -> np.ndarray:
    values = np.append(
        evaluation.compute_metrics(threshold), compute_calibration_metrics(evaluation)
    )
    return np.where(np.isinf(values), np.nan, values)  # The slope of separated classes.


def _score_subgroups(
    score: Scorer,
    codes: np.ndarray,
    n_subgroups: int,
    rows: np.ndarray,
    predictions: Predictions,
) -> np.ndarray:
    def score_subgroup(indices: np.ndarray) -> np.ndarray:
        if isinstance(predictions, FoldPredictions):
            return score(rows[indices], FoldPredictions(*(a[:, indices] for a in predictions)))
        if isinstance(predictions, OobPredictions):
            proba, tie_codes = predictions
            return score(
                rows[indices], OobPredictions(proba[indices], take_rows(tie_codes, indices))
            )
        return score(rows[indices], predictions[indices])

    return np.concatenate(list(map(score_subgroup, split_indices(codes[rows], n_subgroups))))


def can_resample(evaluation: Evaluation) -> bool:
    """Return whether each class has the two scored rows or groups that the bootstrap needs."""
    rows = np.flatnonzero(~np.isnan(evaluation.max_proba))
    units = rows if evaluation.groups is None else evaluation.groups[rows]
    return all(len(pd.unique(units[evaluation.y_true[rows] == code])) > 1 for code in (0, 1))


def compute_differences(intervals: np.ndarray, reference: np.ndarray, level: float) -> pd.DataFrame:
    """Subtract independent estimates. The last axis of both arrays is (estimate, lower, upper).

    The variances are recovered from the bounds (MOVER; Zou and Donner 2008), which keeps the skew
    of an interval from few events. The p-value uses the bound that faces zero.
    """
    from scipy.special import ndtr

    estimate, lower, upper = np.moveaxis(intervals, -1, 0)
    reference_estimate, reference_lower, reference_upper = np.moveaxis(reference, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):  # A slope or its bound can be infinite.
        difference = (estimate - reference_estimate).ravel()
        below = np.hypot(estimate - lower, reference_upper - reference_estimate).ravel()
        above = np.hypot(upper - estimate, reference_estimate - reference_lower).ravel()
        is_defined = np.isfinite(difference) & ~np.isnan(lower + reference_lower).ravel()
        below, above = np.where(is_defined, [below, above], np.nan)
        z = NORMAL.inv_cdf((1 + level) / 2) * difference / np.where(difference > 0, below, above)
    pvalues = 2 * ndtr(-abs(z))
    bounds = {"lower": difference - below, "upper": difference + above}
    tests = {"pvalue": pvalues, "adjusted_pvalue": adjust_holm(pvalues)}
    return pd.DataFrame({"estimate": difference, **bounds, **tests})


def adjust_holm(pvalues: np.ndarray) -> np.ndarray:
    """Adjust p-values for their number, as R's ``p.adjust`` does by default. NaN is no test."""
    adjusted = np.array(pvalues, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
