"""The calibration plot."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal

import numpy as np

from ...utils._param_validation import check_choice, check_integer
from ...utils._plotting import (
    MUTED_COLOR,
    REFERENCE_STYLE,
    add_legend,
    count_legend_columns,
    prepare_axes,
)
from .._bootstrap import NORMAL, compute_wilson_terms
from .._calibration import Histogram
from .._evaluation import SUPPLIED, Evaluation
from .._models import SQUARE_FIGSIZE, ModelProba, Models, draw_line, read_models, set_title
from .._ranking import Ranking, compute_ratio
from .._regression_fits import Lowess
from .._validation import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The default scale is "sqrt" if half of the bins lie within this fraction of a linear axis.
_SQRT_SCALE_FRACTION = 0.125
# The lowess curve ends after this fraction of the expected events, beyond which data is sparse.
_CURVE_EVENT_FRACTION = 0.95


def plot_calibration(
    obj: Models,
    prob: ModelProba = None,
    bins: int = 10,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    scale: Literal["linear", "sqrt"] | None = None,
    groups: Column | None = None,
    weights: Column | None = None,
    positive: Hashable | None = None,
    **line: object,
) -> Axes:
    """Draw the observed event rate against the predicted probability.

    Each point is a bin of rows, with the 95% Wilson interval of its event rate, and the line is the
    lowess curve of `get_calibration`. On the diagonal, the probabilities are real risks. As there,
    a calibrated or tuned fit is judged by its cross-validation.

    Parameters
    ----------
    obj, prob, label, ax, positive, **line
        As in `plot_roc`.
    bins : int
        The maximum number of bins. They have equal row counts, but ties stay in one bin.
    scale : {"linear", "sqrt"}, optional
        Of both axes. By default they are square roots if most bins are close to zero.
    groups, weights
        As in `get_calibration`. The intervals allow for both.

    Examples
    --------
    >>> plot_calibration([0, 0, 0, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.9], bins=2).get_ylabel()
    'Observed event rate'
    """
    bins = check_integer(bins, "bins", min_value=1)
    scale = check_choice(scale, "scale", [None, "linear", "sqrt"])
    models = read_models(obj, prob, label, groups, weights, positive, for_calibration=True)
    ax = prepare_axes(ax, SQUARE_FIGSIZE)
    was_empty, medians = not ax.has_data(), []
    ax.plot([0, 1], [0, 1], **REFERENCE_STYLE)
    data_max = 0.0 if was_empty else ax.get_xlim()[1] / 1.04
    has_one_source = len({evaluation.source for evaluation in models.values()}) == 1
    for name, evaluation in models.items():
        if evaluation.is_fitted_to_rows and evaluation.source != SUPPLIED and not has_one_source:
            name = f"{name}, {evaluation.source}"  # The title names only a common source.
        predicted, observed, lower, upper = _compute_bins(evaluation, bins)
        x, y = _compute_lowess_curve(evaluation, predicted[-1])
        color = draw_line(ax, x, y, name, line).get_color()
        ax.vlines(predicted, lower, upper, color=color, alpha=0.45)
        ax.plot(predicted, observed, "o", color=color, markersize=5, clip_on=False)
        data_max = max(data_max, x[-1], y.max(), upper.max())
        medians.append(np.median(predicted))
    if scale is None and was_empty:
        scale = "sqrt" if min(medians) < _SQRT_SCALE_FRACTION * data_max else "linear"
    _set_axes(ax, scale == "sqrt" if scale else ax.get_xscale() == "function", 1.04 * data_max)
    set_title(ax, "Calibration", models)
    _add_legend(ax)
    return ax


def _compute_bins(evaluation: Evaluation, max_bins: int) -> np.ndarray:
    """Compute each bin's mean probability, observed event rate, and the bounds of that rate.

    The repeats of a row belong to one group, so they do not narrow the interval.
    """
    repeats, rows = np.nonzero(~np.isnan(evaluation.positive_proba))
    proba, weights = evaluation.positive_proba[repeats, rows], evaluation.get_weights()[rows]
    y = evaluation.y_true[rows] == evaluation.positive_class
    groups = rows if evaluation.groups is None else evaluation.groups[rows]

    order = np.argsort(proba, kind="stable")
    cumulative = np.cumsum(weights[order])
    quantiles = np.linspace(0, 1, min(max_bins, len(proba)) + 1)[1:-1]
    edges = proba[order[np.searchsorted(cumulative, quantiles * cumulative[-1] * (1 - 1e-12))]]
    _, bins = np.unique(np.searchsorted(edges, proba), return_inverse=True)
    totals = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * values) / totals for values in (proba, y))

    # A cluster is the rows of one group in one bin. `n_trials` is the number of independent,
    # equally weighted rows whose event rate would have the cluster-robust variance.
    keys, clusters = np.unique(groups * len(totals) + bins, return_inverse=True)
    residuals = np.bincount(clusters, weights * (y - observed[bins]))
    variance = np.bincount(keys % len(totals), residuals**2) / totals**2
    n_trials = compute_ratio(observed * (1 - observed), variance)
    # A bin of one class has variance 0, so use the mean cluster weight of the absent class.
    cluster_weights = np.bincount(clusters, weights)[clusters]
    negative_weight, positive_weight = cluster_weights[~y].mean(), cluster_weights[y].mean()
    n_trials = np.where(observed == 0, totals / positive_weight, n_trials)
    n_trials = np.where(observed == 1, totals / negative_weight, n_trials)
    n_trials = np.minimum(n_trials, totals / min(positive_weight, negative_weight))
    center, half_width, scale = compute_wilson_terms(observed, n_trials, NORMAL.inv_cdf(0.975) ** 2)
    center, half_width = center / scale, half_width / scale
    return np.array([predicted, observed, np.maximum(center - half_width, 0), center + half_width])


def _compute_lowess_curve(evaluation: Evaluation, min_end: float) -> tuple[np.ndarray, np.ndarray]:
    """Compute x and y of the lowess curve, averaged over repeats, up to at least `min_end`."""
    first = Histogram.from_ranking(evaluation.ranked.repeats[0].pooled)
    expected = np.cumsum(first.proba * first.totals)
    end = max(min_end, first.proba[np.searchsorted(expected, _CURVE_EVENT_FRACTION * expected[-1])])
    x = np.linspace(np.sqrt(first.proba[0]), np.sqrt(end), 100) ** 2

    def fit_curve(ranking: Ranking) -> np.ndarray:
        proba, _, positives, totals = Histogram.from_ranking(ranking)
        # Fit only at observed probabilities. Between them, as just above 0, few rows have weight.
        anchors = np.unique(proba[np.searchsorted(proba[:-1], x)])
        y = Lowess.from_points(proba, totals, anchors).fit_anchors(totals, positives)
        return np.interp(x, anchors, y)

    return x, evaluation.ranked.score_pooled(fit_curve).clip(0, 1)


def _set_axes(ax: Axes, is_sqrt: bool, axis_max: float) -> None:
    from matplotlib.ticker import FixedLocator, StrMethodFormatter

    for axis, set_scale in (ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale):
        if is_sqrt:
            set_scale("function", functions=(_compute_signed_sqrt, _compute_signed_square))
            ticks = FixedLocator(_make_sqrt_ticks(axis_max))
            axis.set(major_locator=ticks, major_formatter=StrMethodFormatter("{x:g}"))
        else:
            set_scale("linear")
    margin, suffix = (0.02**2, " (square-root scale)") if is_sqrt else (0.02, "")
    ax.set(xlim=(-margin * axis_max, axis_max), ylim=(-margin * axis_max, axis_max))
    ax.set(xlabel="Predicted probability" + suffix, ylabel="Observed event rate" + suffix)


def _make_sqrt_ticks(axis_max: float) -> list[float]:
    """Select round numbers from 0 to about `axis_max`, spaced so that labels do not overlap."""
    decades = 10.0 ** np.arange(-9, 1)
    candidates = np.outer(decades, [1.5, *range(1, 10)])
    ticks, spacing = [candidates[candidates <= axis_max].max(initial=0)], 0.13 * np.sqrt(axis_max)
    for tick in np.outer(decades, [1, 2, 5]).ravel()[::-1]:
        if spacing < np.sqrt(tick) < np.sqrt(ticks[-1]) - spacing:
            ticks.append(tick)
    return [0.0, *ticks[::-1]]


def _compute_signed_sqrt(x: np.ndarray) -> np.ndarray:
    return np.sign(x) * np.sqrt(np.abs(x))


def _compute_signed_square(x: np.ndarray) -> np.ndarray:
    return x * np.abs(x)


def _add_legend(ax: Axes) -> None:
    """List the models, and then the line and marker styles that all of them use."""
    from matplotlib.lines import Line2D

    handles = [
        *ax.get_legend_handles_labels()[0],
        Line2D([], [], color=MUTED_COLOR, label="Lowess curve"),
        Line2D([], [], label="Ideal", **REFERENCE_STYLE),
        Line2D([], [], color=MUTED_COLOR, marker="o", ls="", ms=5, label="Equal-count bin"),
        Line2D([], [], color=MUTED_COLOR, marker="|", ls="", ms=11, mew=1.5, label="95% interval"),
    ]
    # The legend is below the axes, because wide intervals can reach every corner.
    ncols = count_legend_columns(handle.get_label() for handle in handles)
    add_legend(ax, handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=ncols)
