"""The grower against brute force, and the rules for drawing split values and for stopping."""

from functools import partial
from math import comb
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import imbalanced_rf as irf
from imbalanced_rf.tree import _forest_builder, _rank_encoding
from tests.kinds import KINDS, fit_kind
from tests.oracles import (
    assert_uniform,
    compute_split_score,
    get_nodes,
    iter_splits,
    mask_right_rows,
    simulate_data,
    traverse_tree,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
STUMPS = {"bootstrap": "none", "nodedepth": 1, "seed": 1}


def compute_node_scores(fit, tree, node, weights):
    """Return the score of the node's split, and the best score of all possible splits."""
    x, y, k = fit.forest.rows.x, fit.forest.rows.y, len(fit.classes)

    def score_split(rows, left):
        counts = [np.bincount(y[rows][side], weights[rows][side], k) for side in (left, ~left)]
        return compute_split_score(fit.splitrule, *counts)

    usable = (weights > 0) & ~np.isnan(x)
    best = max(
        score_split(rows, left)
        for values, rows, n_levels in zip(x, usable, fit.forest.schema.n_levels, strict=True)
        for left in iter_splits(values[rows], n_levels > 0)
    )
    column = get_nodes(fit).column[node]
    rows = usable[column]
    return score_split(rows, ~mask_right_rows(fit, tree, node, x[column, rows])), best


@pytest.mark.parametrize("rule", ["auc", "gini", "entropy"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("samptype", "nsplit"), [("swor", 0), ("swr", 0), ("swor", 10_000)])
def test_every_split_matches_brute_force(rule, n_classes, samptype, nsplit):
    data = simulate_data(420, n_classes=n_classes, prevalence=0.3)
    options = {"mtry": 5, "nsplit": nsplit, "samptype": samptype, "membership": True}
    # With nsplit above 0, a node smaller than the 15 splits of a factor only samples them.
    fit = irf.rfsrc(
        "y ~ .", data, 1, splitrule=rule, nodesize=8 if nsplit else 1, seed=2, **options
    )
    inbag = fit.inbag.to_numpy()[:, 0]
    for node, _, in_node in traverse_tree(fit, 0, fit.forest.rows.x):
        expected = np.bincount(fit.forest.rows.y, inbag * in_node, n_classes)
        np.testing.assert_array_equal(get_nodes(fit).counts[node], expected)
        if get_nodes(fit).column[node] >= 0:
            actual, best = compute_node_scores(fit, 0, node, inbag * in_node)
            assert actual == pytest.approx(best, abs=1e-9)  # Rounding in the logarithms.
        else:
            assert np.count_nonzero(expected) == 1 or expected.sum() < 2 * fit.nodesize


@pytest.mark.parametrize("prevalence", [0.01, 0.05, 0.5])
@pytest.mark.parametrize("rule", ["auc", "gini"])
def test_exhaustive_search_in_large_nodes(rule, prevalence):
    data = simulate_data(1500, prevalence=prevalence).assign(
        tied=lambda d: (d.smooth + d.noise).round(2)
    )
    options = {"mtry": 2, "nodedepth": 3, "membership": True, "seed": 1}
    fit = irf.random_forest("y ~ smooth + tied", data, 1, splitrule=rule, **options)
    for node, _, in_node in traverse_tree(fit, 0, fit.forest.rows.x):
        if get_nodes(fit).column[node] >= 0:
            actual, best = compute_node_scores(fit, 0, node, fit.inbag.to_numpy()[:, 0] * in_node)
            assert actual == pytest.approx(best, abs=1e-9)


def simulate_tied_data(n, n_columns, n_classes=2, missing_fraction=0.0):
    """Simulate columns whose mode is the minimum, an interior value or the maximum."""
    data = simulate_data(n, n_columns, n_classes, missing_fraction, prevalence=0.3)
    columns = {
        "zeros": data.smooth.clip(lower=0).round(2),
        "spike": data.tied.add(data.noise).round(2).mask(data.smooth.abs() < 0.4, 0),
        "capped": data.noise.clip(upper=0.3).round(2),
        **data[["count", "few", "tied", "smooth"]],
    }
    return pd.DataFrame(columns).iloc[:, :n_columns].assign(y=data.y)


def assert_best_splits(fit, weights):
    for node, _, in_node in traverse_tree(fit, 0, fit.forest.rows.x):
        if get_nodes(fit).column[node] >= 0:
            actual, best = compute_node_scores(fit, 0, node, weights * in_node)
            assert actual == pytest.approx(best, rel=1e-9, abs=1e-9)  # Rounding in the logarithms.


@pytest.fixture(params=["16 bits", "32 bits"])
def code_width(request, monkeypatch):
    if request.param == "32 bits":
        monkeypatch.setattr(_rank_encoding, "_MAX_INT16_CODES", 0)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 4])
