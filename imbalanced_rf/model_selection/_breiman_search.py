"""randomForest's searches over `mtry` (tuneRF) and over the number of predictors (rfcv)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import pandas as pd

from ..ensemble._attributes import VimpMethod, compute_importance
from ..ensemble._base import Ensemble
from ..ensemble._cross_validation import ForestLearner
from ..ensemble._fit import get_fit_spec
from ..ensemble._fit_spec import FitSpec, make_fit_spec
from ..ensemble._folds import FoldAssignment, run_folds
from ..ensemble._groups import assign_folds, check_fold_classes, find_groups
from ..ensemble._oob_metrics import ERROR_NAMES, compute_summary_metrics
from ..ensemble._params import OptionValues, PipelineSpec, Population, SearchSpec
from ..ensemble._predict import predict_encoded
from ..ensemble._resampling import Refitter
from ..ensemble._search import TUNED_PARAMS, search_mtry
from ..ensemble._selection import take_spec_columns
from ..ensemble._training_data import join_response
from ..forest._api import fit_forest
from ..forest._breiman_importance import importance
from ..forest._forest import Fit, Forest, unwrap_fit
from ..forest._summary import make_conversion_notes, make_data_fields
from ..preprocessing import TableLike
from ..tree import MAX_TREES, Outcome
from ..utils._messages import format_list
from ..utils._param_validation import check_bool, check_choice, check_fraction, check_integer
from ..utils._plotting import PALETTE, add_legend, escape_label, get_color
from ..utils._random import resolve_seed
from ..utils._summary import ReportTable, Summary, SummaryFields, SummaryMixin, format_caption
from ._plot.search import plot_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    _FitInput: TypeAlias = Fit | str | TableLike


@dataclass(frozen=True, eq=False, repr=False)
class ErrorByPredictors(SummaryMixin):
    """The cross-validated error by number of predictors, as returned by `rfcv`.

    Attributes
    ----------
    n_var : list of int
    error_cv : Series
        The error for each number of predictors. Rows are weighted as in the fit's own scores.
    class_error : DataFrame
        Each class's error rate, with a row for each number of predictors.
    predicted : DataFrame
        Each row's held-out predicted class, with a column for each number of predictors.
    measure : {"misclass", "gmean", "brier"}
    cv_fold : int
    """

    n_var: list[int]
    error_cv: pd.Series
    class_error: pd.DataFrame
    predicted: pd.DataFrame
    measure: str
    cv_fold: int
    _data_fields: SummaryFields
    _notes: list[str]

    def _make_summary(self) -> Summary:
        fields = [("Folds", str(self.cv_fold)), ("Error", ERROR_NAMES[self.measure])]
        title = "Cross-validated error by number of predictors"
        table = pd.concat([self.error_cv, self.class_error], axis=1)
        tables = [("The error, then each class's error rate", table)]
        return Summary(title, [*self._data_fields, *fields], tables, self._notes)

    def _make_table(self) -> ReportTable:
        frame = self.class_error.rename(columns="Error rate of class {}".format)
        frame.insert(0, f"Error ({ERROR_NAMES[self.measure]})", self.error_cv)
        summary = self._make_summary()
        fields = [f for f in summary.fields if f[0] in ("Class frequencies", "Event", "Folds")]
        frame = frame.rename_axis(index="Predictors", columns=None)
        return ReportTable(format_caption(summary.title, fields), frame)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the error and each class's error rate against the number of predictors."""
        label = f"Cross-validated error ({ERROR_NAMES[self.measure]})"
        ax = plot_errors(self.error_cv, "Number of predictors", label, ax)
        if self.class_error.shape[1] < len(PALETTE):
            for k, (name, errors) in enumerate(self.class_error.items(), 1):
                label = escape_label(f"Class {name}")
                ax.plot(errors.index, errors.to_numpy(), "--", color=get_color(k), label=label)
            add_legend(ax, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, ncols=4)
        return ax


