"""`tune`, and the nodesize and shrinkage scoring that it relies on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import imbalanced_rf as irf
from imbalanced_rf.ensemble._fit import get_fit_spec, grow_ensemble
from imbalanced_rf.tree import MAX_TREES, compute_shrunk_oob_proba
from tests.oracles import get_nodes


def simulate_data(n=400, p=8, seed=0, strength=2):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    data["f"] = pd.Categorical(rng.choice(list("abcd"), n))
    latent = strength * data["x0"] + rng.logistic(size=n)
    return data.assign(y=np.where(latent > latent.quantile(0.88), "event", "none"))


DATA = simulate_data()
BASE_FIT = irf.imbalanced("y ~ .", DATA, ntree=30, seed=1)


def refit_with_shrinkage(fit, shrinkage, root_prior=0):
    spec = get_fit_spec(fit.forest)
    settings = replace(fit.forest.settings, shrinkage=shrinkage, root_prior=root_prior)
    return irf.Forest(grow_ensemble(replace(spec, settings=settings)))


def compute_reference_proba(fit, nodesize, shrinkage, root_prior=0):
    """Compute each tree's minority probability for each row, by summing from leaf to root."""
    leaves = fit.predict(DATA, nodes=True).nodes.to_numpy() - 1
    proba = np.empty(leaves.shape)
    for tree in range(fit.ntree):
        nodes = slice(*get_nodes(fit).starts[tree : tree + 2])
        counts, left_children = (
            get_nodes(fit).counts[nodes].astype(float),
            get_nodes(fit).left_child[nodes],
        )
        size = counts.sum(axis=1)
        node_proba = counts[:, 0] / size
        parents = {
            left + side: n for n, left in enumerate(left_children) if left for side in (0, 1)
        }
        for leaf in np.unique(leaves[:, tree]):
            node, value = leaf, node_proba[0]
            while node:
                parent = parents[node]
                if size[parent] >= 2 * nodesize:
                    value += (node_proba[node] - node_proba[parent]) / (
                        1 + shrinkage / size[parent]
                    )
                node = parent
            if root_prior:
                value = expit(
                    logit(np.clip(value, 0, 1)) - logit(node_proba[0]) + logit(root_prior)
                )
            proba[leaves[:, tree] == leaf, tree] = value
    return proba


def compute_oob_mean(fit, proba):
    is_oob = fit.forest.sampler.draw(fit.forest.trees.keys, range(fit.ntree)).T == 0
    return (proba * is_oob).sum(axis=1) / is_oob.sum(axis=1)


@pytest.mark.parametrize("method", ["rfq", "brf"])
def test_single_pass_scores_every_nodesize_and_shrinkage(method):
    fit = irf.imbalanced("y ~ .", DATA, 30, method, seed=1)
    leaves = [(1, 0, 0), (7, 0, 0.2), (1, 12.5, 0), (5, 100, 0.4), (500, 0, 0)]
    shrinkage_params = np.array(leaves).T * [[2], [1], [1]]
    actual = compute_shrunk_oob_proba(
        fit.forest.table,
        fit.forest.trees,
        fit.forest.sampler,
        0,
        shrinkage_params,
        fit.forest.workers,
    )
    for proba, leaf in zip(actual, leaves, strict=True):
        # Votes are summed in units of 3e-13.
        np.testing.assert_allclose(
            proba, compute_oob_mean(fit, compute_reference_proba(fit, *leaf)), atol=1e-12
        )


def test_pruning_equals_growing_with_larger_nodesize():
    # With one predictor and every split value tried, a tree depends on its sample alone.
    full, small = (irf.imbalanced("y ~ x0", DATA, 30, nsplit=0, nodesize=k, seed=1) for k in (1, 9))
    shrinkage_params = np.array([[18], [0], [0]])
    actual = compute_shrunk_oob_proba(
        full.forest.table,
        full.forest.trees,
        full.forest.sampler,
        0,
        shrinkage_params,
        full.forest.workers,
    )
    np.testing.assert_allclose(actual[0], small.predicted_oob["event"], atol=1e-12)


