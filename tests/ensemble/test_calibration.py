import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import imbalanced_rf as irf
from imbalanced_rf.ensemble._calibration import OobSample, fit_calibrators
from tests.kinds import replace_ensemble_fields


def simulate_data(n, seed, strength=2.0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n, 3)), columns=list("abc"))
    risk = expit(-1.5 * strength + strength * data["a"]) if strength else np.full(n, 0.1)
    return data.assign(y=np.where(random.random(n) < risk, "event", "none")), risk


def fit_calibrator(proba, rare, weights=None):
    scored = OobSample.from_mask(~np.isnan(proba), rare, weights)
    return fit_calibrators(proba[np.newaxis, scored.rows], scored)[0]


DATA, _ = simulate_data(2000, 0)


@pytest.mark.parametrize("options", [{"method": "brf"}, {"ratio": 0.15}])
def test_calibration_corrects_rebalanced_fits(options):
    fit = irf.imbalanced("y ~ .", DATA, 200, seed=1, **options)
    calibrated = irf.calibrate(fit)
    new, risk = simulate_data(5000, 1)
    before, after = (each.predict(new).predicted["event"] for each in (fit, calibrated))
    assert before.mean() > 1.5 * risk.mean()
    # Three standard errors of the prevalence in 2,000 rows.
    assert after.mean() == pytest.approx(risk.mean(), abs=0.022)
    assert ((after - risk) ** 2).mean() < ((before - risk) ** 2).mean() / 2
    assert calibrated.forest.oob_metrics.values["AUC"] == pytest.approx(
        fit.forest.oob_metrics.values["AUC"]
    )
    assert calibrated.threshold == (DATA["y"] == "event").mean()
    assert irf.get_imbalanced_performance(calibrated, threshold="auto").threshold == pytest.approx(
        calibrated.threshold
    )


def test_calibration_keeps_threshold_of_standard_fits():
    assert irf.calibrate(irf.imbalanced("y ~ .", DATA, 50, "standard", seed=1)).threshold == 0.5
    fit = irf.random_forest("y ~ .", DATA, 50, cutoff=[0.2, 0.8], seed=1)
    assert irf.calibrate(fit).threshold == 0.2


@pytest.mark.parametrize("weighted", [False, True])
def test_calibrator_maximises_likelihood(weighted):
    random = np.random.default_rng(0)
    proba = random.beta(0.4, 3, 3000)
    rare = random.random(3000) < proba**1.5
    weights = random.uniform(0.1, 1 + 20 * proba) if weighted else np.ones(3000)
    calibrator = fit_calibrator(proba, rare, weights if weighted else None)
    x = calibrator._replace(intercept=0, slope=1).compute_log_odds(proba)
    smoothing = weights[rare].mean() / 2
    targets = np.where(rare, 1 - 0.5 / rare.sum(), smoothing / weights[~rare].sum())

    def compute_loss(line):
        log_odds = line[0] + line[1] * x
        return weights @ (np.logaddexp(0, log_odds) - targets * log_odds)

    # Pooling rows into 2,048 bins moves the line by about the square of a bin's width.
    np.testing.assert_allclose(calibrator[:2], minimize(compute_loss, [0, 1]).x, atol=1e-4)


def test_batched_calibrators_equal_single_fits():
    random = np.random.default_rng(0)
    rare, noise = np.arange(300) < 40, random.random(300)
    proba = np.array([noise, (noise + rare) / 2, (noise + 9 * rare) / 10, np.full(300, 0.2)])
    together = fit_calibrators(proba, OobSample.from_mask(np.ones(300, bool), rare, None))
    # Newton's method stops at steps of 1e-7.
    np.testing.assert_allclose(together, [fit_calibrator(each, rare) for each in proba], atol=1e-6)


