"""Post-processing of a forest's votes: sigmoid calibration, then the decision threshold."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..metrics._regression_fits import fit_logistic_regression, softplus
from ..metrics._threshold_selection import select_threshold
from ..tree import count_leaves
from ._base import Ensemble, set_cutoff
from ._oob_metrics import OobSample
from ._params import Population, ThresholdCriterion
from ._predict import predict_encoded
from ._sampling import compute_inbag_prevalence, make_sampler

# Without signal, OOB scores correlate negatively with the labels, as a row's own label is absent
# from its trees. A negative slope would turn that into apparent skill, and 0 would lose the order.
_MIN_SLOPE = 0.01
# Rows of each class that count for the other, so that the slope is finite under perfect separation
# (after Platt 1999).
_LABEL_SMOOTHING = 0.5
_MARGIN = 0.02  # Relative to the mean vote fraction; keeps the log-odds of unanimous votes finite.
# Log-odds within this range differ only by rounding, so all rows get one risk. The offset puts it
# just below the prevalence, as a risk equal to the threshold would label every row minority.
_MIN_LOG_ODDS_RANGE, _INTERCEPT_OFFSET = 1e-5, 1e-9
_N_BINS = 2048


class InsufficientOobError(ValueError):
    """A class has no out-of-bag prediction."""


class SigmoidCalibrator(NamedTuple):
    """Maps a vote fraction p to the log-odds intercept + slope * log((p + m) / (1 - p + m))."""

    intercept: float
    slope: float
    margin: float

    def compute_log_odds(self, proba: np.ndarray) -> np.ndarray:
        odds = (proba + self.margin) / (1 - proba + self.margin)
        return self.intercept + self.slope * np.log(odds)

    def predict(self, proba: np.ndarray) -> np.ndarray:
        return np.exp(-softplus(-self.compute_log_odds(proba)))

    def invert_risk(self, risk: float) -> float:
        """Return the vote fraction in [0, 1] whose calibrated value is nearest to `risk`."""
        with np.errstate(divide="ignore"):
            log_odds = np.log(risk) - np.log1p(-risk)
        raw_log_odds = (log_odds - self.intercept) / (self.slope or _MIN_SLOPE)
        return float(np.clip(0.5 + (0.5 + self.margin) * np.tanh(raw_log_odds / 2), 0, 1))


def calibrate_ensemble(forest: Ensemble) -> Ensemble:
    """Fit the calibrator for the population in `forest.pipeline`."""
    raw, population = replace(forest, calibration=None, prevalence=None), forest.pipeline.population
    proba, sample = predict_held_out(raw, population)
    # Without a split, OOB probabilities differ only by the label that each row leaves out.
    if count_leaves(raw.trees).max() == 1:
        proba = np.full_like(proba, proba.mean())
    (calibrator,) = fit_calibrators(proba[np.newaxis], sample)
    y, weights = population.y, population.weights
    if y is None:
        y, weights = raw.class_codes, raw.sample_weight
    prevalence = float(np.average(y == raw.positive_class, weights=weights))
    calibrated = _set_calibrator(raw, calibrator, prevalence)
    target = population.prevalence
    return calibrated if target is None else shift_prevalence(calibrated, target)


def predict_held_out(forest: Ensemble, rows: Population | None) -> tuple[np.ndarray, OobSample]:
    """Return the positive class's probabilities and their rows: those of `rows`, or else OOB.

    After a variable selection, cross-validated probabilities replace the OOB ones.
    """
    selection = forest.pipeline.selection
    if (rows is None or rows.x is None) and selection and len(selection.columns):
        assert selection.held_out_proba is not None, "add_held_out_proba was not called"
        is_event = forest.class_codes == forest.positive_class
        sample = OobSample.from_mask(np.ones(forest.n, bool), is_event, forest.population_weight)
        proba = selection.held_out_proba[sample.rows, forest.positive_class]
        calibration = forest.calibration
        return SigmoidCalibrator(*calibration).predict(proba) if calibration else proba, sample
    if rows is None or rows.x is None or rows.y is None:
        check_oob_rows(forest)
        outcome, y, weights = forest.outcome_oob, forest.class_codes, forest.population_weight
    else:
        outcome, y, weights = predict_encoded(forest, rows.x), rows.y, rows.weights
    assert outcome
    sample = OobSample.from_mask(outcome.labels >= 0, y == forest.positive_class, weights)
    return outcome.probabilities[sample.rows, forest.positive_class], sample


def shift_prevalence(forest: Ensemble, prevalence: float) -> Ensemble:
    """Move a calibrated forest to another prevalence of its positive class, by Bayes' rule."""
    assert forest.calibration
    intercept, slope, margin = forest.calibration
    current = forest.get_target_prevalence(forest.positive_class)
    shift = math.log(prevalence / (1 - prevalence)) - math.log(current / (1 - current))
    return _set_calibrator(forest, SigmoidCalibrator(intercept + shift, slope, margin), prevalence)


def _set_calibrator(forest: Ensemble, calibrator: SigmoidCalibrator, prevalence: float) -> Ensemble:
    forest = replace(forest, calibration=calibrator[:], prevalence=prevalence)
    return replace(forest, threshold=prevalence) if forest.rfq else forest


