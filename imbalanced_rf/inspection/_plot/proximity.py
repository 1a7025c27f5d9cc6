"""Plots of the rows by their proximities, and of class prototypes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from ...ensemble._attributes import get_split_counts
from ...ensemble._params import ProximityKind
from ...forest._forest import Fit, Forest, unwrap_fit
from ...metrics._validation import Column
from ...preprocessing import TableLike
from ...utils._param_validation import Names, as_name_list, check_bool, check_integer
from ...utils._plotting import (
    MUTED_COLOR,
    Panels,
    add_legend,
    escape_label,
    get_color,
    prepare_axes,
    prepare_panels,
)
from .._proximity import (
    QUARTILES,
    Prototypes,
    Source,
    find_prototypes,
    mds,
    resolve_classes,
    resolve_mds_kind,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_MARKERS, _PROTOTYPE_MARKERS = "o^sDvp<>h", "PX*"
# The matplotlib markers for R's plotting symbols 0 to 25.
_R_SYMBOLS = "so^+xDvs*DoXsos" + "so^Doo." + "sD^v"
# The nearest palette entries to R's color numbers 1 to 8.
_R_COLORS = dict(enumerate([*map(get_color, (6, 1, 2, 0, 5, 3, 7)), MUTED_COLOR], 1))
_MAX_VARIABLES, _DEFAULT_VARIABLES = 12, 6
_MAX_TICKS = 12
_PanelGrid = dict[tuple[int, int], "Axes"]  # By the indices of the x and y variables.


def mds_plot(
    fit: Fit | TableLike,
    fac: Column | None = None,
    k: int = 2,
    palette: Sequence[object] | None = None,
    pch: str | int | Column | None = None,
    *,
    kind: ProximityKind | None = None,
    ax: Panels | None = None,
) -> Axes | Figure:
    """Plot the rows so that those with high proximity lie together. `mds` has the coordinates.

    Parameters
    ----------
    fit : Forest or proximity matrix
    fac : array-like, optional
        The class of each row. By default, the fit's response.
    k : int
        The number of dimensions. With more than two, each pair gets a panel.
    palette : list, optional
        For each class, a matplotlib colour or R's colour number from 1 to 8.
    pch : marker or list, optional
        A matplotlib marker or R's symbol number: one for all, or one for each class or row.
    kind : {"all", "oob", "inbag"}, optional
        By default that of ``fit.proximity``, or else "oob" if the fit has out-of-bag rows. The
        other kinds separate the classes even on noise, as the trees were grown to do so.
    ax : Axes, or a square array of them with ``k - 1`` on a side, optional

    Returns
    -------
    Axes or Figure
        The Figure if there are several panels.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=100, proximity=True)
    >>> irf.mds_plot(fit).get_xlabel()
    'Dim 1'
    """
    points = mds(fit, check_integer(k, "k", 2, _MAX_VARIABLES), kind=kind).points
    codes, classes = resolve_classes(fit, fac, points.index, "fac")
    panels = _plot_pairs(points, codes, classes, 0.75, ax, palette, pch)
    title = "Scaling of proximities"
    if isinstance(fit := unwrap_fit(fit), Forest) and fit.forest.schema.outcome:
        is_oob = resolve_mds_kind(fit.forest, kind) == "oob"
        title += " (out of bag)" if is_oob else " (in sample)"
    return _finalize_panels(panels, title, len(classes) > 1)


def plot_prototypes(
    x: Fit | TableLike,
    label: Column | None = None,
    prox: Source | None = None,
    n_nbr: int | None = None,
    *,
    xvar_names: Names | None = None,
    n_prototypes: int = 1,
    quartiles: bool = True,
    kind: ProximityKind | None = None,
    ax: Panels | None = None,
) -> Axes | Figure:
    """Plot the rows on a pair of variables, or on every pair, with each class's prototypes.

    Parameters
    ----------
    x, label, prox, n_nbr, n_prototypes, kind
        As in `class_center`.
    xvar_names : list, optional
        From 2 to 12 variables. By default the first six or, of a fit with more, the six that
        split most nodes.
    quartiles : bool
        Draw bars between each prototype's quartiles.
    ax : Axes, or a square array of them with a side one less than the variables, optional

    Returns
    -------
    Axes or Figure
        The Figure if there are several panels.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=100)
    >>> irf.plot_prototypes(fit, xvar_names=["tsize", "pnodes"]).get_ylabel()
    'pnodes'
    """
    quartiles = check_bool(quartiles, "quartiles")
    prototypes = find_prototypes(x, label, prox, n_nbr, n_prototypes, kind, QUARTILES)
    columns = _select_columns(prototypes, xvar_names, x)
    names = pd.Index([prototypes.schema.names[j] for j in columns], object, tupleize_cols=False)
    points = pd.DataFrame(np.array([_compute_coordinates(prototypes, j) for j in columns]), names).T
    panels = _plot_pairs(points, prototypes.codes, prototypes.classes, 0.35, ax)
    for (i, j), panel in panels.items():
        for index, ((code, number), quantiles) in enumerate(prototypes.quantiles.items()):
            (left, x_mid, right), (low, y_mid, high) = quantiles[[columns[i], columns[j]]]
            if quartiles:
                bars = [left, right, np.nan, x_mid, x_mid], [y_mid, y_mid, np.nan, low, high]
                bar_label = None if index else "Prototype's quartiles"
                panel.plot(*bars, color="black", linewidth=1, label=bar_label)
            name = f"{escape_label(prototypes.classes[code])} prototype" if number == 1 else None
            panel.plot(
                x_mid, y_mid, _PROTOTYPE_MARKERS[code % len(_PROTOTYPE_MARKERS)], label=name,
                color=get_color(code), markeredgecolor="black", markersize=11, zorder=3,
            )  # fmt: skip
            if n_prototypes > 1:
                panel.annotate(str(number), (x_mid, y_mid), (6, 6), textcoords="offset points")
        _set_tick_labels(panel.xaxis, prototypes, columns[i])
        _set_tick_labels(panel.yaxis, prototypes, columns[j])
    return _finalize_panels(panels, "Class prototypes", True)


def _select_columns(prototypes: Prototypes, names: Names | None, source: Source) -> list[int]:
    if names is not None:
        columns = list(map(prototypes.schema.get_position, as_name_list(names)))
    elif isinstance(source := unwrap_fit(source), Forest):
        n_splits = get_split_counts(source.forest, each_tree=False).to_numpy()
        columns = sorted(np.argsort(-n_splits, kind="stable")[:_DEFAULT_VARIABLES].tolist())
    else:
        columns = list(range(min(len(prototypes.x), _DEFAULT_VARIABLES)))
    if not 2 <= len(columns) <= _MAX_VARIABLES:
        raise ValueError(f"xvar_names needs from 2 to {_MAX_VARIABLES} names, not {len(columns)}.")
    return columns


def _compute_coordinates(prototypes: Prototypes, column: int) -> np.ndarray:
    """Return the values of `column`, with level codes jittered to reduce overplotting."""
    values = prototypes.x[column]
    if prototypes.schema.get_levels(column) is None:
        return values
    return values + np.random.default_rng(column).uniform(-0.2, 0.2, len(values))


def _set_tick_labels(axis: Axis, prototypes: Prototypes, column: int) -> None:
    """Label the ticks of a factor, date or duration with decoded values."""
    schema, values = prototypes.schema, prototypes.x[column]
    if schema.get_kind(column) == "number":
        return
    if levels := schema.get_levels(column):
        ticks = np.arange(0, len(levels), -(-len(levels) // _MAX_TICKS))
    else:
        ticks = np.rint(np.linspace(np.nanmin(values), np.nanmax(values), 3))
    decoded = schema.decode(ticks[np.newaxis], None, [column]).iloc[:, 0]
    labels = map(escape_label, decoded.astype(str))
    axis.set_ticks(ticks, [text if levels else text.replace(" ", "\n", 1) for text in labels])


def _resolve_colors(palette: Sequence[object] | None, n_classes: int) -> list:
    from matplotlib.colors import is_color_like

    if palette is None:
        return [get_color(code) for code in range(n_classes)]
    items: Sequence = palette if pd.api.types.is_list_like(palette) else [palette] * n_classes
    colors = [_R_COLORS.get(cast(int, item), item) if np.isscalar(item) else item for item in items]
    if len(colors) < n_classes or not all(map(is_color_like, colors)):
        raise ValueError(
            f"palette must have a color for each of the {n_classes} classes, "
            f'such as "black" or "#0072B2", not {palette!r}.'
        )
    return colors


def _resolve_markers(pch: object, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the matplotlib marker of each row."""
    if pch is None:
        pch = [_MARKERS[code % len(_MARKERS)] for code in range(n_classes)]
    is_list = pd.api.types.is_list_like(pch)
    markers = np.array(list(cast(Sequence, pch)) if is_list else [pch] * n_classes)
    if markers.shape not in ((n_classes,), codes.shape):
        raise ValueError(
            f"pch must be one marker, or one for each of the {n_classes} classes or "
            f"{len(codes):,} rows, but it has {markers.size:,}."
        )
    if markers.dtype.kind in "iuf":
        if not np.isin(markers, range(len(_R_SYMBOLS))).all():
            raise ValueError("The numbers in pch must be R's plotting symbols, from 0 to 25.")
        markers = np.array(list(_R_SYMBOLS))[markers.astype(np.intp)]
    return markers if len(markers) == len(codes) else markers[codes]


