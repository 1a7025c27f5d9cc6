"""Calibration, against rms::val.prob and on edge cases. The benchmarks measure coverage."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import imbalanced_rf as irf
from imbalanced_rf.metrics._calibration import IDEAL_VALUES
from tests.metrics.fake_results import P as REPEATED_P
from tests.metrics.fake_results import Y as REPEATED_Y
from tests.metrics.fake_results import make_cross_validation
from tests.reference.stored import read_cases

CASES = read_cases("validation")["cases"]
RNG = np.random.default_rng(0)
P = special.expit(RNG.normal(-2, 1.2, 2000))
Y = RNG.random(2000) < P


def get_metric_values(*args, **options):
    actual = irf.get_calibration(*args, **options)
    return np.array([getattr(actual, label) for label in IDEAL_VALUES])


@pytest.mark.parametrize("kind", ["plain", "copied"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_val_prob(name, kind):
    case = CASES[name]
    weights = case["weights"] if kind == "copied" else None
    actual = irf.get_calibration(case["y"], case["p"], weights=weights)
    expected, q = case[kind]["val_prob"], np.average(case["y"], weights=weights)
    # Both sides stop iterating at about this precision.
    coefs = [expected["Intercept"], expected["Slope"], case[kind]["citl"]]
    assert [actual.intercept, actual.slope, actual.citl] == pytest.approx(coefs, abs=1e-6)
    # R rounds the kernel's weights to 0 or 1 within 1e-8 of those.
    assert actual.ici == pytest.approx(expected["Eavg"], abs=1e-8)
    assert actual.scaled_brier == pytest.approx(1 - expected["Brier"] / (q * (1 - q)))
    assert actual.oe == pytest.approx(q / np.average(case["p"], weights=weights))


def test_zeros_and_ones_are_kept_and_clipped():
    p = np.append((P * 20).round() / 20, [0, 1])
    y = np.append(Y, [True, False])
    actual = get_metric_values(y, p)
    np.testing.assert_allclose(
        actual[:3], get_metric_values(y, p.clip(0.025, 0.975))[:3], atol=1e-6
    )
    assert actual[3] == pytest.approx(y.sum() / p.sum())
    text = " ".join(str(irf.get_calibration(y, p)).split())
    assert f"exactly 0 or 1: {np.isin(p, [0, 1]).sum()}" in text
    assert "inward by 0.025" in text


@pytest.mark.parametrize(
    ("p", "slope"),
    [
        (np.where(Y, 0.5 + P / 2, P / 2), np.inf),
        (np.where(Y, P / 2, 0.5 + P / 2), -np.inf),
        (np.full(2000, 0.1), np.nan),
        (1.0 * (P > 0.3), np.nan),
        (np.zeros(2000), np.nan),
    ],
)
def test_separated_or_constant_probabilities_have_no_finite_slope(p, slope):
    actual = irf.get_calibration(Y, p)
    np.testing.assert_equal([actual.intercept, actual.slope], [np.nan, slope])
    table = actual.confint(B=50, seed=1)
    assert table.loc[["intercept", "slope"], ["lower", "upper"]].isna().all(axis=None)
    assert table.loc[["ici", "scaled_brier"]].notna().all(axis=None)
    assert "NA" in str(actual)


@pytest.mark.parametrize("seed", range(8))
def test_the_regressions_reach_their_optimum_from_extreme_probabilities(seed):
    rng = np.random.default_rng(seed)
    y, x = np.arange(20) < 6, np.where(rng.random(20) < 0.8, -30, 30) * rng.uniform(0.5, 1, 20)
    p = special.expit(x)
    actual, x = irf.get_calibration(y, p), np.log(p) - np.log(1 - p)
    residuals = y - special.expit(actual.intercept + actual.slope * x)
    at_slope_one = y - special.expit(actual.citl + x)
    np.testing.assert_allclose(
        [residuals.sum(), residuals @ x / 30, at_slope_one.sum()], 0, atol=1e-5
    )
    assert actual.confint("citl", B=100, seed=1).notna().all(axis=None)


def test_nearly_separated_classes_give_an_infinite_upper_bound():
    y, p = np.arange(40) >= 30, np.linspace(0.05, 0.9, 40)
    y[28] = True
    _, lower, upper = irf.get_calibration(y, p).confint("slope", B=300, seed=1).iloc[0]
    assert 0 < lower < upper == np.inf


def test_intervals_agree_with_the_delta_method():
    table = irf.get_calibration(Y, P).confint(seed=1)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    assert table.loc["ici", "lower"] == 0  # P holds the true probabilities.
    x = np.column_stack([np.ones(2000), special.logit(P)])
    errors = np.sqrt(np.linalg.inv(x.T @ (x * (P * (1 - P))[:, None])).diagonal())
    errors = [*errors, np.sqrt(np.sum(P * (1 - P))) / P.sum()]
    widths = (table["upper"] - table["lower"])[["intercept", "slope", "oe"]]
    # A variance from 330 events, and quantiles of 2,000 samples, each have a 4% error.
    np.testing.assert_allclose(widths, 2 * 1.96 * np.array(errors), rtol=0.15)
    assert irf.get_calibration(Y, P / 2).confint("ici", B=200, seed=1)["lower"].item() > 0.04


@pytest.mark.parametrize("score", [irf.get_calibration, irf.get_imbalanced_performance])
def test_weights_and_repeated_rows_do_not_narrow_intervals(score):
    def get_intervals(*args, **options):
        actual = score(*args, **options).confint(B=7, seed=1)  # Few enough for one batch.
        return actual.drop("ici", errors="ignore")  # Its span is rounded to an integer.

    baseline = get_intervals(Y, P)
    pd.testing.assert_frame_equal(get_intervals(Y, P, weights=np.full(2000, 50)), baseline)
    copied = get_intervals(Y.repeat(2), P.repeat(2), groups=np.arange(2000).repeat(2))
    # Repeated rows shift the bins in which the regressions' samples are merged.
    pd.testing.assert_frame_equal(copied, baseline, atol=1e-3)


def test_repeats_are_averaged():
    expected = np.mean([get_metric_values(REPEATED_Y, p) for p in REPEATED_P], axis=0)
    np.testing.assert_allclose(get_metric_values(make_cross_validation()), expected)
    assert irf.get_calibration(make_cross_validation()).confint(B=50, seed=1).notna().all(axis=None)


def test_a_fit_supplies_its_case_weights_and_training_variance():
    data, weights = pd.DataFrame({"x": P, "y": Y})[:400], np.where(Y, 1, 3)[:400]
    fit = irf.imbalanced("y ~ .", data, 60, case_wt=weights, samptype="swr", seed=1, n_jobs=1)
    np.testing.assert_array_equal(
        get_metric_values(fit), get_metric_values(data.y, fit.predicted_oob, weights=weights)
    )
    np.testing.assert_allclose(
        get_metric_values(fit, weights=np.ones(400)), get_metric_values(data.y, fit.predicted_oob)
    )
    actual = irf.get_calibration(fit)
    assert "weight" in str(pickle.loads(pickle.dumps(actual)))
    widened = actual.confint("slope", B=100, seed=1)
    fixed = irf.get_calibration(fit, fit.predicted_oob).confint("slope", B=100, seed=1)
    assert widened["lower"].item() < fixed["lower"].item()


def test_the_weights_of_calibrate_are_the_default_too():
    data, weights = pd.DataFrame({"x": P, "y": Y})[:400], np.where(Y, 1, 3)[:400]
    fit = irf.calibrate(irf.imbalanced("y ~ .", data, 60, seed=1, n_jobs=1), weights=weights)
    np.testing.assert_array_equal(
        get_metric_values(fit), get_metric_values(fit.predict(), weights=weights)
    )
    assert irf.get_imbalanced_performance(fit, threshold="auto").threshold == fit.threshold


def test_positive_selects_the_class():
    flipped = get_metric_values(Y, 1 - P, positive=False)
    np.testing.assert_allclose(flipped[:3] * [-1, 1, -1], get_metric_values(Y, P)[:3], atol=1e-6)


def test_invalid_input_raises():
    with pytest.raises(ValueError, match="two classes"):
        irf.get_calibration(list("abc"), [0.1, 0.2, 0.3])
    with pytest.raises(ValueError, match="none negative"):
        irf.get_calibration(Y, P, weights=P - 0.1)
    with pytest.raises(ValueError, match="parm must name"):
        irf.get_calibration(Y, P).confint("auc")
