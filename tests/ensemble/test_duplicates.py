"""Duplicated rows do not score each other, and training rows are recognised in new data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._duplicates import find_duplicates
from tests.model_selection.helpers import save_and_load


def simulate_noise(n=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    return data.assign(y=np.where(rng.permutation(n) < n // 8, "yes", "no"))


def copy_events(data, times=1):
    return pd.concat([data, *[data[data.y == "yes"]] * times], ignore_index=True)


def copy_some_rows(data):
    return pd.concat([data, data.sample(frac=0.08, random_state=0)], ignore_index=True)


DATA = simulate_noise()


@pytest.mark.parametrize("copy_rows", [copy_events, copy_some_rows])
@pytest.mark.parametrize("method", ["rfq", "brf"])
def test_auc_on_noise_with_duplicates_is_near_one_half(copy_rows, method):
    tables = [copy_rows(simulate_noise(seed=seed)) for seed in range(8)]
    fits = [irf.imbalanced("y ~ .", data, 400, method, seed=1) for data in tables]
    # One AUC has a standard deviation of 0.055, so 0.06 is three standard errors.
    assert abs(np.mean([irf.get_imbalanced_performance(fit).auc for fit in fits]) - 0.5) < 0.06
    aucs = [irf.cross_validate(fit, 3, seed=1).performance.auc for fit in fits]
    assert abs(np.mean(aucs) - 0.5) < 0.06


@pytest.mark.parametrize("options", [{}, {"method": "brf"}, {"sampsize": 40}])
def test_only_trees_without_any_copy_score_a_row(options, tmp_path):
    data = copy_events(DATA)
    fit = irf.imbalanced("y ~ .", data, 200, seed=1, membership=True, **options)
    as_in_r = irf.imbalanced("y ~ .", data, 200, seed=1, membership=True, groups=False, **options)
    assert fit.inbag.equals(as_in_r.inbag) and fit.predicted.equals(as_in_r.predicted)
    assert irf.get_imbalanced_performance(as_in_r).auc > 0.7
    is_oob = fit.inbag.groupby(data.a).transform("sum") == 0
    np.testing.assert_array_equal(fit.oob_times, is_oob.sum(axis=1))
    votes = fit.predict(data, predict_all=True).individual == "yes"  # Leaves are pure.
    np.testing.assert_allclose(
        fit.predicted_oob["yes"], (votes & is_oob).sum(axis=1) / fit.oob_times
    )
    assert "Duplicate rows: 50," in " ".join(repr(fit).split())
    assert irf.grow(save_and_load(fit, tmp_path), 5).predicted_oob.equals(
        irf.imbalanced("y ~ .", data, 205, seed=1, **options).predicted_oob
    )


def test_rows_that_no_tree_can_score_are_missing_and_share_a_fold():
    data = copy_events(DATA, 9)
    with pytest.warns(UserWarning, match="had a duplicate.*cross_validate"):
        fit = irf.rfsrc("y ~ .", data, 50, seed=1)
    assert fit.predicted_oob[data.y == "yes"].isna().all(axis=None)
    assert (irf.cross_validate(fit, seed=1).folds.groupby(data.a).nunique() == 1).all(axis=None)


def find_codes(x, y):
    return find_duplicates(np.ascontiguousarray(np.transpose(x), float), y.astype(np.int32))


@pytest.mark.parametrize("n_columns", [1, 3, 12, 40])
@pytest.mark.parametrize("shift", [0, 2])
def test_random_matches_are_not_duplicates(n_columns, shift):
    rng, y = np.random.default_rng(n_columns), np.arange(2000) % 10 == 0
    latent = rng.normal(size=(2000, n_columns)) + shift * y[:, None]
    assert find_codes(latent + 2 * rng.normal(size=(2000, 1)) > 1, y) is None
    assert find_codes(latent.round(1), y) is None


def test_point_mass_is_not_a_set_of_duplicates():
    x, y = DATA[list("abcd")].to_numpy(copy=True), (DATA.y == "yes").to_numpy()
    x[np.flatnonzero(~y)[:100]] = 0
    assert find_codes(x, y) is None
    rows = np.r_[np.arange(400), np.flatnonzero(y)]
    assert find_codes(x[rows], y[rows]).max() + 1 == 400


NEW = simulate_noise(seed=1).set_axis(range(1000, 1400))
OVERLAPS = {
    "all rows": DATA,
    "shuffled and renumbered": DATA.sample(frac=1, random_state=0).reset_index(drop=True),
    "a few rows under their labels": pd.concat([NEW, DATA[:20]]),
    "a fifth, renumbered": pd.concat([NEW, DATA[:100]], ignore_index=True),
    "only the events": pd.concat(
        [NEW[NEW.y == "no"], DATA[DATA.y == "yes"][:20]], ignore_index=True
    ),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_training_rows_in_newdata_are_recognised(name):
    fit, newdata = irf.imbalanced("y ~ .", DATA, 50, seed=1), OVERLAPS[name]
    with pytest.raises(ValueError, match="training rows"):
        irf.calibrate(fit, newdata)
    with pytest.raises(ValueError, match="training rows"):
        irf.set_threshold(fit, sens=0.9, newdata=newdata)
    prediction = fit.predict(newdata)
    for result in prediction, pickle.loads(pickle.dumps(prediction)):
        perf = irf.get_imbalanced_performance(result)
        assert "In-sample AUC" in repr(result) and "in-sample" in repr(perf)
        with pytest.raises(ValueError, match="in-sample"):
            perf.confint()


def test_new_rows_under_the_training_index_are_not_training_rows():
    prediction = irf.imbalanced("y ~ .", DATA, 50, seed=1).predict(simulate_noise(seed=1))
    assert "in-sample" not in repr(prediction).lower()
