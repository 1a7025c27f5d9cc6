"""Every scoring function against every kind of result, by direct computation.

Each kind states the event, threshold, weights and rows that its default scores must describe.
"""

import pickle
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import imbalanced_rf as irf
from tests.model_selection.helpers import make_data, save_and_load
from tests.reference.r_fits import read_fit

DATA = make_data(400).rename("patient-{}".format)
NEW = make_data(300, seed=2)
IS_YES = (DATA.y == "yes").to_numpy()
WEIGHTS = np.where(IS_YES, 1.0, 3.0)
TO_3_PERCENT = np.where(IS_YES, 0.03 / IS_YES.mean(), 0.97 / (1 - IS_YES.mean()))


class Case(NamedTuple):
    result: object
    y: np.ndarray  # Whether each row is the event.
    proba: np.ndarray  # Of the event.
    is_flagged: np.ndarray
    weights: np.ndarray
    event: object
    is_r_compatible: bool


def make_case(result, weights=None, event="yes", is_r_compatible=False):
    table = result.predicted if result.predicted_oob is None else result.predicted_oob
    proba, y = table[event].to_numpy(), (result.yvar == event).to_numpy()
    is_flagged = proba >= result.threshold
    if isinstance(result, irf.CrossValidation):
        is_flagged = (result.class_ == event).to_numpy()
    weights = np.ones(len(y)) if weights is None else weights
    return Case(result, y, proba, is_flagged, weights, event, is_r_compatible)


def fit_forest(**options):
    return irf.imbalanced("y ~ .", DATA, 150, nodesize=3, seed=1, **options)


def recalibrate():
    return irf.calibrate(fit_forest(), prevalence=0.03)


def load_without_data(fit):
    with tempfile.TemporaryDirectory() as directory:
        return save_and_load(fit, Path(directory), data=False)


def make_r_case():
    fit = read_fit("rfq", with_data=True)
    case = make_case(fit, event=fit.minority, is_r_compatible=True)
    scored = ~np.isnan(case.proba)  # A row that is in every tree's sample has no OOB score.
    arrays = {name: getattr(case, name)[scored] for name in ("y", "proba", "is_flagged", "weights")}
    return case._replace(**arrays)


