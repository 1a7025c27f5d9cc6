"""Partial dependence, compared with predictions on modified data."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.tree._decision import apply_decision
from imbalanced_rf.tree._predictor import sum_votes
from tests.kinds import replace_ensemble_fields


def simulate_data(n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "$site$": pd.Categorical(rng.choice(list("abcde"), n)),
            "grade": pd.Categorical(rng.choice(["lo", "hi"], n), ["lo", "hi"], ordered=True),
            "flag": rng.random(n) < 0.4,
            "day": pd.Timestamp("2020", tz="Europe/Oslo")
            + pd.to_timedelta(rng.integers(700, size=n), "D"),
            "wait": pd.to_timedelta(rng.integers(90, size=n), "h"),
        },
        index=[f"r{i}" for i in range(n)],
    )
    risk = 2 * data["x"] + 2 * (data["$site$"] == "c") + rng.logistic(size=n)
    return data.assign(y=np.where(risk > 2.5, "yes", "no"))


DATA = simulate_data()
FIT = irf.imbalanced("y ~ .", DATA, ntree=40, seed=1)
FITS = {
    "rfq": lambda: FIT,
    "calibrated brf": lambda: irf.calibrate(irf.imbalanced("y ~ .", DATA, 40, "brf", seed=1)),
    "tuned": lambda: irf.tune("y ~ .", DATA, 40, mtry=3, shrinkage=10, seed=1).rf,
    "five classes": lambda: irf.random_forest("`$site$` ~ .", DATA, 20, seed=1),
    "unsupervised": lambda: irf.random_forest("~ . - y", DATA, 20, proximity=False, seed=1),
}


def predict_at(fit, data, name, values, target):
    frames = [data.assign(**{name: value}) for value in values]
    return np.column_stack([fit.predict(frame).predicted[target] for frame in frames])


@pytest.mark.parametrize("kind", FITS)
def test_individual_values_equal_predictions_on_modified_data(kind):
    fit = FITS[kind]()
    for name in fit.xvar_names:
        effect = irf.partial(fit, name, oob=False)
        values = effect.yhat.index[::4]
        expected = predict_at(fit, DATA, name, values, fit.minority)
        np.testing.assert_array_equal(effect.individual.iloc[:, ::4], expected)
        np.testing.assert_allclose(effect.yhat.iloc[::4], expected.mean(axis=0))
    assert irf.partial(fit, "x").individual.notna().all(axis=None)


@pytest.mark.parametrize("has_missing", [False, True])
def test_out_of_bag_rows_of_a_sample_equal_brute_force(has_missing):
    data = DATA.assign(
        x=DATA["x"].mask(has_missing & DATA["flag"]),
        z=DATA["z"].mask(has_missing & (DATA["x"] > 1)),
    )
    fit = irf.imbalanced("y ~ .", data, 30, seed=2, na_action="na.impute")
    values = np.random.default_rng(0).normal(size=70)  # Unsorted, and more than one batch.
    effect = irf.partial(fit, "x", values, max_rows=100)
    rows = data.index.get_indexer(effect.individual.index)
    assert len(set(rows)) == 100 and "a random 100 of 300, out of bag" in repr(effect)
    for index, value in enumerate(values):
        table = fit.forest.table._replace(x=fit.forest.table.x.copy())
        table.x[0] = value
        votes = sum_votes(
            table,
            fit.forest.trees,
            fit.forest.decision.reference_class,
            fit.forest.workers,
            fit.forest.sampler,
        )
        expected = apply_decision(*votes, fit.forest.decision).probabilities[rows, 1]
        np.testing.assert_array_equal(effect.individual.iloc[:, index], expected)


def test_sample_depends_only_on_seed():
    first, repeated, other = (
        irf.partial(FIT, "x", max_rows=50, seed=seed, n_jobs=n_jobs).individual
        for seed, n_jobs in [(0, 1), (0, 2), (1, 2)]
    )
    assert first.equals(repeated) and not first.index.equals(other.index)


def test_fixed_predictors_scales_and_newdata():
    new = simulate_data(40, seed=5)
    fixed = new.assign(**{"$site$": "c", "z": 1.0})
    proba = predict_at(FIT, fixed, "x", [-3, 1], "no")
    expected = {
        "prob": proba,
        "bayes": 1 - proba < FIT.threshold,
        "logit": np.log(np.maximum(proba, 2.0**-52) / np.maximum(1 - proba, 2.0**-52)) / 2,
    }
    fit_without_data = replace_ensemble_fields(FIT, training=None, votes=None)
    for scale, values in expected.items():
        effect = irf.partial(
            fit_without_data,
            "x",
            [-3, 1],
            ["$site$", "z"],
            ["c", 1],
            target="no",
            scale=scale,
            newdata=new,
        )
        np.testing.assert_allclose(effect.individual, values)
    with pytest.raises(ValueError, match="data=False"):
        irf.partial(fit_without_data, "x")


def test_dates_use_training_time_zone():
    effect = irf.partial(FIT, "day", ["2020-06-01"])
    assert effect.yhat.index[0] == pd.Timestamp("2020-06-01", tz="Europe/Oslo")


def test_unpredictable_rows_are_excluded():
    with pytest.warns(UserWarning, match="in the bag of every tree"):
        small_fit = irf.imbalanced("y ~ .", DATA, 3, seed=1)
    assert irf.partial(small_fit, "x").individual.index.equals(
        small_fit.predicted_oob.dropna().index
    )
    with pytest.warns(UserWarning, match="left out"):
        effect = irf.partial(FIT, "x", newdata=DATA.assign(z=DATA["z"].mask(DATA["flag"])))
    assert effect.n == (~DATA["flag"]).sum()
    assert not irf.partial(irf.imbalanced("y ~ .", DATA, 3, bootstrap="none"), "x").out_of_bag


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: irf.partial(FIT, "dya"), "Did you mean 'day'"),
        (lambda: irf.partial(FIT, "$site$", ["q"]), "not seen in training"),
        (lambda: irf.partial(FIT, "x", [1, np.nan]), "none missing"),
        (lambda: irf.partial(FIT, "x", []), "one or more"),
        (lambda: irf.partial(FIT, "x", [0], "z", [1, 2]), "one value for each"),
        (lambda: irf.partial(FIT, "x", [0], "x", 1), "other predictors"),
        (lambda: irf.partial(FIT, "x", target="Yes"), "Did you mean 'yes'"),
        (lambda: irf.partial(FIT, "x", newdata=DATA[:0]), "No row"),
        (lambda: irf.partial_plot(FIT, "x"), "x_var="),
        (lambda: irf.partial_plot(FIT, DATA, "x", w=[1, 2]), "each of the 300 rows"),
        (lambda: irf.plot_variable(FIT, subset=[0, 1]), "True or False"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_training_rows_are_weighted_to_the_population():
    fit = irf.calibrate(FIT, prevalence=0.98, positive="no")
    effect = irf.partial(fit, "z", [0.0])
    by_class = effect.individual[0.0].groupby(DATA["y"]).mean()
    assert effect.target == "no" and "out of bag, weighted" in repr(effect)
    assert effect.yhat.item() == pytest.approx(0.98 * by_class["no"] + 0.02 * by_class["yes"])


def test_integer_case_weights_equal_repeated_rows():
    counts = np.where(DATA["x"] > 0, 1, 5)
    fit = irf.imbalanced("y ~ .", DATA, ntree=100, case_wt=counts, seed=1)
    effect = irf.partial(fit, "z", [0.0])
    repeated = effect.individual[0.0].repeat(counts)
    assert effect.yhat.item() == pytest.approx(repeated.mean())
    expected = np.quantile(repeated, [0.25, 0.75], method="inverted_cdf")
    np.testing.assert_array_equal(effect.quartiles.iloc[0], expected)
    centers = irf.plot_variable(fit, "flag", class_type="bayes").axes[0].lines[-1].get_ydata()
    is_flagged = (fit.class_oob == "yes").repeat(counts)
    np.testing.assert_allclose(centers, is_flagged.groupby(DATA["flag"].repeat(counts)).mean())


def test_training_rows_in_newdata_are_labelled_in_sample():
    assert "in sample" in repr(irf.partial(FIT, "x", newdata=DATA))
    assert "in sample" not in repr(irf.partial(FIT, "x", newdata=simulate_data(seed=1)))
