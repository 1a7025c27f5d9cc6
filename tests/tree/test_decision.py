"""The kernel's copies of the error metrics must equal the public score functions."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import gmean

import imbalanced_rf as irf
from imbalanced_rf.tree import ERROR_METRICS, VOTE_SCALE, Decision, apply_decision

TOLERANCE = {"rtol": 1e-12}  # Only the order of the sums differs.


def score_random_votes(n_classes, metric, seed):
    """Return the kernel's errors, and the scored rows' classes, probabilities and predictions."""
    rng, n = np.random.default_rng(seed), 400
    prevalence = np.arange(n_classes, 0, -1) ** 2 / (np.arange(n_classes + 1) ** 2).sum()
    y = rng.choice(n_classes, n, p=prevalence).astype(np.int32)
    n_trees = rng.integers(30, size=n, dtype=np.int32)  # Rows without a vote are not scored.
    votes = rng.multinomial(n_trees, 0.8 * prevalence + 0.2 * np.eye(n_classes)[y])
    y[:10] = -1  # Nor are rows without a label.
    tie_order = np.arange(n_classes, dtype=np.int64)[::-1].copy()
    decision = Decision(n_classes - 1, 0, prevalence[-1], tie_order, prevalence, np.empty(0))
    outcome = apply_decision(votes.T * VOTE_SCALE, n_trees, decision, y, ERROR_METRICS[metric])
    is_scored = (n_trees > 0) & (y >= 0)
    proba = pd.DataFrame(votes[is_scored] / n_trees[is_scored, np.newaxis])
    np.testing.assert_array_equal(outcome.probabilities[is_scored], proba)
    return outcome.errors, y[is_scored], proba, outcome.labels[is_scored]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_classes", [2, 3, 5])
class TestErrors:
    def test_brier_equals_get_brier_error(self, n_classes, seed):
        actual, y, proba, _ = score_random_votes(n_classes, "brier", seed)
        expected = [irf.get_brier_error(y, proba), *irf.get_brier_error(y, proba, vector=True)]
        np.testing.assert_allclose(actual, expected, **TOLERANCE)

    def test_misclass_equals_get_misclass_error(self, n_classes, seed):
        actual, y, _, labels = score_random_votes(n_classes, "misclass", seed)
        by_class = irf.get_misclass_error(y, labels)
        expected = [np.average(by_class, weights=np.bincount(y)), *by_class]
        np.testing.assert_allclose(actual, expected, **TOLERANCE)

    def test_gmean_equals_geometric_mean_of_class_accuracies(self, n_classes, seed):
        actual, y, _, labels = score_random_votes(n_classes, "gmean", seed)
        by_class = irf.get_misclass_error(y, labels)
        np.testing.assert_allclose(actual, [1 - gmean(1 - by_class), *by_class], **TOLERANCE)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("metric", ["gmean", "misclass"])
def test_two_class_error_equals_get_imbalanced_performance(metric, seed):
    errors, y, proba, _ = score_random_votes(2, metric, seed)
    performance = irf.get_imbalanced_performance(y, proba, threshold=0.2)
    expected = 1 - performance.gmean if metric == "gmean" else performance.misclass
    np.testing.assert_allclose(errors[0], expected, **TOLERANCE)


@pytest.mark.parametrize("weights", [[25, 16, 9, 4, 1], [7, 5, 3], [9, 6, 3, 1]])
def test_tie_in_probability_over_cutoff_goes_to_the_rarest_class(weights):
    n_classes, cutoffs = len(weights), np.array(weights) / sum(weights)
    votes = np.random.default_rng(0).integers(1, 10, (2000, n_classes))
    tie_order, n_trees = np.argsort(weights).astype(np.int64), votes.sum(axis=1, dtype=np.int32)
    decision = Decision(n_classes - 1, 0, 0.5, tie_order, cutoffs, np.empty(0))
    proba, actual, _ = apply_decision(votes.T * VOTE_SCALE, n_trees, decision)
    exact_ratios = votes * (np.prod(weights) // weights)
    np.testing.assert_array_equal(actual, tie_order[exact_ratios[:, tie_order].argmax(axis=1)])
    np.testing.assert_array_equal(actual, irf.get_bayes_rule(proba, cutoffs))
