"""Classification margins and their plot."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..forest._forest import Fit, predict
from ..forest._prediction import Prediction
from ..utils._param_validation import check_bool
from ..utils._plotting import (
    PALETTE,
    REFERENCE_STYLE,
    add_legend,
    escape_label,
    get_color,
    prepare_axes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def margin(fit: Fit | Prediction) -> pd.Series:
    """Compute each row's vote fraction for its observed class, minus the largest other fraction.

    Parameters
    ----------
    fit : Forest or Prediction
        A forest gives its out-of-bag votes. A prediction needs rows with a response.

    Returns
    -------
    Series
        From -1 to 1, and positive where the observed class has the most votes. The decision
        threshold is ignored. Rows without votes or a response are missing. For a prediction of
        training rows, which is optimistically biased, its name is "in-sample margin".

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=50, seed=1)
    >>> bool(irf.margin(fit).between(-1, 1).all())
    True
    """
    result = fit if isinstance(fit, Prediction) else predict(fit)
    y = result._design.y
    if y is None:
        raise ValueError("A margin needs the observed classes, and these rows have no response.")
    proba, rows = result._outcome.probabilities.copy(), np.arange(len(y))
    observed_proba = np.where(y >= 0, proba[rows, y], np.nan)
    proba[rows, y] = 0
    name = "in-sample margin" if result._n_training_rows else "margin"
    return pd.Series(observed_proba - proba.max(axis=1), result._design.index, name=name)


def plot_margin(fit: Fit | Prediction, sort: bool = True, *, ax: Axes | None = None) -> Axes:
    """Draw each row's `margin` in the colour of its class, as randomForest's ``plot.margin`` does.

    Parameters
    ----------
    fit : Forest or Prediction
    sort : bool
        Order the rows by their margins.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> ax = irf.plot_margin(irf.random_forest("status ~ .", irf.load_breast(), ntree=50))
    """
    result = fit if isinstance(fit, Prediction) else predict(fit)
    margins = margin(result)
    values, classes = margins.to_numpy(), result.forest.classes
    assert result._design.y is not None
    rows = np.argsort(values, kind="stable") if check_bool(sort, "sort") else np.arange(len(values))
    values, y = values[rows], result._design.y[rows]
    ax = prepare_axes(ax)
    ax.axhline(0, **REFERENCE_STYLE)
    size_ranks = np.argsort(np.argsort(-result.forest.class_counts))  # Rare classes go on top.
    for k, label in enumerate(map(escape_label, classes)):
        (indices,) = np.nonzero((y == k) & ~np.isnan(values))
        zorder = 2 + size_ranks[k] / len(classes)
        ax.scatter(indices + 1, values[indices], 12, get_color(k), label=label, zorder=zorder)
    ax.set_xlabel("Rows, in order of margin" if sort else "Row")
    y_label = "Out-of-bag margin" if result.out_of_bag else str(margins.name).capitalize()
    ax.set(ylabel=y_label, ylim=(-1.05, 1.05))
    if len(classes) <= len(PALETTE):
        add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=4)
    return ax
