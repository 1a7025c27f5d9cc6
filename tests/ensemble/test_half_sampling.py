"""Refits on disjoint half-samples."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._groups import find_groups
from imbalanced_rf.ensemble._half_sampling import (
    compute_paired_variance,
    draw_half_samples,
    run_half_samples,
)
from imbalanced_rf.ensemble._resampling import Refitter

RNG = np.random.default_rng(0)
Y = np.arange(210) < 21
DATA = pd.DataFrame(RNG.normal(size=(210, 3)) + 0.5 * Y[:, None]).add_prefix("x").assign(y=Y)


def fit_forest(data=DATA, seed=1, **options):
    return irf.imbalanced("y ~ .", data, 60, seed=seed, **options)


def compute_intervals(fit, prob=None):
    return irf.get_imbalanced_performance(fit, prob, fit.threshold).confint(B=100, seed=1)


@pytest.mark.parametrize("subjects", [np.arange(210), np.arange(210) // 3, np.arange(210) % 35])
def test_half_samples_are_stratified_and_keep_groups_intact(subjects):
    training = fit_forest(groups=subjects).forest.rows
    first, second = draw_half_samples(training, find_groups(training), 1)
    assert sorted([*first, *second]) == list(range(210))
    assert not set(subjects[first]) & set(subjects[second])
    for kind in np.isin(subjects, subjects[Y]), ~np.isin(subjects, subjects[Y]):
        sizes = [len(set(subjects[rows[kind[rows]]])) for rows in (first, second)]
        assert np.ptp(sizes) <= 1
    assert not np.array_equal(first, draw_half_samples(training, find_groups(training), 2)[0])


def test_pairs_give_the_variance_of_a_mean():
    values = RNG.normal(size=210)
    refitter = Refitter.from_ensemble(fit_forest().forest)
    pairs = run_half_samples(
        refitter, lambda *_: None, lambda _, resample: values[resample.train].mean(), 2000, 1
    )
    # 2,000 squares of normal differences have a relative standard error of 3.2%.
    assert compute_paired_variance(pairs) == pytest.approx(values.var() / 210, rel=0.13)


def test_refit_is_calibrated_on_its_own_rows():
    rows = np.arange(0, 210, 2)
    refit = irf.Forest(
        Refitter.from_ensemble(irf.calibrate(fit_forest()).forest).refit(rows, 5, 100)
    )
    assert refit.predicted_oob.equals(irf.calibrate(fit_forest(DATA.iloc[rows], 5)).predicted_oob)


def test_intervals_are_the_same_on_any_threads_and_raise_after_pickling():
    table = compute_intervals(fit_forest(n_jobs=1))
    assert compute_intervals(fit_forest(n_jobs=3)).equals(table)
    perf = irf.get_imbalanced_performance(fit_forest())
    assert copy.deepcopy(perf).confint(B=100, seed=1).equals(table)
    with pytest.raises(ValueError, match="pickled result does not hold the training rows"):
        pickle.loads(pickle.dumps(perf)).confint(B=100)


KINDS = {
    "brf": lambda: fit_forest(method="brf"),
    "ratio": lambda: fit_forest(ratio=0.3),
    "fast": lambda: fit_forest(fast=True),
    "sampsize": lambda: fit_forest(sampsize=[30, 12]),
    "case_wt": lambda: fit_forest(case_wt=np.arange(210) % 4, samptype="swr"),
    "samp": lambda: fit_forest(samp=np.random.default_rng(1).poisson(size=(210, 60))),
    "groups": lambda: fit_forest(groups=np.arange(210) // 3),
    "mixed groups": lambda: fit_forest(groups=np.arange(210) % 35, method="brf"),
    "missing": lambda: fit_forest(
        DATA.assign(x0=DATA.x0.where(DATA.x1 < 1)), na_action="na.impute"
    ),
    "combined": lambda: irf.combine(fit_forest(), fit_forest(seed=2)),
    "calibrated": lambda: irf.calibrate(fit_forest(method="brf")),
    "breiman": lambda: irf.random_forest("y ~ .", DATA, 60, seed=1, strata=np.arange(210) % 3),
    "four events": lambda: fit_forest(DATA[17:]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_is_refitted(kind):
    fit = KINDS[kind]()
    widened, fixed = (
        compute_intervals(fit, prob).loc[["auc", "brier"]] for prob in (None, fit.predicted_oob)
    )
    width_ratio = (widened["upper"] - widened["lower"]) / (fixed["upper"] - fixed["lower"])
    assert (width_ratio > 1).all()
    # The fallback would stretch every interval alike.
    assert not np.isclose(width_ratio, np.sqrt(2)).any()


def test_refit_skips_empty_user_samples():
    samp = np.zeros((210, 60), int)
    samp[np.arange(60), np.arange(60)] = samp[np.arange(60) + 100, np.arange(60)] = 1
    fit = fit_forest(samp=samp)
    assert Refitter.from_ensemble(fit.forest).refit(np.arange(30), 1, 100).ntree == 30
    assert compute_intervals(fit).loc["auc"].notna().all()


def test_intervals_allow_for_the_fewer_trees_out_of_bag():
    rng, y = np.random.default_rng(2), np.arange(50_000) % 5 == 0
    data = pd.DataFrame(rng.normal(size=(len(y), 3)) + 0.7 * y[:, None]).add_prefix("x").assign(y=y)
    fit = irf.imbalanced("y ~ .", data[:8000], 20, seed=1)
    truth = irf.get_imbalanced_performance(fit.predict(data[8000:]))
    assert compute_intervals(fit, fit.predicted_oob).loc["brier", "lower"] > truth.brier
    for label, (_, lower, upper) in compute_intervals(fit).loc[["auc", "brier"]].iterrows():
        assert lower < truth[label] < upper
