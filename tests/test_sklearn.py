"""The scikit-learn classifier gives the forest of `imbalanced`, by scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import imbalanced_rf as irf
from imbalanced_rf.sklearn import ImbalancedForestClassifier
from tests.saved.fits import add_missing_values, simulate_mixed_data

DATA = add_missing_values(simulate_mixed_data(400))
X, Y = DATA[["dose", "age", "site", "grade", "smoker", "seen"]], DATA.y
NUMBERS = X[["dose", "age"]]

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight is a sampling probability, so repeating a row draws other random samples."
    ),
}


def make_estimator(**options):
    return ImbalancedForestClassifier(**{"ntree": 60, "random_state": 1} | options)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        make_estimator(ntree=30),
        make_estimator(ntree=30, tune=True, splitrule="gini", nsplit=10, mtry=1, threshold=0.5),
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*BRF and ratio train on", "ignore:Omitting incomplete rows")
@pytest.mark.parametrize("options", [{}, {"method": "brf"}, {"ratio": 0.5, "mtry": 1}])
def test_forest_equals_that_of_imbalanced(options):
    estimator = make_estimator(importance=True, **options).fit(X, Y)
    fit = irf.imbalanced(
        "y ~ .", X.assign(y=Y), 60, seed=1, importance=True, na_action="na.impute", **options
    )
    expected = fit.predict(X, na_action="na.impute")
    np.testing.assert_array_equal(estimator.predict_proba(X), expected.predicted)
    np.testing.assert_array_equal(estimator.predict(X), expected.class_)
    np.testing.assert_array_equal(estimator.feature_importances_, fit.importance["all"].clip(0))
    np.testing.assert_array_equal(
        estimator.oob_decision_function_, fit.predicted_oob.reindex(X.index)
    )


@pytest.mark.parametrize(
    ("common", "rare"), [("apple", "Zebra"), ("Zebra", "apple"), (True, False), (-1.0, 1.0), (7, 3)]
)
@pytest.mark.parametrize("as_factor", [False, True])
def test_columns_follow_classes_and_predict_uses_threshold(common, rare, as_factor):
    y = np.where(Y == "yes", rare, common)
    estimator = make_estimator().fit(
        X, pd.Series(pd.Categorical(y, [rare, common])) if as_factor else y
    )
    np.testing.assert_array_equal(estimator.classes_, np.unique(y), strict=not as_factor)
    assert (estimator.minority_, estimator.threshold_) == (rare, (y == rare).mean())
    column = estimator.classes_.tolist().index(rare)
    assert roc_auc_score(y == rare, estimator.oob_decision_function_[:, column]) > 0.5
    new = simulate_mixed_data(200, seed=2)[X.columns]
    proba, is_rare = estimator.predict_proba(new)[:, column], estimator.predict(new) == rare
    np.testing.assert_array_equal(is_rare, proba >= estimator.threshold_)
    assert (proba[is_rare] < 0.5).any()


def test_rows_match_by_position_and_input_is_not_modified():
    relabeled = X.set_axis(["y", "y_", "my x", "1", "log", "a.b"], axis=1).set_axis([5] * len(X))
    before, weights = relabeled.copy(), pd.Series(1 + X.age % 2).set_axis(X.index[::-1])
    actual = make_estimator().fit(
        relabeled, Y.set_axis(X.index[::-1]), weights, groups=DATA.subject
    )
    expected = make_estimator().fit(X, Y, weights.to_numpy(), groups=DATA.subject.to_numpy())
    np.testing.assert_array_equal(actual.predict_proba(relabeled), expected.predict_proba(X))
    pd.testing.assert_frame_equal(relabeled, before)
    assert "subjects" in actual.forest_.sampling and "weighted" in actual.forest_.sampling


def test_arrays_and_polars_frames_are_accepted():
    polars = pytest.importorskip("polars")
    estimator = make_estimator().fit(NUMBERS, Y)
    expected, other = estimator.predict_proba(NUMBERS), polars.from_pandas(NUMBERS)
    np.testing.assert_array_equal(make_estimator().fit(other, Y).predict_proba(other), expected)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(estimator.predict_proba(NUMBERS.to_numpy()), expected)
    with pytest.raises(ValueError, match="feature names should match"):
        estimator.predict(NUMBERS[["age", "dose"]])


def test_routed_groups_reach_the_forest():
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(make_estimator().set_fit_request(groups=True), {}, cv=GroupKFold(2))
        search.fit(X, Y, groups=DATA.subject)
    assert "subjects" in search.best_estimator_.forest_.sampling


def test_tune_calibrate_and_threshold_parameters_match_functions():
    options = {"ntree": 60, "seed": 1, "na_action": "na.impute"}
    tuned = irf.tune("y ~ .", X.assign(y=Y), mtry=[1, 3], **options).rf
    calibrated = irf.calibrate(irf.imbalanced("y ~ .", X.assign(y=Y), **options))
    for estimator, fit in (
        (make_estimator(tune=True, mtry=[1, 3], sens=0.8), irf.set_threshold(tuned, sens=0.8)),
        (make_estimator(calibrate=True, threshold=0.3), irf.set_threshold(calibrated, 0.3)),
    ):
        assert estimator.fit(X, Y).threshold_ == fit.threshold
        np.testing.assert_array_equal(estimator.predict_proba(X), fit.predict(X).predicted)
        np.testing.assert_array_equal(estimator.predict(X), fit.predict(X).class_)
    with pytest.raises(ValueError, match="given sens and cost"):
        make_estimator(sens=0.9, cost=2).fit(X, Y)
    with pytest.raises(ValueError, match="needs tune=True"):
        make_estimator(shrinkage=10).fit(X, Y)


@pytest.mark.parametrize("options", [{}, {"method": "standard"}, {"fast": True}])
def test_multiclass_prediction_follows_method(options):
    y = np.array(["b", "C", "a"])[np.digitize(DATA.age, [60, 75])]
    estimator = make_estimator(**options).fit(X.drop(columns="age"), y)
    new = simulate_mixed_data(200, seed=2)[X.columns].drop(columns="age")
    class_counts = 1 if "method" in options else np.unique(y, return_counts=True)[1]
    expected = estimator.classes_[(estimator.predict_proba(new) / class_counts).argmax(axis=1)]
    assert (estimator.predict(new) == expected).mean() > 0.97  # Exact ties go to the rarest class.
    assert estimator.oob_decision_function_.shape == (400, 3) and estimator.threshold_ is None


def test_invalid_labels_raise():
    for name, value in {"method": "brf", "tune": True, "calibrate": True, "sens": 0.9}.items():
        with pytest.raises(ValueError, match=f"{name}={value!r}, and y has 3 classes"):
            make_estimator(**{name: value}).fit(X, DATA.stage)
    with pytest.raises(ValueError, match="y is missing"):
        make_estimator().fit(X, Y.mask(X.smoker))


def test_cross_val_score_equals_a_loop_over_the_folds():
    expected = []
    for train, test in StratifiedKFold(3).split(X, Y):
        fit = irf.imbalanced("y ~ .", X.assign(y=Y).iloc[train], 60, seed=1, na_action="na.impute")
        expected.append(roc_auc_score(Y[test], fit.predict(X.iloc[test]).predicted["yes"]))
    assert cross_val_score(make_estimator(), X, Y, cv=3, scoring="roc_auc").tolist() == expected


def test_grid_search_over_pipeline_selects_nonzero_depth():
    scale = make_column_transformer((StandardScaler(), ["dose", "age"]), remainder="passthrough")
    pipeline = make_pipeline(scale.set_output(transform="pandas"), make_estimator())
    grid = {"imbalancedforestclassifier__nodedepth": [0, 4]}
    search = GridSearchCV(pipeline, grid, cv=3, scoring="balanced_accuracy").fit(X, Y)
    assert search.cv_results_["mean_test_score"][0] == 0.5
    assert search.best_estimator_[-1].forest_.nodedepth == 4
    assert search.best_estimator_[-1].forest_.forest.schema.get_kind(2) == "factor"


def test_an_empty_column_without_a_header_is_ignored():
    wider = NUMBERS.assign(**{"Unnamed: 2": np.nan})
    clean, estimator = (make_estimator(importance=True).fit(table, Y) for table in (NUMBERS, wider))
    np.testing.assert_array_equal(estimator.predict_proba(wider), clean.predict_proba(NUMBERS))
    np.testing.assert_array_equal(estimator.feature_importances_, [*clean.feature_importances_, 0])


def test_label_variants_and_third_class_raise_different_errors():
    with pytest.raises(ValueError, match="one spelling"):
        make_estimator().fit(NUMBERS[:4], ["no", "yes", "Yes ", "?"])
    with pytest.raises(ValueError, match="OneVsRest"):
        make_estimator(method="brf").fit(NUMBERS[:4], ["no", "yes", "maybe", "no"])


@pytest.mark.parametrize("labels", [["low", "mid", "high", "High "], ["AA", "Aa", "aa", "AA"]])
def test_multiclass_label_variants_raise_unless_categorical(labels):
    y = pd.Series(labels * 20)
    with pytest.raises(ValueError, match=r"one spelling"):
        make_estimator().fit(NUMBERS[:80], y)
    assert set(make_estimator().fit(NUMBERS[:80], y.astype("category")).classes_) == set(labels)


@pytest.mark.parametrize("importance", [True, False])
def test_selectors_keep_the_predictor_with_signal(importance):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 12))
    y, estimator = x[:, 0] + rng.normal(size=200) > 1.5, make_estimator(importance=importance)
    values = estimator.fit(x, y).feature_importances_
    signed = (estimator.forest_ if importance else irf.vimp(estimator.forest_)).importance["all"]
    assert (signed < 0).any()
    np.testing.assert_array_equal(values, signed.clip(0))
    selector = SelectFromModel(estimator, threshold=1e-12).fit(x, y)
    np.testing.assert_array_equal(selector.get_support(), signed > 0)
    assert RFE(estimator, n_features_to_select=1, step=4).fit(x, y).support_[0]


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
def test_rows_of_weight_zero_are_left_out():
    weights = np.arange(len(X)) % 3 // 2 * (1 + np.arange(len(X)) % 2)
    actual = make_estimator().fit(NUMBERS, Y, weights)
    is_kept = weights > 0
    expected = make_estimator().fit(NUMBERS[is_kept], Y[is_kept], weights[is_kept])
    np.testing.assert_array_equal(actual.predict_proba(NUMBERS), expected.predict_proba(NUMBERS))
    assert np.isnan(actual.oob_decision_function_[~is_kept]).all()
    bagging = BaggingClassifier(make_estimator(), 5, random_state=1).fit(NUMBERS, Y)
    assert roc_auc_score(Y, bagging.predict_proba(NUMBERS)[:, 1]) > 0.8


def test_class_of_weight_zero_has_probability_zero():
    y = np.arange(len(X)) % 4
    estimator = make_estimator().fit(NUMBERS, y, 1.0 * (y != 1))
    assert estimator.predict_proba(NUMBERS).any(axis=0).tolist() == [True, False, True, True]
    assert set(estimator.predict(NUMBERS)) == {0, 2, 3}
    with pytest.raises(ValueError, match="those of one class"):
        make_estimator().fit(NUMBERS, y, 1.0 * (y == 1))


def test_subclass_with_its_own_constructor_fits_and_clones():
    class ScreeningClassifier(ImbalancedForestClassifier):
        def __init__(self, target=0.9, random_state=1):
            super().__init__(ntree=60, sens=target, random_state=random_state)
            self.target = target

    actual = clone(ScreeningClassifier(0.8)).fit(NUMBERS, Y)
    assert actual.threshold_ == make_estimator(sens=0.8).fit(NUMBERS, Y).threshold_


@pytest.mark.parametrize("criterion", [{}, {"sens": 0.8}, {"prec": 0.8}, {"alert_rate": 0.7}])
def test_threshold_and_predictions_refer_to_positive(criterion):
    estimator = make_estimator(positive="no", **criterion).fit(NUMBERS, Y)
    assert (estimator.positive_, estimator.minority_) == ("no", "yes")
    fit = make_estimator().fit(NUMBERS, Y).forest_
    expected = irf.set_threshold(fit, **criterion or {"threshold": "prevalence"}, positive="no")
    assert estimator.threshold_ == pytest.approx(expected.threshold)
    new = simulate_mixed_data(200, seed=2)[NUMBERS.columns]
    is_flagged = estimator.predict_proba(new)[:, 0] >= estimator.threshold_
    np.testing.assert_array_equal(estimator.predict(new) == "no", is_flagged)


def test_ambiguous_or_unknown_event_raises_before_fitting(monkeypatch):
    monkeypatch.setattr("imbalanced_rf.sklearn._fit_forest", None)
    with pytest.raises(ValueError, match="positive=True or positive=False"):
        make_estimator(sens=0.9).fit(NUMBERS, Y == "no")
    with pytest.raises(ValueError, match="positive must be"):
        make_estimator(positive="maybe").fit(NUMBERS, Y)


def test_integer_classes_and_an_id_column_are_accepted():
    x = NUMBERS.assign(id=np.arange(len(X)), patient_id=np.arange(len(X)) + 1000)
    estimator = make_estimator().fit(x, np.arange(len(X)) // 50)
    assert estimator.classes_.tolist() == list(range(8))
    assert estimator.forest_.xvar_names == x.columns.tolist()
