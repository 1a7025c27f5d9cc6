"""Each fold's predictions equal those of the full pipeline fitted to the other rows alone."""

import copy
import pickle
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _cross_validation
from imbalanced_rf.tree import make_keys
from tests.model_selection.helpers import make_data, save_and_load
from tests.tree.test_concurrency import interrupt_when, list_busy_threads

DATA = make_data(240).rename("row {}".format)
SITE = np.resize(["north", "south", "west"], len(DATA))
WEIGHTS = 1.0 + np.arange(len(DATA)) % 4
GRID = {"splitrule": "gini", "mtry": [1, 3], "nodesize": [1, 9], "shrinkage": [0, 30]}
OTHER = make_data(300, seed=5)


def fit_forest(data=DATA, seed=1, **options):
    return irf.imbalanced("y ~ .", data, 40, seed=seed, **options)


def get_weights(data):
    return pd.Series(WEIGHTS, DATA.index)[data.index].to_numpy()


PIPELINES = {
    "rfq": fit_forest,
    "brf": lambda data, seed: fit_forest(data, seed, method="brf"),
    "imputed": lambda data, seed: fit_forest(data, seed, na_action="na.impute"),
    "weighted": lambda data, seed: irf.set_threshold(
        fit_forest(data, seed, case_wt=get_weights(data), samptype="swr"), spec=0.8
    ),
    "tuned": lambda data, seed: irf.set_threshold(
        irf.tune("y ~ .", data, 40, seed=seed, **GRID).rf, sens=0.7
    ),
    "tune_rf": lambda data, seed: irf.tune_rf(
        "y ~ .", data, 2, 30, improve=0, trace=False, plot=False, do_best=True, ntree=40, seed=seed
    ),
    "reweighted": lambda data, seed: irf.calibrate(
        fit_forest(data, seed), weights=get_weights(data)
    ),
    "external": lambda data, seed: irf.calibrate(fit_forest(data, seed), OTHER, prevalence=0.05),
}


@cache
def run_cross_validation(**options):
    return irf.cross_validate(fit_forest(), seed=1, **options)


@pytest.mark.parametrize("kind", PIPELINES)
def test_fold_equals_pipeline_fitted_to_other_rows_after_loading(kind, tmp_path):
    data = DATA.assign(a=DATA.a.mask(WEIGHTS == 1)) if kind == "imputed" else DATA
    model = save_and_load(PIPELINES[kind](data, 1), tmp_path)
    result = irf.cross_validate(model, folds=SITE, seed=3)
    seeds = make_keys(int(make_keys(3, 2)[1]), 3).tolist()
    for site, seed in zip(np.unique(SITE), seeds, strict=True):
        is_test = site == SITE
        reference = PIPELINES[kind](data[~is_test], seed)
        expected = reference.predict(data[is_test])
        pd.testing.assert_frame_equal(
            result.predicted[is_test], expected.predicted, check_exact=True
        )
        pd.testing.assert_series_equal(result.class_[is_test], expected.class_)
        assert result.by_fold["threshold"][site] == reference.threshold


def test_format_1_fit_is_accepted_unless_tuned():
    directory = Path(__file__).parents[1] / "saved"
    assert irf.cross_validate(irf.load(directory / "format1.irf"), 3).n == 120
    with pytest.raises(ValueError, match="search that it does not record"):
        irf.cross_validate(irf.load(directory / "format1-shrunk.irf"))


def test_folds_are_stratified_and_do_not_divide_subjects():
    folds = run_cross_validation(repeats=2).folds
    assert not folds[1].equals(folds[2])
    assert np.ptp(pd.crosstab(folds[1], DATA.y).to_numpy(), axis=0).max() == 1
    subjects = np.arange(len(DATA)) // 4
    fit = fit_forest(groups=subjects)
    assert (irf.cross_validate(fit).folds[1].groupby(subjects).nunique() == 1).all()
    with pytest.raises(ValueError, match="60 subjects have rows in more than one fold"):
        irf.cross_validate(fit, SITE)


