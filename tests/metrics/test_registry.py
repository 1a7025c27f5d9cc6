"""Every function that reports a metric gives the same value, with and without weights."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf import get_imbalanced_performance as get_performance
from imbalanced_rf.metrics._registry import SUMMARY, get_table_metrics

RNG = np.random.default_rng(0)
P = (RNG.random(200) ** 3).round(2)
Y = np.where(RNG.random(200) < 0.1 + 0.7 * P, "ill", "well")
WEIGHTS = RNG.integers(0, 5, 200)
DATA = pd.DataFrame({"x": P, "z": RNG.normal(size=200), "y": Y})


@pytest.mark.parametrize("minority", ["ill", "zz"])
def test_oob_metrics_agree_with_the_performance_summary(minority):
    fit = irf.imbalanced("y ~ .", DATA.replace("ill", minority), 30, seed=1, n_jobs=1)
    perf = get_performance(fit, threshold=fit.threshold)
    for metric in get_table_metrics(SUMMARY):
        assert fit.forest.oob_metrics.get_metric(metric.label) == pytest.approx(perf[metric.label])


@pytest.mark.parametrize(
    ("perf_type", "classes"),
    [("gmean", 2), ("brier", 2), ("misclass", 2), ("brier", 3), ("misclass", 3)],
)
def test_kernel_error_equals_the_registry_metric(perf_type, classes):
    data = DATA.assign(y=np.where((DATA.z > 1) & (classes == 3), "other", Y))
    fit = irf.rfsrc("y ~ .", data, ntree=30, perf_type=perf_type, seed=1, n_jobs=1)
    value = fit.forest.oob_metrics.get_metric("brier.norm" if perf_type == "brier" else perf_type)
    expected = 1 - value if perf_type == "gmean" else value
    assert fit.err_rate["all"].iloc[-1] == pytest.approx(expected, rel=1e-12)


def make_proba_frame(p):
    return pd.DataFrame({"ill": p, "well": 1 - p})


SCORES = {
    "summary": lambda y, p, **k: pd.Series(get_performance(y, p, robust=True, **k)),
    "table": lambda y, p, **k: get_performance(y, p, confusion=True, **k).confusion,
    "reference": lambda y, p, **k: get_performance(y, p, **k).rand.metrics,
    "optimum": lambda y, p, **k: irf.get_imbalanced_optimize(y, p, plot_it=False, exact=True, **k),
    "auc": irf.get_auc,
    "brier": irf.get_brier_error,
    "terms": lambda y, p, **k: irf.get_brier_error(y, p, vector=True, **k),
    "logloss": irf.get_logloss,
    "pr_auc": irf.get_pr_auc,
    "pr_curve": irf.get_pr_curve,
    "confusion": lambda y, p, **k: irf.get_confusion(y, p[:, None], **k),
    "labels": lambda y, p, **k: irf.get_confusion(y, np.where(p > 0.3, "ill", "well"), **k),
    "rfq": lambda y, p, **k: irf.get_rfq_threshold(y, **k),
}


@pytest.mark.parametrize("name", SCORES)
def test_integer_weights_equal_repeated_rows(name):
    copied = SCORES[name](Y.repeat(WEIGHTS), P.repeat(WEIGHTS))
    np.testing.assert_allclose(SCORES[name](Y, P, weights=WEIGHTS), copied, rtol=1e-9)
    assert not np.array_equal(SCORES[name](Y, P), copied)


@pytest.mark.parametrize("name", ["auc", "brier", "logloss", "pr_auc", "reference", "rfq"])
def test_the_scale_of_the_weights_changes_no_rate(name):
    np.testing.assert_allclose(
        SCORES[name](Y, P, weights=WEIGHTS / 1e4), SCORES[name](Y, P, weights=WEIGHTS)
    )


@pytest.mark.parametrize("scale", [1e-4, 1e9])
def test_pr_curve_keeps_its_area_and_a_bounded_size_at_any_weight_scale(scale):
    recall, precision, _ = irf.get_pr_curve(Y, P, weights=WEIGHTS * scale).to_numpy().T
    area = -np.diff(recall) @ (precision[1:] + precision[:-1]) / 2
    assert area == pytest.approx(irf.get_pr_auc(Y, P, weights=WEIGHTS).model, abs=1e-3)
    assert len(recall) < 101_000


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": WEIGHTS - 1}, "none negative"),
        ({"weights": WEIGHTS[1:]}, "weights has 199 rows"),
        ({"weights": np.ones((200, 2))}, "weights must be a vector"),
        ({"positive": "il"}, "positive must be one of"),
    ],
)
def test_invalid_weights_and_positive_raise(name, options, message):
    with pytest.raises(ValueError, match=message):
        SCORES[name](Y, P, **options)


def test_the_positive_class_may_be_the_majority():
    rows = (Y == "ill") | (np.arange(200) < 30)
    y, p = Y[rows], P[rows]
    perf = get_performance(y, p, 0.3, positive="ill")
    assert perf.minority == "ill"
    assert perf.sens == (p[y == "ill"] >= 0.3).mean()
    assert "Positive class" in str(perf)
    assert irf.get_rfq_threshold(y, positive="ill") == (y == "ill").mean() > 0.5
    assert irf.get_pr_auc(y, p, positive="ill") == irf.get_pr_auc(y == "ill", p)
    for score in irf.get_auc, irf.get_brier_error, irf.get_logloss:
        assert score(y, p, positive="ill") == score(y, make_proba_frame(p)) != score(y, p)


def test_multiclass_scores_accept_weights_but_not_positive():
    y, prob = np.arange(200) % 3, RNG.dirichlet([1, 1, 1], 200)
    for score in irf.get_auc, irf.get_brier_error, irf.get_logloss, irf.get_confusion:
        np.testing.assert_allclose(
            score(y, prob, weights=WEIGHTS), score(y.repeat(WEIGHTS), prob.repeat(WEIGHTS, 0))
        )
        with pytest.raises(ValueError, match="positive needs two classes"):
            score(y, prob, positive=1)


def test_printout_shows_the_model_threshold_and_the_constant_baseline():
    # Large leaves give no probability of 0, whose row the log loss would leave out.
    fit = irf.imbalanced("y ~ .", DATA, 30, method="standard", nodesize=30, seed=1, n_jobs=1)
    at_half, q = get_performance(fit, threshold=0.5), (Y == "ill").mean()
    text = " ".join(str(get_performance(fit)).split())
    assert f"Fit's own threshold: 0.5 At that threshold: sens {at_half.sens:.4f}" in text
    constant = get_performance(Y, np.full(200, q))
    assert f"prevalence would score: brier {q * (1 - q):.4f}," in text
    assert f"logloss {constant.logloss:.4f}." in text
    assert "own" not in str(at_half) + str(get_performance(fit, threshold="auto"))
