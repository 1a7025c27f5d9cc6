"""Minimal depth: the depth of each predictor's first split (Ishwaran et al. 2010)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..ensemble._attributes import make_tree_frame
from ..ensemble._base import Ensemble
from ..forest._forest import Fit, get_ensemble
from ..tree import Depths, compute_depths
from ..utils._param_validation import check_bool, check_integer
from ..utils._plotting import (
    MAIN_COLOR,
    add_legend,
    compute_chart_height,
    prepare_axes,
    set_row_labels,
)
from ..utils._resources import check_memory
from ..utils._summary import ReportTable, Summary, SummaryMixin

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ORDER = 1000


@dataclass(frozen=True, eq=False, repr=False)
class MaxSubtree(SummaryMixin):
    """The minimal depths of a forest's predictors, under R's names.

    Attributes
    ----------
    order : DataFrame
        A row for each predictor. Column 1 is the mean minimal depth, column 2 the mean depth of
        the second maximal subtree, and so on. With ``max_order=0``, each tree's minimal depth.
    count : Series
        The mean number of maximal subtrees for every two leaves.
    nodes_at_depth : DataFrame
        The splits at each depth from 1, with a column for each tree.
    sub_order : DataFrame or None
        The depth of a column's predictor within the maximal subtrees of the row's, from 0 to 1.
        Small values suggest an interaction. The diagonal has the depth from the root.
    threshold, threshold_1se, second_order_threshold : float
        The mean minimal depth if splits chose predictors at random; that plus its standard
        deviation over the square root of the sample size; and the same mean for the second depth.
    topvars, topvars_1se : list
        The predictors whose minimal depth is at most the threshold, as in R. Continuous
        noise is often among them, so use `subsample` for a test, or `select_variables`.
    percentile : Series
        For each predictor, the probability of a smaller depth under random splits, as in R.
    density : Series
        The distribution of the minimal depth under random splits.
    """

    order: pd.DataFrame
    count: pd.Series
    nodes_at_depth: pd.DataFrame
    sub_order: pd.DataFrame | None
    threshold: float
    threshold_1se: float
    topvars: list[Hashable]
    topvars_1se: list[Hashable]
    percentile: pd.Series
    density: pd.Series
    second_order_threshold: float
    _depth: pd.Series

    def plot(self, ax: Axes | None = None, n_var: int = 30) -> Axes:
        """Draw the `n_var` predictors nearest the root against the threshold, and return the Axes.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> ax = irf.max_subtree(irf.rfsrc("status ~ .", irf.load_breast(), ntree=50)).plot()
        """
        shown = self._depth.sort_values(kind="stable").head(check_integer(n_var, "n_var", 1))
        ax = prepare_axes(ax, size=(6.0, compute_chart_height(len(shown))))
        positions, depths = np.arange(len(shown)), shown.to_numpy()
        ax.hlines(positions, 0, depths, MAIN_COLOR, linewidth=1, alpha=0.4)
        ax.scatter(depths, positions, 25, MAIN_COLOR, zorder=3)
        set_row_labels(ax, shown.index, len(shown), len(self._depth))
        label = f"Threshold, {self.threshold:.2f} (not a test)"
        ax.axvline(self.threshold, c="black", ls="--", lw=1, label=label)
        ax.set_xlabel("Mean minimal depth (smaller is nearer the root)")
        add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        return ax

    def _make_summary(self) -> Summary:
        table = pd.DataFrame({"depth": self._depth})
        if self.order.columns.name == "order" and self.order.shape[1] > 1:
            table["second order"] = self.order[2]
        table["count"], table["percentile"] = self.count, self.percentile
        fields = [
            ("Number of trees", f"{self.nodes_at_depth.shape[1]:,}"),
            ("Threshold", f"{self.threshold:.4f}"),
            ("At or below it (topvars)", f"{len(self.topvars):,} of {len(table):,}"),
        ]
        note = (
            "A smaller depth is nearer the root. The threshold is the mean depth under random "
            "splits, and is no test: continuous predictors without signal often lie below it. "
            "For a test, use subsample(fit)."
        )
        ranked = table.sort_values("depth", kind="stable")
        return Summary("Minimal depth", fields, [("", ranked)], [note])

    def _make_table(self) -> ReportTable:
        headers = {
            "depth": "Minimal depth",
            "second order": "Second-order depth",
            "count": "Maximal subtrees per two leaves",
            "percentile": "Percentile under random splits",
        }
        return self._make_summary().to_report_table("Predictor", headers)


def max_subtree(
    fit: Fit, max_order: int = 2, sub_order: bool = False, conservative: bool = False
) -> MaxSubtree:
    """Rank predictors by how near the root they first split, as R's ``max.subtree`` does.

    A predictor's maximal subtrees are those rooted at a split on it with no other such split
    above. The root has depth 0, and a predictor that a tree does not use gets the depth of that
    tree's deepest leaf. Trees without a split are excluded.

    Parameters
    ----------
    fit : Forest
    max_order : int
        How many maximal subtrees to give the depths of. 0 gives each tree's minimal depths.
    sub_order : bool
        Also give each predictor's depth within the maximal subtrees of each other.
    conservative : bool
        Take the threshold from a tree of average shape, in place of averaging over the trees.
        It has no effect with ``max_order=0``.

    Returns
    -------
    MaxSubtree
        It prints, and has R's components, such as ``order``, ``threshold`` and ``topvars``, and
        a ``plot`` method.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.rfsrc("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> depths = irf.max_subtree(fit)
    >>> depths.order.shape, bool((depths.order.loc[depths.topvars, 1] <= depths.threshold).all())
    ((32, 2), True)
    """
    forest = get_ensemble(fit)
    names, n_orders = forest.names, check_integer(max_order, "max_order", 0, MAX_ORDER)
    pair_columns = range(len(names) if check_bool(sub_order, "sub_order") else 0)
    depths = _find_depths(forest, max(n_orders, 1), pair_columns)
    heights, has_split = depths.heights, depths.heights > 0
    means = depths.orders / has_split.sum()
    levels = np.arange(depths.n_splits.shape[1])
    n_splits = np.where((levels <= heights[:, None]) & has_split[:, None], depths.n_splits, np.nan)

    if check_bool(conservative, "conservative") and n_orders:
        height = max(1, int(heights.mean()))
        null_splits = np.nanmean(n_splits, axis=0)[None, : height + 1]
        null_heights, observed = np.array([height]), np.rint(means.T[:1]).astype(np.intp)
    else:
        depths.n_splits[:, 0] = 1  # Here R counts a tree without a split as having one.
        null_splits, null_heights = depths.n_splits, heights.clip(1)
        observed = depths.minimal[has_split]
    density, threshold, std, second_threshold = _compute_null(null_splits, null_heights, len(names))
    cdf = np.cumsum(density)
    # The probability of a smaller depth. R gives depth 0 the value of depth 1.
    percentile = np.append(cdf[0], cdf).take(observed, mode="clip").mean(axis=0)
    if n_orders:
        order = pd.DataFrame(means, names, pd.RangeIndex(1, n_orders + 1, name="order"))
    else:
        order = make_tree_frame(np.where(has_split[:, None], depths.minimal, np.nan), names)
    threshold_1se = float(threshold + std / np.sqrt(forest.n))
    return MaxSubtree(
        order=order,
        count=pd.Series(depths.counts / has_split.sum(), names, name="count"),
        nodes_at_depth=make_tree_frame(n_splits[:, 1:], pd.Index(levels[1:], name="depth")),
        sub_order=_make_sub_order(depths, names, pair_columns) if pair_columns else None,
        threshold=threshold,
        threshold_1se=threshold_1se,
        topvars=names[means[:, 0] <= threshold].tolist(),
        topvars_1se=names[means[:, 0] <= threshold_1se].tolist(),
        percentile=pd.Series(percentile, names, name="percentile"),
        density=pd.Series(density, name="density").rename_axis("depth"),
        second_order_threshold=second_threshold,
        _depth=pd.Series(means[:, 0], names),
    )


def compute_subtree_interactions(forest: Ensemble, columns: list[int], count: int) -> pd.DataFrame:
    """Compute ``sub_order`` for the `count` of `columns` nearest the root, in order of depth."""
    relative_depths = _compute_relative_depths(_find_depths(forest, 1, ()), columns)
    selected = np.array(columns)[np.argsort(relative_depths, kind="stable")[:count]].tolist()
    return _make_sub_order(_find_depths(forest, 1, selected), forest.names, selected)


def _find_depths(forest: Ensemble, n_orders: int, pair_columns: Sequence[int]) -> Depths:
    n_columns, n_pairs = len(forest.schema.names), len(pair_columns) ** 2
    check_memory(
        24 * (n_pairs + n_columns * (forest.ntree + n_orders)),
        f"Finding the depths of {n_columns:,} predictors and {n_pairs:,} pairs",
        'Use fewer trees, or for pairs find_interaction(method="maxsubtree") with nvar.',
    )
    depths = compute_depths(forest.trees, n_columns, n_orders, np.array(pair_columns, np.intp))
    if not depths.heights.any():
        raise ValueError("No tree has a split, so there are no depths. Lower nodesize.")
    return depths


def _compute_relative_depths(depths: Depths, columns: Sequence[int]) -> np.ndarray:
    """Average each column's minimal depth, divided by the tree's height, over trees that split."""
    trees = depths.heights > 0
    return (depths.minimal.take(columns, axis=1)[trees] / depths.heights[trees, None]).mean(axis=0)


def _make_sub_order(depths: Depths, names: pd.Index, columns: Sequence[int]) -> pd.DataFrame:
    table = 1 - depths.pair_closeness / np.count_nonzero(depths.heights)
    np.fill_diagonal(table, _compute_relative_depths(depths, columns))
    return pd.DataFrame(table, names[list(columns)], names[list(columns)])


def _compute_null(
    n_splits: np.ndarray, heights: np.ndarray, n_columns: int
) -> tuple[np.ndarray, float, float, float]:
    """Compute the distribution of minimal depth if each split picks its predictor uniformly.

    `n_splits` has shape (trees, depths). The probability of no split goes to the tree's height.
    Returns the density, mean and standard deviation, and the mean of the second depth that splits
    on the predictor, each averaged over the trees.
    """
    depths = np.arange(n_splits.shape[1])
    in_tree = depths < heights[:, None]
    p_unused_at = (1 - 1 / n_columns) ** n_splits
    p_unused_through = np.cumprod(p_unused_at, axis=1)
    survival = p_unused_through * in_tree
    density = -np.diff(survival, axis=1, prepend=1)
    means = survival.sum(axis=1)
    stds = np.sqrt((density * (depths - means[:, None]) ** 2).sum(axis=1))
    # The probabilities that exactly one depth so far, and that none, splits on the predictor.
    p_once, p_never, second_mean = np.zeros(len(means)), np.ones(len(means)), 0.0
    for depth in depths:
        p_once = p_once * p_unused_at[:, depth] + p_never - p_unused_through[:, depth]
        p_never = p_unused_through[:, depth]
        second_mean += ((p_once + p_never) * in_tree[:, depth]).mean()
    return density.mean(axis=0), float(means.mean()), float(stds.mean()), float(second_mean)
