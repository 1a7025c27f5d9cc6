"""Case weights and groups: their effect on the threshold, and the columns that they match."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imbalanced_rf as irf
from imbalanced_rf.sklearn import ImbalancedForestClassifier


def simulate_data(n_events, n_controls, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat([1, 0], [n_events, n_controls])
    data = pd.DataFrame(rng.normal(size=(len(y), 4)) + y[:, None], columns=list("abcd"))
    return data.assign(sex=rng.integers(1, 3, len(y)), y=y)


DATA = simulate_data(40, 160)


@pytest.mark.parametrize(
    "options", [{}, {"samptype": "swr"}, {"fast": True}, {"groups": np.arange(600) % 300}]
)
def test_threshold_is_expected_inbag_prevalence(options):
    data = simulate_data(150, 450)
    weights = np.where(data.y == 1, 1, 10)
    fit = irf.imbalanced("y ~ .", data, 1000, case_wt=weights, membership=True, seed=1, **options)
    inbag = fit.inbag.to_numpy()
    proba = inbag[:150].sum(axis=0) / inbag.sum(axis=0)
    assert abs(fit.threshold - proba.mean()) < 4 * proba.std() / np.sqrt(1000)
    assert irf.grow(fit, 5).threshold == fit.threshold


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
def test_sample_of_controls_with_weights_finds_events(tmp_path):
    data, events = simulate_data(150, 450), simulate_data(1000, 0, seed=1)
    weights = np.where(data.y == 1, 1, 20)
    fit = irf.imbalanced("y ~ .", data, 500, case_wt=weights, seed=1)
    risks = irf.calibrate(fit)
    assert risks.threshold == pytest.approx(150 / (150 + 450 * 20))
    for each in fit, risks:
        each.save(tmp_path / "fit.irf")
        assert irf.load(tmp_path / "fit.irf").threshold == each.threshold
        # The best rule has a sensitivity of 0.84. At the unweighted cutoff it is under 0.2.
        assert (each.predict(events).class_ == 1).mean() > 0.6


@pytest.mark.parametrize("option", ["case_wt", "groups"])
def test_frames_own_column_is_left_out_and_an_equal_array_is_ambiguous(option):
    data = DATA.assign(sex=np.arange(200) % 20 + 1)

    def get_predictor_names(value, formula="y ~ .", data=data):
        return irf.imbalanced(formula, data, 200, sampsize=10, **{option: value}).xvar_names

    for own in "sex", np.str_("sex"), data.sex, data["sex"].to_numpy():
        assert get_predictor_names(own) == list("abcd")
    for other in pl.from_pandas(data), data.to_dict("list"), data.astype({"sex": "Int64"}):
        assert get_predictor_names(other["sex"], data=other) == list("abcd")
    for equal in data.sex * 1.0, data.sex.to_numpy() + 0, data.sex.tolist():
        with pytest.raises(ValueError, match=r'"y ~ \. - sex".*"y ~ \. \+ sex"'):
            get_predictor_names(equal)
        assert get_predictor_names(equal, "y ~ . - sex") == list("abcd")
        assert get_predictor_names(equal, "y ~ . + sex") == [*"abcd", "sex"]


@pytest.mark.parametrize("option", ["sample_weight", "groups"])
def test_estimator_keeps_every_column(option):
    x = DATA.drop(columns="y").assign(sex=np.arange(200) % 20 + 1)
    model = ImbalancedForestClassifier(200).fit(x, DATA.y, **{option: x.sex})
    assert model.forest_.xvar_names == list(x)
    assert model.predict(x).shape == (200,)


def test_options_of_numpys_types_are_saved(tmp_path):
    options = {"groups": np.str_("id"), "method": np.str_("brf"), "mtry": np.int8(2)}
    fit = irf.imbalanced(np.str_("y ~ ."), DATA.assign(id=np.arange(200) // 2), 50, **options)
    fit.save(tmp_path / "fit.irf")
    assert repr(irf.load(tmp_path / "fit.irf")) == repr(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"case_wt": 1 - DATA.y}, "class 'yes'"),
        ({"sampsize": [100, 50], "replace": False}, "class 'yes', which has only 40"),
        ({"sampsize": [9, 150], "replace": False, "strata": "sex"}, "stratum 2"),
        ({"classwt": [1, 0]}, "class 'yes'"),
        ({"cutoff": [0, 1]}, "class 'no'"),
    ],
)
def test_error_about_one_class_names_it(options, message):
    data = DATA.assign(y=np.where(DATA.y, "yes", "no"))
    with pytest.raises(ValueError, match=message):
        irf.random_forest("y ~ .", data, **options)
