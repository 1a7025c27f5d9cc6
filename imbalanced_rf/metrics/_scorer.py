"""Two-class metrics, averaged over the folds and repeats of a cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._ranking import Ranking, compute_ratio
from ._registry import METRICS, ConfusionCounts, Metric, MetricValues
from ._ties import TiedScores


class DecisionThreshold(NamedTuple):
    """A threshold on the probability of the positive class."""

    value: float
    by_fold: bool = False  # Use the labels that each fold predicted, instead of `value`.


class Repeat(NamedTuple):
    """The rankings of one repeat, which predicts each row once."""

    pooled: Ranking
    # The next three fields are set only in a cross-validation.
    folds: Sequence[Ranking] | None = None  # Only the folds that have both classes.
    labels: Ranking | None = None  # The score is 1 where the fold predicted the positive class.
    n_folds: int = 0
    ties: TiedScores | None = None  # Set only out of bag, where ties move the AUC.

    def resample(self, draw_counts: np.ndarray) -> Repeat:
        folds = self.folds and [fold.resample(draw_counts) for fold in self.folds]
        labels = self.labels and self.labels.resample(draw_counts)
        ties = self.ties and self.ties.resample(draw_counts)
        return Repeat(self.pooled.resample(draw_counts), folds, labels, self.n_folds, ties)

    @property
    def parts(self) -> Sequence[Ranking]:
        """The sets of rows that a single model predicted, within which ranks are comparable."""
        return [self.pooled] if self.folds is None else self.folds

    def count_confusion(self, threshold: DecisionThreshold | np.ndarray) -> tuple[np.ndarray, ...]:
        """Count tn, fp, fn and tp at one threshold, or at each value of an array."""
        if isinstance(threshold, np.ndarray):
            return self.pooled.count_confusion(threshold)
        if threshold.by_fold and self.labels:
            return self.labels.count_confusion(1)
        return self.pooled.count_confusion(threshold.value)


class RankedScores(NamedTuple):
    """The rankings of every repeat of a cross-validation, or of a single prediction."""

    repeats: Sequence[Repeat]

    def resample(self, draw_counts: np.ndarray) -> RankedScores:
        """Make a batch of bootstrap samples, as in `ClassScores.resample`."""
        return RankedScores([repeat.resample(draw_counts) for repeat in self.repeats])

    def score_pooled(self, score: Callable[[Ranking], ArrayLike]) -> np.ndarray:
        """Apply `score` to all rows together, and average over repeats."""
        return compute_nanmean(score(repeat.pooled) for repeat in self.repeats)

    def score_within_folds(self, score: Callable[[Ranking], ArrayLike]) -> np.ndarray:
        """Apply `score` to each fold, and average over folds and then over repeats."""
        return compute_nanmean(compute_nanmean(map(score, repeat.parts)) for repeat in self.repeats)

    def score_like(self, metric: Metric, score: Callable[[Ranking], ArrayLike]) -> np.ndarray:
        """Apply `score` to the rankings from which `metric` is computed, and average."""
        if metric.is_rank_based and (ties := self.repeats[0].ties):
            return np.asarray(score(ties.ranking))
        return (self.score_within_folds if metric.is_within_folds else self.score_pooled)(score)

    def count_confusion(self, threshold: DecisionThreshold) -> np.ndarray:
        """Count tn, fp, fn and tp, and average over repeats."""
        return compute_nanmean(repeat.count_confusion(threshold) for repeat in self.repeats)

    def get_thresholds(self) -> np.ndarray:
        """Return the unique scores of all repeats in ascending order."""
        return np.unique(np.concatenate([each.pooled.get_thresholds() for each in self.repeats]))

    def compute_count_metrics(
        self, threshold: DecisionThreshold | np.ndarray, labels: Iterable[str], robust: bool = False
    ) -> MetricValues:
        """Compute metrics of the confusion matrix at one threshold, or at each of an array."""
        counts = [ConfusionCounts(each.count_confusion(threshold), robust) for each in self.repeats]
        return {label: compute_nanmean(each[label] for each in counts) for label in labels}

    def compute_proba_metrics(self) -> MetricValues:
        """Compute the metrics that need no threshold."""
        return {m.label: self.score_like(m, m.compute) for m in METRICS.values() if m.from_proba}

    def compute_metrics(self, threshold: DecisionThreshold, robust: bool = False) -> np.ndarray:
        """Compute every metric, in the order of `METRICS`."""
        values = self.compute_proba_metrics()
        values |= self.compute_count_metrics(threshold, METRICS.keys() - values.keys(), robust)
        return np.array([values[label] for label in METRICS])


def compute_nanmean(values: Iterable[ArrayLike]) -> np.ndarray:
    """Average the arrays in `values` elementwise, ignoring NaN."""
    arrays = list(map(np.asarray, values))
    if len(arrays) == 1:  # The common case, which occurs for every batch of bootstrap samples.
        return arrays[0]
    total = sum(np.where(np.isnan(array), 0, array) for array in arrays)
    return compute_ratio(total, sum(~np.isnan(array) for array in arrays))
