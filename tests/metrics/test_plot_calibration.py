"""The calibration plot."""

import numpy as np
import pytest
from scipy import special, stats

import imbalanced_rf as irf
from tests.metrics.fake_results import make_cross_validation

RNG = np.random.default_rng(0)
P = special.expit(RNG.normal(-6, 1.5, 20_000))
Y = RNG.random(20_000) < P


def get_error_bars(*args, **options):
    return np.array(irf.plot_calibration(*args, **options).collections[0].get_segments())[..., 1]


def test_bins_have_equal_counts_and_do_not_split_ties():
    order = np.argsort(P).reshape(10, -1)
    expected = np.column_stack([P[order].mean(axis=1), Y[order].mean(axis=1)])
    np.testing.assert_allclose(irf.plot_calibration(Y, P).lines[-1].get_xydata(), expected)
    wilson = [stats.binomtest(k, 2000).proportion_ci(method="wilson") for k in Y[order].sum(axis=1)]
    np.testing.assert_allclose(get_error_bars(Y, P), wilson, atol=1e-12)
    y, p = [0] * 7 + [1] + [0, 1], [0.125] * 8 + [0.5] * 2
    ax = irf.plot_calibration(y, p, 2)
    assert ax.lines[-1].get_xydata().tolist() == [[0.125, 0.125], [0.5, 0.5]]


@pytest.mark.parametrize("p", [np.full(20_000, 0.2), np.zeros(20_000), 1.0 * Y])
def test_probabilities_of_one_or_two_values(p):
    ax = irf.plot_calibration(Y, p)
    ax.figure.canvas.draw()
    assert np.isfinite(ax.lines[1].get_xydata()).all()


def test_neither_weights_nor_copies_narrow_the_intervals():
    np.testing.assert_allclose(
        get_error_bars(Y, P, weights=np.full(20_000, 0.1)), get_error_bars(Y, P), atol=1e-12
    )
    copied = get_error_bars(Y.repeat(3), P.repeat(3), groups=np.arange(20_000).repeat(3))
    np.testing.assert_allclose(copied, get_error_bars(Y, P), atol=1e-12)
    assert np.isfinite(get_error_bars(make_cross_validation())).all()


def test_default_scale_limits_and_legend():
    ax = irf.plot_calibration(Y, P)
    assert "square-root" in ax.get_xlabel()
    assert ax.get_xlim() == ax.get_ylim()
    assert ax.get_xlim()[1] < 0.3
    assert "95% interval" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert irf.plot_calibration(Y, P, scale="linear").get_xscale() == "linear"
    uniform = RNG.random(500)
    assert (
        irf.plot_calibration(RNG.random(500) < uniform, uniform, positive=True).get_xscale()
        == "linear"
    )


@pytest.mark.parametrize("factor", [1, 2, 3, 5])
def test_sqrt_ticks_span_the_axis(factor):
    ax = irf.plot_calibration(Y, np.minimum(factor * P, 1), scale="sqrt")
    positions = np.sqrt(ax.get_xticks() / ax.get_xlim()[1])
    assert positions[0] == 0 and positions[-1] > 0.8 and np.diff(positions).min() > 0.1
    assert "square-root" in ax.get_ylabel()