def _plot_pairs(
    points: pd.DataFrame,
    codes: np.ndarray,
    classes: tuple,
    alpha: float,
    ax: Panels | None,
    palette: Sequence[object] | None = None,
    pch: object = None,
) -> _PanelGrid:
    """Draw a scatter plot, by class, of each pair of columns of `points`."""
    colors = _resolve_colors(palette, len(classes))
    markers = _resolve_markers(pch, codes, len(classes))
    panels, values = _make_pair_panels(list(points.columns), ax), points.to_numpy()
    for code, label in enumerate(map(escape_label, classes)):
        in_class = codes == code
        zorder = 2 - in_class.sum() / len(codes) / 4  # Rare classes go on top.
        for index, marker in enumerate(np.unique(markers[in_class]).tolist()):
            rows = values[in_class & (markers == marker)]
            for (i, j), panel in panels.items():
                panel.plot(
                    rows[:, i], rows[:, j], linestyle="none", marker=marker, color=colors[code],
                    markersize=4.5 if len(codes) < 1000 else 3, alpha=alpha, zorder=zorder,
                    markeredgewidth=1 if marker in "+x" else 0, label=None if index else label,
                )  # fmt: skip
    return panels


def _make_pair_panels(names: list[Hashable], ax: Panels | None) -> _PanelGrid:
    """Make a panel for each pair of variables, in the lower triangle of a square grid."""
    side, panels = len(names) - 1, {}
    inches = max(1.9, 6 / side)
    grid = [prepare_axes(ax)] if side == 1 else prepare_panels(side**2, ax, side, (inches, inches))
    for index, panel in enumerate(grid):
        row, column = divmod(index, side)
        if column > row:
            panel.set_visible(False)
            continue
        panel.set_xlabel(escape_label(names[column]) if row == side - 1 else "")
        panel.set_ylabel("" if column else escape_label(names[row + 1]))
        panel.tick_params(labelbottom=row == side - 1, labelleft=column == 0)
        panels[column, row + 1] = panel
    return panels


def _finalize_panels(panels: _PanelGrid, title: str, with_legend: bool) -> Axes | Figure:
    first = panels[0, 1]
    first.set_title(title, loc="left")
    if with_legend:
        add_legend(first, loc="upper left", bbox_to_anchor=(1.02, 1))
    if len(panels) == 1:
        return first
    if legend := first.get_legend():
        legend.set_in_layout(False)  # It overlays the empty upper triangle.
    return cast("Figure", first.figure)
