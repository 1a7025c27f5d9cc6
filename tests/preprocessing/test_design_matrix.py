"""Omission of incomplete rows, its warnings, and the memory layout of the design matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from imbalanced_rf.preprocessing import build_design

nan = np.nan


@pytest.fixture
def data():
    columns = {
        "y": ["a", "b", None, "a", "b", "a"],
        "x": [1, 2, 3, nan, 5, 6],
        "site": ["u", "w", "u", "v", "w", "u"],
        "note": ["fine", "fine", "fine", "fine", "?", "fine"],
        "free": [1, 1, nan, 1, 1, 1],
    }
    return pd.DataFrame(columns, index=list("ppqqrr"))


@pytest.mark.filterwarnings("ignore:Omitting incomplete rows drops")
def test_omit_selects_rows(data):
    assert build_design("y ~ x + site", data, omit="response").kept_rows.tolist() == [
        0,
        1,
        3,
        4,
        5,
    ]
    design = build_design("y ~ x + site", data, omit="formula")
    assert (design.kept_rows.tolist(), list(design.index)) == ([0, 1, 4, 5], list("pprr"))
    assert design.schema.get_levels(1) == ("u", "w")
    assert design.x.tolist() == [[1, 2, 5, 6], [0, 1, 1, 0]]
    with pytest.warns(UserWarning, match=r"drops 2 of 5 rows.*'note' \(1 missing"):
        design = build_design("y ~ x + site", data, omit="any")
    assert (design.kept_rows.tolist(), design.n_input_rows) == ([0, 1, 5], 6)
    assert design.schema.conversion_log.dropped == (1, 1)


def test_too_few_complete_rows_raise(data):
    with pytest.raises(ValueError, match=r"no rows.*'x' \(5 missing\).*na.impute"):
        build_design("y ~ .", data.assign(x=nan), omit="formula")
    data.loc["p", "note"] = nan
    with pytest.raises(ValueError, match=r"one class, 'a'.*'note' \(3 missing\).*na_roughfix"):
        build_design("y ~ x", data, omit="any")
    with pytest.raises(ValueError, match="'y' has only one class"):
        build_design("y ~ x", data.assign(y="a"), omit="response")
    with pytest.raises(ValueError, match="no rows"):
        build_design("y ~ x", data[:0], omit="response")


def test_dropping_entire_class_warns():
    with pytest.warns(UserWarning, match="no row of class 'b'"):
        design = build_design("y ~ x", {"y": list("abc"), "x": [1, nan, 2]}, omit="formula")
    assert (design.schema.classes, design.y.tolist()) == (("a", "c"), [0, 1])


def build_with_missing(n_input, n_dropped):
    x = [np.where(np.arange(n) < k, nan, 1) for n, k in zip(n_input, n_dropped, strict=True)]
    data = {"y": np.repeat(["no", "yes"], n_input), "bmi": np.concatenate(x), "age": 50}
    return build_design("y ~ .", data, omit="formula")


@pytest.mark.parametrize(
    ("n_input", "n_dropped", "message"),
    [
        ((803, 55), (750, 49), "799 of 858 rows, with 49 of the 55 of class 'yes', and leaves 59"),
        ((4861, 249), (161, 40), "201 of 5,110 rows, with 40 of the 249 of class 'yes'"),
        ((102, 100), (5, 0), "minority class is then 'no'"),
    ],
)
def test_large_dropped_fraction_warns(n_input, n_dropped, message):
    with pytest.warns(
        UserWarning, match=rf"{message}.*'bmi' \({sum(n_dropped)} missing\).*na.impute"
    ):
        assert build_with_missing(n_input, n_dropped).schema.conversion_log.dropped == n_dropped


@pytest.mark.filterwarnings("error")
def test_small_dropped_fraction_is_counted_without_warning():
    assert build_with_missing((151, 47), (3, 1)).schema.conversion_log.dropped == (3, 1)


@pytest.mark.filterwarnings("ignore:Omitting incomplete rows drops")
@pytest.mark.parametrize("seed", range(12))
def test_design_matches_pandas_for_any_memory_layout(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(300, 900), rng.integers(2, 200)
    values = np.where(rng.random((n, p)) < 0.3 / p, nan, rng.normal(size=(n, p)))
    data = pd.DataFrame(values if seed % 2 else np.asfortranarray(values), copy=False)
    data.insert(rng.integers(p), "k", rng.integers(9, size=n, dtype=np.uint8))
    data.insert(rng.integers(p), "y", rng.random(n) < 0.5)
    if seed % 3 == 0:
        data = data.iloc[::-2, rng.permutation(p + 2)]
    before, expected = data.copy(), data.dropna()
    design = build_design("y ~ .", data, omit="formula")
    pd.testing.assert_frame_equal(data, before)
    values[:] = 0
    assert_array_equal(design.x, expected.drop(columns="y").to_numpy(float).T)
    assert_array_equal(design.y, expected["y"])
    assert design.index.equals(expected.index)
    assert design.index.equals(data.index[design.kept_rows])
    assert design.x.flags.c_contiguous and design.x.flags.owndata and design.x.flags.writeable


def test_dropping_rows_makes_no_second_copy():
    data = pd.DataFrame(np.ones((40_000, 50))).assign(y=np.arange(40_000) % 2)
    data.iloc[7, 3] = nan
    tracemalloc.start()
    np.empty((50, 40_000)).resize((50, 39_999), refcheck=False)
    single_copy_peak = tracemalloc.get_traced_memory()[
        1
    ]  # numpy 2.5 reports a shrinking array twice.
    design = build_design("y ~ .", data, omit="formula")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < single_copy_peak + 0.5 * design.x.nbytes  # A second copy would add 1.0 * nbytes.
