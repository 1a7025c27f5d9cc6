"""The fits that r_fits.R saved, their training data, and R's results."""

import gzip
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import imbalanced_rf as irf

DIRECTORY = Path(__file__).with_suffix("")
ANSWERS = json.loads(gzip.decompress((DIRECTORY / "answers.json.gz").read_bytes()))
FITS = ANSWERS["fits"]
BREIMAN = [name for name in FITS if "oob_times" in FITS[name]]
ROWS = pd.read_csv(DIRECTORY / "rows.csv", parse_dates=["day"]).astype(
    {"o": pd.CategoricalDtype(["none", "low", "mid", "high"], ordered=True)}
)


def _format_input(name, rows):
    return pd.DataFrame(rows[["x", "k"]].to_numpy(), rows.index) if name == "matrix" else rows


def get_training_rows(name):
    rows = ROWS[:90].copy()
    if name in ("omit", "impute", "unlabelled", "nimpute", "na_omit"):
        rows.loc[[1, 10, 29], "x"] = rows.loc[[4, 10], "f"] = np.nan
    if name == "unlabelled":
        rows.loc[6, "y"] = np.nan
    return _format_input(name, rows)


def get_new_rows(name):
    return _format_input(name, ROWS[90:])


@cache
def read_fit(name, with_data=False):
    data = get_training_rows(name) if with_data else ROWS[:0] if name == "dated" else None
    return irf.read_r_forest(DIRECTORY / f"{name}.rds", data)


def to_floats(values):
    return np.array(values, float)
