"""The search for the threshold that maximises a metric, and its plot."""

from __future__ import annotations

import shutil
from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..preprocessing import TableLike
from ..utils._param_validation import check_integer, match_option
from ..utils._plotting import (
    ACCENT_COLOR,
    MAIN_COLOR,
    REFERENCE_STYLE,
    Panels,
    add_legend,
    prepare_panels,
)
from ._evaluation import Scorable, ScorableResult, read_binary_evaluation
from ._performance import compute_summary_values
from ._registry import MetricValues
from ._report import METRIC_NAMES, ReportFrame, describe_evaluation
from ._scorer import DecisionThreshold
from ._validation import Column, Columns

CRITERIA = ["gmean", "F1", "F1mod", "F1modgmean"]  # The metrics that the search can maximise.
MAX_GRID_SIZE = 10_000_000


class Optimum(ReportFrame):
    """A DataFrame that prints all columns of one row, as R does. pandas would hide `threshold`."""

    def __repr__(self) -> str:
        if len(self) != 1:
            return super().__repr__()
        return self.to_string(line_width=shutil.get_terminal_size().columns)


def get_imbalanced_optimize(
    obj: Scorable,
    prob: Columns | None = None,
    newdata: TableLike | None = None,
    measure: str = "gmean",
    ngrid: int = 1000,
    plot_it: bool = True,
    *,
    exact: bool = False,
    weights: Column | None = None,
    positive: Hashable | None = None,
    ax: Panels | None = None,
) -> pd.DataFrame | None:
    """Find the lowest threshold at which a measure is largest.

    The measures in the result are optimistically biased, as the same rows selected the threshold.
    For an unbiased estimate, apply it unchanged to other data.

    Parameters
    ----------
    obj, prob, weights, positive
        As in `get_imbalanced_performance`. With `newdata`, the weights are of its rows.
    newdata : DataFrame, optional
        With a fit, search on its predictions for these rows, which must include the response.
        Ignored if ``prob`` is given.
    measure : {"gmean", "F1", "F1mod", "F1modgmean"}
        What to maximise.
    ngrid : int
        The number of equally spaced thresholds from 0 to 1.
    plot_it : bool
        Draw each of the four measures against the threshold.
    exact : bool
        Try every distinct probability, instead of the grid. Use it for very rare classes.
    ax : four Axes, optional
        Where to draw.

    Returns
    -------
    DataFrame or None
        One row of performance values, labelled by the threshold's position among those tried,
        counted from 1. None unless the response has two classes.

    Examples
    --------
    >>> labels, prob = [0, 0, 0, 0, 1], [0.0, 0.1, 0.1, 0.32, 0.45]
    >>> get_imbalanced_optimize(labels, prob, ngrid=11, plot_it=False)[["threshold", "gmean"]]
       threshold  gmean
    5        0.4    1.0
    """
    measure = match_option(measure, "measure", CRITERIA)
    ngrid = check_integer(ngrid, "ngrid", min_value=2, max_value=MAX_GRID_SIZE)
    if newdata is not None and prob is None:
        predict = obj._get_predictor() if isinstance(obj, ScorableResult) else None
        if predict is None:
            raise TypeError(f"newdata needs a fitted forest as obj, not {type(obj).__name__}.")
        obj = predict(newdata)
    if (evaluation := read_binary_evaluation(obj, prob)) is None:
        return None
    evaluation = evaluation.apply_arguments(prob, None, weights, positive, r_defaults=True)
    if positive is None:
        evaluation.warn_if_minority_changed()
    thresholds = evaluation.ranked.get_thresholds() if exact else np.linspace(0, 1, ngrid)
    curves = evaluation.ranked.compute_count_metrics(thresholds, CRITERIA)
    if np.isnan(curves[measure]).all():
        _, n_negative, _, n_positive = evaluation.ranked.count_confusion(DecisionThreshold(0))
        raise ValueError(
            f"{measure} is undefined at every threshold: {n_positive:,.0f} minority and "
            f"{n_negative:,.0f} majority rows have a probability. It needs rows of both classes, "
            "with probabilities that differ."
        )
    best = int(np.nanargmax(curves[measure]))
    if plot_it:
        _plot_search(thresholds, curves, measure, best, ax)
    threshold = DecisionThreshold(thresholds[best])
    values = compute_summary_values(evaluation, threshold, robust=False)
    optimum = Optimum(values, index=[best + 1])
    optimum.attrs["caption"] = (
        f"Performance at the threshold that maximises the {METRIC_NAMES[measure]} on the same "
        f"rows, which is optimistic. {describe_evaluation(evaluation, threshold)}"
    )
    return optimum


def _plot_search(
    thresholds: np.ndarray, curves: MetricValues, criterion: str, best: int, ax: Panels | None
) -> None:
    """Plot each metric against the threshold, and mark index `best`."""
    for panel, (name, values) in zip(prepare_panels(len(curves), ax), curves.items(), strict=True):
        panel.plot(thresholds, values, color=MAIN_COLOR, drawstyle="steps-pre")
        panel.axvline(thresholds[best], **REFERENCE_STYLE)
        label = f"{values[best]:.3f} at {thresholds[best]:.4g}"
        panel.plot(thresholds[best], values[best], "o", color=ACCENT_COLOR, label=label)
        panel.update_datalim([(thresholds[-1], values[best])])  # Include where the metric is NaN.
        panel.autoscale_view()
        panel.set(xlabel="Threshold", ylabel=f"{name} (maximised)" if name == criterion else name)
        add_legend(panel, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
