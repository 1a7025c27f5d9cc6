"""What the pickles and the printouts of the inspection results contain."""

import pickle

import pytest

import imbalanced_rf as irf
from tests.kinds import fit_kind, make_study_data

NEW = make_study_data(20, seed=1).reset_index(drop=True)
RESULTS = {
    "shap": lambda fit: irf.shap_values(fit, NEW[:1]),
    "subsample": lambda fit: irf.subsample(fit, B=3),
    "intervals": lambda fit: irf.extract_subsample(irf.subsample(fit, B=3)),
    "vimp": irf.vimp,
    "holdout": lambda _: irf.holdout_vimp("y ~ .", make_study_data(), 100, seed=1),
    "partial": lambda fit: irf.partial(fit, "signal", [0, 1], newdata=NEW),
    "max_subtree": irf.max_subtree,
}


@pytest.mark.parametrize("name", RESULTS)
def test_pickle_holds_no_training_row(name):
    fit = irf.calibrate(fit_kind("rfq"), prevalence=0.1)
    result = RESULTS[name](fit)
    content = pickle.dumps(result)
    assert b"case 1" not in content
    assert not any(value.tobytes() in content for value in fit.xvar["noise"].to_numpy())
    assert repr(pickle.loads(content)) == repr(result)


def test_unpickled_results_plot():
    for name, plot in ("shap", irf.plot_shap), ("subsample", irf.plot_subsample):
        assert plot(pickle.loads(pickle.dumps(RESULTS[name](fit_kind("rfq"))))).has_data()


@pytest.mark.parametrize("name", ["holdout", "max_subtree"])
def test_rankings_are_not_presented_as_tests(name):
    text = " ".join(repr(RESULTS[name](fit_kind("rfq"))).split())
    assert "select" not in text and "signif" not in text and "use subsample" in text