def test_scores_are_averaged_within_folds_and_then_over_repeats():
    result = run_cross_validation(repeats=3)
    folds, probabilities, labels = result._result.predictions
    aucs = [
        irf.get_auc(DATA.y[each == fold], table[each == fold])
        for each, table in zip(folds, probabilities, strict=True)
        for fold in range(5)
    ]
    assert result.by_fold["auc"].tolist() == pytest.approx(aucs)
    assert result.performance.auc == pytest.approx(np.mean(aucs))
    assert result.performance.sens == pytest.approx(labels[:, DATA.y == "yes"].mean())
    np.testing.assert_allclose(result.predicted, probabilities.mean(axis=0))
    np.testing.assert_array_equal(result.class_ == "yes", labels.sum(axis=0) > 1)
    assert result.predicted.index.equals(DATA.index)


def test_fold_labels_skip_omitted_rows(tmp_path):
    data = DATA.assign(a=DATA.a.mask(np.arange(len(DATA)) % 50 == 1))
    is_complete = data.a.notna().to_numpy()
    for frame in data, data.set_axis([7] * len(data)):
        fit, column = save_and_load(fit_forest(frame), tmp_path), pd.Series(SITE, frame.index)
        for labels in SITE, SITE[is_complete], list(SITE), column, column.astype("category"):
            assert irf.cross_validate(fit, labels).folds[1].tolist() == SITE[is_complete].tolist()


def test_fold_without_events_is_excluded_from_auc_and_reported():
    site = np.where((SITE == "west") & (DATA.y == "yes"), "north", SITE)
    result = irf.cross_validate(fit_forest(), site)
    assert result.performance.auc == pytest.approx(result.by_fold["auc"][["north", "south"]].mean())
    assert "1 of 3 folds is left out" in repr(result)
    assert result.confint("auc").notna().all(axis=None)


@pytest.mark.parametrize("ntree", [40, 3])
def test_samp_is_subset_to_training_rows(ntree):
    samp = np.random.default_rng(1).poisson(1, (len(DATA), 40))
    samp[:, 0] = SITE == "west"  # This tree has no rows in one fold.
    model = irf.tune("y ~ .", DATA, samp=samp, ntree_try=max(ntree, 20), seed=1, **GRID)
    assert irf.cross_validate(model, SITE).predicted.notna().all(axis=None)


def test_multiclass_cross_validation():
    data = DATA.assign(y=pd.Categorical(np.digitize(DATA.a + DATA.b, [0, 1.5])))
    fit = irf.set_threshold(irf.rfsrc("y ~ a + c", data, 30, seed=1), "prevalence")
    result = irf.cross_validate(fit, 3, seed=1)
    assert result.performance["auc"] == pytest.approx(result.by_fold["auc"].mean())
    assert result.performance["misclass"] == pytest.approx((result.class_ != data.y).mean())
    assert (result.class_ != result.predicted.idxmax(axis=1)).any()
    table = result.confint(["auc", "brier_norm"])
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()


def test_half_samples_are_disjoint_lazy_and_cached(monkeypatch):
    result = irf.cross_validate(fit_forest(), 3, seed=1)
    assert "half_samples" not in vars(result._run) and "Held-out" in repr(result)
    table = result.confint(["auc", "sens"], B=200)
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    rows = [half.rows for half in result._run.half_samples]
    assert sorted(np.concatenate(rows[:2])) == list(range(len(DATA)))
    monkeypatch.setattr(_cross_validation, "run_folds", None)
    pd.testing.assert_frame_equal(result.confint(["auc", "sens"], B=200), table)


def test_intervals_exist_with_one_event_per_fold():
    data = pd.concat([DATA[DATA.y == "no"], DATA[DATA.y == "yes"][:3]])
    table = irf.cross_validate(irf.calibrate(fit_forest(data)), 3, seed=1).confint("auc", B=200)
    assert table.notna().all(axis=None)


