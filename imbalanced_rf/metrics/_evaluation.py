"""The evaluation record, which is the input of every score, curve, interval and comparison."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from ..preprocessing import TableLike
from ..utils._messages import emit_warning
from ..utils._param_validation import check_choice
from ..utils._summary import SummaryFields
from ._ranking import ProbaTable, Ranking, compute_confusion_matrix, compute_ratio, take_rows
from ._registry import METRICS
from ._scorer import DecisionThreshold, RankedScores, Repeat, compute_nanmean
from ._ties import TiedScores
from ._validation import (
    Column,
    Columns,
    count_clipped_rows,
    encode_binary_labels,
    read_groups,
    read_proba,
    read_weights,
)

# The values of `Evaluation.source`, as printed.
OUT_OF_BAG, IN_SAMPLE = "out-of-bag", "in-sample (no row is out of bag)"
TRAINING_NEWDATA = "in-sample (newdata contains training rows)"
CROSS_VALIDATED, TEST, SUPPLIED = "cross-validated", "predicted", "supplied"
SCORES = "supplied scores"  # They rank the rows, but are not probabilities.

BAYES_THRESHOLD = DecisionThreshold(0.5)
FOLD_THRESHOLDS = DecisionThreshold(np.nan, by_fold=True)

Threshold: TypeAlias = "float | str | None"
Scorable: TypeAlias = "ScorableResult | Column"


class FoldPredictions(NamedTuple):
    """The held-out predictions of a cross-validation."""

    folds: np.ndarray  # int (n_repeats, n_rows): the test fold of each row; -1 if not predicted.
    probabilities: np.ndarray  # (n_repeats, n_rows, n_classes); NaN if not predicted.
    labels: np.ndarray  # int (n_repeats, n_rows): the class code at the fold's own threshold.


class OobPredictions(NamedTuple):
    """The out-of-bag predictions of a forest."""

    probabilities: np.ndarray  # (n_rows, n_classes)
    tie_codes: np.ndarray | None  # As `Evaluation.tie_codes`.


Predictions: TypeAlias = FoldPredictions | OobPredictions | np.ndarray

# Maps row indices, and new predictions for those rows only, to a vector of scores. An array of
# predictions has shape (n_rows, n_classes). A scorer can be pickled, and returns NaN for a score
# that is undefined on those rows.
Scorer = Callable[[np.ndarray, Predictions], np.ndarray]


class Variance(NamedTuple):
    """The variance of each score, or NaN where refitting cannot estimate it.

    Without `df`, it is only the component that resampling fixed predictions omits, and is added
    to the bootstrap variance. With `df`, it is the total variance: the interval is Student's on
    `df` degrees of freedom, and on neither side narrower than the bootstrap interval.
    """

    values: np.ndarray
    df: float | None = None
    bias: np.ndarray | float = 0.0  # The estimate minus its unbiased value, which extends a bound.
    excess_scale: float = 1.0  # With `df`, multiplies the variance beyond the bootstrap's.


class VarianceEstimator(Protocol):
    """Refits a model that predicted its own training rows, to estimate the training variance.

    One is created for every score, so all expensive work belongs in `estimate_variance`.
    """

    def estimate_variance(self, score: Scorer, seed: int) -> Variance: ...


class UnavailableRefit:
    """Replaces a `VarianceEstimator` in a pickle, which must not hold the training rows."""

    def estimate_variance(self, score: Scorer, seed: int) -> Variance:
        raise ValueError(
            "This interval refits the model, but a pickled result does not hold the training rows. "
            "Compute the result again from the fit, or call confint before pickling."
        )


class ModelThreshold(NamedTuple):
    """A model's own event and decision threshold."""

    value: float | None  # None if the model has no single threshold.
    label: Hashable  # The event, to whose probability `value` applies.
    is_r_compatible: bool = False  # R could make this model, so R's summary has R's defaults.
    is_rfq: bool = False


