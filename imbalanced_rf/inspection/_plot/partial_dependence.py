"""Plots of a forest's predictions against its predictors."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...ensemble._base import Ensemble
from ...forest._forest import Fit, get_ensemble
from ...metrics._regression_fits import Lowess
from ...preprocessing import TableLike
from ...utils._messages import emit_warning
from ...utils._param_validation import Names, check_bool, check_choice, check_integer
from ...utils._plotting import (
    ACCENT_COLOR,
    MAIN_COLOR,
    MUTED_COLOR,
    Panels,
    add_legend,
    escape_label,
    get_root_figure,
    prepare_axes,
    prepare_panels,
)
from .._partial_dependence import (
    MAX_ROWS,
    SCALE_LABELS,
    Partial,
    PartialPredictor,
    Scale,
    compute_quantiles,
    decode_values,
)
from .._vimp import resolve_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_IQR_LABEL = "Middle half of the rows"
_MAX_PANELS = 36
_LABELS_PER_INCH, _CHARACTERS_PER_INCH = 8, 8.5  # Capacity for rotated and for horizontal labels.
_MIN_PANEL_INCHES = 3.75  # A lower bound on the width, because layout widens a panel later.


def partial_plot(
    fit: Fit,
    pred_data: TableLike | None = None,
    x_var: Hashable | None = None,
    which_class: Hashable | None = None,
    w: ArrayLike | None = None,
    plot: bool = True,
    *,
    n_pt: int = 51,
    rug: bool = True,
    xlab: str | None = None,
    ylab: str | None = None,
    main: str | None = None,
    scale: Scale = "prob",
    max_rows: int | None = MAX_ROWS,
    seed: int = 0,
    n_jobs: int | None = None,
    ax: Axes | None = None,
) -> Axes | Partial:
    """Plot the partial dependence on one predictor, as randomForest's partialPlot does.

    Parameters
    ----------
    fit : Forest
    pred_data : DataFrame, optional
        The rows to average over. By default the training rows, out of bag.
    x_var : name
    which_class : class label, optional
        By default the fit's event.
    w : array, optional
        A weight for each row, in the average. Without `pred_data`, the default is as in `Partial`.
    plot : bool
        False returns the numbers instead.
    n_pt : int
        The maximum number of evenly spaced values of a predictor that is not a factor.
    rug : bool
        Mark the predictor's deciles.
    xlab, ylab, main : str, optional
    scale, max_rows, seed, n_jobs
        As in `partial`. R draws ``scale="logit"``.
    ax : Axes, optional

    Returns
    -------
    Axes, or without `plot` the result of `partial`

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> irf.partial_plot(fit, x_var="tsize").get_ylabel()
    'Probability of class R'
    """
    forest = get_ensemble(fit, n_jobs)
    if x_var is None:
        raise TypeError('partial_plot needs a predictor, as in partial_plot(fit, x_var="age").')
    column, size = forest.schema.get_position(x_var), check_integer(n_pt, "n_pt", 2)
    oob = forest.has_inbag
    predictor = PartialPredictor(forest, which_class, scale, pred_data, oob, max_rows, seed)
    values = predictor.make_grid(column, size, evenly_spaced=True)
    effect = predictor.predict_grid(column, values, {}, w)
    if not check_bool(plot, "plot"):
        return effect

    ax, yhat = prepare_axes(ax), effect.yhat.to_numpy()
    axis = PredictorAxis(ax, forest, column, forest.schema.get_levels(column) is not None)
    if axis.is_discrete:
        ax.bar(np.arange(len(values)), yhat, 0.7, alpha=0.8)
        axis.set_category_ticks(effect.yhat.index)
    else:
        ax.plot(axis.to_coordinates(values), yhat, marker="o" if len(values) == 1 else "")
        if check_bool(rug, "rug"):
            deciles = np.quantile(predictor.get_finite_values(column), np.arange(1, 10) / 10)
            transform = ax.get_xaxis_transform()
            ax.vlines(axis.to_coordinates(deciles), 0, 0.03, MUTED_COLOR, transform=transform)
    axis.set_label(xlab)
    ax.set_ylabel(escape_label(f"{SCALE_LABELS[scale]} {effect.target}" if ylab is None else ylab))
    ax.set_title(escape_label(f"Partial dependence on {x_var}" if main is None else main))
    return ax


def plot_variable(
    fit: Fit,
    xvar_names: Names | None = None,
    target: Hashable | None = None,
    *,
    class_type: Literal["prob", "bayes"] = "prob",
    partial: bool = False,
    oob: bool = True,
    show_plots: bool = True,
    plots_per_page: int = 4,
    granule: int = 5,
    sorted: bool = True,
    nvar: int | None = None,
    npts: int = 25,
    smooth_lines: bool = False,
    subset: ArrayLike | None = None,
    max_rows: int | None = MAX_ROWS,
    seed: int = 0,
    n_jobs: int | None = None,
    ax: Panels | None = None,
) -> Figure | dict[Hashable, Partial | pd.Series]:
    """Plot the predictions against each predictor, as a marginal plot or as partial dependence.

    Parameters
    ----------
    fit : Forest
    xvar_names : name or list of names, optional
        By default all predictors, up to 36.
    target : class label, optional
        By default the fit's event.
    class_type : {"prob", "bayes"}
        Show the probability of `target`, or whether rows are labelled so.
    partial : bool
        Show partial dependence, with the quartiles of the rows, in place of the marginal plot.
    show_plots : bool
        False returns the numbers instead.
    plots_per_page : int
        The panels in each row of the figure.
    granule : int
        A predictor with at most this many distinct values is drawn as a factor.
    sorted, nvar : bool, int
        Put the most important first, if the fit has importance, and keep only the first `nvar`.
    npts : int
        The maximum number of values, at quantiles, for partial dependence.
    smooth_lines : bool
        Smooth the partial dependence.
    subset : boolean array or Series, optional
        The training rows to use.
    oob, max_rows, seed, n_jobs
        As in `partial`.
    ax : Axes or sequence of Axes, optional

    Returns
    -------
    Figure
        Without `show_plots`, a dict by predictor: of `partial`'s results, or else of the rows'
        predictions as Series indexed by the predictor's values.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> len(irf.plot_variable(fit, ["tsize", "pnodes"], partial=True).axes)
    2
    """
    forest = get_ensemble(fit, n_jobs)
    scale = check_choice(class_type, "class_type", ["prob", "bayes"])
    size, granule = check_integer(npts, "npts", 2), check_integer(granule, "granule", 0)
    per_row = check_integer(plots_per_page, "plots_per_page", 1)
    smooth, show = check_bool(smooth_lines, "smooth_lines"), check_bool(show_plots, "show_plots")
    columns = _select_columns(forest, xvar_names, check_bool(sorted, "sorted"), nvar, show)
    predictor = PartialPredictor(forest, target, scale, None, oob, max_rows, seed, subset)
    x, rows = predictor.x, predictor.sample

    results: list[Partial | pd.Series]
    if check_bool(partial, "partial"):
        results = [predictor.predict_grid(j, predictor.make_grid(j, size), {}) for j in columns]
    else:
        outcome = forest.outcome_oob if predictor.oob else forest.outcome
        assert outcome
        yhat = predictor.scale_predictions(outcome)[rows]
        indexes = (decode_values(forest, j, x[j, rows]) for j in columns)
        results = [pd.Series(yhat, index, name="yhat") for index in indexes]
    if not show:
        return {forest.schema.names[j]: result for j, result in zip(columns, results, strict=True)}

    panels = prepare_panels(len(columns), ax, per_row, size=(3.3, 2.8))
    y_label = escape_label(f"{SCALE_LABELS[scale]} {forest.classes[predictor.class_index]}")
    for index, (panel, j) in enumerate(zip(panels, columns, strict=True)):
        is_factor = forest.schema.get_levels(j) is not None
        is_discrete = is_factor or len(np.unique(predictor.get_finite_values(j))) <= granule
        axis = PredictorAxis(panel, forest, j, is_discrete)
        if partial:
            _draw_partial(axis, results[index], smooth)
        else:
            weights = None if predictor.weights is None else predictor.weights[rows]
            _draw_marginal(axis, x[j, rows], yhat, weights, scale == "bayes")
        axis.set_label()
        if panel.get_legend_handles_labels()[0]:
            add_legend(panel, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        if ax is not None or index % per_row == 0:
            panel.set_ylabel(y_label)
    if ax is None:  # Shared y limits keep a small effect from looking large.
        lows, highs = zip(*(panel.get_ylim() for panel in panels), strict=True)
        for panel in panels:
            panel.set_ylim(min(lows), max(highs))
    return get_root_figure(panels[0])


@dataclass(frozen=True)
class PredictorAxis:
    """The x axis of `ax`, which shows one predictor. A discrete one has a tick for each value."""

    ax: Axes
    forest: Ensemble
    column: int
    is_discrete: bool

    def to_coordinates(self, values: np.ndarray) -> np.ndarray:
        """Convert encoded values: dates to naive local time, and durations to days."""
        kind = self.forest.schema.get_kind(self.column)
        if kind == "date":
            return decode_values(self.forest, self.column, values).tz_localize(None).to_numpy()
        return values / 86400 if kind == "duration" else values

    def set_category_ticks(self, labels: pd.Index) -> None:
        """Label the positions 0, 1, ..., skipping and rotating labels to prevent overlap."""
        inches = max(self.ax.bbox.width / self.ax.figure.dpi, _MIN_PANEL_INCHES)
        ticks = np.arange(0, len(labels), int(np.ceil(len(labels) / inches / _LABELS_PER_INCH)))
        names = [f"{item:g}" if isinstance(item, float) else str(item) for item in labels[ticks]]
        overlaps = len(names) * max(map(len, names)) > inches * _CHARACTERS_PER_INCH
        self.ax.set_xticks(ticks, list(map(escape_label, names)), rotation=90 if overlaps else 0)
        self.ax.grid(False, axis="x")

    def set_label(self, label: str | None = None) -> None:
        """Set the axis label, by default the predictor's name, and the tick format of dates."""
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        kind = "factor" if self.is_discrete else self.forest.schema.get_kind(self.column)
        if kind == "date":
            locator = AutoDateLocator(minticks=3, maxticks=7)
            self.ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        name = f"{self.forest.schema.names[self.column]}{' (days)' if kind == 'duration' else ''}"
        self.ax.set_xlabel(escape_label(name if label is None else label))


