"""Variable importance, compared with brute force and with analytic expectations."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree import _permutation_importance
from tests.kinds import fit_kind, make_study_data
from tests.oracles import compute_forest_error, compute_tree_votes, simulate_data


def compute_anti_reference(fit, x, y, scored, columns, block_size):
    def compute_error(trees, flipped):
        votes = sum(compute_tree_votes(fit, t, x, flipped) * scored[:, [t]] for t in trees)
        with np.errstate(invalid="ignore"):
            return compute_forest_error(
                fit, fit.perf_type, y, votes / scored[:, trees].sum(1)[:, None]
            )

    blocks = [range(end - block_size, end) for end in range(block_size, fit.ntree + 1, block_size)]
    return np.mean(
        [compute_error(trees, columns) - compute_error(trees, ()) for trees in blocks], axis=0
    )


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
@pytest.mark.parametrize("block_size", [1, 5, 12])
@pytest.mark.parametrize(
    ("function", "classes", "metric"),
    [
        (irf.imbalanced, 2, "gmean"),
        (irf.imbalanced, 2, "brier"),
        (irf.rfsrc, 3, "misclass"),
        (irf.random_forest, 3, "brier"),
    ],
)
def test_anti_importance_equals_brute_force(function, classes, metric, block_size):
    options = {"perf_type": metric, "block_size": block_size, "nodesize": 4, "membership": True}
    fit = function(
        "y ~ .", simulate_data(n_classes=classes), 12, importance="anti", seed=1, **options
    )
    oob = fit.forest.rows.x, fit.forest.rows.y, fit.inbag.to_numpy() == 0
    expected = [compute_anti_reference(fit, *oob, [j], block_size) for j in range(5)]
    np.testing.assert_allclose(fit.importance, expected, atol=1e-10)  # Rounding error only.
    assert irf.vimp(fit, None, "anti", block_size).importance.equals(fit.importance)

    data = simulate_data(150, seed=5, n_classes=classes)
    new = fit.forest.schema.encode(data)
    joint = irf.vimp(fit, ["few", "smooth"], "anti", block_size, joint=True, newdata=data)
    expected = compute_anti_reference(
        fit, new.x, new.y, np.ones((150, 12), bool), [3, 0], block_size
    )
    np.testing.assert_allclose(joint.importance, [expected], atol=1e-10)


@pytest.mark.parametrize("kind", ["permute", "random"])
def test_perturbing_a_perfect_stump_gives_expected_error(kind):
    data = pd.DataFrame({"x": np.arange(400) < 100, "y": np.arange(400) < 100})
    actual = irf.vimp(irf.rfsrc("y ~ x", data, 2000, seed=1), importance=kind, block_size=1)
    # A row is misrouted with probability equal to the other class's prevalence. One tree's rate
    # has a standard deviation below 0.08, so 0.008 is 4.5 standard errors.
    np.testing.assert_allclose(actual.importance, [[0.375, 0.25, 0.75]], atol=0.008)


def test_permutation_uses_each_value_once():
    data = pd.DataFrame({"x": np.arange(400) < 100, "y": np.arange(400) < 100})
    actual = irf.vimp(
        irf.rfsrc("y ~ x", data, 9, bootstrap="none"), None, "permute", 1, newdata=data
    )
    _, majority, minority = actual.importance.iloc[0]
    assert majority * 300 == pytest.approx(minority * 100)


def test_informative_binary_column_outranks_high_cardinality_noise():
    rng = np.random.default_rng(0)
    flag = rng.random(600) < 0.3
    data = pd.DataFrame(
        {
            "noise": rng.normal(size=600),
            "levels": pd.Categorical(rng.integers(50, size=600)),
            "flag": flag,
        }
    )
    data["y"] = rng.random(600) < np.where(flag, 0.5, 0.05)
    for function in (irf.imbalanced, irf.rfsrc, irf.random_forest):
        actual = function("y ~ .", data, 300, importance="permute", seed=1).importance
        assert actual.index.tolist() == ["noise", "levels", "flag"]
        assert actual["all"].idxmax() == "flag"


@pytest.mark.parametrize(
    ("kind", "options", "expected", "curve_block_size"),
    [
        ("rfq", {"importance": True}, ("permute", 1), 40),
        ("standard", {"importance": True}, ("permute", 1), 40),
        ("three classes", {"importance": True}, ("permute", 1), 10),
        ("breiman", {"importance": True}, ("breiman", 1), 1),
        ("rfq", {"importance": True, "block_size": 5}, ("permute", 5), 5),
        ("rfq", {"importance": "permute"}, ("permute", 40), 40),
        ("three classes", {"importance": "anti"}, ("anti", 10), 10),
    ],
)
def test_default_kind_and_block_size_of_a_fit(kind, options, expected, curve_block_size):
    fit, half = fit_kind(kind, **options), fit_kind(kind, 25, **options)
    assert fit.err_rate.index[0] == fit.block_size == curve_block_size
    for other in fit, irf.grow(half, 15), irf.combine(half, fit_kind(kind, 25, seed=2)):
        assert (other.vimp.kind, min(other.vimp.block_size, 40)) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"importance": True}, ("permute", 1)),
        ({"importance": True, "block_size": 4}, ("permute", 4)),
        ({"importance": "permute"}, ("permute", 10)),
        ({"importance": "anti"}, ("anti", 10)),
    ],
)
def test_default_kind_and_block_size_after_the_fit(options, expected):
    fit, new = fit_kind("standard"), make_study_data(60, seed=1)
    prediction, actual = fit.predict(new, **options), irf.vimp(fit, newdata=new, **options)
    assert (actual.kind, actual.block_size) == expected
    assert prediction.importance.equals(actual.importance)
    assert prediction.err_rate.index[0] == options.get("block_size", 10)


def test_vimp_and_tune_default_to_the_importance_of_a_fit():
    tuned = irf.tune("y ~ .", make_study_data(), 40, mtry=2, shrinkage=10, importance=True, seed=1)
    for fit in fit_kind("standard", importance=True), tuned.rf:
        assert irf.vimp(fit).importance.equals(fit.importance)
        assert fit.importance["all"].idxmax() == "signal"
    assert irf.vimp(fit_kind("breiman")).kind == "permute"


def test_default_importance_has_no_ties_on_wide_data():
    x = np.random.default_rng(0).normal(size=(100, 300))
    x[:25, :3] += 1.5
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.arange(100) < 25)
    actual = irf.imbalanced("y ~ .", data, 1000, importance=True, seed=1).importance["all"]
    assert set(actual.nlargest(3).index) == {"x0", "x1", "x2"} and actual.nunique() > 250


def test_importance_on_training_rows_is_labelled_in_sample():
    fit, data = fit_kind("rfq"), make_study_data()
    for actual in irf.vimp(fit, newdata=data), fit.predict(data, importance=True).vimp:
        assert actual.in_sample and "in sample" in repr(actual)
    assert not irf.vimp(fit, newdata=make_study_data(seed=1)).in_sample
    with pytest.warns(UserWarning, match="includes training rows"):
        irf.find_interaction(fit, nvar=2, newdata=data)


@pytest.mark.parametrize("kind", ["permute", "anti", "random"])
def test_importance_is_independent_of_batching(kind, monkeypatch):
    data = simulate_data(missing_fraction=0.1)
    fit = irf.imbalanced("y ~ .", data, 60, perf_type="brier", na_action="na.impute", seed=1)
    expected = irf.vimp(fit, importance=kind).importance
    assert irf.vimp(fit, "tied", kind).importance.equals(expected.loc[["tied"]])
    newdata_result = fit.predict(data, importance=kind).importance
    monkeypatch.setattr(_permutation_importance, "_MAX_DELTA_BYTES", 1)
    assert irf.vimp(fit, importance=kind, n_jobs=3).importance.equals(expected)
    assert irf.vimp(fit, importance=kind, newdata=data).importance.equals(newdata_result)


def test_casewise_importance_averages_to_the_overall_value():
    samp = (np.arange(300)[:, None] + np.arange(30)) % 3  # Each row is out of bag in ten trees.
    fit = irf.random_forest("y ~ .", simulate_data(), samp=samp, local_imp=True, seed=1)
    np.testing.assert_allclose(fit.local_importance.mean(axis=1), fit.importance["all"], atol=1e-12)


def test_interacting_pair_has_largest_difference():
    x = np.random.default_rng(0).normal(size=(600, 4))
    data = pd.DataFrame(x, columns=list("abcd")).assign(y=x[:, 1] * x[:, 3] > 0)
    fit = irf.rfsrc("y ~ .", data, 200, seed=1)
    pairs = irf.find_interaction(fit)
    assert len(pairs) == 6
    assert pairs["Difference"].abs().idxmax() in ("b:d", "d:b")
    first, second = pairs.index[0].split(":")
    joint = irf.vimp(fit, [first, second], joint=True).importance.iloc[0, 0]
    singles = irf.vimp(fit, [first, second]).importance["all"].sum()
    assert pairs["Difference"].iloc[0] == pytest.approx(joint - singles)


def test_invalid_arguments_raise():
    data = simulate_data()
    fit = irf.imbalanced("y ~ .", data, 50)
    with pytest.raises(ValueError, match="Did you mean 'smooth'"):
        irf.vimp(fit, ["smoth"])
    with pytest.raises(ValueError, match="the response"):
        irf.vimp(fit, newdata=data.drop(columns="y"))
    with pytest.raises(ValueError, match="needs newdata"):
        irf.vimp(irf.rfsrc("y ~ .", data, 5, bootstrap="none"))
    with pytest.raises(TypeError, match="must be a forest"):
        irf.vimp(data)


def test_subset_scores_only_selected_rows():
    data = simulate_data()
    fit, mask = irf.rfsrc("y ~ .", data, 40, seed=1), data.y == "yes"
    full, subset_result = (
        irf.vimp(fit, None, "anti", subset=rows).importance for rows in (None, mask)
    )
    # Anti importance is deterministic, and a class's error depends only on that class's rows.
    assert subset_result["all"].tolist() == subset_result["yes"].tolist() == full["yes"].tolist()
    newdata_result = irf.vimp(fit, newdata=data, subset=mask).importance
    assert newdata_result.equals(irf.vimp(fit, newdata=data[mask]).importance)
    for invalid, message in ([0, 1], "True or False"), (mask & False, "leaves none"):
        with pytest.raises(ValueError, match=message):
            irf.vimp(fit, subset=invalid)


def test_find_interaction_accepts_subset():
    data = simulate_data()
    fit, mask = irf.rfsrc("y ~ .", data, 40, seed=1), data.y == "yes"
    pair = fit.xvar_names[:2]
    actual = irf.find_interaction(fit, pair, "anti", subset=mask)
    joint = irf.vimp(fit, pair, "anti", joint=True, subset=mask).importance
    assert actual["Paired"].item() == joint["all"].item()
    with pytest.raises(ValueError, match="leave out newdata and subset"):
        irf.find_interaction(fit, method="maxsubtree", subset=mask)
