"""The data structures from which metrics are computed.

`Ranking` holds the sorted scores of two classes, from which every count and area follows.
`ProbaTable` holds unsorted probabilities for any number of classes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# Maps an indicator that a class was observed, and its probability, to each row's loss.
Loss = Callable[[np.ndarray | bool, np.ndarray], np.ndarray]


def compute_ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Divide without warnings. 0 / 0 is NaN, which denotes an undefined rate."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(numerator, denominator)


def take_rows(values: np.ndarray | None, rows: np.ndarray | slice | tuple) -> np.ndarray | None:
    """Index an optional array."""
    return None if values is None else values[rows]


@dataclass(frozen=True, eq=False)
class ClassScores:
    """The scores of the rows of one class, in ascending order."""

    scores: np.ndarray  # (n_rows,), or (n_rankings, n_rows) in a `_RankingBatch`.
    weights: np.ndarray  # (n_rows,), or (n_samples, n_rows) for bootstrap samples.
    groups: np.ndarray | None = None  # (n_rows,) codes, which `resample` requires.

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, weights: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> ClassScores:
        """Sort `scores`, with their `weights` and `groups`."""
        is_uniform = weights is None or not np.count_nonzero(weights != weights[..., :1])
        weights = np.ones(scores.shape) if weights is None else weights
        if is_uniform and groups is None:  # Sorting is many times faster than a stable argsort.
            return cls(np.sort(scores), weights)
        order = scores.argsort(kind="stable")
        if scores.ndim > 1:
            order += np.arange(len(scores))[:, np.newaxis] * scores.shape[1]  # Flat indices.
        return cls(scores.take(order), weights.take(order), take_rows(groups, order))

    def resample(self, draw_counts: np.ndarray) -> ClassScores:
        """Weight the scores as if sample ``b`` drew group ``i`` ``draw_counts[b, i]`` times."""
        assert self.groups is not None
        return ClassScores(self.scores, draw_counts.take(self.groups, axis=1) * self.weights)

    @cached_property
    def tail_weights(self) -> np.ndarray:
        """The total weight from each index to the end, followed by a zero."""
        tail = np.zeros((*self.weights.shape[:-1], self.scores.shape[-1] + 1))
        self.weights[..., ::-1].cumsum(axis=-1, out=tail[..., -2::-1])
        return tail

    @property
    def total_weight(self) -> np.ndarray:
        return self.tail_weights[..., 0]

    def count_at_least(self, thresholds: ArrayLike) -> np.ndarray:
        """Sum the weights of the scores that are >= each threshold."""
        return self.tail_weights[..., self.scores.searchsorted(thresholds, "left")]

    def search_bounds(self, values: np.ndarray) -> np.ndarray:
        """Find the first index with a score >= each value, and in a second row, > each value."""
        return np.array([self.scores.searchsorted(values, side) for side in ("left", "right")])

    def sum_weighted(self, values: np.ndarray) -> np.ndarray:
        """Compute the weighted sum of `values`, which has one element per score."""
        # Not a matrix product: BLAS sums in an order that depends on its thread count.
        return np.einsum("...i,...i->...", self.weights, values)

    def get_unique_scores(self) -> np.ndarray:
        is_first = np.ones(len(self.scores), dtype=bool)
        is_first[1:] = self.scores[1:] != self.scores[:-1]
        return self.scores[is_first]


@dataclass(frozen=True, eq=False)
class Ranking:
    """The sorted scores of the positive rows and of the negative rows."""

    positive: ClassScores
    negative: ClassScores
    original: Ranking | None = None  # Set in bootstrap samples, which reuse its cached searches.
    _mean_losses: dict[Loss, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    n_classes = 2

    @classmethod
    def from_scores(
        cls,
        is_positive: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Ranking:
        """Partition `scores` by class and sort them. NaN scores are dropped."""
        is_scored = ~np.isnan(scores)
        positive, negative = (
            ClassScores.from_scores(scores[rows], take_rows(weights, rows), take_rows(groups, rows))
            for rows in (is_positive & is_scored, ~is_positive & is_scored)
        )
        return cls(positive, negative)

    def resample(self, counts: np.ndarray) -> Ranking:
        """Make a batch of bootstrap samples, as in `ClassScores.resample`."""
        return Ranking(self.positive.resample(counts), self.negative.resample(counts), self)

    @property
    def has_both_classes(self) -> bool:
        return bool(len(self.positive.scores) and len(self.negative.scores))

    def compute_prevalence(self) -> np.ndarray:
        n_positive = self.positive.total_weight
        return compute_ratio(n_positive, n_positive + self.negative.total_weight)

    def get_thresholds(self) -> np.ndarray:
        """Return the unique scores in ascending order."""
        return np.union1d(self.positive.scores, self.negative.scores)

    def count_confusion(self, thresholds: ArrayLike) -> tuple[np.ndarray, ...]:
        """Count tn, fp, fn and tp at each threshold."""
        tp, fp = self.positive.count_at_least(thresholds), self.negative.count_at_least(thresholds)
        return self.negative.total_weight - fp, fp, self.positive.total_weight - tp, tp

    def compute_mean_loss(self, loss: Loss, every_class: bool = False) -> np.ndarray:
        """Average the finite losses. Two classes have equal losses, so `every_class` is unused."""
        if loss not in self._mean_losses:  # The Brier score and its normalization share one.
            self._mean_losses[loss] = self._average_losses(loss)
        return self._mean_losses[loss]

    def _average_losses(self, loss: Loss) -> np.ndarray:
        total = weight = np.zeros(())
        for side in self.positive, self.negative:
            losses = loss(True, side.scores if side is self.positive else 1 - side.scores)
            finite = np.isfinite(losses)
            if np.count_nonzero(finite) == len(finite):
                weight = weight + side.total_weight
            else:
                losses[~finite], weight = 0, weight + side.sum_weighted(finite)
            total = total + side.sum_weighted(losses)
        return compute_ratio(total, weight)

    def compute_auc(self) -> np.ndarray:
        """Compute the Mann-Whitney statistic, with a tie counted as half."""
        at_least, above = self._count_negatives_from_positives()
        discordant = self.positive.sum_weighted(above + at_least) / 2
        n_pairs = self.positive.total_weight * self.negative.total_weight
        return compute_ratio(n_pairs - discordant, n_pairs)

    def compute_pr_auc(self) -> np.ndarray:
        """Compute the exact area under the PR curve (Keilwagen, Grosse and Grau 2014)."""
        positive_indices, negative_indices = self._recall_step_indices
        tp_after, tp = (self.positive.tail_weights[..., i] for i in positive_indices)
        fp_after, fp = (self.negative.tail_weights[..., i] for i in negative_indices)
        new_tp = tp_after - tp
        new_rows = new_tp + fp_after - fp
        # Within a step, tp = offset + slope * (tp + fp).
        slope = new_tp / np.where(new_rows > 0, new_rows, 1)
        offset = tp - slope * (tp + fp)
        areas = slope * (new_tp + offset * np.log1p(new_rows / np.where(tp + fp > 0, tp + fp, 1)))
        area = compute_ratio(areas.sum(axis=-1), self.positive.total_weight)
        return np.where(self.negative.total_weight > 0, area, np.nan)

    def _count_negatives_from_positives(self) -> Sequence[np.ndarray]:
        """Return the weight of the negative scores >= each positive score, and of those > it."""
        return [self.negative.tail_weights[..., i] for i in self._auc_indices]

    @cached_property
    def _auc_indices(self) -> np.ndarray:
        """The bounds of each positive score among the negative scores."""
        if self.original:
            return self.original._auc_indices
        return self.negative.search_bounds(self.positive.scores)

    @cached_property
    def _recall_step_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds in each class of the unique positive scores, at which alone recall changes."""
        if self.original:
            return self.original._recall_step_indices
        steps = self.positive.get_unique_scores()
        return self.positive.search_bounds(steps), self.negative.search_bounds(steps)