@pytest.mark.parametrize(("shrinkage", "root_prior"), [(20, 0), (20, 0.875), (0, 0.875)])
def test_shrunk_forest_matches_reference_implementation(shrinkage, root_prior):
    # The forest's root_prior is for class "none", and the oracle's for class "event".
    fit, proba = (
        refit_with_shrinkage(BASE_FIT, shrinkage, root_prior),
        compute_reference_proba(BASE_FIT, 1, shrinkage, root_prior and 1 - root_prior),
    )
    tolerance = {"atol": 1e-7}  # Leaf probabilities are rounded to float32.
    np.testing.assert_allclose(fit.predicted["event"], proba.mean(axis=1), **tolerance)
    np.testing.assert_allclose(
        fit.predicted_oob["event"], compute_oob_mean(fit, proba), **tolerance
    )
    assert fit.predict(DATA).predicted.equals(fit.predicted)
    np.testing.assert_array_equal(get_nodes(fit).counts, get_nodes(BASE_FIT).counts)
    assert irf.importance(fit, type=2).equals(irf.importance(BASE_FIT, type=2))


def test_final_forest_has_optimal_settings_and_is_reproducible():
    tuned = irf.tune("y ~ .", DATA, 60, seed=1)
    results, rf = tuned.results, tuned.rf
    assert len(results) == 3 * 4 * 11 and set(results["mtry"]) == {2, 3, 6, 9}
    best = results.loc[results.query("ntree == 60")["loss"].idxmin()]
    for name, value in tuned.optimal.items():
        assert value == best[name] == getattr(rf.forest.settings, name)
    assert rf.calibration and rf.threshold == 0.12
    repeated = irf.tune("y ~ .", DATA, 60, seed=rf.seed, **tuned.optimal)
    assert len(repeated.results) == 1 and repeated.rf.predicted_oob.equals(rf.predicted_oob)
    # The same number of trees with the same settings, but other trees.
    assert repeated.results["auc"][0] != pytest.approx(rf.forest.oob_metrics.values["AUC"])


def test_screening_drops_poor_candidates():
    tuned = irf.tune("y ~ .", DATA, 300, seed=1)
    results, split_params = tuned.results, ["splitrule", "nsplit", "mtry"]
    assert results["ntree"].tolist() == [300] * 2 * 11 + [30] * 10 * 11
    assert "132, on 30 trees each, then 22 of them on 300" in repr(tuned)
    screened = irf.tune("y ~ .", DATA, 30, seed=1).results
    best = screened.groupby(split_params)["loss"].min().nsmallest(2).index
    assert set(results[:22].set_index(split_params).index) == set(best)
    assert results[22:].merge(screened).shape == (110, 9)
    assert "dropped after 30 trees" in tuned.plot().axes[0].get_legend_handles_labels()[1]


def test_search_scores_use_case_weights():
    weights = np.where(DATA["x1"] > 0, 3.0, 1.0)
    fixed = {"splitrule": "gini", "nsplit": 10, "mtry": 3, "nodesize": 1, "shrinkage": 10}
    tuned = irf.tune("y ~ .", DATA, 100, case_wt=weights, seed=1, **fixed)
    trial = irf.calibrate(irf.Forest(grow_ensemble(get_fit_spec(tuned.rf.forest), MAX_TREES)))
    proba, event = trial.predicted_oob["event"].to_numpy(), (DATA["y"] == "event").to_numpy()
    excess = logit(proba) - logit(np.average(event, weights=weights))
    sides = [(excess[event], weights[event]), (-excess[~event], weights[~event])]
    expected = {
        "loss": np.mean([np.average(np.logaddexp(0, -x), weights=w) for x, w in sides]),
        "auc": np.average(
            proba[event, None] > proba[~event], weights=np.outer(weights[event], weights[~event])
        ),
        "gmean": np.sqrt(np.prod([np.average(x > 0, weights=w) for x, w in sides])),
    }
    # The search uses 128 bins, so its calibrator has an error of order bin width squared.
    assert tuned.results.loc[0, list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)


