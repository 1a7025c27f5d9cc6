"""The performance of a model in subgroups of the rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd

from ..preprocessing import merge_label_variants
from ..utils._param_validation import check_fraction, check_integer
from ..utils._plotting import Panels
from ..utils._random import resolve_seed
from ..utils._summary import ReportTable, Summary, SummaryMixin
from ._bootstrap import select_metrics
from ._calibration import Histogram, get_calibration
from ._evaluation import IN_SAMPLE, TRAINING_NEWDATA, Evaluation, ScorableResult
from ._models import read_calibration_model, read_model
from ._performance import get_imbalanced_performance
from ._plot.subgroups import plot_subgroups
from ._ranking import Ranking, compute_ratio
from ._registry import METRICS
from ._report import (
    REPORT_SEED,
    ModelRecord,
    describe_evaluation,
    format_no_intervals,
    join_differences,
)
from ._scorer import DecisionThreshold
from ._subgroup_intervals import (
    can_resample,
    compute_differences,
    split_indices,
    split_with_variances,
)
from ._validation import Column, check_row_alignment, count_dimensions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING_LABEL = "(missing)"
_PERFORMANCE_METRICS, _CALIBRATION_METRICS = ["auc", "sens", "spec", "prec"], ["oe", "slope"]
_METRICS = [*_PERFORMANCE_METRICS, *_CALIBRATION_METRICS]
_BOUNDS = ["lower", "upper"]
_MAX_NUMERIC_LABELS = 20  # With more distinct values, a number or a date is a measurement.
_DEFAULT_LEVEL, _DEFAULT_SAMPLE_COUNT = 0.95, 2000


class _Rows(NamedTuple):
    """The records that the subgroups divide."""

    performance: Evaluation
    calibration: Evaluation  # The cross-validation of a calibrated fit, else `performance`.
    codes: np.ndarray  # (n_rows,): the subgroup of each row.
    threshold: DecisionThreshold


@dataclass(frozen=True, eq=False, repr=False)
class SubgroupPerformance(SummaryMixin):
    """The result of `get_subgroup_performance`.

    Attributes
    ----------
    table : DataFrame
        A row for each subgroup: its scored rows ``n`` and ``events``, which are not weighted, and
        ``auc``, ``sens``, ``spec``, ``prec``, ``oe`` (observed over expected events) and ``slope``.
    differences : DataFrame
        Each other subgroup's score minus that of `reference`, by subgroup and measure, with
        ``estimate``, the 95% limits ``lower`` and ``upper``, the two-sided ``pvalue``, and Holm's
        ``adjusted_pvalue`` for the whole table. It is computed on first use, as `confint` is.
    reference : label
        The largest subgroup, other than that of the missing labels.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
    >>> irf.get_subgroup_performance(fit, fit.xvar["tsize"] > 2).reference
    True
    """

    table: pd.DataFrame
    reference: Hashable
    _description: str
    _is_in_sample: bool
    _rows: _Rows | None  # None after unpickling.

    @property
    def differences(self) -> pd.DataFrame:
        return self._subtract_reference(self._estimates if self._is_in_sample else self.confint())

    def confint(
        self,
        parm: str | Sequence[str] | None = None,
        level: float = _DEFAULT_LEVEL,
        *,
        B: int = _DEFAULT_SAMPLE_COUNT,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Compute intervals for the model's performance on new rows of each subgroup.

        They are missing for a subgroup with fewer than two rows, or subjects, in either class.

        Parameters
        ----------
        parm, level, B
            As in `ImbalancedPerformance.confint`.
        seed : int, optional
            The default is fixed, so that the intervals are those of `plot` and `differences`.

        Returns
        -------
        DataFrame
            Indexed by subgroup and measure, with columns ``estimate``, ``lower`` and ``upper``.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> irf.get_subgroup_performance(fit, fit.xvar["tsize"] > 2).confint("auc", B=200).shape
        (2, 3)
        """
        labels = select_metrics(parm, _METRICS)
        options = check_fraction(level, "level"), check_integer(B, "B", min_value=2)
        if seed is None and options == (_DEFAULT_LEVEL, _DEFAULT_SAMPLE_COUNT):
            table = self._default_intervals
        else:
            seed = REPORT_SEED if seed is None else resolve_seed(seed)
            table = self._compute_intervals(*options, seed)
        starts = np.arange(0, len(table), len(_METRICS))
        return table.take(np.add.outer(starts, list(map(_METRICS.index, labels))).ravel())

    def plot(self, parm: str | Sequence[str] | None = None, ax: Panels | None = None) -> Figure:
        """Draw a forest plot: a panel for each measure, with each subgroup's 95% interval.

        Parameters
        ----------
        parm : str or list of str, optional
            The measures to draw; all six by default.
        ax : Axes or sequence of Axes, optional
            One for each measure. A single Axes without `parm` shows the AUC.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> len(irf.get_subgroup_performance(fit, fit.xvar["tsize"] > 2).plot("auc").axes)
        1
        """
        is_single = ax is not None and np.size(np.asarray(ax, dtype=object)) == 1
        labels = select_metrics("auc" if parm is None and is_single else parm, _METRICS)
        intervals, caption = self._get_available_intervals()
        return plot_subgroups(self.table, intervals, labels, self._reference_index, caption, ax)

    def __getstate__(self) -> dict[str, object]:
        """Store the default intervals, and drop the rows that they came from."""
        with suppress(ValueError):
            self.confint()
        return vars(self) | {"_rows": None}

    @property
    def _reference_index(self) -> int:
        return self.table.index.tolist().index(self.reference)

    @property
    def _estimates(self) -> pd.DataFrame:
        """The layout of `confint`, with missing bounds."""
        codes = np.divmod(np.arange(len(self.table) * len(_METRICS)), len(_METRICS))
        names = self.table.index.name, "measure"
        index = pd.MultiIndex([self.table.index, _METRICS], list(codes), names=names)
        values = self.table[_METRICS].to_numpy().ravel()
        return pd.DataFrame({"estimate": values, "lower": np.nan, "upper": np.nan}, index)

    @cached_property
    def _default_intervals(self) -> pd.DataFrame:
        return self._compute_intervals(_DEFAULT_LEVEL, _DEFAULT_SAMPLE_COUNT, REPORT_SEED)

    def _compute_intervals(self, level: float, n_samples: int, seed: int) -> pd.DataFrame:
        if self._rows is None:
            raise ValueError(
                "A pickled result does not hold the rows that these intervals need. Compute it "
                "again with get_subgroup_performance."
            )
        performance, calibration, codes, threshold = self._rows
        performance.check_intervals()
        records = split_with_variances(performance, codes, threshold, seed)
        if calibration is not performance:
            records = records[0], split_with_variances(calibration, codes, threshold, seed)[1]
        bounds = np.full((len(self.table), len(_METRICS), 2), np.nan)
        for i, (scored, calibrated) in enumerate(zip(*records, strict=True)):
            if can_resample(scored) and can_resample(calibrated):
                rates = get_imbalanced_performance(ModelRecord(scored))
                assert rates is not None
                risks = get_calibration(ModelRecord(calibrated))
                tables = [
                    r.confint(level=level, B=n_samples, seed=seed + i) for r in (rates, risks)
                ]
                bounds[i] = pd.concat(tables).loc[_METRICS, _BOUNDS]
        return self._estimates.assign(lower=bounds[..., 0].ravel(), upper=bounds[..., 1].ravel())

    def _get_available_intervals(self) -> tuple[pd.DataFrame, str]:
        """Return the default intervals, or else missing bounds, and the caption that says so."""
        caption = f"Performance by {self.table.index.name}. {self._description}"
        try:
            return self.confint(), caption
        except ValueError as error:
            return self._estimates, caption + format_no_intervals(error)

    def _subtract_reference(self, intervals: pd.DataFrame) -> pd.DataFrame:
        values = intervals.to_numpy().reshape(len(self.table), len(_METRICS), -1)
        is_other = np.arange(len(values)) != self._reference_index
        table = compute_differences(values[is_other], values[~is_other], _DEFAULT_LEVEL)
        return table.set_axis(intervals.index[is_other.repeat(len(_METRICS))])

    def _make_summary(self) -> Summary:
        notes = [
            self._description,
            "oe is observed over expected events; oe and slope should be 1.",
        ]
        if not self._is_in_sample:
            notes.append(
                "Small subgroups differ by chance: see confint(), plot(), and differences from "
                f"the largest subgroup, {self.reference}."
            )
        return Summary("Performance by subgroup", tables=[("", self.table)], notes=notes)

    def _make_table(self) -> ReportTable:
        intervals, caption = self._get_available_intervals()
        differences = self._subtract_reference(intervals).drop(columns="pvalue")
        counts = self.table[["n", "events"]].to_numpy().repeat(len(_METRICS), axis=0)
        frame = pd.concat(
            [pd.DataFrame(counts, intervals.index, ["Rows", "Events"]), intervals], axis=1
        )
        frame = join_differences(frame, differences).rename_axis([self.table.index.name, "Measure"])
        caption += f" Differences are from subgroup {self.reference}"
        has_tests = "adjusted_pvalue" in frame
        return ReportTable(caption + has_tests * ", with Holm-adjusted p-values" + ".", frame)


