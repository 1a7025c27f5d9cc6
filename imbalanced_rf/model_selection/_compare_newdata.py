"""The comparison of fitted models on new data."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..ensemble._base import Ensemble
from ..ensemble._duplicates import count_training_rows
from ..ensemble._training_data import TrainingData, align_to_design, factorize_labels
from ..forest._forest import Forest
from ..forest._prediction import Prediction
from ..metrics._evaluation import (
    SCORES,
    TEST,
    Evaluation,
    FoldPredictions,
    ModelThreshold,
    ScorableResult,
)
from ..metrics._validation import SUM_TOLERANCE, Columns, read_matrix, read_proba
from ..preprocessing import Design
from ..tree import Workers
from ..utils._messages import emit_warning, format_list
from ..utils._param_validation import check_weights
from ._compare_entries import Entries, PairedResults
from ._paired_tests import estimate_influence_variances

_RANK_METRICS = ("auc", "pr.auc")


@dataclass(frozen=True, eq=False)
class NewdataPrediction(ScorableResult):
    """A model's probabilities and threshold on the rows of `newdata` that were compared."""

    yvar: pd.Series
    predicted: pd.DataFrame  # NaN in the rows that were dropped for all models.
    threshold: float | None
    minority: Hashable
    positive: Hashable
    groups: np.ndarray
    weights: np.ndarray | None
    is_score: bool  # Whether the values only rank the rows, and are not probabilities.

    def _to_evaluation(self) -> Evaluation:
        y, classes = self.yvar.cat.codes.to_numpy(np.int32), self.yvar.cat.categories.tolist()
        responses = Evaluation.from_codes(y, tuple(classes), self.yvar)
        values = self.predicted.to_numpy()
        return replace(
            responses.with_predictions(values if self.is_score else values.clip(0, 1)),
            positive_class=classes.index(self.positive),
            source=SCORES if self.is_score else TEST,
            threshold=ModelThreshold(self.threshold, self.positive),
            groups=self.groups,
            training_weight=self.weights,
        )


@dataclass(frozen=True, eq=False)
class _ModelOutput:
    """One model's output for every row of new data."""

    values: np.ndarray  # (n_rows, n_classes); NaN if not predicted.
    labels: np.ndarray | None  # None if the model has no decision rule.
    threshold: float | None
    is_score: bool = False

    def supports_metric(self, metric: str) -> bool:
        if metric == "brier":
            return not self.is_score
        return metric in _RANK_METRICS or self.labels is not None