def tune_rf(
    x: Fit | str | TableLike,
    y: TableLike | None = None,
    mtry_start: int | None = None,
    ntree_try: int = 50,
    step_factor: float = 2,
    improve: float = 0.05,
    trace: bool = True,
    plot: bool = True,
    do_best: bool = False,
    *,
    ax: Axes | None = None,
    **options: object,
) -> pd.DataFrame | Forest:
    """Search down and then up for the `mtry` with the minimum out-of-bag error.

    Parameters
    ----------
    x, y
        The predictors and the classes; or a formula and its data; or a fit alone, whose
        settings and error measure are then used.
    mtry_start : int, optional
        By default the square root of the number of predictors, rounded down, or the fit's.
    ntree_try : int
        The number of trees in each trial.
    step_factor : float
        Each step divides or multiplies `mtry` by this.
    improve : float
        The search continues in a direction while the error falls by more than this fraction.
    trace, plot : bool
        Print each trial, and plot the errors.
    do_best : bool
        Return a full-size forest with the best `mtry`.
    ax : Axes, optional
    **options
        For `random_forest`.

    Returns
    -------
    DataFrame or Forest
        The columns ``mtry`` and ``OOBError``, with a row for each trial.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> trials = irf.tune_rf("status ~ .", irf.load_breast(), trace=False, plot=False)
    >>> {3, 5, 10} <= set(trials["mtry"])
    True
    """
    spec = _read_fit_spec("tune_rf", "mtry_start", x, y, options)
    settings, p = spec.settings, len(spec.schema.names)
    start = settings.mtry if mtry_start is None else check_integer(mtry_start, "mtry_start", 1, p)
    ntree = check_integer(ntree_try, "ntree_try", 1, MAX_TREES)
    if not (isinstance(step_factor, Real) and 1 < step_factor < math.inf):
        raise ValueError(f"step_factor must be a number above 1, not {step_factor!r}.")
    factor, improve = float(step_factor), check_fraction(improve, "improve", inclusive=True)
    trace, plot, do_best = map(check_bool, (trace, plot, do_best), ("trace", "plot", "do_best"))
    if spec.training.samp is not None:
        ntree = min(ntree, settings.ntree)
    search = SearchSpec("tune_rf", ntree, mtry=(start,), step_factor=factor, improve=improve)
    errors = search_mtry(spec, search, trace)
    if plot:
        plot_errors(errors, "mtry", f"OOB error ({ERROR_NAMES[_get_error_metric(spec)]})", ax)
    if not do_best:
        return pd.DataFrame({"mtry": errors.index, "OOBError": errors.to_numpy()})
    # A pipeline records only one search.
    if isinstance(fit := unwrap_fit(x), Forest) and fit.forest.pipeline.search:
        search = SearchSpec("unknown")
    spec = spec.replace_settings(mtry=int(errors.idxmin()), call=f"tune_rf({settings.call})")
    return fit_forest(spec, pipeline=PipelineSpec(search))


