"""Each tool runs on a forest from R, or raises an error that names the missing component."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imbalanced_rf as irf
from imbalanced_rf.ensemble._fit import get_fit_spec, grow_ensemble
from tests.reference.r_fits import FITS, ROWS, read_fit, to_floats

NEW = ROWS[90:120]
ROW_COUNTS, PREDICTORS = "number of rows in each node", "predictors of the training rows"
IN_BAG, SETTINGS = "in-bag rows", "to grow trees like its own"
# Each call on a fit, with the components that it requires.
TOOLS = {
    "cross_validate": (lambda f: irf.cross_validate(f, 2, seed=1), [PREDICTORS, SETTINGS]),
    "predict": (lambda f: (repr(f.predict()), repr(f.predict(NEW)), f.predict().xvar), []),
    "components": (lambda f: [getattr(f, name) for name in irf.Forest.__annotations__], []),
    "some trees": (lambda f: f.predict(NEW, get_tree=[2, 1], block_size=1).err_rate, []),
    "cutoff": (lambda f: f.predict(cutoff=[0.6, 0.4], block_size=1).err_rate, []),
    "plot": (lambda f: f.plot(), []),
    "pickle": (lambda f: repr(pickle.loads(pickle.dumps(f))), []),
    "trees": (lambda f: (irf.get_tree(f, 2, True), irf.treesize(f), irf.var_used(f)), []),
    "depths": (lambda f: irf.max_subtree(f, sub_order=True), []),
    "margin": (irf.plot_margin, []),
    "performance": (lambda f: (irf.get_imbalanced_performance(f), irf.plot_roc(f)), []),
    "optimize": (irf.get_imbalanced_optimize, []),
    "calibrate": (lambda f: (repr(risks := irf.calibrate(f)), risks.err_rate), []),
    "threshold": (lambda f: [irf.set_threshold(f, t).err_rate for t in (0.3, "prevalence")], []),
    "importance": (irf.importance, []),
    "vimp on new rows": (lambda f: irf.vimp(f, newdata=NEW, block_size=1), []),
    "partial on new rows": (lambda f: irf.partial(f, "x", [0, 1], newdata=NEW), []),
    "new proximities": (lambda f: f.predict(NEW, proximity=True), []),
    "shap": (lambda f: irf.shap_values(f, NEW), [ROW_COUNTS]),
    "random vimp": (lambda f: irf.vimp(f, importance="random", newdata=NEW), [ROW_COUNTS]),
    "imputing": (lambda f: f.predict(NEW.assign(x=np.nan), na_action="na.impute"), [ROW_COUNTS]),
    "nodes": (lambda f: f.predict(nodes=True), [PREDICTORS]),
    "proximity": (lambda f: (irf.proximity(f), irf.proximity(f, NEW)), [PREDICTORS]),
    "outlier": (irf.outlier, [PREDICTORS]),
    "class_center": (irf.class_center, [PREDICTORS]),
    "mds": (irf.mds_plot, [PREDICTORS]),
    "partial_plot": (lambda f: irf.partial_plot(f, None, "x"), [PREDICTORS]),
    "oob proximity": (lambda f: irf.proximity(f, kind="oob"), [PREDICTORS, IN_BAG]),
    "vimp": (irf.vimp, [PREDICTORS, IN_BAG]),
    "interaction": (lambda f: irf.find_interaction(f, nvar=2), [PREDICTORS, IN_BAG]),
    "partial": (lambda f: irf.partial(f, "x", [0, 1]), [PREDICTORS, IN_BAG]),
    "some trees, out of bag": (lambda f: f.predict(get_tree=[3]), [PREDICTORS, IN_BAG]),
    "grow": (lambda f: repr(irf.grow(f, 30)), [PREDICTORS, SETTINGS]),
    "se": (lambda f: f.predict(NEW, se=True).se, [PREDICTORS, SETTINGS]),
    "decision curve": (irf.decision_curve, []),
    "rfcv": (lambda f: irf.rfcv(f, cv_fold=2), [PREDICTORS, SETTINGS]),
    "subsample": (lambda f: irf.subsample(f, B=3, seed=1), [PREDICTORS, IN_BAG, SETTINGS]),
    "confint": (
        lambda f: irf.get_imbalanced_performance(f).confint(seed=1),
        [PREDICTORS, SETTINGS],
    ),
}
MISSING_COMPONENTS = {
    ("rfq", False): [],
    ("ratio", False): [],
    ("lean", False): [],
    ("nimpute", False): [SETTINGS],
    ("anonymous", False): [PREDICTORS],
    ("xy", False): [PREDICTORS, ROW_COUNTS],
    ("xy", True): [],
    ("na_omit", False): [PREDICTORS, ROW_COUNTS, IN_BAG],
    ("na_omit", True): [IN_BAG],
    ("grown", True): [SETTINGS],
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # Few trees leave rows never OOB.
@pytest.mark.parametrize(
    "fit", MISSING_COMPONENTS, ids=lambda fit: f"{fit[0]}-with-data" if fit[1] else fit[0]
)
@pytest.mark.parametrize("tool", TOOLS)
def test_tool_runs_or_names_missing_component(tool, fit):
    call, requirements = TOOLS[tool]
    if missing := [name for name in requirements if name in MISSING_COMPONENTS[fit]]:
        with pytest.raises(ValueError, match=f"({'|'.join(missing)}).*R's file does not hold"):
            call(read_fit(*fit))
    else:
        assert call(read_fit(*fit)) is not None


@pytest.mark.parametrize("name", ["three", "xy"])
def test_oob_predictions_use_r_inbag_counts(name):
    fit, inbag = read_fit(name, True), to_floats(FITS[name]["inbag"])
    assert_array_equal(fit.predict(get_tree=[3]).class_.isna(), inbag[:, 2] > 0)
    reversed_trees = fit.predict(get_tree=range(fit.ntree, 0, -1))
    assert_allclose(reversed_trees.predicted, to_floats(FITS[name]["oob"]), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["three", "xy"])
def test_grow_extends_r_inbag_counts(name, tmp_path):
    fit = read_fit(name, True)
    irf.grow(fit, 30).save(tmp_path / "grown.irf")
    grown = irf.load(tmp_path / "grown.irf")
    assert grown.inbag.iloc[:, : fit.ntree].equals(fit.inbag)
    assert set(grown.inbag.sum()) == set(fit.inbag.sum())
    assert grown.predict(get_tree=range(1, grown.ntree + 1)).predicted.equals(grown.predicted_oob)
    assert grown.err_rate.index[-1] == grown.ntree


def test_combine_accepts_r_forests_and_rejects_duplicates():
    fit = read_fit("standard")
    native = irf.Forest(grow_ensemble(get_fit_spec(fit.forest).replace_settings(ntree=40, seed=1)))
    for combined in irf.combine(fit, native), irf.combine(native, fit):
        assert_array_equal(combined.oob_times, fit.oob_times + native.oob_times)
        assert combined.predict(get_tree=range(1, 49)).predicted.equals(combined.predicted_oob)
    with pytest.raises(ValueError, match="occur in more than one"):
        irf.combine(fit, read_fit("standard", True))


def test_non_constant_call_argument_is_unknown():
    fit = read_fit("breiman3", True)  # maxnodes = 2 * 4
    with pytest.raises(ValueError, match="the fit's maxnodes"):
        irf.grow(fit, 1)
    assert read_fit("trees_alone").mtry is None
    assert "Variables tried" not in repr(read_fit("trees_alone"))


def test_set_threshold_recomputes_labels_and_errors():
    fit = irf.set_threshold(read_fit("formula"), 0.1)
    assert_array_equal(fit.class_oob == "yes", fit.predicted_oob["yes"] >= 0.1)
    assert fit.err_rate.iloc[-1, 0] == pytest.approx((fit.class_oob != fit.yvar).mean())


@pytest.mark.parametrize("name", ["rfq", "formula"])
def test_shap_values_sum_to_r_probabilities(name):
    explanation = irf.shap_values(read_fit(name, True), ROWS[90:])
    total = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(total, to_floats(FITS[name]["new"])[:, 1], rtol=0, atol=1e-9)
