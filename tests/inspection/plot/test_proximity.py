"""The scaling and prototype plots draw the results of `mds` and `class_center`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.inspection.test_proximity import DATA, fit_forest


def get_lines(ax):
    return {line.get_label(): line for line in ax.lines}


def test_mds_plot_draws_each_class_at_its_coordinates():
    fit, (_, ax) = fit_forest("breiman", proximity=True), plt.subplots()
    assert irf.mds_plot(fit, ax=ax) is ax
    for label, points in irf.mds(fit).points.groupby(DATA["y"]):
        np.testing.assert_array_equal(get_lines(ax)[label].get_xydata(), points)


def test_mds_plot_accepts_palette_pch_and_k():
    fit = fit_forest("unsupervised")
    assert irf.mds_plot(fit).get_legend() is None
    pch = np.where(DATA["y"] == "no", 1, 2)
    drawn = get_lines(irf.mds_plot(fit, DATA["y"], palette=[1, "red"], pch=pch))
    assert (drawn["yes"].get_color(), drawn["yes"].get_marker()) == ("red", "^")
    assert drawn["no"].get_color() == "#000000"
    assert sum(ax.get_visible() for ax in irf.mds_plot(fit, k=4).axes) == 6


def test_prototypes_are_drawn_on_one_panel_or_a_grid():
    fit = fit_forest("rfq")
    drawn = get_lines(irf.plot_prototypes(fit, xvar_names=["b", "a"]))
    for label, center in irf.class_center(fit)[["b", "a"]].iterrows():
        np.testing.assert_array_equal(drawn[f"{label} prototype"].get_xydata(), [center])
    figure = irf.plot_prototypes(fit.xvar, fit.yvar, irf.proximity(fit), n_prototypes=2)
    panels = [ax for ax in figure.axes if ax.get_visible()]
    assert [ax.get_ylabel() for ax in panels] == ["b", "f", ""]
    assert [text.get_text() for text in panels[1].get_yticklabels()] == ["u", "v", "w"]


def test_names_are_escaped_and_dates_decoded():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(120) % 11, "D")
    data = pd.DataFrame({"y": ["_a", "$^$"] * 60, "$x^$": DATA["a"].to_numpy(), "day": days})
    ax = irf.plot_prototypes(irf.rfsrc("y ~ .", data, ntree=50, seed=1))
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 5
    assert ax.get_yticklabels()[0].get_text() == "2020-01-01"


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("mds_plot", {"palette": ["red"]}, "palette must"),
        ("mds_plot", {"pch": [1, 2, 3]}, "pch must"),
        ("mds_plot", {"pch": 40}, "from 0 to 25"),
        ("mds_plot", {"k": 1}, "k must"),
        ("plot_prototypes", {"xvar_names": "a"}, "from 2 to 12"),
        ("plot_prototypes", {"xvar_names": ["a", "bb"]}, "Did you mean 'b'"),
    ],
)
def test_invalid_options_raise(plot, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(irf, plot)(fit_forest("rfq"), **options)


def test_default_scaling_does_not_separate_the_classes_on_noise():
    x, y = np.random.default_rng(0).normal(size=(300, 10)), np.arange(300) < 100
    fit = irf.random_forest("y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y), 200, seed=1)
    default, in_sample = (irf.mds(fit, kind=kind).points["Dim 1"] for kind in (None, "all"))
    # The standard error of a correlation in 300 independent rows is 0.06.
    assert abs(np.corrcoef(default, y)[0, 1]) < 0.3 < abs(np.corrcoef(in_sample, y)[0, 1])
    assert irf.mds_plot(fit, kind="all").get_title("left").endswith("(in sample)")
