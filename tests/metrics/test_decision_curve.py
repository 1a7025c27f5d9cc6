"""Decision curves, against the dcurves package."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.metrics.fake_results import P, Y, make_cross_validation, make_prediction
from tests.reference.stored import read_cases

CASES, STORED = read_cases("validation")["cases"], read_cases("decision_curves")


@pytest.mark.parametrize("kind", ["plain", "copied"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_dcurves(name, kind):
    case, expected = CASES[name], pd.DataFrame(STORED["cases"][name][kind])
    weights = case["weights"] if kind == "copied" else None
    table = irf.decision_curve(case["y"], case["p"], STORED["thresholds"], weights=weights)
    assert list(table) == ["model", "all", "none"]
    assert list(table.index) == STORED["thresholds"]
    np.testing.assert_allclose(table, expected[["p", "all", "none"]], atol=1e-12)


def test_default_thresholds_extend_below_the_prevalence():
    assert list(irf.decision_curve(Y, P[0]).index) == [k / 100 for k in range(1, 100)]
    thresholds = irf.decision_curve(Y, P[0], weights=np.where(Y, 1, 100)).index
    assert thresholds.is_monotonic_increasing
    assert (thresholds[0], len(thresholds)) == (0.0001, 117)


def test_repeats_are_averaged_and_training_weights_are_the_default():
    expected = sum(irf.decision_curve(Y, p) for p in P) / 2
    pd.testing.assert_frame_equal(irf.decision_curve(make_cross_validation()), expected)
    weights = np.where(Y, 1, 3)
    expected = irf.decision_curve(Y, P[0], weights=weights)
    pd.testing.assert_frame_equal(
        irf.decision_curve(make_prediction(training_weight=weights)), expected
    )


def test_a_prediction_keeps_its_positive_class():
    table = irf.decision_curve(make_prediction(~Y), thresholds=0)
    assert table["all"].item() == 0.8
    assert table.equals(irf.decision_curve(~Y, P[0], 0, positive=True))


@pytest.mark.parametrize("thresholds", [[], 1, [-0.1], [np.nan], "0.2", [[0.1]]])
def test_invalid_thresholds_raise(thresholds):
    with pytest.raises(ValueError, match="thresholds must be"):
        irf.decision_curve(Y, P[0], thresholds)


def test_the_plot_draws_the_table_and_names_each_line_once():
    ax = irf.plot_decision_curve(Y, {"a": P[0], "b": P[1]}, [0.3, 0.1])
    irf.plot_decision_curve(Y, P[1] / 2, label="c", ax=ax)
    table = irf.decision_curve(Y, P[0], [0.1, 0.3])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), table["model"].reset_index())
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["a", "b", "c", "Treat all", "Treat none"]


def test_prevalence_weights_the_classes_of_a_case_control_sample():
    y, p = [0, 0, 0, 0, 1, 1, 1], [0.01, 0.01, 0.01, 0.3, 0.01, 0.3, 0.3]
    expected = np.array([2 / 3, 1]) * 0.02 - np.array([1 / 4, 1]) * 0.98 * 0.2 / 0.8
    table = irf.decision_curve(y, p, [0.2], prevalence=0.02)
    assert table.loc[0.2, ["model", "all"]].tolist() == pytest.approx(expected)
    ax = irf.plot_decision_curve(y, p, [0.2], prevalence=0.02)
    assert [line.get_ydata()[0] for line in ax.lines[:2]] == pytest.approx(expected)
    assert irf.decision_curve(y, p, prevalence=0.02).index[0] == 0.001
    with pytest.raises(ValueError, match="prevalence"):
        irf.decision_curve(y, p, prevalence=2)