def compare_on_newdata(
    entries: Entries,
    frame: pd.DataFrame,
    weights: ArrayLike | Hashable,
    groups: ArrayLike | Hashable,
    thresholds: Mapping[Hashable, float],
    seed: int | None,
    workers: Workers,
) -> PairedResults:
    """Score every entry on the rows of `frame` that all of them predict."""
    predictions = _predict_forests(entries.forests, frame, workers)
    responses = _read_responses(predictions, frame, weights, groups)
    responses = replace(responses, positive_class=entries.positive_class)
    first, reference = entries.first, next(iter(predictions.values()))
    yvar = reference.yvar
    assert yvar is not None and responses.groups is not None
    outputs = {}
    for name, prediction in predictions.items():
        _check_disjoint_rows(name, prediction.forest, prediction._design)
        proba, labels, _ = prediction._outcome
        threshold = entries.convert_threshold(prediction.forest.threshold, prediction.forest)
        outputs[name] = _ModelOutput(proba, labels, threshold)
    for name, values in entries.supplied.items():
        outputs[name] = _read_supplied(name, values, yvar, entries, thresholds.get(name))

    is_scored = responses.y_true >= 0
    for output in outputs.values():
        is_scored &= ~np.isnan(output.values).any(axis=1)
    sample, row_groups = responses.take_rows(is_scored), np.where(is_scored, responses.groups, -1)
    _check_subject_counts(sample)
    design = reference._design
    if entries.estimators and (selection := first.pipeline.selection):
        design = selection.schema.encode(frame)  # The estimators get every candidate.
    for name, learner in entries.estimators.items():
        assert seed is not None
        x, rows = design.x[:, is_scored], np.arange(first.n)
        fold = learner.predict_rows(x, rows, seed, workers)
        proba, labels = np.full((len(yvar), len(first.classes)), np.nan), np.full(len(yvar), -1)
        proba[is_scored], labels[is_scored] = fold.probabilities, fold.labels
        threshold = entries.convert_threshold(fold.params.get("threshold"), first)
        outputs[name] = _ModelOutput(proba, labels, threshold)

    results, evaluations, y = [], [], sample.y_true
    for output in map(outputs.__getitem__, entries.names):
        # As a single fold, the rows are scored by `labels` and not by a common threshold.
        labels = output.values.argmax(axis=1) if output.labels is None else output.labels
        arrays = np.zeros(len(y), np.int32), output.values[is_scored], labels[is_scored]
        evaluations.append(sample.with_predictions(FoldPredictions(*(a[None] for a in arrays))))
        values = np.where(is_scored[:, None], output.values, np.nan)
        results.append(
            NewdataPrediction(
                yvar,
                first.make_class_frame(values, yvar.index),
                output.threshold,
                first.minority,
                sample.positive_label,
                row_groups,
                None if weights is None else responses.sample_weight,
                output.is_score,
            )
        )
    variances, df = estimate_influence_variances(evaluations, entries.metrics)
    is_defined = [list(map(outputs[k].supports_metric, entries.metrics)) for k in entries.names]

    fields = [("New rows", first.format_class_counts(np.bincount(y, None, len(first.classes))))]
    if n_dropped := len(frame) - len(y):
        reason = "without a response, a weight or a prediction"
        fields.append(("Rows left out", f"{n_dropped:,}, {reason}"))
    if (n_groups := len(np.unique(row_groups[is_scored]))) < len(y):
        fields.append(("Subjects", f"{n_groups:,}"))
    if weights is not None:
        fields.append(("Weights", "as given"))
    notes = ["The intervals are for these fitted models. For the AUC they follow DeLong."]
    if names := [name for name, output in outputs.items() if output.is_score]:
        notes.append(f"No brier for {format_list(names)}, whose values are not probabilities.")
    if names := [name for name, output in outputs.items() if output.labels is None]:
        if len(first.classes) == 2:
            notes.append(
                f"No gmean, sens or spec for {format_list(names)}. For those, give its threshold, "
                f"as in thresholds={{{names[0]!r}: value}}."
            )
        else:
            notes.append(f"No misclass for {format_list(names)}, whose decision rule is unknown.")
    return PairedResults([*results], evaluations, variances, df, fields, notes, is_defined)


