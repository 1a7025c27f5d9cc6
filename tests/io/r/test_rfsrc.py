"""Fits from earlier randomForestSRC versions. Those before 3.4.1 are edited copies of its fit."""

import pytest
from numpy.testing import assert_allclose

from imbalanced_rf.io.r._rds import RObject
from tests.reference.r_fits import DIRECTORY
from tests.reference.r_wrappers import load_objects, read_object, replace_item

FIT = load_objects(DIRECTORY / "version_3_4_1.rds")[""]


def make_text(text):
    return RObject("character", strings=[text])


def make_old_fit(version, removed):
    forest = replace_item(FIT["forest"], "version", version and make_text(version))
    return replace_item(FIT, "forest", replace_item(forest, removed, None))


def test_class_importance_is_on_the_current_scale():
    importance = read_object(FIT).importance
    assert_allclose(importance["all"], FIT["importance"].to_floats()[:, 0])
    # In version 3.6, each of two classes has half of the overall Brier importance.
    assert_allclose(importance["yes"], importance["all"] / 2)


@pytest.mark.parametrize(
    ("version", "argument", "expected"),
    [("3.1.0", None, "anti"), ("3.1.0", "random", "random"), ("2.13.0", None, "permute")],
)
def test_importance_kind_is_read_from_the_call(version, argument, expected):
    old = make_old_fit(version, "importance")
    if argument:
        old = replace_item(
            old, "call", replace_item(old["call"], "importance", make_text(argument))
        )
    fit = read_object(old)
    assert fit.forest.vimp.kind == expected
    assert fit.importance.equals(read_object(FIT).importance)


@pytest.mark.parametrize("version", ["1.5.5", None])
def test_unsupported_version_is_named(version):
    with pytest.raises(ValueError, match=f"randomForestSRC {version or 'of an early version'}"):
        read_object(make_old_fit(version, "nativeArrayTNDS"))
