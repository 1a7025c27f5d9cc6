"""Out-of-bag probabilities from as many trees as a new row gets."""

import numpy as np
import pandas as pd
import pytest

import imbalanced_rf as irf
from imbalanced_rf.ensemble._oob_extension import predict_extended_oob
from imbalanced_rf.ensemble._resampling import Refitter


def make_data(row_count, seed):
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 100 == 0
    return pd.DataFrame(rng.normal(size=(row_count, 3)) + y[:, None]).add_prefix("x").assign(y=y)


DATA, NEW = make_data(6000, 0), make_data(30_000, 1)


@pytest.mark.parametrize("method", ["rfq", "brf"])
def test_vote_counts_are_distributed_as_those_of_new_rows(method):
    fit = irf.imbalanced("y ~ .", DATA, 40, method, seed=1)
    extended = predict_extended_oob(fit.forest, Refitter.from_ensemble(fit.forest), 1)[:, 1]
    new = fit.predict(NEW).predicted[True]
    for votes in 0.5, 1.01, 2, 10:
        threshold = votes / 40
        assert (extended < threshold).mean() == pytest.approx((new < threshold).mean(), abs=0.04)


@pytest.mark.parametrize("votes", [0.4, 1.01])
def test_specificity_interval_covers_at_a_threshold_near_one_vote(votes):
    fit = irf.imbalanced("y ~ .", DATA, 40, seed=1)
    truth = irf.get_imbalanced_performance(fit.predict(NEW), threshold=votes / 40).spec
    ((_, *bounds),), ((_, *fixed),) = (
        irf.get_imbalanced_performance(fit, prob, votes / 40).confint("spec", B=200, seed=1).values
        for prob in (None, fit.predicted_oob)
    )
    assert bounds[0] < truth < bounds[1] < bounds[0] + 0.08
    assert not fixed[0] < truth < fixed[1]
