"""The table of the metrics at several decision thresholds."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ._evaluation import Evaluation, Scorable
from ._models import read_model
from ._report import ReportFrame, describe_evaluation
from ._scorer import DecisionThreshold
from ._threshold_selection import select_threshold
from ._validation import Column, Columns

_METRICS = ["alert_rate", "sens", "spec", "prec", "npv", "lift", "lr_pos", "lr_neg", "mcc"]
_METRICS += ["youden"]
_DEFAULT_ALERT_RATES = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])
_MIN_ALERT_COUNT = 5  # A default alert rate must flag this many rows.


class ThresholdTable(ReportFrame):
    """A DataFrame that prints its caption and all its columns."""

    def __repr__(self) -> str:
        table = self.to_string(
            max_rows=pd.get_option("display.max_rows"), float_format="{:.4g}".format
        )
        return f"{self.attrs.get('caption', '')}\n{table}".lstrip("\n")


def get_threshold_table(
    obj: Scorable,
    prob: Columns | None = None,
    thresholds: ArrayLike | None = None,
    alert_rates: ArrayLike | None = None,
    *,
    weights: Column | None = None,
    positive: Hashable | None = None,
) -> pd.DataFrame:
    """Tabulate what flagging the rows at or above each threshold would achieve.

    By default the rows are the model's own threshold and alert rates from 0.1% to 50%, in
    descending order of threshold.

    Parameters
    ----------
    obj, prob, weights, positive
        As in `get_calibration`.
    thresholds : float or array-like, optional
        Probabilities from 0 to 1.
    alert_rates : float or array-like, optional
        Fractions of the rows to flag. Each gives the threshold that `set_threshold` would. Their
        rows follow those of `thresholds`.

    Returns
    -------
    DataFrame
        With ``threshold``, ``alert_rate`` (the fraction that is flagged, which ties can make
        smaller than requested), ``sens``, ``spec``, ``prec``, ``npv``, ``lift`` (precision over
        prevalence), the likelihood ratios ``lr_pos`` and ``lr_neg``, ``mcc`` and ``youden``.

    Examples
    --------
    >>> table = get_threshold_table([0, 0, 0, 1], [0.1, 0.1, 0.3, 0.6], [0.2, 0.5])
    >>> table["alert_rate"].tolist(), table["lift"].tolist()
    ([0.5, 0.25], [2.0, 4.0])
    """
    values = _check_fractions(thresholds, "thresholds", inclusive=True)
    rates = _check_fractions(alert_rates, "alert_rates", inclusive=False)
    evaluation = read_model(obj, prob, None, weights, positive)
    own = None
    if thresholds is None and alert_rates is None:
        own = evaluation.model_threshold or DecisionThreshold(evaluation.prevalence)
        n_scored = np.count_nonzero(~np.isnan(evaluation.max_proba))
        rates = _DEFAULT_ALERT_RATES[_DEFAULT_ALERT_RATES * n_scored >= _MIN_ALERT_COUNT]
    values = np.append(values, _find_alert_thresholds(evaluation, rates))
    if own:
        values = np.union1d(values, own.value)[::-1]
    metrics = evaluation.ranked.compute_count_metrics(values, _METRICS)
    if own:  # If rows selected this threshold, each is judged by one that was selected without it.
        for label, value in evaluation.ranked.compute_count_metrics(own, _METRICS).items():
            metrics[label][values == own.value] = value
    table = ThresholdTable({"threshold": values, **metrics})
    table.attrs["caption"] = f"Performance by threshold. {describe_evaluation(evaluation)}"
    if own and evaluation.threshold:
        table.attrs["caption"] += f" The model's own threshold is {own.value:.4g}."
    return table


def _find_alert_thresholds(evaluation: Evaluation, rates: np.ndarray) -> list[float]:
    """Find the threshold of each alert rate. The repeats of a cross-validation are pooled."""
    repeats, rows = np.nonzero(~np.isnan(evaluation.positive_proba))
    scores = evaluation.positive_proba[repeats, rows]
    order = np.argsort(-scores, kind="stable")  # The sort for each rate then takes linear time.
    scores, rows = scores[order], rows[order]
    y, weights = (
        evaluation.y_true[rows] == evaluation.positive_class,
        evaluation.get_weights()[rows],
    )
    return [select_threshold("alert_rate", rate, scores, y, weights) for rate in rates]


def _check_fractions(values: ArrayLike | None, name: str, inclusive: bool) -> np.ndarray:
    if values is None:
        return np.empty(0)
    array = np.atleast_1d(values)
    is_vector = array.ndim == 1 and len(array) and array.dtype.kind in "iuf"
    if is_vector and ((array > 0) & (array < 1) | inclusive & np.isin(array, (0, 1))).all():
        return array.astype(float)
    limits = "from 0 to 1" if inclusive else "above 0 and below 1"
    raise ValueError(f"{name} must be one or more numbers {limits}, such as [0.01, 0.05].")
