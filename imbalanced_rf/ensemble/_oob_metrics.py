"""The summary metrics of a fit or a prediction, and the rows that tie out of bag."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..metrics._evaluation import Evaluation
from ..metrics._ranking import ProbaTable, compute_class_errors, compute_confusion_matrix
from ..metrics._registry import (
    METRICS,
    SUMMARY,
    ConfusionCounts,
    compute_brier_scale,
    compute_squared_error,
    get_table_metrics,
)
from ..metrics._ties import MIN_AUC_CHANGE, compute_tied_areas
from ..tree import GOLDEN_GAMMA, Outcome, Table, Trees, Workers, find_leaves, sum_votes

ERROR_NAMES = {"gmean": "1 - G-mean", "misclass": "misclassification", "brier": "normalized Brier"}
UNTIED_AUC = "AUC without ties, as in R"
_TREES_COMPARED, _TREE_BATCH_SIZE = 32, 4
# Ties move the AUC by at most half the fraction of pairs that are tied. The further factor of 10
# allows for the weights and subgroups that a score may be given.
_MIN_TIED_FRACTION = 2 * MIN_AUC_CHANGE / 10


class OobSample(NamedTuple):
    """The rows that have an out-of-bag score and a positive weight."""

    rows: np.ndarray
    is_positive: np.ndarray
    weights: np.ndarray  # Scaled within each class, so that unscored rows do not shift prevalence.

    @classmethod
    def from_mask(cls, is_scored: np.ndarray, y: np.ndarray, case_wt: np.ndarray | None) -> Self:
        weights = np.ones(len(y)) if case_wt is None else case_wt / case_wt.mean()
        rows = np.flatnonzero(is_scored & (weights > 0))
        class_scale = np.bincount(y, weights) / np.bincount(y[rows], weights[rows])
        return cls(rows, y[rows], weights[rows] * class_scale[y[rows].astype(np.intp)])


@dataclass(frozen=True, eq=False)
class SummaryMetrics:
    """The metrics in a printout. Holds no value for a single row."""

    values: dict[str, float]  # Keyed by printed name.
    confusion: np.ndarray  # int64 (classes, classes): observed by predicted.
    unscored: np.ndarray  # int64 (classes,): rows with a response and no prediction.
    n_infinite_losses: int = 0  # Rows whose class has probability 0, which log loss leaves out.
    class_weights: np.ndarray | None = None  # (classes,): the total weights, if rows are weighted.

    def get_metric(self, label: str) -> float:
        return self.values[METRICS[label].name]


@dataclass(frozen=True, eq=False)
class CachedMetrics:
    """The OOB summaries that a fit keeps when it is saved without its data."""

    scores: SummaryMetrics | None
    err_rate: pd.DataFrame | None
    rfq_prevalence: tuple[float, ...] | None  # By class. None if an older file lacks it.


def make_error_columns(classes: Sequence[Hashable]) -> pd.Index:
    return pd.Index(["all", *classes], dtype=object, tupleize_cols=False)


def compute_summary_metrics(
    y: np.ndarray,
    outcome: Outcome,
    positive_class: int,
    perf_type: str,
    weights: np.ndarray | None = None,
    labels: np.ndarray | None = None,
    tie_codes: np.ndarray | None = None,
) -> SummaryMetrics:
    """Score `outcome`. The rates use `labels` if given; `confusion` counts the outcome's own."""
    table = ProbaTable.from_complete_rows(y, outcome.probabilities, positive_class, weights)
    n_classes = table.n_classes
    counts = totals = compute_confusion_matrix(y, outcome.labels, n_classes)
    if weights is not None or labels is not None:
        labels = outcome.labels if labels is None else labels
        totals = compute_confusion_matrix(y, labels, n_classes, weights)
    confusion = ConfusionCounts.from_matrix(totals, positive_class)
    values = {
        m.name: float(confusion[m.label] if m.from_counts else m.compute(table))
        for m in get_table_metrics(SUMMARY)
        if m.supports_multiclass or n_classes == 2
    }
    if tie_codes is not None:
        is_scored = ~np.isnan(outcome.probabilities[:, 0])
        values = _apply_ties(values, table, tie_codes[is_scored])
    if perf_type != "none":
        error = float(outcome.errors[0])
        if totals is not counts:  # The outcome's error has neither `weights` nor `labels`.
            error = _get_error(values, perf_type)
        values[f"error ({ERROR_NAMES[perf_type]})"] = error
    unscored = np.bincount(y[(y >= 0) & (outcome.labels < 0)], minlength=n_classes)
    n_infinite = int(np.count_nonzero(table.true_class_proba <= 0))
    class_weights = None if weights is None else totals.sum(axis=1, dtype=np.float64)
    return SummaryMetrics(values, counts, unscored, n_infinite, class_weights)


