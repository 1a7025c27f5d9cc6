"""The statistical test of whether a seed-dependent result agrees with R's.

Both sides repeat a fit under several seeds. If they compute the same thing, the two samples come
from one distribution, and the difference of their means over its pooled standard error follows
Student's t. A family of comparisons shares one type I error rate, by Bonferroni correction.
"""

import numpy as np
import pandas as pd
from scipy import stats

FAMILYWISE_ERROR_RATE = 0.01
# Stored values have 8 significant digits, which matters only for a value without variance.
ROUNDING_TOLERANCE = 1e-7


def compare_means(actual: pd.DataFrame, expected: pd.DataFrame, comparisons: int) -> pd.DataFrame:
    """Test each statistic, given samples with a row per seed and a column per statistic."""
    actual = actual[expected.columns]
    df = len(actual) + len(expected) - 2
    pooled = (len(actual) * actual.var(ddof=0) + len(expected) * expected.var(ddof=0)) / df
    error = np.sqrt(pooled * (1 / len(actual) + 1 / len(expected)))
    table = pd.DataFrame({"ours": actual.mean(skipna=False), "R": expected.mean(skipna=False)})
    table["allowed"] = (
        stats.t.isf(FAMILYWISE_ERROR_RATE / comparisons / 2, df) * error
        + ROUNDING_TOLERANCE * table["R"].abs()
    )
    table["agrees"] = (table["ours"] - table["R"]).abs() <= table["allowed"]
    return table