def _select_columns(
    forest: Ensemble, xvar_names: Names | None, by_importance: bool, nvar: int | None, show: bool
) -> list[int]:
    columns = resolve_columns(forest, xvar_names)
    if by_importance and forest.vimp:
        order = np.argsort(-forest.vimp.importance.to_numpy()[columns, 0], kind="stable")
        columns = [columns[index] for index in order]
    if nvar is not None:
        return columns[: check_integer(nvar, "nvar", 1)]
    if show and xvar_names is None and len(columns) > _MAX_PANELS:
        emit_warning(
            f"Only the first {_MAX_PANELS} of {len(columns):,} predictors are drawn. "
            "Choose others with xvar_names or nvar."
        )
        return columns[:_MAX_PANELS]
    return columns


def _draw_partial(axis: PredictorAxis, effect: Partial, smooth: bool) -> None:
    ax, yhat, (q1, q3) = axis.ax, effect.yhat.to_numpy(), effect.quartiles.to_numpy().T
    if axis.is_discrete:
        ax.vlines(range(len(q1)), q1, q3, MAIN_COLOR, alpha=0.25, linewidth=6, label=_IQR_LABEL)
        ax.plot(yhat, "o", color=MAIN_COLOR)
        ax.set_xlim(-0.5, len(yhat) - 0.5)
        axis.set_category_ticks(effect.yhat.index)
    else:
        values = axis.forest.schema.encode_values(axis.column, effect.yhat.index)
        x = axis.to_coordinates(values)
        ax.fill_between(x, q1, q3, color=MAIN_COLOR, alpha=0.15, linewidth=0, label=_IQR_LABEL)
        ax.plot(x, yhat, "o", color=MAIN_COLOR, ms=3)
        ax.plot(x, _fit_lowess(values, yhat, values) if smooth else yhat, color=MAIN_COLOR)