def _get_error(values: dict[str, float], perf_type: str) -> float:
    value = values[METRICS["brier.norm" if perf_type == "brier" else perf_type].name]
    return 1 - value if perf_type == "gmean" else value


def score_fold_predictions(
    evaluation: Evaluation, perf_type: str, ntree: int
) -> tuple[SummaryMetrics, pd.DataFrame | None]:
    """Summarize one repeat of a cross-validation, with its errors as the last row of `err_rate`."""
    assert evaluation.y_pred is not None
    y, proba, labels = evaluation.y_true, evaluation.y_proba[0], evaluation.y_pred[0]
    k, weights = len(evaluation.classes), evaluation.sample_weight
    # With `labels`, the error is computed from them, so the outcome needs none.
    outcome, positive = Outcome(proba, labels, np.full(k + 1, np.nan)), evaluation.positive_class
    metrics = compute_summary_metrics(y, outcome, positive, perf_type, weights, labels)
    # The record averages the AUC over the folds, whose probabilities are not comparable.
    scores = dict(zip(evaluation.metric_labels, evaluation.compute_metrics(), strict=True))
    metrics.values[METRICS["auc"].name] = float(scores["auc"])
    if perf_type == "none":
        return metrics, None
    if perf_type == "brier":  # Each class's term of the normalized score.
        losses = evaluation.to_table().compute_class_losses(compute_squared_error)
        by_class = losses * compute_brier_scale(k) / k
    else:
        by_class = compute_class_errors(compute_confusion_matrix(y, labels, k, weights))
    errors = [_get_error(metrics.values, perf_type), *by_class]
    index, columns = pd.Index([ntree], name="ntree"), make_error_columns(evaluation.classes)
    return metrics, pd.DataFrame([errors], index, columns)


def find_tie_codes(
    table: Table, trees: Trees, y: np.ndarray, proba: np.ndarray | None, workers: Workers
) -> np.ndarray | None:
    """Return codes that are equal for rows that no tree separates, or None if few pairs are.

    Such rows have equal leaves in the first trees, and equal `proba` from all trees. Without
    `proba`, the votes are summed here.
    """

    def iter_keys() -> Iterator[np.ndarray]:  # The cheapest first, as most data stop early.
        if proba is not None:
            yield proba.T[1:].view(np.uint64)
        compared = range(min(len(trees.keys), _TREES_COMPARED))
        for first in compared[::_TREE_BATCH_SIZE]:
            yield find_leaves(table, trees, compared[first : first + _TREE_BATCH_SIZE], workers)
        if proba is None:
            yield sum_votes(table, trees, 0, workers)[0]

    hashes, n_pairs = np.zeros(len(y), np.uint64), len(y) ** 2 - _count_equal_pairs(y)
    for keys in iter_keys():
        for values in keys:
            hashes = hashes * GOLDEN_GAMMA + values.astype(np.uint64)
        codes = pd.factorize(hashes)[0]
        if _count_mixed_pairs(codes, y) <= _MIN_TIED_FRACTION * n_pairs:
            return None
    return codes


def _count_mixed_pairs(codes: np.ndarray, y: np.ndarray) -> int:
    """Count the ordered pairs of rows that have equal `codes` and different classes."""
    cells = pd.factorize(codes * (y.max() + 1) + y)[0]
    return _count_equal_pairs(codes) - _count_equal_pairs(cells)


def _count_equal_pairs(codes: np.ndarray) -> int:
    return int(np.square(np.bincount(codes)).sum())


def _apply_ties(
    values: dict[str, float], table: ProbaTable, tie_codes: np.ndarray
) -> dict[str, float]:
    """Replace the areas in `values` if ties move the AUC."""
    areas = {METRICS[k].name: area for k, area in compute_tied_areas(table, tie_codes).items()}
    if not abs(areas["AUC"] - values["AUC"]) > MIN_AUC_CHANGE:
        return values
    return insert_tied_areas(values, areas)


def insert_tied_areas(values: dict[str, float], areas: dict[str, float]) -> dict[str, float]:
    """Replace the `areas` in `values`, and insert the previous AUC, which is R's, after the new."""
    items = list((values | areas).items())
    items.insert(list(values).index("AUC") + 1, (UNTIED_AUC, values["AUC"]))
    return dict(items)
