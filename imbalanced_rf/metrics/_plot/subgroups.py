"""The forest plot of the scores of subgroups."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...utils._messages import truncate_text
from ...utils._plotting import (
    MAIN_COLOR,
    Panels,
    escape_label,
    get_root_figure,
    prepare_panels,
    set_row_labels,
)
from .._report import METRIC_NAMES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COLUMNS, _PANEL_WIDTH, _LABEL_WIDTH = 3, 2.6, 1.8  # Widths are in inches.
_CHARACTERS_PER_INCH, _MAX_NAME_LENGTH = 13, 22


def plot_subgroups(
    table: pd.DataFrame,
    intervals: pd.DataFrame,
    metrics: list[str],
    reference_index: int,
    caption: str,
    ax: Panels | None,
) -> Figure:
    """Draw a panel for each of `metrics`, with a dashed line at the reference subgroup's score."""
    n_columns = min(len(metrics), _MAX_COLUMNS)
    width = _LABEL_WIDTH + _PANEL_WIDTH * max(n_columns, 1.5)
    height = 1.3 + 0.25 * len(table) + 0.6 * (len(metrics) <= _MAX_COLUMNS)
    panels = prepare_panels(len(metrics), ax, n_columns, (width / n_columns, height))
    names = pd.Index(
        [
            f"{truncate_text(' '.join(str(label).split()), _MAX_NAME_LENGTH)} ({events:,}/{n:,})"
            for label, events, n in zip(table.index, table["events"], table["n"], strict=True)
        ]
    )
    for i, (panel, metric) in enumerate(zip(panels, metrics, strict=True)):
        values = intervals[intervals.index.get_level_values(1) == metric].to_numpy()
        estimates, y = values[:, 0], np.arange(len(table))
        finite = values[np.isfinite(values)]
        # A hollow marker has no interval, and must not look like a precise estimate.
        fill = np.where(np.isnan(values[:, 1]), "white", MAIN_COLOR)
        panel.scatter(estimates, y, 25, fill, marker="s", edgecolors=MAIN_COLOR, zorder=3)
        panel.update_datalim(np.column_stack([finite, np.zeros(len(finite))]))
        set_row_labels(panel, names, len(names), len(names), estimates[reference_index])
        panel.autoscale_view(scaley=False)
        limits = panel.set_xlim(panel.get_xlim())  # An infinite bound extends to the edge.
        lower, upper = values[:, 1:].clip(*limits).T
        panel.hlines(y, lower, upper, MAIN_COLOR, linewidth=1.5)
        panel.set_xlabel(METRIC_NAMES[metric])
        if ax is None and i % n_columns:
            panel.tick_params(labelleft=False)
        else:
            panel.set_ylabel(escape_label(f"{table.index.name}\n(events/rows)"), fontsize="small")
    figure = get_root_figure(panels[0])
    if ax is None:
        title = textwrap.fill(caption, int(_CHARACTERS_PER_INCH * width))
        figure.suptitle(escape_label(title), fontsize="small")
    return figure
