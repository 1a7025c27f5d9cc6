"""The labels, captions and intervals of the report tables of scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..utils._summary import ReportTable
from ._evaluation import IN_SAMPLE, SUPPLIED, TEST, TRAINING_NEWDATA, Evaluation, ScorableResult
from ._scorer import DecisionThreshold

REPORT_SEED = 1  # A result must give the same table on every call.

METRIC_NAMES = {
    "auc": "AUC",
    "pr.auc": "PR-AUC",
    "sens": "Sensitivity",
    "spec": "Specificity",
    "prec": "Precision (PPV)",
    "npv": "Negative predictive value",
    "gmean": "G-mean",
    "F1": "F1 score",
    "F1mod": "Modified F1 score",
    "F1gmean": "Mean of F1 and G-mean",
    "F1modgmean": "Mean of modified F1 and G-mean",
    "misclass": "Misclassification rate",
    "brier": "Brier score",
    "brier.norm": "Normalized Brier score",
    "logloss": "Log loss",
    "intercept": "Calibration intercept",
    "slope": "Calibration slope",
    "citl": "Calibration in the large",
    "oe": "Observed / expected events",
    "ici": "Integrated calibration index",
    "scaled_brier": "Scaled Brier score",
    "threshold": "Threshold",
    "alert_rate": "Alert rate",
    "lift": "Lift",
    "lr_pos": "Positive likelihood ratio",
    "lr_neg": "Negative likelihood ratio",
    "mcc": "Matthews correlation",
    "youden": "Youden's index",
    "iratio": "Imbalance ratio",
    "pr.auc.rand": "PR-AUC of a random score",
}
# The rows of a performance table, in order.
REPORTED_METRICS = ["auc", "pr.auc", "sens", "spec", "prec", "npv", "gmean", "F1", "misclass"]
REPORTED_METRICS += ["brier", "logloss"]
_SOURCE_NAMES = {TEST: "test-set", IN_SAMPLE: "in-sample", TRAINING_NEWDATA: "in-sample"}


@dataclass(frozen=True, eq=False)
class ModelRecord(ScorableResult):
    """A record after `apply_arguments`, whose event and weights the score functions must keep."""

    evaluation: Evaluation

    def _to_evaluation(self) -> Evaluation:
        record = self.evaluation
        threshold = record.threshold and record.threshold._replace(is_r_compatible=False)
        return replace(record, threshold=threshold, training_weight=record.sample_weight)


class ReportFrame(pd.DataFrame):
    """A DataFrame of metrics, whose Markdown and LaTeX have full labels and ``attrs["caption"]``.

    With any of pandas' own arguments, `to_markdown` and `to_latex` are those of pandas.
    """

    @property
    def _constructor(self) -> type[ReportFrame]:
        return type(self)

    def to_frame(self) -> pd.DataFrame:
        """Return a plain DataFrame with full labels. A single row becomes a column."""
        # The caption has the class sizes.
        frame = pd.DataFrame(self).drop(columns=["n.majority", "n.minority"], errors="ignore")
        frame = frame.rename(columns=METRIC_NAMES)
        if len(frame) == 1:
            frame = frame.T.set_axis(["estimate"], axis=1).rename_axis("Measure")
        frame.attrs = dict(self.attrs)
        return frame

    def to_markdown(self, *args: object, digits: int = 4, **kwargs: object) -> str:  # type: ignore[override]
        """Return a caption and a Markdown table, with `digits` decimal places."""
        return self._render_as("to_markdown", digits, args, kwargs)

    def to_latex(self, *args: object, digits: int = 4, **kwargs: object) -> str:  # type: ignore[override]
        """Return the caption and table of `to_markdown` as LaTeX."""
        return self._render_as("to_latex", digits, args, kwargs)

    def _render_as(self, method: str, digits: int, args: tuple, kwargs: dict[str, object]) -> str:
        if len(args) == 1 and isinstance(args[0], int):  # As on other results: `to_latex(3)`.
            digits, args = args[0], ()
        if args or kwargs:
            return getattr(pd.DataFrame(self), method)(*args, **kwargs)
        frame = self.to_frame()
        if "Threshold" in frame:
            frame = frame.set_index("Threshold")
        return getattr(ReportTable(self.attrs.get("caption", ""), frame), method)(digits)


def describe_evaluation(evaluation: Evaluation, threshold: DecisionThreshold | None = None) -> str:
    """Return the sentences of a caption that name the event, the threshold and the rows."""
    is_scored = ~np.isnan(evaluation.max_proba)
    rows = f"{is_scored.sum():,} rows"
    groups = evaluation.groups
    if groups is not None and (n_groups := len(pd.unique(groups[is_scored]))) < is_scored.sum():
        rows += f" in {n_groups:,} groups"
    text = ""
    if is_binary := len(evaluation.classes) == 2:
        n_events = (evaluation.y_true[is_scored] == evaluation.positive_class).sum()
        rows += f" with {n_events:,} events"
        text = f"Event: {evaluation.positive_label}. "
    if evaluation.sample_weight is not None:
        rows += ", weighted" + is_binary * f" to a prevalence of {evaluation.prevalence:.3g}"
    if threshold and threshold.by_fold:
        is_cross_fitted = evaluation.folds is None
        detail = "selected again without each row" if is_cross_fitted else "the mean over the folds"
        text += f"Threshold: {threshold.value:.4g}, {detail}. "
    elif threshold:
        text += f"Threshold: {threshold.value:.4g}. "
    source = _SOURCE_NAMES.get(evaluation.source, evaluation.source).capitalize()
    source = "Predictions" if evaluation.source == SUPPLIED else f"{source} predictions"
    return f"{text}{source} of {rows}."


def make_metric_table(
    caption: str, estimates: pd.Series, confint: Callable[[], pd.DataFrame] | None = None
) -> ReportTable:
    """Tabulate `estimates`, which are indexed by R's labels, with intervals if there are any."""
    frame = estimates.to_frame("estimate")
    try:
        frame = frame if confint is None else confint().loc[frame.index]
    except ValueError as error:
        caption += format_no_intervals(error)
    return ReportTable(caption, frame.rename(index=METRIC_NAMES).rename_axis("Measure"))


def join_differences(frame: pd.DataFrame, differences: pd.DataFrame) -> pd.DataFrame:
    """Append `differences` to `frame`, and name the metrics in their second index level."""
    names = {"estimate": "difference", "lower": "difference_lower", "upper": "difference_upper"}
    columns = differences.rename(columns=names).reindex(frame.index)
    joined = frame.assign(**{name: columns[name].to_numpy() for name in columns})
    return joined.dropna(axis=1, how="all").rename(index=METRIC_NAMES, level=1)


def format_no_intervals(error: ValueError) -> str:
    """Return the sentences of a caption that give the cause in `error`, without its hint."""
    return f" There are no intervals. {str(error).partition('. ')[0]}."