class ScorableResult:
    """The base class of the results that the scoring functions accept."""

    def _to_evaluation(self) -> Evaluation:
        """Return the record of the predictions, or raise ValueError if there is none to score."""
        raise NotImplementedError

    def _to_cv_evaluation(self) -> Evaluation:
        """Return the record of a fit's cross-validation, or the own record of any other result.

        The cross-validation runs once, from the fit's seed. If it cannot, this raises ValueError.
        """
        return self._to_evaluation()

    def _get_predictor(self) -> Callable[[TableLike], ScorableResult] | None:
        """Return the function that predicts new rows, if the result contains a fitted forest."""
        return None

    def _decode_predictor(self, name: Hashable) -> pd.Series:
        """Return a predictor's value in each row of the record, or raise ValueError."""
        raise ValueError(f"This result holds no predictor {name!r}. Pass a label for each row.")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Observed classes and their predicted probabilities, with all that determines their scores.

    With `folds`, the AUC is averaged over the folds that have both classes, and the other
    metrics pool the folds. All metrics are averaged over repeats.
    """

    classes: tuple[Hashable, ...]
    y_true: np.ndarray  # (n_rows,) class codes; -1 if the response is missing or the weight is 0.
    y_proba: np.ndarray  # (n_repeats, n_rows, n_classes); NaN if not predicted.
    positive_class: int = 0  # A class code.
    source: str = SUPPLIED
    threshold: ModelThreshold | None = None  # None for labels without a model.
    sample_weight: np.ndarray | None = None
    groups: np.ndarray | None = None  # (n_rows,) codes of the units that the bootstrap resamples.
    folds: np.ndarray | None = None  # As `FoldPredictions.folds`.
    y_pred: np.ndarray | None = None  # As `FoldPredictions.labels`, or cross-fitted OOB labels.
    refit: VarianceEstimator | None = None  # Widens out-of-bag and cross-validated intervals.
    tie_codes: np.ndarray | None = None  # (n_rows,) equal for OOB rows that no tree separates.
    # For training rows, the weights that map them to the target population: the default weights.
    training_weight: np.ndarray | None = None
    is_prevalence_fixed: bool = False  # Whether those weights carry a prevalence that was given.
    lacks_groups: bool = False  # The model has groups, but those of these new rows are unknown.
    n_clipped: int = 0  # The rows of `prob` with a value outside [0, 1].
    is_fitted_to_rows: bool = False  # Whether these rows calibrated or tuned the model.
    # The last two fields match the user's arguments to the rows. `apply_arguments` clears them,
    # so that a score does not retain them. `align_rows(values, name)` accepts values that also
    # cover the rows that a fit omitted.
    index: pd.Index | None = None
    align_rows: Callable[[Column, str], Column] | None = None

    # Construction

    @classmethod
    def from_codes(
        cls, y_true: np.ndarray, classes: tuple[Hashable, ...], labels: object = None
    ) -> Evaluation:
        """Make a record without predictions. It has the index of `labels`, if that is a Series."""
        index = labels.index if isinstance(labels, pd.Series) else None
        return cls(classes, y_true, np.empty((0, len(y_true), len(classes))), index=index)

    def apply_arguments(
        self,
        prob: Columns | None = None,
        groups: Column | None = None,
        weights: Column | None = None,
        positive: Hashable | None = None,
        *,
        clip: bool = True,
        prob_name: str = "prob",
        r_defaults: bool = False,
        ranks_only: bool = False,
    ) -> Evaluation:
        """Validate the arguments of a public function and return the record that they specify.

        By default the positive class and the weights are the model's. Without a model, or with
        `r_defaults` for a model that R could make, the rows are unweighted and the positive class
        is the rarer one (the first on a tie). `clip` is as in `read_proba`. `ranks_only` is for
        a caller that needs only the order of the predictions.
        """
        if self.source == SCORES and prob is None and not ranks_only:
            raise ValueError(
                "This model's values are scores, not probabilities. Use plot_roc or plot_pr, or "
                "convert the scores to probabilities first."
            )
        labels = self.y_true if self.index is None else pd.Series(self.y_true, self.index)
        if self.align_rows:
            weights = None if weights is None else self.align_rows(weights, "weights")
            groups = None if groups is None else self.align_rows(groups, "groups")
        model = self.threshold
        if model and not (r_defaults and model.is_r_compatible):
            positive = model.label if positive is None else positive
            result = (
                self if self.training_weight is None else self.with_weights(self.training_weight)
            )
        else:
            result = self
        if weights is not None:
            result = self.with_weights(read_weights(labels, weights))
            result = replace(result, is_prevalence_fixed=False)
        if positive is None:
            code = int(result.class_totals.argmin()) if self.classes else 0
        else:
            code = self.classes.index(check_choice(positive, "positive", self.classes))
        result = replace(result, positive_class=code, index=None, align_rows=None)
        if prob is not None:
            y_proba = read_proba(labels, prob, self.classes, code, clip, prob_name)
            result = replace(result.with_predictions(y_proba), source=SUPPLIED, refit=None)
            if clip:
                result = replace(result, n_clipped=count_clipped_rows(labels, prob, prob_name))
        groups = self.groups if groups is None else groups
        if groups is None:
            return result
        codes = read_groups(labels, groups, ~np.isnan(result.max_proba))
        return replace(result, groups=codes, lacks_groups=False)

    def check_intervals(self) -> None:
        """Raise ValueError if an interval from these rows would not hold for new rows."""
        if self.source in (IN_SAMPLE, TRAINING_NEWDATA):
            raise ValueError(
                f"These scores are {self.source}, so they do not estimate the performance on new "
                "rows. Take the intervals from fit.predict(newdata), on rows not used in training."
            )
        if self.lacks_groups:
            raise ValueError(
                "The fit has groups, so an interval needs the subject of each new row. Pass "
                "groups=, or include the fit's group column in newdata."
            )

    def with_weights(self, weights: np.ndarray) -> Evaluation:
        """Set `sample_weight`, and mark the rows of weight 0 as missing."""
        return replace(self, y_true=np.where(weights > 0, self.y_true, -1), sample_weight=weights)

    def with_predictions(self, predictions: Predictions) -> Evaluation:
        """Replace the predictions. An array has shape (n_rows, n_classes)."""
        if isinstance(predictions, FoldPredictions):
            folds, y_proba, y_pred = predictions
            return replace(self, y_proba=y_proba, folds=folds, y_pred=y_pred, tie_codes=None)
        proba, ties = predictions if isinstance(predictions, tuple) else (predictions, None)
        return replace(self, y_proba=proba[np.newaxis], folds=None, y_pred=None, tie_codes=ties)

    def take_rows(self, rows: np.ndarray) -> Evaluation:
        """Return the record of a subset of the rows, selected by indices or by a boolean mask.

        It has no `refit` or `align_rows`, because those refer to the rows of the full record.
        """
        by_repeat = np.s_[:, rows]
        return replace(
            self,
            y_true=self.y_true[rows],
            y_proba=self.y_proba[by_repeat],
            sample_weight=take_rows(self.sample_weight, rows),
            groups=take_rows(self.groups, rows),
            folds=take_rows(self.folds, by_repeat),
            y_pred=take_rows(self.y_pred, by_repeat),
            tie_codes=take_rows(self.tie_codes, rows),
            training_weight=take_rows(self.training_weight, rows),
            index=None if self.index is None else self.index[rows],
            refit=None,
            align_rows=None,
        )

    # Classes and rows

    def get_weights(self) -> np.ndarray:
        """Return `sample_weight`, or ones if there is none."""
        return np.ones(len(self.y_true)) if self.sample_weight is None else self.sample_weight

    @property
    def positive_label(self) -> Hashable:
        return self.classes[self.positive_class]

    @property
    def negative_label(self) -> Hashable:
        return self.classes[1 - self.positive_class]

    @cached_property
    def class_totals(self) -> np.ndarray:
        """The count or total weight of each class, including rows that have no prediction."""
        return np.bincount(self.y_true + 1, self.sample_weight, len(self.classes) + 1)[1:]

    @property
    def prevalence(self) -> float:
        return float(compute_ratio(self.class_totals[self.positive_class], self.class_totals.sum()))

    @cached_property
    def positive_proba(self) -> np.ndarray:
        """(n_repeats, n_rows) probabilities of the positive class; NaN if a row is not scored."""
        return np.where(self.y_true < 0, np.nan, self.y_proba[..., self.positive_class])

    @cached_property
    def max_proba(self) -> np.ndarray:
        """Each row's maximum of `positive_proba`, which is NaN only if no repeat scores it."""
        return np.fmax.reduce(self.positive_proba)

    def count_infinite_losses(self) -> int:
        """Count the rows whose class has probability 0 in some repeat, which log loss omits."""
        worst = np.where(self.y_true == self.positive_class, 0, 1)
        return int((self.positive_proba == worst).any(axis=0).sum())

    def describe_rows(self) -> SummaryFields:
        """Return the fields of a printout that describe the two classes and the predictions."""
        names = ("Majority", "Minority") if self.prevalence <= 0.5 else ("Negative", "Positive")
        fields, unscored = [], []
        for name, code in zip(names, (1 - self.positive_class, self.positive_class), strict=True):
            rows = self.y_true == code
            size = f"n = {rows.sum():,}"
            if self.sample_weight is not None:
                size += f", weight {self.class_totals[code]:,.7g}"
            fields.append((f"{name} class", f"{self.classes[code]} ({size})"))
            unscored.append(f"{np.isnan(self.max_proba[rows]).sum():,} {name.lower()}")
        n_repeats = len(self.y_proba)
        suffix = f", scores averaged over {n_repeats:,} repeats" if n_repeats > 1 else ""
        fields.append(("Probabilities", self.source + suffix))
        if np.isnan(self.max_proba[self.y_true >= 0]).any():
            fields.append(("Rows not scored", ", ".join(unscored)))
        if self.n_clipped:
            fields.append(("Rows clipped to [0, 1]", f"{self.n_clipped:,}"))
        return fields

    # Thresholds

    @property
    def model_threshold(self) -> DecisionThreshold | None:
        """The model's own threshold, expressed for the probability of the positive class."""
        if self.threshold is None:
            return None
        value = self.threshold.value
        if value is None:
            value = self.prevalence
        elif self.threshold.label != self.positive_label:
            # A probability equal to the threshold is still assigned to the model's event.
            value = min(math.nextafter(1 - value, 2), 1.0)
        return DecisionThreshold(value, by_fold=self.y_pred is not None)

    def resolve_threshold(self, threshold: object) -> DecisionThreshold:
        """Validate the `threshold` argument of a public function and return its meaning here."""
        if threshold is not None and not (isinstance(threshold, str) and threshold == "auto"):
            return _parse_threshold(threshold)
        model, own = self.threshold or ModelThreshold(None, None), self.model_threshold
        if own and (own.by_fold or not model.is_r_compatible):
            return own
        if threshold == "auto" and not model.is_rfq:
            return BAYES_THRESHOLD
        # With training weights, the probabilities follow the weighted prevalence, as `own` does.
        if own and threshold == "auto" and self.training_weight is not None:
            return own
        return DecisionThreshold(self.prevalence)

    def warn_if_minority_changed(self) -> None:
        """Warn if a threshold would apply to a different class here than it did in training."""
        if self.threshold and self.threshold.label != self.positive_label:
            emit_warning(
                f"The minority class is {self.positive_label!r} in these rows but was "
                f"{self.threshold.label!r} in training, so the threshold here applies to the "
                f"probability of {self.positive_label!r}. Name the event with positive=."
            )

    # Scores

    @property
    def metric_labels(self) -> list[str]:
        """The labels of the metrics that are defined for this number of classes."""
        is_binary = len(self.classes) == 2
        return [m.label for m in METRICS.values() if is_binary or m.supports_multiclass]

    def compute_metrics(
        self, threshold: DecisionThreshold = FOLD_THRESHOLDS, robust: bool = False
    ) -> np.ndarray:
        """Compute each metric in `metric_labels`. More than two classes require `folds`."""
        if len(self.classes) == 2:
            return self.ranked.compute_metrics(threshold, robust)
        return compute_nanmean(map(self._score_multiclass, range(len(self.y_proba))))

    def make_scorer(self, statistic: Callable[[Evaluation], np.ndarray]) -> Scorer:
        """Return `statistic` as a function of other predictions for a subset of these rows."""
        # A scorer is sent to every worker, so it retains only the responses and their weights.
        responses = replace(
            Evaluation.from_codes(self.y_true, self.classes),
            positive_class=self.positive_class,
            sample_weight=self.sample_weight,
        )
        return partial(_score_subset, responses, statistic)

    def to_table(self, repeat: int = 0, rows: np.ndarray | slice = slice(None)) -> ProbaTable:
        """Return those of `rows` that have a response and all probabilities in one repeat."""
        weights = take_rows(self.sample_weight, rows)
        return ProbaTable.from_complete_rows(
            self.y_true[rows], self.y_proba[repeat, rows], self.positive_class, weights
        )

    @cached_property
    def ranked(self) -> RankedScores:
        """The sorted probabilities of two classes."""
        return self.rank_scores()

    def rank_scores(self, group_codes: np.ndarray | None = None) -> RankedScores:
        """Sort the probabilities of two classes. Resampling them requires `group_codes`."""
        is_positive = self.y_true == self.positive_class

        def rank_rows(scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Ranking:
            weights, codes = take_rows(self.sample_weight, rows), take_rows(group_codes, rows)
            return Ranking.from_scores(is_positive[rows], scores[rows], weights, codes)

        repeats = []
        for i, proba in enumerate(self.positive_proba):
            repeat = Repeat(rank_rows(proba))
            if self.y_pred is not None:
                labels = np.where(np.isnan(proba), np.nan, self.y_pred[i] == self.positive_class)
                repeat = repeat._replace(labels=rank_rows(labels))
            if self.tie_codes is not None and repeat.pooled.has_both_classes:
                args = self.tie_codes, self.sample_weight, group_codes
                ties = TiedScores.from_scores(is_positive, proba, *args)
                repeat = repeat._replace(ties=ties if ties.changes_auc(repeat.pooled) else None)
            if self.folds is not None:
                by_fold = [rank_rows(proba, rows) for rows in _split_by_fold(self.folds[i])]
                usable_folds = [ranking for ranking in by_fold if ranking.has_both_classes]
                repeat = repeat._replace(folds=usable_folds, n_folds=len(by_fold))
            repeats.append(repeat)
        return RankedScores(repeats)

    def _score_multiclass(self, repeat: int) -> list[np.ndarray]:
        assert self.folds is not None and self.y_pred is not None
        pooled = [self.to_table(repeat)]
        by_fold = [self.to_table(repeat, rows) for rows in _split_by_fold(self.folds[repeat])]
        counts = compute_confusion_matrix(
            self.y_true, self.y_pred[repeat], len(self.classes), self.sample_weight
        )
        return [
            compute_nanmean(map(metric.compute, by_fold if metric.is_within_folds else pooled))
            if metric.from_proba
            else 1 - compute_ratio(counts.trace(), counts.sum())
            for metric in map(METRICS.__getitem__, self.metric_labels)
        ]


def read_binary_evaluation(obj: Scorable, prob: Columns | None) -> Evaluation | None:
    """Return the record of a result or of labels, or None unless it has two classes.

    The caller passes `prob` on to `Evaluation.apply_arguments`.
    """
    if not isinstance(obj, ScorableResult):
        encoded = encode_binary_labels(obj, "obj, unless it is a fit or a prediction,")
        if encoded and prob is None:
            raise ValueError("prob is missing: obj holds labels, so pass their probabilities too.")
        return Evaluation.from_codes(*encoded, obj) if encoded else None
    evaluation = obj._to_evaluation()
    if prob is not None and len(evaluation.classes) > 2:  # Only two may occur in these rows.
        present = np.flatnonzero(evaluation.class_totals)
        codes = np.where(evaluation.y_true < 0, -1, np.searchsorted(present, evaluation.y_true))
        classes = tuple(evaluation.classes[code] for code in present)
        evaluation = replace(evaluation, classes=classes, y_true=codes)
    return evaluation if len(evaluation.classes) == 2 else None


def format_folds_note(n_excluded: int, n_folds: int) -> str:
    """Describe how the AUC is averaged, and how many folds are excluded."""
    note = "AUC is taken within folds and averaged."
    if n_excluded:
        note += (
            f" {n_excluded:,} of {n_folds:,} folds {'is' if n_excluded == 1 else 'are'} left out "
            "of that average, for having no events or one class only."
        )
    return f"{note} The other scores pool the folds."


def format_infinite_loss_note(n_rows: int) -> str:
    return (
        f"Log loss leaves out {n_rows:,} row{'s' if n_rows > 1 else ''} whose class has "
        "probability 0, so it cannot be compared with another model's."
    )


def _parse_threshold(threshold: object) -> DecisionThreshold:
    if isinstance(threshold, str) and threshold == "bayes":
        return BAYES_THRESHOLD
    value = np.asarray(threshold)  # Also accepts the one-row column of `get_imbalanced_optimize`.
    if value.size != 1 or value.dtype.kind not in "iuf" or not math.isfinite(value.item()):
        raise ValueError(
            f'threshold must be one finite number, "auto", "bayes" or None, not {threshold!r}.'
        )
    return DecisionThreshold(float(np.clip(value.item(), 0, 1)))


def _split_by_fold(folds: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each fold. A row in fold -1 belongs to none."""
    rows = np.flatnonzero(folds >= 0)
    rows = rows[np.argsort(folds[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(folds[rows])) + 1)


def _score_subset(
    evaluation: Evaluation,
    statistic: Callable[[Evaluation], np.ndarray],
    rows: np.ndarray,
    predictions: Predictions,
) -> np.ndarray:
    return statistic(evaluation.take_rows(rows).with_predictions(predictions))
