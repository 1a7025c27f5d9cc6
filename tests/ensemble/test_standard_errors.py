"""Standard errors of predictions, as a user calls them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._params import PipelineSpec
from imbalanced_rf.ensemble._resampling import Refitter
from imbalanced_rf.ensemble._standard_errors import StandardErrors
from tests.kinds import SUPERVISED, fit_kind, make_study_data, replace_ensemble_fields

NEW = make_study_data(30, seed=1)


@pytest.fixture
def refits(monkeypatch):
    """The rows of each refit."""
    seen, refit = [], Refitter.refit

    def record_refit(self, rows, *others, **options):
        seen.append(rows)
        return refit(self, rows, *others, **options)

    monkeypatch.setattr(Refitter, "refit", record_refit)
    return seen


@pytest.mark.parametrize("kind", SUPERVISED)
def test_se_shape_and_interval_order(kind):
    fit = fit_kind(kind)
    actual = fit.predict(NEW, se=True)
    assert actual.predicted.equals(fit.predict(NEW).predicted)
    assert actual.se.index.equals(NEW.index) and actual.se.columns.equals(actual.predicted.columns)
    assert ((actual.se > 0) & (actual.se <= 0.5)).all(axis=None)
    assert actual.confint().equals(actual.confint(target=fit.minority))
    for target in fit.classes:
        wide, narrow = actual.confint(target=target), actual.confint(0.5, target=target)
        assert wide["estimate"].tolist() == actual.predicted[target].tolist()
        bounds = [0, wide.lower, narrow.lower, wide.estimate, narrow.upper, wide.upper, 1]
        assert (np.diff(np.broadcast_arrays(*bounds), axis=0) >= 0).all()
    assert "95% intervals" in repr(actual)


def test_interval_equals_wilson_for_binomial_se():
    from scipy.stats import binomtest

    errors = StandardErrors(np.sqrt([[0.2 * 0.8 / 50]]), 10**9)
    expected = binomtest(10, 50).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose(np.ravel(errors.compute_interval(0, np.array([0.2]), 0.9)), expected)


@pytest.mark.parametrize("method", ["rfq", "brf"])
def test_se_matches_std_over_studies(method):
    def simulate_data(seed, n=200):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
        return data.assign(y=data["a"] + rng.logistic(size=n) > 1.8)

    new = simulate_data(0, 100)
    fits = (
        irf.imbalanced("y ~ .", simulate_data(s), 200, method, seed=s, n_jobs=1)
        for s in range(1, 26)
    )
    actual = [fit.predict(new, se=True) for fit in fits]
    estimate, lower, upper = np.array([each.confint() for each in actual]).transpose(2, 0, 1)
    ratios = np.array([each.se[True] for each in actual]) / estimate.std(axis=0, ddof=1)
    assert 0.85 < np.median(ratios) < 1.2
    assert np.mean((lower <= estimate.mean(axis=0)) & (estimate.mean(axis=0) <= upper)) > 0.9


def test_forest_without_splits_has_the_binomial_error_of_the_prevalence():
    data = pd.DataFrame({"x": 0.0, "y": np.arange(400) < 80})
    actual = irf.imbalanced("y ~ .", data, ntree=1000, seed=1).predict(data[:1], se=True)
    # The trees' noise, and what is left of it in the halves, add a few hundredths at most.
    np.testing.assert_allclose(actual.se, np.sqrt(0.2 * 0.8 / 400), rtol=0.05)


def test_unanimous_row_has_nonzero_interval():
    data = pd.DataFrame({"x": np.arange(200.0), "y": np.arange(200) >= 160})
    actual = irf.imbalanced("y ~ .", data, ntree=100, seed=1).predict(data[:1], se=True)
    estimate, lower, upper = actual.confint().iloc[0]
    assert estimate == lower == 0 and 3 / 200 < upper < 0.05


def test_errors_shrink_with_risks_for_a_rarer_population():
    actual = irf.calibrate(fit_kind("rfq"), prevalence=0.0001).predict(NEW, se=True)
    assert (actual.se["yes"] / actual.predicted["yes"]).median() < 2


def test_search_widens_the_errors():
    fit = irf.tune("y ~ .", make_study_data(), ntree=40, mtry=[1, 2], seed=1).rf
    unsearched = replace_ensemble_fields(fit, pipeline=PipelineSpec())
    assert (fit.predict(NEW, se=True).se > unsearched.predict(NEW, se=True).se).all(axis=None)


def test_fewer_trees_add_their_noise():
    fit = fit_kind("brf", ntree=400)
    few = fit.predict(NEW, se=True, get_tree=[1, 2]).se
    assert (few > fit.predict(NEW, se=True).se).all(axis=None)


def test_half_samples_keep_groups_intact(refits):
    data = make_study_data().iloc[np.arange(150).repeat(4)]
    irf.imbalanced("y ~ .", data, ntree=40, groups=np.arange(600) // 4).predict(NEW, se=True)
    assert refits and all(set(np.bincount(rows // 4)) == {0, 4} for rows in refits)


def test_calibrating_on_few_other_rows_adds_their_variance():
    fit = fit_kind("brf", ntree=200)
    few, many = (
        irf.calibrate(fit, newdata=make_study_data(n, 2)).predict(NEW, se=True) for n in (24, 2000)
    )
    assert few.se["yes"].mean() > many.se["yes"].mean()


def test_half_sample_forests_are_cached_and_not_saved(refits, tmp_path):
    fit = fit_kind("rfq")
    fit.predict(NEW)
    size = len(pickle.dumps(fit))
    first, count = fit.predict(NEW, se=True).se, len(refits)
    assert fit.predict(NEW, se=True, n_jobs=1, cutoff=[1, 2]).se.equals(first)
    assert fit.using(2).predict(NEW[5:6], se=True).se.equals(first[5:6])
    assert len(refits) == count and len(pickle.dumps(fit)) == size
    fit.save(tmp_path / "fit.irf")
    assert irf.load(tmp_path / "fit.irf").predict(NEW, se=True).se.equals(first)
    for other in irf.grow(fit, 40), irf.calibrate(fit):
        assert not other.predict(NEW, se=True).se.equals(first)
    assert len(refits) == 4 * count


def test_se_is_identical_across_thread_counts():
    new = make_study_data(1500, seed=1)
    one, three = (fit_kind("gaps", n_jobs=n).predict(new, se=True).se for n in (1, 3))
    assert one.equals(three)


def test_rows_that_are_not_predicted_have_no_error():
    fit, new = fit_kind("rfq"), NEW[:3].assign(noise=[0, np.nan, 0])
    with pytest.warns(UserWarning, match="not predicted"):
        actual = fit.predict(new, se=True)
    assert actual.se.isna().sum(axis=1).tolist() == [0, 2, 0]
    assert actual.confint().isna().sum(axis=1).tolist() == [0, 3, 0]
    assert fit.predict(NEW[:0], se=True).confint().shape == (0, 3)


def test_type_and_se_combine():
    actual = fit_kind("breiman").predict(NEW, "prob", se=True)
    assert actual.aggregate.equals(actual.predicted) and actual.se.shape == (30, 2)


def test_unavailable_se_raises(tmp_path):
    fit = fit_kind("rfq")
    fit.save(tmp_path / "fit.irf", data=False)
    with pytest.raises(ValueError, match="data=False"):
        irf.load(tmp_path / "fit.irf").predict(NEW, se=True)
    with pytest.raises(ValueError, match="needs newdata"):
        fit.predict(se=True)
    with pytest.raises(ValueError, match="with a response"):
        fit_kind("unsupervised").predict(NEW, se=True)
    with pytest.raises(ValueError, match="class 'yes' has 3"):
        irf.imbalanced("y ~ .", make_study_data(12), ntree=50).predict(NEW, se=True)
    with pytest.raises(ValueError, match="se=True"):
        fit.predict(NEW).confint()
    with pytest.raises(ValueError, match="level"):
        fit.predict(NEW, se=True).confint(95)
