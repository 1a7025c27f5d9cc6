"""The threshold search."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf import get_imbalanced_performance as get_performance
from tests.metrics.small_example import (
    P,
    Y,
    assert_same_scores,
    make_proba_frame,
    make_result,
    optimize_threshold,
)


def test_the_search_takes_the_first_best_grid_point():
    best = optimize_threshold(Y, P, ngrid=21)  # 0.55 and 0.6 both give the best table
    assert list(best.index) == [12]
    assert_same_scores(best.iloc[0].rename(None), get_performance(Y, P, 0.55))


def test_the_grid_includes_zero_and_one():
    assert optimize_threshold(list("aab"), [0, 0.99, 1], ngrid=2)["threshold"].item() == 1
    assert (
        optimize_threshold(list("aab"), [1, 1, 0], ngrid=2, measure="F1")["threshold"].item() == 0
    )


def test_an_optimum_of_zero_is_kept():
    best = optimize_threshold(Y, np.full(10, 0.5))
    assert (best.index.item(), best["gmean"].item()) == (1, 0)


def test_a_metric_that_is_never_defined_raises():
    with pytest.raises(ValueError, match="F1mod is undefined at every threshold"):
        optimize_threshold(Y, np.full(10, 0.5), measure="F1mod")


@pytest.mark.parametrize(
    "options",
    [
        {"ngrid": 1},
        {"ngrid": 2.5},
        {"ngrid": "9"},
        {"ngrid": 10**12},
        {"measure": "auc"},
        {"newdata": Y},
    ],
)
def test_invalid_search_options_raise(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        optimize_threshold(make_result(), **options)


def test_the_search_uses_oob_then_newdata_then_prob():
    fit = make_result()
    fit._get_predictor = lambda: make_result
    assert optimize_threshold(fit).equals(optimize_threshold(Y, P))
    assert optimize_threshold(fit, newdata=P**2).equals(optimize_threshold(Y, P**2))
    assert optimize_threshold(fit, P**3, newdata=P**2).equals(optimize_threshold(Y, P**3))
    assert fit.evaluation.threshold.value == 0.25
    np.testing.assert_array_equal(fit.evaluation.y_proba[0], make_proba_frame(P))


@pytest.mark.parametrize("measure", ["gmean", "F1", "F1mod", "F1modgmean"])
def test_exact_search_finds_thresholds_between_grid_points(measure):
    p = P / 10_000
    values = [get_performance(Y, p, threshold)[measure] for threshold in np.unique(p)]
    best = optimize_threshold(Y, p, measure=measure, exact=True)
    assert best[measure].item() == np.nanmax(values)
    assert best["threshold"].item() == np.unique(p)[np.nanargmax(values)]
    assert optimize_threshold(Y, p)["gmean"].item() == 0


def test_plot_it_draws_four_panels():
    settings = plt.rcParams.copy()
    optimize_threshold(Y, P)
    assert not plt.get_fignums()
    threshold = irf.get_imbalanced_optimize(Y, P, measure="F1")["threshold"].item()
    panels = plt.gcf().axes
    assert [ax.get_ylabel() for ax in panels] == ["gmean", "F1 (maximised)", "F1mod", "F1modgmean"]
    assert all(ax.lines[-1].get_xdata() == [threshold] for ax in panels)
    assert plt.rcParams == settings


@pytest.mark.parametrize("columns", [20, 80, 200])
def test_the_best_threshold_is_printed_at_any_terminal_width(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    best = optimize_threshold(Y, P, ngrid=21)
    assert isinstance(best, pd.DataFrame)
    for text in repr(best), str(best.round(2)):
        assert {*best.columns, "0.55"} <= set(text.split())
    assert "..." in repr(pd.concat([best] * 100))
