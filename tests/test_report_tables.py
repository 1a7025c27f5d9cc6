"""The report table of every kind of result."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.utils._summary import SummaryMixin

DATA = irf.load_breast().dropna().iloc[:, :6].set_axis(["y", "β ≥\n1", *"abcd"], axis=1)
THREE_CLASSES = DATA.assign(y=np.array(["u", "v", "w"])[np.arange(len(DATA)) % 3])


@cache
def get_fit():
    return irf.imbalanced("y ~ .", DATA[:130], ntree=20, seed=1)


def save_without_data(fit, directory):
    fit.save(directory / "fit.irf", data=False)
    return irf.load(directory / "fit.irf")


# For each class: a function of a fit that makes the result, and a label that its table must have.
RESULTS = {
    "Forest": (lambda fit: fit, "Sensitivity"),
    "Prediction": (lambda fit: fit.predict(DATA[130:]), "Sensitivity"),
    "ImbalancedPerformance": (
        lambda fit: irf.get_imbalanced_performance(DATA.y, DATA.a / 50),
        "CI",
    ),
    "Calibration": (lambda fit: irf.get_calibration(fit.predict(DATA[130:])), "Calibration slope"),
    "SubgroupPerformance": (lambda fit: irf.get_subgroup_performance(fit, fit.xvar.a > 22), "CI"),
    "CrossValidation": (lambda fit: irf.cross_validate(fit, 2, seed=1), "Estimate (95% CI)"),
    "Comparison": (lambda fit: irf.compare({"a": fit, "b": irf.grow(fit, 5)}, DATA[130:]), "CI"),
    "Tuning": (lambda fit: irf.tune("y ~ .", DATA, ntree=20, mtry=2, seed=1), "Node size"),
    "ErrorByPredictors": (lambda fit: irf.rfcv(fit, cv_fold=2), "Error rate of class R"),
    "VariableSelection": (lambda fit: irf.select_variables(fit, 2, seed=1), "Selected"),
    "Vimp": (irf.vimp, "For class R"),
    "Subsample": (lambda fit: irf.subsample(fit, B=4), "Estimate (95% CI)"),
    "Intervals": (lambda fit: irf.extract_subsample(irf.subsample(fit, B=4), alpha=0.1), "90% CI"),
    "Holdout": (lambda fit: irf.holdout_vimp("y ~ .", DATA, ntree=60, seed=1), "Importance"),
    "MaxSubtree": (irf.max_subtree, "Minimal depth"),
    "Partial": (lambda fit: irf.partial(fit, "a"), "Mean prediction"),
    "ShapValues": (irf.shap_values, "Mean absolute SHAP value"),
    "Scaling": (irf.mds, "Dim 1"),
}


def test_every_result_class_is_listed():
    for name in irf.__all__:  # The modules are imported lazily.
        getattr(irf, name)
    classes = [c for c in SummaryMixin.__subclasses__() if c.__module__.startswith("imbalanced_rf")]
    assert {cls.__name__ for cls in classes} == set(RESULTS)


@pytest.mark.parametrize("name", RESULTS)
def test_result_has_one_repeatable_table_with_full_labels(name):
    make_result, label = RESULTS[name]
    result = make_result(get_fit())
    assert type(result).__name__ == name
    table = result._make_table()
    pd.testing.assert_frame_equal(result.to_frame(), table.frame)
    caption, blank, *lines = table.to_markdown(3).splitlines()
    assert caption.endswith(".") and not blank and label in "".join(lines)
    assert len(lines) == len(table.frame) + 2 and len({line.count("|") for line in lines}) == 1
    assert not re.search(r"\b(sens|spec|prec|oe|lower|upper|pvalue)\b", "".join(lines))
    latex = table.to_latex(3)
    assert latex.isascii() and latex.count(r"\begin{tabular}") == latex.count(r"\caption") == 1


def test_fit_is_reported_at_its_own_event_and_threshold():
    prediction = irf.set_threshold(get_fit(), 0.7, positive="N").predict(DATA[130:])
    frame, is_event = prediction.to_frame(), prediction.yvar == "N"
    expected = irf.get_imbalanced_performance(prediction).confint("sens", seed=1).loc["sens"]
    assert frame.loc["Sensitivity"].tolist() == expected.tolist()
    assert expected["estimate"] == (prediction.class_[is_event] == "N").mean()
    rows = f"Test-set predictions of 64 rows with {is_event.sum()} events."
    assert frame.attrs["caption"].endswith(f"Event: N. Threshold: 0.7. {rows}")


def test_table_has_no_intervals_where_they_are_unavailable(tmp_path):
    fit = get_fit()
    performance = irf.get_imbalanced_performance(fit)
    for result in (
        fit.predict(DATA[:130]),
        pickle.loads(pickle.dumps(performance)),
        pickle.loads(pickle.dumps(fit.predict())),
        pickle.loads(pickle.dumps(irf.cross_validate(fit, 2))),
        stored := save_without_data(fit, tmp_path),
    ):
        assert list(result.to_frame()) == ["estimate"] and "CI" not in result.to_markdown()
    assert stored.to_frame().loc["Sensitivity", "estimate"] == performance.sens
    assert "In-sample" in fit.predict(DATA[:130]).to_latex()


def test_prediction_without_response_lists_its_rows():
    prediction = get_fit().predict(DATA[130:].drop(columns="y"))
    frame = pickle.loads(pickle.dumps(prediction)).to_frame()
    assert frame["Probability of R"].equals(prediction.predicted["R"])


def test_three_classes_have_the_metrics_that_apply():
    fit = irf.rfsrc("y ~ .", THREE_CLASSES[:130], ntree=10, seed=1)
    for result in fit, fit.predict(THREE_CLASSES[130:]), irf.cross_validate(fit, 2):
        expected = ["AUC", "Misclassification rate", "Brier score", "Log loss"]
        assert result.to_frame().index.tolist() == expected
