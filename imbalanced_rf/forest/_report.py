"""The report table of a fit or a prediction."""

from contextlib import suppress

import pandas as pd

from ..ensemble._base import Ensemble
from ..ensemble._oob_metrics import SummaryMetrics
from ..metrics._evaluation import ScorableResult
from ..metrics._performance import get_imbalanced_performance
from ..metrics._registry import METRICS, ConfusionCounts
from ..metrics._report import REPORTED_METRICS, ModelRecord, make_metric_table
from ..utils._summary import ReportTable, format_caption
from ._summary import describe_decision_rule, get_title


def make_performance_table(
    result: ScorableResult, forest: Ensemble, metrics: SummaryMetrics | None, source: str
) -> ReportTable | None:
    """Tabulate the scores of the model as it predicts, or return None if there are none.

    With more than two classes, or without the rows, they are the stored `metrics` of `source`.
    """
    performance = None
    with suppress(ValueError):  # There are no rows, or no responses.
        record = ModelRecord(result._to_evaluation().apply_arguments())
        performance = get_imbalanced_performance(record)
    if performance is not None:
        return performance._make_table(get_title(forest))
    if metrics is None:
        return None
    values = {label: metrics.values.get(METRICS[label].name) for label in REPORTED_METRICS}
    # The stored matrix is neither weighted nor cross-fitted.
    if (
        len(forest.classes) == 2
        and metrics.class_weights is None
        and not forest.has_selected_threshold
    ):
        counts = ConfusionCounts.from_matrix(metrics.confusion, forest.positive_class)
        values |= {label: float(counts[label]) for label in values if METRICS[label].from_counts}
    rows = forest.format_class_counts(metrics.confusion.sum(axis=1))
    weighted = "" if metrics.class_weights is None else ", weighted"
    fields = [
        ("Decision rule", describe_decision_rule(forest)),
        (f"{source} rows", rows + weighted),
    ]
    estimates = pd.Series({label: value for label, value in values.items() if value is not None})
    return make_metric_table(format_caption(get_title(forest), fields), estimates)