@pytest.mark.parametrize("rule", ["auc", "gini", "entropy"])
def test_histogram_search_finds_best_split(n_columns, rule, code_width):
    options = {"mtry": n_columns, "nodedepth": 3, "membership": True, "seed": 1}
    fit = irf.random_forest(
        "y ~ .", simulate_tied_data(900, n_columns), 1, splitrule=rule, **options
    )
    assert_best_splits(fit, fit.inbag.to_numpy()[:, 0])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("rule", ["auc", "gini", "entropy"])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_histogram_search_with_two_column_groups(n_classes, rule, missing_fraction):
    data = simulate_tied_data(1200, 6, n_classes, missing_fraction)
    options = {"splitrule": rule, "mtry": 6, "nsplit": 0, "na_action": "na.impute"}
    assert_best_splits(irf.rfsrc("y ~ .", data, 1, **options, **STUMPS), np.ones(1200))


@pytest.mark.parametrize("nsplit", [0, 1000])
@pytest.mark.parametrize("max_count", [3000, 200_000])
def test_counts_beyond_16_bits(nsplit, max_count):
    samp = np.random.default_rng(0).integers(max_count, size=(100, 1))
    fit = irf.rfsrc(
        "y ~ .", simulate_tied_data(100, 6), samp=samp, mtry=6, nsplit=nsplit, nodedepth=4
    )
    assert_best_splits(fit, samp[:, 0])


@pytest.mark.parametrize("nsplit", [0, 10])
@pytest.mark.parametrize("n_levels", [2, 13, 40])
def test_factor_split_uses_non_missing_rows(n_levels, nsplit):
    level = np.arange(400) % n_levels
    # Only the first two levels are in the bag.
    samp, f = (level < 2)[:, None].astype(int), pd.Series(level).mask(np.arange(400) % 7 == 0)
    data = pd.DataFrame({"f": f.astype("category"), "y": level % 2})
    fit = irf.rfsrc("y ~ f", data, samp=samp, nsplit=nsplit, nodedepth=1, na_action="na.impute")
    assert list_right_levels(fit)[0] in ({0}, {1})
    n_left = (f == 1 - min(list_right_levels(fit)[0])).sum()
    assert get_nodes(fit).left_fraction[0] == np.float32(n_left / (f < 2).sum())


@pytest.mark.parametrize("rule", ["auc", "gini", "entropy"])
@pytest.mark.parametrize("seed", range(4))
def test_split_score_uses_non_missing_rows(rule, seed):
    data = simulate_data(150, seed, missing_fraction=0.3)
    fit = irf.rfsrc(
        "y ~ .", data, 1, splitrule=rule, mtry=5, nsplit=0, na_action="na.impute", **STUMPS
    )
    actual, best = compute_node_scores(fit, 0, 0, np.ones(150))
    assert actual == pytest.approx(best, abs=1e-9)
    values = fit.forest.rows.x[get_nodes(fit).column[0]]
    left_fraction = 1 - mask_right_rows(fit, 0, 0, values[~np.isnan(values)]).mean()
    assert get_nodes(fit).left_fraction[0] == np.float32(left_fraction)


@pytest.mark.parametrize("rule", ["auc", "gini", "entropy"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_ten_present_levels_are_searched_exhaustively(rule, n_classes):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(
        {
            "f": pd.Categorical(np.arange(400) % 40),
            "y": pd.Categorical(rng.integers(n_classes, size=400)),
        }
    )
    samp = (np.arange(400) % 4 == 0)[:, None].astype(int)
    fit = irf.rfsrc("y ~ f", data, splitrule=rule, nsplit=0, samp=samp, nodedepth=1)
    actual, best = compute_node_scores(fit, 0, 0, samp[:, 0])
    assert actual == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(20),
        np.arange(60),
        np.r_[np.zeros(50), np.arange(30)],
        np.arange(300) % 40,
        np.arange(4500) // 100,
    ],
    ids=["small", "untied", "one frequent value", "tied", "several chunks"],
)
def test_split_values_are_uniform_over_distinct_values(values, code_width):
    data = pd.DataFrame({"x": values, "y": np.arange(len(values)) % 2})
    fit = irf.rfsrc("y ~ x", data, 6000, splitrule="random", **STUMPS)
    split_values, counts = np.unique(
        get_nodes(fit).split_value[get_nodes(fit).starts[:-1]], return_counts=True
    )
    np.testing.assert_array_equal(split_values, np.unique(values)[:-1])
    assert_uniform(counts)