@pytest.mark.parametrize("repeats", [1, 4])
def test_results_and_progress_bar_do_not_depend_on_n_jobs(repeats, capsys):
    model = PIPELINES["tuned"](DATA, 1)
    one, two = (
        irf.cross_validate(model, repeats=repeats, seed=2, n_jobs=n, progress=True) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(one.predicted, two.predicted, check_exact=True)
    pd.testing.assert_frame_equal(one.by_fold, two.by_fold, check_exact=True)
    bars = capsys.readouterr().err
    assert bars.count(f"| 0/{5 * repeats} [") >= 2 and "Growing" not in bars


@pytest.mark.parametrize("repeats", [1, 1000])
def test_keyboard_interrupt_stops_all_threads(repeats):
    small = fit_forest().forest
    fit = irf.Forest(replace(small, settings=replace(small.settings, ntree=200_000)))
    with pytest.raises(KeyboardInterrupt), interrupt_when(list_busy_threads):
        irf.cross_validate(fit, repeats=repeats, n_jobs=2)
    for thread in list_busy_threads():
        thread.join(10)
    assert not list_busy_threads()


def test_plots_accept_cross_validation():
    result = run_cross_validation(repeats=2)
    assert len(result.plot().lines[0].get_xdata()) == 10
    for plot in irf.plot_roc, irf.plot_pr, irf.plot_calibration:
        assert plot(result).has_data()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 100}, r"more folds \(100\) than rows of class 'yes'"),
        ({"folds": 1}, "at least 2"),
        ({"folds": "site"}, "pass the column itself"),
        ({"folds": SITE[:9]}, "one value for each of the fit's 240 rows"),
        ({"folds": np.ones(240)}, "one label"),
        ({"folds": np.where(SITE == "west", None, SITE)}, "missing for 80 rows"),
        ({"folds": DATA.y}, "One fold holds all the rows of class 'no'"),
        ({"folds": pd.Series(SITE, DATA.index)[::-1]}, "another order"),
        ({"repeats": 0}, "repeats must be"),
    ],
)
def test_invalid_folds_raise_before_fitting(options, message, monkeypatch):
    monkeypatch.setattr(_cross_validation, "run_folds", None)
    with pytest.raises(ValueError, match=message):
        irf.cross_validate(fit_forest(), **options)


def test_model_that_cannot_be_refitted_raises(tmp_path):
    with pytest.raises(ValueError, match="data=False"):
        irf.cross_validate(save_and_load(fit_forest(), tmp_path, data=False))
    with pytest.raises(ValueError, match="unsupervised"):
        irf.cross_validate(irf.random_forest("~ a + b", DATA, 5, proximity=False))
    with pytest.raises(TypeError, match="fitted forest or the result of tune"):
        irf.cross_validate("y ~ .")


def test_weights_and_groups_may_include_omitted_rows():
    data = DATA.assign(a=DATA.a.mask(np.arange(len(DATA)) % 40 == 0))
    validation, is_complete = (
        irf.cross_validate(fit_forest(data), seed=1),
        data.a.notna().to_numpy(),
    )
    full, subset = (
        irf.get_calibration(validation, weights=WEIGHTS[rows], groups=SITE[rows])
        for rows in (slice(None), is_complete)
    )
    assert full.oe == subset.oe != irf.get_calibration(validation).oe


def test_summaries_report_prevalence_baseline():
    three = DATA.assign(y=pd.Categorical(np.digitize(DATA.a, [0, 1.5])))
    for data in DATA, three:  # Trees without a split give no row the probability 0.
        fit = irf.rfsrc("y ~ .", data, 40, seed=1, nodesize=200)
        prevalences = fit.yvar.value_counts(normalize=True).to_numpy()
        brier, logloss = np.mean(prevalences * (1 - prevalences)), stats.entropy(prevalences)
        expected = f"prevalence would score: Brier {brier:.4f}, log loss {logloss:.4f}."
        assert expected in repr(fit) and expected in repr(irf.cross_validate(fit, 2))


