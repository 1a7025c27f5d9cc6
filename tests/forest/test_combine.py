"""Adding trees gives the forest that would have been grown at once."""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import imbalanced_rf as irf
from tests.kinds import KINDS, fit_kind, make_study_data, replace_ensemble_fields


@pytest.mark.parametrize("kind", KINDS)
def test_grow_equals_a_larger_fit(kind):
    small, full = fit_kind(kind, 40, importance=True), fit_kind(kind, 65, importance=True)
    grown = irf.grow(small, 25)
    assert replace(grown.forest.settings, call=full.forest.settings.call) == full.forest.settings
    for actual_value, expected_value in zip(
        grown.forest.trees + grown.forest.votes,
        full.forest.trees + full.forest.votes,
        strict=True,
    ):
        np.testing.assert_array_equal(actual_value, expected_value)
    assert_frame_equal(grown.importance, full.importance, check_exact=True)
    assert_frame_equal(small.predicted, fit_kind(kind, 40).predicted, check_exact=True)


def test_combined_results_weigh_each_fit_by_its_trees():
    a, b = fit_kind("breiman", 40, 1, importance=True), fit_kind("breiman", 60, 2, importance=True)
    both, new = irf.combine(a, b), make_study_data(20, seed=1)
    votes = [fit.predicted_oob.mul(fit.oob_times, axis=0) for fit in (a, b)]
    close = {"rtol": 1e-12, "atol": 1e-12}  # Only the order of the sums differs.
    assert_frame_equal(both.predicted_oob, sum(votes).div(both.oob_times, axis=0), **close)
    for result in (lambda f: f.predict(new).predicted, lambda f: irf.importance(f, scale=False)):
        assert_frame_equal(result(both), 0.4 * result(a) + 0.6 * result(b), **close)
    assert (both.ntree, both.seed, len(both.err_rate)) == (100, None, 100)
    assert_frame_equal(both.err_rate[:40], a.err_rate)


def test_combine_keeps_outputs_requested_by_any_fit():
    a, b = fit_kind("rfq", seed=1), fit_kind("rfq", seed=2, membership=True, importance=True)
    both = irf.combine(a, b)
    np.testing.assert_array_equal(both.inbag.iloc[:, 40:], b.inbag)
    np.testing.assert_array_equal((both.inbag == 0).sum(axis=1), both.oob_times)
    assert both.vimp.block_size == 1


def test_proximities_cover_all_the_trees():
    a, b = (fit_kind("breiman", seed=seed, proximity="all") for seed in (1, 2))
    mean = (a.proximity + b.proximity) / 2
    np.testing.assert_allclose(irf.combine(a, b).proximity, mean, rtol=1e-6)  # single precision


def test_grow_after_combine_has_unique_trees():
    both = irf.combine(fit_kind("rfq", seed=1), fit_kind("rfq", seed=2))
    larger = irf.grow(irf.grow(both, 50), 50)
    assert len(set(larger.forest.trees.keys)) == larger.ntree == 180 and larger.seed is None
    assert irf.subsample(larger, B=2).replicates.shape == (2, 5, 3)


def test_user_samples_combine_but_cannot_grow():
    samples = np.random.default_rng(0).integers(0, 2, (2, 150, 30))
    a, b = (fit_kind("rfq", 30, k, samp=samples[k], membership=True) for k in (0, 1))
    np.testing.assert_array_equal(irf.combine(a, b).inbag, np.hstack(samples))
    with pytest.raises(ValueError, match="use combine"):
        irf.grow(a, 5)


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ .", lambda d: d, {"mtry": 1}, r"mtry \(3 and 1\)"),
        ("y ~ .", lambda d: d, {"method": "standard"}, "method"),
        ("y ~ .", lambda d: d, {"case_wt": np.arange(150) % 2 + 1}, "case_wt"),
        ("y ~ .", lambda d: d, {"seed": 1}, "40 trees occur in more than one"),
        ("y ~ . - noise", lambda d: d, {}, "variables"),
        ("y ~ .", lambda d: d[:-1], {}, "training rows"),
        ("y ~ .", lambda d: d.assign(noise=-d["noise"]), {}, "training rows"),
        ("y ~ .", lambda d: d.assign(y=np.roll(d["y"], 1)), {}, "training rows"),
    ],
)
def test_combine_incompatible_fits_raises(formula, change, options, message):
    other = irf.imbalanced(formula, change(make_study_data()), ntree=50, **{"seed": 2} | options)
    with pytest.raises(ValueError, match=message):
        irf.combine(fit_kind("rfq"), other)


def test_grow_and_combine_recalibrate():
    fit, other = fit_kind("brf"), fit_kind("brf", seed=2)
    assert (
        irf.grow(irf.calibrate(fit), 5).calibration == irf.calibrate(irf.grow(fit, 5)).calibration
    )
    joined = irf.combine(other, irf.calibrate(fit))
    assert joined.calibration == irf.calibrate(irf.combine(other, fit)).calibration


def test_grow_and_combine_without_data_raise():
    invalid = replace_ensemble_fields(fit_kind("rfq"), training=None, votes=None)
    with pytest.raises(ValueError, match="data=False"):
        irf.grow(invalid, 5)
    with pytest.raises(ValueError, match="data=False"):
        irf.combine(fit_kind("rfq", seed=2), invalid)


@pytest.mark.parametrize("function", [irf.imbalanced, irf.rfsrc, irf.random_forest])
@pytest.mark.parametrize("options", [{}, {"block_size": 5}, {"block_size": 20}])
@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
def test_grow_keeps_block_size_of_direct_fit(function, options):
    few, direct = (
        function("y ~ .", make_study_data(), n, importance=True, seed=1, **options) for n in (5, 40)
    )
    grown = irf.grow(few, 35)
    assert grown.importance.equals(direct.importance)
    assert grown.err_rate.equals(direct.err_rate)
