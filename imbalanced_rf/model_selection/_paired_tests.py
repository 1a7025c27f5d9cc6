"""Variances and t tests for scores, and for differences between models scored on the same rows.

Under cross-validation, the variance is estimated from pairs of disjoint half-samples.

On new data, a metric is approximately a sum of one influence term per row. The variance of a
difference is then the sum of the squared differences of those terms, each summed within its
group. For the AUC that is DeLong's test (1988), and with groups it is close to Obuchowski's (1997).
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..metrics._evaluation import Evaluation
from ..metrics._ranking import compute_ratio
from ..metrics._registry import compute_gmean, compute_squared_error


def make_t_table(
    estimates: pd.Series, variances: np.ndarray, df: float | np.ndarray, level: float
) -> pd.DataFrame:
    """Tabulate Student's intervals, and two-sided p-values against zero."""
    from scipy.special import stdtr, stdtrit

    # Zero variance around a nonzero estimate shows only that there are too few rows.
    errors = np.sqrt(np.where((variances > 0) | (estimates == 0), variances, np.nan))
    half_width = stdtrit(df, (1 + level) / 2) * errors
    t = abs(estimates) / np.where(errors == 0, 1, errors)
    bounds = {"lower": estimates - half_width, "upper": estimates + half_width}
    return pd.DataFrame({"estimate": estimates, **bounds, "pvalue": 2 * stdtr(df, -t)})


def estimate_influence_variances(
    evaluations: Sequence[Evaluation], metrics: Sequence[str]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Estimate the variances of each later record's differences from the first, and their df.

    The records differ only in their predictions. They have weights, groups, and a response,
    probabilities and a predicted label for every row.
    """
    first = evaluations[0]
    y, groups, weights = first.y_true, first.groups, first.sample_weight
    assert groups is not None and weights is not None
    masks = (y == k for k in range(y.max() + 1))
    sizes = np.array([_compute_effective_size(groups[mask], weights[mask]) for mask in masks])
    # The terms of a class are centered on its own mean, which costs one degree of freedom.
    scale = np.sqrt(sizes / (sizes - 1))[y]
    # Rates get half a discordant row in each direction (after Agresti and Min 2005), as agreement
    # on a small sample does not imply zero variance.
    n_positive = int(np.count_nonzero(y == first.positive_class))
    counts = {"sens": n_positive, "spec": len(y) - n_positive, "misclass": len(y)}
    smoothing = {name: 1 / max(count, 1) ** 2 for name, count in counts.items()}
    smoothing["gmean"] = (smoothing["sens"] + smoothing["spec"]) / 4

    baseline, variances = _compute_influences(first), []
    for terms in map(_compute_influences, evaluations[1:]):
        sums = {m: np.bincount(groups, (terms[m] - baseline[m]) * scale) for m in metrics}
        variances.append(np.array([np.square(sums[m]).sum() + smoothing.get(m, 0) for m in sums]))
    # DeLong's test, for independent rows of equal weight, uses the normal distribution.
    is_iid, df = np.nansum(sizes) == len(y), np.nanmin(sizes) - 1
    return variances, np.array([np.inf if m == "auc" and is_iid else df for m in metrics])


def _compute_effective_size(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute Kish's effective number of groups, from the mean weight of each group."""
    means = np.bincount(groups, weights) / np.maximum(np.bincount(groups), 1)
    return compute_ratio(means.sum() ** 2, np.square(means).sum())


def _compute_influences(evaluation: Evaluation) -> dict[str, np.ndarray]:
    """Compute each row's influence on each metric that `compare` reports."""
    y, proba, weights = evaluation.y_true, evaluation.y_proba[0], evaluation.sample_weight
    assert weights is not None and evaluation.y_pred is not None
    n_classes, is_correct = len(evaluation.classes), evaluation.y_pred[0] == y

    def compute_for_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        fractions = weights * mask / weights[mask].sum()
        return fractions * (values - (fractions * values).sum())

    def compute_for_auc(positive: int) -> np.ndarray:
        """Sum DeLong's terms over the pairs of the class `positive` with each other class."""
        ranks, is_own = np.unique(proba[:, positive], return_inverse=True)[1], y == positive
        fractions = weights / np.bincount(y, weights)[y]
        totals = (np.bincount(ranks, fractions * mask) for mask in (is_own, ~is_own))
        among_own, among_others = ((total.cumsum() - total / 2)[ranks] for total in totals)
        placements = np.where(is_own, among_others, -among_own)
        return fractions * (placements - np.bincount(y, fractions * placements)[y])

    all_rows = np.ones(len(y), np.bool_)
    losses = compute_squared_error(np.eye(n_classes)[y], proba).mean(axis=1)
    terms = {"brier": compute_for_mean(losses, all_rows)}
    if n_classes > 2:
        present = np.unique(y).tolist()
        n_pairs = len(present) * (len(present) - 1)
        terms["auc"] = np.divide(sum(map(compute_for_auc, present)), n_pairs)
        return terms | {"misclass": compute_for_mean(~is_correct, all_rows)}

    positive = evaluation.positive_class
    terms["auc"], is_positive = compute_for_auc(positive), y == positive
    masks = is_positive, ~is_positive
    terms["sens"], terms["spec"] = (compute_for_mean(is_correct, mask) for mask in masks)
    sens, spec = (np.average(is_correct[mask], weights=weights[mask]) for mask in masks)
    product_terms = spec * terms["sens"] + sens * terms["spec"]
    terms["gmean"] = compute_ratio(product_terms, 2 * compute_gmean(sens, spec))

    # PR-AUC is approximated by the mean precision at the positive rows. A row also changes the
    # numerator and the denominator of the precision at every positive row that scores no higher.
    ranks = np.unique(-proba[:, positive], return_inverse=True)[1]
    tp = np.bincount(ranks, weights * is_positive)
    n_predicted = np.bincount(ranks, weights).cumsum()
    precision = tp.cumsum() / n_predicted
    gain, loss = (np.cumsum((tp * v / n_predicted)[::-1])[::-1][ranks] for v in (1, precision))
    indirect = weights * (is_positive * gain - loss) / tp.sum()
    return terms | {"pr.auc": compute_for_mean(precision[ranks], is_positive) + indirect}