def _predict_forests(
    forests: dict[Hashable, Ensemble], frame: pd.DataFrame, workers: Workers
) -> dict[Hashable, Prediction]:
    """Predict with each forest, and emit each warning about the rows once."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        predictions = {
            name: Forest(replace(forest, workers=workers)).predict(frame)
            for name, forest in forests.items()
        }
    for message, category in dict.fromkeys((str(w.message), w.category) for w in caught):
        if category is not UserWarning:
            warnings.warn(message, category, stacklevel=2)
        elif "rows have missing values" not in message:
            emit_warning(message)
    omitting = [each for each in predictions.values() if not each._rows.is_usable.all()]
    if omitting:
        n_omitted = np.any([~each._rows.is_usable for each in omitting], axis=0).sum()
        names = (name for p in omitting for name in p.forest.names[p._rows.table.has_missing])
        emit_warning(
            f"{n_omitted:,} of {len(frame):,} rows have missing values, in "
            f"{format_list(list(dict.fromkeys(names)))}, and are left out for every model. "
            'Forests fitted with na_action="na.impute" use them.'
        )
    return predictions


def _check_disjoint_rows(name: Hashable, forest: Ensemble, design: Design) -> None:
    """Raise ValueError if `design` has rows that trained `forest`, or that adjusted its output."""
    pipeline, used = forest.pipeline, {"was trained on": forest.training}
    for step, rows in ("calibrated", pipeline.population), ("thresholded", pipeline.threshold_rows):
        if rows and rows.x is not None:  # They have no labels, so they match by value only.
            index = pd.RangeIndex(-rows.x.shape[1], 0)
            used[f"was {step} on"] = TrainingData(rows.x, rows.y, index)
    for phrase, training in used.items():
        if training and (count := count_training_rows(training, design)):
            raise ValueError(
                f"Model {name!r} {phrase} {count:,} of the {len(design.index):,} rows of newdata. "
                "Such training rows bias its scores. Give other rows, or omit newdata to "
                "cross-validate."
            )


def _read_responses(
    predictions: dict[Hashable, Prediction],
    frame: pd.DataFrame,
    weights: ArrayLike | Hashable,
    groups: ArrayLike | Hashable,
) -> Evaluation:
    """Make the record of the responses in `frame`, with a weight and a group for every row."""
    forest, design = next((each.forest, each._design) for each in predictions.values())
    if design.y is None:
        raise ValueError(f"To compare models, newdata needs {forest.schema.response!r}.")
    if not all(np.array_equal(each._design.y, design.y) for each in predictions.values()):
        raise ValueError("The models have different responses. Fit them to the same one.")
    sample_weight = np.ones(len(design.y))
    if weights is not None:
        sample_weight = check_weights(align_to_design(weights, "weights", frame, design), "weights")
    if groups is None:
        codes = _get_common_groups(predictions, len(design.y))
    else:
        labels = align_to_design(groups, "groups", frame, design)
        codes, _ = factorize_labels(labels, "groups", sort=False)
    responses = Evaluation.from_codes(design.y, forest.classes)
    return replace(responses.with_weights(sample_weight), groups=codes)


def _get_common_groups(predictions: dict[Hashable, Prediction], n_rows: int) -> np.ndarray:
    """Return the group codes of the new rows, from the columns that the fits used as `groups`."""
    known = [each.groups for each in predictions.values() if each.groups is not None]
    if any(not np.array_equal(codes, known[0]) for codes in known):
        raise ValueError("The fits have different groups. Name the subjects with groups=.")
    if known:
        return known[0]
    for name, prediction in predictions.items():
        if prediction.forest.has_groups:
            column = prediction.forest.settings.group_column
            raise ValueError(
                f"Model {name!r} was fitted with groups, so the intervals need the subject of each "
                "row of newdata. Pass groups=, with a column name or a label for each row"
                + ("." if column is None else f", or include the column {column!r}.")
            )
    return np.arange(n_rows)


def _check_subject_counts(sample: Evaluation) -> None:
    assert sample.groups is not None
    for code, label in enumerate(sample.classes):
        count = len(np.unique(sample.groups[sample.y_true == code]))
        if count == 1 or (count == 0 and len(np.unique(sample.y_true)) < 2):
            raise ValueError(
                f"A comparison needs at least two subjects of each class, but class {label!r} "
                f"has {count} in the rows of newdata that every model predicts. Give more rows."
            )


def _read_supplied(
    name: Hashable, prob: Columns, y: pd.Series, entries: Entries, threshold: float | None
) -> _ModelOutput:
    """Validate another model's probabilities or scores, and label the rows if it has a rule."""
    label, positive, classes = f"Model {name!r}", entries.positive_class, entries.first.classes
    is_score = bool((abs(read_matrix(y, prob, label) - 0.5) > 0.5 + SUM_TOLERANCE).any())
    values = read_proba(y, prob, classes, positive, not is_score, label)
    labels = None
    if len(classes) > 2:
        # The most probable class is comparable only if that is every forest's rule.
        if not any(np.ptp(forest.decision.cutoffs) for forest in entries.forests.values()):
            order = entries.first.decision.tie_order
            labels = order[values[:, order].argmax(axis=1)]
    elif threshold is not None:
        if not (is_score or 0 <= threshold <= 1):
            raise ValueError(
                f"thresholds[{name!r}] is {threshold:g}, but that model's values are probabilities."
                " Give a number from 0 to 1."
            )
        labels = np.where(values[:, positive] >= threshold, positive, 1 - positive)
    return _ModelOutput(values, labels, threshold, is_score)
