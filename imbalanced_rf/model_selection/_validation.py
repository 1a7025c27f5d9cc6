"""`cross_validate`, which cross-validates the entire pipeline of a model, and its result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..ensemble._base import Ensemble
from ..ensemble._cross_validation import CVRun, ForestLearner, cross_validate_all_rows
from ..ensemble._folds import CVSplitter
from ..ensemble._user_folds import Folds
from ..forest._lazy_attributes import get_picklable_state, make_lazy_field
from ..forest._prediction import decode_training_predictor, make_cv_evaluation
from ..forest._summary import get_title, make_baseline_note, make_data_fields
from ..metrics._bootstrap import estimate_class_frequency_variance, resolve_stratified
from ..metrics._evaluation import (
    Evaluation,
    ScorableResult,
    format_folds_note,
    format_infinite_loss_note,
)
from ..metrics._performance import ImbalancedPerformance, get_imbalanced_performance
from ..metrics._ranking import compute_confusion_matrix, compute_ratio, make_confusion_table
from ..metrics._registry import METRICS
from ..metrics._report import REPORTED_METRICS, describe_evaluation, make_metric_table
from ..tree import Workers
from ..utils._param_validation import check_bool, check_choice, check_fraction
from ..utils._random import resolve_seed
from ..utils._summary import ReportTable, Summary, SummaryMixin, set_significant_digits
from ._paired_tests import make_t_table
from ._plot.validation import plot_folds
from ._search import Model, get_supervised_ensemble

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PREDICTORS_SHOWN = 10
_PRINTED = ["auc", "pr.auc", "brier", "logloss", "gmean", "sens", "spec", "prec", "misclass"]


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(SummaryMixin, ScorableResult):
    """Each row's prediction by a model fitted without it, as returned by `cross_validate`.

    Every score and plot that takes a prediction takes this too. A pickle of it holds no predictors
    or trees, so after unpickling it has no intervals.

    Attributes
    ----------
    predicted : DataFrame
        The class probabilities of the fit's rows, under their index; the mean over repeats.
        They are missing for a row that no fold tests.
    class_, yvar : categorical Series
        The label at its fold's own threshold, or the mode over repeats; and the response.
    performance : ImbalancedPerformance or Series
        The scores, averaged over repeats. With more than two classes, a Series of ``auc``,
        ``brier``, ``brier.norm``, ``logloss`` and ``misclass``.
    confusion : DataFrame
        Of `class_`.
    folds : DataFrame
        The fold of each row, with a column for each repeat.
    by_fold : DataFrame
        Each fold's row count, event count and AUC, and the threshold and settings that were
        selected on its training rows.
    selection_frequency : Series or None
        After `select_variables`, the fraction of the folds that selected each candidate.
    threshold : float or None
        The mean of those thresholds.
    seed : int
        Passing it again reproduces the folds and their forests.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
    >>> irf.cross_validate(fit).by_fold.columns.tolist()
    ['rows', 'events', 'auc', 'threshold']
    """

    _forest: Ensemble
    _run: CVRun
    _title: str | None = None  # For a model other than `_forest`, which then only gives the rows.

    predicted: pd.DataFrame = make_lazy_field(
        lambda cv: cv._forest.make_class_frame(cv._mean_proba, cv._index)
    )
    class_: pd.Series = make_lazy_field(lambda cv: cv._make_labels(cv._y_pred))
    yvar: pd.Series = make_lazy_field(lambda cv: cv._make_labels(cv._forest.class_codes))
    confusion: pd.DataFrame = make_lazy_field(lambda cv: cv._make_confusion_table())
    folds: pd.DataFrame = make_lazy_field(lambda cv: cv._make_fold_labels())
    by_fold: pd.DataFrame = make_lazy_field(lambda cv: cv._make_fold_table())
    selection_frequency: pd.Series | None = make_lazy_field(lambda cv: cv._count_selections())
    threshold: float | None = make_lazy_field("_evaluation.threshold.value")
    groups: np.ndarray | None = make_lazy_field(attrgetter("_splitter.training.groups"))
    minority: Hashable = make_lazy_field(attrgetter("_forest.minority"))
    positive: Hashable = make_lazy_field(attrgetter("_forest.positive_label"))
    rfq: bool = make_lazy_field(attrgetter("_forest.rfq"))
    n: int = make_lazy_field(attrgetter("_forest.n"))
    seed: int = make_lazy_field(attrgetter("_splitter.seed"))

    predicted_oob = None
    _splitter = property(attrgetter("_run.splitter"))
    _result = property(attrgetter("_run.result"))
    _index = property(attrgetter("_forest.rows.index"))

    @property
    def performance(self) -> ImbalancedPerformance | pd.Series:
        binary = get_imbalanced_performance(self)  # None with more than two classes.
        return self._scores.copy() if binary is None else binary

    def confint(
        self,
        parm: str | Sequence[str] | None = None,
        level: float = 0.95,
        *,
        B: int = 2000,
        seed: int | None = None,
        stratified: bool | None = None,
    ) -> pd.DataFrame:
        """Compute intervals for the performance of this pipeline on new rows.

        They include the training variance, by repeating the cross-validation on disjoint
        half-samples. That is done once, on first use, and takes longer than `cross_validate`.

        Parameters
        ----------
        parm : str or list of str, optional
            The metrics to report; all by default.
        level : float
        B, seed : int
            With two classes, no interval is narrower than that from `B` bootstrap samples. The
            default seed is the cross-validation's.
        stratified : bool, optional
            As in `ImbalancedPerformance.confint`.

        Returns
        -------
        DataFrame
            A row per metric, with columns ``estimate``, ``lower`` and ``upper``.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> irf.cross_validate(fit).confint(["auc", "sens"]).shape
        (2, 3)
        """
        if (binary := get_imbalanced_performance(self)) is not None:
            seed = self.seed if seed is None else seed
            return binary.confint(parm, level, B=B, seed=seed, stratified=stratified)
        metrics, level = self._scores.index, check_fraction(level, "level")
        names = metrics if parm is None else np.atleast_1d(parm).tolist()
        names = [check_choice(str(name).replace("_", "."), "parm", metrics) for name in names]
        evaluation = self._evaluation.apply_arguments()
        scorer = evaluation.make_scorer(Evaluation.compute_metrics)
        variances, df, *_ = self._run.estimate_variance(scorer, self.seed)
        assert df
        if not resolve_stratified(stratified, evaluation):
            variances = variances + estimate_class_frequency_variance(evaluation)
        table = make_t_table(self._scores, variances, df, level).drop(columns="pvalue")
        lower, upper = np.transpose([METRICS[name].limits for name in metrics])
        return table.clip(lower, upper, axis=0).loc[names]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the AUC of each fold and their mean, on `ax` if it is given.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=50)
        >>> irf.cross_validate(fit).plot().get_xlabel()
        'Held-out AUC'
        """
        return plot_folds(self.by_fold["auc"], self._scores["auc"], ax)

    def __getstate__(self) -> dict[str, object]:
        """Store the results, and drop the trees and predictors that they came from."""
        state = get_picklable_state(self, keep=tuple(f.name for f in fields(self) if not f.init))
        state |= {name: getattr(self, name) for name in ("_evaluation", "_scores", "_summary")}
        return state | {"_forest": None}

    def _to_evaluation(self) -> Evaluation:
        return self._evaluation

    @cached_property
    def _evaluation(self) -> Evaluation:
        return make_cv_evaluation(self._forest, self._run)

    @cached_property
    def _scores(self) -> pd.Series:
        evaluation = self._evaluation.apply_arguments()
        return pd.Series(evaluation.compute_metrics(), evaluation.metric_labels)

    @property
    def _mean_proba(self) -> np.ndarray:
        folds, proba, _ = self._result.predictions
        return compute_ratio(np.nansum(proba, axis=0), (folds >= 0).sum(axis=0)[:, np.newaxis])

    @property
    def _y_pred(self) -> np.ndarray:
        """Each row's modal class over repeats. Ties go to the largest mean proba / threshold."""
        cutoffs, positive = self._forest.decision.cutoffs, self._forest.positive_class
        if self.threshold is not None:
            cutoffs = np.where(np.arange(2) == positive, self.threshold, 1 - self.threshold)
        labels = self._result.predictions.labels
        counts = np.array([(labels == k).sum(axis=0) for k in range(len(cutoffs))]).T
        ratios = self._mean_proba / np.maximum(cutoffs, 1e-300)
        modes = np.where(counts == counts.max(axis=1, keepdims=True), ratios, -1).argmax(axis=1)
        return np.where(counts.any(axis=1), modes, -1)

    def _count_selections(self) -> pd.Series | None:
        selection, by_fold = self._forest.pipeline.selection, list(self._result.selected.values())
        if not (selection and by_fold):
            return None
        names = pd.Index(selection.schema.names, tupleize_cols=False)
        counts = np.bincount(np.concatenate(by_fold), minlength=len(names))
        frequency = pd.Series(counts / len(by_fold), names, name="selection_frequency")
        return frequency.sort_values(ascending=False, kind="stable")

    def _make_labels(self, codes: np.ndarray) -> pd.Series:
        return self._forest.make_label_series(codes, self._index)

    def _make_confusion_table(self) -> pd.DataFrame:
        y, classes = self._forest.class_codes, self._forest.classes
        counts = compute_confusion_matrix(y, self._y_pred, len(classes))
        return make_confusion_table(counts, classes)

    def _make_fold_labels(self) -> pd.DataFrame:
        names, folds = self._splitter.fold_names, self._result.predictions.folds
        if (folds < 0).any():  # Only numbered splits leave rows untested.
            table = pd.DataFrame(folds.T + 1, dtype="Int64").mask(folds.T < 0)
        else:
            table = pd.DataFrame(dict(enumerate(names[codes] for codes in folds)))
        table.columns = pd.RangeIndex(1, len(folds) + 1, name="repeat")
        return table.set_axis(self._index)

    def _make_fold_table(self) -> pd.DataFrame:
        evaluation, records = self._evaluation.apply_arguments(), []
        assignment, y = self._splitter.split_all_rows(), self._forest.class_codes
        for (repeat, fold), params in self._result.params.items():
            train, rows, _ = assignment.make_resample(repeat, fold)
            n_events = int((y[rows] == evaluation.positive_class).sum())
            auc = float(evaluation.to_table(repeat, rows).compute_auc())
            sizes = {"train_rows": len(train), "rows": len(rows), "events": n_events}
            records.append({**sizes, "auc": auc, **params})
        repeats, folds = np.transpose(list(self._result.params))
        index = self._splitter.fold_names[folds]
        if self._splitter.repeats > 1:
            index = pd.MultiIndex.from_arrays([pd.Index(repeats + 1, name="repeat"), index])
        table = pd.DataFrame(records, index)
        if not (assignment.user_folds and assignment.user_folds.train_masks):
            table = table.drop(columns="train_rows")
        return table if len(evaluation.classes) == 2 else table.drop(columns="events")

    def _decode_predictor(self, name: Hashable) -> pd.Series:
        return decode_training_predictor(self._forest, name)

    def _make_summary(self) -> Summary:
        return self._summary

    def _make_table(self) -> ReportTable:
        title = f"{self._summary.title}. Folds: {dict(self._summary.fields)['Folds']}"
        if isinstance(performance := self.performance, ImbalancedPerformance):
            return performance._make_table(title, self.seed)
        caption = f"{title}. {describe_evaluation(self._evaluation.apply_arguments())}"
        return make_metric_table(caption, performance.filter(REPORTED_METRICS), self.confint)

    @cached_property
    def _summary(self) -> Summary:
        forest, is_repeated = self._forest, self._splitter.repeats > 1
        header = [
            *([] if self._title else [("Call", forest.settings.call)]),
            *make_data_fields(forest),
            ("Folds", self._splitter.describe()),
            ("Repeated in each fold", self._run.learner.steps),
        ]
        evaluation = self._evaluation.apply_arguments()
        if (counts := self._evaluation.class_totals).sum() < forest.n:
            untested = forest.format_class_counts(forest.class_counts - counts)
            header.append(("Rows never tested", untested))
        if evaluation.sample_weight is not None:
            header.append(("Scores weighted to prevalence", f"{evaluation.prevalence:.4g}"))
        scores = self._scores.filter(_PRINTED).to_frame("estimate")
        labeling = "of each row's commonest label" if is_repeated else "under each fold's own rule"
        tables = [
            ("Held-out scores" + (", averaged over repeats" if is_repeated else ""), scores),
            (f"Confusion matrix, {labeling}", self.confusion),
            ("By fold", set_significant_digits(self.by_fold, "threshold")),
        ]
        tables_by_repeat = map(evaluation.to_table, range(self._splitter.repeats))
        n_infinite = max(int((table.true_class_proba <= 0).sum()) for table in tables_by_repeat)
        baseline = make_baseline_note(evaluation.class_totals, has_log_loss=not n_infinite)
        if (frequency := self.selection_frequency) is not None and frequency.any():
            head = frequency[frequency > 0].head(_MAX_PREDICTORS_SHOWN)
            tables.append(("Most often selected", head.to_frame("fraction of folds")))
        notes = [self._describe_folds(), baseline]
        if n_infinite:
            notes.append(format_infinite_loss_note(n_infinite))
        notes.append("confint() gives intervals that allow for the training.")
        return Summary(
            f"Cross-validation: {self._title or get_title(forest)}", header, tables, notes
        )

    def _describe_folds(self) -> str:
        aucs = self.by_fold["auc"]
        return format_folds_note(aucs.isna().sum(), len(aucs))


