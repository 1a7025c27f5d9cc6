"""Generated the format 2 files in this directory from simulated data: python -m tests.saved.format2

They represent users' existing files. If their test fails, fix the loader and keep the files.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import imbalanced_rf as irf
from tests.saved.fits import FORMULA, add_missing_values, simulate_mixed_data

DATA, NEW_DATA = simulate_mixed_data(60), simulate_mixed_data(40, seed=2)
OPTIONS = {"ntree": 25, "nodesize": 5, "seed": 1}


def fit_rfq(data=DATA, **options):
    return irf.imbalanced(FORMULA, data, **OPTIONS | options)


def fit_breiman():
    columns = ["dose", "site", "age"]
    test_set = {"xtest": NEW_DATA[columns], "ytest": NEW_DATA.stage}
    return irf.random_forest(
        "stage ~ dose + site + age", DATA, local_imp=True, **test_set, **OPTIONS
    )


FITS = {
    "groups": lambda: fit_rfq(method="brf", groups="subject"),
    "case-wt": lambda: irf.rfsrc(FORMULA, DATA, case_wt=1 + np.arange(60) % 3, **OPTIONS),
    "impute": lambda: fit_rfq(add_missing_values(DATA), na_action="na.impute"),
    "tuned": lambda: irf.tune(FORMULA, DATA, 25, shrinkage=5, nodesize=5, seed=1).rf,
    "calibrated": lambda: irf.calibrate(fit_rfq(), NEW_DATA, prevalence=0.1),
    "thresholded": lambda: irf.set_threshold(fit_rfq(), sens=0.8),
    "breiman": fit_breiman,
    "without-data": lambda: fit_rfq(importance=True, block_size=5),
}


def compute_results(fit, new):
    """Compute the results that must not change. `new` has a list per column, with dates as text."""
    new = pd.DataFrame(new).assign(seen=lambda frame: pd.to_datetime(frame.seen))
    prediction = fit.predict(new, na_action="na.impute")
    results = {
        "predicted": prediction.predicted,
        "class": prediction.class_.cat.codes,
        "threshold": fit.threshold,
        "confusion": fit.confusion,
        "err_rate": fit.err_rate,
        "importance": fit.importance,
    }
    if fit.predicted_oob is not None:  # These need the training data, and regenerate the samples.
        results["predicted_oob"] = fit.predicted_oob.iloc[:, -1]
        results["vimp"] = irf.vimp(fit, importance="permute").importance
        results["grown"] = irf.grow(fit, 5).predict(new, na_action="na.impute").predicted
    if fit.test is not None:
        results["test"] = fit.test.predicted
        results["local_importance"] = fit.local_importance
    return {key: np.array(value, float) for key, value in results.items() if value is not None}


if __name__ == "__main__":
    directory = Path(__file__).parent
    rows = add_missing_values(NEW_DATA[:10]).astype({"seen": str}).astype(object)
    new, results = rows.where(rows.notna(), None).to_dict("list"), {}
    for name, make_fit in FITS.items():
        path = directory / f"format2-{name}.irf"
        make_fit().save(path, data=name != "without-data")
        results[name] = {
            key: np.where(np.isnan(values), None, values).tolist()
            for key, values in compute_results(irf.load(path), new).items()
        }
    weighted = irf.load(directory / "format2-case-wt.irf")
    weighted.save(directory / "format2-case-wt-without-data.irf", data=False)
    (directory / "format2.json").write_text(json.dumps({"new": new, "results": results}) + "\n")
