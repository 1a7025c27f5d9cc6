"""`compare`, which scores models on the same folds or the same new data, and its result."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..ensemble._base import Ensemble, set_positive_class
from ..ensemble._calibration import check_two_classes
from ..ensemble._cross_validation import (
    SEARCH_VARIANCE_SCALE,
    ForestLearner,
    Learner,
    cross_validate_all_rows,
    cross_validate_half_samples,
    estimate_half_sample_variance,
    score_half_samples,
)
from ..ensemble._folds import CVSplitter
from ..ensemble._training_data import TrainingData, align_to_training_rows
from ..ensemble._user_folds import Folds
from ..forest._prediction import make_cv_evaluation
from ..metrics._evaluation import Evaluation
from ..metrics._report import describe_evaluation, join_differences
from ..preprocessing import TableLike, as_frame
from ..tree import Workers
from ..utils._messages import format_list
from ..utils._param_validation import check_fraction, check_weights
from ..utils._random import resolve_seed
from ..utils._summary import (
    PValueCell,
    ReportTable,
    Summary,
    SummaryFields,
    SummaryMixin,
    format_caption,
    set_significant_digits,
)
from ._compare_entries import Entries, Estimator, PairedResults
from ._compare_newdata import NewdataPrediction, compare_on_newdata
from ._paired_tests import make_t_table
from ._plot.validation import format_intervals, plot_differences
from ._search import Model
from ._validation import _MAX_PREDICTORS_SHOWN, CrossValidation, resolve_workers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Predictions = dict[Hashable, CrossValidation | NewdataPrediction]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SummaryMixin):
    """Models' scores on the same rows, and their differences, as returned by `compare`.

    Attributes
    ----------
    table : DataFrame
        A row for each model, with a column for each metric and for its threshold. A metric that
        supplied values do not support is NaN, here and in `differences`.
    differences : DataFrame
        Each later model's score minus the first's, indexed by model and measure, with
        ``estimate``, ``lower``, ``upper`` and the two-sided ``pvalue``.
    predictions : dict
        Each model's `CrossValidation`, or its probabilities and threshold on the rows of `newdata`
        that were compared. Every score accepts an entry, and the curve plots accept the dict.
    selection_frequency : DataFrame or None
        A column for each cross-validated result of `select_variables`: the fraction of the folds
        that selected each candidate.
    level : float
        The confidence level.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.imbalanced("status ~ .", breast[::2], ntree=100)
    >>> size = breast["tsize"][1::2] / breast["tsize"].max()
    >>> irf.compare({"forest": fit, "size": size}, breast[1::2]).differences.columns.tolist()
    ['estimate', 'lower', 'upper', 'pvalue']
    """

    table: pd.DataFrame
    differences: pd.DataFrame
    predictions: dict[Hashable, CrossValidation | NewdataPrediction]
    level: float
    _fields: SummaryFields
    _notes: list[str]

    @property
    def selection_frequency(self) -> pd.DataFrame | None:
        columns = {
            name: frequency
            for name, result in self.predictions.items()
            if isinstance(result, CrossValidation)
            and (frequency := result.selection_frequency) is not None
        }
        return pd.concat(columns, axis=1, sort=False) if columns else None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each difference with its interval, on `ax` if it is given.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> breast = irf.load_breast().dropna()
        >>> fits = {m: irf.imbalanced("status ~ .", breast[::2], 100, m) for m in ("rfq", "brf")}
        >>> irf.compare(fits, breast[1::2]).plot().get_xlabel()
        'Difference from rfq, with its 95% interval'
        """
        return plot_differences(self.differences, self.table.index[0], self.level, ax)

    def _make_summary(self) -> Summary:
        defined = self.differences.dropna(subset="estimate")
        pvalues = list(map(PValueCell, defined["pvalue"]))
        differences = format_intervals(defined).assign(pvalue=pvalues)
        caption = f"Differences from {self.table.index[0]}, with {100 * self.level:g}% intervals"
        losses = "brier and misclass" if "misclass" in self.table else "brier"
        note = f"For {losses}, lower is better. The p-values are not adjusted for their number."
        scores = set_significant_digits(self.table, "brier", "threshold")
        tables = [("Scores", scores), (caption, differences)]
        if (frequency := self.selection_frequency) is not None and frequency.any(axis=None):
            largest = frequency.max(axis=1).nlargest(_MAX_PREDICTORS_SHOWN)
            head = frequency.loc[largest.index[largest > 0]]
            tables.append(("Most often selected, as a fraction of the folds", head))
        return Summary("Comparison of models", self._fields, tables, [*self._notes, note])

    def _make_table(self) -> ReportTable:
        index = pd.MultiIndex.from_product([self.table.index, self.table.columns])
        frame = pd.DataFrame({"estimate": self.table.to_numpy(float).ravel()}, index)
        frame = join_differences(frame, self.differences).rename_axis(["Model", "Measure"])
        record = next(iter(self.predictions.values()))._to_evaluation().apply_arguments()
        caption = format_caption(
            "Comparison of models", [f for f in self._fields if f[0] == "Folds"]
        )
        caption += f" {describe_evaluation(record)} Differences are from {self.table.index[0]}"
        return ReportTable(f"{caption}, with unadjusted p-values.", frame, self.level)


