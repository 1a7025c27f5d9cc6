"""onnxruntime must give the probabilities and labels of `predict`. All data are simulated."""

import json
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.persistence._onnx.runtime import assert_export_equals_predict, read_metadata, run_model
from tests.reference import r_fits, r_wrappers
from tests.saved.fits import KINDS, get_fit, simulate_mixed_data

pytestmark = pytest.mark.filterwarnings("ignore:.*in the bag of every tree")


def add_missing_and_unseen(rows, seed=0):
    rng, rows = np.random.default_rng(seed), rows.copy()
    for name, column in rows.items():
        if column.dtype == bool:
            column = column.astype("boolean")
        elif column.dtype.kind == "i":
            column = column.astype("Int64")
        elif isinstance(column.dropna().iloc[0], str):
            column = column.astype(object).mask(rng.random(len(rows)) < 0.1, "unseen")
        rows[name] = column.mask(rng.random(len(rows)) < 0.1)
    return rows


NEW = add_missing_and_unseen(
    pd.concat([simulate_mixed_data(), simulate_mixed_data(seed=2)], ignore_index=True)
).drop(columns=["y", "stage"])


def simulate_study(rng, n_classes=2, n=300):
    y = rng.integers(n_classes, size=n) * (rng.random(n) < 0.6)
    columns = {
        "y": pd.Categorical(y),
        "x": (rng.normal(size=n) + y).round(1),
        "dose": rng.lognormal(size=n).round(2) + 0.01,
        "site": rng.choice(["a", "Bé", "c d", "名"], n),
        "clinic": pd.Categorical([f"c{k}" for k in rng.integers(rng.choice([40, 150]), size=n)]),
        "code": pd.Categorical(rng.choice([3, 10, 25], n)),
        "grade": pd.Categorical.from_codes(rng.integers(3, size=n), ["lo", "mid", "hi"], True),
        "flag": rng.random(n) < 0.3,
        "day": pd.to_datetime(rng.integers(20_000, size=n), unit="D"),
        "stay": pd.to_timedelta(rng.integers(99, size=n), unit="h"),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("seed", range(12))
def test_random_fit_equals_predict(seed, tmp_path):
    rng, n_classes = np.random.default_rng(seed), [2, 2, 3, 7][seed % 4]
    data = simulate_study(rng, n_classes)
    options = {"ntree": int(rng.choice([2, 10, 30])), "nodesize": int(rng.choice([1, 3, 30]))}
    formula = f"y ~ . - dose + {rng.choice(['log(dose)', 'I(x / dose)', 'sqrt(dose)'])}"
    if seed % 3 == 0:
        cutoff = rng.integers(1, 5, n_classes)
        fit = irf.random_forest(formula, data, cutoff=cutoff / cutoff.sum(), seed=seed, **options)
    elif n_classes == 2:
        method = str(rng.choice(["rfq", "brf", "standard"]))
        fit = irf.imbalanced(formula, data, method=method, seed=seed, **options)
    else:
        fit = irf.rfsrc(formula, data, seed=seed, **options)
    rows = pd.concat([data, simulate_study(rng)], ignore_index=True).drop(columns="y")
    assert_export_equals_predict(fit, add_missing_and_unseen(rows, seed), tmp_path)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "unsupervised"])
def test_every_kind_of_fit_equals_predict_and_exports_the_same_without_data(kind, tmp_path):
    fit = get_fit(kind)
    expected = assert_export_equals_predict(fit, NEW, tmp_path).read_bytes()
    fit.save(tmp_path / "fit.irf", data=False)
    irf.load(tmp_path / "fit.irf").to_onnx(tmp_path / "loaded.onnx")
    assert (tmp_path / "loaded.onnx").read_bytes() == expected


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_probability_equal_to_the_threshold_is_the_event(positive, tmp_path):
    fit = irf.random_forest("y ~ dose + site + age", simulate_mixed_data(), 40, seed=1)
    fit, rows = irf.calibrate(fit, positive=positive), simulate_mixed_data()
    for threshold in np.unique(fit.predict(rows).predicted[positive])[::4]:
        assert_export_equals_predict(irf.set_threshold(fit, float(threshold)), rows, tmp_path)


@pytest.mark.parametrize("options", [{"nodesize": 100}, {"sampsize": 2}])
@pytest.mark.parametrize("response", ["y", "factor(stage)"])
def test_trees_without_a_split(response, options, tmp_path):
    fit = irf.rfsrc(f"{response} ~ dose + site", simulate_mixed_data(), 40, seed=1, **options)
    assert min(fit.leaf_count) == 1
    assert_export_equals_predict(fit, NEW, tmp_path)


def test_chained_splits_on_one_factor_keep_their_missing_directions(tmp_path):
    fit = irf.random_forest("y ~ site", simulate_mixed_data(), 200, sampsize=20, seed=1)
    assert_export_equals_predict(fit, NEW, tmp_path)


