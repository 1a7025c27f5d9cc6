"""Folds from a splitter or from (train, test) positions, through `cross_validate`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as splitters

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _cross_validation
from imbalanced_rf.tree import make_keys
from tests.model_selection.helpers import make_data

DATA = make_data(240, intercept=-1.5).rename("row {}".format)
ROWS, SUBJECTS = np.arange(240), np.arange(240) % 40
IN_TIME = splitters.TimeSeriesSplit(3)


def fit_forest(data=DATA, seed=1, **options):
    return irf.imbalanced("y ~ .", data, 20, seed=seed, **options)


@pytest.fixture
def resamples(monkeypatch):
    """Record the rows of every refit."""
    recorded, fit_predict = [], _cross_validation.ForestLearner.fit_predict

    def record_resample(self, resample, max_trees):
        recorded.append(resample)
        return fit_predict(self, resample, max_trees)

    monkeypatch.setattr(_cross_validation.ForestLearner, "fit_predict", record_resample)
    return recorded


def test_fold_equals_forest_fitted_to_its_train_rows():
    splitter = splitters.TimeSeriesSplit(3, gap=5, max_train_size=80)
    splits, seeds = list(splitter.split(DATA)), make_keys(int(make_keys(3, 2)[1]), 3).tolist()
    expected = pd.concat(
        fit_forest(DATA.iloc[train], seed).predict(DATA.iloc[test]).predicted
        for (train, test), seed in zip(splits, seeds, strict=True)
    ).reindex(DATA.index)
    masks = [[np.isin(ROWS, rows) for rows in split] for split in splits]
    for folds in splitter, splits, splitter.split(DATA), masks:
        result = irf.cross_validate(fit_forest(), folds, seed=3)
        pd.testing.assert_frame_equal(result.predicted, expected, check_exact=True)
    assert result.by_fold["train_rows"].tolist() == [55, 80, 80]


def test_rows_never_tested_are_missing_and_not_scored():
    result = irf.cross_validate(fit_forest(), IN_TIME, repeats=2, seed=1)
    for values in result.class_, result.folds[2], result.predicted["yes"]:
        np.testing.assert_array_equal(values.isna(), ROWS < 60)
    is_event = DATA.y[60:] == "yes"
    assert result.performance["n.minority"] == is_event.sum()
    assert result.confusion.iloc[:, :2].to_numpy().sum() == 180
    assert irf.decision_curve(result, thresholds=[0.2]).notna().all(axis=None)
    assert "each trained on earlier rows" in repr(result) and "Rows never tested" in repr(result)


def test_given_prevalence_holds_for_tested_rows():
    result = irf.cross_validate(irf.calibrate(fit_forest(), prevalence=0.02), IN_TIME, seed=1)
    assert result.performance["iratio"] == pytest.approx(49)


def test_refits_for_intervals_keep_row_order(resamples):
    result = irf.cross_validate(fit_forest(), IN_TIME, seed=1, n_jobs=1)
    table = result.confint(["auc", "brier"], B=50)
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    assert len(resamples) > 60
    assert all(train.max() < test.min() for train, test, _ in resamples)


def test_subjects_may_recur_in_time_and_are_counted():
    subjects = np.where(ROWS % 60 < 7, ROWS % 60, 100 + ROWS)
    result = irf.cross_validate(fit_forest(groups=subjects), IN_TIME)
    assert "7 subjects tested after their earlier rows" in " ".join(repr(result).split())


@pytest.mark.parametrize("splitter", [splitters.GroupKFold(4), splitters.StratifiedGroupKFold(4)])
def test_group_splitter_gets_groups_of_fit(splitter):
    folds = irf.cross_validate(fit_forest(groups=SUBJECTS), splitter).folds[1]
    assert folds.nunique() == 4 and (folds.groupby(SUBJECTS).nunique() == 1).all()
    with pytest.raises(ValueError, match="needs groups, but the fit has none"):
        irf.cross_validate(fit_forest(), splitter)


def test_splits_that_test_a_row_again_are_repeats():
    fit, splitter = fit_forest(), splitters.RepeatedStratifiedKFold(n_splits=3, n_repeats=2)
    first, second = (irf.cross_validate(fit, splitter, seed=1) for _ in range(2))
    assert first.folds.shape == (240, 2) and first.folds.equals(second.folds)
    assert splitter.random_state is None
    result = irf.cross_validate(fit, [(ROWS[:100], ROWS[100:200]), (ROWS[:150], ROWS[150:])])
    assert result.by_fold.index.tolist() == [(1, 1), (2, 1)]
    expected = np.nanmean(result._result.predictions.probabilities[:, 100:], axis=0)
    np.testing.assert_allclose(result.predicted[100:], expected)


def test_positions_refer_to_input_rows_or_to_kept_rows():
    is_kept = ROWS % 50 != 1
    fit, kept = fit_forest(DATA.assign(a=DATA.a.where(is_kept))), ROWS[:235]
    for folds, expected in [
        ([(ROWS[:120], ROWS[120:])], ROWS[120:]),
        ([(ROWS[:120], ROWS[120:200])], ROWS[120:200]),
        ([(kept[:120], kept[120:])], ROWS[is_kept][120:]),
        ([(kept < 120, kept // 40 == 3)], ROWS[is_kept][120:160]),
        (splitters.PredefinedSplit(np.where(ROWS < 120, -1, 0)), ROWS[120:]),
    ]:
        tested = irf.cross_validate(fit, folds).class_.dropna()
        assert tested.index.equals(DATA.index[expected[is_kept[expected]]])


@pytest.mark.parametrize("folds", [5, splitters.KFold(5, shuffle=True), np.arange(300) % 7])
def test_duplicates_share_a_fold(folds, resamples):
    originals = np.append(ROWS, ROWS[:60])
    result = irf.cross_validate(fit_forest(DATA.iloc[originals], sampsize=60), folds, seed=1)
    assert not any(np.isin(originals[train], originals[test]).any() for train, test, _ in resamples)
    assert result.class_.notna().all() and resamples
    assert "duplicate rows in one fold" in " ".join(repr(result).split())


def test_multiclass_fit_and_compare_accept_splitter():
    data = DATA.assign(y=pd.Categorical(np.digitize(DATA.a, [-0.5, 0.5])))
    result = irf.cross_validate(irf.rfsrc("y ~ b + c", data, 10, seed=1), IN_TIME)
    assert result.performance["misclass"] == pytest.approx((result.class_ != data.y)[60:].mean())
    comparison = irf.compare({"a": fit_forest(), "b": fit_forest(mtry=1)}, folds=IN_TIME, seed=1)
    expected = irf.cross_validate(fit_forest(), IN_TIME, seed=1).performance[["auc", "brier"]]
    assert comparison.table.loc["a", ["auc", "brier"]].tolist() == pytest.approx(expected.tolist())
    assert comparison.differences.notna().all(axis=None)


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ([(ROWS[:100], ROWS[100:]), (ROWS[:100], ROWS[97:])], "split 2 of folds overlap in 3 rows"),
        (splitters.KFold(shuffle=True), "divides .* subjects"),
        ([(ROWS[100:], ROWS[:100])], "divides 40 subjects"),
        ([(ROWS[:100], ROWS[100:] + 1)], "positions from 0 to 239"),
        ([(ROWS[:100], [-1])], "positions from 0 to 239"),
        ([(ROWS[:100], [100, 100])], "repeat a position"),
        ([(ROWS[:100], [])], "tests no row"),
        ([(ROWS[DATA.y == "no"][:9], ROWS[100:])], "no row of class 'yes'"),
        ([(ROWS < 100, ROWS[:200] > 100)], "mask of 200 values"),
        ([(DATA.index[:100], DATA.index[100:])], "integer positions"),
        ((ROWS[:100], ROWS[100:]), r"folds=\[\(train, test\)\]"),
        (iter([]), "no .train, test. split"),
        (splitters.LeavePOut(9), "splits, needs .* of memory"),
        (splitters.KFold, "must be an instance"),
    ],
)
def test_invalid_splits_raise_before_fitting(folds, message, resamples):
    with pytest.raises((ValueError, TypeError), match=message):
        irf.cross_validate(fit_forest(groups=SUBJECTS), folds)
    assert not resamples
