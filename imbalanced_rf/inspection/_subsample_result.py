"""The result of `subsample`: confidence intervals for importance, and their plot."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..ensemble._base import Vimp
from ..ensemble._oob_metrics import ERROR_NAMES
from ..forest._forest import Forest
from ..utils._messages import format_list, suggest_name
from ..utils._param_validation import (
    Names,
    as_name_list,
    check_bool,
    check_choice,
    check_fraction,
    check_integer,
)
from ..utils._plotting import (
    ACCENT_COLOR,
    MAIN_COLOR,
    REFERENCE_STYLE,
    add_legend,
    compute_chart_height,
    escape_label,
    prepare_axes,
    set_row_labels,
)
from ..utils._summary import ReportTable, Summary, SummaryMixin, format_caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROWS_SHOWN = 10
_UNTESTED_COLOR, _ERROR_COLOR = "0.55", "0.15"  # Grays, because color encodes a test result.


@dataclass(frozen=True)
class Estimand:
    """What the rows of an interval table estimate, which determines the rows that can be tested.

    The predictors come first, then any row ``joint``, then any row ``err``. Rows are identified
    by index, because a predictor may have either name.
    """

    description: str
    kind: str
    n_predictors: int
    is_error: np.ndarray  # True for the row ``err``.

    @property
    def is_zero_under_null(self) -> bool:
        """Whether a predictor that is unrelated to the outcome has an importance of about zero."""
        return self.kind == "permute"

    def rank_rows(self, values: np.ndarray, rows: np.ndarray, max_count: int) -> np.ndarray:
        """Select from `rows` the top `max_count` predictors, then ``joint`` and ``err``."""
        predictors = rows[rows < self.n_predictors]
        top = predictors[np.argsort(-values[predictors], kind="stable")[:max_count]]
        return np.concatenate([top, rows[rows >= self.n_predictors]])


@dataclass(frozen=True, eq=False, repr=False)
class Intervals(SummaryMixin):
    """The three kinds of interval of Ishwaran and Lu (2019), as `extract_subsample` gives them.

    Each table has a row for each predictor, with ``lower``, the centre, ``upper``, a one-sided
    ``pvalue``, and ``signif``: whether the interval lies above zero, which is when ``pvalue`` is
    below alpha / 2. Both are missing where zero is not the null value: for anti and random
    importance, which are positive for noise too, and in the row ``err``. They are also missing for
    a nonzero value whose replicates never vary.

    Attributes
    ----------
    var_sel_z, se_z : DataFrame, Series
        Normal intervals, and their standard errors from the variance of the replicates. All
        three kinds are 1 / sqrt(1 - subratio) times as wide as R's, as subsamples share rows.
    var_jk_sel_z, se_jk_z : DataFrame, Series
        The same by the delete-d jackknife, which also counts the replicates' bias.
    var_sel : DataFrame
        Intervals from the quantiles of the replicates about their mean.
    ci_z, ci_jk_z, ci : DataFrame
        For each of the three, five rows: the lower limit, the quartiles and the upper limit.
    vmp, vmp_s : Series, DataFrame
        The importance on all the data, and a column for each replicate.
    alpha : float
    description : str
        What the intervals are for.
    """

    var_sel_z: pd.DataFrame
    se_z: pd.Series
    ci_z: pd.DataFrame
    var_jk_sel_z: pd.DataFrame
    se_jk_z: pd.Series
    ci_jk_z: pd.DataFrame
    var_sel: pd.DataFrame
    ci: pd.DataFrame
    vmp: pd.Series
    vmp_s: pd.DataFrame
    alpha: float
    estimand: Estimand

    @property
    def description(self) -> str:
        return self.estimand.description

    @property
    def level(self) -> str:
        return f"{100 * (1 - self.alpha):.10g}%"

    def _make_summary(self) -> Summary:
        estimand, n_rows = self.estimand, len(self.vmp)
        top = estimand.rank_rows(self.vmp.to_numpy(), np.arange(n_rows), _MAX_ROWS_SHOWN)
        n_predictors = estimand.n_predictors
        suffix = f": top {_MAX_ROWS_SHOWN} of {n_predictors:,}" if len(top) < n_rows else ""
        tables = [
            (f"Normal (var_sel_z){suffix}", self.var_sel_z.iloc[top]),
            (f"Jackknife (var_jk_sel_z){suffix}", self.var_jk_sel_z.iloc[top]),
            (f"Nonparametric (var_sel){suffix}", self.var_sel.iloc[top]),
        ]
        notes = []
        if self.var_sel_z["pvalue"].notna().any():
            notes.append(f"pvalue is one-sided, so signif is True below {self.alpha / 2:.10g}.")
        missing = self.var_sel_z["pvalue"].isna().to_numpy() & ~estimand.is_error
        if missing.any() and estimand.is_zero_under_null:
            notes.append("A row whose replicates never vary has no pvalue. Raise subratio or B.")
        elif missing.any():
            notes.append(
                f"There is no pvalue or signif, as noise too has a positive {estimand.kind} "
                'importance. For a test, use subsample(fit, importance="permute").'
            )
        if estimand.is_error.any():
            notes.append("The last row, err, is the out-of-bag error. It is not tested.")
        quantity = "the out-of-bag error" if estimand.is_error.all() else "importance"
        title = f"{self.level} intervals for {quantity} ({self.description})"
        return Summary(title, [("Subsamples", f"{self.vmp_s.shape[1]:,}")], tables, notes)

    def _make_table(self) -> ReportTable:
        n_rows, summary = len(self.vmp), self._make_summary()
        table = self.var_sel_z.rename(columns={"mean": "estimate"}).rename_axis("Predictor")
        frame = table[["estimate", "lower", "upper"]]
        fields = [*summary.fields, ("Intervals", "normal")]
        if table["pvalue"].notna().any():
            frame = frame.assign(pvalue=table["pvalue"].to_numpy())
            fields.append(("P-values", "one-sided and unadjusted"))
        order = self.estimand.rank_rows(self.vmp.to_numpy(), np.arange(n_rows), n_rows)
        return ReportTable(format_caption(summary.title, fields), frame.iloc[order], 1 - self.alpha)


def compute_intervals(
    vimp: pd.Series, replicates: np.ndarray, subratio: float, alpha: float, estimand: Estimand
) -> Intervals:
    """Compute the intervals from `replicates`, of shape (B, rows). Missing values are ignored."""
    from scipy.special import ndtr

    names, estimate = vimp.index, vimp.to_numpy()
    probabilities = np.array([alpha / 2, 0.25, 0.5, 0.75, 1 - alpha / 2])
    labels = pd.Index([f"{100 * probability:.10g}%" for probability in probabilities])
    # 1 - subratio is the finite-population correction. The double bootstrap needs no scaling.
    variance_scale = 1 if subratio == 1 else subratio / (1 - subratio)
    deviations = pd.DataFrame(math.sqrt(variance_scale) * (replicates - estimate))
    testable = estimand.is_zero_under_null & ~estimand.is_error
    # Constant replicates give no information on the sampling variance of a nonzero estimate.
    testable &= (deviations.max() > deviations.min()).to_numpy() | (estimate == 0)

    def make_tables(limits: np.ndarray, center_name: str, pvalue: np.ndarray) -> list[pd.DataFrame]:
        tested, above = testable & ~np.isnan(limits[0]), limits[0] > 0
        columns = {"lower": limits[0], center_name: limits[2], "upper": limits[4]}
        columns["pvalue"] = np.where(tested, pvalue, np.nan)
        columns["signif"] = above if tested.all() else pd.arrays.BooleanArray(above, ~tested)
        return [pd.DataFrame(columns, names), pd.DataFrame(limits, labels, names)]

    def make_normal_tables(se: np.ndarray) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
        tail, quartile = map(NormalDist().inv_cdf, (alpha / 2, 0.25))
        limits = estimate + np.outer([tail, quartile, 0, -quartile, -tail], se)
        with np.errstate(divide="ignore", invalid="ignore"):
            # An unused predictor has estimate 0 and standard error 0: no evidence of an effect.
            pvalue = np.where((estimate == 0) & (se == 0), 1, ndtr(-estimate / se))
        table, ci = make_tables(limits, "mean", pvalue)
        return table, pd.Series(se, names), ci

    # Expected importance depends on the sample size, so the replicates are centered on their mean.
    centered = deviations - deviations.mean()
    quantiles = centered.quantile(probabilities[::-1]).to_numpy(copy=True)
    quantiles[[4, 0]] = _find_tail_values(centered.to_numpy(), alpha / 2)
    pvalue = ((centered >= estimate).sum() / centered.count()).to_numpy()
    var_sel, ci = make_tables(estimate - quantiles, "median", pvalue)
    normal = make_normal_tables(deviations.std().to_numpy())
    jackknife = make_normal_tables(np.sqrt((deviations**2).mean().to_numpy()))
    vmp_s = pd.DataFrame(replicates.T, names, pd.RangeIndex(1, len(replicates) + 1), copy=True)
    return Intervals(*normal, *jackknife, var_sel, ci, vimp, vmp_s, alpha, estimand)


def _find_tail_values(values: np.ndarray, fraction: float) -> np.ndarray:
    """Find each column's order statistics at which the lower and upper tails reach `fraction`.

    Without interpolation, a number exceeds the upper one exactly when less than `fraction` of the
    column is at least that number. This keeps an interval consistent with its p-value.
    """
    n_valid = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    n_tail = (np.arange(1, len(values))[:, None] / n_valid < fraction).sum(axis=0)
    return np.take_along_axis(np.sort(values, axis=0), np.array([n_tail, n_valid - 1 - n_tail]), 0)


@dataclass(frozen=True, eq=False, repr=False)
class Subsample(SummaryMixin):
    """Importance on all the data and on each subsample. `extract_subsample` gives the intervals.

    Attributes
    ----------
    rf : Forest or None
        The fit. A pickle leaves it out, as it holds the training rows.
    vimp : Vimp
        The importance on all the data, with any rows ``joint`` and ``err`` at the end.
    replicates : ndarray, shape (B, rows, columns)
        The same table for each subsample.
    subratio : float
    joint, performance : bool
        Whether there is a row ``joint``, and a row ``err``.
    """

    rf: Forest | None
    vimp: Vimp
    replicates: np.ndarray
    subratio: float
    joint: bool
    performance: bool
    _call: str

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"rf": None}

    def plot(self, **options: object) -> Axes:
        """Draw the intervals, as `plot_subsample` does."""
        draw: Callable[..., Axes] = plot_subsample  # It validates the options.
        return draw(self, **options)

    def _make_summary(self) -> Summary:
        summary = extract_subsample(self)._make_summary()
        size = "all, as a bootstrap sample" if self.subratio == 1 else f"{self.subratio:.4f}"
        fields = [("Forest", self._call), *summary.fields, ("Fraction of the data in each", size)]
        notes = [*summary.notes, "extract_subsample gives other levels and kinds of interval."]
        return replace(summary, fields=fields, tables=summary.tables[:1], notes=notes)

    def _make_table(self) -> ReportTable:
        return extract_subsample(self)._make_table()


def extract_subsample(
    obj: Subsample, alpha: float = 0.05, target: Hashable | None = None, raw: bool = False
) -> Intervals:
    """Turn the replicates from `subsample` into confidence intervals.

    Parameters
    ----------
    obj : Subsample
    alpha : float
        The intervals have level 1 - alpha.
    target : label, optional
        A class, for the importance within it. By default, the overall importance.
    raw : bool
        Ignored: the result always holds the replicates and quartiles that it adds in R.

    Returns
    -------
    Intervals
        Its tables are ``var_sel_z`` (normal), ``var_jk_sel_z`` (jackknife) and ``var_sel``
        (nonparametric). Anti and random importance, and the row ``err``, have missing values in
        ``pvalue`` and ``signif``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, importance=True)
    >>> irf.extract_subsample(irf.subsample(fit, B=10)).var_sel_z.columns.tolist()
    ['lower', 'mean', 'upper', 'pvalue', 'signif']
    """
    if not isinstance(obj, Subsample):
        raise TypeError(f"obj must be the result of subsample(fit), not {type(obj).__name__}.")
    check_bool(raw, "raw")
    targets = [None, *obj.vimp.importance.columns[1:]]
    column = targets.index(check_choice(target, "target", targets))
    vimp, replicates = obj.vimp.importance.iloc[:, column], obj.replicates[:, :, column]
    is_error = np.arange(len(vimp)) >= len(vimp) - obj.performance
    description = ERROR_NAMES[obj.vimp.measure] if is_error.all() else obj.vimp.description
    description += f", class {targets[column]}" if column else ""
    n_predictors = len(vimp) - obj.joint - obj.performance
    estimand = Estimand(description, obj.vimp.kind, n_predictors, is_error)
    alpha = check_fraction(alpha, "alpha")
    return compute_intervals(vimp, replicates, obj.subratio, alpha, estimand)


def plot_subsample(
    x: Subsample,
    alpha: float = 0.01,
    xvar_names: Names | None = None,
    normal: bool = True,
    jknife: bool = False,
    target: Hashable | None = None,
    pmax: int = 75,
    main: str | None = None,
    sorted: bool = True,
    cex_axis: float = 1,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the confidence intervals from `subsample`, marking those that lie above zero.

    A line spans each interval, and a bar its interquartile range. Any rows ``joint`` and ``err``
    are drawn below the predictors. Anti and random importance are gray and unmarked, because they
    are positive for noise too.

    Parameters
    ----------
    x : Subsample
    alpha : float
        The intervals have level 1 - alpha.
    xvar_names : name or list of names, optional
        The rows to show. By default, the `pmax` most important predictors, ``joint`` and ``err``.
    normal, jknife : bool
        Draw normal intervals, with the jackknife's standard errors if `jknife` is set, or
        else the nonparametric ones.
    target : label, optional
        A class, for the importance within it.
    pmax : int
    main : str, optional
        A title.
    sorted : bool
        Put the most important first.
    cex_axis : float
        It scales the size of the names and numbers on the axes.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, importance=True)
    >>> ax = irf.plot_subsample(irf.subsample(fit, B=10), alpha=0.05, pmax=10)
    """
    intervals = extract_subsample(x, alpha, target)
    if not (isinstance(cex_axis, Real) and 0 < cex_axis < np.inf):
        raise ValueError(f"cex_axis must be a number above 0, not {cex_axis!r}.")
    kind, table = "normal", intervals.ci_z
    if not check_bool(normal, "normal"):
        kind, table = "nonparametric", intervals.ci
    elif check_bool(jknife, "jknife"):
        kind, table = "jackknife", intervals.ci_jk_z
    rows, estimand = _find_named_rows(intervals.vmp.index, xvar_names), intervals.estimand
    top = estimand.rank_rows(intervals.vmp.to_numpy(), rows, check_integer(pmax, "pmax", 1))
    top = top if check_bool(sorted, "sorted") else np.sort(top)
    limits, is_error = table.to_numpy()[:, top], estimand.is_error[top]

    ax = prepare_axes(ax, (6.4, compute_chart_height(len(top))))
    tested, above = intervals.var_sel_z["signif"].notna().to_numpy()[top], limits[0] > 0
    reason = "no spread" if estimand.is_zero_under_null else "noise too lies above zero"
    for mask, color, label in (
        (tested & above, ACCENT_COLOR, "Above zero"),
        (tested & ~above, MAIN_COLOR, "Not above zero"),
        (~tested & ~is_error, _UNTESTED_COLOR, f"Not tested: {reason}"),
        (is_error, _ERROR_COLOR, "Out-of-bag error"),
    ):
        if mask.any():
            y, (lower, q1, center, q3, upper) = np.flatnonzero(mask), limits[:, mask]
            ax.hlines(y, lower, upper, color, linewidth=1)
            ax.hlines(y, q1, q3, color, linewidth=5, label=label)
            ax.plot(center, y, "o", color=color, markerfacecolor="white", markersize=4)
    n_shown, n_requested = (int((indices < estimand.n_predictors).sum()) for indices in (top, rows))
    set_row_labels(ax, table.columns[top], n_shown, n_requested)
    if 0 < n_shown < len(top):
        ax.axhline(n_shown - 0.5, **REFERENCE_STYLE)
    ax.tick_params(labelsize=cex_axis * float(ax.get_yticklabels()[0].get_fontsize()))
    label = "Importance"
    if is_error.any():
        label = "Error" if is_error.all() else "Importance and error"
    label += f", with {intervals.level} {kind} intervals\n({escape_label(intervals.description)})"
    ax.set_xlabel(f"{label}\nLines span the intervals, and bars their middle half")
    if main is not None:
        ax.set_title(escape_label(main), loc="left")
    add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=4)
    return ax


def _find_named_rows(index: pd.Index, xvar_names: Names | None) -> np.ndarray:
    if xvar_names is None:
        return np.arange(len(index))
    names = as_name_list(xvar_names)
    if unknown := [name for name in names if name not in index]:
        hint = suggest_name(unknown[0], index)
        raise ValueError(f"There is no interval for {format_list(unknown)} in xvar_names.{hint}")
    return np.flatnonzero(index.isin(names))
