"""Formulas have R's semantics and cannot run code."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imbalanced_rf.preprocessing import build_design


@pytest.fixture
def data():
    return pd.DataFrame(
        {
            "id": [1, 2, 3, 4],
            "y": [0, 1, 0, 1],
            "Sepal.Length": [1.0, 2.0, 4.0, 8.0],
            "k": [-3, 0, 2, 5],
            "zip": [30, 10, 30, 20],
            "my x": ["m", "f", "f", "m"],
        }
    )


def build_from_formula(formula, data, **options):
    return build_design(formula, data, omit="response", **options)


PREDICTORS = ("id", "Sepal.Length", "k", "zip", "my x")


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ .", PREDICTORS),
        ("y~.-id", PREDICTORS[1:]),
        ("y ~ -1 + . - (id + `my x`)", PREDICTORS[1:-1]),
        ("y ~ . - id + id", PREDICTORS),
        ("y ~ . - y", PREDICTORS),
        ("y ~ .^9", PREDICTORS),
        ("y ~ . - id:k", PREDICTORS),
        ("as.factor(y) ~ .", PREDICTORS),
        ("C(`y`) ~ .", PREDICTORS),
        ("I(k > 0) ~ . - y", ("id", "Sepal.Length", "zip", "my x")),
        ("~ . - y", PREDICTORS),
        ("y ~ k", ("k",)),
        ("y ~ zip +\n k + zip", ("zip", "k")),
        ("y ~ (zip + k + zip)", ("zip", "k")),
        ("y ~ k:zip", ("k", "zip")),
        ("y ~ k*zip - 1", ("k", "zip")),
        ("y ~ 0 + k/zip", ("k", "zip")),
        ("y ~ k %in% zip", ("k", "zip")),
        ("y ~ . - k + abs(k) + abs( k )", ("id", "Sepal.Length", "zip", "my x", "abs(k)")),
        ("y ~ abs(k) + . + exp(k) - abs(k)", (*PREDICTORS, "exp(k)")),
    ],
)
def test_formula_resolves_predictor_names(data, formula, names):
    assert build_from_formula(formula, data).schema.names == names


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("log(Sepal.Length)", np.log([1, 2, 4, 8])),
        ("np.log(`Sepal.Length`)", np.log([1, 2, 4, 8])),
        ("log(Sepal.Length, base = 2)", [0, 1, 2, 3]),
        ("I(k^2)", [9, 0, 4, 25]),
        ("I(-k^2)", [-9, 0, -4, -25]),
        ("I(Sepal.Length^-1 * 1e1)", [10, 5, 2.5, 1.25]),
        ("I((k + 1) %% 3 - k %/% 2)", [3, 1, -1, -2]),
        ("I(k > 0 & id < 4 | !k >= 0)", [1, 0, 1, 0]),
        ("I(`my x` == 'm')", [1, 0, 0, 1]),
        ('I(`my x` != "a)~b")', [1, 1, 1, 1]),
        ("ifelse(k > 0, pmin(k, 3), round(k / 7, 1))", [-0.4, 0, 2, 3]),
        ("factor(zip)", [2, 0, 2, 1]),
        ("I(k + 9^9^9^9)", [np.inf] * 4),
    ],
)
def test_transforms_apply_to_training_and_new_data(data, term, values):
    design = build_from_formula(f"y ~ {term}", data)
    assert design.schema.names == (term,)
    assert_allclose(design.x[0], values, rtol=1e-14)  # Rounding error of a few operations.
    assert_array_equal(design.schema.encode(data[::-1]).x, design.x[:, ::-1])


def test_missing_values_follow_three_valued_logic():
    data = {"y": [0, 1, 0], "a": [np.nan, np.nan, 1], "b": [1, 0, 0]}
    design = build_from_formula("y ~ I(a > 0) + I(a | b) + I(a & b) + is.na(a)", data)
    nan = np.nan
    assert_array_equal(design.x, [[nan, nan, 1], [1, nan, 1], [nan, 0, 0], [1, 1, 0]])


def test_undefined_results_are_missing_with_a_warning(data):
    with pytest.warns(UserWarning, match=r"sqrt\(k\) is undefined in 1 of 4") as caught:
        design = build_from_formula("y ~ sqrt(k)", data)
    assert np.isnan(design.x[0]).tolist() == [True, False, False, False]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", ["class", "C", "I", "log", "1", 0, "größe", "my x", "v0", "rest"])
def test_reserved_and_non_identifier_column_names(name):
    data = pd.DataFrame({"y": [0, 1, 1], name: [1, 1, 2], "z": [5, 6, 7]})
    assert build_from_formula("y ~ .", data).schema.names == (name, "z")
    assert build_from_formula(f"y ~ . - `{name}`", data).schema.names == ("z",)
    assert build_from_formula(f"`{name}` ~ .", data).schema.names == ("y", "z")
    assert build_from_formula(f"y ~ log2(`{name}`)", data).x.tolist() == [[0, 0, 1]]
    if str(name).isidentifier():
        assert build_from_formula(f"y ~ {name} + log2({name})", data).x.tolist() == [
            [1, 1, 2],
            [0, 0, 1],
        ]


def test_unquoted_one_is_intercept_despite_column_name():
    with pytest.warns(UserWarning, match="write `1`"):
        assert build_from_formula("y ~ . - 1", {"y": [0, 1], "1": [2, 3]}).schema.names == ("1",)


def test_exclude_applies_only_to_dot(data):
    assert build_from_formula("y ~ .", data, exclude=["id"]).schema.names == PREDICTORS[1:]
    assert "id" in build_from_formula("y ~ . + id", data, exclude=["id"]).schema.names


def test_from_dot_omits_explicit_predictors(data):
    design = build_from_formula("y ~ . - id + k + log(zip)", data)
    assert design.from_dot == {"Sepal.Length", "zip", "my x"}
    assert not design.schema.encode(data).from_dot
    assert not build_from_formula("y ~ k", data).from_dot


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ . - zipp", "no column 'zipp'. Did you mean 'zip'"),
        ("yy ~ .", "Did you mean 'y'"),
        ("y ~ k + my x", "backticks round it: `my x`"),
        ("y ~ y + k", "'y' is the response"),
        ("factor(y) ~ log(y)", "'y' is the response"),
        ("y ~ 1", "no predictors"),
        ("y ~ k - k", "no predictors"),
        ("y ~", "Cannot read"),
        ("y", "one '~'"),
        ("y + k ~ .", "one response"),
        ("y ~ k zip", "Cannot read"),
        ("y ~ k +", "Cannot read"),
        ("y ~ (k", "Cannot read"),
        ("y ~ k^zip", "Cannot read"),
        ("y ~ log(k", "closing"),
        ("y ~ k | zip", r"outside I\("),
        ("y ~ k + 2", "constant 2"),
        ("y ~ I(2)", "uses no column"),
        ("y ~ sqr(k)", "Did you mean 'sqrt'"),
        ("y ~ poly(k, 2)", "Compute the column first"),
        ("y ~ sqrt(k, 2)", "Compute the column first"),
        ("y ~ factor(k, levels = 2)", "argument 'levels'"),
        ("y ~ I(k[0])", "Compute the column first"),
        ("y ~ I(print('a'))", "calls 'print'"),
        ("y ~ I(k.__class__)", "no column"),
        ("y ~ log(`my x`)", "needs numbers"),
        ("y ~ I(`my x` == 1)", "compares text"),
        ("y ~ " + "*".join(f"I(k + {i})" for i in range(30)) + " - k", "Join them with"),
        pytest.param("y ~ " + "abs(" * 500 + "k" + ")" * 500, "at most 100 deep", id="deep"),
    ],
)
def test_invalid_formula_raises(data, formula, message):
    with pytest.raises(ValueError, match=message):
        build_from_formula(formula, data)


def test_duplicate_column_names_raise(data):
    with pytest.raises(ValueError, match="more than one column named 'k'"):
        build_from_formula("y ~ .", data.rename(columns={"zip": "k"}))


def test_thousands_of_terms():
    names = [f"x{j}" for j in range(3000)]
    data = pd.DataFrame(np.eye(2, 3000), columns=names).assign(y=[0, 1])
    assert build_from_formula("y ~ " + " + ".join(names), data).schema.names == tuple(names)
    assert build_from_formula("y ~ . - " + " - ".join(names[:1200]), data).schema.names == tuple(
        names[1200:]
    )


def test_stored_schema_does_not_import_formulaic(data):
    stored = build_from_formula("y ~ abs(k)", data).schema.to_json()
    code = (
        "import sys; from imbalanced_rf.preprocessing import Schema;"
        f"Schema.from_json({stored}).encode({{'k': [1]}});"
        "print('formulaic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_hyphenated_column_is_not_parsed_as_subtraction():
    data = {"y": ["a", "b"], "job": [1, 2], "age": [3, 4], "job-age": [5, 6]}
    with pytest.raises(ValueError, match="backticks round it: `job-age`"):
        build_design("y ~ . - job-age", data, omit="response")
    for formula, names in (". - `job-age`", ("job", "age")), (". - job - age", ("job-age",)):
        assert build_design(f"y ~ {formula}", data, omit="response").schema.names == names


def test_duplicated_response_column_raises():
    data = {"y": ["a", "b"], "x": [1, 2], "y.1": [3, 4], "y.2": ["a", "b"]}
    with pytest.raises(ValueError, match=r"'y.2' is the response again.* - `y.2`"):
        build_design("y ~ .", data, omit="response")
    assert build_design("y ~ . - y.2", data, omit="response").schema.names == ("x", "y.1")
