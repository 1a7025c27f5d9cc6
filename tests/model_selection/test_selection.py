"""`select_variables`, and what its result gives in the rest of the package."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _shadow_test
from imbalanced_rf.model_selection._compare_entries import Entries
from imbalanced_rf.persistence._validation import check_forest


def make_study(n=90, p=8, shift=2.0, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(n, p)), np.arange(n) % 3 == 0
    x[y, -2:] += shift
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(y, "case", "control"))


def fit_study(data, function=irf.imbalanced, **options):
    return function("y ~ .", data, **{"ntree": 40, "seed": 1, "n_jobs": 1, **options})


@pytest.fixture(scope="module", autouse=True)
def limit_trees():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_shadow_test, "_MAX_TREES", 60)
        yield


@pytest.fixture(scope="module")
def signal():
    return irf.select_variables(fit_study(make_study()))


@pytest.fixture(scope="module")
def noise():
    return irf.select_variables(fit_study(make_study(p=1000, shift=0)), 10)


def test_rf_needs_only_the_selected_predictors(signal):
    assert set(signal.selected[:2]) == {"x6", "x7"} and len(signal.selected) < 5
    assert signal.rf.xvar_names == sorted(signal.selected)
    assert signal.to_frame().index[: len(signal.selected)].tolist() == signal.selected
    assert "| x7" in signal.to_markdown()
    new = make_study(seed=1)
    assert signal.predict(new[signal.selected]).predicted.equals(signal.predict(new).predicted)
    assert irf.get_imbalanced_performance(signal.predict(new)).auc > 0.9
    assert not signal.rf.forest.is_r_compatible


def test_selection_is_independent_of_thread_count(signal):
    assert irf.select_variables(fit_study(make_study()), n_jobs=2).table.equals(signal.table)


def test_every_score_is_cross_validated(noise):
    rf, validation = noise.rf, irf.cross_validate(noise, seed=noise.rf.seed)
    auc = validation.performance.auc
    assert auc < 0.68 and irf.get_auc(rf.yvar, rf.predicted_oob) > 0.75
    for result in noise, rf, rf.predict():
        assert irf.get_imbalanced_performance(result).auc == auc
        assert f"{auc:.4f}" in str(result) and "OOB" not in str(result)
    assert rf.confusion.equals(validation.confusion)
    assert rf.err_rate["all"].item() == pytest.approx(1 - validation.performance.gmean)


def test_folds_repeat_the_selection(noise, signal):
    frequency = irf.cross_validate(noise, seed=1).selection_frequency
    assert len(frequency) == 1000 and frequency.sum() == pytest.approx(10)
    assert (frequency > 0).sum() > 20
    validation = pickle.loads(pickle.dumps(irf.cross_validate(signal, folds=2, seed=1)))
    assert validation.selection_frequency[["x6", "x7"]].tolist() == [1, 1]
    assert irf.cross_validate(fit_study(make_study()), 2).selection_frequency is None


def test_calibration_and_threshold_do_not_use_oob_rows(noise):
    new = make_study(600, 1000, shift=0, seed=1)
    calibrated = irf.calibrate(noise)
    unaware = irf.calibrate(fit_study(make_study(p=1000, shift=0)[[*noise.selected, "y"]]))
    assert calibrated.calibration[1] < unaware.calibration[1] / 2
    thresholded = irf.set_threshold(calibrated, sens=0.9)
    assert irf.get_imbalanced_performance(thresholded.predict(new)).sens > 0.75
    assert irf.grow(thresholded, 5).forest.pipeline.selection.n_variables == 10


def test_rf_repeats_tuning_calibration_event_and_threshold():
    tuned = irf.tune("y ~ .", make_study(), 30, splitrule="auc", nsplit=10, nodesize=1, seed=1)
    fit = irf.set_threshold(tuned, spec=0.8, positive="control")
    rf = irf.select_variables(fit, 2).rf
    assert rf.positive == "control" and rf.calibration and rf.mtry <= 2
    assert rf.forest.pipeline.criterion == fit.forest.pipeline.criterion
    assert {"mtry", "variables"} <= set(irf.cross_validate(rf, 2, seed=1).by_fold)


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "brf"}, {"function": irf.random_forest}, {"case_wt": np.arange(90) % 3 + 1}],
)
def test_empty_selection_predicts_the_prevalence(options, tmp_path):
    data = make_study(p=2).assign(x0=1.0, x1=2.0)
    result = irf.select_variables(fit_study(data, **options))
    assert result.selected == []
    result.save(tmp_path / "fit.irf")
    expected = np.average(data["y"] == "case", weights=options.get("case_wt"))
    for fit in result, irf.load(tmp_path / "fit.irf"), irf.grow(result, 3), irf.calibrate(result):
        prediction = fit.predict(pd.DataFrame({"other": [1.0, 2.0]}))
        np.testing.assert_allclose(prediction.predicted["case"], expected, atol=1e-6)
        assert (prediction.class_ == "control").all()
    if not options:
        assert "none is selected" in " ".join(str(result).split())
        assert irf.get_imbalanced_performance(result).auc == 0.5
        assert "in-sample" not in str(result.predict(make_study(seed=1)))


def test_saved_fit_remembers_the_selection(noise, tmp_path):
    noise.save(tmp_path / "full.irf")
    noise.save(tmp_path / "small.irf", data=False)
    assert str(irf.load(tmp_path / "full.irf")) == str(noise.rf)
    small = irf.load(tmp_path / "small.irf")
    assert small.forest.pipeline.selection.x is None
    assert small.confusion.equals(noise.rf.confusion) and "Cross-validated AUC" in str(small)
    with pytest.raises(ValueError, match="data=False"):
        irf.select_variables(small)


@pytest.mark.parametrize(
    "change", [{"columns": np.array([0])}, {"x": np.zeros((8, 3))}, {"x": None}, {"mtry": 99}]
)
def test_damaged_selection_is_rejected(signal, change):
    pipeline = signal.rf.forest.pipeline
    pipeline = replace(pipeline, selection=replace(pipeline.selection, **change))
    with pytest.raises(ValueError, match=r"selection|'x'"):
        check_forest(replace(signal.rf.forest, pipeline=pipeline))


def test_calibration_rows_keep_all_candidates(tmp_path):
    fit, new = fit_study(make_study()), make_study(seed=1)
    selection = irf.select_variables(fit, 2)
    before = irf.select_variables(irf.calibrate(fit, newdata=new), 2)
    irf.calibrate(selection, newdata=new).save(tmp_path / "fit.irf")
    after = irf.load(tmp_path / "fit.irf")
    assert irf.cross_validate(before, 2, seed=1).predicted.equals(
        irf.cross_validate(after, 2, seed=1).predicted
    )
    narrow = irf.calibrate(selection, newdata=new[[*selection.selected, "y"]])
    assert "No cross-validated scores" in str(narrow)
    with pytest.raises(ValueError, match="every candidate predictor"):
        irf.cross_validate(narrow)


def test_second_selection_starts_from_all_candidates(signal):
    expected = irf.select_variables(fit_study(make_study()), 6)
    assert irf.select_variables(signal, 6).table.equals(expected.table)


def test_combine_requires_the_same_selection():
    data = make_study()
    first, second = (irf.select_variables(fit_study(data), 2, seed) for seed in (1, 2))
    assert irf.combine(first, second).forest.pipeline.selection.n_variables == 2
    with pytest.raises(ValueError, match="variable selection"):
        irf.combine(fit_study(data[["x6", "x7", "y"]], seed=3), first)


@pytest.mark.parametrize(
    "call", [irf.subsample, irf.rfcv, irf.tune_rf, lambda fit: fit.predict(make_study(), se=True)]
)
def test_refits_that_omit_the_selection_raise(signal, call):
    with pytest.raises(ValueError, match="optimistically biased after select_variables"):
        call(signal)


def test_options_by_predictor_follow_the_selection():
    fit = fit_study(make_study(), xvar_wt=[1] * 7 + [0], always_split="x6", mtry=5)
    rf = irf.select_variables(fit, 3).rf
    assert "x7" not in rf.xvar_names and rf.mtry == 3
    assert rf.forest.settings.always_split == (False, False, True)
    with pytest.raises(ValueError, match="n_variables"):
        irf.select_variables(fit, 8)


def test_class_with_two_rows_raises():
    with pytest.raises(ValueError, match="class 'case' has 2"):
        irf.select_variables(fit_study(make_study(n=6)))


def test_plot_marks_the_selected_predictors(signal):
    selected = next(line for line in signal.plot().lines if line.get_label() == "Selected")
    assert len(selected.get_xdata()) == len(signal.selected)


def test_compare_repeats_the_selection_and_gives_estimators_all_candidates():
    from sklearn.naive_bayes import GaussianNB

    fit = fit_study(make_study(p=30), ntree=10)
    selection = irf.select_variables(fit, 2)
    result = irf.compare({"selected": selection, "bayes": GaussianNB()}, folds=2, seed=1)
    assert result.selection_frequency["selected"].head(2).to_dict() == {"x28": 1, "x29": 1}
    entries = Entries.from_models({"selected": selection, "bayes": GaussianNB()}, None)
    assert len(entries.estimators["bayes"].schema.names) == 30
