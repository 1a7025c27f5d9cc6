"""Plots of a cross-validation and of a model comparison."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...metrics._registry import METRICS
from ...utils._plotting import (
    ACCENT_COLOR,
    MAIN_COLOR,
    REFERENCE_STYLE,
    add_legend,
    compute_chart_height,
    count_legend_columns,
    escape_label,
    get_color,
    prepare_axes,
)
from ...utils._summary import SignificantDigitsCell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_FOLD_LABELS = 40
_METRIC_LABELS = {"sens": "Sensitivity", "spec": "Specificity", "misclass": "Misclassification"}


def format_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the estimates and bounds to cells whose precision follows each row's magnitude."""
    table = table[["estimate", "lower", "upper"]]
    rows = zip(table.to_numpy(), table.abs().max(axis=1), strict=True)
    cells = [[SignificantDigitsCell(value, scale) for value in row] for row, scale in rows]
    return pd.DataFrame(cells, table.index, table.columns)


def plot_folds(aucs: pd.Series, mean: float, ax: Axes | None) -> Axes:
    """Plot a row for each fold, with a marker for each repeat."""
    if np.isnan(mean):
        raise ValueError("No fold has rows of two classes, so none has an AUC. Use fewer folds.")
    positions, names = pd.factorize(aucs.index.get_level_values("fold"))
    ax = prepare_axes(ax, size=(6.0, compute_chart_height(min(len(names), _MAX_FOLD_LABELS))))
    ax.plot(aucs.to_numpy(), positions, "o", color=MAIN_COLOR, markersize=5, label="fold")
    ax.axvline(mean, color=ACCENT_COLOR, linewidth=1.2, label=f"mean, {mean:.3f}")
    ax.axvline(0.5, label="chance", **REFERENCE_STYLE)
    ticks = np.arange(0, len(names), -(-len(names) // _MAX_FOLD_LABELS))
    ax.set_yticks(ticks, [escape_label(name) for name in names[ticks]])
    ax.set(xlabel="Held-out AUC", ylabel="Fold left out", ylim=(len(names) - 0.4, -0.6))
    add_legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


def plot_differences(table: pd.DataFrame, first: Hashable, level: float, ax: Axes | None) -> Axes:
    """Plot a row for each metric, with an interval for each model."""
    has_estimate = table["estimate"].notna().groupby(level="measure").transform("any")
    table = table[has_estimate] if has_estimate.any() else table
    models, metrics = (table.index.unique(name) for name in ("model", "measure"))
    ax = prepare_axes(ax, size=(7.6, compute_chart_height(len(metrics) * (1 + len(models)))))
    intervals = table[["estimate", "lower", "upper"]].to_numpy().reshape(len(models), -1, 3)
    cells = format_intervals(table).to_numpy().reshape(intervals.shape)
    for index, (name, bounds) in enumerate(zip(models, intervals, strict=True)):
        positions = np.arange(len(metrics)) + 0.7 * ((index + 0.5) / len(models) - 0.5)
        color = get_color(index + 1)  # The curve plots give color 0 to the first model.
        ax.hlines(positions, bounds[:, 1], bounds[:, 2], color, linewidth=1.6)
        ax.plot(bounds[:, 0], positions, "o", color=color, markersize=5, label=escape_label(name))
        # Also as text, as Brier scores for a rare event differ too little to be visible.
        is_defined = ~np.isnan(bounds[:, 0])
        for y, row in zip(positions[is_defined], cells[index][is_defined], strict=True):
            text = "{} ({} to {})".format(*(cell.to_text(3) for cell in row))
            coords = ("axes fraction", "data")
            ax.annotate(text, (1, y), (8, 0), coords, "offset points", va="center", size="small")
    ax.axvline(0, **REFERENCE_STYLE)
    ax.set_yticks(range(len(metrics)), list(map(_format_metric_label, metrics)))
    ax.set_ylim(len(metrics) - 0.5, -0.5)
    ax.set_xlabel(f"Difference from {escape_label(first)}, with its {100 * level:g}% interval")
    ax.grid(visible=False, axis="y")
    ax.locator_params(axis="x", nbins=6)
    add_legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=count_legend_columns(models))
    return ax


def _format_metric_label(name: str) -> str:
    label = _METRIC_LABELS.get(name, METRICS[name].name)
    return f"{label}\n(lower is better)" if METRICS[name].is_loss else label