@pytest.mark.parametrize(
    ("n_distinct", "n_repeats"), [(14, 1), (14, 9), (25, 1), (50, 1), (50, 50)]
)
@pytest.mark.parametrize("nsplit", [3, 10, 20])
def test_split_values_are_drawn_without_replacement(n_distinct, n_repeats, nsplit):
    x = np.repeat(np.arange(n_distinct), n_repeats)
    data = pd.DataFrame({"x": x, "y": x > 5})
    fit = irf.rfsrc("y ~ x", data, 8000, nsplit=nsplit, **STUMPS)
    actual = np.mean(get_nodes(fit).split_value[get_nodes(fit).starts[:-1]] == 5)
    expected = min(1, nsplit / (n_distinct - 1))
    standard_error = np.sqrt(expected * (1 - expected) / 8000)
    assert abs(actual - expected) <= 4.5 * standard_error


@pytest.mark.parametrize("nsplit", [2, 10])
def test_best_drawn_split_matches_uniform_sample(nsplit, code_width):
    # Lower split values score higher, so the split is the minimum of those drawn.
    data = pd.DataFrame({"x": np.arange(25), "y": np.arange(25) > 0})
    trees = get_nodes(irf.rfsrc("y ~ x", data, 40_000, nsplit=nsplit, **STUMPS))
    minima = trees.split_value[trees.starts[:-1]].astype(int).clip(max=10)
    survival = np.array([comb(24 - value, nsplit) for value in range(11)] + [0]) / comb(24, nsplit)
    assert chisquare(np.bincount(minima), -np.diff(survival) * 40_000).pvalue > 1e-5


@pytest.mark.parametrize("n_copies", [2, 4, 5])
def test_columns_draw_split_values_independently(n_copies, code_width):
    x = np.arange(21)
    data = pd.DataFrame({f"x{copy}": x for copy in range(n_copies)} | {"y": x > 5})
    trees = get_nodes(irf.rfsrc("y ~ .", data, 8000, mtry=n_copies, nsplit=2, **STUMPS))
    actual, expected = np.mean(trees.split_value[trees.starts[:-1]] == 5), 1 - 0.9**n_copies
    standard_error = np.sqrt(expected * (1 - expected) / 8000)
    assert abs(actual - expected) <= 4.5 * standard_error


def list_right_levels(fit):
    trees = get_nodes(fit)
    return [
        frozenset(trees.levels[a + 1 : b])
        for a, b in zip(trees.level_starts, trees.level_starts[1:], strict=False)
    ]


def test_level_subsets_are_uniform_and_unlisted_levels_go_to_larger_side():
    data = pd.DataFrame({"f": list("abcdef") * 4, "y": [0] * 12 + [1] * 12})
    sets = list_right_levels(irf.rfsrc("y ~ f", data, 6000, splitrule="random", **STUMPS))
    assert max(map(len, sets)) == 3
    counts = pd.Series([s if 0 in s else frozenset(range(6)) - s for s in sets]).value_counts()
    assert len(counts) == 31
    assert_uniform(counts)


def test_many_levels_go_right_equally_often():
    data = pd.DataFrame({"f": pd.Categorical(np.arange(400) % 70), "y": np.arange(400) % 3 == 0})
    sets = list_right_levels(irf.rfsrc("y ~ f", data, 2000, splitrule="random", **STUMPS))
    assert_uniform(np.bincount([level for subset in sets for level in subset], minlength=70))


def test_prefix_search_sends_unseen_levels_to_larger_child():
    data = pd.DataFrame({"f": ["a"] * 30 + ["b", "c", "d"] * 3, "y": [0] * 30 + [1] * 9})
    fit = irf.random_forest("y ~ f", data, 5, **STUMPS)
    with pytest.warns(UserWarning, match="'z'"):
        assert fit.predict({"f": ["z"]}).predicted.iloc[0, 0] == 1


def test_zero_gain_tie_selects_lowest_split_value():
    data = pd.DataFrame({"x": np.repeat([1.0, 2, 3, 4], 2), "y": [0, 1] * 4})
    assert get_nodes(irf.rfsrc("y ~ x", data, 1, **STUMPS)).split_value[0] == 1
    assert get_nodes(irf.random_forest("y ~ x", data, 1, **STUMPS)).split_value[0] == 1.5


