"""The signatures, the settings and the estimator agree with the table of options."""

import dataclasses
import inspect

import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._params import ACCEPTED_OPTIONS, DEFAULTS, OPTION_TYPES, TreeOptions
from imbalanced_rf.sklearn import ImbalancedForestClassifier


@pytest.mark.parametrize("function", ACCEPTED_OPTIONS)
def test_signature_shows_the_defaults_of_the_table(function):
    _, _, *named, _ = inspect.signature(getattr(irf, function)).parameters.values()
    assert {each.name: each.default for each in named} == {
        each.name: DEFAULTS[function].get(each.name) for each in named
    }
    assert set(ACCEPTED_OPTIONS[function]) <= set(OPTION_TYPES)


def test_estimator_has_the_options_of_the_table():
    assert set(ImbalancedForestClassifier().get_params()) > set(TreeOptions.__annotations__)
    with pytest.raises(TypeError, match="Use ntree"):
        ImbalancedForestClassifier(n_estimators=5)


def test_forest_is_frozen_dataclass_of_r_components():
    fit = irf.imbalanced("status ~ .", irf.load_breast(), 50)
    names = {field.name for field in dataclasses.fields(fit)}
    assert names > {"predicted", "predicted_oob", "class_", "class_oob", "importance", "forest"}
    methods = {"predict", "plot", "save", "using", "to_frame", "to_markdown", "to_latex", "to_onnx"}
    assert {name for name in dir(fit) if name[0] != "_"} - names == methods | {"votes", "prox"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.predicted = None
