"""Minimal depths, compared with R on imported trees and with a traversal of native trees."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import imbalanced_rf as irf
from tests.reference.r_fits import ANSWERS, ROWS, read_fit, to_floats


@pytest.mark.parametrize("case", ANSWERS["subtrees"], ids=lambda c: f"{c['fit']}-{c['options']}")
def test_components_match_r(case):
    options = {name.replace(".", "_"): value for name, value in dict(case["options"]).items()}
    result = irf.max_subtree(read_fit(case["fit"]), **options)
    for name, expected in case["result"].items():
        actual = getattr(result, name.replace(".", "_"))
        if name.startswith("topvars"):
            assert actual == np.ravel(expected).tolist()
            continue
        if name == "nodes.at.depth":
            actual = actual.reindex(range(1, 21))
        assert_allclose(actual, to_floats(expected), rtol=0, atol=1e-9, err_msg=name)


def test_interactions_match_r_sub_order_sorted_by_depth():
    case = ANSWERS["subtrees"][0]
    fit = read_fit(case["fit"])
    expected = pd.DataFrame(case["result"]["sub.order"], fit.xvar_names, fit.xvar_names)
    ranked = pd.Series(np.diag(expected), expected.index).sort_values().index.tolist()
    for options, names in [
        ({}, ranked),
        ({"nvar": 3}, ranked[:3]),
        ({"xvar_names": ranked[:1:-1], "nvar": 2}, ranked[2:4]),
    ]:
        actual = irf.find_interaction(fit, method="maxsubtree", **options)
        pd.testing.assert_frame_equal(actual, expected.loc[names, names], rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match="leave out newdata"):
        irf.find_interaction(fit, newdata=ROWS, method="maxsubtree")


def test_depths_match_get_tree():
    fit = irf.random_forest("status ~ .", irf.load_breast(), ntree=40, seed=1)
    result = irf.max_subtree(fit, max_order=0).order
    for tree in 1, 17, 40:
        nodes, depths = irf.get_tree(fit, tree), {1: 0}
        for node, left in nodes["left daughter"].items():
            depths |= {left: depths[node] + 1, left + 1: depths[node] + 1} if left else {}
        depth = pd.Series(depths)
        min_depths = depth.groupby(nodes["split var"]).min().reindex(range(1, 33))
        assert result[tree].tolist() == min_depths.fillna(depth.max()).tolist()


def test_single_predictor_and_unsplit_trees():
    result = irf.max_subtree(irf.rfsrc("y ~ x", ROWS, ntree=30, seed=1), sub_order=True)
    assert (result.threshold, result.topvars, result.sub_order.size) == (0, ["x"], 1)
    with pytest.raises(ValueError, match="No tree has a split"):
        irf.max_subtree(irf.rfsrc("y ~ x", ROWS, ntree=30, nodedepth=0, seed=1))


@pytest.mark.parametrize("max_order", [0, 1, 2])
def test_summary_and_plot_rank_predictors(max_order):
    result = irf.max_subtree(read_fit("rfq"), max_order)
    ranked = irf.max_subtree(read_fit("rfq")).order[1].sort_values().index.tolist()
    rows = [line.split() for line in repr(result).splitlines()]
    rows = [row for row in rows if row and row[0] in ranked]
    assert [row[0] for row in rows] == ranked
    assert f"(topvars): {len(result.topvars)} of" in " ".join(repr(result).split())
    ax = result.plot(n_var=4)
    assert [label.get_text() for label in ax.get_yticklabels()] == ranked[:4]
    assert ax.lines[-1].get_xdata()[0] == result.threshold
