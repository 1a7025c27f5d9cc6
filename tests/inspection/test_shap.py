"""SHAP values through the public API."""

import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.metrics import roc_auc_score

import imbalanced_rf as irf
from tests.kinds import KINDS, fit_kind, make_study_data, replace_ensemble_fields
from tests.reference import r_fits
from tests.tree.test_concurrency import interrupt_when, list_busy_threads


def assert_adds_up(result, predicted):
    total = result.base_values + result.values.sum(axis=1, skipna=False)
    expected = predicted[result.target]
    pd.testing.assert_series_equal(total, expected, check_names=False, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_values_add_up_to_the_prediction_of_each_class(kind):
    fit, new = fit_kind(kind), make_study_data(30, seed=1)
    assert irf.shap_values(fit).target == fit.minority
    for target in fit.classes:
        assert_adds_up(irf.shap_values(fit, target=target), fit.predicted_oob)
        result = irf.shap_values(fit, new, target=target)
        assert_adds_up(result, fit.predict(new).predicted)
        assert result.values.columns.tolist() == fit.xvar_names


@pytest.mark.parametrize("target", ["yes", "no"])
def test_values_add_up_to_a_tuned_risk(target):
    fit = irf.tune("y ~ .", make_study_data(), ntree=40, mtry=2, shrinkage=10, seed=1).rf
    assert_adds_up(irf.shap_values(fit, target=target), fit.predicted_oob)


def test_no_column_predicts_the_outcome_on_noise():
    x = np.random.default_rng(0).normal(size=(600, 3))
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.arange(600) < 150)
    fit = irf.imbalanced("y ~ .", data, ntree=60, seed=1)
    oob, in_sample = (
        irf.shap_values(fit, rows).values.apply(lambda values: roc_auc_score(data["y"], values))
        for rows in (None, data)
    )
    # The standard error of an AUC of OOB predictions on these rows is about 0.035.
    assert (oob - 0.5).abs().max() < 0.12 and in_sample.min() > 0.8


def test_duplicated_rows_are_not_explained_by_the_trees_of_their_copies():
    data = make_study_data()
    fit = irf.imbalanced("y ~ .", pd.concat([data, data[data["y"] == "yes"]]), ntree=80, seed=1)
    assert fit.forest.rows.duplicates is not None
    assert_adds_up(irf.shap_values(fit), fit.predicted_oob)


def test_rows_without_oob_trees_are_missing():
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        fit = fit_kind("rfq", ntree=3)
    result = irf.shap_values(irf.calibrate(fit))
    assert_adds_up(result, irf.calibrate(fit).predicted_oob)
    assert result.values.isna().all(axis=1).tolist() == (fit.oob_times == 0).tolist()
    with pytest.raises(ValueError, match="no out-of-bag tree"):
        irf.plot_shap(result, row=result.values.index[fit.oob_times.argmin()])
    with pytest.raises(ValueError, match=r"has none\. Give newdata"):
        irf.shap_values(fit_kind("rfq", bootstrap="none"))


def test_training_rows_in_newdata_are_labelled_in_sample():
    fit, data = fit_kind("rfq"), make_study_data()
    for rows in data, data.drop(columns="y"), data[3:4]:
        result = irf.shap_values(fit, rows)
        assert result.in_sample and "in sample" in repr(result)
        assert irf.plot_shap(result).get_xlabel().endswith("(in sample)")
    assert not irf.shap_values(fit, make_study_data(seed=1)).in_sample
    assert "out of bag" in repr(irf.shap_values(fit))


def test_importance_follows_the_event_and_the_population():
    fit = irf.calibrate(fit_kind("rfq"), prevalence=0.98, positive="no")
    result = irf.shap_values(fit)
    assert result.target == "no"
    by_class = result.values.abs().groupby(fit.yvar, observed=True).mean()
    expected = 0.98 * by_class.loc["no"] + 0.02 * by_class.loc["yes"]
    np.testing.assert_allclose(result.importance, expected[result.importance.index])


def test_calibration_scales_a_rows_values_by_one_positive_factor():
    uncalibrated = fit_kind("brf")
    fit = irf.calibrate(uncalibrated)
    result = irf.shap_values(fit)
    assert_adds_up(result, fit.predicted_oob)
    factors = (result.values / irf.shap_values(uncalibrated).values).to_numpy()
    assert factors.min() > 0 and np.ptp(factors) > 0.1
    np.testing.assert_allclose(factors, np.tile(factors[:, :1], 5))


