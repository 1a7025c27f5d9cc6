"""The table of metrics by threshold."""

import numpy as np
import pytest
from sklearn import metrics

import imbalanced_rf as irf

from .fake_results import LABELS, P, Y, make_cross_validation, make_prediction

WEIGHTS = 1.0 + np.arange(len(Y)) % 3


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_columns_equal_direct_computation(weights):
    table = irf.get_threshold_table(Y, P[0], [0.6, 0.2], weights=weights)
    for row, threshold in zip(table.to_dict("records"), [0.6, 0.2], strict=True):
        flagged = P[0] >= threshold
        (tn, fp), (fn, tp) = metrics.confusion_matrix(Y, flagged, sample_weight=weights)
        sens, spec, prec = tp / (tp + fn), tn / (tn + fp), tp / (tp + fp)
        expected = {
            "threshold": threshold,
            "alert_rate": np.average(flagged, weights=weights),
            "sens": sens,
            "spec": spec,
            "prec": prec,
            "npv": tn / (tn + fn),
            "lift": prec / np.average(Y, weights=weights),
            "lr_pos": sens / (1 - spec),
            "lr_neg": (1 - sens) / spec,
            "mcc": metrics.matthews_corrcoef(Y, flagged, sample_weight=weights),
            "youden": sens + spec - 1,
        }
        assert list(row) == list(expected) and row == pytest.approx(expected)


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_alert_rates_give_the_thresholds_of_set_threshold(prevalence):
    fit = irf.imbalanced("status ~ .", irf.load_breast().dropna(), ntree=100, seed=1)
    fit = irf.calibrate(fit, prevalence=prevalence) if prevalence else fit
    table = irf.get_threshold_table(fit, alert_rates=[0.05, 0.3])
    expected = [irf.set_threshold(fit, alert_rate=rate).threshold for rate in (0.05, 0.3)]
    assert table["threshold"].tolist() == pytest.approx(expected)
    assert table["alert_rate"].tolist() == pytest.approx([0.05, 0.3], abs=0.02)


def test_default_rows_include_the_model_threshold_and_use_its_event():
    table = irf.get_threshold_table(make_prediction(threshold=0.7, minority=False))
    assert table["threshold"].is_monotonic_decreasing
    assert table.set_index("threshold").loc[0.7, "sens"] == np.mean(1 - P[0][~Y] >= 0.7)
    assert "Event: False" in repr(table) and "youden" in repr(table)


def test_model_threshold_of_a_cross_validation_uses_the_labels_of_its_folds():
    table = irf.get_threshold_table(make_cross_validation()).set_index("threshold")
    assert table.loc[0.2, "sens"] == pytest.approx(LABELS[:, Y].mean())


def test_markdown_has_full_labels_unless_pandas_arguments_are_given():
    table = irf.get_threshold_table(Y, P[0])
    assert "Positive likelihood ratio" in table.to_markdown(2)
    assert "Sensitivity" in table.to_latex() and "Sensitivity" in table.to_frame()
    assert "lr_pos" in table.to_markdown(index=False)
    assert "Sensitivity" in irf.get_imbalanced_optimize(Y, P[0], plot_it=False).to_markdown()


@pytest.mark.parametrize("name", ["thresholds", "alert_rates"])
@pytest.mark.parametrize("values", [[], [5], [np.nan], "auto", [[0.1]], -0.1])
def test_invalid_values_raise(name, values):
    with pytest.raises(ValueError, match=f"{name} must be"):
        irf.get_threshold_table(Y, P[0], **{name: values})