@pytest.mark.parametrize("row_count", [0, 1])
def test_smallest_batches(row_count, tmp_path):
    assert_export_equals_predict(get_fit("calibrated"), NEW[:row_count], tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", r_fits.FITS)
def test_forest_from_r_equals_predict(name, tmp_path):
    rows = add_missing_and_unseen(
        r_fits.get_new_rows(name).drop(columns=["y", "z"], errors="ignore")
    )
    assert_export_equals_predict(r_fits.read_fit(name, with_data=True), rows, tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [n for n in r_wrappers.PROBABILITIES if not n.startswith("final")])
def test_caret_or_tidymodels_fit_equals_r(name, tmp_path):
    data = None if name in ("roughfixed", "oversampled") else r_wrappers.TRAINING_ROWS
    fit, rows = r_wrappers.read_wrapper(name, data), r_wrappers.NEW_ROWS
    proba, _ = run_model(assert_export_equals_predict(fit, rows, tmp_path), rows)
    np.testing.assert_allclose(proba, r_wrappers.PROBABILITIES[name], rtol=0, atol=1e-9)
    if data is not None:
        rows = rows.drop(columns=fit.forest.schema.response, errors="ignore")
        assert_export_equals_predict(fit, add_missing_and_unseen(rows), tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("terms", "n_variables"), [("age + site + dose", 1), ("seen + age", None)])
def test_selected_fit_needs_only_one_input(terms, n_variables, tmp_path):
    fit = irf.imbalanced(f"y ~ {terms}", simulate_mixed_data(), 40, seed=1)
    selection = irf.select_variables(fit, n_variables, seed=1)
    assert selection.rf.forest.schema.is_intercept_only == (n_variables is None)
    path = assert_export_equals_predict(selection, NEW, tmp_path)
    assert [item.name for item in onnx.load(path).graph.input] == [
        selection.rf.xvar_names[0] if n_variables else "seen"
    ]


def test_forest_from_r_without_node_counts_gives_nan_for_rows_that_need_them(tmp_path):
    fit, rows = r_fits.read_fit("xy"), r_fits.get_new_rows("xy")
    with pytest.warns(UserWarning, match="gives NaN.*data="):
        path = assert_export_equals_predict(fit, rows, tmp_path)
    for changes in ({"x": np.nan}, {"f": "unseen"}):
        proba, labels = run_model(path, rows.assign(**changes))
        assert np.isnan(proba).all()
        assert set(labels) == {""}


def test_metadata_describes_the_model_and_its_inputs(tmp_path):
    fit = get_fit("rfq")
    fit.to_onnx(path := tmp_path / "model.onnx")
    metadata, graph = read_metadata(path), onnx.load(path).graph
    assert (metadata["formula"], metadata["positive"]) == (fit.forest.schema.formula, "yes")
    assert json.loads(metadata["classes"]) == ["no", "yes"]
    assert float(metadata["threshold"]) == fit.threshold
    assert [tuple(item.values()) for item in json.loads(metadata["inputs"])] == [
        ("dose", "number", None, None),
        ("site", "factor", None, ["a", "B", "c", "d", "e"]),
        ("grade", "ordered", None, ["lo", "mid", "hi"]),
        ("smoker", "boolean", "0 or 1", None),
        ("seen", "date", "seconds since 1970-01-01 00:00 UTC", None),
        ("age", "number", None, None),
    ]
    assert [item.name for item in graph.output] == ["probabilities", "label"]


def test_tuning_result_exports_its_forest_without_row_identifiers(tmp_path):
    data = simulate_mixed_data().rename("patient-{}".format)
    groups = data.subject.map("family-{}".format)
    result = irf.tune("y ~ dose + site", data, 20, shrinkage=5, nodesize=5, groups=groups, seed=1)
    content = assert_export_equals_predict(result, data, tmp_path).read_bytes()
    assert b"patient-" not in content
    assert b"family-" not in content


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ dose + site", "unsupervised"),
        ("y ~ label", "cannot be named 'label'"),
        ("y ~ factor(log(stage + 2))", r"factor\(log\(stage \+ 2\)\)' has no ONNX form"),
        ("y ~ sin(age * pi / 6)", r"Write round\(sin\(age \* pi / 6\), 10\)"),
        ("y ~ mixed", "several levels of 'mixed' would be the text '1'"),
    ],
)
def test_unsupported_fit_raises_and_keeps_the_existing_file(formula, message, tmp_path):
    data = simulate_mixed_data().assign(label=lambda d: d.dose, mixed=pd.Categorical([1, "1"] * 60))
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        irf.random_forest(formula, data, 5, seed=1).to_onnx(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_model_past_the_size_limit_raises_and_keeps_the_existing_file(tmp_path, monkeypatch):
    get_fit("rfq").to_onnx(path := tmp_path / "model.onnx")
    size, limit = path.stat().st_size, "imbalanced_rf.persistence._onnx._trees.MAX_MODEL_BYTES"
    monkeypatch.setattr(limit, size)
    get_fit("rfq").to_onnx(path)
    path.write_text("old")
    for n_bytes in (size - 1, 100):
        monkeypatch.setattr(limit, n_bytes)
        with pytest.raises(ValueError, match=r"limited to 2 GiB.*ntree"):
            get_fit("rfq").to_onnx(path)
    assert path.read_text() == "old"


def test_missing_onnx_package_raises_an_error_that_names_the_extra(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if "imbalanced_rf.persistence._onnx" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"imbalanced-rf\[onnx\]"):
        get_fit("rfq").to_onnx(tmp_path / "model.onnx")
