"""Breiman's importance and its plot. They are in this package as `random_forest` can draw it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Literal

import pandas as pd

from ..ensemble._attributes import VimpMethod, compute_importance
from ..ensemble._base import INBAG_HINT, Ensemble, Vimp, make_missing_component_error
from ..tree import compute_gini_gains
from ..utils._param_validation import check_bool, check_choice, check_integer
from ..utils._plotting import (
    Panels,
    compute_chart_height,
    draw_dot_chart,
    escape_label,
    get_root_figure,
    prepare_panels,
)
from ._forest import Fit, get_ensemble

if TYPE_CHECKING:
    from matplotlib.figure import Figure


ACCURACY, GINI = "MeanDecreaseAccuracy", "MeanDecreaseGini"


def importance(
    fit: Fit,
    type: Literal[1, 2] | None = None,
    class_: Hashable | None = None,
    scale: bool = True,
    *,
    standard_error: bool = False,
    local: bool = False,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Give Breiman's importance of each predictor, as randomForest does.

    The decrease in accuracy is the mean decrease in a single tree's out-of-bag accuracy when the
    predictor is permuted. It is measured now if the fit does not hold it. The decrease in Gini
    impurity is summed over the splits on the predictor, and averaged over the trees.

    Parameters
    ----------
    fit : Forest
    type : {1, 2}, optional
        Give only the decrease in accuracy (1), or in Gini impurity (2). By default both, but
        Gini alone for a `random_forest` grown without importance.
    class_ : label, optional
        Give only the decrease in accuracy within this class.
    scale : bool
        Divide each decrease in accuracy by its standard error, to give a z-score.
    standard_error : bool
        Give those standard errors instead: R's ``importanceSD``.
    local : bool
        Give the decrease in accuracy for each training row instead: R's ``localImportance``.
    n_jobs : int, optional

    Returns
    -------
    DataFrame
        A row for each predictor. The columns are the classes, ``MeanDecreaseAccuracy`` and
        ``MeanDecreaseGini``, or with `local` the training rows.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=50, importance=True)
    >>> irf.importance(fit).columns.tolist()
    ['N', 'R', 'MeanDecreaseAccuracy', 'MeanDecreaseGini']
    """
    forest = get_ensemble(fit, n_jobs)
    type = check_choice(type, "type", [None, 1, 2])
    scale, local = check_bool(scale, "scale"), check_bool(local, "local")
    needs_accuracy = check_bool(standard_error, "standard_error") or local or class_ is not None
    if type == 2 and needs_accuracy:
        raise ValueError(
            "class_, standard_error and local belong to the decrease in accuracy. Use type=1."
        )
    if local and (standard_error or class_ is not None):
        raise ValueError(
            "local gives a value for each row, so leave out class_ and standard_error."
        )
    if type == 2 or not (type or needs_accuracy or _should_show_accuracy(forest)):
        return _compute_gini_decrease(forest).to_frame()

    # In a Vimp the overall column comes first, and in randomForest's table last.
    columns = [0] if type else [*range(1, len(forest.classes) + 1), 0]
    if class_ is not None:
        columns = [1 + forest.classes.index(check_choice(class_, "class_", forest.classes))]
    vimp = _get_accuracy_decrease(forest, local)
    if vimp.local is not None and local:
        return vimp.local.copy()
    assert vimp.standard_error is not None
    table, errors = vimp.importance, vimp.standard_error
    if standard_error:
        table = errors
    elif scale:
        table = table / errors.where(errors > 0, 1)  # A predictor that is never used scores 0.
    labels = pd.Index([ACCURACY, *forest.classes], tupleize_cols=False)
    table = table.set_axis(labels, axis=1).take(columns, axis=1)
    return (
        table
        if type or needs_accuracy
        else pd.concat([table, _compute_gini_decrease(forest)], axis=1)
    )


def var_imp_plot(
    fit: Fit,
    sort: bool = True,
    n_var: int = 30,
    type: Literal[1, 2] | None = None,
    class_: Hashable | None = None,
    scale: bool = True,
    main: str | None = None,
    *,
    ax: Panels | None = None,
) -> Figure:
    """Draw Breiman's measures of importance as dot charts, as randomForest does.

    Parameters
    ----------
    fit : Forest
    sort : bool
        Put the most important predictors of each panel first.
    n_var : int
        The maximum number of predictors to show.
    type, class_, scale
        As in `importance`.
    main : str, optional
        A title.
    ax : Axes or sequence of Axes, optional
        One for each measure.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=50, importance=True)
    >>> len(irf.var_imp_plot(fit, n_var=10).axes)
    2
    """
    sort, n_shown = check_bool(sort, "sort"), check_integer(n_var, "n_var", 1)
    table = importance(fit, type, class_, scale).iloc[:, -2:]
    panels = prepare_panels(
        table.shape[1], ax, size=(4.6, compute_chart_height(min(n_shown, len(table))))
    )
    for panel, (name, values) in zip(panels, table.items(), strict=True):
        draw_dot_chart(panel, values, n_shown, sort)
        if name == GINI and class_ is None:
            panel.set_xlabel(f"{GINI}\n(impurity, mean over trees)")
        else:
            within = "" if class_ is None else f" in class {escape_label(class_)}"
            unit = ", z-score" if scale else ""
            panel.set_xlabel(f"{ACCURACY}{within}\n(permutation, block size 1{unit})")
    figure = get_root_figure(panels[0])
    if main is not None:
        (figure.suptitle if ax is None else panels[0].set_title)(escape_label(main))
    return figure


def _should_show_accuracy(forest: Ensemble) -> bool:
    if forest.vimp is not None and forest.vimp.kind == "breiman":
        return True
    is_requested = forest.vimp is not None or not forest.settings.breiman
    return is_requested and forest.has_inbag and bool(forest.oob_times.any())


def _get_accuracy_decrease(forest: Ensemble, local: bool) -> Vimp:
    stored = forest.vimp
    if stored is not None and stored.kind == "breiman" and (stored.local is not None or not local):
        return stored
    return compute_importance(forest, VimpMethod("breiman", "misclass", 1, local))


def _compute_gini_decrease(forest: Ensemble) -> pd.Series:
    if (metadata := forest.r_metadata) and metadata.gini is not None:
        return pd.Series(metadata.gini, forest.names, name=GINI, copy=True)
    if metadata and metadata.counts_all_rows:
        raise make_missing_component_error("each tree's in-bag rows", INBAG_HINT)
    weights = forest.settings.compute_class_weights(forest.class_counts)
    weights *= forest.class_counts.sum() / (weights @ forest.class_counts)  # To a mean of 1.
    gains = compute_gini_gains(forest.trees, len(forest.schema.names), weights)
    return pd.Series(gains / forest.ntree, forest.names, name=GINI)