def test_row_at_base_value_is_scaled_by_calibrator_slope():
    cells = [(a, b, int(i < 1 + a + b)) for a in (0, 1) for b in (0, 1) for i in range(4)]
    data = pd.DataFrame(cells, columns=["a", "b", "y"])
    uncalibrated = irf.rfsrc("y ~ .", data, ntree=1, mtry=2, bootstrap="none")
    fit = replace_ensemble_fields(
        uncalibrated, calibration=(0.0, 2.0, 0.0)
    )  # The slope at a vote fraction of 0.5 is 2.
    result = irf.shap_values(fit, pd.DataFrame({"a": [0], "b": [1]}), target=1)
    np.testing.assert_allclose(
        result.values, [[-0.25, 0.25]], rtol=1e-6
    )  # The secant's rounding error.


def test_unused_predictor_has_zero_values():
    fit = irf.imbalanced("y ~ .", make_study_data().assign(constant=1.0), ntree=40, seed=1)
    for model in fit, irf.calibrate(fit):
        result = irf.shap_values(
            model, make_study_data(20).assign(constant=np.arange(20.0)), target="no"
        )
        assert (result.values["constant"] == 0).all()
        assert result.importance.index[[0, -1]].tolist() == ["signal", "constant"]


def test_incomplete_rows_are_missing_unless_imputed():
    fit, new = fit_kind("rfq"), make_study_data(10)
    new.loc["case 3", ["signal", "site"]] = np.nan
    with pytest.warns(UserWarning, match="1 of 10 rows .* are not explained"):
        result = irf.shap_values(fit, new)
    assert result.values.isna().sum(axis=1).tolist() == [0, 0, 0, 5, 0, 0, 0, 0, 0, 0]
    assert "9 of 10" in repr(result)
    options = {"na_action": "na.impute"}
    assert_adds_up(irf.shap_values(fit, new, **options), fit.predict(new, **options).predicted)


@pytest.mark.filterwarnings("ignore:.*not seen in training")
def test_unseen_levels_of_high_cardinality_factor():
    data = make_study_data(400).assign(site=[f"s{i % 90}" for i in range(400)])
    fit, new = irf.imbalanced("y ~ .", data, ntree=40), data[:50].copy()
    new.loc[new.index[:9], "site"] = "new"
    assert_adds_up(irf.shap_values(fit, new), fit.predict(new).predicted)


def test_empty_newdata_gives_empty_values():
    result = irf.shap_values(irf.calibrate(fit_kind("rfq")), make_study_data()[:0])
    assert result.values.shape == (0, 5) and "SHAP" in repr(result)


def test_fit_saved_without_data_explains_new_rows_only(tmp_path):
    fit = fit_kind("rfq")
    fit.save(tmp_path / "fit.irf", data=False)
    fit_without_data = irf.load(tmp_path / "fit.irf")
    assert irf.shap_values(fit_without_data, make_study_data()).values.equals(
        irf.shap_values(fit, make_study_data()).values
    )
    with pytest.raises(ValueError, match="data=False"):
        irf.shap_values(fit_without_data)


@pytest.mark.parametrize("name", ["rfq", "three", "emptied", "stumps", "formula"])
def test_forests_from_r_are_explained(name):
    fit, new = r_fits.read_fit(name, with_data=True), r_fits.get_new_rows(name)
    assert_adds_up(irf.shap_values(fit, new), fit.predict(new).predicted)
    if fit.forest.has_inbag:
        assert_adds_up(irf.shap_values(fit), fit.predicted_oob)
    else:
        with pytest.raises(ValueError, match=r"keep\.inbag=TRUE\. Give newdata"):
            irf.shap_values(fit)


def test_r_forest_without_counts_raises():
    with pytest.raises(ValueError, match=r"rows in each node.*data="):
        irf.shap_values(r_fits.read_fit("formula"), r_fits.get_new_rows("formula"))


def test_values_add_up_to_votes_that_were_stored_under_other_random_draws():
    older_fit = irf.load(Path(__file__).parents[1] / "saved" / "format2-impute.irf")
    for fit in r_fits.read_fit("impute"), older_fit:
        assert_adds_up(irf.shap_values(fit), fit.predicted_oob)


