"""Intervals computed from fixed replicates, compared with R and with their definitions."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from imbalanced_rf.inspection._subsample_result import Estimand, compute_intervals
from tests.reference.stored import read_cases

R = read_cases("subsample")
TABLES = ("var_sel_z", "var_jk_sel_z", "var_sel")


def make_intervals(vimp, replicates, subratio=0.2, alpha=0.05):
    estimand = Estimand("", "permute", len(vimp), np.zeros(len(vimp), bool))
    return compute_intervals(pd.Series(vimp), np.array(replicates), subratio, alpha, estimand)


@pytest.mark.parametrize("case", R["intervals"])
def test_normal_tables_equal_those_of_r(case):
    vimp, replicates = pd.Series(R["vimp"], R["names"]), np.array(R["replicates"])
    # R omits the finite-population correction: r / (1 - r) at this ratio equals R's own ratio.
    actual = make_intervals(vimp, replicates, R["subratio"] / (1 + R["subratio"]), case["alpha"])
    for name in ("var_sel_z", "var_jk_sel_z"):
        expected = pd.DataFrame(case[name], R["names"])
        assert_frame_equal(getattr(actual, name), expected, rtol=1e-9, atol=0, check_dtype=False)
    for name in ("se_z", "se_jk_z"):
        np.testing.assert_allclose(getattr(actual, name), case[name], rtol=1e-9)


def test_standard_error_of_a_mean_equals_the_analytic_value():
    rng = np.random.default_rng(0)
    values = rng.normal(size=300)
    means = rng.permuted(np.tile(values, (5000, 1)), axis=1)[:, :110].mean(axis=1, keepdims=True)
    result = make_intervals([values.mean()], means, subratio=110 / 300)
    # The Monte Carlo error is 1%. Without the correction, the ratio is 0.8.
    for se in result.se_z, result.se_jk_z:
        assert se.item() == pytest.approx(values.std(ddof=1) / 300**0.5, rel=0.04)


def test_nonparametric_interval_centers_replicates_on_their_mean():
    # Halved, their distances from their mean of 104 are -2, -1.5, -1, 0.5 and 4.
    replicates = [[100], [101], [np.nan], [102], [105], [112]]
    result = make_intervals([3.0], replicates, alpha=0.5)
    assert result.var_sel.iloc[0].tolist() == [2.5, 4, 4.5, 0.2, True]
    assert make_intervals([3.0], replicates).var_sel.iloc[0].tolist() == [-1, 4, 5, 0.2, False]


@pytest.mark.parametrize("n_replicates", [2, 7, 40, 50, 100, 200])
@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.1])
def test_pvalue_and_signif_agree(n_replicates, alpha):
    rng = np.random.default_rng(n_replicates)
    replicates = rng.normal(rng.normal(size=2000), 2, (n_replicates, 2000)).round(1)  # With ties.
    replicates[2:][rng.random((n_replicates - 2, 2000)) < 0.01] = np.nan
    result = make_intervals(rng.uniform(0, 4, 2000).round(1), replicates, alpha=alpha)
    for table in (getattr(result, name).dropna() for name in TABLES):
        assert 0 < table["signif"].sum() < len(table)
        assert table["signif"].tolist() == (table["pvalue"] < alpha / 2).tolist()
        assert table["signif"].tolist() == (table["lower"] > 0).tolist()


def test_constant_replicates_are_not_tested():
    result = make_intervals([0.01, 0.01], [[0, 0], [0, 0.1], [0, 0]])
    for name in TABLES:
        assert getattr(result, name)["signif"].isna().tolist() == [True, False]
    assert "never vary" in repr(result)
