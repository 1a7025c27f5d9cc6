"""The predictions of a forest."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np
import pandas as pd

from ..ensemble._attributes import (
    check_tree_frame_memory,
    compute_error_curve,
    compute_oob_error_curve,
    get_leaf_classes,
    impute_rows,
    make_tree_frame,
    make_tree_index,
)
from ..ensemble._base import Ensemble, Vimp
from ..ensemble._calibration import compute_rfq_prevalence
from ..ensemble._cross_validation import CVRun, ForestLearner, cross_validate_all_rows
from ..ensemble._duplicates import count_training_rows
from ..ensemble._fit import drop_trees_and_rows
from ..ensemble._folds import DEFAULT_FOLD_COUNT, CVSplitter
from ..ensemble._groups import find_groups
from ..ensemble._half_sampling import OobRefit
from ..ensemble._oob_metrics import (
    CachedMetrics,
    SummaryMetrics,
    compute_summary_metrics,
    score_fold_predictions,
)
from ..ensemble._predict import EncodedRows, predict_votes
from ..ensemble._selection import restore_candidates
from ..ensemble._standard_errors import StandardErrors
from ..ensemble._training_data import TrainingData, align_to_training_rows
from ..metrics._evaluation import (
    CROSS_VALIDATED,
    IN_SAMPLE,
    OUT_OF_BAG,
    TEST,
    TRAINING_NEWDATA,
    Evaluation,
    ModelThreshold,
    ScorableResult,
)
from ..metrics._ranking import make_confusion_table
from ..tree import MAX_TREES, Outcome, find_leaves, unpack_batches
from ..utils._messages import suggest_name
from ..utils._param_validation import check_choice, check_fraction
from ..utils._summary import ReportTable, Summary, SummaryMixin, format_caption
from ._lazy_attributes import get_cache, get_picklable_state, make_lazy_field
from ._report import make_performance_table
from ._summary import (
    add_metrics,
    describe_decision_rule,
    describe_dropped_rows,
    get_held_out_prefix,
    get_title,
    make_class_fields,
    make_conversion_notes,
    make_size_fields,
)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(SummaryMixin, ScorableResult):
    """A forest's predictions, with a row for each input row under its index.

    Attributes
    ----------
    predicted : DataFrame
        A column of probabilities for each class.
    se : DataFrame or None
        Their standard errors, if ``se=True`` was given. `confint` gives intervals.
    class_, yvar : categorical Series
        The labels at the fit's own threshold, and the response (None if there was none).
    confusion, err_rate : DataFrame or None
        With a response, the confusion matrix, and the error after each block of trees.
    aggregate : Series or DataFrame
        What ``type`` asked for, when further results were asked for beside it.
    individual, nodes : DataFrame or None
        For each tree, its class (``predict_all``), and its leaf as a row of `get_tree`.
    proximity, importance, imputed_data : DataFrame or None
        If they were asked for.
    votes, n, ntree, xvar, xvar_names, yvar_names
        As in R. `votes` is randomForest's name for `predicted`.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> breast = irf.load_breast().dropna()
    >>> fit = irf.imbalanced("status ~ .", breast[:150], ntree=100)
    >>> fit.predict(breast[150:]).predicted.shape
    (44, 2)
    """

    forest: Ensemble
    _rows: EncodedRows
    _outcome: Outcome
    _n_trees: np.ndarray
    out_of_bag: bool = False
    _block_size: int = MAX_TREES
    aggregate: pd.Series | pd.DataFrame | None = None
    individual: pd.DataFrame | None = None
    nodes: pd.DataFrame | None = None
    proximity: pd.DataFrame | None = None
    vimp: Vimp | None = None
    _errors: StandardErrors | None = None

    predicted: pd.DataFrame = make_lazy_field(
        lambda p: p._make_frame(p._outcome.probabilities), cached=False
    )
    se: pd.DataFrame | None = make_lazy_field(lambda p: p._errors and p._make_frame(p._errors[0]))
    predicted_oob: pd.DataFrame | None = make_lazy_field(
        lambda p: p.predicted if p.out_of_bag else None
    )
    class_: pd.Series = make_lazy_field(lambda p: p._make_labels(p._outcome.labels))
    class_oob: pd.Series | None = make_lazy_field(lambda p: p.class_ if p.out_of_bag else None)
    yvar: pd.Series | None = make_lazy_field(lambda p: p._make_labels(p._design.y))
    xvar: pd.DataFrame | None = make_lazy_field(
        lambda p: p.forest.schema.decode(p._design.x, p._design.index) if len(p._design.x) else None
    )
    confusion: pd.DataFrame | None = make_lazy_field(
        lambda p: p._metrics and make_confusion_table(p._metrics.confusion, p.forest.classes)
    )
    err_rate: pd.DataFrame | None = make_lazy_field(lambda p: p._compute_error_curve())
    importance: pd.DataFrame | None = make_lazy_field(lambda p: p.vimp and p.vimp.importance)
    imputed_data: pd.DataFrame | None = make_lazy_field(
        lambda p: impute_rows(p.forest, p._design) if p._rows.impute else None
    )
    groups: np.ndarray | None = make_lazy_field("_rows.groups")
    n: int = make_lazy_field(lambda self: len(self._design.index))
    ntree: int = make_lazy_field("forest.ntree")
    xvar_names: list[Hashable] = make_lazy_field(lambda self: list(self.forest.schema.names))
    yvar_names: Hashable | None = make_lazy_field("forest.schema.response")
    threshold: float | None = make_lazy_field("forest.threshold")
    minority: Hashable = make_lazy_field("forest.minority")
    positive: Hashable = make_lazy_field("forest.positive_label")
    rfq: bool = make_lazy_field("forest.rfq")

    votes = property(attrgetter("predicted"))
    _design = property(attrgetter("_rows.design"))

    def confint(self, level: float = 0.95, *, target: Hashable | None = None) -> pd.DataFrame:
        """Intervals for each row's probability of one class, after ``predict(newdata, se=True)``.

        They are for the forest's expected prediction over repeated studies, which can be biased
        for the true risk.

        Parameters
        ----------
        level : float
            The confidence level.
        target : class label, optional
            By default the fit's event.

        Returns
        -------
        DataFrame
            With columns ``estimate``, ``lower`` and ``upper``, all from 0 to 1.

        Examples
        --------
        >>> import imbalanced_rf as irf
        >>> breast = irf.load_breast().dropna()
        >>> fit = irf.imbalanced("status ~ .", breast[:150], ntree=200)
        >>> fit.predict(breast[150:], se=True).confint().columns.tolist()
        ['estimate', 'lower', 'upper']
        """
        if self._errors is None:
            raise ValueError("confint needs standard errors. Use fit.predict(newdata, se=True).")
        classes = self.forest.classes
        k = classes.index(
            self.positive if target is None else check_choice(target, "target", classes)
        )
        estimate = self._outcome.probabilities[:, k]
        lower, upper = self._errors.compute_interval(k, estimate, check_fraction(level, "level"))
        columns = {"estimate": estimate, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, self._design.index)

    def __getstate__(self) -> dict[str, object]:
        """Store the results, and drop the trees and training rows that they came from."""
        results = [
            "_n_training_rows",
            "_summary",
            "_metrics",
            *([] if self._design.y is None else ["_evaluation"]),
        ]
        state = get_picklable_state(self, keep=("err_rate", "imputed_data"))
        state |= {name: getattr(self, name) for name in results}
        return state | {"forest": drop_trees_and_rows(self.forest)}

    def _to_evaluation(self) -> Evaluation:
        return self._evaluation

    def _to_cv_evaluation(self) -> Evaluation:
        if not self.out_of_bag:
            return self._evaluation
        return make_cv_evaluation(self.forest, get_default_cv_run(self.forest))

    @cached_property
    def _evaluation(self) -> Evaluation:
        if self.out_of_bag and self.forest.pipeline.selection:
            return make_cv_evaluation(self.forest, get_default_cv_run(self.forest))
        design, proba = self._design, self._outcome.probabilities
        source = TRAINING_NEWDATA if self._n_training_rows else TEST
        if self.out_of_bag:
            source = IN_SAMPLE if np.isnan(proba).all() else OUT_OF_BAG
        return make_evaluation(self.forest, design.y, proba, source, design.index, self.groups)

    def _decode_predictor(self, name: Hashable) -> pd.Series:
        return decode_predictor(self.forest, self._design.x, name)

    @cached_property
    def _n_training_rows(self) -> int:
        training = None if self.out_of_bag else self.forest.training
        return count_training_rows(training, self._design) if training else 0

    def _make_frame(self, values: np.ndarray) -> pd.DataFrame:
        return self.forest.make_class_frame(values.copy(), self._design.index)

    def _make_labels(self, codes: np.ndarray | None) -> pd.Series | None:
        return None if codes is None else self.forest.make_label_series(codes, self._design.index)

    def _compute_error_curve(self) -> pd.DataFrame | None:
        if self._metrics is None or not self._metrics.confusion.any():
            return None
        if self.out_of_bag and self.forest.pipeline.selection:
            return compute_oob_error_curve(add_cv_metrics(self.forest))
        new = None if self.out_of_bag else self._rows.select_scorable()
        return compute_error_curve(self._outcome, self.forest, self._block_size, new)

    @cached_property
    def _metrics(self) -> SummaryMetrics | None:
        y, forest = self._design.y, self.forest
        if y is None or not (y >= 0).any():
            return None
        if self.out_of_bag:
            return add_cv_metrics(forest).oob_metrics
        perf_type = forest.settings.perf_type
        return compute_summary_metrics(y, self._outcome, forest.positive_class, perf_type)

    def _make_summary(self) -> Summary:
        return self._summary

    def _make_table(self) -> ReportTable:
        """Tabulate the scores; or each row, if it has a standard error or there is no response."""
        forest, source = self.forest, "In-sample" if self._n_training_rows else "Test-set"
        source = "Out-of-bag" if self.out_of_bag else source
        fields = [
            ("Decision rule", describe_decision_rule(forest)),
            (f"{source} rows", f"{self.n:,}"),
        ]
        if self._errors is not None:
            frame = self.confint()
            fields.append(("Estimate", f"the expected prediction for class {self.positive}"))
        elif self._metrics and (
            table := make_performance_table(self, forest, self._metrics, source)
        ):
            return table
        else:
            frame = self.predicted.rename(columns="Probability of {}".format)
        frame = frame.rename_axis(columns=None).assign(**{"Predicted class": self.class_.array})
        return ReportTable(format_caption(f"Predictions: {get_title(forest)}", fields), frame)

    @cached_property
    def _summary(self) -> Summary:
        summary = self._summarize_predictions()
        if self._errors is None:
            return summary
        head = self.confint().head(6).copy()
        head["class"] = self.class_.array[:6]
        head.insert(1, "se", self._errors.values[:6, self.forest.positive_class])
        caption = f"Probability of class {self.positive} in the first rows, with 95% intervals"
        note = "The intervals are for the forest's expected prediction, not for the true risk."
        # Without a response, the plain table is of these same rows.
        tables = summary.tables if self._metrics or len(self.forest.classes) > 2 else []
        return replace(summary, tables=[*tables, (caption, head)], notes=[*summary.notes, note])

    def _summarize_predictions(self) -> Summary:
        forest, labels, metrics = self.forest, self._outcome.labels, self._metrics
        predicted_counts = np.bincount(labels[labels >= 0], minlength=len(forest.classes))
        dropped = [("Training rows dropped", describe_dropped_rows(forest))]
        fields = [
            ("Rows", f"{self.n:,}" + (" (training data, out of bag)" if self.out_of_bag else "")),
            ("Rows left unpredicted", f"{(labels < 0).sum():,}"),
            *(dropped if forest.n_input_rows > forest.n else []),
            *make_size_fields(forest),
            ("Number of variables", f"{len(forest.schema.names):,}"),
            ("Decision rule", describe_decision_rule(forest)),
            ("Predicted classes", forest.format_class_counts(predicted_counts)),
        ]
        heading = f"Prediction: {get_title(forest)}"
        notes = make_conversion_notes(
            forest.schema.notes if self.out_of_bag else self._design.notes
        )
        if metrics is None:
            head = self.predicted.head(6).copy()
            head.insert(head.shape[1], "class", self.class_.array[:6], allow_duplicates=True)
            return Summary(heading, fields, [("First rows", head)], notes)
        fields += make_class_fields(forest, metrics.confusion.sum(axis=1) + metrics.unscored)
        prefix = get_held_out_prefix(forest) if self.out_of_bag else ""
        if self._n_training_rows:
            prefix = "in-sample "
            notes.append(
                f"{self._n_training_rows:,} of these rows trained the forest, so the scores are "
                "in-sample and too good. The fit's own printout has the out-of-bag scores."
            )
        summary = Summary(heading, fields, notes=notes)
        return add_metrics(summary, forest, metrics, prefix)


def make_evaluation(
    forest: Ensemble,
    y: np.ndarray | None,
    proba: np.ndarray,
    source: str,
    index: pd.Index,
    groups: np.ndarray | None,
) -> Evaluation:
    """Make the evaluation record of `proba`. `source` tells whether these are training rows."""
    if y is None:
        raise ValueError(
            "There are no observed responses to score against. "
            "Predict on data that includes the response column."
        )
    model = ModelThreshold(
        forest.threshold, forest.positive_label, forest.is_r_compatible, forest.rfq
    )
    y_proba = proba.clip(0, 1)[np.newaxis]
    evaluation = Evaluation(
        forest.classes, y, y_proba, forest.positive_class, source, model, index=index
    )
    if source in (TEST, TRAINING_NEWDATA):
        return replace(evaluation, groups=groups, lacks_groups=groups is None and forest.has_groups)
    # After calibration on other rows, OOB predictions are as good as held out.
    is_external = forest.pipeline.population.x is not None and source != IN_SAMPLE
    is_fitted = bool(forest.pipeline.search or (forest.calibration and not is_external))
    labels = forest.cross_fitted_labels if source == OUT_OF_BAG else None
    return replace(
        evaluation,
        groups=forest.labeled_rows.clusters if groups is None else groups,
        y_pred=None if labels is None else labels[np.newaxis],
        refit=OobRefit(forest) if source == OUT_OF_BAG else None,
        tie_codes=forest.tie_codes if source == OUT_OF_BAG else None,
        training_weight=forest.population_weight,
        is_fitted_to_rows=is_fitted,
        is_prevalence_fixed=forest.pipeline.population.prevalence is not None,
    )


def make_cv_evaluation(forest: Ensemble, run: CVRun) -> Evaluation:
    """Make the record of a cross-validation, with the event and the weights of `forest`."""
    rows, predictions = run.splitter.training, run.result.predictions
    proba = predictions.probabilities[0]
    evaluation = make_evaluation(forest, rows.y, proba, CROSS_VALIDATED, rows.index, rows.clusters)
    threshold = None
    if forest.threshold is not None:
        values = np.array([params["threshold"] for params in run.result.params.values()], float)
        threshold = float(values[0] + (values - values[0]).mean())  # Exact if they are all equal.
    if not (is_tested := (predictions.folds >= 0).any(axis=0)).all():
        y, weights = evaluation.y_true, evaluation.training_weight
        if weights is not None and evaluation.is_prevalence_fixed:  # It holds for the tested rows.
            totals, tested_totals = np.bincount(y, weights), np.bincount(y, weights * is_tested)
            weights = weights * (totals / np.where(tested_totals > 0, tested_totals, 1))[y]
        evaluation = replace(evaluation, y_true=np.where(is_tested, y, -1), training_weight=weights)
    # The record can be pickled, so it aligns arguments by rows without predictors.
    positions = TrainingData(np.empty((0, 0)), None, rows.index, kept=rows.kept)
    return replace(
        evaluation.with_predictions(predictions),
        threshold=ModelThreshold(threshold, forest.positive_label, False, forest.rfq),
        refit=run,
        align_rows=partial(
            align_to_training_rows, training=positions, n_input_rows=forest.n_input_rows
        ),
    )


def get_default_cv_run(forest: Ensemble) -> CVRun:
    """Return the cached cross-validation of `forest` with its own seed and the default folds."""
    cache = get_cache(forest)
    if "cv_run" not in cache:
        try:
            learner = ForestLearner.from_ensemble(forest, forest.workers, "this fit")
            seed = learner.refitter.spec.settings.seed
            assert seed is not None
            n_folds = min(DEFAULT_FOLD_COUNT, *map(len, find_groups(forest.rows).by_class))
            splitter = CVSplitter.from_folds(forest, forest.rows, max(n_folds, 2), 1, seed)
            (cache["cv_run"],) = cross_validate_all_rows([learner], splitter, forest.workers)
        except ValueError as error:
            raise ValueError(
                "Its rows calibrated, tuned or selected this fit, so it must be judged on new "
                f"data, as in fit.predict(newdata). Its cross-validation cannot run: {error}"
            ) from None
    return cache["cv_run"]


def decode_predictor(forest: Ensemble, x: np.ndarray, name: Hashable) -> pd.Series:
    """Decode the predictor `name` from the encoded rows `x`, for the argument `by`."""
    names, hint = list(forest.schema.names), f"Pass the column itself, as in data[{name!r}]."
    if name not in names:
        raise ValueError(f"by={name!r} is no predictor.{suggest_name(name, names)} {hint}")
    if not x.size:
        raise ValueError(f"by={name!r} needs the predictors, which this result lacks. {hint}")
    column = names.index(name)
    values = forest.schema.decode(x[[column]], columns=[column]).iloc[:, 0]
    if (values.isna() & ~np.isnan(x[column])).any():
        raise ValueError(f"by={name!r} has levels that the fit has never seen. {hint}")
    return values


def decode_training_predictor(forest: Ensemble, name: Hashable) -> pd.Series:
    """Decode a predictor of the training rows, which may be a candidate that was not selected."""
    candidates = restore_candidates(forest)
    return decode_predictor(candidates, candidates.rows.x, name)


def add_cv_metrics(forest: Ensemble) -> Ensemble:
    """After a selection, return `forest` with cross-validated summaries, not OOB ones."""
    if not (forest.pipeline.selection and forest.training):
        return forest
    prevalence = tuple(compute_rfq_prevalence(forest, k) for k in range(len(forest.classes)))
    try:
        evaluation = make_cv_evaluation(forest, get_default_cv_run(forest)).apply_arguments()
    except ValueError:  # The fit still prints and saves, and its score functions give the reason.
        return replace(forest, cached_metrics=CachedMetrics(None, None, prevalence))
    scores, errors = score_fold_predictions(evaluation, forest.settings.perf_type, forest.ntree)
    return replace(forest, cached_metrics=CachedMetrics(scores, errors, prevalence))


def predict_rows(
    forest: Ensemble, rows: EncodedRows, out_of_bag: bool, block_size: int
) -> Prediction:
    if not out_of_bag:
        sums, n_trees = predict_votes(forest, rows.table)
        if len(unusable := (~rows.is_usable).nonzero()[0]):
            sums[:, unusable] = n_trees[unusable] = 0
        outcome = forest.predict_from_votes(sums, n_trees, rows.design.y)
        return Prediction(forest, rows, outcome, n_trees, False, block_size)
    if forest.outcome_oob is None:
        raise ValueError('A fit with bootstrap="none" has no out-of-bag results. Give newdata.')
    return Prediction(forest, rows, forest.outcome_oob, forest.oob_times, True, block_size)


def add_tree_outputs(
    prediction: Prediction, classes: bool, nodes: bool, trees: pd.Index | None
) -> Prediction:
    """Add each tree's class for each row, or its leaf, or both. `trees` has their numbers."""
    forest, rows = prediction.forest, prediction._rows
    index, is_usable = rows.design.index, rows.is_usable
    check_tree_frame_memory(len(index), forest.ntree, "predict_all or nodes")
    leaves = find_leaves(rows.table, forest.trees, range(forest.ntree), forest.workers)
    if classes:
        codes = np.empty(leaves.shape, np.int16)
        for batch, batch_nodes in unpack_batches(forest.trees):
            reached = leaves[batch.start : batch.stop] + batch_nodes.starts[:-1, np.newaxis]
            codes[batch.start : batch.stop] = get_leaf_classes(forest, batch_nodes.value)[reached]
        # pandas infers the dtype once here, which is much faster than from each tree's objects.
        labels = pd.Series(np.fromiter([*forest.classes, None], object)).array
        individual = pd.DataFrame(dict(enumerate(map(labels.take, np.where(is_usable, codes, -1)))))
        individual.index, individual.columns = index, make_tree_index(forest.ntree, trees)
        prediction = replace(prediction, individual=individual)
    if nodes:
        numbers = leaves + 1 if is_usable.all() else np.where(is_usable, leaves + 1, np.nan)
        prediction = replace(prediction, nodes=make_tree_frame(numbers, index, trees))
    return prediction
