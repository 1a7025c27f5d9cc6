"""The evaluation record: thresholds, training weights, folds, refits and subsets of rows."""

import pickle
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imbalanced_rf as irf
from imbalanced_rf import get_imbalanced_performance as get_performance
from imbalanced_rf.metrics._evaluation import FoldPredictions, Variance
from imbalanced_rf.metrics._registry import METRICS
from tests.metrics.fake_results import (
    FOLDS,
    LABELS,
    FakeResult,
    P,
    Y,
    make_cross_validation,
    make_fold_predictions,
    make_prediction,
)
from tests.metrics.small_example import assert_same_scores

DATA = pd.DataFrame({"x": P[0], "y": Y})


def compute_fold_mean(label):
    def score_fold(repeat, fold):
        rows = FOLDS[repeat] == fold
        return get_performance(Y[rows], P[repeat, rows])[label]

    return np.mean([np.mean([score_fold(r, k) for k in range(n)]) for r, n in enumerate([3, 2])])


def test_a_fit_is_scored_out_of_bag():
    fit = irf.imbalanced("y ~ .", DATA, 50, seed=1, n_jobs=1)
    assert_same_scores(get_performance(fit), get_performance(Y, fit.predicted_oob))
    assert get_performance(fit).auc != get_performance(Y, fit.predicted).auc


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
@pytest.mark.parametrize("options", [{"bootstrap": "none"}, {"sampsize": 300}])
def test_a_fit_without_oob_predictions_is_scored_in_sample(options):
    fit = irf.rfsrc("y ~ .", DATA, 5, seed=1, n_jobs=1, **options)
    assert_same_scores(get_performance(fit), get_performance(Y, fit.predicted))
    assert "in-sample" in str(get_performance(fit))


def test_a_result_without_responses_or_predictions_raises(tmp_path):
    fit = irf.imbalanced("y ~ .", DATA, 50, seed=1, n_jobs=1)
    with pytest.raises(ValueError, match="includes the response"):
        get_performance(fit.predict(DATA[["x"]]))
    fit.save(tmp_path / "fit.irf", data=False)
    with pytest.raises(ValueError, match="saved with data=False"):
        get_performance(irf.load(tmp_path / "fit.irf"))


def test_prob_scores_the_two_observed_classes_of_a_multiclass_prediction():
    data = DATA.assign(y=np.array(["a", "b", "c"])[np.arange(300) % 3])
    fit, rows = irf.rfsrc("y ~ .", data, 50, seed=1, n_jobs=1), data[data.y != "b"][1:]
    prediction = fit.predict(rows)
    assert get_performance(prediction) is None
    assert_same_scores(get_performance(prediction, rows.x), get_performance(rows.y, rows.x))


@pytest.mark.parametrize("threshold", [None, "auto"])
def test_a_user_defined_threshold_is_the_default(threshold):
    prediction = make_prediction(threshold=0.7, is_user_defined=True)
    assert get_performance(prediction, threshold=threshold).threshold == 0.7


def test_a_user_defined_threshold_keeps_its_labels_when_the_positive_class_is_the_majority():
    p = np.round(P[0] * 8) / 8
    prediction = make_prediction(~Y, p, threshold=0.25, is_user_defined=True)
    perf, flipped = get_performance(prediction), get_performance(prediction, positive=False)
    assert (perf.minority, perf.threshold) == (True, 0.25)
    assert perf.sens == flipped.spec == (p[~Y] >= 0.25).mean()


def test_auto_is_the_model_threshold_under_case_weights():
    fit = irf.imbalanced("y ~ .", DATA, 50, case_wt=np.where(Y, 1, 9), seed=1, n_jobs=1)
    for result in fit, fit.predict():
        assert get_performance(result, threshold="auto").threshold == fit.threshold < 0.2
        assert get_performance(result).threshold == 0.2
    assert get_performance(fit.predict(DATA), threshold="auto").threshold == 0.2


