"""Converts summed votes to probabilities, class labels and the forest's error.

Permutation importance needs the error inside a kernel, so this module repeats three formulas of
`metrics`: misclassification, G-mean and Brier. tests/tree/test_decision.py holds them equal.
"""

from typing import NamedTuple

import numpy as np

from ._jit.compiler import inline_kernel, kernel
from ._tree import VOTE_SCALE

MISCLASS, GMEAN, BRIER = range(3)
ERROR_METRICS = {"misclass": MISCLASS, "gmean": GMEAN, "brier": BRIER}
# Values of probability / cutoff within this factor of the largest tie with it, as they are rounded.
TIE_FACTOR = 1 - 1e-12


class Decision(NamedTuple):
    """A forest's rule for predicting a class from probabilities."""

    positive_class: int
    reference_class: int  # The most frequent class. Its votes are the total minus the others'.
    threshold: float  # With two classes, `positive_class` is predicted from this value up.
    tie_order: np.ndarray  # int64 (classes,): with more, the earliest class here wins a tie.
    cutoffs: np.ndarray  # float64 (classes,): with more, the largest probability / cutoff wins.
    # float64 (3,), or empty: the a, b and e that map the vote fraction p of `positive_class` to
    # the probability with log-odds a + b log((p + e) / (1 - p + e)).
    calibration: np.ndarray


class Outcome(NamedTuple):
    """The predictions for some rows, and their error."""

    probabilities: np.ndarray  # float64 (n, classes), NaN where no tree voted.
    labels: np.ndarray  # int32 (n,), -1 where no tree voted.
    errors: np.ndarray  # float64 (1 + classes,): overall, then by class.


def apply_decision(
    sums: np.ndarray,
    n_trees: np.ndarray,
    decision: Decision,
    y: np.ndarray | None = None,
    metric: int = MISCLASS,
) -> Outcome:
    """Predict each row from the output of `sum_votes`, and score the rows with ``y >= 0``."""
    n_classes, n = sums.shape
    outcome = Outcome(np.empty((n, n_classes)), np.empty(n, np.int32), np.empty(n_classes + 1))
    y = np.full(n, -1, np.int32) if y is None else y
    # Another memory layout, or a read-only array, would recompile the kernel.
    sums, n_trees, y = [a if a.flags.carray else a.copy() for a in (sums, n_trees, y)]
    losses, class_counts = np.zeros(n_classes), np.zeros(n_classes)
    _predict_rows(sums, n_trees, decision, y, metric, losses, class_counts, outcome)
    return outcome


@kernel
def _predict_rows(
    sums: np.ndarray,
    n_trees: np.ndarray,
    decision: Decision,
    y: np.ndarray,
    metric: int,
    losses: np.ndarray,
    class_counts: np.ndarray,
    outcome: Outcome,
) -> None:
    """Fill `outcome`.

    sums : int64 (classes, n)
    n_trees, y : int32 (n,)
    losses, class_counts : float64 (classes,), zeroed workspace.
    """
    for row in range(len(y)):
        proba = outcome.probabilities[row]
        compute_proba(decision, sums, sums, 0, row, n_trees[row], proba)
        outcome.labels[row] = predict_class(decision, proba) if n_trees[row] else -1
        if n_trees[row] and y[row] >= 0:
            add_loss(decision, metric, proba, y[row], 1.0, losses)
            class_counts[y[row]] += 1
    compute_errors(metric, losses, class_counts, outcome.errors)


@inline_kernel
def compute_proba(
    decision: Decision,
    sums: np.ndarray,
    deltas: np.ndarray,
    delta_weight: int,
    row: int,
    n_trees: int,
    out: np.ndarray,
) -> None:
    """Write a row's probabilities to `out`, float64 (classes,).

    The votes are ``sums + delta_weight * deltas``, where both arrays are int64 (classes, n).
    """
    total = remainder = n_trees * VOTE_SCALE
    for k in range(len(out)):
        if k != decision.reference_class:
            votes = sums[k, row] + delta_weight * deltas[k, row]
            out[k] = votes / total
            remainder -= votes
    out[decision.reference_class] = remainder / total
    if len(decision.calibration):
        fraction, margin = out[decision.positive_class], decision.calibration[2]
        log_odds = np.log((fraction + margin) / (1 - fraction + margin))
        log_odds = decision.calibration[0] + decision.calibration[1] * log_odds
        out[decision.positive_class] = 1 / (1 + np.exp(-log_odds))
        out[1 - decision.positive_class] = 1 - out[decision.positive_class]


@inline_kernel
def predict_class(decision: Decision, proba: np.ndarray) -> int:
    """Return the class predicted from one row's `proba`, float64 (classes,)."""
    if len(proba) == 2:
        is_positive = proba[decision.positive_class] >= decision.threshold
        return decision.positive_class if is_positive else 1 - decision.positive_class
    max_ratio = 0.0
    for k in range(len(proba)):
        max_ratio = max(max_ratio, proba[k] / decision.cutoffs[k])
    for k in decision.tie_order:
        if proba[k] / decision.cutoffs[k] >= TIE_FACTOR * max_ratio:
            return k
    return 0  # The probabilities are NaN.


@inline_kernel
def add_loss(
    decision: Decision, metric: int, proba: np.ndarray, label: int, sign: float, losses: np.ndarray
) -> None:
    """Add the loss of a row of class `label` to `losses`, or subtract it if `sign` is -1.

    proba, losses : float64 (classes,)
    """
    if metric == BRIER:
        for k in range(len(losses)):
            residual = (k == label) - proba[k]
            losses[k] += sign * residual * residual
    else:
        losses[label] += sign * (predict_class(decision, proba) != label)


@inline_kernel
def compute_errors(metric: int, losses: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """Write the error, overall and then by class, to `out`. It is NaN without scored rows.

    losses, counts : float64 (classes,), the sums from `add_loss` and the numbers of scored rows.
    out : float64 (1 + classes,)
    """
    n_classes = len(losses)
    loss = n_scored = 0.0
    for k in range(n_classes):
        loss += losses[k]
        n_scored += counts[k]
    scale = n_classes / (n_classes - 1) if metric == BRIER else 1.0
    gmean = 1.0
    for k in range(n_classes):
        out[k + 1] = scale * losses[k] / (n_scored if metric == BRIER else counts[k])
        if metric == GMEAN:
            gmean *= (1 - out[k + 1]) ** (1 / n_classes)
    out[0] = 1 - gmean if metric == GMEAN else scale * loss / n_scored
