"""`calibrate` and `set_threshold` update every result that depends on them."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import balanced_accuracy_score, matthews_corrcoef

import imbalanced_rf as irf
from imbalanced_rf.ensemble._base import set_positive_class
from imbalanced_rf.ensemble._resampling import Refitter
from imbalanced_rf.metrics._threshold_selection import _find_rate_threshold
from tests.model_selection.helpers import make_data, save_and_load

DATA, NEW = make_data(), make_data(4000, seed=2)
IS_EVENT = (DATA.y == "yes").to_numpy()
CRITERIA = [{"threshold": 0.3}, {"sens": 0.8}, {"spec": 0.8}, {"cost": 4}, {"measure": "F1"}]


@cache
def fit_forest(ntree=150, seed=1, **options):
    return irf.imbalanced("y ~ .", DATA, ntree, nodesize=5, seed=seed, **options)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_threshold_applies_to_labels_summary_and_saved_file(criterion, tmp_path):
    fit = irf.set_threshold(fit_forest(), **criterion)
    assert fit.threshold != fit_forest().threshold
    pd.testing.assert_frame_equal(fit.predicted_oob, fit_forest().predicted_oob)
    assert ((fit.class_oob == "yes") == (fit.predicted_oob["yes"] >= fit.threshold)).all()
    for each in fit, save_and_load(fit, tmp_path), save_and_load(fit, tmp_path, data=False):
        prediction = each.predict(NEW)
        assert (
            (prediction.class_ == "yes") == (prediction.predicted["yes"] >= fit.threshold)
        ).all()
        assert prediction.threshold == fit.threshold
        assert each.forest.pipeline.criterion == fit.forest.pipeline.criterion
        assert f">= {fit.threshold:.4g}, " in repr(each)


@pytest.mark.parametrize(("m", "weighted"), [(12, False), (20, False), (45, False), (45, True)])
def test_rate_threshold_reaches_target_rate_on_new_rows(m, weighted):
    rng = np.random.default_rng(m)
    weights = rng.choice([1.0, 4.0], (4000, m)) if weighted else np.ones((4000, m))
    rates = [1 - _find_rate_threshold(0.9, rng.random(m), row, 0) for row in weights]
    assert np.mean(rates) == pytest.approx(0.9, abs=4 * np.std(rates) / np.sqrt(4000))


@pytest.mark.parametrize("target", [0.5, 0.7, 0.9])
def test_ties_are_resolved_to_reach_target_rate(target):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": rng.integers(0, 5, 3000)})
    data["y"] = rng.random(3000) < 0.02 + 0.04 * data.a
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        fit = irf.rfsrc("y ~ a", data, samp=np.arange(3000)[:, None] % 2, nsplit=0, seed=1)
    assert fit.predicted_oob[True].nunique() == 5
    for name, label in ("sens", True), ("spec", False):
        errors = irf.set_threshold(fit, **{name: target}).confusion["class.error"]
        assert target <= 1 - errors.to_dict()[label] < target + 0.3


def test_threshold_selection_uses_case_weights():
    weights = np.where(DATA.a > 1, 1.0, 5.0)  # The events that are hard to detect have weight 5.
    fit = irf.imbalanced("y ~ .", DATA, 300, case_wt=weights, samptype="swr", nodesize=5, seed=1)
    is_detected = (irf.set_threshold(fit, sens=0.7).class_oob == "yes")[IS_EVENT]
    one_event = weights[IS_EVENT].max() / weights[IS_EVENT].sum()
    assert np.average(is_detected, weights=weights[IS_EVENT]) == pytest.approx(
        0.7, abs=1.5 * one_event
    )
    assert is_detected.mean() > 0.75


@pytest.mark.parametrize("method", ["rfq", "brf"])
@pytest.mark.parametrize("cost", [0.01, 1, 6])
def test_cost_threshold_minimizes_oob_cost(method, cost):
    fit = fit_forest(method=method)
    scores = fit.predicted_oob["yes"].to_numpy()

    def compute_cost(threshold):
        return cost * (scores[IS_EVENT] < threshold).sum() + (scores[~IS_EVENT] >= threshold).sum()

    assert compute_cost(irf.set_threshold(fit, cost=cost).threshold) == min(
        map(compute_cost, [*scores, 1])
    )
    assert irf.set_threshold(irf.calibrate(fit), cost=cost).threshold == 1 / (1 + cost)


@pytest.mark.parametrize("measure", ["gmean", "F1", "F1mod", "F1modgmean"])
def test_metric_criterion_matches_get_imbalanced_optimize(measure):
    best = irf.get_imbalanced_optimize(fit_forest(), measure=measure, exact=True, plot_it=False)
    selected, explicit = (
        irf.set_threshold(fit_forest(), **criterion)
        for criterion in ({"measure": measure}, {"threshold": best["threshold"]})
    )
    pd.testing.assert_series_equal(selected.class_oob, explicit.class_oob)


def test_prevalence_is_the_rfq_rule_for_any_number_of_classes(tmp_path):
    data = DATA.assign(y=pd.Categorical(np.digitize(DATA.a + DATA.b, [1, 2.2])))
    base = irf.rfsrc("y ~ a + c", data, 60, seed=1)
    fit = irf.set_threshold(base, "prevalence")
    for each in fit, save_and_load(fit, tmp_path), irf.grow(fit, 5):
        prediction = each.predict(NEW.drop(columns="y"))
        expected = (prediction.predicted / data.y.value_counts()).idxmax(axis=1)
        assert prediction.class_.tolist() == expected.tolist()
        assert "probability / prevalence wins" in repr(each)
    assert (fit.class_oob == 2).sum() > (base.class_oob == 2).sum()
    weighted = irf.imbalanced("y ~ .", DATA, 60, case_wt=2 - IS_EVENT, seed=1)
    for rfq in fit_forest(), weighted:
        assert irf.set_threshold(rfq, "prevalence").threshold == rfq.threshold


def test_importance_and_error_curve_use_new_threshold():
    before = fit_forest(importance=True, block_size=50)
    fit = irf.set_threshold(before, 0.4)
    assert not fit.importance.equals(before.importance)
    pd.testing.assert_frame_equal(
        fit.importance, irf.vimp(fit, importance="permute", block_size=50).importance
    )
    shorter = irf.set_threshold(fit_forest(50), 0.4)
    assert fit.err_rate.loc[50].tolist() == pytest.approx(shorter.err_rate.iloc[-1].tolist())


@pytest.mark.parametrize("criterion", CRITERIA)
def test_later_steps_reapply_the_criterion(criterion):
    def apply_criterion(fit):
        return irf.set_threshold(fit, **criterion)

    one, two = fit_forest(), fit_forest(seed=2)
    assert (
        irf.grow(apply_criterion(one), 30).threshold == apply_criterion(irf.grow(one, 30)).threshold
    )
    assert (
        irf.combine(apply_criterion(one), apply_criterion(two)).threshold
        == apply_criterion(irf.combine(one, two)).threshold
    )
    assert (
        irf.calibrate(apply_criterion(one)).threshold
        == apply_criterion(irf.calibrate(one)).threshold
    )
    refit = Refitter.from_ensemble(apply_criterion(one).forest).refit(np.arange(300), 5)
    expected = irf.imbalanced("y ~ .", DATA[:300], 150, nodesize=5, seed=5)
    assert refit.threshold == apply_criterion(expected).threshold
    with pytest.raises(ValueError, match="threshold criterion"):
        irf.combine(apply_criterion(one), two)


def test_criterion_keeps_positive_class_when_it_becomes_majority():
    fit = irf.calibrate(fit_forest(), prevalence=0.02)
    rows = np.r_[np.flatnonzero(IS_EVENT), np.flatnonzero(~IS_EVENT)[:60]]
    refit = Refitter.from_ensemble(irf.set_threshold(fit, 0.1).forest).refit(rows, 1)
    assert (refit.minority, refit.prevalence) == ("no", 0.02)
    probabilities, labels, _ = refit.outcome_oob
    np.testing.assert_array_equal(labels == 1, probabilities[:, 1] >= 0.1)


def test_fit_without_data_accepts_number_and_drops_stale_results(tmp_path):
    stripped = save_and_load(fit_forest(importance=True), tmp_path, data=False)
    fit = save_and_load(irf.set_threshold(stripped, 0.4), tmp_path)
    assert (fit.threshold, fit.confusion, fit.importance, fit.err_rate) == (0.4, None, None, None)
    assert ">= 0.4" in repr(fit)
    with pytest.raises(ValueError, match=r"sensitivity 0\.9.*data=False"):
        irf.set_threshold(stripped, sens=0.9)


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ({}, "exactly one.*none"),
        ({"threshold": 0.2, "sens": 0.9}, "threshold and sens"),
        ({"threshold": 1.2}, "between 0 and 1"),
        ({"threshold": "prevalance"}, "Did you mean 'prevalence'"),
        ({"sens": 90}, "sens must be a number between 0 and 1"),
        ({"spec": 0}, "spec must be"),
        ({"cost": -1}, "above 0"),
        ({"measure": "auc"}, "gmean"),
    ],
)
def test_invalid_criterion_raises(criterion, message):
    with pytest.raises(ValueError, match=message):
        irf.set_threshold(fit_forest(), **criterion)


def test_unsupported_forest_raises_and_degenerate_threshold_warns():
    with pytest.raises(ValueError, match="two classes, but this one has 3"):
        irf.set_threshold(
            irf.rfsrc("y ~ .", DATA.assign(y=pd.Categorical(np.arange(600) % 3)), 30), 0.2
        )
    with pytest.raises(ValueError, match="out-of-bag predictions for both"):
        irf.set_threshold(fit_forest(3, bootstrap="none"), sens=0.9)
    with pytest.warns(UserWarning, match="labels every row 'yes'"):
        irf.set_threshold(irf.rfsrc("y ~ c", DATA, 30, seed=1), sens=0.95)


def test_a_prevalence_multiplies_all_odds_by_one_factor(tmp_path):
    calibrated = irf.calibrate(fit_forest(method="brf"))
    shift = logit(0.02) - logit(IS_EVENT.mean())
    for start in (
        fit_forest(method="brf"),
        calibrated,
        save_and_load(calibrated, tmp_path, data=False),
    ):
        fit = irf.calibrate(start, prevalence=0.02)
        proba = [each.predict(NEW).predicted["yes"] for each in (fit, calibrated)]
        np.testing.assert_allclose(logit(proba[0]) - logit(proba[1]), shift)
        assert fit.threshold == 0.02


def test_calibration_on_weighted_newdata_matches_its_prevalence(tmp_path):
    other = make_data(20_000, seed=3, intercept=-4)
    sample = other[(other.y == "yes") | (other.index % 10 == 0)]
    sample = sample.assign(w=np.where(sample.y == "yes", 1, 10))
    prevalence = np.average(sample.y == "yes", weights=sample.w)
    fit = irf.calibrate(fit_forest(), sample, weights="w")
    for each in fit, irf.grow(save_and_load(fit, tmp_path), 20):
        proba = each.predict(sample).predicted["yes"]
        # A logistic regression's fitted mean equals the observed mean, up to the binning error.
        assert np.average(proba, weights=sample.w) == pytest.approx(prevalence, rel=1e-3)
        assert each.threshold == pytest.approx(prevalence)
    assert save_and_load(fit, tmp_path, data=False).forest.pipeline.population.x is None

    screening = irf.calibrate(irf.set_threshold(fit_forest(), sens=0.8))
    recalibrated = irf.calibrate(
        save_and_load(screening, tmp_path, data=False), sample, weights=sample.w
    )
    assert recalibrated.calibration == fit.calibration
    assert recalibrated.predict(NEW).class_.equals(screening.predict(NEW).class_)


def test_training_weights_skip_omitted_rows(tmp_path):
    data = DATA.assign(a=DATA.a.mask(DATA.index % 40 == 0)).set_axis([0] * 600)
    fit, weights = irf.imbalanced("y ~ .", data, 60, seed=1), np.where(IS_EVENT, 1, 10)
    is_complete = data.a.notna().to_numpy()
    expected = np.average(IS_EVENT[is_complete], weights=weights[is_complete])
    for explicit in weights, weights[is_complete], pd.Series(weights, data.index):
        weighted = irf.calibrate(save_and_load(fit, tmp_path), weights=explicit)
        assert irf.grow(save_and_load(weighted, tmp_path), 1).threshold == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevalence": 1}, "between 0 and 1"),
        ({"weights": -np.ones(600)}, "none negative"),
        ({"weights": [1, 2]}, "one value for each of the fit's 600 rows"),
        ({"weights": 1.0 * IS_EVENT}, "class 'no' has no usable row with a weight"),
        ({"newdata": NEW.drop(columns="y")}, "needs the response 'y'"),
        ({"newdata": NEW[NEW.y == "no"]}, "class 'yes' has no usable row"),
    ],
)
def test_invalid_population_raises(options, message):
    with pytest.raises(ValueError, match=message):
        irf.calibrate(fit_forest(), **options)


def test_tuning_result_is_accepted_as_its_forest():
    tuned = irf.tune("y ~ .", DATA, ntree=40, splitrule="gini", mtry=1, nodesize=9, seed=1)
    for get_output in (
        lambda model: irf.set_threshold(model, sens=0.8).threshold,
        lambda model: irf.calibrate(model, prevalence=0.01).calibration,
        lambda model: irf.get_imbalanced_optimize(model, newdata=NEW, plot_it=False).gmean.item(),
        lambda model: irf.get_calibration(model).oe,
    ):
        assert get_output(tuned) == get_output(tuned.rf)


def make_case_control_sample(n_controls):
    rng, y = np.random.default_rng(0), np.repeat([1, 0], [200, n_controls])
    return pd.DataFrame(rng.normal(size=(len(y), 3)) + y[:, None], columns=list("abc")).assign(y=y)


@pytest.mark.parametrize("n_controls", [250, 200, 60])
def test_ambiguous_event_needs_positive(n_controls, tmp_path):
    fit = irf.imbalanced("y ~ .", make_case_control_sample(n_controls), 200, seed=1)
    with pytest.raises(ValueError, match="positive=1 or positive=0"):
        irf.calibrate(fit, prevalence=0.01)
    for name in "sens", "spec", "prec", "alert_rate", "cost":
        with pytest.raises(ValueError, match="positive="):
            irf.set_threshold(fit, **{name: 0.9})
    assert irf.set_threshold(irf.calibrate(fit), measure="gmean").positive == fit.minority

    calibrated = irf.calibrate(fit, prevalence=0.01, positive=1)
    screening = save_and_load(irf.set_threshold(calibrated, sens=0.95), tmp_path)
    rng = np.random.default_rng(1)
    controls = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    assert calibrated.threshold == 0.01 and screening.positive == 1
    assert calibrated.predict(controls).predicted[1].mean() < 0.02
    # The threshold has a standard error of about 0.016 in sensitivity.
    assert (screening.predict(controls + 1).class_ == 1).mean() == pytest.approx(0.95, abs=0.05)
    assert "Event: 1" in " ".join(repr(screening).split())


def test_naming_the_other_class_keeps_probabilities_and_labels():
    fit = irf.set_threshold(irf.calibrate(fit_forest(), prevalence=0.1), sens=0.8)
    flipped = irf.Forest(set_positive_class(fit.forest, 0))
    np.testing.assert_allclose(flipped.predicted_oob, fit.predicted_oob)
    assert flipped.class_oob.equals(fit.class_oob) and flipped.threshold == 1 - fit.threshold


def test_alert_rate_is_met_on_new_rows():
    fit = irf.set_threshold(fit_forest(), alert_rate=0.1)
    # The standard error from 600 rows is 0.012.
    assert (fit.predict(NEW).class_ == "yes").mean() == pytest.approx(0.1, abs=0.037)


def test_precision_is_reached_at_the_highest_sensitivity_or_raises():
    fit = irf.set_threshold(fit_forest(), prec=0.6)
    scores = fit.predicted_oob["yes"].to_numpy()
    reaching = [t for t in np.unique(scores) if IS_EVENT[scores >= t].mean() >= 0.6]
    np.testing.assert_array_equal(fit.class_oob == "yes", scores >= reaching[0])
    with pytest.raises(ValueError, match=r"No threshold reaches prec=0.9.*highest precision"):
        irf.set_threshold(irf.calibrate(fit_forest(nodedepth=1), prevalence=0.001), prec=0.9)


@pytest.mark.parametrize(
    ("measure", "score"), [("mcc", matthews_corrcoef), ("youden", balanced_accuracy_score)]
)
@pytest.mark.parametrize("on_new_rows", [False, True])
def test_measure_is_maximised(measure, score, on_new_rows, tmp_path):
    newdata = NEW[:150] if on_new_rows else None
    fit = irf.set_threshold(fit_forest(), measure=measure, newdata=newdata)
    prediction = fit.predict(newdata)
    y, scores = prediction.yvar == "yes", prediction.predicted["yes"]
    best = max(score(y, scores >= t) for t in np.unique(scores[y]))
    assert score(y, prediction.class_ == "yes") == pytest.approx(best)
    assert irf.grow(save_and_load(fit, tmp_path), 5).threshold == irf.grow(fit, 5).threshold


def test_scores_of_a_selected_threshold_are_not_optimistic():
    own, naive = [], []
    for seed in range(200):
        # Each replicate has its own new rows, so that their sampling error averages out.
        data = make_data(1150, seed + 10)
        fit = irf.imbalanced("y ~ .", data[:150], 100, nodesize=5, seed=seed)
        fit = irf.set_threshold(fit, measure="F1")
        truth = irf.get_imbalanced_performance(fit.predict(data[150:])).F1
        own.append(irf.get_imbalanced_performance(fit).F1 - truth)
        naive.append(irf.get_imbalanced_performance(fit, threshold=fit.threshold).F1 - truth)
    assert np.mean(own) < 0.02 < np.mean(naive)


def test_prevalence_threshold_of_a_weighted_fit_survives_saving_without_data(tmp_path):
    fit = irf.rfsrc("y ~ .", DATA, 50, case_wt=np.where(IS_EVENT, 1, 9), samptype="swr", seed=1)
    stripped = save_and_load(fit, tmp_path, data=False)
    expected = irf.set_threshold(fit, "prevalence").threshold
    assert irf.set_threshold(stripped, "prevalence").threshold == expected < 0.05
    old = irf.load(Path(__file__).parents[1] / "saved" / "format2-case-wt-without-data.irf")
    with pytest.raises(ValueError, match="needs the case weights"):
        irf.set_threshold(old, "prevalence")


def test_refits_of_a_fit_with_an_unweighted_threshold_keep_that_rule():
    fit = irf.imbalanced("y ~ .", DATA, 50, case_wt=np.where(IS_EVENT, 1, 9), samptype="swr")
    as_in_r = irf.Forest(replace(fit.forest, threshold=IS_EVENT.mean()))
    for each in fit, as_in_r:
        assert irf.cross_validate(each).threshold == pytest.approx(each.threshold, rel=0.02)
