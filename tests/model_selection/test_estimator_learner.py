"""A scikit-learn entry of `compare` equals a loop over the forest's folds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _cross_validation
from imbalanced_rf.model_selection._estimator_utils import clone_with_seed, find_fit_keyword
from tests.model_selection.helpers import make_data

DATA, NEW, PREDICTORS = make_data(200), make_data(400, seed=2), list("abc")
FIT = irf.imbalanced("y ~ .", DATA, 40, seed=1)


@pytest.fixture(autouse=True)
def reduce_half_sample_count(monkeypatch):
    monkeypatch.setattr(_cross_validation, "_HALF_SAMPLE_BUDGET", (4, 40))


def test_folds_equal_a_loop_with_the_same_weights():
    weights = 1.0 + DATA.index % 2
    fit = irf.imbalanced("y ~ .", DATA, 40, case_wt=weights, seed=1)
    pipeline = make_pipeline(StandardScaler(), GaussianNB())
    result = irf.compare({"bayes": pipeline, "forest": fit}, seed=1, folds=3)
    actual, folds = result.predictions["bayes"], result.predictions["forest"].folds[1]
    for fold, test in DATA.groupby(folds):
        train, train_weights = DATA[folds != fold], weights[folds != fold]
        model = clone_with_seed(pipeline, 0)
        model.fit(train[PREDICTORS], train.y, gaussiannb__sample_weight=train_weights)
        proba = model.predict_proba(test[PREDICTORS])
        np.testing.assert_allclose(actual.predicted.loc[test.index], proba)
        prevalence = np.average(train.y == "yes", weights=train_weights)
        assert (actual.class_[test.index] == "yes").tolist() == list(proba[:, 1] >= prevalence)
    assert result.differences["pvalue"].notna().all() and "GaussianNB" in repr(actual)
    assert not hasattr(pipeline[-1], "classes_")
    payload = pickle.dumps(result)
    assert not any(value.tobytes() in payload for value in DATA.a.to_numpy())


@pytest.mark.parametrize(
    ("make_fit", "expected"),
    [
        (lambda: FIT, (DATA.y == "yes").mean()),
        (lambda: irf.imbalanced("y ~ .", DATA, 40, "brf"), (DATA.y == "yes").mean()),
        (lambda: irf.rfsrc("y ~ .", DATA, 40), 0.5),
        (lambda: irf.set_threshold(FIT, 0.3), 0.3),
        (lambda: irf.set_threshold(irf.calibrate(FIT), cost=3), 0.25),
    ],
)
def test_newdata_uses_the_training_rows_and_rule_of_the_forest(make_fit, expected):
    model = LogisticRegression().fit(DATA[PREDICTORS], DATA.y)
    models = {"forest": make_fit(), "own": LogisticRegression()}
    models["supplied"] = model.predict_proba(NEW[PREDICTORS])
    table = irf.compare(models, NEW, thresholds={"supplied": expected}).table
    assert table.loc["own"].tolist() == pytest.approx(table.loc["supplied"].tolist())


def test_folds_in_time_train_on_earlier_rows_only():
    models = {"forest": irf.calibrate(FIT, prevalence=0.05), "bayes": GaussianNB()}
    result = irf.compare(models, folds=TimeSeriesSplit(2, test_size=50), seed=1)
    predicted = result.predictions["bayes"].predicted["yes"]
    weights = np.where(DATA.y == "yes", 0.05, 0.95) / DATA.y.map(DATA.y.value_counts())
    model = GaussianNB().fit(DATA[PREDICTORS][:100], DATA.y[:100], weights[:100])
    expected = model.predict_proba(DATA[PREDICTORS][100:150])[:, 1]
    np.testing.assert_allclose(predicted[:150], np.append(np.full(100, np.nan), expected))
    alone = irf.cross_validate(models["forest"], TimeSeriesSplit(2, test_size=50), seed=1)
    assert result.table.loc["forest", "brier"] == pytest.approx(alone.performance.brier)
    assert "Rows never tested" in repr(result) and result.differences["pvalue"].notna().all()


@pytest.mark.parametrize("options", [{"newdata": NEW}, {"folds": 2, "seed": 1}])
def test_estimator_gets_every_candidate_of_a_selection(options, monkeypatch):
    monkeypatch.setattr(_cross_validation, "_REDUCED_BUDGET", (2, 40))
    selection = irf.select_variables(FIT, n_variables=1)
    actual, expected = (
        irf.compare({"forest": fit, "bayes": GaussianNB()}, **options) for fit in (selection, FIT)
    )
    pd.testing.assert_series_equal(actual.table.loc["bayes"], expected.table.loc["bayes"])
    assert expected.selection_frequency is None
    if "folds" in options:
        frequency = pickle.loads(pickle.dumps(actual)).selection_frequency
        assert frequency.sum().to_dict() == {"forest": 1} and frequency.loc["c", "forest"] == 0
        assert "Most often selected" in repr(actual)


def test_estimator_predicts_for_the_calibrated_population():
    models = {"forest": irf.calibrate(FIT, prevalence=0.01), "bayes": GaussianNB()}
    prediction = irf.compare(models, NEW).predictions["bayes"]
    assert prediction.threshold == pytest.approx(0.01)
    assert prediction.predicted["yes"][NEW.y == "no"].mean() < 0.02


def test_selected_threshold_comes_from_held_out_predictions():
    train, new = make_data(1500, seed=3), make_data(4000, seed=4)
    fit = irf.set_threshold(irf.imbalanced("y ~ .", train, 40, seed=1), sens=0.7)
    # In-sample, each row is its own nearest neighbour, which would give a threshold of 1.
    models = {"forest": fit, "neighbors": KNeighborsClassifier(25, weights="distance")}
    table = irf.compare(models, new, seed=1).table
    assert table.loc["neighbors", "sens"] == pytest.approx(0.7, abs=0.1)


def test_estimator_gets_the_predictors_labels_and_groups():
    calls = []

    class RecordingClassifier(ClassifierMixin, BaseEstimator):
        def fit(self, X, y, groups=None):
            self.classes_, self.groups_ = np.unique(y), groups
            calls.append((X, y, groups))
            return self

        def predict_proba(self, X):
            assert not np.isin(X["subject_code"], self.groups_).any()
            return np.full((len(X), 2), 0.5)

    data = DATA.assign(subject_code=DATA.index // 2, site=np.tile(["north", "south"], 100))
    fit = irf.imbalanced("y ~ a + site + subject_code", data, 40, groups="subject_code", seed=1)
    irf.compare({"forest": irf.set_threshold(fit, spec=0.8), "x": RecordingClassifier()}, folds=2)
    assert len(calls) == 9 * 2 * 6  # All rows and 8 halves, 2 folds, 1 fit and 5 inner fits.
    for x, y, groups in calls:
        assert x.columns.tolist() == fit.xvar_names and x["site"].dtype == "category"
        assert set(y) == {"no", "yes"} and (x["subject_code"] == groups).all()


def test_seed_gives_the_same_bits_on_any_thread_count():
    models = {"forest": FIT, "tree": ExtraTreeClassifier(min_samples_leaf=5)}
    # liblinear has one random generator for the whole process.
    models["linear"] = CalibratedClassifierCV(LinearSVC(C=0.1, dual=True), cv=2)
    one, two, other = (
        irf.compare(models, seed=seed, folds=DATA.index % 2, n_jobs=n_jobs).differences
        for seed, n_jobs in [(1, 1), (1, 2), (2, 1)]
    )
    pd.testing.assert_frame_equal(one, two, check_exact=True)
    assert not one.equals(other) and models["tree"].random_state is None


def test_seeds_reach_splitters_and_grids_but_keep_given_values():
    pipeline = make_pipeline(DecisionTreeClassifier(random_state=7))
    grid = {"decisiontreeclassifier": [SGDClassifier()]}
    search = GridSearchCV(pipeline, grid, cv=KFold(shuffle=True))
    copy = clone_with_seed(search, 1)
    assert copy.estimator[0].random_state == 7 and isinstance(copy.cv.random_state, int)
    assert isinstance(copy.param_grid["decisiontreeclassifier"][0].random_state, int)
    assert search.cv.random_state is grid["decisiontreeclassifier"][0].random_state is None


def test_weights_and_groups_reach_nested_estimators():
    search = GridSearchCV(make_pipeline(GaussianNB()), {}, cv=GroupKFold(2))
    assert find_fit_keyword(search, "sample_weight") == "gaussiannb__sample_weight"
    assert find_fit_keyword(GridSearchCV(GaussianNB(), {}), "groups") is None
    fit = irf.imbalanced("y ~ .", DATA, 40, case_wt=1 + DATA.index // 100, groups=DATA.index // 2)
    models = {"forest": fit, "search": search, "plain": GaussianNB()}
    models["voting"] = VotingClassifier([("bayes", GaussianNB())], voting="soft")
    with config_context(enable_metadata_routing=True):
        brier = irf.compare(models, NEW, groups=NEW.index).table["brier"]
    assert brier[["search", "voting"]].tolist() == pytest.approx([brier["plain"]] * 2)


@pytest.mark.parametrize("labels", [["b", "C", "a"], [0.5, 1.5, 2.5]])
def test_multiclass_columns_follow_the_classes_of_the_forest(labels):
    y = pd.Categorical.from_codes(np.digitize(DATA.a, [0, 1]), labels)
    fit = irf.rfsrc("y ~ .", DATA.assign(y=y), 40, seed=1)
    table = irf.compare({"forest": fit, "bayes": GaussianNB()}, folds=2, seed=1).table
    assert table.loc["bayes", "auc"] > 0.95 and table.loc["bayes", "misclass"] < 0.15


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearSVC(), "no predict_proba"),
        (make_pipeline(StandardScaler(), LinearRegression()), "no predict_proba"),
        (LogisticRegression, "Give an instance"),
        (FrozenEstimator(GaussianNB().fit(DATA[PREDICTORS], DATA.y)), "cannot be refitted"),
        (make_pipeline(KNeighborsClassifier()), "takes no sample_weight"),
    ],
)
def test_unsuitable_estimator_raises_before_any_fit(estimator, message, monkeypatch):
    fit = irf.calibrate(FIT, prevalence=0.01)
    monkeypatch.setattr(_cross_validation, "run_folds", None)
    with pytest.raises((TypeError, ValueError), match=f"Model 'other'.*{message}"):
        irf.compare({"forest": fit, "other": estimator})


def test_error_of_estimator_names_the_model_and_the_remedy():
    fit = irf.imbalanced("y ~ .", DATA.assign(site=np.tile(["north", "south"], 100)), 40)
    with pytest.raises(ValueError, match=r"(?s)'plain' could not be fitted.*logistic_baseline"):
        irf.compare({"forest": fit, "plain": LogisticRegression()})
