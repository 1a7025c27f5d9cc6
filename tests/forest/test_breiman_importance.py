"""Breiman's importance and margins, against brute force."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import imbalanced_rf as irf
from tests.kinds import KINDS, fit_kind, make_study_data, replace_ensemble_fields

ACCURACY, GINI = "MeanDecreaseAccuracy", "MeanDecreaseGini"


@pytest.fixture(scope="module")
def fit():
    return fit_kind("breiman", local_imp=True)


def test_importance_columns_match_r(fit):
    assert list(irf.importance(fit)) == ["no", "yes", ACCURACY, GINI]
    assert list(irf.importance(fit, type=1)) == [ACCURACY]
    assert list(irf.importance(fit, type=2)) == [GINI]
    assert_frame_equal(irf.importance(fit, 1, "yes"), irf.importance(fit)[["yes"]])


def test_z_score_is_the_raw_value_over_its_standard_error(fit):
    raw, errors = irf.importance(fit, scale=False), irf.importance(fit, standard_error=True)
    np.testing.assert_array_equal(raw[ACCURACY], fit.importance["all"])
    assert_frame_equal(irf.importance(fit).iloc[:, :3], raw.iloc[:, :3] / errors)


def test_accuracy_decrease_is_computed_on_demand(fit):
    plain = fit_kind("breiman")
    assert list(irf.importance(plain)) == [GINI]
    assert_frame_equal(irf.importance(plain, type=1), irf.importance(fit, type=1))
    assert_frame_equal(irf.importance(plain, local=True), fit.local_importance)


def test_constant_predictor_scores_zero():
    fit = irf.random_forest(
        "y ~ .", make_study_data().assign(one=1.0), ntree=40, importance=True, seed=1
    )
    assert (irf.importance(fit).loc["one"] == 0).all()


@pytest.mark.parametrize("classwt", [None, (1, 3)])
def test_gini_decrease_equals_brute_force(classwt):
    data = make_study_data()[["signal", "noise", "y"]]
    fit = irf.random_forest("y ~ .", data, ntree=25, classwt=classwt, membership=True, seed=1)
    y, counts = fit.yvar.cat.codes.to_numpy(), fit.forest.class_counts
    by_class = np.divide(classwt, sum(classwt)) * len(y) / counts if classwt else np.ones(2)
    expected = pd.Series(0.0, fit.xvar_names)

    def traverse_node(tree, node, weights):
        """Add up the decreases below a node, and return its weighted impurity."""
        totals = np.bincount(y, weights)
        impurity = totals.sum() * (1 - ((totals / totals.sum()) ** 2).sum())
        left, right, name, point, status, _ = tree.loc[node]
        if status == 1:
            goes_left = data[name].to_numpy() <= point
            below = traverse_node(tree, left, weights * goes_left)
            below += traverse_node(tree, right, weights * ~goes_left)
            expected[name] += (impurity - below) / fit.ntree
        return impurity

    for k in range(1, fit.ntree + 1):
        traverse_node(
            irf.get_tree(fit, k, label_var=True), 1, fit.inbag[k].to_numpy() * by_class[y]
        )
    np.testing.assert_allclose(irf.importance(fit)[GINI], expected, rtol=1e-12)  # rounding only


@pytest.mark.parametrize("kind", KINDS)
def test_every_fit_kind_has_accuracy_and_gini(kind):
    table = irf.importance(fit_kind(kind, importance=True))
    assert table[[ACCURACY, GINI]].notna().all(axis=None)
    assert kind == "unsupervised" or (table[[ACCURACY, GINI]].idxmax() == "signal").all()


def test_fit_without_data_keeps_stored_importance(fit):
    assert_frame_equal(
        irf.importance(replace_ensemble_fields(fit, training=None, votes=None)), irf.importance(fit)
    )
    without_data = replace_ensemble_fields(fit_kind("rfq"), training=None, votes=None)
    assert list(irf.importance(without_data)) == [GINI]
    with pytest.raises(ValueError, match="data=False"):
        irf.importance(without_data, type=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"type": 3}, "type"), ({"class_": "ys"}, "'yes'"), ({"type": 2, "class_": "no"}, "type=1")],
)
def test_invalid_options_raise(fit, options, message):
    with pytest.raises(ValueError, match=message):
        irf.importance(fit, **options)


def test_margin_is_true_class_proba_minus_largest_other():
    fit = fit_kind("three classes")
    votes = fit.predicted_oob
    expected = [votes.at[i, own] - votes.loc[i].drop(own).max() for i, own in fit.yvar.items()]
    assert irf.margin(fit).tolist() == expected
    assert irf.margin(fit).index.equals(votes.index)


def test_margin_of_new_rows_needs_their_response(fit):
    new = make_study_data(4, seed=1).assign(y=["yes", None, "no", "no"])
    assert irf.margin(fit.predict(new)).isna().tolist() == [False, True, False, False]
    with pytest.raises(ValueError, match="no response"):
        irf.margin(fit.predict(new.drop(columns="y")))
