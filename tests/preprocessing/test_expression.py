"""Transform values and formula variables match R's reference output."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imbalanced_rf.preprocessing import Schema, build_design

R_REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "formulas.json").read_text())


def parse_floats(texts):
    return np.array([np.nan if text in ("NA", None) else float(text) for text in texts])


def evaluate_transform(transform):
    data = {name: parse_floats(texts) for name, texts in R_REFERENCE["data"].items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is undefined in")
        return build_design(f"~ I({transform})", data, omit="response").x[0]


@pytest.mark.parametrize(("transform", "values"), R_REFERENCE["values"].items())
def test_values_match_r(transform, values):
    if values == "error":
        with pytest.raises(ValueError, match="Cannot read"):
            evaluate_transform(transform)
    else:
        # Libraries differ in the last bits of a power, and R's remainder uses 80-bit floats.
        assert_allclose(
            evaluate_transform(transform), parse_floats(values.split()), rtol=1e-12, atol=1e-12
        )


@pytest.mark.parametrize(("formula", "variables"), R_REFERENCE["variables"].items())
def test_variables_match_r(formula, variables):
    data = dict.fromkeys("yabcdef", (0, 1))
    if variables:
        names = build_design(f"y ~ {formula}", data, omit="response").schema.names
        assert sorted(names) == variables.split()
    else:
        with pytest.raises(ValueError, match="no predictors"):
            build_design(f"y ~ {formula}", data, omit="response")


@pytest.mark.parametrize(
    ("stored", "k", "value"),
    [
        (["%/%", ["*", ["value", 10.0], ["column", "k"]], ["value", 2.0]], 3, 15),
        (["log", ["column", "k"], ["value", 10.0]], 1000, np.log(1000) / np.log(10)),
        (["round", ["column", "k"], ["value", 1.0]], 0.15, 0.2),
        (["^", ["column", "k"], ["value", 0.5]], -np.inf, np.inf),
    ],
)
def test_format_1_expression_keeps_its_values(stored, k, value):
    schema = build_design("~ abs(k)", {"k": [1]}, omit="response").schema.to_json()
    schema["variables"][0]["expression"] = stored
    assert_array_equal(Schema.from_json(schema).encode({"k": [k]}).x, [[value]])


@pytest.mark.parametrize(
    "values", [[], ["a"], ["a", "b"], ["a", 0.0, "a", 1.0], ["a", 0.0, 1.0, 1.0], ["a", 0.0, "b"]]
)
def test_malformed_lookup_is_rejected_on_load(values):
    schema = build_design("~ abs(k)", {"k": [1]}, omit="response").schema.to_json()
    schema["variables"][0]["expression"] = ["lookup", ["column", "k"]] + [
        ["value", value] for value in values
    ]
    with pytest.raises(ValueError, match="a transform has an invalid"):
        Schema.from_json(schema)