def get_subgroup_performance(
    obj: ScorableResult,
    by: Hashable | Column,
    *,
    groups: Column | None = None,
    weights: Column | None = None,
) -> SubgroupPerformance:
    """Score one model in each subgroup of the rows, for its own event and at its own threshold.

    Parameters
    ----------
    obj : Forest, Prediction or CrossValidation
    by : name or array-like
        A predictor's name, or a label for each row. For a fit or a cross-validation, the labels
        may be for all the rows of the data, or for those that the fit kept. Rows without a label
        form the subgroup "(missing)". Bin a measurement first, as with ``pd.cut``.
    groups, weights : array-like, optional
        As in `get_calibration`. The defaults are the model's.

    Returns
    -------
    SubgroupPerformance
        With ``table``, ``differences``, ``confint()`` and ``plot()``. A score that is undefined in
        a subgroup, such as the AUC without events, is missing.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast()
    >>> fit = irf.imbalanced("status ~ .", breast, ntree=50)
    >>> irf.get_subgroup_performance(fit, breast["tsize"] > 2).table.columns.tolist()
    ['n', 'events', 'auc', 'sens', 'spec', 'prec', 'oe', 'slope']
    """
    if not isinstance(obj, ScorableResult):
        raise TypeError(
            f"obj must be a fit, a prediction or a cross-validation, not {type(obj).__name__}."
        )
    codes, labels = _read_subgroups(obj, by)
    performance = read_model(obj, None, groups, weights, None)
    threshold = performance.model_threshold
    assert threshold and performance.threshold
    # A subgroup must not derive a threshold from its own prevalence.
    performance = replace(
        performance, threshold=performance.threshold._replace(value=threshold.value)
    )
    calibration = performance
    if performance.is_fitted_to_rows:
        calibration = read_calibration_model(obj, None, groups, weights, None)
    subsets = split_indices(codes, len(labels))
    scores = [_score_subgroup(performance.take_rows(i), calibration.take_rows(i)) for i in subsets]
    table = pd.DataFrame(scores, labels)
    reference = labels.tolist()[int(np.where(labels == MISSING_LABEL, 0, table["n"] + 1).argmax())]
    description = describe_evaluation(performance, threshold)
    if calibration.source != performance.source:
        description += " Calibration is cross-validated, as these rows calibrated the model."
    is_in_sample = performance.source in (IN_SAMPLE, TRAINING_NEWDATA)
    rows = _Rows(performance, calibration, codes, threshold)
    return SubgroupPerformance(table, reference, description, is_in_sample, rows)


