"""Predictions from some of the trees, their error curves, and a fit's own test set."""

import numpy as np
import pytest

import imbalanced_rf as irf
from tests.kinds import SUPERVISED, fit_kind, make_study_data

NEW = make_study_data(60, seed=1)


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
@pytest.mark.parametrize("kind", SUPERVISED)
def test_first_trees_predict_as_a_smaller_fit_does(kind):
    fit, small = fit_kind(kind), fit_kind(kind, ntree=12)
    for newdata in None, NEW.drop(columns="y"):
        actual = fit.predict(newdata, get_tree=range(1, 13))
        assert actual.predicted.equals(small.predict(newdata).predicted)


def test_get_tree_averages_selected_trees():
    fit = irf.rfsrc(
        "y ~ .",
        make_study_data(),
        samp=np.random.default_rng(1).poisson(size=(150, 40)),
        membership=True,
    )
    singles = [fit.predict(NEW, get_tree=tree).predicted for tree in (30, 7)]
    np.testing.assert_allclose(fit.predict(NEW, get_tree=[30, 7]).predicted, sum(singles) / 2)
    assert fit.predict(get_tree=7).class_.notna().tolist() == (fit.inbag[7] == 0).tolist()
    for bad in 0, 41, [], [1.5]:
        with pytest.raises(ValueError, match="get_tree must be an integer from 1 to 40"):
            fit.predict(NEW, get_tree=bad)


@pytest.mark.parametrize("metric", ["misclass", "brier", "gmean"])
def test_prediction_has_the_error_after_each_block(metric):
    fit, new = fit_kind("rfq"), NEW.assign(y=NEW.y.mask(NEW.noise > 1))
    curve = fit.predict(new, block_size=15, perf_type=metric).err_rate
    assert curve.index.tolist() == [15, 30, 40]
    for ntree, error in curve["all"].items():
        part = fit.predict(new, get_tree=range(1, ntree + 1))
        perf = irf.get_imbalanced_performance(part, threshold=fit.threshold)
        expected = {"misclass": perf.misclass, "brier": perf.brier_norm, "gmean": 1 - perf.gmean}
        assert error == pytest.approx(expected[metric], abs=1e-12)
    assert fit.predict(new).err_rate.index.tolist() == [40]
    assert fit.predict().err_rate.equals(fit.err_rate)
    assert fit.predict(new.drop(columns="y")).err_rate is None


def test_test_set_is_predicted_printed_saved_and_grown(tmp_path):
    fit = fit_kind("breiman", xtest=NEW.drop(columns="y"), ytest=NEW.y)
    direct = fit.predict(NEW, block_size=1)
    assert fit.test.predicted.equals(direct.predicted) and fit.test.err_rate.equals(direct.err_rate)
    assert "Test set confusion matrix" in repr(fit)
    fit.save(tmp_path / "fit.irf")
    assert repr(irf.load(tmp_path / "fit.irf")) == repr(fit)
    fit.save(tmp_path / "fit.irf", data=False)
    assert irf.load(tmp_path / "fit.irf").test is None
    grown = irf.grow(fit, 5)
    assert grown.test.predicted.equals(grown.predict(NEW).predicted)
    assert fit_kind("breiman", xtest=NEW.drop(columns="y")).test.yvar is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ytest": NEW.y}, "give xtest too"),
        ({"xtest": NEW, "ytest": NEW.y[:5]}, "ytest has 5 rows"),
        ({"xtest": NEW, "ytest": ["maybe"] * 60}, "maybe"),
        ({"xtest": NEW[["signal"]]}, "noise"),
    ],
)
def test_invalid_test_set_raises(options, message):
    with pytest.raises(ValueError, match=message):
        fit_kind("breiman", **options)


def test_get_tree_keeps_tree_numbers():
    fit = fit_kind("rfq")
    every, some = (
        fit.predict(NEW, nodes=True, predict_all=True, get_tree=trees) for trees in (None, [7, 3])
    )
    assert some.nodes.equals(every.nodes[[7, 3]])
    assert some.individual.equals(every.individual[[7, 3]])


def test_test_set_has_proximities_if_the_fit_does():
    fit = fit_kind("breiman", xtest=NEW, proximity=True)
    assert fit.test.proximity.equals(fit.predict(NEW, proximity="all").proximity)


def test_scores_accept_one_weight_per_input_row():
    data = make_study_data()
    data.loc[data.index[::9], "signal"] = np.nan
    weights = np.arange(1.0, len(data) + 1)
    with pytest.warns(UserWarning, match="na.impute"):
        fit = irf.imbalanced("y ~ .", data, 200, seed=1)
    observed, kept = (
        irf.get_imbalanced_performance(fit, weights=each).auc
        for each in (weights, weights[data.signal.notna()])
    )
    assert observed == kept


def test_cart_is_one_tree_on_all_rows_and_columns():
    tree = irf.rfsrc_cart("y ~ .", make_study_data())
    assert (tree.ntree, tree.mtry, tree.nsplit, tree.predicted_oob) == (1, 5, 0, None)
    assert tree.class_.tolist() == make_study_data().y.tolist()
