"""The timed calls of imbalanced_rf. Set-up before a Task is returned is not timed.

Only public names are used, so that an older checkout can be timed too.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import imbalanced_rf as irf

from .. import common
from .cases import Case
from .task import BATCH_ROWS, RATIO, THREADS, Task


def compute_oob_auc(fit: irf.Forest) -> dict[str, float]:
    return {"auc": common.compute_auc(fit.yvar == "pos", fit.predicted_oob["pos"])}


def make_fit_call(
    data: pd.DataFrame, case: Case, name: str, **options: object
) -> Callable[[], irf.Forest]:
    options = {"ntree": case.ntree, "mtry": case.mtry, "seed": 1, "n_jobs": THREADS} | options

    def fit_forest() -> irf.Forest:
        forest = getattr(irf, name)(common.FORMULA, data, **options)
        _ = forest.predicted, forest.predicted_oob  # These may be computed lazily.
        return forest

    return fit_forest


def make_fit_task(
    data: pd.DataFrame, case: Case, name: str = "imbalanced", **options: object
) -> Task:
    batch = data.head(BATCH_ROWS).drop(columns="y")
    row = batch.head(1)
    return Task(
        make_fit_call(data, case, name, **options),
        compute_oob_auc,
        {
            "predict": lambda forest: forest.predict(batch).predicted,
            "predict_row": lambda forest: forest.predict(row).predicted,
        },
    )


def make_round_trip_task(data: pd.DataFrame, case: Case) -> Task:
    def fit_save_and_load() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as directory:
            make_fit_call(data, case, "imbalanced")().save(
                path := Path(directory, "trees"), data=False
            )
            leaves = np.sum(irf.load(path).leaf_count)
            return {"leaves": int(leaves), "saved_mb": path.stat().st_size / 1e6}

    return Task(fit_save_and_load, dict)


def make_subsample_task(data: pd.DataFrame, case: Case) -> Task:
    forest = make_fit_call(data, case, "imbalanced", importance="permute", block_size=10)()
    return Task(lambda: irf.subsample(forest, B=100, verbose=False))


def make_mds_task(data: pd.DataFrame, case: Case) -> Task:
    import matplotlib.pyplot as plt

    def fit_and_draw() -> irf.Forest:
        forest = make_fit_call(data, case, "random_forest", proximity=True)()
        irf.mds_plot(forest)
        plt.gcf().canvas.draw()
        plt.close()
        return forest

    return Task(fit_and_draw, compute_oob_auc)


def make_tune_task(data: pd.DataFrame, case: Case) -> Task:
    call = partial(irf.tune, common.FORMULA, data, seed=1, n_jobs=THREADS)
    return Task(call, lambda tuned: compute_oob_auc(tuned.rf))


def make_performance_task(data: pd.DataFrame, case: Case) -> Task:
    probability = 1 / (1 + np.exp(3 - data["x0"]))
    return Task(partial(irf.get_imbalanced_performance, data["y"], probability))


TASKS: dict[str, Callable[[pd.DataFrame, Case], Task]] = {
    "fit": make_fit_task,
    "fit_one_thread": partial(make_fit_task, n_jobs=1),
    "brf": partial(make_fit_task, method="brf"),
    "ratio": partial(make_fit_task, ratio=RATIO),
    "fast": partial(make_fit_task, fast=True),
    "random_forest": partial(make_fit_task, name="random_forest"),
    "vimp": partial(make_fit_task, importance="permute", block_size=10),
    "impute": partial(make_fit_task, na_action="na.impute"),
    "round_trip": make_round_trip_task,
    "subsample": make_subsample_task,
    "mds": make_mds_task,
    "tune": make_tune_task,
    "performance": make_performance_task,
}
