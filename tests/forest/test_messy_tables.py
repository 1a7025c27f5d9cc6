"""A messy table gives the results of the clean one, in every function that reads a table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import imbalanced_rf as irf
from imbalanced_rf.sklearn import ImbalancedForestClassifier

N = 120
OPTIONS = {"ntree": 30, "seed": 1, "n_jobs": 1}


@pytest.fixture(scope="module")
def clean():
    rng, rows = np.random.default_rng(1), np.arange(N)
    columns = {
        "y": np.where(rows % 4 == 0, "yes", "no"),
        "charges": np.where(np.isin(rows, [0, 1, 2]), np.nan, rng.normal(size=N) + (rows % 4 == 0)),
        "job": np.where(rows == 3, None, rng.choice(["admin.", "cook"], N)),
        "id": [f"p{row // 2}" for row in rows],
        "weight": 1.0 + rows % 3,
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def messy(clean):
    def format_cell(value, row):
        text = " " if pd.isna(value) else f" {value}"
        return text.upper() if row % 5 == 0 else text

    columns = {f"{name.upper()} ": list(map(format_cell, clean[name], range(N))) for name in clean}
    return pd.DataFrame(columns | {"WEIGHT ": clean.weight, "Unnamed: 5": np.nan})


@pytest.mark.parametrize("method", ["rfq", "brf"])
def test_messy_table_gives_same_fit(clean, messy, method, tmp_path):
    options = OPTIONS | {"method": method, "groups": "id", "xvar_wt": {"charges": 2, "job": 1}}
    options |= {"case_wt": "weight"} if method == "rfq" else {}
    formula = "y ~ ." if method == "rfq" else "y ~ . - weight"
    clean_fit, fit = (irf.imbalanced(formula, data, **options) for data in (clean, messy))
    assert fit.predicted_oob.equals(clean_fit.predicted_oob)
    fit.save(tmp_path / "fit.irf")
    loaded = irf.load(tmp_path / "fit.irf")
    assert str(loaded) == str(fit)
    expected = clean_fit.predict(clean[4:])
    for actual in (
        loaded.predict(clean[4:]),
        loaded.predict(messy[4:]),
        clean_fit.predict(messy[4:]),
    ):
        assert actual.predicted.equals(expected.predicted)
        assert_array_equal(actual.groups, expected.groups)


def test_printouts_report_conversions_and_dropped_rows(clean, messy):
    fit = irf.imbalanced("y ~ charges + job", messy, **OPTIONS)
    tuned = irf.tune("y ~ charges + job", messy, mtry=1, nodesize=1, shrinkage=0, **OPTIONS)
    for result in (fit, tuned, fit.predict(), fit.predict(messy, na_action="na.impute")):
        words = " ".join(str(result).split())
        assert "CHARGES: numbers, 3 blanks missing" in words
        assert "rows dropped: 4 (no=3, yes=1)" in words
    assert "as given" not in str(irf.imbalanced("y ~ charges + job", clean, **OPTIONS))


def test_messy_labels_give_same_scores(clean, messy):
    p = np.random.default_rng(1).random(N)
    prob = pd.DataFrame({"Yes": p, "No": 1 - p})
    observed, labels = messy["Y "].mask(clean.index == 7, "?"), clean.y.mask(clean.index == 7)
    for score in (irf.get_auc, irf.get_brier_error, irf.get_pr_auc):
        assert score(observed, prob) == score(labels, np.column_stack([1 - p, p]))
    assert irf.get_imbalanced_performance(observed, p)["auc"] == irf.get_auc(labels, p)
    assert irf.get_confusion(observed, clean.y.str.upper()).equals(
        irf.get_confusion(labels, clean.y)
    )
    with pytest.raises(ValueError, match="'Y', 'y'"):
        irf.get_imbalanced_performance(["y", "Y", "n"], p[:3])


def test_estimator_keeps_the_labels_of_y(clean, messy):
    x, y = messy[["CHARGES ", "JOB "]], " " + clean.y
    options = {"ntree": 30, "random_state": 1, "na_action": "na.impute"}
    model = ImbalancedForestClassifier(**options).fit(x, y)
    assert list(model.classes_) == [" no", " yes"] and set(model.predict(x)) == {" no", " yes"}
    x_clean = clean[["charges", "job"]]
    expected = ImbalancedForestClassifier(**options).fit(x_clean, clean.y)
    assert_array_equal(model.predict_proba(x), expected.predict_proba(x_clean))


@pytest.mark.parametrize(
    "fill", [irf.na_roughfix, lambda data: irf.rf_impute("y ~ charges + job", data, 1, **OPTIONS)]
)
def test_na_tokens_are_imputed(clean, messy, fill):
    expected, filled = fill(clean), fill(messy)
    assert_array_equal(filled["CHARGES "], expected.charges)
    assert list(filled["JOB "].str.strip().str.lower()) == list(expected.job)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("class_weight", 'method="brf"'),
        ("n_estimators", "ntree"),
        ("num.trees", "ntree"),
        ("max_depth", "nodedepth"),
        ("min_n", "nodesize"),
        ("random_state", "seed"),
    ],
)
def test_options_of_other_packages_get_a_hint(clean, name, hint):
    with pytest.raises(TypeError, match=f"no option '{name}'.*{hint}"):
        irf.imbalanced("y ~ job", clean, **{name: 1})
