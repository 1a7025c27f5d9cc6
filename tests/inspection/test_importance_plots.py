"""The plots of a fit, of importance and of its intervals draw the underlying values."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import imbalanced_rf as irf
from tests.kinds import KINDS, fit_kind, make_study_data


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.fixture(scope="module")
def replicates():
    return irf.subsample(fit_kind("rfq", importance=True, block_size=5), B=8)


def test_error_curve_is_drawn_with_default_block_size():
    (ax,) = fit_kind("rfq").plot().axes
    expected = fit_kind("rfq", block_size=1).err_rate
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], expected.T)
    assert "G-mean" in ax.get_ylabel()


@pytest.mark.parametrize("kind", KINDS)
def test_importance_panel_follows_error_curve(kind):
    fit = fit_kind(kind, importance=True)
    axes = fit.plot().axes
    assert len(axes) == (1 if kind == "unsupervised" else 2)
    assert get_row_labels(axes[-1]) == fit.vimp.sort_table().index.tolist()
    assert fit.vimp.description in axes[-1].get_xlabel()


def test_single_axes_gets_only_error_curve():
    figure, ax = plt.subplots()
    assert fit_kind("rfq", importance=True).plot(ax) is figure and len(ax.lines) == 3


def test_plot_without_oob_error_raises():
    with pytest.raises(ValueError, match="no out-of-bag error"):
        fit_kind("rfq", bootstrap="none").plot()


def test_wide_data_plots_top_predictors():
    fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=40, importance=True, seed=1)
    ax = fit.plot().axes[1]
    assert len(get_row_labels(ax)) == 20 and ax.get_ylabel() == "20 of 32 predictors"


def test_var_imp_plot_ranks_each_metric():
    fit = fit_kind("breiman", importance=True)
    axes, table = irf.var_imp_plot(fit, n_var=3).axes, irf.importance(fit)
    for ax, metric in zip(axes, ["MeanDecreaseAccuracy", "MeanDecreaseGini"], strict=True):
        top = table[metric].nlargest(3)
        assert (get_row_labels(ax), list(ax.lines[0].get_xdata())) == (list(top.index), list(top))
        assert metric in ax.get_xlabel()
    (ax,) = irf.var_imp_plot(fit, sort=False, class_="yes").axes
    assert get_row_labels(ax) == fit.xvar_names and "class yes" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("options", "table"),
    [({}, "var_sel_z"), ({"jknife": True}, "var_jk_sel_z"), ({"normal": False}, "var_sel")],
)
def test_plot_subsample_draws_the_intervals(replicates, options, table):
    ax = irf.plot_subsample(replicates, **options)
    expected = getattr(irf.extract_subsample(replicates, alpha=0.01), table).loc[get_row_labels(ax)]
    lines = [line for collection in ax.collections[::2] for line in collection.get_segments()]
    drawn = [line[:, 0] for line in sorted(lines, key=lambda line: line[0, 1])]
    np.testing.assert_array_equal(drawn, expected[["lower", "upper"]])
    assert len(ax.collections[0].get_segments()) == expected["signif"].sum()
    assert "99%" in ax.get_xlabel() and replicates.vimp.description in ax.get_xlabel()


def test_plot_subsample_options(replicates):
    default = irf.plot_subsample(replicates, pmax=1)
    small = irf.plot_subsample(replicates, 0.5, ["flag", "noise"], sorted=False, cex_axis=0.5)
    assert (get_row_labels(default), get_row_labels(small)) == (["signal"], ["noise", "flag"])
    sizes = [ax.get_yticklabels()[0].get_fontsize() for ax in (default, small)]
    assert sizes[1] == sizes[0] / 2
    with pytest.raises(ValueError, match="Did you mean 'noise'"):
        irf.plot_subsample(replicates, xvar_names="nose")


def test_joint_and_error_rows_are_not_ranked_among_the_predictors():
    result = irf.subsample(fit_kind("rfq"), B=8, joint=True, performance=True)
    ax = irf.plot_subsample(result, pmax=1)
    assert (
        get_row_labels(ax) == ["signal", "joint", "err"] and ax.get_ylabel() == "1 of 5 predictors"
    )
    bars = ax.collections[-1]
    assert bars.get_label() == "Out-of-bag error"
    assert [line[0, 1] for line in bars.get_segments()] == [2]
    error_ax = irf.subsample(fit_kind("rfq"), B=2, performance_only=True).plot()
    assert get_row_labels(error_ax) == ["err"] and error_ax.get_xlabel().startswith("Error")


def test_anti_importance_is_drawn_as_untested():
    ax = irf.subsample(fit_kind("rfq"), B=4, importance="anti").plot()
    (label,) = ax.get_legend().get_texts()
    assert label.get_text().startswith("Not tested") and len(ax.collections[0].get_segments()) == 5


def test_names_are_escaped_and_rcparams_unchanged():
    before, invalid_mathtext = dict(plt.rcParams), r"$\bad{$"
    data = (
        make_study_data()
        .rename(columns={"signal": invalid_mathtext})
        .replace({"y": {"yes": invalid_mathtext}})
    )
    fit = irf.imbalanced("y ~ .", data, ntree=40, importance=True, seed=1)
    fit.plot().canvas.draw()
    irf.var_imp_plot(fit, class_=invalid_mathtext, main=invalid_mathtext).canvas.draw()
    irf.plot_subsample(
        irf.subsample(fit, B=2), target=invalid_mathtext, main=invalid_mathtext
    ).figure.canvas.draw()
    assert dict(plt.rcParams) == before


def test_results_have_plot_method():
    fit = irf.imbalanced("status ~ tsize + pnodes + mean_area", irf.load_breast(), 50, seed=1)
    assert len(irf.vimp(fit).plot(n_var=2).get_yticklabels()) == 2
    assert len(irf.subsample(fit, B=3).plot().get_yticklabels()) == 3
