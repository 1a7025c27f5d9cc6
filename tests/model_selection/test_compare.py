"""Differences agree with DeLong's test on new data, and with their definitions elsewhere."""

import pickle
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import imbalanced_rf as irf
from imbalanced_rf.ensemble import _cross_validation
from tests.model_selection.helpers import make_data
from tests.reference.stored import read_cases

DATA, NEW = make_data(200), make_data(400, seed=2)
FITS = {
    "rfq": irf.imbalanced("y ~ .", DATA, 40, seed=1),
    "brf": irf.imbalanced("y ~ .", DATA, 40, "brf", seed=1),
    "noise": irf.imbalanced("y ~ c", DATA, 40, seed=1),
}


@pytest.mark.parametrize("case", read_cases("delong").values())
def test_auc_test_on_newdata_matches_proc(case):
    data = pd.DataFrame({name: case[name] for name in ("y", "first", "second")})
    models = {"first": case["first"], "second": data["second"]}
    forest = irf.rfsrc("y ~ .", data.assign(first=-data["first"]), 40, seed=1)
    result = irf.compare(models | {"forest": forest}, data)
    assert result.table["auc"][:2].tolist() == pytest.approx(case["auc"], rel=1e-10)
    actual = result.differences.loc[("second", "auc"), ["lower", "upper", "pvalue"]]
    assert actual.tolist() == pytest.approx([*case["bounds"], case["pvalue"]], rel=1e-9)


@pytest.mark.parametrize("shape", ["alone", "shuffled", "among others", "two-level index"])
def test_training_rows_in_newdata_raise(shape):
    data = pd.concat([DATA, NEW], keys=["old", "new"])
    data = data if shape == "two-level index" else data.reset_index(drop=True)
    fits = {m: irf.imbalanced("y ~ .", data[:200], 40, m, seed=1) for m in ("rfq", "brf")}
    newdata = {"alone": data[:200], "shuffled": data[:200].sample(frac=1, random_state=1)}
    with pytest.raises(ValueError, match="'rfq' was trained on 200 of the"):
        irf.compare(fits, newdata.get(shape, data))
    # New rows that reuse the index are accepted.
    irf.compare(fits, NEW)


def test_each_forest_is_scored_at_its_own_threshold():
    result = irf.compare(FITS, NEW)
    for name, fit in FITS.items():
        expected = irf.get_imbalanced_performance(fit.predict(NEW), threshold=fit.threshold)
        assert result.table.loc[name].tolist() == pytest.approx(
            expected[result.table.columns].tolist()
        )
    assert result.differences.index.names == ["model", "measure"]
    assert result.differences.loc[("noise", "auc"), "upper"] < 0
    assert "<0.0001" in repr(result) and "| noise" in result.to_markdown()
    assert [text.get_text() for text in result.plot().get_legend().texts] == ["brf", "noise"]


def test_standard_errors_match_jackknife():
    new = make_data(1500, seed=3).assign(
        w=lambda data: 1 + data.index % 3, part=np.arange(1500) // 15
    )
    probas = {
        name: 1 / (1 + np.exp(2.5 - new.a - slope * new.b)) for name, slope in enumerate([1, 0])
    }
    threshold = np.average(new.y == "yes", weights=new.w)
    options = {"weights": "w", "groups": "part", "thresholds": dict.fromkeys(probas, threshold)}
    result = irf.compare(probas | {"forest": FITS["rfq"]}, new, **options)
    metrics = result.table.columns[:-1]

    def compute_differences(rows):
        copies = rows.index.repeat(rows.w)
        first, second = (
            irf.get_imbalanced_performance(new.y[copies], proba[copies].to_numpy(), threshold)[
                metrics
            ]
            for proba in probas.values()
        )
        return second - first

    actual = result.differences.loc[1]
    assert actual["estimate"].tolist() == pytest.approx(compute_differences(new).tolist())
    errors = np.std(
        [compute_differences(new[new.part != part]) for part in range(100)], axis=0
    ) * np.sqrt(99)
    # Both are first-order. compare adds half a row to rates, and uses a t quantile.
    np.testing.assert_allclose((actual["upper"] - actual["estimate"]) / 1.96, errors, rtol=0.15)


