"""R's functions for single scores, confusion tables and predicted labels."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..preprocessing import as_array, encode_labels, match_labels
from ..utils._messages import format_list
from ..utils._param_validation import check_class_weights
from ._evaluation import Evaluation
from ._ranking import Ranking, compute_confusion_matrix, make_confusion_table
from ._registry import METRICS, compute_brier_scale, compute_log_loss, compute_squared_error
from ._validation import (
    Column,
    Columns,
    check_row_alignment,
    count_dimensions,
    encode_binary_labels,
    get_column_names,
    read_matrix,
)

MAX_RECALL_STEP = 0.01  # Between two points on a nonlinear segment of the PR curve.
MAX_CURVE_POINTS = 100_000  # Limits the interpolated points that large weights add.


class PrAuc(NamedTuple):
    """The area under a precision-recall curve, and that of a random score."""

    model: float
    rand: float


def get_auc(
    y: Column, prob: Columns, *, weights: Column | None = None, positive: Hashable | None = None
) -> float:
    """The area under the ROC curve; with more than two classes, Hand and Till's.

    Parameters
    ----------
    y : array-like
        Class labels. Rows with a missing label or probability are skipped.
    prob : array-like
        A column per class, matched by name if named and otherwise in class order. With two
        classes it may be the minority's probability alone.
    weights : array-like, optional
        Frequency weights: the number of rows that each row represents.
    positive : label, optional
        Of two classes, the one whose probability a single column is, instead of the minority.

    Examples
    --------
    >>> get_auc(["no", "no", "no", "yes"], [0.1, 0.4, 0.8, 0.6])
    0.666...
    """
    return float(_read_scores(y, prob, weights, positive).to_table().compute_auc())


def get_brier_error(
    y: Column,
    prob: Columns,
    normalized: bool = True,
    vector: bool = False,
    *,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> float | pd.Series:
    """The Brier score.

    Parameters
    ----------
    y, prob, weights, positive
        As in `get_auc`.
    normalized : bool
        Scale the score so that equal probabilities for all classes give one. Otherwise it is
        the mean squared error over rows and classes.
    vector : bool
        Return each class's term of the sum, as a Series.

    Examples
    --------
    >>> get_brier_error(["no", "no", "yes"], [0.5, 0.5, 0.5])
    1.0
    """
    evaluation = _read_scores(y, prob, weights, positive)
    table, classes = evaluation.to_table(), list(evaluation.classes)
    np.clip(table.y_proba, 0, 1, out=table.y_proba)
    if vector:
        scale = (compute_brier_scale(len(classes)) if normalized else 1) / len(classes)
        return pd.Series(scale * table.compute_class_losses(compute_squared_error), classes)
    return float(METRICS["brier.norm" if normalized else "brier"].compute(table))


def get_logloss(
    y: Column,
    prob: Columns,
    robust: bool = True,
    *,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> float:
    """The mean of minus the log probability of the observed class.

    Parameters
    ----------
    y, prob, weights, positive
        As in `get_auc`.
    robust : bool
        Exclude the infinite losses of rows whose observed class has probability zero.

    Examples
    --------
    >>> get_logloss(["no", "no", "yes"], [0.5, 0.5, 0.0])
    0.693...
    """
    table = _read_scores(y, prob, weights, positive).to_table()
    np.clip(table.y_proba, 0, 1, out=table.y_proba)
    is_infinite = not robust and np.isinf(compute_log_loss(True, table.true_class_proba)).any()
    return np.inf if is_infinite else float(METRICS["logloss"].compute(table))


def get_pr_auc(
    truth: Column, yhat: Columns, *, weights: Column | None = None, positive: Hashable | None = None
) -> PrAuc:
    """The exact area under the precision-recall curve, and its random reference.

    Parameters
    ----------
    truth : array-like
        Labels of two classes. The positive class is 1 (or True) for labels 0 and 1, and
        otherwise the minority.
    yhat : array-like
        The positive class's scores, or a column per class.
    weights : array-like, optional
        Frequency weights: the number of rows that each row represents.
    positive : label, optional
        The positive class, if it is not the default.

    Returns
    -------
    PrAuc
        The pair ``(model, rand)``. Both are NaN unless there are two classes.

    Examples
    --------
    >>> get_pr_auc([0, 0, 0, 1], [0.1, 0.2, 0.3, 0.9])
    PrAuc(model=1.0, rand=0.25)
    """
    ranking = _read_ranking(truth, yhat, weights, positive)
    if ranking is None:
        return PrAuc(np.nan, np.nan)
    return PrAuc(float(ranking.compute_pr_auc()), float(ranking.compute_prevalence()))


def get_pr_curve(
    truth: Column, yhat: Columns, *, weights: Column | None = None, positive: Hashable | None = None
) -> pd.DataFrame | None:
    """The precision-recall curve whose area `get_pr_auc` gives.

    Parameters
    ----------
    truth, yhat, weights, positive
        As in `get_pr_auc`.

    Returns
    -------
    DataFrame or None
        Columns ``recall``, ``precision`` and ``threshold``, from recall one down to zero: a row
        per distinct score, and interpolated rows, at most 0.01 of recall apart, where it curves.
        None unless two classes have scores.

    Examples
    --------
    >>> get_pr_curve([0, 0, 0, 1], [0.1, 0.2, 0.3, 0.9]).tail(3)
       recall  precision  threshold
    2     1.0        0.5        0.3
    3     1.0        1.0        0.9
    4     0.0        1.0        0.9
    """
    ranking = _read_ranking(truth, yhat, weights, positive)
    if ranking is None or not ranking.has_both_classes:
        return None
    return pd.DataFrame(compute_pr_curve(ranking), columns=["recall", "precision", "threshold"])


def get_confusion(
    y: Column,
    class_or_prob: Columns,
    *,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> pd.DataFrame:
    """The confusion table: observed classes in rows, predicted in columns, then ``class.error``.

    Parameters
    ----------
    y : array-like
        Class labels. Rows with a missing label or prediction are skipped.
    class_or_prob : array-like
        Predicted labels, or a column of probabilities per class. The most probable class is
        predicted, and a tie goes to the class that is rarest in ``y``.
    weights, positive
        As in `get_auc`. A tie goes to the `positive` class.

    Examples
    --------
    >>> get_confusion(["no", "no", "yes"], ["no", "yes", "yes"])
    predicted  no  yes  class.error
    observed
    no          1    1          0.5
    yes         0    1          0.0
    """
    if count_dimensions(class_or_prob) == 2:
        evaluation = _read_scores(y, class_or_prob, weights, positive)
        table, classes = evaluation.to_table(), evaluation.classes
        # A tie goes to the positive class, and then to the rarest.
        is_other = np.arange(len(classes)) != evaluation.positive_class
        y_pred = _select_argmax(table.y_proba, np.lexsort((evaluation.class_totals, is_other)))
        y_true, sample_weight = table.y_true, table.weights
    else:
        evaluation = Evaluation.from_codes(*_encode_all_levels(y), y)
        evaluation = evaluation.apply_arguments(weights=weights, positive=positive)
        check_row_alignment(y, class_or_prob, "class_or_prob")
        y_pred, classes = _encode_predicted_labels(class_or_prob, evaluation.classes)
        y_true, sample_weight = evaluation.y_true, evaluation.sample_weight
    counts = compute_confusion_matrix(y_true, y_pred, len(classes), sample_weight)
    return make_confusion_table(counts, classes)


def get_bayes_rule(
    prob: pd.DataFrame | ArrayLike, class_relfrq: ArrayLike | None = None
) -> pd.Series:
    """Label each row by its largest probability or, given class prevalences, by the RFQ rule.

    Parameters
    ----------
    prob : DataFrame
        A column for each class, as in ``fit.predicted``.
    class_relfrq : list, dict or Series, optional
        The class prevalences. The predicted class maximises probability / prevalence, and a tie
        goes to the rarest.

    Returns
    -------
    Series
        Categorical, and missing where a probability is.

    Examples
    --------
    >>> import pandas as pd
    >>> prob = pd.DataFrame({"no": [0.9, 0.7], "yes": [0.1, 0.3]})
    >>> get_bayes_rule(prob).tolist(), get_bayes_rule(prob, [0.8, 0.2]).tolist()
    (['no', 'no'], ['no', 'yes'])
    """
    table = pd.DataFrame(prob)
    if table.shape[1] < 2:
        raise ValueError("prob must have a column for each class, as fit.predicted has.")
    matrix, classes = read_matrix(table, table), table.columns.tolist()
    frequencies = np.ones(len(classes)) if class_relfrq is None else class_relfrq
    priors = np.array(check_class_weights(frequencies, "class_relfrq", classes))
    # Rounding makes p / prior tie with (1 - p) / (1 - prior) when p equals the prior.
    ratios = (matrix / (priors / priors.sum())).round(12)
    y_pred = _select_argmax(ratios, np.argsort(priors, kind="stable"))
    codes = np.where(np.isnan(matrix).any(axis=1), -1, y_pred)
    return pd.Series(pd.Categorical.from_codes(codes, table.columns), table.index)


def get_misclass_error(y: ArrayLike, yhat: ArrayLike) -> pd.Series:
    """The error rate within each class.

    Parameters
    ----------
    y, yhat : array-like
        The observed and the predicted labels.

    Returns
    -------
    Series

    Examples
    --------
    >>> get_misclass_error(["no", "no", "yes"], ["no", "yes", "yes"]).tolist()
    [0.5, 0.0]
    """
    return get_confusion(y, yhat).iloc[:, -1]


def compute_pr_curve(ranking: Ranking) -> np.ndarray:
    """Compute rows of (recall, precision, threshold), in ascending order of threshold."""
    thresholds = ranking.get_thresholds()[::-1]
    _, fp, _, tp = ranking.count_confusion(thresholds)
    new_tp, new_fp = np.diff(tp, prepend=0), np.diff(fp, prepend=0)
    # Where precision is nonlinear between two thresholds, add a point every `step` true positives.
    n_positive = float(ranking.positive.total_weight)
    max_points = max(len(ranking.positive.scores), MAX_CURVE_POINTS)
    step = np.clip(1.0, n_positive / max_points, MAX_RECALL_STEP * n_positive)
    is_nonlinear = (new_tp * fp != new_fp * tp) & (new_tp > step)
    n_added = np.where(is_nonlinear, np.ceil(new_tp / step - 1e-9), 0).astype(np.intp)
    segment = np.repeat(np.arange(len(thresholds)), n_added + 1)
    offset = np.arange(len(segment)) - np.searchsorted(segment, segment)
    remaining = 1 - offset * step / np.maximum(new_tp[segment], step)  # A fraction of the segment.
    remaining[offset == n_added[segment]] = 0
    tp, fp = tp[segment] - remaining * new_tp[segment], fp[segment] - remaining * new_fp[segment]
    points = np.column_stack([tp / n_positive, tp / (tp + fp), thresholds[segment]])
    return np.vstack([points[::-1], [0, *points[0, 1:]]])


def _select_argmax(scores: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """Return the column of each row's maximum. A tie goes to the earliest in `priority`."""
    return priority[scores[:, priority].argmax(axis=1)]


