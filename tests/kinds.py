"""Small simulated data, and a fit of each kind on it."""

from dataclasses import replace

import numpy as np
import pandas as pd

import imbalanced_rf as irf


def make_study_data(n=150, seed=0):
    """Simulate data: `signal` is a strong predictor, `site` a weak one, and the rest noise."""
    rng = np.random.default_rng(seed)
    rare = np.arange(n) % 4 == 0
    site = np.where(rare & (rng.random(n) < 0.5), "d", rng.choice(list("abcde"), n))
    columns = {
        "signal": rng.normal(size=n) + 2.5 * rare,
        "noise": rng.normal(size=n),
        "site": pd.Categorical(site),
        "grade": pd.Categorical(rng.choice(["i", "ii", "iii"], n), ordered=True),
        "flag": rng.random(n) < 0.5,
        "y": np.where(rare, "yes", "no"),
    }
    return pd.DataFrame(columns, pd.Index([f"case {i}" for i in range(n)]))


def _add_third_class(data):
    return data.assign(y=data["y"].mask(data["signal"] < -0.5, "never"))


def _add_missing_values(data):
    return data.assign(signal=data["signal"].mask(np.arange(len(data)) % 7 == 0))


KINDS = {
    "rfq": (irf.imbalanced, {}),
    "brf": (irf.imbalanced, {"method": "brf"}),
    "standard": (irf.imbalanced, {"method": "standard"}),
    "ratio": (irf.imbalanced, {"ratio": 0.5}),
    "fast": (irf.imbalanced, {"fast": True}),
    "groups": (irf.imbalanced, {"groups": np.arange(150) // 3}),
    "case_wt": (irf.imbalanced, {"case_wt": np.minimum(np.arange(150) % 10, 2)}),
    "gaps": (irf.imbalanced, {"na_action": "na.impute"}),
    "three classes": (irf.rfsrc, {}),
    "breiman": (irf.random_forest, {}),
    "balanced": (irf.random_forest, {"sampsize": [30, 30], "replace": False, "classwt": [1, 2]}),
    "unsupervised": (irf.random_forest, {"proximity": False}),
}
SUPERVISED = [kind for kind in KINDS if kind != "unsupervised"]


def fit_kind(kind, ntree=40, seed=1, **options):
    function, own = KINDS[kind]
    data = {"three classes": _add_third_class, "gaps": _add_missing_values}.get(kind, pd.DataFrame)(
        make_study_data()
    )
    formula = "~ . - y" if kind == "unsupervised" else "y ~ ."
    return function(formula, data, ntree=ntree, seed=seed, **own | options)


def replace_ensemble_fields(fit, **changes):
    """Return a copy of `fit` with other values in fields of its `Ensemble`."""
    return irf.Forest(replace(fit.forest, **changes))