@pytest.mark.parametrize("method", ["rfq", "brf"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ a", {"nodesize": 2000}), ("y ~ a", {"nodedepth": 0}), ("y ~ k", {})],
)
def test_forest_without_splits_predicts_prevalence(method, formula, options):
    data = DATA.assign(k=1.0)
    fit = irf.calibrate(irf.imbalanced(formula, data, 60, method, seed=1, **options))
    assert fit.forest.oob_metrics.values["AUC"] == 0.5
    np.testing.assert_allclose(fit.predicted_oob["event"], (data["y"] == "event").mean())
    assert (fit.class_oob == "none").all() and (fit.predict(data).class_ == "none").all()


@pytest.mark.parametrize("samptype", ["swor", "swr"])
@pytest.mark.parametrize("tuned", [False, True])
def test_weights_restore_the_population_from_a_sample_of_controls(samptype, tuned):
    population, _ = simulate_data(6000, 2)
    event = population["y"] == "event"
    sample = population[event | (population.index % 4 == 0)]
    options = {"case_wt": np.where(sample["y"] == "event", 1, 4), "samptype": samptype, "seed": 1}
    if tuned:
        fit = irf.tune("y ~ .", sample, 150, mtry=2, **options).rf
    else:
        fit = irf.calibrate(irf.imbalanced("y ~ .", sample, 150, **options))
    new, risk = simulate_data(5000, 3)
    actual = fit.predict(new)
    assert fit.threshold == pytest.approx(
        np.average(sample["y"] == "event", weights=options["case_wt"])
    )
    # Three standard errors of the prevalence in 6,000 rows and of the mean risk in 5,000.
    assert actual.predicted["event"].mean() == pytest.approx(risk.mean(), abs=0.016)
    # The true risks, cut at the prevalence, find 80% of each class.
    assert (actual.class_ == new["y"]).groupby(new["y"]).mean().min() > 0.7


def test_error_names_class_without_oob_rows():
    weights = np.where(DATA["y"] == "event", 1e9, 1)
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        fit = irf.imbalanced("y ~ .", DATA, 20, case_wt=weights, seed=1)
    with pytest.raises(ValueError, match=r'event=0.*samptype="swr"'):
        irf.calibrate(fit)


def test_unscored_rows_do_not_shift_the_prevalence():
    rare = np.arange(1000) < 100
    proba = np.where(np.arange(1000) < 200, 0.5, np.nan)
    assert expit(fit_calibrator(proba, rare).compute_log_odds(0.5)) == pytest.approx(0.1)


def test_calibrate_is_idempotent():
    fit = irf.imbalanced("y ~ .", DATA, 50, "brf", importance=True, block_size=25, seed=1)
    once = irf.calibrate(fit)
    twice = irf.calibrate(once)
    assert fit.calibration is None and once.calibration == twice.calibration
    assert once.importance.equals(irf.vimp(once, importance="permute", block_size=25).importance)
    assert once.importance.equals(twice.importance) and not once.importance.equals(fit.importance)


def test_calibration_adds_no_optimistic_bias_on_noise():
    scores = []
    for seed in range(20):
        fit = irf.imbalanced("y ~ .", simulate_data(100, seed, 0)[0], 100, nodesize=20, seed=seed)
        calibrated = irf.calibrate(fit)
        assert calibrated.calibration[1] > 0
        assert calibrated.forest.oob_metrics.values["AUC"] == pytest.approx(
            fit.forest.oob_metrics.values["AUC"]
        )
        scores.append(calibrated.forest.oob_metrics.values["G-mean"])
    assert np.mean(scores) < 0.5


@pytest.mark.parametrize("n_events", [1, 2, 30])
def test_calibrator_is_finite_under_separation(n_events):
    event = np.arange(100) < n_events
    fit = irf.calibrate(
        irf.imbalanced("y ~ x", pd.DataFrame({"x": event * 1.0, "y": event}), seed=1)
    )
    risks = fit.predicted[True]
    assert ((risks > 1e-4) & (risks < 0.999)).all()
    assert fit.predicted_oob[True].mean() == pytest.approx(n_events / 100, rel=1e-4)
    if n_events > 1:
        assert (fit.class_ == event).all()


def test_calibrate_unsupported_fit_raises():
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        all_majority = irf.imbalanced("y ~ .", DATA, 20, ratio=1)
    three = DATA.assign(y=pd.Categorical(np.arange(len(DATA)) % 3))
    invalid = {
        "none=0": all_majority,
        "event=0, none=0": irf.imbalanced("y ~ .", DATA, 2, bootstrap="none"),
        "has 3": irf.rfsrc("factor(y) ~ .", three, 50),
        "unsupervised": irf.random_forest("~ a + b", DATA[:50], 5),
        "data=False": replace_ensemble_fields(all_majority, training=None, votes=None),
    }
    for message, fit in invalid.items():
        with pytest.raises(ValueError, match=message):
            irf.calibrate(fit)