def rfcv(
    trainx: Fit | str | TableLike,
    trainy: TableLike | None = None,
    cv_fold: int = 5,
    scale: Literal["log", "step"] = "log",
    step: float = 0.5,
    mtry: Callable[[int], int] = math.isqrt,
    recursive: bool = False,
    **options: object,
) -> ErrorByPredictors:
    """Cross-validate forests on decreasing numbers of predictors, ranked in each training fold.

    Parameters
    ----------
    trainx, trainy
        The predictors and the classes; or a formula and its data; or a fit alone. Each fold then
        repeats the fit's tuning, calibration and threshold, and uses its error measure.
    cv_fold : int
        The number of folds. They are stratified by class, and do not divide a subject's rows.
    scale : {"log", "step"}
    step : float
        The fraction of predictors kept at each step ("log"), or the number dropped ("step").
    mtry : function
        Maps the number of predictors to `mtry`.
    recursive : bool
        Rank the predictors again at each step. The ranking is ``importance(fit, type=1)`` for a
        `random_forest`, as in R, and otherwise ``vimp(fit)``.
    **options
        For `random_forest`.

    Returns
    -------
    ErrorByPredictors
        It has ``n_var``, ``error_cv``, ``class_error`` and ``predicted``, and ``plot()``.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> irf.rfcv("status ~ .", irf.load_breast(), ntree=20).n_var
    [32, 16, 8, 4, 2, 1]
    """
    if not callable(mtry):
        raise TypeError("mtry must be a function of the number of predictors, as math.isqrt is.")
    spec = _read_fit_spec("rfcv", "mtry", trainx, trainy, options)
    refitter, weights, learner = Refitter(spec, False, PipelineSpec()), spec.training.case_wt, None
    if isinstance(fit := unwrap_fit(trainx), Forest):
        forest, pipeline = fit.forest, fit.forest.pipeline
        if pipeline.search and pipeline.search.function == "tune_rf":  # `mtry` replaces its result.
            forest = replace(forest, pipeline=replace(pipeline, search=None))
        learner = ForestLearner.from_ensemble(forest, spec.workers, "the fit")
        refitter, weights = learner.refitter, forest.population_weight
        spec = replace(refitter.spec, workers=spec.workers)
    else:  # The event must not change with the minority of a fold.
        assert spec.training.y is not None
        minority_class = int(np.bincount(spec.training.y).argmin())
        refitter = replace(refitter, pipeline=PipelineSpec(positive_class=minority_class))
    metric, search = _get_error_metric(spec), refitter.pipeline.search
    schema, training, y = spec.schema, spec.training, spec.training.y
    assert y is not None
    sizes = _get_predictor_counts(len(schema.names), scale, step)
    mtries = {n: min(n, check_integer(max(1, round(mtry(n))), "mtry", 1)) for n in sizes}
    recursive, seed = check_bool(recursive, "recursive"), resolve_seed(spec.settings.seed)
    groups = find_groups(training)
    n_folds = check_integer(cv_fold, "cv_fold", 2, len(groups.strata))
    folds = assign_folds(groups, n_folds, seed)
    check_fold_classes(groups, folds, schema.classes)
    assignment = FoldAssignment(np.arange(len(y)), folds[None], seed)

    def fit_fold(fold: int) -> Iterator[tuple[Ensemble, np.ndarray]]:
        """Yield each forest with its columns, lazily, so that they are not all in memory."""
        resample, columns = assignment.make_resample(0, fold), np.arange(sizes[0])
        params: dict[str, object] = {}
        if learner and search and search.function == "tune":  # Once, on all the predictors.
            output = learner.fit_predict(resample, None)
            assert output
            params = {name: output.params[name] for name in TUNED_PARAMS}
        for size in sizes:
            columns = columns[:size]
            reduced = _take_columns(refitter, columns, params | {"mtry": mtries[size]})
            forest = reduced.refit(resample.train, resample.seed)
            yield forest, columns
            if size > sizes[-1] and (recursive or size == sizes[0]):
                columns = columns[np.argsort(-_score_predictors(forest, metric), kind="stable")]

    def predict_fold(
        forests: Iterator[tuple[Ensemble, np.ndarray]], fold: int
    ) -> tuple[list[Outcome], SummaryFields]:
        test_rows, outcomes = assignment.make_resample(0, fold).test, []
        for forest, columns in forests:
            outcomes.append(predict_encoded(forest, training.x[np.ix_(columns, test_rows)]))
        # The summary describes all rows, not the training fold.
        forest = replace(forest, class_counts=np.bincount(y), n_input_rows=spec.n_input_rows)
        return outcomes, make_data_fields(forest)

    outputs = run_folds(range(n_folds), fit_fold, predict_fold, spec.workers, "Cross-validating")
    row_order = np.argsort(np.argsort(folds, kind="stable"))  # Undoes the grouping by fold.
    classes = pd.Index(schema.classes, tupleize_cols=False)
    errors, class_errors, predicted = [], [], {}
    for index, size in enumerate(sizes):
        proba = np.concatenate([each[index].probabilities for each, _ in outputs])[row_order]
        labels = np.concatenate([each[index].labels for each, _ in outputs])[row_order]
        errors.append(_compute_error(y, proba, labels, metric, weights))
        is_wrong = (labels != y) * (1.0 if weights is None else weights)
        class_errors.append(np.bincount(y, is_wrong) / np.bincount(y, weights))
        predicted[size] = pd.Categorical.from_codes(labels, classes)
    error_cv = pd.Series(errors, pd.Index(sizes, name="n_var"), name="error_cv")
    table, notes = pd.DataFrame(predicted, training.index), make_conversion_notes(schema.notes)
    class_error, fields = pd.DataFrame(class_errors, error_cv.index, classes), outputs[-1][1]
    if learner:
        fields = [*fields, ("Repeated in each fold", learner.steps)]
    return ErrorByPredictors(sizes, error_cv, class_error, table, metric, n_folds, fields, notes)