def _read_subgroups(obj: ScorableResult, by: Hashable | Column) -> tuple[np.ndarray, pd.Index]:
    """Validate `by`, and return each row's subgroup code and the sorted labels."""
    evaluation = obj._to_evaluation()
    if not pd.api.types.is_list_like(by):
        values = obj._decode_predictor(cast(Hashable, by))
    elif count_dimensions(by) != 1:
        raise ValueError("by must be a predictor's name, or a vector with one label for each row.")
    elif evaluation.align_rows:
        values = pd.Series(evaluation.align_rows(by, "by"))
    else:
        check_row_alignment(pd.Series(evaluation.y_true, evaluation.index), by, "by")
        values = pd.Series(by)
    is_factor = isinstance(values.dtype, pd.CategoricalDtype)
    codes, unique = pd.factorize(
        values if is_factor else merge_label_variants(values, "by"), sort=True
    )
    name = getattr(by, "name", None) if pd.api.types.is_list_like(by) else by
    labels = pd.Index(unique.tolist(), tupleize_cols=False)
    is_measurement = not is_factor and labels.dtype.kind in "iufmM"
    if len(labels) > max(_MAX_NUMERIC_LABELS, 0 if is_measurement else len(values) / 2):
        hint = "Bin it first, as in by=pd.qcut(values, 4), or pass codes as a categorical."
        raise ValueError(
            f"by has {len(labels):,} distinct values in {len(values):,} rows, which is too many "
            f"for subgroups. {hint if is_measurement else 'Merge them into fewer labels.'}"
        )
    if (codes < 0).any():
        labels = labels.astype(object).append(pd.Index([MISSING_LABEL])).unique()
        codes = np.where(codes < 0, labels.get_loc(MISSING_LABEL), codes)
    return codes, labels.rename("subgroup" if name in (None, "", "measure") else name)


def _score_subgroup(performance: Evaluation, calibration: Evaluation) -> dict[str, float]:
    y_true, ranked = performance.y_true[~np.isnan(performance.max_proba)], performance.ranked
    threshold = performance.model_threshold
    assert threshold
    rates = ranked.compute_count_metrics(threshold, _PERFORMANCE_METRICS[1:])
    oe, slope = calibration.ranked.score_pooled(_compute_oe_and_slope)
    scores = {
        "auc": ranked.score_like(METRICS["auc"], METRICS["auc"].compute),
        **rates,
        "oe": oe,
        "slope": slope,
    }
    counts = {"n": len(y_true), "events": int((y_true == performance.positive_class).sum())}
    return counts | {label: float(value) for label, value in scores.items()}


def _compute_oe_and_slope(ranking: Ranking) -> np.ndarray:
    expected = sum(side.sum_weighted(side.scores) for side in (ranking.positive, ranking.negative))
    slope = (
        Histogram.from_ranking(ranking).fit_logistic()[1] if ranking.has_both_classes else np.nan
    )
    return np.array([compute_ratio(ranking.positive.total_weight, expected), slope])