def test_auc_is_averaged_over_folds_and_all_metrics_over_repeats():
    perf = get_performance(make_cross_validation(), threshold=0.2)
    assert perf.auc == pytest.approx(compute_fold_mean("auc"))
    for label in ("pr.auc", "pr.auc.rand", "sens", "F1", "gmean", "brier", "logloss"):
        assert perf[label] == pytest.approx(np.mean([get_performance(Y, p)[label] for p in P]))
    assert "1 of 6 folds" in " ".join(str(perf).split())
    best = irf.get_imbalanced_optimize(make_cross_validation(), plot_it=False, exact=True)
    assert best["auc"].item() == perf.auc
    assert best["gmean"].item() > perf.gmean


def test_rows_that_were_not_predicted_are_excluded():
    perf = get_performance(make_cross_validation(np.where(np.arange(300) < 10, -1, FOLDS)))
    assert perf.brier == pytest.approx(np.square(Y - P)[:, 10:].mean())
    assert "0 majority, 10 minority" in str(perf)


def test_cross_validation_uses_the_threshold_of_each_fold_by_default():
    for threshold in (None, "auto"):
        perf = get_performance(make_cross_validation(), threshold=threshold)
        assert perf.sens == pytest.approx(LABELS[:, Y].mean())
    perf = get_performance(make_cross_validation(), threshold=0.5)
    assert perf.sens == pytest.approx((P[:, Y] > 0.5).mean())


@pytest.mark.parametrize("rows", [np.arange(0, 300, 2), np.arange(300) % 2 == 0])
def test_take_rows_subsets_every_field(rows):
    weights, groups = 1.0 + np.arange(300) % 4, np.arange(300) // 3
    full = make_cross_validation(sample_weight=weights, groups=groups, refit=object()).evaluation
    subset = full.take_rows(rows)
    assert subset.refit is None
    np.testing.assert_array_equal(subset.groups, groups[rows])
    np.testing.assert_array_equal(subset.folds, FOLDS[:, rows])
    perf = get_performance(FakeResult(subset))
    errors = np.square(Y - P).mean(axis=0)
    assert perf.brier == pytest.approx(np.average(errors[rows], weights=weights[rows]))
    expected = np.average(LABELS.mean(axis=0)[rows], weights=(weights * Y)[rows])
    assert perf.sens == pytest.approx(expected)


@pytest.mark.parametrize(("plot", "label"), [(irf.plot_roc, "auc"), (irf.plot_pr, "pr.auc")])
def test_cross_validated_curves_enclose_their_reported_area(plot, label):
    ax = plot(make_cross_validation())
    curve = ax.get_lines()[1]
    x, y = curve.get_data()
    plt.close(ax.figure)
    expected = get_performance(make_cross_validation())[label]
    assert f"{expected:.3f}" in curve.get_label()
    # The PR curve is drawn with straight lines between its points.
    assert abs(np.diff(x) @ (y[1:] + y[:-1]) / 2) == pytest.approx(expected, abs=2e-3)


def test_a_total_variance_gives_students_interval():
    def estimate_variance(score, seed):
        rows = np.arange(0, 300, 2)
        half = FoldPredictions(*(array[:, rows] for array in make_fold_predictions()))
        scores.append(pickle.loads(pickle.dumps(score))(rows, half))
        return Variance(np.full(len(scores[0]), 0.0025), df=6)

    scores, refit = [], SimpleNamespace(estimate_variance=estimate_variance)
    table = get_performance(make_cross_validation(refit=refit)).confint(B=200, seed=1)
    estimate, lower, upper = table.loc["auc"]
    assert [estimate - lower, upper - estimate] == pytest.approx([0.05 * stats.t(6).ppf(0.975)] * 2)
    brier = scores[0][list(table.index).index("brier")]
    assert brier == pytest.approx(np.square(Y - P)[:, ::2].mean())


def test_excess_scale_multiplies_only_the_variance_beyond_the_bootstraps():
    def compute_squared_width(value, scale):
        def estimate_variance(score, seed):
            return Variance(np.full(len(METRICS), value), 6, excess_scale=scale)

        result = make_cross_validation(refit=SimpleNamespace(estimate_variance=estimate_variance))
        ((estimate, _, upper),) = get_performance(result).confint("spec", B=50, seed=1).values
        return (upper - estimate) ** 2

    bootstrap = compute_squared_width(0, 1.5)
    plain, scaled = (compute_squared_width(0.0025, scale) - bootstrap for scale in (1, 1.5))
    assert plain > 0 and scaled == pytest.approx(1.5 * plain)
