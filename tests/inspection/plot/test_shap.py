"""The beeswarm, waterfall and dependence plots of SHAP values."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from tests.kinds import fit_kind, make_study_data


@pytest.fixture(scope="module")
def result():
    return irf.shap_values(fit_kind("gaps"))


def get_texts(labels):
    return [label.get_text() for label in labels]


def test_beeswarm_draws_each_value_in_order_of_importance(result):
    _, user_ax = plt.subplots()
    ax = irf.plot_shap(result, nvar=3, ax=user_ax)
    names = result.importance.index[:3].tolist()
    assert ax is user_ax and get_texts(ax.get_yticklabels()) == names
    for index, (name, points) in enumerate(zip(names, ax.collections, strict=True)):
        np.testing.assert_array_equal(points.get_offsets()[:, 0], result.values[name])
        assert abs(points.get_offsets()[:, 1] - index).max() < 0.5
    colors, signal = ax.collections[0].get_facecolors(), result.data["signal"]
    assert colors[signal.argmax(), 0] > colors[signal.argmin(), 0]


def test_waterfall_spans_base_value_to_prediction(result):
    ax = irf.plot_shap(result, row="case 4", nvar=3)
    top, *_, bottom = ax.patches
    assert bottom.get_x() == pytest.approx(result.base_values["case 4"])
    risk = fit_kind("gaps").predicted_oob.loc["case 4", "yes"]
    assert top.get_x() + top.get_width() == pytest.approx(risk)
    assert get_texts(ax.get_yticklabels())[-1] == "2 other predictors"
    assert f"site = {result.data['site']['case 0']}" in get_texts(
        irf.plot_shap(result, row="case 0").get_yticklabels()
    )


def test_single_row_defaults_to_waterfall():
    ax = irf.plot_shap(irf.shap_values(fit_kind("rfq"), make_study_data()[3:4]))
    assert ax.get_title().startswith("Row case 3")


def test_dependence_labels_levels_and_separates_missing_values(result):
    ax = irf.plot_shap(result, xvar="site")
    assert get_texts(ax.get_xticklabels()) == list("abcde")
    np.testing.assert_array_equal(ax.lines[0].get_xdata().round(), result.data["site"].cat.codes)
    finite, missing, _ = irf.plot_shap(result, xvar="signal").lines
    is_missing = result.data["signal"].isna()
    np.testing.assert_array_equal(finite.get_xdata(), result.data["signal"][~is_missing])
    np.testing.assert_array_equal(missing.get_ydata(), result.values["signal"][is_missing])


def test_dates_durations_and_dollar_signs_are_drawn():
    days = pd.to_timedelta(np.arange(150), unit="D")
    extra = {"day": pd.Timestamp("2020-01-01", tz="UTC") + days, "stay": days, "$a^^$": "$b^^$"}
    result = irf.shap_values(irf.imbalanced("y ~ .", make_study_data().assign(**extra), ntree=40))
    assert "day = 2020-01-03" in get_texts(irf.plot_shap(result, row="case 2").get_yticklabels())
    for options in [{}, {"row": "case 2"}, *({"xvar": name} for name in extra)]:
        irf.plot_shap(result, **options).figure.canvas.draw()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row": 0}, "label of the index"),
        ({"xvar": "sight"}, "not a predictor"),
        ({"row": "case 0", "xvar": "site"}, "not both"),
        ({"nvar": 0}, "nvar"),
    ],
)
def test_invalid_options_raise(result, options, message):
    with pytest.raises(ValueError, match=message):
        irf.plot_shap(result, **options)


def test_ambiguous_or_unexplained_row_raises():
    fit, new = (
        fit_kind("rfq"),
        make_study_data(3).set_axis(["a", "a", "b"]).assign(noise=[0, 0, np.nan]),
    )
    with pytest.warns(UserWarning, match="not explained"):
        result = irf.shap_values(fit, new)
    with pytest.raises(ValueError, match="2 rows have the label"):
        irf.plot_shap(result, row="a")
    with pytest.raises(ValueError, match="was not explained"):
        irf.plot_shap(result, row="b")
    with pytest.raises(TypeError, match="shap_values"):
        irf.plot_shap(fit)


@pytest.mark.parametrize(("n_levels", "rotation"), [(6, 0), (50, 90)])
def test_level_labels_rotate_only_to_avoid_overlap(n_levels, rotation):
    wards = [f"ward {i % n_levels}" for i in range(150)]
    fit = irf.imbalanced(
        "y ~ signal + ward", make_study_data().assign(ward=wards), ntree=40, seed=1
    )
    ax = irf.plot_shap(irf.shap_values(fit), xvar="ward")
    ax.figure.canvas.draw()
    labels = ax.get_xticklabels()
    assert set(get_texts(labels)) == set(wards) and labels[0].get_rotation() == rotation
    assert not any(a.overlaps(b) for a, b in pairwise(x.get_window_extent() for x in labels))
    assert ax.get_ylabel().endswith("probability of class yes\n(out of bag)")