def test_midpoint_separates_infinities_and_adjacent_floats():
    for pair in ([-np.inf, np.inf], [0, np.inf], [1, np.nextafter(1, 2)], [1e308, 1.7e308]):
        data = pd.DataFrame({"x": pair, "y": [0, 1]})
        assert irf.random_forest("y ~ x", data, 1, **STUMPS).class_.tolist() == [0, 1]


def test_stopping_rules():
    data = simulate_data(prevalence=0.4)
    fit = irf.rfsrc("y ~ .", data, 50, nodesize=7, nodedepth=4, seed=1)
    sizes, splits = get_nodes(fit).counts.sum(axis=1), get_nodes(fit).column >= 0
    assert (sizes[splits].min(), sizes[~splits].min()) == (14, 1)
    assert (
        max(
            depth
            for tree in range(50)
            for _, depth, _ in traverse_tree(fit, tree, fit.forest.rows.x)
        )
        == 4
    )
    assert (irf.rfsrc("y ~ .", data, 5, nodedepth=0).leaf_count == 1).all()


def test_random_forest_counts_distinct_rows_and_caps_leaves_breadth_first():
    data = simulate_data(prevalence=0.4)
    fit = irf.random_forest("y ~ .", data, 20, nodesize=9, membership=True, seed=1)
    min_rows = min(
        np.count_nonzero(fit.inbag[tree + 1][in_node])
        for tree in range(20)
        for node, _, in_node in traverse_tree(fit, tree, fit.forest.rows.x)
        if get_nodes(fit).column[node] >= 0
    )
    assert min_rows == 10
    noise = data.assign(y=np.arange(300) % 2)
    capped = irf.random_forest("y ~ .", noise, 20, splitrule="auc", maxnodes=4, seed=1)
    assert (capped.leaf_count == 4).all()
    depths = [
        depth
        for tree in range(20)
        for _, depth, _ in traverse_tree(capped, tree, capped.forest.rows.x)
    ]
    assert max(depths) == 2


def test_constant_column_consumes_a_draw_only_once():
    data = pd.DataFrame({"flat": 1.0, "x": np.arange(64.0), "y": np.arange(64) % 2})
    stumps = irf.rfsrc("y ~ .", data, 2000, mtry=1, bootstrap="none", seed=1).leaf_count == 1
    assert_uniform([stumps.sum(), (~stumps).sum()])
    # The root draws two columns of three. If it draws a constant one, only two are left below.
    fit = irf.rfsrc("y ~ .", data.assign(level=2.0), 500, mtry=2, bootstrap="none", seed=1)
    assert set(fit.leaf_count) == {1, 64}


def test_columns_are_drawn_by_weight():
    data = simulate_data(60)[["smooth", "tied", "noise", "y"]]
    for weights in ([3, 1, 0], {"noise": 0, "smooth": 3e-9, "tied": 1e-9}):
        used = irf.rfsrc(
            "y ~ .", data, 4000, mtry=1, xvar_wt=weights, var_used=True, **STUMPS
        ).var_used
        assert used["noise"] == 0
        assert abs(used["smooth"] / 4000 - 0.75) < 4.5 * np.sqrt(0.75 * 0.25 / 4000)
    fit = irf.rfsrc("y ~ .", data, 50, mtry=2, xvar_wt=[1e-9, 1e-9, 1], var_used=True, seed=1)
    assert (fit.var_used > 0).all()


def test_always_split_is_validated_saved_and_subset_with_columns(tmp_path):
    data = pd.DataFrame({"a": np.arange(60) % 7, "b": np.arange(60) % 5, "y": np.arange(60) % 2})
    with pytest.raises(ValueError, match="'c' is not a predictor"):
        irf.rfsrc("y ~ .", data, always_split=["a", "c"])
    fit = irf.rfsrc("y ~ .", data, 20, mtry=1, always_split=["B"], seed=1)
    fit.save(tmp_path / "fit.irf")
    assert irf.load(tmp_path / "fit.irf").forest.settings.always_split == (False, True)
    assert len(irf.rfcv(data[["a", "b"]], data["y"], ntree=20, always_split="b").n_var) == 2


