"""Ranking of out-of-bag scores in which rows that no tree separates count as ties.

The OOB scores of such rows differ only because each row's own label is left out, so a positive row
ranks below the negative rows with its predictors. New rows with those predictors would tie.

Replacing their scores by a common mean would put each row's label back into its score: on noise,
a factor of 20 levels would get the in-sample AUC. So only the pairs within a tie group are tied,
and every other pair is compared by its OOB scores. That is leave-pair-out cross-validation.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ._ranking import ClassScores, ProbaTable, Ranking, compute_ratio

MIN_AUC_CHANGE = 0.02  # Ties are counted only where they move the AUC by more than this.
TIES_NOTE = (
    "No tree separates many of these rows, as happens with few distinct rows or few splits. Out "
    "of bag, an event then ranks below the rows like it, as only its own label is left out. "
    "Counting such pairs as ties removes that bias."
)
_RELATIVE_TOLERANCE = 1e-9  # Of the negative weight. A smaller difference is rounding error.


@dataclass(frozen=True, eq=False)
class TiedScores:
    """The scores of two classes as keys: ``tie code * n_ranks + rank of the score``."""

    by_key: Ranking
    negative_ranks: ClassScores
    n_ranks: int

    @classmethod
    def from_scores(
        cls,
        is_positive: np.ndarray,
        scores: np.ndarray,
        tie_codes: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> TiedScores:
        """As `Ranking.from_scores`. Rows with equal `tie_codes` are tied."""
        unique, ranks = np.unique(scores, return_inverse=True)
        ranks = np.where(np.isnan(scores), np.nan, ranks)
        by_key = Ranking.from_scores(is_positive, tie_codes * len(unique) + ranks, weights, groups)
        return cls(
            by_key, Ranking.from_scores(is_positive, ranks, weights, groups).negative, len(unique)
        )

    def resample(self, counts: np.ndarray) -> TiedScores:
        """Make a batch of bootstrap samples, as in `ClassScores.resample`."""
        return TiedScores(
            self.by_key.resample(counts), self.negative_ranks.resample(counts), self.n_ranks
        )

    def changes_auc(self, untied: Ranking) -> bool:
        """Return whether the ties move the AUC of `untied` by more than `MIN_AUC_CHANGE`."""
        return bool(abs(self.ranking.compute_auc() - untied.compute_auc()) > MIN_AUC_CHANGE)

    @cached_property
    def ranking(self) -> Ranking:
        """A ranking with the tied ROC curve. Its scores are indices of the curve's segments.

        No order of the rows gives that curve. Instead, each positive row adds its weight to the
        true positives uniformly over the range of false positives that it ties with.
        """
        weights, total = self.by_key.positive.weights, self.negative_ranks.total_weight[..., None]
        start, width = self._compute_false_positive_ranges()
        tolerance = _RELATIVE_TOLERANCE * total
        is_step = width <= tolerance
        width, slope = (
            np.where(is_step, 0, width),
            np.where(is_step, 0, compute_ratio(weights, width)),
        )
        # Sweep over the starts and the ends of the ranges, and then to the end of the curve.
        knots = np.concatenate([start, start + width, total], axis=-1)
        order = np.argsort(knots, axis=-1, kind="stable")

        def sort_by_knot(at_start: np.ndarray, at_end: np.ndarray) -> np.ndarray:
            return np.take_along_axis(np.concatenate([at_start, at_end, 0 * total], -1), order, -1)

        new_fp = np.diff(np.take_along_axis(knots, order, -1), prepend=0)
        new_fp = np.where(new_fp > tolerance, new_fp, 0)
        slope_changes = sort_by_knot(slope, -slope)
        new_tp = new_fp * (slope_changes.cumsum(axis=-1) - slope_changes).clip(0)
        new_tp += sort_by_knot(0 * weights, is_step * weights)
        if new_tp.ndim == 1:  # The precision of an empty first segment would be undefined.
            new_tp, new_fp = new_tp[new_tp + new_fp > 0], new_fp[new_tp + new_fp > 0]
        indices = np.arange(new_tp.shape[-1], dtype=np.float64)
        positive, negative = (ClassScores(indices, each[..., ::-1]) for each in (new_tp, new_fp))
        return Ranking(positive, negative)

    def _compute_false_positive_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """For each positive row, sum the negative weight above it and the weight tied with it."""
        keys = self.by_key.positive.scores
        ranks = keys % self.n_ranks
        count_by_key, count_by_rank = (
            self.by_key.negative.count_at_least,
            self.negative_ranks.count_at_least,
        )
        # Both sums first leave out the row's tie group, whose keys are a contiguous range.
        group_start, group_end = (count_by_key(keys - ranks + i) for i in (0, self.n_ranks))
        at_least, above = (
            count_by_rank(ranks + i) - (count_by_key(keys + i) - group_end) for i in (0, 1)
        )
        return above, at_least - above + group_start - group_end


def compute_tied_areas(table: ProbaTable, tie_codes: np.ndarray) -> dict[str, float]:
    """Compute the AUC with ties, which is Hand and Till's; for two classes, the PR-AUC too."""

    def rank_class(k: int, weights: np.ndarray | None) -> Ranking:
        is_positive, scores = table.y_true == k, table.y_proba[:, k]
        return TiedScores.from_scores(is_positive, scores, tie_codes, weights).ranking

    def compute_aucs(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.array([rank_class(k, weights).compute_auc() for k in codes])

    if table.n_classes > 2:
        return {"auc": float(table.average_pairwise_auc(compute_aucs))}
    ranking = rank_class(table.positive_class, table.weights)
    return {"auc": float(ranking.compute_auc()), "pr.auc": float(ranking.compute_pr_auc())}
