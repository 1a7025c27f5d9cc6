"""Each replicate of `subsample` is a refit on a subsample, with the requested options."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _resampling
from tests.kinds import KINDS, fit_kind, make_study_data

TABLES = ("var_sel_z", "var_jk_sel_z", "var_sel")


def get_tables(replicates):
    result = irf.extract_subsample(replicates)
    return [getattr(result, name) for name in TABLES]


@pytest.fixture
def refits(monkeypatch):
    """Record the forests that `subsample` grows."""
    grown, grow_ensemble = [], _resampling.grow_ensemble

    def record_refit(spec, **options):
        grown.append(grow_ensemble(spec, **options))
        return grown[-1]

    monkeypatch.setattr(_resampling, "grow_ensemble", record_refit)
    return grown


@pytest.mark.parametrize("kind", ["rfq", "brf", "standard", "fast", "three classes", "breiman"])
def test_importance_true_equals_default(kind):
    default = irf.subsample(fit_kind(kind), B=3)
    assert (default.vimp.kind, default.vimp.block_size) == ("permute", 1)
    for options in ({}, {"importance": True}):
        result = irf.subsample(fit_kind(kind, importance=True), B=3, **options)
        np.testing.assert_array_equal(result.replicates, default.replicates)
        assert_frame_equal(result.vimp.importance, default.vimp.importance)


@pytest.mark.parametrize(
    ("in_fit", "in_subsample", "expected"),
    [
        ({"importance": "anti"}, {}, ("anti", 1)),
        ({"importance": "anti"}, {"importance": True}, ("anti", 1)),
        ({"block_size": 5}, {}, ("permute", 5)),
        ({"importance": True, "block_size": 5}, {"importance": "random"}, ("random", 5)),
        ({"importance": "random", "block_size": 5}, {"block_size": 99}, ("random", 40)),
        ({"importance": "anti"}, {"importance": "permute"}, ("permute", 1)),
        ({"importance": "none"}, {}, ("permute", 1)),
    ],
)
def test_explicit_options_are_used(in_fit, in_subsample, expected):
    result = irf.subsample(fit_kind("standard", **in_fit), B=2, **in_subsample).vimp
    assert (result.kind, result.block_size) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"importance": True}, ("permute", 1)),
        ({"importance": "anti", "block_size": 5}, ("anti", 5)),
    ],
)
def test_explicit_options_survive_load_grow_and_tune(options, expected, tmp_path):
    fit = fit_kind("standard", **options)
    fit.save(tmp_path / "fit.irf")
    tuned = irf.tune(
        "y ~ .", make_study_data(), 40, mtry=2, nodesize=1, shrinkage=0, seed=1, **options
    )
    for other in (irf.load(tmp_path / "fit.irf"), irf.grow(fit, 10), tuned.rf):
        result = irf.subsample(other, B=2).vimp
        assert (result.kind, result.block_size) == expected


def test_random_forest_intervals_are_for_breiman_importance():
    fit = fit_kind("breiman", importance=True)
    result = irf.subsample(fit, B=2).vimp.importance["all"]
    np.testing.assert_allclose(result, irf.importance(fit, scale=False)["MeanDecreaseAccuracy"])
    assert irf.subsample(fit, B=2, block_size=10).vimp.block_size == 10


@pytest.mark.parametrize("function", [irf.imbalanced, irf.rfsrc, irf.random_forest])
def test_signal_is_significant_and_noise_is_not(function):
    is_positive, signif_flags = np.arange(600) < 40, []
    for seed in range(10):
        x = np.random.default_rng(seed).normal(size=(600, 10))
        x[is_positive, :3] += 1
        data = pd.DataFrame(x).add_prefix("x").assign(y=is_positive)
        fit = function("y ~ .", data, ntree=150, importance=True, seed=seed)
        signif_flags.append([table["signif"] for table in get_tables(irf.subsample(fit, B=25))])
    significant = np.array(signif_flags)
    # At a 5% rate, more than 9 of 70 has probability 0.002. Anti importance gives about half.
    assert significant[:, :, 3:].sum(axis=(0, 2)).max() <= 9
    # With 150 trees the power is about 3/4. With a single block it would be about 1/6.
    assert significant[:, 0, :3].mean() >= 0.5


@pytest.mark.parametrize("kind", ["anti", "random"])
def test_kinds_that_are_positive_for_noise_are_not_tested(kind):
    result = irf.subsample(fit_kind("rfq"), B=4, importance=kind)
    for table in get_tables(result):
        assert table.iloc[:, :3].notna().all(axis=None) and table.iloc[:, 3:].isna().all(axis=None)
        assert table[table["signif"]].empty
    assert f"noise too has a positive {kind}" in repr(result) and "NA" in result._repr_html_()


def test_only_error_row_is_untested_regardless_of_predictor_names():
    fit = irf.imbalanced(
        "y ~ .", make_study_data().rename(columns={"signal": "err"}), ntree=40, seed=1
    )
    for table in get_tables(irf.subsample(fit, B=4, joint=True, performance=True)):
        for column in ("pvalue", "signif"):
            assert table[column].isna().tolist() == [False] * 6 + [True]


def test_summary_ends_with_joint_and_error_rows():
    fit = irf.imbalanced("status ~ .", irf.load_breast(), ntree=40, seed=1)
    caption, table = irf.subsample(fit, B=2, joint=True, performance=True)._make_summary().tables[0]
    assert "block size" not in repr(irf.subsample(fit, B=2, performance_only=True))
    assert caption.endswith("top 10 of 32") and table.index[10:].tolist() == ["joint", "err"]


def test_replicate_equals_fit_on_its_rows(refits):
    options = {"ntree": 40, "importance": "anti", "block_size": 5, "method": "brf", "mtry": 2}
    fit = irf.imbalanced("y ~ .", make_study_data(), seed=1, **options)
    result = irf.subsample(fit, B=2, performance=True, n_jobs=1)
    np.testing.assert_array_equal(result.vimp.importance[:-1], fit.importance)
    np.testing.assert_array_equal(result.vimp.importance[-1:], fit.err_rate[-1:])
    for values, refit in zip(result.replicates, refits, strict=True):
        assert refit.class_counts.tolist() == [41, 13]  # floor(112 / e) and floor(38 / e)
        expected = irf.imbalanced(
            "y ~ .", make_study_data().loc[refit.rows.index], seed=refit.settings.seed, **options
        )
        np.testing.assert_array_equal(
            values, [*expected.importance.values, expected.err_rate.iloc[-1]]
        )
    assert not refits[0].rows.index.equals(refits[1].rows.index)


@pytest.mark.parametrize("kind", KINDS)
def test_replicates_are_independent_of_thread_count(kind):
    fit = fit_kind(kind)
    one, two = (irf.subsample(fit, B=6, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.replicates, two.replicates)
    assert np.isfinite(one.replicates[:, :, :2]).all() and one.vimp.block_size == 1
    assert kind == "unsupervised" or one.replicates[:, :, 0].mean(axis=0).argmax() == 0


def test_seed_changes_the_subsamples_and_the_result_pickles():
    fit = fit_kind("rfq")
    first, other = irf.subsample(fit, B=3), irf.subsample(fit, B=3, seed=2)
    assert not np.array_equal(first.replicates, other.replicates)
    assert repr(pickle.loads(pickle.dumps(first))) == repr(first)


def test_default_subratio_decreases_above_1000_rows():
    fit = irf.imbalanced("y ~ signal", make_study_data(4000), ntree=30, nodedepth=1, seed=1)
    assert irf.subsample(fit, B=2).subratio == pytest.approx(0.5 / np.e)


def test_sampsize_is_scaled(refits):
    irf.subsample(fit_kind("balanced"), B=2, subratio=0.5)
    assert refits[0].settings.sampsize == (15, 15)


def test_tuned_nodesize_is_scaled_so_that_the_refits_split(refits):
    result = irf.subsample(irf.tune("y ~ .", make_study_data(), 40, nodesize=30, seed=1).rf, B=4)
    # Each tree of a refit has 34 in-bag rows.
    assert refits[0].settings.nodesize == 11 and (result.replicates[:, 0, 0] > 0).all()


def test_groups_are_sampled_as_units(refits):
    irf.subsample(fit_kind("groups"), B=4)
    for refit in refits:
        subjects = make_study_data().index.get_indexer(refit.rows.index) // 3
        assert set(np.unique(subjects, return_counts=True)[1]) == {3} and refit.n < 60


def test_unstratified_subsamples_vary_but_keep_two_of_each_class(refits):
    data = make_study_data().assign(y=np.arange(150) < 6)
    irf.subsample(irf.imbalanced("y ~ .", data, ntree=40, seed=1), B=20, stratify=False)
    minority_counts = [refit.class_counts[1] for refit in refits]
    assert min(minority_counts) == 2 < max(minority_counts)


def test_too_few_minority_rows_raise_before_refitting(refits):
    fit = irf.imbalanced("y ~ .", make_study_data().assign(y=np.arange(150) < 5), ntree=40, seed=1)
    with pytest.raises(ValueError, match=r"True has too few rows.*subratio to 0\.4 "):
        irf.subsample(fit)
    assert not refits
    irf.subsample(fit, B=2, subratio=0.4)


def test_joint_and_error_rows():
    fit, pair = fit_kind("rfq", importance=True, block_size=10), ["signal", "site"]
    result = irf.subsample(fit, B=2, joint=True, xvar_names=pair, performance_only=True)
    assert result.vimp.importance.index.tolist() == ["joint", "err"]
    assert_frame_equal(
        result.vimp.importance[:1], irf.vimp(fit, pair, True, 10, joint=True).importance
    )


def test_target_selects_class_and_summary_names_method():
    fit = fit_kind("rfq", importance="random", block_size=4)
    result = irf.subsample(fit, B=5)
    within = irf.extract_subsample(result, target="yes")
    np.testing.assert_array_equal(within.var_sel_z["mean"], fit.importance["yes"])
    assert "random, 1 - G-mean error, block size 4" in repr(result) and "class yes" in repr(within)


def test_predictor_that_is_never_used_is_not_significant():
    fit = irf.imbalanced("y ~ signal + one", make_study_data().assign(one=1.0), ntree=40, seed=1)
    result = irf.extract_subsample(irf.subsample(fit, B=3))
    for table in (result.var_sel, result.var_sel_z, result.var_jk_sel_z):
        assert table.loc["one"].tolist() == [0, 0, 0, 1, False]


@pytest.mark.parametrize(
    ("kind", "settings", "options", "message"),
    [
        ("rfq", {}, {"B": 1}, "B must"),
        ("rfq", {}, {"subratio": 1}, "subratio"),
        ("rfq", {}, {"importance": False}, "importance"),
        ("rfq", {}, {"xvar_names": "signal"}, "joint=True"),
        ("rfq", {"bootstrap": "none"}, {}, "out-of-bag"),
        ("rfq", {"perf_type": "none"}, {}, "perf_type"),
        ("unsupervised", {}, {"performance": True}, "unsupervised"),
    ],
)
def test_invalid_options_raise(kind, settings, options, message):
    with pytest.raises(ValueError, match=message):
        irf.subsample(fit_kind(kind, **settings), **options)


@pytest.mark.parametrize("kind", ["rfq", "brf", "groups", "balanced", "case_wt"])
def test_bootstrap_copies_of_a_row_have_same_oob_status(kind, refits):
    result = irf.subsample(fit_kind(kind), B=3, bootstrap=True, n_jobs=1)
    assert len(refits) == 3 and "bootstrap sample" in repr(result)
    for refit in refits:
        labels = refit.rows.index
        assert len(labels) == 150 and labels.has_duplicates
        oob_times = (refit.sampler.draw(refit.trees.keys, range(refit.ntree)) == 0).sum(axis=0)
        assert (pd.Series(oob_times).groupby(labels).nunique() == 1).all()
    std = result.replicates[:, :, 0].std(axis=0, ddof=1)
    np.testing.assert_allclose(irf.extract_subsample(result).se_z, std)
