"""`calibrate` and `set_threshold`, which change a fit's output and keep its trees."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..ensemble._attributes import VimpMethod, compute_importance
from ..ensemble._base import Ensemble, set_positive_class
from ..ensemble._calibration import (
    SigmoidCalibrator,
    apply_threshold_criterion,
    calibrate_ensemble,
    check_two_classes,
    predict_held_out,
    shift_prevalence,
)
from ..ensemble._duplicates import count_training_rows
from ..ensemble._params import Population, ThresholdCriterion
from ..ensemble._predict import prepare_rows
from ..ensemble._selection import add_held_out_proba, encode_candidates
from ..ensemble._training_data import align_to_design, align_to_training_rows
from ..forest._forest import Forest, make_forest
from ..metrics._threshold_selection import SELECTION_METRICS
from ..preprocessing import TableLike, as_frame
from ..utils._messages import emit_warning
from ..utils._param_validation import check_choice, check_fraction, check_weights, match_option
from ._search import Model, get_supervised_ensemble

# The rarer class need not be the event if it has this fraction of the rows, or such a label.
_MIN_AMBIGUOUS_FRACTION = 0.4
_NEGATIVE_LABELS = {"0", "0.0", "false", "no", "n", "neg", "negative", "none", "absent"}
_NEGATIVE_LABELS |= {"control", "controls", "healthy", "normal", "benign"}


def calibrate(
    fit: Model,
    newdata: TableLike | None = None,
    prevalence: float | None = None,
    weights: ArrayLike | Hashable = None,
    *,
    positive: Hashable | None = None,
) -> Forest:
    """Calibrate a two-class forest's probabilities, for the training population or another.

    The calibrator is a logistic regression on the log-odds of the votes. It is increasing, so it
    preserves the ranking of the rows, and with it the AUC. If no tree splits, every row gets the
    prevalence as its probability, and the majority class as its label.

    Parameters
    ----------
    fit : Forest or Tuning
        Any two-class fit.
    newdata : DataFrame, optional
        Rows of the other population, with their response, not used in training. By default
        the calibrator is fitted to the out-of-bag predictions.
    prevalence : float, optional
        The prevalence of the event in the other population. All odds are
        multiplied by one factor, which is correct if the populations differ only in prevalence.
        As the only argument for a calibrated fit, it shifts the existing calibrator.
    weights : array or column name, optional
        The sampling weight of each row of `newdata`, or the name of its column of weights.
        Without `newdata`, the weight of each training row; by default the fit's `case_wt`.
    positive : label, optional
        The event, which the fit then keeps. By default the fit's, which is its minority class.
        `prevalence` needs it if the classes are nearly balanced or the rarer is labelled "no".

    Returns
    -------
    Forest
        The same trees, with calibrated probabilities. A criterion from `set_threshold` is applied
        again. Without one, RFQ, BRF and `ratio` fits take the population's prevalence as their
        threshold, and other fits keep theirs. Scores of the training rows are weighted to that
        population. Any importance is recomputed.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> brf = irf.imbalanced("status ~ .", irf.load_breast().dropna(), 300, "brf", seed=1)
    >>> calibrated = irf.calibrate(brf)
    >>> print(f"{calibrated.predicted_oob['R'].mean():.3f} {calibrated.threshold:.3f}")
    0.237 0.237
    >>> irf.calibrate(brf, prevalence=0.05).threshold
    0.05
    """
    forest = get_supervised_ensemble(fit, "fit")
    check_two_classes(forest, "calibrate")
    prevalence = None if prevalence is None else check_fraction(prevalence, "prevalence")
    forest = resolve_event(forest, positive, "prevalence" if prevalence else None)
    is_shift = forest.calibration and prevalence and newdata is None and weights is None
    pipeline = forest.pipeline
    population = pipeline.population
    if not is_shift:
        population = _read_population(forest, newdata, weights, "calibration")
    pipeline = replace(pipeline, population=replace(population, prevalence=prevalence))
    new = replace(forest, pipeline=pipeline)
    if is_shift and prevalence:
        new = shift_prevalence(new, prevalence)
    else:
        new = calibrate_ensemble(add_held_out_proba(new, is_calibrating=True))
    if forest.training is None:
        new = replace(new, pipeline=pipeline.drop_data())
        if new.has_selected_threshold:
            return _update_forest(replace(new, threshold=_convert_threshold(forest, new)))
    return _update_forest(apply_threshold_criterion(new))


def resolve_event(
    forest: Ensemble, positive: Hashable | None, argument: str | None = None
) -> Ensemble:
    """Set the event to `positive`. Without it, raise if `argument` could mean either class."""
    if positive is not None:
        label = check_choice(positive, "positive", forest.classes)
        return set_positive_class(forest, forest.classes.index(label))
    if argument and forest.pipeline.positive_class is None:
        check_default_event(forest.classes, forest.class_counts, argument)
    return forest


def check_default_event(classes: Sequence[Hashable], counts: np.ndarray, argument: str) -> None:
    """Raise ValueError unless the rarer of two classes is clearly the event of `argument`."""
    minority, fraction = classes[int(counts.argmin())], counts.min() / counts.sum()
    if fraction >= _MIN_AMBIGUOUS_FRACTION or str(minority).casefold() in _NEGATIVE_LABELS:
        raise ValueError(
            f"{argument} refers to the event, which may not be the rarer class here: that is "
            f"{minority!r}, with {fraction:.0%} of the rows. Name the event with "
            f"positive={classes[1]!r} or positive={classes[0]!r}."
        )


def _read_population(
    forest: Ensemble, newdata: TableLike | None, weights: ArrayLike | Hashable, purpose: str
) -> Population:
    """Collect the rows and weights for `purpose`. Without `newdata`, `x` and `y` are None."""
    aligned = None
    if newdata is None:
        candidate_x = None
        x, y, n_rows = None, forest.class_codes, forest.n_input_rows
        if weights is not None:
            aligned = align_to_training_rows(weights, "weights", forest.labeled_rows, n_rows)
    else:
        frame = as_frame(newdata)
        encoded = prepare_rows(forest, frame, f"take no part in the {purpose}")
        if (design := encoded.design).y is None:
            raise ValueError(
                f"newdata needs the response {forest.schema.response!r} for {purpose}. If only "
                "its prevalence is known, use calibrate(fit, prevalence=...)."
            )
        if forest.training and (count := count_training_rows(forest.training, design)):
            raise ValueError(
                f"newdata contains {count:,} training rows, which would bias the {purpose}. "
                "Give only other rows, or leave newdata out to use out-of-bag predictions."
            )
        rows = np.flatnonzero(encoded.is_usable & (design.y >= 0))
        x, y = design.x.take(rows, axis=1), design.y[rows]
        candidate_x = encode_candidates(forest, frame, rows)
        if weights is not None:
            aligned = align_to_design(weights, "weights", frame, design).take(rows)
    sample_weight = None if aligned is None else check_weights(aligned, "weights")
    if not (totals := np.bincount(y, sample_weight, 2)).all():
        raise ValueError(
            f"{purpose.capitalize()} needs both classes, but class "
            f"{forest.classes[totals.argmin()]!r} has no usable row"
            f"{'' if weights is None else ' with a weight'}. Give more rows."
        )
    return Population(None, sample_weight, x, None if x is None else y, candidate_x)


def _convert_threshold(before: Ensemble, after: Ensemble) -> float:
    """Map the threshold of `before` through the calibrator of `after`, preserving all labels."""
    assert before.threshold is not None and after.calibration
    threshold = before.threshold
    if before.calibration:
        threshold = SigmoidCalibrator(*before.calibration).invert_risk(threshold)
    return float(SigmoidCalibrator(*after.calibration).predict(np.array(threshold)))


def set_threshold(
    fit: Model,
    threshold: float | Literal["prevalence"] | None = None,
    *,
    sens: float | None = None,
    spec: float | None = None,
    prec: float | None = None,
    alert_rate: float | None = None,
    cost: float | None = None,
    measure: Literal["gmean", "F1", "F1mod", "F1modgmean", "youden", "mcc"] | None = None,
    newdata: TableLike | None = None,
    weights: ArrayLike | Hashable = None,
    positive: Hashable | None = None,
) -> Forest:
    """Set a fit's decision threshold, or select one on its out-of-bag predictions.

    A row is labelled as the event when its probability is at least the threshold. Give exactly
    one criterion. The fit records it, and `cross_validate`, `calibrate`, `grow` and `combine`
    apply it again. Training rows are weighted to the population given to `calibrate`, or else
    by `case_wt`.

    Parameters
    ----------
    fit : Forest or Tuning
    threshold : float or "prevalence"
        The threshold itself, or the RFQ rule, which predicts the class with the largest
        probability / prevalence. Only "prevalence" supports more than two classes.
    sens, spec : float
        The expected sensitivity or specificity on new rows.
    prec : float
        The precision to reach, with the highest sensitivity that allows it.
    alert_rate : float
        The expected fraction of new rows that are labelled as the event.
    cost : float
        The cost of a false negative, relative to a false positive. The threshold is
        1 / (1 + cost) for a calibrated fit, and otherwise minimises the out-of-bag cost.
    measure : {"gmean", "F1", "F1mod", "F1modgmean", "youden", "mcc"}
        The metric to maximise.
    newdata : DataFrame, optional
        Rows with their response, not used in training, on which to select the threshold.
    weights : array or column name, optional
        The sampling weight of each row of `newdata`.
    positive : label, optional
        The event, which the fit then keeps. By default the fit's, which is its minority class. A
        rate or a cost needs it if the classes are nearly balanced or the rarer is labelled "no".

    Returns
    -------
    Forest
        The same trees and probabilities. It predicts, prints and saves with the threshold,
        which is also the default and the ``"auto"`` threshold of its scores. If out-of-bag rows
        selected it, the scores judge each row at a threshold selected without it. Any importance
        is recomputed.

    Examples
    --------
    >>> import imbalanced_rf as irf
    >>> fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=300, seed=1)
    >>> irf.set_threshold(fit, 0.2).threshold
    0.2
    >>> screening = irf.set_threshold(fit, sens=0.9)
    >>> bool(screening.confusion.loc["R", "class.error"] <= 0.1)
    True
    """
    forest = get_supervised_ensemble(fit, "fit")
    rates = {"sens": sens, "spec": spec, "prec": prec, "alert_rate": alert_rate}
    criterion = parse_criterion(threshold=threshold, **rates, cost=cost, measure=measure)
    if criterion.kind != "prevalence" or positive is not None:
        check_two_classes(forest, 'set_threshold, except with "prevalence",')
    argument = criterion.kind if criterion.kind in (*rates, "cost") else None
    forest = resolve_event(forest, positive, argument)
    pipeline = replace(forest.pipeline, criterion=criterion, threshold_rows=None)
    forest = replace(forest, pipeline=pipeline)
    if newdata is not None:
        if not forest.has_selected_threshold:
            raise ValueError(f"A threshold {criterion} is not selected on rows. Leave newdata out.")
        rows = _read_population(forest, newdata, weights, "threshold selection")
        forest = replace(forest, pipeline=replace(pipeline, threshold_rows=rows))
    elif weights is not None:
        raise ValueError("weights is for newdata. For training rows, use calibrate(weights=...).")
    elif forest.training is None and forest.has_selected_threshold:
        raise ValueError(
            f"A threshold {criterion} needs out-of-bag predictions, but "
            f"{forest.describe_missing_rows('this fit')}. Give newdata or a number, or use a fit "
            "that has its data."
        )
    forest = apply_threshold_criterion(add_held_out_proba(forest))
    if criterion.kind in ("sens", "prec"):
        _check_rate(forest, criterion)
    return _update_forest(forest, unchanged_metric="brier")


def _check_rate(forest: Ensemble, criterion: ThresholdCriterion) -> None:
    """Raise if no threshold reaches a precision, and warn if a sensitivity flags every row."""
    scores, (_, y, weights) = predict_held_out(forest, forest.pipeline.threshold_rows)
    is_flagged = scores >= forest.decision.threshold
    if criterion.kind == "sens" and is_flagged.all():
        emit_warning(
            f"To reach sens={criterion.value:g}, the threshold labels every row "
            f"{forest.positive_label!r}. Lower sens, or raise ntree or nodesize."
        )
    if criterion.kind == "prec":
        precision = np.average(y[is_flagged], weights=weights[is_flagged])
        if precision < criterion.value * (1 - 1e-9):
            raise ValueError(
                f"No threshold reaches prec={criterion.value:g}: the highest precision is "
                f"{precision:.3g}. Lower prec, or see get_threshold_table."
            )


def parse_criterion(**params: object) -> ThresholdCriterion:
    """Validate the arguments of `set_threshold`, of which exactly one must not be None."""
    threshold, cost, measure = map(params.get, ("threshold", "cost", "measure"))
    names = [name for name, value in params.items() if value is not None]
    if len(names) != 1:
        raise ValueError(
            f"set_threshold needs exactly one of {', '.join(params)}, but was given "
            f"{' and '.join(names) or 'none'}."
        )
    (name,) = names
    if name == "measure":
        return ThresholdCriterion(match_option(measure, name, SELECTION_METRICS))
    if name == "cost":
        if isinstance(cost, bool) or not (isinstance(cost, Real) and 0 < float(cost) < math.inf):
            raise ValueError(f"cost must be a finite number above 0, not {cost!r}.")
        return ThresholdCriterion(name, float(cost))
    if name != "threshold":
        return ThresholdCriterion(name, check_fraction(params[name], name))
    if isinstance(threshold, str):
        kind = check_choice(threshold, "threshold, unless it is a number,", ["prevalence"])
        return ThresholdCriterion(kind)
    if isinstance(threshold, pd.Series) and len(threshold) == 1:  # From get_imbalanced_optimize.
        threshold = threshold.item()
    return ThresholdCriterion("number", check_fraction(threshold, name, inclusive=True))


def _update_forest(forest: Ensemble, unchanged_metric: str | None = None) -> Forest:
    """Recompute the results that depend on the predicted labels, or drop them without the data."""
    vimp, cached = forest.vimp, forest.cached_metrics
    # Breiman's importance depends only on the votes of single trees.
    if vimp and vimp.kind != "breiman" and vimp.measure != unchanged_metric:
        method = VimpMethod(vimp.kind, vimp.measure, vimp.block_size)
        vimp = compute_importance(forest, method) if forest.has_inbag else None
    if cached:
        is_curve_valid = forest.settings.perf_type == unchanged_metric
        cached = replace(cached, scores=None, err_rate=cached.err_rate if is_curve_valid else None)
    return make_forest(replace(forest, vimp=vimp, cached_metrics=cached))
