"""The search for mtry, and cross-validation over the number of predictors."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _search
from tests.kinds import SUPERVISED, fit_kind, make_study_data

QUIET = {"trace": False, "plot": False}


def make_noise(n, p):
    return np.random.default_rng(0).normal(size=(n, p)), np.arange(n) % 2


# The errors of trials by R's tuneRF on 30 predictors, in the order in which it ran them.
@pytest.mark.parametrize(
    ("options", "trials"),
    [
        ({}, {5: 0.481, 3: 0.4557, 2: 0.4231, 1: 0.4177, 10: 0.3875, 20: 0.4675}),
        ({}, {5: 0.443, 3: 0.3846, 2: 0.4487, 10: 0.4051}),
        ({"step_factor": 1.5, "improve": 1e-5}, {5: 0.19, 4: 0.25, 7: 0.18, 10: 0.1, 15: 0.12}),
    ],
)
def test_tune_rf_visits_same_mtry_values_as_r(monkeypatch, capsys, options, trials):
    def grow_stub(spec):
        return SimpleNamespace(outcome_oob=SimpleNamespace(errors=[trials[spec.settings.mtry]]))

    monkeypatch.setattr(_search, "grow_ensemble", grow_stub)
    result = irf.tune_rf(*make_noise(20, 30), plot=False, **options)
    assert list(result.itertuples(index=False)) == sorted(trials.items())
    assert [int(line.split()[2]) for line in capsys.readouterr().out.splitlines()] == list(trials)


def test_tune_rf_errors_match_direct_fits_for_every_input_form():
    data = make_study_data()
    result = irf.tune_rf("y ~ .", data, seed=1, nodesize=3, **QUIET)
    for mtry, error in result.itertuples(index=False):
        fit = irf.random_forest("y ~ .", data, ntree=50, mtry=mtry, nodesize=3, seed=1)
        assert error == fit.err_rate["all"].iloc[-1]
    x = data.drop(columns="y").rename(columns={"noise": "y"})
    assert_frame_equal(irf.tune_rf(x, data["y"], seed=1, nodesize=3, **QUIET), result)
    assert_frame_equal(irf.tune_rf(fit_kind("breiman", nodesize=3), **QUIET), result)
    assert x.shape[1] == 5


def test_tune_rf_returns_best_forest_and_plots_errors():
    result = irf.tune_rf("y ~ .", make_study_data(), seed=1, trace=False)
    np.testing.assert_array_equal(plt.gca().lines[0].get_xydata(), result)
    best = irf.tune_rf("y ~ .", make_study_data(), seed=1, do_best=True, **QUIET)
    assert (best.mtry, best.ntree) == (result["mtry"][result["OOBError"].idxmin()], 500)


def test_tune_rf_stops_at_zero_error():
    data = pd.DataFrame({name: np.arange(40) % 2 for name in "abcdefghiy"})
    result = irf.tune_rf("y ~ .", data, seed=1, **QUIET)
    assert result.values.tolist() == [[2, 0], [3, 0], [6, 0]]


@pytest.mark.parametrize(
    ("p", "options", "expected"),
    [
        (13, {}, [13, 6, 3, 1]),
        (30, {}, [30, 15, 8, 4, 1]),
        (32, {}, [32, 16, 8, 4, 2, 1]),
        (30, {"step": 0.7}, [30, 21, 15, 10, 7, 5, 4, 2, 1]),
        (125, {"step": 0.2}, [125, 25, 5, 1]),
        (30, {"scale": "step", "step": -8}, [30, 22, 14, 6]),
    ],
)
def test_rfcv_predictor_counts_match_r(p, options, expected):
    assert irf.rfcv(*make_noise(20, p), cv_fold=2, ntree=5, seed=1, **options).n_var == expected


@pytest.mark.parametrize("recursive", [False, True])
def test_rfcv_retains_informative_predictor(recursive):
    x, y = make_noise(120, 16)
    x[:, 11] += 8 * y
    result = irf.rfcv(x, y, ntree=40, recursive=recursive, seed=1)
    assert result.error_cv[1] == 0
    assert result.error_cv.tolist() == pytest.approx(result.predicted.ne(y, axis=0).mean().tolist())
    assert result.plot().lines[0].get_xdata().tolist() == result.n_var[::-1]


def test_rfcv_ranking_excludes_test_rows():
    # The null error is 0.5, with a standard error of 0.05 for 100 rows; this allows three of them.
    assert irf.rfcv(*make_noise(100, 500), ntree=100, step=0.2, seed=1).error_cv.min() > 0.35


def test_rfcv_keeps_subjects_in_one_fold():
    x, y = (np.repeat(values, 4, axis=0) for values in make_noise(100, 4))
    assert irf.rfcv(x, y, ntree=30, groups=False, seed=1).error_cv[4] < 0.1  # Duplicates leak.
    assert irf.rfcv(x, y, ntree=30, seed=1).error_cv[4] > 0.35
    assert irf.rfcv(x, y, ntree=30, groups=np.arange(400) // 4, seed=1).error_cv[4] > 0.35


@pytest.mark.parametrize("kind", SUPERVISED)
def test_searches_accept_every_kind_of_fit(kind):
    fit = fit_kind(kind)
    result = irf.rfcv(fit, cv_fold=3)
    assert result.measure == fit.perf_type and result.predicted.notna().all(axis=None)
    assert result.error_cv[5] < 0.3 and irf.tune_rf(fit, **QUIET)["OOBError"].max() < 0.5


def make_rare_events(seed=0):
    x, y = np.random.default_rng(seed).normal(size=(500, 4)), np.arange(500) < 40
    x[y, 2] += 1.2
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(y, "case", "control"))


def test_rfcv_reports_the_error_of_each_class():
    data = make_rare_events()
    result = irf.rfcv("y ~ .", data, ntree=40, seed=1)
    expected = result.predicted.ne(data["y"], axis=0).groupby(data["y"]).mean().T
    np.testing.assert_allclose(result.class_error, expected)
    assert result.error_cv[4] < 0.1 and result.class_error.loc[4, "case"] > 0.7
    assert "control" in repr(result) and len(result.plot().lines) == 4


@pytest.mark.parametrize("on_new_rows", [False, True])
@pytest.mark.parametrize("positive", ["case", "control"])
def test_rfcv_repeats_the_calibration_and_threshold_of_a_fit(positive, on_new_rows):
    new = make_rare_events(1) if on_new_rows else None
    fit = irf.imbalanced("y ~ .", make_rare_events(), 60, "brf", nodesize=5, seed=1)
    fit = irf.calibrate(fit, newdata=new, positive=positive)
    result = irf.rfcv(irf.set_threshold(fit, sens=0.97, newdata=new))
    # The standard error of the rate is 0.03 in 40 cases. BRF's own rule misses 15% or more.
    assert result.class_error[positive].max() < 0.11


def test_rfcv_weights_rows_to_the_population():
    fit = irf.calibrate(irf.rfsrc("y ~ .", make_rare_events(), 40, seed=1), prevalence=0.4)
    result = irf.rfcv(fit, cv_fold=2)
    np.testing.assert_allclose(result.error_cv, result.class_error @ [0.4, 0.6])


def test_rfcv_ranks_the_predictors_of_a_tuned_fit():
    tuned = irf.tune("y ~ .", make_rare_events(), 40, mtry=2, shrinkage=100, ntree_try=20, seed=1)
    result = irf.rfcv(tuned, cv_fold=2)
    # The one informative predictor gives an error of 0.27, and any other 0.5.
    assert result.error_cv[1] < 0.4 and "tuning" in repr(result)


def test_invalid_input_raises():
    data = make_study_data()
    single_event = data.assign(y=np.arange(150) == 0)
    calls = {
        "step_factor": lambda: irf.tune_rf("y ~ .", data, step_factor=1),
        "mtry_start": lambda: irf.tune_rf("y ~ .", data, mtry=2),
        "among the predictors": lambda: irf.tune_rf(data, data["y"]),
        "out-of-bag": lambda: irf.tune_rf("y ~ .", data, bootstrap="none"),
        "leave out 'ntree'": lambda: irf.rfcv(fit_kind("rfq"), ntree=5),
        "unsupervised": lambda: irf.rfcv("~ .", data),
        "149 responses": lambda: irf.rfcv(data[["signal"]], data["y"][1:]),
        "One fold holds all": lambda: irf.rfcv("y ~ .", single_event),
        "function": lambda: irf.rfcv("y ~ .", data, mtry=2),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_rfcv_summary_reports_dropped_rows_and_conversions():
    data = pd.DataFrame({"y": ["no", "no", "yes"] * 20, "a": [*map(str, range(59)), "?"]})
    lines = " ".join(str(irf.rfcv("y ~ .", data, ntree=20, na_action="na.omit")).split())
    assert "Sample size: 59 Incomplete rows dropped: 1 (no=0, yes=1)" in lines
    assert "a: numbers, 1 '?' missing" in lines
