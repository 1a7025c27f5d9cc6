"""Single scores against brute force and on edge cases, and predicted labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

import imbalanced_rf as irf
from tests.kinds import fit_kind


def make_tied_scores(seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(40) < 11)
    return y, np.round(rng.random(40) * 0.7 + 0.3 * y, 1)


@pytest.mark.parametrize("seed", range(5))
def test_auc_counts_pairs_with_ties_as_half(seed):
    y, p = make_tied_scores(seed)
    pairs = np.sign(p[y][:, None] - p[~y])
    assert irf.get_auc(y, p) == pytest.approx((pairs.mean() + 1) / 2)
    assert irf.get_imbalanced_performance(y, p).auc == pytest.approx((pairs.mean() + 1) / 2)


@pytest.mark.parametrize("seed", range(5))
def test_pr_auc_is_the_integral_of_interpolated_precision(seed):
    y, p = make_tied_scores(seed)
    area, tp, fp = 0, 0, 0
    for score in np.unique(p)[::-1]:
        new_tp, new_fp = y[p == score].sum(), (~y)[p == score].sum()
        step = (tp, fp, new_tp, new_fp)
        area += (
            new_tp * quad(lambda t, a, b, c, d: (a + t * c) / (a + b + t * (c + d)), 0, 1, step)[0]
        )
        tp, fp = tp + new_tp, fp + new_fp
    assert irf.get_pr_auc(y, p) == pytest.approx((area / y.sum(), y.mean()))


def test_auc_does_not_overflow():
    y = np.arange(200_000) % 2
    assert irf.get_auc(y, np.column_stack([1.0 - y, y])) == 1


@pytest.mark.parametrize(
    "score", [irf.get_auc, irf.get_brier_error, irf.get_logloss, irf.get_pr_auc]
)
def test_incomplete_rows_are_skipped(score):
    y, p = make_tied_scores(0)
    assert score([*y, None, True, False], [*p, 0.5, np.nan, np.inf]) == score(y, p)


def test_scores_without_rows_are_undefined():
    y, prob = [0, 1, None], [np.nan, np.nan, 0.5]
    scores = irf.get_auc(y, prob), irf.get_brier_error(y, prob), irf.get_logloss(y, prob)
    assert np.isnan([*scores, *irf.get_pr_auc(y, prob)]).all()


def test_logloss_keeps_infinite_losses_unless_robust():
    assert irf.get_logloss([0, 0, 1], [0.5, 0.5, 0], robust=False) == np.inf


def test_pr_helpers_take_one_as_positive_even_in_the_majority():
    assert irf.get_pr_auc([1, 1, 1, 0], [0.9, 0.8, 0.7, 0.1]) == (1, 0.75)


def test_pr_helpers_need_two_classes():
    assert np.isnan(irf.get_pr_auc(list("abc"), [0.1, 0.2, 0.3])).all()
    assert irf.get_pr_curve(list("abc"), [0.1, 0.2, 0.3]) is None


def test_a_class_may_be_absent_from_the_rows():
    prob = pd.DataFrame([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]], columns=list("abc"))
    factor = pd.Categorical(["a", "c"], categories=list("abc"))
    for y, proba in (["a", "c"], prob), (factor, prob.to_numpy()):
        assert irf.get_auc(y, proba) == 1
        assert irf.get_logloss(y, proba) == pytest.approx(np.log(2))
        np.testing.assert_array_equal(irf.get_confusion(y, proba)["class.error"], [0, np.nan, 0])


def test_one_class_raises():
    with pytest.raises(ValueError, match="fewer than two classes"):
        irf.get_brier_error(["a", "a"], [0.1, 0.2])


def test_confusion_matches_predictions_by_label():
    predicted = pd.Categorical(["b", "c", None, "a"], categories=["c", "b", "a"])
    table = irf.get_confusion(["a", "b", "b", "a"], predicted)
    assert list(table.columns) == ["a", "b", "c", "class.error"]
    assert table.iloc[:, :3].to_numpy().tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_confusion_gives_a_tie_to_the_rarest_class():
    assert irf.get_confusion(list("aab"), np.full((3, 2), 0.5))["b"].tolist() == [2, 1]


def test_confusion_rejects_values_that_are_not_labels():
    with pytest.raises(ValueError, match="Pass predicted labels"):
        irf.get_confusion(list("aab"), [0, 1, 1])
    with pytest.raises(ValueError, match="Pass predicted labels"):
        irf.get_confusion([0, 0, 1], [0.1, 0.2, 0.7])


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
def test_bayes_rule_reproduces_the_labels_and_error_rates_of_a_fit():
    rfq, multiclass = fit_kind("rfq", ntree=4), fit_kind("three classes", nodesize=10)
    labels = irf.get_bayes_rule(rfq.predicted_oob, rfq.yvar.value_counts(normalize=True))
    assert labels.isna().any() and labels.equals(rfq.class_oob)
    assert irf.get_bayes_rule(multiclass.predicted).equals(multiclass.class_)
    assert irf.get_misclass_error(rfq.yvar, labels).equals(rfq.confusion["class.error"])
    with pytest.raises(ValueError, match="a column for each class"):
        irf.get_bayes_rule(rfq.predicted["yes"])
