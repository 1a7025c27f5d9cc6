"""R's stored cases, and our fits with the same data and options."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

import imbalanced_rf as irf
from tests.reference.spread import compare_means

DIRECTORY = Path(__file__).parent
FIT_FUNCTIONS = {"imbalanced": "imbalanced", "rfsrc": "rfsrc", "randomForest": "random_forest"}


def read_cases(name):
    return json.loads((DIRECTORY / f"{name}.json").read_text())


SEEDED = {name: read_cases(name) for name in ("forests", "vimp", "breiman")}
# One family: the type I error rate covers all comparisons with stored samples.
COMPARISONS = sum(len(case["samples"]) for cases in SEEDED.values() for case in cases.values())


@cache
def read_data(name):
    if name == "breast":
        return irf.load_breast().dropna().rename(columns={"status": "y"})
    return pd.read_csv(DIRECTORY / f"{name}.csv")


def fit_case(case, data, seed):
    options = {name.replace(".", "_"): value for name, value in case["options"].items()}
    return getattr(irf, FIT_FUNCTIONS[case["grower"]])("y ~ .", data, seed=seed, **options)


def flatten_table(table):
    """Return the cells of `table`, keyed "row:column" as in the stored samples."""
    return {f"{row}:{column}": value for (row, column), value in table.stack().items()}


def assert_agrees_with_r(case, summarise):
    """Fit the case under as many seeds as R did, and compare each of R's statistics."""
    expected = pd.DataFrame(case["samples"])
    data = read_data(case["data"])
    actual = pd.DataFrame(
        [summarise(fit_case(case, data, seed)) for seed in range(1, len(expected) + 1)]
    )
    table = compare_means(actual, expected, COMPARISONS)
    assert table["agrees"].all(), f"\n{table}"
