"""A calibrated or tuned fit cross-validates its calibration, and a `Tuning` acts as its forest."""

import inspect
import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _cross_validation
from tests.model_selection.helpers import make_data, save_and_load

DATA, OTHER = make_data(200, intercept=-1.5), make_data(200, seed=5, intercept=-1.5)
GRID = {"splitrule": "gini", "nsplit": 10, "mtry": [1, 3], "nodesize": 5, "shrinkage": 0}


def fit_forest(data=DATA, **options):
    return irf.imbalanced("y ~ .", data, 20, seed=7, **options)


@cache
def tune_forest():
    return irf.tune("y ~ .", DATA, 20, seed=7, **GRID)


FITTED_TO_OWN_ROWS = {
    "calibrated": lambda: irf.calibrate(fit_forest()),
    "prevalence": lambda: irf.calibrate(fit_forest(), prevalence=0.02),
    "tuned": tune_forest,
    "tuned_then_external": lambda: irf.calibrate(tune_forest(), OTHER),
    "external_without_oob": lambda: irf.calibrate(fit_forest(bootstrap="none"), OTHER),
}


@pytest.mark.parametrize("kind", FITTED_TO_OWN_ROWS)
def test_calibration_is_that_of_cross_validation_with_seed_of_fit(kind, tmp_path):
    fit = FITTED_TO_OWN_ROWS[kind]()
    expected = irf.get_calibration(irf.cross_validate(fit, seed=7))
    results = [fit, save_and_load(fit, tmp_path)]
    for result in results if kind == "external_without_oob" else [*results, fit.predict()]:
        actual = irf.get_calibration(result)
        assert (actual.slope, actual.oe) == (expected.slope, expected.oe)
        assert "judges its cross-validation" in " ".join(repr(actual).split())
        assert "cross-validated" in irf.plot_calibration(result).get_title()
    assert "cross-validated" not in repr(irf.get_imbalanced_performance(fit))


def test_legend_marks_cross_validated_model_among_others():
    ax = irf.plot_calibration({"plain": fit_forest(), "tuned": tune_forest()})
    assert ax.get_legend_handles_labels()[1] == ["plain", "tuned, cross-validated"]


def test_calibration_of_other_predictions_needs_no_refit(monkeypatch, tmp_path):
    monkeypatch.setattr(_cross_validation, "run_folds", None)
    external = save_and_load(irf.calibrate(fit_forest(), OTHER), tmp_path)
    for fit in fit_forest(), external, irf.set_threshold(fit_forest(), sens=0.8):
        assert "out-of-bag" in repr(irf.get_calibration(fit))
    calibrated = irf.calibrate(fit_forest())
    assert "predicted" in repr(irf.get_calibration(calibrated.predict(OTHER)))
    assert "supplied" in repr(irf.get_calibration(calibrated, np.linspace(0.1, 0.9, len(DATA))))
    with pytest.raises(ValueError, match="positive must"):
        irf.get_calibration(calibrated, positive="maybe")


def test_cross_validation_runs_once_with_progress_and_is_not_pickled(monkeypatch, capsys):
    fit = irf.calibrate(fit_forest(progress=True))
    size, slope = len(pickle.dumps(fit)), irf.get_calibration(fit).slope
    assert "Cross-validating" in capsys.readouterr().err and len(pickle.dumps(fit)) == size
    monkeypatch.setattr(_cross_validation, "run_folds", None)
    for result in fit, fit.predict(), fit.using(1), fit.predict(n_jobs=1):
        assert irf.get_calibration(result).slope == slope


def test_calibration_asks_for_new_data_if_cross_validation_cannot_run(tmp_path):
    def calibrate_with_events(count):
        return irf.calibrate(fit_forest(pd.concat([DATA[DATA.y == "no"], events[:count]])))

    events, fit = DATA[DATA.y == "yes"], irf.calibrate(fit_forest())
    assert np.isfinite(irf.get_calibration(calibrate_with_events(3)).oe)
    unpickled = pickle.loads(pickle.dumps(fit.predict()))
    for result in calibrate_with_events(1), save_and_load(fit, tmp_path, data=False), unpickled:
        with pytest.raises(ValueError, match=r"fit\.predict\(newdata\)"):
            irf.get_calibration(result)


def test_tuned_forest_reports_no_signal(tmp_path):
    noise = DATA.assign(y=OTHER.y)
    tuned = irf.tune("y ~ .", noise, 20, seed=7, **GRID)
    for result in tuned, tuned.rf, save_and_load(tuned, tmp_path, data=False):
        assert "No signal was found" in repr(result)
    assert "No signal" not in repr(tune_forest().rf) + repr(fit_forest(noise))


def list_functions_that_take_a_fit():
    """List the public functions whose first parameter is annotated as a fit or a scorable."""
    functions = (getattr(irf, name) for name in irf.__all__)
    return [
        function.__name__
        for function in filter(inspect.isfunction, functions)
        for parameter in list(inspect.signature(function).parameters.values())[:1]
        if re.search(r"Fit|Forest|Scorable|Model|Source", str(parameter.annotation))
        and function is not irf.compare  # It takes a dict.
    ]


ARGUMENTS = {
    "get_subgroup_performance": {"by": DATA.a > 0},
    "get_tree": {"k": 2},
    "grow": {"how_many": 5},
    "partial": {"partial_xvar": "a"},
    "partial_plot": {"x_var": "a"},
    "set_threshold": {"sens": 0.8},
    "subsample": {"B": 3},
    "tune_rf": {"trace": False, "do_best": True},
}


def describe_result(result):
    if isinstance(result, Axes | Figure):
        axes = result.axes if isinstance(result, Figure) else [result]
        return [line.get_xydata().tobytes() for ax in axes for line in ax.lines]
    return repr(result)


@pytest.mark.parametrize("name", list_functions_that_take_a_fit())
def test_result_of_tune_gives_same_result_as_its_forest(name):
    function = getattr(irf, name)
    seed = {"seed": 1} if "seed" in inspect.signature(function).parameters else {}

    def call_function(fit):
        return describe_result(function(fit, **seed, **ARGUMENTS.get(name, {})))

    assert call_function(tune_forest()) == call_function(tune_forest().rf)


def test_result_of_tune_predicts_and_is_accepted_as_later_argument():
    tuned = tune_forest()
    assert tuned.predict(OTHER, se=True).se.equals(tuned.rf.predict(OTHER, se=True).se)
    x = DATA[["a", "b"]]
    assert irf.class_center(x, prox=tuned).equals(irf.class_center(x, prox=tuned.rf))
    table = irf.compare({"tuned": tuned, "rf": tuned.rf}, OTHER).table
    assert table.loc["tuned"].equals(table.loc["rf"])
