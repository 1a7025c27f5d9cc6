"""The plot style and shared chart elements. The style is set per Axes, never in rcParams."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

import numpy as np
import pandas as pd

from ._messages import truncate_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Panels: TypeAlias = "Axes | Iterable[Axes]"
_Size = tuple[float, float]  # Width and height, in inches.


class _LineStyle(TypedDict):
    color: str
    linestyle: Literal["--"]
    linewidth: float
    zorder: int


# The Okabe-Ito palette, which is distinguishable under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
MAIN_COLOR, ACCENT_COLOR = PALETTE[:2]
MUTED_COLOR = "#8C8C8C"
GRID_COLOR = "#E8E8E8"
# Keyword arguments for a reference line, such as zero or the no-skill baseline.
REFERENCE_STYLE = _LineStyle(color=MUTED_COLOR, linestyle="--", linewidth=1, zorder=1)
_LEGEND_HANDLE_WIDTH = 8  # In characters, including the padding.
_MAX_LABEL_LENGTH = 40


def get_color(index: int) -> str:
    """Return the colour of the series or class at `index`."""
    return PALETTE[index % len(PALETTE)]


def escape_label(text: object) -> str:
    r"""Escape a user's name or label so that matplotlib draws it verbatim.

    >>> print(escape_label("$5 to $10"))
    \$5 to \$10
    """
    escaped = str(text).replace("$", r"\$")
    # Legends skip labels that start with an underscore; a leading zero-width space prevents that.
    return "\N{ZERO WIDTH SPACE}" + escaped if escaped.startswith("_") else escaped


def prepare_axes(ax: Panels | None = None, size: _Size = (6.0, 4.2)) -> Axes:
    """Style and return `ax`, or the Axes of a new figure of `size` inches."""
    return prepare_panels(1, ax, size=size)[0]


def prepare_panels(
    count: int, ax: Panels | None = None, columns: int | None = None, size: _Size = (4.0, 3.0)
) -> list[Axes]:
    """Return `count` styled Axes in row-major order: from `ax`, or new and `size` inches each."""
    import matplotlib.pyplot as plt

    if ax is None:
        n_columns = min(count, columns or math.ceil(math.sqrt(count)))
        n_rows = math.ceil(count / n_columns)
        figure = plt.figure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="constrained")
        ax = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(count)]
    panels = list(np.asarray(ax, dtype=object).ravel())
    if not all(isinstance(panel, plt.Axes) for panel in panels):
        raise TypeError(f"ax must be matplotlib Axes, not {type(ax).__name__}.")
    if len(panels) < count:
        raise ValueError(
            f"This plot has {count} panels, but ax holds {len(panels)}. "
            f"Pass {count} Axes, such as an array from plt.subplots, or leave ax out."
        )
    return [_apply_style(panel) for panel in panels[:count]]


def _apply_style(ax: Axes) -> Axes:
    if not ax.has_data():  # A second plot on the same Axes continues the colour cycle.
        ax.set_prop_cycle(color=PALETTE)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED_COLOR)
    ax.tick_params(color=MUTED_COLOR, labelsize="small")
    ax.grid(color=GRID_COLOR, linewidth=0.8)
    ax.set_axisbelow(True)
    return ax


def get_root_figure(ax: Axes) -> Figure:
    """Return the top-level figure, also for Axes in a subfigure."""
    return ax.figure.figure


def add_legend(ax: Axes, **options: object) -> None:
    """Add a legend in the package's style."""
    ax.legend(**{"frameon": False, "fontsize": "small", **options})


def count_legend_columns(labels: Iterable[object], max_width: int = 68) -> int:
    """Return the column count that minimises a legend's rows within `max_width` characters."""
    widths = np.array([len(str(label)) + _LEGEND_HANDLE_WIDTH for label in labels])
    for n_rows in range(1, len(widths)):
        n_columns = math.ceil(len(widths) / n_rows)
        if sum(column.max() for column in np.array_split(widths, n_columns)) <= max_width:
            return n_columns
    return 1


def draw_dot_chart(ax: Axes, values: pd.Series, max_rows: int, sort: bool = True) -> None:
    """Draw the `max_rows` largest values, or the first `max_rows` if `sort` is false."""
    order = np.argsort(-values.to_numpy(), kind="stable") if sort else np.arange(len(values))
    head = values.iloc[order[:max_rows]]
    x, y = head.to_numpy(), np.arange(len(head))
    ax.hlines(y, 0, x, MAIN_COLOR, linewidth=1, alpha=0.4)
    ax.plot(x, y, "o", color=MAIN_COLOR, markersize=5)
    set_row_labels(ax, head.index, len(head), len(values))


def compute_chart_height(n_rows: int) -> float:
    """Return the height in inches of a chart with `n_rows` labelled rows."""
    return max(2.6, 1.3 + 0.18 * n_rows)


def set_row_labels(
    ax: Axes, names: pd.Index, n_shown: int, total: int, reference: float = 0
) -> None:
    """Label the rows from top to bottom, and draw a vertical line at `reference`."""
    labels = [escape_label(truncate_text(str(name), _MAX_LABEL_LENGTH)) for name in names]
    ax.set_yticks(range(len(names)), labels)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.axvline(reference, **REFERENCE_STYLE)
    ax.grid(visible=False, axis="y")
    if n_shown < total:
        ax.set_ylabel(f"{n_shown:,} of {total:,} predictors")