def _encode_all_levels(labels: Columns) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Return the codes and classes of `labels`, including a categorical's unused levels."""
    if isinstance(factor := as_array(labels, "The response"), pd.Categorical):
        return factor.codes.astype(np.int32), tuple(factor.categories.tolist())
    return encode_labels(labels)


def _encode_predicted_labels(
    y_pred: Columns, classes: tuple[Hashable, ...]
) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """Return the codes of `y_pred`, and `classes` followed by any labels that only it has."""
    hint = "Pass predicted labels, or a column of probabilities per class."
    try:
        codes, labels = _encode_all_levels(y_pred)
    except ValueError as error:
        raise ValueError(f"class_or_prob does not hold class labels. {hint}") from error
    matches = zip(labels, match_labels(labels, classes), strict=True)
    labels = tuple(label if code < 0 else classes[code] for label, code in matches)
    if classes and labels and set(classes).isdisjoint(labels):
        raise ValueError(
            f"class_or_prob holds {format_list(labels)}, but the classes are "
            f"{format_list(classes)}. {hint}"
        )
    classes = tuple(dict.fromkeys(classes + labels))
    return _map_codes(codes, labels, classes), classes


def _map_codes(codes: np.ndarray, old: tuple, new: tuple) -> np.ndarray:
    """Convert indices into the classes `old` to indices into `new`. -1 is unchanged."""
    return np.array([*map(new.index, old), -1])[codes]


