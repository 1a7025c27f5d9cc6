"""The plot of a variable selection."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...utils._plotting import (
    MAIN_COLOR,
    MUTED_COLOR,
    add_legend,
    compute_chart_height,
    prepare_axes,
    set_row_labels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_selection(
    table: pd.DataFrame, shadow_maximum: float | None, max_rows: int, ax: Axes | None
) -> Axes:
    """Draw the importance in the first `max_rows` rows of `table`, and mark those selected."""
    head = table.dropna(subset="importance").head(max_rows)
    ax = prepare_axes(ax, size=(6.0, compute_chart_height(len(head)) + 0.3))
    for is_selected, color, label in (
        (True, MAIN_COLOR, "Selected"),
        (False, MUTED_COLOR, "Dropped"),
    ):
        if len(rows := np.flatnonzero(head["selected"] == is_selected)):
            values, fill = head["importance"].iloc[rows], "full" if is_selected else "none"
            ax.hlines(rows, 0, values, color, linewidth=1, alpha=0.4)
            ax.plot(values, rows, "o", color=color, fillstyle=fill, markersize=5, label=label)
    if shadow_maximum is not None:
        ax.axvline(shadow_maximum, color="black", linestyle=":", label="Best shuffled copy")
    set_row_labels(ax, head.index, len(head), len(table))
    ax.set_xlabel("Importance (fraction of Gini gain, above shuffled copies)")
    add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=3)
    return ax
