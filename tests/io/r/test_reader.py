"""`read_r_forest` reproduces the results that R stored."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imbalanced_rf as irf
from imbalanced_rf.tree import unpack_trees
from tests.reference.r_fits import (
    BREIMAN,
    DIRECTORY,
    FITS,
    ROWS,
    get_new_rows,
    get_training_rows,
    read_fit,
    to_floats,
)

WITH_AND_WITHOUT_DATA = pytest.mark.parametrize(
    "with_data", [False, True], ids=["without-data", "with-data"]
)


def get_expected(name, component):
    """Return R's table, without the empty class and the row whose class is missing."""
    values = to_floats(FITS[name][component])
    if name == "emptied":
        values = np.delete(values, -2, axis=1)
    return np.delete(values, 6, axis=0) if name == "unlabelled" and len(values) == 90 else values


def to_r_labels(labels):
    return [None if pd.isna(v) else str(v).upper() if isinstance(v, bool) else v for v in labels]


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-9)


@WITH_AND_WITHOUT_DATA
@pytest.mark.parametrize("name", FITS)
def test_predictions_match_r(name, with_data):
    fit = read_fit(name, with_data)
    prediction = fit.predict(get_new_rows(name))
    assert_close(prediction.predicted, get_expected(name, "new"))
    cutoffs = fit.forest.decision.cutoffs
    if fit.threshold is not None:
        cutoffs = np.where(
            [c == fit.minority for c in fit.classes], fit.threshold, 1 - fit.threshold
        )
    scores = np.sort(prediction.predicted / cutoffs, axis=1)
    is_untied = scores[:, -1] - scores[:, -2] > 1e-9  # R breaks ties at random.
    assert is_untied.mean() > 0.5
    assert_array_equal(
        to_r_labels(prediction.class_[is_untied]), np.array(FITS[name]["new_class"])[is_untied]
    )


@WITH_AND_WITHOUT_DATA
@pytest.mark.parametrize("name", [name for name in FITS if "oob" in FITS[name]])
def test_oob_results_match_r(name, with_data):
    fit, reference = read_fit(name, with_data), FITS[name]
    assert_close(fit.predicted_oob, get_expected(name, "oob"))
    labels = [v for row, v in enumerate(reference["class_oob"]) if (name, row) != ("unlabelled", 6)]
    scored = fit.oob_times > 0  # R's RFQ gives the other rows the majority class.
    assert to_r_labels(fit.class_oob) == np.where(scored, np.array(labels, object), None).tolist()
    assert_array_equal(fit.leaf_count, reference["leaves"])
    if "err_rate" in reference:
        curve = get_expected(name, "err_rate")
        assert_close(fit.err_rate, curve[fit.err_rate.index - 1])
        assert fit.err_rate.index[-1] == fit.ntree
    if "all" in reference:
        assert_close(fit.predicted, get_expected(name, "all"))
    if "confusion" in reference:
        assert_close(fit.confusion, to_floats(reference["confusion"]))
        assert_array_equal(fit.oob_times, reference["oob_times"])
    if "inbag" in reference:
        assert_array_equal(fit.inbag, reference["inbag"])


@WITH_AND_WITHOUT_DATA
@pytest.mark.parametrize("name", ["rfq", "three", *BREIMAN])
def test_importance_matches_r(name, with_data):
    fit = read_fit(name, with_data)
    actual = irf.importance(fit) if name in BREIMAN else fit.importance
    assert_close(actual, to_floats(FITS[name]["importance"]))


