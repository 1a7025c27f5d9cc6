"""The tree plot shows the tree's rules and counts, without overlap."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.reference.r_fits import read_fit


def make_edge_case_data(n=600):
    rng = np.random.default_rng(1)
    hospitals = [f"University Hospital of the Northern Region, site {i}" for i in range(60)]
    return pd.DataFrame(
        {
            "the hospital at which the patient was first seen by a specialist": rng.choice(
                hospitals, n
            ),
            "fee in $ or US$": pd.cut(rng.random(n), 3, labels=["$5 to $10", "$^$", "_more"]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "stay": pd.to_timedelta(rng.integers(0, 90, n), "h"),
            "code": rng.choice(list("abcdefghijklmnopqrstuvwxyz"), n),
            "smokes": rng.random(n) < 0.5,
            "y": rng.choice(["$well$", "readmitted within thirty days", "died", "lost"], n),
        }
    )


def get_box_lines(ax):
    return [text.get_text().split("\n") for text in ax.texts]


def test_boxes_do_not_overlap_or_exceed_figure():
    fit = irf.rfsrc("y ~ .", make_edge_case_data(), ntree=30, mtry=1, seed=1)
    for tree in 1, 2, 3:
        ax = irf.plot_tree(fit, tree)
        ax.figure.canvas.draw()  # Raises if "$^$" is parsed as mathtext.
        boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
        assert {text.get_fontsize() for text in ax.texts} == {9}


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
@pytest.mark.parametrize(
    ("values", "rules"),
    [
        ([1.5, 2.5, 4.0], ["x ≤ 2", "x > 2"]),
        ([False, True, True], ["x = False", "x = True"]),
        (pd.Categorical(list("bca"), list("bca"), True), ["x = b", "x = c, a"]),
        (pd.Categorical(["$1", "$2", "$3"]), [r"x = \$1", r"x = \$2, \$3"]),
        (pd.date_range("2020-01-01", periods=3, freq="2D"), ["x ≤ 2020-01-02", "x > 2020-01-02"]),
        (pd.to_timedelta([1, 3, 5], "D"), ["x ≤ 2 days", "x > 2 days"]),
    ],
)
def test_rules_match_leaf_counts(values, rules):
    data = pd.DataFrame({"x": values, "y": ["yes", "no", "no"]}).iloc[[0, 1, 2] * 2]
    root, *leaves = get_box_lines(
        irf.plot_tree(irf.random_forest("y ~ x", data, 1, bootstrap="none"))
    )
    assert root == ["All rows", "no: 4, yes: 2"]
    expected = [[rules[0], "no: 0, yes: 2", "→ yes"], [rules[1], "no: 4, yes: 0", "→ no"]]
    assert sorted(leaves) == sorted(expected)


def test_truncated_subtree_shows_node_number_and_leaf_count():
    fit = read_fit("rfq")
    truncated = [lines[-1].split() for lines in get_box_lines(irf.plot_tree(fit, 1, max_depth=0))]
    assert truncated == [["node", "1:", str(fit.leaf_count[0]), "leaves"]]
    n_leaves = [
        sum(
            lines[-1].startswith("→")
            for lines in get_box_lines(irf.plot_tree(fit, 1, 99, node=node))
        )
        for node in (2, 3)
    ]
    assert sum(n_leaves) == fit.leaf_count[0]


def test_title_names_counted_rows():
    fits = read_fit("formula"), read_fit("formula", True), read_fit("xy", True)
    assert [irf.plot_tree(fit, 2).get_title("left") for fit in fits] == [
        "Tree 2 of 20",
        "Tree 2 of 20, with all training rows",
        "Tree 2 of 20, with its in-bag rows",
    ]


def test_too_many_branches_or_invalid_tree_raises():
    fit = irf.rfsrc("y ~ day + code", make_edge_case_data(2000), ntree=30, seed=1)
    with pytest.raises(ValueError, match="over 256 branches"):
        irf.plot_tree(fit, 1, 999)
    with pytest.raises(ValueError, match="tree must be an integer from 1 to 30"):
        irf.plot_tree(fit, 0)


def test_subtree_rules_match_full_tree():
    data = make_edge_case_data().assign(code=lambda rows: rows.code.clip("a", "f"))
    fit = irf.rfsrc("y ~ code + smokes", data, ntree=30, seed=1)
    _, *expected = get_box_lines(irf.plot_tree(fit, 1, 99))
    actual = []
    for node in 2, 3:
        (heading, *top), *rest = get_box_lines(irf.plot_tree(fit, 1, 99, node=node))
        assert heading == f"Node {node}"
        actual += [top, *rest]
    assert actual == expected


def test_numeric_class_labels_have_prefix():
    data = pd.DataFrame({"x": [1, 2, 2] * 2, "y": [1, 0, 0] * 2})
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        fit = irf.rfsrc("y ~ x", data, 1, sampsize=6)
    assert get_box_lines(irf.plot_tree(fit))[1] == ["x ≤ 1", "class 0: 0, class 1: 2", "→ class 1"]
