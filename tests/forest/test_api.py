"""The fitting functions: outputs, printouts, seeds and invalid arguments."""

import hashlib

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.oracles import (
    assert_same_trees,
    compute_forest_error,
    compute_tree_votes,
    get_nodes,
    simulate_data,
)

DATA = simulate_data(200, prevalence=0.1)
FUNCTIONS = [irf.imbalanced, irf.rfsrc, irf.rfsrc_fast, irf.random_forest]


@pytest.mark.parametrize("function", [irf.rfsrc, irf.random_forest])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("metric", ["misclass", "brier"])
def test_probabilities_and_errors_follow_from_the_trees(function, classes, metric):
    data = simulate_data(n_classes=classes)
    fit = function(
        "y ~ .", data, 35, nodesize=6, membership=True, block_size=10, perf_type=metric, seed=1
    )
    votes = np.array([compute_tree_votes(fit, tree, fit.forest.rows.x) for tree in range(35)])
    out = (fit.inbag.to_numpy().T == 0)[:, :, None]
    # Each vote is rounded to a multiple of 3e-13.
    np.testing.assert_allclose(fit.predicted, votes.mean(axis=0), atol=1e-12, rtol=0)
    assert fit.err_rate.index.tolist() == [10, 20, 30, 35]
    for ntree, errors in fit.err_rate.iterrows():
        with np.errstate(invalid="ignore"):
            oob = (votes * out)[:ntree].sum(axis=0) / out[:ntree].sum(axis=0)
        np.testing.assert_allclose(
            errors, compute_forest_error(fit, metric, fit.forest.rows.y, oob), atol=1e-11
        )
    np.testing.assert_allclose(fit.predicted_oob, oob, atol=1e-12, rtol=0)
    assert (fit.membership.max() == fit.leaf_count).all()


@pytest.mark.parametrize("method", ["rfq", "brf", "standard"])
def test_threshold_reproduces_the_labels_and_is_printed(method):
    fit = irf.imbalanced("y ~ .", DATA, 40, method=method, seed=1)
    assert fit.threshold == (0.1 if method == "rfq" else 0.5)
    assert (fit.class_oob == "yes").equals((fit.predicted_oob["yes"] >= fit.threshold).rename("y"))
    helper = irf.get_imbalanced_performance(fit, threshold=fit.threshold, confusion=True)
    np.testing.assert_array_equal(helper.confusion, fit.confusion)
    assert f"yes if its probability >= {fit.threshold}" in repr(fit)
    expected = helper.misclass if method == "standard" else 1 - helper.gmean
    assert fit.err_rate["all"].tolist() == pytest.approx([expected])


def test_ties_go_to_the_rarest_class_and_cutoffs_divide_the_votes():
    data = pd.DataFrame({"x": 1.0, "y": list("aaaabbbcc")})
    samp = np.array([[1, 1, 0, 0, 1, 1, 0, 1, 1], [0, 0, 1, 1, 0, 1, 1, 2, 0]]).T
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        assert set(irf.rfsrc("y ~ x", data, samp=samp).class_) == {"c"}
    cutoff = np.array([0.2, 0.7, 0.1])
    fit = irf.random_forest("y ~ .", simulate_data(n_classes=3), 53, cutoff=cutoff, seed=1)
    scaled = fit.predicted.to_numpy() / cutoff
    np.testing.assert_array_equal(scaled[np.arange(300), fit.class_.cat.codes], scaled.max(axis=1))
    assert irf.random_forest("y ~ .", DATA, 50, cutoff={"yes": 0.25, "no": 0.75}).threshold == 0.25


@pytest.mark.parametrize(
    ("perf_type", "name"),
    [("g.mean", "1 - G-mean"), ("brier", "normalized Brier"), ("standard", "misclassification")],
)
def test_printout_names_error_metric(perf_type, name):
    text = repr(
        irf.imbalanced("y ~ .", DATA, 50, perf_type=perf_type, importance="random", block_size=5)
    )
    assert f"OOB error ({name})" in text
    assert f"random, {name} error, block size 5" in text


def test_perf_type_none_leaves_out_the_error():
    assert irf.imbalanced("y ~ .", DATA, 50, perf_type="none").err_rate is None


