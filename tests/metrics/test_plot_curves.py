"""ROC and precision-recall curves, and the behaviour common to all plots of metrics."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import integrate

import imbalanced_rf as irf
from imbalanced_rf.utils._plotting import MUTED_COLOR, prepare_panels
from tests.metrics.fake_results import make_prediction
from tests.reference.stored import read_cases

RNG = np.random.default_rng(0)
P = (RNG.random(500) ** 4).round(2)
Y = RNG.random(500) < P
PLOTS = [irf.plot_roc, irf.plot_pr, irf.plot_calibration, irf.plot_decision_curve]


def test_the_curves_enclose_the_reported_areas():
    perf = irf.get_imbalanced_performance(Y, P)
    for plot, area in (irf.plot_roc, perf.auc), (irf.plot_pr, perf.pr_auc):
        x, y = plot(Y, P).lines[1].get_data()
        # Chords of the precision curve span at most 0.01 of recall.
        assert -integrate.trapezoid(y, x) == pytest.approx(area, abs=1e-4)


def test_the_threshold_is_marked():
    for threshold in None, 0.6:
        perf = irf.get_imbalanced_performance(Y, P, threshold)
        roc, pr = (plot(Y, P, threshold).lines[-1] for plot in PLOTS[:2])
        assert roc.get_xydata().tolist() == [[1 - perf.spec, perf.sens]]
        assert pr.get_xydata().tolist() == [[perf.sens, perf.prec]]


def test_a_prediction_keeps_its_threshold_and_minority():
    ax = irf.plot_roc(make_prediction(Y, P, threshold=0.425, minority=False, is_rfq=False))
    assert ax.get_title() == "ROC for class False"
    assert ax.lines[-1].get_label() == "threshold 0.425"
    assert ax.lines[-1].get_ydata() == [np.mean(1 - P[~Y] >= 0.425)]


@pytest.mark.parametrize("kind", ["plain", "copied"])
@pytest.mark.parametrize("case", read_cases("validation")["cases"].values())
def test_roc_agrees_with_proc(case, kind):
    weights, expected = case["weights"] if kind == "copied" else None, case[kind]
    x, y = irf.plot_roc(case["y"], case["p"], weights=weights).lines[1].get_data()
    np.testing.assert_allclose([1 - x, y], [expected["spec"], expected["sens"]], atol=1e-11)
    assert irf.get_auc(case["y"], case["p"], weights=weights) == pytest.approx(expected["auc"])


@pytest.mark.parametrize("plot", PLOTS)
def test_plots_take_several_models_and_line_options(plot):
    def get_model_lines(ax):
        return [line for line in ax.lines if line.get_label().startswith(("one", "two"))]

    proba_by_name = {"one": P, "two": P**2}
    ax = plot(Y, proba_by_name, linestyle=":", lw=3)
    assert [(line.get_ls(), line.get_lw()) for line in get_model_lines(ax)] == [(":", 3)] * 2
    assert len({line.get_color() for line in get_model_lines(ax)}) == 2
    fits = plot({name: make_prediction(Y, p) for name, p in proba_by_name.items()})
    for actual, expected in zip(get_model_lines(ax), get_model_lines(fits), strict=True):
        np.testing.assert_array_equal(actual.get_xydata(), expected.get_xydata())
    assert get_model_lines(plot(Y, P, label="one", c="red"))[0].get_color() == "red"
    with pytest.raises(ValueError, match="Choose one with positive"):
        plot({"one": make_prediction(Y, P), "two": make_prediction(Y, P, minority=False)})
    with pytest.raises(ValueError, match="empty"):
        plot({})


@pytest.mark.parametrize("plot", PLOTS)
def test_plots_reuse_axes_escape_labels_and_preserve_rcparams(plot):
    settings = plt.rcParams.copy()
    figure, ax = plt.subplots()
    y = np.where(Y, r"$\nonsense$", "other")  # fails to draw if read as a formula
    assert plot(y, P, label="_first", ax=ax) is ax
    plot(y, P**2, label=r"$\frac$", ax=ax)
    figure.canvas.draw()
    assert "_first" in ax.get_legend().get_texts()[0].get_text()
    assert len({line.get_color() for line in ax.get_legend().get_lines()} - {MUTED_COLOR}) == 2
    assert plt.get_fignums() == [figure.number]
    assert plt.rcParams == settings


@pytest.mark.parametrize("plot", PLOTS)
def test_plots_need_two_scored_classes(plot):
    with pytest.raises(ValueError, match="two classes"):
        plot(list("abc"), [0.1, 0.2, 0.3])
    with pytest.raises(ValueError, match="rows of both"):
        plot(list("aab"), [0.1, 0.2, np.nan])
    assert not plt.get_fignums()


def test_panels_are_created_or_reused():
    assert len(prepare_panels(5)[0].figure.axes) == 5
    _, grid = plt.subplots(2, 2)
    assert prepare_panels(4, grid) == list(grid.flat)
    with pytest.raises(ValueError, match="4 panels, but ax holds 1"):
        prepare_panels(4, grid[0, 0])
    with pytest.raises(TypeError, match="matplotlib Axes"):
        prepare_panels(1, "left")


@pytest.mark.parametrize("plot", PLOTS)
def test_long_titles_stay_in_the_figure(plot):
    ax = plot(np.where(Y, "readmitted within thirty days of discharge", "not"), P)
    ax.figure.canvas.draw()
    title = ax.title.get_window_extent()
    assert title.x0 >= 0 and title.x1 <= ax.figure.bbox.x1


def test_the_legend_names_the_dashed_line():
    for plot, name in zip(PLOTS, ["chance", "prevalence", "Ideal", "Treat all"], strict=True):
        assert name in [text.get_text() for text in plot(Y, P).get_legend().texts]


@pytest.mark.parametrize("function", [*PLOTS, irf.get_calibration, irf.decision_curve])
def test_clipping_percentages_warns(function):
    with pytest.warns(UserWarning, match="values from 0 to 99.* were clipped"):
        function(Y, np.minimum(100 * P, 99))


@pytest.mark.parametrize("score", [irf.get_imbalanced_performance, irf.decision_curve])
def test_only_the_plots_take_a_dict_of_models(score):
    with pytest.raises(TypeError, match="not dict"):
        score({"one": make_prediction(Y, P), "two": make_prediction(Y, P)})


def test_precision_axis_is_logarithmic_for_a_weak_model_of_a_rare_event():
    weights = np.where(Y, 0.001, 1)
    ax = irf.plot_pr(Y, P, weights=weights, positive=True)
    prevalence, (lower, upper) = np.average(Y, weights=weights), ax.get_ylim()
    assert ax.get_yscale() == "log" and lower == pytest.approx(prevalence / 2) and upper > 1
    assert irf.plot_pr(Y, P, ax=ax).get_ylim() == (lower, upper)
    assert irf.plot_pr(Y, P).get_yscale() == "linear"
    assert irf.plot_pr(Y, P, weights=weights, scale="linear").get_yscale() == "linear"
    with pytest.raises(ValueError, match="scale"):
        irf.plot_pr(Y, P, scale="sqrt")
