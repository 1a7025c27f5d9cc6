"""Simulated data and a save/load round trip, shared by the model selection tests."""

import numpy as np
import pandas as pd
from scipy.special import expit

import imbalanced_rf as irf


def make_data(n=600, seed=1, intercept=-2.5):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    proba = expit(intercept + 1.5 * data.a + data.b)
    return data.assign(y=np.where(rng.random(n) < proba, "yes", "no"))


def save_and_load(fit, directory, data=True):
    fit.save(directory / "fit.irf", data=data)
    return irf.load(directory / "fit.irf")
