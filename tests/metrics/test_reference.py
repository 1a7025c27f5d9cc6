"""Scores against randomForestSRC's, stored by reference/scores.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf

STORED = json.loads((Path(__file__).parents[1] / "reference" / "scores.json").read_text())
parametrize_binary_cases = pytest.mark.parametrize(
    "case", STORED["two"].values(), ids=STORED["two"]
)
ALL_CASES = STORED["two"] | STORED["many"]


def assert_close(actual, expected):
    # R's values are stored to 15 digits.
    np.testing.assert_allclose(np.asarray(actual, dtype=float), expected, rtol=0, atol=1e-9)


def assert_same_values(actual, expected):
    assert list(actual.keys()) == list(expected)
    assert_close([actual[label] for label in expected], list(expected.values()))


def assert_same_confusion(table, expected):
    # R rounds class.error to four decimals.
    assert_close(table.round(4), expected)


def read_inputs(case):
    y = pd.Categorical(case["y"], categories=case["levels"])
    if "weights" in case:
        weights = np.array(case["weights"])
        return y, weights / weights.sum(axis=1, keepdims=True)
    p = np.array(case["p"])
    return y, pd.DataFrame({"common": 1 - p, "rare": p})


@pytest.mark.parametrize("case", ALL_CASES.values(), ids=ALL_CASES)
def test_single_scores(case):
    y, prob = read_inputs(case)
    assert_close(irf.get_auc(y, prob), case["auc"])
    assert_close(irf.get_logloss(y, prob), case["logloss"])
    assert_close(irf.get_brier_error(y, prob), case["brier_norm"])
    assert_close(irf.get_brier_error(y, prob, False), case["brier"])
    assert_close(irf.get_brier_error(y, prob, vector=True), case["brier_terms"])
    assert_same_confusion(irf.get_confusion(y, prob), case["confusion"])


@parametrize_binary_cases
def test_two_class_scores(case):
    y, prob = read_inputs(case)
    assert_close(irf.get_rfq_threshold(y), case["rfq"])
    assert_close(irf.get_pr_auc(y, prob), case["pr_auc"])
    assert_close(irf.get_pr_auc(y, case["p"]), case["pr_auc"])


def test_pr_curve():
    case = STORED["two"]["tied_minority_first"]
    assert_close(irf.get_pr_curve(*read_inputs(case)), case["pr_curve"])


@parametrize_binary_cases
def test_performance(case):
    for stored in case["summaries"]:
        perf = irf.get_imbalanced_performance(
            *read_inputs(case), stored["threshold"], confusion=True, robust=stored["robust"]
        )
        assert_same_values(perf, stored["values"])
        assert_same_values(perf.rand.metrics, stored["rand"])
        assert_same_confusion(perf.confusion, stored["confusion"])
        assert_close(perf.rand.confusion_expected, stored["expected"])


@parametrize_binary_cases
def test_optimizer_row(case):
    for stored in case["optima"]:
        best = irf.get_imbalanced_optimize(
            *read_inputs(case), measure=stored["measure"], ngrid=stored["ngrid"], plot_it=False
        )
        assert list(best.index) == [stored["row"]]
        assert_same_values(best.iloc[0], stored["values"])
