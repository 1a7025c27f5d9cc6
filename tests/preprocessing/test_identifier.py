"""Numeric columns that would give a wrong model under the default formula."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf

DATA = pd.DataFrame({"y": np.repeat([0, 1], [45, 15]), "x": np.random.default_rng(0).random(60)})


@pytest.mark.parametrize("name", ["id", "ID", "patient_no", "PassengerId", "SEQN"])
def test_identifier_under_dot_raises_unless_named(name):
    data = DATA.assign(**{name: np.arange(60)})
    with pytest.raises(ValueError, match=rf"row identifiers.*- {name}.*\+ {name}"):
        irf.rfsrc("y ~ .", data, 50)
    assert list(irf.rfsrc(f"y ~ . - {name}", data, 50).xvar) == ["x"]
    assert list(irf.rfsrc(f"y ~ . + {name}", data, 50).xvar) == ["x", name]


@pytest.mark.parametrize(
    "column", [{"acid": np.arange(60)}, {"id": np.arange(60) % 5}, {"index": np.arange(60) / 7}]
)
def test_other_numeric_columns_are_predictors(column):
    assert list(irf.rfsrc("y ~ .", DATA.assign(**column), 50).xvar) == ["x", *column]


@pytest.mark.parametrize("fit_forest", [irf.rfsrc, irf.random_forest])
def test_integer_response_with_three_values_needs_factor(fit_forest):
    data = DATA.assign(y=np.arange(60) % 3)
    with pytest.raises(ValueError, match=r"regression.*factor\(y\)"):
        fit_forest("y ~ x", data, ntree=50)
    assert list(fit_forest("factor(y) ~ x", data, ntree=50).predicted_oob) == [0, 1, 2]