def test_oob_base_value_is_the_inbag_prevalence_of_the_rows_trees():
    fit = fit_kind("gaps", membership=True)
    prevalences = fit.inbag[fit.yvar == "yes"].sum() / fit.inbag.sum()
    expected = (fit.inbag == 0).astype(float) @ prevalences / fit.oob_times
    np.testing.assert_allclose(irf.shap_values(fit).base_values, expected, rtol=0, atol=1e-9)


def test_unknown_target_raises():
    with pytest.raises(ValueError, match="Did you mean 'yes'"):
        irf.shap_values(fit_kind("rfq"), target="Yes")


def test_memory_does_not_grow_as_rows_times_trees():
    fit, new = fit_kind("rfq", ntree=1000, n_jobs=1), make_study_data(10_000)
    irf.shap_values(fit)
    tracemalloc.start()
    irf.shap_values(fit, new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(new) * fit.ntree  # Less than one byte per row and tree.


def test_progress_is_shown_when_enabled(capsys):
    fit = fit_kind("rfq")
    verbose_fit = replace_ensemble_fields(fit, workers=replace(fit.forest.workers, progress=True))
    irf.shap_values(verbose_fit, make_study_data(5000))
    assert "Explaining" in capsys.readouterr().err


def test_keyboard_interrupt_stops_worker_threads():
    fit, new = fit_kind("rfq", ntree=3000), make_study_data(300_000)
    irf.shap_values(fit, new[:1])
    with pytest.raises(KeyboardInterrupt), interrupt_when(list_busy_threads):
        irf.shap_values(fit, new)
    for thread in list_busy_threads():
        thread.join(10)
    assert not list_busy_threads()


def test_to_shap_without_shap_raises_with_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ModuleNotFoundError, match="pip install shap"):
        irf.shap_values(fit_kind("rfq")).to_shap()


@pytest.mark.parametrize("target", ["yes", "no"])
def test_to_shap_has_values_data_and_labels_of_explained_rows(target):
    fit, data = fit_kind("rfq"), make_study_data(10)
    data.loc["case 3", "signal"] = np.nan
    with pytest.warns(UserWarning, match="not explained"):
        result = irf.shap_values(fit, data, target=target)
    explanation, complete = result.to_shap(), data.drop("case 3")
    assert isinstance(explanation, shap.Explanation)
    assert explanation.feature_names == fit.xvar_names
    np.testing.assert_array_equal(explanation.values, result.values.drop("case 3"))
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, fit.predict(complete).predicted[target], rtol=0, atol=1e-9)
    np.testing.assert_array_equal(explanation[:, "signal"].data, complete["signal"])
    site_codes = ["abcde".index(site) for site in complete["site"]]
    assert explanation[:, "site"].data.tolist() == site_codes
    labels = pd.DataFrame(explanation.display_data, columns=fit.xvar_names)
    assert labels["signal"].tolist() == complete["signal"].tolist()
    for name in "site", "flag":
        assert labels[name].tolist() == list(map(str, complete[name]))


@pytest.mark.filterwarnings("ignore")  # Warnings from shap's plotting code.
def test_shap_plots_accept_to_shap():
    result = irf.shap_values(fit_kind("gaps"))
    explanation = result.to_shap()
    np.testing.assert_array_equal(explanation[:, "site"].values, result.values["site"])
    assert explanation[0].display_data[2] == result.data["site"].iloc[0]
    ax = shap.plots.beeswarm(explanation, show=False)
    assert {label.get_text() for label in ax.get_yticklabels()} == set(result.values.columns)
    plt.figure()
    shap.plots.waterfall(explanation[0], show=False)
    labels = [label.get_text() for label in plt.gcf().axes[0].get_yticklabels()]
    assert f"{result.data['site'].iloc[0]} = site" in labels
    ax = plt.subplots()[1]
    shap.plots.scatter(explanation[:, "site"], ax=ax, show=False)
    ticks = {tick.get_position()[0]: tick.get_text() for tick in ax.get_xticklabels()}
    assert ticks == dict(enumerate("abcde"))


def test_single_row_summary_has_signed_values():
    fit, row = fit_kind("rfq"), make_study_data(seed=1)[1:2]
    result = irf.shap_values(fit, row)
    lines = [line.split() for line in repr(result).splitlines()]
    assert ["With", "these", "values:", f"{fit.predict(row).predicted['yes'].item():.4f}"] in lines
    assert ["site", row.site.item(), f"{result.values.site.item():.4f}"] in lines
    assert [line[0] for line in lines[-5:]] == result.importance.index.tolist()
