"""Plots of SHAP values: for all rows, for one row, and for one predictor."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...utils._messages import format_list
from ...utils._param_validation import check_integer
from ...utils._plotting import (
    ACCENT_COLOR,
    MAIN_COLOR,
    MUTED_COLOR,
    REFERENCE_STYLE,
    Panels,
    add_legend,
    compute_chart_height,
    escape_label,
    prepare_axes,
    set_row_labels,
)
from .._partial_dependence import decode_values
from .._shap import ShapValues
from .partial_dependence import PredictorAxis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 5000  # Per predictor. More points would only overplot.
_SWARM_BINS = 100
_MAX_NAME_LENGTH = 22  # In "name = value" labels, so that truncation removes no part of the value.


def plot_shap(
    x: ShapValues,
    *,
    row: Hashable | None = None,
    xvar: Hashable | None = None,
    nvar: int = 15,
    ax: Panels | None = None,
) -> Axes:
    """Plot SHAP values: a beeswarm of all rows, a waterfall for `row`, or dependence on `xvar`.

    Parameters
    ----------
    x : ShapValues
        From `shap_values`. If it has a single row, the default plot is that row's waterfall.
    row : index label, optional
        Show how this row's probability is reached from the base value.
    xvar : name, optional
        Show this predictor's SHAP values against its own values.
    nvar : int
        The maximum number of predictors in a beeswarm or waterfall.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> result = irf.shap_values(irf.imbalanced("status ~ .", irf.load_breast(), ntree=100))
    >>> beeswarm = irf.plot_shap(result)
    >>> waterfall = irf.plot_shap(result, row=result.values.index[0])
    >>> irf.plot_shap(result, xvar="pnodes").get_xlabel()
    'pnodes'
    """
    if not isinstance(x, ShapValues):
        raise TypeError(f"plot_shap needs the result of shap_values(fit), not {type(x).__name__}.")
    nvar = check_integer(nvar, "nvar", 1)
    if row is not None and xvar is not None:
        raise ValueError("Give row for a waterfall or xvar for a dependence plot, but not both.")
    rows = np.flatnonzero(x._is_explained)
    if not len(rows):
        raise ValueError("No row was explained, so there is nothing to plot.")
    if row is not None or (xvar is None and len(x.values) == 1):
        return _plot_waterfall(x, 0 if row is None else _find_row_index(x, row), nvar, ax)
    if len(rows) > _MAX_POINTS:
        rows = np.random.default_rng(0).choice(rows, _MAX_POINTS, replace=False)
    if xvar is None:
        return _plot_beeswarm(x, rows, nvar, ax)
    return _plot_dependence(x, rows, x._forest.schema.get_position(xvar), ax)


def _find_row_index(x: ShapValues, row: Hashable) -> int:
    index = x.values.index
    if not isinstance(row, Hashable) or row not in index:
        raise ValueError(f"row={row!r} is not a label of the index ({format_list(index, 3)}).")
    matches = np.atleast_1d(np.arange(len(index))[index.get_loc(row)])
    if len(matches) > 1:
        raise ValueError(
            f"{len(matches):,} rows have the label {row!r}. Explain one of them alone, or give the "
            "data a unique index with reset_index."
        )
    if not x._is_explained[matches[0]]:
        if x.out_of_bag:
            raise ValueError(f"Row {row!r} has no out-of-bag tree. Grow more trees.")
        raise ValueError(
            f'Row {row!r} has missing values, and was not explained. Give na_action="na.impute".'
        )
    return int(matches[0])


def _make_axis_label(
    x: ShapValues, quantity: str = "SHAP value for the probability", separator: str = " "
) -> str:
    suffix = "(out of bag)" if x.out_of_bag else "(in sample)" if x.in_sample else ""
    return escape_label(f"{quantity} of class {x.target}") + (suffix and separator + suffix)


def _compute_swarm_offsets(values: np.ndarray, span: float) -> np.ndarray:
    """Compute vertical offsets in [-0.4, 0.4] that stack points with nearly equal values."""
    order = np.random.default_rng(0).permutation(len(values))  # Sorted data would show bands.
    bins = pd.Series(np.rint(values[order] * (_SWARM_BINS / (span or 1))))
    stack_index, offsets = bins.groupby(bins).cumcount().to_numpy(), np.empty(len(values))
    offsets[order] = (stack_index + 1) // 2 * (-1.0) ** stack_index
    return offsets * 0.4 / max(abs(offsets).max(), 4)


def _plot_beeswarm(x: ShapValues, rows: np.ndarray, nvar: int, ax: Panels | None) -> Axes:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    schema, names = x._forest.schema, x.importance.index[:nvar]
    columns = [schema.get_position(name) for name in names]
    values = x.values.iloc[rows, columns].to_numpy()
    ax = prepare_axes(ax, (7.0, compute_chart_height(2 * len(names))))
    colormap = LinearSegmentedColormap.from_list("", [MAIN_COLOR, "#B58BB5", ACCENT_COLOR])
    scale = ScalarMappable(Normalize(0, 1), colormap.with_extremes(bad=MUTED_COLOR))
    has_unranked = False
    for index, (column, column_values) in enumerate(zip(columns, values.T, strict=True)):
        ranks = pd.Series(x._x[column, rows]).rank().to_numpy()
        if schema.n_levels[column] > 2:  # Unordered. With two levels, the first is drawn as low.
            ranks = np.full_like(ranks, np.nan)
        valid = ranks[~np.isnan(ranks)]
        has_unranked |= len(valid) < len(ranks)
        if len(valid):
            ranks = 0.5 + (ranks - (valid.min() + valid.max()) / 2) / (np.ptp(valid) or 1)
        heights = index + _compute_swarm_offsets(column_values, np.ptp(values))
        ax.scatter(column_values, heights, 9, scale.to_rgba(ranks), linewidths=0, zorder=2)
    set_row_labels(ax, names, len(names), x.values.shape[1])
    ax.set_xlabel(_make_axis_label(x))
    bar = ax.figure.colorbar(scale, ax=ax, aspect=40)
    bar.set_ticks([0, 1], labels=["low", "high"], fontsize="small")
    suffix = "\n(grey: unordered or missing)" if has_unranked else ""
    bar.set_label(f"Predictor's value{suffix}", labelpad=-12)
    return ax


def _format_name_and_value(x: ShapValues, column: int, row_index: int) -> str:
    name, value = str(x._forest.schema.names[column]), x._format_value(column, row_index)
    return f"{name[:_MAX_NAME_LENGTH]}{'...' if len(name) > _MAX_NAME_LENGTH else ''} = {value}"


def _plot_waterfall(x: ShapValues, row_index: int, nvar: int, ax: Panels | None) -> Axes:
    values, base = x.values.iloc[row_index].to_numpy(), x.base_values.iloc[row_index]
    order = np.argsort(-abs(values), kind="stable")
    names = [_format_name_and_value(x, j, row_index) for j in order[:nvar]]
    deltas = values[order[:nvar]]
    if n_others := len(order[nvar:]):
        names.append(f"{n_others:,} other {'predictors' if n_others > 1 else 'predictor'}")
        deltas = np.append(deltas, values[order[nvar:]].sum())
    # Bars accumulate upward from the base value, so the top one has the largest contribution.
    ends, heights = base + np.cumsum(deltas[::-1])[::-1], np.arange(len(names))
    ax = prepare_axes(ax, (7.0, compute_chart_height(3 * len(names) // 2)))
    ax.use_sticky_edges = False
    colors = np.where(deltas > 0, ACCENT_COLOR, MAIN_COLOR)
    ax.barh(heights, deltas, 0.65, ends - deltas, color=colors, zorder=2)
    ax.vlines(ends[1:], heights[1:] - 1, heights[1:], MUTED_COLOR, linewidth=0.8, zorder=1)
    digits = int(np.clip(2 - np.log10(abs(deltas).max() or 1), 3, 6))
    for height, delta, edge in zip(heights, deltas, np.maximum(ends, ends - deltas), strict=True):
        text, xy = f"{delta:+z.{digits}f}", (edge, height)
        ax.annotate(text, xy, (3, 0), textcoords="offset points", va="center", fontsize="small")
    ax.margins(x=0.15)
    set_row_labels(ax, pd.Index(names), len(names), len(names), reference=base)
    ax.set_xlabel(_make_axis_label(x, "Probability"))
    totals = f"{ends[0]:z.{digits}f}, from a base of {base:.{digits}f}"
    ax.set_title(escape_label(f"Row {x.values.index[row_index]}: {totals}"), fontsize="medium")
    return ax


def _plot_dependence(x: ShapValues, rows: np.ndarray, column: int, ax: Panels | None) -> Axes:
    levels = x._forest.schema.get_levels(column)
    ax = prepare_axes(ax, (float(np.clip((len(levels or ()) + 2) / 6, 6, 14)), 4.2))
    axis = PredictorAxis(ax, x._forest, column, levels is not None)
    encoded, values = x._x[column, rows], x.values.iloc[rows, column].to_numpy()
    draw_points = partial(ax.plot, marker="o", ls="", color=MAIN_COLOR, ms=4, alpha=0.5, mew=0)
    if axis.is_discrete:
        codes, inverse = np.unique(encoded, return_inverse=True)  # NaN comes last, once.
        draw_points(inverse + np.random.default_rng(0).uniform(-0.25, 0.25, len(rows)), values)
        labels = [
            "NA" if np.isnan(code) else "(new level)" if pd.isna(level) else level
            for code, level in zip(codes, decode_values(x._forest, column, codes), strict=True)
        ]
        axis.set_category_ticks(pd.Index(labels, dtype=object, tupleize_cols=False))
    else:
        is_finite = np.isfinite(encoded)
        draw_points(axis.to_coordinates(encoded[is_finite]), values[is_finite])
        if not is_finite.all():  # These are drawn at the left edge, with x in Axes coordinates.
            label = "missing" if np.isnan(encoded[~is_finite]).all() else "missing or infinite"
            xy = np.full((~is_finite).sum(), 0.012), values[~is_finite]
            ax.plot(*xy, "_", color=ACCENT_COLOR, transform=ax.get_yaxis_transform(), label=label)
            add_legend(ax)
    ax.axhline(0, **REFERENCE_STYLE)
    axis.set_label()
    ax.set_ylabel(_make_axis_label(x, separator="\n"))
    return ax