def test_uninformative_predictor_is_reported_as_no_signal():
    tuned = irf.tune("status ~ mean_texture", irf.load_breast().dropna(), 500, seed=1)
    assert tuned.rf.leaf_count.min() > 1 and tuned.results["loss"].notna().all()
    # With 46 events, the AUC of noise has a standard error of 0.049.
    assert tuned.rf.forest.oob_metrics.values["AUC"] == pytest.approx(0.5, abs=3 * 0.049)
    assert 0.25 < (tuned.rf.class_oob == "R").mean() < 0.75
    assert "No signal was found" in repr(tuned)
    assert "No signal" not in repr(irf.tune("y ~ .", DATA, 40, mtry=3, seed=1))


@pytest.mark.parametrize(
    "options",
    [
        {"shrinkage": 10_000},
        {"nodesize": 60, "shrinkage": 0},
        {"shrinkage": 10_000, "method": "brf"},
        {"shrinkage": 10_000, "case_wt": np.tile([1, 2], 100)},
        {"shrinkage": 10_000, "groups": np.arange(200) // 2},
    ],
)
def test_heavy_regularization_does_not_bias_oob_auc(options):
    fixed = {"splitrule": "gini", "nsplit": 10, "mtry": 3, "nodesize": 1, "ntree_try": 20} | options
    aucs = [
        irf.tune("y ~ .", simulate_data(200, seed=seed, strength=0), 400, seed=seed, **fixed)
        .rf.forest.oob_metrics.values["AUC"]
        for seed in range(12)
    ]  # fmt: skip
    # One data set has a standard deviation of 0.085, and the default forest's mean is about 0.47.
    assert np.mean(aucs) == pytest.approx(0.47, abs=3 * 0.085 / np.sqrt(12))


def test_setting_without_splits_ranks_last():
    noise = simulate_data(200, strength=0)
    listed = irf.tune("y ~ .", noise, 50, nodesize=[1, 100], shrinkage=0, seed=1).results
    assert listed["nodesize"].tolist() == [1] * 12 + [100] * 12
    assert listed["loss"].isna().tolist() == [False] * 12 + [True] * 12
    for formula, options in [("y ~ .", {"nodesize": [100]}), ("y ~ I(0 * x0)", {})]:
        tuned = irf.tune(formula, noise, 50, seed=1, **options)
        assert (
            tuned.rf.forest.oob_metrics.values["AUC"] == 0.5
            and (tuned.rf.class_oob == "none").all()
        )
        assert "No signal was found: no split" in repr(tuned) and tuned.plot().axes


def test_tuning_beats_the_default_forest_on_sparse_signal():
    data = simulate_data(4400, p=60)
    train, test = data[:400], data[400:]
    fits = irf.tune("y ~ .", train, 150, seed=1).rf, irf.imbalanced("y ~ .", train, 150, seed=1)
    tuned, default = (fit.predict(test).forest.oob_metrics.values for fit in fits)
    assert tuned["AUC"] > default["AUC"] and tuned["log loss"] < default["log loss"]


def test_default_grid_grows_with_row_count():
    data = simulate_data(30_000, p=1)
    results = irf.tune("y ~ x0", data, 40, splitrule="auc", nsplit=1, nodedepth=4, seed=1).results
    assert results["nodesize"].max() == 300 and results["shrinkage"].max() == 10_000


def test_results_do_not_depend_on_n_jobs():
    one, two = (irf.tune("y ~ .", DATA, 40, shrinkage=[3, 30], seed=-4, n_jobs=k) for k in (1, 2))
    assert one.results.equals(two.results) and one.rf.predicted_oob.equals(two.rf.predicted_oob)


def test_grid_accepts_scalars_and_lists():
    tuned = irf.tune(
        "y ~ .", DATA, 40, splitrule=["gini", "random"], mtry=np.array([50, 2, 9]), nodesize=4,
        nsplit=0, shrinkage=[0.5, 0], seed=1,
    )  # fmt: skip
    tried = set(tuned.results.iloc[:, :5].itertuples(index=False, name=None))
    splits = [("gini", 0), ("random", 1)]
    assert tried == {(*split, m, 4, s) for split in splits for m in (2, 9) for s in (0, 0.5)}
    assert "mtry=[2, 9], nodesize=4" in repr(tuned) and "<table" in tuned._repr_html_()


@pytest.mark.parametrize(
    "options",
    [
        {"method": "brf"},
        {"method": "standard"},
        {"ratio": 0.3},
        {"fast": True, "importance": True},
        {"samp": np.random.default_rng(0).integers(2, size=(400, 40))},
    ],
)
def test_threshold_is_prevalence_for_every_method(options):
    rf = irf.tune("y ~ .", DATA, 40, mtry=3, seed=1, **options).rf
    assert rf.rfq and rf.threshold == 0.12 and rf.forest.oob_metrics.values["G-mean"] > 0.7
    assert (rf.importance is not None) == ("importance" in options)


def test_na_impute_keeps_incomplete_rows():
    incomplete = DATA.assign(x1=DATA["x1"].mask(DATA["x2"] > 0))
    rf = irf.tune("y ~ .", incomplete, 40, shrinkage=10, na_action="na.impute", seed=1).rf
    assert rf.n == len(DATA) and rf.predict(incomplete).predicted.equals(rf.predicted)


def test_groups_prevent_optimistic_bias_from_repeated_rows():
    subjects = simulate_data(200, strength=0).assign(id=np.arange(200))
    data = pd.concat([subjects] * 4)
    by_row = irf.tune("y ~ . - id", data, 50, mtry=3, seed=1, groups=False).results["auc"][0]
    by_subject = irf.tune("y ~ . - id", data, 50, mtry=3, seed=1, groups="id").results["auc"][0]
    # With 24 events, the AUC of noise has a standard error of 0.063.
    assert by_row > 0.95 and by_subject < 0.5 + 3 * 0.063


def test_shrunk_forest_can_be_saved_and_grown(tmp_path):
    rf = irf.tune("y ~ .", DATA, 40, mtry=3, shrinkage=30, seed=1).rf
    rf.save(tmp_path / "rf.irf")
    loaded = irf.load(tmp_path / "rf.irf")
    assert repr(loaded) == repr(rf) and "Leaf shrinkage" in repr(rf)
    assert loaded.predict(DATA).predicted.equals(rf.predicted)
    at_once = irf.Forest(grow_ensemble(get_fit_spec(rf.forest).replace_settings(ntree=60)))
    assert irf.grow(rf, 20).predicted_oob.equals(irf.calibrate(at_once).predicted_oob)


def test_plot_shows_minimum_loss_at_each_value():
    tuned = irf.tune("y ~ .", DATA, 25, splitrule="gini", nsplit=10, nodesize=1, seed=1)
    panels = tuned.plot().axes
    assert [panel.get_xlabel() for panel in panels] == ["mtry", "shrinkage"]
    min_loss = tuned.results.groupby("mtry")["loss"].min()
    np.testing.assert_array_equal(panels[0].lines[0].get_ydata(), min_loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mtry": []}, "mtry is empty"),
        ({"nodesize": [1, 0]}, "nodesize must be"),
        ({"shrinkage": -1}, "shrinkage must be"),
        ({"splitrule": ["gini", "entrpy"]}, "Did you mean 'entropy'"),
        ({"nodesize_try": [1]}, r"tune\(\) has no option"),
        ({"ntree_try": 0}, "ntree_try must be"),
        ({"bootstrap": "none"}, "out-of-bag rows"),
        ({"ratio": 1}, "out-of-bag rows"),
        ({"sampsize": 400}, "out-of-bag predictions"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        irf.tune("y ~ .", DATA, 10, **options)