@pytest.mark.parametrize("name", ["xy", "breiman3"])
def test_gini_importance_from_recomputed_node_counts_matches_r(name):
    forest = read_fit(name, True).forest
    forest = replace(forest, r_metadata=replace(forest.r_metadata, gini=None))
    actual = irf.importance(irf.Forest(forest), type=2).to_numpy()[:, 0]
    assert_allclose(actual, to_floats(FITS[name]["importance"])[:, -1], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rfq", {"method": "rfq", "splitrule": "auc", "perf_type": "gmean", "sampsize": (57,)}),
        ("brf", {"method": "brf", "sampsize": None}),
        ("standard", {"method": "standard", "perf_type": "misclass", "mtry": 3, "nsplit": 10}),
        ("lean", {"samptype": "swr", "sampsize": (90,)}),
        ("omit", {"nodesize": 4, "perf_type": "brier"}),
        ("impute", {"na_action": "na.impute"}),
        ("by_user", {"bootstrap": "by.user", "ratio": None}),
        ("xy", {"cutoff": (0.7, 0.3), "nodesize": 3, "sampsize": (25, 15), "samptype": "swr"}),
        ("na_omit", {"samptype": "swor", "mtry": 2}),
    ],
)
def test_settings_match_r(name, expected):
    forest = read_fit(name).forest
    assert {key: getattr(forest.settings, key) for key in expected} == expected
    assert forest.r_metadata.unknown_settings == ()


def test_ratio_and_class_weights_are_recovered():
    forest = read_fit("ratio").forest
    n_majority, n_minority = forest.class_counts
    assert f"{n_minority} minority with replacement, {n_majority // 2} majority" in forest.sampling
    assert_close(read_fit("xy").forest.settings.classwt, [0.25, 0.75])


@WITH_AND_WITHOUT_DATA
@pytest.mark.parametrize("name", FITS)
def test_repr_and_save_load_round_trip(name, with_data, tmp_path):
    fit = read_fit(name, with_data)
    assert re.search("Grown in R by: +randomForest", repr(fit))
    fit.save(tmp_path / "fit.irf")
    loaded = irf.load(tmp_path / "fit.irf")
    assert repr(loaded) == repr(fit)
    for component in "predicted", "predicted_oob", "class_oob", "err_rate", "inbag", "xvar":
        actual, expected = getattr(loaded, component), getattr(fit, component)
        assert actual is expected or actual.equals(expected)
    fit.save(tmp_path / "fit.irf", data=False)
    stripped = irf.load(tmp_path / "fit.irf")
    assert (
        stripped.forest.r_metadata.inbag
        is stripped.forest.r_metadata.labels_oob
        is stripped.class_oob
        is None
    )
    assert_close(stripped.predict(get_new_rows(name)).predicted, get_expected(name, "new"))


def test_row_index_is_zero_based_or_taken_from_data():
    complete = get_training_rows("omit").dropna()
    for name in "omit", "na_omit":
        assert read_fit(name).yvar.index.equals(complete.index)
        for rows in get_training_rows(name), complete:
            fit = irf.read_r_forest(DIRECTORY / f"{name}.rds", rows.rename(index="p{}".format))
            assert fit.yvar.index.tolist() == [f"p{row}" for row in complete.index]


def test_subset_is_matched_by_row_names():
    assert irf.read_r_forest(DIRECTORY / "formula.rds", ROWS).xvar.equals(
        read_fit("formula", True).xvar
    )


@pytest.mark.parametrize("name", ["rfq", "anonymous", "formula", "xy"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda d: d[1:],
        lambda d: d[::-1].reset_index(drop=True),
        lambda d: d.assign(y=np.roll(d.y, 1)),
        lambda d: d.assign(k=np.roll(d.k, 1)),
        lambda d: d.assign(x=d.x * 2),
        lambda d: d.assign(x=d.x.mask(d.index == 3)),
        lambda d: (
            d.iloc[np.r_[d.index[d.y == "no"][::-1], d.index[d.y == "yes"]]]
            .set_axis(np.r_[d.index[d.y == "no"], d.index[d.y == "yes"]])
            .sort_index()
        ),
        lambda d: ROWS[40:].drop(columns="y").reset_index(drop=True),
    ],
    ids=["fewer", "reversed", "response", "column", "scale", "missing", "within-class", "others"],
)
def test_mismatched_data_raises(name, corrupt):
    with pytest.raises(ValueError, match="data does not hold the rows"):
        irf.read_r_forest(DIRECTORY / f"{name}.rds", corrupt(get_training_rows(name)))


