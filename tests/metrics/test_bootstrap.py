"""Bootstrap intervals. benchmarks/interval_coverage.py measures their coverage."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imbalanced_rf as irf
from imbalanced_rf import get_imbalanced_performance as get_performance
from imbalanced_rf import set_seed
from imbalanced_rf.metrics._evaluation import OUT_OF_BAG
from imbalanced_rf.metrics._registry import METRICS
from imbalanced_rf.metrics._scorer import DecisionThreshold
from tests.metrics.fake_results import make_prediction

Y = np.arange(400) < 100
P = stats.norm.cdf(np.random.default_rng(0).normal(size=400) + Y - 0.5)


def test_draw_counts_equal_repeated_rows():
    draw_counts = np.random.default_rng(1).poisson(size=(3, 400))
    ranked = make_prediction(Y, P.round(1), positive_class=1).evaluation.rank_scores(np.arange(400))
    for row, values in zip(
        draw_counts,
        ranked.resample(draw_counts).compute_metrics(DecisionThreshold(0.4)).T,
        strict=True,
    ):
        perf = get_performance(Y.repeat(row), P.round(1).repeat(row), 0.4)
        np.testing.assert_allclose(values, perf[list(METRICS)])


def test_every_interval_contains_its_estimate():
    perf = get_performance(Y, P, robust=True)
    table = perf.confint(seed=1)
    assert list(table.index) == [label for label in list(perf)[4:] if label != "pr.auc.rand"]
    assert list(table["estimate"]) == list(perf[table.index])
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    narrow = perf.confint(level=0.5, seed=1)
    assert ((narrow["lower"] > table["lower"]) & (narrow["upper"] < table["upper"])).all()
    assert perf.confint("pr_auc", seed=1).equals(table.loc[["pr.auc"]])


def test_intervals_agree_with_scipys_bca_and_with_jeffreys():
    def compute_auc(positive, negative, axis):
        return stats.mannwhitneyu(positive, negative, axis=axis).statistic / (100 * 300)

    perf = get_performance(Y, P, 0.5)
    bounds = perf.confint(B=5000, seed=1)[["lower", "upper"]]
    bca = stats.bootstrap((P[Y], P[~Y]), compute_auc, n_resamples=5000, random_state=1)
    # A tail quantile of 5000 samples is off by about 0.05 standard errors on each side, and our
    # small-sample widening adds 0.03: a quarter of a standard error allows for both.
    error = bca.standard_error
    np.testing.assert_allclose(bounds.loc["auc"], bca.confidence_interval, atol=error / 4)
    posterior = stats.beta(100 * perf.sens + 0.5, 100 * (1 - perf.sens) + 0.5)
    np.testing.assert_allclose(
        bounds.loc["sens"], posterior.interval(0.95), atol=posterior.std() / 4
    )


def test_default_interval_includes_prevalence_variance():
    # A constant risk of 0.1 has a Brier score of 0.01 + 0.8 x the prevalence.
    perf = get_performance(Y, np.full(400, 0.1))
    fixed, cohort = (perf.confint("brier", seed=1, stratified=s).iloc[0] for s in (True, None))
    prevalences = stats.binomtest(100, 400).proportion_ci(method="wilson")
    # The bootstrap moves in steps of one event, or 0.002. Three allow for its 2,000 samples.
    assert list(cohort[1:]) == pytest.approx(
        [0.01 + 0.8 * prevalence for prevalence in prevalences], abs=0.006
    )
    assert fixed.estimate == cohort.estimate and fixed.upper - fixed.lower < 0.01


@pytest.mark.parametrize("get_scores", [get_performance, irf.get_calibration])
def test_prevalence_is_fixed_by_default_only_if_calibrate_was_given_one(get_scores):
    fit = irf.imbalanced("y ~ .", make_noise_data(np.random.default_rng(0)), 30, seed=1)
    for model, expected in (fit, False), (irf.calibrate(fit, prevalence=0.02), True):
        scores = get_scores(model.predict())
        default, same, other = (
            scores.confint(B=50, seed=1, stratified=s) for s in (None, expected, not expected)
        )
        assert default.equals(same) and not default.equals(other)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_cross_validated_interval_includes_prevalence_variance(n_classes):
    # Unsplit trees predict the class frequencies, so only their variance changes the Brier score.
    y = np.repeat(["a", "b", "c"][:n_classes], [540, 60, 30][:n_classes])
    fit = irf.rfsrc("y ~ x", {"y": y, "x": np.arange(len(y)) % 7}, 20, nodedepth=0, seed=1)
    validation = irf.cross_validate(fit, seed=1)
    losses = np.square(pd.get_dummies(y) - validation.predicted).mean(axis=1)
    expected = 2 * 1.96 * losses.std() / np.sqrt(len(y))
    default, fixed = (
        get_widths(validation.confint("brier", stratified=s)).item() for s in (None, True)
    )
    assert default == pytest.approx(expected, rel=0.15) and fixed < expected / 4


def test_cross_validated_pr_auc_on_noise_is_near_the_prevalence():
    rng, y, values = np.random.default_rng(0), np.arange(500) < 20, []
    for seed in range(40):
        data = pd.DataFrame(rng.normal(size=(500, 4))).add_prefix("x").assign(y=y)
        fit = irf.imbalanced("y ~ .", data, 30, seed=seed, n_jobs=1)
        values.append(irf.cross_validate(fit, 10, seed=seed).performance.pr_auc)
    # The standard error is 0.003. Averaging the folds instead gives over 0.06.
    assert np.mean(values) == pytest.approx(0.04, abs=0.012)


def test_sensitivity_of_one_has_a_nonzero_width():
    sens = get_performance(Y[80:], np.where(Y, 0.9, P)[80:]).confint(seed=1).loc["sens"]
    assert sens["lower"] < 0.95
    assert sens["estimate"] == sens["upper"] == 1


def test_perfect_separation_gives_nonzero_widths():
    small_sample, large_sample = (
        get_performance(y, 1.0 * y).confint(B=200, seed=1) for y in (Y[80:], Y)
    )
    assert (
        small_sample["upper"] - small_sample["lower"]
        > large_sample["upper"] - large_sample["lower"]
    ).all()
    assert (large_sample["lower"] < large_sample["upper"]).all()
    assert small_sample.loc["auc", "lower"] == pytest.approx(
        1 - stats.beta(0.5, 20.5).ppf(0.975) / 2
    )


def test_memory_does_not_grow_with_the_samples():
    perf, peaks = get_performance(Y.repeat(50), P.repeat(50)), []
    for n_samples in (2, 20, 200):  # The first call includes the imports.
        tracemalloc.start()
        perf.confint(B=n_samples, seed=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Keeping each sample's 20,000 counts would take 29 MB more.
    assert peaks[2] < peaks[1] + 1e6


def make_noise_data(rng, events=20):
    y = np.arange(10 * events) < events
    return pd.DataFrame(rng.normal(size=(len(y), 4))).add_prefix("x").assign(y=y)


def get_widths(table):
    return table["upper"] - table["lower"]


def test_oob_interval_width_matches_the_empirical_error():
    rng, widened, fixed = np.random.default_rng(0), [], []
    fits = [
        irf.imbalanced("y ~ .", make_noise_data(rng), 200, seed=seed, n_jobs=1)
        for seed in range(250)
    ]
    for seed, fit in enumerate(fits[:20]):
        widened.append(get_widths(get_performance(fit).confint("auc", B=300, seed=seed)))
        fixed.append(
            get_widths(get_performance(fit, fit.predicted_oob).confint("auc", B=300, seed=seed))
        )
    # Without signal the true AUC is 0.5. 250 studies give the needed width to within 5%.
    required_width = (
        2 * 1.96 * np.sqrt(np.mean([(get_performance(fit).auc - 0.5) ** 2 for fit in fits]))
    )
    assert np.mean(fixed) / required_width < 0.9 < np.mean(widened) / required_width < 1.25


def test_only_oob_predictions_are_widened():
    data = make_noise_data(np.random.default_rng(1))
    fit = irf.imbalanced("y ~ .", data[::2], 100, seed=1)
    table = get_performance(fit).confint(B=200, seed=1)
    assert get_performance(fit.predict()).confint(B=200, seed=1).equals(table)
    assert (table["lower"] >= 0).all()
    assert (table["upper"].drop(["logloss", "brier.norm"]) <= 1).all()
    prediction = fit.predict(data[1::2])
    baseline = get_performance(prediction.yvar, prediction.predicted).confint(B=200, seed=1)
    assert get_performance(prediction).confint(B=200, seed=1).equals(baseline)


def test_variance_is_doubled_if_positives_are_too_few_for_half_samples():
    fit = irf.imbalanced("y ~ .", make_noise_data(np.random.default_rng(2))[17:], 100, seed=1)
    widened, fixed = (
        get_performance(fit, prob).confint("spec", seed=1) for prob in (None, fit.predicted_oob)
    )
    # The bias extends one side further.
    ratios = [
        (widened[k] - fixed.estimate) / (fixed[k] - fixed.estimate) for k in ("lower", "upper")
    ]
    assert np.min(ratios) == pytest.approx(np.sqrt(2))


def test_in_sample_scores_are_labelled_and_have_no_interval():
    perf = get_performance(
        irf.rfsrc("y ~ .", make_noise_data(np.random.default_rng(3)), 5, bootstrap="none")
    )
    assert "in-sample" in str(perf)
    with pytest.raises(ValueError, match="no row is out of bag"):
        perf.confint()


def test_seed_makes_intervals_reproducible():
    perf = get_performance(Y, P)
    assert perf.confint(B=50, seed=-3).equals(perf.confint(B=50, seed=-3))
    assert not perf.confint(B=50).equals(perf.confint(B=50))
    repeats = []
    for _ in range(2):
        set_seed(4)
        repeats.append(perf.confint(B=50))
    set_seed(None)
    assert repeats[0].equals(repeats[1])


def test_repeated_rows_in_a_group_do_not_narrow_intervals():
    y, p, groups = Y.repeat(4), P.repeat(4), np.arange(400).repeat(4)
    # So few samples are drawn in one batch, and hence from the same random numbers.
    single = get_performance(Y, P, groups=np.arange(400)).confint(B=15, seed=1)
    grouped = get_performance(y, p, groups=groups.astype(str)).confint(B=15, seed=1)
    pd.testing.assert_frame_equal(grouped, single)
    fit = make_prediction(y, p, 0.25, source=OUT_OF_BAG, groups=groups)
    assert get_performance(fit).confint(B=15, seed=1).equals(grouped)


def test_groups_may_contain_both_classes():
    table = get_performance(Y, P, groups=np.arange(400) % 20).confint(B=200, seed=1)
    assert (table["lower"] < table["upper"]).all()


def test_an_undefined_metric_has_no_interval():
    assert get_performance(Y, P, 1).confint("prec", B=50).isna().all(axis=None)


@pytest.mark.parametrize("options", [{"level": 95}, {"B": 1}, {"parm": "iratio"}, {"seed": "a"}])
def test_invalid_options_raise(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        get_performance(Y, P).confint(**options)


def test_too_few_rows_and_invalid_groups_raise():
    with pytest.raises(ValueError, match="two scored rows"):
        get_performance(Y[99:], P[99:]).confint()
    with pytest.raises(ValueError, match="two scored subjects"):
        get_performance(Y, P, groups=Y).confint()
    with pytest.raises(ValueError, match="groups has 3 rows"):
        get_performance(Y, P, groups=[1, 2, 3])
    with pytest.raises(ValueError, match="groups has missing"):
        get_performance(Y, P, groups=[None, *range(399)])
