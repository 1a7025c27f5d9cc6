"""Transforms and levels must be encoded as in `predict`. All data are simulated."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.preprocessing import Variable
from tests.kinds import replace_ensemble_fields
from tests.persistence._onnx.runtime import assert_export_equals_predict, read_metadata, run_model
from tests.persistence._onnx.test_export import add_missing_and_unseen, simulate_study

RNG = np.random.default_rng(1)
DATA = simulate_study(RNG).assign(
    k=RNG.choice([1, 2, 8, 10, 1000], 300),
    other=RNG.choice(["a", "c d"], 300),
    note=RNG.choice(np.array(["seen", None]), 300),
    visit=pd.to_datetime(RNG.integers(4, size=300), unit="D", utc=True).tz_convert("Asia/Tokyo"),
)
ROWS = pd.concat([DATA, add_missing_and_unseen(DATA)], ignore_index=True).drop(columns="y")


def fit_terms(terms, data=DATA):
    return irf.rfsrc(f"y ~ {terms}", data, 30, seed=1)


@pytest.mark.parametrize(
    "terms",
    [
        "log(dose) + log2(dose) + log10(dose) + log1p(dose) + log(dose, 3)",
        "exp(x) + expm1(x) + I(x^3) + I(dose^0.3) + sin(x) + cos(x) + tan(x)",
        "I(log(dose) - 0.7) + I(1 / dose * x) + I(k * 1.000000001)",
        "floor(log10(k)) + I(log2(k) >= 3)",
        "log(x) + log1p(x) + exp(x * 400) + round(cos(k * pi), 10) + I((x - 0.5)^2)",
        "round(dose, 1) + I(x %% 0.3) + I(x %/% 0.3) + pmin(x, 0) + ifelse(flag, x, 2 * pi)",
        "factor(k) + factor(flag) + factor(round(x)) + ordered(site) + factor(code)",
        "k + ordered(k) + factor(x > 0) + factor(visit) + I(day) + I(stay)",
        "I(site == 'a') + I('c d' != site) + I(grade == 'mid' | x > 1) + I(code == 10)",
        "site + I(site == 'Bé') + I(site == 'unseen') + I(site == other) + I(k == 8 & !flag)",
        "is.na(note) + is.na(day) + is.na(x) + is.na(grade) + visit",
    ],
)
@pytest.mark.filterwarnings("ignore:log.* is undefined", "ignore:Omitting incomplete rows")
def test_transforms_equal_predict(terms, tmp_path):
    assert_export_equals_predict(fit_terms(terms), ROWS, tmp_path)


@pytest.mark.parametrize("term", ["log(dose)", "log10(dose)", "exp(dose)", "I(dose^3)"])
def test_values_that_differ_in_the_last_bits_are_separated_as_in_predict(term, tmp_path):
    data = DATA.assign(dose=DATA.dose.round(1) + 0.1 + DATA.x - DATA.x)
    assert data.dose.nunique() > data.dose.round(9).nunique()
    assert_export_equals_predict(fit_terms(term, data), data, tmp_path)


def test_input_kinds_are_saved_and_are_inferred_for_older_files(tmp_path):
    fit = fit_terms("log(dose) + factor(k) + I(site == 'a') + I(day) + factor(grade)")
    schema = fit.forest.schema
    assert [Variable.from_json(v.to_json()).input_kinds for v in schema.variables.values()] == [
        (kind,) for kind in ("number", "number", "text", "date", "ordered")
    ]
    with pytest.raises(ValueError, match="invalid"):
        Variable.from_json(schema.variables[0].to_json() | {"input_kinds": ["float"]})
    variables = {j: replace(v, input_kinds=()) for j, v in schema.variables.items()}
    fit = replace_ensemble_fields(fit, schema=replace(schema, variables=variables))
    inputs = json.loads(read_metadata(assert_export_equals_predict(fit, ROWS, tmp_path))["inputs"])
    assert [item["kind"] for item in inputs] == ["number", "number", "factor", "date", "factor"]


def test_other_spelling_is_an_unseen_level(tmp_path):
    fit_terms("site + x").to_onnx(path := tmp_path / "model.onnx")
    known, variant, unseen = (run_model(path, DATA.assign(site=v))[0] for v in ("a", " A", "z"))
    np.testing.assert_array_equal(variant, unseen)
    assert (known != unseen).any()


def test_empty_level_gets_another_spelling(tmp_path):
    data = DATA.assign(site=pd.Categorical(DATA.site.replace("a", "")))
    fit = fit_terms("site + x", data)
    with pytest.warns(UserWarning, match=r"reads that level as '\(blank\)'"):
        fit.to_onnx(path := tmp_path / "model.onnx")
    proba, _ = run_model(path, DATA.assign(site=DATA.site.replace("a", "(blank)")))
    np.testing.assert_allclose(proba, fit.predict(data).predicted, rtol=0, atol=1e-9)


def test_any_column_name_is_an_input_name(tmp_path):
    data = DATA[["y", "x", "dose", "site", "k"]].set_axis(["y", "_1", "__c0", "my é", 7], axis=1)
    assert_export_equals_predict(fit_terms(".", data), data, tmp_path)
