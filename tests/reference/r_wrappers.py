"""The fits that r_wrappers.R saved, their data, and R's probabilities for new rows."""

import gzip
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import imbalanced_rf as irf
from imbalanced_rf.io.r._rds import NULL, read_objects

DIRECTORY = Path(__file__).with_suffix("")
EXPECTED = json.loads(gzip.decompress((DIRECTORY / "expected.json.gz").read_bytes()))
PROBABILITIES = EXPECTED["probabilities"]
ROWS = pd.read_csv(DIRECTORY / "rows.csv", parse_dates=["day"])
TRAINING_ROWS, NEW_ROWS = ROWS[:100], ROWS[100:]


@cache
def load_objects(path=DIRECTORY / "fits.RData"):
    with open(path, "rb") as file:
        return read_objects(file)


def read_object(r_object, data=None):
    """Call `read_r_forest` on an object that is already parsed."""
    with patch("imbalanced_rf.io.r._reader.read_objects", return_value={"": r_object}):
        return irf.read_r_forest(DIRECTORY / "fits.RData", data)


def read_wrapper(name, data=None):
    return read_object(load_objects()[name], data)


def replace_item(r_list, name, item):
    """Return a copy of `r_list` with another item called `name`, or NULL if `item` is None."""
    items = r_list.items.copy()
    items[r_list.get_attr("names").strings.index(name)] = item or NULL
    return replace(r_list, items=items)
