"""A schema encodes new data, decodes it, and round-trips through JSON and pickle."""

import copy
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from imbalanced_rf.preprocessing import Schema, build_design

GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)


@pytest.fixture
def data():
    columns = {
        "y": ["no", "yes", "no", "no"],
        "size": [1.0, 2.0, np.nan, 8.0],
        "site": pd.Categorical(["b", "a", "c", "a"], ["c", "b", "a"]),
        "grade": pd.Series(["low", "high", "mid", "mid"], dtype=GRADES).array,
        "ok": [True, False, True, True],
        "day": pd.date_range("2024-03-30", periods=4, tz="Europe/Paris"),
        0: [10.0, 20.0, 10.0, 30.0],
    }
    return pd.DataFrame(columns, index=list("wwxz"))


@pytest.fixture
def design(data):
    return build_design("y ~ . + `0` + log(size + 1) + factor(`0`)", data, omit="response")


@pytest.fixture
def schema(design):
    return design.schema


def test_schema_accessors(schema):
    assert (schema.response, schema.classes) == ("y", ("no", "yes"))
    assert schema.n_levels.tolist() == [0, 3, 0, 0, 0, 0, 0, 3]
    assert [schema.get_levels(j) for j in (0, 1, 2, 3, 7)] == [
        None,
        ("c", "b", "a"),
        ("low", "mid", "high"),
        (False, True),
        (10, 20, 30),
    ]
    assert schema.get_position(0) == 5
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        schema.get_position("sise")


def test_columns_match_by_name_and_levels_by_label(data, design):
    for new in (
        data.iloc[:, ::-1].assign(extra="x"),
        data.rename(columns=str),
        data.astype({"site": str, "grade": str, "ok": int, 0: int, "size": "Float64"}),
        data.astype(object),
        data.assign(site=data["site"].cat.set_categories(["z", "a", "b", "c"])),
        data.assign(day=data["day"].dt.tz_convert("UTC").dt.as_unit("s")),
    ):
        assert_array_equal(design.schema.encode(new).x, design.x)
        assert_array_equal(design.schema.encode(pd.concat([new] * 9)).x, np.tile(design.x, 9))
        for i in range(4):
            assert_array_equal(design.schema.encode(new.iloc[[i]]).x, design.x[:, [i]])


def test_response_is_optional_in_new_data(data, schema):
    assert schema.encode(data.drop(columns="y")).y is None
    assert schema.encode(data.assign(y=np.nan)).y.tolist() == [-1] * 4
    new = schema.encode(data.assign(y=["yes", None, "no", None]))
    assert (new.y.tolist(), list(new.index)) == ([1, -1, 0, -1], list("wwxz"))


@pytest.mark.parametrize("dtype", [float, object, "string", "category", "boolean", "M8[ns]"])
@pytest.mark.parametrize("n", [0, 2])
def test_empty_columns_may_have_any_type(data, schema, dtype, n):
    new = schema.encode({name: pd.Series([None] * n, dtype=dtype) for name in data})
    assert_array_equal(new.x, np.full((8, n), np.nan))


def test_unseen_levels_warn(data, schema):
    with pytest.warns(UserWarning, match="'site'.*'new'"):
        assert schema.encode(data.assign(site=["a", "new", "c", "a"])).x[1].tolist() == [2, 3, 0, 2]
    with pytest.warns(UserWarning, match="'grade'.*'top'.*median level, 'mid'"):
        assert schema.encode(data.assign(grade="top")).x[2].tolist() == [1] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": ["1", "2", "big", "3"]}, "'size' held numbers.*'big'"),
        ({"size": pd.Timestamp(0)}, "'size' held numbers.*dates"),
        ({"y": "maybe"}, "'y' has values not seen.*'maybe'"),
        ({"site": "A "}, "only in case"),
        ({"site": 1}, "'site' has values not seen.*Use its levels"),
        ({"ok": 2}, "'ok' has values not seen"),
        ({"day": "01/02/2024"}, "pd.to_datetime"),
        ({"day": pd.Timestamp(0)}, "tz_localize"),
    ],
)
def test_incompatible_new_data_raises(data, schema, change, message):
    with pytest.raises(ValueError, match=message):
        schema.encode(data.assign(**change))


def test_missing_predictor_raises(data, schema):
    with pytest.raises(ValueError, match=r"no column 'size'\. Did you mean 'sizes'"):
        schema.encode(data.rename(columns={"size": "sizes"}))
    with pytest.raises(ValueError, match="no columns at all"):
        schema.encode(pd.DataFrame())


def test_decode_restores_frame(data, design):
    decoded = design.schema.decode(design.x, design.index)
    expected = data.drop(columns="y").assign(day=data["day"].dt.as_unit("us"))
    pd.testing.assert_frame_equal(decoded.iloc[:, :6], expected)
    assert not np.shares_memory(decoded["size"].to_numpy(), design.x)
    subset = design.schema.decode(design.x[[2, 0]], columns=[2, 0])
    pd.testing.assert_frame_equal(subset, pd.DataFrame({c: data[c].array for c in subset}))
    assert list(subset) == ["grade", "size"]