class _RankingBatch(Ranking):
    """Rankings with equal class sizes, one per row of the scores. It supports only the AUC."""

    def _count_negatives_from_positives(self) -> Sequence[np.ndarray]:
        pairs = list(zip(self.negative.scores, self.positive.scores, strict=True))
        bounds = ([a.searchsorted(b, side) for a, b in pairs] for side in ("left", "right"))
        return [np.take_along_axis(self.negative.tail_weights, np.array(i), 1) for i in bounds]


@dataclass(frozen=True, eq=False)
class ProbaTable:
    """Class codes and probabilities without missing values. An undefined metric is NaN."""

    y_true: np.ndarray  # (n_rows,)
    y_proba: np.ndarray  # (n_rows, n_classes)
    positive_class: int = 0
    weights: np.ndarray | None = None

    @classmethod
    def from_complete_rows(
        cls, y: np.ndarray, proba: np.ndarray, positive: int = 0, weights: np.ndarray | None = None
    ) -> ProbaTable:
        """Select the rows that have a class code and no NaN probability."""
        is_complete = y >= 0
        for column in proba.T:  # Several times faster than a reduction along the short axis.
            is_complete &= ~np.isnan(column)
        rows = slice(None) if is_complete.all() else is_complete
        return cls(y[rows], proba[rows], positive, take_rows(weights, rows))

    @property
    def n_classes(self) -> int:
        return self.y_proba.shape[1]

    @property
    def true_class_proba(self) -> np.ndarray:
        return self.y_proba[np.arange(len(self.y_true)), self.y_true]

    def compute_class_losses(self, loss: Loss) -> np.ndarray:
        """Compute the mean one-vs-rest loss of each class."""
        losses = (loss(self.y_true == code, proba) for code, proba in enumerate(self.y_proba.T))
        return np.array(list(map(self._compute_finite_mean, losses)))

    def compute_mean_loss(self, loss: Loss, every_class: bool = False) -> np.ndarray:
        """Average the finite losses of the observed class, or of every class."""
        if every_class:
            return self.compute_class_losses(loss).mean()
        return self._compute_finite_mean(loss(True, self.true_class_proba))

    def compute_auc(self) -> np.ndarray:
        """Compute Hand and Till's AUC over the classes present; for two, the Mann-Whitney AUC."""
        return self.average_pairwise_auc(self._compute_class_aucs)

    def average_pairwise_auc(
        self, compute_aucs: Callable[[np.ndarray, np.ndarray | None], ArrayLike]
    ) -> np.ndarray:
        """Average the AUC over pairs of classes, from one-vs-rest ``compute_aucs(codes, weights)``.

        If all classes have equal total weight, the AUC of one against the rest is its mean AUC
        against each. So it takes one ranking per class, and not one per pair.
        """
        present, weights = np.flatnonzero(np.bincount(self.y_true)), self.weights
        if len(present) > 2:
            totals = np.bincount(self.y_true, weights)[self.y_true]
            weights = compute_ratio(1 if weights is None else weights, totals)
        return compute_ratio(np.sum(compute_aucs(present, weights)), len(present))

    def _compute_class_aucs(self, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Rank classes of equal size together, as a call per class is slow with many classes."""
        sizes, areas = np.bincount(self.y_true)[codes], np.empty(len(codes))
        for size in np.unique(sizes):
            batch = codes[sizes == size]
            scores, is_positive = self.y_proba.T[batch], self.y_true == batch[:, np.newaxis]
            sides = []
            for mask in is_positive, ~is_positive:
                rows = mask.nonzero()[1].reshape(len(batch), -1)
                side = ClassScores.from_scores(
                    scores[mask].reshape(rows.shape), take_rows(weights, rows)
                )
                sides.append(side)
            areas[sizes == size] = _RankingBatch(sides[0], sides[1]).compute_auc()
        return areas

    def compute_pr_auc(self) -> np.ndarray:
        return self.to_ranking().compute_pr_auc()

    def to_ranking(self) -> Ranking:
        code = self.positive_class
        return Ranking.from_scores(self.y_true == code, self.y_proba[:, code], self.weights)

    def _compute_finite_mean(self, losses: np.ndarray) -> np.ndarray:
        finite = np.isfinite(losses)
        if self.weights is None:
            return compute_ratio(losses[finite].sum(), finite.sum())
        weights = self.weights[finite]
        return compute_ratio((losses[finite] * weights).sum(), weights.sum())


def compute_confusion_matrix(
    y_true: np.ndarray, y_pred: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Count observed (rows) by predicted (columns) classes. Negative codes are skipped."""
    rows = (y_true >= 0) & (y_pred >= 0)
    cells = y_true[rows].astype(np.intp) * n_classes + y_pred[rows]
    totals = np.bincount(cells, take_rows(weights, rows), n_classes**2)
    return as_counts(totals.reshape(n_classes, n_classes))


def as_counts(totals: np.ndarray) -> np.ndarray:
    """Cast `totals` to int64 if they are all integers."""
    is_integer = (totals == totals.round()).all() and totals.max(initial=0) < 2**53
    return totals.astype(np.int64) if is_integer else totals


def make_confusion_table(counts: np.ndarray, classes: Sequence[Hashable]) -> pd.DataFrame:
    """Label a confusion matrix and append the error rate of each observed class."""
    labels = pd.Index(classes, dtype=object)
    table = pd.DataFrame(counts, labels.rename("observed"), labels.rename("predicted"))
    table.insert(len(classes), "class.error", compute_class_errors(counts), allow_duplicates=True)
    return table


def compute_class_errors(counts: np.ndarray) -> np.ndarray:
    """Compute the error rate of each observed class of a confusion matrix."""
    totals = counts.sum(axis=1)
    return compute_ratio(totals - counts.diagonal(), totals)
