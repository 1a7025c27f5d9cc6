"""na_roughfix, rf_impute and imputed_data, against brute force."""

from datetime import date, time

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf


def simulate_frames(n=150, seed=0):
    """Return data in which `a`, `b` and `f` are correlated, and a copy with missing values."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=n)
    a, b, c = latent + rng.normal(0, 0.3, (3, n))
    f = pd.Categorical.from_codes(np.digitize(c, [-0.3, 0.8]), ["w", "v", "u"])
    complete = pd.DataFrame({"a": a, "y": latent > 0.4, "b": b, "f": f}, index=np.arange(n)[::-1])
    masked = {name: complete[name].mask(rng.random(n) < 0.2) for name in ("a", "f")}
    return complete, complete.assign(**masked)


COMPLETE, INCOMPLETE = simulate_frames()


@pytest.mark.parametrize(
    ("values", "dtype", "fill_value"),
    [
        ([1, 2, 9], "float64", 2),
        ([1, 2], "float32", 1.5),
        ([1, 2, 2**60 + 1], "Int64", 2),
        ([1, 2, 9], "int64[pyarrow]", 2),
        ([1, np.inf, np.inf], "float64", np.inf),
        ([1.5, 2.5], object, 2),
        (["b", "a", "b"], object, "b"),
        (["b", "a"], "string", "a"),
        (["b", "a", "b"], "string[pyarrow]", "b"),
        ([True, True, False], "boolean", True),
        ([True, True, False], object, True),
        ([3, 1], pd.CategoricalDtype([7, 3, 1]), 3),
        (["x", "x", "y", "z", "z", "z"], pd.CategoricalDtype(list("zyx"), ordered=True), "z"),
        (["2020-01-01", "2020-01-03"], "datetime64[s]", "2020-01-02"),
        (["2020-01-01", "2020-01-03"], "datetime64[ns, Europe/Oslo]", "2020-01-02"),
        (["2020-01", "2020-03", "2020-08"], "period[M]", "2020-03"),
        ([date(2020, 1, 1), date(2020, 1, 3)], object, date(2020, 1, 2)),
        ([time(1), time(3)], object, time(2)),
        (["1h", "3h"], "timedelta64[ns]", "2h"),
    ],
)
def test_roughfix_imputes_median_or_mode_and_keeps_dtype(values, dtype, fill_value):
    index = ["same"] * (len(values) + 1)
    actual = irf.na_roughfix(pd.Series([None, *values], index, dtype))
    pd.testing.assert_series_equal(actual, pd.Series([fill_value, *values], index, dtype))


def test_roughfix_keeps_the_layout_and_does_not_modify_its_input():
    data = INCOMPLETE.assign(
        id=[f"p{i}" for i in range(150)], k=pd.array([None] + [1, 2] * 74 + [None])
    )
    original = data.copy()
    actual = irf.na_roughfix(data)
    fill_values = {"a": data["a"].median(), "f": data["f"].mode()[0], "k": 1.5}
    pd.testing.assert_frame_equal(actual, data.astype({"k": "Float64"}).fillna(fill_values))
    actual.iloc[0, 2] = 99
    pd.testing.assert_frame_equal(data, original)
    pd.testing.assert_frame_equal(irf.na_roughfix(COMPLETE), COMPLETE)
    assert irf.na_roughfix(np.array([[1, np.nan], [np.nan, 4]])).tolist() == [[1, 4], [1, 4]]


def test_roughfix_finds_a_column_by_position_when_names_repeat():
    data = pd.DataFrame([[None, 1], [3, 2]], columns=["a", "a"])
    assert irf.na_roughfix(data).to_numpy().tolist() == [[3, 1], [3, 2]]


@pytest.mark.parametrize("options", [{}, {"oob_prox": False}])
def test_one_iteration_of_rf_impute_equals_brute_force(options):
    actual = irf.rf_impute("y ~ .", INCOMPLETE, iter=1, ntree=200, seed=3, **options)
    initial = irf.na_roughfix(INCOMPLETE)
    fit = irf.random_forest("y ~ .", initial, ntree=200, seed=3, proximity=True, **options)
    expected = INCOMPLETE.copy()
    missing = INCOMPLETE["a"].isna()
    weights = fit.proximity.loc[missing, ~missing]
    expected.loc[missing, "a"] = weights @ INCOMPLETE["a"][~missing] / weights.sum(axis=1)
    missing = INCOMPLETE["f"].isna()
    by_level = fit.proximity.loc[:, missing].groupby(INCOMPLETE["f"], observed=True).mean()
    expected.loc[missing, "f"] = by_level.idxmax()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)  # The order of the sums differs.


@pytest.mark.parametrize("formula", ["y ~ .", "~ ."])
def test_rf_impute_is_reproducible_and_more_accurate_than_medians(formula):
    actual = irf.rf_impute(formula, INCOMPLETE, seed=1, n_jobs=1)
    assert actual.equals(irf.rf_impute(formula, INCOMPLETE, seed=1, n_jobs=2))
    assert not actual.equals(irf.rf_impute(formula, INCOMPLETE, iter=1, seed=1))
    roughfixed = irf.na_roughfix(INCOMPLETE)
    assert (actual["a"] - COMPLETE["a"]).std() < (roughfixed["a"] - COMPLETE["a"]).std()
    assert (actual["f"] != COMPLETE["f"]).sum() < (roughfixed["f"] != COMPLETE["f"]).sum()


def test_rf_impute_fills_only_the_formulas_predictors_and_skips_infinite_donors():
    data = INCOMPLETE.assign(a=INCOMPLETE["a"].mask(INCOMPLETE["a"] > 1.5, np.inf))
    actual = irf.rf_impute("y ~ a + b", data, iter=1, ntree=50, seed=1)
    assert np.isfinite(actual["a"][data["a"].isna()]).all()
    assert actual.drop(columns="a").equals(data.drop(columns="a"))
    assert irf.rf_impute("y ~ .", COMPLETE).equals(COMPLETE)


def test_row_with_zero_proximity_to_all_donors_keeps_its_roughfix_value():
    actual = irf.rf_impute("y ~ .", INCOMPLETE, iter=1, samp=np.ones((150, 2)), ntree=2)
    pd.testing.assert_frame_equal(actual, irf.na_roughfix(INCOMPLETE))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: irf.na_roughfix(INCOMPLETE.assign(c=np.nan)), "Every value of 'c'"),
        (lambda: irf.rf_impute("y ~ .", INCOMPLETE.assign(c=np.nan)), "Every value of 'c'"),
        (lambda: irf.rf_impute("f ~ .", INCOMPLETE), "response 'f' is missing"),
        (lambda: irf.rf_impute("y ~ exp(a)", INCOMPLETE), "not a column"),
        (lambda: irf.rf_impute("y ~ .", INCOMPLETE, iter=0), "iter must"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def impute_from_leaves(rows, row_leaves, training_leaves):
    """Impute each missing value by the mean over trees of its leaf's mean or level fractions."""
    expected = rows.copy()
    same_leaf = row_leaves[:, None] == training_leaves
    for name, values in {"a": INCOMPLETE[["a"]], "f": pd.get_dummies(INCOMPLETE["f"])}.items():
        observed, missing = INCOMPLETE[name].notna().to_numpy(), rows[name].isna().to_numpy()
        donors = same_leaf[missing][:, observed]
        weights = (donors / np.maximum(donors.sum(1, keepdims=True), 1)).sum(2)
        means = weights @ values[observed].to_numpy(float) / weights.sum(1, keepdims=True)
        expected.loc[missing, name] = (
            means[:, 0] if name == "a" else values.columns[means.argmax(1)]
        )
    return expected.drop(columns="y")[rows.isna().any(axis=1)]