def test_defaults():
    actual = [function("y ~ .", DATA) for function in FUNCTIONS]
    assert [(f.ntree, f.mtry, f.splitrule, f.nsplit, f.perf_type) for f in actual] == [
        (3000, 3, "auc", 10, "gmean"),
        (500, 3, "gini", 10, "misclass"),
        (500, 3, "gini", 10, "misclass"),
        (500, 2, "gini", 0, "misclass"),
    ]
    assert [f.block_size for f in actual[:3]] == [3000, 500, 500]
    assert all(
        f.importance is f.membership is f.proximity is f.imputed_data is None for f in actual
    )


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("seed", [1, -7])
def test_seed_is_reproducible_across_threads_and_outputs(function, seed):
    data = simulate_data(1500, missing_fraction=0.05)
    options = {"na_action": "na.impute", "seed": seed}
    plain = function("y ~ .", data, 250, n_jobs=1, **options)
    fits = [
        function("y ~ .", data, 250, importance=True, membership=True, n_jobs=n_jobs, **options)
        for n_jobs in (1, 2, 5)
    ]
    for fit in fits:
        assert_same_trees(fit, plain)
        assert fit.predicted_oob.equals(plain.predicted_oob)
        assert fit.importance.equals(fits[0].importance)
    assert_same_trees(function("y ~ .", data, 250, proximity=True, **options), plain)


def test_seeds_give_distinct_reproducible_trees():
    samples = [
        irf.imbalanced("y ~ .", DATA, 500, seed=s, membership=True).inbag.T for s in (1, 2, -1)
    ]
    assert not pd.concat(samples).duplicated().any()
    fit = irf.imbalanced("y ~ .", DATA, 50)
    assert_same_trees(fit, irf.imbalanced("y ~ .", DATA, 50, seed=fit.seed))
    assert fit.seed != irf.imbalanced("y ~ .", DATA, 50).seed


@pytest.mark.parametrize(
    ("data", "options", "counts"),
    [
        (DATA, {"ratio": 1, "ntree": 60}, "no=180, yes=0"),
        (DATA.assign(y=["yes"] + ["no"] * 199), {"ratio": 0.2, "ntree": 60}, "no=0, yes=1"),
        (DATA, {"ntree": 3}, None),
    ],
)
def test_rows_that_are_never_out_of_bag_are_reported(data, options, counts):
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        fit = irf.imbalanced("y ~ .", data, seed=1, **options)
    missing = data.y[fit.predicted_oob["yes"].isna()]
    actual = f"no={(missing == 'no').sum()}, yes={(missing == 'yes').sum()}"
    assert actual == (counts or actual)
    assert fit.class_oob.isna().sum() == len(missing) > 0
    assert any("without OOB" in line and actual in line for line in repr(fit).splitlines())


@pytest.mark.parametrize(("common", "rare"), [("yes", "no"), (False, True), (1, 0), (1, 2)])
@pytest.mark.parametrize("rare_first", [True, False])
def test_probability_columns_match_labels(common, rare, rare_first):
    data = DATA.sort_values("y", ascending=not rare_first)
    labels = [rare if label == "yes" else common for label in data.y]
    for y in (labels, pd.Categorical(labels, ["unused", rare, common])):
        fit = irf.imbalanced("y ~ .", data.assign(y=y), 60, seed=1)
        assert fit.minority == rare
        assert set(fit.predicted.columns) == {common, rare}
        assert fit.predicted[rare][data.y == "yes"].min() > 0.4
        assert any(
            line.split() == ["Minority", "class:", str(rare)] for line in repr(fit).splitlines()
        )


@pytest.mark.parametrize("function", FUNCTIONS)
def test_order_of_the_labels_does_not_bias_absent_levels(function):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {name: pd.Categorical(rng.integers(n, size=300)) for name, n in [("f", 30), ("g", 40)]}
    )
    y = np.where(np.arange(300) < 45, "rare", "common")
    means = [
        function("y ~ .", data.assign(y=pd.Categorical(y, order)), 10_000, seed=seed)
        .predicted_oob["rare"]
        .mean()
        for seed, order in enumerate([["rare", "common"], ["common", "rare"]])
    ]
    # Each mean has a standard deviation near 0.0005, so this is four SDs of their difference.
    assert abs(means[0] - means[1]) < 0.003