def test_duplicating_rows_of_subject_leaves_intervals_unchanged():
    train = DATA.assign(id=np.arange(200) // 2)
    fits = {m: irf.imbalanced("y ~ .", train, 40, m, groups="id", seed=1) for m in ("rfq", "brf")}
    once = NEW.assign(id=NEW.index)
    thrice = once.loc[once.index.repeat(3)]
    single, copied = (irf.compare(fits, rows).differences.loc["brf"] for rows in (once, thrice))
    pd.testing.assert_frame_equal(single["pr.auc":"brier"], copied["pr.auc":"brier"])


def test_rows_that_one_model_cannot_predict_are_dropped_for_all():
    other = np.where(NEW.index < 50, np.nan, 0.1 + 0.05 * (NEW.a > 0))
    result = irf.compare({"rfq": FITS["rfq"], "other": other}, NEW, thresholds={"other": 0.12})
    expected = irf.compare(
        {"rfq": FITS["rfq"], "other": other[50:]}, NEW[50:], thresholds={"other": 0.12}
    )
    pd.testing.assert_frame_equal(result.differences, expected.differences)
    assert "Rows left out" in repr(result)
    for name, prediction in result.predictions.items():
        scores = irf.get_imbalanced_performance(prediction)[result.table.columns]
        assert scores.tolist() == pytest.approx(result.table.loc[name].tolist())


def test_supplied_probabilities_are_plotted_in_consistent_color():
    result = irf.compare({"rfq": FITS["rfq"], "other": 0.1 + 0.05 * (NEW.a > 0)}, NEW)
    label = f"other, AUC {result.table.loc['other', 'auc']:.3f}"
    (curve,) = (
        line for line in irf.plot_roc(result.predictions).lines if line.get_label() == label
    )
    assert result.plot().lines[0].get_color() == curve.get_color()


def test_small_differences_and_p_values_keep_significant_digits():
    proba = 0.1 + 0.05 * (NEW.a > 0)
    result = irf.compare({"a": proba, "b": proba + 1e-4 * (NEW.y == "no"), "c": FITS["rfq"]}, NEW)
    difference = result.differences.loc[("b", "brier"), "estimate"]
    rows = [
        line.split() for line in replace(result._make_summary(), digits=3).to_text().split("\n")
    ]
    (row,) = (row for row in rows if row[:2] == ["b", "brier"])
    assert difference < 1e-4 and float(row[2]) == pytest.approx(difference, rel=0.05)
    assert row[-1] == "<0.001"
    assert result.plot().texts[2].get_text() == "{} ({} to {})".format(*row[2:5])


def test_cross_validated_models_use_same_folds_and_half_samples():
    result = irf.compare(FITS | {"again": FITS["rfq"]}, seed=4, folds=3)
    alone = irf.cross_validate(FITS["brf"], 3, seed=4)
    assert result.table.loc["brf", "auc"] == alone.performance.auc
    assert result.predictions["noise"].folds.equals(alone.folds)
    assert (result.differences.loc["again", "pvalue"] == 1).all()

    def compute_half_sample_brier(name):
        is_event = (DATA.y == "yes").to_numpy()
        errors = (
            is_event[half.rows] - half.predictions.probabilities[0, :, 1]
            for half in result.predictions[name]._run.half_samples
        )
        return np.array([np.mean(error**2) for error in errors])

    differences = compute_half_sample_brier("brf") - compute_half_sample_brier("rfq")
    error = np.sqrt(np.mean((differences[::2] - differences[1::2]) ** 2) / 4)
    actual = result.differences.loc[("brf", "brier")]
    assert actual["pvalue"] == pytest.approx(2 * stats.t.sf(abs(actual["estimate"]) / error, 20))
    assert actual["upper"] - actual["estimate"] == pytest.approx(stats.t.isf(0.025, 20) * error)


def test_forests_that_differ_only_in_ntree_are_not_significantly_different():
    fits = {n: irf.imbalanced("y ~ .", DATA[:100], n, seed=1) for n in (310, 320)}
    difference = irf.compare(fits, seed=1, folds=2).differences.loc[(320, "brier")]
    assert difference["estimate"] != 0 and difference["pvalue"] > 0.05


def test_multiclass_comparison():
    train, new = (
        rows.assign(y=pd.Categorical(np.digitize(rows.a + rows.b, [0, 1.5])))
        for rows in (DATA, NEW)
    )
    fits = {terms: irf.rfsrc(f"y ~ {terms}", train, 30, seed=1) for terms in ("a + b", "c")}
    supplied = fits["c"].predict(new).predicted[[2, 0, 1]]
    on_new = irf.compare(fits | {"supplied": supplied}, new).differences
    assert on_new.loc[("supplied", "auc")].equals(on_new.loc[("c", "auc")])
    for result in on_new, irf.compare(fits, folds=2, seed=1).differences:
        assert result.loc["c"].index.tolist() == ["auc", "brier", "misclass"]
        assert result.loc[("c", "auc"), "upper"] < 0 < result.loc[("c", "misclass"), "lower"]


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda: irf.imbalanced("y ~ .", DATA[:-1], 40), {}, "different rows"),
        (lambda: irf.imbalanced("y ~ .", DATA[::-1], 40), {}, "different rows"),
        (lambda: irf.rfsrc("y ~ .", DATA.assign(y=DATA.a > 1), 40), {}, "different classes"),
        (lambda: np.zeros(200), {}, "cannot be cross-validated"),
        (lambda: FITS["brf"], {"weights": -np.ones(200)}, "none negative"),
        (lambda: FITS["brf"], {"weights": 1 * (DATA.y == "no")}, "those of one class"),
        (lambda: np.zeros(3), {"newdata": NEW}, "Model 'other' has 3 rows"),
        (lambda: FITS["brf"], {"positive": "maybe"}, "positive must be"),
        (lambda: FITS["brf"], {"thresholds": {"other": 0.1}}, "not given as"),
        (lambda: NEW.a, {"newdata": NEW, "thresholds": {"other": np.nan}}, "finite number"),
        (lambda: NEW.a.rank(pct=True), {"newdata": NEW, "thresholds": {"other": 4}}, "0 to 1"),
        (lambda: irf.calibrate(FITS["rfq"], NEW), {"newdata": NEW}, "was calibrated on 400"),
        (
            lambda: irf.set_threshold(FITS["rfq"], sens=0.8, newdata=NEW[:300]),
            {"newdata": NEW},
            "was thresholded on 300",
        ),
        (lambda: FITS["brf"], {"newdata": NEW.drop(columns="y")}, "needs 'y'"),
        (lambda: FITS["brf"], {"newdata": NEW[NEW.y == "no"]}, "class 'yes' has 0"),
        (lambda: FITS["brf"], {"newdata": NEW, "folds": 10}, "for cross-validation"),
    ],
)
def test_invalid_input_raises_before_fitting(other, options, message, monkeypatch):
    monkeypatch.setattr(_cross_validation, "run_folds", None)
    with pytest.raises(ValueError, match=message):
        irf.compare({"rfq": FITS["rfq"], "other": other()}, **options)
    with pytest.raises(ValueError, match="two or more models"):
        irf.compare({"rfq": FITS["rfq"]})