def test_dates_and_ordered_levels_require_data():
    with pytest.raises(ValueError, match=r"whether 'day' held dates\. Give data="):
        irf.read_r_forest(DIRECTORY / "dated.rds")
    text = get_new_rows("formula").astype({"o": str})
    assert "lacks the levels of 'o'" in repr(read_fit("formula"))
    with pytest.raises(ValueError, match="lacks the levels of 'o'"):
        read_fit("formula").predict(text)
    fit = irf.read_r_forest(DIRECTORY / "formula.rds", ROWS[:0])
    assert_close(fit.predict(text).predicted, get_expected("formula", "new"))
    with pytest.raises(ValueError, match="the order of levels"):
        irf.read_r_forest(
            DIRECTORY / "formula.rds", get_training_rows("formula").astype({"o": str})
        )


def test_empty_data_does_not_override_stored_types():
    kinds = ROWS.astype({"k": pd.CategoricalDtype(range(9, 0, -1), True), "o": "string"})[:0]
    fit = irf.read_r_forest(DIRECTORY / "formula.rds", kinds)
    assert_close(fit.predict(get_new_rows("formula")).predicted, get_expected("formula", "new"))


def test_unseen_level_goes_to_larger_child():
    fit, row = read_fit("wide"), ROWS[:1].assign(h="new")
    with pytest.warns(UserWarning, match="larger side"):
        leaves = fit.predict(row, nodes=True).nodes.to_numpy()[0] - 1
    nodes, n_seen = unpack_trees(fit.forest.trees), 0
    for root, node in zip(nodes.starts, leaves, strict=False):
        while node:
            children = nodes.left_child[root : root + node]
            parent = np.flatnonzero(children == node - (node + 1) % 2)[0]
            if nodes.column[root + parent] == 2:
                sizes = nodes.counts[[root + node, root + parent]].sum(axis=1)
                assert 2 * sizes[0] >= sizes[1]
                n_seen += 1
            node = parent
    assert n_seen


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("regression", "a regression forest, and only classification"),
        ("breiman_regression", "'regression', and only classification"),
        ("treeless", "without its trees.*forest=TRUE"),
        ("breiman_treeless", r"without its trees.*keep\.forest=TRUE"),
        ("prediction", "Save the fit itself"),
        ("d", r"objects of class 'data\.frame'"),
        ("tree_less", "has no object 'tree_less'. Did you mean 'treeless'"),
        (None, "several forests: 'regression'.*name="),
    ],
)
def test_unsupported_objects_raise(name, message):
    with pytest.raises(ValueError, match=message):
        irf.read_r_forest(DIRECTORY / "refused.RData", name=name)


def test_documentation_examples_run(monkeypatch):
    page = (DIRECTORY.parents[2] / "docs/guide/saving.md").read_text(encoding="utf-8")
    monkeypatch.chdir(DIRECTORY)
    names = {"irf": irf}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    assert names["rf"].xvar.shape == (194, 32)


@pytest.mark.parametrize("name", ["plain", "breiman"])
@pytest.mark.parametrize("n", [0, 90])
def test_data_restores_original_headers(name, n, tmp_path):
    original = ROWS[["x", "k", "o", "y"]].set_axis(
        ["size (cm)", "2nd_line", "% grade", "is ill?"], axis=1
    )
    r_named = original.set_axis(["size..cm.", "X2nd_line", "X..grade", "is.ill."], axis=1)
    fit, r_named_fit = (
        irf.read_r_forest(DIRECTORY / "headed.RData", d[:n], name=name) for d in (original, r_named)
    )
    assert [*fit.xvar_names[:3], fit.yvar_names] == list(original)
    fit.save(tmp_path / "fit.irf")
    prediction = irf.load(tmp_path / "fit.irf").predict(original[90:])
    assert prediction.predicted.equals(r_named_fit.predict(r_named[90:]).predicted)
    assert prediction.confusion.equals(r_named_fit.predict(r_named[90:]).confusion)