def test_decoded_frame_encodes_without_transform_inputs(data):
    design = build_design("y ~ log(size) + factor(`0`)", data, omit="response")
    assert_array_equal(design.schema.encode(design.schema.decode(design.x)).x, design.x)


def test_encode_values_uses_original_scale(design, schema):
    assert schema.encode_values(1, ["a", "c"]).tolist() == [2, 0]
    assert schema.encode_values(6, range(2)).tolist() == [0, 1]
    assert schema.encode_values(4, "2024-03-30").tolist() == [design.x[4, 0]]
    with pytest.raises(ValueError, match="Did you mean 'high'"):
        schema.encode_values(2, ["hihg"])


@pytest.mark.parametrize(
    "values", [pd.cut([1, 5], 2), pd.period_range("2024", periods=2, freq="M"), [True, False]]
)
def test_encode_values_accepts_all_levels(values):
    schema = build_design("~ a", {"a": pd.Categorical(values)}, omit="formula").schema
    assert schema.encode_values(0, schema.get_levels(0)).tolist() == [0, 1]


def test_schema_round_trip(data, design, schema):
    text = json.dumps(schema.to_json(), allow_nan=False)
    for restored in (Schema.from_json(json.loads(text)), pickle.loads(pickle.dumps(schema))):
        assert restored == schema
        assert_array_equal(restored.encode(data).x, design.x)
    assert schema != build_design(schema.formula, data[:2], omit="response").schema


def iter_entries(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_entries(node[key])


def test_corrupted_json_raises_or_gives_usable_schema(schema):
    stored = schema.to_json()
    invalid_values = [
        None,
        -1,
        10**30,
        "eval",
        "ordered",
        [],
        {},
        [[]],
        {"tuple": 1},
        ["value", 1.0],
    ]
    n_rejected = 0
    for node, key in list(iter_entries(stored)):
        original = node[key]
        for node[key] in invalid_values:
            try:
                restored = Schema.from_json(copy.deepcopy(stored))
            except ValueError:
                n_rejected += 1
            else:
                assert restored.decode(np.zeros((8, 1))).shape == (1, 8)
        node[key] = original
    assert n_rejected > 0


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("expression", ["eval", ["column", "size"]]),
        ("expression", ["log"]),
        ("expression", json.loads('["abs",' * 200 + '["column", "size"]' + "]" * 200)),
        ("levels", ["a", "a"]),
        ("levels", [{"timestamp": [10**30, "s", None]}]),
        ("levels", [{"timestamp": [0, "s", "dateutil/UTC"]}]),
        ("middle", 3),
        ("name", "absent"),
    ],
)
def test_malformed_variable_raises(schema, field, value):
    stored = schema.to_json()
    stored["variables"][-1][field] = value
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_json(stored)


def test_decode_distinguishes_equal_levels_of_different_types():
    levels = {"integer": [0, 1], "float": [0.0, 1.0], "boolean": [False, True], "reversed": [1, 0]}
    frame = pd.DataFrame({name: pd.Categorical(values, values) for name, values in levels.items()})
    frame = frame.assign(ordered=frame["integer"].cat.as_ordered(), number=[0.5, 2.0])
    design = build_design("~ .", frame, omit="response")
    pd.testing.assert_frame_equal(design.schema.decode(design.x), frame)


COLUMNS = {
    "float32": np.array([0.1, np.nan], np.float32),
    "int8": np.array([3, -4], np.int8),
    "large": np.array([2**60 + 1, 5]),
    "bool": np.array([True, False]),
    "nullable": pd.array([7, None], "Int64"),
    "nullable_bool": pd.array([True, None], "boolean"),
    "integer_levels": pd.Categorical([2, None]),
    "text_levels": pd.Categorical(["a", None]),
    "text": ["a", "b"],
    "date": pd.to_datetime(["2024-01-01", None]),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.combinations(COLUMNS, 2)))
def test_one_row_is_encoded_as_in_a_larger_table(first, second):
    frame = pd.DataFrame({name: COLUMNS[name] for name in (first, second)})
    design = build_design("~ .", frame, omit="response")
    for row in range(2):
        assert_array_equal(design.schema.encode(frame.iloc[[row]]).x, design.x[:, [row]])


@pytest.mark.parametrize("order", ["C", "F"])
def test_tall_table_is_encoded_in_either_memory_order(order):
    values = np.random.default_rng(0).random((40_000, 11)).copy(order)
    frame = pd.DataFrame(values, copy=False)
    schema = build_design("~ .", frame.iloc[:5, ::-1], omit="response").schema
    assert_array_equal(schema.encode(frame).x, values.T[::-1])