def test_always_split_columns_are_tried_in_every_node():
    grow = partial(irf.rfsrc, "y ~ .", always_split="always")
    y = np.arange(40) % 2
    # The last column separates all but one row. Only one other column scores higher.
    data = pd.DataFrame({"best": y, "flat": 0, "always": np.r_[1, y[1:]], "y": y})
    trees = get_nodes(grow(data, 2000, mtry=1, **STUMPS))
    roots = np.bincount(trees.column[trees.starts[:-1]])
    assert roots[1] == 0
    assert_uniform(roots[[0, 2]])
    assert (grow(data, 50, mtry=3, bootstrap="none", seed=1).leaf_count == 2).all()
    # It is still tried in nodes in which all other columns are constant.
    single_column = data.assign(best=0, always=np.arange(40))
    assert (grow(single_column, 50, mtry=1, bootstrap="none", seed=1).leaf_count == 40).all()


def test_class_weights_are_priors_in_splits_and_leaves():
    data = pd.DataFrame({"x": [1.0] * 10, "y": ["a"] * 8 + ["b"] * 2})
    for weights, expected in (([1, 1.1], "b"), ({"a": 1.1, "b": 1}, "a")):
        assert set(irf.random_forest("y ~ x", data, 9, classwt=weights, **STUMPS).class_) == {
            expected
        }
    # With equal priors, a minority row has the weight of four majority rows.
    data = simulate_data(200)
    weighted = irf.random_forest("y ~ .", data, 1, classwt=[1, 1], mtry=5, **STUMPS)
    samp = np.where(data.y == "yes", 4, 1)[:, None]
    repeated = irf.random_forest("y ~ .", data, samp=samp, mtry=5, nodedepth=1)
    assert get_nodes(weighted).split_value[0] == get_nodes(repeated).split_value[0]


def test_tied_leaf_votes_at_random():
    data = pd.DataFrame({"x": [1.0] * 6, "y": list("abcabc")})
    assert_uniform(irf.random_forest("y ~ x", data, 3000, **STUMPS).predicted.iloc[0] * 3000)


@pytest.mark.parametrize("function", [irf.imbalanced, irf.random_forest])
def test_factor_with_2000_levels(function):
    level = np.arange(8000) % 2000
    data = pd.DataFrame({"f": pd.Categorical(level), "y": level % 5 == 0})
    fit = function("y ~ f", data, 40, seed=1)
    assert fit.forest.oob_metrics.values["AUC"] > 0.99
    pd.testing.assert_frame_equal(fit.predict(data).predicted, fit.predicted, check_exact=True)


def assert_same_forest(fit, other):
    for actual, expected in zip(
        fit.forest.trees + fit.forest.votes, other.forest.trees + other.forest.votes, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_tree_exceeding_buffer_capacity_is_regrown(kind, monkeypatch):
    expected = fit_kind(kind)
    monkeypatch.setattr(_forest_builder, "_INITIAL_NODES", 4)
    monkeypatch.setattr(_forest_builder, "_INITIAL_LEVELS", 1)
    assert_same_forest(fit_kind(kind), expected)


@pytest.mark.parametrize("kind", ["rfq", "gaps", "three classes", "breiman", "groups"])
def test_traversal_replaces_oob_partitioning_in_large_tables(kind, monkeypatch):
    expected = fit_kind(kind, sampsize=10)
    monkeypatch.setattr(_forest_builder, "_LARGE_TABLE_CELLS", 0)
    monkeypatch.setattr(
        _forest_builder, "sum_votes", predictor := Mock(wraps=_forest_builder.sum_votes)
    )
    assert_same_forest(fit_kind(kind, sampsize=10), expected)
    # Incomplete rows take two more traversals, for their OOB votes and for all their votes.
    assert predictor.call_count == (3 if kind == "gaps" else 1)


@pytest.mark.parametrize("kind", ["rfq", "gaps", "breiman"])
@pytest.mark.parametrize(
    ("short_row_bytes", "max_bytes"), [(0, 0), (0, 2**25), (_rank_encoding.SHORT_ROW_BYTES, 2**25)]
)
def test_code_layout_does_not_change_forest(kind, short_row_bytes, max_bytes, monkeypatch):
    monkeypatch.setattr(_rank_encoding, "SHORT_ROW_BYTES", 0)
    expected = fit_kind(kind)
    monkeypatch.setattr(_forest_builder, "_MIN_VISITS_BY_ROW", 0)
    monkeypatch.setattr(_rank_encoding, "SHORT_ROW_BYTES", short_row_bytes)
    monkeypatch.setattr(_rank_encoding, "_should_store_by_row", lambda codes: True)
    monkeypatch.setattr(_rank_encoding, "_MAX_DUPLICATED_BYTES", max_bytes)
    monkeypatch.setattr(_rank_encoding, "_MIN_PREFETCH_BYTES", 0)
    assert_same_forest(fit_kind(kind), expected)
