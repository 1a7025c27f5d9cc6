"""The sample that each kind of forest draws for a tree."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import Sampler, group_indices, make_keys
from imbalanced_rf.tree._random import SAMPLING, draw_uniforms
from tests.oracles import (
    assert_same_trees,
    assert_uniform,
    get_nodes,
    simulate_data,
    simulate_null_data,
)

BREAST = irf.load_breast().dropna()


def get_inbag(function, data=BREAST, formula="status ~ .", ntree=200, **options):
    fit = function(formula, data, ntree, membership=True, nodedepth=0, seed=1, **options)
    np.testing.assert_array_equal(get_nodes(fit).counts.sum(axis=1), fit.inbag.sum())
    return fit.inbag


@pytest.mark.parametrize(
    ("function", "options", "size", "has_duplicates"),
    [
        (irf.imbalanced, {}, 123, False),
        (irf.imbalanced, {"samptype": "swr"}, 194, True),
        (irf.imbalanced, {"method": "brf", "ratio": 0.1, "fast": True}, 92, True),
        (irf.rfsrc, {"sampsize": 50}, 50, False),
        (irf.rfsrc, {"sampsize": lambda n: n / 2}, 97, False),
        (irf.random_forest, {}, 194, True),
        (irf.random_forest, {"replace": False}, 123, False),
    ],
)
def test_sample_sizes(function, options, size, has_duplicates):
    counts = get_inbag(function, **options)
    assert (counts.sum() == size).all()
    assert (counts.to_numpy().max() > 1) == has_duplicates


def test_fast_draws_n_to_the_three_quarters():
    data = simulate_data(2000)
    assert (get_inbag(irf.rfsrc_fast, data, "y ~ .").sum() == 299).all()
    assert (get_inbag(irf.imbalanced, data[:500], "y ~ .", fast=True).sum() == 150).all()


@pytest.mark.parametrize("samptype", ["swor", "swr"])
def test_rows_and_pairs_are_equally_likely(samptype):
    counts = get_inbag(
        irf.rfsrc, BREAST[:12], ntree=20_000, samptype=samptype, sampsize=2
    ).to_numpy()
    assert_uniform(counts.sum(axis=1))
    assert_uniform((counts @ counts.T)[np.triu_indices(12, 1)])


def test_brf_balances_classes_in_expectation():
    minority_counts = (
        get_inbag(irf.imbalanced, method="brf", ntree=2000)
        .groupby(BREAST.status, observed=True)
        .sum()
        .loc["R"]
    )
    assert abs(minority_counts.mean() - 46) < 4.5 * np.sqrt(23 / 2000)  # Binomial(92, 1/2).
    assert abs(minority_counts.var() - 23) < 4.5 * 23 * np.sqrt(2 / 2000)


@pytest.mark.parametrize(("ratio", "n_majority"), [(0.25, 37), (0.01, 36), (0.5, 74)])
def test_ratio_sets_class_sizes(ratio, n_majority):
    by_class = get_inbag(irf.imbalanced, ratio=ratio).groupby(BREAST.status, observed=True)
    assert ([n_majority, 46] == by_class.sum().T).all(axis=None)
    assert by_class.max().max(axis=1).gt(1).tolist() == [False, True]
    assert irf.imbalanced("status ~ .", BREAST, 50, ratio=ratio).threshold == 46 / 194


def test_sizes_by_class_and_stratum():
    counts = get_inbag(irf.random_forest, sampsize={"R": 30, "N": 20})
    assert (counts.groupby(BREAST.status, observed=True).sum().T == [20, 30]).all(axis=None)
    site = np.arange(194) % 3
    counts = get_inbag(irf.random_forest, strata=site, sampsize=[5, 0, 40], replace=False)
    assert (counts.groupby(site).sum().T == [5, 0, 40]).all(axis=None)


@pytest.mark.parametrize("samptype", ["swor", "swr"])
def test_case_weights_set_inclusion_probabilities(samptype):
    weights = np.array([0, 1, 2, 3, 4.0] * 2)
    counts = get_inbag(
        irf.rfsrc, BREAST[:10], ntree=8000, case_wt=weights, samptype=samptype, sampsize=2
    )
    first = weights / weights.sum()
    odds = first / (1 - first)
    second = first if samptype == "swr" else first * (odds.sum() - odds)
    # 4.5 standard errors, with the variance of a count bounded by its mean.
    assert (
        abs(counts.mean(axis=1) - first - second) <= 4.5 * np.sqrt((first + second) / 8000)
    ).all()


def test_per_row_options_align_with_retained_rows():
    data = irf.load_breast()
    samp = np.random.default_rng(0).poisson(1, (198, 40))
    fit = irf.rfsrc("status ~ .", data, bootstrap="by.user", samp=samp, membership=True)
    np.testing.assert_array_equal(fit.inbag, samp[data.pnodes.notna()])
    weighted = data.assign(w=np.where(np.arange(198) % 7, 1, 0))
    counts = get_inbag(irf.rfsrc, weighted, case_wt="w")
    assert (counts.sum(axis=1) == 0).equals(weighted.w[counts.index] == 0)


def test_no_bootstrap_has_no_out_of_bag_results():
    fit = irf.rfsrc("status ~ .", BREAST, 5, bootstrap="none")
    assert fit.predicted_oob is fit.class_oob is fit.err_rate is fit.confusion is None
    assert fit.class_.equals(fit.yvar)
    assert "no out-of-bag" in repr(fit)


SAMPLERS = [
    (irf.imbalanced, {}),
    (irf.imbalanced, {"method": "brf"}),
    (irf.imbalanced, {"ratio": 0.5}),
    (irf.imbalanced, {"fast": True}),
    (irf.random_forest, {}),
    (irf.rfsrc, {"case_wt": np.arange(1000) % 3 + 1}),
]


@pytest.mark.parametrize(("function", "options"), SAMPLERS)
def test_random_labels_give_auc_of_one_half(function, options):
    fits = [
        function("y ~ .", simulate_null_data(1000, seed), 100, seed=seed, **options)
        for seed in range(8)
    ]
    # One AUC has a standard deviation of about 0.03, so 0.045 is four standard errors.
    assert abs(np.mean([fit.forest.oob_metrics.values["AUC"] for fit in fits]) - 0.5) < 0.045


def simulate_groups(seed):
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(40), rng.integers(1, 11, 40))
    x = rng.normal(size=(40, 5))[subject] + rng.normal(scale=0.1, size=(len(subject), 5))
    labels = rng.permutation(np.arange(40) < 14)[subject]
    return pd.DataFrame(x, columns=list("abcde")).assign(id=subject, y=labels)


@pytest.mark.parametrize(("function", "options"), SAMPLERS[:5])
def test_groups_are_entirely_in_or_out_of_bag(function, options):
    data = simulate_groups(0)
    counts = get_inbag(function, data, "y ~ .", groups="id", **options)
    assert (counts.groupby(data.id).nunique() == 1).all(axis=None)


def test_groups_remove_optimistic_bias_of_repeated_measurements():
    def compute_auc(seed, **options):
        fit = irf.imbalanced(
            "y ~ a + b + c + d + e", simulate_groups(seed), 100, seed=seed, **options
        )
        return fit.forest.oob_metrics.values["AUC"]

    assert compute_auc(0) > 0.95
    # One AUC on 40 subjects has a standard deviation of about 0.14: 0.056 is four standard errors.
    assert abs(np.mean([compute_auc(seed, groups="id") for seed in range(100)]) - 0.5) < 0.056


def test_group_column_is_not_a_predictor():
    data = simulate_groups(1)
    by_name = irf.imbalanced("y ~ .", data, 60, groups="id", seed=1)
    assert by_name.xvar_names == list("abcde")
    assert_same_trees(by_name, irf.imbalanced("y ~ .", data, 60, groups=data.id, seed=1))
    assert_same_trees(by_name, irf.imbalanced("y ~ . - id", data, 60, groups=list(data.id), seed=1))


@pytest.mark.parametrize("options", [{"method": "brf"}, {"method": "standard", "ratio": 0.2}])
def test_balanced_sampling_with_mixed_class_groups(options):
    data = simulate_data(2000, prevalence=0.1)
    subject = np.arange(2000) // 10  # Arbitrary, so grouping should change little.
    options = options | {"ntree": 200, "seed": 1, "membership": True}
    grouped = irf.imbalanced("y ~ .", data, groups=subject, proximity="oob", **options)
    ungrouped = irf.imbalanced("y ~ .", data, **options)
    # Without any rebalancing, the mean would fall by 0.1 or more, to the prevalence.
    assert abs((grouped.predicted_oob - ungrouped.predicted_oob)["yes"].mean()) < 0.03
    assert grouped.predict(data).predicted.equals(grouped.predicted)
    drawn = grouped.forest.sampler.draw(grouped.forest.trees.keys, range(200)).T
    oob_by_group = pd.DataFrame(drawn == 0).groupby(subject)
    assert (oob_by_group.nunique() == 1).all(axis=None)
    np.testing.assert_array_equal((drawn == 0).sum(axis=1), grouped.oob_times)
    first, second = (drawn[row] == 0 for row in (0, 50))
    same_leaf = (grouped.membership.iloc[0] == grouped.membership.iloc[50])[first & second]
    assert grouped.proximity.iloc[0, 50] == same_leaf.mean()


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("skew", [1, 20])
def test_weighted_draws_equal_their_definition(replace, skew):
    weights = np.random.default_rng(0).exponential(size=3000) ** skew
    weights[::7] = 0
    members, starts = group_indices(np.zeros(3000, int), 1)
    sampler = Sampler(members, starts, np.array([2000]), np.array([replace]), weights=weights)
    keys, eligible = make_keys(1, 40), np.flatnonzero(weights)
    rates = weights[eligible] / weights.max()
    if replace:
        cdf = np.cumsum(rates)
        drawn = np.searchsorted(cdf[:-1], draw_uniforms(keys, SAMPLING, 2000) * cdf[-1], "right")
    else:
        variates = -np.log1p(-draw_uniforms(keys, SAMPLING, len(rates))) / rates
        drawn = np.argsort(variates)[:, :2000]
    expected = [np.bincount(eligible[units], minlength=3000) for units in drawn]
    np.testing.assert_array_equal(sampler.draw(keys, range(40)), expected)


@pytest.mark.parametrize("columns", [None, np.arange(0, 60, 3)])
def test_inbag_row_excludes_its_duplicates(columns):
    codes = np.unique(np.random.default_rng(0).integers(30, size=60), return_inverse=True)[1]
    design = *group_indices(np.zeros(60, int), 1), np.array([25]), np.array([True])
    keys = make_keys(1, 20)
    counts = Sampler(*design).draw(keys, range(20))
    expected = np.where((counts == 0) & (counts @ (codes == codes[:, None]) > 0), -1, counts)
    actual = Sampler(*design, duplicates=codes, columns=columns).draw(keys, range(20))
    np.testing.assert_array_equal(actual, expected if columns is None else expected[:, columns])
