"""Small fits of every kind, on simulated data, for the persistence tests."""

from functools import cache

import numpy as np
import pandas as pd

import imbalanced_rf as irf

N, NTREE = 120, 40
FORMULA = "y ~ log(dose) + site + grade + smoker + seen + I(age > 50)"


def simulate_mixed_data(n=N, seed=1):
    rng = np.random.default_rng(seed)
    dose, site = rng.lognormal(size=n), rng.permutation(np.resize(list("aBcde"), n))
    risk = np.log(dose) + (site == "B") + rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": np.where(risk > 1.2, "yes", "no"),
            "stage": np.digitize(risk, [-0.5, 0.8]),
            "dose": dose,
            "age": rng.integers(20, 80, n),
            "site": site,
            "grade": pd.Categorical.from_codes(rng.integers(0, 3, n), ["lo", "mid", "hi"], True),
            "smoker": rng.random(n) < 0.3,
            "seen": pd.to_datetime(rng.integers(0, 10**9, n), unit="s", utc=True),
            "subject": np.arange(n) // 3,
        }
    )


def add_missing_values(data):
    rng = np.random.default_rng(3)
    return data.assign(**{c: data[c].mask(rng.random(len(data)) < 0.2) for c in ("dose", "site")})


def add_multi_index(data):
    return data.set_index(["site", "seen", "grade", pd.cut(data.age, 3)], drop=False)


def _fit_forest(function, formula=FORMULA, data=None, seed=1, **options):
    data = simulate_mixed_data() if data is None else data
    return getattr(irf, function)(formula, data, ntree=NTREE, seed=seed, **options)


KINDS = {
    "rfq": lambda: _fit_forest(
        "imbalanced", importance=True, block_size=7, membership=True, nodesize=4
    ),
    "brf": lambda: _fit_forest("imbalanced", method="brf", var_used="by.tree", groups="subject"),
    "ratio": lambda: _fit_forest(
        "imbalanced", data=add_multi_index(simulate_mixed_data()), ratio=0.5
    ),
    "fast": lambda: _fit_forest("rfsrc_fast", case_wt=1 + np.arange(N) % 2, perf_type="brier"),
    "impute": lambda: _fit_forest(
        "imbalanced", data=add_missing_values(simulate_mixed_data()), na_action="na.impute"
    ),
    "calibrated": lambda: irf.calibrate(_fit_forest("imbalanced", method="brf")),
    "carried": lambda: irf.set_threshold(
        irf.calibrate(_fit_forest("rfsrc"), simulate_mixed_data(seed=2), 0.1, "age"),
        spec=0.8,
    ),
    "combined": lambda: irf.combine(_fit_forest("rfsrc"), _fit_forest("rfsrc", seed=-(2**70))),
    "tuned": lambda: irf.tune(FORMULA, simulate_mixed_data(), NTREE, shrinkage=5, seed=1).rf,
    "by.user": lambda: _fit_forest("rfsrc", samp=np.random.default_rng(1).poisson(1, (N, NTREE))),
    "no bootstrap": lambda: _fit_forest("rfsrc", bootstrap="none", nodedepth=2, xvar_wt=range(6)),
    "breiman": lambda: _fit_forest(
        "random_forest",
        "factor(stage) ~ dose + site + age",
        local_imp=True,
        proximity=True,
        classwt=[1, 2, 3],
        cutoff=[0.2, 0.3, 0.5],
        strata="smoker",
        sampsize=[40, 20],
    ),
    "unsupervised": lambda: _fit_forest("random_forest", "~ dose + site"),
}


@cache
def get_fit(kind):
    return KINDS[kind]()
