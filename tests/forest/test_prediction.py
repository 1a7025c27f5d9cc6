"""Predictions on new rows, complete or not."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.oracles import compute_tree_votes, simulate_data, simulate_null_data

TRAIN, TEST = simulate_data(), simulate_data(60, seed=1)


@pytest.fixture(scope="module", params=["imbalanced", "rfsrc_fast", "random_forest"])
def fit(request):
    return getattr(irf, request.param)("y ~ .", TRAIN, 60, nodesize=3, seed=1)


@pytest.mark.parametrize("n", [1, 7, 60, 9000])
def test_predictions_equal_naive_traversal(fit, n):
    new = simulate_data(9000, seed=2)[:n]
    x = fit.forest.schema.encode(new).x
    expected = np.mean([compute_tree_votes(fit, tree, x) for tree in range(60)], axis=0)
    # Each vote is rounded to a multiple of 3e-13.
    np.testing.assert_allclose(fit.predict(new).predicted, expected, atol=1e-12, rtol=0)


def test_training_rows_get_their_in_sample_and_out_of_bag_results(fit):
    assert fit.predict(TRAIN).predicted.equals(fit.predicted)
    assert irf.predict(fit).predicted.equals(fit.predicted_oob)
    assert fit.predict(type="response").equals(fit.class_oob)


def test_rfq_labels_use_the_training_prevalence():
    fit = irf.imbalanced("y ~ .", TRAIN, 60, seed=1)
    actual = fit.predict(simulate_data(200, seed=3, prevalence=0.45))
    np.testing.assert_array_equal(actual.class_ == "yes", actual.predicted["yes"] >= 0.2)


@pytest.mark.parametrize("index", [list("vwxyz"), [3, 3, 1, 1, 3]])
def test_incomplete_row_keeps_its_position(fit, index):
    new = TEST[:5].set_axis(index).assign(smooth=[0, 1, np.nan, 0, 1])
    with pytest.warns(UserWarning, match="1 of 5 rows.*'smooth'"):
        omitted = fit.predict(new)
    imputed = fit.predict(new, na_action="na.impute")
    assert omitted.predicted.index.tolist() == omitted.class_.index.tolist() == index
    assert omitted.class_.isna().tolist() == [False, False, True, False, False]
    assert omitted.predicted.iloc[2].isna().all()
    assert imputed.predicted.iloc[2].sum() == pytest.approx(1)
    assert imputed.predicted.iloc[[0, 1, 3, 4]].equals(omitted.predicted.iloc[[0, 1, 3, 4]])


def test_predictions_depend_only_on_the_named_predictors(fit):
    expected = fit.predict(TEST).predicted
    for new in (
        TEST.drop(columns="y"),
        TEST.assign(y=TEST.y.where(TEST.smooth > 0)),
        TEST.assign(y=np.nan),
        TEST[TEST.columns[::-1]].assign(extra="?"),
        TEST.assign(few=TEST.few.cat.reorder_categories(list("edcba"))),
        TEST.astype({"few": str}),
    ):
        actual = fit.predict(new)
        assert actual.predicted.equals(expected)
        assert "Prediction" in repr(actual)
    one = TEST[3:4].assign(few=lambda d: d.few.cat.remove_unused_categories())
    assert fit.predict(one).predicted.equals(expected[3:4])


def test_invalid_newdata_raises(fit):
    for new, message in [
        (TEST.drop(columns="tied"), "tied"),
        (TEST.assign(tied="high"), "tied"),
        (TEST.assign(y="maybe"), "maybe"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            fit.predict(new)


def test_no_rows(fit):
    actual = fit.predict(TEST[:0], nodes=True, predict_all=True)
    assert actual.predicted.shape == (0, 2)
    assert actual.nodes.shape == actual.individual.shape == (0, 60)
    assert "Rows" in repr(actual)


def test_random_forest_result_types():
    fit = irf.random_forest("y ~ .", TRAIN, 49, seed=1)
    full = fit.predict(TEST, type="vote", norm_votes=False, predict_all=True, nodes=True)
    np.testing.assert_array_equal(full.aggregate["yes"], (full.individual == "yes").sum(axis=1))
    assert fit.predict(TEST, type="prob").equals(fit.predict(TEST, type="vote"))
    assert fit.predict(TEST, type="response").equals(full.class_)
    leaves = irf.get_tree(fit, 3, label_var=True).loc[full.nodes[3]]
    assert leaves["prediction"].tolist() == full.individual[3].tolist()


@pytest.mark.parametrize("function", [irf.imbalanced, irf.random_forest])
def test_imputed_prediction_is_independent_of_batch(function):
    data = simulate_data(missing_fraction=0.25)
    fit = function("y ~ .", data, 60, na_action="na.impute", seed=1)
    assert fit.n == 300
    assert fit.predict(data[::-1]).predicted[::-1].equals(fit.predicted)
    for row in range(8):
        assert fit.predict(data[row : row + 1]).predicted.equals(fit.predicted[row : row + 1])


def test_imputed_prediction_ignores_the_last_bit_of_other_values():
    fit = irf.imbalanced(
        "y ~ .", simulate_data(missing_fraction=0.25), 20, na_action="na.impute", seed=1
    )
    new = simulate_data(60, seed=1, missing_fraction=0.25)
    perturbed = new.assign(smooth=np.nextafter(new.smooth, np.inf))
    assert fit.predict(perturbed).predicted.equals(fit.predict(new).predicted)


@pytest.mark.parametrize("missing_in_training", [False, True])
def test_missing_value_goes_left_with_inbag_fraction(missing_in_training):
    data = pd.DataFrame({"x": [0.0] * 30 + [1.0] * 10, "y": [0] * 30 + [1] * 10})
    if missing_in_training:
        data = pd.concat([data, pd.DataFrame({"x": np.nan, "y": [0] * 20})])
    fit = irf.rfsrc("y ~ x", data, 4000, bootstrap="none", na_action="na.impute", seed=1)
    left_fraction = (fit.predict({"x": [np.nan]}, nodes=True).nodes == 2).mean(axis=None)
    assert abs(left_fraction - 0.75) < 4.5 * np.sqrt(0.75 * 0.25 / 4000)  # Standard errors.


def test_imputation_does_not_leak_the_label():
    options = {"ntree": 100, "na_action": "na.impute"}
    fits = [
        irf.imbalanced(
            "y ~ .", simulate_null_data(1000, s, missing_fraction=0.2), seed=s, **options
        )
        for s in range(8)
    ]
    # One AUC has a standard deviation of about 0.03, so 0.045 is four standard errors.
    assert abs(np.mean([fit.forest.oob_metrics.values["AUC"] for fit in fits]) - 0.5) < 0.045


def test_rows_own_label_cannot_move_its_out_of_bag_prediction():
    data = simulate_data(missing_fraction=0.2)
    row = data.isna().any(axis=1).idxmax()
    flipped = data.assign(y=data.y.mask(data.index == row, "yes" if data.y[row] == "no" else "no"))
    first, second = (
        irf.imbalanced("y ~ .", d, 80, na_action="na.impute", seed=1) for d in (data, flipped)
    )
    assert first.predicted_oob.loc[row].equals(second.predicted_oob.loc[row])


def test_rows_without_a_response_are_never_used():
    data = TRAIN.assign(y=TRAIN.y.mask(TRAIN.index < 10))
    assert irf.imbalanced("y ~ .", data, 50, na_action="na.impute").n == 290


def test_cutoff_relabels_without_changing_the_fit(fit):
    actual = fit.predict(TEST, cutoff={"no": 0.7, "yes": 0.3})
    np.testing.assert_array_equal(actual.class_ == "yes", actual.predicted["yes"] >= 0.3)
    assert actual.threshold == 0.3 != fit.threshold


def test_dict_of_single_values_is_one_row(fit):
    actual = fit.predict(TEST.iloc[0].to_dict(), type="class")
    assert actual.equals(fit.predict(TEST[:1]).class_)


def test_prediction_has_r_components(fit):
    actual = fit.predict(TEST, get_tree=[2, 5])
    assert actual.votes.equals(actual.predicted)
    assert (actual.ntree, actual.xvar_names, actual.yvar_names) == (2, fit.xvar_names, "y")


def test_rows_with_standard_errors_are_printed_once(fit):
    new = TEST.drop(columns="y").rename(index=lambda i: f"patient{i}")
    actual = fit.predict(new, se=True)
    (line,) = (line for line in repr(actual).splitlines() if line.startswith("patient0"))
    assert line.split()[2::3] == [f"{actual.se[fit.minority].iloc[0]:.4f}", actual.class_.iloc[0]]


def test_mutating_predicted_does_not_alter_the_prediction():
    breast = irf.load_breast().dropna()
    prediction = irf.imbalanced("status ~ .", breast, ntree=50).predict(breast[:3])
    expected, frame = prediction.predicted.to_dict(), prediction.predicted
    frame.iloc[0, 0] = -1
    frame.index.name = frame.columns.name = "renamed"
    assert prediction.predicted.to_dict() == expected
    assert prediction.predicted.index.name is prediction.predicted.columns.name is None
