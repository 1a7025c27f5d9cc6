"""Stores the net benefits of the dcurves package for the cases in validation.json.

Run it after validation.R, where dcurves is installed: python decision_curves.py
"""

import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd

DIRECTORY = Path(__file__).parent
THRESHOLDS = [0.0, 0.005, 0.02, 0.03, 0.1, 0.25, 0.5, 0.9]


def compute_net_benefits(rows):
    from dcurves import dca

    table = dca(rows.reset_index(drop=True), "y", ["p"], THRESHOLDS)
    return {name: part["net_benefit"].tolist() for name, part in table.groupby("model")}


if __name__ == "__main__":
    stored = {"version": version("dcurves"), "thresholds": THRESHOLDS, "cases": {}}
    for name, case in json.loads((DIRECTORY / "validation.json").read_text())["cases"].items():
        rows = pd.DataFrame({"y": case["y"], "p": case["p"]})
        copies = rows.loc[rows.index.repeat(case["weights"])]
        stored["cases"][name] = {
            "plain": compute_net_benefits(rows),
            "copied": compute_net_benefits(copies),
        }
    (DIRECTORY / "decision_curves.json").write_text(json.dumps(stored) + "\n")
