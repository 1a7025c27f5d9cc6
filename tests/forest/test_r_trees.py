"""A deterministic tree equals R's, on its training rows and on new ones."""

import numpy as np
import pytest

from tests.reference.stored import fit_case, read_cases, read_data

CASES = read_cases("trees")


@pytest.mark.filterwarnings("ignore:.*in the bag of every tree")
@pytest.mark.parametrize("name", CASES)
def test_deterministic_tree_equals_r(name):
    case = CASES[name]
    data = read_data(case["data"])[["y", *case["columns"]]]
    fit = fit_case(case, data.head(case["rows"]), seed=1)
    assert list(fit.leaf_count) == [case["leaves"]]
    # R's probabilities are stored to 12 digits.
    np.testing.assert_allclose(fit.predict(data).predicted, case["predicted"], rtol=0, atol=1e-9)
