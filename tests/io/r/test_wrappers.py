"""caret and tidymodels fits predict as in R, from the user's own columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imbalanced_rf as irf
from imbalanced_rf.io.r import _model_matrix, _reader, _text_order
from imbalanced_rf.io.r._base import Splits
from imbalanced_rf.io.r._contrasts import ARITHMETICS, compute_polynomial_contrasts
from imbalanced_rf.io.r._scaling import Scaling
from tests.reference.r_wrappers import (
    DIRECTORY,
    EXPECTED,
    NEW_ROWS,
    PROBABILITIES,
    TRAINING_ROWS,
    load_objects,
    read_object,
    read_wrapper,
    replace_item,
)

SELF_CONTAINED = [name for name in PROBABILITIES if not name.startswith(("text", "final"))]


def assert_matches_r(fit, name, rows=NEW_ROWS):
    assert_allclose(fit.predict(rows).predicted, PROBABILITIES[name], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_probabilities_match_r_after_save_and_load(name, tmp_path):
    fit = read_wrapper(name)
    assert_matches_r(fit, name)
    fit.save(tmp_path / "fit.irf")
    loaded = irf.load(tmp_path / "fit.irf")
    assert_matches_r(loaded, name)
    assert repr(loaded) == repr(fit)


@pytest.mark.parametrize("name", sorted({*SELF_CONTAINED} - {"roughfixed", "oversampled"}))
def test_shap_values_sum_to_r_probabilities(name):
    explanation = irf.shap_values(read_wrapper(name, TRAINING_ROWS), NEW_ROWS[:5])
    total = explanation.values.sum(axis=1) + explanation.base_values
    differences = abs(np.array(PROBABILITIES[name][:5]).T - total.to_numpy()).max(axis=1)
    assert differences.min() < 1e-9


def test_rds_and_workspace_files_are_read():
    assert_matches_r(irf.read_r_forest(DIRECTORY / "caret.rds"), "scaled")
    # The workspace also holds the fit's finalModel and a caret fit of another method.
    assert_matches_r(irf.read_r_forest(DIRECTORY / "workspace.RData"), "parallel")


def test_scaled_predictors_keep_their_names_and_units():
    fit = read_wrapper("scaled")
    columns = ["age", "dose", "bmi (kg)"]
    assert_array_equal(fit.xvar[columns], TRAINING_ROWS[columns])
    assert fit.predict(fit.xvar).predicted.equals(fit.predicted)
    assert_allclose(fit.predicted_oob, load_objects()["scaled"]["finalModel"]["votes"].to_floats())


def test_inverted_splits_route_adjacent_floats_like_scaled_splits():
    rng = np.random.default_rng(0)
    scaling = Scaling(rng.normal(size=50) * 100, rng.exponential(size=50), rng.normal(size=50))
    column, split_value = np.arange(50), rng.normal(size=50)
    splits = Splits(column, split_value, *[np.empty(0)] * 5)
    with np.errstate(over="ignore"):
        inverted = scaling.invert_splits(splits).split_value
    assert (scaling.apply(column, inverted) <= split_value).all()
    assert (scaling.apply(column, np.nextafter(inverted, np.inf)) > split_value).all()


@pytest.mark.parametrize("level_count", range(2, 13))
def test_polynomial_contrasts_match_r_exactly(level_count):
    expected = list(map(float.fromhex, EXPECTED["contrasts"][level_count - 2]))
    candidates = [compute_polynomial_contrasts(level_count, a) for a in ARITHMETICS]
    assert expected in [np.ravel(columns).tolist() for columns in candidates]
    for columns in candidates:
        assert_allclose(np.ravel(columns), expected, atol=1e-10)


def test_splits_select_the_rounding_of_contrasts(monkeypatch):
    monkeypatch.setattr(_model_matrix, "ARITHMETICS", ARITHMETICS[::-1])
    assert_matches_r(read_wrapper("formula"), "formula")
    monkeypatch.setattr(_model_matrix, "ARITHMETICS", ARITHMETICS[-1:])
    with pytest.raises(ValueError, match="depend on how R rounded the contrasts"):
        read_wrapper("formula")


def test_dummy_columns_handle_unseen_misspelt_and_missing_levels():
    fit, rows = read_wrapper("parallel"), NEW_ROWS[:20]
    with pytest.warns(UserWarning, match="'sex' has values not seen.*'x'.*the level 'm'"):
        unseen = fit.predict(rows.assign(sex="x"))
    assert unseen.predicted.equals(fit.predict(rows.assign(sex="m")).predicted)
    assert_matches_r(fit, "parallel", NEW_ROWS.assign(sex=NEW_ROWS.sex + " "))
    with pytest.warns(UserWarning, match="20 of 20 rows have missing values"):
        assert fit.predict(rows.assign(sex="?")).predicted.isna().all(axis=None)
    with pytest.raises(ValueError, match="differ only in case"):
        fit.predict(rows.assign(sex="F"))
    with pytest.raises(ValueError, match="Use its levels 'm', 'f'"):
        fit.predict(rows.assign(sex=1))


@pytest.mark.parametrize("name", ["up", "up_without_rows", "down", "synthetic", "oversampled"])
def test_resampled_fit_has_no_oob_results(name):
    fit = read_wrapper(name)
    assert fit.predicted_oob is fit.err_rate is fit.forest.vimp is None
    assert "OOB" not in repr(fit)
    for compute in irf.get_imbalanced_performance, irf.vimp, irf.calibrate, irf.cross_validate:
        with pytest.raises(ValueError, match=r"(re|over)sampled"):
            compute(fit)
    assert irf.importance(fit).shape == (len(fit.xvar_names), 1)
    assert ("Class frequencies" in repr(fit)) == (name != "up_without_rows")


def test_resampled_fit_reports_the_original_class_counts():
    expected = TRAINING_ROWS.y.value_counts().sort_index()
    for fit in read_wrapper("up"), read_wrapper("up_without_rows", TRAINING_ROWS):
        assert_array_equal(fit.forest.class_counts, expected)


def test_stored_rows_detect_a_wrong_conversion():
    fit = load_objects()["scaled"]
    unscaled = replace_item(fit, "preProcess", None)
    with pytest.raises(ValueError, match="preprocessing cannot be reproduced"):
        read_object(unscaled)


def test_other_rows_are_rejected():
    with pytest.raises(ValueError, match=r"data does not hold the rows.*other values of 'age'"):
        read_wrapper("scaled", TRAINING_ROWS.assign(age=TRAINING_ROWS.age + 1))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pca", "preProcess has pca"),
        ("box_cox", "preProcess has BoxCox"),
        ("imputed", "preProcess has medianImpute"),
        ("filtered", "nzv"),
        ("polynomial", r"term poly\(age, 2\)"),
        ("custom", "method='custom'.*finalModel"),
        ("caret_glm", "method='glm'"),
        ("caret_regression", "'regression'"),
        ("caret_steps", "step_log"),
        ("recipe_steps", "step_normalize"),
        ("postprocessed", "postprocessor 'tailor'"),
        ("ranger_engine", "engine 'ranger'"),
        ("untrained", "has not been fitted"),
    ],
)
def test_unsupported_step_is_named(name, message):
    with pytest.raises(ValueError, match=message):
        read_wrapper(name)


@pytest.mark.parametrize("row_count", [None, 0, 100])
@pytest.mark.parametrize("name", ["scaled_final_model", "dummy_final_model", "engine_fit"])
def test_inner_model_requires_the_whole_object(name, row_count):
    with pytest.raises(ValueError, match="Save the whole train object or workflow"):
        read_wrapper(name, None if row_count is None else TRAINING_ROWS[:row_count])


def test_inner_model_is_read_with_the_columns_that_it_was_grown_on():
    assert_matches_r(read_wrapper("final_model", TRAINING_ROWS), "final_model")
    age = TRAINING_ROWS.age
    baked = TRAINING_ROWS.assign(age=(age - age.mean()) / age.std())
    assert read_wrapper("engine_fit", baked).xvar.age.equals(baked.age)
    dummies = TRAINING_ROWS.assign(sexf=TRAINING_ROWS.sex == "f")
    fit = read_wrapper("dummy_final_model", dummies)
    assert_matches_r(fit, "parallel", NEW_ROWS.assign(sexf=NEW_ROWS.sex == "f"))


def use_natural_order(rows):
    return rows.astype({"band": pd.CategoricalDtype(["<30", "30-60", ">60"], ordered=True)})


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, use_natural_order])
@pytest.mark.parametrize("name", ["text", "text_xy", "text_ascii"])
def test_text_order_is_recovered_from_training_rows(name, convert):
    for data in None, convert(TRAINING_ROWS)[:0]:
        with pytest.raises(ValueError, match=r"(?s)'band'.*data= and all the training rows"):
            read_wrapper(name, data).predict(convert(NEW_ROWS))
    fit = read_wrapper(name, convert(TRAINING_ROWS))
    assert_matches_r(fit, name, convert(NEW_ROWS))
    assert_matches_r(fit, name)


def test_digits_are_ranked_as_text():
    assert_matches_r(read_wrapper("text_digits", TRAINING_ROWS), "text_digits")


def test_unknown_text_order_is_declared_with_a_categorical():
    training, new = (rows.assign(k="k" + rows.k.astype(str)) for rows in (TRAINING_ROWS, NEW_ROWS))
    with pytest.raises(ValueError, match="no known order of 'k'; make each an ordered categorical"):
        read_wrapper("text_numeric", training)
    declared = training.astype({"k": pd.CategoricalDtype(["k2", "k4", "k10"], ordered=True)})
    assert_matches_r(read_wrapper("text_numeric", declared), "text_numeric", new)


def declare_r_order(rows):
    orders = {"band": ["<30", ">60", "30-60"], "ward": ["_c", "a b", "Ab", "ac", "B"]}
    return rows.astype({name: pd.CategoricalDtype(v, ordered=True) for name, v in orders.items()})


def test_ambiguous_text_order_is_declared_with_a_categorical(monkeypatch):
    def accept_every_order(r_fit, _):
        return _text_order.find_text_order(r_fit, lambda _: None)

    monkeypatch.setattr(_reader, "find_text_order", accept_every_order)
    with pytest.raises(ValueError, match="several orders of the text in 'band', 'ward'"):
        read_wrapper("text", TRAINING_ROWS)
    assert_matches_r(read_wrapper("text", declare_r_order(TRAINING_ROWS)), "text")


def test_unknown_order_of_stored_text_is_declared_with_a_categorical(monkeypatch):
    monkeypatch.setattr(_text_order, "COLLATIONS", ())
    with pytest.raises(ValueError, match=r"needs data=.*'band', 'ward'.*ordered categorical"):
        read_wrapper("xy_text")
    assert_matches_r(read_wrapper("xy_text", declare_r_order(TRAINING_ROWS)), "xy_text")