def fit_calibrators(
    proba: np.ndarray, sample: OobSample, n_bins: int = _N_BINS
) -> list[SigmoidCalibrator]:
    """Fit a calibrator to each row of `proba`, of shape (models, len(sample.rows))."""
    _, y, weights = sample
    totals = np.bincount(y, weights)
    lighter = int(totals[1] <= totals[0])
    smoothing = _LABEL_SMOOTHING * totals[lighter] / np.count_nonzero(y == lighter) / totals
    margins = _MARGIN * (weights * proba).sum(axis=1) / totals.sum() + 1e-9

    # For speed, rows of one class in one log-odds bin are pooled at their mean.
    bin_weights, bin_sums = np.zeros((2, len(proba), 2 * n_bins + 2))
    ranges = np.empty(len(proba))
    for i, margin in enumerate(margins):
        x = SigmoidCalibrator(0, 1, margin).compute_log_odds(proba[i])
        ranges[i] = np.ptp(x)
        bins = 2 * ((x - x.min()) * (n_bins / (ranges[i] + 1e-9))).astype(np.intp) + y
        bin_weights[i] = np.bincount(bins, weights, bin_weights.shape[1])
        bin_sums[i] = np.bincount(bins, weights * x, bin_weights.shape[1])
    used = np.flatnonzero(bin_weights.any(axis=0))
    bin_weights = bin_weights[:, used]
    bin_means = bin_sums[:, used] / np.where(bin_weights > 0, bin_weights, 1)
    targets = np.array([smoothing[0], 1 - smoothing[1]])[used % 2]
    coefs = fit_logistic_regression(bin_means, targets, bin_weights, (_MIN_SLOPE, np.inf))
    coefs[ranges < _MIN_LOG_ODDS_RANGE] = np.log(totals[1] / totals[0]) - _INTERCEPT_OFFSET, 0
    return [SigmoidCalibrator(*values) for values in np.column_stack([coefs, margins]).tolist()]


def check_two_classes(forest: Ensemble, function: str) -> None:
    if len(forest.schema.classes) != 2:
        actual = f"has {len(forest.classes)}" if forest.schema.outcome else "is unsupervised"
        raise ValueError(f"{function} needs a fit with two classes, but this one {actual}.")


def count_oob_rows(forest: Ensemble, is_oob: np.ndarray | None = None) -> np.ndarray:
    """Count the rows of each class that have an OOB prediction and a positive weight.

    `is_oob` marks the rows that have a prediction, for a forest without votes.
    """
    is_oob = forest.oob_times > 0 if is_oob is None else is_oob
    weights = 1 if forest.sample_weight is None else forest.sample_weight
    return np.bincount(forest.class_codes[is_oob * weights > 0], minlength=2)


def check_oob_rows(forest: Ensemble, is_oob: np.ndarray | None = None) -> None:
    """Raise `InsufficientOobError` if no row of some class is ever out of bag."""
    if not (counts := count_oob_rows(forest, is_oob)).all():
        hint = (
            'ratio=1 and bootstrap="none" do not.'
            if forest.labeled_rows.case_wt is None
            else "rows with a large case_wt are in nearly every sample drawn without replacement, "
            'and rows with case_wt 0 do not count. Give samptype="swr", or a smaller sampsize.'
        )
        raise InsufficientOobError(
            "Calibration, tuning and threshold selection need out-of-bag predictions for both "
            f"classes, but the rows that have one are {forest.format_class_counts(counts)}. "
            f"Grow more trees, on samples that leave out some of each class: {hint}"
        )


def apply_threshold_criterion(forest: Ensemble) -> Ensemble:
    """Set the decision threshold by the criterion in `forest.pipeline`, if there is one."""
    if (criterion := forest.pipeline.criterion) is None:
        return forest
    if len(forest.classes) > 2:
        prevalences = tuple(compute_rfq_prevalence(forest, k) for k in range(len(forest.classes)))
        return replace(set_cutoff(forest, prevalences), pipeline=forest.pipeline)
    return replace(forest, threshold=float(np.clip(_choose_threshold(forest, criterion), 0, 1)))


def _choose_threshold(forest: Ensemble, criterion: ThresholdCriterion) -> float:
    if criterion.kind == "number":
        return criterion.value
    if criterion.kind == "prevalence":
        return compute_rfq_prevalence(forest, forest.positive_class)
    if not forest.has_selected_threshold:
        return 1 / (1 + criterion.value)  # The risk at which both labels cost the same on average.
    scores, (_, y, weights) = predict_held_out(forest, forest.pipeline.threshold_rows)
    return select_threshold(criterion.kind, criterion.value, scores, y, weights)


def compute_rfq_prevalence(forest: Ensemble, k: int) -> float:
    """Return the prevalence of class `k` that the RFQ rule uses as its threshold."""
    if forest.cached_metrics and forest.prevalence is None:
        if forest.r_metadata and forest.r_metadata.no_rows_reason:
            raise ValueError(
                f'threshold="prevalence" is unknown: {forest.describe_missing_rows()}. '
                "Give threshold as a number."
            )
        if forest.cached_metrics.rfq_prevalence is None:
            raise ValueError(
                'threshold="prevalence" needs the case weights, which this file does not hold. '
                "Give threshold as a number, or save the fit that has its data again."
            )
        return forest.cached_metrics.rfq_prevalence[k]
    if forest.calibration or not forest.has_inbag:
        return forest.get_target_prevalence(k)
    if forest.rows.case_wt is None:
        return forest.rows.compute_prevalence(k)
    sampler = make_sampler(forest.settings, forest.rows, forest.minority_class)
    return compute_inbag_prevalence(sampler, forest.rows, k)
