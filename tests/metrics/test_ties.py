"""Out-of-bag ranking in which rows that no tree separates count as ties."""

from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf import get_imbalanced_performance as get_performance
from imbalanced_rf.ensemble._oob_metrics import UNTIED_AUC
from imbalanced_rf.metrics._ranking import Ranking
from imbalanced_rf.metrics._ties import TiedScores
from tests.kinds import fit_kind

RNG = np.random.default_rng(0)
Y = np.arange(600) < 60
BINARY = pd.DataFrame({"b": RNG.random(600) < np.where(Y, 0.56, 0.3), "y": Y})
WEIGHTS = RNG.uniform(0.2, 3, 600)


def compute_pairwise_auc(y, scores, codes, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    signs = np.sign(scores[y, None] - scores[~y]) * (codes[y, None] != codes[~y])
    return (np.average(signs, weights=np.outer(weights[y], weights[~y])) + 1) / 2


def simulate_noise(n, n_levels, seed):
    rng = np.random.default_rng(seed)
    levels = np.char.add("L", rng.integers(n_levels, size=n).astype(str))
    return {"y": rng.random(n) < 0.2, "x": levels, "z": rng.normal(size=n)}


def test_bootstrap_samples_equal_brute_force():
    rng = np.random.default_rng(1)
    scores, codes = rng.random(600).round(1), rng.integers(300, size=600) % np.tile([3, 300], 300)
    counts = rng.poisson(size=(3, 600))
    samples = TiedScores.from_scores(Y, scores, codes, WEIGHTS, np.arange(600)).resample(counts)
    expected = [compute_pairwise_auc(Y, scores, codes, row * WEIGHTS) for row in counts]
    assert samples.ranking.compute_auc() == pytest.approx(expected)


@pytest.mark.parametrize("is_tied", [False, True])
def test_pr_auc_is_unchanged_by_ties_that_the_scores_already_have(is_tied):
    levels = np.random.default_rng(2).integers(9, size=600) + Y
    codes = levels if is_tied else np.arange(600)
    actual = TiedScores.from_scores(Y, levels / 10, codes, WEIGHTS).ranking.compute_pr_auc()
    assert actual == pytest.approx(Ranking.from_scores(Y, levels / 10, WEIGHTS).compute_pr_auc())


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_one_binary_predictor_scores_as_the_predictor_itself(weights):
    fit = irf.imbalanced("y ~ .", BINARY, 300, seed=1)
    expected = get_performance(Y, 1.0 * BINARY.b, weights=weights)
    for result in fit, fit.predict():
        actual = get_performance(result, weights=weights)
        assert list(actual[["auc", "pr.auc"]]) == pytest.approx(list(expected[["auc", "pr.auc"]]))
    for plot, label in (irf.plot_roc, "auc"), (irf.plot_pr, "pr.auc"):
        ax = plot(fit, weights=weights)
        x, y = ax.get_lines()[1].get_data()
        plt.close(ax.figure)
        assert abs(np.diff(x) @ (y[1:] + y[:-1]) / 2) == pytest.approx(expected[label], abs=1e-3)
    actual, expected = (each.confint("auc", B=500, seed=1) for each in (actual, expected))
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_printouts_give_the_tied_auc_and_rs(tmp_path):
    fit = irf.imbalanced("y ~ .", BINARY, 300, seed=1)
    fit.save(tmp_path / "fit.irf", data=False)
    tuned = irf.tune("y ~ .", BINARY, 300, seed=1)
    expected = irf.get_auc(Y, 1.0 * BINARY.b)
    assert tuned.results["auc"][0] == pytest.approx(expected)
    loaded = irf.load(tmp_path / "fit.irf")
    for result, model in (fit, fit), (loaded, fit), (get_performance(fit), fit), (tuned, tuned.rf):
        untied = get_performance(model, prob=model.predicted_oob).auc
        assert untied < 0.45
        assert f"{expected:.4f}" in repr(result) and f"{untied:.4f}" in repr(result)


def test_incomplete_rows_tie_with_each_other():
    data = BINARY.assign(b=BINARY.b.astype(float).mask(np.arange(600) % 3 == 0))
    fit = irf.imbalanced("y ~ .", data, 300, na_action="na.impute", seed=1)
    scores, codes = fit.predicted_oob[True].to_numpy(), data.b.fillna(2).to_numpy()
    assert get_performance(fit).auc == pytest.approx(compute_pairwise_auc(Y, scores, codes))


@pytest.mark.parametrize(("formula", "depth"), [("y ~ x", None), ("y ~ z", 0)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_weighted_printout_equals_brute_force(formula, depth, n_classes):
    y = np.minimum(np.arange(600) % 5, n_classes - 1)
    data = simulate_noise(600, 3, 0) | {"y": pd.Categorical(y)}
    options = {"case_wt": WEIGHTS, "samptype": "swr", "membership": True, "nodedepth": depth}
    fit = irf.rfsrc(formula, data, 200, seed=1, **options)
    codes = np.unique(fit.membership, axis=0, return_inverse=True)[1].ravel()
    proba, areas = fit.predicted_oob.to_numpy(), []
    for k, j in permutations(range(n_classes), 2):
        rows = np.isin(y, (k, j))
        areas.append(compute_pairwise_auc(y[rows] == k, proba[rows, k], codes[rows], WEIGHTS[rows]))
    values = fit.forest.oob_metrics.values
    assert values["AUC"] == pytest.approx(np.mean(areas))
    assert values[UNTIED_AUC] == pytest.approx(irf.get_auc(y, proba, weights=WEIGHTS))


def test_tied_auc_is_not_optimistic_on_noise():
    fits = [irf.imbalanced("y ~ x", simulate_noise(500, 15, k), 60, seed=k) for k in range(20)]
    assert sum(UNTIED_AUC in fit.forest.oob_metrics.values for fit in fits) > 10
    # This is three standard errors. The mean probability of each level would give about 0.61.
    assert np.mean([get_performance(fit).auc for fit in fits]) < 0.53


def test_few_ties_leave_rs_auc():
    assert fit_kind("rfq").forest.tie_codes is None
    fit = irf.imbalanced("y ~ x", simulate_noise(600, 40, 0), 60, seed=1)
    assert fit.forest.tie_codes is not None and " ties" not in repr(fit)
    assert get_performance(fit).auc == get_performance(fit, fit.predicted_oob).auc


def test_intervals_cover_if_a_groups_risk_is_at_the_threshold():
    # 31 and 29 events in 300 rows: without its own label, every event falls below 0.102.
    data = pd.DataFrame({"b": np.arange(600) % 2 == 0, "y": Y})
    data.loc[[1, 100], "b"] = True, False
    fit = irf.imbalanced("y ~ .", data, 1000, seed=1)
    table = get_performance(fit, threshold=0.102).confint(["sens", "auc"], B=300, seed=1)
    assert table.loc["sens", "estimate"] < 0.1
    # The predictor is noise, and the model flags half of all new rows.
    assert ((table["lower"] < 0.5) & (table["upper"] > 0.5)).all()