@pytest.mark.parametrize("options", [{"method": "brf"}, {"ratio": 0.3}])
def test_rebalanced_fits_drop_rows_incomplete_in_any_column(options):
    data = DATA.assign(note=[np.nan] * 5 + [1.0] * 195)
    with pytest.warns(match="'note'.*predictions alone") as record:
        fit = irf.imbalanced("y ~ smooth", data, 80, na_action="na.impute", **options)
    assert (fit.n, len(record)) == (195, 1)
    assert "Incomplete rows dropped: 5 (" in " ".join(repr(fit).split())
    assert irf.imbalanced("y ~ smooth", data, 80).n == 200
    with pytest.warns(UserWarning, match="ignores 'sampsize'"):
        irf.imbalanced("y ~ .", DATA, 80, sampsize=10, **options)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_input_data_is_copied_and_unchanged(function):
    values = np.random.default_rng(0).normal(size=(3, 200)).T
    data = pd.DataFrame(values, columns=list("abc"), copy=False).assign(y=DATA.y)
    before, digest = data.copy(deep=True), hashlib.sha256(values.tobytes()).digest()
    fit = function("y ~ .", data, 50, seed=1)
    assert hashlib.sha256(values.tobytes()).digest() == digest
    pd.testing.assert_frame_equal(data, before)
    values[:] = 0
    data.loc[:, "a"] = 1.0
    pd.testing.assert_frame_equal(fit.xvar, before[list("abc")])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_column_types_fit_as_their_plain_equivalents(function):
    steps = DATA["count"].astype(int)
    plain = function("y ~ .", DATA, 50, seed=1)
    day = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(steps, "D")
    ordered = pd.Categorical.from_codes(steps, list("edcba"), ordered=True)
    for column in (
        steps.astype("Int8"),
        steps.astype("int64[pyarrow]"),
        day,
        day - day[0],
        ordered,
        1e15 + steps,
    ):
        other = function("y ~ .", DATA.assign(count=column), 50, seed=1)
        np.testing.assert_array_equal(get_nodes(other).counts, get_nodes(plain).counts)
    assert_same_trees(function("y ~ .", DATA.astype({"few": str}), 50, seed=1), plain)


