"""The Python peers' timed calls.

Each is timed without OOB bookkeeping, and with its factors already encoded if it needs that. Its
OOB AUC is computed afterwards.
"""

import logging
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .. import common
from .cases import Case
from .task import BATCH_ROWS, THREADS, Task

OobScores = Callable[[BaseEstimator, pd.DataFrame, np.ndarray], np.ndarray]


def make_estimator_task(
    estimator: type, data: pd.DataFrame, case: Case, compute_oob_scores: OobScores
) -> Task:
    """Make the task of a forest with scikit-learn's interface."""
    rows, positive = common.encode_predictors(data), (data["y"] == "pos").to_numpy(int)
    batch, row = rows.head(BATCH_ROWS), rows.head(1)

    def predict_row(forest: BaseEstimator) -> np.ndarray:
        forest.n_jobs = 1  # starting threads would cost more than one row does
        return forest.predict_proba(row)

    options = {"max_features": case.mtry, "n_jobs": THREADS, "random_state": 1}
    return Task(
        lambda: estimator(case.ntree, **options).fit(rows, positive),
        lambda forest: {
            "auc": common.compute_auc(positive == 1, compute_oob_scores(forest, rows, positive))
        },
        {"predict": lambda forest: forest.predict_proba(batch), "predict_row": predict_row},
    )


def predict_oob(
    forest: BaseEstimator, samples: Iterable[np.ndarray], rows: pd.DataFrame
) -> np.ndarray:
    matrix = rows.to_numpy(np.float32)
    total, count = np.zeros((2, len(rows)))
    for tree, sample in zip(forest.estimators_, samples, strict=True):
        is_oob = np.bincount(sample, minlength=len(rows)) == 0
        total[is_oob] += tree.predict_proba(matrix[is_oob], check_input=False)[:, 1]
        count += is_oob
    return total / np.where(count, count, np.nan)


def make_sklearn_task(data: pd.DataFrame, case: Case) -> Task:
    from sklearn.ensemble import RandomForestClassifier

    def compute_oob_scores(forest: BaseEstimator, rows: pd.DataFrame, _: np.ndarray) -> np.ndarray:
        return predict_oob(forest, forest.estimators_samples_, rows)

    return make_estimator_task(RandomForestClassifier, data, case, compute_oob_scores)


def raise_on_fallback(record: logging.LogRecord) -> bool:
    """Raise if scikit-learn-intelex logs that a call fell back from oneDAL to scikit-learn."""
    if "fallback" in record.getMessage():
        raise RuntimeError(record.getMessage())
    return False


def make_onedal_task(data: pd.DataFrame, case: Case) -> Task:
    from sklearnex.ensemble import RandomForestClassifier

    logger = logging.getLogger("sklearnex")
    logger.setLevel(logging.INFO)
    logger.addFilter(raise_on_fallback)

    def compute_oob_scores(
        forest: BaseEstimator, rows: pd.DataFrame, positive: np.ndarray
    ) -> np.ndarray:
        refit = RandomForestClassifier(**forest.get_params() | {"oob_score": True})
        proba = refit.fit(rows, positive).oob_decision_function_
        return np.where(proba.sum(axis=1) > 0, proba[:, 1], np.nan)

    return make_estimator_task(RandomForestClassifier, data, case, compute_oob_scores)


TASKS: dict[str, Callable[[pd.DataFrame, Case], Task]] = {
    "scikit-learn": make_sklearn_task,
    "oneDAL": make_onedal_task,
}
