"""The performance summary: classes, thresholds, metrics and printout."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf import get_imbalanced_performance as get_performance
from tests.metrics.small_example import (
    P,
    Y,
    assert_same_scores,
    make_proba_frame,
    make_result,
    optimize_threshold,
)


def test_partly_missing_oob_predictions_stay_missing():
    p = np.where(np.arange(10) == 3, np.nan, P)
    perf = get_performance(make_result(p))
    assert_same_scores(perf, get_performance(Y, p))
    assert "0 majority, 1 minority" in repr(perf)


def test_prob_replaces_the_predictions_of_a_fit():
    assert_same_scores(get_performance(make_result(), P**2), get_performance(Y, P**2))


@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", ["a", "b"])
def test_classes_are_counted_before_unscored_rows_are_dropped(non_finite, column):
    prob = make_proba_frame(P)
    prob.loc[:4, column] = non_finite  # leaves three of a and two of b
    perf = get_performance(Y, prob)
    assert list(perf[["n.majority", "n.minority", "threshold", "pr.auc.rand"]]) == [7, 3, 0.3, 0.4]
    assert perf.iratio == 7 / 3
    assert_same_scores(pd.Series(perf)[4:], pd.Series(get_performance(Y[5:], P[5:], 0.3))[4:])


def test_the_minority_is_selected_before_unscored_rows_are_dropped():
    assert get_performance(list("aaabb"), [np.nan, np.nan, 0.1, 0.2, 0.3]).minority == "b"


def test_missing_responses_are_excluded():
    assert_same_scores(get_performance([*Y, None], [*P, 0.4]), get_performance(Y, P))


@pytest.mark.parametrize("levels", [["a", "b"], ["b", "a"]])
def test_the_first_level_is_the_minority_on_a_tie(levels):
    assert get_performance(pd.Categorical(["a", "b"], levels), [0.2, 0.8]).minority == levels[0]


@pytest.mark.parametrize(
    ("y", "minority"),
    [(list(Y), "b"), (Y == "b", True), (Y.cat.codes + 1, 2), (Y.cat.add_categories("z"), "b")],
)
def test_accepted_label_types(y, minority):
    assert_same_scores(get_performance(y, P), get_performance(Y, P))
    assert f"Minority class:   {minority} " in repr(get_performance(y, P))


@pytest.mark.parametrize("y", [list("abcabcabca"), ["a"] * 10, P, []])
def test_non_binary_responses_return_none(y):
    assert get_performance(y, P) is None
    assert optimize_threshold(y, P) is None
    assert irf.get_rfq_threshold(y) is None


def test_rfq_threshold_omits_missing_labels_and_counts_an_empty_level():
    assert irf.get_rfq_threshold([*Y, None, None]) == 0.3
    assert irf.get_rfq_threshold(Y[:3]) == 0


def test_unavailable_scores_are_nan():
    assert pd.Series(get_performance(Y, P * np.nan, robust=True))[4:].isna().all()
    one_class = get_performance(Y[:3], P[:3], 0.15)
    assert one_class[["sens", "auc", "pr.auc", "gmean", "F1"]].isna().all()
    assert one_class.spec == 1 / 3
    assert "NA" in repr(one_class)


@pytest.mark.parametrize(
    ("argument", "rfq", "expected"),
    [
        (None, True, 0.3),
        (None, False, 0.3),
        ("auto", True, 0.3),  # not the 0.25 of training
        ("auto", False, 0.5),
        ("bayes", True, 0.5),
        (0.65, True, 0.65),
        (pd.Series([0.65]), True, 0.65),
        (-2, True, 0),
        (7, True, 1),
    ],
)
def test_threshold_argument_is_resolved(argument, rfq, expected):
    perf = get_performance(make_result(rfq=rfq), threshold=argument)
    assert (perf.threshold, perf.minority) == (expected, "b")


def test_auto_is_one_half_without_a_fit():
    assert get_performance(Y, P, "auto").threshold == 0.5


@pytest.mark.parametrize("threshold", [np.nan, np.inf, "rfq", "0.3", [0.1, 0.2], True])
def test_invalid_threshold_raises(threshold):
    with pytest.raises(ValueError, match="threshold must be"):
        get_performance(Y, P, threshold)


def test_a_probability_at_the_threshold_is_minority():
    assert get_performance(Y, P, 0.6).sens == 2 / 3
    assert get_performance(Y, P, np.nextafter(0.6, 1)).sens == 1 / 3


def test_numeric_threshold_warns_if_the_minority_changed():
    with pytest.warns(UserWarning, match="'b' in these rows but was 'a'"):
        get_performance(make_result(minority="a"), threshold=0.25)


def test_logloss_drops_infinite_losses_without_clipping():
    perf = get_performance(list("aaabb"), [1, 0.5, 0.5, 0, 1e-300])
    assert perf.logloss == pytest.approx((2 * np.log(2) + 300 * np.log(10)) / 3)


def test_harmonic_means_of_zero_and_undefined_rates():
    harmonic_means = ["F1", "F1mod", "F1gmean", "F1modgmean"]
    assert (get_performance(list("aab"), [0.9, 0.1, 0.1])[harmonic_means] == 0).all()
    all_negative = get_performance(Y, P, 1)
    assert all_negative.sens == all_negative.gmean == 0
    assert all_negative[["prec", *harmonic_means]].isna().all()


def test_robust_changes_only_the_rates():
    baseline, robust = (
        get_performance(Y, P, confusion=True, robust=flag) for flag in (False, True)
    )
    assert list(robust[["sens", "spec", "prec", "npv"]]) == [3 / 4, 5 / 8, 3 / 6, 5 / 6]
    unchanged = ["misclass", "brier", "brier.norm", "auc", "logloss", "pr.auc"]
    assert_same_scores(robust[unchanged], baseline[unchanged])
    assert robust.confusion.equals(baseline.confusion)


def test_confusion_is_kept_on_request_with_the_minority_as_one():
    assert get_performance(Y, P).confusion is None
    table = get_performance(Y.cat.reorder_categories(["b", "a"]), P, confusion=True)["confusion"]
    assert table.loc[[0, 1], [0, 1]].to_numpy().tolist() == [[4, 3], [1, 2]]
    assert list(table["class.error"]) == [3 / 7, 1 / 3]


@pytest.mark.parametrize("t", [0, 0.2, 1])
def test_random_reference(t):
    rand = get_performance(Y, P, t).rand
    expected = {"sens": 1 - t, "spec": t, "prec": 0.3, "npv": 0.7, "auc": 0.5, "logloss": 1}
    expected |= {"misclass": 0.3 * t + 0.7 * (1 - t), "brier": 1 / 3, "brier.norm": 4 / 3}
    assert {key: rand.metrics[f"{key}.rand"] for key in expected} == pytest.approx(expected)
    np.testing.assert_allclose(rand.confusion_expected, np.outer([7, 3], [t, 1 - t]))


def test_values_are_accessible_by_key_and_attribute():
    perf = get_performance(Y, P)
    assert perf.pr_auc == perf["pr.auc"] == perf["pr_auc"]
    assert perf.f1mod == perf.F1mod == perf["F1mod"]
    assert perf[["sens", "spec"]].to_dict() == {"sens": 2 / 3, "spec": 4 / 7}
    assert pd.DataFrame([perf, perf]).shape == (2, 20)
    assert "brier_norm" in dir(perf)
    assert_same_scores(pickle.loads(pickle.dumps(perf)), copy.deepcopy(perf))
    with pytest.raises(KeyError, match="Did you mean 'gmean'"):
        perf["g.mean"]
    with pytest.raises(AttributeError, match="Did you mean 'gmean'"):
        _ = perf.g_mean


def test_rates_and_overall_tables():
    (_, rates), (_, overall) = get_performance(Y, P)._make_summary().tables
    assert set(rates.index) & set(overall.index) == {"gmean"}
    assert not any("F1" in label for label in overall.index)
    assert len(rates) + len(overall) == 16
    assert list(rates.loc["sens"]) == pytest.approx([2 / 3, 0.7, -1 / 30, -100 / 21])
    assert list(overall.loc["misclass"]) == pytest.approx([0.4, 0.58, 0.18, 1800 / 58])
    assert (overall["Delta"] > 0).all()


def test_print_options(capsys):
    def capture_printout(perf, **options):
        perf.print(**options)
        return capsys.readouterr().out

    perf = get_performance(Y, P, confusion=True)
    assert capture_printout(perf) == f"{perf!r}\n"
    assert capture_printout(perf).count("at threshold 0.3 (0 = a, 1 = b)") == 2
    assert "class.error" not in capture_printout(perf, show_confusion=False) + capture_printout(
        get_performance(Y, P)
    )
    assert " 0.67 " in capture_printout(perf, digits=2)
    assert perf.sens == 2 / 3


@pytest.mark.parametrize("method", ["rfq", "brf", "standard"])
def test_a_fits_own_threshold_reproduces_its_table(method):
    breast = irf.load_breast().dropna()
    fit = irf.imbalanced("status ~ .", breast, ntree=50, method=method, seed=1)
    for argument in fit.threshold, "auto":
        table = get_performance(fit, threshold=argument, confusion=True).confusion
        np.testing.assert_array_equal(table, fit.confusion)
    assert optimize_threshold(fit, newdata=breast).equals(optimize_threshold(fit.predict(breast)))
