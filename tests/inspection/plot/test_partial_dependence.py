"""The curves, bars and panels of `partial_plot` and `plot_variable`."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import imbalanced_rf as irf
from tests.inspection.test_partial_dependence import DATA, FIT, predict_at


def test_partial_plot_draws_the_weighted_mean_on_an_even_grid():
    weights = np.arange(len(DATA))
    x, y = irf.partial_plot(FIT, DATA, "x", w=weights, n_pt=5).lines[0].get_data()
    np.testing.assert_allclose(x, np.linspace(DATA["x"].min(), DATA["x"].max(), 5))
    expected = np.average(predict_at(FIT, DATA, "x", x, "yes"), axis=0, weights=weights)
    np.testing.assert_allclose(y, expected)


def test_partial_plot_draws_a_bar_for_each_level():
    ax = irf.partial_plot(FIT, x_var="$site$")
    effect = irf.partial_plot(FIT, x_var="$site$", plot=False)
    assert [bar.get_height() for bar in ax.patches] == effect.yhat.tolist()
    assert effect.yhat.idxmax() == "c" and ax.get_xlabel() == r"\$site\$"


@pytest.mark.parametrize("partial", [False, True])
def test_plot_variable_draws_every_kind_of_column(partial):
    figure = irf.plot_variable(FIT, partial=partial, smooth_lines=True)
    figure.canvas.draw()
    labels = [ax.get_xlabel() for ax in figure.axes]
    assert labels == ["x", "z", r"\$site\$", "grade", "flag", "day", "wait (days)"]
    curve = figure.axes[0].lines[-1].get_ydata()
    assert curve[-1] > curve[0] + 0.3


def test_plot_variable_sorts_by_importance_and_takes_a_subset():
    fit = irf.imbalanced("y ~ z + x", DATA, 40, importance=True, seed=1)
    actual = irf.plot_variable(fit, nvar=1, subset=DATA["flag"][::-1], show_plots=False)
    assert list(actual) == ["x"]
    np.testing.assert_array_equal(actual["x"], fit.predicted_oob["yes"][DATA["flag"]])
    np.testing.assert_array_equal(actual["x"].index, DATA["x"][DATA["flag"]])
    figure, ax = plt.subplots()
    assert irf.plot_variable(fit, "z", ax=ax) is figure


def test_bayes_scale_plots_predicted_class_fraction_by_level():
    (ax,) = irf.plot_variable(FIT, "$site$", class_type="bayes").axes
    expected = (FIT.class_oob == FIT.minority).groupby(FIT.xvar["$site$"], observed=True).mean()
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), expected)
