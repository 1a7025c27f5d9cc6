"""Generated the format 1 files in this directory from simulated data: python -m tests.saved.format1

They represent users' existing files. If their test fails, fix the loader and keep the files.
"""

import json
from pathlib import Path

import pandas as pd

import imbalanced_rf as irf
from tests.saved.fits import FORMULA, add_missing_values, simulate_mixed_data


def compute_results(fit, without_data, new):
    """Compute the results that must not change. `new` has a list per column, with dates as text."""
    new = pd.DataFrame(new).assign(seen=lambda frame: pd.to_datetime(frame.seen))
    return {
        "predicted": fit.predict(new).predicted["yes"],
        "predicted_without_data": without_data.predict(new).predicted["yes"],
        "predicted_oob": fit.predicted_oob["yes"],
        "importance": fit.importance["all"],
        "importance_afresh": irf.vimp(fit, importance="permute").importance["all"],
        "inbag": fit.inbag[1],
        "err_rate": without_data.err_rate["all"],
    }


if __name__ == "__main__":
    directory, data = (
        Path(__file__).parent,
        add_missing_values(simulate_mixed_data()).rename("row {}".format),
    )
    options = {"groups": "subject", "na_action": "na.impute", "membership": True, "seed": 1}
    options |= {"importance": True, "block_size": 5, "nodesize": 5, "perf_type": "brier"}
    fit = irf.calibrate(irf.imbalanced(FORMULA, data, 20, **options))
    fit.save(directory / "format1.irf")
    fit.save(directory / "format1-without-data.irf", data=False)
    rows = add_missing_values(simulate_mixed_data(20, seed=2)).astype({"seen": str}).astype(object)
    new = rows.where(rows.notna(), None).to_dict("list")
    expected = {name: values.tolist() for name, values in compute_results(fit, fit, new).items()}
    (directory / "format1.json").write_text(json.dumps({"new": new} | expected) + "\n")
    shrunk = irf.tune(FORMULA, simulate_mixed_data(), 10, shrinkage=5, nodesize=3, seed=1).rf
    shrunk.save(directory / "format1-shrunk.irf")
    gini = irf.importance(shrunk, type=2).squeeze().tolist()
    (directory / "format1-shrunk.json").write_text(json.dumps({"gini": gini}) + "\n")