def test_unsupervised_forest_finds_dependence_between_columns():
    x = np.random.default_rng(0).normal(size=(3, 200))
    data = pd.DataFrame({"a": x[0], "b": x[0] + x[1] / 10, "noise": x[2]})
    fit = irf.random_forest("~ .", data, 200, importance=True, seed=1)
    assert fit.yvar is fit.err_rate is None
    assert fit.proximity.shape == (200, 200)
    # On four such data sets, randomForest gave the real rows 0.66 to 0.68 of the votes.
    assert fit.predicted_oob["real"].mean() == pytest.approx(0.67, abs=0.03)
    assert fit.importance["all"].idxmin() == "noise"
    assert_same_trees(fit, irf.random_forest("~ .", data, 200, seed=1, n_jobs=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ntrees": 5}, "Did you mean 'ntree'"),
        ({"na.action": "na.omit"}, "Did you mean 'na_action'"),
        ({"classwt": [1, 2]}, "belongs to random_forest"),
        ({"ntree": 0}, "ntree"),
        ({"ntree": 10**7}, "1,000,000"),
        ({"ntree": True}, "ntree"),
        ({"mtry": 0.5}, "mtry"),
        ({"na_action": "na.roughfix"}, "na_roughfix"),
        ({"nodesize": 0}, "nodesize"),
        ({"nsplit": -1}, "nsplit"),
        ({"method": "BRF"}, "Did you mean 'brf'"),
        ({"splitrule": "mse"}, "splitrule"),
        ({"perf_type": "auc"}, "perf_type"),
        ({"block_size": 0}, "block_size"),
        ({"ratio": 1.5}, "ratio"),
        ({"fast": "FALSE"}, "fast"),
        ({"sampsize": 201}, "only 200"),
        ({"sampsize": 0.5}, "sampsize"),
        ({"sampsize": [5, 50]}, "only 20"),
        ({"sampsize": {"No": 5, "yes": 5}}, "Did you mean 'no'"),
        ({"bootstrap": "by.user"}, "samp"),
        ({"samp": np.ones((200, 3)), "ntree": 4}, "3 columns"),
        ({"samp": np.zeros((200, 3))}, "samp"),
        ({"samp": np.full((200, 3), 0.5)}, "integer counts"),
        ({"case_wt": [1, 2]}, "case_wt"),
        ({"case_wt": -np.ones(200)}, "negative"),
        ({"case_wt": np.arange(200) < 50}, "positive for only 50"),
        ({"case_wt": DATA.noise.abs().sort_values()}, "another order"),
        ({"xvar_wt": [1, 1]}, "5 predictors"),
        ({"groups": "fwe"}, "Did you mean 'few'"),
        ({"groups": [None] + [1, 2] * 99 + [3]}, "missing for 1"),
        ({"groups": "few", "samptype": "swr", "sampsize": 2e6, "ntree": 1}, "over 50,000,000 rows"),
        ({"groups": np.zeros(200)}, "single subject"),
        ({"importance": True, "perf_type": "none"}, "error measure"),
        ({"importance": True, "bootstrap": "none"}, "out-of-bag"),
        ({"na_action": "impute"}, "Did you mean 'na.impute'"),
        ({"seed": "1"}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        irf.imbalanced("y ~ .", DATA, **options)


def test_invalid_response_raises():
    with pytest.raises(ValueError, match="needs two classes"):
        irf.imbalanced("y ~ .", simulate_data(n_classes=3))
    with pytest.raises(ValueError, match="needs a response"):
        irf.rfsrc("~ .", DATA)
    with pytest.raises(ValueError, match=r"(?i)regression"):
        irf.random_forest("smooth ~ .", DATA)


def test_oversized_output_raises_before_fitting():
    with pytest.raises(ValueError, match=r"membership.* needs 1,200\.0 GB"):
        irf.rfsrc("y ~ .", simulate_data(100_000), 1_000_000, membership=True)


def test_html_summary_escapes_users_text():
    data = DATA.rename(columns={"smooth": "<i>x</i>"}).assign(
        y=DATA.y.map({"no": "<b>", "yes": "a&b"})
    )
    fit = irf.imbalanced("y ~ .", data, 50, importance=True)
    for result in (fit, fit.vimp, fit.predict(data), fit.predict(data.drop(columns="y"))):
        html = result._repr_html_()
        assert "&lt;b&gt;" in html
        assert "<b>" not in html
        assert "<i>" not in html


def test_mutating_result_does_not_affect_fit():
    fit = irf.imbalanced("y ~ .", DATA, 50, importance=True, proximity=True, membership=True)
    names = ["predicted", "predicted_oob", "importance", "err_rate", "proximity", "inbag", "xvar"]
    for name in names:
        before, table = getattr(fit, name).copy(), getattr(fit, name)
        table.iloc[0, 0] = 7
        table["extra"] = 1
        assert getattr(fit, name).equals(before)


def test_random_forest_accepts_x_and_y():
    x, y = DATA.drop(columns="y"), DATA.y
    fit = irf.random_forest(x, y, 50, mtry=np.sqrt(5), sampsize=[200], var_imp_plot=True, seed=1)
    assert_same_trees(fit, irf.random_forest("y ~ .", DATA, 50, seed=1))
    assert fit.votes.equals(fit.predicted_oob)
    assert len(plt.get_fignums()) == 1
    with pytest.raises(ValueError, match="among the predictors"):
        irf.random_forest(DATA, y.to_numpy())
    with pytest.raises(TypeError, match="first argument must be a formula"):
        irf.imbalanced(DATA, "y ~ .")


@pytest.mark.parametrize("dtype", ["int64", "UInt64"])
def test_integers_beyond_float_precision_raise(dtype):
    steps = (DATA.y == "yes").astype(dtype)
    with pytest.raises(ValueError, match="'x' has integers"):
        irf.imbalanced("y ~ x", DATA.assign(x=2**60 + steps))
    fit = irf.imbalanced("y ~ x", DATA.assign(x=2**60 + steps * 1024), 50)
    assert fit.forest.oob_metrics.values["AUC"] == 1


def test_groups_with_missing_value_in_integer_factor():
    data = pd.DataFrame({"x": pd.Categorical([None, 1, 2, 1] * 5), "y": [0, 0, 0, 1] * 5})
    assert irf.imbalanced("y ~ .", data, 50, groups=np.arange(20), na_action="na.impute").n == 20


def test_mutating_result_arrays_does_not_affect_fit():
    fit = irf.imbalanced("y ~ .", DATA, 50, groups=np.arange(200) // 2, importance=True)
    prediction = fit.predict()

    def collect_results():
        tables = fit.yvar, fit.class_oob, fit.predicted_oob, fit.importance, prediction.class_
        return repr(fit), [np.array(each).tolist() for each in (*tables, fit.oob_times, fit.groups)]

    before = collect_results()
    for array in fit.oob_times, fit.groups, fit.leaf_count:
        array *= 2
    for labels in fit.yvar, fit.class_oob, prediction.class_:
        labels.array[:] = "yes"
    fit.predicted_oob["yes"].array[:] = 1
    fit.importance["all"].array[:] = 1
    assert collect_results() == before


def test_predict_cutoff_keeps_rfq_flag():
    prediction = irf.imbalanced("y ~ .", DATA, 50).predict(DATA, cutoff=[0.75, 0.25])
    assert prediction.threshold == 0.25
    assert irf.get_imbalanced_performance(prediction, threshold="auto").threshold == 0.1
