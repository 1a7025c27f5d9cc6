"""Exported trees reproduce the forest's predictions, sizes and split counts."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.kinds import fit_kind, make_study_data


def traverse_tree(tree, goes_left):
    node = tree[1]
    while node["status"] == 1:
        number = node["left daughter" if goes_left(node) else "right daughter"]
        node = tree[number] | {"number": number}
    return node


@pytest.mark.parametrize("kind", ["rfq", "breiman", "three classes"])
def test_traversing_exported_tree_reproduces_predictions(kind):
    fit, new = fit_kind(kind), make_study_data(30, seed=1)
    actual = fit.predict(new, nodes=True, predict_all=True)
    for k in (1, 17, fit.ntree):
        numbered, named = (irf.get_tree(fit, k, names).to_dict("index") for names in (False, True))
        for case, row in new.iterrows():

            def goes_left_numeric(node, row=row):
                name, point = fit.xvar_names[node["split var"] - 1], node["split point"]
                if name == "site":
                    return int(point) >> "abcde".index(row[name]) & 1
                return (len(row[name]) if name == "grade" else row[name]) <= point

            def goes_left_labeled(node, row=row):
                value, levels = row[node["split var"]], node["left levels"]
                return value in levels if levels else value <= node["split point"]

            first, second = (
                traverse_tree(numbered, goes_left_numeric),
                traverse_tree(named, goes_left_labeled),
            )
            assert first["number"] == second["number"] == actual.nodes.at[case, k]
            label = fit.classes[first["prediction"] - 1]
            assert label == second["prediction"] == actual.individual.at[case, k]


def test_left_levels_are_listed_beyond_53_levels():
    codes = np.arange(300) % 60
    data = pd.DataFrame({"f": pd.Categorical(codes), "y": codes % 3 == 0})
    fit = irf.random_forest("y ~ f", data, ntree=1, bootstrap="none")
    root = irf.get_tree(fit, label_var=True).loc[1]
    assert np.isnan(root["split point"])
    assert set(root["left levels"]) in (set(codes[data["y"]]), set(codes[~data["y"]]))


def fit_on_levels(n_levels, ordered):
    rng = np.random.default_rng(0)
    codes = np.tile(np.arange(n_levels), 2)
    data = {"f": pd.Categorical(codes, ordered=ordered), "y": rng.random(len(codes)) < 0.3}
    return irf.rfsrc("y ~ f", pd.DataFrame(data), ntree=1, bootstrap="none", seed=1)


@pytest.mark.parametrize("ordered", [False, True])
def test_lazy_left_levels_behave_as_tuples(ordered, monkeypatch):
    fit = fit_on_levels(300, ordered)
    actual = irf.get_tree(fit, label_var=True)
    monkeypatch.setattr("imbalanced_rf.inspection._tree_export._MAX_TUPLE_LEVELS", 300)
    expected = irf.get_tree(fit, label_var=True)
    assert actual.to_csv() == expected.to_csv()
    # pandas 2 prints a sequence of one without a tuple's comma.
    assert repr(actual).replace(",)", ")").split() == repr(expected).replace(",)", ")").split()
    for lazy, as_tuple in zip(
        *(t["left levels"].dropna() for t in (actual, expected)), strict=True
    ):
        assert type(as_tuple) is tuple and lazy == as_tuple and lazy != as_tuple[1:]
        assert (len(lazy), lazy[-1], hash(lazy)) == (len(as_tuple), as_tuple[-1], hash(as_tuple))
        assert (7 in lazy) == (7 in as_tuple)


@pytest.mark.parametrize("ordered", [False, True])
def test_left_levels_memory_is_bounded(ordered):
    fit = fit_on_levels(5000, ordered)
    tracemalloc.start()
    tree = irf.get_tree(fit, label_var=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(map(len, tree["left levels"].dropna()))  # Tuples would take 8 times this.


def test_treesize_and_var_used_match_get_tree():
    fit = fit_kind("breiman", maxnodes=3)
    counts, names = irf.var_used(fit, by_tree=True), irf.var_used(fit, by_tree=True, count=False)
    for k in range(1, fit.ntree + 1):
        tree = irf.get_tree(fit, k, label_var=True)
        assert irf.treesize(fit)[k - 1] == (tree["status"] == -1).sum()
        assert irf.treesize(fit, terminal=False)[k - 1] == len(tree)
        assert counts[k].to_dict() == tree["split var"].value_counts().to_dict()
        assert set(names[k - 1]) == set(tree["split var"].dropna())
    assert irf.var_used(fit).tolist() == counts.sum(axis=1).tolist()


def test_var_used_omits_unused_predictor():
    fit = irf.imbalanced("y ~ one + signal", make_study_data().assign(one=1.0), ntree=40, seed=1)
    assert irf.var_used(fit, count=False) == ["signal"]


@pytest.mark.parametrize("k", [0, 41, 1.5])
def test_invalid_tree_number_raises(k):
    with pytest.raises(ValueError, match="from 1 to 40"):
        irf.get_tree(fit_kind("rfq"), k)