def test_legend_with_long_names_fits_in_figure():
    result = irf.compare({f"a model with a rather long name {k}": FITS["rfq"] for k in "abcd"}, NEW)
    for ax in result.plot(), irf.plot_calibration(result.predictions):
        ax.figure.canvas.draw()
        box = ax.get_legend().get_window_extent()
        assert box.x0 >= 0 and box.x1 <= ax.figure.bbox.x1


@pytest.mark.parametrize("options", [{"newdata": NEW}, {"folds": 2, "seed": 1}])
def test_named_event_gives_one_result_for_both_orders(options):
    named = irf.set_threshold(FITS["brf"], sens=0.8, positive="no")
    fits = {"named": named, "rfq": FITS["rfq"]}
    forward, backward = (
        irf.compare(dict(order(fits.items())), **options) for order in (iter, reversed)
    )
    pd.testing.assert_frame_equal(forward.table, backward.table[::-1])
    np.testing.assert_allclose(forward.differences["pvalue"], backward.differences["pvalue"])
    other = irf.compare(fits, positive="yes", **options)
    np.testing.assert_allclose(other.table["sens"], forward.table["spec"])
    np.testing.assert_allclose(other.table["threshold"], 1 - forward.table["threshold"])
    assert (other.table["pr.auc"] < 0.7).all() and (forward.table["pr.auc"] > 0.9).all()
    for result in forward, other:
        for name, prediction in result.predictions.items():
            scores = irf.get_imbalanced_performance(prediction)[result.table.columns]
            assert scores.tolist() == pytest.approx(result.table.loc[name].tolist())
    fits["rfq"] = irf.set_threshold(FITS["rfq"], 0.2, positive="yes")
    with pytest.raises(ValueError, match=r"different events.*positive="):
        irf.compare(fits, **options)


