"""Conversion of each pandas and Arrow dtype to encoded values."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from imbalanced_rf.preprocessing import build_design, encode_table

nan = np.nan
DATES = pd.Series(pd.to_datetime(["1970-01-02", None, "1969-12-31"]))
SECONDS = [86400, nan, -86400]


def make_arrow_array(values, dtype=None):
    return pd.arrays.ArrowExtensionArray(pa.array(values, dtype))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (pd.array([3, None, 1], "Int8"), "number", [3, nan, 1]),
        (pd.array([0.5, None, 1], "Float32"), "number", [0.5, nan, 1]),
        (make_arrow_array([3, None, 1]), "number", [3, nan, 1]),
        (make_arrow_array([Decimal("1.5"), None]), "number", [1.5, nan]),
        (pd.arrays.SparseArray([3, 0, 1]), "number", [3, 0, 1]),
        (np.array([3, None, 0.5], object), "number", [3, nan, 0.5]),
        (np.array([None, None], object), "number", [nan, nan]),
        ([np.inf, -np.inf, 1e9 + 1, 1e9 + 2], "number", [np.inf, -np.inf, 1e9 + 1, 1e9 + 2]),
        ([True, True], "boolean", [1, 1]),
        ([True, None, False], "boolean", [1, nan, 0]),
        (pd.array([True, None, False]), "boolean", [1, nan, 0]),
        (make_arrow_array([True, None, False]), "boolean", [1, nan, 0]),
        (np.array(["b", None, "C", "a"], object), "factor", [1, nan, 2, 0]),
        (pd.array(["b", None, "a"], "string"), "factor", [1, nan, 0]),
        (make_arrow_array(["b", None, "a"]), "factor", [1, nan, 0]),
        (
            make_arrow_array(["b", None, "a"], pa.dictionary(pa.int8(), pa.string())),
            "factor",
            [1, nan, 0],
        ),
        (pd.Categorical(["b", None, "a"], ["b", "z", "a"]), "factor", [0, nan, 1]),
        (pd.Categorical(["b", None, "a"], ["b", "z", "a"], ordered=True), "ordered", [0, nan, 2]),
        (pd.interval_range(0, 2)[::-1], "ordered", [1, 0]),
        (DATES.dt.as_unit("s"), "date", SECONDS),
        (DATES.dt.as_unit("ns"), "date", SECONDS),
        (DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), "date", SECONDS),
        (DATES.dt.date, "date", SECONDS),
        (DATES.dt.to_period("D"), "date", SECONDS),
        (make_arrow_array([1, None, -1], pa.date32()), "date", SECONDS),
        (DATES - pd.Timestamp(0), "duration", SECONDS),
        (make_arrow_array([1500, None], pa.duration("ms")), "duration", [1.5, nan]),
        ([datetime.time(0, 1), None], "duration", [60, nan]),
    ],
)
def test_column_types(values, kind, expected):
    design = encode_table({"a": values})
    assert design.schema.get_kind(0) == kind
    assert_array_equal(design.x, [expected])
    assert_array_equal(design.schema.encode(design.schema.decode(design.x)).x, [expected])


def test_microseconds_stay_distinct_in_every_unit():
    times = pd.Series(pd.date_range("2031-05-06 07:08:09", periods=2000, freq="us"))
    design = encode_table({"t": times.dt.as_unit("ns")})
    assert (np.diff(design.x[0]) > 0).all()
    assert_array_equal(design.schema.encode({"t": times.dt.as_unit("us")}).x, design.x)
    assert (design.schema.decode(design.x)["t"] == times).all()


def test_large_integers_are_not_merged_into_one_level():
    codes = pd.Series([2**60, 2**60 + 1])
    with pytest.raises(ValueError, match="cannot be told apart"):
        build_design("~ factor(a)", {"a": codes}, omit="formula")
    assert encode_table({"a": codes.astype("category")}).schema.get_levels(0) == tuple(codes)


def test_high_cardinality_factor():
    design = encode_table({"a": [f"shop {k}" for k in range(2000)] * 2, "b": 1.0})
    assert design.schema.n_levels.tolist() == [2000, 0]


@pytest.mark.parametrize("values", [[1, pd.Timestamp(0)], [[1], [2]], [1j, 2j]])
def test_unsupported_value_types_raise(values):
    with pytest.raises(TypeError, match="Column 'a' holds"):
        encode_table({"a": values})
