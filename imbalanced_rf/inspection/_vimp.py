"""Variable importance after the fit, and interactions between pairs of variables."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..ensemble._attributes import VimpMethod, compute_importance
from ..ensemble._base import Ensemble, Vimp
from ..ensemble._params import check_perf_type, resolve_importance_kind, validate_param
from ..ensemble._predict import check_subset, prepare_rows
from ..forest._forest import Fit, get_ensemble
from ..preprocessing import TableLike
from ..utils._messages import emit_warning
from ..utils._param_validation import Names, as_name_list, check_bool, check_choice, check_integer
from ._minimal_depth import compute_subtree_interactions

MAX_PAIRS = 50_000
_R_BLOCK_SIZE = 10


def vimp(
    fit: Fit,
    xvar_names: Names | None = None,
    importance: bool | str | None = None,
    block_size: int | None = None,
    joint: bool = False,
    newdata: TableLike | None = None,
    *,
    subset: ArrayLike | None = None,
    perf_type: str | None = None,
    n_jobs: int | None = None,
) -> Vimp:
    """Measure the increase in a forest's error when predictors are perturbed.

    Parameters
    ----------
    fit : Forest
    xvar_names : name or list of names, optional
        By default, all predictors.
    importance : {"permute", "anti", "random", True}, optional
        At a split on the predictor: take another row's branch (the default), the opposite one,
        or a random one. True is as in the fitting function.
    block_size : int, optional
        The number of trees that are scored together. By default 1, or R's 10 if `importance`
        names a kind.
    joint : bool
        Perturb the predictors together, and return one row.
    newdata : DataFrame, optional
        Rows with a response, to score in place of the out-of-bag rows. If they include training
        rows, the result is labelled "in sample".
    subset : boolean array or Series, optional
        Score these rows alone: of the training rows, or of `newdata`.
    perf_type : str, optional
        The error measure. The default is the fit's.
    n_jobs : int, optional

    Returns
    -------
    Vimp
        Its ``importance`` has a row for each predictor: ``all``, then each class.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> irf.vimp(fit, ["tsize", "pnodes"], joint=True).importance.index.tolist()
    ['joint']
    """
    forest = get_ensemble(fit, n_jobs)
    columns = resolve_columns(forest, xvar_names)
    targets: dict[Hashable, Sequence[int]] = {forest.schema.names[j]: (j,) for j in columns}
    if check_bool(joint, "joint"):
        targets = {"joint": columns}
    return _make_scorer(forest, importance, block_size, perf_type, newdata, subset)(targets)


def find_interaction(
    fit: Fit,
    xvar_names: Sequence[Hashable] | None = None,
    importance: bool | str | None = None,
    block_size: int | None = None,
    nvar: int | None = None,
    newdata: TableLike | None = None,
    *,
    method: Literal["vimp", "maxsubtree"] = "vimp",
    subset: ArrayLike | None = None,
    perf_type: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Compare the joint importance of each pair of predictors with the sum of their own.

    A difference far from zero, either way, suggests that the two interact.

    Parameters
    ----------
    fit, xvar_names, importance, block_size, newdata, subset, perf_type, n_jobs
        As in `vimp`.
    nvar : int, optional
        Pair only the `nvar` most important predictors. The limit is 50,000 pairs.
    method : {"vimp", "maxsubtree"}
        "maxsubtree" uses only the tree structure. It ranks by minimal depth, takes any number
        of pairs, and ignores `importance`, `block_size` and `perf_type`.

    Returns
    -------
    DataFrame
        A row for each pair, labelled ``"a:b"``, with the most important predictors first. The
        columns are R's: ``Var 1``, ``Var 2``, ``Paired``, ``Additive`` and ``Difference``.
        With "maxsubtree", the ``sub_order`` of `max_subtree`, in that order: a small value off
        the diagonal, in a row whose diagonal is small too, suggests an interaction.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> irf.find_interaction(fit, nvar=3).shape
    (3, 5)
    >>> irf.find_interaction(fit, nvar=4, method="maxsubtree").shape
    (4, 4)
    """
    forest = get_ensemble(fit, n_jobs)
    columns = resolve_columns(forest, xvar_names)
    count = len(columns) if nvar is None else min(len(columns), check_integer(nvar, "nvar", 2))
    if check_choice(method, "method", ["vimp", "maxsubtree"]) == "maxsubtree":
        if newdata is not None or subset is not None:
            raise ValueError('method="maxsubtree" uses no data, so leave out newdata and subset.')
        return compute_subtree_interactions(forest, columns, count)
    if count < 2:
        raise ValueError("An interaction takes two predictors, and there is only one to pair.")
    if (n_pairs := count * (count - 1) // 2) > MAX_PAIRS:
        raise ValueError(
            f"{count:,} predictors make {n_pairs:,} pairs, and there can be {MAX_PAIRS:,} at most. "
            "Select the predictors with xvar_names or nvar."
        )
    score = _make_scorer(forest, importance, block_size, perf_type, newdata, subset)

    singles = score({j: (j,) for j in columns})
    if singles.in_sample:
        emit_warning(
            "newdata includes training rows, so these values are in sample and optimistically "
            "biased. Leave out newdata to use the out-of-bag rows."
        )
    single = singles.importance.to_numpy()[:, 0]
    pairs = np.array(list(combinations(np.argsort(-single, kind="stable")[:count], 2)))
    column_pairs = np.array(columns)[pairs].tolist()
    first, second = single[pairs].T
    paired = score(dict(enumerate(column_pairs))).importance.to_numpy()[:, 0]
    names = forest.schema.names
    table = {"Var 1": first, "Var 2": second, "Paired": paired, "Additive": first + second}
    table["Difference"] = paired - table["Additive"]
    return pd.DataFrame(table, [f"{names[a]}:{names[b]}" for a, b in column_pairs])


def resolve_columns(forest: Ensemble, xvar_names: Names | None) -> list[int]:
    """Return the distinct column indices of `xvar_names`, or of all predictors for None."""
    if xvar_names is None:
        return list(range(len(forest.schema.names)))
    return list(dict.fromkeys(map(forest.schema.get_position, as_name_list(xvar_names))))


def _make_scorer(
    forest: Ensemble,
    importance: object,
    block_size: int | None,
    perf_type: str | None,
    newdata: TableLike | None,
    subset: ArrayLike | None,
) -> Callable[[dict[Hashable, Sequence[int]]], Vimp]:
    """Validate the options, and return a function from named column sets to their importance."""
    metric = validate_param("perf_type", perf_type or forest.settings.perf_type)
    check_perf_type(metric, forest.schema)
    breiman = forest.settings.breiman and importance is not None
    kind = resolve_importance_kind(True if importance is None else importance, metric, breiman)
    if kind is None:
        raise ValueError(f'importance={importance!r}: use True, "anti", "permute" or "random".')
    default_size = _R_BLOCK_SIZE if isinstance(importance, str) else 1
    size = validate_param("block_size", default_size if block_size is None else block_size)
    rows = prepare_rows(forest, newdata, "are left out")
    mask = None if subset is None else check_subset(subset, rows.design.index)
    if mask is not None and not mask.any():
        raise ValueError("subset is False for every row, which leaves none to score.")
    if newdata is not None and mask is not None:
        rows, mask = replace(rows, is_usable=rows.is_usable & mask), None
    design = None if newdata is None else rows.select_scorable()
    method = VimpMethod(kind, metric, size, subset=mask)
    return lambda targets: compute_importance(forest, method, targets, design)
