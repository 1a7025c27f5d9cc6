"""The logistic baseline accepts every kind of predictor that a forest does."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from imbalanced_rf.sklearn import make_logistic_baseline
from tests.model_selection.helpers import make_data

DATA = make_data(300)
X, Y = DATA.drop(columns="y"), DATA.y


def test_numbers_give_a_ridge_regression_on_standardised_columns():
    expected = LogisticRegression(tol=1e-8).fit(scale(X), Y).predict_proba(scale(X))
    for x in X, X.to_numpy(), X * 1e200, (X + 1e6).assign(constant=3.0, empty=np.nan):
        actual = make_logistic_baseline().fit(x, Y).predict_proba(x)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_each_kind_of_column_is_encoded():
    train = pd.DataFrame(
        {
            "dose": [1, 3, np.inf, -np.inf, np.nan],
            "flag": pd.array([True, False, None, True, False], "boolean"),
            "seen": pd.to_datetime([0, 2, 2, 0, None], unit="D", utc=True),
            "stay": pd.to_timedelta([0, 2, 2, 0, 1], unit="h"),
            "site": pd.Categorical(["a", "b", None, "a", "b"]),
        }
    )
    encoder = make_logistic_baseline()[0].fit(train)
    actual = pd.DataFrame(encoder.transform(train), columns=encoder.get_feature_names_out())
    for name in "dose", "seen", "stay":
        np.testing.assert_allclose(actual[name], scale([0, 2, 2, 0, 1]), atol=1e-12)
    np.testing.assert_allclose(actual["flag"], scale([2, 0, 1, 2, 0]), atol=1e-12)
    assert actual.filter(like="missing").idxmax().to_dict() == {
        "dose missing": 4, "flag missing": 2, "seen missing": 4, "site missing": 2,
    }  # fmt: skip
    new = encoder.transform(train.assign(site=["b", "unseen", None, "a", "a"]))[:, -3:]
    assert new[:4].tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("n_levels", [3, 150])
def test_table_of_factors_only_is_fitted(n_levels):
    x = pd.DataFrame({"site": (DATA.index % n_levels).map("s{}".format), "outcome": Y})
    proba = make_logistic_baseline().fit(x, Y).predict_proba(x)[:, 1]
    assert ((proba > 0.5) == (Y == "yes")).all()


def test_wide_data_converges():
    x = np.random.default_rng(1).normal(size=(40, 2000))
    assert make_logistic_baseline().fit(x, Y[:40]).score(x, Y[:40]) == 1


def test_weights_set_the_prevalence_and_their_unit_has_no_effect():
    weights = np.where(Y == "yes", 1, 10)
    small, large = (
        make_logistic_baseline()
        .fit(X, Y, logisticregression__sample_weight=weights * unit)
        .predict_proba(X)[:, 1]
        for unit in (1e-6, 1e6)
    )
    np.testing.assert_allclose(small, large, atol=1e-6)
    expected = np.average(Y == "yes", weights=weights)
    assert np.average(small, weights=weights) == pytest.approx(expected, rel=1e-3)