def resolve_workers(forest: Ensemble, n_jobs: int | None, progress: bool | None) -> Workers:
    """Return the forest's workers, overridden by the arguments that are not None."""
    workers = forest.set_n_jobs(n_jobs).workers
    progress = workers.progress if progress is None else check_bool(progress, "progress")
    return replace(workers, progress=progress)


def cross_validate(
    model: Model,
    folds: Folds = 5,
    repeats: int = 1,
    seed: int | None = None,
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Predict each row with a model whose entire pipeline is fitted without that row.

    Each training fold repeats the handling of missing values, `select_variables`, the search of
    `tune` or `tune_rf`, `calibrate`, and the criterion of `set_threshold`. It cannot repeat what
    was done before the fit, such as `rf_impute` or a choice of predictors by hand.

    Parameters
    ----------
    model : Forest or Tuning
    folds : int, array, splitter or list
        The number of folds, which are stratified and do not divide the fit's `groups`. Or a label
        for each row, such as its site or year, to leave out one label at a time. Or a scikit-learn
        splitter, such as ``TimeSeriesSplit()``, or a list of (train, test) positions or masks. A
        subject may then be in both if all train rows precede all test rows. Labels and masks may
        be for all the rows of the data, or for those that the fit kept. Positions are of the data,
        unless the largest is that of the last row of ``fit.yvar``.
    repeats : int
        The number of repetitions, each with new folds and forests.
    seed : int, optional
        The same seed gives the same result, on any number of threads or on Dask.
    n_jobs, progress : optional
        As in `imbalanced`. The defaults are the fit's.

    Returns
    -------
    CrossValidation
        With ``predicted``, ``class_``, ``performance`` and ``confint()``. Its scores use the fit's
        event and weights: those of the population given to `calibrate`, or else `case_wt`.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=100, seed=1)
    >>> validation = irf.cross_validate(irf.set_threshold(fit, sens=0.8), seed=1)
    >>> validation.predicted.shape, sorted(validation.by_fold["events"])
    ((194, 2), [9, 9, 9, 9, 10])
    >>> from sklearn.model_selection import TimeSeriesSplit
    >>> irf.cross_validate(fit, TimeSeriesSplit(3)).by_fold["train_rows"].tolist()
    [50, 98, 146]
    """
    forest = get_supervised_ensemble(model)
    workers = resolve_workers(forest, n_jobs, progress)
    learner = ForestLearner.from_ensemble(forest, workers)
    splitter = CVSplitter.from_folds(forest, forest.rows, folds, repeats, resolve_seed(seed))
    (run,) = cross_validate_all_rows([learner], splitter, workers)
    return CrossValidation(forest, run)