def _read_scores(
    y: Column, prob: Columns, weights: Column | None, positive: Hashable | None, name: str = "prob"
) -> Evaluation:
    """Make the record of any number of classes. `prob` is not clipped, as it may hold scores."""
    codes, classes = encode_labels(y, keep_unused_pair=True)
    # np.shape converts a list to an array, so pass it only the first row.
    shape = np.shape(cast(ArrayLike, prob[:1] if isinstance(prob, list) else prob))
    if len(shape) == 2 and shape[1] > len(classes):  # A class is absent from these rows.
        names = tuple(get_column_names(prob))
        if set(classes) <= set(names):
            codes, classes = _map_codes(codes, classes, names), names
        else:
            codes, classes = _encode_all_levels(y)
    if len(classes) < 2:
        raise ValueError(
            "y has fewer than two classes. If a class is absent from these rows, pass the "
            "labels as a categorical that includes it."
        )
    if positive is not None and len(classes) > 2:
        raise ValueError(
            f"positive needs two classes, but there are {len(classes)}. For one class against "
            "the rest, pass y == label and that label's probabilities."
        )
    evaluation = Evaluation.from_codes(codes, classes, y)
    return evaluation.apply_arguments(prob, None, weights, positive, clip=False, prob_name=name)


def _read_ranking(
    truth: Column, yhat: Columns, weights: Column | None, positive: Hashable | None
) -> Ranking | None:
    """Rank `yhat` by class, or return None unless `truth` has two classes."""
    encoded = encode_binary_labels(truth, "truth")
    if encoded is None:
        return None
    if positive is None and set(encoded[1]) == {0, 1}:
        positive = 1
    return _read_scores(truth, yhat, weights, positive, "yhat").to_table().to_ranking()
