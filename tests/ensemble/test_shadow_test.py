"""The test against shuffled copies. benchmarks/variable_selection.py has its rates."""

import numpy as np
import pandas as pd
import pytest

from imbalanced_rf.ensemble import _shadow_test
from imbalanced_rf.ensemble._fit_spec import make_fit_spec
from imbalanced_rf.ensemble._shadow_test import run_shadow_test


@pytest.fixture(autouse=True)
def limit_trees(monkeypatch):
    monkeypatch.setattr(_shadow_test, "_MAX_TREES", 40)


def select_columns(x, y, seed, n_variables=None, **options):
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    spec = make_fit_spec("imbalanced", "y ~ .", data, {"seed": seed, "n_jobs": 1, **options})
    return run_shadow_test(spec, n_variables).selected.tolist()


@pytest.mark.parametrize("rows_per_subject", [1, 5])
def test_noise_is_rarely_selected(rows_per_subject):
    subject, false_alarms = np.arange(80) // rows_per_subject, 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(80, 120))[subject] + 0.1 * rng.normal(size=(80, 120))
        false_alarms += bool(select_columns(x, subject % 4 == 0, seed, groups=subject))
    assert false_alarms <= 3  # At a rate of 5%, more has probability 0.002.


def test_more_predictors_are_selected_than_first_pass_the_screening(monkeypatch):
    monkeypatch.setattr(_shadow_test, "_MIN_FINALISTS", 4)
    x, y = np.random.default_rng(0).normal(size=(150, 60)), np.arange(150) % 2 == 0
    x[y, :7] += 1.5
    assert set(select_columns(x, y, 0)) >= set(range(7))


def test_binary_predictor_outranks_continuous_noise(monkeypatch):
    monkeypatch.setattr(_shadow_test, "_MAX_CLASS_ROWS", 1000)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4000, 10)), np.arange(4000) % 4 == 0
    x[:, 3] = rng.random(4000) < np.where(y, 0.58, 0.42)
    assert select_columns(x, y, 0, n_variables=1) == [3]