def _draw_marginal(
    axis: PredictorAxis,
    x: np.ndarray,
    yhat: np.ndarray,
    weights: np.ndarray | None,
    is_binary: bool,
) -> None:
    weights = None if weights is None else weights[np.isfinite(x)]
    ax, x, yhat = axis.ax, x[np.isfinite(x)], yhat[np.isfinite(x)]
    if not len(x):
        return
    if axis.is_discrete:
        values, codes = np.unique(x, return_inverse=True)
        level_rows = np.split(np.argsort(codes), np.cumsum(np.bincount(codes))[:-1])
        by_level = [(yhat[rows], None if weights is None else weights[rows]) for rows in level_rows]
        jitter = np.arange(len(x)) * 0.618034 % 1 - 0.5  # The golden-ratio sequence needs no seed.
        ax.plot(codes + 0.6 * jitter, yhat, ".", color=MAIN_COLOR, ms=3, alpha=0.3)
        if is_binary:  # Quartiles of zeros and ones would not show the fraction of ones.
            centers = np.array([np.average(y, weights=w) for y, w in by_level])
        else:
            quartiles = [compute_quantiles(y, [0.25, 0.5, 0.75], w) for y, w in by_level]
            q1, centers, q3 = np.transpose(quartiles)
            ax.vlines(
                range(len(q1)), q1, q3, ACCENT_COLOR, linewidth=2.5, zorder=3, label=_IQR_LABEL
            )
        ax.plot(centers, "o", color=ACCENT_COLOR, mec="white", zorder=4)
        axis.set_category_ticks(decode_values(axis.forest, axis.column, values))
    else:
        ax.plot(axis.to_coordinates(x), yhat, ".", color=MAIN_COLOR, ms=3, alpha=0.3)
        grid = np.unique(np.quantile(x, np.linspace(0, 1, 50)))
        ax.plot(axis.to_coordinates(grid), _fit_lowess(x, yhat, grid, weights), color=ACCENT_COLOR)


def _fit_lowess(
    x: np.ndarray, y: np.ndarray, grid: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Evaluate the lowess curve at `grid`, clipped to the range of `y`."""
    distinct, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    totals, y_sums = np.bincount(inverse, weights), np.bincount(inverse, weights * y)
    fitted = Lowess.from_points(distinct, counts).fit_points(totals, y_sums)
    return np.clip(np.interp(grid, distinct, fitted), y.min(), y.max())
