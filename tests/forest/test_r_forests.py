"""Forests and their importance agree with R's, within its variation over seeds."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.reference.spread import compare_means
from tests.reference.stored import COMPARISONS, SEEDED, assert_agrees_with_r, flatten_table


def summarize_fit(fit):
    performance = irf.get_imbalanced_performance(fit)
    recalls = (fit.class_oob == fit.yvar).groupby(fit.yvar, observed=True).mean()
    return {
        "leaves": np.mean(fit.leaf_count),
        "auc": performance.auc,
        "brier": performance.brier,
        "gmean": np.sqrt(recalls.prod()),
    }


def summarize_breiman_fit(fit):
    labels = fit.yvar.cat.codes.to_numpy()
    same_class = labels[:, None] == labels
    proximity = fit.proximity.to_numpy()
    return {
        "error": (fit.class_oob != fit.yvar).mean(),
        "leaves": np.mean(irf.treesize(fit)),
        "proximity_within": proximity[np.triu(same_class, 1)].mean(),
        "proximity_between": proximity[~same_class].mean(),
        **flatten_table(irf.importance(fit)),
    }


@pytest.mark.parametrize("name", SEEDED["forests"])
def test_imbalanced_forest_agrees_with_r(name):
    assert_agrees_with_r(SEEDED["forests"][name], summarize_fit)


@pytest.mark.parametrize("name", SEEDED["vimp"])
def test_vimp_agrees_with_r(name):
    assert_agrees_with_r(SEEDED["vimp"][name], lambda fit: flatten_table(fit.importance))


@pytest.mark.parametrize("name", SEEDED["breiman"])
def test_breiman_forest_agrees_with_r(name):
    assert_agrees_with_r(SEEDED["breiman"][name], summarize_breiman_fit)


@pytest.mark.parametrize("name", SEEDED["forests"])
def test_comparison_would_notice_trees_two_percent_larger(name):
    leaves = pd.DataFrame(SEEDED["forests"][name]["samples"])[["leaves"]]
    assert not compare_means(1.02 * leaves, leaves, COMPARISONS)["agrees"].item()