def test_imputed_data_equals_brute_force_for_training_and_new_rows():
    fit = irf.imbalanced("y ~ .", INCOMPLETE, ntree=60, na_action="na.impute", seed=1)
    leaves = fit.predict(INCOMPLETE, nodes=True).nodes.to_numpy()
    pd.testing.assert_frame_equal(
        fit.imputed_data, impute_from_leaves(INCOMPLETE, leaves, leaves), rtol=1e-12
    )
    new = simulate_frames(40, seed=9)[1]
    actual = fit.predict(new, nodes=True)
    expected = impute_from_leaves(new, actual.nodes.to_numpy(), leaves)
    pd.testing.assert_frame_equal(actual.imputed_data, expected, rtol=1e-12)
    single_row = fit.predict(new.drop(columns="y").loc[expected.index[:1]]).imputed_data
    assert single_row.equals(actual.imputed_data[:1])
    assert fit.predict(COMPLETE).imputed_data.shape == (0, 3)


def test_missing_value_with_no_donor_in_its_leaves_gets_the_median():
    data = pd.DataFrame(
        {"y": [0] * 5 + [1] * 5, "x": range(10), "z": [1, 2, 3, 4, 50] + [None] * 5}
    )
    options = {"bootstrap": "none", "mtry": 2, "na_action": "na.impute"}
    fit = irf.rfsrc("y ~ .", data, ntree=5, **options)
    assert fit.imputed_data["z"].tolist() == [3] * 5


def test_imputed_values_leak_labels_only_with_in_bag_proximities():
    def compute_null_auc(seed, **options):
        rng = np.random.default_rng(seed)
        noise = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("x")
        data = noise.mask(rng.random(noise.shape) < 0.3).assign(y=np.arange(200) < 50)
        filled = irf.rf_impute("y ~ .", data, ntree=100, seed=seed, **options)
        return irf.get_imbalanced_performance(irf.random_forest("y ~ .", filled, 100, seed=99)).auc

    # One AUC has a standard deviation of 0.07, so a mean of ten has 0.022.
    assert np.mean([compute_null_auc(seed) for seed in range(10)]) < 0.5 + 3 * 0.022
    assert np.mean([compute_null_auc(seed, oob_prox=False) for seed in range(10)]) > 0.5 + 3 * 0.022
