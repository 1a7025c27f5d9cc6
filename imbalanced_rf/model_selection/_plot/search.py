"""Plots of the results of `tune`, `tune_rf` and `rfcv`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...utils._plotting import (
    ACCENT_COLOR,
    MAIN_COLOR,
    Panels,
    add_legend,
    get_color,
    get_root_figure,
    prepare_axes,
    prepare_panels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_GRID_TICKS, _MAX_LOG_TICKS = 10, 12
# Each key is searched with its value held at the minimum.
_FIXED_PARAM = {"nodesize": "shrinkage", "shrinkage": "nodesize"}


def plot_tuning(results: pd.DataFrame, ax: Panels | None = None) -> Figure:
    """Plot the minimum loss at each value of each setting. `results` has the best row first."""
    names = [name for name in ("mtry", "nodesize", "shrinkage") if results[name].nunique() > 1]
    names = names or ["mtry"]
    panels = prepare_panels(len(names), ax, columns=3, size=(4.2, 3.6))
    best = results.iloc[0]
    for panel, name in zip(panels, names, strict=False):
        # The axis is ordinal, as the values grow geometrically and may start at zero.
        values = np.unique(results[name])
        fixed = _FIXED_PARAM.get(name)
        subset = results[results[fixed] == results[fixed].min()] if fixed else results
        for index, ((rule, nsplit), rows) in enumerate(subset.groupby(["splitrule", "nsplit"])):
            label = f"{rule}, nsplit {nsplit}"
            # Losses compare only at equal ntree, so dropped settings get their own line.
            for is_finalist, part in list(rows.groupby(rows["ntree"] == best["ntree"]))[::-1]:
                loss = part.groupby(name)["loss"].min()
                x, color = np.searchsorted(values, loss.index), get_color(index)
                line, face = ("o-", color) if is_finalist else ("o:", "white")
                panel.plot(x, loss.to_numpy(), line, color=color, mfc=face, ms=4, label=label)
                label = ""
        if best.name in subset.index:
            x = np.searchsorted(values, best[name])
            panel.plot(x, best["loss"], "o", ms=11, mfc="none", color="black", label="optimal")
        ticks = np.arange(0, len(values), -(-len(values) // _MAX_GRID_TICKS))
        panel.set_xticks(ticks, [f"{value:g}" for value in values[ticks]])
        panel.set_xlabel(name)
        panel.update_datalim([(0, best["loss"]), (0, results["loss"].max())])  # A shared y scale.
        panel.autoscale_view()
    if (min_trees := results["ntree"].min()) < best["ntree"]:
        label = f"dropped after {min_trees:,} trees"
        panels[0].plot([], [], "o:", color="grey", mfc="white", ms=4, label=label)
    panels[0].set_ylabel("Least balanced OOB log loss")
    add_legend(panels[0])
    return get_root_figure(panels[0])


def plot_errors(errors: pd.Series, xlabel: str, ylabel: str, ax: Axes | None = None) -> Axes:
    """Plot `errors` against its index on a log scale, and mark the minimum."""
    ax, errors = prepare_axes(ax), errors.sort_index()
    best = errors.idxmin()
    ax.plot(errors.index, errors.to_numpy(), "o-", color=MAIN_COLOR, markersize=4)
    label = f"Least: {errors[best]:.3f} at {best:,}"
    ax.plot(best, errors[best], "o", color=ACCENT_COLOR, label=label)
    ax.set(xscale="log", xlabel=xlabel, ylabel=ylabel)
    ax.minorticks_off()
    if len(errors) <= _MAX_LOG_TICKS:
        ax.set_xticks(errors.index)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return ax