def test_confusion_matrix_caption_names_per_fold_thresholds():
    result = irf.get_imbalanced_performance(run_cross_validation(), confusion=True)
    assert "Confusion matrix at each fold's own threshold" in repr(result)


def test_plot_raises_if_no_fold_has_auc():
    with pytest.raises(ValueError, match="none has an AUC"):
        irf.cross_validate(fit_forest(), DATA.y + SITE).plot()


def test_advised_fold_count_is_accepted():
    n_events = (DATA.y == "yes").sum()
    with pytest.raises(ValueError, match=f"Use folds={n_events} or fewer"):
        irf.cross_validate(fit_forest(), 230)  # Above the size of both classes.
    assert len(irf.cross_validate(fit_forest(), n_events).by_fold) == n_events


def test_scores_summary_and_plot_use_population_weights():
    is_event = (DATA.y == "yes").to_numpy()
    to_prevalence = np.where(is_event, 0.02 / is_event.mean(), 0.98 / (1 - is_event.mean()))
    for fit, weights in [
        (fit_forest(case_wt=WEIGHTS, samptype="swr"), WEIGHTS),
        (irf.calibrate(fit_forest(), weights=WEIGHTS), WEIGHTS),
        (irf.calibrate(fit_forest(), prevalence=0.02), to_prevalence),
    ]:
        result = irf.cross_validate(fit, SITE, seed=1)
        proba, is_flagged = result.predicted["yes"], result.class_ == "yes"
        brier = np.average((proba - is_event) ** 2, weights=weights)
        precision = np.average(is_event[is_flagged], weights=weights[is_flagged])
        aucs = [
            roc_auc_score(is_event[rows], proba[rows], sample_weight=weights[rows])
            for rows in np.unique(SITE)[:, np.newaxis] == SITE
        ]
        assert result.performance[["brier", "prec"]].tolist() == pytest.approx([brier, precision])
        assert result.plot().lines[0].get_xdata() == pytest.approx(aucs)
        prevalence = np.average(is_event, weights=weights)
        assert re.search(rf"weighted to prevalence: +{prevalence:.4g}\n", repr(result))
        assert re.search(rf"\nprec +{precision:.4f}", repr(result))


def test_scores_refer_to_named_event():
    result = irf.cross_validate(irf.set_threshold(fit_forest(), sens=0.9, positive="no"), seed=1)
    assert result.positive == "no" and result.by_fold["events"].sum() == (DATA.y == "no").sum()
    assert result.performance.sens == pytest.approx((result.class_[DATA.y == "no"] == "no").mean())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_pickle_has_results_but_no_predictors_or_intervals(n_classes):
    y = pd.Categorical(np.digitize(DATA.a, [1, 0][: n_classes - 1]))
    data = DATA.assign(y=y, ward=np.resize(["secret-a", "secret-b"], len(DATA)))
    result = irf.cross_validate(irf.rfsrc("y ~ .", data, 10, seed=1), 3, seed=1)
    intervals = result.confint("auc", B=20)
    payload = pickle.dumps(result)
    assert b"secret" not in payload and not any(v.tobytes() in payload for v in DATA.b.to_numpy())
    for restored in pickle.loads(payload), pickle.loads(pickle.dumps(pickle.loads(payload))):
        assert repr(restored) == repr(result) and restored.plot().has_data()
        assert restored.predicted.equals(result.predicted) and restored.folds.equals(result.folds)
        assert restored.performance["auc"] == result.performance["auc"]
        with pytest.raises(ValueError, match="pickled result does not hold the training rows"):
            restored.confint("auc", B=20)
    assert copy.deepcopy(result).confint("auc", B=20).equals(intervals)
