"""Performance by subgroup."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import imbalanced_rf as irf
from imbalanced_rf.metrics._evaluation import OUT_OF_BAG, TRAINING_NEWDATA, Variance
from imbalanced_rf.metrics._subgroup_intervals import adjust_holm, compute_differences

from .fake_results import LABELS, P, Y, make_cross_validation, make_prediction

BY = np.where(np.arange(len(Y)) % 4 == 0, "small", "large")


@pytest.fixture(scope="module")
def data():
    breast = irf.load_breast()
    return breast.assign(size=breast["tsize"].gt(2).astype(int)).rename(index="patient{}".format)


@pytest.fixture(scope="module")
def fit(data):
    return irf.imbalanced("status ~ .", data, ntree=20, seed=1)


@pytest.mark.parametrize("weights", [np.ones(len(Y)), 1.0 + np.arange(len(Y)) % 3])
def test_table_keeps_the_event_threshold_and_weights_of_the_model(weights):
    by = np.where((np.arange(len(Y)) < 40) | (np.arange(len(Y)) > 285), "sick", "rest")
    result = irf.get_subgroup_performance(make_prediction(training_weight=weights), by)
    assert result.reference == "rest"
    for label, row in result.table.iterrows():
        y, p, w = Y[by == label], P[0][by == label], weights[by == label]
        flagged = p >= 0.2
        expected = {
            "n": len(y),
            "events": y.sum(),
            "auc": roc_auc_score(y, p, sample_weight=w),
            "sens": np.average(flagged[y], weights=w[y]),
            "spec": np.average(~flagged[~y], weights=w[~y]),
            "prec": np.average(y[flagged], weights=w[flagged]),
            "oe": w @ y / (w @ p),
            "slope": irf.get_calibration(y, p, weights=w, positive=True).slope,
        }
        assert row.to_dict() == pytest.approx(expected)


def test_cross_validation_uses_the_labels_of_its_folds():
    table = irf.get_subgroup_performance(make_cross_validation(), BY).table
    assert table.loc["small", "sens"] == pytest.approx(LABELS[:, Y & (BY == "small")].mean())


def test_by_is_a_name_or_labels_for_the_input_or_kept_rows(data, fit):
    for result in fit, irf.cross_validate(fit, 2, seed=1):
        expected = irf.get_subgroup_performance(result, "size").table
        assert expected["n"].sum() == 194 < len(data)
        for by in data["size"], data["size"].tolist(), data["size"][::-1], fit.xvar["size"]:
            actual = irf.get_subgroup_performance(result, by).table
            np.testing.assert_array_equal(actual, expected)
    assert irf.get_subgroup_performance(fit.predict(data.dropna()), "size").reference == 1


def test_calibration_of_a_calibrated_fit_is_cross_validated(fit):
    calibrated = irf.calibrate(fit)
    row = irf.get_subgroup_performance(calibrated, np.zeros(fit.n)).table.iloc[0]
    assert row["slope"] == pytest.approx(irf.get_calibration(calibrated).slope)
    assert row["auc"] == pytest.approx(irf.get_imbalanced_performance(calibrated).auc)


def test_missing_labels_and_degenerate_subgroups():
    by = np.full(len(Y), None)
    by[::3], by[1], by[100:110] = "usual", "one row", "no events"
    result = irf.get_subgroup_performance(make_prediction(), by)
    assert result.table.index.tolist() == ["no events", "one row", "usual", "(missing)"]
    assert result.reference == "usual" and result.table["n"].sum() == len(Y)
    assert result.table.loc["no events", ["auc", "sens", "slope"]].isna().all()
    assert result.table.loc["no events", "spec"] == np.mean(P[0, 100:110] < 0.2)
    has_test = result.differences["pvalue"].notna().groupby(level=0).all()
    assert has_test.to_dict() == {"no events": False, "one row": False, "(missing)": True}
    assert len(result.plot().axes) == 6 and len(result.to_frame()) == 24


@pytest.mark.parametrize(
    "by",
    [
        np.zeros(len(Y)),
        pd.cut(np.where(Y[::-1], np.nan, P[1]), [0, 0.2, 1, 2]),
        pd.Series([1, "a"] * 150, name="measure"),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01", None] * 100)),
        pd.array([True, False, None] * 100),
    ],
)
def test_labels_of_any_type_are_reported(by):
    result = irf.get_subgroup_performance(make_prediction(source=TRAINING_NEWDATA), by)
    frame = result.to_frame()
    assert result.table["n"].sum() == len(Y) and "Rows" in result.to_markdown()
    np.testing.assert_array_equal(frame["estimate"], result.table.iloc[:, 2:].to_numpy().ravel())


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("tsize", "distinct values.*pd.qcut"),
        ("sise", "Did you mean 'size'"),
        ([1, 2], "one value for each"),
        (np.ones((194, 2)), "vector"),
        ([f"patient{i}" for i in range(194)], "too many"),
    ],
)
def test_invalid_by_raises(fit, by, message):
    with pytest.raises(ValueError, match=message):
        irf.get_subgroup_performance(fit, by)


def test_only_the_subgroup_that_differs_is_significant():
    rng = np.random.default_rng(0)
    by, p = np.repeat(["a", "b", "noise"], [600, 500, 400]), rng.beta(1, 3, 1500)
    y = rng.random(1500) < np.where(by == "noise", 0.25, p)
    result = irf.get_subgroup_performance(make_prediction(y, p), by)
    auc = result.differences.xs("auc", level=1)
    assert auc["estimate"].tolist() == (result.table["auc"][1:] - result.table["auc"]["a"]).tolist()
    assert (auc["adjusted_pvalue"] < 0.05).tolist() == [False, True]
    table = result.differences
    assert ((table["lower"] * table["upper"] > 0) == (table["pvalue"] < 0.05)).all()


def test_intervals_resample_the_groups_of_the_model():
    def compute_width(**fields):
        prediction = make_prediction(Y.repeat(4), P[0].repeat(4), **fields)
        table = irf.get_subgroup_performance(prediction, BY.repeat(4)).confint("auc", B=300)
        return table["upper"] - table["lower"]

    assert (compute_width(groups=np.arange(len(Y)).repeat(4)) > 1.6 * compute_width()).all()


def test_each_subgroup_gets_its_own_training_variance():
    class Refit:
        def estimate_variance(self, score, seed):  # Only the first subgroup has rows to score.
            rows = np.flatnonzero(BY == "large")
            scores = score(rows, np.column_stack([1 - P[0], P[0]])[rows])
            return Variance(np.where(np.isnan(scores), 0, 0.01))

    plain, widened = (
        irf.get_subgroup_performance(make_prediction(**fields), BY).confint(B=100)["lower"]
        for fields in ({}, {"source": OUT_OF_BAG, "refit": Refit()})
    )
    assert (widened["large"] < plain["large"] - 0.01).all()
    np.testing.assert_allclose(widened["small"], plain["small"])


def test_in_sample_rows_get_no_intervals():
    result = irf.get_subgroup_performance(make_prediction(source=TRAINING_NEWDATA), BY)
    with pytest.raises(ValueError, match="in-sample"):
        result.confint()
    assert result.differences.drop(columns="estimate").isna().all(axis=None)
    assert "CI" not in result.to_markdown() and len(result.plot("auc").axes) == 1


def test_pickle_holds_the_tables_and_no_rows(fit):
    result = irf.get_subgroup_performance(fit, "size")
    payload = pickle.dumps(result)
    assert b"patient" not in payload and b"y_proba" not in payload
    restored = pickle.loads(payload)
    pd.testing.assert_frame_equal(restored.differences, result.differences)
    with pytest.raises(ValueError, match="pickled"):
        restored.confint(level=0.9)


def test_plot_draws_the_intervals():
    result = irf.get_subgroup_performance(make_prediction(), np.char.add(BY, r" $\x$"))
    figure = result.plot("sens")
    figure.canvas.draw()
    segments = np.array(figure.axes[0].collections[-1].get_segments())
    np.testing.assert_allclose(segments[..., 0], result.confint("sens")[["lower", "upper"]])


def test_differences_reproduce_newcombes_example():
    # Newcombe (1998), 56/70 against 48/80, from Wilson's intervals.
    table = compute_differences(
        np.array([[0.8, 0.6918, 0.8770]]), np.array([[0.6, 0.4905, 0.7004]]), 0.95
    )
    assert table.loc[0, ["lower", "upper"]].tolist() == pytest.approx([0.0524, 0.3339], abs=1e-4)


def test_holm_adjustment_skips_missing_values():
    actual = adjust_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(actual, [0.09, np.nan, 0.04, 0.09, 0.9])
