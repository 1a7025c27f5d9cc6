"""A ten-row example whose metrics can be computed by hand."""

import numpy as np
import pandas as pd

import imbalanced_rf as irf
from tests.metrics.fake_results import make_prediction

# Three minority rows in ten. At the prevalence: 4 TN, 3 FP, 1 FN, 2 TP.
Y = pd.Series(pd.Categorical(list("aaabababaa")))
P = np.array([0.1, 0.2, 0.2, 0.2, 0.5, 0.9, 0.0, 0.6, 0.7, 0.3])


def make_proba_frame(p):
    return pd.DataFrame({"a": 1 - p, "b": p})


def make_result(p=P, minority="b", rfq=True):
    return make_prediction(Y, p, 0.25, minority, is_rfq=rfq)


def optimize_threshold(*args, **options):
    return irf.get_imbalanced_optimize(*args, plot_it=False, **options)


def assert_same_scores(actual, expected):
    pd.testing.assert_series_equal(pd.Series(actual), pd.Series(expected))
