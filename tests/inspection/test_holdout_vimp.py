"""Holdout importance, compared with explicitly grown forests and with R."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._fit_spec import make_fit_spec
from imbalanced_rf.inspection import _holdout_vimp
from imbalanced_rf.tree import make_keys, unpack_trees
from tests.kinds import make_study_data
from tests.reference.spread import compare_means
from tests.reference.stored import flatten_table, read_cases, read_data

DATA, STORED = make_study_data(), read_cases("holdout")


def test_block_errors_equal_those_of_forest_without_predictor():
    actual = irf.holdout_vimp("y ~ .", DATA, 150, perf_type="brier", seed=1)
    for table, weights in (
        (actual.baseline["site"], None),
        (actual.holdout["site"], [1, 1, 0, 1, 1]),
    ):
        fit = irf.rfsrc("y ~ .", DATA, 30, xvar_wt=weights, perf_type="brier", seed=1)
        blocks = [fit.predict(get_tree=range(first, first + 10)).err_rate for first in (1, 11, 21)]
        np.testing.assert_allclose(table, pd.concat(blocks), rtol=1e-12)
    increase = (actual.holdout["site"] - actual.baseline["site"]).mean()
    assert actual.importance.loc["site"].tolist() == increase.tolist()
    assert actual.importance["all"].idxmax() == "signal"
    assert "holdout, normalized Brier error, block size 10" in repr(actual)
    assert actual.plot().get_yticklabels()[0].get_text() == "signal"


def test_tree_excludes_its_predictor_and_a_random_other():
    spec, keys = make_fit_spec("rfsrc", "y ~ .", DATA, {"mtry": 5}), make_keys(1, 60)
    for j, trees in enumerate(_holdout_vimp._grow_random_holdouts(spec, keys, 2)):
        nodes = unpack_trees(trees)
        used = [set(tree) - {-1} for tree in np.split(nodes.column, nodes.starts[1:-1])]
        assert set().union(*used) == set(range(5)) - {j}
        assert max(map(len, used)) == 3
        assert trees.keys.tolist() == keys.tolist()


@pytest.mark.parametrize("vtry", [1, 2, {"xvar": ["signal", 3], "joint": True}])
def test_result_is_independent_of_threads_and_batches(vtry, monkeypatch):
    expected = irf.holdout_vimp("y ~ .", DATA, 100, vtry=vtry, seed=1, n_jobs=1)
    monkeypatch.setattr(_holdout_vimp, "_ROWS_PER_BATCH", 1)
    assert irf.holdout_vimp("y ~ .", DATA, 100, vtry=vtry, seed=1).importance.equals(
        expected.importance
    )
    assert expected.importance["all"].count() == (2 if isinstance(vtry, dict) else 5)


@pytest.mark.parametrize("name", STORED)
def test_importance_matches_r_within_sampling_error(name):
    case = STORED[name]
    options = {key.replace(".", "_"): value for key, value in case["options"].items()}
    r_samples, data = pd.DataFrame(case["samples"]), read_data(case["data"])
    tables = (
        irf.holdout_vimp("y ~ .", data, seed=s, **options).importance for s in r_samples.index
    )
    samples = pd.DataFrame([flatten_table(table.dropna()) for table in tables])
    table = compare_means(
        samples, r_samples, sum(len(stored["samples"]) for stored in STORED.values())
    )
    assert table["agrees"].all(), f"\n{table}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vtry": 5}, "no predictor to split on"),
        ({"vtry": {"xvar": range(1, 6), "joint": True}}, "no predictor to split on"),
        ({"vtry": {"xvar": "singal"}}, "Did you mean 'signal'"),
        ({"vtry": {"names": "site"}}, "a dict such as"),
        ({"ntree": 20}, "held out of 4 trees"),
        ({"bootstrap": "none"}, "its own samples"),
        ({"perf_type": "none"}, "error measure"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        irf.holdout_vimp("y ~ .", DATA, **options)


def test_always_split_predictor_is_held_out():
    actual = irf.holdout_vimp("y ~ .", DATA, 150, always_split="signal", perf_type="brier", seed=1)
    default = irf.holdout_vimp("y ~ .", DATA, 150, perf_type="brier", seed=1)
    pd.testing.assert_frame_equal(actual.holdout["signal"], default.holdout["signal"])
    assert not actual.baseline["signal"].equals(default.baseline["signal"])


def test_block_size_none_makes_one_block():
    actual, expected = (
        irf.holdout_vimp("y ~ .", DATA, 150, block_size=b, seed=1) for b in (None, 30)
    )
    assert actual.importance.equals(expected.importance) and repr(actual) == repr(expected)