def compare(
    models: Mapping[Hashable, Model | Estimator | ArrayLike],
    newdata: TableLike | None = None,
    seed: int | None = None,
    *,
    folds: Folds = 5,
    repeats: int = 1,
    weights: ArrayLike | Hashable = None,
    groups: ArrayLike | Hashable = None,
    positive: Hashable | None = None,
    thresholds: Mapping[Hashable, float] | None = None,
    level: float = 0.95,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Score models on the same folds or the same new data, and test each against the first.

    Under cross-validation, the intervals and p-values include the training variance, estimated by
    repeating the comparison on disjoint half-samples. On new data they are conditional on the
    fitted models, and for the AUC they are DeLong's. Each forest uses its own threshold.

    Parameters
    ----------
    models : dict
        From names to fits, results of `tune` or `select_variables`, or unfitted scikit-learn
        classifiers. A classifier gets the first forest's predictors as a DataFrame, with its
        training rows, weights, groups and threshold rule. With `newdata`, an entry may also be any
        other model's probabilities or scores for its rows: those of the event, or a column for
        each class. Values outside [0, 1] are scores, and get no Brier score.
    newdata : DataFrame, optional
        Rows with their response, on which no model was trained. Those that some model cannot
        predict are dropped for all. Without it, the fits must have the same rows.
    seed : int, optional
        For the folds, and for each ``random_state`` that is None in a classifier.
    folds, repeats
        Without `newdata`, as in `cross_validate`.
    weights : array or column name, optional
        The weight of each row in the scores. Under cross-validation the default is that of the
        fits' population, from `calibrate` or `case_wt`. It does not change how a model is fitted.
    groups : array or column name, optional
        The subject of each row of `newdata`. By default, the column that a fit used as `groups`.
    positive : label, optional
        The event. By default the one that a fit was given, or else the fits' minority class.
    thresholds : dict, optional
        From the name of supplied probabilities or scores to their threshold. Without one they get
        no gmean, sens or spec.
    level : float
    n_jobs, progress : optional
        As in `imbalanced`. The defaults are the first fit's.

    Returns
    -------
    Comparison
        With ``table`` and ``differences``. It prints and has ``plot()``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fits = {m: irf.imbalanced("status ~ .", breast, 20, m, seed=1) for m in ("rfq", "brf")}
    >>> irf.compare(fits, seed=1).differences.loc["brf"].index.tolist()
    ['auc', 'pr.auc', 'brier', 'gmean', 'sens', 'spec']
    """
    entries, level = Entries.from_models(models, positive), check_fraction(level, "level")
    first, metrics = entries.first, entries.metrics
    thresholds = _check_thresholds(thresholds, entries)
    workers = resolve_workers(first, n_jobs, progress)
    if newdata is None:
        if groups is not None:
            raise ValueError("groups is for newdata. Cross-validation uses the groups of the fits.")
        results = _compare_on_folds(entries, folds, repeats, resolve_seed(seed), weights, workers)
    elif not isinstance(folds, Real) or (folds, repeats) != (5, 1):
        raise ValueError("folds and repeats are for cross-validation. Omit them, or omit newdata.")
    else:
        seed = resolve_seed(seed) if entries.estimators else None
        frame = as_frame(newdata)
        results = compare_on_newdata(entries, frame, weights, groups, thresholds, seed, workers)

    names = pd.Index(entries.names, name="model", tupleize_cols=False)
    scores = [evaluation.compute_metrics() for evaluation in results.evaluations]
    table = pd.DataFrame(scores, names, results.evaluations[0].metric_labels)[metrics]
    table = table.where(np.broadcast_to(results.is_defined, table.shape))
    differences = pd.concat(
        make_t_table(table.iloc[index] - table.iloc[0], variances, results.df, level)
        for index, variances in enumerate(results.variances, 1)
    ).set_axis(pd.MultiIndex.from_product([names[1:], metrics], names=["model", "measure"]))
    differences[["lower", "upper"]] = differences[["lower", "upper"]].clip(-1, 1)
    predictions = cast(_Predictions, dict(zip(entries.names, results.predictions, strict=True)))
    if len(first.classes) == 2:
        table["threshold"] = np.array([each.threshold for each in predictions.values()], float)
        results.fields.insert(1, ("Event", str(first.classes[entries.positive_class])))
    if entries.estimators:
        results.notes.append(
            f"{format_list(list(entries.estimators))} had the predictors, training rows and "
            f"threshold rule of {next(iter(entries.forests))!r}."
        )
    return Comparison(table, differences, predictions, level, results.fields, results.notes)


def _check_thresholds(
    thresholds: Mapping[Hashable, float] | None, entries: Entries
) -> dict[Hashable, float]:
    if thresholds is None:
        return {}
    if not isinstance(thresholds, Mapping):
        raise TypeError(
            'thresholds must be a dict from model names to numbers, as in {"score": 4}.'
        )
    for name, value in thresholds.items():
        if name not in entries.supplied:
            raise ValueError(
                f"thresholds names {name!r}, which is not given as probabilities or scores. "
                "A forest has its own threshold, from set_threshold, and an estimator follows the "
                "first forest's rule."
            )
        if isinstance(value, bool) or not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(f"thresholds[{name!r}] must be a finite number, not {value!r}.")
        check_two_classes(entries.first, "thresholds")
    return {name: float(value) for name, value in thresholds.items()}


def _get_common_rows(forests: dict[Hashable, Ensemble]) -> TrainingData:
    """Return the training rows common to all forests, with the groups of any that has them."""
    (first_name, first), *others = forests.items()
    common = first.rows
    for name, other in others:
        rows, y = other.rows, other.class_codes
        if not (rows.index.equals(common.index) and np.array_equal(y, first.class_codes)):
            raise ValueError(
                f"Models {first_name!r} and {name!r} were fitted on different rows ({first.n:,} "
                f"and {other.n:,}), so they cannot share folds. Fit both on the same rows, in the "
                "same order. If they omit different incomplete rows, drop all of those first."
            )
        if rows.duplicates is not None:
            common = replace(common, duplicates=_merge_codes(common.duplicates, rows.duplicates))
        if common.groups is None:
            common = replace(common, groups=rows.groups)
        elif rows.groups is not None and not np.array_equal(rows.groups, common.groups):
            raise ValueError(
                f"Model {name!r} has different groups than an earlier model, so they cannot share "
                "folds. Fit them with the same groups."
            )
    return common


def _merge_codes(first: np.ndarray | None, second: np.ndarray) -> np.ndarray:
    """Return consecutive codes that two rows share if they are linked through either vector."""
    if first is None or np.array_equal(first, second):
        return second
    from scipy.sparse import coo_array, csgraph

    n = len(first)
    graph = coo_array((np.ones(n), (first, n + second)), (2 * n, 2 * n))
    return pd.factorize(csgraph.connected_components(graph, directed=False)[1][first])[0]


def _get_common_population(forests: dict[Hashable, Ensemble]) -> Hashable | None:
    """Return the name of a forest that weights its rows, and check that all such forests agree."""
    weights = {name: forest.population_weight for name, forest in forests.items()}
    scaled = {name: values / values.sum() for name, values in weights.items() if values is not None}
    first_name = next(iter(scaled), None)
    for name, values in scaled.items():
        if not np.allclose(values, scaled[first_name], rtol=1e-9, atol=0):
            raise ValueError(
                f"Models {first_name!r} and {name!r} are for different populations, by their "
                "case_wt or calibrate. Calibrate both for one population, or give weights= for the "
                "one on which to score them."
            )
    return first_name


def _compare_on_folds(
    entries: Entries,
    folds: Folds,
    repeats: int,
    seed: int,
    weights: ArrayLike | Hashable,
    workers: Workers,
) -> PairedResults:
    first, forests = entries.first, entries.forests
    for name in entries.supplied:
        raise ValueError(
            f"Model {name!r} is given as probabilities, which cannot be cross-validated. "
            "Give newdata, and the probabilities for its rows."
        )
    learners: dict[Hashable, Learner] = {
        name: ForestLearner.from_ensemble(forest, workers, f"model {name!r}")
        for name, forest in forests.items()
    }
    rows = _get_common_rows(forests)
    splitter = CVSplitter.from_folds(first, rows, folds, repeats, seed)
    fields = [("Rows", first.format_class_counts(first.class_counts))]
    fields.append(("Folds", splitter.describe()))
    sample_weight, is_prevalence_fixed, source = None, False, None
    if weights is not None:
        aligned = align_to_training_rows(weights, "weights", first.rows, first.n_input_rows)
        sample_weight = check_weights(aligned, "weights")
        if np.count_nonzero(np.bincount(first.class_codes, sample_weight)) < 2:
            raise ValueError("weights are zero for all rows but those of one class.")
        fields.append(("Weights", "as given"))
    elif (source := _get_common_population(forests)) is not None:
        fields.append(("Weights", f"for the population of {source}"))

    # The estimators run first, so that one that cannot read the predictors fails early.
    learners = {k: each.with_clusters(rows) for k, each in entries.estimators.items()} | learners
    runs = cross_validate_all_rows(list(learners.values()), splitter, workers)
    cross_validate_half_samples(runs)
    runs_by_name, validations = dict(zip(learners, runs, strict=True)), []
    if source is not None:
        record = make_cv_evaluation(forests[source], runs_by_name[source])
        sample_weight, is_prevalence_fixed = record.training_weight, record.is_prevalence_fixed
    is_tested = (runs[0].result.predictions.folds >= 0).any(axis=0)
    if not is_tested.all():
        counts = np.bincount(first.class_codes[~is_tested], minlength=len(first.classes))
        fields.append(("Rows never tested", first.format_class_counts(counts)))
    for name in entries.names:
        forest, run = forests.get(name, first), runs_by_name[name]
        if forest.threshold is not None and forest.positive_class != entries.positive_class:
            for params in run.result.params.values():
                params["threshold"] = entries.convert_threshold(params["threshold"], forest)
            forest = set_positive_class(forest, entries.positive_class)
        title = entries.estimators[name].title if name in entries.estimators else None
        validation = CrossValidation(forest, run, title)
        # Every score and plot of an entry then defaults to the weights of the table.
        vars(validation)["_evaluation"] = replace(
            validation._evaluation,
            training_weight=sample_weight,
            is_prevalence_fixed=is_prevalence_fixed,
        )
        validations.append(validation)

    evaluations = [validation._evaluation.apply_arguments() for validation in validations]
    scorer = evaluations[0].make_scorer(Evaluation.compute_metrics)
    columns = list(map(evaluations[0].metric_labels.index, entries.metrics))
    baseline, *others = (
        score_half_samples(scorer, runs_by_name[name].half_samples)[..., columns]
        for name in entries.names
    )
    first_has_search, *rest = (runs_by_name[name].learner.is_slow for name in entries.names)
    variances = [
        estimate_half_sample_variance(pairs - baseline).values
        * (SEARCH_VARIANCE_SCALE if first_has_search or has_search else 1)
        for pairs, has_search in zip(others, rest, strict=True)
    ]
    notes = [
        validations[0]._describe_folds(),
        "The intervals allow for the training: the comparison was repeated on "
        f"{len(baseline)} pairs of disjoint halves of the rows.",
    ]
    return PairedResults([*validations], evaluations, variances, len(baseline), fields, notes)
