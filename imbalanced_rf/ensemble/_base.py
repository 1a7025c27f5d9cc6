"""The inner model of a fit, which R stores in the component ``forest``, and its parts."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..metrics._threshold_selection import cross_fit_labels
from ..preprocessing import Schema
from ..tree import (
    ERROR_METRICS,
    MISCLASS,
    VOTE_SCALE,
    Decision,
    Outcome,
    Sampler,
    Table,
    Trees,
    VoteSums,
    Workers,
    apply_decision,
    compute_sample_sizes,
    ensure_writable,
    make_table,
    sum_votes,
)
from ..utils._param_validation import check_integer, check_n_jobs
from ..utils._plotting import compute_chart_height, draw_dot_chart, prepare_axes
from ..utils._summary import ReportTable, Summary, SummaryMixin
from ._groups import assign_folds, find_groups
from ._oob_metrics import (
    ERROR_NAMES,
    CachedMetrics,
    OobSample,
    SummaryMetrics,
    compute_summary_metrics,
    find_tie_codes,
)
from ._params import PipelineSpec, Settings, ThresholdCriterion, check_perf_type, validate_param
from ._sampling import make_fixed_sampler, make_sampler
from ._training_data import TrainingData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DATA_HINT = "Read it with read_r_forest(path, data=...), giving the rows that it was grown on."
CLASS_COUNTS = "class counts"  # In `unknown_settings`, if `class_counts` is only an estimate.
INBAG_HINT = (
    "Fit it in R with keep.inbag=TRUE, or do without out-of-bag rows, as newdata= and oob=False do."
)


@dataclass(frozen=True, eq=False)
class RModelMetadata:
    """Metadata of a forest imported from R, whose samples cannot be redrawn from tree keys."""

    package: str
    unknown_settings: tuple[
        str, ...
    ] = ()  # Settings that R's file lacks. They hold their defaults.
    inbag: np.ndarray | None = None  # uint32 or narrower (ntree, n)
    counts_all_rows: bool = False  # Whether node counts are of all rows, not the in-bag rows.
    gini: np.ndarray | None = None  # float64 (p,): randomForest's decrease in impurity.
    # R breaks ties at random, so its labels and errors are stored. They are valid while
    # `Ensemble.decision_key` equals this key.
    decision_key: str = ""
    labels_oob: np.ndarray | None = None  # int32 (n,), or -1.
    err_rate: np.ndarray | None = None  # float64 (blocks, 2 + classes): the trees, then errors.
    no_rows_reason: str = ""  # Why the fit has no training rows and no out-of-bag results.

    def take_trees(self, indices: np.ndarray) -> RModelMetadata:
        """Return the metadata that is valid for the trees at `indices`."""
        inbag = None if self.inbag is None else self.inbag[indices]
        return replace(
            self, inbag=inbag, gini=None, decision_key="", labels_oob=None, err_rate=None
        )


def compress_counts(counts: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(counts, np.min_scalar_type(int(counts.max())))


def make_missing_component_error(needed: str, hint: str) -> ValueError:
    return ValueError(f"This needs {needed}, which R's file does not hold. {hint}")


@dataclass(frozen=True, eq=False, repr=False)
class Vimp(SummaryMixin):
    """Variable importance, with the way it was measured.

    Attributes
    ----------
    importance : DataFrame
        The increase in error. A row for each predictor; the columns are ``all``, then the classes.
    kind : {"permute", "anti", "random", "breiman"}
        Breiman's is the decrease in each single tree's accuracy when the column is shuffled.
    measure : {"gmean", "misclass", "brier"}
    block_size : int
    standard_error : DataFrame or None
        For Breiman's kind, the standard error of the mean over trees.
    local : DataFrame or None
        For Breiman's kind with ``local_imp``: a row for each predictor, a column for each case.
    in_sample : bool
        Whether `newdata` included training rows, on which noise too has a positive importance.
    """

    importance: pd.DataFrame
    kind: str
    measure: str
    block_size: int
    standard_error: pd.DataFrame | None = None
    local: pd.DataFrame | None = None
    in_sample: bool = False

    @property
    def description(self) -> str:
        """The kind, the measure and the block size, in words."""
        kind = "Breiman's permutation" if self.kind == "breiman" else self.kind
        rows = ", in sample" if self.in_sample else ""
        return f"{kind}, {ERROR_NAMES[self.measure]} error, block size {self.block_size}{rows}"

    def sort_table(self) -> pd.DataFrame:
        """The table, with the most important predictor first."""
        return self.importance.iloc[np.argsort(-self.importance.to_numpy()[:, 0], kind="stable")]

    def plot(self, ax: Axes | None = None, n_var: int = 30) -> Axes:
        """Draw the `n_var` most important predictors, and return the Axes."""
        max_items = min(check_integer(n_var, "n_var", 1), len(self.importance))
        ax = prepare_axes(ax, size=(6.0, compute_chart_height(max_items)))
        draw_dot_chart(ax, self.importance.iloc[:, 0], max_items)
        ax.set_xlabel(f"Importance\n({self.description})")
        return ax

    def _make_summary(self) -> Summary:
        return Summary(
            f"Variable importance ({self.description})", tables=[("", self.sort_table())]
        )

    def _make_table(self) -> ReportTable:
        frame = self.importance.rename_axis(index="Predictor")
        frame.columns = ["Importance", *(f"For class {label}" for label in frame.columns[1:])]
        if self.standard_error is not None:
            frame.insert(1, "Standard error", self.standard_error.iloc[:, 0].to_numpy())
        frame = frame.sort_values("Importance", ascending=False, kind="stable")
        return ReportTable(f"Variable importance ({self.description}).", frame)


_N_THRESHOLD_FOLDS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """The trees, the encoded training rows and their vote sums, from which all results derive."""

    schema: Schema
    settings: Settings
    trees: Trees
    class_counts: np.ndarray
    n_input_rows: int
    sampling: str
    training: TrainingData | None
    votes: VoteSums | None
    threshold: float | None  # On the probability of the positive class; None unless two classes.
    vimp: Vimp | None = None
    calibration: tuple[float, float, float] | None = None
    cached_metrics: CachedMetrics | None = None
    test: TrainingData | None = None  # randomForest's xtest and ytest.
    workers: Workers = field(default_factory=Workers)
    pipeline: PipelineSpec = field(default_factory=PipelineSpec)
    prevalence: float | None = None  # Of the positive class, in the calibration's population.
    r_metadata: RModelMetadata | None = None  # For a forest that R grew.

    def set_n_jobs(self, n_jobs: int | None) -> Ensemble:
        if n_jobs is None or (n_jobs := check_n_jobs(n_jobs)) == self.workers.n_jobs:
            return self
        return replace(self, workers=replace(self.workers, n_jobs=n_jobs))

    def __getstate__(self) -> dict[str, object]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        # Read-only arrays, as memory-mapping gives, would compile every kernel anew.
        rows = self.training
        if rows and rows.y is not None:
            rows = replace(rows, y=np.require(rows.y, requirements=["A", "E", "W"]))
        vars(self).update(trees=ensure_writable(self.trees), training=rows)

    @property
    def ntree(self) -> int:
        return self.settings.ntree

    @property
    def block_size(self) -> int:
        return min(self.settings.block_size, self.ntree)

    def has_setting(self, setting: str) -> bool:
        return self.r_metadata is None or setting not in self.r_metadata.unknown_settings

    # The training data

    @property
    def n(self) -> int:
        return int(self.class_counts.sum() if self.schema.outcome else self.class_counts[0])

    @property
    def classes(self) -> tuple[Hashable, ...]:
        return self.schema.classes or ("real", "synthetic")

    @property
    def has_predictors(self) -> bool:
        return self.training is not None and len(self.training.x) > 0

    @property
    def has_groups(self) -> bool:
        """Whether the fit was given groups. Without the rows, only `sampling` records it."""
        return self.training.groups is not None if self.training else "subjects" in self.sampling

    @property
    def has_inbag(self) -> bool:
        """Whether the training rows and each tree's in-bag counts are both available."""
        return self.has_predictors and (
            self.r_metadata is None or self.r_metadata.inbag is not None
        )

    @property
    def rows(self) -> TrainingData:
        """The training rows. Raises ValueError if their predictors are not stored."""
        if not len(self.labeled_rows.x):
            raise make_missing_component_error("the predictors of the training rows", DATA_HINT)
        return self.labeled_rows

    @property
    def labeled_rows(self) -> TrainingData:
        """The training rows, perhaps without predictors. Raises ValueError if not stored."""
        if self.training is None:
            raise ValueError(
                f"This needs the training rows, but {self.describe_missing_rows()}. "
                "Give new data instead, or use a fit that has its data."
            )
        return self.training

    def describe_missing_rows(self, name: str = "the fit") -> str:
        """Return the clause that says why `training` is None."""
        if self.r_metadata and self.r_metadata.no_rows_reason:
            return f"{name} has no training rows, because {self.r_metadata.no_rows_reason}"
        return f"{name} was saved with data=False"

    @property
    def class_codes(self) -> np.ndarray:
        return np.zeros(self.n, np.int32) if self.labeled_rows.y is None else self.labeled_rows.y

    @cached_property
    def table(self) -> Table:
        return make_table(self.rows.x, self.schema.n_levels)

    @cached_property
    def sampler(self) -> Sampler:
        if self.r_metadata is None:
            return make_sampler(self.settings, self.rows, self.minority_class)
        if self.labeled_rows and self.r_metadata.inbag is None:
            raise make_missing_component_error("each tree's in-bag rows", INBAG_HINT)
        assert self.r_metadata.inbag is not None and len(self.r_metadata.inbag) == len(
            self.trees.keys
        )
        return make_fixed_sampler(self.r_metadata.inbag)

    def check_node_counts(self, purpose: str) -> None:
        """Raise ValueError if the nodes lack their row counts."""
        if self.r_metadata and not compute_sample_sizes(self.trees).all():
            raise make_missing_component_error(
                f"the number of rows in each node, {purpose}", DATA_HINT
            )

    @property
    def oob_times(self) -> np.ndarray:
        """For each training row, the number of trees in which it was out of bag."""
        assert self.labeled_rows and self.votes
        return self.votes.n_out_of_bag

    # The decision rule and its results

    @property
    def rfq(self) -> bool:
        """Whether the method's threshold is the prevalence."""
        calibrated = self.calibration is not None
        return self.settings.method == "rfq" or (self.settings.rebalanced and calibrated)

    @cached_property
    def decision(self) -> Decision:
        decision = make_decision(self.class_counts, self.settings.cutoff)
        return decision._replace(
            positive_class=self.positive_class,
            threshold=decision.threshold if self.threshold is None else self.threshold,
            calibration=np.array(self.calibration or (), np.float64),
        )

    @property
    def minority_class(self) -> int:
        return int(self.class_counts.argmin())

    @property
    def minority(self) -> Hashable:
        return self.classes[self.minority_class]

    @property
    def positive_class(self) -> int:
        """The code of the event, to which the threshold, calibration and scores refer."""
        code = self.pipeline.positive_class
        return self.minority_class if code is None else code

    @property
    def positive_label(self) -> Hashable:
        return self.classes[self.positive_class]

    @property
    def is_r_compatible(self) -> bool:
        """Whether R could make this fit too, so that R's defaults for its scores apply."""
        return not (self.calibration or self.pipeline.criterion or self.pipeline.selection)

    def check_not_selected(self, function: str, hint: str) -> None:
        """Raise ValueError for a result of `select_variables`, as `function` cannot repeat it."""
        if self.pipeline.selection:
            raise ValueError(
                f"{function} would be optimistically biased after select_variables, as the same "
                f"rows selected the predictors. {hint}"
            )

    @property
    def has_selected_threshold(self) -> bool:
        """Whether the threshold was selected on predictions, and not given or derived."""
        criterion = self.pipeline.criterion
        if criterion is None or (criterion.kind == "cost" and self.calibration):
            return False
        return criterion.uses_scores

    @cached_property
    def population_weight(self) -> np.ndarray | None:
        """The weights that give the training rows the prevalence of the target population."""
        weights, population = self.sample_weight, self.pipeline.population
        if self.prevalence is None or (population.prevalence is None and population.x is None):
            return weights
        weights = np.ones(self.n) if weights is None else weights
        targets = np.array([self.get_target_prevalence(k) for k in range(2)]) * weights.sum()
        return weights * (targets / np.bincount(self.class_codes, weights))[self.class_codes]

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The sampling weights of the training rows: those given to `calibrate`, or `case_wt`."""
        weights = self.pipeline.population.training_weights
        return self.labeled_rows.case_wt if weights is None else weights

    def get_target_prevalence(self, k: int) -> float:
        """Return the fraction of class `k` in the population that the probabilities describe."""
        if self.prevalence is not None:
            return self.prevalence if k == self.positive_class else 1 - self.prevalence
        return (
            self.labeled_rows.compute_prevalence(k)
            if self.training
            else float(self.class_counts[k] / self.n)
        )

    def predict_from_votes(
        self, sums: np.ndarray, n_trees: np.ndarray, y: np.ndarray | None = None
    ) -> Outcome:
        """Convert vote sums to probabilities and labels, and to errors if `y` is given."""
        metric = ERROR_METRICS.get(self.settings.perf_type, MISCLASS)
        return apply_decision(sums, n_trees, self.decision, y, metric)

    @cached_property
    def outcome(self) -> Outcome | None:
        if (votes := self.votes) is None:
            return None
        every_tree = np.full(self.n, self.ntree, np.int32)
        sums = votes.in_bag + votes.out_of_bag
        if self.r_metadata and self.settings.breiman:  # R kept only the out-of-bag votes.
            if not self.has_predictors:
                return None
            sums, _ = sum_votes(self.table, self.trees, self.decision.reference_class, self.workers)
        return self.predict_from_votes(sums, every_tree, self.labeled_rows.y)

    @cached_property
    def outcome_oob(self) -> Outcome | None:
        if (votes := self.votes) is None or self.settings.bootstrap == "none":
            return None
        outcome = self.predict_from_votes(votes.out_of_bag, votes.n_out_of_bag, self.labeled_rows.y)
        if (stored := self.r_results) is None or stored.labels_oob is None:
            return outcome
        # One vote per stored label reproduces R's labels and their errors.
        sums = VOTE_SCALE * (stored.labels_oob == np.arange(len(self.classes))[:, np.newaxis])
        voted = (stored.labels_oob >= 0) & (votes.n_out_of_bag > 0)
        _, labels, errors = self.predict_from_votes(
            sums, voted.astype(np.int32), self.labeled_rows.y
        )
        is_brier = self.settings.perf_type == "brier"
        return Outcome(outcome.probabilities, labels, outcome.errors if is_brier else errors)

    @property
    def decision_key(self) -> str:
        """A key for all that determines the labels and errors, apart from the trees."""
        settings = self.settings
        cutoffs = [float(value) for value in (self.decision.threshold, *self.decision.cutoffs)]
        return f"{settings.ntree} {settings.perf_type} {cutoffs} {self.calibration is not None}"

    @property
    def r_results(self) -> RModelMetadata | None:
        """R's stored labels and errors, if the decision rule is still the one that R used."""
        return (
            self.r_metadata
            if self.r_metadata and self.r_metadata.decision_key == self.decision_key
            else None
        )

    @cached_property
    def cross_fitted_labels(self) -> np.ndarray | None:
        """OOB labels, each at a threshold selected without its row, if OOB rows selected it."""
        criterion, outcome = self.pipeline.criterion, self.outcome_oob
        if not (criterion and outcome and self.has_selected_threshold):
            return None
        if self.pipeline.threshold_rows:
            return None
        positive, labels = self.positive_class, outcome.labels.copy()
        y, weights = self.class_codes == positive, self.population_weight
        rows, y, weights = OobSample.from_mask(labels >= 0, y, weights)
        folds = assign_folds(find_groups(self.labeled_rows), _N_THRESHOLD_FOLDS, 0)[rows]
        scores = outcome.probabilities[rows, positive]
        is_flagged = cross_fit_labels(criterion.kind, criterion.value, scores, y, weights, folds)
        labels[rows] = np.where(is_flagged, positive, 1 - positive)
        return labels

    @cached_property
    def oob_metrics(self) -> SummaryMetrics | None:
        if self.cached_metrics:
            return self.cached_metrics.scores
        if self.outcome_oob is None or (y := self.labeled_rows.y) is None:
            return None
        args = self.settings.perf_type, self.population_weight, self.cross_fitted_labels
        return compute_summary_metrics(
            y, self.outcome_oob, self.positive_class, *args, self.tie_codes
        )

    @cached_property
    def tie_codes(self) -> np.ndarray | None:
        """Codes that are equal for training rows that no tree separates; None if few are."""
        if not self.has_predictors or (y := self.rows.y) is None:
            return None
        # In-bag rows with a missing value are routed at random, so their stored votes differ.
        outcome = None if self.table.has_missing.any() else self.outcome
        proba = outcome.probabilities if outcome else None
        return find_tie_codes(self.table, self.trees, y, proba, self.workers)

    # Labels for tables

    @cached_property
    def labels(self) -> pd.Index:
        return pd.Index(self.classes, tupleize_cols=False)

    @cached_property
    def label_type(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(self.labels)

    @property
    def names(self) -> pd.Index:
        return pd.Index(self.schema.names, tupleize_cols=False)

    def make_class_frame(self, values: np.ndarray, index: pd.Index) -> pd.DataFrame:
        # With views, renaming an axis of the frame does not rename the original.
        return pd.DataFrame(values, index.view(), self.labels.view(), copy=False)

    def make_label_series(self, codes: np.ndarray, index: pd.Index) -> pd.Series:
        labels = pd.Categorical.from_codes(codes, dtype=self.label_type, validate=False)
        return pd.Series(labels, index, name=self.schema.response)

    def format_class_counts(self, counts: np.ndarray, max_items: int = 10) -> str:
        """Format one count per class, as in "N=148, R=46"."""
        pairs = [f"{label}={count:,}" for label, count in zip(self.classes, counts, strict=True)]
        text = ", ".join(pairs[:max_items])
        return text if len(pairs) <= max_items else f"{text} and {len(pairs) - max_items} more"


def set_perf_type(forest: Ensemble, perf_type: object) -> Ensemble:
    """Return the same forest with another error metric."""
    metric = validate_param("perf_type", perf_type)
    check_perf_type(metric, forest.schema)
    return replace(forest, settings=replace(forest.settings, perf_type=metric))


def make_decision(class_counts: np.ndarray, cutoff: tuple[float, ...] | None = None) -> Decision:
    """Return the rule: the largest probability / `cutoff` wins, and a tie goes to the rarest."""
    tie_order = np.argsort(class_counts, kind="stable").astype(np.int64)
    minority, majority = int(tie_order[0]), int(tie_order[-1])
    cutoffs = np.array(cutoff or np.ones(len(class_counts)), np.float64)
    threshold = float(cutoffs[minority] / cutoffs.sum())
    return Decision(minority, majority, threshold, tie_order, cutoffs, np.empty(0))


def set_cutoff(forest: Ensemble, cutoff: tuple[float, ...] | None) -> Ensemble:
    """Return the same forest, labelling rows by the largest probability / `cutoff`."""
    cutoffs = make_decision(forest.class_counts, cutoff).cutoffs
    threshold = float(cutoffs[forest.positive_class] / cutoffs.sum()) if len(cutoffs) == 2 else None
    pipeline = replace(forest.pipeline, criterion=None, threshold_rows=None)
    settings = replace(forest.settings, cutoff=cutoff)
    return replace(forest, settings=settings, threshold=threshold, pipeline=pipeline)


def set_positive_class(forest: Ensemble, code: int) -> Ensemble:
    """Name the event, and restate the threshold, calibration and prevalence for that class."""
    result = replace(forest, pipeline=replace(forest.pipeline, positive_class=code))
    if code == forest.positive_class or forest.threshold is None:
        return result
    pipeline, calibration = result.pipeline, forest.calibration
    if target := pipeline.population.prevalence:
        pipeline = replace(pipeline, population=replace(pipeline.population, prevalence=1 - target))
    if (criterion := pipeline.criterion) and criterion.kind != "prevalence":
        # A rate or a cost was for the other class, so only its threshold carries over.
        criterion = ThresholdCriterion("number", 1 - forest.threshold)
        pipeline = replace(pipeline, criterion=criterion, threshold_rows=None)
    return replace(
        result,
        pipeline=pipeline,
        threshold=1 - forest.threshold,
        calibration=calibration and (-calibration[0], calibration[1], calibration[2]),
        prevalence=forest.prevalence and 1 - forest.prevalence,
    )
