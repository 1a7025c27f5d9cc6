"""Selection of a decision threshold from scores and labels, and its cross-fitted predictions."""

import numpy as np

from ._registry import ConfusionCounts

RATE_NAMES = {
    "sens": "sensitivity",
    "spec": "specificity",
    "prec": "precision",
    "alert_rate": "alert rate",
}
SELECTION_METRICS = ("gmean", "F1", "F1mod", "F1modgmean", "youden", "mcc")


def select_threshold(
    kind: str, value: float, scores: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> float:
    """Return the threshold that meets a rate, minimises a cost or maximises a metric.

    `kind` is a key of `RATE_NAMES`, "cost", or one of `SELECTION_METRICS`. `y` is boolean. A
    precision that no threshold reaches gives the threshold with the highest precision.
    """
    if kind == "sens":
        return _find_rate_threshold(value, scores[y], weights[y], scores.min())
    if kind in ("spec", "alert_rate"):
        rows, rate = (~y, value) if kind == "spec" else (np.ones_like(y), 1 - value)
        threshold = -_find_rate_threshold(rate, -scores[rows], weights[rows], -scores.max())
        if (scores == threshold).any():  # Rows at the threshold would be labelled positive.
            return float((threshold + scores[scores > threshold].min(initial=1)) / 2)
        return threshold
    thresholds, counts = count_at_midpoints(scores, y, weights)
    if kind == "cost":
        utility = -(value * counts.fn + counts.fp)
    elif kind == "prec":
        utility = np.minimum(np.nan_to_num(counts["prec"], nan=-1), value * (1 - 1e-12))
    else:
        utility = np.nan_to_num(counts[kind], nan=-1)
    return float(thresholds[np.argmax(utility)])


def count_at_midpoints(
    scores: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ConfusionCounts]:
    """Return the ascending midpoints between 0, the scores and 1, and the counts at each."""
    unique, inverse = np.unique(scores, return_inverse=True)
    thresholds = (np.append(0, unique) + np.append(unique, 1)) / 2
    tn, fn = (np.append(0, np.bincount(inverse, weights * mask).cumsum()) for mask in (~y, y))
    n = len(unique) + (unique[-1] < 1)  # No threshold lies above a score of 1.
    return thresholds[:n], ConfusionCounts(np.array([tn, tn[-1] - tn, fn, fn[-1] - fn])[:, :n])


def cross_fit_labels(
    kind: str,
    value: float,
    scores: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Return whether each row reaches the threshold that is selected without its fold."""
    labels = np.empty(len(y), np.bool_)
    for fold in np.unique(folds):
        held_out = folds == fold
        rest = ~held_out if len(np.unique(y[~held_out])) == 2 else np.ones_like(held_out)
        threshold = select_threshold(kind, value, scores[rest], y[rest], weights[rest])
        labels[held_out] = scores[held_out] >= threshold
    return labels


def _find_rate_threshold(rate: float, scores: np.ndarray, weights: np.ndarray, low: float) -> float:
    """Return the threshold, at least `low`, that a fraction `rate` of new rows reach on average.

    The k-th lowest of m scores has k / (m + 1) of new rows below it, for any distribution. The
    empirical quantile is biased: the highest threshold that keeps 90% of 20 keeps 86% of new rows.
    """
    order = np.argsort(scores, kind="stable")
    scores, weights = scores[order], weights[order]
    new_weight = np.average(weights, weights=weights)  # Size-biased, as heavy rows are commoner.
    cdf = (np.cumsum(weights) + (new_weight - weights) / 2) / (weights.sum() + new_weight)
    # The tolerance stops rounding from moving the threshold past a score and all its ties.
    return float(np.interp(1 - rate - 1e-12, np.append(0, cdf), np.append(low, scores)))
