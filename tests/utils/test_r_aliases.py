"""Every function and argument of the two R packages is supported, or raises with a hint."""

import inspect
import pickle
import re
from pathlib import Path

import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._params import ACCEPTED_OPTIONS
from imbalanced_rf.utils._r_aliases import ARGUMENT_HINTS, FUNCTION_HINTS, to_snake_case
from tests.kinds import fit_kind, make_study_data
from tests.reference.stored import read_cases

R_NAMES = read_cases("names")
DOCS_PAGE = (Path(__file__).parents[2] / "docs/reference/r.md").read_text(encoding="utf-8")
HINT_PATTERN = r"Use |not supported|leave it out|Did you mean 'B'"
OPTIONS_SOURCE = {"holdout_vimp": "rfsrc", "rfsrc_cart": "rfsrc", "tune": "imbalanced"}
OPTIONS_SOURCE |= {"rf_impute": "random_forest"}


def to_python_name(name):
    return to_snake_case(
        re.sub(r"(?<!mv)\.(rfsrc|randomForest|default|formula|data.frame)$", "", name)
    )


@pytest.mark.parametrize(
    "name", [name for name in R_NAMES if to_python_name(name) not in irf.__all__]
)
def test_unsupported_function_has_hint_and_is_documented(name):
    with pytest.raises(AttributeError, match=HINT_PATTERN):
        getattr(irf, to_snake_case(name))
    assert to_python_name(name) in FUNCTION_HINTS
    assert f"`{to_python_name(name)}`" in DOCS_PAGE


@pytest.mark.parametrize("name", [name for name in R_NAMES if to_python_name(name) in irf.__all__])
def test_argument_is_accepted_or_has_documented_hint(name):
    function = getattr(irf, python_name := to_python_name(name))
    parameters = inspect.signature(function).parameters
    accepted = {
        *parameters,
        *ACCEPTED_OPTIONS.get(OPTIONS_SOURCE.get(python_name, python_name), ()),
        "y",
    }
    assert parameters or not R_NAMES[name]
    for argument in set(map(to_snake_case, R_NAMES[name][1:])) - accepted:
        with pytest.raises(TypeError, match=f"'{argument}'.*({HINT_PATTERN})"):
            function(*["y ~ .", make_study_data()][: 1 + ("data" in parameters)], **{argument: 1})
        assert f"`{argument}`" in DOCS_PAGE


def test_data_arguments_accept_r_aliases():
    data, fit = make_study_data(), fit_kind("breiman")
    refit = irf.random_forest(x=data.drop(columns="y"), y=data.y, ntree=40, seed=1)
    assert refit.predicted_oob.equals(fit.predicted_oob)
    assert irf.predict(object=fit, newdata=data).predicted.equals(fit.predicted)
    assert irf.get_tree(rfobj=fit, k=2).equals(irf.get_tree(fit, 2))
    imputed = irf.rf_impute(x=data[["signal", "noise"]].mask(data.noise > 1), y=data.y, ntree=20)
    assert imputed.notna().all(axis=None) and list(imputed) == ["signal", "noise", "y"]


def test_r_names_suggest_python_names():
    with pytest.raises(AttributeError, match="Use var_imp_plot"):
        irf.varImpPlot  # noqa: B018
    with pytest.raises(TypeError, match="Did you mean 'label_var'"):
        irf.get_tree(fit_kind("breiman"), labelVar=True)
    with pytest.raises(TypeError, match="nodes=True"):
        fit_kind("rfq").predict(membership=True)
    assert "predict.membership" in ARGUMENT_HINTS


def test_public_function_pickles_and_keeps_signature():
    assert pickle.loads(pickle.dumps(irf.vimp)) is irf.vimp
    assert "xvar_names" in inspect.signature(irf.vimp).parameters


def test_unique_prefix_selects_an_option_value():
    data = irf.load_breast().dropna()
    assert irf.imbalanced("status ~ .", data, 50, method="stand").threshold == 0.5
    with pytest.raises(ValueError, match="na_action"):
        irf.imbalanced("status ~ .", data, 50, na_action="na.")


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [("na_action", "na.random", "na.impute"), ("proximity", "hybrid", "inbag")],
)
def test_unsupported_r_value_names_its_replacement(name, value, hint):
    with pytest.raises(ValueError, match=f"not supported.*{hint}"):
        irf.rfsrc("status ~ .", irf.load_breast(), 5, **{name: value})


def test_public_function_raises_a_plain_value_error():
    with pytest.raises(ValueError, match="no column 'zz'") as info:
        irf.imbalanced("status ~ zz", irf.load_breast())
    assert type(info.value) is ValueError
