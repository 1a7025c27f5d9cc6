"""ROC and precision-recall curves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ...utils._param_validation import check_choice
from ...utils._plotting import REFERENCE_STYLE, add_legend, prepare_axes
from .._classification import compute_pr_curve
from .._evaluation import SCORES, Evaluation, Threshold
from .._models import SQUARE_FIGSIZE, ModelProba, Models, draw_line, read_models, set_title
from .._ranking import Ranking
from .._registry import METRICS
from .._validation import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

AXIS_LIMITS = (-0.02, 1.02)
# Below both limits, the default precision axis is logarithmic.
_LOG_PREVALENCE, _LOG_PR_AUC = 0.02, 0.25


def plot_roc(
    obj: Models,
    prob: ModelProba = None,
    threshold: Threshold = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
    **line: object,
) -> Axes:
    """Draw the ROC curve of the positive class, with a threshold marked.

    Parameters
    ----------
    obj, prob
        As in `get_imbalanced_performance`. For several models, `obj` is a dict of them by name,
        or `prob` a dict of probabilities.
    threshold : float, "auto" or "bayes", optional
        The threshold to mark. By default the fit's own, or for labels the prevalence.
    label : str, optional
        The curve's name in the legend, to distinguish several on one Axes.
    ax : Axes, optional
        Where to draw.
    weights : array-like, optional
        Frequency weights: the number of rows that each row represents.
    positive : label, optional
        The positive class. By default a fit's training minority, or the rarer of the labels.
    **line
        matplotlib's options for the curve, such as ``color`` and ``linestyle``.

    Examples
    --------
    >>> plot_roc([0, 0, 0, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.9]).get_ylabel()
    'Sensitivity'
    """
    models = read_models(obj, prob, label, None, weights, positive, ranks_only=True)
    curves = [_compute_curve(*model, threshold, "auc", _compute_roc) for model in models.items()]
    ax = prepare_axes(ax, SQUARE_FIGSIZE)
    ax.plot([0, 1], [0, 1], **REFERENCE_STYLE)
    for curve in curves:
        curve.draw(ax, (1 - curve.metrics["spec"], curve.metrics["sens"]), line)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=AXIS_LIMITS, ylim=AXIS_LIMITS)
    set_title(ax, "ROC", models)
    _add_legend(ax, "chance", "lower right")
    return ax


def plot_pr(
    obj: Models,
    prob: ModelProba = None,
    threshold: Threshold = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    scale: Literal["linear", "log"] | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
    **line: object,
) -> Axes:
    """Draw the precision-recall curve of the positive class, with a threshold marked.

    The dashed line is the prevalence, which a random score achieves.

    Parameters
    ----------
    obj, prob, threshold, label, ax, weights, positive, **line
        As in `plot_roc`.
    scale : {"linear", "log"}, optional
        Of the precision axis. By default it is logarithmic if a curve of a rare event would lie
        close to 0 on a linear axis.

    Examples
    --------
    >>> plot_pr([0, 0, 0, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.9]).get_ylabel()
    'Precision'
    """
    scale = check_choice(scale, "scale", [None, "linear", "log"])
    models = read_models(obj, prob, label, None, weights, positive, ranks_only=True)
    curves = [_compute_curve(*model, threshold, "pr.auc", _compute_pr) for model in models.items()]
    ax = prepare_axes(ax, SQUARE_FIGSIZE)
    # Curves from earlier calls on these Axes keep their logarithmic axis and its lower limit.
    was_log = ax.get_yscale() == "log"
    y_min = ax.get_ylim()[0] if was_log else 1.0
    needs_log = was_log
    for evaluation, curve in zip(models.values(), curves, strict=True):
        prevalence = float(evaluation.ranked.score_pooled(Ranking.compute_prevalence))
        y_min = min(y_min, prevalence / 2)
        needs_log |= prevalence < _LOG_PREVALENCE and curve.metrics["pr.auc"] < _LOG_PR_AUC
        ax.axhline(prevalence, **REFERENCE_STYLE)
        curve.draw(ax, (curve.metrics["sens"], curve.metrics["prec"]), line)
    if scale == "log" or (scale is None and needs_log):
        ax.set(ylim=(y_min, 1.2), yscale="log", ylabel="Precision (log scale)")
        ax.yaxis.set_major_formatter("{x:g}")
    else:
        ax.set(yscale="linear", ylim=AXIS_LIMITS, ylabel="Precision")
    ax.set(xlabel="Recall", xlim=AXIS_LIMITS)
    set_title(ax, "Precision and recall", models)
    # Put the legend below the curves if they are high enough, and otherwise above them.
    is_high = min(curve.metrics["pr.auc"] for curve in curves) > 0.6
    _add_legend(ax, "prevalence", "center left" if is_high else "upper right")
    return ax


class _Curve(NamedTuple):
    points: np.ndarray  # (2, n_points): x and y, in descending order of x.
    label: str
    metrics: dict[str, float]  # At the marked threshold.
    marker_label: str

    def draw(self, ax: Axes, marker: tuple[float, float], options: Mapping[str, object]) -> None:
        color = draw_line(ax, self.points[0], self.points[1], self.label, options).get_color()
        ax.plot(*marker, "o", label=self.marker_label, color=color, ms=9, mec="white", zorder=3)


def _compute_curve(
    name: str | None,
    evaluation: Evaluation,
    threshold: Threshold,
    area_metric: str,
    compute_points: Callable[[Ranking], np.ndarray],
) -> _Curve:
    default = evaluation.model_threshold if threshold is None else None
    marked, ranked = default or evaluation.resolve_threshold(threshold), evaluation.ranked
    metrics = dict(zip(METRICS, evaluation.compute_metrics(marked), strict=True))
    if np.isnan(metrics[area_metric]):
        raise ValueError("No fold has rows of both classes, so none has a curve. Use fewer folds.")
    metric = METRICS[area_metric]
    if len(ranked.repeats) == 1 and (evaluation.folds is None or not metric.is_within_folds):
        points = ranked.score_like(metric, compute_points)
    else:  # Average the curves vertically, so that the area is the mean of their areas.
        x = np.linspace(1, 0, 2001)
        y = ranked.score_like(metric, lambda each: np.interp(x, *compute_points(each)[:, ::-1]))
        points = np.array([x, y])
    area = f"{metric.name} {metrics[area_metric]:#.3g}"
    marker_label = "each fold's threshold" if marked.by_fold else f"threshold {marked.value:.4g}"
    own = evaluation.threshold
    if evaluation.source == SCORES and threshold is None and own and own.value is None:
        metrics["sens"], marker_label = np.nan, "_"  # A score has no default threshold to mark.
    return _Curve(points, area if name is None else f"{name}, {area}", metrics, marker_label)


def _compute_roc(ranking: Ranking) -> np.ndarray:
    _, fp, _, tp = ranking.count_confusion(np.append(ranking.get_thresholds(), np.inf))
    return np.array([fp / ranking.negative.total_weight, tp / ranking.positive.total_weight])


def _compute_pr(ranking: Ranking) -> np.ndarray:
    return compute_pr_curve(ranking)[:, :2].T


def _add_legend(ax: Axes, reference_label: str, location: str) -> None:
    """List the models, and then the dashed reference line."""
    from matplotlib.lines import Line2D

    reference = Line2D([], [], label=reference_label, **REFERENCE_STYLE)
    add_legend(ax, handles=[*ax.get_legend_handles_labels()[0], reference], loc=location)