def _read_fit_spec(
    function: str, mtry_param: str, x: _FitInput, y: TableLike | None, options: OptionValues
) -> FitSpec:
    """Make the spec from a fit, from a formula and data, or from predictors and classes."""
    if "mtry" in options:
        raise TypeError(f"{function} selects mtry itself. Use {mtry_param}.")
    if isinstance(fit := unwrap_fit(x), Forest):
        if y is not None or options:
            extra = format_list(options) if options else "other data"
            raise TypeError(f"{function} takes all its settings from a fit, so leave out {extra}.")
        fit.forest.check_not_selected(function, "Give it the fit before selection.")
        spec = get_fit_spec(fit.forest)
    elif y is None:
        raise TypeError(f"{function} needs predictors and classes, a formula and data, or a fit.")
    else:
        formula, data = (x, y) if isinstance(x, str) else join_response(x, y)
        spec = make_fit_spec("random_forest", formula, data, options)
    if spec.schema.outcome is None:
        raise ValueError(f"{function} needs a response, and this forest is unsupervised.")
    return spec


def _get_error_metric(spec: FitSpec) -> str:
    return "misclass" if spec.settings.perf_type == "none" else spec.settings.perf_type


def _score_predictors(forest: Ensemble, metric: str) -> np.ndarray:
    if forest.settings.breiman:
        return importance(Forest(forest), type=1).to_numpy()[:, 0]
    # Accuracy ignores a rare class, and is constant for trees whose leaves all favor the majority.
    return compute_importance(forest, VimpMethod("permute", metric, 1)).importance.to_numpy()[:, 0]


def _compute_error(
    y: np.ndarray, proba: np.ndarray, labels: np.ndarray, metric: str, weights: np.ndarray | None
) -> float:
    scores = compute_summary_metrics(y, Outcome(proba, labels, np.empty(0)), 0, "none", weights)
    error = scores.get_metric("brier.norm" if metric == "brier" else metric)
    return 1 - error if metric == "gmean" else error


def _get_predictor_counts(p: int, scale: str, step: float) -> list[int]:
    if check_choice(scale, "scale", ["log", "step"]) == "step":
        # R's step is negative.
        size = check_integer(abs(step) if isinstance(step, Real) else step, "step", 1)
        return list(range(p, 0, -size))
    fraction = check_fraction(step, "step")
    n_steps = math.floor(math.log(p) / -math.log(fraction) + 1e-9)
    if n_steps > 1000 * p:  # Steps this small visit every count.
        return list(range(p, 0, -1))
    counts = np.rint(p * fraction ** np.arange(n_steps)).astype(int).tolist()
    return list(dict.fromkeys([p, *counts, 1]))


def _take_columns(refitter: Refitter, columns: np.ndarray, params: dict[str, object]) -> Refitter:
    """Restrict a refitter, with any calibration and threshold rows, to the predictors `columns`."""

    def take_population(rows: Population) -> Population:
        return rows if rows.x is None else replace(rows, x=rows.x[columns])

    pipeline, spec = refitter.pipeline, refitter.spec
    pipeline = replace(
        pipeline,
        population=take_population(pipeline.population),
        threshold_rows=pipeline.threshold_rows and take_population(pipeline.threshold_rows),
    )
    spec = take_spec_columns(spec, columns).replace_settings(**params)
    return replace(refitter, spec=spec, pipeline=pipeline)