KINDS = {
    "plain": lambda: make_case(fit_forest(), is_r_compatible=True),
    "balanced": lambda: make_case(fit_forest(method="brf"), is_r_compatible=True),
    "weighted": lambda: make_case(
        fit_forest(case_wt=WEIGHTS, samptype="swr"), WEIGHTS, "yes", True
    ),
    "grouped": lambda: make_case(fit_forest(groups=np.arange(400) // 2), is_r_compatible=True),
    "tuned": lambda: make_case(irf.tune("y ~ .", DATA, 100, mtry=2, nodesize=3, seed=1).rf),
    "recalibrated": lambda: make_case(recalibrate(), TO_3_PERCENT),
    "calibrated with weights": lambda: make_case(
        irf.calibrate(fit_forest(), weights=WEIGHTS), WEIGHTS
    ),
    "thresholded": lambda: make_case(irf.set_threshold(fit_forest(), 0.3)),
    "thresholded on new rows": lambda: make_case(
        irf.set_threshold(fit_forest(), sens=0.8, newdata=NEW)
    ),
    "majority event": lambda: make_case(
        irf.set_threshold(fit_forest(), 0.7, positive="no"), event="no"
    ),
    "cross-validated": lambda: make_case(irf.cross_validate(fit_forest(method="brf"), seed=1)),
    "cross-validated, recalibrated": lambda: make_case(
        irf.cross_validate(recalibrate(), seed=1), TO_3_PERCENT
    ),
    "read from R": make_r_case,
    "predicted": lambda: make_case(fit_forest().predict(NEW), is_r_compatible=True),
    "predicted, recalibrated": lambda: make_case(recalibrate().predict(NEW)),
    "predicted without data": lambda: make_case(load_without_data(recalibrate()).predict(NEW)),
    "predicted and pickled": lambda: make_case(
        pickle.loads(pickle.dumps(recalibrate().predict(NEW)))
    ),
}


@cache
def get_case(kind):
    return KINDS[kind]()


def compute_rates(case):
    y, flagged, weights = case.y, case.is_flagged, case.weights
    return {
        "sens": np.average(flagged[y], weights=weights[y]),
        "spec": np.average(~flagged[~y], weights=weights[~y]),
        "prec": np.average(y[flagged], weights=weights[flagged]),
    }


def compute_auc(case):
    folds = np.zeros(len(case.y))
    if isinstance(case.result, irf.CrossValidation):
        folds = case.result.folds.to_numpy().ravel()
    masks = [folds == fold for fold in np.unique(folds)]
    return np.mean(
        [roc_auc_score(case.y[m], case.proba[m], sample_weight=case.weights[m]) for m in masks]
    )


def apply_r_defaults(case):
    """R's summary is unweighted, with the prevalence of the scored rows as its threshold."""
    if not case.is_r_compatible:
        return case
    prevalence = np.mean(case.result.yvar == case.event)
    return case._replace(is_flagged=case.proba >= prevalence, weights=np.ones(len(case.y)))


def get_calibration_case(case):
    """A calibrated fit's own rows chose its calibration, so its cross-validation is judged."""
    if isinstance(case.result, irf.Forest) and case.result.calibration:
        validation = irf.cross_validate(case.result, seed=case.result.seed)
        return case._replace(proba=validation.predicted[case.event].to_numpy())
    return case


def check_performance(case):
    perf, case = irf.get_imbalanced_performance(case.result), apply_r_defaults(case)
    brier = np.average((case.y - case.proba) ** 2, weights=case.weights)
    expected = compute_rates(case) | {"auc": compute_auc(case), "brier": brier}
    assert perf.minority == case.event
    assert dict(perf[list(expected)]) == pytest.approx(expected)


def check_own_threshold_line(case):
    text = " ".join(repr(irf.get_imbalanced_performance(case.result)).split())
    for label, value in compute_rates(case).items():
        assert f"{label} {value:.4f}" in text


def check_optimize(case):
    best = irf.get_imbalanced_optimize(case.result, ngrid=21, plot_it=False)
    case = apply_r_defaults(case)
    rates = compute_rates(case._replace(is_flagged=case.proba >= best["threshold"].item()))
    assert dict(best.iloc[0][list(rates)]) == pytest.approx(rates)


def check_printout(case):
    text = " ".join(repr(case.result).split())
    assert f"{compute_auc(case):.4f}" in text
    assert f"{np.average((case.y - case.proba) ** 2, weights=case.weights):.4f}" in text
    assert str(case.event) in text


def check_calibration(case):
    actual, case = irf.get_calibration(case.result), get_calibration_case(case)
    assert actual.oe == pytest.approx((case.weights @ case.y) / (case.weights @ case.proba))


def check_calibration_plot(case):
    ax, case = irf.plot_calibration(case.result, bins=1), get_calibration_case(case)
    (point,) = (line.get_xydata()[0] for line in ax.lines if line.get_marker() == "o")
    assert point == pytest.approx(np.average([case.proba, case.y], 1, case.weights))


def compute_net_benefit(case, threshold):
    gain = np.where(case.y, 1, -threshold / (1 - threshold)) * (case.proba >= threshold)
    return np.average(gain, weights=case.weights)


def check_decision_curve(case):
    actual = irf.decision_curve(case.result, thresholds=[0.11])["model"].item()
    assert actual == pytest.approx(compute_net_benefit(case, 0.11))
    line = irf.plot_decision_curve(case.result, thresholds=[0.11]).lines[0]
    assert line.get_ydata() == pytest.approx([actual])


def check_curves(case):
    rates = compute_rates(case)
    points = {irf.plot_roc: (1 - rates["spec"], rates["sens"])}
    points[irf.plot_pr] = rates["sens"], rates["prec"]
    for plot, expected in points.items():
        ax = plot(case.result)
        (point,) = (line.get_xydata()[0] for line in ax.lines if line.get_marker() == "o")
        assert point == pytest.approx(expected) and f"class {case.event}" in ax.get_title()


CHECKS = [
    check_performance,
    check_own_threshold_line,
    check_optimize,
    check_printout,
    check_calibration,
    check_calibration_plot,
    check_decision_curve,
    check_curves,
]
SCORES = [
    irf.get_imbalanced_performance,
    irf.get_imbalanced_optimize,
    irf.get_calibration,
    irf.plot_calibration,
    irf.decision_curve,
    irf.plot_decision_curve,
    irf.plot_roc,
    irf.plot_pr,
]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("kind", KINDS)
def test_default_score_equals_direct_computation(kind, check):
    check(get_case(kind))


@pytest.mark.parametrize("score", SCORES)
def test_fit_loaded_without_data_raises(score):
    with pytest.raises(ValueError, match=r"without its data|data=False"):
        score(load_without_data(recalibrate()))


def test_subgroup_with_majority_event_states_the_flip_and_keeps_the_fits_line():
    subgroup = NEW[NEW.a + NEW.b > 1.8]
    prediction = fit_forest().predict(subgroup)
    perf = irf.get_imbalanced_performance(prediction)
    assert perf.minority == "no" and "but the fit's event is class yes" in " ".join(
        repr(perf).split()
    )
    check_own_threshold_line(make_case(prediction))


def test_scores_outside_the_unit_interval_warn_and_are_counted():
    with pytest.warns(UserWarning, match="from 0 to 7, and 3 rows were clipped"):
        perf = irf.get_imbalanced_performance([0, 0, 0, 1, 1], [0, 1, 2, 5, 7])
    assert "clipped to [0, 1]: 3" in " ".join(repr(perf).split())


def test_log_loss_with_omitted_rows_is_not_compared_with_the_prevalence():
    text = repr(irf.get_imbalanced_performance([0, 0, 0, 1, 1], [0, 0.1, 0, 0, 0.5]))
    text = " ".join(text.split())
    assert "leaves out 1 row" in text and "logloss" not in text.partition("Always predicting")[2]


def test_interval_on_new_rows_of_a_grouped_fit_needs_their_groups():
    fit = get_case("grouped").result
    for prediction in fit.predict(NEW), load_without_data(fit).predict(NEW):
        with pytest.raises(ValueError, match="groups="):
            irf.get_imbalanced_performance(prediction).confint(B=20)
        perf = irf.get_imbalanced_performance(prediction, groups=np.arange(300) // 2)
        assert perf.confint(B=20).notna().all(axis=None)


PICKLED = {
    "prediction": lambda fit: fit.predict(NEW[:1]),
    "prediction with extras": lambda fit: fit.predict(NEW, se=True, importance=True, nodes=True),
    "performance": irf.get_imbalanced_performance,
    "calibration": irf.get_calibration,
    "cross-validation score": lambda fit: irf.cross_validate(fit, 2).performance,
    "shap": lambda fit: irf.shap_values(fit, NEW[:1]),
    "subsample": lambda fit: irf.subsample(fit, B=2),
    "vimp": irf.vimp,
    "comparison": lambda fit: irf.compare({"a": fit, "b": get_case("plain").result}, NEW),
}


@pytest.mark.parametrize("name", PICKLED)
def test_pickled_result_holds_no_training_row(name):
    result = PICKLED[name](get_case("recalibrated").result)
    payload = pickle.dumps(result)
    assert b"patient-" not in payload
    assert sum(value.tobytes() in payload for value in DATA.a.to_numpy()) == 0
    assert repr(pickle.loads(payload)) == repr(result)


def test_pickled_prediction_keeps_its_tables():
    new = NEW.assign(a=NEW.a.mask(NEW.b > 1))
    prediction = fit_forest(na_action="na.impute").predict(new, block_size=50)
    restored = pickle.loads(pickle.dumps(prediction))
    for name in "predicted", "confusion", "err_rate", "imputed_data", "xvar":
        pd.testing.assert_frame_equal(getattr(restored, name), getattr(prediction, name))


@pytest.mark.parametrize("perf_type", ["gmean", "misclass", "brier"])
def test_printed_error_has_the_weights_and_labels_of_the_other_scores(perf_type):
    fit = irf.calibrate(fit_forest(perf_type=perf_type), prevalence=0.03)
    fit = irf.set_threshold(fit, measure="F1")
    perf = irf.get_imbalanced_performance(fit)
    expected = {"gmean": 1 - perf.gmean, "misclass": perf.misclass, "brier": perf.brier_norm}
    (line,) = (line for line in repr(fit).splitlines() if line.startswith("OOB error ("))
    assert line.endswith(f"{expected[perf_type]:.4f}")