def test_folds_are_scored_on_the_population_of_the_fits():
    fits = {"rfq": FITS["rfq"], "rare": irf.calibrate(FITS["rfq"], prevalence=0.02)}
    is_event = DATA.y == "yes"
    weights = np.where(is_event, 0.02 / is_event.mean(), 0.98 / (1 - is_event.mean()))
    actual = irf.compare(fits, seed=1, folds=2)
    expected = irf.compare(fits, seed=1, folds=2, weights=weights)
    pd.testing.assert_frame_equal(actual.differences, expected.differences)
    errors = (actual.predictions["rfq"].predicted["yes"] - is_event) ** 2
    assert actual.table.loc["rfq", "brier"] == pytest.approx(np.average(errors, weights=weights))
    assert actual.predictions["rfq"].performance.brier == actual.table.loc["rfq", "brier"]
    fits["rfq"] = irf.calibrate(FITS["rfq"], prevalence=0.05)
    with pytest.raises(ValueError, match="different populations"):
        irf.compare(fits)


def test_forest_does_not_differ_from_its_own_probabilities():
    fit = irf.set_threshold(FITS["rfq"], sens=0.8)
    models = {"forest": fit, "own": fit.predict(NEW).predicted["yes"]}
    result = irf.compare(models, NEW)
    assert result.table.loc["own"].dropna().index.tolist() == ["auc", "pr.auc", "brier"]
    assert result.differences.dropna(how="all")["pvalue"].tolist() == pytest.approx([1] * 3)
    assert "thresholds={'own': value}" in " ".join(repr(result).split())
    assert len(result.plot().get_yticks()) == 3
    result = irf.compare(models, NEW, thresholds={"own": fit.threshold})
    assert result.differences["pvalue"].tolist() == pytest.approx([1] * 6)


def test_points_score_gets_rank_metrics_and_no_brier_score():
    points = (2 * NEW.a + NEW.b + 3).round().clip(0, 7)
    result = irf.compare({"forest": FITS["rfq"], "points": points}, NEW, thresholds={"points": 5})
    options = {"thresholds": {"points": 5 / 7}}
    expected = irf.compare({"forest": FITS["rfq"], "points": points / 7}, NEW, **options)
    assert np.isnan(result.table.loc["points", "brier"])
    assert result.table.loc["points", "sens"] == (points[NEW.y == "yes"] >= 5).mean()
    pd.testing.assert_frame_equal(
        result.differences.dropna(how="all"), expected.differences.drop(("points", "brier"))
    )
    labels = [line.get_label() for line in irf.plot_roc(result.predictions).lines]
    assert f"points, AUC {irf.get_auc(NEW.y, points):.3f}" in labels
    for function in irf.get_calibration, irf.get_imbalanced_performance:
        with pytest.raises(ValueError, match="not probabilities"):
            function(result.predictions["points"])


def test_grouped_fit_needs_the_subjects_of_newdata():
    grouped = irf.imbalanced("y ~ .", DATA.assign(id=DATA.index // 2), 40, groups="id", seed=1)
    fits, subjects = {"rfq": FITS["rfq"], "grouped": grouped}, NEW.index // 4
    with pytest.raises(ValueError, match=r"Pass groups=.*column 'id'"):
        irf.compare(fits, NEW)
    expected = irf.compare(fits, NEW, groups=subjects.to_numpy()).differences
    pd.testing.assert_frame_equal(irf.compare(fits, NEW.assign(id=subjects)).differences, expected)


def test_folds_keep_together_the_duplicates_of_every_fit():
    data = pd.concat([DATA[:100]] * 2, ignore_index=True).assign(c=DATA.c)
    fits = {terms: irf.imbalanced(f"y ~ {terms}", data, 40, seed=1) for terms in ("c", "a + b")}
    folds = irf.compare(fits, folds=2, seed=1).predictions["c"].folds[1].to_numpy()
    np.testing.assert_array_equal(folds[:100], folds[100:])


def test_incomplete_rows_cause_one_warning():
    new = NEW.assign(a=NEW.a.mask(NEW.index < 5), c=NEW.c.mask(NEW.index > 396))
    with pytest.warns(UserWarning, match="8 of 400 rows have missing values") as caught:
        irf.compare(FITS, new)
    assert len(caught) == 1


@pytest.mark.parametrize("options", [{"newdata": NEW}, {"folds": 2}])
def test_pickle_holds_no_training_predictors(options):
    result = irf.compare(FITS, **options)
    payload = pickle.dumps(result)
    assert DATA.a.to_numpy()[:1].tobytes() in pickle.dumps(FITS["rfq"])
    assert not any(value.tobytes() in payload for value in DATA.a.to_numpy())
    assert repr(pickle.loads(payload)) == repr(result)


def test_forests_are_compared_without_scikit_learn(monkeypatch):
    for name in "sklearn", "imbalanced_rf.model_selection._estimator_learner":
        monkeypatch.setitem(sys.modules, name, None)
    assert len(irf.compare(FITS, NEW).table) == 3
